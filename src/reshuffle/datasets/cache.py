"""A directory cache of shuffled blocks, used only if it and the data files are unchanged."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from reshuffle.engine.checkpoints.file_names import CACHE_BLOCKS, CACHE_INDEX, CACHE_LOCK
from reshuffle.engine.checkpoints.files import describe_release
from reshuffle.engine.checkpoints.locks import try_lock
from reshuffle.engine.checkpoints.snapshots import read_snapshot, write_snapshot
from reshuffle.io.source import Layout
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.atomic_write import remove_temporary_files, write_atomically
from reshuffle.storage.base import Dataset
from reshuffle.storage.disk import DiskStorage, iterate_chunks, map_arrays, map_file, write_arrays


def _compute_file_digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_checksum(buffer: Array) -> int:
    checksum = 0
    for chunk in iterate_chunks(buffer):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


class BlockCache:
    """`options` must hold everything besides the files that determines the blocks' content."""

    def __init__(
        self, directory: str | os.PathLike[str], paths: Sequence[Any], options: dict[str, Any]
    ) -> None:
        Path(directory).mkdir(0o700, parents=True, exist_ok=True)
        self.blocks_path = Path(directory, CACHE_BLOCKS)
        self.index_path = Path(directory, CACHE_INDEX)
        self.lock_path = Path(directory, CACHE_LOCK)
        self.key = json.dumps(
            [describe_release(), list(map(_compute_file_digest, paths)), options]
        ).encode()

    def load_dataset(self, budget: int) -> tuple[Dataset, Layout] | None:
        """Return the cached dataset and its layout, or None on a cache miss."""
        try:
            with zipfile.ZipFile(self.index_path) as archive, open(self.blocks_path, "rb") as file:
                if archive.read("key.json") != self.key:
                    return None
                stored_blocks, layout, checksum = read_snapshot(archive)
                buffer = map_file(file)
        except Exception:  # missing or corrupt in any way: the files are read again
            return None
        # The checksum also differs if another fit has just replaced the blocks.
        if _compute_checksum(buffer) != checksum:
            return None
        blocks = [map_arrays(buffer, block) for block in stored_blocks]
        return Dataset(DiskStorage(budget), blocks, layout.column_count), layout

    def store_dataset(self, dataset: Dataset, layout: Layout) -> None:
        """Store the blocks, unless another fit holds the lock: the directory holds one data set."""
        # Windows does not replace a file that another fit has mapped.
        with try_lock(self.lock_path) as is_acquired, suppress(PermissionError):
            if is_acquired:
                self._write_files(dataset, layout)

    def _write_files(self, dataset: Dataset, layout: Layout) -> None:
        remove_temporary_files(self.blocks_path)
        remove_temporary_files(self.index_path)
        with write_atomically(self.blocks_path) as file:
            stored_blocks = [
                write_arrays(file, block, include_mapped=True)
                for (block,) in dataset.storage.iterate_blocks(dataset.blocks)
            ]
        with open(self.blocks_path, "rb") as file:
            checksum = _compute_checksum(map_file(file))
        with write_atomically(self.index_path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("key.json", self.key)
            write_snapshot(archive, (stored_blocks, layout, checksum))
