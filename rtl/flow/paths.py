"""The slowest, deepest and widest paths between a synthesised circuit's registers, and its DSP cascades."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from rtl.flow.script import run_yosys
from rtl.flow.verilog import Circuit

_SHOWN_PATHS = 10
_STEP = re.compile(r"^ +(\d+) (\S+) \((\w+)\.(\w+)(?:->(\w+))?\)$", re.MULTILINE)
_RESULT_PIN = re.compile(r"O|Q|P\[|DO|DPO|SPO|CO\[")

Pins = dict[str, str]
"""The net on each pin of a cell."""


def analyse(netlist: Circuit, folder: Path) -> dict[str, Any]:
    """The fields of `rtl.flow.yosys.Synthesis` that describe paths. Works in `folder`."""
    (folder / "cells.il").write_text(netlist.rtlil, encoding="utf-8")
    commands = [
        "read_rtlil cells.il",
        # Yosys elaborates a primitive anew for each set of parameters, and contents do not change delays.
        "setparam -unset INIT t:LUT* t:SRL* t:RAM*",
        "read_verilog -lib -specify +/xilinx/cells_sim.v",
        f"hierarchy -top {netlist.name}",
        "flatten -noscopeinfo",
        # Yosys times only what it reaches from the ports, so clocks that are made on the chip become ports.
        "delete t:PS7 t:PLL* t:MMCM* t:BUFG*",
        "setundef -undriven -expose",
        "setattr -set keep 1 t:*",  # Or all that leads only to the processor would go with it.
        "opt_clean",
        "tee -q -o timing.txt sta",
        "write_blif -noalias -cname flat.blif",
    ]
    run_yosys(commands, folder)
    cells = dict(_read_blif(folder / "flat.blif"))
    delay, critical = _critical_path((folder / "timing.txt").read_text(encoding="utf-8"), cells)
    deepest = _depths(cells)
    deep = _deep_paths(cells, deepest)
    for name in ("cells.il", "flat.blif"):
        (folder / name).unlink()
    levels = deep[0][0] if deep else 0
    timing = {"logic_delay_ns": delay, "critical_path": critical, "logic_levels": levels, "deep_paths": deep}
    return timing | {"dsp_cascades": _cascades(cells), "broadcast": _broadcast(cells, deepest)}


def _cascades(cells: dict[str, tuple[str, Pins]]) -> list[int]:
    """The length of each chain of two or more DSPs that their cascade ports join, the longest first."""
    dsps = {name: pins for name, (kind, pins) in cells.items() if kind == "DSP48E1"}
    drivers = {pins.get(f"{port}COUT[0]"): name for name, pins in dsps.items() for port in "ABP"}
    chains = {name: {name} for name in dsps}
    for name, pins in dsps.items():
        for port in "ABP":
            if (net := pins.get(f"{port}CIN[0]")) and net in drivers:
                joined = chains[name] | chains[drivers[net]]
                chains |= dict.fromkeys(joined, joined)
    return sorted((len(chain) for name, chain in chains.items() if min(chain) == name != max(chain)))[::-1]


def _read_blif(path: Path) -> Iterator[tuple[str, tuple[str, Pins]]]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            if line.startswith(".subckt"):
                _, kind, *pins = line.split()
            elif line.startswith(".cname"):
                yield line.split()[1], (kind, dict(pin.split("=", 1) for pin in pins))


def _critical_path(log: str, cells: dict[str, tuple[str, Pins]]) -> tuple[float, list[str]]:
    latest = re.search(r"Latest arrival time in \S+ is (\d+)", log)
    steps = _STEP.findall(log)[::-1]
    lines = []
    for (picoseconds, name, kind, _, _), following in zip(steps, [*steps[1:], None], strict=False):
        if not (kind == "CARRY4" and following and following[2] == kind):  # A chain shows as its last cell.
            lines.append(f"{int(picoseconds) / 1000:5.2f} ns  {kind:<8} {_label(name, cells[name][1])}")
    return int(latest[1]) / 1000 if latest else 0.0, lines


def _label(name: str, pins: Pins) -> str:
    """The signal that a cell drives, or else the module that it is in."""
    results = (net for pin, net in pins.items() if _RESULT_PIN.match(pin) and not net.startswith("$"))
    return next(results, None) or _plain(name)


def _plain(name: str) -> str:
    """A name without the part that Yosys made up."""
    return re.sub(r"\$flatten|\\", "", name).split("$")[0].rstrip(".") or "the top module"


def _arcs(kind: str, pins: Pins) -> Iterator[tuple[str, int, list[str]]]:
    """Each output that follows inputs with no clock, as (pin, LUT levels, input pins)."""
    if kind.startswith(("LUT", "INV", "MUXF")):
        inputs = [pin for pin in pins if not pin.startswith("O")]
        yield from ((pin, int(not kind.startswith("MUXF")), inputs) for pin in pins if pin.startswith("O"))
    elif kind == "CARRY4":
        below = ["CI", "CYINIT"]
        for bit in range(4):
            yield f"O[{bit}]", 0, [*below, f"S[{bit}]"]
            below = [*below, f"S[{bit}]", f"DI[{bit}]"]
            yield f"CO[{bit}]", 0, below
    elif re.match(r"SRL|RAM\d", kind):
        # These are LUTs, which are read with no clock.
        addresses = {"Q": r"A\b|A\d", "O": r"A\b|A\d", "SPO": r"A\b|A\d", "DPO": "DPRA"}
        addresses |= {f"DO{port}": f"ADDR{port}" for port in "ABCD"}
        for pin in pins:
            if pattern := addresses.get(pin.partition("[")[0]):
                yield pin, 1, [address for address in pins if re.match(pattern, address)]


def _depths(cells: dict[str, tuple[str, Pins]]) -> dict[str, tuple[int, str]]:
    """For each net that logic drives, the most LUT levels before it, and the net where those start."""
    sources: dict[str, list[str]] = {}
    cost: dict[str, int] = {}
    for kind, pins in cells.values():
        for output, levels, inputs in _arcs(kind, pins):
            if net := pins.get(output):
                sources[net], cost[net] = [pins[pin] for pin in inputs if pin in pins], levels
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ValueError(f"The logic loops through {_plain(error.args[1][0])}") from None
    deepest: dict[str, tuple[int, str]] = {}
    for net in order:
        levels, start = max((deepest[source] for source in sources.get(net, ())), default=(0, net))
        deepest[net] = levels + cost.get(net, 0), start
    return {net: deepest[net] for net in cost}


def _broadcast(cells: dict[str, tuple[str, Pins]], deepest: dict[str, tuple[int, str]]) -> tuple[int, str]:
    """The most cells that read one net with two or more LUT levels before it, and where those start."""
    late = {net for net, (levels, _) in deepest.items() if levels > 1}
    reads = Counter(net for _, pins in cells.values() for net in late.intersection(pins.values()))
    return next(((count - 1, _plain(deepest[net][1])) for net, count in reads.most_common(1)), (0, ""))


def _deep_paths(
    cells: dict[str, tuple[str, Pins]], deepest: dict[str, tuple[int, str]]
) -> list[tuple[int, str, str]]:
    read = {net for _, pins in cells.values() for pin, net in pins.items() if not _RESULT_PIN.match(pin)}
    ends = [(*deepest[net], _plain(net)) for net in deepest if net not in read and not net.startswith("$")]
    for name, (kind, pins) in cells.items():
        if not kind.startswith(("LUT", "INV", "MUXF", "CARRY")):
            path = max((deepest[net] for net in pins.values() if net in deepest), default=None)
            if path:
                ends.append((*path, _label(name, pins)))
    # One line stands for all the bits of a register, and for the same register in every lane.
    distinct: dict[str, tuple[int, str, str]] = {}
    for levels, start, end in sorted(ends, key=lambda path: -path[0]):
        distinct.setdefault(re.sub(r"\d", "", end), (levels, _plain(start), end))
        if len(distinct) == _SHOWN_PATHS:
            break
    return list(distinct.values())
