"""The end of an accelerator: it decides, and sends exactly one reply for each frame that came in.

outputs -+-> the queue of moments -------------+
         +-> decision <- monitor, thresholds --+-> responder -> o
whether each frame was refused ----------------+
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from bayesgate.host import decisions
from bayesgate.host.decisions import SCORE, NetworkRegister, Reply
from bayesgate.network.quantise.decision import Activity
from bayesgate.network.quantise.stages import Answer
from bayesgate.protocol import UNCERTAIN_VARIANCE
from rtl.arithmetic.memory import Rom, to_bits
from rtl.network.activity import ActivityCheck
from rtl.network.beats import beat_layout, element_layout
from rtl.network.decision import Decision, DecisionFold, DecisionUnit
from rtl.network.reduce import WAITING, join
from rtl.stream.counter import Counter
from rtl.stream.fifo import Fifo
from rtl.system.axi import Readable, SkidBuffer, Writable
from rtl.system.core import Beat

_MONITOR_FRAMES = 2
"""A monitor's two layers may each finish up to a frame after the network's own last one."""
_LEAST_DEPTH = 64
"""A small network may turn out much faster than its period, and then more of its answers wait."""


@dataclass(frozen=True)
class AnswerFold:
    """It has `period` cycles for each frame. With `logic`, the decision's multipliers are made of LUTs."""

    stage: Answer
    period: int
    logic: bool = False
    family: str = "xc7"
    i_width = o_width = 1
    block_rom = False

    @cached_property
    def decision(self) -> DecisionFold | None:
        decider = self.stage.decider
        return DecisionFold(decider, self.period, self.logic, self.family) if decider else None

    @property
    def activity(self) -> Activity | None:
        """The monitor's check of the input, if it has one."""
        decider = self.stage.decider
        return decider.novelty.activity if decider and decider.novelty else None

    @property
    def cycles(self) -> int:
        """In whichever reply is slowest."""
        if self.decision is None:
            return self.stage.outputs
        return max(self.stage.outputs + self.decision.decider.beats, self.decision.cycles)

    @property
    def latency(self) -> int:
        return Responder.latency + (self.decision.latency + SkidBuffer.latency if self.decision else 0)

    @property
    def depth(self) -> int:
        """Of the queue of moments: an answer arriving, one leaving, and those whose decisions are not yet."""
        if self.decision is None:
            return 2 * self.stage.outputs + 4 * Fifo.latency
        waiting = (self.decision.latency + SkidBuffer.latency) // max(self.cycles, self.period)
        frames = 2 + waiting + _MONITOR_FRAMES * bool(self.decision.decider.novelty)
        return max(frames * self.stage.outputs + 4 * Fifo.latency, _LEAST_DEPTH)

    @property
    def block(self) -> bool:
        return self.depth > 256

    def image(self) -> NDArray[np.uint8]:
        """One row of bits: the thresholds after reset, and then any limits of activity."""
        assert self.stage.decider is not None
        parts = [to_bits(np.array([self.stage.decider.thresholds]), SCORE.width)]
        return np.hstack(
            parts + ([to_bits(self.activity.limits[None], self.activity.width)] if self.activity else [])
        )


class AnswerUnit(wiring.Component):
    """Model: `bayesgate.network.quantise.stages.Answer`. Pass `registers` to the `Core`.

    `i` takes the network's outputs, and `refused` a bit for each frame. A monitor has the streams `vector`
    and `along` too, and one that checks activity has `inputs`, which takes the framer's beats.

    Args:
        reply: What it sends after reset.
        input_width: The values in a beat of `inputs`.
        frames: The most that can be in the accelerator.
        loads: In a reloadable core, the writes to each fold's memory. The thresholds then take the loaded
            ones after a reset, and while `loading` is high.
    """

    def __init__(
        self,
        fold: AnswerFold,
        *,
        reply: Reply,
        input_width: int,
        frames: int,
        loads: Mapping[object, data.View],
    ) -> None:
        self._restore, self._settings = Signal(name="restore"), None
        self._responder = Responder(fold)
        self._decision = fold.decision and DecisionUnit(fold.decision, loads)
        self._activity: ActivityCheck | None = None
        self.registers: dict[int, Readable | Writable] = {}
        members = {
            name: self._responder.signature.members[name]
            for name in ("i", "refused", "o", "busy", "overflow")
        }
        if decider := fold.stage.decider:
            self._reply = Signal(2, init=reply, name="reply")
            addresses = (NetworkRegister.UNFAMILIAR_ABOVE, NetworkRegister.AMBIGUOUS_ABOVE)
            self._thresholds = [
                Signal(signed(SCORE.width), init=word, name=address.name.lower())
                for address, word in zip(addresses, decider.thresholds, strict=True)
            ]
            self.registers = {NetworkRegister.REPLY: Writable(self._reply)}
            bits = fold.image()
            stored = Const(int.from_bytes(np.packbits(bits, bitorder="little"), "little"), bits.size)
            if fold in loads:
                self._settings = Rom(bits, block=False, load=loads[fold])
                stored = self._settings.data
            for k, (address, threshold) in enumerate(zip(addresses, self._thresholds, strict=True)):
                preset = (self._restore, stored.word_select(k, SCORE.width)) if self._settings else None
                self.registers[address] = Writable(threshold, preset=preset)
            if decider.novelty and self._decision:
                members |= {name: self._decision.signature.members[name] for name in ("vector", "along")}
                if check := decider.novelty.activity:
                    limits = [
                        stored[2 * SCORE.width :].word_select(k, check.width)
                        for k in range(check.limits.size)
                    ]
                    self._activity = ActivityCheck(check, limits, width=input_width, frames=frames)
                    members["inputs"] = self._activity.signature.members["i"]
        super().__init__(members | {"loading": In(1)})

    def elaborate(self, platform: object) -> Module:
        m, decision = Module(), self._decision
        m.submodules.responder = responder = self._responder
        wiring.connect(m, wiring.flipped(self.refused), responder.refused)
        wiring.connect(m, responder.o, wiring.flipped(self.o))
        m.d.comb += [self.busy.eq(responder.busy), self.overflow.eq(responder.overflow)]
        readers = [responder.i, *([decision.outputs] if decision else [])]
        m.d.comb += [reader.payload.eq(self.i.payload) for reader in readers]
        join(m, [self.i], readers)
        if self._settings:
            m.submodules.settings = self._settings
            running = Signal()
            m.d.sync += [running.eq(1), self._restore.eq(self.loading | ~running)]
        if decision:
            m.submodules.decision = decision
            # The responder is ready too late in the cycle for the decision's own queue.
            m.submodules.decided = decided = SkidBuffer(Decision)
            wiring.connect(m, decision.o, decided.i)
            wiring.connect(m, decided.o, responder.decision)
            m.d.comb += [responder.reply.eq(self._reply), decision.thresholds.eq(Cat(self._thresholds))]
            for name in {"vector", "along"} & set(self.signature.members):
                wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(decision, name))
            if self._activity:
                m.submodules.activity = self._activity
                wiring.connect(m, wiring.flipped(self.inputs), self._activity.i)
                wiring.connect(m, self._activity.o, decision.broken)
        return m


class Responder(wiring.Component):
    """Holds each answer until it is complete, then sends it, or the wholly uncertain one in its place.

    `reply` is read between answers. Moments alone do not wait for their decision, which is dropped when it
    comes; `busy` is high until then. `overflow` pulses for each frame that overflowed and was not refused.
    """

    latency = 2 * Fifo.latency + 1

    def __init__(self, fold: AnswerFold) -> None:
        self._fold = fold
        members = {
            "i": In(stream.Signature(beat_layout(fold.stage.fields, 1))),
            "refused": In(stream.Signature(1)),
            "o": Out(stream.Signature(Beat)),
            "busy": Out(1),
            "overflow": Out(1),
        }
        members |= {"decision": In(stream.Signature(Decision)), "reply": In(2)} if fold.decision else {}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m, fold, stage = Module(), self._fold, self._fold.stage
        m.submodules.values = values = Fifo(element_layout(stage.fields), fold.depth, block=fold.block)
        # It has room for more answers than the values have, so nothing need wait for it.
        m.submodules.overflows = overflows = Fifo(1, 2 * fold.depth // stage.outputs + 4)

        taken = self.i.valid & self.i.ready
        gathered, seen = Counter(m, stage.outputs, taken, "gathered"), Signal()
        m.d.comb += [
            self.i.ready.eq(values.i.ready),
            values.i.valid.eq(self.i.valid),
            values.i.payload.eq(self.i.payload.elements[0]),
            overflows.i.payload.eq(seen),
        ]
        m.d.sync += overflows.i.valid.eq(gathered.wraps)
        with m.If(taken):
            m.d.sync += seen.eq(self.i.payload.overflow | (seen & ~gathered.first))

        mean, variance, done = Signal(signed(32)), Signal(32), Signal()
        uncertain = self.refused.payload | overflows.o.payload
        whole = values.o.valid & overflows.o.valid & self.refused.valid
        sent = Counter(m, stage.outputs, values.o.ready, "sent")
        m.d.comb += [
            mean.eq(Mux(uncertain, 0, values.o.payload.field0)),
            variance.eq(Mux(uncertain, UNCERTAIN_VARIANCE, values.o.payload.field1)),
            self.o.payload.data.eq(Cat(mean, variance)),
            self.o.payload.last.eq(sent.last),
            self.o.valid.eq(whole),
            values.o.ready.eq(whole & self.o.ready),
            done.eq(sent.wraps),
            overflows.o.ready.eq(done),
            self.refused.ready.eq(done),
        ]
        m.d.sync += self.overflow.eq(done & overflows.o.payload & ~self.refused.payload)
        if stage.decider is None:
            return m

        with_moments, with_decision, deciding = Signal(init=1), Signal(), Signal()
        unwanted = Signal(range(4 * WAITING))  # decisions that are still to come, and to be dropped
        dropping, may_go_on = Signal(), whole & ~deciding & ~unwanted[-1]
        told = Counter(m, stage.decider.beats, self.decision.valid & self.decision.ready, "told")
        m.d.comb += [
            self.o.valid.eq(may_go_on & with_moments),
            self.o.payload.last.eq(sent.last & ~with_decision),
            values.o.ready.eq(may_go_on & (self.o.ready | ~with_moments)),
            self.decision.ready.eq(dropping | (deciding & self.o.ready)),
            done.eq(Mux(with_decision, told.wraps & ~dropping, sent.wraps)),
            self.busy.eq(dropping),
        ]
        with m.If(deciding):
            unknown = decisions.unknown(stage.decider.layout, stage.outputs)
            refused = self.refused.payload << decisions.FLAGS.index("refused")
            beat = self.decision.payload
            m.d.comb += [
                self.o.payload.data.eq(
                    Mux(self.refused.payload | beat.overflow, unknown | refused, beat.data)
                ),
                self.o.payload.last.eq(told.last),
                self.o.valid.eq(self.decision.valid & ~dropping),
            ]
        m.d.sync += deciding.eq((deciding & ~done) | (sent.wraps & with_decision))
        more, fewer = sent.wraps & ~with_decision, told.wraps & dropping
        with m.If(more != fewer):
            m.d.sync += unwanted.eq(Mux(more, unwanted + 1, unwanted - 1))
            m.d.sync += dropping.eq(more | unwanted[1:].any())
        with m.If(done | (sent.first & ~deciding & ~whole)):
            m.d.sync += [with_moments.eq(self.reply != Reply.DECISION), with_decision.eq(self.reply.any())]
        return m
