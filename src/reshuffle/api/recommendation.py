"""The predictions, recommendations and metrics of a matrix completion, for files and as text."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reshuffle.completion.ids import UNSEEN
from reshuffle.completion.ranker import History, Ranker, Ranking, Selection, check_items_known
from reshuffle.completion.scoring import predict_ratings
from reshuffle.datasets.ratings import RatingReader
from reshuffle.evaluation.recommendations import HeldOutPairs, evaluate_recommendations
from reshuffle.evaluation.results import Evaluation
from reshuffle.io.dialects import TextOptions
from reshuffle.io.spreadsheet import format_cell
from reshuffle.io.strings import StringArray
from reshuffle.io.vocabulary import FrozenVocabulary
from reshuffle.models.recommender import Recommender
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.thread_pool import ThreadPool

_LINES_PER_BATCH = 2**16  # bounds the memory for formatted text


def _create_reader(
    model: Recommender, options: TextOptions, thread_pool: ThreadPool
) -> RatingReader:
    columns, implicit = list(map(str, model.columns)), bool(model.factors.weighting)
    return RatingReader(thread_pool, columns, options, implicit, list(model.format_ids()))


def generate_rating_lines(
    model: Recommender, path: Path, options: TextOptions, thread_pool: ThreadPool, notes: list[str]
) -> Iterator[str]:
    """Yield a prediction for each row of `path`, in bounded memory. Then append to `notes`."""
    row_count, unseen_count, rated_count, squared_error = 0, 0, 0, 0.0
    for users, items, values in _create_reader(model, options, thread_pool).iterate_batches(path):
        predictions = predict_ratings(model.factors, users, items, thread_pool.size)
        for start in range(0, len(predictions), _LINES_PER_BATCH):
            batch = predictions[start : start + _LINES_PER_BATCH]
            yield "".join(map("{!r}\n".format, batch.tolist()))
        row_count += len(users)
        unseen_count += int(np.count_nonzero((users == UNSEEN) | (items == UNSEEN)))
        if values is not None:
            errors = (predictions - values)[~np.isnan(values)]
            rated_count += len(errors)
            squared_error += float(np.square(errors).sum())
    if not row_count:
        raise ValueError(f"There are no rows in {path}.")
    if unseen_count:
        notes.append(
            f"{unseen_count:,} rows have an unseen user or item, which adds no bias or factors."
        )
    if rated_count:
        notes.append(f"RMSE {math.sqrt(squared_error / rated_count):.6g} on {rated_count:,} rows")


def evaluate_pair_files(
    model: Recommender, paths: Any, options: TextOptions, n: int, n_jobs: int | None
) -> Evaluation:
    """Return the metrics of the top `n` items, for the held-out pairs in `paths`."""
    with ThreadPool(n_jobs) as thread_pool:
        reader = _create_reader(model, options, thread_pool)
        ratings = reader.read_ratings(paths)
        user_codes, item_codes = reader.find_known_codes(ratings)
        pairs = HeldOutPairs(*ratings[:3], user_codes.astype(np.int64), item_codes)
        ranker = Ranker(model.factors, model.result.objective)
        return evaluate_recommendations(ranker, pairs, n, thread_pool)


class ItemFilter(NamedTuple):
    """A `Selection` with its ids as text."""

    n: int
    candidates: Sequence[str] | None = None
    excluded: Sequence[str] | None = None
    include_seen: bool = False


def _look_up_ids(known_ids: StringArray, ids: Sequence[str]) -> Array:
    codes = FrozenVocabulary([known_ids]).encode_strings(StringArray.from_strings(ids))
    return codes.astype(np.int64)


class RecommendationWriter:
    """Generates CSV with a line for each listed item, and appends its warnings to `notes`."""

    def __init__(
        self, model: Recommender, item_filter: ItemFilter, thread_pool: ThreadPool, notes: list[str]
    ) -> None:
        self.model, self.thread_pool, self.notes = model, thread_pool, notes
        self.ranker = Ranker(model.factors, model.result.objective)
        self.user_ids, self.item_ids = model.format_ids()
        n, candidates, excluded, include_seen = item_filter
        self.selection = Selection(
            n, self._encode_items(candidates), self._encode_items(excluded), include_seen
        )
        self.user_header = f"user,item,{'score' if model.factors.weighting else 'rating'}"

    def _encode_items(self, items: Sequence[str] | None) -> Array | None:
        if not items:
            return None
        codes = _look_up_ids(self.item_ids, items)
        self._note_unseen("Unseen items are ignored", items, codes)
        return codes

    def _note_unseen(self, message: str, ids: Sequence[str], codes: Array) -> None:
        if unseen_ids := [ids[index] for index in np.flatnonzero(codes == UNSEEN).tolist()]:
            self.notes.append(f"{message}: {', '.join(unseen_ids)}.")

    def _generate_lines(
        self,
        header: str,
        names: Sequence[str],
        queries: Any,
        rank_queries: Callable[[Any, Selection, ThreadPool], Ranking],
    ) -> Iterator[str]:
        @cache
        def format_item(item_code: int) -> str:
            return format_cell(str(self.model.ids[1][item_code]), is_csv=True)

        yield f"{header}\n"
        batch_size = max(1, _LINES_PER_BATCH // self.selection.n)
        for start in range(0, len(names), batch_size):
            batch = slice(start, start + batch_size)
            top_items, top_scores = rank_queries(queries[batch], self.selection, self.thread_pool)
            query_cells = (format_cell(name, is_csv=True) for name in names[batch])
            yield "".join(
                f"{query_cell},{format_item(item_code)},{score:.6g}\n"
                for query_cell, item_codes, scores in zip(
                    query_cells, top_items.tolist(), top_scores.tolist(), strict=True
                )
                for item_code, score in zip(item_codes, scores, strict=True)
                if item_code != UNSEEN
            )

    def generate_user_lines(self, users: Sequence[str]) -> Iterator[str]:
        """Empty `users` selects every user."""
        codes = _look_up_ids(self.user_ids, users) if users else np.arange(self.user_ids.size)
        items = (
            "most popular items" if self.model.factors.weighting else "items of the highest bias"
        )
        self._note_unseen(f"Unseen users get the {items}", users, codes)
        names = users or self.user_ids.tolist()
        return self._generate_lines(self.user_header, names, codes, self.ranker.rank_for_users)

    def generate_history_lines(self, path: Path, options: TextOptions) -> Iterator[str]:
        """Recommend for each user of the table at `path`, from its rows there alone."""
        reader = _create_reader(self.model, options, self.thread_pool)
        ratings = reader.read_ratings(path)
        items, values = reader.find_known_codes(ratings)[1][ratings.items], ratings.values
        if unseen_count := np.count_nonzero(items == UNSEEN):
            self.notes.append(f"{unseen_count:,} rows have an unseen item, and are ignored.")
        user_stops = np.bincount(ratings.users).cumsum()
        histories = [
            History(items[rows], None if values is None else values[rows])
            for rows in np.split(np.argsort(ratings.users, kind="stable"), user_stops[:-1])
        ]
        names = ratings.user_ids.tolist()
        return self._generate_lines(
            self.user_header, names, histories, self.ranker.rank_for_histories
        )

    def generate_similarity_lines(self, items: Sequence[str]) -> Iterator[str]:
        codes = _look_up_ids(self.item_ids, items)
        check_items_known(items, codes)
        header = "item,similar_item,similarity"
        return self._generate_lines(header, items, codes, self.ranker.rank_by_similarity)
