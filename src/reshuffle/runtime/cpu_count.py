"""The number of cores that this process may use, and the limit in `OMP_NUM_THREADS`."""

import functools
import os
import sys

from reshuffle.runtime.cgroups import read_cpu_quotas

_THREAD_VARIABLE = "OMP_NUM_THREADS"


@functools.cache
def _get_cpu_quotas() -> tuple[int, ...]:
    return tuple(read_cpu_quotas())


def count_usable_cores() -> int:
    """Return the smaller of the CPU affinity and the container's CPU quota."""
    return min((os.process_cpu_count() or 1, *_get_cpu_quotas()))


@functools.cache
def _is_in_initial_environment() -> bool:
    import psutil

    return _THREAD_VARIABLE in psutil.Process().environ()


def _is_set_by_dask(value: str) -> bool:
    """Return whether a Dask nanny in this process set the variable for its worker process.

    A nanny adds the missing variables of `pre-spawn-environ` to `os.environ`, which keeps insertion
    order. A value that the program set earlier therefore precedes the first of them.
    """
    if "distributed.nanny" not in sys.modules:
        return False
    if sys.modules["multiprocessing"].parent_process() or _is_in_initial_environment():
        return False
    configured = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
    defaults = {name: str(default) for name, default in configured.items() if default is not None}
    names = list(os.environ)
    if value != defaults.get(_THREAD_VARIABLE) or not defaults.keys() <= set(names):
        return False
    return names.index(next(iter(defaults))) <= names.index(_THREAD_VARIABLE)


def get_thread_limit() -> int | None:
    """Return the limit that the user set, or that joblib or Dask set for this worker."""
    value = os.environ.get(_THREAD_VARIABLE, "").partition(",")[0]  # a list has nested levels
    return int(value) if value.isdecimal() and not _is_set_by_dask(value) else None
