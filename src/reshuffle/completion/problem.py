"""Matrix completion: a rating is the mean, two biases and the dot product of two factors."""

from typing import Any

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.completion.grid import (
    CodedRatings,
    assign_groups,
    build_grid,
    choose_group_count,
    list_rated_items,
)
from reshuffle.completion.rating_scale import RatingScale, compute_rating_scale
from reshuffle.completion.winsorization import Tails, estimate_robust_scale, winsorize_records
from reshuffle.orders import MAX_TERMS
from reshuffle.runtime.arrays import Array, Floats, RowIndices, make_contiguous, make_readonly
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_count, check_number

MAX_RANK = 510  # with its two bias columns, a row has 512 entries


def check_codes(codes: Any, name: str, rating_count: int) -> tuple[RowIndices, int]:
    """Return `codes` as uint32, and the largest code plus 1."""
    codes = np.asarray(codes)
    if codes.shape != (rating_count,):
        raise ValueError(
            f"There are {rating_count:,} ratings, but the {name} have shape {codes.shape}."
        )
    is_valid = codes.dtype.kind == "u" or (codes.dtype.kind == "i" and codes.min() >= 0)
    if not is_valid or (code_count := int(codes.max()) + 1) > MAX_TERMS // 2:
        raise ValueError(
            f"The codes of the {name} must be integers from 0 to {MAX_TERMS // 2 - 1:,}; "
            f"a value of dtype {codes.dtype} is not."
        )
    return make_readonly(make_contiguous(codes, np.uint32)), code_count


def check_ratings(ratings: Any) -> Floats:
    try:
        array = np.asarray(ratings)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"their dtype is {array.dtype}")
        values = make_contiguous(array, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The ratings must be numbers: {error}.") from None
    if values.ndim == 0 or values.size != len(values) or not 0 < len(values) <= MAX_TERMS:
        raise ValueError(
            f"The ratings must be one column of 1 to {MAX_TERMS:,}, not of shape {values.shape}."
        )
    return make_readonly(values.reshape(-1))


class Factorization:
    """What the solver's runner needs of a problem on ratings or on implicit feedback."""

    size: int

    def __init__(self, rank: int | None, alpha: float | None) -> None:
        self.rank = None if rank is None else check_count("rank", rank, 0, MAX_RANK)
        self.alpha = None if alpha is None else check_number("alpha", alpha, zero=True)

    def pad_point(self, x: Any) -> Floats:
        raise ValueError("Matrix completion chooses its own starting point: x0 must be None.")


class Completion(Factorization):
    """Standardised ratings in their grid.

    Users and items have one row each in a single table, users first. A user's row is
    (bias, 1, factors) and an item's (1, bias, factors), so that a prediction is one dot product.
    A point is the mean followed by that table, in float32.
    """

    def __init__(
        self,
        users: Any,
        items: Any,
        ratings: Any,
        rank: int | None,
        alpha: float | None,
        thread_pool: ThreadPool,
    ) -> None:
        super().__init__(rank, alpha)
        ratings = check_ratings(ratings)
        self.size = len(ratings)
        users, user_count = check_codes(users, "users", self.size)
        items, item_count = check_codes(items, "items", self.size)
        self.rating_scale, is_heavy_tailed = compute_rating_scale(ratings, thread_pool)
        # A given alpha specifies the objective, whose loss is squared.
        if needs_winsorizing := is_heavy_tailed and alpha is None:
            median, scale = estimate_robust_scale(ratings)
            self.rating_scale = self.rating_scale._replace(
                centre=median, scale=scale or self.rating_scale.scale
            )
        group_count = choose_group_count(self.size)
        sides = (users, user_count, group_count, 0), (items, item_count, group_count, user_count)
        self.users, self.items = thread_pool.starmap(assign_groups, sides, self.size)
        inputs = CodedRatings(
            users, items, ratings, self.rating_scale.centre, self.rating_scale.scale
        )
        self.grid = build_grid(inputs, self.users, self.items, group_count, thread_pool)
        self.counts: Array = np.empty(user_count + item_count, np.float32)
        """The number of ratings of each row."""
        for side in (self.users, self.items):
            self.counts[side.rows] = side.counts
        self.inverse_counts = 1 / np.maximum(self.counts, 1)
        self.sides = slice(0, user_count), slice(user_count, user_count + item_count)
        """The rows of the users, and of the items."""
        self.tails: Tails | None = None
        if needs_winsorizing:
            self.tails, mean, deviation = winsorize_records(self.grid.records, self.counts)
            centre, scale, *bounds = self.rating_scale
            self.rating_scale = RatingScale(centre + scale * mean, scale * deviation, *bounds)

    @staticmethod
    def pack_point(mean: float, table: Array) -> Array:
        x = np.empty(1 + table.size, np.float32)
        x[0], x[1:].reshape(table.shape)[:] = mean, table
        return x

    def extract_factors(self, x: Array, thread_pool: ThreadPool) -> Factors:
        """Return the model at the point `x`, with its rows in the order of the codes."""
        table, (centre, scale, lowest, highest) = (
            x[1:].reshape(len(self.counts), -1),
            self.rating_scale,
        )
        users, items = self.users.rows, self.items.rows
        return Factors(
            centre + scale * float(x[0]),
            scale,
            lowest,
            highest,
            table[users, 0],
            table[items, 1],
            table[users, 2:],
            table[items, 2:],
            *list_rated_items(self.grid, self.users, self.items, thread_pool),
        )
