"""Expand paths, glob patterns and directories into data files."""

import errno
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Partition = dict[str, str | None]
"""The values of Hive-style partition columns: `key=value` in a directory's name."""
STDIN = Path("-")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _match_patterns(paths: Paths) -> Iterator[Path]:
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path == STDIN or path.exists():
            yield path
        elif matches := sorted(glob.glob(os.path.expanduser(path), recursive=True)):
            yield from map(Path, matches)
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def _walk_directory(directory: Path, partition: Partition) -> Iterator[tuple[Path, Partition]]:
    if (directory / "_delta_log").exists():
        raise ValueError(f"{directory} is a Delta table, which keeps deleted rows: export it.")
    for path in sorted(directory.iterdir()):
        key, is_partition, value = path.name.partition("=")
        if path.name.startswith((".", "_")) and not (is_partition and path.is_dir()):
            continue  # markers and checksums, such as _SUCCESS
        if path.is_dir():
            column = {unquote(key): None if value == _NULL_PARTITION else unquote(value)}
            yield from _walk_directory(path, partition | column if is_partition else partition)
        elif path.stat().st_size:
            yield path, partition


def list_files(paths: Paths) -> list[tuple[Path, Partition]]:
    """Return each file with its partition, in sorted order within a pattern or directory.

    A path that exists is never treated as a pattern.
    """
    files: list[tuple[Path, Partition]] = []
    for path in _match_patterns(paths):
        contents = list(_walk_directory(path, {})) if path.is_dir() else [(path, {})]
        if not contents:
            raise ValueError(f"The directory {path} has no data files.")
        files += contents
    if not files:
        raise ValueError("No data files were given.")
    return files


def expand_paths(paths: Paths) -> list[Path]:
    return [path for path, _ in list_files(paths)]
