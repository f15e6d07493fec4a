"""Minimize a dense quadratic plus a group lasso term, within bounds.

Block coordinate descent finds the nonzero groups: Tseng and Yun (2009), "A coordinate gradient
descent method for nonsmooth separable minimization". Newton steps on those groups then converge
whatever their collinearity.
"""

import numpy as np
from scipy.linalg import cho_solve

from reshuffle.linear.hessians.cholesky import Cholesky
from reshuffle.linear.penalties.group_kernels import GroupTable, minimize_group
from reshuffle.linear.penalties.group_lasso import GroupPenalty
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel

# These limits bound the cost of one Newton step. The next step continues from its result.
_MAX_ROUNDS, _MAX_SUPPORT_SOLVES = 40, 20
_MIN_SWEEPS, _ENTRIES_PER_SWEEP = 5, 20  # sweeps of a round cost about one factorization
# A round's decrease relative to the total. Above the dimension, a further Newton step is cheaper.
_TOLERANCE, _INEXACT_TOLERANCE, _MAX_EXACT_DIMENSION = 1e-8, 1e-3, 300
_NEGLIGIBLE_DECREASE = 1e-27  # relative to the terms of the objective: the square of their rounding
_JITTER = 1e-13  # relative to the diagonal, since columns may be collinear


@kernel
def _run_block_sweeps(
    hessian: Floats,
    table: GroupTable,
    curvatures: Floats,
    w: Floats,
    gradient: Floats,
    scratch: Floats,
    sweep_count: int,
) -> float:
    """Update `w` and `gradient`, and return a lower bound on the decrease.

    `curvatures` is a diagonal upper bound on each group's block of `hessian`.
    """
    slopes, updated, decrease = scratch[0], scratch[1], 0.0
    for _ in range(sweep_count):
        for group in range(len(table.starts) - 1):
            members = table.members[table.starts[group] : table.starts[group + 1]]
            for j in members:
                slopes[j] = curvatures[j] * w[j] - gradient[j]
            minimize_group(table, members, slopes, curvatures, updated)
            for j in members:
                change, w[j] = updated[j] - w[j], updated[j]
                if change:
                    decrease += 0.5 * curvatures[j] * change * change
                    for k in range(len(w)):
                        gradient[k] += change * hessian[j, k]
    return decrease


@kernel
def _bound_block_curvatures(hessian: Floats, groups: Array, curvatures: Floats) -> None:
    """Apply Gershgorin's bound to each group's block, scaled to a unit diagonal."""
    for j in range(len(groups)):
        for k in range(len(groups)):
            if groups[j] == groups[k]:
                curvatures[j] += abs(hessian[j, k]) * np.sqrt(hessian[j, j] / hessian[k, k])


@kernel
def _add_norm_curvatures(matrix: Floats, groups: Array, diagonal: Floats, factor: Floats) -> None:
    for j in range(len(groups)):
        for k in range(len(groups)):
            matrix[j, k] += diagonal[j] * (j == k) - factor[j] * factor[k] * (
                groups[j] == groups[k]
            )


def _minimize_on_support(
    hessian: Floats, penalty: GroupPenalty, w: Floats, gradient: Floats
) -> tuple[float, bool]:
    """Take a Newton step in place. Return the decrease, and whether the support is unchanged."""
    is_in_support = penalty.find_support(w)
    support = np.flatnonzero(is_in_support)
    if not len(support):
        return 0.0, True
    diagonal, factor = (values[support] for values in penalty.compute_norm_curvatures(w))
    matrix = hessian[support[:, np.newaxis], support]
    _add_norm_curvatures(matrix, penalty.group_indices[support], diagonal, factor)
    step = np.zeros(len(w))
    support_gradient = (gradient + penalty.compute_subgradient(w))[support]
    step[support] = Cholesky(matrix, _JITTER).solve(support_gradient)
    for _, trial_step in penalty.iterate_trial_steps(w, step):
        updated = penalty.subtract_step(w, trial_step)
        product = hessian @ (w - updated)
        decrease = float((w - updated) @ (gradient - product / 2))
        if (decrease := decrease + penalty.compute_nonsmooth_decrease(w, updated)) > 0:
            w[:] = updated
            gradient -= product
            return decrease, np.array_equal(penalty.find_support(w), is_in_support)
    return 0.0, True


def _solve_penalized(hessian: Floats, x: Floats, gradient: Floats, penalty: GroupPenalty) -> Floats:
    w, gradient, curvatures = x.copy(), gradient.copy(), np.zeros(len(x))
    _bound_block_curvatures(hessian, penalty.group_indices, curvatures)
    tolerance = _TOLERANCE if len(w) <= _MAX_EXACT_DIMENSION else _INEXACT_TOLERANCE
    scratch, total_decrease = np.empty((2, len(w))), 0.0
    for _ in range(_MAX_ROUNDS):
        sweep_count = _MIN_SWEEPS + int(np.count_nonzero(w)) // _ENTRIES_PER_SWEEP
        decrease = _run_block_sweeps(
            hessian, penalty.table, curvatures, w, gradient, scratch, sweep_count
        )
        for _ in range(_MAX_SUPPORT_SOLVES):
            step_decrease, is_support_stable = _minimize_on_support(hessian, penalty, w, gradient)
            decrease += step_decrease
            if is_support_stable:
                break
        total_decrease += decrease
        magnitude = curvatures @ w**2 + (w != 0) @ (gradient**2 / curvatures)
        if not decrease > tolerance * total_decrease + _NEGLIGIBLE_DECREASE * magnitude:
            break
    return w


def solve_group_lasso(
    hessian: Floats, x: Floats, gradient: Floats, penalty: GroupPenalty
) -> Floats:
    """Return the w that minimizes gradient @ d + d @ hessian @ d / 2 + h(w), with d = w - x.

    The free entries are eliminated first, which centres the columns if there is an intercept.
    """
    free = penalty.find_free_entries(len(x))
    kept = np.delete(np.arange(len(x)), free)
    penalty = penalty.select_entries(kept)
    if not len(free):
        return _solve_penalized(hessian, x, gradient, penalty)
    factor = Cholesky(hessian[np.ix_(free, free)]).factor, True
    coupling = cho_solve(factor, hessian[np.ix_(free, kept)], check_finite=False)
    complement = hessian[np.ix_(kept, kept)]
    complement -= hessian[np.ix_(kept, free)] @ coupling
    diagonal = np.maximum(complement.diagonal(), 0.0) + _JITTER * hessian.diagonal()[kept]
    np.fill_diagonal(complement, diagonal)
    w = x.copy()
    reduced_gradient = gradient[kept] - gradient[free] @ coupling
    w[kept] = _solve_penalized(complement, x[kept], reduced_gradient, penalty)
    w[free] -= cho_solve(factor, gradient[free], check_finite=False) + coupling @ (w - x)[kept]
    return w
