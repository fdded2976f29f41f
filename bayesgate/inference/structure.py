"""What a model's form says about where its modes can be.

The log density is a sum of terms. Parameters that share no term and no condition are independent, and are
searched apart, in *blocks*. A block whose terms are all concave has one mode. In the other terms, whatever is
squared or compared is a *residual*: where it is zero, the term peaks or jumps.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from bayesgate.fixed.dataflow import needed
from bayesgate.fixed.ops import CHOICES, COMPARISONS, Op
from bayesgate.inference.constants import MAX_ENUMERATED, Terrain
from bayesgate.inference.model import Model

_MAX_RESIDUALS = 64

# The rules of disciplined convex programming (Grant, Boyd and Ye, 2006). What is affine has both bits.
_CONVEX, _CONCAVE, _AFFINE = 1, 2, 3
_FLIPPED = (0, _CONCAVE, _CONVEX, _AFFINE)
_CURVATURES = {
    **dict.fromkeys((Op.SQUARE, Op.ABS), (_AFFINE, _CONVEX)),
    **dict.fromkeys((Op.EXP, Op.SOFTPLUS, Op.MAX), (_CONVEX, _CONVEX)),
    **dict.fromkeys((Op.LOG, Op.SQRT, Op.MIN), (_CONCAVE, _CONCAVE)),
}
"""What an operation needs of its arguments, and what it then is."""
_LINEAR = {Op.ADD, Op.SUB, Op.SUM, Op.PREVIOUS, Op.PARAMETER}
_MONOTONE = {Op.EXP, Op.LOG, Op.SQRT, Op.RECIPROCAL, Op.SIGMOID}
_FOLDS = {Op.SQUARE, Op.ABS}


@dataclass(frozen=True)
class Block:
    """Attributes:
    members: The numbers of its parameters: the reals, from the most involved, and then the integers in order.
    favoured: The places among those of the ones that pass through the most nonlinear operations.
    awkward: How many of the first are in terms that are not concave.
    terms: Its part of the log density, as coefficients and nodes.
    conditions: The numbers of its conditions.
    residuals: Each as one node, or as two whose difference it is, with the places of its members.
    """

    members: tuple[int, ...]
    favoured: tuple[int, ...]
    awkward: int
    terms: tuple[tuple[float, int], ...]
    conditions: tuple[int, ...]
    residuals: dict[tuple[int, ...], tuple[int, ...]]
    terrain: Terrain


def blocks(model: Model) -> list[Block]:
    return _Structure(model).blocks()


class _Structure:
    def __init__(self, model: Model) -> None:
        self._model, self._nodes = model, model.nodes
        self._static = frozenset(position for position, flag in enumerate(model.static) if flag)
        self._masks = self._dependence()
        self._integers = sum(1 << k for k, parameter in enumerate(model.parameters) if parameter.integer)
        self._curvature: list[int] = []
        for position in range(len(model.nodes)):
            self._curvature.append(self._curvature_of(position))

    def _dependence(self) -> list[int]:
        """For each node, a bit for each parameter that it depends on."""
        masks, before = [0] * len(self._nodes), None
        for number, parameter in enumerate(self._model.parameters):
            masks[parameter.node] = 1 << number
        while masks != before:
            before = list(masks)
            for position, node in enumerate(self._nodes):
                for arg in (*node.args, node.value) if node.op is Op.PREVIOUS else node.args:
                    masks[position] |= masks[arg]
        return masks

    def _varying(self, position: int) -> list[int]:
        return [arg for arg in self._nodes[position].args if arg not in self._static]

    def _curvature_of(self, position: int) -> int:
        node = self._nodes[position]
        if position in self._static or node.op is Op.PARAMETER:
            return 0 if self._masks[position] & self._integers else _AFFINE
        known, shared = [self._curvature[arg] for arg in node.args], _AFFINE
        for each in known:
            shared &= each
        if node.op in (Op.ADD, Op.SUM) or (node.op in CHOICES and node.args[0] in self._static):
            return shared
        if node.op is Op.SUB:
            return known[0] & _FLIPPED[known[1]]
        if node.op is Op.MUL and len(self._varying(position)) == 1:
            factor = self._nodes[next(arg for arg in node.args if arg in self._static)]
            if factor.op is Op.CONST:
                return shared if factor.value > 0 else _FLIPPED[shared]
            return _AFFINE * (shared == _AFFINE)
        needs, gives = _CURVATURES.get(node.op, (_AFFINE, 0))
        return gives * (shared & needs == needs)

    def _terms(self) -> list[tuple[float, int]]:
        terms: list[tuple[float, int]] = []
        pending = [(1.0, self._model.density)]
        while pending:
            coefficient, position = pending.pop()
            node = self._nodes[position]
            whole = position in self._static or len(terms) + len(pending) > 50_000
            if node.op in (Op.ADD, Op.SUB) and not whole:
                pending += [
                    (-coefficient if node.op is Op.SUB else coefficient, node.args[1]),
                    (coefficient, node.args[0]),
                ]
            elif node.op is Op.MUL and self._nodes[node.args[1]].op is Op.CONST and not whole:
                pending.append((coefficient * self._nodes[node.args[1]].value, node.args[0]))
            else:
                terms.append((coefficient, position))
        return terms

    def blocks(self) -> list[Block]:
        model, terms = self._model, self._terms()
        parts = [1 << number for number in range(len(model.parameters))]
        ties = {self._masks[position] for _, position in terms} | {
            self._masks[c.node] for c in model.conditions
        }
        # A small discrete posterior is enumerated whole, so that no impossible combination is ever proposed.
        states = 1.0
        for parameter in model.parameters:
            states *= parameter.high - parameter.low + 1 if parameter.integer else MAX_ENUMERATED + 1
        for tie in [sum(parts)] if states <= MAX_ENUMERATED else ties - {0}:
            parts = [part for part in parts if not part & tie] + [sum(part for part in parts if part & tie)]

        def owns(part: int, position: int) -> bool:
            return bool(part & (self._masks[position] or 1))

        return [
            self._block(
                part,
                [term for term in terms if owns(part, term[1])],
                [number for number, c in enumerate(model.conditions) if owns(part, c.node)],
            )
            for part in sorted(parts, key=lambda part: part & -part)
        ]

    def _block(self, mask: int, terms: list[tuple[float, int]], conditions: list[int]) -> Block:
        parameters = self._model.parameters
        awkward = [
            p
            for coefficient, p in terms
            if not self._curvature[p] & (_CONCAVE if coefficient > 0 else _CONVEX)
        ]
        fences = [self._model.conditions[number].node for number in conditions]
        fences = [position for position in fences if not self._is_convex_set(position)]
        within = needed(self._nodes, awkward + fences, self._static) if awkward or fences else []
        depth = self._depths(within)
        members = sorted(
            (number for number in range(len(parameters)) if mask >> number & 1),
            key=lambda number: 1 if parameters[number].integer else -depth[parameters[number].node],
        )
        depths = [depth[parameters[number].node] for number in members]
        favoured = [
            k for k, number in enumerate(members) if depths[k] == max(depths) or parameters[number].integer
        ]
        involved = sum(
            depth[parameters[number].node] > 0 for number in members if not parameters[number].integer
        )
        terrain = Terrain.SMOOTH if within else Terrain.CONCAVE
        if mask & self._integers or self._is_rugged(within):
            terrain = Terrain.RUGGED
        residuals = {
            sides: tuple(
                k
                for k, number in enumerate(members)
                if any(self._masks[side] >> number & 1 for side in sides)
            )
            for sides in self._residuals(within)
        }
        return Block(
            tuple(members), tuple(favoured), involved, tuple(terms), tuple(conditions), residuals, terrain
        )

    def _is_convex_set(self, position: int) -> bool:
        node = self._nodes[position]
        if node.op not in (Op.LT, Op.LE):
            return False
        return bool(self._curvature[node.args[0]] & _CONVEX and self._curvature[node.args[1]] & _CONCAVE)

    def _is_linear(self, position: int) -> bool:
        node = self._nodes[position]
        chosen = node.op in CHOICES and node.args[0] in self._static
        return node.op in _LINEAR or chosen or (node.op is Op.MUL and len(self._varying(position)) == 1)

    def _depths(self, within: list[int]) -> Counter[int]:
        """For each node, the most nonlinear operations on a way from it to the density."""
        depth: Counter[int] = Counter()
        for position in reversed(within):
            for arg in self._nodes[position].args:
                depth[arg] = max(depth[arg], depth[position] + (not self._is_linear(position)))
        return depth

    def _is_rugged(self, within: list[int]) -> bool:
        """Whether there is a mixture, a jump or a wave, or a function of a square: any of these can make a
        peak.

        One heavy-tailed prior on a parameter is a function of a square too, but adds only one. A softplus
        is a mixture, unless it is of sums and products alone, as in a logistic regression.
        """
        folded: set[int] = set()
        curved: set[int] = set()
        priors: Counter[int] = Counter()
        for position in within:
            node, mask = self._nodes[position], self._masks[position]
            plain = curved.isdisjoint(node.args)
            if not plain or not (self._is_linear(position) or node.op is Op.MUL):
                curved.add(position)
            if node.op in _FOLDS or (
                node.op not in (Op.SUM, Op.PREVIOUS) and not folded.isdisjoint(node.args)
            ):
                if not self._is_linear(position) and not folded.isdisjoint(node.args):
                    priors[mask] += 1
                    if (
                        node.op is not Op.LOG
                        or node.loop is not None
                        or mask & (mask - 1)
                        or priors[mask] > 1
                    ):
                        return True
                    continue
                folded.add(position)
            elif node.op is Op.MUL and len(varying := self._varying(position)) == 2:
                # A parameter times itself, as in x * (x - 1), folds as a square does.
                if (
                    self._masks[varying[0]] == self._masks[varying[1]]
                    and self._curvature[varying[0]] == _AFFINE
                ):
                    folded.add(position)
            elif node.op is Op.SOFTPLUS and plain:
                continue
            elif not (self._is_linear(position) or node.op in _MONOTONE or self._curvature[position]):
                return True
        return False

    def _residuals(self, within: list[int]) -> list[tuple[int, ...]]:
        found: dict[tuple[int, ...], None] = {}
        pending = []
        for position in within:
            node = self._nodes[position]
            if node.op in COMPARISONS:
                found[node.args] = None
            elif node.op in _FOLDS or node.op is Op.SOFTPLUS:
                pending.append(node.args[0])
        # A product is zero where a factor is, and a scale that divides a residual cannot make it so.
        for position in pending:
            node = self._nodes[position]
            if node.op is Op.MUL:
                pending += self._varying(position)
            elif node.op not in (Op.RECIPROCAL, Op.EXP, Op.SQRT, Op.SIGMOID, Op.SOFTPLUS, *_FOLDS):
                found[(position,)] = None
        # One row of a residual must be found without the others.
        passes = {position for position in within if self._nodes[position].op in (Op.SUM, Op.PREVIOUS)}
        usable = [
            sides
            for sides in found
            if not passes or passes.isdisjoint(needed(self._nodes, sides, self._static))
        ]
        return sorted(usable, key=lambda sides: all(self._nodes[side].loop is None for side in sides))[
            :_MAX_RESIDUALS
        ]
