"""The Poisson deviance with a log link."""

import math
from collections import namedtuple

from reshuffle.linear.losses.base import (
    Loss,
    compute_curvature,
    compute_derivative,
    compute_value,
)
from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.exponentials import MAX_EXPONENT, MAX_STEP_EXPONENT, compute_divergence
from reshuffle.linear.losses.links import LOG
from reshuffle.runtime.vector_math import exp, log


class Poisson(Loss, namedtuple("Poisson", "")):
    """Half the deviance of a count y with mean exp(z). The dual is a mean minus y."""

    name = "poisson"
    link = LOG
    variance_power = 1.0
    target_domain = TargetDomain(0.0)
    attains_zero = False

    def compute_value(self, z: float, y: float) -> float:
        value = compute_divergence(y, exp(min(z, MAX_EXPONENT)), z - log(y))
        return value if z < MAX_EXPONENT else math.inf

    def compute_derivative(self, z: float, y: float) -> float:
        return exp(min(z, MAX_EXPONENT)) - y

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -y, math.inf

    def compute_curvature(self, u: float, y: float) -> float:
        return max(u + y, 0.0)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        return compute_value(self, z, compute_curvature(self, u, y))

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        # With the maximum curvature between u and the derivative, a Newton step always ascends.
        derivative = compute_derivative(self, min(z, MAX_STEP_EXPONENT), y)
        max_curvature = compute_curvature(self, max(u, derivative), y)
        return u + (derivative - u) / (1.0 + squared_norm * max_curvature)

    def estimate_curvature(self, mean_label: float) -> float:
        return mean_label or 1.0
