"""The lasso and the elastic net with scikit-learn's grid of penalties."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

import numpy as np

from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.grid_search import (
    GridSearchEstimator,
    create_curve,
    read_grid,
    read_l1_ratios,
)
from reshuffle.estimators.least_squares import CoordinateDescentInterface
from reshuffle.estimators.parameters import define_parameters
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.cross_validation import CrossValidation
from reshuffle.model_selection.fold_paths import FoldPaths
from reshuffle.model_selection.paths import compute_default_alphas
from reshuffle.optimize.options import SolverOptions
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_count, check_number


@define_parameters
class SparseLeastSquaresCV(GridSearchEstimator, CoordinateDescentInterface):
    _has_single_target = True
    l1_ratio: Any

    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    precompute: bool | str = "auto"

    def _get_problem_arguments(self) -> dict[str, Any]:
        min_l1_ratio = read_l1_ratios("l1_ratio", self.l1_ratio).min()
        return super()._get_problem_arguments() | {"l1_ratio": min_l1_ratio}

    def _create_grids(self, problem: Linear, l1_ratios: Floats) -> Floats:
        """Return decreasing penalties for each of `l1_ratios`."""
        eps = check_number("eps", self.eps)
        if not isinstance(self.alphas, Integral):
            if eps != type(self).eps:
                raise ValueError(f"eps={eps!r} sets the range of a grid, but alphas is a list.")
            alphas = np.sort(read_grid("alphas", self.alphas, zero=True))[::-1]
            return np.tile(alphas, (len(l1_ratios), 1))
        if not l1_ratios.all():
            raise ValueError("With l1_ratio=0 no penalty zeroes the model: pass alphas as a list.")
        max_alpha = compute_default_alphas(problem.copy_with(l1_ratio=1.0))[0]
        alphas = np.geomspace(max_alpha, max_alpha * eps, check_count("alphas", self.alphas))
        return np.sort(alphas)[::-1] / l1_ratios[:, np.newaxis]

    def _select_penalty(
        self, problem: Linear, folds: RowFolds, x0: Floats | None, options: SolverOptions
    ) -> CrossValidation:
        l1_ratios = read_l1_ratios("l1_ratio", self.l1_ratio)
        grids, assignment = (
            self._create_grids(problem, l1_ratios),
            self._assign_folds(problem, folds, options),
        )
        losses, unconverged_results, best_paths = [], [], None
        for l1_ratio, alphas in zip(l1_ratios.tolist(), grids, strict=True):
            paths = FoldPaths(problem.copy_with(l1_ratio=l1_ratio), assignment, options)
            losses.append(paths.fit_alphas(alphas.tolist()).losses)
            unconverged_results += paths.unconverged_results
            best_index = np.mean(losses, axis=2).min(axis=1).argmin()
            best_paths = paths if best_index == len(losses) - 1 else best_paths
        assert best_paths
        curve = create_curve(grids[best_index], losses[best_index], self.cv_rule)
        self.mse_path_ = np.squeeze(2 * np.array(losses))
        self.alphas_ = grids if isinstance(self.alphas, Integral) and len(grids) > 1 else grids[0]
        if "l1_ratio_" in self._search_attributes:
            self.l1_ratio_ = float(l1_ratios[best_index])
        result = best_paths.fit_all_rows(curve.alpha, x0)
        return CrossValidation.from_curve(curve, result, unconverged_results, problem.column_names)


@define_parameters
class LassoCV(SparseLeastSquaresCV):
    """`Lasso` with the alpha of the lowest held-out mean squared error.

    Parameters
    ----------
    {elastic_net_cv_parameters}

    Attributes
    ----------
    alpha_ : float
    alphas_ : array of shape (alphas,)
    mse_path_ : array of shape (alphas, folds)
    cv_result_ : CrossValidation
    {regressor_attributes}
    """

    _search_attributes = "alphas_", "mse_path_"
    l1_ratio = 1.0


@define_parameters
class ElasticNetCV(SparseLeastSquaresCV):
    """`ElasticNet` with the alpha and l1_ratio of the lowest held-out mean squared error.

    Parameters
    ----------
    l1_ratio : float or list of float
        The fractions of the penalty that are L1.
    {elastic_net_cv_parameters}

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : array of shape (alphas,), or (l1_ratios, alphas) for several default grids
    mse_path_ : array of shape (l1_ratios, alphas, folds), without its dimensions of length 1
    cv_result_ : CrossValidation
        The losses at `l1_ratio_`.
    {regressor_attributes}
    """

    _search_attributes = "alphas_", "mse_path_", "l1_ratio_"

    _: KW_ONLY
    l1_ratio: Any = 0.5
