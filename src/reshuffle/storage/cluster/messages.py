"""Serialisation of calls and responses between the client and a worker.

Arrays that stay on a worker, thread pools and kernels are pickled by reference.
"""

import importlib
import io
import math
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np
from numba.core.dispatcher import Dispatcher

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.thread_pool import ThreadPool


class RemoteArray:
    """A proxy for an array on a worker. The client knows only its shape."""

    def __init__(self, key: int, shape: tuple[int, ...], start: int = 0) -> None:
        self.key, self.shape, self.start = key, shape, start
        self.size, self.ndim = math.prod(shape), len(shape)
        self.worker_index = -1
        self.base: RemoteArray | None = None
        """The proxy that this is a slice of. The worker frees the array with the last proxy."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> RemoteArray:
        start, stop, _ = rows.indices(len(self))
        view = RemoteArray(self.key, (stop - start, *self.shape[1:]), self.start + start)
        view.worker_index, view.base = self.worker_index, self
        return view


class _MessagePickler(cloudpickle.Pickler):
    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, RemoteArray):
            return "remote", item.key, item.shape, item.start
        if isinstance(item, ThreadPool):
            return ("thread_pool",)
        if isinstance(item, Dispatcher):  # a pickled kernel would lose its disk cache
            return "kernel", item.py_func.__module__, item.py_func.__name__
        if isinstance(item, np.ndarray) and not item.size:
            return "empty", item.shape, item.dtype.str, item.flags.writeable
        return None


class _MessageUnpickler(pickle.Unpickler):
    def __init__(
        self, message: bytes, resolve_array: Callable[..., Any], thread_pool: ThreadPool | None
    ) -> None:
        super().__init__(io.BytesIO(message))
        self.resolve_array, self.thread_pool = resolve_array, thread_pool

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case "remote", *location:
                return self.resolve_array(*location)
            case "kernel", module, name:
                return getattr(importlib.import_module(module), name)
            case "empty", shape, dtype, writeable:
                array = np.empty(shape, dtype)
                array.flags.writeable = writeable
                return array
        return self.thread_pool


def encode_message(item: Any) -> bytes:
    _MessagePickler(message := io.BytesIO(), protocol=5).dump(item)
    return message.getvalue()


def decode_call(message: bytes, arrays: Mapping[int, Array], thread_pool: ThreadPool) -> Any:
    """Decode on a worker: resolve proxies in `arrays`, and any pool to `thread_pool`."""

    def get_array(key: int, shape: tuple[int, ...], start: int) -> Array:
        return arrays[key][start : start + shape[0]]

    return _MessageUnpickler(message, get_array, thread_pool).load()


def decode_response(message: bytes, create_proxy: Callable[..., RemoteArray]) -> Any:
    """Decode on the client, calling `create_proxy(key, shape, start)` for each remote array."""
    return _MessageUnpickler(message, create_proxy, None).load()
