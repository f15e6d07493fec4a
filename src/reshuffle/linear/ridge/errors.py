"""The result of a leave-one-out cross-validation."""

from collections.abc import Callable
from typing import NamedTuple

from reshuffle.runtime.arrays import Array, Floats


class LeaveOneOutErrors(NamedTuple):
    square_sums: Floats
    """The weighted sum of the squared residuals, of shape (shifts, targets)."""
    residuals: Floats | None
    """If requested, each target minus its prediction without that row: (shifts, targets, rows)."""
    compute_coefficients: Callable[[Array], Floats]
    """Maps each target's index of a shift to the fit of all rows, of shape (columns, targets)."""
