"""The per-row arithmetic of the interior-point method.

A row's dual is the signed sum of one or two variables, each within an interval. A barrier is an
array of shape (variables, 4, rows): each variable's distances from its lower and upper bound, and
the multipliers of those bounds. A step has shape (variables, 3, rows): the changes of the variable
and of the two multipliers. Rows of zero weight keep their initial state.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle.linear.losses import Loss
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import inlined, kernel

NO_STEP: Floats = np.empty((0, 3, 0))
"""The `predictor` of a predictor step."""
_FAR_BOUND = 1e100  # replaces an infinite bound, so that every variable has two


class Intervals(NamedTuple):
    """The variables of each row. The second has the opposite sign, and a hinge's has that of -y."""

    variable_count: int
    lower: float
    upper: float
    smoothing: float = 0.0
    insensitivity: float = 0.0
    is_classification: bool = False
    is_weighted: bool = False
    """Whether the central path equalises weight * distance * multiplier, or omits the weight."""


class StepSummary(NamedTuple):
    """The inverses of the lengths at which a step reaches zero, and its complementarity's terms.

    The terms are weighted sums over the bounds, of products of a distance and a multiplier.
    """

    inverse_dual_length: float
    inverse_primal_length: float
    product: float
    dual_term: float
    """The distance's change times the multiplier."""
    primal_term: float
    """The distance times the multiplier's change."""
    cross_term: float

    def merge_summary(self, other: StepSummary) -> StepSummary:
        return StepSummary(*np.maximum(self[:2], other[:2]), *np.add(self[2:], other[2:]))

    def predict_product(self, dual_length: float, primal_length: float) -> float:
        slope = self.dual_term + primal_length * self.cross_term
        return max(self.product + primal_length * self.primal_term + dual_length * slope, 0.0)


def create_intervals(loss: Loss, is_weighted: bool) -> Intervals:
    """Return the variables for a loss with flat pieces."""
    (lower, upper), insensitivity = loss.get_dual_bounds(-1.0), loss.get_insensitivity()
    is_split = insensitivity > 0 or lower == -math.inf
    bounds = 0.0 if is_split else lower, min(upper, _FAR_BOUND)
    return Intervals(
        1 + is_split, *bounds, loss.smoothing, insensitivity, loss.is_classification, is_weighted
    )


def _get_signs(intervals: Intervals, block: Block) -> Floats:
    if intervals.is_classification:
        return -block.labels[np.newaxis]
    return np.array([[1.0], [-1.0]])[: intervals.variable_count]


def create_barrier(intervals: Intervals, mu: float, block: Block) -> Floats:
    """Return a barrier whose products are `mu`. A regression's also fits the stored residuals."""
    barrier = np.empty((intervals.variable_count, 4, block.size))
    products, width = np.full(block.size, mu), intervals.upper - intervals.lower
    if intervals.is_weighted and block.weights.size:
        products /= np.where(block.weights > 0, block.weights, 1.0)
    residuals = np.zeros(barrier[:, 0].shape)
    if not intervals.is_classification:
        residuals += _get_signs(intervals, block) * (block.linear_predictors - block.labels)
        residuals -= intervals.insensitivity
    if intervals.upper == _FAR_BOUND:
        barrier[:, 0], barrier[:, 1] = np.sqrt(products), width
    else:  # the difference of the multipliers is the residual
        ratios = np.abs(residuals) * (width / 2 / products)
        nearest = width / (1 + ratios + np.hypot(1, ratios))
        barrier[:, 0] = np.where(residuals > 0, width - nearest, nearest)
        barrier[:, 1] = np.where(residuals > 0, nearest, width - nearest)
    np.divide(products, barrier[:, :2], out=barrier[:, 2:])
    return barrier


@inlined
def _get_variable(intervals: Intervals, lower_distance: float, upper_distance: float) -> float:
    """Measure from the nearer bound, whose distance is the more precise."""
    if lower_distance < upper_distance:
        return intervals.lower + lower_distance
    return intervals.upper - upper_distance


def compute_duals(intervals: Intervals, block: Block, barrier: Floats) -> Floats:
    is_lower = barrier[:, 0] < barrier[:, 1]
    variables = np.where(is_lower, intervals.lower + barrier[:, 0], intervals.upper - barrier[:, 1])
    return (_get_signs(intervals, block) * variables).sum(axis=0)


@inlined
def _solve_variable(
    intervals: Intervals,
    mu: float,
    rows: tuple[Floats, Floats, Floats],
    barrier: Floats,
    predictor: Floats,
    k: int,
    i: Any,
    decrease: float,
) -> tuple[float, float, float, float, float]:
    """Return variable k's sign, curvature and step, if row i's predictor falls by `decrease`."""
    predictors, labels, weights = rows
    lower, upper = barrier[k, 0, i], barrier[k, 1, i]
    weight = weights[i] if weights.size else 1.0
    lower_target = upper_target = mu / weight if intervals.is_weighted else mu
    if predictor.size:
        lower_target -= predictor[k, 0, i] * predictor[k, 1, i]
        upper_target += predictor[k, 0, i] * predictor[k, 2, i]
    lower_inverse, upper_inverse = 1.0 / lower, 1.0 / upper
    lower_ratio, upper_ratio = barrier[k, 2, i] * lower_inverse, barrier[k, 3, i] * upper_inverse
    curvature = 1.0 / (intervals.smoothing + lower_ratio + upper_ratio)
    sign = -labels[i] if intervals.is_classification else 1.0 - 2.0 * k
    residual = sign * (predictors[i] - labels[i] - decrease) - intervals.insensitivity
    residual -= intervals.smoothing * _get_variable(intervals, lower, upper)
    lower_target, upper_target = lower_target * lower_inverse, upper_target * upper_inverse
    change = curvature * (residual + lower_target - upper_target)
    lower_change = lower_target - lower_ratio * change - barrier[k, 2, i]
    upper_change = upper_target + upper_ratio * change - barrier[k, 3, i]
    if weight == 0.0:
        change = lower_change = upper_change = 0.0
    return sign, curvature, change, lower_change, upper_change


@kernel
def _add_shifted_duals(
    intervals: Intervals,
    mu: float,
    rows: tuple[Floats, Floats, Floats],
    barrier: Floats,
    predictor: Floats,
    curvatures: Floats,
    duals: Floats,
) -> None:
    for k in range(len(barrier)):
        for i in range(np.uint64(len(duals))):
            sign, curvature, change, _, _ = _solve_variable(
                intervals, mu, rows, barrier, predictor, k, i, 0.0
            )
            curvatures[i] += curvature
            duals[i] += sign * (
                _get_variable(intervals, barrier[k, 0, i], barrier[k, 1, i]) + change
            )


def shift_duals(
    intervals: Intervals, mu: float, block: Block, barrier: Floats, predictor: Floats = NO_STEP
) -> Sample:
    """Set the duals to those after a step that leaves x unchanged. Return their curvatures."""
    rows, curvatures = (block.linear_predictors, block.labels, block.weights), np.zeros(block.size)
    block.duals[:] = 0.0
    _add_shifted_duals(intervals, mu, rows, barrier, predictor, curvatures, block.duals)
    return Sample(curvatures, block)


@kernel
def _fill_step(
    intervals: Intervals,
    mu: float,
    rows: tuple[Floats, Floats, Floats],
    barrier: Floats,
    predictor: Floats,
    decreases: Floats,
    step: Floats,
) -> None:
    for k in range(len(barrier)):
        for i in range(np.uint64(len(decreases))):
            _, _, step[k, 0, i], step[k, 1, i], step[k, 2, i] = _solve_variable(
                intervals, mu, rows, barrier, predictor, k, i, decreases[i]
            )


def compute_step(
    intervals: Intervals,
    mu: float,
    decreases: Floats,
    block: Block,
    barrier: Floats,
    predictor: Floats = NO_STEP,
) -> Floats:
    """Return the step of `barrier` when the linear predictors fall by `decreases`."""
    step = np.empty((len(barrier), 3, block.size))
    rows = block.linear_predictors, block.labels, block.weights
    _fill_step(intervals, mu, rows, barrier, predictor, decreases, step)
    return step


@inlined
def _get_bits(value: float) -> Any:
    """Return an integer in the order of positive floats: only integer maxima vectorise."""
    return np.float64(value).view(np.int64)


@kernel
def _summarize_step(weights: Floats, barrier: Floats, step: Floats) -> tuple[float, ...]:
    dual_bits = primal_bits = 0
    product = dual_term = primal_term = cross_term = 0.0
    for k in range(len(barrier)):
        for i in range(np.uint64(barrier.shape[2])):
            lower, upper = barrier[k, 0, i], barrier[k, 1, i]
            lower_multiplier, upper_multiplier = barrier[k, 2, i], barrier[k, 3, i]
            change, lower_change, upper_change = step[k, 0, i], step[k, 1, i], step[k, 2, i]
            dual_bits = max(dual_bits, _get_bits(change / (upper if change > 0.0 else -lower)))
            primal_bits = max(primal_bits, _get_bits(-lower_change / lower_multiplier))
            primal_bits = max(primal_bits, _get_bits(-upper_change / upper_multiplier))
            weight = weights[i] if weights.size else 1.0
            product += weight * (lower * lower_multiplier + upper * upper_multiplier)
            dual_term += weight * change * (lower_multiplier - upper_multiplier)
            primal_term += weight * (lower * lower_change + upper * upper_change)
            cross_term += weight * change * (lower_change - upper_change)
    dual_ratio = np.int64(dual_bits).view(np.float64)
    primal_ratio = np.int64(primal_bits).view(np.float64)
    return dual_ratio, primal_ratio, product, dual_term, primal_term, cross_term


def summarize_step(block: Block, barrier: Floats, step: Floats) -> StepSummary:
    return StepSummary(*_summarize_step(block.weights, barrier, step))


def add_step(dual_length: float, primal_length: float, barrier: Floats, step: Floats) -> None:
    """Update `barrier` in place. `step` is overwritten."""
    step[:, 0] *= dual_length
    step[:, 1:] *= primal_length
    barrier[:, 0] += step[:, 0]
    barrier[:, 1] -= step[:, 0]
    barrier[:, 2:] += step[:, 1:]
