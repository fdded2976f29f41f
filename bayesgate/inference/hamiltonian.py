"""A program that is compiled for Hamiltonian Monte Carlo, and what an engine must do to run it.

`bayesgate.program.passes.leapfrog` makes the kernel.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.fixed.sweeps import LENGTHS, SweepKernel
from bayesgate.inference import schema
from bayesgate.inference.adaptation import PERIOD, Tuning
from bayesgate.inference.coordinates import Coordinates
from bayesgate.inference.model import Model, Target
from bayesgate.inference.program import read_stored, write_stored
from bayesgate.inference.refusals import FormatError

FILE_NAME = "hamiltonian.json"

POSITION_BITS = 25
"""Of a position's magnitude."""
MOMENTUM_FRACTION = 12
ENERGY_FRACTION = 12
STEP_BITS = 24
KICK_FRACTION = 14
"""Half a step changes the momentum by the gradient times the word of `kicks`, less this many bits."""
GRADIENT_GUARD = 6
"""The bits of the gradient that serve only while it is summed."""

RECORDED = (
    "kept_position",
    "kept_density",
    "possible",
    "divergences",
    "overflows",
    "change",
    "kept_gradient",
)
"""The kernel's recorded buffers. Only warm-up needs the last two."""


class SweepEngine(Protocol):
    """Runs a kernel of sweeps, whether in NumPy, in C or on a core."""

    @property
    def chains(self) -> int:
        """The number of chains that suits it."""

    @property
    def patience(self) -> float:
        """How many evaluations of a node it is reasonable to ask for, before giving up on a posterior."""

    def load(self, words: Words) -> None:
        """Replace the content of some tables. Chains that are under way go on."""

    def start(self, points: Array, seed: int) -> None:
        """Begin anew, with `points` of shape (length, chains) in `kernel.start` and 0 in other buffers."""

    def run(self, draws: int, thin: int, recorded: int) -> list[Array]:
        """The first `recorded` buffers after every `thin` iterations, each as (draws, length, chains)."""


@dataclass(frozen=True, eq=False)
class HamiltonianProgram:
    """All that sampling needs but an engine.

    Attributes:
        layout: For each of the model's parameters.
        starts: Free coordinates from the pilot run, of shape (dimensions, chains).
        tuning: What suited the pilot run. Warm-up begins from it.
    """

    name: str
    model: Model
    kernel: SweepKernel
    layout: tuple[Coordinates, ...]
    starts: Array
    tuning: Tuning

    @property
    def data_names(self) -> list[str]:
        return [datum.name for datum in self.model.data]

    def reported_count(self, target: Target) -> int:
        """How many numbers a draw has, with its derived values."""
        loops = [self.model.nodes[node].loop for _, node, _ in self.model.derived]
        return len(self.units) + sum(1 if loop is None else target.rows[loop] for loop in loops)

    def data_words(self, target: Target) -> Words:
        """The content of the tables of data."""
        words = {}
        for table in self.kernel.tables:
            if table.source is not None:
                whole = np.rint(target.constants[table.source].ravel() * 2.0**table.fraction)
                if not ((whole >= table.low) & (whole <= table.high)).all():
                    raise FormatError(
                        f"These data do not fit the formats of {self.name}.", "Declare bounds that hold them"
                    )
                words[table.name] = whole.astype(np.int64)
        return words

    def _each(self, field: str) -> Array:
        values = np.array([getattr(block, field) for block in self.layout], np.float64)
        return values.repeat(np.array([block.size for block in self.layout], np.intp))

    @cached_property
    def units(self) -> Array:
        """What a step of 1 in each word of the position is worth."""
        return 2.0 ** -self._each("fraction")

    @cached_property
    def centres(self) -> Array:
        return self._each("centre") * self.units

    @cached_property
    def gradient_units(self) -> Array:
        return 2.0 ** -self._each("gradient_fraction")

    def positions(self, free: Array) -> Array:
        """The nearest positions to free coordinates of shape (dimensions, chains)."""
        exact = (free - self.centres[:, None]) / self.units[:, None]
        return np.rint(exact).clip(-(1 << POSITION_BITS), 1 << POSITION_BITS).astype(np.int64)

    def words(self, steps: Array, lengths: Array) -> Words:
        """The tables for a leapfrog step of this size in each free coordinate.

        A word that is rounded or held to its range only changes the mass of that coordinate. Any words at
        all leave the kernel exact.
        """
        kicks = steps * self.gradient_units * 2.0 ** (MOMENTUM_FRACTION + KICK_FRACTION + GRADIENT_GUARD - 1)
        return {**self.drifts(steps), "kicks": _step_words(kicks), LENGTHS: np.resize(lengths, PERIOD)}

    def drifts(self, steps: Array) -> Words:
        """Of those tables, the only one that matters to coordinates with no gradient."""
        return {"drifts": _step_words(steps / self.units)}

    def save(self, folder: Path) -> None:
        write_stored(folder / FILE_NAME, schema.HAMILTONIAN_PROGRAM.write(self))

    @classmethod
    def load(cls, folder: Path) -> HamiltonianProgram:
        with read_stored(Path(folder) / FILE_NAME) as stored:
            program = cls(**schema.HAMILTONIAN_PROGRAM.read(stored))
            program.kernel.verify()
        return program


def _step_words(real: Array) -> Array:
    return np.minimum(np.rint(real), (1 << STEP_BITS) - 1).astype(np.int64)
