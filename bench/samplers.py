"""Sampler cores: whether they are right, their speed in simulated cycles, and what Yosys makes of them.

`python -m bench.samplers speed|size|soak [NAME ...]` runs one part, for some programs.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesgate.console import console, table
from bayesgate.errors import UserError
from bayesgate.host.sampler.core import SamplerClient
from bayesgate.inference.program import Program
from bayesgate.inference.sampling import Settings, sample
from bayesgate.program.c.engine import Native
from bayesgate.program.compiler import compile_program
from bayesgate.program.frontend.source import Source
from bench.references import Reference, references
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import Circuit, elaborate
from rtl.flow.yosys import synthesise
from rtl.sampler.plan import SamplerPlan, plan
from rtl.system.targets import TARGETS
from sim.soak import soak_sampler

BUDGET = TARGETS["zedboard"].budget
SEEDS = 20
LOGISTIC = """Param<Real> a, b; Data<vector<Real>> x; Data<vector<Int>> y;
a |= Normal(0, 5); b |= Normal(0, 5); y |= Bernoulli(sigmoid(a + b * x));"""


def logistic() -> Reference:
    """1,000 made-up observations, and their posterior on a grid."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = (rng.random(1000) < special.expit(1.5 * x - 0.5)).astype(int)
    grid = np.meshgrid(np.linspace(-1.2, 0.2, 71), np.linspace(0.7, 2.3, 81))
    a, b = (values.ravel() for values in grid)
    density = special.log_expit((2 * y - 1) * (a[:, None] + b[:, None] * x)).sum(axis=1) - (a**2 + b**2) / 50
    weights = special.softmax(density)
    moments = {
        name: (weights @ v, np.sqrt(weights @ (v - weights @ v) ** 2)) for name, v in (("a", a), ("b", b))
    }
    return Reference("logistic", {"x": x, "y": y}, moments)


def built(names: list[str]) -> Iterator[tuple[Reference, SamplerPlan, Circuit]]:
    everything = {r.name: r for r in (*references("statheros"), *references("posteriordb"), logistic())}
    for name in names or everything:
        reference = everything[name]
        source = Source(name, LOGISTIC) if name == "logistic" else reference.source
        try:
            planned = plan(name, compile_program(source, reference.data).program, BUDGET)
        except UserError as error:
            console.print(f"Refused: {error}")
            continue
        yield reference, planned, elaborate(planned.core())


def worst_errors(reference: Reference, program: Program, link: Simulation, folded: bool) -> list[float]:
    """Over all seeds. A folded core is slow to simulate, so after one the CPU stands in, with its chains."""
    core, errors = SamplerClient(link, program.graph), []
    for seed in range(SEEDS):
        engine = Native(program.graph, 1) if folded and seed else core
        found = sample(engine, program, None, Settings(seed=seed, chains=core.chains)).summaries
        errors.append(reference.errors_of(found))
    return np.max(errors, axis=0).tolist()


def speed(names: list[str]) -> None:
    statheros, rows = {reference.name for reference in references("statheros")}, []
    for reference, planned, circuit in built(names):
        program, link, folded = planned.program, Simulation(circuit), planned.fold.schedule.beats > 1
        ess = 100_000 if reference.name in statheros else 4000 if folded else 10_000
        posterior = sample(SamplerClient(link, program.graph), program, None, Settings(ess=ess))
        least = min(posterior.summaries[name].ess for name in posterior.draws)
        rate = least / (link.cycles / BUDGET.clock_mhz + 1e6 * posterior.tuning_seconds)
        rows.append([reference.name, link.cycles / posterior.steps, rate, 1e3 * posterior.tuning_seconds])
        rows[-1] += worst_errors(reference, program, link, folded)
        console.print(*rows[-1])
    columns = ["", "Cycles a step", "Million ESS/s", "Host tuning, ms", "Mean, sds off", "Sd, share off"]
    table(
        f"Simulated cycles at an assumed 100 MHz, plus this host's time; errors are the worst of "
        f"{SEEDS} seeds",
        columns,
        rows,
    )
    if rates := [row[2] for row in rows if row[0] in statheros]:
        console.print(
            f"Geometric mean of {len(rates)} benchmarks: {statistics.geometric_mean(rates):.1f} million"
        )


def size(names: list[str]) -> None:
    rows = []
    for reference, planned, circuit in built(names):
        found = synthesise(circuit)
        used, faults = found.resources, "; ".join(found.faults(BUDGET))
        rows.append([reference.name, planned.fold.schedule.lanes, used.lut, used.dsp, used.bram36])
        rows[-1] += [found.logic_delay_ns, found.logic_levels, faults or "yes"]
        console.print(*rows[-1])
    columns = ["", "Lanes", "LUTs", "DSPs", "RAMB36", "Logic delay, ns", "LUT levels", "Fits"]
    table("Synthesised by Yosys for the Zedboard, not routed", columns, rows)


def soak(names: list[str]) -> None:
    rows = [
        [reference.name, *vars(soak_sampler(planned.program, circuit, 10_000_000)).values()]
        for reference, planned, circuit in built(names or ["sve"])
    ]
    table("Soaked, with every draw as it should be", ["", "Cycles", "Draws", "Resets", "Bad frames"], rows)


PARTS = {"speed": speed, "size": size, "soak": soak}


def main() -> None:
    if not references("statheros"):
        console.print("Skipped: shared/posteriors is absent")
        return
    for part in PARTS.values():
        part([])


if __name__ == "__main__":
    PARTS[sys.argv[1]](sys.argv[2:])
