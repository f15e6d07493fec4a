"""The inverses of a Gram matrix plus several multiples of the identity.

One eigendecomposition serves many shifts, and a Cholesky factor each is cheaper for a few. Where
the rounding of the Gram matrix would show, the factor comes from a QR factorisation of the rows.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.lapack import factor_cholesky, invert_triangle, multiply_by_transpose
from reshuffle.runtime.thread_pool import ThreadPool

_MAX_CONDITION = 1e10  # the relative error of an inverse is at most about 1e-16 times this
_MAX_FACTOR_FLOATS = 2**25  # of the triangular factors that exist at once
# Times at the speed of a matrix product, in units of size^3 operations.
_EIGEN_FLOPS, _TRIANGLE_FLOPS = 9.0, 1.0
_TRIANGLE_OVERHEAD_FLOPS = 1e6  # the Python calls for one factor

type Multiply = Callable[[Floats], Floats]


class Gram(NamedTuple):
    """A'A for some matrix A."""

    lower: Floats
    """The lower triangle, with zeros above it."""
    magnitudes: Floats
    """The diagonal before any cancellation, which is the scale of its rounding error."""
    compute_triangle: Callable[[], Floats]
    """Returns the R of a QR factorisation of A."""


def reduce_to_triangle(panels: Iterable[Floats], width: int) -> Floats:
    """Return the R of a QR factorisation of the stacked `panels`, which it reads one at a time."""
    pending = [np.empty((0, width))]
    for panel in panels:
        pending.append(panel)
        if sum(map(len, pending)) >= 4 * width:
            pending = [np.linalg.qr(np.vstack(pending), "r")]
    return np.linalg.qr(np.vstack(pending), "r")


class SpectralInverses:
    """Inverse k is `vectors @ diag(weights[k]) @ vectors.T`."""

    def __init__(self, vectors: Floats, weights: Floats) -> None:
        self.vectors, self.weights, self.count = vectors, weights, len(weights)
        self.product_count = 2.0
        """The operations in a row's quadratic forms, over size^2."""

    def solve_columns(self, columns: Floats) -> Floats:
        """Return each inverse times `columns`, with the shape (shifts, columns, size)."""
        scaled = self.weights[:, np.newaxis] * (columns.T @ self.vectors)
        return (scaled.reshape(-1, len(columns)) @ self.vectors.T).reshape(scaled.shape)

    def compute_diagonals(self) -> Floats:
        return self.weights @ np.square(self.vectors).T

    def compute_quadratic_forms(self, multiply: Multiply, rows: Floats | None) -> Floats:
        """Return z' inverse z, of shape (shifts, rows), for the rows z that `multiply` applies.

        `rows` are those rows if they are dense.
        """
        projections = multiply(self.vectors)
        return self.weights @ np.square(projections, out=projections).T


class TriangularInverses:
    """Inverse k is `factors[k].T @ factors[k]`. The methods are those of `SpectralInverses`."""

    def __init__(self, factors: list[Floats]) -> None:
        self.factors, self.count, self.product_count = factors, len(factors), float(len(factors))

    @cached_property
    def _transposed_factors(self) -> list[Floats]:
        return [np.ascontiguousarray(factor.T) for factor in self.factors]

    def solve_columns(self, columns: Floats) -> Floats:
        return np.array([(factor @ columns).T @ factor for factor in self.factors])

    def compute_diagonals(self) -> Floats:
        return np.array([np.einsum("ij,ij->j", factor, factor) for factor in self.factors])

    def compute_quadratic_forms(self, multiply: Multiply, rows: Floats | None) -> Floats:
        forms = []
        for index, factor in enumerate(self.factors):
            if rows is None:
                projections = multiply(self._transposed_factors[index])
            else:
                multiply_by_transpose(projections := rows.copy(), factor)
            forms.append(np.einsum("ij,ij->i", projections, projections))
        return np.array(forms)


type Inverses = SpectralInverses | TriangularInverses


def _invert_by_cholesky(gram: Gram, shift: float) -> Floats | None:
    """Return the inverse of the Cholesky factor, or None if it would be inaccurate."""
    factor = gram.lower.copy()
    factor.flat[:: len(factor) + 1] += shift
    if not factor_cholesky(factor):
        return None
    invert_triangle(factor)
    # The condition number after scaling to a unit diagonal, to which Cholesky is invariant.
    condition = np.einsum("ij,ij->j", factor, factor) @ gram.magnitudes
    return factor if condition < _MAX_CONDITION else None


def _invert_by_qr(triangle: Floats, shift: float) -> Floats:
    size = triangle.shape[1]
    stacked = np.vstack([triangle, np.sqrt(shift) * np.eye(size)])
    invert_triangle(factor := np.ascontiguousarray(np.linalg.qr(stacked, "r").T))
    return factor


def _prefers_eigenvectors(size: int, shift_count: int, row_flops: float, threads: int) -> bool:
    """`row_flops` is the cost of multiplying the rows by one triangular factor."""
    triangle_flops = _TRIANGLE_FLOPS * size**3 + _TRIANGLE_OVERHEAD_FLOPS
    cholesky_time = -(-shift_count // threads) * triangle_flops + shift_count * row_flops / threads
    return _EIGEN_FLOPS * size**3 + 2 * row_flops / threads < cholesky_time


def generate_inverses(
    gram: Gram, scales: Floats | None, shifts: Floats, row_flops: float, thread_pool: ThreadPool
) -> Iterator[Inverses]:
    """Yield the inverses of gram + shift / scales^2, for runs of the decreasing `shifts`."""
    size, get_triangle = len(gram.lower), cache(gram.compute_triangle)
    column_scales = 1.0 if scales is None else scales
    if scales is not None:
        lower = gram.lower * scales * scales[:, np.newaxis]
        gram = gram._replace(lower=lower, magnitudes=gram.magnitudes * scales**2)
    factor_cost = _TRIANGLE_FLOPS * size**3 / FLOPS_PER_COST
    threads = thread_pool.choose_thread_count(
        len(shifts) * factor_cost + row_flops / FLOPS_PER_COST
    )
    if _prefers_eigenvectors(size, len(shifts), row_flops, threads):
        values, vectors = np.linalg.eigh(gram.lower)
        values = np.maximum(values, 0.0)
        magnitude = max(values[-1], gram.magnitudes.max())
        count = np.count_nonzero(magnitude < _MAX_CONDITION * (values[0] + shifts))
        if count:
            vectors = np.ascontiguousarray(vectors * np.reshape(column_scales, (-1, 1)))
            yield SpectralInverses(vectors, 1 / (values + shifts[:count, np.newaxis]))
        shifts = shifts[count:]
    run_length = max(1, _MAX_FACTOR_FLOATS // size**2)
    for start in range(0, len(shifts), run_length):
        run = [(shift,) for shift in shifts[start : start + run_length].tolist()]
        cost = len(run) * factor_cost
        factors = thread_pool.starmap(partial(_invert_by_cholesky, gram), run, cost)
        inaccurate = [shift for shift, factor in zip(run, factors, strict=True) if factor is None]
        replacements = []
        if inaccurate:
            invert = partial(_invert_by_qr, get_triangle() * column_scales)
            replacements = thread_pool.starmap(invert, inaccurate, 4 * cost)[::-1]
        accurate = [replacements.pop() if factor is None else factor for factor in factors]
        yield TriangularInverses(accurate if scales is None else [f * scales for f in accurate])
