"""Pairs held out of the fits that compare settings."""

import numpy as np
from scipy import sparse

from reshuffle.completion.implicit.interactions import Interactions
from reshuffle.completion.ranking_metrics import compute_ranking_metrics, pack_pairs
from reshuffle.completion.top_items import ItemIndex, Queries
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.random import derive_stream_key
from reshuffle.runtime.thread_pool import ThreadPool

_HELD_OUT_FRACTION = 0.2  # of a sampled user's pairs
_MAX_HELD_OUT_PAIRS = 2**15  # in expectation; larger data sets have only some users sampled
_LIST_LENGTH = 20


def draw_held_out_pairs(starts: Array, seed: int) -> Array:
    """Return the sorted indices of the pairs to hold out. Each user keeps at least one."""
    rng, sizes = np.random.default_rng(derive_stream_key(seed, "validation")), np.diff(starts)
    user_fraction = _MAX_HELD_OUT_PAIRS / (_HELD_OUT_FRACTION * starts[-1])
    is_sampled = ((rng.random(len(sizes)) < user_fraction) & (sizes > 0)).repeat(sizes)
    is_sampled[(starts[:-1] + rng.integers(np.maximum(sizes, 1)))[sizes > 0]] = False
    indices = np.flatnonzero(is_sampled)
    return indices[rng.random(len(indices)) < _HELD_OUT_FRACTION]


class Validation:
    """Splits `matrix`, which has sorted rows, at the nonempty `held_out` indices of its pairs."""

    def __init__(self, matrix: sparse.csr_array, held_out: Array) -> None:
        users = np.searchsorted(matrix.indptr, held_out, "right") - 1
        self.relevant_keys = pack_pairs(users, matrix.indices[held_out])
        self.users, self.relevant_counts = np.unique(users, return_counts=True)
        kept = np.delete(matrix.data, held_out), np.delete(matrix.indices, held_out)
        starts = matrix.indptr - np.searchsorted(held_out, matrix.indptr).astype(
            matrix.indptr.dtype
        )
        self.training = Interactions(sparse.csr_array((*kept, starts), matrix.shape))

    def compute_ndcg(self, tables: list[Array], thread_pool: ThreadPool) -> float:
        user_factors, item_factors = tables
        index = ItemIndex(np.zeros(len(item_factors), np.float32), item_factors)
        queries = Queries(self.users, user_factors, *self.training.sides[0][:2])
        top_items, _ = index.find_top_items(queries, _LIST_LENGTH, index.full_masks, thread_pool)
        ndcg, _ = compute_ranking_metrics(
            top_items, self.users, self.relevant_keys, self.relevant_counts, _LIST_LENGTH
        )
        return float(ndcg.mean())
