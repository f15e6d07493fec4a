"""Select the columns whose gradient a certificate needs, and the entries of the next working set.

Tibshirani and others (2012), "Strong rules for discarding predictors in lasso-type problems".
"""

import math
from functools import partial

import numpy as np

from reshuffle.linear.hessians.box_lasso import BoxPenalty
from reshuffle.linear.losses import LOGIT, Loss, compute_derivative
from reshuffle.linear.path.gaps import GradientTable
from reshuffle.linear.path.working_set import PathData
from reshuffle.matrix.blocks import ALL_ROWS, Block, get_weight
from reshuffle.matrix.panels import ALL_COLUMNS
from reshuffle.matrix.row_matrix import get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.jit import inlined, kernel

_MAX_RELAXATIONS = 2
_DUAL_HEADROOM = 3.0  # times the largest dual of the null model
_ROUNDING_FACTOR = 1 + 1e-9
_MIN_CLOSING_RATE = 0.1
_SLOPE_POINT_COUNT = 3  # the slope spans this many steps
_VIOLATION_RANK = 1e-6  # orders the violators at one alpha by their gradients
# An entry may enter sooner than predicted. Those predicted within this multiple of the distance
# from the last gradient, in log(alpha), are included if there is room.
_RESERVE = 1.8


@kernel
def _add_magnitudes(block: Block, _: RowIndices, start: int, stop: int, sums: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        begin, end = get_row_range(block.rows, i)
        for k in range(begin, end):
            column, value = get_entry(block.rows, i, k)
            sums[column] += get_weight(block, i) * abs(value)


@kernel
def _find_max_dual(loss: Loss, intercept: float, block: Block) -> float:
    max_dual = 0.0
    for i in range(len(block.labels)):
        z = intercept + block.offsets[i] if block.offsets.size else intercept
        dual = abs(compute_derivative(loss, z, block.labels[i]))
        max_dual = max(max_dual, dual if get_weight(block, i) else 0.0)
    return max_dual


class ColumnScreen:
    """A safe rule for sparse columns: |x' u| is at most |x|_1 times `max_dual`.

    Certificates clip their duals to `max_dual`, so the rule holds whatever the residuals become.
    """

    def __init__(self, data: PathData, null_intercept: float, is_enabled: bool) -> None:
        self.data, self.max_dual, self.relaxation_count = data, math.inf, 0
        self.entry_alphas: Floats | None = None
        """Above its alpha, a column cannot violate its KKT condition."""
        problem, unit = data.problem, data.unit
        # It pays where the table of gradients, not the matrix, dominates the memory traffic.
        if data.is_dense or not is_enabled or 100 * data.width < data.matrix_cost:
            return
        self.max_dual = 1.0
        if problem.loss.link != LOGIT:  # whose duals are probabilities
            find_max_dual = partial(_find_max_dual, problem.loss, null_intercept)
            self.max_dual = _DUAL_HEADROOM * max(data.storage.collect(find_max_dual, data.blocks))
        parts, row_cost = [(b, ALL_ROWS) for b in data.blocks], data.matrix_cost / problem.size
        _, norms = data.storage.accumulate(
            data.thread_pool, _add_magnitudes, (data.width,), parts, row_cost
        )
        self.entry_alphas = _ROUNDING_FACTOR * self.max_dual * norms / unit.l1
        self.entry_alphas[data.required_columns] = math.inf

    def raise_max_dual(self) -> bool:
        """Relax `max_dual`, in case clipping spoiled a certificate. Return whether it may have."""
        if self.entry_alphas is None or self.data.problem.loss.link == LOGIT:
            return False
        self.relaxation_count += 1
        self.max_dual *= _DUAL_HEADROOM
        self.entry_alphas *= _DUAL_HEADROOM
        if self.relaxation_count > _MAX_RELAXATIONS:
            self.max_dual, self.entry_alphas = math.inf, None
        return True

    def count_candidates(self, alpha: float) -> int:
        if self.entry_alphas is None:
            return self.data.width
        return int(np.count_nonzero(self.entry_alphas > alpha))

    def select_candidates(self, alpha: float, included: Array) -> tuple[Array, Array]:
        """Return the columns that may be active at `alpha` or are `included`, and their map."""
        if self.entry_alphas is None:
            return np.arange(self.data.width), ALL_COLUMNS
        is_candidate = self.entry_alphas > alpha
        is_candidate[included] = True
        columns = np.flatnonzero(is_candidate)
        column_map = np.full(self.data.width, -1, np.int32)
        column_map[columns] = np.arange(len(columns))
        return columns, column_map


@inlined
def _get_feasible_descent(unit: BoxPenalty, column: int, derivative: float) -> float:
    """Return the rate at which the loss falls as the entry leaves 0 within its bounds."""
    return max(derivative * (unit.lower[column] < 0.0), -derivative * (unit.upper[column] > 0.0))


@kernel
def _fill_entry_alphas(
    unit: BoxPenalty, table: GradientTable, first_open: int, entry_alphas: Floats
) -> None:
    """Extrapolate each gradient linearly in alpha, to where it meets the L1 weight."""
    values, alphas, output_count = table.values, table.alphas, table.output_count
    last = len(alphas) - 1
    earlier, last_alpha = max(0, last - _SLOPE_POINT_COUNT), alphas[last]
    inverse_distance = 1.0 / (alphas[earlier] - last_alpha) if alphas[earlier] > last_alpha else 0.0
    inverse_alpha = 1.0 / last_alpha
    for c in range(len(values)):
        column = table.columns[c]
        inverse_l1 = 1.0 / unit.l1[column] if unit.l1[column] else 0.0
        for k in range(output_count):
            g = values[c, last * output_count + k]
            descent = _get_feasible_descent(unit, column, g) * inverse_l1
            change = g - values[c, earlier * output_count + k]
            slope = change * math.copysign(inverse_l1, g) * inverse_distance
            alpha = last_alpha - (last_alpha - descent) / max(1.0 + slope, _MIN_CLOSING_RATE)
            # A gradient that keeps pace with a near L1 weight may turn at any time.
            ratio = descent * inverse_alpha
            alpha = min(max(alpha, descent * ratio * ratio), last_alpha + _VIOLATION_RANK * descent)
            for b in range(last, first_open - 1, -1):
                g = values[c, b * output_count + k]
                descent = _get_feasible_descent(unit, column, g) * inverse_l1
                if descent > alphas[b]:
                    alpha = alphas[b] + _VIOLATION_RANK * descent
            entry_alphas[k, c] = alpha


def select_entries(
    data: PathData, table: GradientTable, first_open: int, alpha: float, kept: Array, max_count: int
) -> tuple[Array, float]:
    """Return the `kept` entries, and up to `max_count` others that may enter by about `alpha`.

    Also return the alpha at which the next entry may enter. The points of `table` from
    `first_open` are not certified, so their violators come first.
    """
    entry_alphas = np.empty((data.output_count, len(table.columns)))
    last_alpha = table.alphas[-1]
    _fill_entry_alphas(data.unit, table, first_open, entry_alphas)
    indices = np.flatnonzero(
        entry_alphas > last_alpha * min(alpha / last_alpha, 1.0) ** _RESERVE * 0.95
    )
    outputs, candidates = np.divmod(indices, len(table.columns))
    entries = outputs * data.width + table.columns[candidates]
    is_new = kept[kept.searchsorted(entries)] != entries  # the last intercept is the last entry
    entries, next_alpha = entries[is_new], 0.0
    if len(entries) > max_count:
        new_alphas = entry_alphas.ravel()[indices[is_new]]
        ranks = np.argpartition(new_alphas, -max_count - 1)
        entries, next_alpha = entries[ranks[-max_count:]], new_alphas[ranks[-max_count - 1]]
    return np.sort(np.concatenate([kept, entries])), next_alpha
