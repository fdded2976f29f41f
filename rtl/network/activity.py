"""Whether an input is broken, by how much each of its channels changes from row to row.

    beat -+-------------------+- |difference| - sum by channel - ring of accumulators - limits - credit FIFO
          +- a row's delay ---+

Neither rows nor pixels need line up with beats. A check of form sums the changes over two rows as well.
A row back is a fixed offset into two delayed beats, and the
accumulators rotate, so that each meets its own channel's values at a fixed place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bayesgate.network.quantise.decision import Activity
from rtl.arithmetic.delay import delay
from rtl.arithmetic.dot import Partial, add_tree, tree_depth
from rtl.arithmetic.memory import ram
from rtl.datapath import cost
from rtl.datapath.cost import Cost
from rtl.network.beats import beat_layout
from rtl.stream.counter import Counter
from rtl.stream.credit_fifo import CreditFifo

_DEEPEST_IN_LUTS = 128


def activity_cost(check: Activity, width: int, frames: int) -> Cost:
    bits, channels, total = check.field.width, check.shape[-1], Cost(40) + cost.fifo(2, frames)
    for apart in range(1, 2 + check.checks_form):
        back = apart * math.prod(check.shape[1:]) // width
        total += cost.ram(width * bits, back, back > _DEEPEST_IN_LUTS) if back > 1 else Cost()
        total += Cost(50 + width * (3 * bits + 6) + (min(channels, width) + apart * channels) * check.width)
    return total


class ActivityCheck(wiring.Component):
    """Model: `bayesgate.network.quantise.decision.Activity`. Takes a beat of `width` values in each cycle.

    Args:
        frames: How many answers can wait.
        limits: The least of each channel, then the most of each, and for a check of form whether each has it.
    """

    def __init__(self, check: Activity, limits: Sequence[Value], *, width: int, frames: int) -> None:
        self._check, self._limits, self._width, self._frames = check, limits, width, frames
        super().__init__({
            "i": In(stream.Signature(beat_layout((check.field,), width))),
            "o": Out(stream.Signature(1)),
        })  # fmt: skip

    def elaborate(self, platform: object) -> Module:
        m, check, width = Module(), self._check, self._width
        channels, beats = check.shape[-1], -(-math.prod(check.shape) // width)
        m.submodules.results = results = CreditFifo(1, slots=self._frames)
        wiring.connect(m, results.o, wiring.flipped(self.o))
        taken = self.i.valid & self.i.ready
        beat = Counter(m, beats, taken, "beat")
        m.d.comb += [self.i.ready.eq(results.room), results.claim.eq(beat.wraps)]

        depth = tree_depth(-(-width // channels))
        valid = delay(m, taken, 3 + depth, name="valid", reset=True)
        restart, last = (delay(m, flag, 3 + depth, name="edge") for flag in (beat.first, beat.last))
        sums = []
        for apart in range(1, 2 + check.checks_form):
            parts = self._changes(m, taken, beat, apart, depth)
            totals = [Signal(check.width, name=f"total{place}", reset_less=True) for place in range(channels)]
            with m.If(valid):
                for place, total in enumerate(totals):
                    source = (place + width) % channels
                    m.d.sync += total.eq(Mux(restart, 0, totals[source]) + sum(parts[source : source + 1]))
            sums.append(totals)

        outside = []
        for place, (total, *far) in enumerate(zip(*sums, strict=True)):
            least, most, *has_form = self._limits[(place + beats * width) % channels :: channels]
            outside.append(delay(m, (total < least) | (total > most), name="outside"))
            if far:  # 8 total > 7 far
                outside.append(
                    delay(m, has_form[0][0] & (total + (far[0] + 7 >> 3) > far[0]), name="formless")
                )
        m.d.comb += [
            results.payload.eq(delay(m, Cat(outside).any(), name="broken")),
            results.push.eq(delay(m, valid & last, 3, name="push", reset=True)),
        ]
        return m

    def _changes(self, m: Module, taken: Value, beat: Counter, apart: int, depth: int) -> list[Value]:
        """For each channel of a beat, its changes since so many rows before, 3 + `depth` cycles later."""
        check, width = self._check, self._width
        size, back, channels = math.prod(check.shape), apart * math.prod(check.shape[1:]), check.shape[-1]
        changes = []
        for lane, (now, before) in enumerate(self._pairs(m, taken, back)):
            # The first rows have none before them, and the last beat may end in padding.
            first, end = (-(-(edge - lane) // width) for edge in (back, size))
            counts = delay(m, (beat.value >= max(first, 0)) & (beat.value < max(end, 0)), 2, name="counts")
            difference = delay(m, now - before, name="difference")
            size_of = Mux(difference < 0, -difference, difference)[: check.field.width]
            changes.append(Partial(delay(m, Mux(counts, size_of, 0), name="change"), 1 << check.field.width))
        groups = [changes[lane::channels] for lane in range(min(channels, width))]
        return [delay(m, add_tree(m, group), depth - tree_depth(len(group))) for group in groups]

    def _pairs(self, m: Module, taken: Value, row: int) -> list[tuple[Value, Value]]:
        """Each value of the beat that was taken last, with the value `row` places before it."""
        layout, (back, offset) = self.i.payload.elements.shape(), divmod(row, self._width)

        def following(source: Value, name: str) -> Value:
            held = Signal(layout, name=name, reset_less=True)
            with m.If(taken):
                m.d.sync += held.eq(source)
            return held

        delayed = latest = following(self.i.payload.elements, "latest")
        if back == 1:
            delayed = following(latest, "delayed")
        elif back > 1:
            line = ram(layout.size, 1 << back.bit_length(), block=back > _DEEPEST_IN_LUTS)
            m.submodules[f"line{row}"] = line
            write, read = line.write_port(), line.read_port()
            ahead = Signal.like(write.addr, init=back, name="ahead")
            m.d.comb += [
                write.en.eq(taken),
                write.addr.eq(ahead),
                write.data.eq(self.i.payload.elements),
                read.en.eq(taken),
            ]
            with m.If(taken):
                m.d.sync += [ahead.eq(ahead + 1), read.addr.eq(read.addr + 1)]
            delayed = layout(read.data)
        values = [element.field0 for beat in (following(delayed, "earlier"), delayed) for element in beat]
        return [(element.field0, values[self._width + lane - offset]) for lane, element in enumerate(latest)]
