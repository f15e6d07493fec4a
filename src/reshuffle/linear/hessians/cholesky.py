"""Cholesky factorization of a symmetric matrix that rounding may have made indefinite."""

import numpy as np
from scipy.linalg import lapack

from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.lapack import factor_cholesky, solve_cholesky

_MIN_EIGENVALUE = 1e-11  # of the matrix with a unit diagonal
MIN_CURVATURE = 1e-200  # dividing by less risks overflow
# Jitter is relative to the diagonal. It starts at the rounding error and grows until it dominates.
_MIN_JITTER, MAX_JITTER, JITTER_GROWTH = 1e-15, 1e4, 30
UNPENALIZED_JITTER = 1e-13
"""Keeps rounding error from driving steps along the null space of unpenalized columns."""


def replace_zero_curvatures(diagonal: Floats) -> Floats:
    """Return `diagonal` with 1 where an empty column or a saturated loss gives no curvature."""
    return np.where(diagonal > MIN_CURVATURE, diagonal, 1.0)


def set_diagonal(matrix: Floats, diagonal: Floats) -> None:
    """Write `diagonal` into `matrix`, with 1 in place of zero curvatures."""
    matrix.flat[:: len(matrix) + 1] = replace_zero_curvatures(diagonal)


class Cholesky:
    """Only the lower triangle of `factor` is defined."""

    def __init__(self, matrix: Floats, jitter: float = _MIN_JITTER) -> None:
        """Factor `matrix` with its diagonal scaled by 1 + `jitter`, increased as necessary."""
        while jitter < MAX_JITTER:
            self.factor = matrix.copy()
            self.factor.ravel()[:: len(matrix) + 1] *= 1 + jitter
            if factor_cholesky(self.factor):
                break
            jitter *= JITTER_GROWTH

    def is_well_conditioned(self) -> bool:
        """Return whether a solve keeps several digits, whatever the scales of the columns."""
        lower = np.tril(self.factor)
        lower /= np.linalg.norm(lower, axis=1, keepdims=True)
        return lapack.dpocon(lower, 1.0, "L")[0] > _MIN_EIGENVALUE

    def solve(self, vector: Floats) -> Floats:
        solve_cholesky(self.factor, solution := np.array(vector, float))
        return solution

    def solve_columns(self, columns: Floats) -> Floats:
        return lapack.dpotrs(self.factor.T, columns)[0]
