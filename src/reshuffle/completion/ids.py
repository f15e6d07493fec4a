"""Encode user or item ids as integers from 0, in order of first appearance."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count, repeat
from numbers import Integral
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array, RowIndices, make_readonly
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import kernel

UNSEEN = -1
_IDS_PER_CALL = 2**22  # keeps kernel calls short
_PREFETCH_DISTANCE = 16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_INITIAL_HASH_BITS, _HASH_BITS_INCREMENT = 10, 2  # the table grows fourfold when half full


@kernel
def _hash_ids(
    ids: Array,
    codes: RowIndices,
    slots: RowIndices,
    shift: np.uint64,
    unique_ids: Array,
    unique_count: int,
) -> tuple[int, int]:
    """Fill `codes` until `unique_ids` is full. Return the numbers of encoded and of unique ids.

    `slots` is a hash table of codes plus one, with linear probing.
    """
    for t in range(len(ids)):
        prefetch(
            slots,
            np.uint64(ids[min(t + _PREFETCH_DISTANCE, len(ids) - 1)]) * _HASH_MULTIPLIER >> shift,
        )
        key = ids[t]
        slot = np.uint64(key) * _HASH_MULTIPLIER >> shift
        while slots[slot] and unique_ids[slots[slot] - np.uint64(1)] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            if unique_count == len(unique_ids):
                return t, unique_count
            unique_ids[unique_count] = key
            unique_count += 1
            slots[slot] = unique_count
        codes[t] = slots[slot] - 1
    return len(ids), unique_count


def _encode_integers(ids: Array) -> tuple[Array, RowIndices]:
    dtype = np.uint64 if ids.dtype == np.uint64 else np.int64
    codes, unique_ids = np.empty(len(ids), np.uint32), np.empty(0, np.int64)
    offset, unique_count, bits = 0, 0, _INITIAL_HASH_BITS
    while offset < len(ids):
        if unique_count == len(unique_ids):
            bits += _HASH_BITS_INCREMENT
            slots, shift = np.zeros(2**bits, np.uint32), np.uint64(64 - bits)
            previous_ids = make_readonly(unique_ids)
            unique_ids = np.empty(len(slots) // 2, np.int64)
            _hash_ids(previous_ids, np.empty(unique_count, np.uint32), slots, shift, unique_ids, 0)
        chunk = np.require(ids[offset : offset + _IDS_PER_CALL], dtype, ["ALIGNED"]).view(np.int64)
        encoded_count, unique_count = _hash_ids(
            make_readonly(chunk), codes[offset:], slots, shift, unique_ids, unique_count
        )
        offset += encoded_count
    return unique_ids[:unique_count].astype(dtype), codes


def _convert_to_integers(ids: Array, name: str) -> Array:
    """Return `ids` as int64. Beyond its precision a float is ambiguous, and raises."""
    is_exact = (ids == np.floor(ids)) & (abs(ids) < 2.0 ** min(np.finfo(ids.dtype).nmant + 1, 63))
    if not is_exact.all():
        # A missing id comes first: it may be why a column of long integers became floats.
        row = int(np.argmax(np.isnan(ids)) if np.isnan(ids).any() else np.argmin(is_exact))
        raise _create_id_error(name, row, float(ids[row]))
    return ids.astype(np.int64)


def _create_id_error(name: str, row: int, value: object) -> ValueError:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return ValueError(
        f"The {name} of row {row} (counted from 0) is {'missing' if is_missing else repr(value)}: "
        "ids must be integers or strings."
    )


def pack_ids(ids: Sequence[int | str]) -> Array:
    """Return `ids` as int64 if all fit, and else as objects."""
    fits_int64 = all(isinstance(value, int) and abs(value) < 2**63 for value in ids)
    return np.array(ids, np.int64 if fits_int64 else object)


def _normalize_ids(values: Array, codes: Array, name: str) -> Array:
    """Return the unique `values` as int64 if all fit, and else as Python strings and integers."""
    ids: list[int | str] = []
    for code, value in enumerate(values.tolist()):
        if isinstance(value, str):
            ids.append(str(value))
        elif isinstance(value, Integral) or (
            isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        ):
            ids.append(int(value))
        else:
            raise _create_id_error(name, int(np.argmax(codes == code)), value)
    return pack_ids(ids)


def encode_ids(column: Any, name: str) -> tuple[Array, RowIndices]:
    """Return the unique ids of `column`, and each row's index into them. `name` is for errors."""
    if hasattr(column, "factorize") and column.dtype.kind == "O":  # pandas is faster on strings
        codes, values = column.factorize(use_na_sentinel=False)
        return _normalize_ids(np.asarray(values, object), codes, name), codes.astype(np.uint32)
    ids = np.asarray(column)
    if ids.dtype.kind in "iuf":
        return _encode_integers(_convert_to_integers(ids, name) if ids.dtype.kind == "f" else ids)
    if ids.dtype.kind not in "OUT":
        raise ValueError(f"The {name} ids must be integers or strings, not {ids.dtype}.")
    code_by_id: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_by_id.__getitem__, ids.flat), np.uint32, len(ids))
    except TypeError as error:
        raise ValueError(f"The {name} ids must be integers or strings: {error}.") from None
    return _normalize_ids(np.fromiter(code_by_id, object, len(code_by_id)), codes, name), codes


class IdIndex:
    """The ids that a model knows, in the order of their codes."""

    def __init__(self, values: Array, name: str) -> None:
        self.values, self.name = values, name

    def __reduce__(self) -> tuple[Any, ...]:
        return IdIndex, (self.values, self.name)

    @cached_property
    def _code_by_id(self) -> dict[int | str, int]:
        return dict(zip(self.values.tolist(), count()))

    @cached_property
    def _id_types(self) -> set[type]:
        return set(map(type, self._code_by_id))

    def get_codes(self, column: Any) -> Array:
        """Return the code of each id in `column`, or `UNSEEN` for an unknown id."""
        if isinstance(column, list):
            if set(map(type, column)) <= self._id_types:  # they need no normalisation
                return self._look_up_codes(column)
            column = np.fromiter(column, object, len(column))
        unique_ids, indices = encode_ids(column, self.name)
        requested = unique_ids.tolist()
        # The string "7" is not the integer 7, so every such id would silently be unseen.
        if not set(map(type, requested)) <= self._id_types:
            mismatched = [value for value in requested if type(value) not in self._id_types]
            type_name = "strings" if str in self._id_types else "integers"
            raise ValueError(
                f"The model's {self.name} ids are {type_name}, but {mismatched[0]!r} is not."
            )
        return self._look_up_codes(requested)[indices]

    def _look_up_codes(self, ids: list[int | str]) -> Array:
        return np.fromiter(map(self._code_by_id.get, ids, repeat(UNSEEN)), np.int64, len(ids))
