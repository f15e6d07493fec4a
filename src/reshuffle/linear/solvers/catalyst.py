"""Catalyst acceleration of SDCA, with a diagonal metric and adaptive restarts.

Lin, Mairal and Harchaoui (2015), "A Universal Catalyst for First-Order Optimization".

An SDCA step is short when a row's squared norm is large relative to the L2 weight. A proximal term
adds just enough curvature kappa to lengthen the steps, and momentum on its centre compensates.
"""

import math
from functools import cache, partial

import numpy as np

from reshuffle.linear.column_moments import Moments, compute_column_moments
from reshuffle.linear.hessians.sampling import convert_to_scalar_samples, sample_all_rows
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.elastic_net import soft_threshold_array
from reshuffle.linear.penalties.weighted import WeightedPenalty, divide_or_zero
from reshuffle.linear.row_norms import compute_row_norm
from reshuffle.linear.solvers.sdca_kernel import DUAL, NORM, apply_column_prox
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.intrinsics import keep_scalar
from reshuffle.runtime.jit import kernel

_MAX_UNACCELERATED_CONDITION = 1.5  # the condition number up to which SDCA is fast by itself
_WIDE_CONDITION_FACTOR = 4  # raises that limit for each surplus column per row
_MIN_CONDITION = 1e-3  # keeps the intercept's kappa finite
_INTERCEPT_KAPPA_FACTOR = 4  # the intercept adds a quarter of the coefficients' mean row norm
_INTERCEPT_GAP_DIVISOR = 4  # damps the intercept's term in the gap estimate
_MIN_CURVATURE_ROWS = 0.1  # under pure L1, each column has at least this many rows' curvature
_RESTART_FACTOR = 2  # a residual this many times the smallest shows that momentum has overshot
_FIRST_METRIC_UPDATE = 4  # the epoch; later updates follow at each power of two


def get_sdca_duals(block: Block) -> Floats:
    """Return a view of the duals in `block.records`, with the shape of `block.duals`."""
    return block.records[:, DUAL:] if block.records.shape[1] > DUAL + 1 else block.records[:, DUAL]


def estimate_condition_number(objective: Objective) -> float:
    """Return the null model's curvature times the mean squared row norm, over the L2 weight."""
    l2_weight = objective.penalty.l2_weight
    squared_norm = objective.compute_weighted_mean(
        lambda block: block.norms * block.weights if block.weights.size else block.norms
    )
    return objective.typical_curvature * squared_norm / l2_weight if l2_weight else math.inf


@kernel
def _fill_row_norms(
    inverse_metric: Floats, is_uniform: bool, block: Block, start: int, stop: int
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        squared_norm = inverse_metric[0] * block.norms[i]
        if not is_uniform:
            squared_norm = compute_row_norm(block.rows, i, inverse_metric)
        block.records[i, NORM] = squared_norm + inverse_metric[-1]


@kernel
def _extrapolate_centre(
    tables: Floats,
    prox_table: Floats | None,
    previous_x: Floats,
    centre: Floats,
    centre_weights: Floats,
    thresholds: Floats,
    max_momentum: Floats,
    momentum: float,
) -> None:
    """Update `tables[0]` only."""
    offset = np.uint64(tables.shape[1] - len(centre))
    for j in range(np.uint64(len(centre))):
        for k in range(np.uint64(centre.shape[1])):
            unthresholded = tables[0, offset + j, keep_scalar(k)]
            x = apply_column_prox(prox_table, offset + j, unthresholded, thresholds[j])
            new_centre = x + min(momentum, max_momentum[j]) * (x - previous_x[j, k])
            change = centre_weights[j] * (new_centre - centre[j, k])
            tables[0, offset + j, k] = unthresholded + change
            previous_x[j, k], centre[j, k] = x, new_centre


class Catalyst:
    """The proximal term. On a well-conditioned problem it covers only the intercept.

    A point is a table here, with a row for each column of X and a last row for the intercept.
    `tables` holds one for each thread, before soft thresholding.
    """

    def __init__(self, objective: Objective, x0: Floats) -> None:
        self.objective = objective
        self.duals = objective.storage.map(get_sdca_duals, objective.blocks)
        self.condition_number = estimate_condition_number(objective)
        self.covers_all_columns = self.condition_number > _MAX_UNACCELERATED_CONDITION
        curvature = objective.typical_curvature

        @cache
        def compute_moments() -> Moments:
            samples = objective.storage.map(
                lambda block: Sample(np.full(block.size, curvature), block), objective.blocks
            )
            return compute_column_moments(objective, samples)

        if self.covers_all_columns and objective.width > objective.problem.size:
            # With more columns than rows, the rows are nearly orthogonal, and steps interfere less.
            surplus = np.count_nonzero(compute_moments().diagonal) / objective.problem.size - 1
            self.covers_all_columns = self.condition_number > _MAX_UNACCELERATED_CONDITION * (
                1 + _WIDE_CONDITION_FACTOR * max(surplus, 0)
            )
        # Like a free intercept, an unpenalized column has no curvature but the proximal term's.
        self.covers_all_columns |= objective.penalty.has_unpenalized_columns
        self.covered = slice(0 if self.covers_all_columns else -1, None)
        """The rows of a table that the term covers."""
        self.centre = x0.reshape(objective.width, -1)[self.covered].copy()
        self.previous_x = self.centre.copy()
        self.epochs_since_restart, self.min_residual = 0, math.inf
        self._set_metric(compute_moments() if self.covers_all_columns else None)

    def _set_metric(self, moments: Moments | None) -> None:
        objective, penalty = self.objective, self.objective.penalty
        has_free_intercept, l2_weight = objective.problem.free_intercept, penalty.l2_weight
        l2_weights = l2_weight * penalty.l2_factors if moments else l2_weight
        if moments:
            self.metric = self._compute_metric(moments, l2_weights)
            """l2_weight + kappa, for each covered row of a table."""
            self.inverse_metric = 1 / self.metric
        else:
            condition_number = max(self.condition_number, _MIN_CONDITION)
            kappa = _INTERCEPT_KAPPA_FACTOR * objective.typical_curvature / condition_number
            self.metric = np.array([kappa if has_free_intercept else max(kappa, l2_weight)])
            self.inverse_metric = np.ones(2 if penalty.is_uniform else objective.width)
            self.inverse_metric /= l2_weight * penalty.l2_factors
            self.inverse_metric[-1] = 1 / self.metric[0]
        ratio = np.sqrt(np.minimum(l2_weights / self.metric, 1.0))
        self.max_momentum = (1 - ratio) / (1 + ratio)
        self.centre_weights = 1 - l2_weights / self.metric
        """kappa / (l2_weight + kappa): the derivative of x with respect to the centre."""
        if not objective.problem.fit_intercept:
            self.inverse_metric[-1] = 0.0
        self.thresholds = objective.penalty.l1_weight * self.inverse_metric[self.covered]
        if has_free_intercept:
            self.centre_weights[-1], self.thresholds[-1] = 1.0, 0.0
        self.prox_table = self._create_prox_table()
        is_uniform = penalty.is_uniform and len(self.inverse_metric) == 2
        objective.sum_over_rows(
            partial(_fill_row_norms, self.inverse_metric, is_uniform),
            None if moments or not is_uniform else 2,
        )

    def _create_prox_table(self) -> Floats | None:
        """Return `StepRule.prox_table`."""
        penalty = self.objective.penalty
        if not isinstance(penalty, WeightedPenalty) or penalty.is_smooth:
            return None
        penalty = penalty.restrict_to_one_output(self.objective.output_count)
        thresholds = penalty.l1_weights * self.inverse_metric
        return np.column_stack([thresholds, penalty.lower, penalty.upper])

    def _compute_metric(self, moments: Moments, l2_weights: Floats | float) -> Floats:
        """Return l2_weights + kappa, proportional to the square root of each column's curvature."""
        objective = self.objective
        if not moments.diagonal[-1] > 0 and hasattr(self, "metric"):
            return self.metric
        row_curvatures = _MIN_CURVATURE_ROWS * objective.typical_curvature * moments.mean_square
        min_curvature = np.where(l2_weights, l2_weights, row_curvatures)
        unscaled = np.sqrt(moments.mean_square * (moments.diagonal + min_curvature))
        is_used = unscaled > 0
        is_used[-1] = objective.problem.fit_intercept
        # With the row count instead of `effective_rows`, a rare class would stall.
        scale = (moments.diagonal[is_used] / unscaled[is_used]).sum() / moments.effective_row_count
        metric = np.maximum(scale * unscaled, l2_weights)
        if objective.problem.free_intercept:
            metric[-1] = scale * unscaled[-1]
        return np.where(metric > 0, metric, 1.0)

    def initialize_copies(self, tables: Floats, loss_gradient: Floats | None) -> None:
        """Set `tables` to match duals whose X' u is `loss_gradient`; None means zero duals."""
        if loss_gradient is not None:
            is_by_column = len(self.inverse_metric) == self.objective.width
            tables[:] = -loss_gradient * (
                self.inverse_metric[:, None] if is_by_column else self.inverse_metric[0]
            )
            tables[:, -1] = -loss_gradient[-1] * self.inverse_metric[-1]
        tables[:, self.covered] += self.centre_weights[:, None] * self.centre

    def apply_prox(self, table: Floats) -> Floats:
        """Return the primal point of `table`, by soft thresholding."""
        if self.prox_table is not None:
            thresholds, lower, upper = self.prox_table.T[:, :, None]
            return np.clip(soft_threshold_array(table, thresholds), lower, upper)
        if not self.objective.penalty.l1_weight:
            return table
        x = soft_threshold_array(table, self.objective.penalty.l1_weight * self.inverse_metric[0])
        x[self.covered] = soft_threshold_array(table[self.covered], self.thresholds[:, None])
        return x

    def update_momentum(self, residual: float) -> None:
        """Count an epoch, and restart the momentum if its `residual` shows an overshoot."""
        if residual > _RESTART_FACTOR * self.min_residual:
            self.epochs_since_restart, self.min_residual = 0, math.inf
        self.epochs_since_restart += 1
        self.min_residual = min(self.min_residual, residual)

    def extrapolate_centre(self, tables: Floats) -> None:
        """Move the centre by the momentum, and update `tables` to match."""
        momentum = (self.epochs_since_restart - 1) / (self.epochs_since_restart + 2)
        coefficients = self.centre_weights, self.thresholds, self.max_momentum
        _extrapolate_centre(
            tables, self.prox_table, self.previous_x, self.centre, *coefficients, momentum
        )
        tables[1:, self.covered] = tables[0, self.covered]

    def update_centre(self, epoch_count: int, tables: Floats) -> None:
        """Extrapolate the centre after `epoch_count` epochs, and update the metric if it is due."""
        self.extrapolate_centre(tables)
        is_update_due = epoch_count >= _FIRST_METRIC_UPDATE and epoch_count.bit_count() == 1
        if self.covers_all_columns and is_update_due:
            weighted_centre = self.centre_weights[:, None] * self.centre
            loss_gradient = (weighted_centre - tables[0]) * self.metric[:, None]
            self.objective.set_duals(self.duals)
            samples = convert_to_scalar_samples(self.objective, sample_all_rows(self.objective))
            self._set_metric(compute_column_moments(self.objective, samples))
            self.initialize_copies(tables, loss_gradient)

    def estimate_gap(self, x: Floats) -> float:
        """Estimate what the proximal term's gradient at `x` adds to the duality gap."""
        objective, penalty = self.objective, self.objective.penalty
        displacement = self.centre - x.reshape(objective.width, -1)[self.covered]
        gradient = (self.centre_weights * self.metric)[:, None] * displacement
        if penalty.l1_weight:  # the excess objective; the gap is first-order in the largest error
            return float(np.vdot(gradient, displacement))
        if objective.problem.free_intercept:
            # Cancelling the intercept's gradient shifts the loss gradient by that many mean rows.
            row_norm = math.sqrt(
                self.condition_number * penalty.l2_weight / objective.typical_curvature
            )
            gradient[-1] *= row_norm / _INTERCEPT_GAP_DIVISOR
        if penalty.is_uniform:
            return float(np.vdot(gradient, gradient)) / (2 * penalty.l2_weight)
        l2_weights = penalty.l2_weight * np.reshape(penalty.l2_factors, (-1, 1))[self.covered]
        steps = np.where(l2_weights, divide_or_zero(gradient, 2 * l2_weights), displacement)
        return float(np.vdot(gradient, steps))
