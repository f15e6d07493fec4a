"""Logistic regression with scikit-learn's grid of penalties and its scorers."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.estimators.classifiers import UNSET
from reshuffle.estimators.dask_support import is_dask
from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.grid_search import (
    GridSearchEstimator,
    create_curve,
    fit_grid,
    read_grid,
    read_l1_ratios,
)
from reshuffle.estimators.logistic import LogisticClassifier
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.scoring import call_scorer, check_scoring, read_scorer, score_folds
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.cross_validation import CrossValidation
from reshuffle.model_selection.fold_paths import FoldPaths
from reshuffle.optimize.options import SolverOptions
from reshuffle.optimize.solving import solve_problem
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice, check_count

_GRID_DECADES = 4  # on either side of 1
_AVERAGED = "averaged the folds' solutions"


def _compute_reciprocals(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.divide(1.0, values)


@define_parameters
class LogisticRegressionCV(GridSearchEstimator, LogisticClassifier):
    """`LogisticRegression` with the alpha and l1_ratio of the best held-out score.

    Parameters
    ----------
    alphas : int or list of float
        The penalties, in the scale of `LogisticRegression`; or how many, from 1e4 to 1e-4.
    Cs : int or list of float, optional
        1 / alphas. Set only one of the two.
    l1_ratios : list of float
        The fractions of the penalty that are L1.
    cv : int, array of shape (rows,), splitter or iterable of (train, test), optional
        An integer means stratified, consecutive folds; 5 by default.
    {cv_rule}
    scoring : str or callable, optional
        A scikit-learn scorer, which `score` uses too; by default, accuracy.
    refit : bool
        Fit all rows at the best penalty. Otherwise, average each fold's best solution.
    class_weight : dict, "balanced" or None
        A factor on the weights of each class's rows, in the fits and in the scores.
    fit_intercept : bool
        Fit an unpenalised intercept.
    dual, solver, intercept_scaling
        As in `LogisticRegression`.
    use_legacy_attributes
        Accepted for compatibility with scikit-learn. True is unsupported.
    {column_parameters}
    {solver_parameters}

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
    alphas_, Cs_, l1_ratios_ : arrays
    scores_, n_iter_ : arrays of shape (folds, l1_ratios, alphas)
    coefs_paths_ : array of shape (folds, l1_ratios, alphas, len(coef_), columns + fit_intercept)
    cv_result_ : CrossValidation
        The negated scores at the best l1_ratio.
    classes_, coef_, intercept_, result_
        As in `LogisticRegression`.
    """

    _search_attributes = (
        *("alpha_", "C_", "l1_ratio_", "alphas_", "Cs_", "l1_ratios_"),
        *("scores_", "coefs_paths_", "n_iter_"),
    )

    _: KW_ONLY
    alphas: Any = 10
    Cs: Any = UNSET
    l1_ratios: Any = (0.0,)
    scoring: Any = "warn"
    refit: bool = True
    use_legacy_attributes: bool | str = UNSET

    def _get_inverse_strength(self) -> float:
        return 1.0

    def _get_problem_arguments(self) -> dict[str, Any]:
        self._check_solver()
        check_choice("refit", self.refit, (True, False))
        check_choice("use_legacy_attributes", self.use_legacy_attributes, (False, UNSET))
        if not self.refit and self.cv_rule != "min":
            raise ValueError(f"cv_rule={self.cv_rule!r} requires refit=True.")
        return {"loss": "logistic", "l1_ratio": read_l1_ratios("l1_ratios", self.l1_ratios).min()}

    def _get_scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _has_cs(self) -> bool:
        return not (isinstance(self.Cs, str) and self.Cs == UNSET)

    def _create_grid(self) -> Floats:
        name, values = ("Cs", self.Cs) if self._has_cs() else ("alphas", self.alphas)
        if self._has_cs() and not np.array_equal(self.alphas, type(self).alphas):
            raise ValueError(f"alphas={self.alphas!r} and Cs={self.Cs!r} are both set: set one.")
        if isinstance(values, Integral):
            return np.logspace(_GRID_DECADES, -_GRID_DECADES, check_count(name, values))
        if self._has_cs():
            return 1 / read_grid(name, values, infinite=True)
        return read_grid(name, values, zero=True)

    def _select_penalty(
        self, problem: Linear, folds: RowFolds, x0: Floats | None, options: SolverOptions
    ) -> CrossValidation:
        alphas, l1_ratios = self._create_grid(), read_l1_ratios("l1_ratios", self.l1_ratios)
        check_scoring(problem, scoring := self._get_scoring())
        assignment = self._assign_folds(problem, folds, options)
        outputs, unconverged_results = [], []
        for l1_ratio in l1_ratios.tolist():
            candidate = problem.copy_with(l1_ratio=l1_ratio)
            paths = FoldPaths(candidate, assignment, options, scales_by_weight=True)
            fits = fit_grid(paths, alphas / problem.total_weight, return_points=True)
            scores = score_folds(self, scoring, [problem], assignment, [fits])
            outputs.append((scores, fits.points, fits.epochs))
            unconverged_results += paths.unconverged_results
        # From (l1_ratios, alphas, folds) to (folds, l1_ratios, alphas).
        scores, points, epochs = (
            np.moveaxis(np.array(a), 2, 0) for a in zip(*outputs, strict=True)
        )
        tables = points.reshape(*scores.shape, -1, problem.output_count).swapaxes(3, 4)
        # Of equal scores the first alpha wins, and then the first l1_ratio.
        ranked_scores = np.nan_to_num(scores, nan=-np.inf).swapaxes(1, 2)
        ratio_index = ranked_scores.sum(axis=0).argmax() % len(l1_ratios)
        curve = create_curve(alphas, -scores[:, ratio_index].T, self.cv_rule)
        if self.refit:
            alpha, l1_ratio = curve.alpha, l1_ratios[ratio_index]
            x = points[:, ratio_index, (alphas == alpha).argmax()].mean(axis=0)
        else:
            best_indices = ranked_scores.reshape(len(scores), -1).argmax(axis=1)
            alpha_indices, ratio_indices = np.divmod(best_indices, len(l1_ratios))
            alpha, l1_ratio = alphas[alpha_indices].mean(), l1_ratios[ratio_indices].mean()
            if self._has_cs():
                alpha = 1 / _compute_reciprocals(alphas[alpha_indices]).mean()
            x = points[np.arange(len(scores)), ratio_indices, alpha_indices].mean(axis=0)
        problem = problem.copy_with(alpha=alpha / problem.total_weight, l1_ratio=float(l1_ratio))
        if self.refit:
            result = solve_problem(problem, x, options)
        else:
            result = Result(x, problem.objective(x, self.n_jobs), None, False, _AVERAGED, [])
        values = (
            float(alpha),
            float(_compute_reciprocals(alpha)),
            float(l1_ratio),
            alphas,
            _compute_reciprocals(alphas),
        )
        self._pending_attributes = (*values, l1_ratios, scores, tables, epochs)
        return CrossValidation.from_curve(curve, result, unconverged_results, problem.column_names)

    def _set_validations(self, validations: list[CrossValidation]) -> None:
        super()._set_validations(validations)
        # These replace `n_iter_`, and without a refit `alpha_` and `C_`, so they are set last.
        if values := self.__dict__.pop("_pending_attributes", None):
            self.__dict__.update(zip(self._search_attributes, values, strict=True))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **score_params: Any
    ) -> float:
        """Return the score of `scoring`, by default the accuracy. It receives `score_params`."""
        if (scoring := self._get_scoring()) == "accuracy" and not score_params:
            return super().score(X, y, sample_weight, offset)
        if offset is not None or is_dask(X):
            raise ValueError(f"scoring={scoring!r} takes neither an offset nor a Dask collection.")
        return call_scorer(read_scorer(scoring), self, X, y, sample_weight, **score_params)
