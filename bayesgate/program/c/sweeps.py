"""A kernel of sweeps as C with a chain in each SIMD lane, and the engine that runs it on all cores.

A group of chains has one array of vectors for all its buffers. Addresses are the same in every chain, so
reading an element by an index is a plain load.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from bayesgate import tools
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Table, Words
from bayesgate.fixed.ops import Op
from bayesgate.fixed.sweeps import LENGTHS, Address, Mode, Order, Origin, Sweep, SweepKernel, Write
from bayesgate.program.c.kernel import build, in_blocks
from bayesgate.program.c.lanes import Lanes
from bayesgate.program.c.memory import SHARED_WORK, UNBROKEN_WORK, TableMemory, aligned
from bayesgate.program.c.scalar import bits
from bayesgate.program.c.writer import function, indented

_FOLDER = Path(__file__).parent / "cpu"
_RANDOM = ""
"""The name under which the random numbers lie among the buffers."""


class _SweepWriter(Lanes):
    """Args:
    slots: For each buffer, its first vector in the state, and how many vectors a word takes.
    """

    def __init__(self, kernel: SweepKernel, sweep: Sweep, slots: dict[str, tuple[int, int]]) -> None:
        self._kernel, self._sweep, self._slots = kernel, sweep, slots
        varies, self._by_row = list[bool](), list[bool]()
        for node in sweep.graph.nodes:
            read = sweep.reads[node.value] if node.op is Op.INPUT else None
            varies.append(read.origin is not Origin.TABLE if read else any(varies[arg] for arg in node.args))
            self._by_row.append(
                bool(read.address.stride) if read else any(self._by_row[arg] for arg in node.args)
            )
        others = [kernel.table[name] for name in sweep.tables_read]
        self.tables = (*sweep.graph.tables, *others)
        super().__init__(replace(sweep.graph, tables=self.tables), varies)

    def body(self) -> list[str]:
        sweep = self._sweep
        before, each, after = list[str](), list[str](), list[str]()
        for position, by_row in enumerate(self._by_row):
            (each if by_row else before).extend(self.define(position))
        for number, write in enumerate(sweep.writes):
            size = 32 * self._slots[write.buffer][1]
            values = self._as(write.node, size)
            # A sum at one address is kept in a register meanwhile.
            if write.mode is Mode.SET or write.address.stride:
                each += self._store(write, values)
            else:
                totals = [f"total{number}_{half}" for half in range(len(values))]
                before += [f"v{size} {total} = {{0}};" for total in totals]
                each += map("{} += {};".format, totals, values)
                after += self._store(write, totals)
        rows = self._table_entry(self._kernel.table[sweep.count], "0") if sweep.count else sweep.capacity
        forwards = f"for (long row = 0, rows = {rows}; row < rows; row++) {{"
        head = f"for (long row = {rows}; row--;) {{" if sweep.order is Order.BACKWARDS else forwards
        return [*before, head, *indented(each), "}", *after]

    def define(self, position: int) -> list[str]:
        node = self._graph.nodes[position]
        if node.op is not Op.INPUT:
            return super().define(position)
        read = self._sweep.reads[node.value]
        if read.origin is Origin.TABLE:
            return [
                self.assign(
                    position, self._table_entry(self._kernel.table[read.name], self._index(read.address))
                )
            ]
        words = self._words(read.name, read.address)
        halves = [f"pair_{half}({', '.join(words)})" for half in ("even", "odd")]
        return self._declare(position, words if len(words) == 1 else halves)

    def _store(self, write: Write, values: list[str]) -> list[str]:
        if len(values) == 2:
            values = [f"join({', '.join(values)})", f"join({values[0]} >> 32, {values[1]} >> 32)"]
        form = "{} += {};" if write.mode is Mode.ADD else "{} = {};"
        return list(map(form.format, self._words(write.buffer, write.address), values))

    def _index(self, address: Address) -> str:
        step = "row" if address.stride else "0"
        step = self._table_entry(self._kernel.table[address.table], step) if address.table else step
        return f"{address.base} + {step}"

    def _words(self, buffer: str, address: Address) -> list[str]:
        first, size = self._slots[buffer]
        return [f"state[{first + half} + {size} * (long)({self._index(address)})]" for half in range(size)]


class NativeSweeps:
    """A `SweepEngine` whose words equal the golden model's, on any processor and with any number of threads.

    Args:
        threads: The most processors to use. Without it, all.
        machine: The compiler's options that name the processor. Without them, it is this one.
    """

    chains = 16
    patience = 1e12

    def __init__(
        self, kernel: SweepKernel, threads: int | None = None, machine: Sequence[str] | None = None
    ) -> None:
        self._kernel, self._threads = kernel, threads or tools.cores()
        # The recorded buffers come first, so that a draw is one run of vectors.
        buffers = [kernel.buffer[name] for name in dict.fromkeys([*kernel.recorded, *kernel.buffer])]
        shapes = {buffer.name: (buffer.length, bits(buffer.low, buffer.high) // 32) for buffer in buffers}
        shapes[_RANDOM] = kernel.random_count + 3, 1
        self._ends = list(accumulate((length * size for length, size in shapes.values()), initial=0))
        self._slots = {
            name: (first, size) for (name, (_, size)), first in zip(shapes.items(), self._ends, strict=False)
        }
        self.source, tables = self._write()
        library = build(self.source, machine)
        self._lanes = ctypes.c_int32.in_dll(library, "lanes").value
        self._advance = library.advance
        self._advance.argtypes, self._advance.restype = [ctypes.c_void_p] * 3 + [ctypes.c_int64] * 7, None
        self._tables = TableMemory(tables)

    def _write(self) -> tuple[str, list[Table]]:
        kernel = self._kernel
        parts, tables, calls = [(_FOLDER / "lanes.h").read_text()], [kernel.table[LENGTHS]], {}
        for sweep in kernel.sweeps:
            writer = _SweepWriter(kernel, sweep, self._slots)
            signature = (
                f"static void {sweep.name}(v32 *restrict state, const int32_t *const *restrict tables)"
            )
            parts.append(function(signature, in_blocks(writer.body())))
            calls[sweep.name] = f"{sweep.name}(state, tables + {2 * len(tables)});"
            tables += writer.tables
        for part in ("before", "repeated", "after"):
            signature = f"static void {part}(v32 *state, const int32_t *const *tables)"
            parts.append(function(signature, (calls[sweep.name] for sweep in getattr(kernel, part))))
        numbers = {
            "RANDOM": self._slots[_RANDOM][0],
            "RANDOM_COUNT": kernel.random_count,
            "PERIOD": tables[0].length,
        }
        parts.append(f"enum {{ {', '.join(f'{name} = {number}' for name, number in numbers.items())} }};\n")
        return "\n".join([*parts, (_FOLDER / "sweeps.c").read_text()]), tables

    def load(self, words: Words) -> None:
        self._tables.load(words)

    def start(self, points: Array, seed: int) -> None:
        length, self._count = points.shape
        groups, lanes = -(-self._count // self._lanes), self._lanes
        self._states = aligned(groups * self._ends[-1] * lanes).reshape(groups, -1, lanes)
        first = self._slots[self._kernel.start][0]
        placed = np.resize(points.T, (groups, lanes, length))
        self._states[:, first : first + length] = placed.swapaxes(1, 2)
        self._seed, self._iteration = seed, 0

    def run(self, draws: int, thin: int, recorded: int) -> list[Array]:
        kernel, groups, slots = self._kernel, len(self._states), self._ends[recorded]
        out = np.empty((draws, slots, groups * self._lanes), np.int32)
        states, tables, first_draw = (a.ctypes.data for a in (self._states, self._tables.pointers, out))

        def advance(begin: int, end: int, group: int) -> None:
            addresses = states + group * self._states.strides[0], tables, first_draw + begin * out.strides[0]
            numbers = self._seed, group, groups, self._iteration + begin * thin, end - begin, thin, slots
            self._advance(*addresses, *numbers)

        lengths = self._tables.words(LENGTHS)[: kernel.table[LENGTHS].length].tolist()
        cost = self._count * thin * kernel.work(sum(lengths) / len(lengths))
        shared = cost * draws > SHARED_WORK and min(self._threads, groups) > 1
        stride = max(1, int(UNBROKEN_WORK / cost))
        with ThreadPoolExecutor(self._threads) if shared else nullcontext() as pool:
            for begin in range(0, draws, stride):
                job = partial(advance, begin, min(begin + stride, draws))
                list((pool.map if pool else map)(job, range(groups)))
        self._iteration += draws * thin
        results = []
        for name, first, end in zip(kernel.recorded[:recorded], self._ends, self._ends[1:], strict=False):
            words = out[:, first:end, : self._count]
            wide = self._slots[name][1] == 2
            results.append(
                words[:, 1::2].astype(np.int64) << 32 | words[:, ::2].view(np.uint32) if wide else words
            )
        return results
