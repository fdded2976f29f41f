"""Moving the integers of a program that the gradient kernel samples.

An integer is the floor of its free coordinate, so it has no gradient. Trajectories hold it still. Between
them it gets *jumps*: iterations of one step in which no other coordinate moves. That is a Gaussian random
walk under the kernel's own Metropolis test, so an engine needs nothing new but other words in its tables.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesgate.fixed.dataflow import Array
from bayesgate.inference.adaptation import Dynamics, Trace, Tuning, adapt
from bayesgate.inference.coordinates import Coordinates, constrain
from bayesgate.inference.model import Target

_LEAST_JUMPS = 4
_SHORTEST = 0.7
_SWITCH_VALUES = 8
_SETTLING = 32


class IntegerMoves:
    """Attributes:
    places: Of the integers among the coordinates.
    switches: Those of them with few values.
    """

    def __init__(self, target: Target, layout: tuple[Coordinates, ...], rng: np.random.Generator) -> None:
        self._target, self._layout, self._rng, self._held = target, layout, rng, False
        self.places, self._sizes = np.flatnonzero(target.integer), target.upper - target.lower + 1
        self.switches = self.places[self._sizes[self.places] <= _SWITCH_VALUES]

    def of_reals(self, steps: Array) -> Array:
        """The steps for a trajectory."""
        return np.where(self._target.integer, 0, steps)

    def jumps(self, steps: Array) -> Iterator[Array]:
        """The steps of each jump before one trajectory. Every scale up to the integer's reach is as likely.

        An integer without bounds reaches as far as its own entry in `steps` suggests.
        """
        for turn in range(0 if self._held else jump_count(len(self.places))):
            size = self._sizes[place := self.places[turn % len(self.places)]]
            reach = size / 2 if size < np.inf else 1 + 32 * steps[place]
            alone = np.zeros(len(steps))
            alone[place] = _SHORTEST * (reach / _SHORTEST) ** self._rng.uniform()
            yield alone

    def scattered(self, free: Array, places: Array) -> Array:
        """Points of shape (dimensions, chains), with some integers spread evenly over their bounds."""
        for place in places[np.isfinite(self._sizes[places])]:
            shares = (self._rng.permutation(free.shape[1]) + 0.5) / free.shape[1]
            free = self._where_possible(free, place, self._target.lower[place] + shares * self._sizes[place])
        return free

    def try_other_values(self, dynamics: Dynamics, tuning: Tuning, trace: Trace) -> None:
        """Hold chains that have climbed at neighbouring values, and at all those of a switch, for a while.

        Many reals can pin an integer at one value, though another is as good once they have adjusted to it.
        Chains that cannot cross between two such values then disagree, and the run is refused.
        """
        if not len(self.places):
            return
        free = self.scattered(self._weighty(trace), self.switches)
        for place in np.setdiff1d(self.places, self.switches):
            shifts = self._rng.permutation(free.shape[1]) % 3 - 1
            free = self._where_possible(free, place, free[place] + shifts)
        dynamics.place(free)
        for self._held in (True, False):
            adapt(dynamics, tuning, _SETTLING)
        trace = adapt(dynamics, tuning, 2 * _SETTLING)[1]
        dynamics.place(self._weighty(trace))

    def _weighty(self, trace: Trace) -> Array:
        """The chains' last points, with others in place of those in modes of no mass to speak of.

        A mode's volume is judged by its gradients alone. That misses correlations, which a switch may change.
        """
        slopes = np.square(trace.gradients).mean(axis=0)
        slopes = slopes[(slopes > 0).all(axis=1)]
        masses = trace.log_densities.mean(axis=0) - np.log(slopes).sum(axis=0) / 2
        error = np.median(trace.log_densities.std(axis=0)) / np.sqrt(len(trace.lengths))
        margin = 8 + 10 * error + len(slopes) / 10 * bool(len(self.switches))
        kept = np.flatnonzero(~(masses < masses.max() - margin))
        return trace.positions[-1][:, np.resize(kept, len(masses))]

    def _where_possible(self, free: Array, place: int, values: Array) -> Array:
        changed = free.copy()
        changed[place] = values
        constrain(self._layout, self._target, states := changed.copy())
        return np.where(np.isfinite(self._target.log_density(states.T)), changed, free)


def jump_count(integers: int) -> int:
    """Before each trajectory."""
    return integers and max(integers, _LEAST_JUMPS)
