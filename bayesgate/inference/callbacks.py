"""An `Engine` in Python as the `bg_engine` that C calls."""

from __future__ import annotations

import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_int, c_int32, c_size_t, c_uint32, c_void_p
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from bayesgate.fixed.dataflow import Array
from bayesgate.inference import records
from bayesgate.inference.engine import Engine
from bayesgate.inference.step import StepGraph

_SIGNALS: list[int] = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]
_SIGNATURES = {
    "load": ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_int32),
    "start": ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int32, c_void_p, c_int32, c_int32, c_uint32),
    "run": ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_int32, c_int32, c_void_p, c_size_t, c_void_p),
}


def _array(address: int, kind: Any, rows: int, columns: int) -> Array:
    size = rows * columns * np.dtype(kind).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), kind).reshape(rows, columns)


class Callbacks:
    """Attributes:
    pending: The tables that C has loaded since the chains last started.
    error: What the engine raised, which C cannot pass on.
    before_run: What to tell how many draws are about to be taken.
    seconds: The time spent in the engine.
    """

    def __init__(self, graph: StepGraph, engine: Engine | None = None) -> None:
        self._graph, self._chains = graph, 0
        self._engine: Any = engine
        self.pending: dict[str, Array] = {}
        self.before_run: Callable[[int], None] | None = None
        self.error: BaseException | None = None
        self.seconds, self._in_engine = 0.0, False
        self._deferred: list[Callable[[], object]] = []
        self._functions = {
            name: kind(self._guarded(getattr(self, f"_{name}"))) for name, kind in _SIGNATURES.items()
        }
        self.engine = records.structure("bg_engine")(
            chains=engine.chains if engine else 0,
            on_cpu=getattr(engine, "on_cpu", False),
            patience=engine.patience if engine else 0,
            **{name: ctypes.cast(function, c_void_p) for name, function in self._functions.items()},
        )

    @contextmanager
    def signals_deferred(self) -> Iterator[None]:
        """Hold signals while C runs. Python would else raise Ctrl-C as it enters the next callback, where
        ctypes drops an exception, and C would go on as if the engine had run.
        """
        in_charge = threading.current_thread() is threading.main_thread()
        handlers = {
            number: own for number in _SIGNALS if in_charge and callable(own := signal.getsignal(number))
        }

        def defer(number: int, frame: FrameType | None) -> None:
            self._deferred.append(partial(handlers[number], number, frame))
            if self._in_engine:
                self._handle_deferred()

        for number in handlers:
            signal.signal(number, defer)
        try:
            yield
        finally:
            for number, own in handlers.items():
                signal.signal(number, own)
            self._handle_deferred()

    def _handle_deferred(self) -> None:
        while self._deferred:
            self._deferred.pop(0)()

    def _guarded(self, function: Callable[..., None]) -> Callable[..., int]:
        def call(_: int, *arguments: int) -> int:
            try:
                began, self._in_engine = time.perf_counter(), True
                self._handle_deferred()
                function(*arguments)
                self.seconds += time.perf_counter() - began
                self._in_engine = False
            except BaseException as error:
                self.error, self._in_engine = error, False
                return 1
            return 0

        return call

    def _load(self, table: int, words: int, count: int) -> None:
        self.pending[self._graph.tables[table].name] = np.frombuffer(
            ctypes.string_at(words, 8 * count), np.int64
        )

    def _start(self, points: int, chains: int, moves: int, period: int, dimensions: int, seed: int) -> None:
        self._engine.load(self.pending)
        self.pending, self._chains = {}, chains
        self._engine.start(
            _array(points, np.uint16, dimensions, chains).T.astype(np.int64),
            _array(moves, np.uint8, dimensions, period).T.astype(np.int64),
            seed,
        )

    def _run(self, warmup: int, draws: int, thin: int, values: int, stride: int, counts: int) -> None:
        if self.before_run:
            self.before_run(draws)
        size, chains = len(self._graph.values), self._chains
        memory = _array(values, np.float64, 1, (size - 1) * stride + draws * chains)
        out = np.ndarray((size, draws, chains), np.float64, memory, 0, (8 * stride, 8 * chains, 8))
        if hasattr(self._engine, "run_into"):
            _array(counts, np.int64, 1, 2)[:] = self._engine.run_into(out, warmup, thin)
        else:
            batch = self._engine.run(warmup, draws, thin)
            out[:], _array(counts, np.int64, 1, 2)[:] = batch.values.T, (batch.impossible, batch.overflows)
