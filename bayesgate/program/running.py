"""Sampling a program on the CPU, where formats that turn out too tight can be widened at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bayesgate.errors import UserError
from bayesgate.inference.constants import Terrain
from bayesgate.inference.engine import Engine
from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
from bayesgate.inference.other_modes import ModesError
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.refusals import FormatError, UnsuitedError
from bayesgate.inference.sampling import Runner, Settings
from bayesgate.inference.step import StepGraph
from bayesgate.program.c.engine import Native
from bayesgate.program.c.sweeps import NativeSweeps
from bayesgate.program.cache import PATIENCE_WITH_OTHER_DATA
from bayesgate.program.compiler import MAX_SLACK, Compilation
from bayesgate.program.frontend.source import Source
from bayesgate.program.kernels import (
    AnyCompilation,
    compile_best,
    compile_fitted,
    strayed,
    trusts_search,
    widened,
)

EngineMaker = Callable[[StepGraph, int | None], Engine]


class OnCpu:
    """A program that is compiled for some data, and again only for those that it turns out not to suit.

    Attributes:
        compilation: That for `data`, whose formats are widened if a run finds them too tight.
    """

    def __init__(
        self, source: Source, data: Mapping[str, Any] | None = None, engine: EngineMaker = Native
    ) -> None:
        self._source, self._data, self._engine = source, dict(data or {}), engine
        self.compilation: AnyCompilation = compile_best(source, data)
        self._runners: dict[int | None, Runner | HamiltonianRunner] = {}
        self._later: OnCpu | None = None
        self._lock = threading.Lock()

    def sample(
        self,
        data: Mapping[str, Any] | None = None,
        settings: Settings | None = None,
        threads: int | None = None,
    ) -> Posterior:
        """The posterior, given `data` in place of the first ones where they share a name."""
        with self._lock:
            if not data:
                return self._sample_own(settings, threads)
            data = self._data | dict(data)
            for compiled in filter(None, (self._later, self)):
                with suppress(UserError):  # A fault of the data is found again by compiling for them.
                    began = time.perf_counter()
                    found = compiled._checked(data, settings, threads, PATIENCE_WITH_OTHER_DATA)
                    return replace(found, seconds=time.perf_counter() - began)
            later = OnCpu(self._source, data, self._engine)
            posterior, self._later = later._sample_own(settings, threads), later
            return posterior

    def _checked(
        self,
        data: Mapping[str, Any] | None,
        settings: Settings | None,
        threads: int | None,
        patience: float = 1,
    ) -> Posterior:
        """The fitted proposal takes over from the gradient kernel where that meets several modes."""
        if isinstance(compilation := self.compilation, Compilation):
            return self.runner(threads, patience).sample(data, settings)
        fitted = compilation.fitted
        try:
            if not (fitted and self.needs_search):
                return self.runner(threads, patience).sample(data, settings)
            pilot = fitted.session.search(data) if data or not fitted.pilot else fitted.pilot
            if pilot.modes == 1:
                found = self.runner(threads, patience).sample(data, settings)
                if not strayed(found, pilot, fitted.program.model):
                    return found
        except UnsuitedError as error:  # Chains in two modes never agree, and are refused.
            if isinstance(error, FormatError) and compilation.slack < MAX_SLACK:
                raise
            if isinstance(error, ModesError) or any(p.integer for p in compilation.program.model.parameters):
                fitted = compile_fitted(compilation, self._source, self._data)
            if not fitted:
                raise
        self.compilation, self._runners = fitted, {}
        return self.runner(threads, patience).sample(data, settings)

    @property
    def needs_search(self) -> bool:
        """Whether the gradient kernel samples a program whose narrow modes only a whole search would find."""
        fitted = None if isinstance(self.compilation, Compilation) else self.compilation.fitted
        return fitted is not None and fitted.session.terrain is Terrain.RUGGED and trusts_search(fitted)

    def _sample_own(self, settings: Settings | None, threads: int | None) -> Posterior:
        while True:
            try:
                return self._checked(None, settings, threads)
            except UnsuitedError as error:
                if self.compilation.slack >= MAX_SLACK or not isinstance(error, FormatError):
                    raise error.final() from None
                self.compilation, self._runners = widened(self.compilation, self._source, self._data), {}

    def runner(self, threads: int | None, patience: float = 1) -> Runner | HamiltonianRunner:
        """The first call compiles the C."""
        compilation = self.compilation
        if threads not in self._runners and isinstance(compilation, Compilation):
            engine = self._engine(compilation.program.graph, threads)
            self._runners = {threads: Runner(engine, compilation.program, compilation.session)}
        elif threads not in self._runners and not isinstance(compilation, Compilation):
            sweeps = NativeSweeps(compilation.program.kernel, threads)
            self._runners = {threads: HamiltonianRunner(sweeps, compilation.program)}
        runner = self._runners[threads]
        runner.patience = patience
        return runner


def run(
    source: Source,
    data: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    threads: int | None = None,
    engine: EngineMaker = Native,
) -> Posterior:
    return OnCpu(source, data, engine).sample(None, settings, threads)
