"""Apply a holdout split to a table's cells, before anything else reads them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reshuffle.io import cell_types
from reshuffle.io.cells import (
    MEMORY_POOL,
    Cells,
    classify_strings,
    convert_from_arrow,
    convert_to_arrow,
    view_buffer,
)
from reshuffle.io.column_names import split_names
from reshuffle.io.holdout import FileSplit
from reshuffle.io.strings import StringArray
from reshuffle.io.table_file import Table
from reshuffle.io.total_rows import reject_total_rows
from reshuffle.runtime.arrays import Array


def _take_rows(cells: Cells, row_indices: Array) -> Cells:
    column_indices = np.arange(len(cells.names))[:, np.newaxis]
    cell_indices = (column_indices * len(cells.row_numbers) + row_indices).ravel()
    strings = convert_to_arrow(cells.strings).take(convert_to_arrow(cell_indices))
    data, bounds = convert_from_arrow(strings, np.int64)
    types = cells.types.take(row_indices, axis=1)
    type_indices = column_indices * cell_types.CELL_TYPE_COUNT + types
    type_counts = np.bincount(type_indices.ravel(), minlength=cells.type_counts.size)
    return cells._replace(
        row_numbers=cells.row_numbers[row_indices],
        types=types,
        values=cells.values.take(row_indices, axis=1),
        type_counts=type_counts.reshape(cells.type_counts.shape),
        strings=StringArray(data.copy(), bounds.astype(np.int32)),
        raw_columns=(),
    )


def _encode_keys(raw_column: Any) -> tuple[list[str], Array]:
    """Return the distinct normalised strings, so that 7.0 is 7, and each row's index among them."""
    encoded = pc.dictionary_encode(raw_column, memory_pool=MEMORY_POOL)
    cells = classify_strings(encoded.dictionary)
    key_indices: dict[str, int] = {}
    codes = [key_indices.setdefault(key, len(key_indices)) for key in cells.strings.tolist()]
    return list(key_indices), np.array(codes).take(view_buffer(encoded.indices, np.int32))


class TableSplit:
    """One side of the split of `table`. The request must have its `raw_names`."""

    def __init__(self, split: FileSplit, table: Table, is_held_out: bool) -> None:
        self.split, self.is_held_out, holdout = split, is_held_out, split.holdout
        self.target = split_names(str(holdout.target), table.names)[0]
        self.raw_names = [self.target] if holdout.is_stratified else []
        if holdout.groups is not None:
            self.raw_names = split_names(holdout.groups, table.names)

    def _select_rows(self, cells: Cells) -> Array:
        """Return the mask of the held-out rows. A row without a target is not among them."""
        holdout = self.split.holdout
        is_selected = cells.types[cells.names.index(self.target)] != cell_types.MISSING
        keys: list[Any] = [None]
        key_indices = np.zeros(len(is_selected), np.intp)
        if self.raw_names:
            keys, key_indices = _encode_keys(cells.raw_columns[0])
        select_rows = self.split.select_rows if holdout.groups is None else self.split.select_groups
        is_selected[is_selected] = select_rows(keys, key_indices[is_selected])
        return is_selected

    def filter_cells(self, batches: Iterable[Cells]) -> Iterator[Cells]:
        """Yield this side's rows. Only here are all rows summed, to detect a row of totals."""
        for cells in batches if self.is_held_out else reject_total_rows(self.target, batches):
            row_indices = np.flatnonzero(self._select_rows(cells) == self.is_held_out)
            if row_indices.size:
                yield _take_rows(cells, row_indices)
