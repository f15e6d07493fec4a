"""Parse whole lines of LIBSVM text: `label [qid:n] index:value ... [# comment]`."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.io.decimals import ONE, read_digits, read_number
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import inlined, kernel

MAX_INDEX = 2**31 - 1
_MAX_TOKEN_BYTES = 1000  # inspected to describe an invalid token
_MAX_DISPLAY_LENGTH = 40  # of a token in an error message
_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _COLON = b"\t\n\r #:"
_QID = tuple(b"qid:")


class LibsvmChunk(NamedTuple):
    """Rows in CSR form with the file's own indices. A row without a label has NaN."""

    labels: Floats
    line_numbers: Array
    starts: Array
    indices: Array
    values: Floats

    def get_line_number(self, entry_index: int) -> int:
        """Return the number of the line that contains the entry `entry_index`."""
        return int(self.line_numbers[np.searchsorted(self.starts, entry_index, side="right") - 1])


class ParseError(NamedTuple):
    line_index: int
    reason: str


@kernel
def _count_rows_and_entries(text: Array) -> tuple[int, int]:
    """Return upper bounds on the row count and the entry count."""
    row_count = entry_count = 0
    for offset in range(len(text)):
        row_count += (text[offset] == _NEWLINE) | (text[offset] == _RETURN)
        entry_count += text[offset] == _COLON
    return row_count, entry_count


@inlined
def _is_line_end(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)


@inlined
def _is_token_end(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _HASH) | _is_line_end(byte)


@inlined
def _skip_blanks(text: Array, offset: Any) -> Any:
    while (text[offset] == _SPACE) | (text[offset] == _TAB):
        offset += ONE
    return offset


@inlined
def _skip_qid(text: Array, offset: Any) -> Any:
    end = offset
    for byte in _QID:
        if text[end] != byte:
            return offset
        end += ONE
    number, end = read_number(text, end)
    return _skip_blanks(text, end) if number == number and _is_token_end(text[end]) else offset


@kernel
def _parse_rows(
    text: Array, max_magnitude: float, chunk: LibsvmChunk
) -> tuple[int, int, Any, bool]:
    """Fill `chunk` with the rows of `text`.

    Return the row count, the line count, an invalid token's offset or -1, and whether each row's
    indices were strictly increasing.
    """
    offset, entry_count = np.uint64(0), np.uint64(0)
    row_count, line_index, is_sorted = 0, 0, True
    chunk.starts[0] = 0
    while offset < np.uint64(len(text)):
        offset = _skip_blanks(text, offset)
        if not _is_token_end(text[offset]):
            label, end = read_number(text, offset)
            if abs(label) <= max_magnitude and _is_token_end(text[end]):
                offset = _skip_blanks(text, end)
            else:
                label = np.nan
            offset = _skip_qid(text, offset)
            min_index = np.uint64(0)
            while not _is_token_end(text[offset]):
                index, end, _ = read_digits(text, offset, np.uint64(0))
                if end == offset or text[end] != _COLON or index > np.uint64(MAX_INDEX):
                    return row_count, line_index, np.int64(offset), is_sorted
                value, end = read_number(text, end + ONE)
                if not (abs(value) <= max_magnitude and _is_token_end(text[end])):
                    return row_count, line_index, np.int64(offset), is_sorted
                is_sorted &= index >= min_index
                min_index = index + ONE
                chunk.indices[entry_count], chunk.values[entry_count] = index, value
                entry_count += ONE
                offset = _skip_blanks(text, end)
            chunk.labels[row_count], chunk.line_numbers[row_count] = label, line_index
            row_count += 1
            chunk.starts[row_count] = entry_count
        while not _is_line_end(text[offset]):
            offset += ONE
        offset += ONE
        if (
            text[offset - ONE] == _RETURN
            and offset < np.uint64(len(text))
            and text[offset] == _NEWLINE
        ):
            offset += ONE
        line_index += 1
    return row_count, line_index, -1, is_sorted


def parse_lines(data: bytes, max_magnitude: float) -> tuple[LibsvmChunk, int] | ParseError:
    """Return the rows and the line count. `data` ends with a line break; lines count from 0."""
    text = np.frombuffer(data, np.uint8)
    row_count, entry_count = _count_rows_and_entries(text)
    chunk = LibsvmChunk(
        np.empty(row_count),
        np.empty(row_count, np.int64),
        np.empty(row_count + 1, np.int64),
        np.empty(entry_count, np.int32),
        np.empty(entry_count),
    )
    row_count, line_count, error_offset, is_sorted = _parse_rows(text, max_magnitude, chunk)
    entry_count = chunk.starts[row_count]
    lengths = row_count, row_count, row_count + 1, entry_count, entry_count
    chunk = LibsvmChunk(*(array[:length] for array, length in zip(chunk, lengths, strict=True)))
    if not is_sorted and entry_count:
        matrix = sparse.csr_array((chunk.values, chunk.indices, chunk.starts), (row_count, 2**31))
        matrix.sort_indices()
        chunk = chunk._replace(indices=matrix.indices.astype(np.int32), values=matrix.data)
        duplicates = np.flatnonzero(chunk.indices[1:] == chunk.indices[:-1]) + 1
        for entry_index in duplicates[~np.isin(duplicates, chunk.starts)][:1]:
            return ParseError(
                chunk.get_line_number(entry_index),
                f"index {chunk.indices[entry_index]} appears twice",
            )
    if error_offset >= 0:
        token = re.split(
            rb"[ \t\r\n#]", data[error_offset : error_offset + _MAX_TOKEN_BYTES], maxsplit=1
        )[0]
        return ParseError(
            line_count, _describe_invalid_token(token.decode(errors="replace"), max_magnitude)
        )
    return chunk, line_count


def _describe_invalid_token(token: str, max_magnitude: float) -> str:
    quoted_token = repr(token[:_MAX_DISPLAY_LENGTH] + "..." * (len(token) > _MAX_DISPLAY_LENGTH))
    index, colon, value = token.rpartition(":")
    if "\0" in token:
        return (
            "found a zero byte: this is a binary file, or UTF-16 text that needs --encoding utf-16"
        )
    if re.fullmatch(r"[-+.\d]+(,[-+.\d]+)+", token):
        return (
            f"{quoted_token} is not one label: "
            "multi-label rows, CSV and decimal commas are unsupported"
        )
    if colon and not (index.isascii() and index.isdigit()):
        return f"the index in {quoted_token} is not a non-negative integer"
    if colon and int(index) > MAX_INDEX:
        return f"the index in {quoted_token} is above the limit of {MAX_INDEX:,}"
    try:
        magnitude = abs(float(value))
    except ValueError:
        magnitude = None
    if magnitude is not None and not math.isfinite(magnitude):
        return f"{quoted_token} is not finite: NaN, infinity and numbers above 1.8e308 are invalid"
    if magnitude is not None and magnitude > max_magnitude:
        return f"{quoted_token} is beyond the limit of {max_magnitude:g}"
    if colon:
        defect = "not a number" if value else "missing; is the file truncated?"
        return f"the value in {quoted_token} is {defect}"
    return (
        f"{quoted_token} is neither a leading numeric label nor index:value "
        "(a table needs --target)"
    )
