"""The partitioned Gram matrix and its factor, against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.linear.hessians import column_partition, partitioned_gram
from reshuffle.linear.hessians.aliasing import find_aliased_columns
from reshuffle.linear.hessians.column_partition import partition_columns
from reshuffle.linear.hessians.partitioned_gram import compute_partitioned_gram
from reshuffle.linear.hessians.sampling import sample_all_rows
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.runtime.thread_pool import ThreadPool

ROW_COUNT = 900


def encode_codes(codes):
    return np.eye(codes.max() + 1)[codes]


def create_design(generator, dense_count):
    """Return numbers, three complete sets of indicators and three redundant columns."""
    numbers = generator.normal(3, 1, (ROW_COUNT, dense_count))
    small, large = generator.integers(4, size=ROW_COUNT), generator.integers(200, size=ROW_COUNT)
    rare = generator.integers(30, size=ROW_COUNT)
    nested = encode_codes(large // 50)
    redundant = (
        numbers[:, :1] - 2 * numbers[:, 1:2],
        np.zeros((ROW_COUNT, 1)),
        np.sin(large[:, None]),
    )
    indicators = map(encode_codes, (small, large, rare))
    return np.hstack([numbers, nested, *indicators, *redundant])


def compute_gram(X, weights, fit_intercept=True, block_count=1):
    problem = rs.Linear(
        sparse.csr_array(X), X[:, 0], "squared", sample_weight=weights, fit_intercept=fit_intercept
    )
    with ThreadPool(1) as thread_pool:
        objective = problem.split_into_blocks(block_count).create_objective(thread_pool)
        partition = partition_columns(objective)
        return compute_partitioned_gram(objective, partition, sample_all_rows(objective))


def find_aliased_by_gram_schmidt(design, order):
    basis, is_aliased = np.empty((len(design), 0)), np.zeros(design.shape[1], bool)
    for j in order:
        residual = design[:, j] - basis @ (basis.T @ design[:, j])
        residual -= basis @ (basis.T @ residual)
        is_aliased[j] = np.linalg.norm(residual) <= 1e-8 * np.linalg.norm(design[:, j])
        if not is_aliased[j]:
            basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
    return is_aliased


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("dense_count", "has_rare"), [(2, False), (7, True), (19, True)])
def test_aliasing_and_inverse_match_dense_algebra(
    monkeypatch, dense_count, has_rare, fit_intercept
):
    if has_rare:
        monkeypatch.setattr(column_partition, "_MAX_SMALL_CROSS_SIZE", 0)
        monkeypatch.setattr(partitioned_gram, "_CHUNK_SIZE", 300)
    generator = np.random.default_rng(dense_count)
    X, weights = create_design(generator, dense_count), generator.integers(4, size=ROW_COUNT)
    gram = compute_gram(X, weights, fit_intercept, block_count=3)
    assert gram.partition.level_count >= 200
    assert bool(gram.partition.rare_count) == has_rare
    design = np.column_stack([X, np.ones(ROW_COUNT)]) * np.sqrt(weights / weights.mean())[:, None]
    is_excluded = np.arange(design.shape[1]) == (-1 if fit_intercept else X.shape[1])
    is_aliased = find_aliased_columns(gram, is_excluded)
    order = range(-fit_intercept, X.shape[1])
    np.testing.assert_array_equal(is_aliased, find_aliased_by_gram_schmidt(design, order))

    factor, kept = SchurFactor(gram, is_excluded | is_aliased), ~(is_excluded | is_aliased)
    expected = np.zeros((len(kept), len(kept)))
    expected[np.ix_(kept, kept)] = np.linalg.inv(design[:, kept].T @ design[:, kept])
    others = np.ix_(*[gram.partition.other_columns] * 2)
    assert not factor.is_rank_deficient
    np.testing.assert_allclose(factor.solve(np.eye(len(kept))), expected, atol=1e-7)
    np.testing.assert_allclose(factor.compute_inverse_block(), expected[others], atol=1e-7)
    np.testing.assert_allclose(factor.compute_inverse_diagonal(), expected.diagonal(), 1e-7)


def test_ridge_makes_redundant_columns_solvable():
    generator = np.random.default_rng(0)
    X = create_design(generator, 3)
    design, ridge = np.column_stack([X, np.ones(ROW_COUNT)]), np.append(np.ones(X.shape[1]), 0)
    gradient = generator.normal(size=len(ridge))
    factor = SchurFactor(compute_gram(X, None), np.zeros(len(ridge), bool), ridge)
    expected = np.linalg.solve(design.T @ design + np.diag(ridge), gradient)
    np.testing.assert_allclose(factor.solve(gradient), expected, atol=1e-9)


def test_large_mean_is_not_aliased_and_rounded_constant_is():
    noise = np.random.default_rng(0).normal(size=ROW_COUNT)
    X = np.column_stack([1.7e9 + noise, np.where(noise**2 > 1, 0.1 + 0.2, 0.3)])
    is_aliased = find_aliased_columns(compute_gram(X, None), np.zeros(3, bool))
    assert is_aliased.tolist() == [False, True, False]
