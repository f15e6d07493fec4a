"""Classify the text of table cells: missing, a number in some notation, a boolean or text."""

from typing import Any

import numpy as np

from reshuffle.io.decimals import LOWERCASE_BIT, MAX_EXACT_INTEGER, ONE, read_number
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import inlined, inlined_in_order, kernel

# Cell types. Their order matters: callers select ranges of them.
MISSING = 0
PLACEHOLDER = 1  # missing in a numeric column, and text in a categorical one: ?
PLAIN_NUMBER = 2  # 15
INTEGER_CODE = 3  # 007, or an integer that float64 would round
POINT_DECIMAL, COMMA_DECIMAL = 4, 5  # 1.5 and 1,5
AMBIGUOUS_POINT, AMBIGUOUS_COMMA = 6, 7  # 1.500 and 1,500; the value is 1.5
FORMATTED_NUMBER = 8  # $15, 15%, (15)
BOOLEAN = 9
TEXT = 10
CELL_TYPE_COUNT = 11

KEYWORDS = {
    MISSING: r"NA N/A n/a #N/A <NA> NaN nan NAN NaT null NULL Null \N",
    PLACEHOLDER: "None none ? . - -- \N{EN DASH} \N{EM DASH}",
    PLAIN_NUMBER: "inf Inf INF infinity Infinity",
    BOOLEAN: "true True TRUE false False FALSE",
}
_PACKED_KEYWORDS = np.array(
    [int.from_bytes(word.encode()) for words in KEYWORDS.values() for word in words.split()], "u8"
)
_KEYWORD_TYPES = np.array(
    [cell_type for cell_type, words in KEYWORDS.items() for _ in words.split()]
)
_NEWLINE, _RETURN, _SPACE, _QUOTE, _APOSTROPHE, _PLUS, _COMMA, _MINUS, _POINT = b"\n\r \"'+,-."
_ZERO, _NINE, _COLON, _LOWER_T = b"09:t"
_LOWER_A, _LOWER_Z = b"az"
_FIRST_NON_ASCII = 128
_DATE_LENGTH, _TIMESTAMP_LENGTH = 10, 19  # of 2024-03-01 and 2024-03-01 10:30:20
_MIDNIGHT = np.uint64(int.from_bytes(b"00:00:00"))
_TWO, _THREE, _EIGHT = np.uint64(2), np.uint64(3), np.uint64(8)
_NO_BREAK_SPACE, _THIN_SPACE, _NARROW_SPACE, _RIGHT_QUOTE, _UNICODE_MINUS = (
    int.from_bytes(character.encode()) for character in "\xa0\u2009\u202f\u2019\u2212"
)


def _create_byte_mask(characters: str) -> Array:
    return np.isin(np.arange(256), list(characters.encode()))


_IS_AFFIX = _create_byte_mask("()%$€£¥₹ \xa0\u202f-")
_IS_NUMBER_START = _IS_AFFIX | _create_byte_mask("0123456789+.,")


@inlined
def pack_bytes(text: Array, offset: Any, stop: Any) -> Any:
    """Pack the last 8 bytes or fewer of `text[offset:stop]` into a uint64."""
    key = np.uint64(0)
    for position in range(offset, stop):
        key = key << _EIGHT | np.uint64(text[position])
    return key


@inlined
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _NINE)


@inlined
def _trim_cell(text: Array, start: Any, stop: Any) -> tuple[Any, Any]:
    """Return `start` and `stop` without the whitespace around the cell."""
    first_offset = start
    while start < stop:
        if text[start] <= _SPACE:
            start += ONE
        elif text[stop - ONE] <= _SPACE:
            stop -= ONE
        elif (text[start] | text[stop - ONE]) < _FIRST_NON_ASCII or stop - start < _TWO:
            break
        elif pack_bytes(text, start, start + _TWO) == _NO_BREAK_SPACE:
            start += _TWO
        elif pack_bytes(text, stop - _TWO, stop) == _NO_BREAK_SPACE:
            stop -= _TWO
        else:
            break
    if start > first_offset and stop - start >= _TWO and text[start] == _QUOTE == text[stop - ONE]:
        return start + ONE, stop - ONE  # the parser keeps quotes that follow whitespace
    return start, stop


@inlined
def _measure_thousands_separator(
    text: Array, offset: Any, stop: Any, decimal_separator: int
) -> Any:
    """Return the byte length of the thousands separator at `offset`, or 0."""
    byte = text[offset]
    if (byte == _POINT + _COMMA - decimal_separator) | (byte == _SPACE) | (byte == _APOSTROPHE):
        return ONE
    if byte < _FIRST_NON_ASCII:
        return np.uint64(0)
    character = pack_bytes(text, offset, min(offset + _THREE, stop))
    return (
        _THREE
        if (character == _THIN_SPACE) | (character == _NARROW_SPACE) | (character == _RIGHT_QUOTE)
        else np.uint64(0)
    )


@inlined_in_order
def _parse_localized_number(
    text: Array, offset: Any, stop: Any, decimal_separator: int, scratch: Array
) -> float:
    """Parse a number with `decimal_separator` and any thousands separators, or return NaN."""
    scratch[0], length = _PLUS, ONE
    if pack_bytes(text, offset, min(offset + _THREE, stop)) == _UNICODE_MINUS:
        scratch[0], offset = _MINUS, offset + _THREE
    elif (text[offset] == _MINUS) | (text[offset] == _PLUS):
        scratch[0], offset = text[offset], offset + ONE
    digit_count = group_count = 0
    while offset < stop:
        if _is_digit(text[offset]):
            scratch[length] = text[offset]
            length, offset, digit_count = length + ONE, offset + ONE, digit_count + 1
            continue
        separator_length = _measure_thousands_separator(text, offset, stop, decimal_separator)
        if not separator_length:
            break
        # Indian grouping has two digits between commas: 1,23,456.
        min_digits = 1 if not group_count else 2 if text[offset] == _COMMA else 3
        if not min_digits <= digit_count <= 3 or scratch[1] == _ZERO:
            return np.nan
        offset, digit_count, group_count = offset + separator_length, 0, group_count + 1
    if group_count and digit_count != 3:
        return np.nan
    for position in range(offset, stop):
        if text[position] == _POINT + _COMMA - decimal_separator:
            return np.nan
        scratch[length] = _POINT if text[position] == decimal_separator else text[position]
        length += ONE
    scratch[length] = 0
    value, end = read_number(scratch, np.uint64(0))
    return value if end == length else np.nan


@inlined_in_order
def _classify_localized_number(
    text: Array, start: Any, stop: Any, scratch: Array
) -> tuple[int, float]:
    """Try both decimal separators, then again without affixes such as currency symbols."""
    for is_stripped in range(2):
        point_value = _parse_localized_number(text, start, stop, _POINT, scratch)
        comma_value = _parse_localized_number(text, start, stop, _COMMA, scratch)
        if point_value == point_value or comma_value == comma_value:
            if is_stripped:
                return FORMATTED_NUMBER, np.nan
            if comma_value != comma_value:
                return POINT_DECIMAL, point_value
            if point_value != point_value:
                return COMMA_DECIMAL, comma_value
            if point_value == comma_value:
                return PLAIN_NUMBER, point_value
            if abs(point_value) < abs(comma_value):
                return AMBIGUOUS_POINT, point_value
            return AMBIGUOUS_COMMA, comma_value
        length = stop - start
        while start < stop and _IS_AFFIX[text[start]]:
            start += ONE
        while start < stop and _IS_AFFIX[text[stop - ONE]]:
            stop -= ONE
        if start == stop or stop - start == length:
            break
    return TEXT, np.nan


@inlined
def _classify_keyword(text: Array, start: Any, stop: Any) -> tuple[int, float]:
    has_sign = stop - start > _THREE and (text[start] == _MINUS) | (text[start] == _PLUS)
    first_offset = start + np.uint64(has_sign)
    if stop - first_offset <= _EIGHT:
        key, cell_type = pack_bytes(text, first_offset, stop), TEXT
        for k in range(len(_PACKED_KEYWORDS)):
            cell_type = _KEYWORD_TYPES[k] if _PACKED_KEYWORDS[k] == key else cell_type
        if cell_type == PLAIN_NUMBER:
            return PLAIN_NUMBER, np.inf
        if cell_type == BOOLEAN and not has_sign:
            return BOOLEAN, 1.0 if text[start] | LOWERCASE_BIT == _LOWER_T else 0.0
        if cell_type <= PLACEHOLDER and (not has_sign or cell_type == MISSING):
            return cell_type, np.nan
    return TEXT, np.nan


@inlined_in_order
def _classify_cell(text: Array, start: Any, stop: Any, scratch: Array) -> tuple[int, float]:
    """Return the cell's type and its value, or NaN if it has none."""
    if start == stop:
        return MISSING, np.nan
    if _IS_NUMBER_START[text[start]]:
        value, end = read_number(text, start)
        if end == stop and value == value:
            first_offset = offset = start + np.uint64(text[start] < _POINT)
            while _is_digit(text[offset]):
                offset += ONE
            if text[offset] != _POINT:
                is_padded = (text[start] == _ZERO) & (stop - start > ONE)
                is_code = (offset == stop) & (is_padded | (abs(value) > MAX_EXACT_INTEGER))
                return (INTEGER_CODE if is_code else PLAIN_NUMBER), value
            may_be_grouped = (
                (stop - offset == np.uint64(4))
                & (offset > first_offset)
                & (offset - first_offset <= _THREE)
            )
            if may_be_grouped and text[first_offset] != _ZERO and _is_digit(text[stop - _TWO]):
                return (AMBIGUOUS_POINT if _is_digit(text[offset + ONE]) else POINT_DECIMAL), value
            return POINT_DECIMAL, value
        if not _LOWER_A <= text[end] | LOWERCASE_BIT <= _LOWER_Z:  # a letter rules out a number
            cell_type, value = _classify_localized_number(text, start, stop, scratch)
            if cell_type != TEXT:
                return cell_type, value
    if _is_digit(text[stop - ONE]):
        return TEXT, np.nan
    return _classify_keyword(text, start, stop)


@inlined
def _trim_zero_fraction(text: Array, start: Any, stop: Any, decimal_separator: int) -> Any:
    """Return `stop` without a fractional part that is all zeros."""
    offset = stop - ONE
    while offset > start and text[offset] == _ZERO:
        offset -= ONE
    return offset if offset > start and text[offset] == decimal_separator else stop


@inlined
def _trim_timestamp(text: Array, start: Any, stop: Any) -> Any:
    """Return the end of an ISO 8601 time without the zeros that only some writers add."""
    cell = text[start:stop]
    if not (cell[4] == _MINUS == cell[7] and cell[13] == _COLON == cell[16]):
        return stop
    cell[_DATE_LENGTH] = _SPACE
    if len(cell) > _TIMESTAMP_LENGTH and cell[_TIMESTAMP_LENGTH] == _POINT:
        while text[stop - ONE] == _ZERO:
            stop -= ONE
        stop -= np.uint64(text[stop - ONE] == _POINT)
    is_midnight = (
        pack_bytes(cell, np.uint64(_DATE_LENGTH + 1), np.uint64(_TIMESTAMP_LENGTH)) == _MIDNIGHT
    )
    return (
        start + np.uint64(_DATE_LENGTH)
        if is_midnight and stop - start == np.uint64(_TIMESTAMP_LENGTH)
        else stop
    )


@kernel
def scan_cells(
    raw: Array,
    raw_bounds: Array,
    column_offsets: Array,
    row_offsets: Array,
    is_verbatim: Array,
    text: Array,
    bounds: Array,
    types: Array,
    values: Floats,
    type_counts: Array,
    scratch: Array,
) -> None:
    """Classify cell `column_offsets[j] + row_offsets[i]` of `raw` as row i of column j.

    A column with a negative offset already has its `types` and `values`. `text` and `bounds`
    receive the normalised strings by which categories are compared. Where `is_verbatim[j]`, only an
    empty cell is missing, and any other is text.
    """
    offset, cell_index = np.uint64(0), np.uint64(0)
    bounds[0] = 0
    for j in range(np.uint64(len(column_offsets))):
        for i in range(np.uint64(len(row_offsets))):
            if column_offsets[j] >= 0:
                raw_index, cell_start = np.uint64(column_offsets[j] + row_offsets[i]), offset
                start, stop = _trim_cell(
                    raw, np.uint64(raw_bounds[raw_index]), np.uint64(raw_bounds[raw_index + ONE])
                )
                while start < stop:
                    byte = raw[start]
                    start += ONE
                    if byte == _RETURN:
                        if start < stop and raw[start] == _NEWLINE:
                            continue
                        byte = _NEWLINE
                    elif (
                        byte == _NO_BREAK_SPACE & 255
                        and offset > cell_start
                        and text[offset - ONE] == _NO_BREAK_SPACE >> 8
                    ):
                        offset, byte = offset - ONE, _SPACE
                    text[offset] = byte
                    offset += ONE
                text[offset] = 0
                cell_type, values[j, i] = _classify_cell(text, cell_start, offset, scratch)
                if is_verbatim[j] and offset > cell_start:
                    cell_type = TEXT
                elif cell_type == TEXT:
                    if offset - cell_start >= np.uint64(_TIMESTAMP_LENGTH):
                        offset = _trim_timestamp(text, cell_start, offset)
                elif cell_type == MISSING:
                    offset = cell_start
                elif cell_type == BOOLEAN:
                    for position in range(cell_start, offset):
                        text[position] |= LOWERCASE_BIT
                elif POINT_DECIMAL <= cell_type <= COMMA_DECIMAL:
                    offset = _trim_zero_fraction(
                        text, cell_start, offset, _POINT if cell_type == POINT_DECIMAL else _COMMA
                    )
                types[j, i] = cell_type
            type_counts[j, types[j, i]] += 1
            cell_index += ONE
            bounds[cell_index] = offset


@kernel
def mark_nonempty_rows(
    raw: Array, raw_bounds: Array, column_offsets: Array, row_offsets: Array, is_nonempty: Array
) -> None:
    """Set `is_nonempty` for rows with more than whitespace in any of `column_offsets`."""
    for i in range(len(is_nonempty)):
        for column_offset in column_offsets:
            raw_index = column_offset + row_offsets[i]
            start, stop = np.uint64(raw_bounds[raw_index]), np.uint64(raw_bounds[raw_index + 1])
            start, stop = _trim_cell(raw, start, stop)
            if start < stop:
                is_nonempty[i] = True
                break
