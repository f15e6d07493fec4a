"""The weighted Gram matrix of a sample of rows: the Hessian of its losses, for one output."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from reshuffle.linear.hessians.cost_model import (
    MAX_NARROW_WIDTH,
    estimate_gram_row_cost,
    estimate_outer_product_cost,
    estimate_panel_cost,
)
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.matrix.blocks import (
    ALL_ROWS,
    Block,
    Sample,
    get_row_index,
    get_weight,
    prefetch_rows,
)
from reshuffle.matrix.row_matrix import DenseMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats, RowIndices, allocate_aligned_zeros
from reshuffle.runtime.intrinsics import keep_scalar
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.lapack import add_gram
from reshuffle.runtime.simd import LANE_COUNT, load_lanes, sum_vector
from reshuffle.runtime.thread_pool import split_range

_PANEL_ROWS = 1024  # per BLAS call, which bounds the size of the dense copy
_TILE_ROWS = 128  # of a narrow matrix, which stay in the first-level cache
_MIN_FLOAT32_TRACE, _MAX_FLOAT32_TRACE = 1e-15, 1e30  # float32 neither underflows nor overflows
_MAX_FLOAT32_FACTOR = 1e8  # the same for a column's L2 factor, which the trace is divided by
_MAX_FLOAT32_CONDITION = 1e8  # trace / L2 weight: above it, float32 rounding exceeds the penalty


@inlined
def _map_column(column_map: RowIndices, column: Any) -> Any:
    """Return the index of `column` in the Gram matrix. An empty `column_map` is the identity."""
    return np.uint64(column_map[column]) if column_map.size else np.uint64(column)


@kernel
def add_outer_products(
    column_map: RowIndices,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    half_gram: Floats,
) -> None:
    """Add each pair of a row's entries once, so that the result is half_gram + half_gram.T."""
    for k in range(start, stop):
        prefetch_rows(block, row_indices, k)
        i = get_row_index(row_indices, k)
        curvature = get_weight(block, i) * curvatures[k]
        begin, end = get_row_range(block.rows, i)
        for first in range(begin, end):
            column, value = get_entry(block.rows, i, first)
            gram_row, factor = half_gram[_map_column(column_map, column)], curvature * value
            for second in range(begin, first):
                other_column, other_value = get_entry(block.rows, i, second)
                gram_row[_map_column(column_map, other_column)] += factor * other_value
            gram_row[_map_column(column_map, column)] += 0.5 * factor * value
            gram_row[-1] += factor
        half_gram[-1, -1] += 0.5 * curvature


@kernel
def _add_narrow_products(
    centers: Floats,
    tile: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    lower: Floats,
) -> None:
    """Transpose a tile of dense rows, so that SIMD lanes are rows. `tile` has an even height."""
    last = len(centers)
    for first in range(start, stop, _TILE_ROWS):
        row_count = min(_TILE_ROWS, stop - first)
        for t in range(np.uint64(row_count)):
            position: Any = first + np.int64(t)
            prefetch_rows(block, row_indices, position)
            i = get_row_index(row_indices, position)
            scale = np.sqrt(get_weight(block, i) * curvatures[np.uint64(first) + t])
            for j in range(np.uint64(last)):
                tile[j, t] = scale * (get_entry(block.rows, i, j)[1] - centers[j])
            tile[np.uint64(last), t] = scale
        for j in range(last + 1):
            for t in range(row_count, _TILE_ROWS):
                tile[j, t] = 0.0
        stride = tile.shape[1]
        for j in range(0, len(tile), 2):
            for k in range(0, j + 1, 2):
                s00 = s01 = s10 = s11 = load_lanes(tile, 0) * 0.0
                for t in range(0, row_count, LANE_COUNT):
                    a0, a1 = (
                        load_lanes(tile, j * stride + t),
                        load_lanes(tile, (j + 1) * stride + t),
                    )
                    b0, b1 = (
                        load_lanes(tile, k * stride + t),
                        load_lanes(tile, (k + 1) * stride + t),
                    )
                    s00, s01 = s00 + a0 * b0, s01 + a0 * b1
                    s10, s11 = s10 + a1 * b0, s11 + a1 * b1
                lower[j, k] += sum_vector(s00)
                lower[j, k + 1] += sum_vector(s01)
                lower[j + 1, k] += sum_vector(s10)
                lower[j + 1, k + 1] += sum_vector(s11)


def _add_narrow_rows(centers: Floats, *arguments: Any) -> None:
    # The padding keeps the tile's rows in different sets of the cache.
    tile = allocate_aligned_zeros(len(arguments[-1]), _TILE_ROWS + LANE_COUNT)
    _add_narrow_products(centers, tile, *arguments)


@kernel
def _fill_panel(
    centers: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    panel: Array,
) -> None:
    for k in range(len(panel)):
        prefetch_rows(block, row_indices, start + k)
        i = get_row_index(row_indices, start + k)
        panel_row, scale = panel[k], np.sqrt(get_weight(block, i) * curvatures[start + k])
        begin, end = get_row_range(block.rows, i)
        for position in range(begin, end):
            column, value = get_entry(block.rows, i, position)
            panel_row[column] = scale * (value - centers[column] if centers.size else value)
        panel_row[-1] = scale


def iterate_weighted_panels(
    dtype: type,
    width: int,
    centers: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
) -> Iterator[tuple[slice, Array]]:
    """Yield dense rows, with a 1 for the intercept, times the root of weight * curvature.

    Dense rows are first shifted by `centers`, unless that is empty.
    """
    allocate = np.empty if isinstance(block.rows, DenseMatrix) else np.zeros
    for panel_start, panel_stop in split_range(start, stop, -(-(stop - start) // _PANEL_ROWS)):
        panel: Array = allocate((panel_stop - panel_start, width), dtype)
        _fill_panel(centers, curvatures, block, row_indices, panel_start, panel)
        yield slice(panel_start, panel_stop), panel


def _add_panels(
    dtype: type,
    centers: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    gram: Floats,
) -> None:
    """Add to the lower triangle of `gram`."""
    arguments = curvatures, block, row_indices, start, stop
    lower = gram if dtype is float else np.zeros(gram.shape, dtype)
    for _, panel in iterate_weighted_panels(dtype, len(gram), centers, *arguments):
        add_gram(lower, panel)
    if lower is not gram:
        gram += lower


@kernel
def _mirror_lower_triangle(gram: Floats) -> None:
    for first in range(0, len(gram), LANE_COUNT):  # a band of columns is one cache line of a row
        stop = min(first + LANE_COUNT, len(gram))
        for k in range(stop):
            for j in range(max(first, k), stop):
                gram[k, keep_scalar(j)] = gram[j, k]


def _compute_trace(sample: Sample) -> float:
    weights = sample.curvatures * sample.block.get_row_weights(sample.rows)
    return float((sample.block.norms[sample.rows] + 1.0) @ weights)


def is_float32_sufficient(trace: float, penalty: Penalty) -> bool:
    """Return whether the rounding of a Gram matrix with `trace` is small beside the L2 term."""
    max_trace = min(_MAX_FLOAT32_CONDITION * penalty.l2_weight, _MAX_FLOAT32_TRACE)
    return _MIN_FLOAT32_TRACE < trace < max_trace


def choose_product_dtype(objective: Objective, samples: list[Sample]) -> type:
    """Return float32, which is twice as fast, if its rounding is small relative to the L2 term."""
    if objective.width <= MAX_NARROW_WIDTH:
        return float
    penalty = objective.penalty
    if not penalty.is_uniform and not (
        np.min(penalty.l2_factors) * _MAX_FLOAT32_FACTOR > 1
        and np.max(penalty.l2_factors) < _MAX_FLOAT32_FACTOR
    ):
        return float
    trace = sum(objective.storage.collect(_compute_trace, samples))
    return np.float32 if is_float32_sufficient(trace, penalty) else float


def compute_dense_gram(
    objective: Objective, samples: list[Sample], centers: Floats, dtype: type = float
) -> Floats:
    """Return the Gram matrix by dense products. Dense rows are first shifted by any `centers`."""
    width, row_cost = objective.width, estimate_panel_cost(objective)
    is_narrow = width <= MAX_NARROW_WIDTH and isinstance(objective.blocks[0].rows, DenseMatrix)
    add_rows, size = partial(_add_panels, dtype, centers), width
    if is_narrow:
        add_rows = partial(_add_narrow_rows, centers if centers.size else np.zeros(width - 1))
        size += width % 2
    _, gram = objective.accumulate(add_rows, (size, size), samples, row_cost)
    _mirror_lower_triangle(gram)
    return gram[:width, :width]


def compute_gram_matrix(objective: Objective, samples: list[Sample], exact: bool = False) -> Floats:
    """Sum outer products for short sparse rows, and BLAS products of dense panels for others.

    `exact` rules out float32 products.
    """
    if estimate_outer_product_cost(objective) >= estimate_panel_cost(objective):
        dtype = float if exact else choose_product_dtype(objective, samples)
        return compute_dense_gram(objective, samples, np.empty(0), dtype)
    add_rows, shape = partial(add_outer_products, ALL_ROWS), (objective.width, objective.width)
    _, half_gram = objective.accumulate(add_rows, shape, samples, estimate_gram_row_cost(objective))
    return half_gram + half_gram.T


def compute_column_gram(objective: Objective, samples: list[Sample], columns: Array) -> Floats:
    """Return the Gram matrix of `columns` and the intercept, for sparse rows."""
    column_map = np.zeros(objective.width, np.uint32)  # other columns map to 0, which is discarded
    column_map[columns] = np.arange(1, len(columns) + 1)
    add_rows, dimension = partial(add_outer_products, column_map), len(columns) + 2
    _, half_gram = objective.accumulate(
        add_rows, (dimension, dimension), samples, estimate_outer_product_cost(objective)
    )
    return half_gram[1:, 1:] + half_gram[1:, 1:].T
