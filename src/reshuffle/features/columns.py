"""A batch of a table's rows, whose columns are read by name as numbers, strings or times."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.features.category_lookup import take_strings
from reshuffle.features.missing_values import mark_missing
from reshuffle.io import cell_types
from reshuffle.io.cells import (
    MEMORY_POOL,
    CellRequest,
    Cells,
    NumberReader,
    convert_to_arrow,
    view_buffer,
)
from reshuffle.io.dates import Times, parse_times
from reshuffle.io.strings import StringArray
from reshuffle.io.typed_table import (
    FrameTable,
    convert_to_floats,
    get_value_type,
    is_date,
    is_number_type,
    is_text,
)
from reshuffle.matrix.validation import MAX_MAGNITUDE
from reshuffle.runtime.arrays import Array, Floats


class Strings(NamedTuple):
    """A column as normalised text. Every entry of `values` is in some row."""

    values: StringArray
    is_missing: Array
    """For each of `values`, whether it would be missing among numbers or dates."""
    indices: Array | None = None
    """The entry of each row, unless there is one for each."""

    def expand_array(self, array: Array) -> Array:
        """Return, for each row, the entry of `array` that belongs to its value."""
        return array if self.indices is None else array.take(self.indices)

    def get_rows(self) -> StringArray:
        return self.values if self.indices is None else take_strings(self.values, self.indices)


class Columns:
    """Subclasses provide the classified cells of a column, and may bypass them where faster."""

    row_count: int
    time_zones: Mapping[str, str]
    """The zone of each column whose type declares one."""
    number_reader: NumberReader
    raw_columns: Sequence[Any] = ()

    def get_cells(self, name: str) -> tuple[Cells, int]:
        """Return cells that include column `name`, and its index in them."""
        raise NotImplementedError

    def read_numbers(self, names: Sequence[str]) -> Floats:
        """Return a new array with a row for each of `names`, and NaN where missing."""
        raise NotImplementedError

    def read_required_numbers(self, name: str) -> Floats:
        return self.number_reader.read_required_column(*self.get_cells(name))

    def read_offsets(self, name: str, is_exposure: bool) -> Floats:
        """Return the offsets in column `name`. That of an exposure is its logarithm."""
        values = self.read_required_numbers(name)
        if not is_exposure:
            return values
        reason = "is not positive, as an exposure must be: correct it or remove the row"
        self.reject_rows(name, values <= 0, reason)
        return np.log(values)

    def read_strings(self, name: str) -> Strings:
        cells, j = self.get_cells(name)
        return Strings(cells.get_column(j), cells.types[j] <= cell_types.PLACEHOLDER)

    def read_times(self, name: str) -> Times:
        """Raise for a value that is neither missing nor a date in some order of day and month."""
        strings = self.read_strings(name)
        times = parse_times(strings.values)
        for seconds in times[:2]:
            seconds[strings.is_missing] = np.nan
        is_invalid = np.isnan(times.day_first) & np.isnan(times.month_first) & ~strings.is_missing
        reason = (
            "is not a date: correct it, name it in --missing, or read the column as categorical"
        )
        self.reject_rows(name, strings.expand_array(is_invalid), reason)
        times.is_utc[:] |= name in self.time_zones
        return Times(*map(strings.expand_array, times))

    def reject_rows(self, name: str, is_invalid: Array, reason: str) -> None:
        """Raise with the location and the content of the first row that `is_invalid`."""
        if is_invalid.any():
            cells, j = self.get_cells(name)
            cells.reject_cells([j], is_invalid, reason)


class CellColumns(Columns):
    """Rows of a file, all of whose cells have been classified."""

    def __init__(
        self, cells: Cells, number_reader: NumberReader, time_zones: Mapping[str, str]
    ) -> None:
        self.cells, self.number_reader, self.time_zones = cells, number_reader, time_zones
        self.row_count, self.raw_columns = len(cells.row_numbers), cells.raw_columns
        self.indices = dict(zip(cells.names, range(len(cells.names)), strict=True))

    def get_cells(self, name: str) -> tuple[Cells, int]:
        return self.cells, self.indices[name]

    def read_numbers(self, names: Sequence[str]) -> Floats:
        return self.number_reader.read_columns(self.cells, [self.indices[name] for name in names])


def _encode_dictionary(array: Any) -> tuple[Any, Array]:
    """Return the values that occur in `array`, including null, and each row's index among them."""
    if not pa.types.is_dictionary(array.type):
        array = pc.dictionary_encode(array, "encode", memory_pool=MEMORY_POOL)
        return array.dictionary, view_buffer(array.indices, np.int32)
    # A category that no row has is not in the training rows, and so gets no feature.
    if not array.null_count and len(array.dictionary) <= len(array):  # cheaper than hashing
        indices = view_buffer(array.indices, array.type.index_type.to_pandas_dtype())
        indices, is_used = indices.astype(np.intp), np.zeros(len(array.dictionary), bool)
        is_used[indices] = True
        if is_used.all():
            return array.dictionary, indices
        used = convert_to_arrow(np.flatnonzero(is_used))
        return pa.DictionaryArray.from_arrays(used, array.dictionary), (is_used.cumsum() - 1)[
            indices
        ]
    used = pc.dictionary_encode(array.indices, "encode", memory_pool=MEMORY_POOL)
    values = pa.DictionaryArray.from_arrays(used.dictionary, array.dictionary)
    return values, view_buffer(used.indices, np.int32)


class FrameColumns(Columns):
    """Rows of a data frame. Only its distinct strings become cells."""

    def __init__(
        self,
        table: FrameTable,
        request: CellRequest,
        missing_words: Sequence[str],
        batch: tuple[int, list[Any]],
    ) -> None:
        self.table, self.request, self.missing_words = table, request, missing_words
        self.first_row, arrays = batch
        self.arrays, self.row_count = dict(zip(request.names, arrays, strict=True)), len(arrays[0])
        self.time_zones, self.number_reader = table.time_zones, NumberReader("", None)
        self.strings: dict[str, Strings] = {}

    def _classify_values(self, name: str, array: Any) -> Cells:
        cells = self.table.read_cells(
            self.request._replace(names=[name]), (self.first_row, [array])
        )
        mark_missing(cells, self.missing_words)
        return cells

    def get_cells(self, name: str) -> tuple[Cells, int]:
        return self._classify_values(name, self.arrays[name]), 0

    def read_numbers(self, names: Sequence[str]) -> Floats:
        values = np.empty((len(names), self.row_count))
        for row, name in zip(values, names, strict=True):
            if is_number_type(self.arrays[name].type) and not self.missing_words:
                row[:] = convert_to_floats(self.arrays[name])
                if not (
                    np.fmax.reduce(row) > MAX_MAGNITUDE or np.fmin.reduce(row) < -MAX_MAGNITUDE
                ):
                    continue
            row[:] = self.number_reader.read_columns(self.get_cells(name)[0], [0])
        return values

    def _store_strings(self, names: Sequence[str]) -> None:
        """Classify the distinct values of columns that are read alike. Each call is slow."""
        dictionaries, indices = zip(
            *(_encode_dictionary(self.arrays[name]) for name in names), strict=True
        )
        values = dictionaries[0]
        if len(names) > 1:
            texts = map(self.table.format_column, names, dictionaries, strict=True)
            values = pa.concat_arrays(list(texts), MEMORY_POOL)
        cells, start = self._classify_values(names[0], values), 0
        is_missing = cells.types[0] <= cell_types.PLACEHOLDER
        for name, dictionary, rows in zip(names, dictionaries, indices, strict=True):
            stop = start + len(dictionary)
            strings = cells.strings.slice_rows(start, stop)
            self.strings[name], start = Strings(strings, is_missing[start:stop], rows), stop

    def _is_verbatim_text(self, name: str) -> bool:
        return name in self.request.verbatim and is_text(get_value_type(self.arrays[name].type))

    def read_strings(self, name: str) -> Strings:
        if name not in self.strings:
            is_text_column = self._is_verbatim_text(name)
            try:
                self._store_strings(
                    list(filter(self._is_verbatim_text, self.arrays)) if is_text_column else [name]
                )
            except pa.ArrowNotImplementedError:  # the cells name the column if they fail too
                return super().read_strings(name)
        return self.strings[name]

    def read_times(self, name: str) -> Times:
        if not is_date(self.arrays[name].type):
            return super().read_times(name)
        seconds = convert_to_floats(self.arrays[name])
        return Times(seconds, seconds, np.full(self.row_count, name in self.time_zones))


def iterate_frame_columns(
    table: FrameTable, request: CellRequest, missing_words: Sequence[str] = ()
) -> Iterator[FrameColumns]:
    for batch in table.enumerate_batches(request.names, table.BATCH_BYTES):
        yield FrameColumns(table, request, missing_words, batch)
