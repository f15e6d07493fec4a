"""Copy rows: concatenate blocks, or take rows of a block in another order."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import ConstantCsrMatrix, CsrMatrix, DenseMatrix
from reshuffle.runtime.arrays import Array, RowIndices, allocate_aligned_zeros, make_readonly

_INPUT_FIELDS = "labels", "weights", "offsets"
_STORED_FIELDS = *_INPUT_FIELDS, "norms"
_MAX_32_BIT_ENTRIES = 2**31 - 1  # as in SciPy, whose indices are signed


def count_stored_bytes(source: Block) -> int:
    """Return the size of the rows and per-row inputs of `source`, without the state of a fit."""
    return source.rows.count_bytes() + sum(getattr(source, name).nbytes for name in _STORED_FIELDS)


class BlockBuilder:
    """Allocate one block for the rows of `sources`, which are then appended one at a time.

    For sparse rows, `column_map` is each column's new index, or an integer to subtract from all.
    """

    def __init__(self, sources: Iterable[Block], column_map: Array | int = 0) -> None:
        self.column_map = column_map
        row_count = entry_count = 0
        constants: set[float | None] = set()
        for source in sources:
            row_count, rows = row_count + source.size, source.rows
            if not isinstance(rows, DenseMatrix) and rows.count_entries():
                entry_count += rows.count_entries()
                constants.add(rows.value if isinstance(rows, ConstantCsrMatrix) else None)
        self.rows: Any
        if isinstance(rows, DenseMatrix):
            self.rows = DenseMatrix(np.empty((row_count, rows.values.shape[1]), rows.values.dtype))
        else:
            index_dtype = np.uint32 if entry_count <= _MAX_32_BIT_ENTRIES else np.uint64
            starts = np.zeros(row_count + 1, index_dtype)
            columns = np.empty(entry_count, index_dtype)
            if len(constants) == 1 and None not in constants:
                self.rows = ConstantCsrMatrix(starts, columns, constants.pop())
            else:
                self.rows = CsrMatrix(starts, columns, np.empty(entry_count))
        self.row_arrays = {
            name: np.empty(row_count) for name in _STORED_FIELDS if getattr(source, name).size
        }
        if source.records.size:
            self.row_arrays["records"] = allocate_aligned_zeros(row_count, source.records.shape[1])
        self.row_count = 0

    def add_block(self, source: Block) -> None:
        """Append the rows of `source`."""
        row_range, rows = slice(self.row_count, self.row_count + source.size), source.rows
        self.row_count = row_range.stop
        for name, array in self.row_arrays.items():
            array[row_range] = getattr(source, name)
        if isinstance(rows, DenseMatrix):
            self.rows.values[row_range] = rows.values
            return
        starts = self.rows.starts[row_range.start : row_range.stop + 1]
        first_position = int(starts[0])
        starts[:] = rows.starts - rows.starts[0]
        starts += first_position
        source_range = slice(rows.starts[0], rows.starts[-1])
        target_range = slice(first_position, starts[-1])
        columns = rows.columns[source_range]
        if isinstance(self.column_map, int):
            np.subtract(columns, self.column_map, out=self.rows.columns[target_range])
        else:
            self.rows.columns[target_range] = self.column_map.take(columns)
        if isinstance(self.rows, CsrMatrix):
            self.rows.values[target_range] = rows.get_values(source_range)

    def build_block(self) -> Block:
        """Return the concatenation, once every source has been appended."""
        absent_inputs = dict.fromkeys(_INPUT_FIELDS, np.empty(0))
        return _make_inputs_readonly(Block(self.rows, **absent_inputs | self.row_arrays))


def _make_inputs_readonly(source: Block) -> Block:
    """Return `source` with read-only inputs, for which the kernels are compiled."""
    rows: Any = source.rows
    rows = type(rows)(*(make_readonly(field) if np.ndim(field) else field for field in rows))
    inputs = {name: make_readonly(getattr(source, name)) for name in _INPUT_FIELDS}
    return source._replace(rows=rows, **inputs)


def concatenate_blocks(sources: Sequence[Block]) -> Block:
    builder = BlockBuilder(sources)
    for source in sources:
        builder.add_block(source)
    return builder.build_block()


def take_rows(source: Block, row_indices: RowIndices) -> Block:
    """Return a copy of the rows `row_indices` of `source`, without the state of a fit."""
    arrays = (getattr(source, name) for name in _STORED_FIELDS)
    copies = (array.take(row_indices) if array.size else array for array in arrays)
    return _make_inputs_readonly(Block(source.rows.take_rows(row_indices), *copies))
