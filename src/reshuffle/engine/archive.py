"""The container of model files and checkpoints: a ZIP of a versioned JSON header and arrays."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.atomic_write import write_atomically


class ArchiveFormat(NamedTuple):
    name: str
    """The header's "format"."""
    version: int
    """The version that is written. Earlier versions are read too."""
    header_member: str
    display_name: str
    damage_message: str
    """A template with the fields `path` and `error`."""
    reraised_errors: tuple[type[Exception], ...] = ()
    """Exceptions that do not indicate a damaged file."""

    @contextmanager
    def create_archive(
        self, path: str | os.PathLike[str], header: dict[str, Any]
    ) -> Iterator[zipfile.ZipFile]:
        """Yield an archive that contains `header`. It replaces `path` when the block succeeds."""
        document = {"format": self.name, "version": self.version} | header
        text = json.dumps(document, default=self._convert_numpy_value)
        with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
            # ZipInfo's default date is fixed, so equal contents give equal bytes.
            archive.writestr(zipfile.ZipInfo(self.header_member), text)
            yield archive

    @contextmanager
    def open_archive(
        self, path: str | os.PathLike[str]
    ) -> Iterator[tuple[dict[str, Any], zipfile.ZipFile]]:
        """Yield the header and the archive. An exception in the block is reported as damage."""
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    header = json.loads(archive.read(self.header_member))
                    if header["format"] != self.name:
                        raise ValueError(f"its format is {header['format']!r}")
                    if header["version"] <= self.version:
                        yield header, archive
                        return
            except Exception as error:  # damage can raise any exception of zipfile, json or NumPy
                concerns_other_file = isinstance(error, OSError) and error.filename
                if concerns_other_file or isinstance(error, self.reraised_errors):
                    raise
                message = self.damage_message.format(path=os.fspath(path), error=error)
                raise ValueError(message) from error
        raise ValueError(
            f"{os.fspath(path)} has {self.display_name} format {header['version']}, and this "
            f"release reads up to {self.version}: upgrade reshuffle."
        )

    def _convert_numpy_value(self, value: object) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(
            f"A {self.display_name} file stores only numbers and text, so it cannot store "
            f"{value!r}."
        )


def write_array(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    return np.load(archive.open(f"{name}.npy"), allow_pickle=False)
