"""The hinge loss of support vector machines."""

from collections import namedtuple

from reshuffle.linear.losses.base import get_classification_bounds
from reshuffle.linear.losses.clipped import Clipped


class Hinge(Clipped, namedtuple("Hinge", "smoothing", defaults=[0.0])):
    """max(0, 1 - y z)."""

    name = "hinge"
    is_classification = True
    is_smooth = False
    penalizes_intercept = True

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return get_classification_bounds(y, 1.0)
