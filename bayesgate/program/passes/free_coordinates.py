"""A model in free coordinates, as sweeps for its log density and for the gradient of that.

Parameter k is read from the buffer `free{k}`, through the function that gives it its bounds. The log density
gains the log of that function's slope, and its gradient arrives in the adjoint of the same buffer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from bayesgate.fixed.ops import Op
from bayesgate.inference.coordinates import Coordinates
from bayesgate.inference.model import Target
from bayesgate.program.frontend.expressions import Expr, Rows, walk
from bayesgate.program.passes.differentiation import adjoint_of, differentiate
from bayesgate.program.passes.modelling import Analysis, Modeller, closed
from bayesgate.program.passes.statements import RealSweep, Statement, read, schedule

LOG_DENSITY, FAILURES = "log_density", "failures"
"""The buffers that the density's sweeps fill. The second counts the conditions that do not hold."""


def free_buffer(parameter: int) -> str:
    return f"free{parameter}"


@dataclass(frozen=True)
class FreeModel:
    """Attributes:
    analysis: Of the model, with a node for every expression in the sweeps.
    lengths: Of every buffer. Those of the free coordinates come first, and then their adjoints.
    """

    analysis: Analysis
    layout: tuple[Coordinates, ...]
    gradient: list[RealSweep]
    density: list[RealSweep]
    lengths: dict[str, int]

    @property
    def dimensions(self) -> int:
        return self.layout[-1].part.stop

    def loop_of(self, rows: Rows) -> int:
        """The number of a loop in the model."""
        return self.analysis.model.nodes[
            self.analysis.positions[rows.count.pool.node(Op.ROW, (), rows)]
        ].value


def in_free_coordinates(modeller: Modeller) -> FreeModel:
    """Which bounds a parameter has is decided by the data at hand. Their values may change with the data."""
    rewriter = _Rewriter(modeller.analysis())
    density, *conditions = rewriter.rewrite([modeller.density, *modeller.conditions])
    pool, definitions, conditions = density.pool, rewriter.definitions, conditions + rewriter.conditions
    density += pool.total(rewriter.log_slopes)
    results = {LOG_DENSITY: density, FAILURES: pool.total(~condition for condition in conditions)}
    frees = [free_buffer(number) for number in range(len(rewriter.layout))]
    parts = [
        schedule([*definitions, *differentiate(density, definitions)], map(adjoint_of, frees), "gradient"),
        schedule(
            [*definitions, *(Statement(read(pool, name), value, None) for name, value in results.items())],
            results,
            "density",
        ),
    ]
    statements = [statement for part in parts for sweep in part for statement in sweep.statements]
    sizes = rewriter.lengths | {adjoint_of(name): length for name, length in rewriter.lengths.items()}
    names = [*frees, *map(adjoint_of, frees), *(statement.buffer for statement in statements)]
    # The host keeps only such rows of data as a varying node reads, so each statement counts as one.
    roots = [pool.node(Op.ADD, (statement.target, statement.value)) for statement in statements]
    roots += [pool.node(Op.ROW, (), statement.rows) for statement in statements if statement.rows]
    lengths = {name: sizes.get(name, 1) for name in names}
    return FreeModel(modeller.analysis(roots), tuple(rewriter.layout), parts[0], parts[1], lengths)


class _Rewriter:
    """Puts reads of buffers in place of parameters and of recurrences.

    Attributes:
        conditions: That each integer lies within its bounds.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._exprs = analysis, list(analysis.positions)
        self._pool, model = self._exprs[0].pool, analysis.model
        self.layout: list[Coordinates] = []
        self.definitions: list[Statement] = []
        self.lengths: dict[str, int] = {}
        self.log_slopes: list[Expr] = []
        self.conditions: list[Expr] = []
        self._scalars = {self._exprs[p.node]: k for k, p in enumerate(model.parameters) if not p.shape}
        constants, first = Target(model).constants, 0
        for number, parameter in enumerate(model.parameters):
            size = self.lengths[free_buffer(number)] = math.prod(parameter.shape)
            lower, upper = (
                math.isfinite(constants[end].item()) and not parameter.integer
                for end in (parameter.lower, parameter.upper)
            )
            self.layout.append(Coordinates(first, size, lower, upper))
            first += size
            rows = Rows(self._pool.const(size), size)
            index = self._pool.node(Op.ROW, (), rows) if parameter.shape else self._pool.const(0)
            value, log_slope = self._bounded(number, index)
            self.log_slopes.append(self._pool.make(Op.SUM, log_slope, value=rows))
            if parameter.integer:
                self.conditions.append(value.equals(read(self._pool, free_buffer(number)).apply(Op.FLOOR)))

    def rewrite(self, roots: list[Expr]) -> list[Expr]:
        pool, new, states = self._pool, dict[Expr, Expr](), dict[Expr, str]()
        for expr in walk(roots):
            if expr.op == Op.PARAMETER:
                new[expr] = self._bounded(self._scalars[expr], pool.const(0))[0]
            elif expr.op == Op.ELEMENT:
                new[expr] = self._element(expr.value, expr.args[0])
            elif expr.op == Op.PREVIOUS:
                states[expr] = f"state{len(states)}"
                new[expr] = read(pool, states[expr], pool.node(Op.ROW, (), expr.rows))
            else:
                new[expr] = expr if expr.static else pool.remake(expr, [new[arg] for arg in expr.args])
        for expr, name in states.items():
            assert expr.rows
            self.lengths[name] = expr.rows.capacity + 1
            following = read(pool, name, new[expr].args[0] + 1)
            self.definitions += [
                Statement(read(pool, name), new[expr.args[0]], None),
                Statement(following, new[pool.delayed[expr.value]], expr.rows),
            ]
        return [new[root] for root in roots]

    def _element(self, number: int, index: Expr) -> Expr:
        """An element that many rows read is given its bounds once, and kept in a buffer."""
        pool, block, name = self._pool, self.layout[number], f"value{number}"
        low, high = self._analysis.intervals[self._analysis.positions[index]]
        if low < 0 or high >= block.size:
            index = index.apply(Op.MAX, 0).apply(Op.MIN, block.size - 1)
        if not (block.lower or block.upper) or index.rows is None or index.rows.capacity <= 2 * block.size:
            return self._bounded(number, index)[0]
        if name not in self.lengths:
            self.lengths[name], rows = block.size, Rows(pool.const(block.size), block.size)
            row = pool.node(Op.ROW, (), rows)
            self.definitions.append(Statement(read(pool, name, row), self._bounded(number, row)[0], rows))
        return read(pool, name, index)

    def _bounded(self, number: int, index: Expr) -> tuple[Expr, Expr]:
        """An element, and the log of its slope by its free coordinate, less a constant."""
        block, parameter = self.layout[number], self._analysis.model.parameters[number]
        free = read(self._pool, free_buffer(number), index)
        lower, upper = (_closed(self._exprs[end]) for end in (parameter.lower, parameter.upper))
        if parameter.integer:
            return free.apply(Op.FLOOR).apply(Op.MAX, lower).apply(Op.MIN, upper), self._pool.const(0)
        if block.lower and block.upper:
            return lower + (upper - lower) * free.apply(Op.SIGMOID), free - 2 * free.apply(Op.SOFTPLUS)
        if block.lower or block.upper:
            return lower + free.apply(Op.EXP) if block.lower else upper - free.apply(Op.EXP), free
        return free, self._pool.const(0)


def _closed(bound: Expr) -> Expr:
    """An open bound lies just inside a round number, which simplifies better."""
    return bound if bound.constant is None else bound.pool.const(closed((bound.constant, bound.constant))[0])
