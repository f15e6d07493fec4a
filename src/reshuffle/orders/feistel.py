"""A keyed bijection of range(n), for large n. Its output is released and must never change.

It is a generalized Feistel network: Black and Rogaway (2002), "Ciphers with Arbitrary Finite
Domains".

A number is split into a row and a column of a nearly square grid, and each round shifts one by a
hash of the other. Both fit 32 bits, so the rounds vectorise. Only the last row holds cells past
n, so few numbers need a second pass through the network (cycle walking).
"""

from typing import Any, NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.random import derive_stream_key, draw_bits

ROUNDS = 8
"""After six, numbers that share a row or a column still keep their distance measurably often."""
_TILE_SIZE = 512


class FeistelNetwork(NamedTuple):
    n: int
    row_count: np.uint32
    column_bits: np.uint32
    keys: tuple[np.uint32, ...]


def create_network(n: int, seed: int, epoch: int) -> FeistelNetwork:
    keys = np.empty(ROUNDS, np.uint32)
    _draw_keys(derive_stream_key(seed, n), epoch, keys)
    bits = (n - 1).bit_length() // 2
    return FeistelNetwork(n, np.uint32(((n - 1) >> bits) + 1), np.uint32(bits), tuple(keys))


@kernel
def _draw_keys(stream_key: np.uint64, epoch: int, keys: Array) -> None:
    for round_index in range(len(keys)):
        keys[round_index] = draw_bits(draw_bits(stream_key, epoch), round_index) >> np.uint64(32)


@inlined
def _hash_half(half: Any, key: Any) -> Any:
    """Hash `half`; use the upper bits. The casts keep Numba from widening the SIMD elements."""
    bits = np.uint32(np.uint64(half ^ (half >> np.uint32(16)) ^ key) * np.uint64(0x21F0AAAD))
    return np.uint32(np.uint64(bits ^ (bits >> np.uint32(15))) * np.uint64(0x735A2D97))


@inlined
def _compute_row_shift(network: FeistelNetwork, column: Any, key: Any) -> Any:
    return np.uint32(
        np.uint64(_hash_half(column, key)) * np.uint64(network.row_count) >> np.uint64(32)
    )


@inlined
def _compute_column_shift(network: FeistelNetwork, row: Any, key: Any) -> Any:
    return np.uint32(
        _hash_half(row, key) >> ((np.uint32(32) - network.column_bits) & np.uint32(31))
    )


@inlined
def _wrap_row(row: Any, row_count: Any) -> Any:
    """Return row % row_count for row < 2 * row_count. A negative difference wraps around."""
    return min(np.uint32(row), np.uint32(row - row_count))


@inlined
def _apply_rounds(network: FeistelNetwork, numbers: Array, halves: Array, inverse: bool) -> None:
    """Pass up to `_TILE_SIZE` numbers through the network once, in place.

    Loops over the halves alone have twice the SIMD width of one over 64-bit numbers, and their
    short chains of multiplications overlap.
    """
    rows, columns = halves[:_TILE_SIZE], halves[_TILE_SIZE:]
    row_count, bits = network.row_count, np.int64(network.column_bits)
    mask = np.uint32((1 << bits) - 1)
    for i in range(len(numbers)):
        rows[i], columns[i] = numbers[i] >> bits, numbers[i] & mask
    for round_index in range(0, ROUNDS, 2):
        key_index = ROUNDS - 2 - round_index if inverse else round_index
        row_key, column_key = network.keys[key_index], network.keys[key_index + 1]
        if inverse:
            for i in range(len(numbers)):
                column = np.uint32(
                    (columns[i] - _compute_column_shift(network, rows[i], column_key)) & mask
                )
                row = _wrap_row(
                    rows[i] + row_count - _compute_row_shift(network, column, row_key), row_count
                )
                rows[i], columns[i] = row, column
        else:
            for i in range(len(numbers)):
                row = _wrap_row(
                    rows[i] + _compute_row_shift(network, columns[i], row_key), row_count
                )
                column = np.uint32(
                    (columns[i] + _compute_column_shift(network, row, column_key)) & mask
                )
                rows[i], columns[i] = row, column
    for i in range(len(numbers)):
        numbers[i] = np.int64(rows[i]) << bits | np.int64(columns[i])


@kernel
def _apply_with_cycle_walking(
    network: FeistelNetwork, numbers: Array, halves: Array, inverse: bool
) -> None:
    for start in range(0, len(numbers), _TILE_SIZE):
        tile = numbers[start : start + _TILE_SIZE]
        _apply_rounds(network, tile, halves, inverse)
        max_value = 0
        for i in range(len(tile)):
            max_value = max(max_value, tile[i])
        if max_value >= network.n:
            for i in range(len(tile)):
                while tile[i] >= network.n:
                    _apply_rounds(network, tile[i : i + 1], halves, inverse)


def apply_network(network: FeistelNetwork, numbers: Array, inverse: bool = False) -> None:
    """Map positions in range(n) to values, in place; with `inverse`, values to positions."""
    _apply_with_cycle_walking(network, numbers, np.empty(2 * _TILE_SIZE, np.uint32), inverse)
