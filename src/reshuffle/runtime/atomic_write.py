"""Atomic file writes: write a temporary file, then rename it over the target."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from reshuffle.runtime.descriptors import find_descriptor, open_descriptor


def _get_temporary_prefix(target: Path) -> str:
    """Use a checksum of the name, which may already have the maximum length."""
    return f".reshuffle-{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_temporary_files(path: Path) -> None:
    """Remove temporary files of `path` left by a killed process. No other writer may be active."""
    target = path.resolve()
    for temporary_path in target.parent.glob(f"{_get_temporary_prefix(target)}*.tmp"):
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _write_and_rename(target: Path) -> Iterator[BinaryIO]:
    temporary_path = target.with_name(f"{_get_temporary_prefix(target)}{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except OSError as error:
        if error.filename == str(temporary_path):
            raise OSError(error.errno, error.strerror) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _open_output(path: Path) -> AbstractContextManager[BinaryIO]:
    if descriptor := find_descriptor(path):
        return open_descriptor(path, descriptor)
    if path.exists() and not path.is_file():
        return open(path, "wb")
    return _write_and_rename(path.resolve())


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception.

    A pipe, a device or an open descriptor is written to directly, and never replaced.
    """
    try:
        with _open_output(Path(path)) as file:
            yield file
    except OSError as error:
        if error.errno and error.filename is None:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
