"""NDCG and recall of ranked lists, with binary relevance."""

import numpy as np

from reshuffle.completion.ids import UNSEEN
from reshuffle.runtime.arrays import Array, Floats


def pack_pairs(rows: Array, items: Array) -> Array:
    """Return an int64 key for each pair of codes, which sorts by row and then by item."""
    return (rows.astype(np.int64) << 32) + items


def find_keys(sorted_keys: Array, keys: Array) -> Array:
    """Return whether each of `keys` is in `sorted_keys`."""
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)


def compute_ranking_metrics(
    top_items: Array, rows: Array, relevant_keys: Array, relevant_counts: Array, n: int
) -> tuple[Floats, Floats]:
    """Return the NDCG and the recall at `n` of each list in `top_items`.

    List t belongs to `rows[t]`, which has `relevant_counts[t]` > 0 relevant items. The sorted
    `relevant_keys` are from `pack_pairs`.
    """
    is_hit = find_keys(relevant_keys, pack_pairs(rows[:, None], top_items)) & (top_items != UNSEEN)
    list_length, ideal_lengths = top_items.shape[1], np.minimum(relevant_counts, n)
    discounts = 1 / np.log2(2 + np.arange(ideal_lengths.max(initial=list_length)))
    gains = (is_hit * discounts[:list_length]).sum(axis=1)
    return gains / discounts.cumsum()[ideal_lengths - 1], is_hit.sum(axis=1) / relevant_counts
