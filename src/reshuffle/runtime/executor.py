"""A thread pool that still accepts tasks after the main thread has returned.

`ThreadPoolExecutor` stops at that point, before the interpreter waits for the other threads.
These workers are daemons that an `atexit` handler joins, which runs after that wait.
"""

import atexit
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any

type _Queue = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
"""None stops the workers."""

_worker_queues: weakref.WeakKeyDictionary[threading.Thread, _Queue] = weakref.WeakKeyDictionary()


def _run_task(future: Future[Any], task: Callable[[], Any]) -> None:
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)


def _run_worker(queue: _Queue, idle_count: threading.Semaphore, closed: threading.Event) -> None:
    while item := queue.get():
        if closed.is_set():
            item[0].cancel()
        else:
            _run_task(*item)
        del item  # frees the task's arrays while the worker is idle
        idle_count.release()
    queue.put(None)


@atexit.register
def _join_workers() -> None:
    """Join the workers: running native code can crash while its libraries are unloaded."""
    for thread, queue in list(_worker_queues.items()):
        queue.put(None)
        thread.join()


class Executor:
    """A pool that starts up to `max_workers` threads on demand."""

    def __init__(self, max_workers: int, name: str) -> None:
        self._max_workers, self._name = max_workers, name
        self._queue: _Queue = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle_count, self._closed = threading.Semaphore(0), threading.Event()
        self._lock = threading.Lock()
        weakref.finalize(self, self._queue.put, None).atexit = False

    def submit[Value](self, task: Callable[[], Value]) -> Future[Value]:
        future: Future[Value] = Future()
        with self._lock:
            if self._closed.is_set():
                raise CancelledError
            self._queue.put((future, task))
            has_idle_worker = self._idle_count.acquire(blocking=False)
            if not has_idle_worker and len(self._threads) < self._max_workers:
                arguments = self._queue, self._idle_count, self._closed
                thread = threading.Thread(None, _run_worker, self._name, arguments, daemon=True)
                thread.start()
                self._threads.append(thread)
                _worker_queues[thread] = self._queue
        return future

    def shut_down(self, wait: bool) -> None:
        """Cancel the pending tasks. With `wait`, block until the running ones have finished."""
        with self._lock:
            self._closed.set()
            self._queue.put(None)
        if wait:
            for thread in self._threads:
                thread.join()
