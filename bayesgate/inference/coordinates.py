"""Free coordinates, which have no bounds, and in which the gradient kernel moves.

One is the log of a parameter's distance from its one bound, the logit of its place between two, or else the
parameter itself. An integer parameter is the floor of its own. A chain's *position* is those coordinates side
by side, in fixed point.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesgate.fixed.dataflow import Array
from bayesgate.inference.model import Target


@dataclass(frozen=True)
class Coordinates:
    """The part of the position that holds one parameter, or one vector of them.

    Attributes:
        lower, upper: Whether the free coordinate is mapped to such a bound.
        centre, fraction: The free coordinate is (position + `centre`) / 2^`fraction`.
        gradient_fraction: The fraction bits of the gradient by the free coordinate.
    """

    first: int
    size: int
    lower: bool
    upper: bool
    centre: int = 0
    fraction: int = 0
    gradient_fraction: int = 0

    @property
    def part(self) -> slice:
        return slice(self.first, self.first + self.size)


def constrain(layout: tuple[Coordinates, ...], target: Target, free: Array) -> None:
    """Turn free coordinates, along the first axis, into parameters in place."""
    for block in layout:
        part, lower, upper = free[block.part], target.lower[block.first], target.upper[block.first]
        if target.integer[block.first]:
            np.floor(part, out=part)
        elif block.lower and block.upper:
            part[:] = lower + (upper - lower) / (1 + np.exp(-part))
        elif block.lower or block.upper:
            part[:] = lower + np.exp(part) if block.lower else upper - np.exp(part)


def log_jacobian(layout: tuple[Coordinates, ...], free: Array) -> Array:
    """Of `constrain`, less a constant."""
    total = np.zeros(free.shape[1:])
    for block in layout:
        if block.lower or block.upper:
            part = free[block.part]
            total += (part - 2 * np.logaddexp(part, 0) if block.lower and block.upper else part).sum(axis=0)
    return total
