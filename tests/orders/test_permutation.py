"""Permutation: its definition, its randomness and its indexing."""

import hashlib
import json
import math
import pickle
import tracemalloc
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import reshuffle as rs

STORED = json.loads((Path(__file__).parents[1] / "stored" / "permutations.json").read_text())
HUGE_LENGTHS = [3 * 10**9, 2**32 + 1, 10**12, 2**62 - 1, 2**62]


def compute_splitmix(key, counter):
    x = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def compute_reference_values(n, seed, epoch, positions):
    """Evaluate the definition in docs/sampler.md, in Python's integers."""
    digest = hashlib.blake2b(f"{seed} {n}".encode(), digest_size=8).digest()
    key = compute_splitmix(int.from_bytes(digest, "little"), epoch)
    if n <= 4096:
        table = []
        for i in range(n):
            x = compute_splitmix(key, i)
            while x * (i + 1) % 2**64 < 2**64 % (i + 1):
                x = compute_splitmix(x, 1)
            j = x * (i + 1) >> 64
            table.append(i)
            table[i], table[j] = table[j], table[i]
        return [table[i] for i in positions]

    columns = 2 ** ((n - 1).bit_length() // 2)
    rows = -(-n // columns)

    def compute_shift(x, round_index, size):
        x = (x ^ x >> 16 ^ compute_splitmix(key, round_index) >> 32) * 0x21F0AAAD % 2**32
        return ((x ^ x >> 15) * 0x735A2D97 % 2**32) * size >> 32

    def compute_value(i):
        row, column = divmod(i, columns)
        for round_index in (0, 2, 4, 6):
            row = (row + compute_shift(column, round_index, rows)) % rows
            column = (column + compute_shift(row, round_index + 1, columns)) % columns
        i = row * columns + column
        return i if i < n else compute_value(i)

    return [compute_value(i) for i in positions]


def assert_uniform(counts):
    """Two-sided, as counts that are too even also indicate structure."""
    assert 1e-5 < stats.chisquare(np.ravel(counts)).pvalue < 1 - 1e-5


def assert_independent(first, second, bins=16):
    assert_uniform(np.bincount(first * bins + second, minlength=bins**2))


@pytest.mark.parametrize("case", STORED, ids=lambda case: str(case["n"]))
def test_released_outputs_never_change(case):
    key = case["n"], case["seed"], case["epoch"]
    p = rs.Permutation(*key)
    assert p[:5].tolist() == case["first"] == compute_reference_values(*key, range(5))
    sample = p[:: max(1, len(p) // 10_000)].astype("<i8")
    assert hashlib.sha256(sample.tobytes()).hexdigest()[:16] == case["digest"]


@given(st.integers(1, 62), st.integers(), st.integers(0, 2**62), st.data())
def test_values_match_reference(bits, seed, epoch, data):
    n = data.draw(st.integers(2 ** (bits - 1), 2**bits))
    positions = data.draw(st.lists(st.integers(0, n - 1), max_size=70))
    p = rs.Permutation(n, seed, epoch)
    assert p[positions].tolist() == compute_reference_values(n, seed, epoch, positions)
    assert p.index(p[positions]).tolist() == positions


@pytest.mark.parametrize("n", [4096, 4097, 8193])
def test_iteration_matches_reference(n):
    assert list(rs.Permutation(n, 3, 2)) == compute_reference_values(n, 3, 2, range(n))


def test_permutation_is_bijective():
    near_powers = [2**bits + offset for bits in range(10, 22) for offset in range(-2, 3)]
    for n in [*range(1026), *near_powers, *range(4097, 4230)]:
        p = rs.Permutation(n, seed=n % 7)
        values = p[:]
        assert np.array_equal(np.sort(values), np.arange(n))
        assert np.array_equal(p.index(values), np.arange(n))


@pytest.mark.parametrize("bits", range(22, 63))
def test_both_ends_are_invertible_around_large_powers_of_two(bits):
    for n in range(2**bits - 2, min(2**bits + 2, 2**62) + 1):
        p, ends = rs.Permutation(n, bits), np.r_[0:2000, n - 2000 : n]
        assert np.array_equal(p.index(p[ends]), ends)  # each call raises if out of range
        assert np.array_equal(p[p.index(ends)], ends)


@pytest.mark.parametrize("parameter", ["seed", "epoch"])
@pytest.mark.parametrize("n", [2, 3, 4, 5, 6])
def test_all_small_orders_are_equally_likely(n, parameter):
    counts = Counter(rs.Permutation(n, **{parameter: k})[:].tobytes() for k in range(12_000))
    assert len(counts) == math.factorial(n)
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


@pytest.mark.parametrize("n", [7, 8, 9, 16, 17, 33])
def test_first_two_values_are_uniform(n):
    first, second = np.array([rs.Permutation(n, 0, epoch)[:2] for epoch in range(10_000)]).T
    assert_uniform(np.bincount(first * (n - 1) + (second - first - 1) % n, minlength=n * (n - 1)))


@pytest.mark.parametrize("n", [4097, 8192, 8193])
def test_smallest_networks_give_uniform_differences(n):
    """Test a Feistel network's worst case: positions in one row or column of its grid."""
    orders = np.array([rs.Permutation(n, 1, epoch)[:] for epoch in range(500)])
    for lag in (1, 2, 32, 64, 128, 2048):
        differences = (orders[:, lag:] - orders[:, :-lag]) % n
        assert_uniform(np.bincount(differences.ravel(), minlength=n)[1:])
    fixed_points = np.mean(orders == np.arange(n)) * n
    assert fixed_points == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("n", [16, 8192])
def test_odd_and_even_orders_both_occur(n):
    """The textbook network, with exclusive or, makes only even ones."""

    def is_odd(values):
        swaps = 0
        for i in range(n):
            while (j := values[i]) != i:
                values[i], values[j], swaps = values[j], j, swaps + 1
        return swaps % 2

    assert 30 <= sum(is_odd(list(rs.Permutation(n, seed))) for seed in range(100)) <= 70


@pytest.mark.parametrize("n", HUGE_LENGTHS)
def test_values_are_independent_of_positions_and_neighbours(n):
    def split_digits(numbers):
        return numbers // -(-n // 16), numbers % 16

    p, count = rs.Permutation(n), 100_000
    scattered = np.random.default_rng(0).integers(0, n - 2**31, count)
    spread = np.random.default_rng(1).integers(0, n, count)
    pairs = [(spread, p[spread]), (p[: 2 * count : 2], p[1 : 2 * count : 2])]
    pairs += [(p[scattered], p[scattered + 2**bit]) for bit in range(32)]
    pairs += [(p[-count:], rs.Permutation(n, *key)[-count:]) for key in [(0, 1), (1, 0)]]
    for first, second in pairs:
        for first_digit in split_digits(first):
            for second_digit in split_digits(second):
                assert_independent(first_digit, second_digit)


def test_orders_differ_by_seed_epoch_and_length():
    for n in (22, 10_000):
        keys = [(n, 0, 0), (n, 0, 1), (n, 1, 0), (n, -1, 0), (n, 2**64, 0), (n + 1, 0, 0)]
        starts = np.array([rs.Permutation(*key)[:22] for key in keys])
        agreements = (starts[:, None] == starts).sum(axis=2)
        assert agreements[~np.eye(len(keys), dtype=bool)].max() < 6


def test_huge_permutation_uses_constant_memory():
    rs.Permutation(10**6)[:1]
    tracemalloc.start()
    p = rs.Permutation(10**12)
    first, middle = list(islice(p, 1000)), p[5 * 10**11 : 5 * 10**11 + 1000]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert len({*first, *middle}) == 2000


@pytest.fixture(scope="module", params=[100, 70_000])
def permutation_and_values(request):
    p = rs.Permutation(request.param, seed=5)
    return p, p[:]


bounds = st.none() | st.integers(-80_000, 80_000) | st.integers()


@given(bounds, bounds, (st.integers(-3, 3) | bounds).filter(lambda step: step != 0))
def test_slices_match_array_slices(permutation_and_values, start, stop, step):
    p, values = permutation_and_values
    np.testing.assert_array_equal(p[start:stop:step], values[start:stop:step], strict=True)


@pytest.mark.parametrize("dtype", [*"bBhHiIqQ", ">i4", object])
def test_positions_accept_any_integer_dtype(permutation_and_values, dtype):
    p, values = permutation_and_values
    positions = np.array([[0, 99, 7], [7, 3, 50]], dtype).T
    if np.dtype(dtype).kind != "u":
        positions[0] = -1, -100
    before = positions.copy()
    np.testing.assert_array_equal(p[positions], values[positions.astype(int)], strict=True)
    assert np.array_equal(positions, before)
    assert p[positions[0, 1]] == values[int(positions[0, 1])]


def test_permutation_supports_sequence_protocol(permutation_and_values):
    p, values = permutation_and_values
    assert list(p) == values.tolist() == list(reversed(p))[::-1]
    assert [type(x) for x in (p[0], p[np.array(0)], p.index(0), next(iter(p)))] == [int] * 4
    assert (p[-1], p[-len(p)], p.index(values[9])) == (values[-1], values[0], 9)
    assert p[[]].tolist() == p.index([]).tolist() == []
    assert p[[np.uint64(1), -1]].tolist() == [values[1], values[-1]]
    assert np.array_equal(p[range(3)], values[:3])
    assert np.array_equal(np.arange(len(p))[p], values)
    np.testing.assert_array_equal(np.asarray(p, np.int32), values.astype(np.int32), strict=True)
    p[:][:] = 0
    assert np.array_equal(p, values)


def test_membership_takes_constant_time():
    p = rs.Permutation(2**62)
    assert all(x in p for x in (0, 2**62 - 1, np.int8(3), 3.0))
    assert not any(x in p for x in (-1, 2**62, 0.5, "3", None, math.nan, math.inf))


def test_permutation_is_immutable_hashable_and_picklable(permutation_and_values):
    p, values = permutation_and_values
    copy = pickle.loads(pickle.dumps(p))
    assert len(pickle.dumps(p)) < 200
    assert {copy, rs.Permutation(np.int32(len(p)), np.uint8(5))} == {p}
    assert np.array_equal(copy, values)
    with pytest.raises(AttributeError):
        p.seed = 1


def test_invalid_positions_and_values_raise(permutation_and_values):
    p, n = permutation_and_values[0], len(permutation_and_values[0])
    for position in (n, -n - 1, 2**70, [0, n], [-n - 1], [2**70], np.array([2**64 - 1], "u8")):
        with pytest.raises(IndexError, match="out of range"):
            p[position]
    for position in (1.0, [0.5], np.zeros(2), True, np.ones(n, bool), "1", None):
        with pytest.raises(TypeError, match="must be an integer"):
            p[position]
    for value in (-1, n, [0, 2**70]):
        with pytest.raises(ValueError, match="is not in"):
            p.index(value)
    with pytest.raises(IndexError, match="one axis"):
        p[1, 2]
    with pytest.raises(IndexError, match="out of range"):
        rs.Permutation(0)[0]
    with pytest.raises(OverflowError, match="int16"):
        np.asarray(rs.Permutation(40_000), np.int16)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(p, copy=False)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((-1,), ValueError, "n must be .*from 0"),
        ((2**62 + 1,), ValueError, f"to {2**62:,}"),
        ((1e9,), TypeError, "n must be an integer, not float"),
        ((5, None), TypeError, "seed must be an integer"),
        ((5, 0, -1), ValueError, "epoch must be .*from 0"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        rs.Permutation(*arguments)
