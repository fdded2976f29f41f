"""The engine that `run` uses: the graph as compiled C, with chains in SIMD lanes and on all cores."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np

from bayesgate import tools
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.inference.engine import HOLD, Batch
from bayesgate.inference.step import StepGraph
from bayesgate.program.c.kernel import build, write_kernel
from bayesgate.program.c.memory import SHARED_WORK, UNBROKEN_WORK, TableMemory, aligned


class _Run(ctypes.Structure):
    _fields_ = [(name, ctypes.c_void_p) for name in ("tables", "plans", "states", "out")] + [
        (name, ctypes.c_int64)
        for name in ("period", "seed", "chains", "groups", "first_kept", "stride", "thin")
    ]


class Native:
    """An `Engine` whose draws equal the golden sampler's, on any processor and with any number of threads.

    Args:
        threads: The most processors to use. Without it, all.
        machine: The compiler's options that name the processor. Without them, it is this one.
    """

    chains = 64
    on_cpu = True
    patience = 3e11

    def __init__(
        self, graph: StepGraph, threads: int | None = None, machine: Sequence[str] | None = None
    ) -> None:
        self._graph, self._threads = graph, threads or tools.cores()
        self._kernel = write_kernel(graph)
        library = build(self._kernel.source, machine)
        self._lanes = ctypes.c_int32.in_dll(library, "lanes").value
        self._advance = library.advance
        self._advance.argtypes = [ctypes.POINTER(_Run), *[ctypes.c_int64] * 3, ctypes.c_void_p]
        self._advance.restype = None

        self._tables = TableMemory(graph.tables)
        loops = [node.loop for node in graph.nodes]
        self._sizes = [loops.count(loop) for loop in range(len(graph.loops))]

    def load(self, words: Words) -> None:
        self._tables.load(words)

    def start(self, points: Array, moves: Array, seed: int) -> None:
        count, dimensions = points.shape
        groups, lanes = -(-count // self._lanes), self._lanes
        self._states = aligned(groups * 2 * self._kernel.slots * lanes).reshape(groups, 2, -1, lanes)
        placed = np.resize(points, (groups, 1, lanes, dimensions))
        self._states[:, :, 1 : 1 + dimensions] = placed.swapaxes(2, 3)

        plans = [
            *map(self._plan, moves.tolist()),
            [0, len(self._kernel.units), *range(len(self._kernel.units))],
        ]
        self._plans = np.array([word for plan in plans for word in plan], np.int32)
        self._rows = (self._plans.ctypes.data + 4 * np.cumsum([0, *map(len, plans)])).astype(np.uintp)
        addresses = (array.ctypes.data for array in (self._tables.pointers, self._rows, self._states))
        self._run, self._step = _Run(*addresses, None, len(moves), seed, count, groups), 0

    def run(self, warmup: int, draws: int, thin: int) -> Batch:
        out = np.empty((len(self._graph.values), draws, self._run.chains))
        counts = self.run_into(out, warmup, thin)
        return Batch(out.T, *counts)

    def run_into(self, out: Array, warmup: int, thin: int) -> list[int]:
        """As `run`, into doubles of shape (parameters, draws, chains). Returns the batch's two counts."""
        run, graph, draws = self._run, self._graph, out.shape[1]
        run.out, run.stride = out.ctypes.data, out.strides[0] // out.itemsize
        run.first_kept, run.thin = self._step + warmup + thin - 1, thin
        counts, first = np.zeros((run.groups, 2), np.int64), self._step
        self._step += warmup + draws * thin

        def advance(begin: int, end: int, group: int) -> None:
            self._advance(run, group, begin, end, counts.ctypes.data + counts.strides[0] * group)

        rows = [int(self._tables.words(graph.tables[loop.count].name)[0]) for loop in graph.loops]
        cost = run.chains * (len(graph.nodes) + sum(map(int.__mul__, rows, self._sizes)))
        shared = cost * (self._step - first) > SHARED_WORK and min(self._threads, run.groups) > 1
        stride = max(1, int(UNBROKEN_WORK / cost))
        with ThreadPoolExecutor(self._threads) if shared else nullcontext() as pool:
            for begin in range(first, self._step, stride):
                job = partial(advance, begin, min(begin + stride, self._step))
                list((pool.map if pool else map)(job, range(run.groups)))
        return counts.sum(axis=0).tolist()

    def _plan(self, moves: list[int]) -> list[int]:
        moved = [(j, move) for j, move in enumerate(moves) if move != HOLD]
        mask = sum(1 << j for j, _ in moved) | 1 << len(moves)
        units = [number for number, unit in enumerate(self._kernel.units) if unit.coordinates & mask]
        return [len(moved), *(word for pair in moved for word in pair), len(units), *units]
