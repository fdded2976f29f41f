"""Scaling, bias and moment-propagating activations: a pipeline generated from a `Formula`.

    i --- datapath, one for each element of a beat --- credit FIFO --- o
             ^
       ROM of per-channel constants

Where an element comes only every few cycles, the products of a datapath take turns on its multipliers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from bayesgate.fixed.formats import Format
from bayesgate.network.quantise.stages import Formula
from rtl.arithmetic.delay import delay
from rtl.arithmetic.memory import Rom, to_bits
from rtl.arithmetic.multiplier import DSP_PORTS
from rtl.datapath.pipeline import Datapath
from rtl.datapath.schedule import Schedule
from rtl.network.beats import beat_layout, element_layout
from rtl.stream.counter import Counter
from rtl.stream.credit_fifo import CreditFifo, slots_for


@lru_cache(maxsize=1024)
def _schedule(stage: Formula, interval: int, logic: bool, family: str) -> Schedule:
    arithmetic, first = stage.arithmetic, len(stage.fields)
    return Schedule(
        arithmetic.graph,
        (*arithmetic.outputs, arithmetic.overflow),
        DSP_PORTS[family],
        frozenset(range(len(arithmetic.graph.nodes) if logic else 0)),
        interval,
        arrivals={first + k: Rom.latency for k in range(len(arithmetic.constants))},
        earliest=1,
        block_tables=False,
    )


@dataclass(frozen=True)
class FormulaFold:
    """`i_width` elements enter every `interval` cycles. With `logic`, the multipliers are made of LUTs."""

    stage: Formula
    i_width: int
    interval: int = 1
    logic: bool = False
    block_rom: bool = False
    family: str = "xc7"

    @property
    def o_width(self) -> int:
        return self.i_width

    @property
    def schedule(self) -> Schedule:
        return _schedule(self.stage, self.interval, self.logic, self.family)

    @property
    def cycles(self) -> int:
        return math.prod(self.stage.shape) // self.i_width * self.interval

    @property
    def latency(self) -> int:
        return self.schedule.length

    @property
    def slots(self) -> int:
        return slots_for(self.latency, self.interval)

    @property
    def constants(self) -> tuple[Format, ...]:
        """The formats of the values that each channel has."""
        graph = self.stage.arithmetic.graph
        formats = {number: graph.nodes[position].format for position, number in graph.inputs.items()}
        return tuple(formats[number] for number in sorted(formats) if number >= len(self.stage.fields))

    @property
    def rows(self) -> int:
        """Beats after which the channels repeat."""
        return math.lcm(self.stage.shape[2], self.i_width) // self.i_width

    def image(self) -> NDArray[np.uint8]:
        """The bits of the ROM: a row for each beat, with the constants of each of its elements."""
        pairs = zip(self.stage.arithmetic.constants, self.constants, strict=True)
        bits = [to_bits(np.resize(values, self.rows * self.i_width), fmt.width) for values, fmt in pairs]
        return np.hstack(bits).reshape(self.rows, -1)

    def unit(self, load: data.View | None = None) -> Elementwise:
        return Elementwise(self, load)


class Elementwise(wiring.Component):
    """Model: `bayesgate.network.quantise.stages.Formula`. Takes a beat every `fold.interval` cycles."""

    def __init__(self, fold: FormulaFold, load: data.View | None = None) -> None:
        self._fold, self._load, self.latency = fold, load, fold.latency
        super().__init__({
            "i": In(stream.Signature(beat_layout(fold.stage.fields, fold.i_width))),
            "o": Out(stream.Signature(beat_layout(fold.stage.out_fields, fold.i_width))),
        })  # fmt: skip

    def elaborate(self, platform: object) -> Module:
        m, fold = Module(), self._fold
        m.submodules.results = results = CreditFifo(self.o.payload.shape(), slots=fold.slots)
        wiring.connect(m, results.o, wiring.flipped(self.o))
        turn = Counter(m, fold.interval, Const(1), "turn")

        layout = data.ArrayLayout(element_layout(fold.constants), fold.i_width)
        constants = Signal(layout)
        if fold.constants:
            m.submodules.constants = rom = Rom(fold.image(), block=fold.block_rom, load=self._load)
            m.d.comb += rom.address.eq(Counter(m, fold.rows, results.claim, "channel").value)
            m.d.comb += constants.eq(rom.data)

        overflows = [delay(m, self.i.payload.overflow, self.latency, name="inherited")]
        for place in range(fold.i_width):
            m.submodules[f"lane{place}"] = lane = Datapath(fold.schedule)
            *fields, overflow = lane.results()
            overflows.append(overflow)
            sources = self.i.payload.elements[place], constants[place]
            m.d.comb += lane.feed([source[name] for source in sources for name, _ in source.shape()])
            m.d.comb += results.payload.elements[place].eq(Cat(fields))
            if fold.interval > 1:
                m.d.comb += lane.turn.eq(turn.value)
        m.d.comb += [
            self.i.ready.eq(results.room & turn.first),
            results.claim.eq(self.i.valid & self.i.ready),
            results.push.eq(delay(m, results.claim, self.latency, name="push", reset=True)),
            results.payload.overflow.eq(Cat(overflows).any()),
        ]
        return m
