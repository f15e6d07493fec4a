"""The traits of the multinomial loss. Its kernels are in `linear.multinomial`."""

from collections import namedtuple

from reshuffle.linear.losses.base import Loss
from reshuffle.linear.losses.links import LOGIT


class Multinomial(Loss, namedtuple("Multinomial", "")):
    """log(sum_k exp(z_k)) - z_y: the logistic loss for more than two classes."""

    name = "logistic"
    link = LOGIT
    is_classification = True
    is_multinomial = True
    attains_zero = False

    def get_smoothness(self) -> float:
        return 0.5

    def estimate_curvature(self, mean_label: float) -> float:
        return 0.25
