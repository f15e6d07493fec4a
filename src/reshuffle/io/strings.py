"""An array of strings in two NumPy buffers, as kernels and Arrow read it."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array


class StringArray(NamedTuple):
    """UTF-8 strings: string i is `data[bounds[i] : bounds[i + 1]]`."""

    data: Array
    bounds: Array

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> StringArray:
        encoded = [string.encode() for string in strings]
        data = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls(data, np.cumsum([0, *map(len, encoded)], dtype=np.int64))

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    @property
    def is_valid(self) -> bool:
        """Whether the arrays are as a model file stores them, with `bounds` spanning `data`."""
        data, bounds = self
        return bool(
            (data.dtype.str, data.ndim, bounds.dtype.str, bounds.ndim) == ("|u1", 1, "<i8", 1)
            and (bounds[0], bounds[-1]) == (0, len(data))
            and (bounds[1:] >= bounds[:-1]).all()
        )

    def slice_rows(self, start: int, stop: int) -> StringArray:
        return StringArray(self.data, self.bounds[start : stop + 1])

    def decode_rows(self, indices: Array, max_length: int | None = None) -> list[str]:
        """Return a few of the strings, each cut to `max_length` characters."""
        data, starts, stops = self.data.data, self.bounds[indices], self.bounds[indices + 1]
        return [
            str(data[start:stop], "utf-8")[:max_length]
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
        ]

    def tolist(self) -> list[str]:
        data = self.data[self.bounds[0] : self.bounds[-1]].tobytes()
        ranges = pairwise((self.bounds - self.bounds[0]).tolist())
        if data.isascii():  # one byte is one character
            text = data.decode()
            return [text[start:stop] for start, stop in ranges]
        return [data[start:stop].decode() for start, stop in ranges]
