"""A program with the gradient kernel, folded, as the build flow sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate import console
from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.fixed.sweeps import LENGTHS
from bayesgate.host.sampler.frames import Control
from bayesgate.host.sampler.sweeps import SweepClient, SweepRegister, pack_draws, tables_frame
from bayesgate.inference.hamiltonian import HamiltonianProgram, SweepEngine
from bayesgate.inference.integer_moves import jump_count
from bayesgate.inference.model import Target
from bayesgate.program.golden_sweeps import GoldenSweeps
from bayesgate.protocol import Kind, Link, Register
from rtl.plan import Budget
from rtl.sweeps.folding import SweepsFold, choose
from rtl.sweeps.sampler import SweepSampler
from rtl.system.core import Core

_CHECK_CYCLES = 500_000
_SEED = 0x5EED
_TESTED_LENGTH = 2
"""The leapfrog steps of a trajectory in the self-test, which only has to use every part of the core."""


def plan(name: str, program: HamiltonianProgram, budget: Budget) -> SweepsPlan:
    with console.progress(f"Folding {name}"):
        return SweepsPlan(
            program, choose(name, program.kernel, program.tuning.lengths().mean(), budget), budget
        )


@dataclass(frozen=True)
class SweepsPlan:
    """Implements `rtl.plan.Plan`."""

    program: HamiltonianProgram
    fold: SweepsFold
    budget: Budget

    def core(self) -> Core:
        sampler = SweepSampler(self.fold)
        return Core(sampler, kind=Kind.SAMPLER, registers=sampler.registers)

    @property
    def chains(self) -> int:
        return self.fold.lanes * self.fold.chains

    @cached_property
    def _data(self) -> Words:
        return self.program.data_words(Target(self.program.model))

    def describe(self) -> dict[str, Any]:
        fold, tuning, kernel = self.fold, self.program.tuning, self.program.kernel
        repeats = float(tuning.lengths().mean())
        rows = {sweep.count: int(self._data[sweep.count][0]) for sweep in kernel.sweeps if sweep.count}
        iteration = fold.cycles(repeats, rows) / self.chains
        jumps = jump_count(sum(parameter.integer for parameter in self.program.model.parameters))
        draw = iteration + (jumps * fold.cycles(1, rows) + (1 + jumps) * fold.sending_cycles(1)) / self.chains
        return {
            "kernel": "hamiltonian",
            "data": [
                {"name": datum.name, "shape": datum.shape, "bounds": [datum.low, datum.high]}
                for datum in self.program.model.data
            ],
            "lanes": fold.lanes,
            "chains": self.chains,
            "sweeps": [
                {
                    "sweep": timing.sweep.name,
                    "rows": timing.sweep.capacity,
                    "interval": timing.interval,
                    "multipliers": len(timing.schedule.multipliers),
                    "cycles": timing.cycles(fold.chains),
                }
                for timing in fold.timings
            ],
            "estimated_cycles_per_step": round(iteration / repeats, 1),
            "estimated_ess_per_second": round(self.budget.clock_mhz * 1e6 / (draw * max(1, tuning.memory))),
            "estimated_resources": fold.cost.to_json(),
        }

    def _job(self, most: int | None = None) -> tuple[Words, Array]:
        """The tables and starting points of the pilot run, for trajectories of at `most` so many steps."""
        program, tuning = self.program, self.program.tuning
        words = {**self._data, **program.words(tuning.step * tuning.scales, tuning.lengths().clip(1, most))}
        return words, program.positions(program.starts[:, np.arange(self.chains) % program.starts.shape[1]])

    def save(self, folder: Path) -> None:
        self.program.save(folder)
        kernel, (words, points) = self.program.kernel, self._job(_TESTED_LENGTH)
        frames = tables_frame(kernel, words, points, self.fold.lanes)
        writes = {
            SweepRegister.SEED: _SEED,
            SweepRegister.DRAWS: 1,
            SweepRegister.THIN: 2,
            SweepRegister.RECORDED: 2,
            SweepRegister.CONTROL: Control.RESTART | Control.AFTER_FRAME,
        }
        np.savez(
            folder / "selftest.npz",
            data=frames.data,
            last=frames.last,
            reply=pack_draws(_started(GoldenSweeps(kernel), words, points).run(1, 2, 2), self.fold.lanes),
            writes=np.array(list(writes.items()), np.int64),
        )

    def check(self, link: Link, data: Path | None, options: object) -> dict[str, Any]:
        """A whole posterior would take minutes in simulation, so this compares and times a few iterations."""
        kernel, fold = self.program.kernel, self.fold
        words, points = self._job(max(_TESTED_LENGTH, int(_CHECK_CYCLES / 3 / fold.cycles(1))))
        core, golden = (_started(e, words, points) for e in (SweepClient(link, kernel), GoldenSweeps(kernel)))
        draws = int(np.clip(_CHECK_CYCLES // fold.cycles(words[LENGTHS].mean()), 3, 16))
        both = (engine.run(draws, 1, len(kernel.recorded)) for engine in (core, golden))
        for name, got, expected in zip(kernel.recorded, *both, strict=True):
            if len(wrong := np.argwhere(got != expected)):
                raise UserError(
                    f"The Verilog differs from the golden sampler, first in {name} of draw {wrong[0, 0]}. "
                    "This is a fault in bayesgate, not in the program."
                )
        console.console.print(f"All {draws * self.chains:,} draws equal the golden sampler's.")

        def cycles(length: int) -> int:
            core.load({LENGTHS: np.full_like(words[LENGTHS], length)})
            before = link.read(Register.CYCLES)
            core.run(1, 1, 1)
            return link.read(Register.CYCLES) - before

        # An iteration's cycles are a line in the length of its trajectory.
        one, two, repeats = cycles(1), cycles(2), self.program.tuning.lengths().mean()
        per_step = float(one + (two - one) * (repeats - 1)) / (repeats * self.chains)
        console.console.print(f"A leapfrog step takes {per_step:,.1f} cycles, simulated.")
        return {
            "cycles_per_step": per_step,
            "steps_per_second": self.budget.clock_mhz * 1e6 / per_step,
            "check": {"draws": draws * self.chains},
        }


def _started(engine: SweepEngine, words: Words, points: Array) -> SweepEngine:
    engine.load(words)
    engine.start(points, _SEED)
    return engine
