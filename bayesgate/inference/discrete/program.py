"""A compiled discrete posterior, and sampling it on any engine."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.ranges import verify
from bayesgate.inference import schema
from bayesgate.inference.constants import MAX_SD_ERROR
from bayesgate.inference.diagnostics import Summary, summarise
from bayesgate.inference.discrete import tables
from bayesgate.inference.discrete.elimination import Elimination
from bayesgate.inference.engine import FRESH, Engine
from bayesgate.inference.factors import BayesianNetwork, ModelFactors
from bayesgate.inference.model import Target
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.program import read_stored, write_stored
from bayesgate.inference.sampling import Settings
from bayesgate.inference.step import StepGraph

FILE_NAME = "discrete.json"
MAX_BYTES = 1 << 28
"""The most that draws may take. A state takes one, and a derived value eight."""

# The first step is accepted whatever it is. Warm-up leaves this much of the bias that this causes.
_BIAS = 1e-6
_BATCH = 1 << 20
_CHECKED_DRAWS = 1 << 14
# A sound engine strays so far from an exact probability less than once in 10^13 times.
_IMPLAUSIBLE_NATS = 30


@dataclass(frozen=True)
class Solution:
    """A posterior for one set of data.

    Attributes:
        probabilities: Of each variable's states, exactly.
        conditionals: Of each bucket.
    """

    probabilities: list[Array]
    conditionals: list[Array]


@dataclass(frozen=True, eq=False)
class DiscreteProgram:
    """All that sampling needs but an engine.

    Attributes:
        order: That in which the variables are summed out.
        evidence: What a network is given when it is given no other, as the names of variables and states.
    """

    name: str
    factors: BayesianNetwork | ModelFactors
    order: tuple[int, ...]
    graph: StepGraph
    evidence: Mapping[str, str] = field(default_factory=dict)

    @property
    def data_names(self) -> list[str]:
        return self.factors.data_names

    @cached_property
    def elimination(self) -> Elimination:
        return Elimination([len(v.states) for v in self.factors.variables], self.factors.scopes, self.order)

    def save(self, folder: Path) -> None:
        write_stored(folder / FILE_NAME, schema.DISCRETE_PROGRAM.write(self))

    @classmethod
    def load(cls, folder: Path) -> DiscreteProgram:
        with read_stored(Path(folder) / FILE_NAME) as stored:
            program = cls(**schema.DISCRETE_PROGRAM.read(stored))
            verify(program.graph)
            if len(program.elimination.buckets) != len(program.graph.values):
                raise ValueError("The order does not have every variable")
        return program

    def solve(self, data: Mapping[str, Any] | None = None) -> Solution:
        logs = self.factors.log_factors(self.evidence if data is None else data)
        if (conditionals := self.elimination.conditionals(logs)) is None:
            given = "this evidence" if isinstance(self.factors, BayesianNetwork) else "these data"
            raise UserError(f"No state of {self.name} is possible with {given}")
        marginals = self.elimination.marginals(conditionals)
        return Solution([marginals[k] / marginals[k].sum() for k in range(len(marginals))], conditionals)

    def by_name(self, solution: Solution) -> dict[str, dict[str, float]]:
        pairs = zip(self.factors.variables, solution.probabilities, strict=True)
        return {v.name: dict(zip(v.states, chances.tolist(), strict=True)) for v, chances in pairs}

    def words(self, solution: Solution) -> tuple[dict[str, Array], float]:
        """The content of the graph's tables, and the most steps that an effective draw then takes."""
        variables = [bucket.variable for bucket in self.elimination.buckets]
        highs = {table.name: table.high for table in self.graph.tables}
        slots = [highs.get(tables.edges_name(number, 0), 1) for number in variables]
        found, excess = tables.words(variables, slots, solution.conditionals)
        # The bound of Liu (1996) for an independence sampler whose weights are at most exp(excess).
        return found, 2 * math.exp(excess) - 1

    def sample(
        self,
        engine: Engine,
        data: Mapping[str, Any] | None = None,
        settings: Settings | None = None,
        *,
        for_rare_states: bool = False,
    ) -> Posterior:
        """Draws, with each variable's exact mean and sd.

        Args:
            for_rare_states: Whether to go on, as far as memory allows, until the draws alone give each sd.
        """
        began, settings = time.perf_counter(), settings or Settings()
        solution, variables = self.solve(data), self.factors.variables
        words, steps_per_draw = self.words(solution)
        moments = [_moments(chances) for chances in solution.probabilities]
        chains, thin = settings.chains or engine.chains, settings.thin or 1
        small = all(-128 <= v.low <= 128 - len(v.states) for v in variables)
        size = len(variables) * (1 if small else 8)
        size += 8 * len(self.factors.model.derived) if isinstance(self.factors, ModelFactors) else 0
        efficiency, room = 1 / (1 + (steps_per_draw - 1) / thin), MAX_BYTES // (chains * size)
        count = settings.draws or max(2, math.ceil(settings.ess / efficiency / chains))
        if count > room:
            raise UserError(f"At most {room:,} draws fit in memory for each of {chains} chains")
        if for_rare_states and not settings.draws:
            needs = [(kurtosis - 1) / 4 / MAX_SD_ERROR**2 / efficiency / chains for *_, kurtosis in moments]
            count = max([count, *(min(math.ceil(need), room) for need in needs if need < 4 * room)])

        refused = max(_BIAS, (steps_per_draw - 1) / (steps_per_draw + 1))
        warmup = math.ceil(math.log(_BIAS, refused)) if settings.warmup is None else settings.warmup
        started = time.perf_counter()
        engine.load(words)
        dimensions = self.graph.dimensions
        seed = int(np.random.SeedSequence(settings.seed).generate_state(1)[0])
        engine.start(np.zeros((chains, dimensions), np.int64), np.full((1, dimensions), FRESH), seed)
        values = np.empty((len(variables), count, chains), np.int8 if small else np.int64)
        stride = max(1, _BATCH // (chains * len(variables)))
        for first in range(0, count, stride):
            batch = engine.run(0 if first else warmup, min(stride, count - first), thin)
            values[:, first : first + stride] = batch.values.T
        engine_seconds = time.perf_counter() - started

        ess, checked = count * chains * efficiency, values[:, : max(2, _CHECKED_DRAWS // chains)]
        if settings.warmup is None:
            self._check(checked, solution, efficiency)
        draws = {variable.name: drawn.T for variable, drawn in zip(variables, values, strict=True)}
        summaries = {
            v.name: Summary(
                v.low + mean,
                sd,
                *((ess, r_hat, math.sqrt(max(kurtosis - 1, 0) / 4 / ess)) if sd else 3 * [math.nan]),
            )
            for v, (mean, sd, kurtosis), r_hat in zip(variables, moments, _r_hats(checked), strict=True)
        }
        derived = self._derived(values, data)
        summaries |= {name: summarise(each) for name, each in derived.items()}
        return Posterior(
            draws | derived,
            summaries,
            tuple(
                f"{name} is undefined in some draws" for name, each in derived.items() if np.isnan(each).any()
            ),
            thin,
            chains * (warmup + count * thin),
            time.perf_counter() - began,
            engine_seconds,
            overflows=0,
            modes=1,
            probabilities=self.by_name(solution),
        )

    def _check(self, values: Array, solution: Solution, efficiency: float) -> None:
        """Hold the frequency of each state against its exact probability, by Chernoff's bound."""
        count, chances = values[0].size, np.concatenate(solution.probabilities)
        starts = np.cumsum([0, *map(len, solution.probabilities)])
        pairs = zip(self.factors.variables, values, strict=True)
        seen = [np.count_nonzero(own == v.low + k) for v, own in pairs for k in range(len(v.states))]
        shares = np.array(seen) / count
        expected = np.clip(chances, _BIAS, 1 - _BIAS)
        nats = sum(
            a * np.log(np.maximum(a, 1e-300) / b) for a, b in ((shares, expected), (1 - shares, 1 - expected))
        )
        if (count * efficiency * nats > _IMPLAUSIBLE_NATS).any():
            name = self.factors.variables[int(np.searchsorted(starts, np.argmax(nats), "right")) - 1].name
            raise UserError(
                f"The draws of {name} do not have its exact probabilities, so the engine is at fault"
            )

    def _derived(self, values: Array, data: Mapping[str, Any] | None) -> dict[str, Array]:
        if isinstance(self.factors, BayesianNetwork) or not (derived := self.factors.model.derived):
            return {}
        evaluate = Target(self.factors.model, data).evaluator([node for _, *pair in derived for node in pair])
        states = values.reshape(len(values), -1).T
        parts = [
            evaluate(states[k : k + _CHECKED_DRAWS].astype(np.float64))
            for k in range(0, len(states), _CHECKED_DRAWS)
        ]
        found = np.concatenate([np.where(part[1::2], part[::2], np.nan) for part in parts], axis=1)
        return {name: row.reshape(values.shape[1:]).T for (name, *_), row in zip(derived, found, strict=True)}


def _moments(chances: Array) -> tuple[float, float, float]:
    """The mean, sd and kurtosis of a state's number."""
    listed = list(enumerate(chances.tolist()))
    mean = sum(k * chance for k, chance in listed)
    variance, fourth = (sum((k - mean) ** power * chance for k, chance in listed) for power in (2, 4))
    return mean, math.sqrt(variance), fourth / variance / variance if variance else 1.0


def _r_hats(values: Array) -> list[float]:
    """Gelman and Rubin's, for each variable, from an array of shape (variables, draws, chains)."""
    offsets, count = (values - values[:, :1, :1]).astype(np.float32), values.shape[1]
    means, flat = offsets.mean(axis=1).astype(np.float64), offsets.reshape(len(values), -1)
    total, between = (
        np.einsum("ij,ij->i", flat, flat) / flat.shape[1] - means.mean(axis=1) ** 2,
        means.var(axis=1),
    )
    within = (total - between) * count / (count - 1)
    return np.sqrt(np.where(within > 0, total / np.where(within > 0, within, 1), 1)).tolist()
