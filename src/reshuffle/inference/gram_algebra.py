"""Products with a partitioned Gram matrix, and the linear dependencies among its columns."""

import numpy as np

from reshuffle.linear.hessians.partitioned_gram import PartitionedGram
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.runtime.arrays import Array, Floats

_MIN_SUPPORT_ENTRY = 1e-6  # of a combination of columns of norm 1


def multiply_gram(gram: PartitionedGram, values: Floats) -> Floats:
    """Return X' D X @ values, for a vector or a matrix of a few columns."""
    levels, others, centers = gram.partition[:3]
    matrix = values.reshape(len(values), -1)
    other_values = matrix[others]
    other_values[0] += centers @ other_values[: len(centers)]
    other_product = gram.others @ other_values + gram.cross.multiply_transposed(matrix[levels])
    other_product[: len(centers)] += np.outer(centers, other_product[0])
    product = np.empty(matrix.shape)
    product[others] = other_product
    product[levels] = gram.diagonal[:, np.newaxis] * matrix[levels]
    product[levels] += gram.cross.multiply_values(other_values)
    return product.reshape(values.shape)


def get_rank(factor: SchurFactor) -> int:
    return len(factor.pivots) + int(np.count_nonzero(factor.level_inverses))


def _compute_column_norms(gram: PartitionedGram) -> Floats:
    """Return the norm of each centred column, or 1 in place of 0."""
    squares = np.empty(len(gram.diagonal) + len(gram.others))
    squares[gram.partition.levels] = gram.diagonal
    squares[gram.partition.other_columns] = gram.others.diagonal()
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def combine_columns(gram: PartitionedGram, is_selected: Array) -> Floats:
    """Return the coefficients of a generic combination of the selected columns, at unit norm."""
    factors = np.random.default_rng(0).uniform(1, 2, len(is_selected))
    return factors * is_selected / _compute_column_norms(gram)


def express_in_basis(factor: SchurFactor, x: Floats) -> Floats:
    """Return the coefficients on the columns of `factor` that give the linear predictors of `x`."""
    return factor.solve(multiply_gram(factor.gram, x))


def find_support(gram: PartitionedGram, x: Floats) -> Array:
    """Return a mask of the entries of `x`, from `combine_columns`, that are not rounding error."""
    return np.abs(x) * _compute_column_norms(gram) > _MIN_SUPPORT_ENTRY
