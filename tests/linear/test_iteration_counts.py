"""Preconditioners and extra passes reach the optimum with less work."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import reshuffle as rs
from reshuffle.linear import selection
from reshuffle.linear.hessians import preconditioner
from reshuffle.linear.hessians.conjugate_gradient import ConjugateGradient
from reshuffle.linear.solvers import importance_passes, newton_iteration, sdca
from reshuffle.runtime import thread_pool
from reshuffle.storage.base import Storage
from tests.reference import Reference, assert_certified


def create_embeddings(row_count, column_count, class_count):
    """Return uncentred rows with a decaying spectrum, and their classes."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(row_count, column_count)) / np.arange(1, column_count + 1)
    scores = 4 * factors @ random.normal(size=(column_count, class_count))
    X = 10 * factors @ np.linalg.qr(random.normal(size=(column_count,) * 2))[0] + 1
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def record_calls(monkeypatch, cls, name):
    calls, method = [], getattr(cls, name)

    def call_method(*arguments, **options):
        calls.append(arguments)
        return method(*arguments, **options)

    monkeypatch.setattr(cls, name, call_method)
    return calls


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_row_sample_halves_the_hessian_products(fit_intercept, monkeypatch):
    monkeypatch.setattr(selection, "_prefers_sdca", lambda *_: False)
    monkeypatch.setattr(Storage, "max_factored_dimension", 100)
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 1000)
    (X, y), weights = create_embeddings(1500, 120, 2), np.arange(1500) % 3 * 1.0
    problem = rs.Linear(X, y, alpha=1e-4, fit_intercept=fit_intercept, sample_weight=weights)
    products = record_calls(monkeypatch, ConjugateGradient, "multiply")
    result = rs.minimize(problem, n_jobs=2)
    assert_certified(result, Reference(X, y, "logistic", 1e-4, fit_intercept, weights))
    product_count = len(products)
    monkeypatch.setattr(preconditioner, "choose_rank", lambda _: 0)
    rs.minimize(problem, n_jobs=2)
    assert 0 < product_count < (len(products) - product_count) / 2


@pytest.mark.parametrize("max_dimension", [2048, 35], ids=["class blocks", "row samples"])
def test_float32_products_reach_a_float64_optimum(max_dimension, monkeypatch):
    monkeypatch.setattr(Storage, "max_factored_dimension", max_dimension)
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 1000)
    X, y = create_embeddings(2000, 40, 12)
    products = record_calls(monkeypatch, ConjugateGradient, "multiply")
    model = rs.LogisticRegression(tol=1e-13, n_jobs=2).fit(X, y)
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert {hessian.dtype for hessian, _ in products} == {np.dtype(np.float32)}
    assert model.result_.converged
    assert model.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "alpha", "is_factored"), [((300, 1500), 1e-2, False), ((120, 400), 1e-9, True)]
)
def test_rows_are_factored_only_if_iterations_cost_more(shape, alpha, is_factored, monkeypatch):
    monkeypatch.setattr(Storage, "max_factored_dimension", 300)
    monkeypatch.setattr(preconditioner, "EXPENSIVE_FACTORIZATION_PASSES", 0)
    X, y = create_embeddings(*shape, 2)
    samples = record_calls(monkeypatch, preconditioner.LowRankHessian, "__init__")
    factors = record_calls(monkeypatch, preconditioner.Woodbury, "__init__")
    result = rs.minimize(rs.Linear(X, y, alpha=alpha))
    assert_certified(result, Reference(X, y, "logistic", alpha, True))
    assert samples
    assert bool(factors) == is_factored


def test_stale_preconditioner_is_kept_while_iterations_are_few(monkeypatch):
    X, y = create_embeddings(2000, 40, 12)
    builds = record_calls(monkeypatch, preconditioner.BlockDiagonalHessian, "__init__")
    result = rs.LogisticRegression().fit(X, y).result_
    build_count = len(builds)
    monkeypatch.setattr(newton_iteration, "PRECONDITIONER_PASSES", 0)
    expected = rs.LogisticRegression().fit(X, y).result_
    assert result.objective == pytest.approx(expected.objective, rel=1e-6)
    assert 0 < build_count < len(builds) - build_count


def create_word_counts(row_count=2000, column_count=600):
    """Return counts with Zipf frequencies, and classes that they nearly separate."""
    random = np.random.default_rng(0)
    X = random.poisson(8 / np.arange(2, column_count + 2), (row_count, column_count)) * 1.0
    scores = X @ random.normal(size=column_count)
    return sparse.csr_array(X), scores > np.median(scores)


def test_importance_passes_save_row_visits(monkeypatch):
    X, y = create_word_counts()
    problem, visit_counts = rs.Linear(X, y, alpha=1e-5), []
    passes = record_calls(monkeypatch, sdca.Sdca, "_run_rows")
    monkeypatch.setattr(sdca.Sdca, "_is_stalled", lambda _: False)
    for first_epoch in (4, 10**6):
        monkeypatch.setattr(importance_passes, "_FIRST_EPOCH", first_epoch)
        result = rs.minimize(problem, method="dual")
        visit_counts.append(sum(len(arguments[2]) for arguments in passes))
        passes.clear()
        assert result.converged
        assert result.objective == pytest.approx(rs.minimize(problem).objective, rel=1e-6)
    assert visit_counts[0] < 0.6 * visit_counts[1]


def test_further_threads_add_no_epochs_to_an_ill_conditioned_fit(monkeypatch):
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 1000)
    problem = rs.Linear(*create_word_counts())
    two, many = (rs.minimize(problem, method="dual", n_jobs=n_jobs) for n_jobs in (2, 16))
    assert many.converged
    assert many.epochs == two.epochs
