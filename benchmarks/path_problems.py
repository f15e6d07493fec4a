"""Exchange problems and solutions as raw float64 files, which R and any NumPy can read."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

LOSSES = "squared", "logistic", "multinomial", "poisson"


class PathProblem(NamedTuple):
    """Mean loss + alpha * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2), for each of `alphas`."""

    X: Any
    y: np.ndarray
    alphas: np.ndarray
    folds: np.ndarray
    """The fold of each row; empty for a path and for leave-one-out."""
    loss: str
    l1_ratio: float
    intercept: bool

    @property
    def output_count(self):
        return int(self.y.max()) + 1 if self.loss == "multinomial" else 1

    @property
    def splits(self):
        """The training and held-out row indices of each fold."""
        masks = [self.folds == fold for fold in np.unique(self.folds)]
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def write_problem(problem, directory):
    X, y, alphas, folds, loss, l1_ratio, intercept = problem
    header = [*X.shape, LOSSES.index(loss), l1_ratio, intercept]
    arrays = {"header": header, "y": y, "alphas": alphas, "folds": folds}
    if sparse.issparse(X):
        X = X.tocsc()
        arrays |= {"values": X.data, "indices": X.indices, "starts": X.indptr}
    else:
        arrays["values"] = X.ravel("F")
    directory.mkdir()
    for name, array in arrays.items():
        np.asarray(array, float).tofile(directory / name)


def read_problem(directory, is_row_major):
    """Return the problem, with X in C order or CSR if `is_row_major`, else F order or CSC."""
    header, y, alphas, folds, values = (
        np.fromfile(directory / name) for name in ("header", "y", "alphas", "folds", "values")
    )
    shape = int(header[0]), int(header[1])
    if (directory / "starts").exists():
        indices, starts = (
            np.fromfile(directory / name).astype(np.int32) for name in ("indices", "starts")
        )
        X = sparse.csc_matrix((values, indices, starts), shape).asformat(
            "csr" if is_row_major else "csc"
        )
    else:
        X = values.reshape(shape, order="F").copy("C" if is_row_major else "F")
    loss = LOSSES[int(header[2])]
    return PathProblem(X, y, alphas, folds.astype(int), loss, float(header[3]), bool(header[4]))


def write_solution(directory, coefficients, intercepts):
    """Write the nonzeros of a matrix with a row per penalty and output, and the intercept last."""
    blocks = [sparse.coo_matrix(coefficients), sparse.coo_matrix(np.reshape(intercepts, (-1, 1)))]
    matrix = sparse.hstack(blocks, format="coo")
    np.array([matrix.row, matrix.col, matrix.data], float).tofile(directory / "solution")


def read_solution(directory, problem):
    rows, columns, values = np.fromfile(directory / "solution").reshape(3, -1)
    shape = len(problem.alphas) * problem.output_count, problem.X.shape[1] + 1
    return sparse.csr_matrix((values, (rows.astype(int), columns.astype(int))), shape)
