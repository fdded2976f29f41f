"""From the real-valued model and its formats to its density in integers, for any kernel to sample.

A value that might not fit its format is clamped, and carries a flag that says whether it was. The flags
follow the values through the graph, so an overflow counts only in a branch that is taken.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayesgate.fixed import functions
from bayesgate.fixed.builder import Builder
from bayesgate.fixed.dataflow import needed
from bayesgate.fixed.functions import Fixed
from bayesgate.fixed.graph import MAX_BITS, WORD_BITS, Table
from bayesgate.fixed.ops import Op
from bayesgate.inference.model import Model
from bayesgate.program.passes.formats import PREFERRED_BITS, NodeFormat
from bayesgate.program.passes.modelling import Analysis

_MAX_FLAGS = 16
_SAFE_BITS = 60
# In a row's dot product, a wider adder costs less than a clamp on every term.
_ADDEND_BITS = 40
# A product that is too wide by up to this many bits loses them from its factors, which costs no multiplier.
_MAY_DROP = 4


@dataclass(frozen=True)
class Density:
    """The nodes of the log density, of how many conditions fail, and of whether anything overflowed."""

    log_density: int
    failures: int
    overflow: int


def row_counts(model: Model) -> list[Table]:
    """The tables with which to make the `Builder` of a model."""
    loops = enumerate(zip(model.counts, model.capacities, strict=True))
    return [Table(f"rows_{loop}", 1, 1, capacity, source=count) for loop, (count, capacity) in loops]


def lower_density(
    builder: Builder, analysis: Analysis, formats: Sequence[NodeFormat], values: Sequence[int], fraction: int
) -> Density:
    """Add to a graph the density at the parameters' nodes `values`, with `fraction` bits of fraction."""
    return Lowering(builder, analysis, formats).density(values, fraction)


class Lowering:
    """Lowers a model's nodes as they are asked for. Its tables of data have names with the `prefix`."""

    def __init__(
        self, builder: Builder, analysis: Analysis, formats: Sequence[NodeFormat], prefix: str = "data"
    ) -> None:
        self._prefix = prefix
        self._builder, self._analysis, self._model, self._formats = builder, analysis, analysis.model, formats
        self._values: dict[int, Fixed] = {}
        self._delays: dict[int, int] = {}
        nodes = self._model.nodes
        other_uses = {arg for node in nodes if node.op not in (Op.ADD, Op.SUB) for arg in node.args}
        self._addends = {p for p, node in enumerate(nodes) if node.loop is not None} - other_uses

    def density(self, values: Sequence[int], fraction: int) -> Density:
        model, builder = self._model, self._builder
        for parameter, value in zip(model.parameters, values, strict=True):
            self._values[parameter.node] = Fixed(value, builder[value].fraction)

        density, *conditions = self.lower(
            [model.density, *(condition.node for condition in model.conditions)]
        )
        overflows = _overflows([density, *conditions])
        for position, delay in self._delays.items():
            source = self._at(self._get(model.nodes[position].value), self._formats[position].fraction)
            source = self._narrow(source, position, 0)
            builder.feed_back(delay, source.node)
            overflows |= self._over_rows(source.overflows)

        overflow = builder.total(sorted(overflows), Op.OR)
        failures = builder.total(builder.invert(condition.node) for condition in conditions)
        return Density(self._at(density, fraction).node, failures, overflow)

    def lower(self, roots: list[int]) -> list[Fixed]:
        static = [position for position, flag in enumerate(self._model.static) if flag]
        for position in needed(self._model.nodes, roots, [*static, *self._values]):
            self._values[position] = self._finish(position, self._lower(position))
        return list(map(self._get, roots))

    def _column(self, table: Table, loop: int) -> int:
        """This row's word of a table of data."""
        return self._builder.node(Op.COLUMN, (), self._builder.table(table), loop)

    def _get(self, position: int) -> Fixed:
        if position not in self._values:
            self._values[position] = self._static(position)
        return self._values[position]

    def _static(self, position: int) -> Fixed:
        node, builder, form = self._model.nodes[position], self._builder, self._formats[position]
        if node.op == Op.CONST:
            fraction = min(form.fraction + 1, WORD_BITS - 2 - math.frexp(node.value)[1])
            whole = round(math.ldexp(node.value, fraction))
            zeros = (whole & -whole).bit_length() - 1 if whole else fraction
            zeros = min(zeros, max(fraction, 0))
            return Fixed(builder.const(whole >> zeros if whole else 0), fraction - zeros)
        low, high = (end * 2.0**form.fraction for end in self._analysis.intervals[position])
        # Data with declared bounds always fit, and so does any statistic whose bounds cost little.
        bounded = node.op == Op.DATA and max(high, -low) < 2.0 ** (WORD_BITS - 2)
        if not bounded and max(high, -low) >= max(form.limit, min(4 * form.limit, 2**PREFERRED_BITS)):
            low, high = max(low, -form.limit), min(high, form.limit - 1)
        name = f"{self._prefix}_{len(self._values)}"
        length = 1 if node.loop is None else self._model.capacities[node.loop]
        table = Table(
            name, length, math.floor(min(low, high)), math.ceil(high), source=position, fraction=form.fraction
        )
        whole = builder.word(table) if node.loop is None else self._column(table, node.loop)
        return Fixed(
            builder.describe(whole, form.fraction, node.value if node.op == Op.DATA else ""), form.fraction
        )

    def _at(self, value: Fixed, fraction: int) -> Fixed:
        """The same value with another number of fraction bits. One that would grow too wide overflows."""
        if (excess := self._builder.size(value.node) + fraction - value.fraction - _SAFE_BITS) > 0:
            value = self._limit(value, 1 << max(0, self._builder.size(value.node) - excess))
        return Fixed(self._builder.shift(value.node, fraction - value.fraction), fraction, value.overflows)

    def _limit(self, value: Fixed, limit: int) -> Fixed:
        flag = self._builder.outside(value.node, -limit, limit - 1)
        overflows = value.overflows | {flag} if self._builder[flag].high else value.overflows
        return Fixed(self._builder.clamp(value.node, -limit, limit - 1), value.fraction, overflows)

    def _narrow(self, value: Fixed, position: int, tolerance: int = 2) -> Fixed:
        """Hold a value to its format, unless it is proved to exceed that by at most `tolerance` bits."""
        bits, size = max(1, self._formats[position].top + value.fraction), self._builder.size(value.node)
        return (
            value
            if size <= max(bits, min(bits + tolerance, PREFERRED_BITS))
            else self._limit(value, 1 << bits)
        )

    def _tight(self, position: int) -> Fixed:
        """A value as a multiplier or a table wants it. Sums can do with any that fits a word."""
        value = self._get(position)
        if self._model.static[position] or self._model.nodes[position].op == Op.PARAMETER:
            return value
        return self._narrow(value, position)

    def _finish(self, position: int, value: Fixed) -> Fixed:
        builder, fraction = self._builder, self._formats[position].fraction
        if value.fraction > fraction:
            value = self._at(value, fraction)
        most = _ADDEND_BITS if position in self._addends else PREFERRED_BITS
        if builder.size(value.node) > (_SAFE_BITS - 8 if position == self._model.density else most):
            value = self._narrow(value, position)
        if len(value.overflows) > _MAX_FLAGS:
            value = replace(value, overflows=frozenset({builder.total(sorted(value.overflows), Op.OR)}))
        builder.describe(value.node, value.fraction, self._analysis.labels.get(position, ""))
        return value

    def _aligned(
        self, values: Sequence[Fixed], most: float = math.inf
    ) -> tuple[list[int], int, frozenset[int]]:
        """Values with equal fractions, the finest of them up to `most`; and all their overflows."""
        room = min(_SAFE_BITS - self._builder.size(value.node) + value.fraction for value in values)
        fraction = int(min(max(value.fraction for value in values), most, room))
        return [self._at(value, fraction).node for value in values], fraction, _overflows(values)

    def _lower(self, position: int) -> Fixed:
        node, builder, form = self._model.nodes[position], self._builder, self._formats[position]
        args = [self._get(arg) for arg in node.args]
        match node.op:
            case Op.ADD | Op.SUB | Op.MIN | Op.MAX:
                (a, b), fraction, overflows = self._aligned(
                    args, form.fraction + (node.op in (Op.ADD, Op.SUB))
                )
                if node.op in (Op.MIN, Op.MAX):
                    return Fixed(builder.extreme(node.op, a, b), fraction, overflows)
                return Fixed(
                    builder.add(a, b) if node.op == Op.ADD else builder.sub(a, b), fraction, overflows
                )
            case Op.MUL | Op.SQUARE:
                return self._product(node.args[0], node.args[-1], form.fraction)
            case Op.LT | Op.LE | Op.EQ:
                (a, b), _, overflows = self._aligned(args)
                if node.op == Op.LE:
                    return Fixed(builder.invert(builder.less(b, a)), 0, overflows)
                return Fixed((builder.less if node.op == Op.LT else builder.equal)(a, b), 0, overflows)
            case Op.AND | Op.OR:
                a, b = (self._truth(arg) for arg in args)
                undecided = a if node.op == Op.AND else builder.invert(a)
                overflows = args[0].overflows | self._masked(
                    undecided, Op.SELECT, [args[1].overflows - args[0].overflows, frozenset()]
                )
                return Fixed(builder.both(a, b) if node.op == Op.AND else builder.either(a, b), 0, overflows)
            case Op.NOT:
                return Fixed(builder.invert(self._truth(args[0])), 0, args[0].overflows)
            case Op.SELECT | Op.PICK:
                selector = self._truth(args[0]) if node.op == Op.SELECT else self._at(args[0], 0).node
                options, fraction, _ = self._aligned(args[1:], form.fraction)
                overflows = args[0].overflows | self._masked(
                    selector, node.op, [arg.overflows for arg in args[1:]]
                )
                return Fixed(self._choose(selector, node.op, options), fraction, overflows)
            case Op.ABS:
                return replace(args[0], node=builder.absolute(args[0].node))
            case Op.FLOOR:
                return self._at(args[0], 0)
            case Op.SUM:
                term, loop = self._tight(node.args[0]), self._model.nodes[node.args[0]].loop or 0
                spare = _SAFE_BITS - builder.size(term.node) - self._model.capacities[loop].bit_length()
                term = self._at(term, term.fraction + min(0, spare))
                total = builder.sum(term.node, builder.word(builder.counts[loop]))
                return Fixed(total, term.fraction, self._over_rows(term.overflows))
            case Op.PREVIOUS:
                first = self._narrow(self._at(args[0], form.fraction), position, 0)
                self._delays[position] = builder.previous(first.node, -form.limit, form.limit, node.loop or 0)
                return Fixed(self._delays[position], form.fraction, first.overflows)
        return self._function(node.op, self._tight(node.args[0]), form)

    def _function(self, op: Op, x: Fixed, form: NodeFormat) -> Fixed:
        match op:
            case Op.EXP:
                return functions.exp(self._builder, x, form.digits, form.fraction, form.top)
            case Op.RECIPROCAL:
                return functions.reciprocal(self._builder, x, form.digits, form.fraction, form.top)
            case Op.SQRT:
                return functions.sqrt(self._builder, x, form.digits, form.fraction)
        function = {Op.LOG: functions.log, Op.SOFTPLUS: functions.softplus, Op.SIGMOID: functions.sigmoid}[op]
        return function(self._builder, x, form.fraction)

    def _product(self, first: int, second: int, fraction: int) -> Fixed:
        builder = self._builder
        # A power of two only moves the point, so what it scales need not be narrow.
        for scaled, factor in ((first, second), (second, first)):
            constant = self._model.nodes[factor]
            if constant.op == Op.CONST and abs((parts := math.frexp(constant.value))[0]) == 0.5:
                value = self._get(scaled)
                whole = value.node if constant.value > 0 else builder.negate(value.node)
                return Fixed(whole, value.fraction + 1 - parts[1], value.overflows)
        a, b = self._tight(first), self._tight(second)
        if builder.size(a.node) + builder.size(b.node) > MAX_BITS + _MAY_DROP:
            return self._long_product(a, b, fraction)
        while builder.size(a.node) + builder.size(b.node) > MAX_BITS:
            a, b = (a, b) if builder.size(a.node) >= builder.size(b.node) else (b, a)
            a = self._at(a, a.fraction - 1) if first != second else a
            a, b = (a, b) if first != second else (self._at(a, a.fraction - 1),) * 2
        drop = max(0, a.fraction + b.fraction - fraction)
        return Fixed(
            builder.mul(a.node, b.node, drop), a.fraction + b.fraction - drop, a.overflows | b.overflows
        )

    def _long_product(self, a: Fixed, b: Fixed, fraction: int) -> Fixed:
        """Long multiplication, for factors whose product is too wide until its low bits are dropped."""
        builder = self._builder
        a, b = sorted((a, b), key=lambda factor: -builder.size(factor.node))
        b = self._at(b, b.fraction - max(0, builder.size(b.node) - WORD_BITS))
        size, step = builder.size(a.node), MAX_BITS - 1 - builder.size(b.node)
        drop = max(a.fraction + b.fraction - fraction - 2, size + builder.size(b.node) - _SAFE_BITS)
        parts = []
        for low in range(0, size, step):
            digit = builder.shift(a.node, -low)
            parts.append(
                builder.mul(digit if low + step >= size else builder.mask(digit, step), b.node, drop - low)
            )
        return Fixed(builder.total(parts), a.fraction + b.fraction - drop, a.overflows | b.overflows)

    def _truth(self, value: Fixed) -> int:
        return self._builder.clamp(self._at(value, 0).node, 0, 1)

    def _choose(self, selector: int, op: Op, options: list[int]) -> int:
        return (
            self._builder.select(selector, *options)
            if op == Op.SELECT
            else self._builder.pick(selector, options)
        )

    def _masked(self, selector: int, op: Op, overflows: list[frozenset[int]]) -> frozenset[int]:
        """The overflows of whichever option is chosen."""
        shared = frozenset.intersection(*overflows)
        flag = self._choose(
            selector, op, [self._builder.total(sorted(own - shared), Op.OR) for own in overflows]
        )
        return shared | {flag} if self._builder[flag].high else shared

    def _over_rows(self, overflows: frozenset[int]) -> frozenset[int]:
        builder = self._builder
        within = {flag for flag in overflows if builder[flag].loop is not None}
        if not within:
            return overflows
        count = builder.sum(builder.total(sorted(within), Op.OR), builder.const(1))
        return overflows - within | {builder.less(builder.const(0), count)}


def _overflows(values: Sequence[Fixed]) -> frozenset[int]:
    return frozenset().union(*(value.overflows for value in values))
