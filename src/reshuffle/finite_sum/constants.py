"""Validation of the constants that a user supplies for a problem."""

import math
from collections.abc import Mapping
from typing import Any

from reshuffle.runtime.validation import check_choice, check_number

_NUMBER_NAMES = ("mu", "mu_c", "L", "LF", "LH", "D", "G", "Delta", "delta", "rho")
_FLAG_NAMES = ("convex", "quadratic")
_POSITIVE_NAMES = ("L", "rho")


def check_constants(supplied: Mapping[str, Any]) -> dict[str, Any]:
    """Return a validated copy of `supplied`, with its numbers as floats."""
    constants = dict(supplied)
    for name, value in supplied.items():
        if name in _NUMBER_NAMES:
            constants[name] = check_number(name, value, zero=name not in _POSITIVE_NAMES)
        elif name in _FLAG_NAMES:
            check_choice(name, value, (True, False))
        elif name != "minimiser":
            names = ", ".join((*_NUMBER_NAMES, *_FLAG_NAMES, "minimiser"))
            raise ValueError(f"There is no constant {name!r}: the names are {names}.")
    if constants.get("mu", 0) > constants.get("L", math.inf):
        raise ValueError(f"L must be at least mu={constants['mu']}, not {constants['L']}.")
    if constants.get("rho", 1) > 1:
        raise ValueError(f"rho must be at most 1, not {constants['rho']}.")
    return constants
