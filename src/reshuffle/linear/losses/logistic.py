"""The logistic loss for two classes."""

import math
from collections import namedtuple

from reshuffle.linear.losses.base import (
    Loss,
    compute_curvature,
    compute_derivative,
    compute_value,
    get_classification_bounds,
)
from reshuffle.linear.losses.links import LOGIT
from reshuffle.linear.losses.multinomial import Multinomial
from reshuffle.runtime.vector_math import exp, log, log1p

_MAX_MEAN_LABEL = 1 - 1e-15  # keeps the null intercept finite if a class has negligible weight


class Logistic(Loss, namedtuple("Logistic", "")):
    """log(1 + exp(-y z)). The dual is -y times a probability."""

    name = "logistic"
    link = LOGIT
    is_classification = True
    multiclass_loss = Multinomial()
    attains_zero = False

    def compute_value(self, z: float, y: float) -> float:
        return max(-y * z, 0.0) + log1p(exp(-abs(z)))

    def compute_derivative(self, z: float, y: float) -> float:
        odds = exp(-abs(z))
        return -y * (odds if y * z > 0.0 else 1.0) / (1.0 + odds)

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return get_classification_bounds(y, 1.0)

    def compute_curvature(self, u: float, y: float) -> float:
        return abs(u) * (1.0 - abs(u))

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        p = abs(u)
        return compute_value(self, z, y) + p * log(p) + (1.0 - p) * log1p(-p) - u * z

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        # With the maximum curvature between u and the derivative, a Newton step always ascends.
        derivative = compute_derivative(self, z, y)
        p, q = abs(u), abs(derivative)
        max_curvature = compute_curvature(self, max(min(p, q), min(max(p, q), 0.5)), y)
        return u + (derivative - u) / (1.0 + squared_norm * max_curvature)

    def get_smoothness(self) -> float:
        return 0.25

    def compute_null_intercept(self, mean_label: float) -> float:
        return 2 * math.atanh(min(max(mean_label, -_MAX_MEAN_LABEL), _MAX_MEAN_LABEL))
