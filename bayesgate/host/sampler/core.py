"""A sampler core with a fitted proposal behind a `Link`, and the choice of client for any sampler core.

Frames in fill tables. After the graph's tables come one of starting points for each coordinate, and then one
of moves for each.

Each frame out is a draw from every chain in turn. A draw takes `StepGraph.beats_per_draw` beats, in which
`StepGraph.packing` places the parameters.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.graph import Words
from bayesgate.host.sampler.frames import MAX_POLLS, Control, SamplerRegister, frame, send_tables, wait_for
from bayesgate.host.sampler.sweeps import SweepClient
from bayesgate.inference.compiled import Compiled, load, sample
from bayesgate.inference.engine import Batch
from bayesgate.inference.hamiltonian import HamiltonianProgram
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.sampling import Settings
from bayesgate.inference.step import StepGraph
from bayesgate.protocol import Frames, Link, Register

SUM_WORDS = 4
"""The 32-bit words, lowest first, of each parameter's sum and then of its sum of squares."""


def numbered(graph: StepGraph, words: Words) -> dict[int, Array]:
    """The words that the graph has tables for, by the numbers of those tables."""
    return {number: words[table.name] for number, table in enumerate(graph.tables) if table.name in words}


def chain_tables(graph: StepGraph, points: Array, moves: Array) -> dict[int, Array]:
    return dict(enumerate([*np.transpose(points), *np.transpose(moves)], start=len(graph.tables)))


def unpack(graph: StepGraph, beats: Array, chains: int) -> Array:
    """The parameters in a run's beats, of shape (chains, draws, parameters)."""
    beats = beats.reshape(-1, chains, graph.beats_per_draw)
    values = np.empty((chains, len(beats), len(graph.values)), np.int64)
    for index, (position, (beat, bit)) in enumerate(zip(graph.values, graph.packing, strict=True)):
        node = graph.nodes[position]
        field = np.ascontiguousarray(beats[:, :, beat].T) << np.uint64(64 - bit - node.width)
        values[:, :, index] = (field.view(np.int64) if node.low < 0 else field) >> (64 - node.width)
    return values


class SamplerClient:
    """An `Engine` on a core."""

    patience = 2e10

    def __init__(self, link: Link, graph: StepGraph) -> None:
        self._link, self._graph = link, graph
        self._pending: dict[int, Array] = {}
        self._control, self._count = Control.RESTART, 0
        self.chains = link.read(SamplerRegister.FULL_CHAINS)

    def load(self, words: Words) -> None:
        self._pending |= numbered(self._graph, words)

    def start(self, points: Array, moves: Array, seed: int) -> None:
        link = self._link
        send_tables(link, frame(self._pending | chain_tables(self._graph, points, moves)))
        self._pending, self._control, self._count = {}, Control.RESTART, len(points)
        link.write(SamplerRegister.SEED, seed)
        link.write(SamplerRegister.CHAINS, len(points))
        link.write(SamplerRegister.PERIOD, len(moves))

    def run(self, warmup: int, draws: int, thin: int) -> Batch:
        link, overflows = self._link, self._link.read(Register.OVERFLOWS)
        self._begin(warmup, draws, thin, Control(0))
        nothing = Frames(np.zeros(0, np.uint64), np.zeros(0, bool))
        beats = link.exchange(nothing, draws * self._count * self._graph.beats_per_draw)
        wait_for(self._link, Register.STATUS, 0)
        return Batch(
            unpack(self._graph, beats, self._count),
            link.read(SamplerRegister.IMPOSSIBLE),
            (link.read(Register.OVERFLOWS) - overflows) % 2**32,
        )

    def sums(self, warmup: int, steps: int) -> list[tuple[int, int]]:
        """Run on without sending draws, and give each parameter's exact sum and sum of squares.

        They cover `steps` steps of every chain, after `warmup` more.
        """
        if steps * self._count >= 2**32:
            raise UserError(f"The sums on chip hold fewer than 2^32 steps, not {steps * self._count:,}")
        self._begin(warmup, steps, 1, Control.QUIET)
        wait_for(self._link, Register.STATUS, 0, MAX_POLLS + steps * self._count * 1024)
        if self._link.read(SamplerRegister.IMPOSSIBLE):
            raise UserError("Some chains had not yet found a possible state. Raise the warm-up")
        return [
            (self._long(2 * index), self._long(2 * index + 1)) for index in range(len(self._graph.values))
        ]

    def _begin(self, warmup: int, draws: int, thin: int, control: Control) -> None:
        self._link.write(SamplerRegister.WARMUP, warmup)
        self._link.write(SamplerRegister.DRAWS, draws)
        self._link.write(SamplerRegister.THIN, thin)
        self._link.write(SamplerRegister.CONTROL, self._control | control)
        self._control = Control(0)

    def _long(self, number: int) -> int:
        content = b""
        for index in range(number * SUM_WORDS, (number + 1) * SUM_WORDS):
            self._link.write(SamplerRegister.SUMS_INDEX, index)
            content += self._link.read(SamplerRegister.SUMS_WORD).to_bytes(4, "little")
        return int.from_bytes(content, "little", signed=True)


def client(link: Link, program: Compiled) -> SamplerClient | SweepClient:
    """The engine that is this program's core."""
    return (
        SweepClient(link, program.kernel)
        if isinstance(program, HamiltonianProgram)
        else SamplerClient(link, program.graph)
    )


def sample_on_core(
    link: Link, folder: Path, data: Mapping[str, Any] | None = None, settings: Settings | None = None
) -> Posterior:
    """Sample on the core that was built into `folder`."""
    program = load(folder)
    return sample(client(link, program), program, data, settings)


def moments_on_core(
    link: Link,
    folder: Path,
    steps: int,
    data: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
) -> dict[str, tuple[float, float]]:
    """Each parameter's mean and sd over about `steps` steps, from the sums on chip.

    The chains first have to converge as usual. After that no draw crosses the link, however slow it is.
    """
    program = load(folder)
    if isinstance(program, HamiltonianProgram):
        raise UserError(
            f"The core of {program.name} has the gradient kernel, and keeps no sums. Use sample_on_core"
        )
    core = SamplerClient(link, program.graph)
    chains = sample(core, program, data, settings).shape[0]
    each = max(2, steps // chains)
    count, moments = each * chains, {}
    for position, (total, squares) in zip(program.graph.values, core.sums(0, each), strict=True):
        node = program.graph.nodes[position]
        variance = (count * squares - total**2) / (count * (count - 1))
        moments[node.label] = total / count / 2**node.fraction, math.sqrt(variance) / 2**node.fraction
    return moments
