"""Limit BLAS to one thread during a fit.

A fit runs its own `n_jobs` threads. BLAS threads would busy-wait in competition with them, exceed
the user's limit, and make the rounding depend on the environment.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before threadpoolctl scans for libraries)
from threadpoolctl import ThreadpoolController

_get_controller = functools.cache(lambda: ThreadpoolController().select(user_api="blas"))
_limit_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Set the process-wide BLAS thread count to 1, and restore it on exit.

    A nested or concurrent call does nothing: it would record 1 as the count to restore.
    """
    if not _limit_lock.acquire(blocking=False):
        yield
        return
    # `ThreadpoolController.limit` also queries library versions, which slows small fits.
    original_counts = []
    try:
        for library in _get_controller().lib_controllers:
            original_counts.append((library, library.get_num_threads()))
            library.set_num_threads(1)
        yield
    finally:
        for library, thread_count in original_counts:
            library.set_num_threads(thread_count)
        _limit_lock.release()
