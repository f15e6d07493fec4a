"""Penalised least squares on a dense array from its moments, in one pass and with no copy.

The coefficients and the duality gap follow from X'X, X'Y and Y'Y. A bound on their rounding error
is part of the gap, so an ill-conditioned or nearly exact fit does not converge here. The caller
then uses the general solvers, which also report invalid values.

Higham (2002), "Accuracy and Stability of Numerical Algorithms", sections 3.1 and 20.4.
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.engine.driver import CONVERGED
from reshuffle.engine.result import Epoch, Result
from reshuffle.linear.hessians.cholesky import Cholesky, set_diagonal
from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.linear.hessians.dense_subproblem import solve_dense_subproblem
from reshuffle.linear.penalties.elastic_net import ElasticNetPenalty
from reshuffle.matrix.validation import MAX_MAGNITUDE
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool, split_range

_PANEL_FLOATS = 2**16  # a panel stays in the core's private cache
_MIN_PANEL_ROWS = 512  # BLAS needs this depth to amortise its access to the sums
_BUFFER_SIZE = 512
_SHIFT_SAMPLE_SIZE = 64  # rows whose mean is near enough to the mean to prevent cancellation


class Moments(NamedTuple):
    """Weighted sums of the centred columns and targets, and the scales of their rounding error."""

    gram: Floats
    cross_products: Floats
    """X'Y, with a column for each target."""
    target_squares: Floats
    means: Floats
    """Of the columns and then the targets; zeros without an intercept."""
    norms: Floats
    """Of the columns and then the targets, before the last step of centring."""
    total_weight: float
    relative_error: float
    """The rounding error of a sum, over the product of its two `norms`."""


class _ShiftedProducts:
    """One thread's A'A, A'B and diagonal of B'B, for the shifted rows A = [X, 1] and B = Y."""

    def __init__(self, size: int, shifts: Floats, panel_rows: int) -> None:
        target_count = len(shifts) - size
        self.sums = (
            np.zeros((size + 1, size + 1)),
            np.zeros((size + 1, target_count)),
            np.zeros(target_count),
        )
        self.shifts = shifts
        # One layout gives the same bytes for every input. An odd stride avoids cache conflicts.
        self.rows = np.ones((panel_rows | 1, size + 1), order="F")
        self.targets = np.empty((panel_rows, target_count))

    def add_panel(self, X: Array, Y: Array, weights: Floats | None) -> None:
        rows, targets, size = self.rows[: len(X)], self.targets[: len(X)], X.shape[1]
        np.subtract(X.T, self.shifts[:size, np.newaxis], out=rows.T[:size])
        np.subtract(Y, self.shifts[size:], out=targets)
        if weights is not None:
            rows[:, size] = 1.0
            scales = np.sqrt(weights)[:, np.newaxis]
            rows *= scales
            targets *= scales
        gram, cross_products, squares = self.sums
        gram += rows.T @ rows
        cross_products += rows.T @ targets
        squares += np.einsum("it,it->t", targets, targets)


def compute_moments(
    X: Array, Y: Array, weights: Floats | None, fit_intercept: bool, thread_pool: ThreadPool
) -> Moments:
    (row_count, size), width = X.shape, X.shape[1] + Y.shape[1]
    shifts, sample = np.zeros(width), slice(None, None, 1 + row_count // _SHIFT_SAMPLE_SIZE)
    if fit_intercept:
        rows = np.ascontiguousarray(np.concatenate([X[sample], Y[sample]], axis=1), float)
        shifts = np.add.reduce(rows) / len(rows)
    panel_rows = min(row_count, max(_MIN_PANEL_ROWS, _PANEL_FLOATS // width))
    cost = row_count * (width + size * (size + 2 * Y.shape[1]) / FLOPS_PER_COST)
    thread_count = thread_pool.choose_thread_count(cost, overhead=size * width)
    panel_count = thread_count * -(-row_count // (thread_count * panel_rows))
    panels = [slice(*bounds) for bounds in split_range(0, row_count, panel_count)]
    parts = [_ShiftedProducts(size, shifts, panel_rows) for _ in range(thread_count)]

    def add_panels(thread_index: int, start: int, stop: int) -> None:
        for panel in panels[start:stop]:
            row_weights = None if weights is None else weights[panel]
            parts[thread_index].add_panel(X[panel], Y[panel], row_weights)

    with np.errstate():  # restores the buffer size
        np.setbufsize(_BUFFER_SIZE)  # NumPy would copy shorter columns through its buffer
        thread_pool.parallel_for(add_panels, panel_count, cost, thread_count)
    gram, cross_products, squares = parts[0].sums
    for part in parts[1:]:
        for total, addend in zip(parts[0].sums, part.sums, strict=True):
            total += addend
    total_weight, sums = gram[size, size], np.concatenate([gram[size, :size], cross_products[size]])
    norms = np.sqrt(np.concatenate([gram.diagonal()[:size], squares]))
    means = sums * (fit_intercept / total_weight)
    term_count = panel_rows + panel_count + size
    return Moments(
        gram[:size, :size] - sums[:size, np.newaxis] * means[:size],
        cross_products[:size] - sums[:size, np.newaxis] * means[size:],
        squares - sums[size:] * means[size:],
        shifts + means,
        norms,
        float(total_weight),
        term_count * math.ulp(1.0),
    )


def _compute_coefficients(moments: Moments, l2_weights: Floats, l1_weights: Floats) -> Floats:
    """Return a column for each target. Targets with the same L2 weight share a Hessian."""
    coefficients, size = np.empty_like(moments.cross_products), len(moments.gram)
    for l2_weight in set(l2_weights.tolist()):
        hessian, targets = moments.gram.copy(), (l2_weights == l2_weight).nonzero()[0]
        set_diagonal(hessian, hessian.diagonal() + l2_weight)
        if not l1_weights.any():
            right_sides = moments.cross_products[:, targets]
            coefficients[:, targets] = Cholesky(hessian).solve_columns(right_sides)
            continue
        for k in targets:
            penalty = ElasticNetPenalty(l2_weight, l1_weights[k], size)
            gradient = -moments.cross_products[:, k]
            coefficients[:, k] = solve_dense_subproblem(hessian, np.zeros(size), gradient, penalty)
    return coefficients


def _certify_coefficients(
    moments: Moments, coefficients: Floats, l2_weights: Floats, l1_weights: Floats
) -> tuple[Floats, Floats]:
    """Return each target's objective and gap, as sums over the rows."""
    size, magnitudes = len(coefficients), np.abs(coefficients)
    gradients = moments.gram @ coefficients - moments.cross_products + l2_weights * coefficients
    changes = (coefficients * (gradients - moments.cross_products)).sum(axis=0)
    smooth_terms = np.maximum(moments.target_squares + changes, 0.0) / 2
    l1_terms = l1_weights * magnitudes.sum(axis=0)
    residual_scales = moments.norms[:size] @ magnitudes + moments.norms[size:]
    errors = moments.norms[:size, np.newaxis] * (moments.relative_error * residual_scales)
    max_gradients = np.abs(gradients) + errors
    if l1_weights.any():  # the gap of a lasso, whose squared loss includes the L2 term
        dual_scales = np.minimum(1.0, l1_weights / max_gradients.max(axis=0))
        gaps = (1 - dual_scales) ** 2 * smooth_terms + l1_terms
        gaps += dual_scales * (coefficients * gradients).sum(axis=0)
    else:
        gaps = np.square(max_gradients).sum(axis=0) / (2 * l2_weights)
    intercept_scales = np.abs(moments.means[:size]) @ magnitudes + np.abs(moments.means[size:])
    gaps += 2 * moments.relative_error * residual_scales**2
    gaps += moments.total_weight * (size * math.ulp(1.0) * intercept_scales) ** 2
    return smooth_terms + l1_terms, gaps


def solve_normal_equations(
    moments: Moments, alphas: Floats, l1_ratio: float, fit_intercept: bool, tol: float
) -> list[Result] | None:
    """Solve for each target at its entry of `alphas`, which is in the scale of `Linear`.

    Return None unless every target converges.
    """
    size, total_weight = len(moments.gram), moments.total_weight
    if not (np.abs(moments.means) + moments.norms).max() <= MAX_MAGNITUDE:
        return None
    weights = total_weight * alphas * (1 - l1_ratio), total_weight * alphas * l1_ratio
    coefficients = _compute_coefficients(moments, *weights)
    objectives, gaps = _certify_coefficients(moments, coefficients, *weights)
    if not (gaps < tol * objectives).all():
        return None
    intercepts = moments.means[size:] - moments.means[:size] @ coefficients
    points = np.concatenate([coefficients, intercepts[np.newaxis]])[: size + fit_intercept].T
    means = (objectives / total_weight).tolist(), (gaps / total_weight).tolist()
    return [
        Result(x.copy(), value, gap, True, CONVERGED, [Epoch(1, "newton", value, gap, True)])
        for x, value, gap in zip(points, *means, strict=True)
    ]
