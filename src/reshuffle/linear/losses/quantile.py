"""The pinball loss (Koenker and Bassett, 1978, "Regression quantiles")."""

from collections import namedtuple
from typing import Any

from reshuffle.linear.losses.base import Loss
from reshuffle.linear.losses.clipped import Clipped
from reshuffle.runtime.validation import check_number


class Quantile(Clipped, namedtuple("Quantile", "smoothing quantile", defaults=[0.0, 0.5])):
    """max(quantile * (y - z), (1 - quantile) * (z - y))."""

    name = "quantile"
    parameter_names = ("quantile",)
    is_smooth = False
    metric_name = "pinball_loss"

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Loss:
        if not (quantile := check_number("quantile", parameters["quantile"])) < 1:
            raise ValueError(f"quantile must be above 0 and below 1, not {quantile:g}.")
        return cls(quantile=quantile)

    def get_dual_bounds(self, y: float) -> tuple[float, float]:
        return -self.quantile, 1.0 - self.quantile
