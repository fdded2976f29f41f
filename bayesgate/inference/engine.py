"""What it takes to run chains, whether in NumPy, in C or on a core. `bayesgate.program.golden` defines it.

A chain is a Metropolis chain on the graph's points. All that the proposal knows of the posterior is in the
graph's tables, so a fresh random point is an independence proposal and a small shift is a random walk, and
both are symmetric.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words

FRESH = 0
"""The move that draws a coordinate anew. A move m from 1 to 14 shifts it by up to 2^(15 - m) either way."""
HOLD = 15
"""The move that leaves a coordinate as it is."""
MAX_MOVES = 256
MAX_CHAINS = 512


@dataclass(frozen=True)
class Batch:
    """The outcome of a run.

    Attributes:
        values: The parameters as the graph's whole numbers, of shape (chains, draws, parameters). The
            compiled engine holds them in doubles.
        impossible: How many of these draws have faults, since their chain had found no possible state.
        overflows: How many proposals, in warm-up too, were refused because a value did not fit its format.
    """

    values: Array
    impossible: int
    overflows: int


class Engine(Protocol):
    """One that sets `on_cpu` has no output stream, for which draws would have to be thinned. One that has
    `run_into`, as the compiled one does, is spared a copy of its draws.
    """

    @property
    def chains(self) -> int:
        """The number of chains that suits it."""

    @property
    def patience(self) -> float:
        """How many evaluations of a node it is reasonable to ask for, before giving up on a posterior."""

    def load(self, words: Words) -> None:
        """Replace the content of some tables."""

    def start(self, points: Array, moves: Array, seed: int) -> None:
        """Begin new chains, once every table is loaded.

        Args:
            points: Where step 0 puts each chain, of shape (chains, dimensions).
            moves: Of shape (period, dimensions). Step t moves the coordinates as row t mod period says.
            seed: 32 bits.
        """

    def run(self, warmup: int, draws: int, thin: int) -> Batch:
        """Take `warmup` further steps in each chain, then keep the last of every `thin`, `draws` times."""
