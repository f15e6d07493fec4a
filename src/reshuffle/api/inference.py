"""Store a model's rows for a summary: in memory, or on disk beyond a memory budget."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from reshuffle.api.prediction import PredictionBatch, PredictionRequest, predict_batches
from reshuffle.evaluation.labels import UNKNOWN_CLASS
from reshuffle.inference.design import read_design
from reshuffle.inference.summarizing import SummaryOptions, summarize_dataset
from reshuffle.inference.summary import FitSummary
from reshuffle.io.source import MIN_READER_BYTES
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.concatenation import concatenate_blocks, count_stored_bytes
from reshuffle.matrix.validation import read_matrix
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Array, make_contiguous, make_readonly
from reshuffle.runtime.memory import (
    derive_budget,
    estimate_row_state_bytes,
    get_available_memory,
    parse_size,
)
from reshuffle.runtime.thread_pool import ThreadPool, get_thread_count
from reshuffle.storage.base import MEMORY_STORAGE, Dataset
from reshuffle.storage.disk import DiskStorage

_BLOCKS_PER_BUDGET = 16
_MAX_BLOCK_BYTES = 2**26
_BUDGET_PER_READER_THREAD = 8 * MIN_READER_BYTES


def attach_clusters(block: Block, codes: Array) -> Block:
    return block._replace(records=codes.astype(np.float64).reshape(-1, 1))


def convert_batch(model: Model, batch: PredictionBatch, thread_pool: ThreadPool) -> Block:
    """Reject the targets that a fit would have rejected."""
    labels = batch.labels.reshape(-1)
    if np.isnan(labels.min()):
        raise ValueError("y has missing values, so these are not the rows of the fit.")
    if model.classes is not None and labels.min() == UNKNOWN_CLASS:
        raise ValueError(f"y has labels other than the model's classes {model.classes.tolist()}.")
    rows, column_count, norms = read_matrix(batch.X, thread_pool)
    if column_count != model.coef.shape[1]:
        raise ValueError(f"X has {column_count} columns, but the model has {model.coef.shape[1]}.")
    columns = (make_contiguous(c, np.float64) for c in (labels, batch.weights, batch.offsets))
    labels, weights, offsets = map(make_readonly, columns)
    return Block(rows, labels, weights, offsets, norms)


def convert_batches(
    model: Model, batches: Iterable[PredictionBatch], thread_pool: ThreadPool
) -> Iterator[Block]:
    """A batch's kept column, if it has one, holds its clusters."""
    vocabulary = None
    for batch in batches:
        if not len(batch.labels):
            continue
        block = convert_batch(model, batch, thread_pool)
        if batch.kept_columns:
            from reshuffle.inference.cluster_labels import encode_cells  # Arrow is slow to import
            from reshuffle.io.vocabulary import Vocabulary

            if len(batch.kept_columns) > 1:
                raise ValueError("clusters names several columns; one is supported.")
            vocabulary = vocabulary or Vocabulary()
            block = attach_clusters(block, encode_cells(vocabulary, batch.kept_columns[0][1]))
        yield block


def _count_block_bytes(block: Block) -> int:
    return count_stored_bytes(block) + block.size * estimate_row_state_bytes(1)


def _merge_blocks(blocks: Iterable[Block], min_bytes: int) -> Iterator[Block]:
    """Concatenate a reader's small blocks, which would give threads too little work."""
    group, byte_count = list[Block](), 0
    for block in blocks:
        group.append(block)
        if (byte_count := byte_count + _count_block_bytes(block)) >= min_bytes:
            group, byte_count = [concatenate_blocks(group)] if group[1:] else group, 0
            yield group.pop()
    if group:
        yield concatenate_blocks(group) if group[1:] else group[0]


def store_blocks(model: Model, blocks: Iterable[Block], budget: int) -> Dataset:
    """Keep the blocks in memory if they need at most half of `budget`."""
    blocks = _merge_blocks(blocks, min(budget // _BLOCKS_PER_BUDGET, _MAX_BLOCK_BYTES))
    buffered, byte_count = deque[Block](), 0
    for block in blocks:
        buffered.append(block)
        if (byte_count := byte_count + _count_block_bytes(block)) > budget // 2:
            disk, drained = DiskStorage(budget), (buffered.popleft() for _ in range(len(buffered)))
            return Dataset(disk, disk.write_items(chain(drained, blocks)), model.coef.shape[1])
    if not buffered:
        raise ValueError("There are no rows to summarise.")
    return Dataset(MEMORY_STORAGE, list(buffered), model.coef.shape[1])


def read_budget(memory: Any) -> int:
    return derive_budget(get_available_memory()) if memory is None else parse_size(memory)


def count_reader_threads(budget: int, n_jobs: int | None) -> int:
    return min(get_thread_count(n_jobs), max(1, budget // _BUDGET_PER_READER_THREAD))


def summarize_fit_on_files(
    model: Model, paths: Any, request: PredictionRequest, options: SummaryOptions
) -> FitSummary:
    """Read the files once. `request.keep` names the column of the clusters, if there are any."""
    design, budget, notes = read_design(model), options.budget, list[str]()
    request = request._replace(
        requires_labels=True, keep_empty_rows=False, computes_predictors=False
    )
    with ThreadPool(count_reader_threads(budget, options.n_jobs)) as thread_pool:
        batches = predict_batches(model, paths, request, thread_pool, notes)
        dataset = store_blocks(model, convert_batches(model, batches, thread_pool), budget)
    summary = summarize_dataset(model, design, options, dataset)
    summary.notes += notes
    return summary
