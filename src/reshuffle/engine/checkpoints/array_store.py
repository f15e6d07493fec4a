"""Arrays as `.npy` members of a ZIP archive. Views of one buffer still share it when read."""

import shutil
import zipfile
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array, get_base_array
from reshuffle.storage.disk import DiskStorage, is_mapped, iterate_chunks, map_file

_DTYPE_KINDS = "biufcmMSU"  # those with no pointers and no fields


def check_dtype(description: Any) -> np.dtype[Any]:
    dtype = np.dtype(description)
    if dtype.kind not in _DTYPE_KINDS:
        raise TypeError(f"a snapshot cannot store arrays of dtype {dtype}")
    return dtype


class ArrayWriter:
    """Stores each memory buffer once, as an array of bytes."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[int, Array]] = {}

    def add_array(self, array: Array) -> dict[str, Any]:
        """Return the JSON description of `array` as a view of a buffer."""
        buffer = get_base_array(array)
        if buffer.size and not np.may_share_memory(buffer, buffer.ravel("K")):
            raise TypeError("a snapshot cannot store a view of a non-contiguous buffer")
        buffer_index, _ = self._buffers.setdefault(id(buffer), (len(self._buffers), buffer))
        return {
            "buffer": buffer_index,
            "on_disk": is_mapped(buffer),
            "dtype": check_dtype(array.dtype).str,
            "shape": array.shape,
            "strides": array.strides,
            "offset": array.ctypes.data - buffer.ctypes.data if array.size else 0,
            "writeable": array.flags.writeable,
        }

    def write_buffers(self, archive: zipfile.ZipFile) -> None:
        for buffer_index, buffer in self._buffers.values():
            header = {"descr": "|u1", "fortran_order": False, "shape": (buffer.nbytes,)}
            with archive.open(f"arrays/{buffer_index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(iterate_chunks(buffer.ravel("K")))


class ArrayReader:
    """With `disk`, buffers that were memory-mapped when written are memory-mapped again."""

    def __init__(self, archive: zipfile.ZipFile, disk: DiskStorage | None) -> None:
        self._archive, self._disk = archive, disk
        self._buffers: dict[int, Array] = {}

    def _read_buffer(self, buffer_index: int, on_disk: bool) -> Array:
        name = f"arrays/{buffer_index}.npy"
        with self._archive.open(name) as member:
            np.lib.format.read_magic(member)
            np.lib.format.read_array_header_1_0(member)
            if on_disk and self._disk:
                with self._disk.open_temporary_file() as file:
                    shutil.copyfileobj(member, file)
                    return map_file(file)
            buffer = np.empty(self._archive.getinfo(name).file_size - member.tell(), np.uint8)
            for chunk in iterate_chunks(buffer):
                member.readinto(chunk)  # type: ignore[attr-defined]
            return buffer

    def read_array(self, view: dict[str, Any]) -> Array:
        if (buffer_index := view["buffer"]) not in self._buffers:
            self._buffers[buffer_index] = self._read_buffer(buffer_index, view["on_disk"])
        dtype, buffer = check_dtype(view["dtype"]), self._buffers[buffer_index]
        array: Array = np.ndarray(view["shape"], dtype, buffer, view["offset"], view["strides"])
        array.flags.writeable = view["writeable"]
        return array
