"""Assign integer codes to the distinct strings of a table's columns, in one hash table."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from reshuffle.io.cell_types import pack_bytes
from reshuffle.io.cells import MEMORY_POOL, convert_from_arrow, convert_to_arrow, view_buffer
from reshuffle.io.decimals import ONE
from reshuffle.io.strings import StringArray
from reshuffle.runtime.arrays import Array, make_readonly
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import inlined, kernel

_MAX_SIZE = 2**30  # codes are int32
_MIN_SLOTS_PER_ENTRY = 3  # keeps probe sequences short
_WORD_BYTES, _HALF_WORD_BITS, _LENGTH_SHIFT = np.uint64(8), np.uint64(32), np.uint64(56)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Prefetch distances, in strings: each load gives the address of the next.
_SLOT_PREFETCH, _ENTRY_PREFETCH, _DATA_PREFETCH = np.uint64(28), np.uint64(16), np.uint64(8)
_HASHED_FLAG = np.uint64(1 << 63)
_ENTRY_DTYPE = np.dtype([("key", np.uint64), ("column", np.int32)])


class _HashTable(NamedTuple):
    slots: Array
    """Codes, or -1."""
    entries: Array
    data: Array
    bounds: Array


@inlined
def mix_bits(key: Any) -> Any:
    key = (key ^ key >> _HALF_WORD_BITS) * _HASH_MULTIPLIER
    return (key ^ key >> _HALF_WORD_BITS) * _HASH_MULTIPLIER


@inlined
def compute_key(text: Array, offset: Any, stop: Any) -> Any:
    """Pack a string of under 8 bytes with its length; hash a longer one and set the top bit."""
    key = stop - offset
    if key < _WORD_BYTES:
        return key << _LENGTH_SHIFT | pack_bytes(text, offset, stop)
    while offset < stop:
        key = mix_bits(key ^ pack_bytes(text, offset, min(offset + _WORD_BYTES, stop)))
        offset += _WORD_BYTES
    return key | _HASHED_FLAG


@inlined
def _compute_slot(slots: Array, key: Any, column: int) -> Any:
    hash_value = mix_bits(key + np.uint64(column) * _HASH_MULTIPLIER)
    return hash_value >> _HALF_WORD_BITS & np.uint64(len(slots) - 1)


@inlined
def _matches_entry(table: _HashTable, code: Any, text: Array, start: Any, stop: Any) -> bool:
    offset = np.uint64(table.bounds[code])
    if np.uint64(table.bounds[code + ONE]) - offset != stop - start:
        return False
    is_different = False
    for k in range(stop - start):
        is_different |= table.data[offset + k] != text[start + k]
    return not is_different


@kernel
def _look_up_codes(
    table: _HashTable,
    entry_count: int,
    strings: StringArray,
    column: int,
    insert: bool,
    keys: Array,
    codes: Array,
) -> int:
    """Fill `codes` by linear probing, and return the new entry count."""
    string_count, slots = np.uint64(len(codes)), table.slots
    for i in range(string_count):
        keys[i] = compute_key(
            strings.data, np.uint64(strings.bounds[i]), np.uint64(strings.bounds[i + ONE])
        )
    for i in range(string_count):
        # Prefetch the slot, then its entry and bounds, then its bytes.
        last = string_count - ONE
        prefetch(slots, _compute_slot(slots, keys[min(i + _SLOT_PREFETCH, last)], column))
        upcoming_slot = _compute_slot(slots, keys[min(i + _ENTRY_PREFETCH, last)], column)
        upcoming_code = np.uint64(max(slots[upcoming_slot], 0))
        prefetch(table.entries, upcoming_code)
        prefetch(table.bounds, upcoming_code)
        upcoming_slot = _compute_slot(slots, keys[min(i + _DATA_PREFETCH, last)], column)
        upcoming_code = np.uint64(max(slots[upcoming_slot], 0))
        prefetch(table.data, table.bounds[upcoming_code])
        key, slot = keys[i], _compute_slot(slots, keys[i], column)
        start, stop = np.uint64(strings.bounds[i]), np.uint64(strings.bounds[i + ONE])
        while slots[slot] >= 0:
            code = np.uint64(slots[slot])
            has_same_key = table.entries[code].key == key and table.entries[code].column == column
            if has_same_key and (
                key < _HASHED_FLAG or _matches_entry(table, code, strings.data, start, stop)
            ):
                break
            slot = (slot + ONE) & np.uint64(len(slots) - 1)
        if insert and slots[slot] < 0:
            slots[slot] = entry_count
            table.entries[entry_count].key, table.entries[entry_count].column = key, column
            offset = np.uint64(table.bounds[entry_count])
            for k in range(stop - start):
                table.data[offset + k] = strings.data[start + k]
            entry_count += 1
            table.bounds[entry_count] = offset + stop - start
        codes[i] = slots[slot]
    return entry_count


@kernel
def _fill_slots(table: _HashTable, entry_count: int) -> None:
    for code in range(entry_count):
        slot = _compute_slot(table.slots, table.entries[code].key, table.entries[code].column)
        while table.slots[slot] >= 0:
            slot = (slot + ONE) & np.uint64(len(table.slots) - 1)
        table.slots[slot] = code


def _grow_array(array: Array, used_size: int, required_size: int) -> Array:
    if required_size <= len(array):
        return array
    grown = np.empty(2 * required_size, array.dtype)
    grown[:used_size] = array[:used_size]
    return grown


class Vocabulary:
    """Codes count from 0 in insertion order. The same string in two columns has two codes."""

    def __init__(self) -> None:
        self.size = 0
        self.slots, self.entries = np.full(16, -1, np.int32), np.empty(4, _ENTRY_DTYPE)
        self.data, self.bounds = np.empty(0, np.uint8), np.zeros(1, np.int64)

    def _get_table(self) -> _HashTable:
        return _HashTable(self.slots, self.entries, self.data, self.bounds)

    def _reserve_capacity(self, strings: StringArray) -> None:
        required_size, used_size = self.size + strings.size, int(self.bounds[self.size])
        if required_size > _MAX_SIZE:
            raise ValueError(f"There are more than {_MAX_SIZE:,} categories.")
        self.entries = _grow_array(self.entries, self.size, required_size)
        self.bounds = _grow_array(self.bounds, self.size + 1, required_size + 1)
        self.data = _grow_array(
            self.data, used_size, used_size + int(strings.bounds[-1] - strings.bounds[0])
        )
        if _MIN_SLOTS_PER_ENTRY * required_size > len(self.slots):
            self.slots = np.full(
                1 << (_MIN_SLOTS_PER_ENTRY * required_size).bit_length(), -1, np.int32
            )
            _fill_slots(self._get_table(), self.size)

    def encode_strings(self, strings: StringArray, column: int = 0, insert: bool = True) -> Array:
        """Return the code of each string. Unless `insert`, an unknown string gets -1."""
        if insert:
            self._reserve_capacity(strings)
        keys, codes = np.empty(strings.size, np.uint64), np.empty(strings.size, np.int32)
        strings = StringArray(make_readonly(strings.data), strings.bounds.astype(np.int64))
        self.size = _look_up_codes(
            self._get_table(), self.size, strings, column, insert, keys, codes
        )
        return codes

    def estimate_memory(self) -> int:
        return (
            self.slots.nbytes
            + self.size * (_ENTRY_DTYPE.itemsize + 8)
            + int(self.bounds[self.size])
        )

    def find_column_entries(self, column: int) -> Array:
        return np.flatnonzero(self.entries["column"][: self.size] == column)

    def get_strings(self) -> StringArray:
        return StringArray(self.data, self.bounds[: self.size + 1])

    def sort_entries(self, column_count: int = 1) -> tuple[StringArray, tuple[int, ...], Array]:
        """Return the sorted strings, each column's count of them, and each code's rank.

        Strings are sorted by column and then by code point. The hash table is freed to save memory,
        so the vocabulary is unusable afterwards.
        """
        del self.slots
        entry_columns = self.entries["column"][: self.size]
        strings = convert_to_arrow(self.get_strings())
        order = entry_columns.argsort(kind="stable").astype(np.int32)
        category_counts = np.bincount(entry_columns, minlength=column_count)
        for start, stop in pairwise([0, *category_counts.cumsum()]):
            column_strings = pc.take(
                strings, convert_to_arrow(order[start:stop]), memory_pool=MEMORY_POOL
            )
            sort_indices = view_buffer(
                pc.array_sort_indices(column_strings, memory_pool=MEMORY_POOL), np.uint64
            )
            order[start:stop] = order[start:stop][sort_indices]
        del entry_columns, self.entries
        ranks = np.empty(self.size, np.int32)
        ranks[order] = np.arange(self.size, dtype=np.int32)
        data, bounds = convert_from_arrow(
            pc.take(strings, convert_to_arrow(order), memory_pool=MEMORY_POOL), np.int64
        )
        return StringArray(data[: bounds[-1]], bounds), tuple(category_counts.tolist()), ranks


class FrozenVocabulary:
    """Looks up strings in fixed `levels`, whose codes continue from column to column."""

    def __init__(self, levels: Sequence[StringArray]) -> None:
        self.vocabulary, level_codes, first_code = Vocabulary(), [], 0
        for column, strings in enumerate(levels):
            self.vocabulary.encode_strings(strings, column)
            level_codes.append(np.arange(first_code, first_code + strings.size))
            level_codes.append(first_code + self._add_unpadded(strings, column))
            first_code += strings.size
        self.level_codes = np.concatenate([*level_codes, [-1]]).astype(np.int32)
        if len(self.level_codes) != self.vocabulary.size + 1:
            raise ValueError("The known categories are not distinct.")

    def _add_unpadded(self, strings: StringArray, column: int) -> Array:
        """Let 7 match 07 unless 7 is a level too: data frames and spreadsheets drop the zeros."""
        long_indices = np.flatnonzero(np.diff(strings.bounds) > 1)
        padded_indices = long_indices[strings.data[strings.bounds[long_indices]] == ord("0")]
        if not len(padded_indices):
            return padded_indices
        padded_strings = strings.decode_rows(padded_indices)
        unpadded = {
            text.lstrip("0") or "0": i
            for i, text in zip(padded_indices, padded_strings, strict=True)
            if text.isdigit()
        }
        previous_size = self.vocabulary.size
        is_new = (
            self.vocabulary.encode_strings(StringArray.from_strings(unpadded), column)
            >= previous_size
        )
        return np.array(list(unpadded.values()), np.int64)[is_new]

    def encode_strings(self, strings: StringArray, column: int = 0) -> Array:
        """Return the code of each string, or -1 if it is unknown."""
        return self.level_codes[self.vocabulary.encode_strings(strings, column, insert=False)]
