"""Paths that name an open file descriptor, such as /dev/stdout and /dev/fd/3."""

import io
import os
import re
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")
_MAX_SYMLINKS = 40  # as in Linux


class Descriptor(NamedTuple):
    number: int
    is_own: bool
    """Whether it belongs to this process."""


def find_descriptor(path: str | os.PathLike[str]) -> Descriptor | None:
    """Return the descriptor that `path` names, or None.

    Symbolic links are resolved one at a time, because the last points to the descriptor's file.
    """
    link = Path(path)
    for _ in range(_MAX_SYMLINKS):
        link = link.parent.resolve() / link.name
        if match := _DESCRIPTOR_PATH.fullmatch(str(link)):
            is_own = not match["pid"] or match["pid"] == os.readlink("/proc/self")
            return Descriptor(int(match["number"]), is_own)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


class _Stream(io.FileIO):
    """A non-seekable file. `zipfile` would otherwise seek back, which append mode ignores."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> NoReturn:
        raise io.UnsupportedOperation("tell")


def open_descriptor(path: str | os.PathLike[str], descriptor: Descriptor) -> BinaryIO:
    """Open `descriptor` for writing after its existing output."""
    if not descriptor.is_own:
        return io.BufferedWriter(_Stream(path, "a"))
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    return io.BufferedWriter(_Stream(descriptor.number, "w", closefd=False))
