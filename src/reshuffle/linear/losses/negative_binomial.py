"""The negative binomial (NB2) deviance with a log link.

It is the binomial deviance of y successes in y + 1 / dispersion trials. The formulas multiply by
the dispersion and never by its reciprocal, so that they reduce to the Poisson deviance at 0.
"""

import math
from collections import namedtuple
from typing import Any

from reshuffle.linear.losses.base import Loss, compute_curvature, compute_derivative
from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.exponentials import MAX_STEP_EXPONENT, compute_divergence
from reshuffle.linear.losses.links import LOG
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import inlined
from reshuffle.runtime.validation import check_number
from reshuffle.runtime.vector_math import exp, log

_MIN_DIVISOR = 1e-200  # replaces a branch on a divisor of 0


@inlined
def _sum_divergences(
    dispersion: float, z: float, y: float, successes: float, failures: float, log_failures: float
) -> float:
    """Return the divergence of two counts from their means. `failures` is times `dispersion`."""
    mean = exp(min(z, MAX_STEP_EXPONENT))
    ratio = (1.0 + dispersion * y) / (1.0 + dispersion * mean)
    log_ratio = log(ratio)
    success_gap = compute_divergence(successes, mean * ratio, z + log_ratio - log(successes))
    failure_gap = compute_divergence(failures, ratio, log_ratio - log_failures)
    gap = success_gap + failure_gap * (1.0 / (dispersion + _MIN_DIVISOR))
    return math.inf if z > MAX_STEP_EXPONENT else gap


class NegativeBinomial(Loss, namedtuple("NegativeBinomial", "dispersion", defaults=[1.0])):
    """Half the deviance of a count y with mean exp(z) and variance mean + dispersion * mean^2."""

    name = "negative_binomial"
    parameter_names = ("dispersion",)
    link = LOG
    target_domain = TargetDomain(0.0)
    attains_zero = False

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Loss:
        return cls(check_number("dispersion", parameters["dispersion"], zero=True))

    def compute_value(self, z: float, y: float) -> float:
        return _sum_divergences(self.dispersion, z, y, y, 1.0, 0.0)

    def compute_derivative(self, z: float, y: float) -> float:
        mean = exp(min(z, MAX_STEP_EXPONENT))
        return (mean - y) / (1.0 + self.dispersion * mean)

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -y, 1.0 / (self.dispersion + _MIN_DIVISOR)

    def compute_curvature(self, u: float, y: float) -> float:
        return max((u + y) * (1.0 - self.dispersion * u), 0.0) / (1.0 + self.dispersion * y)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        failures = max(1.0 - self.dispersion * u, 0.0)
        return _sum_divergences(self.dispersion, z, y, max(y + u, 0.0), failures, log(failures))

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        # With the maximum curvature between u and the derivative, a Newton step always ascends.
        derivative = compute_derivative(self, z, y)
        vertex = 0.5 * (1.0 / (self.dispersion + _MIN_DIVISOR) - y)
        nearest = max(min(u, derivative), min(max(u, derivative), vertex))
        return u + (derivative - u) / (1.0 + squared_norm * compute_curvature(self, nearest, y))

    def estimate_curvature(self, mean_label: float) -> float:
        return mean_label / (1 + self.dispersion * mean_label) or 1.0

    def compute_variance(self, means: Floats) -> Floats:
        return means * (1 + self.dispersion * means)
