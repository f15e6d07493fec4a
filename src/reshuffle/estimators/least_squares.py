"""Penalised least squares: ridge regression, the elastic net and the lasso."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from reshuffle.engine.driver import Callback
from reshuffle.engine.progress import report_progress
from reshuffle.engine.result import Result
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.estimators.base import Fit, check_solver
from reshuffle.estimators.callbacks import CallbackTask
from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor, SolveTarget
from reshuffle.linear.hessians.cost_model import PYTHON_OVERHEAD_COST, should_solve_directly
from reshuffle.linear.losses import create_loss
from reshuffle.linear.normal_equations import compute_moments, solve_normal_equations
from reshuffle.linear.problem import Linear
from reshuffle.linear.targets import read_weights
from reshuffle.matrix.frames import convert_column
from reshuffle.matrix.row_matrix import DENSE_ENTRIES_PER_COST
from reshuffle.optimize.solving import open_resources
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.validation import check_choice
from reshuffle.storage.base import MAX_FACTORED_DIMENSION


class PenalizedLeastSquares(MultiOutputMixin, LinearRegressor):
    """Fits a tall, dense array by its normal equations where that is cheapest."""

    def _fit_moments(self, X: Any, y: Array, sample_weight: Any, task: CallbackTask | None) -> bool:
        l1_ratio, fit_intercept = getattr(self, "l1_ratio", 0.0), self.fit_intercept
        if not (
            (type(X), type(l1_ratio), type(fit_intercept)) == (np.ndarray, float, bool)
            and X.dtype.kind in "biuf"
            and X.shape[1] < min(len(X), MAX_FACTORED_DIMENSION)
            and (y.shape[:1] == X.shape[:1] and y.size and y.ndim <= 2)
            and 0 <= l1_ratio <= 1
            and (self.method, self.order) == ("auto", "reshuffle")
            and not self.warm_start
        ):
            return False
        targets, size = y.reshape(len(y), -1), X.shape[1]
        alphas = np.array(self._broadcast_alpha(targets.shape[1]), float)
        shared_count = 1 if l1_ratio else len(alphas) // len(set(alphas.tolist()))
        matrix_cost = X.size / DENSE_ENTRIES_PER_COST + PYTHON_OVERHEAD_COST
        if not (alphas.all() and should_solve_directly(matrix_cost, size, shared_count)):
            return False
        weights = convert_column(sample_weight, "sample_weight")
        weights = None if weights is None else read_weights(weights, len(X))
        options = self._create_options(None)
        with open_resources(options.n_jobs) as thread_pool:
            moments = compute_moments(X, targets, weights, fit_intercept, thread_pool)
            alphas /= moments.total_weight if self._is_alpha_relative_to_sum else 1
            results = solve_normal_equations(moments, alphas, l1_ratio, fit_intercept, options.tol)
        if not results:
            return False

        def report_target(index: int, callback: Callback | None) -> Fit:
            result = results[index]
            if options.verbose:
                stopping = StoppingCriterion(1, options.tol, 0.0, True)
                with report_progress(True, stopping, len(X)) as report:
                    report(result.history[0], result.gap or 0.0)
            if callback:
                callback(result)
            return Fit(result)

        def split_point(x: Floats) -> tuple[Floats, Floats]:
            return x[np.newaxis, :size], x[size:] if fit_intercept else np.zeros(1)

        self._fit_each_target(report_target, len(results), split_point, task)
        return True


@define_parameters
class Ridge(PenalizedLeastSquares):
    """Minimise the weighted sum of squared residuals + alpha |w|^2.

    Parameters
    ----------
    alpha : float, or one for each column of y
        The weight of the penalty; 0 for no penalty.
    solver : str
        Accepted for compatibility with scikit-learn, whose solvers all have the same optimum.
    fit_intercept : bool
        Fit an unpenalised intercept.
    copy_X : bool
        Accepted for compatibility with scikit-learn. X is never modified.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _loss = create_loss("squared")
    _is_alpha_relative_to_sum = _supports_device = True

    alpha: Any = 1.0
    _: KW_ONLY
    solver: str = "auto"
    copy_X: bool = True

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_solver(self.solver, ("svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"))
        check_choice("copy_X", self.copy_X, (True, False))
        return {"loss": self._loss.name}

    def _prepare_targets(
        self, problems: list[Linear], folds: RowFolds | None, x0: Floats | None
    ) -> SolveTarget:
        solve_separately = super()._prepare_targets(problems, folds, x0)
        if len(problems) == 1 or folds or (self.method, self.order) != ("auto", "reshuffle"):
            return solve_separately
        from reshuffle.linear.ridge import direct  # slow to import

        if not direct.should_solve_together(problems):
            return solve_separately
        options = self._create_options(None)
        with open_resources(options.n_jobs) as thread_pool:
            results = direct.solve_targets(problems, options.tol, thread_pool)

        def solve_target(index: int, callback: Callback | None) -> Fit:
            # A converged start costs one certificate, which reports to `verbose` and callbacks.
            if callback or options.verbose or not results[index].converged:
                return self._solve_problem(problems[index], None, index, results[index].x, callback)
            return Fit(results[index])

        return solve_target

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any = None
    ) -> None:
        super()._set_fitted_attributes(results, coef, intercept)
        self.n_iter_ = np.atleast_1d(self.n_iter_)


@define_parameters
class CoordinateDescentInterface(LinearRegressor):
    """The parameters that scikit-learn's lasso and elastic-net classes share."""

    _loss = create_loss("squared")

    _: KW_ONLY
    precompute: bool | str = False
    copy_X: bool = True
    selection: str = "cyclic"

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("precompute", self.precompute, (False, True, "auto"))
        check_choice("copy_X", self.copy_X, (True, False))
        check_choice("selection", self.selection, ("cyclic", "random"))
        return {"loss": self._loss.name, "l1_ratio": self.l1_ratio}


class SparseLeastSquares(PenalizedLeastSquares, CoordinateDescentInterface):
    """The `fit` of `ElasticNet` and `Lasso`."""

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model as `Ridge.fit` does. X is validated even with `check_input=False`."""
        check_choice("check_input", check_input, (True, False))
        return self._fit_targets(X, y, sample_weight, None, groups, params)


@define_parameters
class ElasticNet(SparseLeastSquares):
    """Minimise half the mean squared residual + alpha * the penalty.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    alpha : float, or one for each column of y
        The weight of the penalty; 0 for no penalty.
    l1_ratio : float
        The fraction of the penalty that is L1.
    fit_intercept : bool
        Fit an unpenalised intercept.
    {coordinate_descent_parameters}
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    alpha: Any = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5


@define_parameters
class Lasso(SparseLeastSquares):
    """Minimise half the mean squared residual + alpha |w|_1.

    Parameters
    ----------
    alpha : float, or one for each column of y
        The weight of the penalty; 0 for no penalty.
    fit_intercept : bool
        Fit an unpenalised intercept.
    {coordinate_descent_parameters}
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    l1_ratio = 1.0

    alpha: Any = 1.0
