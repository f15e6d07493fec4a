"""A primal active-set method for the lasso.

It updates a QR factorization of the active columns, so collinearity does not slow it down.

Osborne, Presnell and Turlach (2000), "A new approach to variable selection in least squares
problems".
"""

import math

import numpy as np
from scipy.linalg import qr_delete, qr_insert, solve_triangular

from reshuffle.runtime.arrays import Floats

RANK_TOLERANCE = 1e-12
"""Under a penalty, a unit combination of unit columns that is shorter than this counts as zero."""
_NULL_VECTOR_ERROR = 1e-13  # relative, times the condition number of the active columns
_MAX_NULL_VECTOR_ERROR = 1e-4
_MAX_INSERTIONS_PER_COLUMN = 10  # ends cycling caused by rounding


class _ActiveSet:
    """The columns `active` of `factor` are independent, and equal q @ r."""

    def __init__(self, factor: Floats, start: Floats, residual: Floats, l1_weights: Floats) -> None:
        self.factor, self.l1_weights = factor, l1_weights
        self.w, self.signs, self.residual = start.copy(), np.sign(start), residual.copy()
        self.active: list[int] = []
        self.q, self.r = np.eye(len(factor), order="F"), np.empty((len(factor), 0), order="F")

    def _solve_triangular(self, vector: Floats, transposed: bool = False) -> Floats:
        active_count = len(self.active)
        return solve_triangular(
            self.r[:active_count], vector[:active_count], transposed, check_finite=False
        )

    def _take_step(self, columns: list[int], direction: Floats, max_length: float) -> int | None:
        """Follow `direction` until a coefficient is zero, and return its index in `columns`."""
        is_shrinking = (self.l1_weights[columns] > 0) & (direction * self.signs[columns] < 0)
        lengths = np.where(is_shrinking, np.abs(self.w[columns] / direction), np.inf)
        length = lengths.min(initial=max_length)
        self.w[columns] += length * direction
        self.residual += self.factor[:, columns] @ (length * direction)
        if length == max_length:
            return None
        self.w[columns[lengths.argmin()]] = 0.0
        return int(lengths.argmin())

    def _remove_column(self, index: int) -> None:
        self.q, self.r = qr_delete(self.q, self.r, index, 1, "col", True, False)
        del self.active[index]

    def insert_column(self, column: int) -> None:
        """Activate `column`. If it is linearly dependent, the L1 term decides which to drop."""
        while True:
            active_count, projection = len(self.active), self.factor[:, column] @ self.q
            null_vector = np.append(-self._solve_triangular(projection), 1.0)
            orthogonal_norm = np.linalg.norm(projection[active_count:])
            if orthogonal_norm > RANK_TOLERANCE * np.linalg.norm(null_vector):
                values = self.factor[:, column].copy()
                self.q, self.r = qr_insert(
                    self.q, self.r, values, active_count, "col", None, True, False
                )
                self.active.append(column)
                return
            if not self.l1_weights[column]:
                return
            columns = [*self.active, column]
            relative_error = _NULL_VECTOR_ERROR / np.abs(self.r.diagonal()).min(initial=1.0)
            relative_error = min(relative_error, _MAX_NULL_VECTOR_ERROR)
            null_vector[np.abs(null_vector) < relative_error * np.abs(null_vector).max()] = 0.0
            l1_derivatives = (self.l1_weights * self.signs)[columns] * null_vector
            if not l1_derivatives.any():
                return
            is_tied = abs(l1_derivatives.sum()) <= relative_error * np.abs(l1_derivatives).sum()
            sign = self.signs[column] if is_tied else np.sign(l1_derivatives.sum())
            index = self._take_step(columns, -sign * null_vector, math.inf)
            if index is None or index == active_count:
                return
            self._remove_column(index)

    def minimize_active(self) -> None:
        """Minimize over the active columns, removing each one that reaches zero first."""
        while active_count := len(self.active):
            subgradient = (self.l1_weights * self.signs)[self.active]
            whitened = self._solve_triangular(subgradient, transposed=True)
            change = -self.residual @ self.q[:, :active_count] - whitened
            index = self._take_step(self.active, self._solve_triangular(change), 1.0)
            if index is None:
                return
            self._remove_column(index)


def solve_factored_lasso(
    factor: Floats, start: Floats, residual: Floats, l1_weights: Floats
) -> Floats:
    """Return the w that minimizes |residual + factor @ (w - start)|^2 / 2 + l1_weights @ |w|."""
    active_set = _ActiveSet(factor, start, residual, l1_weights)
    for column in np.argsort(l1_weights > 0, kind="stable").tolist():
        if start[column] or not l1_weights[column]:
            active_set.insert_column(column)
    active_set.minimize_active()
    is_rejected = l1_weights == 0
    for _ in range(_MAX_INSERTIONS_PER_COLUMN * len(start)):
        gradient = active_set.residual @ factor
        violations = np.where(is_rejected | (active_set.w != 0), 0.0, np.abs(gradient) - l1_weights)
        column = int(violations.argmax())
        if not violations[column] > 0:
            break
        if column not in active_set.active:
            active_set.signs[column] = -np.sign(gradient[column])
            active_set.insert_column(column)
            active_set.minimize_active()
        # Only rounding error returns an inserted column to zero at once.
        is_rejected[column] = not active_set.w[column]
    return active_set.w
