"""Connect to a Dask cluster, and retry after the loss of a worker."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, LocalCluster, get_client, wait

from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import get_thread_count
from reshuffle.storage.base import WorkerLostError

_MAX_ATTEMPTS = 10  # repeated losses usually mean that the workers run out of memory
_WORKER_TIMEOUT_SECONDS = 120
POLL_SECONDS = 0.25


def find_client() -> Client | None:
    """Return the current client, if there is one."""
    try:
        return get_client()
    except ValueError:
        return None


@contextmanager
def connect_client(address: str | None = None) -> Iterator[Client]:
    """Yield a client for `address`, else the current client, else one for an in-process cluster."""
    if address is not None:
        with Client(address) as client:
            yield client
        return
    if current_client := find_client():
        yield current_client
        return
    # Kernels release the GIL, and unlike processes, threads need no `__main__` guard.
    in_process = {"processes": False, "n_workers": 1, "threads_per_worker": get_thread_count(None)}
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**in_process, **loopback) as cluster, Client(cluster) as client:
        yield client


def get_workers(client: Client) -> list[str]:
    """Return the sorted addresses of the workers, waiting until there is at least one."""
    while not (workers := client.nthreads()):
        # An adaptive cluster starts a worker only for a pending task.
        probe = client.submit(int, pure=False)
        try:
            client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
        finally:
            probe.release()
    return sorted(workers)


def wait_for_tasks(client: Client, futures: list[Any]) -> None:
    """Wait until all tasks have finished, or raise the exception of one that failed."""
    while unfinished := [future for future in futures if future.status != "finished"]:
        for future in unfinished:
            if future.status in ("error", "cancelled"):
                future.result()
        try:
            wait(unfinished[-1:], POLL_SECONDS)
        except TimeoutError:
            get_workers(client)  # raises if every worker is gone and none starts


def _get_data_loss_events(client: Client) -> set[tuple[float, str]]:
    return {
        (timestamp, event["worker"])
        for timestamp, event in client.get_events("all")
        if event.get("lost-computed-tasks")
    }


@contextmanager
def evaluate_once(client: Client) -> Iterator[None]:
    """Raise `WorkerLostError` if task results were lost with a worker while the body ran.

    Dask recomputes only the lost results, so the outputs would mix two evaluations of the graph.
    """
    earlier_events = _get_data_loss_events(client)

    def check_data_loss() -> None:
        if _get_data_loss_events(client) - earlier_events:
            raise WorkerLostError

    try:
        yield
    except ValueError:  # partitions from two evaluations can differ in their row counts
        check_data_loss()
        raise
    check_data_loss()


def retry_on_worker_loss[Value](attempt: Callable[[Floats | None], Value]) -> Value:
    """Call `attempt(point)`, and retry from the last iterate if it raises `WorkerLostError`."""
    point = None
    for _ in range(_MAX_ATTEMPTS):
        try:
            return attempt(point)
        except WorkerLostError as error:
            point, cause = point if error.point is None else error.point, error.__cause__
            logging.getLogger("reshuffle").warning("A worker was lost: reloading the rows.")
    raise ConnectionError(
        f"Workers were lost {_MAX_ATTEMPTS} times. Each needs memory for two copies of its rows."
    ) from cause


def run_on_workers[Value](
    client: Client, attempt: Callable[[list[str], Floats | None], Value]
) -> Value:
    """Call `attempt(workers, point)`, which loads the rows and fits from `point` if it is given.

    After a worker loss, all per-row state is discarded and the next attempt rebuilds it.
    """
    return retry_on_worker_loss(lambda point: attempt(get_workers(client), point))
