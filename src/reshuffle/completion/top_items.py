"""Exact top-n search by dot product, in memory that does not grow with the number of queries.

Items are scanned by decreasing norm, and a query stops once the Cauchy-Schwarz inequality excludes
all later items, as in Teflioudi, Gemulla and Mykytiuk (2015), "LEMP: Fast retrieval of large
entries in a matrix product". A score does not depend on the other queries or on the threads.
"""

from typing import NamedTuple

import numpy as np

from reshuffle.completion.ids import UNSEEN
from reshuffle.runtime.arrays import Array, RowIndices
from reshuffle.runtime.intrinsics import count_trailing_zeros
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.simd import (
    CACHE_LINE_FLOATS,
    allocate_vector_table,
    load_vector,
    mask_at_least,
    store_vector,
)
from reshuffle.runtime.thread_pool import ThreadPool

_PANEL_SIZE = 64  # items: their scores fill eight AVX registers, and their mask one uint64
_PANEL_WIDTH = (CACHE_LINE_FLOATS,) * (_PANEL_SIZE // CACHE_LINE_FLOATS)
_BLOCK_SIZE = 32  # queries that score a panel while it is in the cache
_PRODUCTS_PER_COST = 32
_BOUND_SLACK = 1 + 1e-4  # exceeds the float32 rounding of a score


class Queries(NamedTuple):
    """Query q is `vectors[rows[q]]`. Row r skips `skipped[starts[r] : starts[r + 1]]`."""

    rows: Array
    vectors: Array
    starts: Array
    skipped: RowIndices


@inlined
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@inlined
def _replace_root(scores: Array, items: Array, size: int, score: float, item: int) -> None:
    """Replace the worst entry of a binary heap of `size` entries."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size:
            child += _is_worse(scores[child + 1], items[child + 1], scores[child], items[child])
        if not _is_worse(scores[child], items[child], score, item):
            break
        scores[index], items[index] = scores[child], items[child]
        index = child
    scores[index], items[index] = score, item


@inlined
def _sort_heap(scores: Array, items: Array) -> None:
    for last in range(len(scores) - 1, 0, -1):
        score, item = scores[last], items[last]
        scores[last], items[last] = scores[0], items[0]
        _replace_root(scores, items, last, score, item)


@inlined
def _compute_norm(vector: Array) -> float:
    square_sum = 0.0
    for k in range(len(vector)):
        square_sum += np.float64(vector[k]) ** 2
    return np.sqrt(square_sum)


@kernel
def _search_panels(
    panels: Array,
    bounds: Array,
    item_codes: Array,
    positions: RowIndices,
    candidate_masks: Array,
    rows: Array,
    vectors: Array,
    starts: Array,
    skipped: RowIndices,
    masks: Array,
    buffer: Array,
    top_items: Array,
    top_scores: Array,
) -> None:
    """Fill `top_items` and `top_scores`. The first row of `buffer` is for one panel's scores."""
    rank, n, norms = vectors.shape[1], top_items.shape[1], buffer[1]
    for first in range(0, len(rows), _BLOCK_SIZE):
        block_size = min(_BLOCK_SIZE, len(rows) - first)
        for slot in range(block_size):
            row = rows[first + slot]
            norms[slot] = _BOUND_SLACK * _compute_norm(vectors[row])
            top_items[first + slot], top_scores[first + slot] = UNSEEN, -np.inf
            for panel in range(len(bounds)):
                masks[slot, panel] = candidate_masks[panel]
            for item in skipped[starts[row] : starts[row + 1]]:
                position = np.uint64(positions[item])
                bit = np.uint64(1) << (position & np.uint64(_PANEL_SIZE - 1))
                masks[slot, position // np.uint64(_PANEL_SIZE)] &= ~bit
        for panel in range(len(bounds)):
            is_finished = True
            for slot in range(block_size):
                items, scores = top_items[first + slot], top_scores[first + slot]
                if bounds[panel, 0] + norms[slot] * bounds[panel, 1] < scores[0]:
                    continue
                is_finished = False
                if not masks[slot, panel]:
                    continue
                vector, offset = vectors[rows[first + slot]], panel * (1 + rank)
                sums = load_vector(panels, offset, _PANEL_WIDTH)
                for k in range(rank):
                    sums = sums + load_vector(panels, offset + 1 + k, _PANEL_WIDTH) * vector[k]
                mask = mask_at_least(sums, scores[0]) & masks[slot, panel]
                store_vector(buffer, 0, sums)
                while mask:
                    lane = count_trailing_zeros(mask)
                    mask &= mask - np.uint64(1)
                    score, item = buffer[0, lane], item_codes[panel, lane]
                    if _is_worse(scores[0], items[0], score, item):
                        _replace_root(scores, items, n, score, item)
            if is_finished:
                break
        for slot in range(block_size):
            _sort_heap(top_scores[first + slot], top_items[first + slot])


class ItemIndex:
    """Items whose score is a bias plus a dot product, in transposed panels of `_PANEL_SIZE`."""

    def __init__(self, biases: Array, factors: Array) -> None:
        item_count, rank = factors.shape
        norms = np.sqrt(np.einsum("ij,ij->i", factors, factors, dtype=float))
        order = np.argsort(-biases - norms * norms.mean())
        self.positions = np.empty(item_count, np.uint32)
        self.positions[order] = np.arange(item_count)
        # The padding repeats the last item, and no mask selects it.
        padding = np.full(-item_count % _PANEL_SIZE, order[-1])
        self.item_codes = np.append(order, padding).reshape(-1, _PANEL_SIZE)
        self.panels = allocate_vector_table(len(self.item_codes) * (1 + rank), _PANEL_SIZE)
        panels = self.panels.reshape(-1, 1 + rank, _PANEL_SIZE)
        panels[:, 0], panels[:, 1:] = biases[self.item_codes], factors[self.item_codes].mT
        terms = np.array([biases + (_BOUND_SLACK - 1) * abs(biases), norms])
        maxima = terms[:, self.item_codes].max(axis=2).T
        self.bounds = np.maximum.accumulate(maxima[::-1])[::-1].copy()
        """The largest bias and the largest norm in each panel and all later ones."""
        self.full_masks = self.create_masks(slice(None))

    def create_masks(self, candidates: Array | slice) -> Array:
        """Return a bit for each item of each panel, which is set for the codes in `candidates`."""
        is_candidate = np.zeros(self.item_codes.size, bool)
        is_candidate[self.positions[candidates]] = True
        return np.packbits(is_candidate, bitorder="little").view("<u8")

    def find_top_items(
        self, queries: Queries, n: int, masks: Array, thread_pool: ThreadPool
    ) -> tuple[Array, Array]:
        """Return each query's best items in `masks` and their scores, padded with `UNSEEN`, -inf.

        A row has `n` columns, or one per item if that is fewer. Ties go to the lower code.
        """
        rows, vectors, starts, skipped = queries
        shape = len(rows), min(n, len(self.positions))
        items, scores = np.empty(shape, np.int64), np.empty(shape, np.float32)

        def search_range(thread_index: int, start: int, stop: int) -> None:
            _search_panels(
                *(self.panels, self.bounds, self.item_codes, self.positions, masks),
                *(rows[start:stop], vectors, starts, skipped),
                np.empty((min(_BLOCK_SIZE, stop - start), len(masks)), np.uint64),
                np.empty((2, _PANEL_SIZE), np.float32),
                items[start:stop],
                scores[start:stop],
            )

        cost = len(rows) * self.panels.size / _PRODUCTS_PER_COST
        thread_pool.parallel_for(search_range, len(rows), cost if len(rows) > 1 else 0)
        return items, scores
