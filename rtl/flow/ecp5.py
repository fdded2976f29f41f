"""Two changes to Yosys's netlist for an ECP5, which keep every cycle's values and shorten its longest wires.

Yosys leaves a multiplier's own registers unused, so that one cycle holds the way to a row of DSPs, the
product and the way back. `absorb_registers` moves the flip-flops around it inside. And nextpnr copies no
cell, so a register with hundreds of loads must reach them all from one place. `spread_fan_out` copies it.
"""

from __future__ import annotations

import copy
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

Module = dict[str, Any]
Cell = dict[str, Any]
"""Both are as in the JSON that Yosys writes."""
Bit = int | str
"""A net's number, or a constant."""
Load = tuple[str, str, int]
"""A cell, its port, and the place in that. A port of the module has no cell."""

MOST_LOADS = 24
_FLIP_FLOP, _LUT, _CARRY, _MULTIPLIER = "TRELLIS_FF", "LUT4", "CCU2C", "MULT18X18D"
_TREE_LEVELS = 2


def tune(mapped: Path, top: str, folder: Path) -> None:
    """Write the changed netlist into the folder, under the same name."""
    netlist = json.loads(mapped.read_bytes())
    absorb_registers(module := netlist["modules"][top])
    spread_fan_out(module)
    (folder / mapped.name).write_text(json.dumps(netlist), encoding="utf-8")


def absorb_registers(module: Module) -> None:
    # A register between two multipliers can go into only one of them, so outputs are settled first.
    _absorb_outputs(module)
    _absorb_inputs(module)


def _absorb_outputs(module: Module) -> None:
    """Yosys makes a wide product of several multipliers and an adder. Its register goes back through that."""
    cells, loads, drivers = module["cells"], _loads(module), _drivers(module)
    joined: dict[Bit, Bit] = {}
    for first in [name for name, cell in cells.items() if cell["type"] == _MULTIPLIER]:
        if "REG_OUTPUT_CLK" in cells[first]["parameters"]:
            continue
        group, registers, closed = [first], set(), True
        for name in group:
            read = {drivers.get(bit, "") for bit in _bits(cells[name], "input") if isinstance(bit, int)}
            fed = {load[0] for bit in _bits(cells[name], "output") for load in loads[bit]}
            ends = {each for each in fed if each in cells and _is_plain(cells[each])}
            before = read if cells[name]["type"] == _CARRY else set()
            closed = all(_kind(cells, each) == _CARRY for each in fed - ends) and all(
                _kind(cells, each) in (_CARRY, _MULTIPLIER) for each in before
            )
            if not closed:
                break
            registers |= ends
            group += sorted(((fed - ends) | before) - set(group))
        for register in (cells.pop(name)["connections"] for name in registers if closed):
            joined[register["Q"][0]] = register["DI"][0]
            for name in (name for name in group if cells[name]["type"] == _MULTIPLIER):
                _clock(cells[name], "OUTPUT", register["CLK"])
    named = (each["bits"] for kind in ("ports", "netnames") for each in module[kind].values())
    for bits in (*named, *(bits for cell in cells.values() for bits in cell["connections"].values())):
        bits[:] = (joined.get(bit, bit) for bit in bits)


def _absorb_inputs(module: Module) -> None:
    cells = module["cells"]
    registers = {cell["connections"]["Q"][0]: name for name, cell in cells.items() if _is_plain(cell)}
    for cell in (cell for cell in cells.values() if cell["type"] == _MULTIPLIER):
        operands = {
            port: cell["connections"][port][0] for port in (f"{x}{k}" for x in "AB" for k in range(18))
        }
        varying = {port: bit for port, bit in operands.items() if isinstance(bit, int)}
        for port, bit in varying.items() if registers.keys() >= set(varying.values()) else ():
            register = cells[registers[bit]]["connections"]
            cell["connections"][port] = list(register["DI"])
            _clock(cell, "INPUTA", register["CLK"])
            _clock(cell, "INPUTB", register["CLK"])
    loads = _loads(module)
    for bit, name in registers.items():
        if not loads[bit]:
            del cells[name]


def spread_fan_out(module: Module) -> None:
    """Copying a register loads the one before it, so a reset that has several in a row becomes a tree."""
    cells, places = module["cells"], _places(module)
    fresh = 1 + max(b for net in module["netnames"].values() for b in net["bits"] if isinstance(b, int))

    def twin(name: str, beside: str) -> Cell:
        nonlocal fresh
        cells[f"{name}_copy{fresh}"] = cell = copy.deepcopy(cells[name])
        cell["connections"]["Z" if cell["type"] == _LUT else "Q"] = [fresh]
        places[f"{name}_copy{fresh}"], fresh = places[beside], fresh + 1
        return cell

    for kind in (_LUT, *[_FLIP_FLOP] * _TREE_LEVELS):
        loads, drivers = _loads(module), _drivers(module)
        for name in [name for name, cell in cells.items() if cell["type"] == kind and _may_be_copied(cell)]:
            driven = [load for load in loads[_bits(cells[name], "output")[0]] if load[0]]
            driven.sort(key=lambda load: places[load[0]])
            parts = -(-len(driven) // MOST_LOADS)
            sources = {drivers.get(bit, "") for bit in _bits(cells[name], "input") if isinstance(bit, int)}
            for part in range(1, parts):
                served = driven[part * len(driven) // parts : (part + 1) * len(driven) // parts]
                cell = twin(name, served[0][0])
                for owner, port, index in served:
                    cells[owner]["connections"][port][index] = _bits(cell, "output")[0]
                # An inverter takes its register along, or the way to it would be as long as ever.
                if len(sources) == 1 and _kind(cells, source := min(sources)) == _FLIP_FLOP:
                    own = _bits(twin(source, served[0][0]), "output") if _may_be_copied(cells[source]) else []
                    pins = (port for port in "ABCD" if own and isinstance(cell["connections"][port][0], int))
                    cell["connections"] |= {port: list(own) for port in pins}


def _places(module: Module) -> dict[str, str]:
    """For each cell the name of a signal that it leads to. Sorting by these keeps a unit's cells together."""
    cells, loads = module["cells"], _loads(module)
    nets = sorted(module["netnames"].items(), key=lambda net: net[0].count("."))
    signals = {bit: name for name, net in nets if not net["hide_name"] for bit in net["bits"]}

    def place(name: str) -> str:
        for _ in range(8):
            outputs = _bits(cells[name], "output")
            if named := [signals[bit] for bit in outputs if bit in signals]:
                return named[0]
            name = next((load[0] for bit in outputs for load in loads[bit] if load[0]), name)
        return name

    return {name: place(name).removeprefix("$flatten\\") for name in cells}


def _may_be_copied(cell: Cell) -> bool:
    """Copies of a register that is set without the clock could let go in different cycles."""
    return cell["parameters"].get("SRMODE") != "ASYNC"


def _kind(cells: dict[str, Cell], name: str) -> str:
    return cells[name]["type"] if name in cells else ""


def _bits(cell: Cell, direction: str) -> list[Bit]:
    ports = (port for port in cell["connections"] if cell["port_directions"][port] == direction)
    return [bit for port in ports for bit in cell["connections"][port]]


def _drivers(module: Module) -> dict[Bit, str]:
    return {bit: name for name, cell in module["cells"].items() for bit in _bits(cell, "output")}


def _loads(module: Module) -> dict[Bit, list[Load]]:
    loads = defaultdict(list)
    for name, cell in module["cells"].items():
        for port, bits in cell["connections"].items():
            if cell["port_directions"][port] != "output":
                for index, bit in enumerate(bits):
                    loads[bit].append((name, port, index))
    for port, described in module["ports"].items():
        for index, bit in enumerate(described["bits"]):
            loads[bit].append(("", port, index))
    return loads


def _is_plain(cell: Cell) -> bool:
    """A flip-flop that begins at 0 and takes every rising edge, with no enable and no reset."""
    if cell["type"] != _FLIP_FLOP:
        return False
    settings, ports = cell["parameters"], cell["connections"]
    always = settings["CEMUX"].strip() == "1" and settings["CLKMUX"] == "CLK"
    return always and settings["REGSET"] == "RESET" and settings["LSRMUX"] == "LSR" and ports["LSR"] == ["0"]


def _clock(multiplier: Cell, register: str, clock: list[int]) -> None:
    """Turn one of its registers on. Each takes CE0 and RST0 unless it is told otherwise."""
    multiplier["parameters"][f"REG_{register}_CLK"] = "CLK0"
    ports = {"CLK0": list(clock), "CE0": ["1"], "RST0": ["0"]}
    multiplier["connections"] |= ports
    multiplier["port_directions"] |= dict.fromkeys(ports, "input")
