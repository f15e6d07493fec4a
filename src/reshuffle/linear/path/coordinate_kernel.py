"""Coordinate descent on `LANE_COUNT` quadratic models at once, one in each lane of a SIMD vector.

The models share a Hessian, so each matrix entry is loaded once for all of them. The arithmetic is
in float32: it only finds a step, whose error the next float64 gradient corrects.
"""

from typing import Any, NamedTuple

import numpy as np

from reshuffle.matrix.row_matrix import RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.simd import (
    LANE_COUNT,
    load_lanes,
    store_lanes,
    take_maximum,
    take_minimum,
)

STEP, KINK, POSITIVE_SLOPE, NEGATIVE_SLOPE, LOWER, UPPER, L2 = range(7)
"""The vectors of a variable. The step is KINK where the coefficient is 0. The slopes are those of
the objective at the start, with the L1 term's on either side. The bounds are those of the step."""
FIELD_COUNT = 7
_RELAXATION = 1.4  # successive over-relaxation: it halves the sweeps where columns overlap
DECREASE, MAX_VIOLATION, L2_GAP = range(3)
"""The vectors of a sweep's statistics."""


class Columns(NamedTuple):
    """Compressed sparse columns."""

    starts: Array
    rows: Array
    values: Array


class Variables(NamedTuple):
    """Arrays by variable. Each class's variables end with its intercept."""

    positions: Array
    means: Array
    """The mean of the column under the rows' curvatures; 0 without a free intercept."""
    curvatures: Array
    """Of the column minus its mean."""
    inverse_l1: Array
    inverse_l2: Array


@kernel
def count_column_entries(rows: RowMatrix, row_count: int, counts: Array) -> None:
    for i in range(np.uint64(row_count)):
        start, stop = get_row_range(rows, i)
        for k in range(start, stop):
            column, value = get_entry(rows, i, k)
            counts[column] += value != 0.0


@kernel
def fill_columns(rows: RowMatrix, row_count: int, cursors: Array, columns: Columns) -> None:
    for i in range(np.uint64(row_count)):
        start, stop = get_row_range(rows, i)
        for k in range(start, stop):
            column, value = get_entry(rows, i, k)
            if value:
                position = cursors[column]
                columns.rows[position], columns.values[position] = i, value
                cursors[column] = position + np.uint64(1)


@kernel
def fill_moments(
    columns: Columns, positions: Array, outputs: Array, row_curvatures: Array, moments: Floats
) -> None:
    """Fill the sums of each variable's values and their squares, under the rows' curvatures."""
    for v in range(len(positions)):
        curvatures, first, second = row_curvatures[outputs[v]], 0.0, 0.0
        for k in range(columns.starts[positions[v]], columns.starts[positions[v] + 1]):
            value = np.float64(columns.values[k])
            first += curvatures[columns.rows[k]] * value
            second += curvatures[columns.rows[k]] * value * value
        moments[0, v], moments[1, v] = first, second


@inlined
def _dot_column(columns: Columns, position: int, residuals: Array, zero: Any) -> Any:
    start, stop = columns.starts[position], columns.starts[position + 1]
    a = b = c = d = zero
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    rows, values = columns.rows, columns.values
    while start + three < stop:  # four sums hide the latency of the additions
        a = a + load_lanes(residuals, np.int64(rows[start]) * LANE_COUNT) * values[start]
        b = (
            b
            + load_lanes(residuals, np.int64(rows[start + one]) * LANE_COUNT) * values[start + one]
        )
        c = (
            c
            + load_lanes(residuals, np.int64(rows[start + two]) * LANE_COUNT) * values[start + two]
        )
        d = d + (
            load_lanes(residuals, np.int64(rows[start + three]) * LANE_COUNT)
            * values[start + three]
        )
        start += four
    for k in range(start, stop):
        a = a + load_lanes(residuals, np.int64(rows[k]) * LANE_COUNT) * values[k]
    return (a + b) + (c + d)


@kernel
def sweep_variables(
    columns: Columns,
    variables: Variables,
    order: Array,
    row_curvatures: Array,
    state: Array,
    residuals: Array,
    statistics: Array,
    scratch: Array,
) -> None:
    """Update the variables of one class in `order`, which ends with the intercept.

    `residuals` is the Hessian of the rows' losses times the change of their linear predictors. A
    free intercept follows each update implicitly, as if the columns were centred.
    """
    zero = load_lanes(scratch, LANE_COUNT)
    intercept = order[-1]
    total_curvature = variables.curvatures[intercept]
    intercept_slope = load_lanes(state, (intercept * FIELD_COUNT + POSITIVE_SLOPE) * LANE_COUNT)
    residual_sum = _dot_column(columns, variables.positions[intercept], residuals, zero)
    decrease = load_lanes(statistics, DECREASE * LANE_COUNT)
    max_violation = load_lanes(statistics, MAX_VIOLATION * LANE_COUNT)
    l2_gap = load_lanes(statistics, L2_GAP * LANE_COUNT)
    for v in order:
        index, position = v * FIELD_COUNT * LANE_COUNT, variables.positions[v]
        step, l2 = load_lanes(state, index), load_lanes(state, index + L2 * LANE_COUNT)
        slope = _dot_column(columns, position, residuals, zero) + l2 * step
        slope = slope - (residual_sum + intercept_slope) * variables.means[v]
        curvature = (l2 + variables.curvatures[v]) * (1.0 if v == intercept else 1 / _RELAXATION)
        positive = slope + load_lanes(state, index + POSITIVE_SLOPE * LANE_COUNT)
        negative = slope + load_lanes(state, index + NEGATIVE_SLOPE * LANE_COUNT)
        target = take_maximum(
            load_lanes(state, index + KINK * LANE_COUNT), step - positive / curvature
        )
        target = take_minimum(target, step - negative / curvature)
        target = take_maximum(target, load_lanes(state, index + LOWER * LANE_COUNT))
        target = take_minimum(target, load_lanes(state, index + UPPER * LANE_COUNT))
        change = target - step
        store_lanes(scratch, 0, change)
        has_changed = False
        for lane in range(LANE_COUNT):
            has_changed |= scratch[lane] != 0.0
        if not has_changed:
            continue
        store_lanes(state, index, target)
        violation = change * curvature
        decrease = decrease + violation * change
        magnitude = take_maximum(violation, zero - violation)
        max_violation = take_maximum(magnitude * variables.inverse_l1[v], max_violation)
        l2_gap = l2_gap + violation * (violation * variables.inverse_l2[v])
        residual_sum = residual_sum + change * (variables.means[v] * total_curvature)
        for k in range(columns.starts[position], columns.starts[position + 1]):
            row = np.int64(columns.rows[k])
            update = change * (columns.values[k] * row_curvatures[np.uint64(row)])
            store_lanes(
                residuals, row * LANE_COUNT, load_lanes(residuals, row * LANE_COUNT) + update
            )
    store_lanes(statistics, DECREASE * LANE_COUNT, decrease)
    store_lanes(statistics, MAX_VIOLATION * LANE_COUNT, max_violation)
    store_lanes(statistics, L2_GAP * LANE_COUNT, l2_gap)


@kernel
def enter_class(probabilities: Array, terms: Array, term_sums: Array, residuals: Array) -> None:
    """Fill a class's `residuals`; its `terms` are weight * probability * predictor change."""
    for i in range(len(probabilities)):
        index = i * LANE_COUNT
        residual = load_lanes(terms, index) - load_lanes(term_sums, index) * probabilities[i]
        store_lanes(residuals, index, residual)


@kernel
def leave_class(
    probabilities: Array, complements: Array, terms: Array, term_sums: Array, residuals: Array
) -> None:
    """Apply the change of `residuals` since `enter_class`; `complements` are 1 - probability."""
    for i in range(len(probabilities)):
        index = i * LANE_COUNT
        term, term_sum = load_lanes(terms, index), load_lanes(term_sums, index)
        change = (
            load_lanes(residuals, index) - (term - term_sum * probabilities[i])
        ) / complements[i]
        store_lanes(terms, index, term + change)
        store_lanes(term_sums, index, term_sum + change)
