"""What a faulty sensor would send, made from good inputs, to see how much of it a network refuses.

These are only for judging. No network is trained on them, and no threshold is set by them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bayesgate.host.predictions import Predictions

COUNT = 120


def inputs_like(good: NDArray, count: int = COUNT) -> dict[str, NDArray]:
    """Broken inputs of each kind, in the shape and type of the good ones.

    | Kind | Each input is |
    |---|---|
    | noise | Gaussian, with the mean and sd of each channel, or of each feature of a table |
    | blank | All zero, or for images and signals also all at the data's mean or at their highest value |
    | frozen | A good image or signal with one channel stuck at its first value |
    | dead | A good image or signal with one channel at zero |
    """
    rng = np.random.default_rng(0)
    chosen = good[rng.integers(len(good), size=count)]
    values = good[:: max(1, good.size >> 22)].reshape(-1, good.shape[-1]).astype(np.float64)
    mean = values.mean(axis=0)
    kinds = {"noise": rng.normal(mean, values.std(axis=0), chosen.shape), "blank": np.zeros(chosen.shape)}
    if good.ndim > 2:
        kinds["blank"][1::3], kinds["blank"][2::3] = mean, values.max(axis=0)
        across = (count, *[1] * (good.ndim - 2), -1)
        hit = np.eye(good.shape[-1], dtype=bool)[np.arange(count) % good.shape[-1]].reshape(across)
        first = chosen.reshape(count, -1, good.shape[-1])[:, 0].reshape(across)
        kinds |= {"frozen": np.where(hit, first, chosen), "dead": np.where(hit, 0, chosen)}
    if good.dtype == np.uint8:
        return {kind: np.clip(np.rint(made), 0, 255).astype(np.uint8) for kind, made in kinds.items()}
    return kinds


def refused(predict: Callable[[NDArray], Predictions], good: NDArray, count: int = COUNT) -> dict[str, float]:
    """The share of each kind on which `predict` abstains. Large inputs are tried in smaller numbers."""
    count = min(count, max(12, (1 << 22) // good[0].size))
    return {kind: float(predict(made).abstain.mean()) for kind, made in inputs_like(good, count).items()}
