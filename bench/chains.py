"""Samplers on one core: correctness over seeds, and speed against Statheros, CmdStan and NumPyro.

Each program is compiled with other data than it is timed on, and a time counts all from those data to the
verdict. Times are processor seconds. `python -m bench.chains statheros|with_core|posteriordb` runs one part.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgate.console import console, facts, table
from bayesgate.inference.library import library
from bayesgate.inference.sampling import Runner, Settings
from bayesgate.program.c.engine import Native
from bayesgate.program.compiler import compile_program
from bayesgate.tools import CACHE_VARIABLE, CC, find
from bench import rivals
from bench.references import Reference, references

_SEEDS = 20
_TIMED_RUNS = 5
STATHEROS = {
    "altimeter": 691e3, "beta-binomial": 388e3, "burglar-alarm": 1350e3, "electric-power": 230e3,
    "gaussian-stan": 231e3, "gender-height": 5830e3, "grass": 500e3, "iq-stan": 117e3,
    "linear-regression": 943, "plankton": 405e3, "sve": 638e3, "true-skill": 22.8e3, "two-coins": 3780e3,
}  # fmt: skip
"""Its ESS a second, as measured apart on another machine, with g++ -O2 and without warm-up."""


@dataclass(frozen=True)
class Ours:
    """Speeds are the least ESS a second: in a process's `first` run, and the median of those that follow."""

    compile_seconds: float
    first: float
    later: float
    right: int
    worst: float

    def cells(self) -> list[str]:
        speeds = f"{self.first:,.0f}", f"{self.later:,.0f}"
        return [f"{self.right}/{_SEEDS}", f"{self.worst:.3f}", f"{self.compile_seconds:.2f}", *speeds]


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    before = time.process_time() + sum(os.times()[2:4])
    return job(), time.process_time() + sum(os.times()[2:4]) - before


def other_data(data: dict[str, Any]) -> dict[str, Any]:
    """Data of the same kind: each vector that is not of whole numbers has every value shrunk by up to a
    tenth.
    """
    rng, arrays = np.random.default_rng(0), {name: np.asarray(values) for name, values in data.items()}
    return {
        name: a * rng.uniform(0.9, 1, a.shape) if a.ndim and (a % 1).any() else a
        for name, a in arrays.items()
    }


def _measure(reference: Reference, ess: int) -> Ours:
    find(CC), library()
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as os.environ[CACHE_VARIABLE]:
        program, seconds = timed(
            lambda: compile_program(reference.source, other_data(reference.data)).program
        )
        runner, more = timed(lambda: Runner(Native(program.graph, threads=1), program))
    speeds, errors = [], []
    for seed in range(_TIMED_RUNS):
        posterior, taken = timed(lambda seed=seed: runner.sample(reference.data, Settings(seed, ess)))
        speeds.append(min(each.ess for each in posterior.summaries.values()) / taken)
    for seed in range(_SEEDS):
        summaries = runner.sample(reference.data, Settings(seed)).summaries
        errors.append(max(reference.errors_of(summaries)))
    return Ours(seconds + more, speeds[0], np.median(speeds[1:]), sum(e < 0.1 for e in errors), max(errors))


def ours(reference: Reference, ess: int) -> Ours:
    """In a fresh process with an empty cache, as for a user's first run."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure, (reference, ess))


_COLUMNS = ["program", "right", "worst error", "compile, s", "ESS/s", "ESS/s, later runs"]


def statheros() -> None:
    found = {reference.name: ours(reference, 100_000) for reference in references("statheros")}
    gains = {name: each.first / STATHEROS[name] for name, each in found.items()}
    rows = [[name, *each.cells(), f"{gains[name]:,.1f}x"] for name, each in found.items()]
    table("The Statheros benchmarks, to an ESS of 100,000", [*_COLUMNS, "over Statheros"], rows)
    _conclude(found, gains, "50x")


def posteriordb() -> None:
    found, gains, rows = {}, {}, []
    for reference in references("posteriordb"):
        name, cells = reference.name, []
        found[name] = ours(reference, 10_000)
        best = [
            max(rival(reference), key=lambda t: t.speed(10_000)) for rival in (rivals.stan, rivals.numpyro)
        ]
        for trial in best:
            cells += [f"{trial.speed(10_000):,.0f} {trial.metric}", f"{trial.compile_seconds:.0f}"]
        if not all(trial.right for trial in best):
            raise RuntimeError(f"A rival's posterior of {name} is wrong, so its model is not ours")
        gains[name] = found[name].first / max(trial.speed(10_000) for trial in best)
        rows.append([name, *found[name].cells(), *cells, f"{gains[name]:.0f}x"])
    columns = [*_COLUMNS, "CmdStan", "compile, s", "NumPyro", "compile, s", "over the faster"]
    table("posteriordb, to an ESS of 10,000", columns, rows)
    _conclude(found, gains, "20x, and none under 5x")


class _AsCore(Native):
    """It thins as a core does, and keeps count of the processor time that a core would spare the host."""

    on_cpu, seconds = False, 0.0

    def run_into(self, *arguments: Any) -> Any:
        counts, seconds = timed(lambda: Native.run_into(self, *arguments))
        self.seconds += seconds
        return counts


def with_core() -> None:
    """An estimate: this host's time, plus a step in each cycle of a core at 100 MHz."""
    rows = []
    for reference in references("statheros"):
        program = compile_program(reference.source, other_data(reference.data)).program
        engine, runs = _AsCore(program.graph, threads=1), []
        runner = Runner(engine, program)
        for seed in range(_TIMED_RUNS):
            engine.seconds = 0.0
            found, seconds = timed(
                lambda r=runner, d=reference.data, s=seed: r.sample(d, Settings(s, 100_000))
            )
            host, core = seconds - engine.seconds, found.steps / 100e6
            runs.append(
                [1e3 * host, 1e3 * core, min(s.ess for s in found.summaries.values()) / (host + core) / 1e6]
            )
        rows.append([reference.name, *np.median(runs, axis=0).tolist()])
    rows.append(["geometric mean", *map(geometric_mean, list(zip(*rows, strict=True))[1:])])
    table("With a core, to an ESS of 100,000", ["program", "host, ms", "core, ms", "million ESS/s"], rows)


def _conclude(found: dict[str, Ours], gains: dict[str, float], target: str) -> None:
    first, later = (
        geometric_mean(getattr(each, run) for each in found.values()) for run in ("first", "later")
    )
    gain = (
        f"{geometric_mean(gains.values()):.1f}x, and at least {min(gains.values()):.1f}x (target: {target})"
    )
    facts("Geometric means", {"ESS/s": f"{first:,.0f}", "in later runs": f"{later:,.0f}", "gain": gain})


def main() -> None:
    if not references("statheros"):
        console.print("Skipped: shared/posteriors is absent")
        return
    statheros()
    with_core()
    posteriordb()


if __name__ == "__main__":
    {"statheros": statheros, "with_core": with_core, "posteriordb": posteriordb}[sys.argv[1]]()
