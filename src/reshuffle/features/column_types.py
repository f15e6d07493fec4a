"""Infer which of a table's columns are numeric, from the types of their cells."""

from typing import NamedTuple

import numpy as np

from reshuffle.io import cell_types
from reshuffle.io.cells import Cells
from reshuffle.runtime.arrays import Array

_MAX_NUMERIC_FRACTION = 0.9  # of a categorical column's cells
_MIN_CODE_FRACTION = 0.01  # of a column's numbers, for them to be codes beside text


class ColumnPlan(NamedTuple):
    """How each column is encoded. Columns without any value are in neither list."""

    numeric_indices: list[int]
    indicator_indices: list[int]
    """Indices into `numeric_indices` of the columns that have missing values."""
    categorical_indices: list[int]
    has_text_target: bool


class CellStatistics:
    """Counts each column's cells by type, over all the files. The target is the last column."""

    def __init__(self, is_categorical: Array, is_numeric: Array, is_classification: bool) -> None:
        self.is_categorical, self.is_numeric = is_categorical, is_numeric
        self.is_classification, self.target_index = is_classification, len(is_numeric) - 1
        self.type_counts = np.zeros((len(is_numeric), cell_types.CELL_TYPE_COUNT), np.int64)
        self.first_text_errors: dict[int, str] = {}

    def add_batch(self, cells: Cells) -> None:
        type_counts = cells.type_counts[: len(self.type_counts)]
        has_first_text = (
            type_counts[:, cell_types.FORMATTED_NUMBER :].any(axis=1) & ~self._find_text_columns()
        )
        for j in np.flatnonzero(has_first_text).tolist():
            i = int((cells.types[j] >= cell_types.FORMATTED_NUMBER).argmax())
            self.first_text_errors[j] = str(cells.create_error(j, i, "is not a plain number"))
        self.type_counts += type_counts

    def _find_text_columns(self) -> Array:
        return self.type_counts[:, cell_types.FORMATTED_NUMBER :].any(axis=1)

    def _count_cells(self, start_type: int, stop_type: int | None = None) -> Array:
        """Return each column's number of cells whose type is in `range(start_type, stop_type)`."""
        return self.type_counts[:, start_type:stop_type].sum(axis=1)

    def create_plan(self) -> ColumnPlan:
        fraction_counts = self._count_cells(cell_types.POINT_DECIMAL, cell_types.FORMATTED_NUMBER)
        has_codes = (self.type_counts[:, cell_types.INTEGER_CODE] > 0) & (fraction_counts == 0)
        is_text = (self._find_text_columns() | has_codes) & ~self.is_numeric
        is_used = self.type_counts[:-1, cell_types.PLAIN_NUMBER :].any(axis=1)
        is_categorical = is_used & (is_text | self.is_categorical)[:-1]
        numeric_indices = np.flatnonzero(is_used & ~is_categorical)
        indicator_indices = np.flatnonzero(
            self.type_counts[numeric_indices, : cell_types.PLAIN_NUMBER].any(axis=1)
        )
        index_lists = (
            numeric_indices.tolist(),
            indicator_indices.tolist(),
            np.flatnonzero(is_categorical).tolist(),
        )
        return ColumnPlan(*index_lists, self.is_classification and bool(is_text[-1]))

    def check_mixed_columns(self) -> None:
        """Raise for a column that is nearly all numbers but has some text."""
        numeric_counts = self._count_cells(cell_types.PLAIN_NUMBER, cell_types.BOOLEAN)
        nonmissing_counts = self._count_cells(cell_types.PLAIN_NUMBER)
        has_codes = (
            self.type_counts[:, cell_types.INTEGER_CODE] > _MIN_CODE_FRACTION * numeric_counts
        )
        has_codes &= ~self.type_counts[:, cell_types.POINT_DECIMAL : cell_types.BOOLEAN].any(axis=1)
        is_mixed = self._find_text_columns() & (
            numeric_counts > _MAX_NUMERIC_FRACTION * nonmissing_counts
        )
        is_mixed &= ~(has_codes | self.is_categorical | self.is_numeric)
        for j in np.flatnonzero(is_mixed).tolist():
            if j < self.target_index or self.is_classification:
                raise ValueError(
                    f"{self.first_text_errors[j]}, though {numeric_counts[j]:,} of the "
                    f"column's {nonmissing_counts[j]:,} values are numeric. Remove symbols and "
                    "words, name the word in --missing, or name the column in --categorical or "
                    "--drop."
                )
