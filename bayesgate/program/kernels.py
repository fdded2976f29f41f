"""Choosing the kernel that samples a program, so that the user need not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.ops import Op
from bayesgate.inference.constants import Terrain
from bayesgate.inference.hamiltonian import HamiltonianProgram
from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
from bayesgate.inference.model import Model
from bayesgate.inference.other_modes import is_apart
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.program import Program, has_own_data
from bayesgate.inference.session import Pilot
from bayesgate.inference.structure import blocks
from bayesgate.program.c.sweeps import NativeSweeps
from bayesgate.program.compiler import Compilation, compile_program
from bayesgate.program.frontend.declarations import MAX_PARAMETERS
from bayesgate.program.frontend.expressions import walk
from bayesgate.program.frontend.interpreter import Elaboration, count_parameters
from bayesgate.program.frontend.source import Source
from bayesgate.program.hamiltonian import HamiltonianCompilation, compile_hamiltonian
from bayesgate.program.passes.modelling import analyse

AnyCompilation = Compilation | HamiltonianCompilation

_MANY = 64
"""Real parameters, past which a fitted proposal is slow to fit and seldom accepted."""
_SEARCHABLE = 40
"""Parameters that depend on each other, up to which the search for modes is cheap."""
_DENSE = 40
"""Operations for each parameter, which only a product with a dense matrix takes."""
_POOR_FIT = 1.5
"""A proposal that misses by so many nats is accepted about one time in three, and far less in long tails."""
_NO_FIT = 10
"""One that misses by so many will not converge."""
_GOOD_MEMORY = 16
"""Steps for an effective draw, which is about what a good trajectory costs in evaluations of the density."""
_POOR_GRADIENT = 100
"""Gradients for each such step, at which the fitted proposal is the better of two poor kernels."""
_CANNOT_FOLD = "A core that folds takes only a posterior with one mode, and has to be built with data."


def compile_best(source: Source, data: Mapping[str, Any] | None = None) -> AnyCompilation:
    """Only the fitted proposal crosses between modes, so it serves wherever there may be several."""
    count = count_parameters(source, data := data or {})
    if count.real and count.real + count.integer > MAX_PARAMETERS:
        return compile_hamiltonian(source, data)
    if count.real > _MANY >= count.integer and not _suits_proposal(source, data):
        return compile_hamiltonian(source, data)
    fitted = compile_program(source, data)
    if count.integer or count.real > _MANY or fitted.pilot is None or fitted.misfit < _POOR_FIT:
        return fitted
    if fitted.pilot.modes > 1 and trusts_search(fitted):
        return fitted
    # A pilot can miss the wide end of a funnel, so its word counts only where the program has none.
    if trusts_search(fitted) and fitted.memory < _GOOD_MEMORY and not Elaboration(source, data).hierarchical:
        return fitted
    try:
        gradient = compile_hamiltonian(source, data)
    except UserError:
        return fitted
    if trusts_search(fitted) and gradient.pilot.cost > _POOR_GRADIENT * fitted.memory:
        return fitted
    return replace(gradient, fitted=fitted)


def trusts_search(fitted: Compilation) -> bool:
    """On a ridge so bent that no proposal fits it, the search stops at bumps, and takes them for modes."""
    return fitted.misfit < _NO_FIT


def compile_fitted(
    compilation: HamiltonianCompilation, source: Source, data: Mapping[str, Any]
) -> Compilation | None:
    """The fitted proposal, to take over where the gradient kernel meets several modes, if it is possible."""
    count = count_parameters(source, data)
    if compilation.fitted or count.real + count.integer > MAX_PARAMETERS:
        return compilation.fitted
    return compile_program(source, data)


def compile_for_core(
    source: Source, data: Mapping[str, Any] | None, check: Callable[[Program], object]
) -> Program | HamiltonianProgram:
    """A fitted proposal takes a step in every cycle, so it serves wherever `check` finds that it fits.

    Otherwise the gradient kernel does, since its core folds, unless the posterior has several modes.
    """
    count = count_parameters(source, data := data or {})
    fitted = compile_best(source, data) if count.real > _MANY else compile_program(source, data)
    if isinstance(fitted, HamiltonianCompilation):
        return fitted.program
    try:
        check(fitted.program)
    except UserError as refusal:
        if not count.real or fitted.pilot is None or fitted.pilot.modes > 1:
            raise UserError(f"{refusal} {_CANNOT_FOLD}") from None
        folded = compile_hamiltonian(source, data).program
        if fitted.session.terrain is Terrain.RUGGED:
            found = HamiltonianRunner(NativeSweeps(folded.kernel, None), folded).sample(None, None)
            if strayed(found, fitted.pilot, fitted.program.model):
                raise UserError(f"{refusal} {_CANNOT_FOLD}") from None
        return folded
    return fitted.program


def strayed(found: Posterior, pilot: Pilot, model: Model) -> bool:
    """Whether the gradient kernel's chains lie apart from the search's states, either way round."""
    for parameter, sought in zip(model.parameters, pilot.states.T, strict=True):
        if parameter.name in found.draws:
            drawn = found.draws[parameter.name][:, -256:].ravel()
            even = np.full(len(drawn), 1 / len(drawn))
            if is_apart(sought, pilot.weights, drawn) or is_apart(drawn, even, sought):
                return True
    return False


def widened(compilation: AnyCompilation, source: Source, data: Mapping[str, Any] | None) -> AnyCompilation:
    """The same kernel, with formats that are one step wider."""
    if isinstance(compilation, HamiltonianCompilation):
        return compilation.widened()
    return compile_program(source, data, slack=compilation.slack + 1)


def _suits_proposal(source: Source, data: Mapping[str, Any]) -> bool:
    """Whether many parameters invite several modes, or are so entwined that they need a full factor."""
    program = Elaboration(source, data)
    terms = walk(factor.log_density for factor in program.factors)
    if any(term.op in (Op.EITHER, Op.FLOOR) and not term.static for term in terms):  # A mixture, or a wave.
        return True
    model = analyse(program).model
    searchable = (block for block in blocks(model) if len(block.members) <= _SEARCHABLE)
    return (
        not has_own_data(model)
        or model.static.count(False) > _DENSE * len(model.parameters)
        or any(block.terrain is not Terrain.CONCAVE for block in searchable)
    )
