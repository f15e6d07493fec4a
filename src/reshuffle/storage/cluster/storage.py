"""Blocks on Dask workers, one per worker. The solver runs on the client and sums their results."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from reshuffle.runtime.arrays import Floats, map_leaves
from reshuffle.runtime.jit import compute_source_digest
from reshuffle.runtime.thread_pool import ThreadPool, get_thread_count
from reshuffle.storage.base import MEMORY_STORAGE, Storage, WorkerLostError
from reshuffle.storage.cluster import messages
from reshuffle.storage.cluster.actor import WorkerActor
from reshuffle.storage.cluster.connection import POLL_SECONDS
from reshuffle.storage.cluster.leases import hold_worker, release_worker
from reshuffle.storage.cluster.messages import RemoteArray


def _get_worker_index(items: tuple[Any, ...]) -> int:
    proxies: list[RemoteArray] = []
    map_leaves(proxies.append, items, RemoteArray)
    return proxies[0].worker_index


def _accumulate_on_worker(
    thread_pool: ThreadPool, task: Any, shape: Any, row_cost: float, part: Any
) -> Any:
    return MEMORY_STORAGE.accumulate(thread_pool, task, shape, [part], row_cost)


class ClusterStorage(Storage):
    """Blocks on workers. `assignments` maps each worker's address to its partitions or paths."""

    description, is_in_memory, is_distributed = "on a cluster", False, True

    def __init__(
        self, client: Client, assignments: dict[str, list[Any]], n_jobs: int | None
    ) -> None:
        self.client, self.addresses = client, list(assignments)
        self.round_count = self.transferred_bytes = 0
        """The round trips to the workers so far, and their bytes in both directions."""
        self.released_keys: list[list[int]] = [[] for _ in assignments]
        thread_counts = client.nthreads()
        if not assignments.keys() <= thread_counts.keys():
            raise WorkerLostError
        get_thread_count(n_jobs)  # validates n_jobs on the client
        self.leases = {
            address: client.submit(hold_worker, workers=[address], pure=False)
            for address in assignments
        }
        self.actor_futures = []
        for address, partitions in assignments.items():
            thread_count = thread_counts[address] if n_jobs is None else n_jobs
            actor_options = {"workers": [address], "actor": True, "pure": False}
            self.actor_futures.append(
                client.submit(
                    WorkerActor, compute_source_digest(), thread_count, partitions, **actor_options
                )
            )
        self.actors: list[Any] = []

    def __enter__(self) -> ClusterStorage:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.actors.clear()
        # A call to a lost worker would block until the connection timeout.
        if error_type is not WorkerLostError:
            keys = {address: lease.key for address, lease in self.leases.items()}
            self.client.run(release_worker, keys, workers=self.addresses, on_error="ignore")
        self.client.cancel([*self.actor_futures, *self.leases.values()])

    def _check_workers(self) -> None:
        if not set(self.addresses) <= self.client.nthreads().keys():
            raise WorkerLostError

    def _wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`, polling: Dask waits indefinitely for a lost worker."""
        while True:
            try:
                return future.result(timeout=POLL_SECONDS)
            except Exception as error:
                self._check_workers()
                # `distributed.utils.sync` raises the second if its wait is cancelled under load.
                if not isinstance(error, TimeoutError | UnboundLocalError):
                    raise
                if future.done():  # the TimeoutError may be the task's own
                    return future.result()

    def _create_proxy(
        self, worker_index: int, key: int, shape: tuple[int, ...], start: int
    ) -> RemoteArray:
        proxy = RemoteArray(key, shape, start)
        proxy.worker_index = worker_index
        weakref.finalize(proxy, self.released_keys[worker_index].append, key)
        return proxy

    def _exchange_messages(self, calls: dict[int, Any]) -> dict[int, list[Any]]:
        """Run one round trip, sending every worker its message before waiting for a response."""
        self.actors = self.actors or [
            self._wait_for_result(future) for future in self.actor_futures
        ]
        self.round_count += 1
        outgoing = {
            worker_index: messages.encode_message(call) for worker_index, call in calls.items()
        }
        try:
            futures = {}
            for worker_index, message in outgoing.items():
                released_keys = [
                    self.released_keys[worker_index].pop()
                    for _ in range(len(self.released_keys[worker_index]))
                ]
                futures[worker_index] = self.actors[worker_index].run_call(message, released_keys)
            incoming = {
                worker_index: self._wait_for_result(future)
                for worker_index, future in futures.items()
            }
        except (OSError, RuntimeError, KeyError) as error:
            raise WorkerLostError from error
        self.transferred_bytes += sum(map(len, [*outgoing.values(), *incoming.values()]))
        responses = {
            worker_index: messages.decode_response(
                message, partial(self._create_proxy, worker_index)
            )
            for worker_index, message in incoming.items()
        }
        for response in responses.values():
            if isinstance(response, Exception):
                raise response
        return responses

    def load[Value](self, function: Callable[[list[Any]], Value]) -> list[Value]:
        """Apply `function` to each worker's list of partitions, like `map`. Call it only once."""
        responses = self._exchange_messages(
            dict.fromkeys(range(len(self.addresses)), (function, None, True))
        )
        return [result for (result,) in responses.values()]

    def _apply_to_blocks(
        self, function: Any, lists: Sequence[Sequence[Any]], should_store: bool
    ) -> list[Any]:
        calls = list(zip(*lists, strict=True))
        workers = list(map(_get_worker_index, calls))
        calls_by_worker = defaultdict(list)
        for worker_index, items in zip(workers, calls, strict=True):
            calls_by_worker[worker_index].append(items)
        responses = self._exchange_messages(
            {
                worker_index: (function, items, should_store)
                for worker_index, items in calls_by_worker.items()
            }
        )
        return [responses[worker_index].pop(0) for worker_index in workers]

    def collect[Value](self, function: Callable[..., Value], *lists: Sequence[Any]) -> list[Value]:
        return self._apply_to_blocks(function, lists, should_store=False)

    def map[Value](self, function: Callable[..., Value], *lists: Sequence[Any]) -> list[Value]:
        return self._apply_to_blocks(function, lists, should_store=True)

    def accumulate(
        self,
        thread_pool: ThreadPool,
        task: Callable[..., Any],
        shape: tuple[int, ...],
        parts: Sequence[tuple[Any, ...]],
        row_cost: float,
    ) -> tuple[float, Floats]:
        value_sum, sums = 0.0, np.zeros(shape)
        accumulate_part = partial(_accumulate_on_worker, thread_pool, task, shape, row_cost)
        for value, worker_sums in self.collect(accumulate_part, parts):
            value_sum += value
            sums += worker_sums
        return value_sum, sums
