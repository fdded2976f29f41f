"""Declaring Params, and giving their elements priors or definitions."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from bayesgate.fixed.ops import Op
from bayesgate.program.frontend.declarations import MAX_PARAMETERS, DeclaredParam, Element
from bayesgate.program.frontend.definitions import Definitions
from bayesgate.program.frontend.distributions.base import Distribution, Joint, given
from bayesgate.program.frontend.distributions.calls import discreteness, families, is_distribution, is_joint
from bayesgate.program.frontend.evaluation import Scope, TreeEvaluator
from bayesgate.program.frontend.expressions import Expr, Rows, Unsupported
from bayesgate.program.frontend.indexing import Slice
from bayesgate.program.frontend.source import Place
from bayesgate.program.frontend.syntax import (
    Assignment,
    Declaration,
    Statement,
    SyntaxTree,
)
from bayesgate.program.frontend.values import FEW, Vector, rank
from bayesgate.program.frontend.vectors import MAX_NUMBERS, VectorParam, any_element, score_name


@dataclass(frozen=True)
class Factor:
    """The log of one factor of the density, which may be a sum over rows, and the statement behind it."""

    name: str
    place: Place
    log_density: Expr


class Priors(Definitions):
    """The part of the interpreter that deals with Params.

    Attributes:
        factors: Of the density.
        hierarchical: The parameters whose priors are shifted or scaled by others.
        parameters: Each random element, with its declaration.
        vectors: The Params that stay vectors. They come first among the parameters.
        derived: The other values to report. One that varies along a loop is a vector.
    """

    def __init__(
        self,
        evaluator: TreeEvaluator,
        assignments: Sequence[Assignment],
        standardised: Collection[str],
        as_reported: bool,
    ) -> None:
        super().__init__(evaluator)
        self._assignments, self._standardised, self._as_reported = assignments, standardised, as_reported
        self._scope, self._created = evaluator.outermost, 0
        self._params: dict[str, DeclaredParam] = {}
        self._moving: set[str] = set()
        self.factors: list[Factor] = []
        self.hierarchical: set[str] = set()
        self.parameters: list[tuple[Element, Declaration]] = []
        self.vectors: dict[str, VectorParam] = {}
        self.derived: dict[str, Expr] = {}

    def _must_unroll(self, statement: Statement) -> bool:
        return super()._must_unroll(statement) or (
            isinstance(statement, Assignment) and statement.name in self._params
        )

    def _is_read_by_rows(self, name: str, count: float) -> bool:
        return super()._is_read_by_rows(name, count) or (name in self.vectors and count > FEW)

    def _declare_param(self, declaration: Declaration, scope: Scope) -> None:
        name, kind = declaration.name, declaration.type
        if declaration.value is not None:
            raise Unsupported(f"A Param has no value of its own. Write {name} |= ... as a statement")
        self._require_new(name, scope)
        if len(declaration.size) < kind.rank:
            raise Unsupported(f"'{name}' needs its size, as in {name}({', '.join('3' * kind.rank)})")
        sizes = [
            self._context.pin(self._evaluator.number(size, scope), size.place) for size in declaration.size
        ]
        priors = [s.value for s in self._assignments if s.name == name and is_distribution(s.value)]
        integer = kind.integer or (bool(priors) and all(discreteness(prior) == {True} for prior in priors))
        if self.pool.prefers_loops and not integer and self._declare_vector(declaration, tuple(sizes)):
            return
        param = self._params[name] = DeclaredParam(
            declaration, tuple(sizes), integer, partial(self._create, integer)
        )
        scope.names[name] = partial(param.read, self.pool)
        shares = kind.simplex or any(family.on_simplex for prior in priors for family in families(prior))
        if shares and sizes and not self._as_reported:
            self.factors.append(Factor(name, declaration.place, param.break_sticks(self.pool)))

    def _declare_vector(self, declaration: Declaration, shape: tuple[int, ...]) -> bool:
        """Unless it is short, or its elements are tied to each other or defined by the program."""
        name, kind = declaration.name, declaration.type
        priors = [families(s.value) for s in self._assignments if s.name == name]
        plain = all(each and not any(issubclass(f, Joint) or f.periodic for f in each) for each in priors)
        if (
            not plain
            or kind.ordered
            or kind.simplex
            or kind.fixed
            or min(shape, default=0) < 1
            or math.prod(shape) <= FEW
        ):
            return False
        if math.prod(shape) + sum(vector.size for vector in self.vectors.values()) > MAX_NUMBERS:
            raise Unsupported(f"A program has at most {MAX_NUMBERS:,} parameters")
        stands_for = name if name in self._standardised else None
        name = score_name(name) if stands_for else name
        self.vectors[name] = VectorParam(
            self._context, replace(declaration, name=name), shape, len(self.vectors), stands_for
        )
        self._scope.names[name] = self.vectors[name].read
        return True

    def _create(self, integer: bool) -> Expr:
        self._created += 1
        if self._created > MAX_PARAMETERS:
            raise Unsupported(
                f"A program has at most {MAX_PARAMETERS} parameters, beside those in long vectors of reals"
                + ". An integer for each row can be summed out, by writing a mixture" * integer
            )
        return self.pool.node(Op.PARAMETER, (), self._created, integer)

    def _factor(self, name: str, place: Place, rows: Rows | None, terms: Any) -> None:
        """Add a number, or all the elements of a vector or a matrix, to the log density, for each row."""

        def total(term: Any) -> Expr:
            return term.total(total) if isinstance(term, Vector) else term

        term = total(terms)
        self.factors.append(Factor(name, place, self.pool.make(Op.SUM, term, value=rows) if rows else term))

    def _distribution(self, statement: Assignment, scope: Scope, target_rank: int) -> Distribution | Vector:
        if len(discreteness(statement.value)) > 1:
            raise Unsupported("This mixes a continuous distribution with a discrete one or a fixed value")
        law = self._evaluator.distribution(statement.value, scope)
        if rank(law) + is_joint(statement.value) > target_rank:
            what = "a vector of distributions" if rank(law) else "the distribution of a vector"
            raise Unsupported(f"This gives {what} to one element of '{statement.name}'")
        return law

    def _check_prior(self, statement: Assignment, integer: bool) -> None:
        if is_distribution(statement.value) and discreteness(statement.value) == {not integer}:
            raise Unsupported(
                f"'{statement.name}' is an int, and this distribution is continuous"
                if integer
                else f"'{statement.name}' has both discrete and continuous priors"
            )
        if unfit := [family.__name__ for family in families(statement.value) if family.only_for_data]:
            raise Unsupported(f"{unfit[0]} describes observations, so it is no prior for a Param")

    def _settle(self, statement: Assignment, scope: Scope) -> None:
        """Give elements of a Param their prior, or their definition."""
        param, place, tree = self._params[statement.name], statement.place, statement.value
        chosen, depth = param.select(
            [self._axis(param, k, index, scope) for k, index in enumerate(statement.indices)]
        )
        random = is_distribution(tree)
        self._check_prior(statement, param.integer)
        right = self._distribution(statement, scope, depth) if random else self._evaluator.value(tree, scope)
        for elements, part in self._pair(chosen, depth - is_joint(tree), right, place):
            for element in elements:
                if element.settled:
                    line = element.settled.line
                    raise Unsupported(f"{element.name} already has a distribution or a value, on line {line}")
                element.settled = place
            if random:
                self._give_prior(param, elements, part, statement)
            elif elements[0].value is not None:
                raise Unsupported(f"{elements[0].name} is used before this defines it")
            elif param.integer and part.smooth:
                raise Unsupported(f"{elements[0].name} is an int, and this is a real number")
            else:
                elements[0].value = part

    def _axis(self, param: DeclaredParam, axis: int, tree: SyntaxTree, scope: Scope) -> int | range:
        if tree.kind != "slice" or axis >= len(param.shape):
            return self._index(tree, scope) if tree.kind != "slice" else 0
        part = self._evaluator.subscript(tree, scope)
        assert isinstance(part, Slice)
        return range(
            *(self._context.pin(end, tree.place) for end in part.ends(self.pool.const(param.shape[axis])))
        )

    def _pair(self, chosen: Any, depth: int, right: Any, place: Place) -> Iterator[tuple[list[Element], Any]]:
        """Each element, or each vector of them where `depth` is one less, with its part of the right side."""
        if depth == 0:
            if isinstance(right, Vector):
                raise Unsupported(f"{chosen.name} is one number, and this is a vector")
            yield chosen if isinstance(chosen, list) else [chosen], right
            return
        if isinstance(right, Vector):
            message = f"The right side must have {len(chosen)} elements"
            self._context.check(right.length.equals(len(chosen)), place, message)
        for k, part in enumerate(chosen):
            yield from self._pair(part, depth - 1, right[k] if isinstance(right, Vector) else right, place)

    def _give_prior(
        self, param: DeclaredParam, elements: list[Element], law: Distribution, statement: Assignment
    ) -> None:
        place, joint = statement.place, is_joint(statement.value)
        if self._standardise(param, elements, law, place):
            return
        values = tuple(map(param.value_of, elements))
        x: Any = values if joint else values[0]
        term = law.log_density(x)
        hints = (
            law.locations_and_scales(len(values))
            if isinstance(law, Joint)
            else [None if joint else law.location_and_scale()]
        )
        for element, hint in zip(elements, hints, strict=False):
            element.location_and_scale = hint
        if not param.declaration.bounds and any(family.periodic for family in families(statement.value)):
            # An angle's density repeats for ever, so one turn of it is taken.
            centre = hints[0][0] if hints[0] and hints[0][0].static else self.pool.const(0)
            term = given((x >= centre - math.pi) & (x <= centre + math.pi), term)
        self.factors.append(Factor(param.declaration.name if joint else elements[0].name, place, term))

    def _standardise(
        self, param: DeclaredParam, elements: list[Element], law: Distribution, place: Place
    ) -> bool:
        """A prior that moves with other parameters may be put on the elements' standard scores instead."""
        standard, declaration = law.standard(), param.declaration
        taken = any(element.value is not None for element in elements)
        if taken or declaration.bounds or declaration.type.fixed or not standard or not law.moves():
            return False
        self.hierarchical.add(declaration.name)
        if declaration.name not in self._standardised:
            return False
        scores = tuple(param.create() for _ in elements)
        values, valid = law.from_scores(scores)
        for element, score, value in zip(elements, scores, values, strict=True):
            element.score = Element(f"z({element.name})", score, True, place, stands_for=element.name)
            element.value = value
            self.factors.append(Factor(element.score.name, place, given(valid, standard.log_density(score))))
        return True

    def _settle_vector(self, statement: Assignment, scope: Scope, rows: Rows | None) -> None:
        vector, place = self.vectors[statement.name], statement.place
        self._check_prior(statement, integer=False)
        target = self._evaluator.indexed(vector.whole(), statement.indices, scope)
        law = self._distribution(statement, scope, rank(target))
        if not statement.indices and isinstance(law, Distribution):
            target = vector.flat()

        def settle(each: Any) -> Expr:
            if isinstance(each, Vector):
                return each.total(settle)
            vector.settle(each, rows, place)
            return self.pool.const(0)

        def log_density(x: Expr, law: Distribution) -> Expr:
            valid, standard = self.pool.const(1), law.standard()
            if vector.stands_for and standard:
                law, valid = standard, law.from_scores((x,))[1]
            elif standard and law.moves():
                self._moving.add(statement.name)
            vector.supports.append(law.log_density(any_element(self.pool, vector.place)))
            hints = law.location_and_scale()
            if hints and not vector.location_and_scale and all(hint.rows is None for hint in hints):
                vector.location_and_scale = hints
            return given(valid, law.log_density(x))

        settle(target)
        self._factor(statement.name, place, rows, self._context.broadcast(place, log_density, target, law))

    def _can_be_non_centred(self, vector: VectorParam) -> bool:
        """Whether its priors, read as definitions, would give each element before it is needed."""
        name = vector.declaration.name
        priors = [s for s in self._assignments if s.name == name]
        recurrent = any(part.text == name for s in priors for part in s.value.walk())
        by_elements = any(s.indices for s in priors)
        return (
            all(
                len(each := families(s.value)) == 1 and each[0].standard is not Distribution.standard
                for s in priors
            )
            and not any(index.kind == "slice" for s in priors for index in s.indices)
            and not (vector.declaration.bounds or vector.read_early)
            and not (by_elements and (len(vector.shape) > 1 or (recurrent and vector.gathered)))
        )

    def _conclude_params(self) -> None:
        for vector in self.vectors.values():
            with self._context.at(vector.declaration.place):
                self._conclude_vector(vector)
        for param in self._params.values():
            declaration, values = param.declaration, []
            for element in param.elements.values():
                if element.value is None or not element.settled:
                    message = f"{element.name} has no prior. Give it one, or write {element.name} |= Flat();"
                    raise self.source.error(declaration.place, message)
                values.append(element.value)
                if element.random or element.score:
                    self.parameters.append((element.score or element, declaration))
                if not element.random:
                    self.derived[element.name] = element.value
            with self._context.at(declaration.place):
                self._constrain(declaration, values)

    def _conclude_vector(self, vector: VectorParam) -> None:
        declaration, any_one = vector.declaration, any_element(self.pool, vector.place)
        if name := vector.without_prior():
            raise Unsupported(f"{name} has no prior. Give it one, or write {name} |= Flat();")
        element = Element(
            declaration.name,
            any_one,
            True,
            declaration.place,
            vector.location_and_scale,
            vector.stands_for,
            shape=vector.shape,
        )
        self.parameters.append((element, declaration))
        if declaration.bounds:
            low, high = (self._evaluator.number(bound, self._scope) for bound in declaration.bounds)
            vector.supports = [given((any_one >= low) & (any_one <= high), term) for term in vector.supports]
            inside = self._context.broadcast(
                declaration.place, lambda x: given((x >= low) & (x <= high), 0), vector.flat()
            )
            self._factor(declaration.name, declaration.place, None, inside)
        if declaration.name in self._moving and self._can_be_non_centred(vector):
            self.hierarchical.add(declaration.name)
        if vector.stands_for:
            value: Any = self._evaluator.name(vector.stands_for, declaration.place, self._scope)
            row = self.pool.node(Op.ROW, (), Rows(self.pool.const(vector.size), vector.size))
            first = (row / vector.shape[-1]).apply(Op.FLOOR)
            self.derived[vector.stands_for] = (
                value[first][row - first * vector.shape[-1]] if value.nested else value[row]
            )

    def _constrain(self, declaration: Declaration, values: list[Expr]) -> None:
        conditions = [a < b for a, b in pairwise(values)] if declaration.type.ordered else []
        if declaration.bounds:
            low, high = (self._evaluator.number(bound, self._scope) for bound in declaration.bounds)
            conditions += [(value >= low) & (value <= high) for value in values]
        if conditions:
            term = given(self.pool.total(conditions, Op.AND), 0)
            self.factors.append(Factor(declaration.name, declaration.place, term))
