"""An exclusive lock between threads and processes, released even if its holder is killed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def try_lock(path: Path, blocking: bool = False) -> Iterator[bool]:
    """Yield whether the lock was acquired. With `blocking`, wait until it is."""
    import filelock

    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, blocking=blocking))
            is_acquired = True
        except filelock.Timeout:
            is_acquired = False
        yield is_acquired
