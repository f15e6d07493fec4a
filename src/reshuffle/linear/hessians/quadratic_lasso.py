"""Minimize a dense quadratic plus an L1 term: coordinate descent, then a solve on the support.

Friedman, Hastie, Höfling and Tibshirani (2007), "Pathwise coordinate optimization".
"""

import numpy as np

from reshuffle.linear.hessians.cholesky import Cholesky
from reshuffle.linear.penalties.orthant import find_breakpoints, project_step
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.vector_math import soft_threshold

# These limits bound the cost of one Newton step. The next step continues from its result.
_MAX_ROUNDS, _MAX_SUPPORT_SOLVES = 60, 50
_MAX_SIGN_SWEEPS = 5  # per round, to find the signs before the KKT conditions are tested
_SUPPORT_SIZE_PER_SWEEP = 10  # factoring n active columns costs about n / 10 sweeps
_MIN_RELATIVE_VARIANCE = 1e-5  # a column with less, relative to its mean square, is not centered
# Above this dimension, a further Newton step is cheaper than solving to full precision.
_MAX_EXACT_DIMENSION, _INEXACT_TOLERANCE = 300, 3e-3
_LENGTH_EXPONENTS = np.linspace(1, 0, 8)[:, np.newaxis]  # from the first breakpoint to length 1
_CALL_OVERHEAD_COST = 20_000  # matrix elements: sweeping this many is cheaper than a further call
_SUPPORT_JITTER = 1e-13  # relative to the diagonal, since active columns may be collinear
_NO_SCALES = np.empty(0)


@kernel
def _run_coordinate_descent(
    hessian: Floats, l1_weights: Floats, w: Floats, gradient: Floats, max_sweeps: int
) -> int:
    """Update `w` and `gradient` until a sweep changes no sign; return the last sweep's changes.

    An unpenalized last entry, the intercept, follows each update, as if the columns were centered.
    """
    sign_change_count, extra_sweeps, last = 0, _CALL_OVERHEAD_COST // len(w) ** 2, len(w) - 1
    for sweep in range(max_sweeps + extra_sweeps):
        sign_change_count = 0
        for j in range(len(w)):
            mean = hessian[j, last] / hessian[last, last]
            curvature = hessian[j, j] - mean * hessian[j, last]
            if l1_weights[last] or not curvature > _MIN_RELATIVE_VARIANCE * hessian[j, j]:
                mean, curvature = 0.0, hessian[j, j]
            derivative = gradient[j] - mean * gradient[last]
            new_value = soft_threshold(w[j] - derivative / curvature, l1_weights[j] / curvature)
            change = new_value - w[j]
            if change:
                sign_change_count += np.sign(new_value) != np.sign(w[j])
                w[j] = new_value
                w[last] -= mean * change
                for k in range(len(w)):
                    gradient[k] += change * (hessian[j, k] - mean * hessian[last, k])
        if not sign_change_count and sweep >= extra_sweeps:
            break
    return sign_change_count


@kernel
def _compute_kkt_violation(
    w: Floats, gradient: Floats, l1_weights: Floats, scales: Floats
) -> float:
    """Return the maximum norm of the smallest subgradient, divided by any `scales`."""
    violation = 0.0
    for j in range(len(w)):
        magnitude = abs(gradient[j] + l1_weights[j] * np.sign(w[j]))
        magnitude = magnitude if w[j] else magnitude - l1_weights[j]
        violation = max(violation, magnitude / scales[j] if scales.size else magnitude)
    return violation


def solve_lasso(
    hessian: Floats,
    x: Floats,
    gradient: Floats,
    l1_weights: Floats,
    tolerance: float,
    scales: Floats = _NO_SCALES,
) -> Floats:
    """Return the w that minimizes gradient @ d + d @ hessian @ d / 2 + l1_weights @ |w|.

    Here d = w - x, and `tolerance` bounds each entry's KKT violation over its entry of `scales`.
    """
    w, gradient = x.copy(), gradient.copy()
    violation = np.inf
    if len(w) > _MAX_EXACT_DIMENSION:
        initial_violation = _compute_kkt_violation(w, gradient, l1_weights, scales)
        tolerance = max(tolerance, _INEXACT_TOLERANCE * initial_violation)
    for _ in range(_MAX_ROUNDS):
        _run_coordinate_descent(hessian, l1_weights, w, gradient, _MAX_SIGN_SWEEPS)
        for _ in range(1 + int(np.count_nonzero(w)) // _SUPPORT_SIZE_PER_SWEEP):
            if _compute_kkt_violation(w, gradient, l1_weights, scales) <= tolerance:
                return w
            sign_change_count = _run_coordinate_descent(hessian, l1_weights, w, gradient, 1)
        # Each truncated step removes an entry from the support; a sweep would only restore it.
        is_support_optimal = any(
            _minimize_on_support(hessian, l1_weights, w, gradient)
            for _ in range(_MAX_SUPPORT_SOLVES)
        )
        is_stable = is_support_optimal and not sign_change_count
        violation, previous_violation = (
            _compute_kkt_violation(w, gradient, l1_weights, scales),
            violation,
        )
        if not violation > tolerance or (is_stable and violation > previous_violation / 2):
            break
    return w


def _minimize_on_support(hessian: Floats, l1_weights: Floats, w: Floats, gradient: Floats) -> bool:
    """Move `w` in place towards the minimum at its signs; return whether it was reached."""
    support = np.flatnonzero((w != 0) | (l1_weights == 0))
    if not len(support):
        return True
    submatrix = hessian[support[:, np.newaxis], support]
    start, support_weights = w[support], l1_weights[support]
    support_gradient = gradient[support] + support_weights * np.sign(start)
    step = Cholesky(submatrix, _SUPPORT_JITTER).solve(support_gradient)
    # The shortest trial length, the first breakpoint, always decreases the objective.
    breakpoints, lengths = find_breakpoints(start, step, support_weights, _LENGTH_EXPONENTS)
    updates = -project_step(start, step, breakpoints, lengths)
    objective_changes = (updates * (support_gradient + updates @ submatrix / 2)).sum(axis=1)
    has_decreased = objective_changes.min() < 0
    if has_decreased:
        update = np.zeros(len(w))
        update[support] = updates[objective_changes.argmin()]
        w += update
        gradient += hessian @ update
    return len(lengths) == 1 or not has_decreased
