"""A shuffled range(n) that is computed on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from reshuffle.orders import feistel
from reshuffle.orders.epochs import Order
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.validation import check_count

Indices = NDArray[np.int64]

MAX_LENGTH = 2**62
_MAX_TABLE_LENGTH = 4096
"""A Feistel network on few bits is biased, so small orders are stored. Part of the definition."""
_VALUES_PER_CALL = 2**15  # short kernel calls keep the process interruptible
ITERATOR_CHUNK_SIZE = 4096
"""How many values an iterator computes at once."""


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_integer(
    name: str, value: object, minimum: int | None = 0, maximum: int = MAX_LENGTH
) -> int:
    """Return `value` as an int, unbounded if `minimum` is None. Raise TypeError for other types."""
    if not _is_integer(value):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
    return int(value) if minimum is None else check_count(name, value, minimum, maximum)


def _convert_to_integers(name: str, values: Any) -> Array:
    numbers = np.asarray(values)
    if numbers.dtype.kind in "iu":
        return numbers
    # NumPy makes floats or objects of lists that are empty, mix signedness or exceed 64 bits.
    numbers = numbers if isinstance(values, np.ndarray) else np.asarray(values, object)
    for number in numbers.flat:
        check_integer(name, number, minimum=None)
    return numbers


@dataclass(frozen=True)
class Permutation:
    """A pseudorandom order of range(n), with random access in constant memory.

    `p[i]` is an int; `p[a:b:c]` and `p[array]` are new int64 arrays. `p.index` is the inverse.
    The order for a given (n, seed, epoch) is the same on every machine and in every version.

    Parameters
    ----------
    n : int
        The length, from 0 to 2**62.
    seed : int, default 0
        Any integer.
    epoch : int, default 0
        From 0 to 2**62. Each epoch has an independent order.

    Attributes
    ----------
    n, seed, epoch : int
        The parameters, read-only.
    """

    n: int
    seed: int = 0
    epoch: int = 0

    def __post_init__(self) -> None:
        for name, minimum in (("n", 0), ("seed", None), ("epoch", 0)):
            object.__setattr__(self, name, check_integer(name, getattr(self, name), minimum))

    def __len__(self) -> int:
        return self.n

    @overload
    def __getitem__(self, positions: int | np.integer[Any]) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, positions: slice | ArrayLike) -> Indices: ...
    def __getitem__(self, positions: Any) -> Any:
        if isinstance(positions, slice):
            return self._compute_slice(positions)
        if isinstance(positions, tuple):
            raise IndexError(
                f"A permutation has one axis: use a list, not the tuple {positions!r}."
            )
        if _is_integer(positions):
            position = int(positions)
            self._check_positions(position, position)
            return self._map_numbers(np.array(position % self.n, np.int64), inverse=False)
        numbers = _convert_to_integers("position", positions)
        min_position = int(numbers.min()) if numbers.size else 0
        if numbers.size:
            self._check_positions(min_position, int(numbers.max()))
        numbers = numbers.astype(np.int64, order="C")
        if min_position < 0:
            np.add(numbers, self.n, out=numbers, where=numbers < 0)
        return self._map_numbers(numbers, inverse=False)

    @overload
    def index(self, values: int | np.integer[Any]) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def index(self, values: ArrayLike) -> Indices: ...
    def index(self, values: Any) -> Any:
        """Return the positions of `values`, so that `p.index(p[i]) == i`.

        Parameters
        ----------
        values : int or array-like of int
            In range(n).

        Returns
        -------
        int or ndarray of int64
            With the shape of `values`.
        """
        numbers = _convert_to_integers("value", values)
        for value in (numbers.min(), numbers.max()) if numbers.size else ():
            if not 0 <= int(value) < self.n:
                raise ValueError(f"{value} is not in a permutation of range({self.n}).")
        return self._map_numbers(numbers.astype(np.int64, order="C"), inverse=True)

    def __contains__(self, value: Any) -> bool:
        try:
            return bool(value == int(value)) and 0 <= int(value) < self.n
        except TypeError, ValueError, OverflowError:
            return False

    def __iter__(self) -> Iterator[int]:
        starts = range(0, self.n, ITERATOR_CHUNK_SIZE)
        return chain.from_iterable(
            self[start : start + ITERATOR_CHUNK_SIZE].tolist() for start in starts
        )

    def __reversed__(self) -> Iterator[int]:
        starts = range(-1, -self.n - 1, -ITERATOR_CHUNK_SIZE)
        return chain.from_iterable(
            self[start : start - ITERATOR_CHUNK_SIZE : -1].tolist() for start in starts
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A permutation stores no array, so copy=False is unsupported.")
        if dtype is not None and np.dtype(dtype).kind in "iu" and self.n - 1 > np.iinfo(dtype).max:
            raise OverflowError(f"Values up to {self.n - 1} do not fit {np.dtype(dtype)}.")
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.n, self.seed, self.epoch)

    @cached_property
    def _table(self) -> Indices:
        order = Order("reshuffle", self.seed)
        return order.generate_indices(self.n, self.epoch, block=self.n).astype(np.int64)

    @cached_property
    def _inverse_table(self) -> Indices:
        return np.argsort(self._table)

    @cached_property
    def _network(self) -> feistel.FeistelNetwork:
        return feistel.create_network(self.n, self.seed, self.epoch)

    def _check_positions(self, min_position: int, max_position: int) -> None:
        if min_position < -self.n or max_position >= self.n:
            position = max_position if max_position >= self.n else min_position
            raise IndexError(f"Position {position} is out of range for n={self.n}.")

    def _compute_slice(self, index: slice) -> Indices:
        if self.n <= _MAX_TABLE_LENGTH:
            return self._table[index].copy()
        positions = range(self.n)[index]
        values = np.empty(len(positions), np.int64)
        step = positions.step if len(values) > 1 else 1  # else it may not fit 64 bits
        offsets = np.arange(min(len(values), _VALUES_PER_CALL)) * step
        for start in range(0, len(values), _VALUES_PER_CALL):
            chunk = values[start : start + _VALUES_PER_CALL]
            np.add(offsets[: len(chunk)], positions[start], out=chunk)
            feistel.apply_network(self._network, chunk)
        return values

    def _map_numbers(self, numbers: Indices, inverse: bool) -> Indices | int:
        """Map `numbers` in place. They must be contiguous and in range(n)."""
        flat = numbers.reshape(-1)
        if self.n <= _MAX_TABLE_LENGTH:
            flat[:] = (self._inverse_table if inverse else self._table)[flat]
        else:
            for start in range(0, len(flat), _VALUES_PER_CALL):
                feistel.apply_network(
                    self._network, flat[start : start + _VALUES_PER_CALL], inverse
                )
        return numbers if numbers.ndim else int(numbers)
