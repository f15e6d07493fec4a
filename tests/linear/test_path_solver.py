"""The batched path solver, against CVXPY, LARS and the KKT conditions."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import lars_path

import reshuffle as rs
from reshuffle.linear.path import batch, costs, screening
from reshuffle.linear.path.gaps import Gaps
from reshuffle.model_selection.paths import compute_default_alphas
from tests.linear.penalty_reference import PenaltyReference

COLUMN_COUNT = 24
_INDICES = np.arange(COLUMN_COUNT)
PENALTIES = {
    "lasso": {"l1_ratio": 1.0},
    "elastic net": {"l1_ratio": 0.4, "standardize": True},
    "ridge": {"l1_ratio": 0.0},
    "factors": {"l1_ratio": 1.0, "penalty_factor": (_INDICES > 1) * (1 + _INDICES % 3)},
    "bounds": {
        "l1_ratio": 0.9,
        "bounds": (
            np.resize([0, -np.inf, 0.02], COLUMN_COUNT),
            np.resize([np.inf, 0.2], COLUMN_COUNT),
        ),
    },
}


def generate_data(loss, row_count, column_count, seed=0, density=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, column_count)) + random.normal(size=(row_count, 1)) + 1
    X *= random.random(X.shape) < density
    z = X[:, :4] @ [0.5, -0.5, 0.3, -0.3] + 0.5 * random.normal(size=row_count)
    targets = {
        "squared": z,
        "logistic": 1.0 * (z > 0),
        "multinomial": np.digitize(z, [-0.3, 0.3]),
        "poisson": random.poisson(np.exp(z)),
    }
    return X, targets[loss]


@pytest.fixture(params=["complete", "working set", "coordinate"])
def expected_method(request, monkeypatch):
    """Force each way of solving a batch, whatever the cost model prefers on small data."""
    is_complete = request.param == "complete"
    monkeypatch.setattr(
        costs, "should_use_all_entries", lambda data: is_complete or not data.problem.l1_ratio
    )
    monkeypatch.setattr(costs, "compute_budget_per_alpha", lambda *_: math.inf)
    monkeypatch.setattr(costs, "choose_new_entry_count", lambda *_: 3)
    is_coordinate = request.param == "coordinate"
    disabled = "estimate_gram_cost" if is_coordinate else "estimate_sweep_cost"
    monkeypatch.setattr(costs, disabled, lambda *_: math.inf)
    monkeypatch.setattr(costs, "can_factor", lambda *_: not is_coordinate)
    return "coordinate" if is_coordinate else "active_set"


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial", "poisson"])
def test_gap_bounds_excess_over_cvxpy(loss, penalty, expected_method):
    X, y = generate_data(loss, 90, COLUMN_COUNT, density=0.5)
    settings = PENALTIES[penalty] | {"sample_weight": np.resize([1.0, 0.0, 2.5], len(y))}
    loss = loss.replace("multinomial", "logistic")
    problem = rs.Linear(sparse.csr_array(X) if "lasso" in penalty else X, y, loss, **settings)
    alphas = np.geomspace(1, 0.02, 12)
    reference = PenaltyReference(X, y, loss, alphas[-1], **settings)
    optimum = reference.compute_optimum()
    for tol in (1e-2, 1e-6):  # at the first, the true excess is large enough to test the bound
        results = rs.penalty_path(problem, alphas, tol=tol).results
        assert {result.method for result in results} == {expected_method}
        assert all(result.converged and result.gap <= tol * result.objective for result in results)
        assert results[-1].objective == pytest.approx(reference.objective(results[-1].x), rel=1e-10)
        assert results[-1].objective - optimum <= results[-1].gap + 1e-11 * optimum


@pytest.mark.parametrize(("loss", "target"), [("huber", "squared"), ("squared_hinge", "logistic")])
def test_piecewise_quadratic_path_matches_cvxpy(loss, target):
    X, y = generate_data(target, 90, COLUMN_COUNT)
    results = rs.penalty_path(
        rs.Linear(X, y, loss, l1_ratio=1.0), np.geomspace(1, 0.02, 12)
    ).results
    optimum = PenaltyReference(X, y, loss, 0.02, 1.0).compute_optimum()
    assert {result.method for result in results} == {"active_set"}
    assert results[-1].objective - optimum <= results[-1].gap + 1e-11 * optimum
    assert results[-1].objective == pytest.approx(optimum, rel=1e-6)


def test_collinear_lasso_path_matches_lars_at_its_breakpoints():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 40)).cumsum(axis=1).cumsum(axis=1) + 1000
    y = X[:, 5] - X[:, 9] + random.normal(size=60)
    alphas, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=40)
    path = rs.penalty_path(rs.Linear(X, y, "squared", l1_ratio=1.0), alphas)
    assert {result.method for result in path.results} == {"active_set"}
    np.testing.assert_allclose(path.coefficients, coefs.T, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_wide_fit_with_weak_penalty_satisfies_kkt_conditions(loss):
    X, y = generate_data(loss, 60, 2000)
    X[:, -1] = X[:, 0]
    alpha = 1e-5 * compute_default_alphas(rs.Linear(X, y, loss, l1_ratio=1.0))[0]
    result = rs.minimize(rs.Linear(X, y, loss, alpha, 1.0), tol=1e-10)
    z, w = X @ result.x[:-1] + result.x[-1], result.x[:-1]
    gradient = X.T @ ((z if loss == "squared" else expit(z)) - y) / len(y)
    assert result.converged
    assert "active_set" in result.method
    assert result.epochs < 60
    assert np.count_nonzero(w) <= len(y) + 1
    assert np.abs(gradient).max() < 1.001 * alpha
    np.testing.assert_allclose(gradient[w != 0], -alpha * np.sign(w[w != 0]), rtol=1e-3)


def test_screened_column_enters_after_residual_outgrows_its_bound(monkeypatch):
    monkeypatch.setattr(screening, "_DUAL_HEADROOM", 0.05)
    X, y = generate_data("squared", 200, 3000, density=0.01)
    path = rs.penalty_path(
        rs.Linear(sparse.csr_array(X), y, "squared", l1_ratio=1.0), [0.01, 0.003]
    )
    for alpha, w, b in zip(path.alphas, path.coefficients, path.intercepts, strict=True):
        assert np.abs(X.T @ (X @ w + b - y)).max() / len(y) == pytest.approx(alpha, rel=1e-3)


def test_objective_of_nearly_perfect_fit_is_accurate():
    X, _ = generate_data("squared", 200, 5)
    y = X @ [1, 2, 3, 4, 5] + 1e-7 * np.cos(np.arange(200))
    problem = rs.Linear(X, y, "squared", l1_ratio=0.0)
    path = rs.penalty_path(problem, np.geomspace(1, 1e-16, 9))
    for alpha, result in zip(path.alphas, path.results, strict=True):
        expected = problem.copy_with_alpha(alpha).objective(result.x)
        assert result.converged
        assert result.objective == pytest.approx(expected, rel=1e-6, abs=0)


def test_general_solvers_continue_where_batches_cannot_certify(monkeypatch):
    compute_gaps = batch.compute_gaps

    def reject_weak_penalties(unit, table, *arguments):
        objectives, gaps, has_violator = compute_gaps(unit, table, *arguments)
        return Gaps(objectives, np.where(table.alphas < 0.01, np.inf, gaps), has_violator)

    X, y = generate_data("logistic", 100, 10)
    problem, alphas = rs.Linear(X, y, l1_ratio=1.0), [0.1, 0.03, 0.003, 0.001]
    expected = [result.objective for result in rs.penalty_path(problem, alphas).results]
    monkeypatch.setattr(batch, "compute_gaps", reject_weak_penalties)
    results = rs.penalty_path(problem, alphas).results
    assert [result.method == "active_set" for result in results] == [True, True, False, False]
    assert [result.objective for result in results] == pytest.approx(expected, rel=1e-6)


def test_nearly_dependent_unpenalized_columns_are_not_certified_early():
    X, y = generate_data("squared", 100, 6)
    X[:, 1] = X[:, 0] + 1e-10 * y
    problem = rs.Linear(X, y, "squared", l1_ratio=1.0, penalty_factor={0: 0, 1: 0})
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        (result,) = rs.penalty_path(problem, [0.1]).results
    assert not result.converged or result.objective < 1e-6  # the optimum fits y almost exactly


def test_path_ends_with_unpenalized_fit():
    X, y = generate_data("squared", 50, 4)
    path = rs.penalty_path(rs.Linear(X, y, "squared", l1_ratio=1.0), [0.1, 0.1, 0.0])
    np.testing.assert_allclose(path.results[0].x, path.results[1].x, atol=1e-12)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(50)]), y)[0]
    np.testing.assert_allclose(path.results[2].x, expected)


@pytest.mark.parametrize("shape", [(400, 10_000), (100_000, 40)])
def test_standardized_path_allocates_less_than_a_copy(shape):
    X, y = generate_data("logistic", *shape)
    alphas = np.geomspace(0.2, 0.02, 10)
    rs.penalty_path(rs.Linear(X[:50], y[:50], l1_ratio=1.0, standardize=True), alphas)
    tracemalloc.start()
    try:
        rs.penalty_path(rs.Linear(X, y, l1_ratio=1.0, standardize=True), alphas, n_jobs=2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.2 * X.nbytes


def test_warm_start_outside_bounds_reaches_same_optimum():
    X, y = generate_data("logistic", 60, 400)
    problem = rs.Linear(X, y, alpha=0.003, l1_ratio=1.0, bounds=(-0.1, None))
    cold, warm = rs.minimize(problem), rs.minimize(problem, np.cos(np.arange(401)))
    assert warm.converged
    assert warm.x[:-1].min() == -0.1
    assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_interrupted_continuation_resumes_bitwise(tmp_path):
    X, y = generate_data("logistic", 60, 400)
    problem = rs.Linear(X, y, alpha=1e-4, l1_ratio=1.0)
    stopped = rs.minimize(problem, checkpoint=tmp_path, callback=lambda result: result.epochs == 2)
    expected = rs.minimize(problem)
    assert (stopped.method, stopped.converged) == ("active_set", False)
    assert stopped.objective - expected.objective <= stopped.gap
    np.testing.assert_array_equal(rs.minimize(problem, checkpoint=tmp_path).x, expected.x)
