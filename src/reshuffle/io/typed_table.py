"""Read tables with typed columns: the base class for Parquet files and data frames."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.io.cells import (
    MEMORY_POOL,
    CellRequest,
    Cells,
    concatenate_arrow_strings,
    normalize_to_nfc,
    read_cells,
    view_buffer,
)
from reshuffle.io.column_names import check_unique_columns, match_names, normalize_name
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

TEXT, DURATION, INTEGER, DATE = "text", "duration", "integer", "date"
CATEGORICAL_TEXT, CATEGORICAL_VALUES = CATEGORICAL_TYPES = "categorical text", "categorical values"
_SECONDS_PER_DAY = 86_400
_MIN_BATCH_ROWS = 256  # each batch has a cost per column
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_text(dtype: Any) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_number_type(dtype: Any) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def is_date(dtype: Any) -> bool:
    return pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)


def get_value_type(dtype: Any) -> Any:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def _classify_type(dtype: Any) -> str:
    if is_date(get_value_type(dtype)):
        return DATE
    if pa.types.is_dictionary(dtype):
        return CATEGORICAL_TEXT if is_text(dtype.value_type) else CATEGORICAL_VALUES
    if pa.types.is_duration(dtype):
        return DURATION
    return TEXT if is_text(dtype) else INTEGER if pa.types.is_integer(dtype) else ""


def convert_to_floats(array: Any) -> Floats:
    """Return NaN for null, and seconds for a duration, or since 1970 for a date or timestamp."""
    if pa.types.is_date(array.type):
        return convert_to_floats(array.cast(pa.date32()).view(pa.int32())) * _SECONDS_PER_DAY
    if pa.types.is_temporal(array.type):
        ticks_per_second = _TICKS_PER_SECOND[array.type.unit]
        # Dividing first keeps whole seconds exact: float64 would round a count of nanoseconds.
        seconds, ticks = np.divmod(view_buffer(array, np.int64), ticks_per_second)
        return _mask_nulls(array, seconds + ticks / ticks_per_second)
    values = view_buffer(array, array.type.to_pandas_dtype()).astype(np.float64, copy=False)
    return _mask_nulls(array, values)


def _mask_nulls(array: Any, values: Floats) -> Floats:
    if not array.null_count:
        return values
    return np.where(view_buffer(array.is_null().cast(pa.uint8()), np.uint8), np.nan, values)


def _format_times(array: Any) -> Any:
    """Format times so that the text is the same in every unit and time zone."""
    dtype = array.type
    if pa.types.is_duration(dtype):
        return _format_cells(pa.array(convert_to_floats(array)))
    if pa.types.is_timestamp(dtype):
        array = array.cast(pa.timestamp(dtype.unit))  # Arrow stores UTC
    text = array.cast(pa.string(), memory_pool=MEMORY_POOL)
    return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def _format_cells(array: Any) -> Any:
    """Format the values as a CSV file of the same table would."""
    text = array.cast(pa.string(), memory_pool=MEMORY_POOL)
    if pa.types.is_floating(array.type):  # Arrow would give long ids an exponent
        integers = array.cast(pa.int64(), safe=False)
        is_integer = pc.equal(integers.cast(array.type, safe=False), array)
        text = pc.if_else(is_integer, integers.cast(pa.string()), text)
    if text.null_count:  # the bytes under a null are arbitrary
        buffers = [None, pa.py_buffer(bytes(4 * len(text) + 4)), pa.py_buffer(b"")]
        text = pc.coalesce(text, pa.Array.from_buffers(text.type, len(text), buffers))
    return text


def _decode_dictionary(array: Any) -> Any:
    dictionary = array.dictionary
    if dictionary.type == pa.string_view():  # Arrow cannot take from views
        dictionary = dictionary.cast(pa.large_string())
    return pc.take(dictionary, array.indices, memory_pool=MEMORY_POOL)


class TypedTable:
    """Subclasses yield Arrow arrays from `_read_batches`. Row numbers start at 1."""

    separator, blank_row_count, has_header = "", 0, True

    def __init__(
        self,
        source_name: str,
        labels: Sequence[Any],
        expected: Collection[str],
        index_labels: Any = (),
    ) -> None:
        self.source_name = source_name
        self.names = match_names(list(map(normalize_name, labels)), expected)
        self.labels = dict(zip(self.names, labels, strict=True))
        self.index_names = {name for name, label in self.labels.items() if label in index_labels}
        self.declared_types: dict[str, str] = {}
        self.time_zones: dict[str, str] = {}

    def _declare_types(self, dtypes: dict[Any, Any]) -> None:
        self.declared_types = {
            name: _classify_type(dtypes[label])
            for name, label in self.labels.items()
            if label in dtypes
        }
        self.time_zones = {
            name: zone
            for name, label in self.labels.items()
            if (zone := label in dtypes and getattr(get_value_type(dtypes[label]), "tz", None))
        }

    def estimate_buffer_bytes(self, names: Collection[str], thread_count: int) -> int:
        return 0

    def _read_batches(self, labels: list[Any], batch_bytes: int) -> Iterator[list[Any]]:
        raise NotImplementedError

    def read_cells(self, request: CellRequest, batch: tuple[int, list[Any]]) -> Cells:
        first_row, arrays = batch
        arrays, raw_arrays = arrays[: len(request.names)], arrays[len(request.names) :]
        row_count, string_arrays, numeric_columns = len(arrays[0]), list[Any](), list[Floats]()
        column_offsets = np.full(len(arrays), -1)
        for j, (name, array) in enumerate(zip(request.names, arrays, strict=True)):
            if pa.types.is_dictionary(array.type):
                array = _decode_dictionary(array)
            is_time = request.normalize_times and pa.types.is_temporal(array.type)
            is_duration = is_time and pa.types.is_duration(array.type)
            if (is_number_type(array.type) or is_duration) and name not in request.text_columns:
                numeric_columns.append(convert_to_floats(array))
                continue
            column_offsets[j] = len(string_arrays) * row_count
            string_arrays.append(self.format_column(name, array, is_time))
        indices = np.arange(row_count)
        raw = normalize_to_nfc(*concatenate_arrow_strings(string_arrays))
        cells = read_cells(
            self.source_name,
            request,
            first_row + indices,
            raw,
            column_offsets,
            indices,
            numeric_columns,
        )
        if not raw_arrays:
            return cells
        raw_columns = map(self.format_column, request.raw_names, raw_arrays, strict=True)
        return cells._replace(raw_columns=list(raw_columns))

    def format_column(self, name: str, array: Any, is_time: bool = False) -> Any:
        if pa.types.is_dictionary(array.type):
            array = _decode_dictionary(array)
        try:
            return _format_cells(_format_times(array) if is_time else array)
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.source_name}, column {name!r} holds {array.type}, which is neither "
                "numeric nor UTF-8 text: exclude it with --drop."
            ) from error

    def enumerate_batches(
        self, names: Sequence[str], batch_bytes: int
    ) -> Iterator[tuple[int, list[Any]]]:
        """Yield the number of each batch's first row, and its arrays."""
        row_number = 1
        for arrays in self._read_batches([self.labels[name] for name in names], batch_bytes):
            if len(arrays[0]):
                yield row_number, arrays
                row_number += len(arrays[0])

    def iterate_cells(
        self, request: CellRequest, thread_pool: ThreadPool, batch_bytes: int
    ) -> Iterator[Cells]:
        batches = self.enumerate_batches([*request.names, *request.raw_names], batch_bytes)
        return thread_pool.map_ordered(partial(self.read_cells, request), batches)


def get_column_labels(frame: Any) -> list[Any]:
    """An Arrow table's `columns` are its data."""
    return list(
        frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns
    )


class FrameTable(TypedTable):
    """A pandas or Polars frame, or an Arrow table. Only the expected columns are converted."""

    SOURCE_NAME = "The data frame"
    BATCH_BYTES = 2**27
    """Few batches copy least, but the offsets of a batch's text have 32 bits."""

    def __init__(self, frame: Any, expected: Collection[str]) -> None:
        super().__init__(self.SOURCE_NAME, get_column_labels(frame), expected)
        check_unique_columns(self.source_name, self.names, expected)
        used_labels = [self.labels[name] for name in expected if name in self.labels]
        self.arrays = {label: self._convert_column(frame[label]) for label in used_labels}
        self._declare_types({label: array.type for label, array in self.arrays.items()})

    def _convert_column(self, column: Any) -> Any:
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return column
        if hasattr(column, "to_arrow"):
            return column.to_arrow()
        if hasattr(column.dtype, "fill_value"):
            column = column.sparse.to_dense()
        if column.dtype == np.float64 and not np.isnan(
            (values := column.to_numpy()).min(initial=0)
        ):
            return pa.array(values)  # Arrow's own search for NaN is twenty times slower
        with suppress(pa.ArrowException, OverflowError, TypeError):  # objects of several types
            array = pa.array(column)
            if not isinstance(get_value_type(array.type), pa.BaseExtensionType):  # such as periods
                return array
        return pa.array(column.astype("string"))

    def _read_batches(self, labels: list[Any], batch_bytes: int) -> Iterator[list[Any]]:
        table = pa.table(
            [self.arrays[label] for label in labels], list(map(str, range(len(labels))))
        )
        row_bytes = max(8 * len(labels), table.nbytes // max(1, len(table)))
        batch_rows = max(_MIN_BATCH_ROWS, batch_bytes // row_bytes)
        for start in range(0, len(table), batch_rows):
            for batch in table.slice(start, batch_rows).combine_chunks().to_batches():
                yield batch.columns
