"""The C source of a graph's chains for the CPU, and the library that it compiles to."""

from __future__ import annotations

import ctypes
import functools
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bayesgate import tools
from bayesgate.inference.step import StepGraph
from bayesgate.program.c.lanes import Lanes
from bayesgate.program.c.units import Unit, cut, dependence
from bayesgate.program.c.writer import function

_FOLDER = Path(__file__).parent / "cpu"
# The code is vectorised as it is written, so a higher level buys nothing but a longer wait.
_OPTIONS = ("-O1", "-fwrapv", "-shared", "-fPIC", "-pipe", "-w")
_BLOCK_LINES = 150


@dataclass(frozen=True)
class Kernel:
    """A state is `slots` vectors."""

    source: str
    units: tuple[Unit, ...]
    slots: int


def write_kernel(graph: StepGraph) -> Kernel:
    outcomes = {"WEIGHT": graph.weight, "THRESHOLD": graph.threshold}
    outcomes |= {"FAULTS": graph.faults, "OVERFLOW": graph.overflow}
    units = cut(graph, [*outcomes.values(), *graph.values])
    writer = Lanes(graph, [mask != 0 for mask in dependence(graph)])
    value_bits = max(map(writer.bits, graph.values))
    sizes = {position: writer.bits(position) for position in range(len(graph.nodes))}
    sizes |= dict.fromkeys(graph.values, value_bits) | {graph.weight: 64}
    slots = {graph.chance: 0} | {p: 1 + j for p, j in graph.coordinates.items()}

    parts, entries, end = [(_FOLDER / "lanes.h").read_text()], [], 1 + graph.dimensions
    for number, unit in enumerate(units):
        body = [line for position in unit.inputs for line in writer.load(position, slots[position])]
        body += writer.statements(unit.outputs, unit.inputs)
        first = end
        for position in unit.outputs:
            slots[position], end = end, end + sizes[position] // 32
            body += writer.store(position, slots[position], sizes[position])
        signature = f"static void unit_{number}(v32 *restrict state, const int32_t *const *restrict tables)"
        parts.append(function(signature, in_blocks(body)))
        entries.append(f"{{unit_{number}, {first}, {end}}}")
    numbers = {"SLOTS": end, "VALUES": len(graph.values), "VALUE_BITS": value_bits}
    numbers |= {name: slots[position] for name, position in outcomes.items()}
    parts += [
        f"enum {{ {', '.join(f'{name} = {number}' for name, number in numbers.items())} }};",
        f"static const Unit UNITS[] = {{{', '.join(entries)}}};",
        f"static const int VALUE_SLOTS[] = {{{', '.join(str(slots[p]) for p in graph.values)}}};\n",
        (_FOLDER / "chains.c").read_text(),
    ]
    return Kernel("\n".join(parts), tuple(units), end)


def in_blocks(body: list[str]) -> list[str]:
    """GCC's time grows as the square of a basic block's length, so jumps that never happen cut long ones."""
    return [
        f'{line} __asm__ goto("" :::: cut_{number}); cut_{number}:;'
        if number % _BLOCK_LINES == 0 and line.endswith(";")
        else line
        for number, line in enumerate(body, start=1)
    ]


def build(source: str, machine: Sequence[str] | None = None) -> ctypes.CDLL:
    """Compile, unless the cache has it.

    Args:
        machine: The compiler's options that name the processor. Without them, it is this one.
    """
    compiler = tools.find(tools.CC)
    if machine is None:
        machine = ["-march=native"] if platform.machine() == "x86_64" else []

    def make(folder: Path) -> None:
        (folder / "chains.c").write_text(source)
        compiler.run(*_OPTIONS, *machine, "chains.c", "-o", "chains.so", cwd=folder)

    key = [source, *_OPTIONS, _target(compiler, tuple(machine))]
    return ctypes.CDLL(str(tools.cached("samplers", key, make) / "chains.so"))


@functools.cache
def _target(compiler: tools.Tool, machine: tuple[str, ...]) -> str:
    """The compiler's macros name it and each extension that it may use, as machines may share a cache."""
    return "\n".join(sorted(compiler.run(*machine, "-dM", "-E", "-x", "c", "-").splitlines()))
