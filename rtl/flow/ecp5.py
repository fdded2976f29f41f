"""Two changes to Yosys's netlist for an ECP5, which keep every cycle's values and shorten its longest wires.

Yosys leaves a multiplier's own registers unused, so that one cycle holds the way to a row of DSPs, the
product and the way back. `absorb_registers` moves the flip-flops around it inside. And nextpnr copies no
cell, so a register with hundreds of loads must reach them all from one place. `spread_fan_out` copies it.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

Module = dict[str, Any]
"""As in the JSON that Yosys writes. A bit is a net's number, or a constant as a string."""

MOST_LOADS = 24
_FLIP_FLOP, _MULTIPLIER = "TRELLIS_FF", "MULT18X18D"
_COPIED = {_FLIP_FLOP: "Q", "LUT4": "Z"}


def absorb_registers(module: Module) -> None:
    cells, loads = module["cells"], _loads(module)
    registers = {cell["connections"]["Q"][0]: name for name, cell in cells.items() if _is_plain(cell)}
    multipliers = [cell for cell in cells.values() if cell["type"] == _MULTIPLIER]
    # A register between two multipliers can go into only one of them, so outputs are settled first.
    for cell in multipliers:
        outputs = {port: bits[0] for port, bits in cell["connections"].items() if _is_bit_of(port, "P")}
        taken = {port: loads[bit] for port, bit in outputs.items() if loads[bit]}
        if all(
            len(each) == 1 and each[0][1] == "DI" and _is_plain(cells[each[0][0]]) for each in taken.values()
        ):
            for port, ((name, _, _),) in taken.items():
                register = cells.pop(name)["connections"]
                cell["connections"][port] = register["Q"]
                del registers[register["Q"][0]]
                _clock(cell, "OUTPUT", register["CLK"])
    for cell in multipliers:
        inputs = {
            port: bits[0]
            for port, bits in cell["connections"].items()
            if (_is_bit_of(port, "A") or _is_bit_of(port, "B")) and not isinstance(bits[0], str)
        }
        if all(bit in registers for bit in inputs.values()):
            for port, bit in inputs.items():
                register = cells[registers[bit]]["connections"]
                cell["connections"][port] = register["DI"]
                _clock(cell, "INPUTA", register["CLK"])
                _clock(cell, "INPUTB", register["CLK"])
    loads = _loads(module)
    for bit, name in registers.items():
        if not loads[bit]:
            del cells[name]


def spread_fan_out(module: Module) -> None:
    """Loads are dealt to the copies in the order of their names, which keeps a unit's together."""
    cells, fresh = module["cells"], 1 + max(bit for bit in _loads(module) if isinstance(bit, int))
    fresh = max(
        fresh, *(1 + b for net in module["netnames"].values() for b in net["bits"] if isinstance(b, int))
    )
    for kind in ("LUT4", _FLIP_FLOP):
        loads, output = _loads(module), _COPIED[kind]
        for name, cell in [each for each in cells.items() if each[1]["type"] == kind]:
            if _is_asynchronous(cell):
                continue
            driven = sorted(load for load in loads[cell["connections"][output][0]] if load[0] in cells)
            parts = -(-len(driven) // MOST_LOADS)
            for part in range(1, parts):
                twin = cells[f"{name}_copy{part}"] = copy.deepcopy(cell)
                twin["connections"][output] = [fresh]
                for owner, port, index in driven[
                    part * len(driven) // parts : (part + 1) * len(driven) // parts
                ]:
                    cells[owner]["connections"][port][index] = fresh
                fresh += 1


def _is_asynchronous(cell: Module) -> bool:
    """Copies of a register that is set without the clock could let go in different cycles."""
    return cell["parameters"].get("SRMODE") == "ASYNC"


def _loads(module: Module) -> dict[int | str, list[tuple[str, str, int]]]:
    """For each bit, the cell, port and place of all that read it. A port of the module has no cell."""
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


def _is_bit_of(port: str, word: str) -> bool:
    return port.startswith(word) and port.removeprefix(word).isdigit()


def _is_plain(cell: Module) -> bool:
    """A flip-flop that begins at 0 and takes every rising edge, with no enable and no reset."""
    if cell["type"] != _FLIP_FLOP:
        return False
    settings, ports = cell["parameters"], cell["connections"]
    always = settings["CEMUX"].strip() == "1" and settings["CLKMUX"] == "CLK"
    return always and settings["REGSET"] == "RESET" and settings["LSRMUX"] == "LSR" and ports["LSR"] == ["0"]


def _clock(multiplier: Module, register: str, clock: list[int]) -> None:
    """Turn one of its registers on. Each takes CE0 and RST0 unless it is told otherwise."""
    multiplier["parameters"][f"REG_{register}_CLK"] = "CLK0"
    ports = {"CLK0": list(clock), "CE0": ["1"], "RST0": ["0"]}
    multiplier["connections"] |= ports
    multiplier["port_directions"] |= dict.fromkeys(ports, "input")
