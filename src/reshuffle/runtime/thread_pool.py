"""Deterministic parallel loops: results depend on the thread count, never on thread timing."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

from reshuffle.runtime.cpu_count import count_usable_cores, get_thread_limit
from reshuffle.runtime.executor import Executor

# The unit of cost is one stored entry of a sparse matrix, about a nanosecond.
MIN_THREAD_COST = 300_000  # below this, waking a thread costs more than it saves
MAX_CALL_COST = 20_000_000  # Ctrl-C is handled only between kernel calls


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None is this process's thread limit, -1 all cores, -2 all but one."""
    if n_jobs is None:
        core_count = count_usable_cores()
        return min(core_count, get_thread_limit() or core_count)
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, count_usable_cores() + 1 + int(n_jobs))


def split_range(start: int, stop: int, part_count: int) -> Iterator[tuple[int, int]]:
    """Yield the bounds of `part_count` nearly equal parts of `range(start, stop)`."""
    for index in range(part_count):
        yield (
            start + (stop - start) * index // part_count,
            start + (stop - start) * (index + 1) // part_count,
        )


def split_into_calls(count: int, cost: float, start: int = 0) -> Iterator[tuple[int, int]]:
    """Split `count` items of total `cost` into ranges that each cost at most `MAX_CALL_COST`."""
    return split_range(start, start + count, 1 + int(cost // MAX_CALL_COST))


class ThreadPool:
    """The threads of one job. The caller is thread 0; the others start on demand."""

    def __init__(self, n_jobs: int | None = None) -> None:
        if n_jobs is not None:
            self.size = get_thread_count(n_jobs)
        self._executor: Executor | None = None
        self._closed: list[bool] = []

    @cached_property
    def size(self) -> int:
        """The thread count. Small jobs never read it, which saves the system calls."""
        return get_thread_count(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._closed.append(True)
        if self._executor:
            self._executor.shut_down(wait=error_type is None)

    def create_serial_pool(self) -> ThreadPool:
        """Return a single-threaded pool for a task of this pool. It is closed with this pool."""
        thread_pool = ThreadPool(1)
        thread_pool._closed = self._closed
        return thread_pool

    def choose_thread_count(self, cost: float, overhead: float = 0) -> int:
        """Return how many threads `cost` justifies, if each thread adds a cost of `overhead`."""
        justified_count = int(cost // (MIN_THREAD_COST + overhead))
        return min(self.size, justified_count) if justified_count > 1 else 1

    def _submit[Item, Value](self, task: Callable[[Item], Value], item: Item) -> Future[Value]:
        self._executor = self._executor or Executor(self.size, "reshuffle")
        # The caller's context holds NumPy's handling of floating-point errors.
        return self._executor.submit(partial(contextvars.copy_context().run, task, item))

    def run_per_thread[Value](self, task: Callable[[int], Value], thread_count: int) -> list[Value]:
        """Run `task(thread_index)` concurrently for each index in `range(thread_count)`."""
        futures = [self._submit(task, thread_index) for thread_index in range(1, thread_count)]
        return [task(0), *(future.result() for future in futures)]

    def parallel_for[Value](
        self,
        task: Callable[[int, int, int], Value],
        count: int,
        cost: float,
        thread_count: int | None = None,
    ) -> list[Value]:
        """Call `task(thread_index, start, stop)` on ranges that partition `range(count)`.

        `cost` is the total for all items. The results are returned in range order.
        """
        thread_count = thread_count or self.choose_thread_count(cost)
        if thread_count == 1 and cost < MAX_CALL_COST and not self._closed:
            return [task(0, 0, count)]
        thread_ranges = list(split_range(0, count, thread_count))

        def run_thread(thread_index: int) -> list[Value]:
            start, stop = thread_ranges[thread_index]
            calls = split_into_calls(stop - start, cost / len(thread_ranges), start)
            values = [task(thread_index, *bounds) for bounds in calls if not self._closed]
            if self._closed:
                raise CancelledError
            return values

        return [
            value for values in self.run_per_thread(run_thread, thread_count) for value in values
        ]

    def starmap[Value](
        self, task: Callable[..., Value], arguments: Sequence[tuple[Any, ...]], cost: float
    ) -> list[Value]:
        """Return `task(*row)` for each row of `arguments`, independently of the thread count."""
        results = self.parallel_for(
            lambda _, start, stop: [task(*row) for row in arguments[start:stop]],
            len(arguments),
            cost,
        )
        return [value for values in results for value in values]

    def map_ordered[Item, Value](
        self, task: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[Value]:
        """Yield `map(task, items)` in order, computing up to `2 * size` results in advance."""
        if self.size == 1:
            yield from map(task, items)
            return
        pending: deque[Future[Value]] = deque()
        for item in items:
            pending.append(self._submit(task, item))
            if len(pending) > 2 * self.size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
