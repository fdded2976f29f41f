"""Warm-up for Hamiltonian Monte Carlo: fitting the metric and the step.

It goes in windows, and serves both the compiler's pilot run in floating point and the integer kernel.

- The *metric* is a scale for each coordinate: the root of its sd over its gradient's, which is exact for
  independent Gaussians after a few draws (Seyboldt's choice for nutpie).
- The *step* is steered towards a share of accepted trajectories.
- All chains take trajectories of one jittered length, so that they keep in step (Hoffman, Radul and Sountsov,
  AISTATS 2021). The pilot run chooses that length.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from bayesgate.fixed.dataflow import Array

PERIOD = 16
"""The iterations after which the lengths of trajectories repeat."""
MAX_LENGTH = 1023
DIVERGENCE = 1000
"""A trajectory whose energy rises by so many nats has diverged, as Stan has it."""
MAX_DIVERGENT = 0.01
"""The share of trajectories that may diverge. More would leave a part of the posterior unvisited."""

# Shares of the longest trajectory, in an order in which any few in a row are well spread.
_JITTER = 1 - 0.6 * np.array([int(f"{number:04b}"[::-1], 2) for number in range(PERIOD)]) / PERIOD
_BATCH = 4
_STUCK = 0.05


@dataclass(frozen=True, eq=False)
class Tuning:
    """Attributes:
    scales: The metric.
    step: Of the leapfrog, in units of the scales.
    duration: Of the longest trajectory, likewise.
    acceptance: The share of accepted trajectories to aim for.
    memory: The iterations that the slowest coordinates took for an effective draw, in the pilot run.
    """

    scales: Array
    step: float
    duration: float
    acceptance: float = 0.8
    memory: float = 1.0

    def lengths(self, most: int = MAX_LENGTH) -> Array:
        return np.ceil(_JITTER * min(self.duration / self.step, most)).astype(np.int64)


class Trace(NamedTuple):
    """Some iterations. Positions and gradients are (iterations, dimensions, chains), in free coordinates."""

    positions: Array
    gradients: Array
    log_densities: Array
    acceptances: Array
    lengths: Array


class Dynamics(Protocol):
    def place(self, free: Array) -> None:
        """Put the chains at points of shape (dimensions, chains). Points are used again if they run out."""

    def advance(self, steps: Array, lengths: Array, iterations: int) -> Trace:
        """Go on with these steps, one for each coordinate. Iteration t takes `lengths[t % PERIOD]`."""


def adapt(
    dynamics: Dynamics, tuning: Tuning, iterations: int, most: int = MAX_LENGTH
) -> tuple[Tuning, Trace]:
    """One window, with trajectories of at `most` so many steps. Returns what suits it, and what it saw."""
    traces = []
    for batch in range(iterations // _BATCH):
        traces.append(dynamics.advance(tuning.step * tuning.scales, tuning.lengths(most), _BATCH))
        # Refusals grow about as the square of the step. The ratio is softened, since few of them are seen.
        refused, allowed = 1 - traces[-1].acceptances.mean(), 1 - tuning.acceptance
        ratio = 1.5 * allowed / (refused + allowed / 2)
        tuning = replace(tuning, step=tuning.step * ratio ** (0.7 / (1 + batch / 2) if refused < 0.9 else 1))
    trace = Trace(*map(np.concatenate, zip(*traces, strict=True)))

    moving = trace.acceptances[len(trace.lengths) // 2 :].mean(axis=0) > _STUCK
    if not moving.any():
        return tuning, trace
    if not moving.all():
        last = trace.positions[-1]
        dynamics.place(np.where(moving, last, last[:, np.resize(np.flatnonzero(moving), len(moving))]))
        trace = Trace._make([*(part[..., moving] for part in trace[:-1]), trace.lengths])
    return replace(tuning, scales=_scales(trace, tuning.scales)), trace


def with_more_care(tuning: Tuning) -> Tuning:
    """Aim for smaller steps, which follow a posterior into narrower places."""
    acceptance = min(0.98, (1 + tuning.acceptance) / 2)
    return replace(
        tuning,
        acceptance=acceptance,
        step=tuning.step * math.sqrt((1 - acceptance) / (1 - tuning.acceptance)),
    )


def is_climbing(trace: Trace) -> bool:
    """Whether the log density still drifts, by more than it varies about one chain's level."""
    early, late = np.array_split(trace.log_densities, 2)
    return bool(
        np.abs(np.median(late, axis=0) - np.median(early, axis=0)).mean() > 2 * np.median(late.std(axis=0))
    )


def _scales(trace: Trace, old: Array) -> Array:
    later = slice(len(trace.lengths) // 4, None)
    spreads = [part[later].std(axis=(0, 2)) for part in (trace.positions, trace.gradients)]
    with np.errstate(all="ignore"):
        # No slope at all, as under a flat prior between conditions, leaves the positions' own spread.
        new = np.where(spreads[1] > 0, np.sqrt(spreads[0] / spreads[1]), spreads[0])
    return np.where(np.isfinite(new) & (new > 0), new, old)
