"""Score the folds' solutions on their held-out rows, with scikit-learn's scorers."""

import copy
import inspect
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from reshuffle.estimators.base import LinearEstimator
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.panels import iterate_panels
from reshuffle.model_selection.fold_paths import FoldFits
from reshuffle.model_selection.folds import Folds, count_split_rows
from reshuffle.models.parameters import check_is_saved
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.blas import limit_blas_threads

_LOSS_FACTORS = {("logistic", "neg_log_loss"): -1.0, ("squared", "neg_mean_squared_error"): -2.0}


def read_scorer(scoring: Any) -> Any:
    check_is_saved("scoring", scoring)
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, a metric's name or a callable, not {scoring!r}.")
    return get_scorer(scoring)


def call_scorer(scorer: Any, model: Any, X: Any, y: Any, weights: Any, **params: Any) -> float:
    """Return the score, weighted if there are `weights`."""
    if weights is None:
        return float(scorer(model, X, y, **params))
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise ValueError(
            f"The rows have weights, but scoring={scorer!r} takes no sample_weight argument."
        )
    return float(scorer(model, X, y, sample_weight=weights, **params))


def _find_held_out_rows(assignment: Array, fold_index: int) -> RowIndices:
    counts = count_split_rows(assignment, fold_index, is_held_out=True)
    return np.repeat(np.arange(len(counts), dtype=np.uint32), counts)


def _get_class_indices(labels: Floats, output_count: int) -> Array:
    return (labels if output_count > 1 else labels > 0).astype(np.intp)


def _sum_correct_weights(tables: Floats, block: Block, assignment: Array) -> Floats:
    """Return the weight of the correct predictions at each alpha, and then that of all rows.

    `tables` has the shape (folds, columns + 1, alphas, outputs); the result (alphas + 1, folds).
    """
    fold_count, width, alpha_count, output_count = tables.shape
    sums = np.zeros((alpha_count + 1, fold_count))
    for fold_index, table in enumerate(tables.reshape(fold_count, width, -1)):
        rows = _find_held_out_rows(assignment, fold_index)
        panels = iterate_panels(block.rows, rows, 0, len(rows), table.shape[1]) if rows.size else ()
        for panel in panels:
            predictors = panel.multiply(table[:-1]) + table[-1]
            predictors = predictors.reshape(-1, alpha_count, output_count)
            predictions = predictors.argmax(axis=2) if output_count > 1 else predictors[..., 0] > 0
            classes = _get_class_indices(block.labels[panel.row_selection], output_count)
            weights = block.get_row_weights(panel.row_selection) * np.ones(len(classes))
            # Each alpha is summed in the same order, so that equal predictions give equal scores.
            is_correct = predictions == classes[:, np.newaxis]
            sums[:-1, fold_index] += (is_correct * weights[:, np.newaxis]).sum(axis=0)
            sums[-1, fold_index] += weights.sum()
    return sums


def _compute_accuracies(problem: Linear, folds: Folds, points: Floats) -> Floats:
    alpha_count, fold_count, _ = points.shape
    tables = np.zeros((fold_count, problem.columns + 1, alpha_count, problem.output_count))
    values = points.reshape(alpha_count, fold_count, -1, problem.output_count)
    tables[:, : values.shape[2]] = values.transpose(1, 2, 0, 3)
    sum_weights = partial(_sum_correct_weights, tables)
    with limit_blas_threads():
        sums = np.sum(problem.storage.collect(sum_weights, problem.blocks, folds.assignments), 0)
    return sums[:-1] / sums[-1]


def _sum_deviations(centers: Floats, block: Block, assignment: Array) -> Floats:
    """Return each fold's weighted sums of powers 0, 1 and 2 of its held-out y minus its center."""
    sums = np.empty((3, len(centers)))
    for fold_index, center in enumerate(centers):
        rows = _find_held_out_rows(assignment, fold_index)
        powers = np.vander(block.labels[rows] - center, 3, increasing=True)
        sums[:, fold_index] = (block.get_row_weights(rows) * np.ones(len(rows))) @ powers
    return sums


def _compute_r2(problem: Linear, folds: Folds, losses: Floats) -> Floats:
    means = np.zeros(folds.fold_count)
    for _ in range(2):  # the second pass is about the mean, and does not cancel
        sum_deviations = partial(_sum_deviations, means)
        sums = np.sum(problem.storage.collect(sum_deviations, problem.blocks, folds.assignments), 0)
        means = means + sums[1] / sums[0]
    variances = sums[2] / sums[0] - (sums[1] / sums[0]) ** 2
    is_constant = variances <= 0
    if is_constant.all() and losses.any():
        warnings.warn(
            "R^2 is undefined, since y is constant in every held-out split, so the first alpha is "
            "selected. Use other folds, or scoring='neg_mean_squared_error'.",
            UndefinedMetricWarning,
            stacklevel=2,
        )
    return np.where(is_constant, losses == 0, 1 - 2 * losses / np.where(is_constant, 1, variances))


def needs_points(problem: Linear, scoring: Any) -> bool:
    """Return whether `score_folds` reads the folds' solutions, and not only their losses."""
    is_loss = (problem.loss.name, scoring) in list(_LOSS_FACTORS)
    return not (is_loss or (scoring == "r2" and problem.classes is None))


def check_scoring(problem: Linear, scoring: Any) -> None:
    read_scorer(scoring)
    if (
        needs_points(problem, scoring)
        and scoring != "accuracy"
        and not problem.storage.is_in_memory
    ):
        supported = "'r2' or 'neg_mean_squared_error'"
        supported = supported if problem.classes is None else "'accuracy' or 'neg_log_loss'"
        raise ValueError(f"On Dask, scoring={scoring!r} is unsupported: use {supported}.")


def _call_scorer_on_folds(
    estimator: LinearEstimator, scorer: Any, problems: list[Linear], folds: Folds, points: Floats
) -> Floats:
    """`points` has the shape (targets, alphas, folds, dimension)."""
    problem, model, scores = problems[0], copy.copy(estimator), np.empty(points.shape[1:3])
    (block,), (assignment,) = problem.blocks, folds.assignments
    model.__dict__.pop("feature_names_in_", None)
    y = np.column_stack([other.blocks[0].labels for other in problems])
    y = y[:, 0] if len(problems) == 1 else y
    if problem.classes is not None:  # metrics take the second of two classes as the positive one
        y = _get_class_indices(y, problem.output_count)
        model.classes_ = np.arange(len(problem.classes))
    for fold_index in range(folds.fold_count):
        rows = _find_held_out_rows(assignment, fold_index)
        X = block.rows.extract_rows(problem.columns, rows)
        weights = None
        if block.weights.size:
            weights = block.weights[rows] * (problem.total_weight / problem.size)
        for alpha_index in range(len(scores)):
            parts = map(problem.split, points[:, alpha_index, fold_index])
            coef, model.intercept_ = map(np.concatenate, zip(*parts, strict=True))
            model.coef_ = coef[0] if problem.classes is None and len(coef) == 1 else coef
            scores[alpha_index, fold_index] = call_scorer(scorer, model, X, y[rows], weights)
    return scores


def score_folds(
    estimator: LinearEstimator,
    scoring: Any,
    problems: list[Linear],
    folds: Folds,
    target_fits: list[FoldFits],
) -> Floats:
    """Return the scores, of shape (alphas, folds). There is a problem and a fit for each target."""
    problem = problems[0]
    if needs_points(problem, scoring):
        points = np.array([fits.points for fits in target_fits])
        if scoring == "accuracy" and problem.classes is not None:
            return _compute_accuracies(problem, folds, points[0])
        return _call_scorer_on_folds(estimator, read_scorer(scoring), problems, folds, points)
    losses = [fits.losses for fits in target_fits]
    if scoring != "r2":
        return _LOSS_FACTORS[problem.loss.name, scoring] * np.mean(losses, axis=0)
    pairs = zip(problems, losses, strict=True)
    return np.mean([_compute_r2(target, folds, loss) for target, loss in pairs], axis=0)
