"""From a network's last integers to its decision: the one definition that `run`, `sim` and a board share.

    outputs -> [classes] largest -> each class against it -> sum --+
            -> [targets] value and sd of each -> sum of variances -+
    monitor's vector -> square -> sum -----------------------------+-> verdict -> beats
    monitor's prototypes -> largest -------------------------------+
    input -> activity of each channel -> broken? ------------------+

It follows the float definitions in `bayesgate.host.predictions` and `bayesgate.network.monitor`. The
arithmetic is in `verdict` and `answers`; this module joins it up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayesgate.fixed.formats import Format
from bayesgate.host import decisions
from bayesgate.host.decisions import SCORE, Field
from bayesgate.host.network import Interface
from bayesgate.host.predictions import Head
from bayesgate.network.monitor import Monitor, can_check_form, is_broken
from bayesgate.network.quantise import answers, verdict
from bayesgate.network.quantise.choices import Choices, pin
from bayesgate.network.quantise.formula import Batch, Formula, Integers

FLAG = Format(1, signed=False)


def sums(fields: Sequence[Format], count: int) -> tuple[Format, ...]:
    """The formats of the sums of so many elements."""
    return tuple(replace(field, width=field.width + (count - 1).bit_length()) for field in fields)


@dataclass(frozen=True, eq=False)
class Activity:
    """The check of an input's `activity`: `limits` has the rows of a `Monitor`'s, in the input's integers."""

    shape: tuple[int, ...]
    field: Format
    limits: Integers

    @property
    def width(self) -> int:
        """Of a channel's activity, and of its limits."""
        return self.field.width + math.prod(self.shape[:-1]).bit_length()

    def broken(self, rows: NDArray) -> NDArray[np.bool_]:
        return is_broken(rows.reshape(-1, *self.shape), self.limits)

    @property
    def checks_form(self) -> bool:
        return len(self.limits) > 2


@dataclass(frozen=True, eq=False)
class Novelty:
    """What a monitor adds: `squares` of its vector, and its `prototypes` products, of the format `along`."""

    squares: Formula
    prototypes: int
    along: Format
    activity: Activity | None


@dataclass(frozen=True, eq=False)
class Decider:
    """Attributes:
    layout: The fields of a beat.
    outputs: The number of the network's outputs.
    each: The formula for each class, or each target. See `answers`.
    verdict: The formula for each input. See `verdict`.
    thresholds: The registers' values after reset: for the score, and for the doubt.
    """

    layout: tuple[Field, ...]
    outputs: int
    each: Formula
    novelty: Novelty | None
    verdict: Formula
    thresholds: tuple[int, int]

    @property
    def classifies(self) -> bool:
        return self.layout == decisions.CLASSIFICATION

    @property
    def answers(self) -> int:
        """The number of classes or targets."""
        return self.each.shape[2]

    @property
    def beats(self) -> int:
        return 1 if self.classifies else self.answers

    @property
    def formulas(self) -> list[Formula]:
        return [self.each, *([self.novelty.squares] if self.novelty else []), self.verdict]

    def run(self, rows: NDArray, outputs: Batch, *monitored: Batch) -> NDArray[np.uint64]:
        """A row of beats for each input. `monitored` are a monitor's vector and its prototypes' products."""
        count = len(rows)

        def apply(formula: Formula, *fields: NDArray) -> tuple[list[Integers], NDArray[np.bool_]]:
            values, overflow = formula.arithmetic(tuple(np.asarray(x, np.int64) for x in fields))
            return list(values), np.asarray(np.broadcast_to(overflow, values[0].shape).any(axis=1))

        def flat(field: Integers) -> Integers:
            return field.reshape(count, -1)

        mean, variance = map(flat, outputs.fields)
        if self.classifies:
            top = mean.argmax(axis=1)[:, None]
            tops = (np.take_along_axis(x, top, axis=1) for x in (mean, variance))
            terms, overflow = apply(self.each, mean, variance, *tops)
            integers = {"class": top}
        else:
            ours, noise = slice(self.answers), [mean[:, self.answers :]] * (self.answers < self.outputs)
            (sd, value, *terms), overflow = apply(self.each, mean[:, ours], variance[:, ours], *noise)
            integers = {"sd": sd, "value": value}
        fields = [term.sum(axis=1, keepdims=True) for term in terms]

        if self.novelty:
            vector, along = monitored
            (squares,), _ = apply(self.novelty.squares, flat(vector.fields[0]))
            broken = vector.overflowed | along.overflowed
            broken |= self.novelty.activity.broken(rows) if self.novelty.activity else False
            fields += [squares.sum(axis=1, keepdims=True), flat(along.fields[0]).max(axis=1, keepdims=True)]
            fields.append(broken[:, None])
        found, _ = apply(self.verdict, *fields, *np.reshape(self.thresholds, (2, 1, 1)))
        beats = decisions.write(self.layout, integers | dict(zip(verdict.OUTPUTS, found, strict=False)))
        beats[overflow | outputs.overflowed] = decisions.unknown(self.layout, self.outputs)
        return beats


def can_decide(head: Head, outputs: int) -> bool:
    """A threshold on one of format 1's scores needs the host, and so do more classes than a beat can name."""
    return (head.score == "features" or head.abstain_above is None) and outputs <= 1 << decisions.CLASS_BITS


def lower_decider(
    interface: Interface,
    fields: Sequence[Format],
    calibration: Batch,
    monitor: Monitor | None = None,
    monitored: Sequence[Format] = (),
    choices: Choices | None = None,
) -> Decider:
    """Args:
    fields: The formats of the outputs' mean and variance.
    calibration: Their values on the calibration set.
    monitored: The formats of the monitor's vector and of its prototypes' products.
    choices: For a reloadable core.
    """
    head, layout = interface.head, decisions.CLASSIFICATION
    count = head.answers(interface.outputs)
    if head.task == "classification":
        each = answers.classes(count, *fields)
        totals = sums(each.out_fields, count)
    else:
        top = pin(choices, "top", answers.variance_top(head, fields, calibration) + (2 if choices else 0))
        each = answers.targets(head, count, fields[0], fields[1], top, choices is not None)
        sd, value, *terms = each.out_fields
        layout, totals = decisions.regression(value.fraction, sd.fraction), sums(terms, count)
    novelty = None
    if monitor:
        vector, along = monitored
        squares = answers.squares(monitor.projection.outputs, vector)
        novelty = Novelty(
            squares, monitor.prototypes.outputs, along, _activity(monitor, interface, choices is not None)
        )
        totals += (*sums(squares.out_fields, squares.shape[2]), along, FLAG)
    final = verdict.verdict(head, monitor, (*totals, SCORE, SCORE), choices is not None)
    unfamiliar, ambiguous = map(decisions.threshold_word, (head.abstain_above, head.ambiguous_above))
    return Decider(layout, interface.outputs, each, novelty, final, (unfamiliar, ambiguous))


def _activity(monitor: Monitor, interface: Interface, loadable: bool) -> Activity | None:
    if monitor.activity is None:
        return None
    field = Format(8, signed=False) if interface.dtype == "uint8" else Format(16)
    (least, most), form = monitor.activity[:2] / np.abs(interface.scale), list(monitor.activity[2:])
    if loadable and can_check_form(interface.shape, interface.dtype):  # The next network may want the check.
        form = form or [np.zeros(len(least))]
    check = Activity(interface.shape, field, np.zeros(0, np.int64))
    limits = np.clip([np.ceil(least), np.floor(most), *form], 0, 2**check.width - 1)
    return replace(check, limits=limits.astype(np.int64))
