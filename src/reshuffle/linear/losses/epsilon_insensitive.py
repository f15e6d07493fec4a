"""The losses of support vector regression.

Ho and Lin (2012), "Large-scale linear support vector regression".
"""

import math
from collections import namedtuple
from typing import Any

from reshuffle.linear.losses.base import Loss, clip_dual, compute_derivative, get_dual_bounds
from reshuffle.linear.losses.clipped import MIN_DIVISOR, Clipped
from reshuffle.runtime.validation import check_number
from reshuffle.runtime.vector_math import soft_threshold


class Insensitive(Clipped):
    """A `Clipped` loss of the residual's excess over the field `epsilon`.

    Its conjugate has the additional term epsilon * |u|.
    """

    epsilon: float
    parameter_names = ("epsilon",)
    penalizes_intercept = True

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Loss:
        return cls()._replace(epsilon=check_number("epsilon", parameters["epsilon"], zero=True))

    def compute_derivative(self, z: float, y: float) -> float:
        excess = soft_threshold(z - y, self.epsilon)
        return clip_dual(self, excess / (self.smoothing + MIN_DIVISOR), y)

    def compute_value(self, z: float, y: float) -> float:
        u = compute_derivative(self, z, y)
        return u * (soft_threshold(z - y, self.epsilon) - 0.5 * self.smoothing * u)

    def compute_curvature(self, u: float, y: float) -> float:
        is_curved = (abs(u) < get_dual_bounds(self, y)[1]) & ((u != 0.0) | (self.epsilon == 0.0))
        return is_curved / (self.smoothing if self.smoothing else 1.0)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        derivative, excess = compute_derivative(self, z, y), soft_threshold(z - y, self.epsilon)
        clipped_residual = min(max(z - y, -self.epsilon), self.epsilon)
        outer_gap = (derivative - u) * (excess - 0.5 * self.smoothing * (derivative + u))
        return outer_gap + abs(u) * (self.epsilon - math.copysign(1.0, u) * clipped_residual)

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        excess = soft_threshold(z - y + squared_norm * u, self.epsilon)
        return clip_dual(self, excess / (self.smoothing + squared_norm + MIN_DIVISOR), y)

    def get_insensitivity(self) -> float:
        return self.epsilon


class EpsilonInsensitive(
    Insensitive, namedtuple("EpsilonInsensitive", "smoothing epsilon", defaults=[0.0, 0.0])
):
    """max(0, |z - y| - epsilon)."""

    name = "epsilon_insensitive"
    is_smooth = False

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -1.0, 1.0


class SquaredEpsilonInsensitive(
    Insensitive, namedtuple("SquaredEpsilonInsensitive", "smoothing epsilon", defaults=[0.5, 0.0])
):
    """max(0, |z - y| - epsilon)^2."""

    name = "squared_epsilon_insensitive"

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -math.inf, math.inf
