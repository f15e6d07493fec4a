"""A backtracking line search with quadratic interpolation, for Newton steps."""

import math
import operator
from collections.abc import Callable
from functools import partial

from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats, copy_array

_RELATIVE_ROUNDING_ERROR = 1e-13  # of a sum of many losses
_ARMIJO_FRACTION = 0.25  # of the initial slope; an exact Newton step on a quadratic achieves 0.5
_MIN_LENGTH = 1e-100  # ends the backtracking if the rounding error is zero
# A length is divided by the second factor if it overshoots so far that the objective doubles.
_BACKTRACKING_DIVISOR, _OVERSHOOT_DIVISOR = 2, 8


def estimate_rounding_error(objective: Objective, objective_value: float) -> float:
    """Return the absolute rounding error of `objective_value`, a sum over rows."""
    absolute_error = objective.rounding_floor
    cross_term = math.sqrt(absolute_error * abs(objective_value))
    return _RELATIVE_ROUNDING_ERROR * objective_value + absolute_error + cross_term


def _interpolate_predictors(
    length: float, block: Block, start_predictors: Floats, changes: Floats
) -> None:
    block.linear_predictors[:] = start_predictors + length * changes
    block.duals[:] = 0.0


def search_line(
    objective: Objective, start: Evaluation, step: Floats, slope: float
) -> tuple[Evaluation, float]:
    """Return the best point found of the form start.x - length * step, and its length.

    `slope` is the objective's rate of decrease at `start`. The blocks are left at the result.
    """
    penalty, storage = objective.penalty, objective.storage
    rounding_error = estimate_rounding_error(objective, start.objective)
    predictors = [block.linear_predictors for block in objective.blocks]
    start_predictors = storage.map(copy_array, predictors)
    end = objective.evaluate(penalty.subtract_step(start.x, step))
    decrease = start.objective - end.objective
    if decrease >= _ARMIJO_FRACTION * slope:
        return end, 1.0
    # Where rounding hides the decrease, a smaller slope still shows it.
    end_slope = end.gradient @ step + penalty.compute_nonsmooth_decrease(start.x, end.x)
    if abs(decrease) <= rounding_error and abs(end_slope) <= slope + rounding_error:
        return end, 1.0
    changes = storage.map(operator.sub, predictors, start_predictors)

    def evaluate_length(length: float) -> float:
        """Return the objective without reading the rows, since predictors are linear in x."""
        interpolate = partial(_interpolate_predictors, length)
        storage.collect(interpolate, objective.blocks, start_predictors, changes)
        x = penalty.subtract_step(start.x, length * step)
        value = objective.compute_cached_loss() + penalty.compute_value(x)
        return math.inf if math.isnan(value) else value

    min_length = rounding_error / slope if slope else 1.0
    length = _find_best_length(evaluate_length, start.objective, end.objective, min_length)
    return objective.evaluate(penalty.subtract_step(start.x, length * step)), length


def _find_best_length(
    evaluate_length: Callable[[float], float],
    start_value: float,
    end_value: float,
    min_length: float,
) -> float:
    """Backtrack until the objective increases again, then try the vertex of a parabola."""
    values = {0.0: start_value, 1.0: math.inf if math.isnan(end_value) else end_value}
    length = 1.0
    while length > max(min_length, _MIN_LENGTH):
        divisor = _BACKTRACKING_DIVISOR if values[length] < 2 * start_value else _OVERSHOOT_DIVISOR
        next_length = length / divisor
        values[next_length] = evaluate_length(next_length)
        if values[length] < start_value and values[next_length] >= values[length]:
            break
        length = next_length
    lengths = sorted(values)
    best_index = min(range(len(lengths)), key=lambda k: values[lengths[k]])
    if 0 < best_index < len(lengths) - 1:
        a, b, c = lengths[best_index - 1 : best_index + 2]
        left_slope = (values[b] - values[a]) / (b - a)
        right_slope = (values[c] - values[b]) / (c - b)
        if left_slope < right_slope < math.inf:
            vertex = (a + b) / 2 - left_slope * (c - a) / (2 * (right_slope - left_slope))
            values[vertex] = evaluate_length(vertex)
    return min(values, key=values.__getitem__)
