"""The metrics of a recommender on held-out pairs, beside those of ranking by popularity."""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.completion.ids import UNSEEN
from reshuffle.completion.implicit.interactions import check_counts
from reshuffle.completion.ranker import Ranker, Selection
from reshuffle.completion.ranking_metrics import compute_ranking_metrics, find_keys, pack_pairs
from reshuffle.completion.scoring import predict_ratings
from reshuffle.evaluation.results import Evaluation
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_count

_ITEMS_PER_BATCH = 2**17  # bounds the memory of the lists


class HeldOutPairs(NamedTuple):
    """`users` and `items` are indices into `user_codes` and `item_codes`: the model's codes."""

    users: Array
    items: Array
    values: Floats | None
    user_codes: Array
    item_codes: Array


def _list_relevant_keys(ranker: Ranker, pairs: HeldOutPairs, notes: list[str]) -> Array:
    """Return the sorted, distinct pairs that the fit lacks. Unknown items get further codes."""
    model, is_unknown = ranker.model, pairs.item_codes == UNSEEN
    item_codes = np.where(
        is_unknown, len(model.item_biases) + np.arange(len(is_unknown)), pairs.item_codes
    )
    keys = pack_pairs(pairs.users, item_codes[pairs.items])
    if model.weighting and pairs.values is not None:
        keys = keys[check_counts(pairs.values) > 0]
    keys = np.unique(keys)
    seen_items = [ranker.get_seen_items(user) for user in pairs.user_codes.tolist()]
    seen_users = np.arange(len(seen_items)).repeat(list(map(len, seen_items)))
    is_seen = find_keys(np.sort(pack_pairs(seen_users, np.concatenate(seen_items))), keys)
    if seen_count := np.count_nonzero(is_seen):
        notes.append(
            f"{seen_count:,} of {len(keys):,} pairs are in the training data, so ndcg and recall "
            "omit them."
        )
    return keys[~is_seen]


def _compute_mean_metrics(
    ranker: Ranker, user_codes: Array, keys: Array, n: int, thread_pool: ThreadPool
) -> Floats:
    """Return a row of mean NDCG and recall for the model, and one for popularity."""
    users, relevant_counts = np.unique(keys >> 32, return_counts=True)
    sums, batch_size = np.zeros((2, 2)), max(1, _ITEMS_PER_BATCH // n)
    for start in range(0, len(users), batch_size):
        batch = slice(start, start + batch_size)
        codes = user_codes[users[batch]]
        model_items = ranker.rank_for_users(codes, Selection(n), thread_pool).items
        for row, items in enumerate(
            [model_items, ranker.find_popular_items(codes, n, thread_pool)]
        ):
            metrics = compute_ranking_metrics(items, users[batch], keys, relevant_counts[batch], n)
            sums[row] += np.sum(metrics, axis=1)
    return sums / (len(users) or math.nan)


def _add_rating_errors(
    evaluation: Evaluation, model: Factors, pairs: HeldOutPairs, ratings: Floats, n_jobs: int
) -> None:
    if not (is_finite := np.isfinite(ratings)).all():
        row = int(np.argmin(is_finite))
        raise ValueError(f"Rating {row} (counted from 0) is {ratings[row]}: omit unknown ratings.")
    users, items = pairs.user_codes[pairs.users], pairs.item_codes[pairs.items]
    errors = predict_ratings(model, users, items, n_jobs) - ratings
    evaluation.metrics["rmse"] = float(np.sqrt(np.mean(np.square(errors))))
    evaluation.baseline["rmse"], evaluation.baseline_name = float(ratings.std()), "baseline"


def evaluate_recommendations(
    ranker: Ranker, pairs: HeldOutPairs, n: int, thread_pool: ThreadPool
) -> Evaluation:
    """Average over the users the NDCG and recall of their top `n` items. Ratings add the RMSE."""
    n, row_count = check_count("n", n), len(pairs.users)
    if not row_count:
        raise ValueError("There are no rows to evaluate.")
    if pairs.values is not None and len(pairs.values) != row_count:
        raise ValueError(f"There are {row_count:,} pairs and {len(pairs.values):,} ratings.")
    notes: list[str] = []
    keys = _list_relevant_keys(ranker, pairs, notes)
    if (pairs.user_codes == UNSEEN).all() or (pairs.item_codes == UNSEEN).all():
        notes.append("No pair has a user and an item of the fit: check the order of the columns.")
    means = _compute_mean_metrics(ranker, pairs.user_codes, keys, n, thread_pool)
    metrics, baseline = ({"ndcg": ndcg, "recall": recall} for ndcg, recall in means.tolist())
    evaluation = Evaluation(metrics, baseline, row_count, notes=notes, baseline_name="popularity")
    if not ranker.model.weighting and pairs.values is not None:
        _add_rating_errors(evaluation, ranker.model, pairs, pairs.values, thread_pool.size)
    return evaluation
