"""The base class of the piecewise quadratic losses, such as squared, Huber and the hinges."""

import math

import numpy as np

from reshuffle.linear.losses.base import (
    TARGET_ROUNDING_ERROR,
    Loss,
    clip_dual,
    compute_derivative,
    get_dual_bounds,
)
from reshuffle.runtime.arrays import Floats

MIN_DIVISOR = 1e-200
"""Replaces a branch on smoothing == 0."""


class Clipped(Loss):
    """A loss whose derivative is (z - y) / smoothing, clipped to its dual bounds.

    A subclass has a field `smoothing` and defines only `get_dual_bounds`.
    """

    smoothing: float

    def compute_derivative(self, z: float, y: float) -> float:
        return clip_dual(self, (z - y) / (self.smoothing + MIN_DIVISOR), y)

    def compute_value(self, z: float, y: float) -> float:
        u = compute_derivative(self, z, y)
        return u * (z - y - 0.5 * self.smoothing * u)

    def compute_curvature(self, u: float, y: float) -> float:
        lower, upper = get_dual_bounds(self, y)
        # The curvature is undefined at a nondifferentiable point; 1 marks the rows that are there.
        return ((lower < u) & (u < upper)) / (self.smoothing if self.smoothing else 1.0)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        derivative = compute_derivative(self, z, y)
        return (derivative - u) * (z - y - 0.5 * self.smoothing * (derivative + u))

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        step = (z - y - self.smoothing * u) / (self.smoothing + squared_norm + MIN_DIVISOR)
        return clip_dual(self, u + step, y)

    def get_smoothness(self) -> float:
        return 1 / self.smoothing if self.smoothing else math.inf

    def compute_rounding_error(self, y: Floats) -> Floats:
        if self.smoothing:
            return super().compute_rounding_error(y)
        return TARGET_ROUNDING_ERROR * np.abs(y)

    def get_insensitivity(self) -> float:
        """Return the largest residual of either sign at which a regression loss is 0."""
        return 0.0


def has_flat_pieces(loss: Loss) -> bool:
    """Return whether the curvature of `loss` is zero on some interval."""
    return isinstance(loss, Clipped) and not loss.is_quadratic
