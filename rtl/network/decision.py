"""The unit that decides. `bayesgate.network.quantise.decision` draws it, and is its model.

It is formulas and reductions joined by streams. Every part takes an element in each cycle, or in each few
where there is time for products to share a multiplier.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bayesgate.host.decisions import SCORE
from bayesgate.network.quantise.decision import Decider
from bayesgate.network.quantise.stages import Formula
from bayesgate.network.quantise.verdict import OUTPUTS
from rtl.datapath import cost
from rtl.datapath.cost import Cost
from rtl.network.beats import Fields, beat_bits, beat_layout
from rtl.network.formula import FormulaFold
from rtl.network.reduce import WAITING, Reduce, fields_of, fill, join, reduced
from rtl.stream.counter import Counter
from rtl.stream.fifo import Fifo

Decision = data.StructLayout({"data": 64, "overflow": 1})
"""A beat of a decision. With `overflow`, the beat that claims nothing is to be sent in its place."""

_DEEPEST_IN_LUTS = 256


@dataclass(frozen=True)
class DecisionFold:
    """A decider that keeps up with a frame every `period` cycles. With `logic`, it takes no DSPs."""

    decider: Decider
    period: int
    logic: bool = False
    family: str = "xc7"

    @property
    def counts(self) -> list[int]:
        """The elements in a frame of each stream that it takes."""
        novelty = self.decider.novelty
        return [self.decider.outputs, *([novelty.squares.shape[2], novelty.prototypes] if novelty else [])]

    @property
    def cycles(self) -> int:
        return max(*self.counts, *(fold.cycles for fold in self.formulas.values()))

    @cached_property
    def formulas(self) -> dict[Formula, FormulaFold]:
        def fold(stage: Formula) -> FormulaFold:
            interval = max(1, min(stage.products, self.period // stage.shape[2]))
            return FormulaFold(stage, 1, interval, self.logic, family=self.family)

        return {stage: fold(stage) for stage in self.decider.formulas}

    @property
    def latency(self) -> int:
        """From the last output in to the first beat out."""
        each, final = self.formulas[self.decider.each], self.formulas[self.decider.verdict]
        waits = each.interval + final.interval + 2 * (Reduce.latency + Fifo.latency)
        return each.cycles + each.latency + final.latency + waits

    @property
    def held(self) -> int:
        """The outputs that wait for the top class or for their noise: a frame, and the next behind it."""
        return 2 * self.decider.answers + 2 * Reduce.latency

    @property
    def queued(self) -> int:
        """The parts of beats that wait for their verdict."""
        return self.decider.beats * (4 + self.latency // self.cycles) + 4

    def cost(self) -> Cost:
        """Of all but the formulas."""
        decider, each = self.decider, self.decider.each

        def reduction(fields: Fields, count: int, largest: bool = False) -> Cost:
            bits = beat_bits(reduced(fields, count, largest), 1)
            return cost.fifo(bits, WAITING) + Cost(25 + (fields[0].width if largest else bits))

        def queue(bits: int, depth: int) -> Cost:
            return cost.fifo(bits, depth, depth > _DEEPEST_IN_LUTS)

        total = reduction(each.out_fields[-1 - decider.classifies :], decider.answers) + Cost(30)
        total += queue(12 if decider.classifies else beat_bits(each.out_fields[:2], 1), self.queued)
        if len(each.fields) > 2:
            total += queue(beat_bits(each.fields[:2], 1), self.held)
        if decider.classifies:
            total += reduction(each.fields[:2], decider.answers, True)
        if novelty := decider.novelty:
            total += reduction(novelty.squares.out_fields, self.counts[1])
            total += reduction((novelty.along,), novelty.prototypes, True)
        return cost.in_family(total, self.family)


class DecisionUnit(wiring.Component):
    """Gives the beats of a decision for each frame of its input streams.

    Those are the network's `outputs`; with a monitor, its `vector` and its prototypes' products `along`; and
    where that checks activity, whether each input is `broken`. The `thresholds` are read once for each.
    In a reloadable core, `loads` has the writes to each formula's constants.
    """

    def __init__(self, fold: DecisionFold, loads: Mapping[object, data.View]) -> None:
        self._fold, self._loads, decider = fold, loads, fold.decider
        members = {
            "outputs": In(stream.Signature(beat_layout(decider.each.fields[:2], 1))),
            "thresholds": In(data.ArrayLayout(signed(SCORE.width), 2)),
            "o": Out(stream.Signature(Decision)),
        }
        if novelty := decider.novelty:
            members["vector"] = In(stream.Signature(beat_layout(novelty.squares.fields, 1)))
            members["along"] = In(stream.Signature(beat_layout((novelty.along,), 1)))
            members |= {"broken": In(stream.Signature(1))} if novelty.activity else {}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m, fold, decider = Module(), self._fold, self._fold.decider
        units = {stage: formula.unit(self._loads.get(formula)) for stage, formula in fold.formulas.items()}
        for stage, unit in units.items():
            m.submodules[stage.name] = unit
        each, final = units[decider.each], units[decider.verdict]
        terms = decider.each.out_fields[-1 - decider.classifies :]
        m.submodules.totals = totals = Reduce(terms, count=decider.answers)
        fill(m, totals.i, fields_of(each.o)[-len(terms) :], each.o.payload.overflow)
        waiting, integers = (self._classes if decider.classifies else self._targets)(m, each, totals)

        sources, fields = [totals.o], fields_of(totals.o)
        if novelty := decider.novelty:
            squares = units[novelty.squares]
            m.submodules.power = power = Reduce(novelty.squares.out_fields, count=fold.counts[1])
            m.submodules.best = best = Reduce((novelty.along,), count=novelty.prototypes, largest=True)
            wiring.connect(m, wiring.flipped(self.vector), squares.i)
            wiring.connect(m, squares.o, power.i)
            wiring.connect(m, wiring.flipped(self.along), best.i)
            checks = [self.broken] if novelty.activity else []
            broken = Cat(
                power.o.payload.overflow, best.o.payload.overflow, *(check.payload for check in checks)
            )
            sources += [power.o, best.o, *checks]
            fields += [*fields_of(power.o), fields_of(best.o)[0], broken.any()]
        fill(m, final.i, [*fields, *self.thresholds], totals.o.payload.overflow)
        join(m, sources, [final.i])

        join(m, [waiting], [self.o], [final.o], decider.beats)
        integers |= dict(zip(OUTPUTS, fields_of(final.o), strict=False))
        for field in decider.layout:
            m.d.comb += self.o.payload.data[field.lowest_bit :][: field.width].eq(integers.get(field.name, 0))
        m.d.comb += self.o.payload.overflow.eq(final.o.payload.overflow)
        return m

    def _classes(self, m: Module, each: wiring.Component, totals: Reduce) -> tuple[stream.Interface, dict]:
        """Find the top class, and then meet each class with it. Gives the stream of the top's indices."""
        decider = self._fold.decider
        m.submodules.top = top = Reduce(decider.each.fields[:2], count=decider.answers, largest=True)
        held = _queue(m, "held", self.outputs.payload.shape(), self._fold.held)
        wiring.connect(m, wiring.flipped(self.outputs), held.i)
        # Fewer frames can be held than tops can queue, so `top` is always ready.
        m.d.comb += [top.i.payload.eq(held.i.payload), top.i.valid.eq(held.i.valid & held.i.ready)]

        *moments, index = fields_of(top.o)
        indices = _queue(m, "indices", index.shape(), self._fold.queued)
        fill(m, each.i, [*fields_of(held.o), *moments], held.o.payload.overflow)
        # An index is queued as the last class meets it, but there must be room for it from the first.
        room = stream.Signature(0).create(path=("room",))
        join(m, [held.o], [each.i, room], [top.o], decider.answers)
        m.d.comb += [
            room.ready.eq(indices.i.ready),
            indices.i.valid.eq(top.o.ready),
            indices.i.payload.eq(index),
        ]
        join(m, [each.o], [totals.i])
        return indices.o, {"class": indices.o.payload}

    def _targets(self, m: Module, each: wiring.Component, totals: Reduce) -> tuple[stream.Interface, dict]:
        """Meet each target with its noise, which comes after all the targets. Gives their sds and values."""
        decider, outputs = self._fold.decider, self.outputs
        if decider.answers == decider.outputs:
            wiring.connect(m, wiring.flipped(outputs), each.i)
        else:
            held = _queue(m, "held", outputs.payload.shape(), self._fold.held)
            noises, taken = Signal(), outputs.valid & outputs.ready
            with m.If(Counter(m, decider.answers, taken, "target").wraps):
                m.d.sync += noises.eq(~noises)
            overflow = held.o.payload.overflow | outputs.payload.overflow
            fill(m, each.i, [*fields_of(held.o), fields_of(outputs)[0]], overflow)
            m.d.comb += [
                held.i.payload.eq(outputs.payload),
                held.i.valid.eq(outputs.valid & ~noises),
                each.i.valid.eq(outputs.valid & noises & held.o.valid),
                held.o.ready.eq(each.i.valid & each.i.ready),
                outputs.ready.eq(Mux(noises, held.o.valid & each.i.ready, held.i.ready)),
            ]
        answers = _queue(m, "answers", beat_layout(decider.each.out_fields[:2], 1), self._fold.queued)
        fill(m, answers.i, fields_of(each.o)[:2])
        join(m, [each.o], [totals.i, answers.i])
        return answers.o, dict(zip(("sd", "value"), fields_of(answers.o), strict=True))


def _queue(m: Module, name: str, shape: ShapeLike, depth: int) -> Fifo:
    m.submodules[name] = fifo = Fifo(shape, depth, block=depth > _DEEPEST_IN_LUTS)
    return fifo
