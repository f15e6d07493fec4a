"""Regularisation paths: fit decreasing penalties, warm-starting each from the previous solution."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.linear.objective import Evaluation
from reshuffle.linear.problem import Linear
from reshuffle.linear.row_norms import scale_row_norms
from reshuffle.model_selection.path_follower import (
    PathFollower,
    fit_null_model,
    fix_null_dispersion,
)
from reshuffle.optimize.minimization import warn_if_not_converged
from reshuffle.optimize.options import SolverOptions
from reshuffle.optimize.solving import open_resources
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

_MIN_L1_GRID_RATIO = 0.01  # below this l1_ratio, the alpha that zeroes the model is far too strong
_L2_MIN_DECADES, _L2_ALPHAS_PER_DECADE = 10, 2
_L1_MIN_DECADES, _L1_ALPHAS_PER_DECADE = 5, 3
_L2_WEAK_ALPHA = 0.01  # relative to 1 / (sum of weights), so the grid reaches C = 100
_L1_WEAK_ALPHA = 0.1  # relative to the median gradient of a column
_ZERO_GRADIENT = 1e-12  # relative to the largest gradient; smaller ones are rounding error


@dataclass(frozen=True, eq=False)
class PenaltyPath:
    """The fits of a regularisation path.

    Attributes
    ----------
    alphas : array
        The penalties, in decreasing order.
    results : list of Result
        `results[k]` is the fit at `alphas[k]`.
    coefficients : array of shape (penalties, columns), or (penalties, classes, columns)
        In the units of X. The second shape is for more than two classes.
    intercepts : array of shape (penalties,), or (penalties, classes)
    column_names : list of str or None
        The names of the problem's columns, if it has any.
    """

    alphas: Floats
    results: list[Result] = field(repr=False)
    problem: Linear = field(repr=False)
    """Without its rows, so that the path neither keeps X alive nor pickles it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "problem", self.problem.copy_with(blocks=[], storage=None))

    @cached_property
    def coefficients(self) -> Floats:
        return self._stack_outputs([self.problem.split(result.x)[0] for result in self.results])

    @cached_property
    def intercepts(self) -> Floats:
        return self._stack_outputs([self.problem.split(r.x)[1].copy() for r in self.results])

    def _stack_outputs(self, arrays: list[Floats]) -> Floats:
        return np.array(arrays) if self.problem.output_count > 1 else np.concatenate(arrays)

    @property
    def column_names(self) -> list[str] | None:
        names = self.problem.column_names
        return names.list_names() if names else None

    def plot(self, axes: Any = None, label_count: int = 12) -> Any:
        """Plot the coefficients against the penalty; with `standardize`, times their scales.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        label_count : int, default 12
            How many curves get a colour and a name: those that enter early or grow large.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from reshuffle.model_selection.plots import plot_coefficient_path

        points = [result.x for result in self.results]
        return plot_coefficient_path(self.problem, self.alphas, points, axes, label_count)


def has_l1_grid(problem: Linear) -> bool:
    return problem.l1_ratio >= _MIN_L1_GRID_RATIO


def evaluate_null_models(
    problem: Linear, l1_ratio: float, thread_pool: ThreadPool
) -> Iterator[tuple[Evaluation, Floats]]:
    """Yield each part's evaluation at its null model with alpha=1, and its losses' gradient."""
    problem = fix_null_dispersion(problem, thread_pool)
    for part in problem.copy_with(alpha=1.0, l1_ratio=l1_ratio).get_parts():
        objective = part.create_objective(thread_pool)
        evaluation = objective.evaluate(fit_null_model(part, thread_pool))
        yield evaluation, objective.get_loss_gradient(evaluation)


def _compute_entry_alphas(problem: Linear, thread_pool: ThreadPool) -> Floats:
    """Return for each coefficient the L1 weight that its gradient at the null model equals."""
    scores = [
        evaluation.penalty.compute_scores(gradient)[: evaluation.penalty.penalized_count]
        for evaluation, gradient in evaluate_null_models(problem, 1.0, thread_pool)
    ]
    alphas = np.max(scores, axis=0)
    return alphas[alphas < math.inf]


def compute_default_alphas(problem: Linear) -> Floats:
    """Return a grid from a penalty that gives a nearly constant model down to a weak one."""
    # A few unscaled columns can set the strongest penalty; the weakest must suit the others too.
    with open_resources(1) as thread_pool:
        if not has_l1_grid(problem):
            part = scale_row_norms(problem.get_parts()[0].copy_with(alpha=1.0), thread_pool)
            objective = part.create_objective(thread_pool)
            mean_squared_norm = objective.compute_weighted_mean(lambda block: block.norms)
            max_alpha = mean_squared_norm * objective.typical_curvature or 1.0
            weak_alpha = _L2_WEAK_ALPHA / problem.total_weight
            return _create_grid(max_alpha, weak_alpha, _L2_MIN_DECADES, _L2_ALPHAS_PER_DECADE)
        entry_alphas = _compute_entry_alphas(problem, thread_pool)
    max_alpha, weak_alpha = entry_alphas.max(initial=0.0), 1.0
    if max_alpha:
        nonzero_alphas = entry_alphas[entry_alphas > _ZERO_GRADIENT * max_alpha]
        weak_alpha = _L1_WEAK_ALPHA * float(np.median(nonzero_alphas))
    grid = _create_grid(max_alpha or 1.0, weak_alpha, _L1_MIN_DECADES, _L1_ALPHAS_PER_DECADE)
    return grid / problem.l1_ratio


def _create_grid(
    max_alpha: float, weak_alpha: float, min_decades: int, alphas_per_decade: int
) -> Floats:
    """Return a geometric grid down from `max_alpha`, over enough decades to reach `weak_alpha`."""
    decades = max(min_decades, math.ceil(math.log10(max_alpha / weak_alpha)))
    return np.geomspace(max_alpha, max_alpha * 10.0**-decades, decades * alphas_per_decade + 1)


def sort_alphas(problem: Linear, alphas: Any) -> Floats:
    """Validate `alphas`, and return them in decreasing order."""
    if np.ndim(alphas) != 1 or not len(alphas):
        raise ValueError(f"alphas must be a non-empty list of penalties, not {alphas!r}.")
    values = np.asarray(alphas)
    is_valid = values.dtype.kind == "f" and (values > 0).all() and np.isfinite(values).all()
    if not is_valid:
        values = np.array([problem.copy_with_alpha(alpha).alpha for alpha in alphas])
    return np.sort(values.astype(float))[::-1].copy()


def solve_path(problem: Linear, alphas: Floats, options: SolverOptions) -> list[Result]:
    """Return the fit at each of the decreasing `alphas`."""
    return PathFollower(problem, options).compute_results(alphas)


def penalty_path(problem: Linear, alphas: Any = None, **settings: Any) -> PenaltyPath:
    """Fit `problem` at each of `alphas`, from the strongest penalty to the weakest.

    Parameters
    ----------
    problem : Linear
        Its own `alpha` is ignored.
    alphas : list of float, optional
        By default, a geometric grid that starts where the model is nearly constant.
    **settings
        `method`, `order`, `epochs`, `tol`, `seed`, `checkpoint`, `n_jobs` and `verbose`, as in
        `minimize`.

    Returns
    -------
    PenaltyPath
        `alphas` in decreasing order, and `results` with a `Result` for each.
    """
    options = SolverOptions(**settings)
    alphas = compute_default_alphas(problem) if alphas is None else sort_alphas(problem, alphas)
    results = solve_path(problem, alphas, options.share_checkpoint_directory())
    for result in results:
        warn_if_not_converged(result)
    return PenaltyPath(alphas, results, problem)
