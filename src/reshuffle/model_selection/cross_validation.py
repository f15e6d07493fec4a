"""Select the penalty by k-fold cross-validation along a regularisation path."""

from dataclasses import dataclass, field, replace
from typing import Any

from reshuffle.engine.result import Result
from reshuffle.linear.column_names import ColumnNames
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.alpha_search import AlphaSearch
from reshuffle.model_selection.fold_paths import FoldPaths
from reshuffle.model_selection.folds import Folds, assign_folds
from reshuffle.model_selection.path_follower import fix_null_dispersion
from reshuffle.model_selection.paths import sort_alphas
from reshuffle.models.validation_curve import ValidationCurve, check_rule
from reshuffle.optimize.minimization import warn_if_not_converged
from reshuffle.optimize.options import SolverOptions
from reshuffle.optimize.solving import open_resources, solve_problem
from reshuffle.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class CrossValidation(ValidationCurve):
    """The held-out losses of a cross-validation, and the fit at the selected penalty.

    Attributes
    ----------
    alphas : array
        The penalties, in decreasing order.
    losses : array of shape (penalties, folds)
        The weighted mean loss on the held-out rows.
    mean_losses, standard_errors : arrays of shape (penalties,)
        The mean of `losses` over the folds, and its standard error.
    alpha_min : float
        The penalty with the lowest of `mean_losses`.
    alpha_1se : float
        The strongest penalty whose mean loss is within one standard error of the lowest.
    rule : {"min", "1se"}
    alpha : float
        The penalty that `rule` selects.
    result : Result
        The fit of all rows at `alpha`.
    column_names : list of str or None
        The names of the problem's columns, if it has any.
    """

    result: Result
    unconverged_results: list[Result] = field(repr=False)
    """The fits of training splits that did not converge."""
    columns: ColumnNames | None = field(repr=False)

    @classmethod
    def from_curve(
        cls,
        curve: ValidationCurve,
        result: Result,
        unconverged_results: list[Result],
        columns: ColumnNames | None,
    ) -> CrossValidation:
        fields = curve.alphas, curve.losses, curve.rule, result, unconverged_results, columns
        return cls(*fields, minimum_index=curve.minimum_index)

    @property
    def column_names(self) -> list[str] | None:
        return self.columns.list_names() if self.columns else None

    def plot(self, axes: Any = None) -> Any:
        """Plot the mean held-out loss with its standard error, and mark both rules' penalties.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from reshuffle.model_selection.plots import plot_validation_curve

        return plot_validation_curve(self, axes)


def select_penalty(
    problem: Linear,
    folds: Any,
    alphas: Any,
    options: SolverOptions,
    rule: str = "min",
    *,
    groups: Any = None,
    x0: Floats | None = None,
) -> CrossValidation:
    """Run `cross_validate` without its warnings.

    `x0` and `options.callback` apply only to the final fit, of all rows.
    """
    options = options.share_checkpoint_directory()
    folds = assign_folds(problem, folds, options.seed, groups)
    check_rule(rule, folds.fold_count)
    if not problem.estimates_dispersion:
        curve, paths = _compute_curve(problem, folds, alphas, options, rule)
        result = paths.fit_all_rows(curve.alpha, x0)
    else:
        # Deviances are comparable at one dispersion only. The null model's is too large, so the
        # search is repeated with that of the first selected model.
        with open_resources(options.n_jobs) as thread_pool:
            fixed_problem = fix_null_dispersion(problem, thread_pool)
        for final_options in (replace(options, callback=None), options):
            curve, paths = _compute_curve(fixed_problem, folds, alphas, options, rule)
            result = solve_problem(problem.copy_with_alpha(curve.alpha), x0, final_options)
            fixed_problem = problem.copy_with_dispersion(result.dispersion or 0.0)
    return CrossValidation.from_curve(
        curve, result, paths.unconverged_results, problem.column_names
    )


def _compute_curve(
    problem: Linear, folds: Folds, alphas: Any, options: SolverOptions, rule: str
) -> tuple[ValidationCurve, FoldPaths]:
    paths = FoldPaths(problem, folds, options)
    if alphas is None:
        alphas, losses = AlphaSearch(problem, paths).find_minimum()
    else:
        alphas = sort_alphas(problem, alphas)
        losses = paths.fit_alphas(alphas.tolist()).losses
    return ValidationCurve(alphas, losses, rule), paths


def cross_validate(
    problem: Linear,
    folds: Any = 5,
    alphas: Any = None,
    *,
    rule: str = "min",
    groups: Any = None,
    **settings: Any,
) -> CrossValidation:
    """Select a penalty by its held-out loss, and fit all rows with it.

    Parameters
    ----------
    problem : Linear
        Its own `alpha` is ignored. With `standardize`, each fold uses its training rows' scales.
    folds : int, array of shape (rows,), splitter or iterable of (train, test)
        A number of shuffled folds, stratified by class; the fold of each row; a scikit-learn
        splitter; or pairs of row indices, which need not partition the rows.
    alphas : list of float, optional
        By default, the grid of `penalty_path`, truncated or extended to bracket the minimum.
    rule : {"min", "1se"}
        Select the lowest mean loss, or the strongest penalty within one standard error of it.
    groups : array of shape (rows,), optional
        The group of each row, for a splitter, or for a number of folds that keep groups whole.
    **settings
        `method`, `order`, `epochs`, `tol`, `seed`, `checkpoint`, `n_jobs` and `verbose`, as in
        `minimize`.

    Returns
    -------
    CrossValidation
        `alphas`, their held-out `losses` in each fold, the selected `alpha` and its `result`.
    """
    options = SolverOptions(**settings)
    validation = select_penalty(problem, folds, alphas, options, rule, groups=groups)
    for result in (*validation.unconverged_results, validation.result):
        warn_if_not_converged(result)
    return validation
