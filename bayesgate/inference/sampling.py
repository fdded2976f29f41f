"""Sampling a program on any engine. `c/sampling.c` does the work, from the data to the verdict."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bayesgate.errors import UserError
from bayesgate.fixed.dataflow import Array
from bayesgate.inference import records
from bayesgate.inference.callbacks import Callbacks
from bayesgate.inference.constants import MAX_LOST, MAX_VALUES, MIN_DRAWS
from bayesgate.inference.diagnostics import Summary
from bayesgate.inference.engine import MAX_CHAINS, Engine
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.program import Program
from bayesgate.inference.refusals import Status, complaint
from bayesgate.inference.session import Session, reserve, view

# Memory that a run has touched is quicker to use again, and so much of it is kept for the next.
_KEPT_BYTES = 1 << 24
_HUGE_PAGE = 1 << 21


@dataclass(frozen=True)
class Settings:
    """How to sample. What is left as None is chosen to suit the engine and the posterior.

    Attributes:
        ess: The effective sample size that every parameter must reach.
        warmup: The steps that each chain discards once the proposal is fitted.
        draws: The draws to keep in each chain, however well they have converged.
        thin: The steps from one kept draw to the next.
        warm: Begin from what the runner's last run found, which is quicker if the posterior has hardly
            changed.
        watch: While a run goes on, it is told the least effective sample size so far and the seconds left.
    """

    seed: int = 0
    ess: int = 4000
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None
    warm: bool = False
    watch: Callable[[float, float], None] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        limits = {
            "seed": (0, 2**64 - 1),
            "ess": (1, MAX_VALUES // 8),
            "chains": (1, MAX_CHAINS),
            "warmup": (0, 2**30),
            "draws": (MIN_DRAWS, MAX_VALUES),
            "thin": (1, 2**16 - 1),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UserError(f"--{name} must be between {low:,} and {high:,}, not {value:,}")


class Runner:
    """A program on an engine, ready for one set of data after another. One thread may use it at a time.

    Attributes:
        patience: The share of the engine's patience that a run may use.
    """

    def __init__(self, engine: Engine, program: Program, session: Session | None = None) -> None:
        self.program, self._session = program, session or Session(program)
        self._engine, self._callbacks, self.patience = engine, Callbacks(program.graph, engine), 1.0

    def sample(self, data: Mapping[str, Any] | None = None, settings: Settings | None = None) -> Posterior:
        """The posterior, given `data` in place of the program's own where they share a name."""
        began, settings = time.perf_counter(), settings or Settings()
        session, callbacks = self._session, self._callbacks
        callbacks.seconds, callbacks.error, callbacks.pending = 0.0, None, {}
        callbacks.engine.patience = self.patience * self._engine.patience
        chosen = {
            name: value for name, value in vars(settings).items() if isinstance(value, int | np.integer)
        }
        callbacks.before_run = partial(self._tell, settings.watch, began) if settings.watch else None
        given = records.structure("bg_settings")(**{"warmup": -1, **chosen})
        arrays = session.arrays(data)
        with callbacks.signals_deferred():
            status = session.call("bg_sample", ctypes.byref(callbacks.engine), arrays, ctypes.byref(given))
        try:
            if callbacks.error:
                raise callbacks.error
            if status not in (Status.CONVERGED, Status.UNFINISHED):
                raise session.error(status)
            return self._posterior(began)
        finally:
            if 8 * len(session.names) * session.report.stride > _KEPT_BYTES:
                session.shrink(_KEPT_BYTES)

    def _tell(self, watch: Callable[[float, float], None], began: float, more: int) -> None:
        """Before the engine adds `more` draws to each chain. Any that it has have been judged."""
        report = self._session.report
        if had := report.draws - more:
            least = np.nanmin([found.ess for found in self._session.summaries], initial=np.inf)
            watch(
                least,
                (time.perf_counter() - began) * more * report.thin * report.chains / max(report.steps, had),
            )

    def _posterior(self, began: float) -> Posterior:
        session, report, model = self._session, self._session.report, self.program.model
        values = view(report.values, len(session.names), report.draws, report.chains)
        places = {name: number for number, name in enumerate(session.names)}
        shown = [*(p.stands_for or p.name for p in model.parameters), *(name for name, *_ in model.derived)]
        integers = {parameter.name for parameter in model.parameters if parameter.integer}
        draws = dict.fromkeys(shown, values[0])
        for name, room in zip(draws, _room(len(draws), *values.shape[1:]), strict=True):
            draws[name] = (room.view(np.int64) if name in integers else room).T
            draws[name].T[:] = values[places[name]]
        warnings = [
            complaint(name, found)
            for name, found in zip(session.names, session.summaries, strict=True)
            if found.failings
        ]
        if report.cut_off > MAX_LOST:
            warnings.append(
                "the tails are too heavy for means and sds to be trusted, though the quantiles can be"
            )
        return Posterior(
            draws,
            {name: Summary.of(session.summaries[places[name]]) for name in draws},
            tuple(warnings),
            report.thin,
            report.steps,
            time.perf_counter() - began,
            self._callbacks.seconds,
            report.overflows,
            report.modes,
        )


def _room(*shape: int) -> Array:
    size = math.prod(shape)
    if 8 * size < _HUGE_PAGE // 8:
        return np.empty(shape)
    return np.frombuffer(reserve(8 * size + -8 * size % _HUGE_PAGE), np.float64, size).reshape(shape)


def sample(
    engine: Engine, program: Program, data: Mapping[str, Any] | None = None, settings: Settings | None = None
) -> Posterior:
    """The posterior of `program`, given `data` in place of its own where they share a name."""
    return Runner(engine, program).sample(data, settings)
