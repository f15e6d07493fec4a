"""Weighted matrix factorisation: observed pairs have the target 1, and all others the target 0.

Hu, Koren and Volinsky (2008), "Collaborative filtering for implicit feedback datasets".
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.completion.factors import Factors, Weighting
from reshuffle.completion.implicit.interactions import (
    Interactions,
    check_counts,
    compute_count_weights,
)
from reshuffle.completion.implicit.validation import Validation, draw_held_out_pairs
from reshuffle.completion.problem import Factorization, check_codes, check_ratings
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_number

_MIN_ALPHA, _MAX_WEIGHT = 1e-6, 1e6  # float32 resolves no more
# An item's bias is this times its fraction of the users, which ranks where the factors are 0.
_POPULARITY_WEIGHT = 1e-4


class ImplicitFeedback(Factorization):
    """A point is alpha, the confidence, the users' factors and the items' factors, in float32."""

    def __init__(
        self,
        users: Any,
        items: Any,
        counts: Any,
        rank: int | None,
        alpha: float | None,
        confidence: float | None,
        seed: int,
    ) -> None:
        super().__init__(rank, alpha)
        self.seed = seed
        self.confidence = (
            None if confidence is None else check_number("confidence", confidence, zero=True)
        )
        self._check_settings()
        matrix = _sum_counts(users, items, counts)
        self.size, self.median_count = matrix.nnz, float(np.median(matrix.data))
        matrix.data = compute_count_weights(matrix.data, self.median_count)
        self.interactions = Interactions(matrix)
        self.validation = None
        """None if every setting is given, or there are too few pairs to hold any out."""
        if None in (rank, alpha, confidence):
            held_out = draw_held_out_pairs(matrix.indptr, seed)
            self.validation = Validation(matrix, held_out) if len(held_out) else None

    def _check_settings(self) -> None:
        ranges = {
            "rank": (self.rank, 1, math.inf),
            "alpha": (self.alpha, _MIN_ALPHA, _MAX_WEIGHT),
            "confidence": (self.confidence, 0, _MAX_WEIGHT),
        }
        for name, (value, low, high) in ranges.items():
            if value is not None and not low <= value <= high:
                limit = f"at least {low:g}" if value < low else f"at most {high:g}"
                raise ValueError(f"With implicit feedback, {name} must be {limit}, not {value:g}.")

    @staticmethod
    def pack_point(alpha: float, confidence: float, tables: list[Array]) -> Array:
        parts = [np.array([alpha, confidence]), *tables]
        return np.concatenate(parts, axis=None, dtype=np.float32)

    def extract_factors(self, x: Array, thread_pool: ThreadPool) -> Factors:
        user_count, item_count = self.interactions.shape
        table = x[2:].reshape(user_count + item_count, -1)
        popularity = np.diff(self.interactions.sides[1].starts) / user_count
        # The shortest decimal of a float32 is the value that the user gave.
        alpha, confidence = (float(str(value)) for value in x[:2])
        return Factors(
            0.0,
            1.0,
            -math.inf,
            math.inf,
            np.zeros(user_count, np.float32),
            (_POPULARITY_WEIGHT * popularity).astype(np.float32),
            table[:user_count],
            table[user_count:],
            self.interactions.sides[0].starts,
            self.interactions.sides[0].columns,
            Weighting(alpha, confidence, self.median_count),
        )


def _sum_counts(users: Any, items: Any, counts: Any) -> sparse.csr_array:
    """Return each pair's total count, without the pairs whose total is 0."""
    if not len(users):
        raise ValueError("There are no pairs to fit.")
    counts = np.ones(len(users)) if counts is None else check_counts(check_ratings(counts))
    users, user_count = check_codes(users, "users", len(counts))
    items, item_count = check_codes(items, "items", len(counts))
    codes = users.view(np.int32), items.view(np.int32)
    matrix = sparse.csr_array((counts, codes), (user_count, item_count))
    matrix.eliminate_zeros()
    if not matrix.nnz:
        raise ValueError(f"All {len(counts):,} counts are 0, so no pair is observed.")
    return matrix
