"""Find the row boundaries of CSV text, and detect stray quotes that would merge rows."""

import numpy as np

from reshuffle.io.column_names import is_number
from reshuffle.io.decimals import ONE
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.jit import kernel

NEWLINE, RETURN, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'
_MIN_TEXT_DELIMITERS = 4  # prose seldom has this many commas, evenly spread over its lines


@kernel
def find_row_offsets(
    text: Array, delimiter: int, has_quotes: bool, chunk_bytes: int, offsets: Array
) -> tuple[int, bool]:
    """Write the start of each row and the end of the last to `offsets`, up to `chunk_bytes`.

    Return the row count, and whether the next row has a closing quote in the middle of a cell.
    """
    offset, stop, end, row_count = np.uint64(0), np.uint64(len(text)), 0, 0
    offsets[0] = 0
    while offset < stop:
        byte = text[offset]
        offset += ONE
        if byte > _QUOTE:
            continue
        if byte == NEWLINE or (byte == RETURN and (offset == stop or text[offset] != NEWLINE)):
            end, row_count = int(np.int64(offset)), row_count + 1
            offsets[row_count] = end
            if end >= chunk_bytes or row_count + 1 >= len(offsets):
                break
        elif (
            byte == _QUOTE
            and has_quotes
            and (np.int64(offset) == end + 1 or text[offset - ONE - ONE] == delimiter)
        ):
            has_line_break = False
            while offset + ONE < stop and (text[offset] != _QUOTE or text[offset + ONE] == _QUOTE):
                has_line_break |= (text[offset] == NEWLINE) | (text[offset] == RETURN)
                offset += ONE + np.uint64(text[offset] == _QUOTE)
            is_escaped = text[offset - ONE] == _BACKSLASH
            offset += ONE
            if offset >= stop:
                break
            is_mid_cell = (
                text[offset] != delimiter and text[offset] != NEWLINE and text[offset] != RETURN
            )
            if is_mid_cell and (is_escaped or (has_line_break and text[offset] > _SPACE)):
                return row_count, True
    return row_count, False


def _resembles_rows(record: bytes, delimiter: str, column_count: int) -> bool:
    lines = [line.decode().split(delimiter) for line in record.splitlines() if line]
    if any(len(cells) != column_count for cells in lines):
        return False
    is_numeric = np.array([[is_number(cell.strip()) for cell in cells] for cells in lines])
    if is_numeric.any():
        return bool((is_numeric.mean(axis=0) > 0.5).any())
    return delimiter == "\t" or (len(lines) - 1) * (column_count - 1) >= _MIN_TEXT_DELIMITERS


def find_merged_rows(data: bytes, offsets: Array, delimiter: str, column_count: int) -> int | None:
    """Return the index of a row whose quoted cell spans lines that are each a complete row."""
    if column_count < 2 or b'"' not in data:
        return None
    text = np.frombuffer(data, np.uint8)
    if np.count_nonzero(text == (NEWLINE if b"\n" in data else RETURN)) < len(offsets):
        return None
    delimiter_counts = np.diff(np.flatnonzero(text == ord(delimiter)).searchsorted(offsets))
    for index in np.flatnonzero(
        (delimiter_counts >= column_count) & (delimiter_counts % (column_count - 1) == 0)
    ):
        if _resembles_rows(data[offsets[index] : offsets[index + 1]], delimiter, column_count):
            return int(index)
    return None
