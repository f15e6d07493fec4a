"""Mark a worker as busy for the duration of a fit.

Actor calls are not tasks. Without a running task, adaptive scaling retires the worker and the
scheduler's idle timeout shuts the cluster down.
"""

import asyncio
import threading
from typing import Any
from weakref import WeakValueDictionary

from distributed import get_worker, secede
from distributed.core import Status

_CANCELLATION_POLL_SECONDS, _RELEASE_POLL_SECONDS = 0.25, 0.001
_RUNNING_STATES = "executing", "long-running"
_release_events: WeakValueDictionary[Any, threading.Event] = WeakValueDictionary()
"""By task key, for the leases that run in this process."""


def hold_worker() -> None:
    """Run as a task outside the thread pool, until released or cancelled.

    The scheduler cancels it when its client disconnects.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    _release_events[task.key] = released = threading.Event()
    secede()
    while task.state in _RUNNING_STATES and worker.status != Status.closed:
        if released.wait(_CANCELLATION_POLL_SECONDS):
            return


async def release_worker(keys: dict[str, Any], dask_worker: Any) -> None:
    """End this worker's lease and wait for it: a worker that closes with a running task logs it."""
    key = keys[dask_worker.address]
    if released := _release_events.get(key):
        released.set()
        task = dask_worker.state.tasks[key]
        while task.state in _RUNNING_STATES:
            await asyncio.sleep(_RELEASE_POLL_SECONDS)
