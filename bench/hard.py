"""Posteriors that are easy to get wrong: those of shared/posteriors/hard, and generated programs.

`python -m bench.hard shared|sensors|cpu|firmware [FIRST [COUNT]]` runs one part, or some seeds of it.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from bayesgate.console import console, table
from bayesgate.designs import FOLDER
from bayesgate.errors import UserError
from bayesgate.inference.sampling import Settings
from bayesgate.program import running
from bayesgate.program.c.engine import Native
from bayesgate.program.compiler import compile_program
from bayesgate.program.frontend.source import Source
from bench.cortex import sensor
from bench.cortex.device import Device, Status
from bench.hard_programs import HardProgram, generate
from bench.interpreted import Interpreted
from bench.references import SHARED, Reference, references

FIRST_SEED = 204_000
"""The search was developed on lower seeds, and is judged on these."""

_SEEDS = 20
_FIRMWARE_STEPS = 1_000_000


def shared(first: int = 0, count: int = _SEEDS) -> None:
    rows = []
    for reference in references("hard"):
        runner, errors = running.OnCpu(reference.source, reference.data), []
        began = time.process_time()
        for seed in range(first, first + count):
            errors.append(max(reference.errors_of(runner.sample(None, Settings(seed), 1).summaries)))
        right = sum(error < 0.1 for error in errors)
        rows.append(
            [reference.name, f"{right}/{count}", max(errors), 1e3 * (time.process_time() - began) / count]
        )
        console.print(*rows[-1])
    table("shared/posteriors/hard on the CPU", ["program", "right", "worst error", "ms a run"], rows)


def _on_cpu(program: HardProgram, seed: int) -> float | str:
    """The worst error, or why there is no answer."""
    try:
        # The two engines give the same draws. Compiling pays only for rare states, or for many rows.
        engine = Native if program.kurtosis > 60 or program.kind == "spectral-peak" else Interpreted
        found = running.run(program.source, program.data, Settings(seed), 1, engine)
    except UserError as error:
        return " ".join(str(error).split())[:300]
    return "; ".join(found.warnings)[:300] or max(program.errors_of(found.summaries))


def _in_firmware(program: HardProgram, seed: int) -> float | str:
    try:
        device = Device(compile_program(program.source, program.data).program)
    except UserError as error:
        return str(error)
    device.load()
    status = device.converge(seed, most=_FIRMWARE_STEPS)
    return max(program.errors(device.moments())) if status is Status.CONVERGED else status.name


def _generated(
    title: str, solve: Callable[[HardProgram, int], float | str], first: int = FIRST_SEED, count: int = 1000
) -> None:
    counts: dict[str, Counter[str]] = {"all": Counter()}
    worst = 0.0
    for seed in range(first, first + count):
        program, began = generate(seed), time.process_time()
        error = solve(program, seed)
        outcome = "refused" if isinstance(error, str) else "right" if error < 0.1 else "WRONG"
        worst = worst if isinstance(error, str) else max(worst, error)
        for kind in (program.kind, "all"):
            counts.setdefault(kind, Counter())[outcome] += 1
        print(
            program.name, program.company, outcome, f"{time.process_time() - began:.1f} s", error, flush=True
        )
    outcomes = ("right", "refused", "WRONG")
    rows = [[kind, *(each[outcome] for outcome in outcomes)] for kind, each in sorted(counts.items())]
    table(f"{title}, seeds {first:,} on. The worst error is {worst:.3f}", ["kind", *outcomes], rows)


def sensors(first: int = FIRST_SEED, count: int = 1000) -> None:
    """One program with many sets of readings. A few readings leave a narrow ridge, bent or cornered."""
    source = Source.read(FOLDER / "sensor-calibration.ppl")
    cpu, device = running.OnCpu(source), Device(compile_program(source).program)
    errors: dict[str, list[float]] = {"CPU": [], "firmware": []}
    for seed in range(first, first + count):
        data = device.load(sensor.readings(seed))
        exact = Reference("", data, sensor.exact(**data))
        if device.converge(seed, most=_FIRMWARE_STEPS) is Status.CONVERGED:
            errors["firmware"].append(max(exact.errors(device.moments())))
        with suppress(UserError):
            if not (found := cpu.sample(data, Settings(seed), 1)).warnings:
                errors["CPU"].append(max(exact.errors_of(found.summaries)))
    rows = [
        [
            name,
            len(each) - (wrong := sum(error >= 0.1 for error in each)),
            count - len(each),
            wrong,
            max(each),
        ]
        for name, each in errors.items()
    ]
    table(f"Sensors, seeds {first:,} on", ["", "right", "refused", "WRONG", "worst error"], rows)


PARTS = {
    "shared": shared,
    "sensors": sensors,
    "cpu": partial(_generated, "Generated programs on the CPU", _on_cpu),
    "firmware": partial(_generated, "Generated programs in firmware", _in_firmware),
}


def main() -> None:
    for name, part in PARTS.items():
        if name != "shared" or SHARED.is_dir():
            part()


if __name__ == "__main__":
    PARTS[sys.argv[1]](*map(int, sys.argv[2:]))
