"""The domains of regression targets."""

import math
from typing import NamedTuple

from reshuffle.runtime.arrays import Array, Floats


class TargetDomain(NamedTuple):
    """The targets that a loss accepts: an interval with no upper bound."""

    lower: float = -math.inf
    includes_lower: bool = True

    @property
    def is_bounded(self) -> bool:
        return self.lower > -math.inf

    def find_violations(self, y: Floats) -> Array:
        """Return a mask of the targets `y` that are outside the domain."""
        return y < self.lower if self.includes_lower else y <= self.lower

    def __str__(self) -> str:
        return f"y {'>=' if self.includes_lower else '>'} {self.lower:g}"
