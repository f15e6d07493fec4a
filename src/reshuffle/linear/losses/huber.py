"""The Huber loss (Huber, 1964, "Robust estimation of a location parameter")."""

from collections import namedtuple

from reshuffle.linear.losses.clipped import Clipped


class Huber(Clipped, namedtuple("Huber", "smoothing delta", defaults=[1.0, 1.0])):
    """(z - y)^2 / 2 for residuals up to `delta`, and linear beyond."""

    name = "huber"
    parameter_names = ("delta",)

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -self.delta, self.delta
