"""The exact weighted Gram matrix X' D X of all columns and the intercept, stored by blocks.

With the other columns first and the levels last it is [[others, cross'], [cross, diagonal]].
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.linear.hessians.column_partition import ColumnPartition, iterate_block_results
from reshuffle.linear.hessians.gram import compute_dense_gram
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, Sample, get_row_index, get_weight, prefetch_rows
from reshuffle.matrix.row_matrix import DenseMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.lapack import add_gram
from reshuffle.runtime.simd import LANE_COUNT, load_lanes, round_to_lanes, store_lanes

_TILE_ROWS = 64  # whose dense entries stay in the first-level cache
_CHUNK_SIZE = 2**17  # entries of the cross block that are made dense or scaled at a time
_PRODUCT_COST = 0.1  # of one product in a vector, in sparse matrix entries


class CrossBlock(NamedTuple):
    """The products of the levels, one in each row, with the other columns."""

    frequent: Floats
    rare: Any
    """A CSR array of the last `ColumnPartition.rare_count` columns, or None."""

    def slice_levels(self, levels: slice | Array) -> CrossBlock:
        return CrossBlock(self.frequent[levels], None if self.rare is None else self.rare[levels])

    def split_levels(self, width: int) -> list[slice]:
        """Return ranges of levels for which a dense matrix of `width` columns is small."""
        step = 1 + _CHUNK_SIZE // width
        return [slice(start, start + step) for start in range(0, len(self.frequent), step)]

    def multiply_values(self, values: Floats) -> Floats:
        """Return cross @ values."""
        count = self.frequent.shape[1]
        product = self.frequent @ values[:count]
        return product if self.rare is None else product + self.rare @ values[count:]

    def multiply_transposed(self, values: Floats) -> Floats:
        """Return cross' @ values."""
        product = self.frequent.T @ values
        return product if self.rare is None else np.concatenate([product, self.rare.T @ values])

    def compute_gram(self, weights: Floats) -> Floats:
        """Return cross' diag(weights) cross, for nonnegative `weights`."""
        count, roots = self.frequent.shape[1], np.sqrt(weights)[:, np.newaxis]
        gram = np.zeros((count, count))
        for levels in self.split_levels(count):
            add_gram(gram, self.frequent[levels] * roots[levels])
        gram += np.tril(gram, -1).T
        if self.rare is None:
            return gram
        weighted = (sparse.diags_array(weights) @ self.rare).T
        mixed = weighted @ self.frequent
        return np.block([[gram, mixed.T], [mixed, (weighted @ self.rare).toarray()]])


class PartitionedGram(NamedTuple):
    """The Gram matrix of the columns minus `partition.centers`."""

    partition: ColumnPartition
    others: Floats
    """In the order of `partition.other_columns`."""
    cross: CrossBlock
    diagonal: Floats
    """Of the levels."""
    row_count: int


class _Layout(NamedTuple):
    """The strides of the kernel's tables, whose rows start with a row of the panel."""

    dense_count: int
    panel_stride: int
    frequent_stop: int
    other_count: int
    other_stride: int
    level_stride: int


@inlined
def _add_lanes(sums: Floats, offset: Any, vector: Any) -> None:
    store_lanes(sums, offset, load_lanes(sums, offset) + vector)


@inlined
def _add_panel_products(layout: _Layout, panel: Floats, weights: Floats, sums: Floats) -> None:
    """Add the lower triangle of panel' diag(weights) panel, four rows by a vector at a time."""
    stride = layout.other_stride
    for j in range(0, layout.dense_count, 4):
        for k in range(0, j + 4, LANE_COUNT):
            first = second = third = fourth = load_lanes(panel, 0) * 0.0
            for t in range(len(weights)):
                vector = load_lanes(panel, t * layout.panel_stride + k) * weights[t]
                index = np.uint64(t * layout.panel_stride + j)
                first = first + vector * panel[index]
                second = second + vector * panel[index + np.uint64(1)]
                third = third + vector * panel[index + np.uint64(2)]
                fourth = fourth + vector * panel[index + np.uint64(3)]
            _add_lanes(sums, j * stride + k, first)
            _add_lanes(sums, (j + 1) * stride + k, second)
            _add_lanes(sums, (j + 2) * stride + k, third)
            _add_lanes(sums, (j + 3) * stride + k, fourth)


@kernel
def _add_rows(
    layout: _Layout,
    positions: Array,
    empty_row: Floats,
    panel: Floats,
    weights: Floats,
    entry_stops: Array,
    entry_positions: Array,
    entry_values: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Split a tile of rows into a dense panel and sparse entries, then add their products."""
    dense_count, panel_stride, frequent_stop, other_count, other_stride, level_stride = layout
    level_offset = other_stride * other_stride - other_count * level_stride
    for tile_start in range(start, stop, _TILE_ROWS):
        row_count, entry_count = min(_TILE_ROWS, stop - tile_start), np.uint64(0)
        for t in range(row_count):
            prefetch_rows(block, row_indices, tile_start + t)
            i = get_row_index(row_indices, tile_start + t)
            weights[t] = get_weight(block, i) * curvatures[tile_start + t]
            for k in range(0, panel_stride, LANE_COUNT):
                store_lanes(panel, t * panel_stride + k, load_lanes(empty_row, k))
            row_start, row_stop = get_row_range(block.rows, i)
            for entry in range(row_start, row_stop if weights[t] else row_start):
                column, value = get_entry(block.rows, i, entry)
                position = positions[column]
                if position < dense_count:
                    panel[np.uint64(t * panel_stride + position)] += value
                else:
                    entry_positions[entry_count], entry_values[entry_count] = position, value
                    entry_count += np.uint64(1)
                    if position >= other_count:
                        prefetch(sums, level_offset + position * level_stride)
                        prefetch(sums, level_offset + (position + 1) * level_stride - 1)
            entry_stops[t] = entry_count
        _add_panel_products(layout, panel, weights[:row_count], sums)
        begin = np.uint64(0)
        for t in range(row_count):
            end, level_row, level_factor = np.uint64(entry_stops[t]), -1, 0.0
            for first in range(begin, end):
                position, value = entry_positions[first], entry_values[first]
                factor, row = weights[t] * value, position * other_stride
                if position >= other_count:
                    row = level_row = level_offset + position * level_stride
                    level_factor = factor
                    sums[np.uint64(row + level_stride - 1)] += factor * value
                else:
                    sums[np.uint64(row + position)] += factor * value
                    for second in range(begin, first):
                        if entry_positions[second] < other_count:
                            index = np.uint64(row + entry_positions[second])
                            sums[index] += factor * entry_values[second]
                for k in range(0, panel_stride, LANE_COUNT):
                    _add_lanes(sums, row + k, load_lanes(panel, t * panel_stride + k) * factor)
            for second in range(begin, end if level_row >= 0 else begin):
                if entry_positions[second] < frequent_stop:
                    index = np.uint64(level_row + entry_positions[second])
                    sums[index] += level_factor * entry_values[second]
            begin = end


def _add_block_rows(layout: _Layout, positions: Array, empty_row: Floats, *arguments: Any) -> None:
    capacity = _TILE_ROWS * (layout.other_count + 1)
    panel, weights = np.empty(_TILE_ROWS * layout.panel_stride), np.empty(_TILE_ROWS)
    entries = np.empty(_TILE_ROWS, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
    _add_rows(layout, positions, empty_row, panel, weights, *entries, *arguments)


@kernel
def _list_rare_products(
    layout: _Layout,
    positions: Array,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    coordinates: Array,
    products: Floats,
) -> int:
    """List the product of each rare entry with its row's level. Return their count."""
    count = 0
    for k in range(len(curvatures)):
        i, first, level, factor = get_row_index(row_indices, k), count, -1, 0.0
        begin, end = get_row_range(block.rows, i)
        for entry in range(begin, end):
            column, value = get_entry(block.rows, i, entry)
            position = positions[column]
            if position >= layout.other_count:
                level, factor = position - layout.other_count, value * curvatures[k]
            elif position >= layout.frequent_stop:
                coordinates[1, count], products[count] = position - layout.frequent_stop, value
                count += 1
        count = count if level >= 0 else first
        for entry in range(first, count):
            coordinates[0, entry] = level
            products[entry] *= factor * get_weight(block, i)
    return count


def _compute_rare_products(layout: _Layout, positions: Array, sample: Sample) -> Any:
    capacity = int(sample.block.rows.estimate_cost())  # CSR entries; only written pages take memory
    coordinates, products = np.empty((2, capacity), np.int32), np.empty(capacity)
    count = _list_rare_products(layout, positions, *sample, coordinates, products)
    shape = len(positions) - layout.other_count, layout.other_count - layout.frequent_stop
    return sparse.csr_array((products[:count], tuple(coordinates[:, :count])), shape)


def estimate_row_cost(partition: ColumnPartition, row_count: int) -> float:
    """Return the cost of adding a row to the Gram matrix, in sparse matrix entries."""
    dense_count, sparse_count = len(partition.centers), partition.sparse_entry_count / row_count
    product_count = (dense_count / 2 + sparse_count) * round_to_lanes(dense_count)
    return dense_count + sparse_count * (3 + sparse_count / 2) + _PRODUCT_COST * product_count


def compute_partitioned_gram(
    objective: Objective, partition: ColumnPartition, samples: list[Sample]
) -> PartitionedGram:
    """Return the sum over `samples` of weight * curvature * row' row, in one pass.

    A second pass follows if `partition` has rare columns. Curvatures must be nonnegative.
    """
    dense_count, other_count = len(partition.centers), len(partition.other_columns)
    if dense_count == objective.width and isinstance(objective.blocks[0].rows, DenseMatrix):
        gram = compute_dense_gram(objective, samples, partition.centers[1:])
        others = gram[partition.other_columns][:, partition.other_columns]
        cross = CrossBlock(np.empty((0, dense_count)), None)
        return PartitionedGram(partition, others, cross, np.empty(0), objective.problem.size)
    panel_stride, frequent_stop = round_to_lanes(dense_count), other_count - partition.rare_count
    stride, level_stride = round_to_lanes(other_count), max(panel_stride, frequent_stop + 1)
    layout = _Layout(dense_count, panel_stride, frequent_stop, other_count, stride, level_stride)
    positions = np.empty(objective.width, np.int32)
    positions[partition.other_columns] = np.arange(other_count)
    positions[partition.levels] = np.arange(other_count, objective.width)
    empty_row = np.zeros(panel_stride)
    empty_row[:dense_count], empty_row[0] = -partition.centers, 1.0
    _, sums = objective.accumulate(
        partial(_add_block_rows, layout, positions, empty_row),
        (stride**2 + partition.level_count * level_stride,),
        samples,
        estimate_row_cost(partition, objective.problem.size),
    )
    half = sums[: stride**2].reshape(stride, stride)[:other_count, :other_count]
    half[:dense_count, :dense_count] *= np.tri(dense_count)
    others = half + half.T
    others.flat[:: other_count + 1] = half.diagonal()
    level_rows, rare = sums[stride**2 :].reshape(-1, level_stride), None
    if partition.rare_count:
        task = partial(_compute_rare_products, layout, positions)
        rare = sum(iterate_block_results(objective.storage, task, samples))
    cross = CrossBlock(level_rows[:, :frequent_stop], rare)
    row_count = objective.problem.size
    return PartitionedGram(partition, others, cross, level_rows[:, -1].copy(), row_count)
