"""The Tweedie deviance with a log link (Jorgensen, 1987, "Exponential dispersion models").

With a = 2 - power and b = power - 1, the loss is A / a + B / b plus a constant, where A = exp(a z)
and B = y exp(-b z). Its derivative is A - B, and A^b B^a = y^a at every z.

The conjugate has no closed form. For any split of a dual into A' - B', the two terms' Fenchel-Young
gaps sum to an upper bound on the loss's gap, which is attained if A'^b B'^a = y^a. The gap is
therefore valid even where the iteration that finds this split has not converged.
"""

import math
from collections import namedtuple
from numbers import Real
from typing import Any

from reshuffle.linear.losses.base import Loss, compute_derivative
from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.exponentials import MAX_EXPONENT, MAX_STEP_EXPONENT, compute_divergence
from reshuffle.linear.losses.gamma import Gamma
from reshuffle.linear.losses.links import LOG
from reshuffle.linear.losses.poisson import Poisson
from reshuffle.linear.losses.squared import Squared
from reshuffle.runtime.jit import inlined
from reshuffle.runtime.vector_math import exp, log, log1p

_SPECIAL_CASES: dict[Any, Loss] = {0: Squared(), 1: Poisson(), 2: Gamma()}
_MAX_LOG_TERM = 400.0  # leaves room to multiply a term by y and to divide it by a or b


@inlined
def _compute_terms(power: float, z: float, y: float) -> tuple[float, float]:
    """Return A and B."""
    a, b = 2.0 - power, power - 1.0
    return exp(min(a * z, _MAX_LOG_TERM)), y * exp(min(-b * z, _MAX_LOG_TERM))


@inlined
def _sum_divergences(
    power: float, z: float, y: float, split: tuple[float, float], log_split: tuple[float, float]
) -> float:
    """Return the sum of the two terms' Fenchel-Young gaps, for `split` = (A', B')."""
    a, b = 2.0 - power, power - 1.0
    first, second = _compute_terms(power, z, y)
    first_gap = compute_divergence(split[0], first, a * z - log_split[0]) if split[0] else first
    second_ratio = log(y) - b * z - log_split[1]
    second_gap = compute_divergence(split[1], second, second_ratio) if split[1] else second
    is_overflow = (a * z > _MAX_LOG_TERM) | ((-b * z > _MAX_LOG_TERM) & (y > 0.0))
    return math.inf if is_overflow else first_gap * (1.0 / a) + second_gap * (1.0 / b)


@inlined
def _take_halley_step(log_term: float, log_dual: float, exponent: float, log_mean: float) -> float:
    """Improve log m in the equation m^exponent (m + |u|)^(1 - exponent) = exp(`log_mean`)."""
    difference = log_dual - log_term
    ratio = exp(-abs(difference))
    error = log_term + (1.0 - exponent) * (max(difference, 0.0) + log1p(ratio)) - log_mean
    # Both derivatives are multiplied by the power of 1 + ratio that makes them polynomials.
    slope = exponent + ratio if difference > 0.0 else 1.0 + exponent * ratio
    correction = 0.5 * error * (1.0 - exponent) * ratio
    return log_term - error * slope * (1.0 + ratio) / (slope * slope - correction)


@inlined
def _find_log_smaller_term(power: float, u: float, y: float, start: float) -> float:
    """Return about log(min(A, B)) where the derivative is `u`, iterating from at most `start`."""
    exponent = 2.0 - power if u > 0.0 else power - 1.0
    log_dual, log_mean = log(abs(u)), (2.0 - power) * log(y)
    upper_bound = min(log_mean, log_dual + (log_mean - log_dual) / exponent)
    log_term = _take_halley_step(min(start, upper_bound), log_dual, exponent, log_mean)
    return _take_halley_step(min(log_term, upper_bound), log_dual, exponent, log_mean)


class Tweedie(Loss, namedtuple("Tweedie", "power", defaults=[1.5])):
    """Half the deviance of y >= 0 with mean exp(z) and variance mean^power, for 1 < power < 2."""

    name = "tweedie"
    parameter_names = ("power",)
    link = LOG
    target_domain = TargetDomain(0.0)
    attains_zero = False

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Loss:
        power = parameters["power"]
        if not (isinstance(power, Real) and (power == 0 or 1 <= float(power) <= 2)):
            raise ValueError(
                f"power must be 0, or from 1 to 2, not {power!r}: no Tweedie distribution has a "
                "power between 0 and 1, and the deviance is not convex for the other powers."
            )
        return _SPECIAL_CASES.get(power, cls(float(power)))

    @property
    def variance_power(self) -> float:
        return self.power

    def compute_value(self, z: float, y: float) -> float:
        log_term = (2.0 - self.power) * log(y)
        term = exp(log_term) if y > 0.0 else 0.0
        return _sum_divergences(self.power, z, y, (term, term), (log_term, log_term))

    def compute_derivative(self, z: float, y: float) -> float:
        first, second = _compute_terms(self.power, z, y)
        return first - second

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -math.inf if y > 0.0 else 0.0, math.inf

    def compute_curvature(self, u: float, y: float) -> float:
        smaller_term = exp(_find_log_smaller_term(self.power, u, y, MAX_EXPONENT))
        return max((2.0 - self.power) * u, (1.0 - self.power) * u) + smaller_term * (y > 0.0)

    def compute_fenchel_gap(self, u: float, z: float, y: float) -> float:
        # This start is exact if u is the derivative at z, so the gap vanishes at the optimum.
        start = log(y) - (self.power - 1.0) * z if u > 0.0 else (2.0 - self.power) * z
        log_smaller = _find_log_smaller_term(self.power, u, y, start)
        smaller = exp(log_smaller) if y > 0.0 else 0.0
        larger = smaller + abs(u)
        log_larger = log(larger)
        split = (larger, smaller) if u > 0.0 else (smaller, larger)
        log_split = (log_larger, log_smaller) if u > 0.0 else (log_smaller, log_larger)
        return _sum_divergences(self.power, z, y, split, log_split)

    def compute_dual_step(self, u: float, z: float, y: float, squared_norm: float) -> float:
        # With a bound on the curvature between u and the derivative, a Newton step always ascends.
        a, b = 2.0 - self.power, self.power - 1.0
        derivative = compute_derivative(self, min(max(z, -MAX_STEP_EXPONENT), MAX_STEP_EXPONENT), y)
        max_smaller_term = exp(a * log(y)) if y > 0.0 else 0.0
        max_curvature = max(a * max(u, derivative), -b * min(u, derivative)) + max_smaller_term
        return u + (derivative - u) / (1.0 + squared_norm * max_curvature)

    def estimate_curvature(self, mean_label: float) -> float:
        return mean_label ** (2 - self.power) or 1.0
