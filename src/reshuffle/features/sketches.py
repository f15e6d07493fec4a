"""Samples of a column's distinct values that depend on neither the batches nor their order.

Each keeps the values with the smallest hashes, which also estimate the number of distinct values:
Bar-Yossef, Jayram, Kumar, Sivakumar and Trevisan (2002), "Counting distinct elements in a data
stream".
"""

import numpy as np

from reshuffle.io.strings import StringArray
from reshuffle.io.vocabulary import compute_key, mix_bits
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.jit import kernel

_HASH_COUNT = 4096  # the standard error of the distinct count is 1 / sqrt of this
_SAMPLE_SIZE = 256
_MAX_SAMPLE_LENGTH = 200  # of a string: bounds the time of regular expressions
_MAX_HASH = np.uint64(2**64 - 1)
_CACHE_SIZE = 1024
_SLICE_SIZE = 2**15  # once the sketch is full, few strings of a slice need to be sorted


@kernel
def _find_small_hashes(
    data: Array, bounds: Array, known: Array, cache: Array, hashes: Array, indices: Array
) -> int:
    """List the non-empty strings whose hashes would enter `known`. `cache` skips most repeats."""
    count, max_hash = 0, known[-1] if len(known) == _HASH_COUNT else _MAX_HASH
    for i in range(len(hashes)):
        start, stop = np.uint64(bounds[i]), np.uint64(bounds[i + 1])
        value = mix_bits(mix_bits(compute_key(data, start, stop)))
        slot = value >> np.uint64(32) & np.uint64(_CACHE_SIZE - 1)
        if start < stop and value <= max_hash and cache[slot] != value:
            cache[slot], position = value, np.searchsorted(known, value)
            if position == len(known) or known[position] != value:
                hashes[count], indices[count] = value, i
                count += 1
    return count


class StringSketch:
    def __init__(self) -> None:
        self.value_count = 0
        """The number of rows that are not empty."""
        self.hashes: Array = np.empty(0, np.uint64)
        self.strings: dict[int, str] = {}

    def add_strings(self, strings: StringArray, value_count: int) -> None:
        """`strings` are the values of `value_count` rows, and may include the empty one."""
        self.value_count += value_count
        for start in range(0, strings.size, _SLICE_SIZE):
            self._add_slice(strings.slice_rows(start, start + _SLICE_SIZE))

    def _add_slice(self, strings: StringArray) -> None:
        hashes, indices = np.empty(strings.size, np.uint64), np.empty(strings.size, np.int64)
        data, bounds = make_readonly(strings.data), strings.bounds.astype(np.int64)
        cache = np.zeros(_CACHE_SIZE, np.uint64)
        if count := _find_small_hashes(data, bounds, self.hashes, cache, hashes, indices):
            hashes, positions = np.unique(hashes[:count], return_index=True)
            self._insert_hashes(hashes)
            if sample_size := hashes.searchsorted(self.hashes[:_SAMPLE_SIZE][-1], "right"):
                texts = strings.decode_rows(indices[positions[:sample_size]], _MAX_SAMPLE_LENGTH)
                self._keep_sample(dict(zip(hashes[:sample_size].tolist(), texts, strict=True)))

    def _insert_hashes(self, new_hashes: Array) -> None:
        self.hashes = np.sort(np.concatenate([self.hashes, new_hashes]))[:_HASH_COUNT].copy()

    def _keep_sample(self, strings: dict[int, str]) -> None:
        strings = self.strings | strings
        keys = self.hashes[:_SAMPLE_SIZE].tolist()
        self.strings = {key: strings[key] for key in keys}

    def add_sketch(self, other: StringSketch) -> None:
        self.value_count += other.value_count
        self._insert_hashes(np.setdiff1d(other.hashes, self.hashes, assume_unique=True))
        self._keep_sample(other.strings)

    def get_sample(self) -> list[str]:
        return list(self.strings.values())

    def estimate_distinct_count(self) -> int:
        """The count is exact while the sketch is not full."""
        if len(self.hashes) < _HASH_COUNT:
            return len(self.hashes)
        return min(self.value_count, (_HASH_COUNT - 1) * int(_MAX_HASH) // int(self.hashes[-1]))


def sample_distinct_numbers(values: Floats) -> Floats:
    """Return a sample of the distinct `values`, in increasing order and with both extremes.

    The sample of the samples of any batches is the sample of all their values.
    """
    values = np.unique(values + 0.0)  # -0.0 has other bits than 0.0
    if len(values) <= _HASH_COUNT:
        return values
    hashes = mix_bits(mix_bits(values.view(np.uint64)))
    return values[np.union1d(hashes.argpartition(_HASH_COUNT)[:_HASH_COUNT], [0, len(values) - 1])]
