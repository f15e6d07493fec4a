"""Load a source into memory if the fit has enough, and otherwise onto disk.

Rows on disk get an external shuffle: shuffled runs are written, then mixed in one or more levels.
"""

import contextlib
import ctypes
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from reshuffle.datasets.memory_estimates import (
    SOLVER_HESSIAN_BYTES,
    estimate_class_bytes,
    estimate_in_memory_bytes,
)
from reshuffle.engine.progress import ReadCallback
from reshuffle.io.source import Batch, Layout, RestartReading, Source
from reshuffle.linear.problem import Linear
from reshuffle.linear.targets import find_classes, recode_labels
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.concatenation import (
    BlockBuilder,
    concatenate_blocks,
    count_stored_bytes,
    take_rows,
)
from reshuffle.matrix.validation import wrap_checked_matrix
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Array, make_readonly
from reshuffle.runtime.memory import (
    estimate_model_bytes,
    estimate_row_state_bytes,
    estimate_weight_bytes,
    format_size,
)
from reshuffle.runtime.thread_pool import ThreadPool, split_range
from reshuffle.storage.base import MEMORY_STORAGE, Dataset
from reshuffle.storage.disk import DiskStorage

_RUNS_PER_BUDGET = 10  # runs that fit in the budget while shuffling
_BLOCKS_PER_BUDGET = 4  # blocks that fit in the part of the budget that the model leaves
_MAX_RUN_BYTES = 2**27  # under any budget
_MIN_BUFFER_BYTES = 2**15  # for blocks, besides the model
_SLICES_PER_RUN = 4  # at least, so that runs end close to their size limit
_MAX_FAN_IN = 64  # runs mixed in one level; more would split them into very small reads
_MIN_BLOCK_ROWS = 16  # smaller blocks would spend their time on the model, not on their rows
_BLOCK_VIEW_BYTES = 1536  # the array objects that a one-vs-rest solver holds for each block


def _convert_to_block(batch: Batch) -> Block:
    rows, norms = wrap_checked_matrix(batch.X)
    block = Block(
        rows,
        make_readonly(batch.labels),
        make_readonly(batch.weights),
        make_readonly(batch.offsets),
        norms,
    )
    return block._replace(records=batch.group_hashes[:, None]) if batch.group_hashes.size else block


def _drain_blocks(blocks: deque[Block]) -> Iterator[Block]:
    while blocks:
        yield blocks.popleft()


def _trim_heap() -> None:
    """Release what the reader threads freed: the C allocator keeps it in per-thread arenas."""
    # Only glibc has malloc_trim, and Windows cannot open the process as a library.
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def _get_column_mapping(layout: Layout) -> Array | int:
    return layout.first_index if layout.column_indices is None else layout.column_indices


def _recode_to_sorted_classes(layout: Layout, block: Block) -> Block:
    if layout.classes is None:
        return block
    return recode_labels(layout.classes.argsort().argsort(), block)


def _merge_blocks(blocks: deque[Block], layout: Layout) -> Block:
    """Concatenate `blocks`, and free each one once it is copied."""
    builder = BlockBuilder(blocks, _get_column_mapping(layout))
    for block in _drain_blocks(blocks):
        builder.add_block(block)
    return _recode_to_sorted_classes(layout, builder.build_block())


class DatasetLoader:
    def __init__(
        self,
        budget: int,
        is_classification: bool,
        seed: int,
        report_progress: ReadCallback,
        one_vs_rest: bool = True,
        reserved_bytes: int = 0,
    ) -> None:
        """If `one_vs_rest`, each of more than two classes gets a solver of its own.

        `reserved_bytes` is the memory for each coefficient that the fit needs besides its solver's.
        """
        self.reserved_bytes = reserved_bytes
        self.budget, self.report_progress = budget, report_progress
        self.is_classification, self.one_vs_rest = is_classification, one_vs_rest
        self.order = Order("reshuffle", seed)

    def load_dataset(self, source: Source, thread_pool: ThreadPool) -> tuple[Dataset, Layout]:
        while True:
            try:
                return self._read_once(source, thread_pool)
            except RestartReading:
                continue

    def _read_blocks(self, source: Source, thread_pool: ThreadPool) -> Iterator[Block]:
        for batch in source.iterate_batches(thread_pool):
            self.report_progress(len(batch.labels), batch.progress)
            yield _convert_to_block(batch)

    def _read_once(self, source: Source, thread_pool: ThreadPool) -> tuple[Dataset, Layout]:
        unread_blocks, buffered_blocks = self._read_blocks(source, thread_pool), deque[Block]()
        stored_bytes = row_count = 0
        for block in unread_blocks:
            buffered_blocks.append(block)
            stored_bytes += count_stored_bytes(block)
            row_count += block.size
            if 2 * stored_bytes + source.estimate_memory() > self.budget:  # merging makes a copy
                break
        else:
            if not buffered_blocks:
                return Dataset(MEMORY_STORAGE, [], 0), Layout(0)
            layout = source.get_layout()
            if self._fits_in_memory(buffered_blocks, stored_bytes, row_count, layout.column_count):
                blocks = [_merge_blocks(buffered_blocks, layout)]
                return Dataset(MEMORY_STORAGE, blocks, layout.column_count), layout
        disk = DiskStorage(self.budget)
        runs = disk.write_items(
            self._create_runs(chain(_drain_blocks(buffered_blocks), unread_blocks))
        )
        layout = source.get_layout()
        _trim_heap()
        return Dataset(disk, self._mix_runs(disk, runs, layout), layout.column_count), layout

    def _fits_in_memory(
        self, buffered_blocks: Iterable[Block], stored_bytes: int, row_count: int, column_count: int
    ) -> bool:
        output_count = 1
        if self.is_classification:
            block_classes = [find_classes(block.labels)[0] for block in buffered_blocks]
            class_count = len(np.unique(np.concatenate(block_classes)))
            output_count = class_count if class_count > 2 else 1
        required_bytes = estimate_in_memory_bytes(
            stored_bytes, row_count, column_count, output_count, self.one_vs_rest
        )
        return required_bytes + self.reserved_bytes * column_count * output_count <= self.budget

    def _shuffle_rows(self, block: Block, level: int, run_index: int) -> Block:
        row_indices = self.order.generate_indices(block.size, -2 - level, run_index)
        shuffled = take_rows(block, row_indices)
        if block.records.size:  # the hashes of the rows' groups
            return shuffled._replace(records=block.records[row_indices])
        return shuffled

    def _create_runs(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the rows in shuffled runs of about equal size."""
        max_run_bytes = min(self.budget // _RUNS_PER_BUDGET, _MAX_RUN_BYTES)
        run: list[Block] = []
        stored_bytes = run_index = 0
        for block in blocks:
            slice_count = 1 + _SLICES_PER_RUN * count_stored_bytes(block) // max_run_bytes
            for span in split_range(0, block.size, min(block.size, slice_count)):
                run.append(block.slice_rows(*span))
                stored_bytes += count_stored_bytes(run[-1])
                if stored_bytes >= max_run_bytes:
                    run, stored_bytes, run_index = [concatenate_blocks(run)], 0, run_index + 1
                    _trim_heap()  # fragmentation would otherwise grow with each run
                    yield self._shuffle_rows(run.pop(), 0, run_index)
        if run:
            yield self._shuffle_rows(concatenate_blocks(run), 0, 0)

    def _mix_runs(self, disk: DiskStorage, runs: list[Block], layout: Layout) -> list[Block]:
        """Mix `runs` until each one holds rows from every part of the input."""
        level_count = max(1, math.ceil(math.log(len(runs), _MAX_FAN_IN)))
        for level in range(1, level_count + 1):
            level_layout = layout if level == level_count else Layout(layout.column_count)
            runs = disk.write_items(self._mix_level(disk, runs, level, level_layout))
        return runs

    def _mix_level(
        self, disk: DiskStorage, runs: list[Block], level: int, layout: Layout
    ) -> Iterator[Block]:
        """Yield new runs, each with one slice of every run in a random group of `runs`."""
        run_order = self.order.generate_indices(len(runs), -2 - level, block=-1)
        for group_start, group_stop in split_range(0, len(runs), -(-len(runs) // _MAX_FAN_IN)):
            group = [runs[k] for k in run_order[group_start:group_stop]]
            group_size = len(group)
            run_spans = [list(split_range(0, run.size, group_size)) for run in group]
            for output_index in range(group_size):
                # Rotating the slices balances the outputs where runs have only a few rows.
                selected_spans = [
                    spans[(output_index + k) % group_size] for k, spans in enumerate(run_spans)
                ]
                if slices := [
                    run.slice_rows(start, stop)
                    for run, (start, stop) in zip(group, selected_spans, strict=True)
                    if start < stop
                ]:
                    # No local holds the unshuffled copy while the generator is suspended.
                    yield self._shuffle_rows(
                        _recode_to_sorted_classes(
                            layout, disk.concatenate_blocks(slices, _get_column_mapping(layout))
                        ),
                        level,
                        group_start + output_index,
                    )


def split_blocks_to_budget(problem: Linear, reserved_bytes: int = 0) -> Linear:
    """Split blocks on disk, so that the model and a few blocks with their state fit the budget."""
    disk = problem.storage
    if not isinstance(disk, DiskStorage):
        return problem
    model_bytes = estimate_model_bytes(problem.columns, problem.output_count)
    model_bytes += reserved_bytes * problem.columns * problem.output_count
    model_bytes += estimate_class_bytes(problem.output_count, problem.is_one_vs_rest)
    # A one-vs-rest solver maps only its own state, but holds views of it for every block.
    row_state_bytes = estimate_row_state_bytes(
        1 if problem.is_one_vs_rest else problem.output_count
    )
    view_bytes = problem.output_count * _BLOCK_VIEW_BYTES * problem.is_one_vs_rest
    model_bytes += view_bytes * len(problem.blocks)
    if settings := problem.column_settings:
        is_smooth = not (problem.l1_ratio or settings.has_bounds)
        model_bytes += estimate_weight_bytes(problem.dimension, is_smooth)
    block_sizes = [
        block_bytes + block.size * row_state_bytes
        for block_bytes, block in zip(
            disk.collect(count_stored_bytes, problem.blocks), problem.blocks, strict=True
        )
    ]
    # Under one-vs-rest, the views take half of the memory for blocks.
    block_count = _BLOCKS_PER_BUDGET * (2 if problem.is_one_vs_rest else 1)
    buffer_bytes = max(
        model_bytes // 4,
        _MIN_BUFFER_BYTES,
        _MIN_BLOCK_ROWS * _BLOCKS_PER_BUDGET * sum(block_sizes) // problem.size,
    )
    required_bytes = model_bytes + max(
        buffer_bytes, math.isqrt(2 * block_count * view_bytes * sum(block_sizes))
    )
    if required_bytes > disk.budget:
        class_text = f" and {problem.output_count:,} classes" * (problem.output_count > 1)
        raise MemoryError(
            f"A model of {problem.columns:,} columns{class_text} needs "
            f"{format_size(required_bytes)} of memory, "
            f"and the budget is {format_size(disk.budget)}."
        )
    if problem.is_one_vs_rest:  # every class holds its Hessian at once, in a third of what is left
        entry_bytes = 3 * problem.output_count * SOLVER_HESSIAN_BYTES
        hessian_entries = (disk.budget - model_bytes) // entry_bytes
        disk.max_factored_dimension = min(disk.max_factored_dimension, math.isqrt(hessian_entries))
    max_block_bytes = (disk.budget - model_bytes) // block_count
    return problem.copy_with(
        blocks=[
            block.slice_rows(*span)
            for block, block_bytes in zip(problem.blocks, block_sizes, strict=True)
            for span in split_range(
                0, block.size, min(block.size, -(-block_bytes // max_block_bytes))
            )
        ]
    )
