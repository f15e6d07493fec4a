"""The storage interface, and its in-memory implementation.

Solvers access all per-row arrays through a `Storage`. A function passed to `map`, `collect` or
`accumulate` may run in another process, so it takes its inputs as arguments. Outside such a
function, only the shapes of a block's arrays may be read.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from reshuffle.matrix.blocks import Block
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.thread_pool import MIN_THREAD_COST, ThreadPool

MAX_FACTORED_DIMENSION = 2048
"""The largest number of coefficients for which a dense Hessian is stored: 32 MB."""
_MIN_WORK_PER_SUM = 16  # past two threads, keeps the cost of their own sums a small part of all
_PADDING_FLOATS = 16  # two cache lines between threads' accumulators prevent false sharing


class WorkerLostError(Exception):
    """A worker was lost, with its blocks and their solver state."""

    point: Floats | None = None
    """The last iterate, if known."""


class Storage:
    """Blocks in this process's memory. Subclasses change the access, never the computation."""

    description = "in memory"
    max_factored_dimension = MAX_FACTORED_DIMENSION
    max_active_set_size = 6000
    """In memory: the most variables of a path's Hessian, which then takes 288 MB."""
    budget: int | None = None
    """The memory budget in bytes, if it determines the block size."""
    is_in_memory = True
    """Whether rows may be copied, and several fits may use them concurrently."""
    is_on_device = False
    """Whether the rows are a PyTorch tensor on a device, such as a GPU."""
    is_distributed = False
    """Whether blocks are on separate workers, which run in parallel and exchange no rows."""
    source_ranges: list[range] | None = None
    """If the blocks hold the caller's rows in another order: the runs of their row indices."""

    def iterate_blocks(
        self, *lists: Sequence[Any], prefetch: bool = False
    ) -> Iterator[tuple[Any, ...]]:
        """Iterate over `zip(*lists)`, with each item's arrays accessible until the next item.

        `prefetch` says that most of each item will be read. Unsupported on a cluster.
        """
        return zip(*lists, strict=True)

    def collect[Value](self, function: Callable[..., Value], *lists: Sequence[Any]) -> list[Value]:
        """Apply `function` to each block's items in `lists`. Its results must be small."""
        return list(starmap(function, self.iterate_blocks(*lists)))

    def map[Value](self, function: Callable[..., Value], *lists: Sequence[Any]) -> list[Value]:
        """Apply `function` like `collect`, but store the resulting arrays with their block.

        This includes arrays inside tuples.
        """
        return self.collect(function, *lists)

    def accumulate(
        self,
        thread_pool: ThreadPool,
        task: Callable[..., Any],
        shape: tuple[int, ...],
        parts: Sequence[tuple[Any, ...]],
        row_cost: float,
    ) -> tuple[float, Floats]:
        """Call `task(*part, start, stop, sums)` over the rows of each part, and sum the results.

        A part ends with a block and its row indices. Each thread has its own `sums` of `shape`.
        Return the sum of the return values and the sum of these arrays.
        """
        row_counts = [len(part[-1]) or part[-2].size for part in parts]
        if self.is_in_memory and len(parts) == 1 and row_counts[0] * row_cost < MIN_THREAD_COST:
            sums = np.zeros(shape)
            return task(*parts[0], 0, row_counts[0], sums) or 0.0, sums
        size = math.prod(shape)
        total_cost = sum(row_counts) * row_cost
        thread_count = max(
            min(2, thread_pool.choose_thread_count(total_cost, overhead=size)),
            thread_pool.choose_thread_count(total_cost, overhead=_MIN_WORK_PER_SUM * size),
        )
        thread_sums = [
            np.zeros(size + _PADDING_FLOATS)[:size].reshape(shape) for _ in range(thread_count)
        ]

        def run_task(part: tuple[Any, ...], thread_index: int, start: int, stop: int) -> float:
            return task(*part, start, stop, thread_sums[thread_index]) or 0.0

        value_sum = 0.0
        for part, row_count in self.iterate_blocks(parts, row_counts, prefetch=size > 0):
            cost = row_count * row_cost
            part_thread_count = min(thread_count, thread_pool.choose_thread_count(cost))
            value_sum += sum(
                thread_pool.parallel_for(
                    partial(run_task, part), row_count, cost, part_thread_count
                )
            )
        for sums in thread_sums[1:]:
            thread_sums[0] += sums
        return value_sum, thread_sums[0]

    def iterate_buffers(
        self, blocks: list[Block], order: Order, epoch: int
    ) -> Iterator[tuple[Block, RowIndices]]:
        """Yield an epoch as in-memory blocks with their row order. Writes to `records` persist."""
        for index in order.generate_block_order(len(blocks), epoch):
            yield blocks[index], order.generate_indices(blocks[index].size, epoch, index)


MEMORY_STORAGE = Storage()


class Dataset(NamedTuple):
    """A substitute for X and y: validated, non-empty blocks with their raw labels and weights."""

    storage: Storage
    blocks: list[Block]
    columns: int
