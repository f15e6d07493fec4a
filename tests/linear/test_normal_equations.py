"""Penalised least squares from the moments of a dense array."""

import tracemalloc

import numpy as np
import pytest
from sklearn import linear_model

import reshuffle as rs
from reshuffle.estimators import base
from reshuffle.linear import normal_equations
from reshuffle.runtime import thread_pool
from tests.reference import Reference, assert_certified, make_data

LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "integer": lambda X: X.astype(np.int16),
}


@pytest.fixture
def without_general_solvers(monkeypatch):
    """Fail on a fallback, and split small inputs among panels and threads."""
    monkeypatch.delattr(base, "solve_problem")
    monkeypatch.setattr(normal_equations, "_PANEL_FLOATS", 0)
    monkeypatch.setattr(normal_equations, "_MIN_PANEL_ROWS", 37)
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 200)


@pytest.mark.usefixtures("without_general_solvers")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("convert", LAYOUTS.values(), ids=LAYOUTS)
def test_ridge_is_certified_in_any_layout(convert, fit_intercept):
    X, y = make_data(loss="squared")
    X, weights = convert(10 * X + 50), np.arange(len(y)) % 4 * 1.0
    model = rs.Ridge(3.0, fit_intercept=fit_intercept, n_jobs=3).fit(X, y, weights)
    reference = Reference(X, y, "squared", 3.0 / weights.sum(), fit_intercept, weights)
    assert_certified(model.result_, reference)
    assert model.predict(X) == pytest.approx(reference.A @ reference.compute_minimiser())


@pytest.mark.usefixtures("without_general_solvers")
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_elastic_net_matches_scikit_learn(l1_ratio):
    X, y = make_data(loss="squared")
    X[:, 0], Y = 7.0, np.column_stack([y, X[:, 1] - y / 4])
    model = rs.ElasticNet(0.3, l1_ratio=l1_ratio).fit(X, Y)
    expected = linear_model.ElasticNet(0.3, l1_ratio=l1_ratio, tol=1e-14).fit(X, Y)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-7)
    assert ((model.coef_ == 0) == (expected.coef_ == 0)).all()
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_gap_bounds_the_excess_of_inexact_coefficients(seed, l1_ratio, monkeypatch):
    X, y = make_data(60, 5, "squared", seed=seed)
    optimum = rs.ElasticNet(0.1, l1_ratio=l1_ratio, method="dual", tol=1e-12).fit(X, y)
    coef = optimum.coef_ + np.random.default_rng(seed).normal(0, 0.1**seed / 10, 5)
    monkeypatch.setattr(normal_equations, "_compute_coefficients", lambda *_: coef[:, None])
    result = rs.ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e6).fit(X, y).result_
    assert result.x[:-1] == pytest.approx(coef, abs=0)
    assert result.objective == pytest.approx(
        rs.Linear(X, y, "squared", 0.1, l1_ratio).objective(result.x), rel=1e-12
    )
    assert 0 < result.objective - optimum.result_.objective <= result.gap


def test_nearly_exact_fit_is_left_to_the_general_solvers():
    X = make_data()[0]
    y = X @ np.arange(8.0) + 1e-8 * np.sin(np.arange(len(X)))
    result = rs.Ridge(1e-12).fit(X, y).result_
    reference = Reference(X, y, "squared", 1e-12 / len(y))
    assert result.converged
    assert result.objective == pytest.approx(reference.compute_optimum(), rel=1e-5, abs=0)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e60, "1e\\+60")])
def test_invalid_value_is_reported_with_its_row(value, cause):
    X, y = make_data(loss="squared")
    X[17, 2] = value
    with pytest.raises(ValueError, match=f"X contains {cause}.* in row 17"):
        rs.Ridge().fit(X, y)


def test_column_major_array_is_not_copied():
    X, y = make_data(40_000, 20, "squared")
    X = np.asfortranarray(X)
    model = rs.Ridge(n_jobs=1).fit(X[:100], y[:100])
    tracemalloc.start()
    model.fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 5
