"""The squared hinge loss of support vector machines."""

import math
from collections import namedtuple

from reshuffle.linear.losses.base import get_classification_bounds
from reshuffle.linear.losses.clipped import Clipped


class SquaredHinge(Clipped, namedtuple("SquaredHinge", "smoothing", defaults=[0.5])):
    """max(0, 1 - y z)^2."""

    name = "squared_hinge"
    is_classification = True
    penalizes_intercept = True

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return get_classification_bounds(y, math.inf)
