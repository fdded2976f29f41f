"""Compiling a program for Hamiltonian Monte Carlo: differentiate, make a pilot run, and choose formats."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.inference.coordinates import Coordinates
from bayesgate.inference.hamiltonian import POSITION_BITS, RECORDED, HamiltonianProgram
from bayesgate.inference.integer_moves import IntegerMoves
from bayesgate.inference.program import has_own_data
from bayesgate.inference.refusals import FormatError
from bayesgate.program.compiler import MAX_SLACK, Compilation
from bayesgate.program.frontend.interpreter import Elaboration
from bayesgate.program.frontend.source import Source
from bayesgate.program.golden_sweeps import GoldenSweeps
from bayesgate.program.passes.differentiation import adjoint_of
from bayesgate.program.passes.formats import choose
from bayesgate.program.passes.free_coordinates import LOG_DENSITY, free_buffer, in_free_coordinates
from bayesgate.program.passes.leapfrog import GRADIENT_BITS, lower_leapfrog
from bayesgate.program.passes.modelling import Analysis, Modeller
from bayesgate.program.passes.sweep_formats import measure_sweeps
from bayesgate.program.pilot import PilotRun, run_pilot

_GOOD_COST = 20
"""Gradients for an effective draw, at which no other form of the program is worth a try."""
_FOR_CENTRED = 1.5
"""How much cheaper the centred form must seem, since a short run may not meet the neck of its funnel."""
_POSITION_HEADROOM, _GRADIENT_HEADROOM = 4, 6
_INTEGER_REACH = 4096
_MOST_GRADIENT_ERROR = 0.25
_GRADIENT_WEIGHT = 1 / 16
"""An error in the energy that the gradient causes costs only a few refusals, so it may be 16 times larger."""


@dataclass(frozen=True)
class HamiltonianCompilation:
    """A program, with the pilot run that it was made from.

    Attributes:
        slack: How many steps wider than usual its formats are.
        fitted: The same program with a fitted proposal, if that was compiled too.
    """

    program: HamiltonianProgram
    pilot: PilotRun
    slack: int
    fitted: Compilation | None = None

    def widened(self) -> HamiltonianCompilation:
        return replace(
            self, program=_lower(self.pilot, self.program.name, self.slack + 1), slack=self.slack + 1
        )

    @property
    def analysis(self) -> Analysis:
        return self.pilot.free.analysis


def compile_hamiltonian(source: Source, data: Mapping[str, Any]) -> HamiltonianCompilation:
    """Compile it as it is written or, if that mixes better, with its hierarchical priors non-centred."""

    def pilot(program: Elaboration) -> PilotRun:
        modeller = Modeller(program)
        if not has_own_data(modeller.analysis().model):
            raise UserError(
                f"{source.name} takes the gradient kernel, which is tuned to real data. Give it --data"
            )
        return run_pilot(in_free_coordinates(modeller), source.name)

    best = pilot(written := Elaboration(source, data, vectors=True))
    if written.hierarchical and best.cost > _GOOD_COST:
        other = pilot(Elaboration(source, data, written.hierarchical, vectors=True))
        best = best if _FOR_CENTRED * best.cost < other.cost else other
    compilation = HamiltonianCompilation(_lower(best, source.name, 0), best, 0)
    while compilation.slack < MAX_SLACK and _gradient_error(compilation) > _MOST_GRADIENT_ERROR:
        compilation = compilation.widened()
    return compilation


def _gradient_error(compilation: HamiltonianCompilation) -> float:
    """Of the worst coordinate at the pilot's last points, in its scales. Large terms that cancel raise it."""
    program, pilot = compilation.program, compilation.pilot
    engine, still = GoldenSweeps(program.kernel), np.zeros(len(program.starts))
    engine.load({**program.data_words(pilot.target), **program.words(still, np.ones(1, np.int64))})
    points = program.starts[:, :5]
    engine.start(program.positions(points), 0)
    found = engine.run(1, 1, len(RECORDED))[-1][0] * program.gradient_units[:, None]
    return float(
        (np.median(np.abs(found - pilot.density.gradient(points)), axis=1) * pilot.tuning.scales).max()
    )


def _lower(pilot: PilotRun, name: str, slack: int) -> HamiltonianProgram:
    free, target, density, rng = pilot.free, pilot.target, pilot.density, np.random.default_rng(0)
    points = _telling_points(pilot, rng)
    layout = tuple(_with_formats(block, pilot, slack) for block in free.layout)

    density.log_density(points)
    effects = {LOG_DENSITY: np.ones((1, points.shape[1]))}
    of_density = measure_sweeps(free, free.density, target, density.buffer, effects)
    density.gradient(points)
    # Errors in different coordinates have nothing to do with each other, so they add in squares.
    effect = _GRADIENT_WEIGHT * pilot.tuning.scales[:, None] * rng.choice([-1.0, 1.0], points.shape)
    effects = {adjoint_of(free_buffer(number)): effect[block.part] for number, block in enumerate(layout)}
    of_gradient = measure_sweeps(free, free.gradient, target, density.buffer, effects)
    try:
        formats = [choose(free.analysis, usage, [], slack) for usage in (of_gradient, of_density)]
        kernel = lower_leapfrog(free, layout, *formats)
    except OverflowError:
        raise FormatError(
            f"{name} has values that no format of 63 bits holds.", "Centre and scale them", True
        ) from None
    return HamiltonianProgram(
        name, free.analysis.model, kernel, layout, pilot.trace.positions[-1], pilot.tuning
    )


def _telling_points(pilot: PilotRun, rng: np.random.Generator) -> Array:
    """Some of the pilot's states at random, and those in which each parameter went furthest either way.

    New data may call for a value of a switch that these never took, so a few states have all its values.
    """
    states = np.concatenate(pilot.trace.positions, axis=1)
    count = int(np.clip(4e6 / (len(states) + sum(pilot.target.rows)) / 8, 8, 96))
    parts = [states[block.part] for block in pilot.free.layout]
    extremes = [index for part in parts for index in (part.max(axis=0).argmax(), part.min(axis=0).argmin())]
    points = states[:, np.union1d(extremes[:count], rng.permutation(states.shape[1])[:count])]
    if len((moves := IntegerMoves(pilot.target, pilot.free.layout, rng)).switches):
        return np.hstack([points, moves.scattered(points[:, :8], moves.switches)])
    return points


def _with_formats(block: Coordinates, pilot: PilotRun, slack: int) -> Coordinates:
    seen = pilot.trace.positions[:, block.part]
    centre, reach = (
        (seen.max() + seen.min()) / 2,
        max(np.ptp(seen) / 2, pilot.tuning.scales[block.part].max()),
    )
    if pilot.target.integer[block.first]:  # It may jump to anywhere within its bounds.
        span = pilot.target.upper[block.first] - pilot.target.lower[block.first] + 1
        reach = max(reach, min(span, _INTEGER_REACH))
    if abs(centre) < 2 * reach:
        centre, reach = 0.0, reach + abs(centre)
    fraction = POSITION_BITS - _POSITION_HEADROOM - slack - math.ceil(math.log2(reach))
    steepest = max(np.abs(pilot.trace.gradients[:, block.part]).max(), 1 / reach)
    gradient_fraction = GRADIENT_BITS - _GRADIENT_HEADROOM - math.ceil(math.log2(steepest))
    return replace(
        block, centre=round(centre * 2.0**fraction), fraction=fraction, gradient_fraction=gradient_fraction
    )
