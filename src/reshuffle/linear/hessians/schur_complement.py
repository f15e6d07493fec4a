"""Factor a Gram matrix whose levels form a diagonal block, by eliminating them exactly.

The levels are the widest range of mutually exclusive columns, such as the indicators of one
categorical column. Memory is linear in their number. For one output, in any storage:

    partition = partition_columns(objective)  # one pass; it serves every later Gram matrix
    gram = compute_partitioned_gram(objective, partition, samples)  # one pass
    is_aliased = find_aliased_columns(gram, is_excluded)  # in aliasing.py
    factor = SchurFactor(gram, is_excluded | is_aliased)

`samples` has a `Sample` for each block, as from `sample_all_rows(objective)`. Vectors and masks
have an entry for each column of X and a last one for the intercept: exclude that if none is fitted.

Frisch and Waugh (1933), "Partial time regressions as compared with individual trends".
"""

import math

import numpy as np
from scipy.linalg import lapack

from reshuffle.linear.hessians.cholesky import MIN_CURVATURE
from reshuffle.linear.hessians.partitioned_gram import PartitionedGram
from reshuffle.runtime.arrays import Array, Floats

_PIVOT_ERROR = 16 * math.ulp(1.0)  # times the square root of the number of terms in a pivot
_CONSTANT_VARIANCE = 1e-13  # relative to a column's squared mean: scaling must not magnify rounding


def invert_diagonal(diagonal: Floats, is_excluded: Array | np.bool_ = np.False_) -> Floats:
    """Return the reciprocals, with 0 for the entries that are excluded or have no curvature."""
    is_positive = (diagonal > MIN_CURVATURE) & ~is_excluded
    return np.divide(1.0, diagonal, out=np.zeros(len(diagonal)), where=is_positive)


class SchurFactor:
    """The inverse of H = gram + diag(ridge), without the columns `is_excluded`.

    Excluded, empty and dependent columns have zero rows and columns in the inverse.
    """

    def __init__(
        self, gram: PartitionedGram, is_excluded: Array, ridge: Floats | None = None
    ) -> None:
        self.gram = gram
        levels, others, centers = gram.partition[:3]
        ridge = np.zeros(len(is_excluded)) if ridge is None else ridge
        self.level_inverses = invert_diagonal(gram.diagonal + ridge[levels], is_excluded[levels])
        """The reciprocal diagonal of the levels."""
        complement = gram.others - gram.cross.compute_gram(self.level_inverses)
        complement.flat[:: len(others) + 1] += ridge[others]
        diagonal = gram.others.diagonal() + ridge[others]
        diagonal[: len(centers)] += _CONSTANT_VARIANCE * gram.others[0, 0] * centers**2
        self.inverse_scales = np.sqrt(invert_diagonal(diagonal, is_excluded[others]))
        complement *= self.inverse_scales
        complement *= self.inverse_scales[:, np.newaxis]
        tolerance = _PIVOT_ERROR * math.sqrt(gram.row_count + len(others) ** 2)
        has_pivot = complement.diagonal().max() > tolerance  # LAPACK accepts any first pivot
        upper, permutation, rank, _ = lapack.dpstrf(complement.T, tolerance, overwrite_a=True)
        rank *= int(has_pivot)
        self.pivots, self.nonpivots = permutation[:rank] - 1, permutation[rank:] - 1
        """Indices into `partition.other_columns`."""
        self.triangle, self.remainder = np.asfortranarray(upper[:rank, :rank]), upper[:rank, rank:]

    @property
    def is_rank_deficient(self) -> bool:
        """Whether a column that is neither excluded nor empty depends on the others."""
        return bool(self.inverse_scales[self.nonpivots].any())

    def find_unused_columns(self) -> Array:
        """Return a mask of the excluded columns and of those without curvature."""
        levels, others = self.gram.partition[:2]
        is_unused = np.empty(len(self.level_inverses) + len(others), bool)
        is_unused[levels], is_unused[others] = self.level_inverses == 0, self.inverse_scales == 0
        return is_unused

    def solve_complement(self, values: Floats) -> Floats:
        """Return the inverse of the Schur complement times the columns of `values`."""
        solution, scales = np.zeros(values.shape), self.inverse_scales[self.pivots, np.newaxis]
        if len(self.pivots):
            scaled = lapack.dpotrs(self.triangle, values[self.pivots] * scales)[0]
            solution[self.pivots] = scaled * scales
        return solution

    def solve(self, gradient: Floats) -> Floats:
        """Return H^-1 @ gradient, for a vector or for a matrix of a few columns."""
        (levels, others, centers), cross = self.gram.partition[:3], self.gram.cross
        values = gradient.reshape(len(gradient), -1)
        inverses, residuals = self.level_inverses[:, np.newaxis], values[others]
        residuals[: len(centers)] -= centers[:, np.newaxis] * values[-1]
        residuals -= cross.multiply_transposed(inverses * values[levels])
        step = np.empty(values.shape)
        step[others] = other_step = self.solve_complement(residuals)
        step[levels] = inverses * (values[levels] - cross.multiply_values(other_step))
        step[-1] -= centers @ other_step[: len(centers)]
        return step.reshape(gradient.shape)

    def compute_inverse_block(self) -> Floats:
        """Return the block of H^-1 in the rows and columns `partition.other_columns`."""
        centers = self.gram.partition.centers
        inverse = self.solve_complement(np.eye(len(self.inverse_scales)))
        inverse[0] -= centers @ inverse[: len(centers)]
        inverse[:, 0] -= inverse[:, : len(centers)] @ centers
        return inverse

    def compute_inverse_diagonal(self) -> Floats:
        """Return the diagonal of H^-1, for every column."""
        (levels, others, *_), cross = self.gram.partition, self.gram.cross
        inverse = self.solve_complement(np.eye(len(others)))
        forms = np.empty(len(self.level_inverses))
        for chunk in cross.split_levels(len(others)):
            rows = cross.slice_levels(chunk)
            products, count = rows.multiply_values(inverse), rows.frequent.shape[1]
            forms[chunk] = np.einsum("ij,ij->i", products[:, :count], rows.frequent)
            if rows.rare is not None:
                forms[chunk] += rows.rare.multiply(products[:, count:]).sum(axis=1)
        diagonal = np.empty(len(forms) + len(others))
        diagonal[levels] = self.level_inverses * (1 + self.level_inverses * forms)
        diagonal[others] = self.compute_inverse_block().diagonal()
        return diagonal

    def compute_null_basis(self) -> Floats:
        """Return the entries `partition.other_columns` of a basis of the null space of H.

        Empty columns have no vector in it. The intercept's entry is that of centred columns.
        """
        is_dependent = self.inverse_scales[self.nonpivots] > 0
        dependent = self.nonpivots[is_dependent]
        basis = np.zeros((len(self.inverse_scales), len(dependent)))
        basis[dependent, np.arange(len(dependent))] = 1.0
        if len(self.pivots) and len(dependent):
            basis[self.pivots] = -lapack.dtrtrs(self.triangle, self.remainder[:, is_dependent])[0]
        return basis * self.inverse_scales[:, np.newaxis]
