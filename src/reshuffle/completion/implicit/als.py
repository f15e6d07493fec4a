"""Inexact alternating least squares (ALS) at one setting of the rank, alpha and the confidence.

Hu, Koren and Volinsky (2008), "Collaborative filtering for implicit feedback datasets": one Gram
matrix accounts for all unobserved pairs. Each epoch rotates the factors so that the Gram matrix of
the side with fewer rows is diagonal. The other side then needs no product with it, and a diagonal
preconditioner is so accurate that one step for each row replaces a solve.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshuffle.completion.implicit.als_kernel import update_rows
from reshuffle.completion.implicit.interactions import Interactions
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.random import derive_stream_key
from reshuffle.runtime.simd import allocate_vector_table, get_vector_width
from reshuffle.runtime.thread_pool import MIN_THREAD_COST, ThreadPool

_MAX_CHUNK_EXPONENT = 7
_PRODUCTS_PER_PAIR, _PRODUCTS_PER_COST = 4, 12  # a pair's products are for each factor
_MIN_ACTIVE_VALUE = 0.01  # of a factor's sum of squares, relative to alpha or to the largest
_MIN_SQUARE_SUM = 1e-20


class Settings(NamedTuple):
    rank: int
    alpha: float
    confidence: float


def _split_rows(starts: Array, rank: int) -> tuple[list[tuple[int, int]], float]:
    """Return chunks of equal cost, which do not depend on the threads, and their total cost."""
    costs = _PRODUCTS_PER_PAIR * starts + rank * np.arange(len(starts))
    cost = float(costs[-1]) * rank / _PRODUCTS_PER_COST
    exponent = min(max(0, int(math.log2(cost / MIN_THREAD_COST))), _MAX_CHUNK_EXPONENT)
    bounds = np.searchsorted(costs, costs[-1] * np.arange(2**exponent + 1) >> exponent)
    return list(pairwise(bounds.tolist())), cost


class Als:
    """The factors of one fit. It starts from the active factors of `previous`, and random ones."""

    def __init__(
        self, data: Interactions, settings: Settings, seed: int, previous: Als | None = None
    ) -> None:
        self.settings, rank = settings, settings.rank
        self.tables = [allocate_vector_table(row_count, rank) for row_count in data.shape]
        self.short_side = int(data.shape[1] <= data.shape[0])
        self.chunks = [_split_rows(side.starts, rank) for side in data.sides]
        kept_count = min(rank, previous.count_active_factors()) if previous else 0
        for table, source in zip(self.tables, previous.tables if previous else (), strict=False):
            table[:, :kept_count] = source[:, :kept_count]
        table = self.tables[self.short_side]
        rng = np.random.default_rng(derive_stream_key(seed, "factors", rank))
        noise = rng.random((len(table), rank - kept_count), np.float32) - 0.5
        table[:, kept_count:rank] = noise * math.sqrt(12 * settings.alpha / len(table))
        self.gram: Floats = (table.T @ table).astype(float)
        """That of the short side."""
        self.squares: Floats = np.ones((2, table.shape[1]))
        """For each side and column, the sum of squares weighted by the row penalties."""
        self.objective = math.inf
        self.relative_decreases = [math.inf, math.inf]
        """Those of the last two epochs, over the total decrease from factors of 0."""

    def count_active_factors(self) -> int:
        """Return the number of leading factors that the penalty has not driven towards 0."""
        values = self.gram.diagonal()
        threshold = _MIN_ACTIVE_VALUE * min(self.settings.alpha, values.max())
        return int(np.count_nonzero(values[: self.settings.rank] >= threshold))

    def has_converged(self, tol: float) -> bool:
        return max(self.relative_decreases) <= tol

    def _compute_transforms(self) -> tuple[Array, Array, Floats]:
        """Return a transform for the short side and the long one, and the new Gram matrix.

        They keep all predictions, and first minimise the penalty over the scale of each factor.
        """
        rank, squares = self.settings.rank, self.squares + _MIN_SQUARE_SUM
        scales = (squares[1 - self.short_side] / squares[self.short_side])[:rank, None] ** 0.25
        values, vectors = np.linalg.eigh(scales * self.gram[:rank, :rank] * scales.T)
        transforms = np.zeros((2, *self.gram.shape), np.float32)
        transforms[:, :rank, :rank] = vectors[:, ::-1] * scales, vectors[:, ::-1] / scales
        diagonal = np.zeros((1, len(self.gram)))
        diagonal[0, :rank] = np.maximum(values[::-1], 0)
        return transforms[0], transforms[1], diagonal

    def _update_side(
        self,
        data: Interactions,
        side: int,
        diagonal: Floats,
        off_diagonal: Floats,
        transform: Array | None,
        thread_pool: ThreadPool,
    ) -> tuple[Floats, float, float]:
        """Transform and update a side. Return its Gram matrix and the sums of `update_rows`."""
        table, other = self.tables[side], self.tables[1 - side]
        gram = diagonal.astype(np.float32), off_diagonal.astype(np.float32)
        weights = np.float32(self.settings.alpha), np.float32(self.settings.confidence)
        width = get_vector_width(table)

        def update_chunk(start: int, stop: int) -> tuple[Array, Array, float, float]:
            rows, buffer = table[start:stop], np.zeros((2, table.shape[1]), np.float32)
            if transform is not None:
                rows[:] = rows @ transform
            sums = update_rows(
                table, start, stop, data.sides[side], other, *gram, *weights, buffer, width
            )
            return rows.T @ rows, buffer[0], *sums

        grams, squares, objectives, decreases = zip(
            *thread_pool.starmap(update_chunk, *self.chunks[side]), strict=True
        )
        self.squares[side] = np.add.reduce(squares, dtype=float)
        return np.add.reduce(grams, dtype=float), sum(objectives), sum(decreases)

    def run_epoch(self, data: Interactions, thread_pool: ThreadPool) -> None:
        short_side, long_side = self.short_side, 1 - self.short_side
        short_transform, long_transform, diagonal = self._compute_transforms()
        table = self.tables[short_side]

        def transform_chunk(start: int, stop: int) -> None:
            table[start:stop] = table[start:stop] @ short_transform

        cost = table.size * table.shape[1] / _PRODUCTS_PER_COST / _PRODUCTS_PER_PAIR
        thread_pool.starmap(transform_chunk, self.chunks[short_side][0], cost)
        gram, _, first_decrease = self._update_side(
            data, long_side, diagonal, diagonal[:0], long_transform, thread_pool
        )
        diagonal = gram.diagonal()[None].copy()
        np.fill_diagonal(gram, 0)
        self.gram, objective, decrease = self._update_side(
            data, short_side, diagonal, gram[: self.settings.rank], None, thread_pool
        )
        objective += self.settings.alpha * self.squares[long_side].sum() - decrease
        null_objective = data.pair_count + self.settings.confidence * data.weight_sum
        # The floor lets a fit converge whose factors all vanish.
        total_decrease = max(null_objective - objective, _MIN_ACTIVE_VALUE * null_objective)
        self.relative_decreases = [
            self.relative_decreases[1],
            float((first_decrease + decrease) / total_decrease),
        ]
        self.objective = float(objective / (2 * data.pair_count))
