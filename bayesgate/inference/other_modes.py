"""Checking the gradient kernel's chains for modes that they missed.

Chains that follow the gradient stay in the mode where they began, and the search for modes cannot cross
hundreds of parameters. So it is given a *slice* of the posterior: a few parameters are free, and the rest are
held where a chain stood. A mode that matters in a typical slice matters in the whole. One slice frees all
single reals and short vectors, one the integers with them, and the others one element of a long vector each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array, Node, needed
from bayesgate.fixed.ops import Op
from bayesgate.inference.constants import Terrain
from bayesgate.inference.model import Condition, Model, Parameter, Target
from bayesgate.inference.observations import Datum
from bayesgate.inference.refusals import UnsuitedError
from bayesgate.inference.session import Pilot, Session, count_regions
from bayesgate.inference.structure import Block, blocks

_SHORT = 6
_STATE, _PLACE = "held state", "free element"
"""The data that a slice has beside the model's: every parameter's value, and which element is free."""
_HINTS = ("lower", "upper", "centre", "scale")
_PILOT_SIZE = 1024
_MOST_NODES = 2e6
"""The nodes in one evaluation each of all the slices along a vector. A search takes thousands."""


class ModesError(UnsuitedError):
    """The gradient kernel's chains have missed a mode."""


class _Slice:
    """Args:
    free: The numbers of the parameters that are not held. A long vector has only one free element.

    Attributes:
        marginal: The free parameters that are independent of all held ones, for which a slice is the whole.
    """

    def __init__(self, model: Model, free: list[int]) -> None:
        self._model, self._nodes = model, list[Node]()
        sizes = [math.prod(parameter.shape) for parameter in model.parameters]
        self._starts = np.cumsum([0, *sizes]).tolist()
        self.length = max(sizes[number] if sizes[number] > _SHORT else 1 for number in free)
        self._free = [(n, k) for n in free for k in range(sizes[n] if self.length == 1 else 1)]
        self.model = self._rewritten()
        found = blocks(self.model)
        self.terrain = max(block.terrain for block in found)
        self.marginal = {number for block in found if self._is_alone(block) for number in block.members}
        self._session: Session | None = None

    def columns(self, element: int) -> list[int]:
        """Where its parameters lie in a state of the whole model."""
        return [self._starts[number] + k + element for number, k in self._free]

    def search(self, data: Mapping[str, Array], state: Array, element: int, seed: int) -> Pilot:
        self._session = self._session or Session(self.model)
        return self._session.search({**data, _STATE: state, _PLACE: element}, seed=seed, size=_PILOT_SIZE)

    def _is_alone(self, block: Block) -> bool:
        """Whether it reads nothing that is held."""
        model = self.model
        roots = [node for _, node in block.terms] + [model.conditions[k].node for k in block.conditions]
        read = needed(model.nodes, (node for node in roots if not model.static[node]))
        return not any(model.nodes[p].op is Op.DATA and model.nodes[p].value == _STATE for p in read)

    def _add(self, op: Op, *args: int, value: object = None, loop: int | None = None) -> int:
        self._nodes.append(Node(op, args, value, loop))
        return len(self._nodes) - 1

    def _rewritten(self) -> Model:
        model, add = self._model, self._add
        place = add(Op.DATA, value=_PLACE)
        unknowns = {pair: add(Op.PARAMETER) for pair in self._free}
        scalars = {p.node: number for number, p in enumerate(model.parameters) if not p.shape}

        def element(number: int, index: int) -> int:
            loop = self._nodes[index].loop
            address = add(Op.ADD, index, add(Op.CONST, value=float(self._starts[number])), loop=loop)
            value = add(Op.DATA, address, value=_STATE, loop=loop)
            for k in (k for own, k in self._free if own == number):
                chosen = add(Op.EQ, index, add(Op.ADD, place, add(Op.CONST, value=float(k))), loop=loop)
                value = add(Op.SELECT, chosen, unknowns[number, k], value, loop=loop)
            return value

        hints = [getattr(model.parameters[n], field) for n, _ in self._free for field in _HINTS]
        tests = [condition.node for condition in model.conditions]
        at: dict[int, int] = {}
        for position in needed(model.nodes, [model.density, *model.counts, *tests, *hints]):
            node = model.nodes[position]
            if node.op is Op.ELEMENT:
                at[position] = element(node.value, at[node.args[0]])
            elif node.op is Op.PARAMETER:
                number = scalars[position]
                at[position] = unknowns.get((number, 0)) or element(number, add(Op.CONST, value=0.0))
            else:
                at[position] = add(node.op, *(at[a] for a in node.args), value=node.value, loop=node.loop)
        nodes = [replace(n, value=at[n.value]) if n.op is Op.PREVIOUS else n for n in self._nodes]

        def parameter(number: int, k: int) -> Parameter:
            whole = model.parameters[number]
            facts: dict[str, Any] = {field: at[getattr(whole, field)] for field in _HINTS}
            return replace(whole, node=unknowns[number, k], shape=(), **facts)

        held = (
            Datum(name, 0, False, shape, -math.inf, math.inf)
            for name, shape in ((_STATE, (self._starts[-1],)), (_PLACE, ()))
        )
        return Model(
            tuple(nodes),
            tuple(at[count] for count in model.counts),
            model.capacities,
            (*model.data, *held),
            tuple(parameter(*pair) for pair in self._free),
            at[model.density],
            tuple(Condition(at[each.node], each.message) for each in model.conditions),
            (),
            (),
        )


class ModeCheck:
    """The slices of one model that could have several modes, going by their form."""

    def __init__(self, model: Model) -> None:
        self._model = model
        long = [n for n, parameter in enumerate(model.parameters) if math.prod(parameter.shape) > _SHORT]
        short = [n for n in range(len(model.parameters)) if n not in long]
        reals = [n for n in short if not model.parameters[n].integer]
        groups = (reals, short * (short != reals), *([n] for n in long))
        slices = (_Slice(model, free) for free in groups if free)
        self._slices = [each for each in slices if each.terrain is not Terrain.CONCAVE]

    def warnings(self, target: Target, states: Array, seed: int) -> list[str]:
        """Search the slices through some of the `states`, which are (dimensions, draws, chains).

        Raises:
            ModesError: Two slices along the same parameters both have a mode that the chains lack.
        """
        pooled, found = states.reshape(len(states), -1), []
        for each in self._slices:
            elements = list(_elements(each, states, target.cost))
            for element in elements:
                columns = each.columns(element)
                doubts = (
                    self._doubt(each, target, states[:, -1, chain], element, pooled[columns], seed + chain)
                    for chain in (0, -1 % states.shape[2])
                )
                if (first := next(doubts)) is not None and next(doubts) is not None:
                    raise ModesError(
                        f"The posterior of '{self._name(columns[first])}' has a mode that the gradient "
                        "kernel's chains cannot cross to.",
                        "Give it a prior or a bound that leaves one mode",
                    )
            if each.terrain is Terrain.RUGGED and len(elements) < each.length:
                found.append(
                    f"only {len(elements):,} of the {each.length:,} elements of "
                    f"{each.model.parameters[0].name} were searched for other modes"
                )
        return found

    @staticmethod
    def _doubt(
        part: _Slice, target: Target, state: Array, element: int, drawn: Array, seed: int
    ) -> int | None:
        """The number of a free parameter along which the search and the chains differ, if there is one."""
        try:
            pilot = part.search(target.data, state, element, seed % 2**64)
        except UserError:  # It kept finding modes.
            return 0
        if any(parameter.integer for parameter in part.model.parameters):
            # Jumps cross between such modes, so it is enough that the chains have been to each.
            return next((n for n, own in enumerate(drawn) if _lacks(part, pilot, n, own)), None)
        for number, own in enumerate(state[part.columns(element)]):
            sought = pilot.states[:, number]
            if is_apart(sought, pilot.weights, drawn[number]) or _is_beyond(own, sought, 1):
                return number
            if (pilot.modes > 1 and _has_spike(sought)) or (
                number in part.marginal and _differs(pilot, number, drawn[number])
            ):
                return number
        return 0 if pilot.modes > 1 and count_regions(pilot.states.T) > 1 else None

    def _name(self, column: int) -> str:
        for parameter in self._model.parameters:
            if column < (size := math.prod(parameter.shape)):
                break
            column -= size
        index = ",".join(map(str, np.unravel_index(column, parameter.shape))) if parameter.shape else ""
        return (parameter.stands_for or parameter.name) + f"[{index}]" * bool(index)


def _elements(part: _Slice, states: Array, cost: int) -> Iterator[int]:
    """As many as can be afforded where narrow modes are possible. Else those that stand out most."""
    first = part.columns(0)[0]
    recent = states[first : first + part.length, -16:].reshape(part.length, -1)
    means = recent.mean(axis=1)
    unusual = [means.argmax(), means.argmin(), recent.std(axis=1).argmax()]
    others = range(part.length) if part.terrain is Terrain.RUGGED else ()
    chosen = list(dict.fromkeys(map(int, (*unusual, *others))))
    yield from chosen[: max(len(unusual), int(_MOST_NODES / cost))]


def is_apart(sought: Array, weights: Array, drawn: Array) -> bool:
    """Whether more of the search's states lie beyond all the draws than chance allows.

    That is a fiftieth of the mass, or enough to add a twentieth to the variance. So much of a heavy tail's
    variance lies there too, but it has little mass and leaves no gap.
    """
    far = _is_beyond(sought, drawn, 0)
    if not far.any() or (mass := weights[far].sum()) > 0.02:
        return bool(far.any())
    isolated = far.mean() > 0.01 and not far.all() and _is_beyond(sought[far], sought[~far], 1).all()
    added = weights[far] @ np.square(sought[far] - drawn.mean())
    return bool(added > drawn.var() / 20 and (isolated or mass > 30 / len(drawn)))


def _lacks(part: _Slice, pilot: Pilot, number: int, drawn: Array) -> bool:
    """Whether the draws of one parameter lack values to which the search gives weight."""
    sought = pilot.states[:, number]
    if part.model.parameters[number].integer:
        return bool(pilot.weights[~np.isin(sought, drawn)].sum() > 0.02)
    return is_apart(sought, pilot.weights, drawn)


def _differs(pilot: Pilot, number: int, drawn: Array) -> bool:
    """Whether the search and the chains disagree about a mean or an sd, where neither has a long tail."""
    sd, error = pilot.sds[number], math.sqrt(pilot.record["errors"][number] ** 2 + 16 / len(drawn))
    gap = max(abs(drawn.mean() - pilot.means[number]), abs(drawn.std() - sd))
    return bool(pilot.record["kurtoses"][number] < 100 and gap > (0.03 + 3 * error) * sd)


def _is_beyond(values: Array, others: Array, margin: float) -> Array:
    """Whether each lies outside the range of the others, by so many times its length."""
    low, high = others.min(), others.max()
    return np.abs(values - (low + high) / 2) > (0.5 + margin) * (high - low)


def _has_spike(sought: Array) -> bool:
    """Whether a twentieth of the states lie thirty times closer together than is usual."""
    widths = np.diff(np.quantile(sought, np.linspace(0.025, 0.975, 20)))
    return bool(30 * widths.min() < np.quantile(widths, 0.9))
