"""The monitor: a small branch beside a network's last layer that measures how novel each input is.

    features -> projection -> prototypes -> the angle to the nearest --+
                         +--> squared length -> too quiet or too loud --+-> novelty
    input -> change from row to row, for each channel -> broken? -------+

It takes only sums of products, one maximum and two logarithms, so a core can keep up with it.
`prototypes.fit_monitor` makes one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bayesgate.errors import UserError
from bayesgate.host.predictions import UNKNOWABLE
from bayesgate.network.layers import Dense, Floats, Shape

LEAST_SINE = 1 / 512
"""Added to the angle's squared sine. Rounding the prototypes to 8 bits blurs anything smaller."""


def activity(inputs: NDArray, apart: int = 1) -> Floats:
    """For each image or signal and each channel, the summed size of its changes along the first axis."""
    rows: NDArray[np.number] = inputs.astype(np.int16 if inputs.dtype == np.uint8 else np.float64)
    changes = np.abs(rows[:, apart:] - rows[:, :-apart]).reshape(len(rows), -1, rows.shape[-1])
    return changes.sum(axis=1, dtype=np.float64)


def can_check_form(shape: Shape, dtype: DTypeLike) -> bool:
    """Only images of bytes, with rows enough for `is_formless` to mean something."""
    return len(shape) == 3 and shape[0] >= 8 and np.dtype(dtype) == np.uint8


def is_formless(inputs: NDArray) -> NDArray[np.bool_]:
    """For each channel, whether it changes nearly as much over one row as over two, as any noise does."""
    return 8 * activity(inputs) > 7 * activity(inputs, 2)


def is_broken(inputs: NDArray, limits: NDArray) -> NDArray[np.bool_]:
    """By limits like a `Monitor`'s `activity`."""
    found = activity(inputs)
    broken = (found < limits[0]) | (found > limits[1])
    return (broken | is_formless(inputs) & (limits[2] > 0) if len(limits) > 2 else broken).any(axis=1)


@dataclass(frozen=True, eq=False)
class Monitor:
    """What was usual in the training data. Its layers have no variance, and lie on their grids already.

    Attributes:
        layer: The layer whose means, flattened, are the features. It may be `model.INPUT`.
        projection: From the features to a short vector, in which each class is roughly round.
        prototypes: Each column of its weights is a usual direction of that vector, of length 1.
        usual: The lowest and highest usual level, which is log2 of the vector's squared length.
        slopes: The novelty for each unit of level below that range, and above it.
        activity: The least and the most `activity` of each channel, of shape (2, channels), in the user's
            units. An input outside them is broken: blank, frozen, or rougher than any in training. A
            third row, if there is one, has 1 for each channel that is also broken if it `is_formless`.
    """

    layer: int
    projection: Dense
    prototypes: Dense
    usual: tuple[float, float]
    slopes: tuple[float, float]
    activity: Floats | None = None

    def check(self, features: Shape, source: Shape) -> None:
        """Refuse a monitor that does not fit features and inputs of these shapes."""
        self.prototypes.output_shape(self.projection.output_shape((math.prod(features),)))
        if self.projection.random or self.prototypes.random:
            raise UserError("The monitor's layers have no variance")
        if not all(abs(number) < 1e6 for number in (*self.usual, *self.slopes)) or min(self.slopes) < 0:
            raise UserError("The monitor's levels must be finite, and its slopes not negative")
        limits = self.activity
        if limits is not None and not (
            len(source) > 1
            and limits.shape in ((2, source[-1]), (3, source[-1]))
            and np.isfinite(limits).all()
        ):
            raise UserError(f"The monitor's limits of activity do not fit an input of shape {source}")

    def angle_and_level(self, features: Floats) -> tuple[Floats, Floats]:
        """log2 of the squared sine of the angle to the nearest prototype, and the level."""
        vectors = features @ self.projection.weight_mean.astype(np.float64) + self.projection.bias_mean
        power = np.maximum(np.square(vectors).sum(axis=1), 1e-300)
        along = np.maximum((vectors @ self.prototypes.weight_mean).max(axis=1), 0)
        return np.log2(np.maximum(1 - along**2 / power, 0) + LEAST_SINE), np.log2(power)

    def novelty(self, features: Floats, inputs: NDArray) -> Floats:
        """For features of shape (inputs, values), and the inputs as the user supplies them."""
        angle, level = self.angle_and_level(features)
        quiet, loud = np.maximum(self.usual[0] - level, 0), np.maximum(level - self.usual[1], 0)
        novelty = angle + self.slopes[0] * quiet + self.slopes[1] * loud
        if self.activity is not None:
            novelty[is_broken(inputs, self.activity)] = UNKNOWABLE
        return np.where(np.isfinite(novelty), novelty, UNKNOWABLE)
