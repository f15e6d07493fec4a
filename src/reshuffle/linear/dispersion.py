"""The maximum-likelihood dispersion of the negative binomial distribution, for given means.

Lawless (1987), "Negative binomial and mixed Poisson regression".

The score is a difference of digamma functions that cancels as the dispersion tends to 0. Here the
leading terms of their asymptotic series are subtracted in closed form, so it is accurate at 0 too.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from reshuffle.linear.losses.exponentials import MAX_STEP_EXPONENT
from reshuffle.linear.objective import FENCHEL_GAP_COST, Objective
from reshuffle.matrix.blocks import Block, get_weight
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.vector_math import exp, log

MAX_DISPERSION = 1e12
"""Only counts that are all zero have a likelihood that still increases here."""
_MIN_SERIES_ARGUMENT = 12  # from which the digamma series below has an error of 1e-14
_MAX_LOG_SERIES_ARGUMENT = 2e-3  # below which five terms are as accurate as the closed form
_BRACKET_EXPONENTS = 0.01, 0.5, 1, 2, 4, 8, 16, 32  # a bracket grows by 2 to these powers
_ROOT_TOLERANCE = 1e-12  # relative


class DispersionEstimate(NamedTuple):
    dispersion: float
    gain: float
    """The approximate increase of the mean log-likelihood over the loss's own dispersion."""


@inlined
def _sum_digamma_series(reciprocal: float) -> float:
    w = reciprocal * reciprocal
    return 1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w * (1 / 132 - w * 691 / 32760))))


@inlined
def _compute_digamma_remainder(reciprocal: float) -> float:
    """Return x^2 (log(x) - 1 / (2 x) - digamma(x)), where x = 1 / `reciprocal`."""
    x = 1.0 / max(reciprocal, 1 / _MIN_SERIES_ARGUMENT)
    numerator, denominator = 0.0, 1.0  # of the sum of 1 / (x + k), which shifts the argument
    for k in range(_MIN_SERIES_ARGUMENT):
        numerator, denominator = numerator * (x + k) + denominator, denominator * (x + k)
    shifted = 1.0 / (x + _MIN_SERIES_ARGUMENT)
    remainder = shifted * (0.5 + shifted * _sum_digamma_series(shifted))
    recurrence = x * (x * (remainder + log(x * shifted) + numerator / denominator) - 0.5)
    return recurrence if reciprocal > 1 / _MIN_SERIES_ARGUMENT else _sum_digamma_series(reciprocal)


@kernel
def _sum_scores(dispersion: float, block: Block, start: int, stop: int) -> float:
    """Return the derivative of the weighted log-likelihood in the dispersion."""
    score_sum, zero_remainder = 0.0, _compute_digamma_remainder(dispersion)
    for i in range(np.uint64(start), np.uint64(stop)):
        y, mean = block.labels[i], exp(min(block.linear_predictors[i], MAX_STEP_EXPONENT))
        mean_factor, y_factor = 1.0 / (1.0 + dispersion * mean), 1.0 / (1.0 + dispersion * y)
        residual = (y - mean) * mean_factor
        t = dispersion * residual
        if abs(t) < _MAX_LOG_SERIES_ARGUMENT:
            log_remainder = 1 / 2 - t * (1 / 3 - t * (1 / 4 - t * (1 / 5 - t / 6)))
        else:
            log_remainder = (t - log(mean_factor / y_factor)) / (t * t)
        remainder = y_factor * y_factor * _compute_digamma_remainder(dispersion * y_factor)
        score = residual * residual * log_remainder - y * y_factor / 2 + remainder - zero_remainder
        score_sum += get_weight(block, i) * score
    return score_sum


def estimate_dispersion(objective: Objective) -> DispersionEstimate:
    """Maximise the likelihood at the stored linear predictors, from the loss's own dispersion.

    The result is 0 for counts that are not overdispersed, and at most `MAX_DISPERSION`.
    """
    from scipy.optimize import brentq  # slow to import

    @cache
    def compute_score(dispersion: float) -> float:
        task = partial(_sum_scores, float(dispersion))
        return objective.sum_over_rows(task, 2 * FENCHEL_GAP_COST) / objective.problem.size

    start = objective.loss.dispersion
    initial_score = compute_score(start)
    scale, sign = start or 1 / (objective.mean_label or 1.0), math.copysign(1.0, initial_score)
    limit = MAX_DISPERSION if sign > 0 else 0.0
    candidates = [min(scale * 2 ** (sign * k), MAX_DISPERSION) for k in _BRACKET_EXPONENTS]
    dispersion = start
    for candidate in (*candidates, limit) if start != limit else ():
        if sign * compute_score(candidate) <= 0:
            tolerances = {"xtol": _ROOT_TOLERANCE**2 * scale, "rtol": _ROOT_TOLERANCE}
            dispersion = brentq(compute_score, dispersion, candidate, disp=False, **tolerances)
            break
        dispersion = candidate
    return DispersionEstimate(dispersion, initial_score * (dispersion - start) / 2)
