"""Checks of scalar parameters. Each message names the parameter and its value."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_number(name: str, value: Any, zero: bool = False, infinite: bool = False) -> float:
    """Return a positive, finite `value` as a float. `zero` and `infinite` allow those too."""
    if isinstance(value, float | Real):
        number = float(value)
        if 0 < number < math.inf or (zero and number == 0) or (infinite and number == math.inf):
            return number
    raise ValueError(f"{name} must be {'0 or ' * zero}a positive number, not {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return an integer `value` from `minimum` to `maximum` as an int."""
    if isinstance(value, int | Integral) and minimum <= int(value) <= maximum:
        return int(value)
    limits = f"of {minimum:,} or more" if maximum == math.inf else f"from {minimum} to {maximum:,}"
    raise ValueError(f"{name} must be an integer {limits}, not {value!r}.")


def check_choice(name: str, value: Any, supported: Collection[Any]) -> None:
    """Raise unless `value` is one of `supported`."""
    is_array = bool(getattr(value, "ndim", 0))
    if is_array or value not in tuple(supported):
        shown = f"{name} as {type(value).__name__}" if is_array else f"{name}={value!r}"
        raise ValueError(f"{shown} is unsupported: use {' or '.join(map(repr, supported))}.")
