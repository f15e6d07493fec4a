"""Safeguards against overflow and cancellation, for the losses with a log link."""

from reshuffle.runtime.jit import inlined

MAX_EXPONENT = 700.0
"""`vector_math.exp` is valid up to 709."""
MAX_STEP_EXPONENT = 200.0
"""In a dual step, where the exponential is multiplied by a squared norm and must stay finite."""
SERIES_LIMIT = 1 / 32
"""Below this |t|, six terms of exp(t) - 1 - t have a relative error of 5e-14."""


@inlined
def sum_exp_remainder(t: float) -> float:
    """Return exp(t) - 1 - t by its Taylor series, for |t| below `SERIES_LIMIT`."""
    tail = 1 / 120 + t * (1 / 720 + t * (1 / 5040))
    return t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * tail)))


@inlined
def compute_divergence(p: float, q: float, log_ratio: float) -> float:
    """Return the Kullback-Leibler divergence p log(p / q) - p + q. `log_ratio` is log(q / p)."""
    # Where q is near p, the closed form cancels and can become negative.
    if abs(log_ratio) < SERIES_LIMIT:
        return p * sum_exp_remainder(log_ratio)
    return q - p - p * log_ratio
