"""Sampling with the gradient kernel on any engine: warm up, draw until the diagnostics are met, and check."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.fixed.sweeps import LENGTHS
from bayesgate.inference.adaptation import (
    MAX_DIVERGENT,
    PERIOD,
    Trace,
    Tuning,
    adapt,
    is_climbing,
)
from bayesgate.inference.constants import MAX_ERROR, MAX_LOST, MAX_VALUES, MIN_DRAWS
from bayesgate.inference.coordinates import constrain, log_jacobian
from bayesgate.inference.hamiltonian import (
    ENERGY_FRACTION,
    POSITION_BITS,
    RECORDED,
    HamiltonianProgram,
    SweepEngine,
)
from bayesgate.inference.integer_moves import IntegerMoves, jump_count
from bayesgate.inference.model import Target
from bayesgate.inference.other_modes import ModeCheck, ModesError
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.refusals import FormatError, UnsuitedError
from bayesgate.inference.sampling import Settings
from bayesgate.inference.verdict import Verdict, derive, judge, reported

_MOST_CLIMBS = 24
_LEAST_STEP = 1 / 6
_ATTEMPTS, _CAREFUL_STEP = 5, 0.6
_ESS_PER_CHAIN = 200
"""With fewer, chance alone would lift some of many R-hats over their limit."""
_PATIENCE_FOR_SDS = 8
_CHECKED_DRAWS = 4
_ONE_STEP = np.ones(PERIOD, np.int64)
_HOPELESS = -1e18
_OF_A_DRAW = len(RECORDED) - 2


class HamiltonianRunner:
    """A program on an engine, ready for one set of data after another. One thread may use it at a time.

    Attributes:
        patience: The share of the engine's patience that a run may use.
    """

    def __init__(self, engine: SweepEngine, program: HamiltonianProgram) -> None:
        self.program, self._engine, self._modes = program, engine, ModeCheck(program.model)
        self.patience = 1.0

    def sample(self, data: Mapping[str, Any] | None = None, settings: Settings | None = None) -> Posterior:
        """The posterior, given `data` in place of the program's own where they share a name."""
        began, settings, program = time.perf_counter(), settings or Settings(), self.program
        target = Target(program.model, data)
        self._engine.load(program.data_words(target))
        chains = _Chains(self._engine, program, target, settings)
        tuning = chains.warm_up()
        for attempt in range(1, _ATTEMPTS + 1):
            run = _Run(chains, target, settings, tuning, self.patience * self._engine.patience)
            if run.finish(last=attempt == _ATTEMPTS):
                break
            # Steering for fewer refusals would overshoot, as a few chains in a narrow place make most.
            tuning = replace(tuning, step=_CAREFUL_STEP * tuning.step)
        draws = run.draws()
        try:
            unsearched = self._modes.warnings(target, run.states, settings.seed)
        except ModesError as error:
            if not settings.draws:
                raise
            unsearched = [error.cause]
        return Posterior(
            draws,
            {name: run.verdict.summaries[name] for name in draws},
            (*run.warnings(), *unsearched),
            run.thin,
            chains.steps,
            time.perf_counter() - began,
            chains.seconds,
            run.overflows,
            modes=1,
            divergences=run.divergences,
        )


class _Chains:
    """The engine's chains, in free coordinates.

    Attributes:
        steps: The leapfrog steps of all chains so far.
        counts: The divergences and overflows so far.
    """

    def __init__(
        self, engine: SweepEngine, program: HamiltonianProgram, target: Target, settings: Settings
    ) -> None:
        self.engine, self.program, self.count = engine, program, settings.chains or engine.chains
        self._rng, self.steps, self.seconds = np.random.default_rng(settings.seed), 0, 0.0
        self._moves = IntegerMoves(target, program.layout, self._rng)

    def warm_up(self) -> Tuning:
        """From the pilot run's chains and tuning, to which these data may be new."""
        starts, tuning, moves = self.program.starts, self.program.tuning, self._moves
        self.place(moves.scattered(starts[:, np.arange(self.count) % starts.shape[1]], moves.places))
        for _ in range(_MOST_CLIMBS):
            fitted, trace = adapt(self, tuning, 8)
            if self._possible.all() and not is_climbing(trace):
                fitted, trace = adapt(self, tuning, 24)
                if len(moves.places):
                    moves.try_other_values(self, tuning, trace)
                    fitted = adapt(self, tuning, 24)[0]
                return self._sound(fitted)
            tuning = fitted
        raise self.cut_off()

    def _sound(self, tuning: Tuning) -> Tuning:
        """A coarse gradient costs no exactness, but it shows as a step far below the pilot run's."""
        pilot = self.program.tuning
        if np.median(tuning.step * tuning.scales / (pilot.step * pilot.scales)) < _LEAST_STEP:
            raise FormatError(
                f"The formats of {self.program.name} are too coarse for this posterior's gradient.",
                "Centre and scale the data and the parameters",
            )
        return tuning

    def cut_off(self) -> FormatError:
        return FormatError(
            f"This posterior reaches beyond the formats of {self.program.name}.",
            "Give its widest parameters tighter priors",
        )

    def place(self, free: Array) -> None:
        """A first iteration that does not move finds the density and the gradient there."""
        free = free[:, np.arange(self.count) % free.shape[1]]
        self.engine.start(self.program.positions(free), int(self._rng.integers(1 << 32)))
        self.counts = self._totals = np.zeros(2, np.int64)
        self.engine.load(self.program.words(np.zeros(len(free)), _ONE_STEP))
        self._run(1, 1, _OF_A_DRAW)
        self._iteration, self.steps = 1, self.steps + self.count

    def tune(self, steps: Array, lengths: Array) -> None:
        self._steps, self._lengths = steps, lengths
        if not len(self._moves.places):
            self.engine.load(self.program.words(steps, lengths))

    def work(self) -> float:
        """The evaluations of a node in an iteration of one chain, with its jumps."""
        kernel = self.program.kernel
        return kernel.work(self._lengths.mean()) + jump_count(len(self._moves.places)) * kernel.work(1)

    def run(self, draws: int, thin: int, recorded: int = _OF_A_DRAW) -> dict[str, Array]:
        lengths = np.roll(self._lengths, -self._iteration)
        periods, rest = divmod(draws * thin, PERIOD)
        self.steps += self.count * int(periods * lengths.sum() + lengths[:rest].sum())
        self._iteration = (self._iteration + rest) % PERIOD
        if not len(self._moves.places):
            return self._run(draws, thin, recorded)
        program, kept = self.program, []
        moving, still = (program.words(self._moves.of_reals(self._steps) * k, _ONE_STEP) for k in (1, 0))
        for iteration in range(draws * thin):
            self._jump(still)
            self.engine.load({**moving, LENGTHS: _ONE_STEP * lengths[iteration % PERIOD]})
            kept += [self._run(1, 1, recorded)] * (iteration % thin == thin - 1)
        return {name: np.concatenate([seen[name] for seen in kept]) for name in kept[0]}

    def _jump(self, still: Words) -> None:
        """A jump that falls far is no divergence, so it leaves the counts as they are."""
        counts, jumps = self.counts, list(self._moves.jumps(self._steps))
        self.engine.load(still)
        for steps in jumps:
            self.engine.load(self.program.drifts(steps))
            self._run(1, 1, _OF_A_DRAW if steps is jumps[-1] else 1)
        self.counts, self.steps = counts, self.steps + self.count * len(jumps)

    def _run(self, draws: int, thin: int, recorded: int) -> dict[str, Array]:
        began = time.perf_counter()
        buffers = dict(zip(RECORDED, self.engine.run(draws, thin, recorded), strict=False))
        self.seconds += time.perf_counter() - began
        if recorded >= _OF_A_DRAW:
            self._possible = buffers["possible"][-1, 0] > 0
            totals = np.array([buffers[name][-1].sum() for name in ("divergences", "overflows")])
            self.counts, self._totals = self.counts + totals - self._totals, totals
        return buffers

    def advance(self, steps: Array, lengths: Array, iterations: int) -> Trace:
        self.tune(steps, lengths)
        taken, program = lengths[(self._iteration + np.arange(iterations)) % PERIOD], self.program
        seen = self.run(iterations, 1, len(RECORDED))
        return Trace(
            seen["kept_position"] * program.units[:, None] + program.centres[:, None],
            seen["kept_gradient"] * program.gradient_units[:, None],
            np.where(seen["possible"][:, 0], seen["kept_density"][:, 0] / 2**ENERGY_FRACTION, _HOPELESS),
            # A chain that has yet to reach the formats' range says nothing about the step.
            np.where(seen["possible"][:, 0], np.exp(seen["change"][:, 0] / 2**ENERGY_FRACTION), 0.8),
            taken,
        )


class _Run:
    """Draws under one tuning, which no longer changes."""

    def __init__(
        self, chains: _Chains, target: Target, settings: Settings, tuning: Tuning, patience: float
    ) -> None:
        self._chains, self._target, self._settings, self._memory = chains, target, settings, tuning.memory
        self.thin, self._program = settings.thin or 1, chains.program
        chains.tune(tuning.step * tuning.scales, tuning.lengths())
        for part in _parts(4 if settings.warmup is None else settings.warmup):
            chains.run(1, part)
        self._before, self._parts = chains.counts, list[list[Array]]()
        self.verdict = Verdict({}, settings.ess)
        self._have = self.divergences = self.overflows = 0
        affordable = patience / chains.work() / self.thin
        self._room = MAX_VALUES // (chains.count * self._program.reported_count(target))
        self._affordable = max(MIN_DRAWS, int(affordable / chains.count))

    @property
    def _most(self) -> int:
        """The draws of a chain that may be asked for. Those beyond the room make it thin the others."""
        return min(self._affordable, self._room) if self._settings.thin else self._affordable

    def finish(self, last: bool) -> bool:
        """Draw until done. Unless this is the `last` attempt, give up if smaller steps are called for."""
        settings, count = self._settings, self._chains.count
        if (settings.draws or 0) > self._room:
            raise UserError(f"At most {self._room:,} draws fit in memory for each of {count} chains")
        goal = max(settings.ess, _ESS_PER_CHAIN * count)
        planned = math.ceil(1.1 * goal / count * min(8, max(1, self._memory / self.thin)))
        wanted, enough, doubted = settings.draws or min(planned, self._most, self._room), 0, None
        earlier: Verdict | None = None
        began = time.perf_counter()
        while True:
            # A first look at the divergences comes early, so that little is thrown away.
            for draws in (min(wanted, 64), wanted) if not self._have and not settings.draws else (wanted,):
                self._extend(draws - self._have)
                if self._divergent() > MAX_DIVERGENT / 2 and not last and not settings.draws:
                    return False
            values = self._values()
            self.verdict = judge(values, settings.ess, doubted)
            if doubted and self.verdict.shortfall(self._required) <= 1:
                self.verdict = judge(values, settings.ess)
            factor = self.verdict.shortfall(self._required)
            if settings.draws:
                break
            if factor <= 1:
                # An sd may not exist at all, as under a half-Cauchy prior, so it gets only so much more time.
                enough = enough or self._have
                factor = self.verdict.shortfall(values, sds_within=_PATIENCE_FOR_SDS * enough / self._have)
                if factor <= 1 or self._have >= self._most:
                    break
            elif (
                self._have >= self._most
                or self._have * factor > 2 * self._most
                or self.verdict.is_stuck(earlier)
            ):
                raise self._unconverged()
            doubted, earlier = self.verdict.doubted(), self.verdict
            wanted = min(math.ceil(self._have * min(max(1.1 * factor, 1.2), 4)), self._most)
            while wanted > self._room:
                wanted, enough = (wanted + 1) // 2, (enough + 1) // 2
                self._halve()
            if settings.watch:
                least = np.nanmin([found.ess for found in self.verdict.summaries.values()], initial=np.inf)
                settings.watch(least, (time.perf_counter() - began) * (1.1 * factor - 1))
        self._check()
        return True

    def _halve(self) -> None:
        """Keep every other draw, to make room for more."""
        self._parts = [[each[:, 1 - self._have % 2 :: 2].copy() for each in self._parts[0]]]
        self._have, self._affordable, self.thin = (self._have + 1) // 2, self._affordable // 2, 2 * self.thin

    def _extend(self, draws: int) -> None:
        if draws <= 0:
            return
        seen, program = self._chains.run(draws, self.thin), self._program
        positions = seen["kept_position"]
        if not seen["possible"].all() or max(positions.max(), -positions.min()) > 3 << POSITION_BITS - 2:
            raise self._chains.cut_off()
        values = np.multiply(positions.swapaxes(0, 1), program.units[:, None, None], order="C")
        values += program.centres[:, None, None]
        # The last few draws are held against the model, so their free coordinates are kept too.
        self._checked = (
            values[:, -_CHECKED_DRAWS:].reshape(len(values), -1).copy(),
            seen["kept_density"][-_CHECKED_DRAWS:],
        )
        constrain(program.layout, self._target, values)
        self._parts.append([values, *derive(self._target, values)])
        self._have += draws
        self.divergences, self.overflows = (self._chains.counts - self._before).tolist()

    def _divergent(self) -> float:
        return self.divergences / (self._have * self.thin * self._chains.count)

    def _values(self) -> dict[str, Array]:
        if len(self._parts) > 1:
            self._parts = [[np.concatenate(each, axis=1) for each in zip(*self._parts, strict=True)]]
        self.states, *derived = self._parts[0]
        self._all, self._required = reported(self._target, self.states, derived)
        return self._all

    def draws(self) -> dict[str, Array]:
        whole = {
            p.name: self._all[p.name].astype(np.int64) for p in self._program.model.parameters if p.integer
        }
        return self._all | whole

    def warnings(self) -> tuple[str, ...]:
        divergent = [f"{self._divergent():.1%} of the trajectories diverged"] * (
            self._divergent() > MAX_DIVERGENT
        )
        return *divergent, *self.verdict.complaints(self._all)

    def _unconverged(self) -> UnsuitedError:
        return UnsuitedError(
            f"Convergence is out of reach after {self._chains.steps:,} steps:"
            f"{self.verdict.listed(self._required)}\n",
            "A high R-hat points to separate modes, or to parameters that the data cannot tell apart. "
            "--draws N gives the draws as they are",
        )

    def _check(self) -> None:
        free, densities = self._checked
        exact = log_jacobian(self._program.layout, free)
        constrain(self._program.layout, self._target, free)
        errors = densities.ravel() / 2**ENERGY_FRACTION - exact - self._target.log_density(free.T)
        if not errors.std() <= MAX_ERROR:
            raise FormatError(
                f"The formats of {self._program.name} are too coarse for this posterior: rounding moves "
                f"the log density by {errors.std():.2g}.",
                "Centre and scale the data and the parameters",
            )
        if self._settings.draws or self._divergent() <= MAX_DIVERGENT:
            return
        if self.overflows / self.divergences * self._divergent() > MAX_LOST:
            raise self._chains.cut_off()
        raise UnsuitedError(
            f"{self._divergent():.1%} of the trajectories diverged, even with small steps, so the "
            "posterior has a narrow part that chains cannot enter, like the neck of a funnel.",
            "Write it in other parameters, such as theta |= mu + tau * z with z |= Normal(0, 1)",
        )


def _parts(iterations: int, most: int = 1 << 12) -> list[int]:
    """So many iterations, in runs that are short enough to interrupt."""
    return [min(most, iterations - done) for done in range(0, iterations, most)]
