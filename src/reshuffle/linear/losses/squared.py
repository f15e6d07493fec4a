"""The squared loss of least-squares regression."""

import math
from collections import namedtuple

from reshuffle.linear.losses.clipped import Clipped


class Squared(Clipped, namedtuple("Squared", "smoothing", defaults=[1.0])):
    """(z - y)^2 / 2."""

    name = "squared"
    is_quadratic = True

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -math.inf, math.inf
