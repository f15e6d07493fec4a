"""Ordinary least squares."""

from dataclasses import KW_ONLY
from typing import Any

from sklearn.base import MultiOutputMixin

from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor, SolveTarget
from reshuffle.linear.losses import create_loss
from reshuffle.linear.problem import Linear
from reshuffle.linear.ridge.minimum_norm import estimate_minimum_norm_points
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice


@define_parameters
class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Minimise the weighted sum of squared residuals, with no penalty.

    Without bounds, of several minimisers it returns the one whose `coef_` has the smallest norm.
    For a table with categories or dates, reference levels and aliased columns are 0 instead.

    Parameters
    ----------
    fit_intercept : bool
    copy_X : bool
        Accepted for compatibility with scikit-learn. X is never modified.
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _loss = create_loss("squared")
    penalty_factor = groups = cv = None
    standardize = warm_start = False
    cv_rule = "min"

    _: KW_ONLY
    copy_X: bool = True

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("copy_X", self.copy_X, (True, False))
        return {"loss": self._loss.name}

    def _prepare_targets(
        self, problems: list[Linear], folds: RowFolds | None, x0: Floats | None
    ) -> SolveTarget:
        is_determined = problems[0].identification or problems[0].column_settings
        points = None if is_determined else estimate_minimum_norm_points(problems, self.n_jobs)
        return lambda index, callback: self._solve_problem(
            problems[index], folds, index, x0 if points is None else points[index], callback
        )
