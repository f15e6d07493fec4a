"""Robust regression with the Huber loss."""

from dataclasses import KW_ONLY
from typing import Any

from sklearn.base import MultiOutputMixin

from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor
from reshuffle.linear.losses import create_loss


@define_parameters
class Huber(MultiOutputMixin, LinearRegressor):
    """Minimise the mean Huber loss + alpha * the penalty.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.
    Unlike scikit-learn's HuberRegressor, it fits no scale.

    Parameters
    ----------
    alpha : float, or one for each column of y
        The weight of the penalty; 0 for no penalty.
    l1_ratio : float
        The fraction of the penalty that is L1.
    delta : float
        The residual, in the units of y, beyond which the loss is linear.
    fit_intercept : bool
        Fit an unpenalised intercept.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _loss = create_loss("huber")

    alpha: Any = 1e-4
    _: KW_ONLY
    l1_ratio: float = 0.0
    delta: float = 1.0

    def _get_problem_arguments(self) -> dict[str, Any]:
        return {"loss": self._loss.name, "l1_ratio": self.l1_ratio, "delta": self.delta}
