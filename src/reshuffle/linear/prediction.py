"""Apply fitted coefficients to new rows."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.matrix.blocks import ALL_ROWS
from reshuffle.matrix.panels import iterate_panels
from reshuffle.matrix.row_matrix import DenseMatrix, RowMatrix, dot_row
from reshuffle.matrix.validation import (
    check_matrix_shape,
    convert_to_floats,
    iterate_checked_panels,
    read_matrix,
)
from reshuffle.runtime.arrays import Array, Floats, make_contiguous, make_readonly
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool


@kernel
def multiply_vector(rows: RowMatrix, coef: Floats, start: int, stop: int, products: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        products[i] = dot_row(rows, i, coef)


def _multiply_table(rows: RowMatrix, table: Floats, start: int, stop: int, out: Floats) -> None:
    if table.shape[1] == 1:
        return multiply_vector(rows, table.ravel(), start, stop, out.ravel())
    for panel in iterate_panels(rows, ALL_ROWS, start, stop, table.shape[1]):
        out[panel.sample_slice] = panel.multiply(table)


def compute_linear_predictors(
    X: Any, coef: Floats, intercept: Floats, n_jobs: int | None = None
) -> Floats:
    """Return `X @ coef.T + intercept`. `X` is validated as for a fit; an array is not copied."""
    is_sparse = sparse.issparse(X)
    X = X if is_sparse else convert_to_floats(X, "X")
    check_matrix_shape(X.shape)
    if X.shape[1] != coef.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {coef.shape[1]}.")
    products = np.empty((X.shape[0], len(coef)))
    table = make_readonly(make_contiguous(coef.T, np.float64))

    def multiply_rows(thread_index: int, start: int, stop: int) -> None:
        if is_sparse:
            _multiply_table(rows, table, start, stop, products)
        else:
            for selection, panel in iterate_checked_panels(X, start, stop):
                _multiply_table(panel, table, 0, len(panel.values), products[selection])
        products[start:stop] += intercept

    blas_limit = limit_blas_threads() if len(coef) > 1 else nullcontext()
    with ThreadPool(n_jobs) as thread_pool, blas_limit:
        rows = read_matrix(X, thread_pool)[0] if is_sparse else DenseMatrix(X)
        thread_pool.parallel_for(multiply_rows, len(products), rows.estimate_cost() * len(coef))
    return products


def expand_class_scores(linear_predictors: Floats) -> Floats:
    """Return one column of scores for each class. Of two classes, the first has score 0."""
    if linear_predictors.shape[1] == 1:
        return np.hstack([np.zeros_like(linear_predictors), linear_predictors])
    return linear_predictors


def select_classes(linear_predictors: Floats) -> Array:
    """Return the index of each row's predicted class."""
    if linear_predictors.shape[1] == 1:
        return (linear_predictors[:, 0] > 0).view(np.uint8)
    return linear_predictors.argmax(axis=1)


def compute_probabilities(linear_predictors: Floats) -> Floats:
    """Return one column of probabilities for each class, by the sigmoid or the softmax."""
    if linear_predictors.shape[1] == 1:
        probabilities = np.empty((len(linear_predictors), 2))
        with np.errstate(over="ignore", divide="ignore"):
            odds = np.exp(linear_predictors[:, 0])
            np.divide(1, 1 + odds, out=probabilities[:, 0])
            np.divide(1, 1 + 1 / odds, out=probabilities[:, 1])
        return probabilities
    odds = np.exp(linear_predictors - linear_predictors.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
