"""Compiling a program: choosing formats, proving them against the model, and mending them if they fail."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.fixed.evaluator import Evaluator
from bayesgate.inference.constants import MAX_ERROR, MAX_LOST, MAX_STEP, Terrain
from bayesgate.inference.model import Target
from bayesgate.inference.program import Program, has_own_data
from bayesgate.inference.refusals import FormatError, Status
from bayesgate.inference.session import Pilot, Session
from bayesgate.inference.step import COORDINATE_BITS, WEIGHT_FRACTION
from bayesgate.program.frontend.interpreter import Elaboration
from bayesgate.program.frontend.source import Source
from bayesgate.program.passes.formats import choose, measure
from bayesgate.program.passes.metropolis import lower_step
from bayesgate.program.passes.modelling import Analysis, analyse
from bayesgate.program.passes.proposal_map import lay_out, regions_for
from bayesgate.program.passes.synthetic_data import synthetic_posteriors

MAX_SLACK = 3

_GOOD_FIT = 0.4
_WORTH_CHANGING = 1.4


@dataclass(frozen=True)
class Precision:
    """How well the formats suit one posterior.

    Attributes:
        error: The standard deviation of the error in the log density, in nats.
        step: The coarsest resolution of a real parameter, in its standard deviations.
        lost: The share of the mass, or of any parameter's variance, in states that the graph refuses.
    """

    error: float
    step: float
    lost: float

    @property
    def strain(self) -> float:
        """Above 1, the formats will not do."""
        return max(self.error / MAX_ERROR, self.step / MAX_STEP, self.lost / MAX_LOST)


@dataclass(frozen=True)
class Compilation:
    """A program, with how it came about. `pilot` and `precision` are those of its own data, if it has any."""

    program: Program
    analysis: Analysis
    slack: int
    session: Session = field(repr=False)
    pilot: Pilot | None = None
    precision: Precision | None = None

    @property
    def misfit(self) -> float:
        """How far the first proposal is from the posterior: the mean gap in log weight of their draws."""
        return float(np.minimum(self._gaps, 50).mean())

    @property
    def memory(self) -> float:
        """The steps for an effective draw, going by how long a chain stays at each state."""
        leaving = np.exp(-np.maximum(self._gaps, 0)).mean(axis=1)
        return float(np.mean(2 / np.maximum(leaving, 1e-3) - 1))

    @cached_property
    def _gaps(self) -> Array:
        """In nats, from some of the pilot's states, one to a row, down to some fresh proposals."""
        if self.pilot is None:
            return np.zeros((1, 1))
        graph, session, rng = self.program.graph, self.session, np.random.default_rng(0)
        session.fit(None, self.pilot)
        located = session.locate(rng.choice(self.pilot.states, 256, p=self.pilot.weights))
        points = np.vstack([located, rng.integers(1 << COORDINATE_BITS, size=located.shape)])
        known = {position: points[:, j] for position, j in graph.coordinates.items()}
        weights, faults = Evaluator(graph, session.words(), [graph.weight, graph.faults], known)(
            known, len(points)
        )
        own, proposed = (
            part[ok == 0] for part, ok in zip(np.split(weights, 2), np.split(faults, 2), strict=True)
        )
        gaps = (own[:, None] - proposed) / 2**WEIGHT_FRACTION
        return gaps if gaps.size else np.full((1, 1), 50.0)


def compile_program(source: Source, data: Mapping[str, Any] | None = None, *, slack: int = 0) -> Compilation:
    """Compile for `data`, which replace the program's own, and for any others within its declared bounds.

    A hierarchical prior with little data makes a funnel, which no proposal fits. Where the fit is poor, the
    program is also compiled with standard scores in place of such parameters, and the better one is kept.

    Args:
        slack: How many steps wider than usual, in range and in precision, formats are to be at the least.
    """
    written = Elaboration(source, data or {})
    outcomes: list[Compilation | UserError] = []
    for standardised in ((), written.hierarchical) if written.hierarchical else ((),):
        try:
            outcomes.append(
                _compile(Elaboration(source, data or {}, standardised) if standardised else written, slack)
            )
        except UserError as error:
            outcomes.append(error)
        first = outcomes[0]
        if written.hierarchical and isinstance(first, Compilation) and first.misfit < _GOOD_FIT:
            break
    compiled = [outcome for outcome in outcomes if isinstance(outcome, Compilation)]
    if isinstance(first, UserError) and not compiled:
        raise first
    if len(compiled) > 1 and (
        _WORTH_CHANGING * compiled[1].misfit < compiled[0].misfit or _is_in_neck(*compiled)
    ):
        return compiled[1]
    return compiled[0]


def _is_in_neck(centred: Compilation, other: Compilation) -> bool:
    """Whether the search of the centred form slid down its funnel, where a proposal fits all too well."""
    if not (centred.pilot and other.pilot):
        return False
    pairs = zip(centred.program.model.parameters, other.program.model.parameters, strict=True)
    shared = np.array([own.name == same.name for own, same in pairs])
    return bool((shared & (centred.pilot.sds < other.pilot.sds / 30)).any())


def _compile(elaboration: Elaboration, slack: int) -> Compilation:
    analysis, name = analyse(elaboration), elaboration.source.name
    model = analysis.model
    searcher = Session(model)
    pilot = searcher.search() if has_own_data(model) else None
    synthetic = list(synthetic_posteriors(model, searcher))
    own = measure(analysis, Target(model), pilot) if pilot else None
    others = [measure(analysis, Target(model, data), each) for data, each in synthetic]
    if not own and not others:
        raise UserError(f"{name} has no posterior for values picked within its bounds. Give it --data")
    # Made-up data conflict with any prior, so their modes count only where the program's form invites many.
    pilots = [each for _, each in synthetic if searcher.terrain is Terrain.RUGGED] + (
        [pilot] if pilot else []
    )
    regions = regions_for(model, pilots)

    attempts: list[tuple[float, Compilation]] = []
    for room in range(slack, MAX_SLACK + 1):
        formats = choose(analysis, own, others, room)
        layout = lay_out(analysis, formats, [own, *others] if own else others, room, regions)
        try:
            program = Program(name, model, lower_step(analysis, formats, layout), layout)
        except OverflowError:
            continue
        session = Session(program)
        if not pilot:
            return Compilation(program, analysis, room, session)
        session.fit(None, pilot)
        report = session.measure_precision()
        found = Precision(report.rounding_error, report.coarsest_step, report.cut_off)
        attempts.append((found.strain, Compilation(program, analysis, room, session, pilot, found)))
        if found.strain < 1 / 3:
            break
    if not attempts:
        raise FormatError(
            f"{name} has values that no format of 63 bits holds.", "Centre and scale them", True
        )
    best = min(attempts, key=lambda attempt: attempt[0])[1]
    # A tail that is cut off is for each run to judge, since a fixed number of draws can do without it.
    if best.precision and (best.precision.error > MAX_ERROR or best.precision.step > MAX_STEP):
        error = best.session.error(Status.TOO_COARSE)
        assert isinstance(error, FormatError)
        raise error.final()
    return best
