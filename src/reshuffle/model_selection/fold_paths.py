"""Fit the training split of every fold along a path, and measure the held-out losses."""

import dataclasses
import math
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.linear.path.expansion import Expansion
from reshuffle.linear.path.quadratic import CenteredQuadratic
from reshuffle.linear.path.solver import Segment
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.model_selection.fold_moments import compute_fold_moments, sum_moments
from reshuffle.model_selection.folds import Folds, create_split
from reshuffle.model_selection.path_follower import PathFollower, can_use_batches, expand_points
from reshuffle.optimize.options import SolverOptions
from reshuffle.optimize.solving import open_resources, solve_problem
from reshuffle.optimize.validation import check_solvable
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.thread_pool import ThreadPool

_MIN_PARALLEL_COST = 50_000
_MAX_LOSS_ERROR = 1e-9  # relative; beyond it, a held-out loss comes from the rows


class FoldFits(NamedTuple):
    losses: Floats
    """The weighted mean loss of the held-out rows, of shape (alphas, folds)."""
    epochs: Array
    """Of shape (alphas, folds)."""
    points: Floats | None
    """If requested, the solutions, of shape (alphas, folds, problem.dimension)."""

    def select_alphas(self, selection: slice) -> FoldFits:
        points = None if self.points is None else self.points[selection]
        return FoldFits(self.losses[selection], self.epochs[selection], points)


def _select_weighted_rows(block: Block) -> tuple[Floats, RowIndices]:
    return block.weights, np.flatnonzero(block.weights).astype(np.uint32)


class _Fold:
    """The path of one training split. `moments` are those of `compute_fold_moments`."""

    def __init__(
        self,
        problem: Linear,
        folds: Folds,
        index: int,
        options: SolverOptions,
        moments: list[Expansion | None],
    ) -> None:
        self.problem, self.folds, self.index, self.options = problem, folds, index, options
        self.training_split = split = create_split(problem, folds, index, is_held_out=False)
        split.column_settings = split.compute_standardized_settings(options.n_jobs)
        self.weight_ratio = problem.total_weight / split.total_weight
        self.moments = moments
        self.restart_path()

    def restart_path(self) -> None:
        moments = sum_moments(self.moments, self.index, self.weight_ratio) if self.moments else None
        self.follower = PathFollower(self.training_split, self.options, moments)

    @cached_property
    def held_out_split(self) -> Linear:
        split = create_split(self.problem, self.folds, self.index, is_held_out=True)
        return split.copy_with(alpha=0.0, column_settings=None)

    @cached_property
    def held_out_rows(self) -> list[tuple[Any, RowIndices]]:
        return self.problem.storage.map(_select_weighted_rows, self.held_out_split.blocks)

    def _compute_losses(self, segment: Segment) -> Floats:
        if self.moments and (moments := self.moments[self.index]):
            quadratic = CenteredQuadratic(segment.working_set, moments)
            losses = quadratic.evaluate_points(segment.points)[0]
            if (quadratic.estimate_errors(segment.points)[0] <= _MAX_LOSS_ERROR * losses).all():
                return losses / moments.hessian[-1, -1]  # the intercept's entry sums the weights
        losses = segment.working_set.compute_losses(segment.points, self.held_out_rows)
        return losses / self.problem.size

    def fit_alphas(self, alphas: Floats, fits: FoldFits, thread_pool: ThreadPool) -> list[Result]:
        """Fill this fold's entries of `fits`, and return the results that did not converge."""
        unconverged_results, start = [], 0
        for fit in self.follower.fit_alphas(alphas, thread_pool):
            stop = start + (1 if isinstance(fit, Result) else len(fit.points))
            selection = slice(start, stop), self.index
            if isinstance(fit, Result):
                unconverged_results += [] if fit.converged else [fit]
                fits.losses[selection] = self.held_out_split.objective(fit.x, thread_pool.size)
                fits.epochs[selection] = fit.epochs
            else:
                fits.losses[selection] = self._compute_losses(fit)
            if fits.points is not None:
                points = fit.x if isinstance(fit, Result) else expand_points(self.problem, fit)
                fits.points[selection] = points
            start = stop
        return unconverged_results


class FoldPaths:
    """One path for each fold. Each training split is standardised by its own rows.

    With `scales_by_weight`, a fold's alpha is multiplied by the total weight over its training
    weight. That fixes the penalty of the summed loss, as RidgeCV and LogisticRegressionCV do.
    """

    def __init__(
        self, problem: Linear, folds: Folds, options: SolverOptions, scales_by_weight: bool = False
    ) -> None:
        check_solvable(problem, options)
        self.unconverged_results: list[Result] = []
        self._problem, self._options, self._scales_by_weight = problem, options, scales_by_weight
        options = dataclasses.replace(options, verbose=False, callback=None)
        self._uses_batches, self._last_alpha = can_use_batches(problem, options), math.inf
        with open_resources(options.n_jobs) as thread_pool:
            self._moments = (
                compute_fold_moments(problem, folds, thread_pool) if self._uses_batches else []
            )
        create_fold = partial(_Fold, problem, folds, options=options, moments=self._moments)
        self._folds = list(map(create_fold, range(folds.fold_count)))

    def _fit_folds(
        self, alphas: Floats, fits: FoldFits, thread_pool: ThreadPool, _: int, start: int, stop: int
    ) -> list[Result]:
        unconverged_results = []
        for fold in self._folds[start:stop]:
            factor = fold.weight_ratio if self._scales_by_weight else 1.0
            unconverged_results += fold.fit_alphas(factor * alphas, fits, thread_pool)
        return unconverged_results

    def _choose_thread_count(self, thread_pool: ThreadPool) -> int:
        """Return how many folds run at once. If that is one, its passes use the threads."""
        problem = self._problem
        if not (self._uses_batches and problem.storage.is_in_memory):
            return 1
        cost = sum(block.estimate_cost() for block in problem.blocks) * problem.output_count
        if self._moments:
            cost = problem.columns**2
        if cost < _MIN_PARALLEL_COST:  # the interpreter would dominate, and it holds a lock
            return 1
        thread_count = min(thread_pool.size, len(self._folds))
        row_thread_count = 1 if self._moments else thread_pool.choose_thread_count(cost)
        return thread_count if row_thread_count < 2 * thread_count else 1

    def fit_alphas(self, alphas: list[float], *, return_points: bool = False) -> FoldFits:
        """Fit the decreasing `alphas`, on the scale of `Linear.alpha`.

        The paths continue from the previous call, or restart if `alphas` begins above its end.
        """
        if alphas[0] > self._last_alpha:
            for fold in self._folds:
                fold.restart_path()
        self._last_alpha, values = alphas[-1], np.array(alphas)
        shape = len(alphas), len(self._folds)
        points = np.empty((*shape, self._problem.dimension)) if return_points else None
        fits = FoldFits(np.empty(shape), np.ones(shape, int), points)
        # Checkpoints number their fits by alpha first, and then by fold.
        selections = [slice(k, k + 1) for k in range(len(alphas))]
        with open_resources(self._options.n_jobs) as thread_pool:
            thread_count = self._choose_thread_count(thread_pool)
            fold_pool = thread_pool.create_serial_pool() if thread_count > 1 else thread_pool
            for selection in [slice(None)] if self._uses_batches else selections:
                fit_folds = partial(
                    self._fit_folds, values[selection], fits.select_alphas(selection), fold_pool
                )
                for results in thread_pool.parallel_for(fit_folds, shape[1], 0, thread_count):
                    self.unconverged_results += results
        return fits

    def fit_all_rows(self, alpha: float, x0: Floats | None) -> Result:
        """Fit the whole problem at `alpha`, from the folds' moments if there are any."""
        problem, options = self._problem.copy_with_alpha(alpha), self._options
        if self._moments and x0 is None and alpha:
            follower = PathFollower(problem, options, sum_moments(self._moments, None, 1.0))
            with open_resources(options.n_jobs) as thread_pool:
                for segment in follower.solve_batches(np.array([alpha]), thread_pool):
                    (result,) = follower.report_results(segment)
                    return result
        return solve_problem(problem, x0, options)
