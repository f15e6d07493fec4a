"""Ridge regression of several targets from one factorisation."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import reshuffle as rs
from reshuffle.estimators import base


@pytest.mark.parametrize("alpha", [0.5, [3.0, 0.01, 3.0, 40.0]])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(200, 12), (30, 50)])
def test_targets_match_scikit_learn(shape, convert, fit_intercept, alpha, monkeypatch):
    monkeypatch.delattr(base, "solve_problem")
    rng = np.random.default_rng(0)
    X, weights = rng.normal(2, 1, shape), rng.integers(0, 4, shape[0])
    Y = X @ rng.normal(size=(shape[1], 4)) + rng.normal(size=(shape[0], 4))
    model = rs.Ridge(alpha, fit_intercept=fit_intercept).fit(convert(X), Y, weights)
    expected = linear_model.Ridge(np.array(alpha, ndmin=1), fit_intercept=fit_intercept)
    expected.fit(X, Y, weights)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-7)
    assert model.predict(X) == pytest.approx(expected.predict(X), abs=1e-7)
    assert all(result.converged for result in model.result_)


def test_standardized_targets_match_separate_fits():
    rng = np.random.default_rng(1)
    X, Y = rng.normal(size=(100, 5)) * np.logspace(-3, 3, 5), rng.normal(size=(100, 3))
    model = rs.Ridge(20.0, standardize=True, tol=1e-12)
    expected = [model.fit(X, y).coef_ for y in Y.T]
    assert model.fit(X, Y).coef_ == pytest.approx(np.array(expected), rel=1e-6)
