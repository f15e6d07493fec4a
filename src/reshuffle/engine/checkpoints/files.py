"""The checkpoint file: a header and a point that every release reads, and a state snapshot."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np

from reshuffle.engine.archive import read_array, write_array
from reshuffle.engine.checkpoints.file_names import (
    CHECKPOINT_LOCK,
    CHECKPOINT_PATTERN,
    format_checkpoint_name,
)
from reshuffle.engine.checkpoints.header import (
    CHECKPOINT_FORMAT,
    Header,
    decode_header,
    encode_header,
)
from reshuffle.engine.checkpoints.locks import try_lock
from reshuffle.engine.checkpoints.snapshots import read_snapshot, write_snapshot
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.atomic_write import remove_temporary_files
from reshuffle.runtime.jit import compute_source_digest

_POINT_MEMBER = "x"


def describe_release() -> list[str]:
    """Return the versions that must match for a snapshot to be read."""
    return [compute_source_digest(), np.__version__, numba.__version__]


def _read_header(path: Path) -> Header:
    with CHECKPOINT_FORMAT.open_archive(path) as (document, _):
        return decode_header(document)


class Checkpoint:
    """One fit's file. `header` is None if it does not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = _read_header(path) if path.exists() else None

    def read_point(self) -> Floats:
        with CHECKPOINT_FORMAT.open_archive(self.path) as (_, archive):
            return read_array(archive, _POINT_MEMBER)

    def read_state(self, shared_objects: Sequence[Any]) -> Any:
        with CHECKPOINT_FORMAT.open_archive(self.path) as (_, archive):
            return read_snapshot(archive, shared_objects)

    def write_file(
        self, header: Header, x: Floats, state: Any, shared_objects: Sequence[Any]
    ) -> None:
        """Replace the file atomically. Store `state` only if `header.release` is not empty."""
        with CHECKPOINT_FORMAT.create_archive(self.path, encode_header(header)) as archive:
            write_array(archive, _POINT_MEMBER, x)
            if header.release:
                write_snapshot(archive, state, shared_objects)


def _get_fit_key(settings: dict[str, Any]) -> str:
    """Return the key that distinguishes the fits of a path or a cross-validation."""
    return json.dumps([settings["data"], settings.get("penalty")])


class CheckpointDirectory:
    """A job's checkpoints: one file for each of its fits, numbered in order of first start."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        first_header = Checkpoint(self.path / format_checkpoint_name(1)).header
        self.resources: dict[str, Any] = first_header.resources if first_header else {}
        """The `threads` and the `memory` of the first fit in this directory; empty if none."""
        self.first_settings: dict[str, Any] = first_header.settings if first_header else {}
        self._claimed_numbers: set[int] = set()
        self._fit_keys: dict[int, str] = {}

    @property
    def fit_count(self) -> int:
        """The number of fits that this job has started."""
        return len(self._claimed_numbers)

    def _find_fit_number(self, settings: dict[str, Any]) -> int:
        """Return the number of the file for the fit with `settings`.

        File 1 identifies the job. Later files are matched by key, since other limits can change
        the sequence of fits.
        """
        if not self._claimed_numbers:
            return 1
        matches = map(CHECKPOINT_PATTERN.fullmatch, os.listdir(self.path))
        numbers = {int(match[1]) for match in matches if match}
        for number in sorted(numbers - self._claimed_numbers):
            if number not in self._fit_keys:
                header = _read_header(self.path / format_checkpoint_name(number))
                self._fit_keys[number] = _get_fit_key(header.settings)
            if self._fit_keys[number] == _get_fit_key(settings):
                return number
        return max(numbers | self._claimed_numbers) + 1

    @contextmanager
    def open_next_checkpoint(self, settings: dict[str, Any]) -> Iterator[Checkpoint]:
        """Yield the checkpoint of the job's next fit. Lock the directory until the block ends."""
        # Only a new job fails on a held lock, so it cannot abort a job that is between two fits.
        with try_lock(self.path / CHECKPOINT_LOCK, blocking=self.fit_count > 0) as is_acquired:
            if not is_acquired:
                raise ValueError(
                    f"The checkpoint directory {self.path} is in use by another fit. "
                    "Wait until that fit ends, or use another directory."
                )
            number = self._find_fit_number(settings)
            self._claimed_numbers.add(number)
            path = self.path / format_checkpoint_name(number)
            remove_temporary_files(path)
            yield Checkpoint(path)


def open_checkpoint_directory(
    checkpoint: str | os.PathLike[str] | CheckpointDirectory | None,
) -> CheckpointDirectory | None:
    return (
        checkpoint
        if checkpoint is None or isinstance(checkpoint, CheckpointDirectory)
        else CheckpointDirectory(checkpoint)
    )
