"""Quantile regression."""

from dataclasses import KW_ONLY
from typing import Any

from reshuffle.estimators.base import check_solver
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor
from reshuffle.linear.losses import create_loss

_LINEAR_PROGRAM_SOLVERS = "highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex"


@define_parameters
class QuantileRegressor(LinearRegressor):
    """Minimise the mean pinball loss + alpha * the penalty.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2. Where several points are optimal, as
    with tied targets, the fit may differ from scikit-learn's, at the same objective.

    Parameters
    ----------
    quantile : float
        The conditional quantile to predict, above 0 and below 1.
    alpha : float
        The weight of the penalty; 0 for no penalty.
    l1_ratio : float
        The fraction of the penalty that is L1. The default, 1, is scikit-learn's objective.
    fit_intercept : bool
        Fit an unpenalised intercept.
    solver, solver_options
        Accepted for compatibility with scikit-learn, whose solvers all have the same optimum.
        `solver_options` must be empty: set `tol` and `max_iter` instead.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _loss = create_loss("quantile")
    _has_single_target = True

    _: KW_ONLY
    quantile: float = 0.5
    alpha: Any = 1.0
    l1_ratio: float = 1.0
    solver: str = "highs"
    solver_options: dict[str, Any] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the default penalty zeroes standardised columns
        return tags

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_solver(self.solver, _LINEAR_PROGRAM_SOLVERS)
        if self.solver_options:
            raise ValueError(
                f"solver_options={self.solver_options!r} is unsupported: set tol or max_iter."
            )
        return {"loss": self._loss.name, "l1_ratio": self.l1_ratio, "quantile": self.quantile}
