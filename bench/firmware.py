"""Firmware on an emulated Cortex-M3: instructions against random walks, and a sensor's calibration."""

from statistics import geometric_mean

import numpy as np

from bayesgate.console import console, facts, table
from bayesgate.designs import FOLDER
from bayesgate.inference.diagnostics import summarise
from bayesgate.program.c.footprint import footprint
from bayesgate.program.compiler import compile_program
from bayesgate.program.frontend.source import Source
from bench.cortex import HAS_COMPILER, NO_COMPILER, Cortex, sensor
from bench.cortex.device import Device, Status
from bench.cortex.walks import Walk
from bench.references import Reference, references

_ESS = 100_000
_SEEDS = 20
_COUNTED_STEPS = 4000
_MEASURED_STEPS = 200_000
_SENSORS = ((101, 32), (102, 20), (103, 12))


def _benchmark(reference: Reference) -> tuple[list[object], list[float]]:
    program = compile_program(reference.source, reference.data).program
    host, chip = Device(program), Device(program, Cortex)
    right = 0
    host.load(), chip.load()
    for seed in range(_SEEDS):
        right += host.converge(seed) is Status.CONVERGED and max(reference.errors(host.moments())) < 0.1

    for device in (host, chip):
        device.machine.call("start", 0, _ESS)
        while not device.machine.call("is_sampling"):
            device.machine.call("step", 500)
    warmup = chip.machine.instructions
    if not np.array_equal(host.trace(_COUNTED_STEPS), chip.trace(_COUNTED_STEPS)):
        raise RuntimeError(f"The draws of {reference.name} on the Cortex-M3 are not those on this machine")
    before = chip.machine.instructions
    chip.machine.call("step", _COUNTED_STEPS)
    per_step = (chip.machine.instructions - before) / _COUNTED_STEPS
    ess = min(summarise(column[None]).ess for column in host.trace(_MEASURED_STEPS).T) / _MEASURED_STEPS

    walk = Walk.tuned(reference, program)
    counts = [walk.in_floating_point("double"), walk.in_floating_point("float")]
    counts += [walk.in_fixed_point(reduced=False), walk.in_fixed_point(reduced=True)]
    counts.append(per_step / min(ess, 1) + warmup / _ESS)
    row = [reference.name, *(f"{count:,.0f}" for count in counts), f"{per_step:.0f}", f"{warmup / 1e6:.1f}"]
    return [*row, f"{walk.ess_per_step:.3f}", f"{ess:.2f}", f"{right}/{_SEEDS}"], counts


def _benchmarks() -> None:
    rows, counts = zip(*map(_benchmark, references("statheros")), strict=True)
    columns = ["program", "double", "float", "fixed", "reduced", "firmware"]
    details = ["a step", "warm-up, M", "ESS/step, walk", "ESS/step", "right"]
    table("Instructions for an effective sample", [*columns, *details], rows)
    double, single, fixed, reduced, ours = map(geometric_mean, zip(*counts, strict=True))
    gains = {
        "firmware over double (target 34)": double / ours,
        "firmware over float (target 23)": single / ours,
        "fixed point alone, over double": double / fixed,
        "fixed point alone, over float": single / fixed,
        "then reducing the data": fixed / reduced,
        "then the fitted proposal": reduced / ours,
    }
    facts("Gains, as geometric means", {label: f"{gain:.1f}x" for label, gain in gains.items()})


def _errors(device: Device, data: dict) -> tuple[float, float]:
    return Reference("", data, sensor.exact(**data)).errors(device.moments())


def _sensors() -> None:
    program = compile_program(Source.read(FOLDER / "sensor-calibration.ppl")).program
    chip, rows = Device(program, Cortex), []
    chip.machine.grain = 20_000
    for seed, count in _SENSORS:
        first = sensor.readings(seed, count)
        again = first | {"volts": first["volts"] + np.random.default_rng(0).normal(0, 0.01, count)}
        for start, readings in (("cold", first), ("warm", again)):
            data, before = chip.load(readings), chip.machine.instructions
            status = chip.converge(seed if start == "cold" else None)
            millions = (chip.machine.instructions - before) / 1e6
            rows.append([count, start, status.name, f"{millions:.0f}", *_errors(chip, data)])
    columns = ["readings", "start", "status", "M instructions", "mean off, sd", "sd off"]
    table("sensor-calibration", columns, rows)
    sizes = footprint(chip.firmware, "model") | {"stack_bytes, as used": chip.machine.stack}
    facts("Memory", {label: f"{size:,}" for label, size in sizes.items()})


def main() -> None:
    if not HAS_COMPILER:
        console.print(f"Skipped: {NO_COMPILER}")
        return
    _sensors()
    if references("statheros"):
        _benchmarks()
    else:
        console.print("The 13 benchmarks are skipped, as shared/posteriors is absent")
