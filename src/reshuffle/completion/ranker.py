"""Rank a model's items for its users, for new users and by similarity. All ids are codes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.completion.fold_in import ImplicitFoldIn, RatingFoldIn
from reshuffle.completion.ids import UNSEEN
from reshuffle.completion.scoring import check_model_arrays, convert_to_ratings
from reshuffle.completion.top_items import ItemIndex, Queries
from reshuffle.runtime.arrays import Array, Floats, make_contiguous
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.thread_pool import ThreadPool

DEFAULT_LIST_LENGTH = 10
_NO_ITEMS = np.empty(0, np.uint32)


class Selection(NamedTuple):
    """Which items a list may contain. `UNSEEN` codes are ignored."""

    n: int
    candidates: Array | None = None
    """None is every item."""
    excluded: Array | None = None
    include_seen: bool = False


class History(NamedTuple):
    items: Array
    values: Floats | None
    """The ratings or the counts."""


class Ranking(NamedTuple):
    """A row for each query, best first, and padded with the item `UNSEEN`."""

    items: Array
    scores: Floats


def check_items_known(ids: Sequence[Any], codes: Array) -> None:
    if UNSEEN in codes.tolist():
        raise ValueError(f"The item {ids[int(codes.argmin())]!r} was absent from the fit.")


def _create_queries(vectors: Array, skipped: Sequence[Array]) -> Queries:
    starts = np.fromiter(accumulate(map(len, skipped), initial=0), np.int64)
    items = np.concatenate([_NO_ITEMS, *skipped]).astype(np.uint32)
    return Queries(np.arange(len(vectors)), vectors.astype(np.float32), starts, items)


def _search_index(
    index: ItemIndex, queries: Queries, selection: Selection, thread_pool: ThreadPool
) -> tuple[Array, Array]:
    n, candidates, excluded, include_seen = selection
    masks = index.full_masks
    if candidates is not None:
        masks = index.create_masks(candidates[candidates != UNSEEN])
    if excluded is not None:
        masks = masks & ~index.create_masks(excluded[excluded != UNSEEN])
    if include_seen:
        queries = queries._replace(skipped=_NO_ITEMS)
    return index.find_top_items(queries, n, masks, thread_pool)


class Ranker:
    """Builds each of its indexes on first use. `objective` is that of the fit."""

    def __init__(self, model: Factors, objective: float) -> None:
        self.model, self.objective = model, objective

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranker, (self.model, self.objective)

    @cached_property
    def _score_index(self) -> ItemIndex:
        _, item_biases, _, item_factors = check_model_arrays(self.model)
        return ItemIndex(item_biases, item_factors)

    @cached_property
    def _user_queries(self) -> tuple[Array, Array, Array]:
        model = self.model
        return (
            make_contiguous(model.user_factors, np.float32),
            make_contiguous(model.rated_starts, np.int64),
            make_contiguous(model.rated_items, np.uint32),
        )

    @cached_property
    def _popularity_index(self) -> ItemIndex:
        model = self.model
        counts = np.bincount(model.rated_items, minlength=len(model.item_factors))
        return ItemIndex(counts.astype(float), model.item_factors[:, :0])

    @cached_property
    def _lacks_pairs(self) -> Array:
        """A flag for each user, and a last one for `UNSEEN`."""
        return np.append(np.diff(self.model.rated_starts) == 0, True)

    @cached_property
    def _item_queries(self) -> tuple[Array, Array, Array]:
        """Each item's factors as a unit vector, which skips the item itself."""
        factors = self.model.item_factors
        norms = np.linalg.norm(factors.astype(float), axis=1, keepdims=True)
        vectors = make_contiguous(factors / np.where(norms, norms, 1), np.float32)
        return vectors, np.arange(len(factors) + 1), np.arange(len(factors), dtype=np.uint32)

    @cached_property
    def _similarity_index(self) -> ItemIndex:
        return ItemIndex(np.zeros(len(self.model.item_factors)), self._item_queries[0])

    @cached_property
    def _fold_in(self) -> ImplicitFoldIn | RatingFoldIn:
        model = self.model
        return ImplicitFoldIn(model) if model.weighting else RatingFoldIn(model, self.objective)

    def _rank_queries(
        self, queries: Queries, biases: Array, selection: Selection, thread_pool: ThreadPool
    ) -> Ranking:
        """Items are ranked before their ratings are clipped to the bounds."""
        items, scores = _search_index(self._score_index, queries, selection, thread_pool)
        if self.model.weighting:
            return Ranking(items, scores.astype(float))
        return Ranking(
            items, convert_to_ratings(self.model, scores + biases[:, None].astype(float))
        )

    def get_seen_items(self, user: int) -> Array:
        starts = self.model.rated_starts
        return (
            _NO_ITEMS if user == UNSEEN else self.model.rated_items[starts[user] : starts[user + 1]]
        )

    def rank_for_users(
        self, users: Array, selection: Selection, thread_pool: ThreadPool
    ) -> Ranking:
        """`users` holds int64 codes. One without pairs gets the items with the highest biases."""
        # An `UNSEEN` code is searched as the last user, and its row is then replaced.
        queries = Queries(users % len(self.model.user_biases), *self._user_queries)
        ranking = self._rank_queries(queries, self.model.user_biases[users], selection, thread_pool)
        if np.count_nonzero(is_cold := self._lacks_pairs[users]):
            empty_history = History(np.empty(0, np.int64), None)
            cold_ranking = self.rank_for_histories([empty_history], selection, thread_pool)
            ranking.items[is_cold], ranking.scores[is_cold] = cold_ranking
        return ranking

    def find_popular_items(self, users: Array, n: int, thread_pool: ThreadPool) -> Array:
        """Return for each of `users` the most popular items that it has no pair with."""
        seen_items = [self.get_seen_items(user) for user in users.tolist()]
        queries = _create_queries(np.empty((len(users), 0)), seen_items)
        return _search_index(self._popularity_index, queries, Selection(n), thread_pool)[0]

    def _clean_history(self, history: History) -> History:
        """Drop the unknown items, and those with a count of 0."""
        items, values = history
        is_kept = items != UNSEEN
        if values is None:
            return History(items[is_kept], None)
        if not (is_finite := np.isfinite(values)).all():
            raise ValueError(f"The history has the value {values[~is_finite][0]}: omit that item.")
        if self.model.weighting:
            is_kept &= values != 0
        return History(items[is_kept], values[is_kept])

    def rank_for_histories(
        self, histories: Sequence[History], selection: Selection, thread_pool: ThreadPool
    ) -> Ranking:
        seen_items, biases = [], np.zeros(len(histories))
        vectors = np.zeros((len(histories), self.model.item_factors.shape[1]), np.float32)
        with limit_blas_threads():
            for row, history in enumerate(map(self._clean_history, histories)):
                seen_items.append(history.items)
                if len(history.items):
                    biases[row], vectors[row] = self._fold_in.fit_user(*history)
        queries = _create_queries(vectors, seen_items)
        return self._rank_queries(queries, biases, selection, thread_pool)

    def rank_by_similarity(
        self, items: Array, selection: Selection, thread_pool: ThreadPool
    ) -> Ranking:
        """Rank the other items by the cosine of their factors with those of each of `items`."""
        if not self.model.item_factors.shape[1]:
            raise ValueError("The model has rank 0, so it has no factors to compare items by.")
        queries = Queries(items, *self._item_queries)
        top_items, scores = _search_index(self._similarity_index, queries, selection, thread_pool)
        return Ranking(top_items, scores.astype(float))
