"""A batch of a table's classified cells, Arrow conversions, and reading numbers from cells."""

import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from reshuffle.io import cell_types
from reshuffle.io.strings import StringArray
from reshuffle.matrix.validation import MAX_MAGNITUDE
from reshuffle.runtime.arrays import Array, Floats, make_readonly

MEMORY_POOL = pa.system_memory_pool()  # Arrow's own pool retains freed memory
_NON_UTF8_BYTE = 255
_FIRST_COMBINING_BYTE = 0xCC  # starts U+0300 in UTF-8; NFC changes nothing below that
_MAX_DISPLAY_LENGTH = 40  # of a cell in an error message
_MISSING_REASON = (
    "is missing, and this column requires a value in every row: fill in the value or remove the row"
)


class CellRequest(NamedTuple):
    """Which of a table's columns to read, and how."""

    names: Sequence[str]
    text_columns: Collection[str] = ()
    """Columns whose typed numbers are formatted as text."""
    verbatim: Collection[str] = ()
    """Columns whose text is literal: "NA" is not missing, and "7.0" is not "7"."""
    keep_empty_rows: bool = False
    normalize_times: bool = True
    """Durations become seconds, and timestamps have the same text in every unit and time zone."""
    raw_names: Sequence[str] = ()
    """Columns to return unchanged in `Cells.raw_columns`, whether or not they are in `names`."""


class Cells(NamedTuple):
    """A batch of rows. `types`, `values` and `type_counts` are indexed by column first."""

    source_name: str
    names: Sequence[str]
    row_numbers: Array
    """The rows' numbers in error messages."""
    types: Array
    values: Floats
    type_counts: Array
    """The number of cells of each type."""
    strings: StringArray
    raw_columns: Sequence[Any] = ()
    """An Arrow string array for each of the request's `raw_names`. A null is empty text."""

    def get_column(self, j: int) -> StringArray:
        return self.strings.slice_rows(j * len(self.row_numbers), (j + 1) * len(self.row_numbers))

    def format_location(self, j: int, i: int) -> str:
        return f"{self.source_name}, row {self.row_numbers[i]}, column {self.names[j]!r}"

    def create_error(self, j: int, i: int, reason: str) -> ValueError:
        """Return an error with the location and content of row `i`, column `j`, then `reason`."""
        (text,) = self.get_column(j).slice_rows(i, i + 1).tolist()
        display_text = repr(text[:_MAX_DISPLAY_LENGTH] + "..." * (len(text) > _MAX_DISPLAY_LENGTH))
        if not text:
            display_text = (
                "the value" if self.types[j, i] == cell_types.MISSING else f"{self.values[j, i]:g}"
            )
        return ValueError(f"{self.format_location(j, i)}: {display_text} {reason}")

    def reject_cells(self, column_indices: Sequence[int], is_invalid: Array, reason: str) -> None:
        """Raise for the first cell of `column_indices` where `is_invalid` is true."""
        if is_invalid.any():
            i, k = np.argwhere(np.atleast_2d(is_invalid).T)[0]
            raise self.create_error(column_indices[k], i, reason)

    def check_not_missing(self, j: int) -> None:
        self.reject_cells([j], self.types[j] == cell_types.MISSING, _MISSING_REASON)


def view_buffer(array: Any, dtype: type, extra_count: int = 0) -> Array:
    """Return a view of an Arrow array's values or offsets. Its `to_numpy` would import pandas."""
    values: Array = np.frombuffer(
        array.buffers()[1] or b"", dtype, array.offset + len(array) + extra_count
    )
    return values[array.offset :]


def convert_to_arrow(array: Array | StringArray) -> Any:
    if isinstance(array, StringArray):
        buffers = array.bounds.astype(np.int64, copy=False), array.data
        return pa.Array.from_buffers(
            pa.large_binary(), array.size, [None, *map(pa.py_buffer, buffers)]
        )
    dtype = pa.from_numpy_dtype(array.dtype)
    return pa.Array.from_buffers(dtype, len(array), [None, pa.py_buffer(array)])


def convert_from_arrow(array: Any, offset_dtype: type = np.int32) -> StringArray:
    return StringArray(
        np.frombuffer(array.buffers()[2] or b"", np.uint8), view_buffer(array, offset_dtype, 1)
    )


def concatenate_arrow_strings(arrays: Sequence[Any]) -> StringArray:
    if not arrays:
        return StringArray(np.empty(0, np.uint8), np.zeros(1, np.int32))
    data, bounds = convert_from_arrow(pa.concat_arrays(arrays, MEMORY_POOL))
    return StringArray(data[: bounds[-1]], bounds)


def normalize_to_nfc(data: Array, bounds: Array) -> StringArray:
    """Normalise to NFC, which most keyboards produce."""
    may_have_combining = data.max(initial=0) >= _FIRST_COMBINING_BYTE
    if may_have_combining and not unicodedata.is_normalized("NFC", str(data.data, "utf-8")):
        delimited_text = str(
            np.insert(data, bounds, _NON_UTF8_BYTE).data, "utf-8", "surrogateescape"
        )
        composed = unicodedata.normalize("NFC", delimited_text).encode(errors="surrogateescape")
        data = np.frombuffer(composed, np.uint8)
        delimiter_offsets = np.flatnonzero(data == _NON_UTF8_BYTE)
        data = np.delete(data, delimiter_offsets)
        bounds = (delimiter_offsets - np.arange(len(delimiter_offsets))).astype(np.int32)
    return StringArray(make_readonly(data), make_readonly(bounds))


def read_cells(
    source_name: str,
    request: CellRequest,
    row_numbers: Array,
    raw: StringArray,
    column_offsets: Array,
    row_offsets: Array,
    numeric_columns: Sequence[Floats] = (),
) -> Cells:
    """Classify the cells of a batch.

    Column j is `raw` at `column_offsets[j] + row_offsets`, or the next of `numeric_columns` if that
    offset is negative.
    """
    names = request.names
    is_verbatim = np.array([name in request.verbatim for name in names])
    shape = len(names), len(row_numbers)
    types, values = np.empty(shape, np.uint8), np.empty(shape)
    if numeric_columns:
        values[column_offsets < 0] = numeric_columns
        types[column_offsets < 0] = np.where(
            np.isnan(values[column_offsets < 0]), cell_types.MISSING, cell_types.PLAIN_NUMBER
        )
    type_counts = np.zeros((len(names), cell_types.CELL_TYPE_COUNT), np.int64)
    capacity = len(raw.data) + 2
    strings = StringArray(np.empty(capacity, np.uint8), np.empty(types.size + 1, np.int32))
    cell_types.scan_cells(
        *raw,
        column_offsets,
        row_offsets,
        is_verbatim,
        *strings,
        types,
        values,
        type_counts,
        np.empty(capacity, np.uint8),
    )
    return Cells(source_name, names, row_numbers, types, values, type_counts, strings)


def classify_strings(array: Any) -> Cells:
    """Return an Arrow array of strings as the cells of one unnamed column."""
    raw = normalize_to_nfc(*concatenate_arrow_strings([array]))
    indices = np.arange(raw.size)
    return read_cells("", CellRequest([""]), indices, raw, np.zeros(1, np.intp), indices)


def infer_decimal_separator(type_counts: Array) -> str | None:
    """Return the decimal separator of most unambiguous cells, or None if there are none."""
    point_count = type_counts[:, cell_types.POINT_DECIMAL].sum()
    comma_count = type_counts[:, cell_types.COMMA_DECIMAL].sum()
    return None if not point_count + comma_count else "." if point_count >= comma_count else ","


class NumberReader:
    """Reads the numbers of one file, which has one decimal separator."""

    def __init__(self, separator: str, decimal_separator: str | None) -> None:
        self.separator, self.decimal_separator = separator, decimal_separator

    def infer_separator(self, cells: Cells, column_indices: list[int]) -> None:
        """Take the decimal separator from the unambiguous numbers of these columns, if unknown."""
        if self.decimal_separator is None:
            self.decimal_separator = infer_decimal_separator(cells.type_counts[column_indices])

    def _resolve_decimal_separator(self, cells: Cells, column_indices: list[int]) -> None:
        type_counts = cells.type_counts[column_indices]
        self.infer_separator(cells, column_indices)
        if self.decimal_separator is None:
            is_ambiguous = cells.types[column_indices] == cell_types.AMBIGUOUS_COMMA
            if self.separator == ";":
                is_ambiguous |= cells.types[column_indices] == cell_types.AMBIGUOUS_POINT
            reason = "has an ambiguous separator: give --decimal . or --decimal ,"
            cells.reject_cells(column_indices, is_ambiguous, reason)
            self.decimal_separator = (
                "." if type_counts[:, cell_types.AMBIGUOUS_POINT].any() else None
            )
        conflicting_type = (
            cell_types.COMMA_DECIMAL if self.decimal_separator == "." else cell_types.POINT_DECIMAL
        )
        if type_counts[:, conflicting_type].any():
            reason = (
                f"conflicts with the file's decimal separator, {self.decimal_separator!r}: "
                "correct it, give --decimal, or name the column in --categorical"
            )
            cells.reject_cells(
                column_indices, cells.types[column_indices] == conflicting_type, reason
            )

    def read_columns(self, cells: Cells, column_indices: list[int]) -> Floats:
        """Return the values by column, with NaN where missing, 1 for true and 0 for false."""
        values, type_counts = cells.values[column_indices], cells.type_counts[column_indices]
        if type_counts[:, [cell_types.FORMATTED_NUMBER, cell_types.TEXT]].any():
            is_text = np.isin(
                cells.types[column_indices], [cell_types.FORMATTED_NUMBER, cell_types.TEXT]
            )
            cells.reject_cells(column_indices, is_text, "is not a number")
        self._resolve_decimal_separator(cells, column_indices)
        grouped_type = (
            cell_types.AMBIGUOUS_COMMA
            if self.decimal_separator == "."
            else cell_types.AMBIGUOUS_POINT
        )
        if type_counts[:, grouped_type].any():
            is_grouped = cells.types[column_indices] == grouped_type
            values[is_grouped] = np.rint(1000 * values[is_grouped])
        cells.reject_cells(
            column_indices, abs(values) > MAX_MAGNITUDE, f"is infinite or exceeds {MAX_MAGNITUDE:g}"
        )
        return values

    def read_required_column(self, cells: Cells, j: int) -> Floats:
        """Return the values of column `j`, or raise if one is missing."""
        (values,) = self.read_columns(cells, [j])
        cells.reject_cells([j], np.isnan(values), _MISSING_REASON)
        return values
