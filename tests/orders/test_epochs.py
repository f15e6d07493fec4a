from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from reshuffle.orders import Order, epochs


@pytest.mark.parametrize("name", ["reshuffle", "once", "cyclic"])
@pytest.mark.parametrize("term_count", [1, 2, 3, 255, 256, 257, 65_537])
def test_every_term_is_visited_once(name, term_count):
    assert np.array_equal(
        np.sort(Order(name, 3).generate_indices(term_count, 5)), np.arange(term_count)
    )


def test_all_permutations_are_equally_likely():
    counts = Counter(tuple(Order().generate_indices(5, epoch)) for epoch in range(12_000))
    assert len(counts) == 120
    assert chisquare(list(counts.values())).pvalue > 1e-3


def test_draws_with_replacement_are_uniform_and_independent():
    counts = Counter(
        tuple(Order("replacement").generate_indices(3, epoch)) for epoch in range(5_400)
    )
    assert len(counts) == 27
    assert chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("name", ["reshuffle", "replacement"])
def test_orders_are_deterministic_and_distinct_by_seed_and_epoch(name):
    def generate_orders():
        return [
            tuple(Order(name, s).generate_indices(30, e)) for s in range(-3, 12) for e in range(15)
        ]

    assert len(set(generate_orders())) == 15 * 15
    assert generate_orders() == generate_orders()


def test_once_and_cyclic_are_constant_across_epochs():
    order = Order("once", 1)
    assert np.array_equal(order.generate_indices(50, 0), order.generate_indices(50, 9))
    assert not np.array_equal(
        order.generate_indices(50, 0), Order("once", 2).generate_indices(50, 0)
    )
    assert Order("cyclic", 1).generate_indices(4, 7).tolist() == [0, 1, 2, 3]


def test_order_is_independent_of_draws_per_call(monkeypatch):
    expected = Order().generate_indices(1000, 0)
    monkeypatch.setattr(epochs, "_DRAWS_PER_CALL", 7)
    assert np.array_equal(Order().generate_indices(1000, 0), expected)


def test_flipflop_reverses_every_second_epoch(monkeypatch):
    monkeypatch.setattr(epochs, "_DRAWS_PER_CALL", 7)
    orders = [Order("flipflop", 2).generate_indices(50, epoch).tolist() for epoch in range(4)]
    assert orders[1] == orders[0][::-1] != orders[3] == orders[2][::-1]
    assert sorted(orders[3]) == list(range(50))
