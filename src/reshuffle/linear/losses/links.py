"""Link functions, which relate the linear predictor to the mean of the target."""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Floats


class Link(NamedTuple):
    """A link function. Compare links with `==`, since pickling does not preserve identity.

    Both methods are the identity for the logit link: classifiers use
    `linear.prediction.compute_probabilities`.
    """

    name: str

    def compute_mean(self, linear_predictors: Floats) -> Floats:
        """Apply the inverse link to `linear_predictors`."""
        if self != LOG:
            return linear_predictors
        with np.errstate(over="ignore"):
            return np.exp(linear_predictors)

    def compute_linear_predictor(self, mean: float) -> float:
        """Apply the link to `mean`."""
        return math.log(mean) if self == LOG else mean


IDENTITY, LOG, LOGIT = Link("identity"), Link("log"), Link("logit")
