"""The size and speed of cores with the gradient kernel, for large programs and recurrences."""

from __future__ import annotations

import time

import numpy as np

from bayesgate.console import facts
from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.fixed.sweeps import LENGTHS
from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
from bayesgate.program.c.sweeps import NativeSweeps
from bayesgate.program.hamiltonian import compile_hamiltonian
from bench.references import Reference, references
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.flow.yosys import synthesise
from rtl.limits import DEFAULT_BOARD, Limits
from rtl.sweeps.folding import SweepsFold
from rtl.sweeps.plan import plan
from tests.rtl.sweeps.test_random_programs import check_back_ends

_IN_VERILOG = ("arma", "seeds")
"""Those that are also simulated and synthesised."""


class Counted(NativeSweeps):
    """Gives a core's words on the CPU, and counts the cycles that the core would take."""

    def __init__(self, fold: SweepsFold) -> None:
        super().__init__(fold.kernel, threads=1)
        self._fold, self._words, self._count_from = fold, dict[str, Array](), 0
        self.chains, self.cycles, self.seconds = fold.lanes * fold.chains, 0.0, 0.0

    def load(self, words: Words) -> None:
        self._words.update(words)
        self.cycles += sum(map(len, words.values())) + 2 * self._fold.settling
        super().load(words)

    def start(self, points: Array, seed: int) -> None:
        self._count_from = 0
        self.cycles += 2 * points.size + 3 * self._fold.settling
        super().start(points, seed)

    def run(self, draws: int, thin: int, recorded: int) -> list[Array]:
        rows = {sweep.count: self._words[sweep.count][0] for sweep in self._fold.kernel.sweeps if sweep.count}
        began, lengths = time.process_time(), self._words[LENGTHS]
        repeats = lengths[(self._count_from + np.arange(draws * thin)) % len(lengths)].mean()
        self.cycles += draws * (thin * self._fold.cycles(repeats, rows) + self._fold.sending_cycles(recorded))
        self._count_from += draws * thin
        buffers = super().run(draws, thin, recorded)
        self.seconds += time.process_time() - began
        return buffers


def programs() -> list[Reference]:
    recurrences = ("arma", "garch", "hmm-example")
    others = [*references("posteriordb"), *references("awkward")]
    return [*(each for each in others if each.name in recurrences), *references("large")]


def measure(reference: Reference, in_verilog: bool) -> dict[str, object]:
    budget, program = (
        Limits().target(DEFAULT_BOARD).budget,
        compile_hamiltonian(reference.source, reference.data).program,
    )
    planned = plan(reference.name, program, budget)
    described, engine = planned.describe(), Counted(planned.fold)
    began = time.process_time()
    posterior = HamiltonianRunner(engine, program).sample()
    host, core = time.process_time() - began - engine.seconds, engine.cycles / (budget.clock_mhz * 1e6)
    ess = min(summary.ess for summary in posterior.summaries.values() if np.isfinite(summary.ess))
    rate = ess / (core + host)
    figures = {
        "Lanes, chains": f"{described['lanes']}, {described['chains']}",
        "LUT / DSP / RAMB36, estimated": "{lut:,} / {dsp} / {bram36:g}".format(
            **described["estimated_resources"]
        ),
        "Cycles a step, estimated": described["estimated_cycles_per_step"],
        "ESS, and worst errors": "{:,.0f}, {:.2f} sd, {:.0%}".format(
            ess, *reference.errors_of(posterior.summaries)
        ),
        "Seconds in the core, and on this host": f"{core:.3f}, {host:.3f}",
        "ESS/s, and as predicted": f"{rate:,.0f}, {described['estimated_ess_per_second']:,}",
    }
    if in_verilog:
        circuit = elaborate(planned.core())
        figures["Cycles a step, simulated"] = round(
            planned.check(Simulation(circuit), None, None)["cycles_per_step"], 1
        )
        found = synthesise(circuit)
        figures["By Yosys"] = (
            f"{found.resources}, {found.logic_delay_ns:.2f} ns, faults: {found.faults(budget)}"
        )
    return figures


def random_programs(first: int = 0, count: int = 8) -> None:
    for seed in range(first, first + count):
        check_back_ends(seed)
    facts("Random programs", {"The same words in NumPy, C and Verilog": count})


def main(*names: str, verilog: bool = True) -> None:
    for reference in programs():
        if reference.name in names or not names:
            try:
                facts(reference.name, measure(reference, verilog and reference.name in _IN_VERILOG))
            except UserError as error:
                facts(reference.name, {"Refused": str(error)})
    if not names:
        random_programs()
