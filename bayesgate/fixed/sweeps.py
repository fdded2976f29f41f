"""A kernel made of sweeps: loops over rows, each of which reads some words, applies a graph and writes.

Every chain has its own *buffers*, and all share the *tables*. One iteration of a chain is

    before  ->  repeated, as many times as the table `LENGTHS` says  ->  after

where each part is a list of sweeps. The size of a kernel does not depend on how long its vectors are. All
arithmetic is in the graphs, so a back end only has to count rows, form addresses and move words.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from bayesgate.fixed.graph import Graph, Table
from bayesgate.fixed.ranges import verify

LENGTHS = "lengths"
"""The table whose word t mod its length is the number of repeats in iteration t, which is at least 1."""
WRAPPING = (-(1 << 31), (1 << 31) - 1)
"""The range of a buffer in which sums wrap round. In any other, they are proved to stay in range."""


class Origin(str, Enum):
    """Where a word is read from."""

    BUFFER = "buffer"
    TABLE = "table"
    RANDOM = "random"  # this iteration's uniform numbers of 16 bits for this chain, as `threefry.numbers`


class Mode(str, Enum):
    """What a write does."""

    SET = "set"
    ADD = "add"  # to what is there
    TOTAL = "total"  # after the last row, set to the sum over all rows


class Order(str, Enum):
    """In which order rows must be taken."""

    ANY = "any"  # no row reads what another writes
    FORWARDS = "forwards"  # a recurrence: each row reads what those before it wrote
    BACKWARDS = "backwards"


@dataclass(frozen=True)
class Buffer:
    """`length` integers from `low` to `high` for each chain, all 0 at the start."""

    name: str
    length: int
    low: int
    high: int


@dataclass(frozen=True)
class Address:
    """`base + stride * row`, or with a `table`, `base + table[stride * row]`. The stride is 0 or 1."""

    base: int = 0
    stride: int = 0
    table: str | None = None


@dataclass(frozen=True)
class Read:
    origin: Origin
    name: str
    address: Address


@dataclass(frozen=True)
class Write:
    """The value of the graph's `node` goes to a buffer, after all reads of the same row."""

    buffer: str
    address: Address
    node: int
    mode: Mode


@dataclass(frozen=True)
class Sweep:
    """One loop. Input n of the graph, which has no loops of its own, is `reads[n]`.

    It has `capacity` rows, or as many as the one word of the table `count` says, from 1 up to that.
    """

    name: str
    graph: Graph
    reads: tuple[Read, ...]
    writes: tuple[Write, ...]
    capacity: int = 1
    count: str | None = None
    order: Order = Order.ANY

    @property
    def tables_read(self) -> list[str]:
        """The loaded tables that it reads outside its graph: for inputs, for addresses and for its count."""
        names = [read.name for read in self.reads if read.origin is Origin.TABLE]
        addresses = [read.address for read in self.reads] + [write.address for write in self.writes]
        return [name for name in dict.fromkeys([*names, *(a.table for a in addresses), self.count]) if name]


@dataclass(frozen=True)
class SweepKernel:
    """Attributes:
    tables: All that the host loads, with those that graphs look up.
    start: The buffer that the host fills for each chain.
    recorded: The buffers that an engine gives back after an iteration: all, or as many as are asked for.
    """

    buffers: tuple[Buffer, ...]
    tables: tuple[Table, ...]
    before: tuple[Sweep, ...]
    repeated: tuple[Sweep, ...]
    after: tuple[Sweep, ...]
    start: str
    recorded: tuple[str, ...]

    @property
    def sweeps(self) -> tuple[Sweep, ...]:
        return *self.before, *self.repeated, *self.after

    @cached_property
    def buffer(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.buffers}

    @cached_property
    def table(self) -> dict[str, Table]:
        return {table.name: table for table in self.tables}

    @cached_property
    def random_count(self) -> int:
        """How many uniform numbers a chain takes in an iteration."""
        return max(
            self.reach(sweep, read.address)[1] + 1
            for sweep in self.sweeps
            for read in sweep.reads
            if read.origin is Origin.RANDOM
        )

    def work(self, repeats: float) -> float:
        """How many nodes a chain evaluates in an iteration, at the most."""
        once, again = self._nodes
        return once + repeats * again

    @cached_property
    def _nodes(self) -> list[int]:
        parts = (*self.before, *self.after), self.repeated
        return [sum(sweep.capacity * len(sweep.graph.nodes) for sweep in part) for part in parts]

    def verify(self) -> None:
        """Check all that the back ends assume: that no address and no value can leave its range.

        Raises:
            ValueError: It names the first sweep that is at fault.
        """
        for sweep in self.sweeps:
            verify(sweep.graph)
            if fault := self._read_fault(sweep) or self._write_fault(sweep):
                raise ValueError(f"Sweep {sweep.name} {fault}")

    def reach(self, sweep: Sweep, address: Address) -> tuple[int, int]:
        """The first and the last place that an address can have."""
        last = address.stride * (sweep.capacity - 1)
        if address.table is None:
            return address.base, address.base + last
        table = self.table[address.table]
        return (address.base + table.low, address.base + table.high) if last < table.length else (-1, -1)

    def _within(self, sweep: Sweep, address: Address, length: int) -> bool:
        first, last = self.reach(sweep, address)
        return first >= 0 and last < length

    def _read_fault(self, sweep: Sweep) -> str | None:
        if (
            sweep.count
            and not 1 <= self.table[sweep.count].low <= self.table[sweep.count].high <= sweep.capacity
        ):
            return "may have more rows than it holds, or none"
        for position, number in sweep.graph.inputs.items():
            node, read = sweep.graph.nodes[position], sweep.reads[number]
            if read.origin is Origin.RANDOM:
                continue
            memory = self.buffer[read.name] if read.origin is Origin.BUFFER else self.table[read.name]
            if not self._within(sweep, read.address, memory.length):
                return f"reads beyond {read.name}"
            if node.low > memory.low or node.high < memory.high:
                return f"reads {read.name} into too narrow a node"
        return None

    def _write_fault(self, sweep: Sweep) -> str | None:
        writes = Counter(write.buffer for write in sweep.writes)
        for write in sweep.writes:
            node, buffer = sweep.graph.nodes[write.node], self.buffer[write.buffer]
            if not self._within(sweep, write.address, buffer.length):
                return f"writes beyond {buffer.name}"
            wraps = write.mode is not Mode.SET and (buffer.low, buffer.high) == WRAPPING
            times = sweep.capacity if write.mode is Mode.TOTAL and not wraps else 1
            if node.low * times < buffer.low or node.high * times > buffer.high:
                return f"writes what {buffer.name} cannot hold"
            if write.mode is Mode.ADD and not wraps:
                return f"adds to {buffer.name}, which does not wrap"
            read = {
                read.address
                for read in sweep.reads
                if (read.origin, read.name) == (Origin.BUFFER, buffer.name)
            }
            own_row = writes[buffer.name] == 1 and read == {write.address} == {Address(write.address.base, 1)}
            if read and sweep.order is Order.ANY and sweep.capacity > 1 and not own_row:
                return f"may read in one row what it writes to {buffer.name} in another"
        return None
