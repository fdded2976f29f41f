"""The compiler's pilot run for the gradient kernel: Hamiltonian Monte Carlo in floating point.

Its chains start far apart. It shows which formats the posterior needs and where warm-up should begin. No
draw that is reported comes from it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.inference.adaptation import (
    DIVERGENCE,
    MAX_DIVERGENT,
    PERIOD,
    Trace,
    Tuning,
    adapt,
    is_climbing,
    with_more_care,
)
from bayesgate.inference.diagnostics import summarise_each
from bayesgate.inference.integer_moves import IntegerMoves
from bayesgate.inference.model import Target
from bayesgate.program.c.real_sweeps import RealDensity
from bayesgate.program.passes.free_coordinates import LOG_DENSITY, FreeModel

_CHAINS = 16
_TRIES = 200
_MOST_CLIMBS = 40
_WINDOWS = 2
_TRIAL = 96
"""The iterations by which a length of trajectory is judged."""
_FIRST_DURATION = 2.0
"""A quarter of the time in which a coordinate of scale 1 swings to and fro, at the jitter's mean."""
_MOST_STEPS = 400
_OVERHEAD = 5
"""What an iteration costs beside its trajectory, in gradients: the test, and the diagnostics of its draw."""
_RUNAWAY = 1e14


@dataclass(frozen=True)
class PilotRun:
    """Attributes:
    trace: Of its last window.
    divergent: The share of that window's trajectories that diverged.
    """

    free: FreeModel
    target: Target
    density: RealDensity
    tuning: Tuning
    trace: Trace
    divergent: float

    @property
    def cost(self) -> float:
        """Gradients for an effective draw of the slowest coordinate, and more where trajectories diverge."""
        return float((self.trace.lengths.mean() + _OVERHEAD) * self.tuning.memory * (1 + 30 * self.divergent))


def run_pilot(free: FreeModel, name: str) -> PilotRun:
    """The same model and data always give the same run."""
    target = Target(free.analysis.model)
    density = RealDensity(free, target)
    moves = IntegerMoves(target, free.layout, np.random.default_rng(2))
    chains = _RealDynamics(density, moves)
    with np.errstate(all="ignore"):
        chains.place(starts := _starts(free, target, density, moves, name))
        slopes = np.median(np.abs(np.nan_to_num(density.gradient(starts))), axis=1)
        tuning = Tuning(1 / np.sqrt(1 + slopes), 0.05, 1.0)
        for _ in range(_MOST_CLIMBS):
            tuning, trace = adapt(chains, tuning, 16, 8)
            if not is_climbing(trace):
                break

        def window(tuning: Tuning, iterations: int) -> PilotRun:
            chains.divergent = 0
            tuning, trace = adapt(chains, tuning, iterations, _MOST_STEPS)
            tuning = replace(tuning, memory=_memory(trace))
            return PilotRun(free, target, density, tuning, trace, chains.divergent / (iterations * _CHAINS))

        best = window(replace(tuning, duration=_FIRST_DURATION), 24)
        moves.try_other_values(chains, best.tuning, best.trace)
        for _ in range(_WINDOWS):
            chains.leave_hollows(best.trace)
            tuning = with_more_care(best.tuning) if best.divergent > MAX_DIVERGENT / 2 else best.tuning
            best = window(tuning, 32)
        best = window(best.tuning, _TRIAL)
        # Trajectories grow until the chains forget where they were, for as long as that pays.
        while best.tuning.memory > 1.6 and best.tuning.lengths().max() < _MOST_STEPS:
            longer = window(
                replace(best.tuning, duration=best.tuning.duration * min(2, best.tuning.memory)), _TRIAL
            )
            if longer.cost > 1.1 * best.cost:
                break
            best = longer
        trace = best.trace
    if not np.abs(trace.positions).max() < _RUNAWAY:
        worst = int(np.abs(np.nan_to_num(trace.positions)).max(axis=(0, 2)).argmax())
        parameter = next(
            p for p, b in zip(target.model.parameters, free.layout, strict=True) if worst < b.part.stop
        )
        raise UserError(
            f"The posterior is improper: nothing holds '{parameter.name}' in. "
            "Give it a proper prior, or data that inform it"
        )
    return best


def _memory(trace: Trace) -> float:
    """The very slowest of many coordinates would owe much to chance, so a few are averaged."""
    sizes = np.sort(
        np.nan_to_num([found.ess for found in summarise_each(trace.positions.transpose(1, 2, 0))], nan=1)
    )
    return float(trace.log_densities.size / sizes[: 1 + len(sizes) // 32].mean())


def _starts(free: FreeModel, target: Target, density: RealDensity, moves: IntegerMoves, name: str) -> Array:
    """Possible points within 2 of the origin, as Stan starts. Without bounds, of the prior's centre."""
    rng, shape = np.random.default_rng(0), (free.dimensions, _CHAINS)
    centres, spreads = np.zeros((2, free.dimensions, 1))
    for block, parameter in zip(free.layout, target.model.parameters, strict=True):
        centre, scale = (target.constants[hint].item() for hint in (parameter.centre, parameter.scale))
        centres[block.part], spreads[block.part] = (
            (0, 2) if block.lower or block.upper else (centre, 2 * min(scale, 1))
        )
    found = []
    for attempt in range(_TRIES):
        points = centres + spreads * rng.uniform(-1, 1, shape) / (1 + attempt % 4 * attempt / 8)
        if attempt % 2:  # The elements of an ordered vector would hardly ever rise by chance.
            for block in free.layout:
                points[block.part].sort(axis=0)
        whole = moves.places
        points[whole] = points[whole].clip(target.lower[whole, None], target.upper[whole, None] + 0.5)
        points = moves.scattered(points, whole)
        found += list(points.T[np.isfinite(density.log_density(points))])
        if len(found) >= _CHAINS:
            break
    if not found:
        raise UserError(f"No state was found that meets all the conditions of {name}, to start from")
    return np.resize(found, shape[::-1]).T


class _RealDynamics:
    def __init__(self, density: RealDensity, moves: IntegerMoves) -> None:
        self._density, self._moves, self._rng = density, moves, np.random.default_rng(1)
        self.divergent = self._iteration = 0

    def place(self, free: Array) -> None:
        free = free[:, np.arange(_CHAINS) % free.shape[1]]
        self._state = free, self._density.gradient(free), self._density.log_density(free)

    def leave_hollows(self, trace: Trace) -> None:
        """Move chains out of modes so low that no width could give them any mass."""
        points, _, heights = self._state
        high = heights > heights.max() - 50 - 5 * len(points) - 10 * np.median(
            trace.log_densities.std(axis=0)
        )
        if not high.all():
            self.place(np.where(high, points, points[:, np.resize(np.flatnonzero(high), len(high))]))

    def advance(self, steps: Array, lengths: Array, iterations: int) -> Trace:
        seen = []
        for length in lengths[(self._iteration + np.arange(iterations)) % PERIOD]:
            for jump in self._moves.jumps(steps):
                self._iterate(jump[:, None], 1)
            change = self._iterate(self._moves.of_reals(steps)[:, None], length)
            self.divergent += int(np.sum((change < -DIVERGENCE) & ~self._density.fails()))
            seen.append((*self._state, np.exp(np.minimum(change, 0)), length))
        self._iteration += iterations
        return Trace(*map(np.array, zip(*seen, strict=True)))

    def _iterate(self, steps: Array, length: int) -> Array:
        """Returns the change of the energy. That tunes the step, so it leaves out the conditions."""
        points, gradient, height = self._state
        drawn = self._rng.standard_normal(points.shape)
        momentum = drawn - steps / 2 * gradient
        for _ in range(length):
            momentum += steps * gradient
            points = points + steps * momentum
            gradient = self._density.gradient(points)
        momentum += steps / 2 * gradient
        reached = self._density.log_density(points)
        change = self._density.buffer(LOG_DENSITY)[0] - height + (drawn**2 - momentum**2).sum(axis=0) / 2
        change[~np.isfinite(change)] = -np.inf
        accepted = np.isfinite(reached) & (change + self._rng.exponential(size=len(change)) > 0)
        new = zip((points, gradient, reached), self._state, strict=True)
        points, gradient, height = (np.where(accepted, proposed, old) for proposed, old in new)
        self._state = points, gradient, height
        return change
