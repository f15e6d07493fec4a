"""Decorators that compile kernels with Numba on first use, and cache them on disk.

A loss or a row format is a NamedTuple with ordinary methods. A kernel calls them through
`generic` functions, which Numba resolves and inlines, so one kernel serves every combination.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import overload, register_jitable

from reshuffle.runtime.compilers import InlineCompiler, KernelCompiler
from reshuffle.runtime.executor import Executor
from reshuffle.runtime.kernel_cache import KernelCache

# Kernels allocate nothing, so they need no reference counts. Full fastmath would erase NaNs.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract", "reassoc"}}
_KERNEL = {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
_INLINED = {**_OPTIONS, "forceinline": True, "pipeline_class": InlineCompiler}


@functools.cache
def compute_source_digest() -> str:
    """Return a short hash of all of the package's source files."""
    digest = hashlib.sha256()
    for directory, subdirectories, names in os.walk(Path(__file__).parents[1]):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(directory, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()[:12]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and may return only scalars."""
    # Numba checks a cached kernel against its own file alone, not against what it inlines.
    function.__qualname__ += f"_{compute_source_digest()}"
    dispatcher = numba.njit(**_KERNEL)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher.compile = functools.partial(_compile_with_cache, dispatcher, dispatcher.compile)
    return cast(Function, dispatcher)


@functools.cache
def compile_uncached[Function: Callable[..., Any]](compiled: Function) -> Function:
    """Return a copy of a kernel without the disk cache, for arguments that contain user code."""
    if numba.config.DISABLE_JIT:
        return compiled
    dispatcher = numba.njit(**_KERNEL)(cast(Any, compiled).py_func)
    dispatcher.compile = functools.partial(_compile_without_notice, dispatcher.compile)
    return cast(Function, dispatcher)


def attach_type(value: Any, numba_type: Any = None) -> Any:
    """Record the Numba type of `value` on it, inferring it unless it is given, and return the type.

    Numba otherwise infers the type of a tuple that holds a function in Python, on every call.
    """
    value._numba_type_ = numba.typeof(value) if numba_type is None else numba_type
    return value._numba_type_


def _compile_with_cache(
    dispatcher: Any, compile_function: Callable[[Any], Any], signature: Any
) -> Any:
    """Open the cache on first use, since doing so for every kernel would slow the import."""
    if not isinstance(dispatcher._cache, KernelCache):
        with contextlib.suppress(RuntimeError):  # no cache directory is writable
            dispatcher._cache = KernelCache(dispatcher.py_func)
    return _compile_in_thread(compile_function, signature)


def _compile_without_notice(compile_function: Callable[[Any], Any], signature: Any) -> Any:
    """Compile without the notice, which says that later runs reuse the compiled code."""
    was_logged, _notice.is_logged = _notice.is_logged, True
    try:
        return _compile_in_thread(compile_function, signature)
    finally:
        _notice.is_logged = was_logged


def _compile_in_thread(compile_function: Callable[[Any], Any], signature: Any) -> Any:
    """Compile in a thread: inside LLVM, Ctrl-C would be delayed or discarded by a callback."""
    executor = Executor(1, "reshuffle-compile")
    was_collecting = gc.isenabled()
    gc.disable()  # the compiler's many small objects would trigger full collections
    try:
        return executor.submit(functools.partial(compile_function, signature)).result()
    finally:
        if was_collecting:
            gc.enable()
        executor.shut_down(wait=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a Python function callable from kernels, which inline it."""
    return cast(Function, register_jitable(**_INLINED)(function))


def inlined_in_order[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline like `inlined`, but without reassociation, where accuracy depends on the order."""
    return cast(Function, register_jitable(**{**_INLINED, "fastmath": {"contract"}})(function))


def generic[Function: Callable[..., Any]](function: Function) -> Function:
    """Dispatch calls in kernels to the method of the same name on the first argument's class."""

    @overload(function, jit_options=_INLINED, strict=False)
    @functools.wraps(function)
    def resolve_method(instance: Any, *_: Any) -> Any:
        return getattr(instance.instance_class, function.__name__)

    return function


class _CompileNotice(event.Listener):
    """Logs one message per process when compilation starts. A cache hit raises no such event."""

    is_logged = False

    def on_start(self, compile_event: Any) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__ or ""
        if not self.is_logged and module.startswith("reshuffle."):
            self.is_logged = True
            logging.getLogger("reshuffle").warning(
                "reshuffle is compiling its kernels for this kind of data; later runs reuse them."
            )

    def on_end(self, compile_event: Any) -> None:
        """Do nothing. Numba requires this hook."""


_notice = _CompileNotice()
event.register("numba:compile", _notice)
