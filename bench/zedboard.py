"""From new data to a judged posterior on a Zedboard, by the C driver: an estimate from two simulators."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate.console import facts, table
from bayesgate.errors import UserError
from bayesgate.inference.refusals import Status
from bench.chains import other_data
from bench.cortex import sensor
from bench.on_board import Build, cortex_a9
from bench.on_board.posteriors import BareSampler, Sampled
from bench.references import Reference, references
from rtl.limits import Limits
from sim.boards.zynq import SimulatedZynq

COLD_ESS, STREAM_ESS, STREAM_LENGTH = 100_000, 1000, 40
RANGING = """
Data<vector<Real>> ax(4) in [0, 100];
Data<vector<Real>> ay(4) in [0, 100];
Data<vector<Real>> r(4) in [0, 150];
Param<Real> x, y;
x |= Uniform(0, 100);
y |= Uniform(0, 100);
r |= Normal(sqrt((x - ax)**2 + (y - ay)**2), 0.1);
"""
_COLUMNS = ["ARM instructions", "Core cycles", "ms", "Worst mean, in sds", "Worst sd"]

Readings = Iterator[Reference]


@contextmanager
def board(design: str | Path, data: Mapping[str, Any] | None = None) -> Iterator[BareSampler]:
    with tempfile.TemporaryDirectory() as work:
        if data:
            np.savez(Path(work, "data.npz"), **data)
        given = Path(work, "data.npz") if data else None
        build = Build(design, "zedboard", Path(work, "build"), limits=Limits(), data=given)
        with SimulatedZynq(build.top) as zynq:
            yield BareSampler(build, zynq)


def figures(runs: list[tuple[Reference, Sampled]]) -> list[object]:
    """The mean cost of some runs, and their worst errors."""
    if failed := [f"{case.name}: {run.status.name}" for case, run in runs if run.status != Status.CONVERGED]:
        raise RuntimeError(failed)
    costs = np.mean([(run.instructions, run.cycles, 1e3 * run.seconds) for _, run in runs], axis=0)
    mean, sd = np.max([case.errors(run.moments) for case, run in runs], axis=0)
    return [*costs.tolist(), mean, f"{sd:.1%}"]


def cold(cases: Iterable[Reference]) -> None:
    rows = []
    for case in cases:
        with board(case.name, other_data(case.data)) as sampler:
            rows.append([case.name, *figures([(case, sampler.sample(case.data, ess=COLD_ESS))])])
    table(f"The first run after opening, to an ESS of {COLD_ESS:,}", ["Program", *_COLUMNS], rows)
    facts("Estimated", {"Geometric mean, ms": statistics.geometric_mean(row[3] for row in rows)})


def drifting_sensor(rng: np.random.Generator) -> Readings:
    dose, gain = np.linspace(0, 100, 12), 2.1
    while True:
        gain += rng.normal(0, 0.005)
        data = {"dose": dose, "volts": 0.4 + gain * (1 - np.exp(-dose / 35)) + rng.normal(0, 0.02, len(dose))}
        yield Reference("sensor-calibration", data, sensor.exact(**data))


def moving_tag(rng: np.random.Generator) -> Readings:
    anchors, place = np.array([[0.0, 100, 0, 100], [0, 0, 100, 100]]), np.array([30.0, 60.0])
    while True:
        place = place + rng.normal(0, 0.05, 2)
        ranges = np.hypot(*(place[:, None] - anchors)) + rng.normal(0, 0.1, 4)
        grid = place[:, None, None] + np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2))
        misses = np.hypot(*(grid[..., None] - anchors[:, None, None])) - ranges
        weights = np.exp(-50 * np.square(misses).sum(axis=-1))
        means = [np.average(axis, weights=weights) for axis in grid]
        sds = [
            np.average((axis - mean) ** 2, weights=weights) ** 0.5
            for axis, mean in zip(grid, means, strict=True)
        ]
        data = {"ax": anchors[0], "ay": anchors[1], "r": ranges}
        yield Reference("ranging", data, dict(zip("xy", zip(means, sds, strict=True), strict=True)))


def stream(design: str | Path, readings: Callable[[np.random.Generator], Readings]) -> list[object]:
    """All but the first of a stream of data sets, none of which the program was compiled with."""
    with board(design) as sampler:
        cases = zip(range(1 + STREAM_LENGTH), readings(np.random.default_rng(0)), strict=False)
        runs = [
            (case, sampler.sample(case.data, ess=STREAM_ESS, seed=seed, warm=True)) for seed, case in cases
        ]
    row = figures(runs[1:])
    return [runs[0][0].name, *row, 1e3 / row[2]]


def streams() -> None:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "ranging.ppl").write_text(RANGING)
        rows = [stream("sensor-calibration", drifting_sensor), stream(Path(work, "ranging.ppl"), moving_tag)]
    table(f"Data like the last, to an ESS of {STREAM_ESS:,}", ["Program", *_COLUMNS, "Posteriors/s"], rows)


def main() -> None:
    if not cortex_a9.AVAILABLE:
        raise UserError(cortex_a9.MISSING)
    streams()
    if cases := references("statheros"):
        cold(cases)
