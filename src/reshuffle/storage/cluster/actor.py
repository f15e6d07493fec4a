"""The Dask actor that holds a fit's arrays on one worker, and runs the client's calls on them."""

from itertools import count
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array, map_leaves
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.jit import compute_source_digest
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.cluster import messages


class WorkerActor:
    def __init__(self, source_digest: str, n_jobs: int, partitions: list[Any]) -> None:
        if source_digest != compute_source_digest():
            raise ValueError(
                f"A worker's reshuffle has source digest {compute_source_digest()}, but the "
                f"client's has {source_digest}. Install the same release on both."
            )
        self.thread_pool, self.partitions = ThreadPool(n_jobs), partitions
        self.arrays: dict[int, Array] = {}
        self.keys = count()

    def _store_array(self, array: Array) -> Any:
        if not array.size:
            return array
        self.arrays[key := next(self.keys)] = array
        return messages.RemoteArray(key, array.shape)

    def run_call(self, message: bytes, released_keys: list[int]) -> bytes:
        """Delete the arrays with `released_keys`, and run the encoded call.

        An exception is returned as the response, so any other failure means the worker is lost.
        """
        try:
            function, calls, should_store = messages.decode_call(
                message, self.arrays, self.thread_pool
            )
            for key in released_keys:
                del self.arrays[key]
            with limit_blas_threads(), np.errstate(all="ignore"):
                if calls is None:
                    results = [function(vars(self).pop("partitions"))]
                else:
                    results = [function(*items) for items in calls]
            return messages.encode_message(
                [
                    map_leaves(self._store_array, result, np.ndarray) if should_store else result
                    for result in results
                ]
            )
        except Exception as error:
            return messages.encode_message(error)
