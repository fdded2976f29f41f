"""A model or a program in the hands of the C library, with the memory that it works in."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.inference import records
from bayesgate.inference.callbacks import Callbacks
from bayesgate.inference.constants import Terrain
from bayesgate.inference.description import Record, describe
from bayesgate.inference.engine import MAX_MOVES
from bayesgate.inference.library import library
from bayesgate.inference.model import Model
from bayesgate.inference.observations import check
from bayesgate.inference.program import Program
from bayesgate.inference.refusals import Status, complaint, refusal

# Address space, of which only the part that is used takes memory.
_MOST_BYTES = 5 << 29 if sys.maxsize > 2**32 else 1 << 28


@dataclass(frozen=True)
class Pilot:
    """A rough sample of a posterior, in which rare far states come up more often than they should.

    Attributes:
        states: One per row.
        weights: They undo that excess, and add up to 1.
        listed: If the posterior was enumerated, each state that has any chance to speak of. Else `states`.
        means, sds: Of each parameter, estimated from more states than these.
        modes: The most modes that matter in any independent part of the posterior.
    """

    states: Array
    weights: Array
    listed: Array
    means: Array
    sds: Array
    modes: int
    record: Record = field(repr=False)


def view(address: int | None, *shape: int) -> Array:
    """Doubles that belong to C."""
    size = int(np.prod(shape))
    return (
        np.frombuffer(memoryview((ctypes.c_char * (8 * size)).from_address(address)), np.float64).reshape(
            shape
        )
        if address
        else np.zeros(shape)
    )


def pointer(array: Array) -> Any:
    return array.ctypes.data_as(ctypes.c_void_p)


class Workspace:
    """A `bg_sampler`. Without a program it serves the routines that need only memory."""

    def __init__(self, record: Record | None = None) -> None:
        self._kept: list[Any] = []
        self._program, self._memory = (
            records.to_ctypes("bg_program", record or {}, self._kept),
            _reserve_most(),
        )
        start = ctypes.c_void_p(np.frombuffer(self._memory, np.uint8).ctypes.data)
        address = library().bg_begin(start, ctypes.c_size_t(len(self._memory)), ctypes.byref(self._program))
        if not address:
            raise UserError("There is too little memory for this program's data")
        self._sampler = ctypes.c_void_p(address)
        self.report = records.structure("bg_report").from_address(library().bg_report_of(self._sampler))

    def call(self, function: str, *arguments: Any) -> int:
        return int(getattr(library(), function)(self._sampler, *arguments))

    def demand(self, function: str, *arguments: Any) -> None:
        if self.call(function, *arguments):
            raise UserError("There is too little memory for so many draws")


class Session(Workspace):
    """A model can be searched. A program can also be fitted and sampled. One thread may use it at a time."""

    def __init__(self, subject: Model | Program, record: Record | None = None) -> None:
        record = record or describe(subject)
        super().__init__(record)
        self.terrain = Terrain(max(block["terrain"] for block in record["model"]["blocks"]))
        self._subject = subject
        self._name, self._model = (
            ("The program", subject) if isinstance(subject, Model) else (subject.name, subject.model)
        )
        self.names = [*(p.name for p in self._model.parameters), *(name for name, *_ in self._model.derived)]
        first = library().bg_summary_of(self._sampler, 0)
        self.summaries = (records.structure("bg_summary") * len(self.names)).from_address(first)

    def error(self, status: int) -> UserError:
        stood_for = {parameter.stands_for for parameter in self._model.parameters}
        complaints = [
            complaint(name, found)
            for number, (name, found) in enumerate(zip(self.names, self.summaries, strict=True))
            if found.failings and (number < len(self._model.parameters) or name in stood_for)
        ]
        return refusal(status, self._name, self._model, self.report, complaints)

    def demand(self, function: str, *arguments: Any) -> None:
        if (status := self.call(function, *arguments)) != Status.CONVERGED:
            raise self.error(status)

    def arrays(self, data: Mapping[str, Any] | None) -> Any:
        """The data, checked, as C takes them. They stay valid until the next call."""
        values = check(self._model.data, data)
        self._values = [
            np.ascontiguousarray(values.get(datum.name, ()), np.float64) for datum in self._model.data
        ]
        self._arrays = (records.structure("bg_array") * len(self._values))(
            *((v.ctypes.data, len(v)) for v in self._values)
        )
        return self._arrays

    def take_data(self, data: Mapping[str, Any] | None = None) -> None:
        """Reduce these data, which replace the model's own where they share a name."""
        self.demand("bg_take_data", self.arrays(data))

    def search(
        self, data: Mapping[str, Any] | None = None, *, seed: int = 0, size: int = 4096, hasty: bool = False
    ) -> Pilot:
        """Find the posterior. A `hasty` search may miss modes, and serves only to choose formats by."""
        self.take_data(data)
        self.demand("bg_search", ctypes.c_uint64(seed), size // (8 if hasty else 1), hasty)
        found = records.structure("Pilot").from_address(library().bg_pilot_of(self._sampler))
        count = len(self._model.parameters)
        shapes = {"states": (found.count, count), "weights": (found.count,)}
        shapes |= dict.fromkeys(("means", "sds", "errors", "kurtoses"), (count,))
        if found.listed:
            shapes |= {"listed": (found.listed_count, count), "chances": (found.listed_count,)}
        record = {name: view(getattr(found, name), *shape).copy() for name, shape in shapes.items()}
        listed = record["listed"][record["chances"] > 1e-12] if found.listed else record["states"]
        counts = {name: getattr(found, name) for name in ("effective", "count", "listed_count", "modes")}
        return Pilot(
            record["states"],
            record["weights"],
            listed,
            record["means"],
            record["sds"],
            found.modes,
            record | counts,
        )

    def log_density(self, states: Array) -> Array:
        """For the data last taken. It is minus infinity for a state that is impossible."""
        states, result = np.ascontiguousarray(states, np.float64), np.empty(len(states))
        self.demand("bg_log_densities", pointer(states), len(states), pointer(result))
        return result

    def fit(self, data: Mapping[str, Any] | None = None, pilot: Pilot | None = None) -> Pilot:
        """Fit the proposal to a pilot of these data, which is searched for unless it is given."""
        pilot = pilot or self.search(data)
        self.take_data(data)
        self._pilot_arrays: list[Any] = []
        self.demand("bg_fit", ctypes.byref(records.to_ctypes("Pilot", pilot.record, self._pilot_arrays)))
        return pilot

    def measure_precision(self) -> Any:
        """After `fit`, the report with its `rounding_error`, `coarsest_step` and `cut_off`."""
        self.demand("bg_measure_precision")
        return self.report

    def words(self) -> dict[str, Array]:
        """After `fit`, the content of each table that is loaded."""
        assert isinstance(self._subject, Program)
        callbacks = Callbacks(self._subject.graph)
        self.demand("bg_load", ctypes.byref(callbacks.engine))
        return callbacks.pending

    def locate(self, states: Array) -> Array:
        """After `fit`, points that lead to such states or close to them, one per row."""
        assert isinstance(self._subject, Program)
        states = np.ascontiguousarray(states, np.float64)
        points = np.empty((self._subject.graph.dimensions, len(states)), np.uint16)
        self.demand("bg_locate", pointer(states), len(states), pointer(points))
        return points.T.astype(np.int64)

    def shrink(self, kept: int) -> None:
        """Give back the memory beyond so many bytes past the first draw."""
        start = self.report.values - self._sampler.value + kept
        if hasattr(mmap, "MADV_DONTNEED") and start < len(self._memory):
            self._memory.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE)


def schedule(kinds: Sequence[tuple[int, int]], dimensions: int) -> Array:
    """The table of moves, a row for each step, in which kinds take turns. A kind is a move, and on how many
    coordinates at a time it is made."""
    moves = np.empty(dimensions * MAX_MOVES, np.uint8)
    period = library().bg_schedule(
        pointer(np.array(kinds, np.int32)), len(kinds), dimensions, ctypes.c_uint64(0), pointer(moves)
    )
    return moves[: dimensions * period].reshape(dimensions, period).T.astype(np.int64)


def search_size(parameters: int, modes: int) -> int:
    """How many reals the search of a block needs, where it evaluates one state at a time."""
    return int(library().bg_search_size(parameters, modes))


def log_spreads(values: Array) -> Array:
    """For each row, the logs of its values' distances from their median."""
    values, logs = np.ascontiguousarray(values, np.float64), np.empty(values.shape)
    for row, out in zip(values, logs, strict=True):
        library().bg_log_spreads(pointer(row), len(row), pointer(out))
    return logs


def count_regions(values: Array) -> int:
    """Into how many regions gaps cut some states, which are the columns of `values`."""
    values, count = np.ascontiguousarray(values, np.float64), ctypes.c_int32()
    Workspace().demand("bg_count_regions", pointer(values), *values.shape, ctypes.byref(count))
    return count.value


def reserve(size: int) -> mmap.mmap:
    """Memory that is quick to touch for the first time: huge pages take a five-hundredth of the faults."""
    memory = mmap.mmap(-1, size, **({"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}))
    with suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _reserve_most() -> mmap.mmap:
    size = _MOST_BYTES
    while size > 1 << 24:
        with suppress(OSError):
            return reserve(size)
        size //= 4
    return reserve(size)
