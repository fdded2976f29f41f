"""Making a build folder: plan, elaborate, simulate while synthesising, and hand over what passed."""

from __future__ import annotations

import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate import files, tools
from bayesgate.cli.kinds import Request
from bayesgate.console import progress, warn
from bayesgate.errors import UserError
from bayesgate.host.folder import DEFAULT_MODULE, REPORT
from bayesgate.host.network import Interface, NetworkClient
from boards.c import emit
from boards.folder import Folder
from rtl import report
from rtl.design import Planned, compile_for
from rtl.flow.script import YOSYS_VERSION
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import Circuit
from rtl.flow.yosys import Resources, Synthesis, synthesise
from rtl.plan import Budget
from rtl.system.targets import BoardTarget

_ATTEMPTS = 3
_TIMED_FRAMES = 12
_FILES = (
    "core.v",
    "top.v",
    "top.xdc",
    "top.lpf",
    "build.tcl",
    "component.xml",
    "weights.bin",
    "plan.json",
    "hamiltonian.json",
    "discrete.json",
    REPORT,
)
"""Names in a build folder that a user's own file may well have."""
_RESOURCES = ("lut", "dsp", "bram36")


class _Misfit(UserError):
    """The circuit is too large or too slow. `over` is by how much, if it is too large."""

    def __init__(self, name: str, faults: list[str], over: Resources, fastest_mhz: int) -> None:
        listed = "".join(f"\n  {fault}" for fault in faults)
        way_out = (
            "--target-fps, --max-dsp or --max-lut" if over != Resources() else f"--clock-mhz {fastest_mhz}"
        )
        super().__init__(
            f"{name} does not fit, and nothing was written. It has{listed}\nAsk for less with {way_out}"
        )
        self.over = over


def build_folder(
    request: Request, target: BoardTarget, budget: Budget, folder: Path, module: str = DEFAULT_MODULE
) -> dict[str, Any]:
    """Build a design into a folder, and return its report. If anything fails, the folder is as it was."""
    design = "network.bnn" if request.kind == "network" else "sampler.json"
    # The design may itself be the folder's network.bnn, which is then written again as it is.
    expected = [
        name for name in (*_FILES, design) if (folder / name).resolve() != request.design.path.resolve()
    ]
    with files.new_folder(folder, expected) as draft:
        planned, top, measured = _fit(request, target, budget, module)
        shutil.copyfile(planned.circuit.verilog(), draft / "core.v")
        planned.save(draft)
        entries = planned.describe() | measured
        files.write_json(draft / REPORT, entries)
        entries |= target.finish(planned.circuit, top, draft)
        remaining = entries.pop("next", None)
        files.write_json(draft / REPORT, entries)
        emit.write(Folder.read(draft))
    return entries | {"next": remaining}


def _fit(
    request: Request, target: BoardTarget, budget: Budget, module: str
) -> tuple[Planned, Circuit, dict[str, Any]]:
    """Plans rest on estimates. Where Yosys needs more than was estimated, plan again with that much less."""
    compiled = compile_for(request, budget)
    planned = Planned.of(request, compiled, budget, module)
    for _ in range(_ATTEMPTS - 1):
        try:
            return planned, *_measure(planned, target, budget)
        except _Misfit as misfit:
            if misfit.over == Resources():
                raise
            try:
                planned = Planned.of(request, compiled, _tighten(planned, misfit.over), module)
            except UserError:
                raise misfit from None
            warn("The core came out larger than planned, so a smaller one is being built")
    return planned, *_measure(planned, target, budget)


def _tighten(planned: Planned, over: Resources) -> Budget:
    estimated = planned.plan.describe().get("estimated_resources", {})
    less = {}
    for name in _RESOURCES:
        if excess := getattr(over, name):
            expected = estimated.get(name, getattr(planned.budget, name))
            less[name] = math.floor(0.98 * (expected - excess))
    return dataclasses.replace(planned.budget, **less)


def _measure(planned: Planned, target: BoardTarget, budget: Budget) -> tuple[Circuit, dict[str, Any]]:
    report.show_plan(planned.plan.describe())
    core = planned.circuit
    top = target.top(core)
    if budget.family != "xc7":  # Such a board's own flow goes all the way to routing, and judges the result.
        return top, _check(planned)
    with tools.side_by_side(1) as pool:
        synthesised = [pool.submit(synthesise, circuit) for circuit in (core, top)]
        measured = _check(planned)
        alone, whole = (future.result() for future in synthesised)

    measured |= _entries(alone, budget) | {"modules": alone.to_json()["modules"], "yosys": YOSYS_VERSION}
    measured["system"] = _entries(whole, target.limits)
    report.show_synthesis(measured)
    if faults := alone.faults(budget) or whole.faults(target.limits):
        pairs = ((alone.resources, budget), (whole.resources, target.limits))
        over = {
            name: max(0, *(getattr(used, name) - getattr(most, name) for used, most in pairs))
            for name in _RESOURCES
        }
        raise _Misfit(
            planned.request.design.name, faults, Resources(**over), min(alone.fastest_mhz, whole.fastest_mhz)
        )
    return top, measured | {"fits": True}


def _check(planned: Planned) -> dict[str, Any]:
    link = Simulation(planned.circuit)
    with progress("Checking the Verilog against the golden model"):
        measured = planned.plan.check(link, planned.request.job.data, planned.request.options)
    if planned.request.kind == "network":
        if len(link.timing.last_out) < _TIMED_FRAMES:
            _send_blanks(link, Interface.from_json(planned.plan.describe()))
        measured |= link.timing.entries(planned.budget.clock_mhz)
        report.show_speed(measured, planned.budget.clock_mhz)
        if (wanted := planned.budget.target_fps) and (got := measured["images_per_second"]) < wanted:
            raise UserError(
                f"The core takes {got:,.0f} inputs a second, short of the {wanted:,.0f} asked for, "
                f"and nothing was written. Ask for --target-fps {math.ceil(wanted * wanted / got)}"
            )
        taken = measured["latency_cycles"] / planned.budget.clock_mhz
        if (wanted := planned.budget.target_latency_us) and taken > wanted:
            raise UserError(
                f"The core answers in {taken:,.2f} us, not the {wanted:g} asked for, and nothing was "
                f"written. Ask for --target-latency-us {wanted * wanted / taken:.4g}"
            )
    return measured


def _send_blanks(link: Simulation, interface: Interface) -> None:
    """Time a core whose check had too few inputs. Its speed does not depend on what they hold."""
    NetworkClient(link, interface).run(np.zeros((_TIMED_FRAMES, math.prod(interface.shape)), interface.dtype))


def _entries(synthesis: Synthesis, budget: Budget) -> dict[str, Any]:
    figures = synthesis.to_json()
    kept = {key: figures[key] for key in ("resources", "logic_delay_ns", "logic_levels", "critical_path")}
    kept["broadcast"] = synthesis.broadcast[0]
    return kept | {"budget": {name: getattr(budget, name) for name in _RESOURCES}}
