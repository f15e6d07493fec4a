"""Parse decimal numbers from bytes, inside a kernel.

The text must end with a byte that cannot be part of a number, because nothing here checks bounds.
"""

from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.jit import inlined, inlined_in_order

ONE = np.uint64(1)
MAX_EXACT_INTEGER = 2.0**53 - 1
_TEN = np.uint64(10)
_DIGIT_LIMIT = np.uint64(10**18)  # one more digit would not fit in 64 bits
_MIN_EXPONENT, _MAX_EXPONENT = -345, 310  # beyond these, any 19 digits give 0 or infinity
LOWERCASE_BIT = 32  # of an ASCII letter
_PLUS, _MINUS, _POINT, _ZERO, _LOWER_E = b"+-.0e"


def _split_power_of_ten(exponent: int) -> tuple[float, float, float]:
    """Return (high, low, scale), where (high + low) * scale is 10^exponent to 106 bits.

    The scale keeps `high` and `low` normal floats.
    """
    shift = 0 if abs(exponent) < 250 else 400 if exponent > 0 else -400
    scaled_numerator = 10 ** max(exponent, 0) << max(-shift, 0)
    scaled_denominator = 10 ** max(-exponent, 0) << max(shift, 0)
    high = scaled_numerator / scaled_denominator
    numerator, denominator = high.as_integer_ratio()
    remainder = scaled_numerator * denominator - numerator * scaled_denominator
    return high, remainder / (scaled_denominator * denominator), 2.0**shift


_POWERS_OF_TEN = np.array(
    [_split_power_of_ten(exponent) for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1)]
)


@inlined
def _get_digit(text: Array, offset: Any) -> Any:
    """Return the digit at `offset`, or 10 or more if the byte is not a digit."""
    return np.uint64(text[offset]) - np.uint64(_ZERO)


@inlined
def read_digits(text: Array, offset: Any, number: Any) -> tuple[Any, Any, Any]:
    """Append digits to `number`. Return it, the next offset and the count that did not fit."""
    dropped_count = 0
    while _get_digit(text, offset) < _TEN:
        if number < _DIGIT_LIMIT:
            number = number * _TEN + _get_digit(text, offset)
        else:
            dropped_count += 1
        offset += ONE
    return number, offset, dropped_count


@inlined
def _read_sign(text: Array, offset: Any) -> tuple[int, Any]:
    has_sign = (text[offset] == _MINUS) | (text[offset] == _PLUS)
    return 1 - 2 * (text[offset] == _MINUS), offset + np.uint64(has_sign)


@inlined_in_order
def _multiply_by_power_of_ten(digits: Any, exponent: int) -> float:
    """Return digits * 10^exponent: rounded once with fused multiply-add, else within 1 ulp."""
    row = np.uint64(min(max(exponent, _MIN_EXPONENT), _MAX_EXPONENT) - _MIN_EXPONENT)
    high = np.float64(digits)
    low = np.float64(np.int64(digits - np.uint64(high)))
    correction = high * _POWERS_OF_TEN[row, 1] + low * _POWERS_OF_TEN[row, 0]
    return (high * _POWERS_OF_TEN[row, 0] + correction) * _POWERS_OF_TEN[row, 2]


@inlined_in_order
def read_number(text: Array, offset: Any) -> tuple[float, Any]:
    """Return the number at `offset`, or NaN if there is none, and the offset after it."""
    sign, start = _read_sign(text, offset)
    digits, offset, exponent = read_digits(text, start, np.uint64(0))
    is_valid = offset > start
    if text[offset] == _POINT:
        start = offset + ONE
        digits, offset, dropped_count = read_digits(text, start, digits)
        exponent -= np.int64(offset - start) - dropped_count
        is_valid |= offset > start
    if text[offset] | LOWERCASE_BIT == _LOWER_E:
        exponent_sign, start = _read_sign(text, offset + ONE)
        written_exponent, offset, _ = read_digits(text, start, np.uint64(0))
        exponent += exponent_sign * np.int64(min(written_exponent, _DIGIT_LIMIT))
        is_valid &= offset > start
    magnitude = np.float64(digits) if exponent == 0 else _multiply_by_power_of_ten(digits, exponent)
    return (sign * magnitude if is_valid else np.nan), offset
