"""What scikit-learn's CV classes share: their folds, and selection from a fixed grid."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold

from reshuffle.estimators.base import LinearEstimator
from reshuffle.estimators.folds import RowFolds, read_folds
from reshuffle.estimators.parameters import define_parameters
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.fold_paths import FoldFits, FoldPaths
from reshuffle.model_selection.folds import MIN_FOLDS, Folds, assign_folds
from reshuffle.models.validation_curve import CV_RULES, ValidationCurve, check_rule
from reshuffle.optimize.options import SolverOptions
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice, check_count, check_number

_DEFAULT_FOLD_COUNT = 5


def read_grid(name: str, values: Any, **allowed: bool) -> Floats:
    """Return a number or a non-empty list as an array. `allowed` is as in `check_number`."""
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a non-empty list of numbers, not {values!r}.")
    entries = enumerate(np.ravel(values).tolist())
    return np.array([check_number(f"{name}[{k}]", value, **allowed) for k, value in entries])


def read_l1_ratios(name: str, values: Any) -> Floats:
    l1_ratios = read_grid(name, values, zero=True)
    if l1_ratios.max() > 1:
        raise ValueError(f"{name} must hold numbers from 0 to 1, not {values!r}.")
    return l1_ratios


def create_curve(alphas: Floats, losses: Floats, rule: str) -> ValidationCurve:
    """Sort `alphas` and their `losses`. As in scikit-learn, the first of equal minima wins."""
    totals = losses.sum(axis=1)
    if np.isnan(totals).all():
        raise ValueError("The score is NaN for every penalty: use other folds, or another scoring.")
    order = np.argsort(-alphas, kind="stable")
    minimum_index = int((order == np.where(np.isnan(totals), np.inf, totals).argmin()).argmax())
    return ValidationCurve(alphas[order], losses[order], rule, minimum_index=minimum_index)


def fit_grid(paths: FoldPaths, alphas: Floats, *, return_points: bool) -> FoldFits:
    """Return the folds' fits at `alphas`, which may be in any order."""
    order = np.argsort(-alphas, kind="stable")
    fits = paths.fit_alphas(alphas[order].tolist(), return_points=return_points)
    ranks = np.argsort(order)
    points = None if fits.points is None else fits.points[ranks]
    return FoldFits(fits.losses[ranks], fits.epochs[ranks], points)


@define_parameters
class GridSearchEstimator(LinearEstimator):
    """An estimator that always cross-validates, by default with scikit-learn's folds."""

    warm_start = False

    def _read_folds(self, X: Any, y: Any, groups: Any) -> RowFolds | None:
        check_choice("cv_rule", self.cv_rule, CV_RULES)
        cv = _DEFAULT_FOLD_COUNT if self.cv is None else self.cv
        if isinstance(cv, Integral) and groups is None:
            splitter = StratifiedKFold if is_classifier(self) else KFold
            return RowFolds(splitter(check_count("cv", cv, MIN_FOLDS)))
        return read_folds(cv, X, y, groups)

    def _assign_folds(self, problem: Linear, folds: RowFolds, options: SolverOptions) -> Folds:
        assignment = assign_folds(problem, folds.cv, options.seed, folds.groups)
        check_rule(self.cv_rule, assignment.fold_count)
        return assignment
