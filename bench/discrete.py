"""Discrete Bayesian networks on the CPU and in a core, beside pyAgrum's exact inference.

`python -m bench.discrete cpu|speed|size [NAME ...]` runs one part, for some networks.
"""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import bayesgate
from bayesgate import tools
from bayesgate.console import console, table
from bayesgate.data.bif import read_bif
from bayesgate.host.sampler import core
from bayesgate.inference.discrete.program import DiscreteProgram
from bayesgate.inference.sampling import Settings
from bayesgate.program.c.engine import Native
from bayesgate.program.discrete import compile_network
from bench.chains import AsCore, timed
from bench.references import SHARED, Reference
from bench.usage import measure
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.flow.yosys import synthesise
from rtl.sampler.plan import plan
from rtl.system.targets import TARGETS

FOLDER = SHARED / "discrete"
NAMES = ("child", "alarm", "win95pts")
BUDGET = TARGETS["zedboard"].budget
SEEDS, REPEATS = 5, 21

# pyAgrum's reader refuses the names of some of Child's states, so it gets each network as its tables.
_PYAGRUM = f"""
import json, statistics, sys, time, pyagrum
pyagrum.setNumberOfThreads(1)
network, evidence, times = pyagrum.BayesNet(), json.loads(sys.argv[2]), []
variables = json.load(open(sys.argv[1]))
for name, size, _, _ in variables:
    network.add(name, size)
for name, _, parents, table in variables:
    for parent in reversed(parents):
        network.addArc(parent, name)
    network.cpt(name).fillWith(table)
engine = pyagrum.LazyPropagation(network)
for _ in range({REPEATS}):
    start = time.process_time()
    engine.setEvidence(evidence)
    engine.makeInference()
    found = [engine.posterior(name).tolist() for name, *_ in variables]
    times.append(time.process_time() - start)
print(json.dumps([statistics.median(times), found]))
"""


@dataclass(frozen=True)
class Case:
    """A network, with the evidence and the answer of the program that is written from it."""

    path: Path
    reference: Reference
    program: DiscreteProgram

    @classmethod
    def named(cls, name: str) -> Case:
        path = FOLDER / f"{name}.bif"
        seen = re.findall(r"Data<Int> (\w+) = (\d+)", path.with_suffix(".ppl").read_text())
        right = json.loads(path.with_suffix(".right.json").read_text())["posterior"]
        moments = {variable: (each["mean"], each["sd"]) for variable, each in right.items()}
        reference = Reference(name, {variable: int(state) for variable, state in seen}, moments)
        return cls(path, reference, compile_network(name, read_bif(path)))


def _median_ms(action: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return 1e3 * statistics.median(times)


def _pyagrum_python() -> str:
    def make(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", "pyagrum"], check=True)

    own = os.environ.get("BAYESGATE_PYAGRUM_PYTHON")
    return own or str(tools.cached("environments", ["pyagrum", sys.version], make) / "bin/python")


def _pyagrum_ms(case: Case, folder: Path) -> float:
    network, evidence = read_bif(case.path), case.reference.data
    variables = [
        [
            variable.name,
            len(variable.states),
            [network.data_names[k] for k in parents],
            chances.ravel().tolist(),
        ]
        for variable, parents, chances in zip(network.variables, network.parents, network.tables, strict=True)
    ]
    (folder / "network.json").write_text(json.dumps(variables))
    seconds, found = json.loads(
        measure([_pyagrum_python(), "-c", _PYAGRUM, "network.json", json.dumps(evidence)], folder).output
    )
    np.testing.assert_allclose(
        np.concatenate(found), np.concatenate(case.program.solve(evidence).probabilities), atol=1e-9
    )
    return 1e3 * seconds


def _on_cpu(case: Case, folder: Path) -> list[object]:
    program, evidence = case.program, case.reference.data
    (folder / "evidence.json").write_text(json.dumps(evidence))
    run, data = [sys.executable, "-m", "bayesgate", "run", "--json"], case.path.with_suffix(".json")
    commands = [
        measure([*run, path, "--data", given], folder).cpu_seconds
        for path, given in ((case.path, "evidence.json"), (case.path.with_suffix(".ppl"), data))
    ]
    engine = Native(program.graph, 1)
    exact, drawn = (
        _median_ms(lambda: program.solve(evidence)),
        _median_ms(lambda: program.sample(engine, evidence)),
    )
    sampler, errors, seconds = bayesgate.Sampler(case.path, evidence), [], []
    for seed in range(SEEDS):
        start = time.process_time()
        posterior = sampler.sample(seed=seed, threads=1)
        seconds.append(time.process_time() - start)
        shares = {name: np.bincount(posterior[name].values.T.ravel()) for name in case.reference.moments}
        errors.append(case.reference.errors({name: _moments(counts) for name, counts in shares.items()}))
    return [
        *commands,
        exact,
        _pyagrum_ms(case, folder),
        drawn,
        statistics.median(seconds),
        *np.max(errors, axis=0).tolist(),
    ]


def _moments(counts: np.ndarray) -> tuple[float, float]:
    mean = np.average(values := np.arange(len(counts)), weights=counts)
    return mean, np.average((values - mean) ** 2, weights=counts) ** 0.5


def cpu(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [[name, *_on_cpu(Case.named(name), Path(folder))] for name in names or NAMES]
    columns = [
        "",
        "run .bif, s",
        "run .ppl, s",
        "Exact, ms",
        "pyAgrum, ms",
        "ESS 4,000, ms",
        "Sampler.sample, s",
    ]
    table(
        f"CPU time on one core; errors are the worst in the draws of {SEEDS} seeds",
        [*columns, "Mean, sds off", "Sd, share off"],
        rows,
    )


def speed(names: list[str]) -> None:
    """The host's share is timed with C in the core's place, less the time in which that makes the draws."""
    rows = []
    for case in map(Case.named, names or NAMES):
        program, evidence = case.program, case.reference.data
        link = Simulation(elaborate(plan(program.name, program, BUDGET).core()))
        engine, stand_in = core.SamplerClient(link, program.graph), AsCore(program.graph, 1)
        for ess in (4000, 100_000):
            before, settings = link.cycles, Settings(ess=ess, chains=engine.chains)
            found = program.sample(engine, evidence, settings)
            np.testing.assert_equal(found.draws, program.sample(stand_in, evidence, settings).draws)
            core_ms = (link.cycles - before) / BUDGET.clock_mhz / 1e3
            runs = []
            for _ in range(9):
                stand_in.seconds = 0.0
                seconds = timed(partial(program.sample, stand_in, evidence, settings))[1]
                runs.append(1e3 * (seconds - stand_in.seconds))
            host_ms = statistics.median(runs)
            rows.append(
                [
                    program.name,
                    ess,
                    link.cycles - before,
                    ess / core_ms / 1e3,
                    host_ms,
                    ess / (core_ms + host_ms) / 1e3,
                ]
            )
            console.print(*rows[-1])
    columns = ["", "ESS", "Cycles", "Million ESS/s, core", "Host, ms", "Million ESS/s, both"]
    table("Simulated at an assumed 100 MHz, with the loading of tables; the host is this CPU", columns, rows)


def size(names: list[str]) -> None:
    rows = []
    for case in map(Case.named, names or NAMES):
        found = synthesise(elaborate(plan(case.program.name, case.program, BUDGET).core()))
        used, faults = found.resources, "; ".join(found.faults(BUDGET))
        rows.append(
            [
                case.program.name,
                used.lut,
                used.dsp,
                used.bram36,
                found.logic_delay_ns,
                found.logic_levels,
                faults or "yes",
            ]
        )
    columns = ["", "LUTs", "DSPs", "RAMB36", "Logic delay, ns", "LUT levels", "Fits"]
    table("Synthesised by Yosys for the Zedboard, not routed", columns, rows)


PARTS = {"cpu": cpu, "speed": speed, "size": size}


def main() -> None:
    if not FOLDER.is_dir():
        console.print("Skipped: shared/posteriors is absent")
        return
    for part in PARTS.values():
        part([])


if __name__ == "__main__":
    PARTS[sys.argv[1]](sys.argv[2:])
