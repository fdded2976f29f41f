"""Soaking a sampler core: random runs under stalls, bad frames and resets, held against the CPU's draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesgate.host.sampler import core
from bayesgate.host.sampler.frames import Control, SamplerRegister
from bayesgate.inference.program import Program
from bayesgate.inference.session import Session
from bayesgate.program.c.engine import Native
from bayesgate.program.passes.synthetic_data import trial_data
from bayesgate.protocol import Register
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import Circuit


@dataclass
class Soak:
    cycles: int = 0
    draws: int = 0
    resets: int = 0
    bad_frames: int = 0


def soak_sampler(program: Program, circuit: Circuit, cycles: int, seed: int = 0) -> Soak:
    """Raises `AssertionError` if any draw is lost, repeated or changed."""
    graph, rng, report = program.graph, np.random.default_rng(seed), Soak()
    session = Session(program)
    session.fit(trial_data(program))
    words = session.words()
    link, reference = Simulation(circuit, idle=0.3, stall=0.6, seed=seed, patience=100_000), Native(graph)
    reference.load(words)
    while link.cycles < cycles:
        chains = int(2 ** rng.uniform(0, 9.001))
        points = rng.integers(1 << 16, size=(chains, graph.dimensions))
        moves = rng.choice([0, 0, 0, *range(16)], (rng.integers(1, 257), graph.dimensions))
        engine, key = core.SamplerClient(link, graph), int(rng.integers(1 << 32))
        engine.load(words)
        for each in (engine, reference):
            each.start(points, moves, key)
        frames_out, frames = link.read(Register.FRAMES_OUT), 0
        for _ in range(rng.integers(1, 4)):
            run = int(rng.integers(4)), int(rng.integers(1, 12)), int(rng.integers(1, 4))
            got, expected = engine.run(*run), reference.run(*run)
            np.testing.assert_array_equal(got.values, expected.values)
            np.testing.assert_equal(
                (got.impossible, got.overflows), (expected.impossible, expected.overflows)
            )
            report.draws, frames = report.draws + chains * run[1], frames + run[1]
        np.testing.assert_equal(link.read(Register.FRAMES_OUT) - frames_out, frames)

        noise = core.frame(
            {int(rng.integers(len(graph.tables))): rng.integers(1 << 47, size=600), 0xFFFF: np.zeros(1)}
        )
        if (event := rng.random()) < 0.3:
            link.exchange(noise, 0)
            link.run(100)
            report.bad_frames += 1
        elif event < 0.6:
            # The reset comes in the middle of a run, or of the frame that was waiting behind it.
            link.write(SamplerRegister.CONTROL, Control(0))
            link.run(40)
            link.interrupt(noise, int(rng.integers(1, 2000)))
            report.resets += 1
    report.cycles = link.cycles
    return report
