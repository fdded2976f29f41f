"""Running a simulated sampler against the golden one, and timing it."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesgate import console
from bayesgate.cli.program_tables import show_posterior
from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.host.sampler import core as host
from bayesgate.inference.compiled import Stepped, sample
from bayesgate.inference.engine import Batch
from bayesgate.inference.program import Program
from bayesgate.inference.sampling import Settings
from bayesgate.inference.step import StepGraph
from bayesgate.program.golden import Golden
from bayesgate.program.passes.synthetic_data import trial_data
from bayesgate.protocol import Link, Register
from rtl.datapath.schedule import Schedule
from rtl.sampler.sampler import full_chains

_CHECK_CYCLES = 200_000
_TRIAL_DRAWS = 200


def ess_per_step(program: Stepped, chains: int) -> float | None:
    """What a step is worth to the slowest parameter, in a short golden run. None if that is refused."""
    own = trial_data(program) if isinstance(program, Program) else None
    try:
        found = sample(
            Golden(program.graph), program, own, Settings(chains=chains, draws=_TRIAL_DRAWS, thin=1)
        )
    except UserError:
        return None
    sizes = [summary.ess for summary in found.summaries.values() if np.isfinite(summary.ess)]
    return min([1.0, *(size / (chains * _TRIAL_DRAWS) for size in sizes)])


def check(link: Link, program: Stepped, schedule: Schedule, clock_mhz: float) -> dict[str, Any]:
    """Sample on the core, show the posterior, and return the entries of the report that were measured."""
    graph, chains = program.graph, full_chains(schedule)
    engine = Compared(link, graph)
    draws = max(64, _CHECK_CYCLES // chains // max(schedule.beats, graph.beats_per_draw))
    own = trial_data(program) if isinstance(program, Program) else None
    result = sample(engine, program, own, Settings(draws=min(draws, 1000))).to_json()
    if own is None:
        show_posterior(result)
    console.console.print(f"All {engine.draws:,} draws equal the golden sampler's.")

    # The difference between two runs leaves out the time to fill and drain the pipeline.
    steps = max(4, 2000 // chains // schedule.beats)
    short, long = (engine.cycles(count) for count in (steps, 2 * steps))
    cycles_per_step = (long - short) / (steps * chains)
    console.console.print(f"A step takes {cycles_per_step:.4g} cycles, simulated.")
    return {
        "cycles_per_step": cycles_per_step,
        "steps_per_second": clock_mhz * 1e6 / cycles_per_step,
        "check": result if own is None else {"draws": result["draws"]},
    }


class Compared:
    """The `Engine` that runs a core, and refuses any batch that is not the golden sampler's."""

    def __init__(self, link: Link, graph: StepGraph) -> None:
        self._link, self._core, self._golden = link, host.SamplerClient(link, graph), Golden(graph)
        self.chains, self.patience, self.draws = self._core.chains, self._core.patience, 0

    def load(self, words: Words) -> None:
        self._core.load(words)
        self._golden.load(words)

    def start(self, points: Array, moves: Array, seed: int) -> None:
        self._core.start(points, moves, seed)
        self._golden.start(points, moves, seed)

    def run(self, warmup: int, draws: int, thin: int) -> Batch:
        got, expected = (engine.run(warmup, draws, thin) for engine in (self._core, self._golden))
        wrong = np.argwhere((got.values != expected.values).any(axis=2).T)
        if len(wrong) or (got.impossible, got.overflows) != (expected.impossible, expected.overflows):
            where = f"first in draw {wrong[0, 0]} of chain {wrong[0, 1]}" if len(wrong) else "in its counters"
            raise UserError(
                f"The Verilog differs from the golden sampler, {where}. "
                "This is a fault in bayesgate, not in the program."
            )
        self.draws += got.values[..., 0].size
        return got

    def cycles(self, steps: int) -> int:
        """How long the core alone is busy with so many more steps of each chain."""
        before = self._link.read(Register.CYCLES)
        self._core.run(steps, 0, 1)
        return self._link.read(Register.CYCLES) - before
