"""The protocol of a loss, as a function of a row's linear predictor z and target y.

A row's dual variable u estimates the derivative of the loss in z, and equals it at the optimum.
Every loss has infimum 0, so its feasible duals form an interval that contains 0.
"""

import math
from typing import Any

import numpy as np

from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.links import IDENTITY
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import generic, inlined
from reshuffle.runtime.validation import check_number

TARGET_ROUNDING_ERROR = 8 * math.ulp(1.0)
"""The relative error of a linear predictor that fits its target exactly."""


class Loss:
    """The traits of a loss, and the methods that solvers call outside kernels.

    A loss also inherits from a named tuple of its parameters, so that kernels can take it, and
    defines one method for each `@generic` function below. Those methods are compiled by Numba, and
    call each other through the generic functions: `compute_value(self, z, y)`.

    As tuples, losses without parameters are false and equal to each other: test their traits.
    """

    name: str
    """The value of `loss=` that selects it. For display and storage only."""
    parameter_names: tuple[str, ...] = ()
    """The fields that a user may set through `create_loss`."""
    link = IDENTITY
    metric_name = "loss"
    """The name of its mean in an evaluation, unless it is a deviance."""
    target_domain = TargetDomain()
    is_smooth = True
    """Whether the derivative is continuous."""
    is_quadratic = False
    penalizes_intercept = False
    """Whether its estimator and the command penalise the intercept, as LIBLINEAR does."""
    is_classification = False
    """Whether the targets are classes. Two classes are encoded as -1 and +1."""
    multiclass_loss: Loss | None = None
    """The loss that replaces it for more than two classes. None selects one-vs-rest."""
    is_multinomial = False
    """Whether it is a function of the linear predictors of all classes."""
    attains_zero = True
    """If false, an unpenalised problem may have no minimiser."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The loss {type(self).__name__} does not define {name}.")

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Loss:
        """Validate a value for each of `parameter_names`; by default, each must be positive."""
        return cls(**{name: check_number(name, value) for name, value in parameters.items()})

    @property
    def is_piecewise_linear_regression(self) -> bool:
        return not (self.is_smooth or self.is_classification)

    @property
    def variance_power(self) -> float | None:
        """With the log link: the p for which the variance function is mean^p, if one exists."""
        return None

    def compute_variance(self, means: Floats) -> Floats:
        """With the log link: return V, where the derivative is mean * (mean - y) / V(mean).

        The expected curvature, or Fisher information, is mean^2 / V(mean).
        """
        return np.power(means, self.variance_power or 0.0)

    def get_smoothness(self) -> float:
        """Return the supremum of the curvature."""
        return math.inf

    def estimate_curvature(self, mean_label: float) -> float:
        """Return a finite, typical curvature for targets whose mean is `mean_label`."""
        smoothness = self.get_smoothness()
        return smoothness if smoothness < math.inf else 1.0

    def compute_null_intercept(self, mean_label: float) -> float:
        """Return approximately the best constant linear predictor, given `mean_label`."""
        return self.link.compute_linear_predictor(mean_label)

    def compute_rounding_error(self, y: Floats) -> Floats:
        """With the identity link: return the loss that rounding alone can cause for each of `y`."""
        return (TARGET_ROUNDING_ERROR * y) ** 2 / 2


@generic
def compute_value(loss: Loss, z: float, y: float) -> float:
    return loss.compute_value(z, y)


@generic
def compute_derivative(loss: Loss, z: float, y: float) -> float:
    return loss.compute_derivative(z, y)


@generic
def get_dual_bounds(loss: Loss, y: float) -> tuple[float, float]:
    """Return the interval of feasible duals for the target `y`."""
    return loss.get_dual_bounds(y)


@generic
def compute_curvature(loss: Loss, u: float, y: float) -> float:
    """Return the second derivative at the linear predictor where the first derivative is `u`.

    It takes the dual because linear predictors are stale during mini-batch and SDCA epochs.
    """
    return loss.compute_curvature(u, y)


@generic
def compute_fenchel_gap(loss: Loss, u: float, z: float, y: float) -> float:
    """Return loss(z) + conjugate(u) - u z, which is 0 if `u` is the derivative at `z`."""
    return loss.compute_fenchel_gap(u, z, y)


@generic
def compute_dual_step(loss: Loss, u: float, z: float, y: float, squared_norm: float) -> float:
    """Return a feasible dual whose dual objective is at least that of `u`.

    Increasing `u` by 1 decreases `z` by `squared_norm`.
    """
    return loss.compute_dual_step(u, z, y, squared_norm)


@inlined
def clip_dual(loss: Loss, u: float, y: float) -> float:
    lower, upper = get_dual_bounds(loss, y)
    return min(max(u, lower), upper)


@inlined
def get_classification_bounds(y: float, max_magnitude: float) -> tuple[float, float]:
    """Return the interval of duals up to `max_magnitude` whose sign is opposite to that of `y`."""
    return (-max_magnitude, 0.0) if y > 0.0 else (0.0, max_magnitude)
