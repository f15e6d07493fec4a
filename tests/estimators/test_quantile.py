"""Quantile and support vector regression, against linear programming and LIBLINEAR."""

import numpy as np
import pytest
from sklearn import linear_model, svm
from sklearn.datasets import load_diabetes
from sklearn.metrics import mean_pinball_loss

import reshuffle as rs
from reshuffle.linear.solvers import row_aggregation

X, Y = load_diabetes(return_X_y=True, scaled=False)
WEIGHTS = np.random.default_rng(0).uniform(0, 2, len(Y)) * (np.arange(len(Y)) % 7 > 0)


@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.03, 0), (0.8, 0.1), (0.5, 1)])
@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_quantile_regression_matches_scikit_learn_at_any_scale(quantile, alpha, scale):
    model = rs.QuantileRegressor(quantile=quantile, alpha=alpha).fit(X, scale * Y, WEIGHTS)
    reference = linear_model.QuantileRegressor(quantile=quantile, alpha=alpha).fit(X, Y, WEIGHTS)
    assert model.coef_ / scale == pytest.approx(reference.coef_, abs=1e-6)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)
    assert model.result_.gap <= 1e-6 * model.result_.objective


@pytest.mark.parametrize("seed", range(4))
def test_gap_bounds_the_excess_with_ties_and_dependent_columns(seed):
    random = np.random.default_rng(seed)
    levels = random.integers(0, 4, 200)
    rows, y = np.eye(4)[levels], random.poisson(0.5 + levels)
    reference = linear_model.QuantileRegressor(quantile=0.25, alpha=0).fit(rows, y)
    optimum, results = mean_pinball_loss(y, reference.predict(rows), alpha=0.25), []
    rs.minimize(rs.Linear(rows, y, "quantile", 0, quantile=0.25), callback=results.append)
    assert all(result.objective - result.gap <= optimum + 1e-13 for result in results)
    assert results[-1].converged
    assert results[-1].objective == pytest.approx(optimum, rel=1e-10)


@pytest.mark.parametrize("y", [np.full(len(Y), 3.0), X @ np.arange(10)], ids=["constant", "linear"])
def test_exact_fit_converges(y):
    assert rs.QuantileRegressor(alpha=0).fit(X, y).predict(X) == pytest.approx(y)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_linear_svr_matches_scikit_learn(loss, epsilon):
    rows, y = (X - X.mean(axis=0)) / X.std(axis=0), Y / Y.std()
    parameters = {"loss": loss, "epsilon": epsilon, "C": 0.05, "tol": 1e-12}
    model = rs.LinearSVR(**parameters).fit(rows, y)
    parameters["tol"] = 1e-7 if "squared" in loss else 1e-12  # rounding limits LIBLINEAR
    reference = svm.LinearSVR(**parameters, dual=True, max_iter=10**6, random_state=0).fit(rows, y)
    assert model.coef_ == pytest.approx(reference.coef_, abs=1e-6)
    assert model.intercept_ == pytest.approx(reference.intercept_, abs=1e-6)


@pytest.mark.parametrize(
    ("loss", "parameters"),
    [("quantile", {"quantile": 0.7}), ("epsilon_insensitive", {"epsilon": 1})],
)
@pytest.mark.parametrize("standard_errors", [0.1, 1.5], ids=["retried", "sufficient"])
def test_aggregated_rows_give_the_optimum_of_all_rows(
    monkeypatch, loss, parameters, standard_errors
):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(20_000, 2)), np.arange(20_000) % 5000 == 1])
    offset, weights = random.uniform(0, 2, (2, len(rows)))
    y = rows.sum(axis=1) + offset + random.standard_t(2, len(rows))
    problem = rs.Linear(rows, y, loss, sample_weight=weights, offset=offset, **parameters)
    monkeypatch.setattr(row_aggregation, "_STANDARD_ERRORS", standard_errors)
    result = rs.minimize(problem.split_into_blocks(2))
    monkeypatch.setattr(row_aggregation, "_STANDARD_ERRORS", 1e6)
    expected = rs.minimize(problem)
    assert result.epochs > expected.epochs
    assert result.x == pytest.approx(expected.x, abs=1e-6)
    assert result.objective == pytest.approx(expected.objective, rel=1e-11)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rs.QuantileRegressor(quantile=1), "quantile must be above 0 and below 1, not 1"),
        (rs.QuantileRegressor(solver_options={"presolve": False}), "solver_options="),
        (rs.LinearSVR(epsilon=-1), "epsilon must be"),
        (rs.LinearSVR(loss="hinge"), "loss='hinge' is unsupported"),
    ],
)
def test_invalid_parameters_raise(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
