"""The orthant projection of a step under an L1 term: entries that would change sign stop at zero.

Andrew and Gao (2007), "Scalable training of L1-regularized log-linear models".
"""

import numpy as np

from reshuffle.runtime.arrays import Floats

LENGTH_EXPONENTS = np.linspace(0, 1, 8)
"""The `exponents` of trial lengths from the full step to the first breakpoint."""


def find_breakpoints(
    w: Floats, step: Floats, l1_weights: Floats, exponents: Floats
) -> tuple[Floats, Floats]:
    """Return the length at which each entry of w - length * step is zero, and the trial lengths.

    The trial lengths are the smallest breakpoint raised to `exponents`, which range from 0 to 1.
    If no breakpoint is below 1, the only trial length is 1.
    """
    breakpoints = np.where((l1_weights > 0) & (step * w > 0), w / step, np.inf)
    min_length = min(1.0, breakpoints.min())
    return breakpoints, min_length ** (exponents[:1] if min_length == 1 else exponents)


def project_step(w: Floats, step: Floats, breakpoints: Floats, length: Floats | float) -> Floats:
    """Return length * step, limited so that subtracting it keeps `w` in its orthant.

    If `length` is a column vector, the result has one row per length.
    """
    return np.where(breakpoints <= length, w, length * step)
