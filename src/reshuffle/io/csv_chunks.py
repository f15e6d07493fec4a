"""Split a stream of delimited text into chunks of whole rows, within a memory limit."""

import codecs
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from reshuffle.io.dialects import Dialect, convert_escapes
from reshuffle.io.headers import HEAD_BYTES, MIN_RECORDS
from reshuffle.io.row_boundaries import find_row_offsets
from reshuffle.io.streams import ENCODING_HINT, LineTooLongError, read_bytes, read_lines
from reshuffle.runtime.arrays import Array

_MIN_CELL_BYTES = 6  # shorter cells count as this long, since each takes memory once it is read
_MIN_ROW_LIMIT = 16  # of a chunk: parsing has a cost per column, however few rows there are
_MAX_ROW_BYTES = 2**25
_MEMORY_PER_ROW_BYTE = 64  # for the cells of every chunk that is in flight
_HEAD_LINES = 12  # enough to detect the header below a few titles
_BINARY_PROBE_BYTES = 1000  # UTF-16 text and binary files have a zero byte within these


class CsvChunk(NamedTuple):
    """Whole rows that `dialect` has normalised. Row i is `data[offsets[i] : offsets[i + 1]]`."""

    first_row_number: int
    data: bytes
    offsets: Array
    dialect: Dialect


class ChunkReader:
    """Reads the bytes of one file, and reports errors by row number."""

    def __init__(self, source_name: str, file: IO[bytes], memory_limit: int) -> None:
        self.source_name, self.file = source_name, file
        self.max_row_bytes = min(_MAX_ROW_BYTES, memory_limit // _MEMORY_PER_ROW_BYTE)

    def create_error(self, row_number: int, reason: str) -> ValueError:
        return ValueError(f"{self.source_name}, row {row_number}: {reason}")

    def check_row_length(self, byte_count: int, row_number: int) -> None:
        if byte_count > self.max_row_bytes:
            error = LineTooLongError(byte_count)
            reason = error.format_reason(_MAX_ROW_BYTES, _MEMORY_PER_ROW_BYTE)
            raise self.create_error(row_number, f"{reason}; is a quote left open?")

    def check_encoding(
        self, data: bytes, first_row_number: int, offsets: Array | None = None
    ) -> None:
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            index = 0 if offsets is None else int(offsets[1:].searchsorted(error.start, "right"))
            reason = f"the text is not valid UTF-8; {ENCODING_HINT}"
            raise self.create_error(first_row_number + index, reason) from None

    def read_head(self) -> bytes:
        """Read enough of the file's start to detect its separator and header."""
        head = read_bytes(self.file, HEAD_BYTES, self.source_name).removeprefix(codecs.BOM_UTF8)
        if b"\0" in head[:_BINARY_PROBE_BYTES]:
            raise ValueError(
                f"{self.source_name} is UTF-16 text or a binary file. "
                f"If it is text, {ENCODING_HINT}."
            )
        while len(head) < MIN_RECORDS * self.max_row_bytes:
            lines = head.splitlines()
            long_line_count = sum(len(line) > HEAD_BYTES for line in lines)
            if len(lines) >= _HEAD_LINES or long_line_count > MIN_RECORDS:
                break
            if not (new_data := read_bytes(self.file, len(head) // 2 + 1, self.source_name)):
                break
            head += new_data
        return head

    def iterate_chunks(
        self, prefix: bytes, row_number: int, dialect: Dialect, column_count: int, chunk_bytes: int
    ) -> Iterator[CsvChunk]:
        """Yield `prefix`, which starts at `row_number`, and the rest of the file."""
        lines = read_lines(self.file, chunk_bytes, self.source_name, self.max_row_bytes, prefix)
        max_rows = max(_MIN_ROW_LIMIT, chunk_bytes // (_MIN_CELL_BYTES * column_count))
        delimiter, has_quotes = ord(dialect.delimiter), dialect.quoting != "none"
        data, min_bytes, is_exhausted = b"", chunk_bytes, False
        while True:
            while not is_exhausted and len(data) < min_bytes:
                try:
                    data += dialect.normalize_lines(new_data := next(lines, b""))
                except LineTooLongError as error:
                    self.check_row_length(error.byte_count, row_number + len(data.splitlines()))
                is_exhausted = not new_data
            if not data:
                return
            offsets, text = np.empty(max_rows + 1, np.int64), np.frombuffer(data, np.uint8)
            row_count, is_malformed = find_row_offsets(
                text, delimiter, has_quotes, chunk_bytes, offsets
            )
            if row_count:
                end = offsets[row_count]
                yield CsvChunk(row_number, data[:end], offsets[: row_count + 1], dialect)
                data, row_number, min_bytes = data[end:], row_number + row_count, chunk_bytes
            elif not (is_malformed or is_exhausted or len(data) > self.max_row_bytes):
                min_bytes = 2 * len(data)
            elif dialect.quoting is None and b'\\"' in data:
                # The row is not valid with doubled quotes: Spark and R write a backslash instead.
                dialect = dialect._replace(quoting="backslash")
                data = convert_escapes(data)
            else:
                self.check_row_length(0 if is_malformed or is_exhausted else len(data), row_number)
                raise self.create_error(
                    row_number,
                    'a quote (") opens a cell and is not closed at its end; if quotes are '
                    "ordinary characters here, give --quoting none",
                )
