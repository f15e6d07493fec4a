"""Ridge regression with the penalty selected by leave-one-out or k-fold cross-validation."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from reshuffle.engine.driver import Callback
from reshuffle.engine.result import Result
from reshuffle.estimators.base import Fit
from reshuffle.estimators.folds import RowFolds, read_folds
from reshuffle.estimators.grid_search import GridSearchEstimator, create_curve, fit_grid, read_grid
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor, SolveTarget
from reshuffle.estimators.scoring import (
    call_scorer,
    check_scoring,
    needs_points,
    read_scorer,
    score_folds,
)
from reshuffle.linear.losses import create_loss
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.cross_validation import CrossValidation
from reshuffle.model_selection.fold_paths import FoldPaths
from reshuffle.model_selection.leave_one_out import cross_validate_ridge
from reshuffle.models.validation_curve import CV_RULES, ValidationCurve
from reshuffle.optimize.solving import solve_problem
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice


class _PredictionRelay(RegressorMixin, BaseEstimator):
    """Hands predictions to a scorer, which passes them as X."""

    def predict(self, X: Floats) -> Floats:
        return X


@define_parameters
class RidgeCV(MultiOutputMixin, GridSearchEstimator, LinearRegressor):
    """`Ridge` with the best of `alphas`, by default under exact leave-one-out cross-validation.

    Parameters
    ----------
    alphas : list of float
        The penalties, in the scale of `Ridge`. Leave-one-out needs positive ones.
    cv : int, array of shape (rows,), splitter or iterable of (train, test), optional
        By default, leave-one-out. An integer means consecutive folds.
    {cv_rule}
    scoring : str or callable, optional
        A scikit-learn scorer; by default, the negated mean squared error, or R^2 with `cv`.
    store_cv_results : bool
        Set `cv_results_`. Only for leave-one-out.
    alpha_per_target : bool
        Select a penalty for each column of y. Only for leave-one-out.
    gcv_mode : {"auto", "svd", "eigen"}, optional
        Accepted for compatibility with scikit-learn, whose modes all have the same result.
    fit_intercept : bool
        Fit an unpenalised intercept.
    {column_parameters}
    {solver_parameters}

    Attributes
    ----------
    alpha_, best_score_ : float, or array of shape (targets,) with `alpha_per_target`
    cv_results_ : array of shape (rows, alphas) or (rows, targets, alphas)
        Each row's weighted squared error when held out; with `scoring`, its prediction.
    cv_result_ : CrossValidation, or a list with one for each target
    {regressor_attributes}
    """

    _loss = create_loss("squared")
    _search_attributes = "best_score_", "cv_results_"

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        for name in ("store_cv_results", "alpha_per_target"):
            check_choice(name, getattr(self, name), (False, True))
            if getattr(self, name) and self.cv is not None:
                raise ValueError(f"{name}=True requires leave-one-out: cv must be None.")
        return {"loss": self._loss.name}

    def _read_folds(self, X: Any, y: Any, groups: Any) -> RowFolds | None:
        if self.cv is not None:
            return super()._read_folds(X, y, groups)
        check_choice("cv_rule", self.cv_rule, CV_RULES)
        return read_folds(None, X, y, groups)

    def _set_validations(self, validations: list[CrossValidation]) -> None:
        super()._set_validations(validations)
        if not self.alpha_per_target:
            self.alpha_ = validations[0].alpha

    def _prepare_targets(
        self, problems: list[Linear], folds: RowFolds | None, x0: Floats | None
    ) -> SolveTarget:
        alphas = read_grid("alphas", self.alphas, zero=folds is not None)
        unconverged_results: list[Result] = []
        if folds is None:
            is_by_row = self.scoring is not None or self.store_cv_results or self.cv_rule == "1se"
            select_curves = partial(self._select_curves, problems, alphas)
            solutions: list[Any] = cross_validate_ridge(
                problems, alphas, select_curves, is_by_row, self._create_options(None)
            )
        else:
            curve = self._search_folds(problems, alphas, folds, unconverged_results)
            solutions = [(curve, None)] * len(problems)

        def solve_target(index: int, callback: Callback | None) -> Fit:
            (curve, result), problem = solutions[index], problems[index]
            if not (result and result.converged and self.method == "auto"):
                problem = problem.copy_with_alpha(curve.alpha / problem.total_weight)
                options = self._create_options(callback)
                result = solve_problem(problem, result.x if result else x0, options)
            elif callback:
                callback(result)
            fold_results = [] if index else unconverged_results
            return Fit(
                result,
                CrossValidation.from_curve(curve, result, fold_results, problem.column_names),
            )

        return solve_target

    def _search_folds(
        self,
        problems: list[Linear],
        alphas: Floats,
        folds: RowFolds,
        unconverged_results: list[Result],
    ) -> ValidationCurve:
        """Return the negated scores of all targets, and extend `unconverged_results`."""
        scoring, options = (
            "r2" if self.scoring is None else self.scoring,
            self._create_options(None),
        )
        check_scoring(problems[0], scoring)
        assignment, target_fits = self._assign_folds(problems[0], folds, options), []
        for problem in problems:
            paths = FoldPaths(problem, assignment, options, scales_by_weight=True)
            mean_alphas, return_points = (
                alphas / problem.total_weight,
                needs_points(problem, scoring),
            )
            target_fits.append(fit_grid(paths, mean_alphas, return_points=return_points))
            unconverged_results += paths.unconverged_results
        scores = score_folds(self, scoring, problems, assignment, target_fits)
        curve = create_curve(alphas, -scores, self.cv_rule)
        self.best_score_: Any = -_get_selected_loss(curve)
        return curve

    def _select_curves(
        self, problems: list[Linear], alphas: Floats, errors: Floats, residuals: Floats | None
    ) -> list[ValidationCurve]:
        """The `SelectCurves` of leave-one-out. It sets `best_score_` and `cv_results_`."""
        problem, mean_weight = problems[0], problems[0].total_weight / problems[0].size
        is_per_target = self.alpha_per_target and len(problems) > 1
        target_sets: list[Any] = list(range(len(problems))) if is_per_target else [slice(None)]
        losses, score_per_loss = errors[..., np.newaxis] / 2, -2 * mean_weight
        row_values = None
        if self.scoring is None and residuals is not None:
            row_losses = residuals**2 * problem.blocks[0].get_row_weights() / 2
            losses = row_losses if self.cv_rule == "1se" else losses
            row_values = 2 * mean_weight * row_losses
        if self.scoring is None:
            curve_losses = losses.transpose(1, 0, 2) if is_per_target else [losses.mean(axis=1)]
        else:
            if self.cv_rule == "1se":
                raise ValueError("With scoring, cv_rule='1se' needs folds: pass cv, such as cv=5.")
            assert residuals is not None
            y = np.array([other.blocks[0].labels for other in problems])
            row_values, score_per_loss = y - residuals, -1.0
            curve_losses = [
                -self._score_predictions(problem, row_values[:, targets], y[targets])
                for targets in (target_sets if problems[1:] else [0])
            ]
        if self.store_cv_results and row_values is not None:
            self.cv_results_ = row_values.T if problems[1:] else row_values[:, 0].T
        curves = [create_curve(alphas, values, self.cv_rule) for values in curve_losses]
        scores = [score_per_loss * _get_selected_loss(curve) for curve in curves]
        self.best_score_ = np.array(scores) if is_per_target else scores[0]
        return curves if is_per_target else curves * len(problems)

    def _score_predictions(self, problem: Linear, predictions: Floats, y: Floats) -> Floats:
        """Return a column with the score of each alpha's `predictions`, whose rows come last."""
        scorer, weights = read_scorer(self.scoring), problem.blocks[0].weights
        row_weights = weights * (problem.total_weight / problem.size) if weights.size else None
        score = partial(call_scorer, scorer, _PredictionRelay(), y=y.T, weights=row_weights)
        return np.array([[score(values.T)] for values in predictions])


def _get_selected_loss(curve: ValidationCurve) -> float:
    return float(curve.losses[(curve.alphas == curve.alpha).argmax()].mean())
