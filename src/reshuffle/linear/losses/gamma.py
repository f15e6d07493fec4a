"""The Gamma deviance with a log link."""

import math
from collections import namedtuple

from reshuffle.linear.losses.base import Loss, compute_derivative
from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.exponentials import (
    MAX_EXPONENT,
    MAX_STEP_EXPONENT,
    SERIES_LIMIT,
    sum_exp_remainder,
)
from reshuffle.linear.losses.links import LOG
from reshuffle.runtime.jit import inlined
from reshuffle.runtime.vector_math import exp, log


@inlined
def _compute_exp_remainder(t: float) -> float:
    """Return exp(t) - 1 - t, without cancellation near 0."""
    if abs(t) < SERIES_LIMIT:
        return sum_exp_remainder(t)
    return exp(min(t, MAX_EXPONENT)) - 1.0 - t if t < MAX_EXPONENT else math.inf


class Gamma(Loss, namedtuple("Gamma", "")):
    """Half the deviance of y > 0 with mean exp(z). The dual is 1 minus y over a mean."""

    name = "gamma"
    link = LOG
    variance_power = 2.0
    target_domain = TargetDomain(0.0, includes_lower=False)

    def compute_value(self, z: float, y: float) -> float:
        return _compute_exp_remainder(log(y) - z)

    def compute_derivative(self, z: float, y: float) -> float:
        return 1.0 - exp(min(log(y) - z, MAX_EXPONENT))

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -math.inf, 1.0

    def compute_curvature(self, u: float, y: float) -> float:
        return max(1.0 - u, 0.0)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        ratio, log_ratio = 1.0 - u, log(y) - z
        if ratio <= 0.0:
            return exp(min(log_ratio, MAX_EXPONENT))
        return ratio * _compute_exp_remainder(log_ratio - log(ratio))

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        # With the maximum curvature between u and the derivative, a Newton step always ascends.
        derivative = compute_derivative(self, max(z, log(y) - MAX_STEP_EXPONENT), y)
        return u + (derivative - u) / (1.0 + squared_norm * (1.0 - min(u, derivative)))
