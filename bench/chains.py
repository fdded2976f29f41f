"""Samplers on one core: correctness over seeds, and speed against Statheros, CmdStan, NumPyro and nutpie.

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
from bayesgate.program.running import OnCpu
from bayesgate.tools import CACHE_VARIABLE, CC, find
from bench import rivals
from bench.references import Reference, references

_TIMED_RUNS = 5
_RIVAL_DRAWS = 2000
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
    errors: list[float]

    def cells(self) -> list[str]:
        right = f"{sum(error < 0.1 for error in self.errors)}/{len(self.errors)}"
        speeds = f"{self.first:,.0f}", f"{self.later:,.0f}"
        return [right, f"{max(self.errors):.3f}", f"{self.compile_seconds:.2f}", *speeds]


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


def _measure(reference: Reference, ess: int, seeds: int) -> Ours:
    find(CC), library()
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as os.environ[CACHE_VARIABLE]:
        sampler, seconds = timed(lambda: OnCpu(reference.source, other_data(reference.data)))
        seconds += timed(lambda: sampler.runner(1))[1]
        speeds, errors = [], []
        for seed in range(_TIMED_RUNS):
            found, taken = timed(lambda seed=seed: sampler.sample(reference.data, Settings(seed, ess), 1))
            speeds.append(np.nanmin([each.ess for each in found.summaries.values()]) / taken)
            errors += [max(reference.errors_of(found.summaries))] * (ess == Settings.ess)
        for seed in range(len(errors), seeds):
            errors.append(
                max(reference.errors_of(sampler.sample(reference.data, Settings(seed), 1).summaries))
            )
    return Ours(seconds, speeds[0], np.median(speeds[1:]), errors)


def ours(reference: Reference, ess: int, seeds: int = 20) -> Ours:
    """As `Sampler.sample` takes new data, in a fresh process with an empty cache."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure, (reference, ess, seeds))


_COLUMNS = ["program", "right", "worst error", "compile, s", "ESS/s", "ESS/s, later runs"]


def statheros() -> None:
    found = {reference.name: ours(reference, 100_000) for reference in references("statheros")}
    gains = {name: each.first / STATHEROS[name] for name, each in found.items()}
    rows = [[name, *each.cells(), f"{gains[name]:,.1f}x"] for name, each in found.items()]
    table("The Statheros benchmarks, to an ESS of 100,000", [*_COLUMNS, "over Statheros"], rows)
    _conclude(found, gains, "50x")


def beside_rivals(collection: str, ess: int, seeds: int, target: str, *names: str) -> None:
    found, gains, rows = {}, {}, []
    for reference in (each for each in references(collection) if each.name in names or not names):
        name = reference.name
        found[name], best = ours(reference, ess, seeds), rivals.best(reference, ess, _RIVAL_DRAWS)
        trials = list(filter(None, best.values()))
        if any(trial.error > max(0.1, 6 / trial.ess**0.5) for trial in trials):
            console.print(
                f"A rival's posterior of {name} is off, and its speed is counted all the same: {best}"
            )
        gains[name] = found[name].first / max(trial.speed(ess) for trial in trials)
        cells = [t and f"{t.speed(ess):,.0f} {t.metric}, {t.compile_seconds:.0f} s" for t in best.values()]
        rows.append([name, *found[name].cells(), *cells, f"{gains[name]:.1f}x"])
        console.print(*rows[-1], sep=" | ")
    table(f"{collection}, to an ESS of {ess:,}", [*_COLUMNS, *best, "over the fastest"], rows)
    _conclude(found, gains, target)


def posteriordb(*names: str) -> None:
    beside_rivals("posteriordb", 10_000, 20, "20x, and none under 5x", *names)


class AsCore(Native):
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
        engine, runs = AsCore(program.graph, threads=1), []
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
    {"statheros": statheros, "with_core": with_core, "posteriordb": posteriordb}[sys.argv[1]](*sys.argv[2:])
