"""The base class of the linear regressors. Each column of y is a separate fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from reshuffle.engine.driver import Callback
from reshuffle.engine.result import Result
from reshuffle.estimators.base import Fit, LinearEstimator, Split
from reshuffle.estimators.callbacks import CallbackTask, report_epochs
from reshuffle.estimators.dask_support import is_dask
from reshuffle.estimators.datasets import read_dataset
from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.prediction_dispatch import dispatch_prediction
from reshuffle.linear.losses import Loss
from reshuffle.linear.problem import Linear
from reshuffle.linear.targets import read_column
from reshuffle.matrix.frames import convert_column
from reshuffle.matrix.validation import convert_to_floats
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.validation import check_number
from reshuffle.storage.base import Dataset

type SolveTarget = Callable[[int, Callback | None], Fit]
"""Fits the column of y with the given index."""


class LinearRegressor(RegressorMixin, LinearEstimator):
    alpha: Any
    l1_ratio: float
    solver: str
    _has_single_target = False

    @property
    def _loss(self) -> Loss:
        """The loss, whose link `predict` applies. Other parameters may have their defaults."""
        raise NotImplementedError

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Fit the model, and warn if `max_iter` epochs do not reach `tol`.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (rows, columns)
        y : array of shape (rows,) or (rows, targets)
        sample_weight : array of shape (rows,), optional
        groups : array of shape (rows,), optional
            The group of each row, for `cv`. The constructor's `groups` labels columns instead.
        **params
            Metadata that scikit-learn routes to callbacks.

        Returns
        -------
        self
        """
        return self._fit_targets(X, y, sample_weight, None, groups, params)

    def _fit_targets(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, params: dict[str, Any]
    ) -> Self:
        with self._fit_atomically(X, y, sample_weight, params) as task:
            self.requires_offset_ = offset is not None
            rows = self._validate_training_rows(X, y, sample_weight)
            arguments = self._get_problem_arguments()
            if self._has_single_target and not (is_dask(X) or getattr(y, "ndim", 0) == 1):
                y = column_or_1d(convert_column(y, "y"), warn=True)
            folds = self._read_folds(X, y, groups)
            fit_datasets = partial(self._fit_datasets, X, arguments, folds, task)
            if is_dask(X):
                if np.ndim(y) > 1 and np.shape(y)[1] != 1:
                    raise ValueError(
                        f"On Dask, y must be a single column, not of shape {np.shape(y)}."
                    )
                fits = self._fit_dask_collection(
                    lambda dataset, _, x0: fit_datasets([dataset], x0),
                    *(None, X, y, sample_weight, offset),
                )
            else:
                y = convert_to_floats(convert_column(y, "y"), "y")
                is_plain = not (folds or self._get_column_arguments(X))
                if is_plain and self._fit_moments(rows, y, sample_weight, task):
                    return self
                fits = fit_datasets(self._read_datasets(rows, y, sample_weight, offset), None)
            self._finish_fit(fits)
        return self

    def _fit_moments(self, X: Any, y: Array, sample_weight: Any, task: CallbackTask | None) -> bool:
        """Try a direct fit that does not store the rows, and return whether it succeeded."""
        return False

    def _read_datasets(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> list[Dataset]:
        """Return a dataset for each column of y. They share their rows."""
        targets = np.ascontiguousarray(y.T) if y.ndim == 2 and y.shape[1] else y[np.newaxis]
        storage, (block,), column_count = read_dataset(
            X, targets[0], sample_weight, offset, self.n_jobs
        )
        blocks = [block] + [
            block._replace(labels=make_readonly(read_column(target, "y", block.size)))
            for target in targets[1:]
        ]
        return [Dataset(storage, [block], column_count) for block in blocks]

    def _broadcast_alpha(self, target_count: int) -> list[float]:
        alpha: Any = getattr(self, "alpha", 0.0)  # the CV classes and LinearRegression have none
        alphas = [alpha] if isinstance(alpha, float) else np.ravel(alpha).tolist()
        if len(alphas) not in (1, target_count):
            raise ValueError(f"alpha has {len(alphas)} entries for {target_count} targets.")
        for alpha in alphas:
            check_number("alpha", alpha, zero=True)
        return alphas * (target_count // len(alphas))

    def _fit_datasets(
        self,
        X: Any,
        arguments: dict[str, Any],
        folds: RowFolds | None,
        task: CallbackTask | None,
        datasets: list[Dataset],
        x0: Floats | None,
    ) -> list[Fit]:
        arguments, problems = arguments | self._get_column_arguments(X), []
        for dataset, alpha in zip(datasets, self._broadcast_alpha(len(datasets)), strict=True):
            problem = Linear(
                dataset,
                None,
                alpha=alpha,
                fit_intercept=self.fit_intercept,
                n_jobs=self.n_jobs,
                **arguments,
            )
            if self._is_alpha_relative_to_sum:
                problem = problem.copy_with_alpha(alpha / problem.total_weight)
            problems.append(problem)
        if table := self._identify_table(X, problems):
            problems = list(map(table.prepare_problem, problems))
        solve_target = self._prepare_targets(problems, folds, x0)

        def fit_target(index: int, callback: Callback | None) -> Fit:
            fit = solve_target(index, callback)
            return Fit(table.finish_result(fit.result)) if table else fit

        return self._fit_each_target(fit_target, len(problems), problems[0].split, task)

    def _fit_each_target(
        self, solve_target: SolveTarget, target_count: int, split: Split, task: CallbackTask | None
    ) -> list[Fit]:
        """Report each target's fit to any callbacks, and set the fitted attributes."""
        fits = []
        for index in range(target_count):
            # With several targets there is no complete estimator until the last one is fitted.
            target_task = task.begin_subtask("target", None) if task and target_count > 1 else None
            get_attributes = (
                None if target_task else partial(self._get_fitted_attributes, split, None)
            )
            with report_epochs(target_task or task, get_attributes) as callback:
                fits.append(solve_target(index, callback))
            if target_task:
                target_task.call_end_hooks()
        results = [fit.result for fit in fits]
        coefs, intercepts = zip(*(split(result.x) for result in results), strict=True)
        self._set_fitted_attributes(results, np.concatenate(coefs), np.concatenate(intercepts))
        return fits

    def _prepare_targets(
        self, problems: list[Linear], folds: RowFolds | None, x0: Floats | None
    ) -> SolveTarget:
        """Do any work that the targets share, and return the function that fits one of them."""
        return lambda index, callback: self._solve_problem(
            problems[index], folds, index, x0, callback
        )

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any = None
    ) -> None:
        is_single_target, epochs = len(results) == 1, [result.epochs for result in results]
        self.result_ = results[0] if is_single_target else results
        self.coef_ = coef[0] if is_single_target else coef
        self.intercept_: Any = float(intercept[0]) if is_single_target else intercept
        self.n_iter_: Any = epochs[0] if is_single_target else epochs

    @dispatch_prediction
    def predict(self, X: Any, offset: Any = None) -> Floats:
        """Return the mean of y: the inverse link of X @ coef_.T + intercept_ + offset.

        A model fitted with an offset requires one; under a log link, 0 is unit exposure.
        """
        predictions = self._loss.link.compute_mean(self._compute_linear_predictors(X, offset))
        return predictions[:, 0] if self.coef_.ndim == 1 else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R^2, the coefficient of determination."""
        from sklearn.metrics import r2_score  # slow to import

        return self._compute_score(r2_score, X, y, sample_weight, offset)
