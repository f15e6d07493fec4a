"""Read a table of delimited text, such as CSV: its header, then its chunks in parallel."""

import csv
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.io.cell_types import mark_nonempty_rows
from reshuffle.io.cells import (
    MEMORY_POOL,
    CellRequest,
    Cells,
    convert_to_arrow,
    normalize_to_nfc,
    read_cells,
)
from reshuffle.io.column_names import is_number, match_names
from reshuffle.io.csv_chunks import ChunkReader, CsvChunk
from reshuffle.io.csv_parsers import ParsedRows, estimate_parser_bytes, parse_rows
from reshuffle.io.dialects import WHITESPACE, Dialect, TextOptions
from reshuffle.io.headers import find_header, looks_like_libsvm
from reshuffle.io.row_boundaries import NEWLINE, RETURN, find_merged_rows
from reshuffle.io.strings import StringArray
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.thread_pool import ThreadPool

_MATRIX_MARKET = b"%%MatrixMarket"
_MAX_DISPLAY_LENGTH = 60  # of a row in an error message


class DelimitedTable:
    """An open file whose header has been read. Rows are numbered as in a spreadsheet."""

    def __init__(
        self,
        source_name: str,
        file: IO[bytes],
        expected: Collection[str],
        options: TextOptions,
        memory_limit: int,
    ) -> None:
        self.source_name, self.blank_row_count = source_name, 0
        self.reader = ChunkReader(source_name, file, memory_limit)
        self.declared_types: dict[str, str] = {}
        self.time_zones: dict[str, str] = {}
        self.index_names: set[str] = set()
        head = self.reader.read_head()
        if is_matrix_market := head.startswith(_MATRIX_MARKET):
            options = options._replace(header=False)
            if not re.match(rb"\S+ +matrix +coordinate +\S+ +general", head):
                raise ValueError(
                    f"{source_name} is Matrix Market text, but not coordinate general."
                )
        if not (header := find_header(head, expected, options)):
            self.reader.check_row_length(len(head), 1)
            raise ValueError(f"There are no rows in {source_name}.")
        self.dialect, self.separator = Dialect(header.separator, options.quoting), header.separator
        self.reader.check_row_length(header.stop - header.start, header.row_number)
        self.reader.check_encoding(head[: header.stop], 1)
        self.names = match_names(header.cells, expected)
        # In Matrix Market text, the first record is the matrix's size and never a row.
        self.header_bytes = b"" if is_matrix_market else head[header.start : header.stop]
        self.first_row_number, self.buffered_bytes = header.row_number + 1, head[header.stop :]
        self.has_header = True
        if options.header is False:
            self.treat_header_as_row()
        elif options.header is None:
            self._check_header(head, expected)

    def _check_header(self, head: bytes, expected: Collection[str]) -> None:
        matches = set(expected) & set(self.names)
        is_pair = len(self.names) == 2 and all(map(str.isdigit, self.names))  # 1,2 is also a label
        if not (matches or is_pair) and looks_like_libsvm(head):
            raise ValueError(f"{self.source_name} is LIBSVM text, which has no named columns.")
        numbers = [name for name in self.names if is_number(name)]
        if len(matches) == 1 and matches < set(numbers) and not all(map(str.isdigit, numbers)):
            reason = "it may be a header or a row of data: give --header or --no-header"
            raise self.reader.create_error(self.first_row_number - 1, reason)

    def treat_header_as_row(self) -> None:
        """Read the detected header as the first row, and name the columns 1, 2, ..."""
        self.names, self.has_header = [str(k + 1) for k in range(len(self.names))], False
        self.first_row_number -= bool(self.header_bytes)
        self.buffered_bytes, self.header_bytes = self.header_bytes + self.buffered_bytes, b""

    def estimate_buffer_bytes(self, names: Collection[str], thread_count: int) -> int:
        return estimate_parser_bytes(len(self.names)) * thread_count

    def _remove_repeated_headers(self, chunk: CsvChunk) -> bytes:
        """Replace each header that concatenating files has repeated by a blank row."""
        header = chunk.dialect.normalize_lines(self.header_bytes).rstrip(b"\r\n")
        if len(self.names) < 2 or not header or header not in chunk.data:
            return chunk.data
        pattern = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?" + re.escape(header) + rb"(?=[\r\n])"
        return re.sub(pattern, b"\x1a", chunk.data)

    def _parse_chunk(self, chunk: CsvChunk) -> tuple[ParsedRows, Array]:
        """Return the cells of the complete rows, and the indices of those rows in `chunk`."""
        self.reader.check_encoding(chunk.data, chunk.first_row_number, chunk.offsets)
        delimiter, column_count = chunk.dialect.delimiter, len(self.names)
        if self.dialect.quoting is None:
            index = find_merged_rows(chunk.data, chunk.offsets, delimiter, column_count)
            if index is not None:
                raise self.reader.create_error(
                    chunk.first_row_number + index,
                    'a quote (") opens a cell that spans lines which look like rows: give '
                    "--quoting none if they are rows, or --quoting double if they are one cell",
                )
        try:
            parsed = parse_rows(self._remove_repeated_headers(chunk), chunk.dialect, column_count)
        except csv.Error as error:
            reason = f"at or after this row, {error}"
            raise self.reader.create_error(chunk.first_row_number, reason) from None
        for index, cell_count, text in parsed.irregular_rows:
            if text.strip(f'{delimiter} \t"\xa0\x1a\0'):
                hint = f"a cell that contains the separator, {self.separator!r}, needs quotes"
                if self.separator in " \t" and 2 * self.separator in text:
                    hint = f"for aligned columns, give --separator {WHITESPACE}"
                excerpt = text[:_MAX_DISPLAY_LENGTH]
                raise self.reader.create_error(
                    chunk.first_row_number + index,
                    f"{excerpt!r} has {cell_count} cells, not {column_count}; {hint}",
                )
        skipped_indices = [index for index, *_ in parsed.irregular_rows]
        indices = np.arange(len(chunk.offsets) - 1)
        return parsed, np.delete(indices, skipped_indices) if skipped_indices else indices

    def _read_cells(
        self, request: CellRequest, column_indices: Array, chunk: CsvChunk
    ) -> tuple[Cells, int]:
        """Return the requested cells of `chunk`, and its number of blank rows."""
        (raw, column_offsets, row_offsets, _), indices = self._parse_chunk(chunk)
        strings = normalize_to_nfc(*raw)
        row_numbers, is_kept = chunk.first_row_number + indices, np.zeros(len(indices), bool)
        first_named = next(k for k, name in enumerate(self.names) if name)
        unnamed_indices = [k for k, name in enumerate(self.names) if k > first_named and not name]
        mark_nonempty_rows(*strings, column_offsets[unnamed_indices], row_offsets, is_kept)
        if is_kept.any():
            reason = "it has a value in a column without a name"
            raise self.reader.create_error(row_numbers[is_kept.argmax()], reason)
        if request.keep_empty_rows:  # with one column, an empty line is a missing value
            first_bytes = np.frombuffer(chunk.data, np.uint8)[chunk.offsets[indices]]
            is_kept = (first_bytes != NEWLINE) & (first_bytes != RETURN) | (len(self.names) == 1)
        else:
            mark_nonempty_rows(*strings, column_offsets, row_offsets, is_kept)
        cells = read_cells(
            self.source_name,
            request,
            row_numbers[is_kept],
            strings,
            column_offsets[column_indices],
            row_offsets[is_kept],
        )
        if request.raw_names:
            offsets = column_offsets[list(map(self.names.index, request.raw_names))]
            raw_columns = [self._take_raw_cells(raw, k + row_offsets[is_kept]) for k in offsets]
            cells = cells._replace(raw_columns=raw_columns)
        return cells, len(chunk.offsets) - 1 - len(cells.row_numbers)

    def _take_raw_cells(self, raw: StringArray, indices: Array) -> Any:
        array = pc.take(convert_to_arrow(raw), convert_to_arrow(indices), memory_pool=MEMORY_POOL)
        if self.separator not in (self.dialect.delimiter, WHITESPACE):  # in a quoted cell
            array = pc.replace_substring(array, self.dialect.delimiter, self.separator)
        return array.cast(pa.string(), memory_pool=MEMORY_POOL)

    def iterate_cells(
        self, request: CellRequest, thread_pool: ThreadPool, batch_bytes: int
    ) -> Iterator[Cells]:
        indices_by_name = {name: k for k, name in enumerate(self.names)}
        column_indices = np.array([indices_by_name[name] for name in request.names])
        chunks = self.reader.iterate_chunks(
            self.buffered_bytes, self.first_row_number, self.dialect, len(self.names), batch_bytes
        )
        read_chunk = partial(self._read_cells, request, column_indices)
        for cells, blank_rows in thread_pool.map_ordered(read_chunk, chunks):
            self.blank_row_count += blank_rows
            if len(cells.row_numbers):
                yield cells
