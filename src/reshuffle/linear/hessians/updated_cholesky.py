"""A Cholesky factor of a principal submatrix, to which variables are appended or removed.

Gill, Golub, Murray and Saunders (1974), "Methods for modifying matrix factorizations".
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.lapack import factor_cholesky

JITTER = 1e-13
"""Added relative to the diagonal. After a dependent variable is appended, the next solve therefore
takes a long step along the null vector, until another variable reaches a breakpoint."""
_MIN_DIAGONAL = 1e-200  # an empty column has none
_APPENDED_ROWS = 4  # share each load of the factor


class UpdatedCholesky(NamedTuple):
    """The factor of `(matrix + diag(shifts))[members, members]`, with `member_count[0]` members."""

    matrix: Floats
    shifts: Floats
    lower: Floats
    """Lower triangular, with `_APPENDED_ROWS` spare rows."""
    members: Array
    is_member: Array
    member_count: Array
    rotations: Floats


def create_cholesky(matrix: Floats) -> UpdatedCholesky:
    """Return a factor without members."""
    size = len(matrix)
    return UpdatedCholesky(
        matrix,
        np.zeros(size),
        np.empty((size + _APPENDED_ROWS, size)),
        np.zeros(size, np.int64),
        np.zeros(size, bool),
        np.zeros(1, np.int64),
        np.empty((2, size)),
    )


@kernel
def _copy_lower_triangle(source: Floats, indices: Array, target: Floats) -> None:
    for i in range(len(indices)):
        source_row, target_row = source[indices[i]], target[i]
        for k in range(np.uint64(i + 1)):
            target_row[k] = source_row[np.uint64(indices[k])]


def factor_members(cholesky: UpdatedCholesky, members: Array) -> None:
    """Replace the members with LAPACK's blocked algorithm, or remove them all if that fails."""
    _copy_lower_triangle(cholesky.matrix, members, cholesky.lower)
    diagonal = cholesky.lower.reshape(-1)[:: len(cholesky.matrix) + 1][: len(members)]
    diagonal += JITTER * diagonal + cholesky.shifts[members]
    count = len(members) if factor_cholesky(cholesky.lower, len(members)) else 0
    cholesky.members[:count], cholesky.member_count[0] = members[:count], count
    cholesky.is_member[:] = False
    cholesky.is_member[members[:count]] = True


@inlined
def dot_prefix(first: Floats, second: Floats, length: int) -> float:
    dot_product = 0.0
    for k in range(np.uint64(length)):
        dot_product += first[k] * second[k]
    return dot_product


@inlined
def _substitute_rows(lower: Floats, count: int) -> None:
    """Solve with the first `count` rows for each of the next `_APPENDED_ROWS` rows, in place."""
    a, b, c, d = lower[count], lower[count + 1], lower[count + 2], lower[count + 3]
    for i in range(np.uint64(count)):
        row, sum_a, sum_b, sum_c, sum_d = lower[i], 0.0, 0.0, 0.0, 0.0
        for k in range(i):
            sum_a += row[k] * a[k]
            sum_b += row[k] * b[k]
            sum_c += row[k] * c[k]
            sum_d += row[k] * d[k]
        inverse = 1.0 / row[i]
        a[i], b[i] = (a[i] - sum_a) * inverse, (b[i] - sum_b) * inverse
        c[i], d[i] = (c[i] - sum_c) * inverse, (d[i] - sum_d) * inverse


@inlined
def extend_factor(cholesky: UpdatedCholesky, new_count: int) -> None:
    """Append the variables that the caller has written to `members[member_count[0]:new_count]`."""
    matrix, lower, members = cholesky.matrix, cholesky.lower, cholesky.members
    for first in range(cholesky.member_count[0], new_count, _APPENDED_ROWS):
        stop = min(first + _APPENDED_ROWS, new_count)
        for i in range(first, first + _APPENDED_ROWS if stop > first + 1 else stop):
            matrix_row = matrix[members[min(i, stop - 1)]]
            for k in range(stop):
                lower[i, k] = matrix_row[members[k]]
        if stop > first + 1:
            _substitute_rows(lower, first)
        for i in range(first, stop):
            row = lower[i]
            for k in range(first if stop > first + 1 else 0, i):
                row[k] = (row[k] - dot_prefix(lower[k], row, k)) / lower[k, k]
            jitter = JITTER * row[i] + _MIN_DIAGONAL
            remainder = row[i] + cholesky.shifts[members[i]] - dot_prefix(row, row, i)
            row[i] = math.sqrt(max(remainder + jitter, abs(remainder), 0.5 * jitter))
            cholesky.is_member[members[i]] = True
    cholesky.member_count[0] = new_count


@inlined
def _rotate_row(source: Floats, target: Floats, rotations: Floats, start: int, stop: int) -> float:
    """Apply the Givens rotations from `start` to `stop`, and return the entry at `stop`."""
    carry = source[start]
    for k in range(np.uint64(start), np.uint64(stop)):
        cosine, sine, value = rotations[0, k], rotations[1, k], source[k + np.uint64(1)]
        target[k] = cosine * carry + sine * value
        carry = cosine * value - sine * carry
    return carry


@inlined
def remove_member(cholesky: UpdatedCholesky, position: int, whitened: Floats) -> None:
    """Remove `members[position]`, and update the result `whitened` of `solve_lower` to match."""
    lower, rotations, count = cholesky.lower, cholesky.rotations, cholesky.member_count[0] - 1
    cholesky.is_member[cholesky.members[position]] = False
    for i in range(position, count):
        source, target = lower[i + 1], lower[i]
        for k in range(np.uint64(position)):
            target[k] = source[k]
        carry = _rotate_row(source, target, rotations, position, i)
        target[i] = pivot = math.sqrt(carry * carry + source[i + 1] * source[i + 1])
        rotations[0, i], rotations[1, i] = carry / pivot, source[i + 1] / pivot
        cholesky.members[i] = cholesky.members[i + 1]
    _rotate_row(whitened, whitened, rotations, position, count)
    cholesky.member_count[0] = count


@inlined
def solve_lower(cholesky: UpdatedCholesky, vector: Floats, start: int) -> None:
    """Solve with the factor in place. The entries before `start` are already solved."""
    for i in range(start, cholesky.member_count[0]):
        vector[i] = (vector[i] - dot_prefix(cholesky.lower[i], vector, i)) / cholesky.lower[i, i]


@inlined
def solve_upper(cholesky: UpdatedCholesky, vector: Floats) -> None:
    """Solve with the factor's transpose in place."""
    for i in range(cholesky.member_count[0] - 1, -1, -1):
        row = cholesky.lower[i]
        vector[i] = value = vector[i] / row[i]
        for k in range(np.uint64(i)):
            vector[k] -= value * row[k]
