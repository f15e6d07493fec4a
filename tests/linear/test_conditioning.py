"""Ill-conditioned linear problems: `converged` is true at the optimum, and only there."""

import warnings
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import linalg, optimize, sparse

import reshuffle as rs
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.datasets.formats import ReadOptions
from reshuffle.linear.solvers import least_squares, safeguard
from reshuffle.storage.base import Storage
from tests.convex import Convex
from tests.reference import make_one_hot_matrix


def solve_exact_least_squares(X, y, weights):
    """Return the least-squares coefficients and intercept, by rational arithmetic."""
    table = np.vectorize(Fraction, otypes=[object])(np.column_stack([X, np.ones(len(y)), y]))
    system = (table[:, :-1].T * [Fraction(weight) for weight in weights]) @ table
    for pivot in range(len(system)):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:, -1].astype(float)


def make_powers(x, degree):
    return x[:, np.newaxis] ** np.arange(1, degree + 1)


def make_polynomial_data(name):
    """Return data of the kinds in NIST's Statistical Reference Datasets."""
    rng = np.random.default_rng(0)
    if name == "filip":
        x = rng.uniform(-9, -3, 80)
        return make_powers(x, 10), np.arctan(x + 6) + 0.01 * rng.standard_normal(80)
    if name == "pontius":
        x = np.tile(np.linspace(1.5e5, 3e6, 20), 2)
        return make_powers(x, 2), 1e-2 + 7e-7 * x - 3e-15 * x**2 + rng.normal(0, 2e-4, 40)
    if name == "longley":
        offsets = np.array([80, 2e5, 2e3, 1e5, 1947])
        trends = np.outer(np.arange(16), [2, 2e4, 1e2, 1e3, 1]) + offsets
        X = trends + rng.standard_normal((16, 5)) * [1, 5e3, 5e2, 1e2, 0]
        return X, X @ [15, -0.03, -2, -0.05, 1800] - 3.4e6 + rng.normal(0, 300, 16)
    X = make_powers(np.arange(21.0), 5)
    return X, 1 + X.sum(axis=1) + {"wampler1": 0, "wampler5": 2e7}[name] * rng.normal(size=21)


def compute_relative_error(x, expected):
    return np.abs(x / expected - 1).max()


def make_year_data(loss, row_count=300):
    """Return four powers of a year, the same columns in a well-conditioned basis, and labels."""
    rng = np.random.default_rng(1)
    year = rng.integers(1950, 1990, row_count).astype(float)
    centered = (year - 1970) / 20
    signal = 2 * np.cos(4 * centered)
    noisy_signal = signal + rng.logistic(size=row_count)
    labels = {
        "squared": noisy_signal,
        "huber": 100 * noisy_signal,
        "poisson": 1 + rng.poisson(np.exp(signal)),
        "multinomial": np.digitize(noisy_signal, [-1, 1]),
    }
    return make_powers(year, 4), make_powers(centered, 4), labels.get(loss, noisy_signal > 0)


@pytest.mark.parametrize("name", ["filip", "pontius", "longley", "wampler1", "wampler5"])
@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_is_as_accurate_as_qr(name, weighted):
    X, y = make_polynomial_data(name)
    weights = np.arange(len(y)) % 4.0 if weighted else np.ones(len(y))
    expected, row_scales = solve_exact_least_squares(X, y, weights), np.sqrt(weights)
    q, r = np.linalg.qr(np.column_stack([X, np.ones(len(y))]) * row_scales[:, np.newaxis])
    qr_error = compute_relative_error(linalg.solve_triangular(r, q.T @ (row_scales * y)), expected)
    options = {"sample_weight": weights if weighted else None}
    for rows, block_count in ((X, 1), (sparse.csr_array(X), 3)):
        result = rs.minimize(
            rs.Linear(rows, y, "squared", 0, **options).split_into_blocks(block_count)
        )
        assert result.converged
        assert compute_relative_error(result.x, expected) <= max(qr_error, 1e-12)


def test_least_squares_on_disk_matches_exact_solution(tmp_path):
    X, y = make_polynomial_data("filip")
    table = np.tile(np.column_stack([X, y]), (40, 1))
    header = ",".join([*(f"x{power}" for power in range(10)), "y"])
    np.savetxt(tmp_path / "data.csv", table, "%.17g", ",", header=header, comments="")
    fit_config = FitConfig(loss="squared", alpha=0.0, memory="300K")
    fitted = fit_model([tmp_path / "data.csv"], ReadOptions(target="y"), fit_config)
    assert fitted.problem.storage.description == "on disk"
    expected = solve_exact_least_squares(X, y, np.ones(len(y)))
    assert compute_relative_error(fitted.model.results[0].x, expected) < 1e-11


def test_dependent_columns_share_their_coefficient():
    X, y = make_polynomial_data("longley")
    expected = solve_exact_least_squares(X, y, np.ones(len(y)))
    model = rs.Ridge(alpha=0).fit(np.column_stack([X, X[:, 0], np.full(len(y), 7.0)]), y)
    assert model.result_.converged
    assert model.coef_[[0, 5]] == pytest.approx(expected[0] / 2, rel=1e-6)
    assert model.coef_[1:5] == pytest.approx(expected[1:5], rel=1e-9)
    assert abs(model.coef_[6]) < 1e-6 * abs(model.intercept_)


def test_well_conditioned_least_squares_skips_extended_precision(monkeypatch):
    monkeypatch.delattr(least_squares, "evaluate_compensated")
    X = np.random.default_rng(0).normal(3, 1, (60, 5))
    result = rs.minimize(rs.Linear(X[:, 1:], X[:, 0], "squared", 0))
    assert (result.converged, result.epochs) == (True, 1)
    assert result.x == pytest.approx(
        solve_exact_least_squares(X[:, 1:], X[:, 0], np.ones(60)), rel=1e-12
    )


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "huber", "squared_hinge"])
def test_unpenalized_optimum_is_independent_of_basis(loss):
    powers, centered, y = make_year_data(loss)
    loss = loss.replace("multinomial", "logistic")
    result = rs.minimize(rs.Linear(powers, y, loss, 0))
    assert (result.converged, result.gap) == (True, None)
    assert result.objective == pytest.approx(Convex(centered, y, loss, 0.0).solve()[0], rel=2e-6)


def test_tiny_ridge_penalty_reaches_least_squares_optimum():
    powers, centered, y = make_year_data("squared")
    result = rs.minimize(rs.Linear(powers, y, "squared", 1e-30))
    assert result.converged
    assert result.objective == pytest.approx(Convex(centered, y, "squared", 0.0).solve()[0], 2e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_unfactored_fit_resolves_powers_with_categorical_columns(loss, monkeypatch):
    powers, centered, y = make_year_data(loss)
    categories = make_one_hot_matrix(len(y), 2, 15, np.random.default_rng(0))
    expected = rs.minimize(rs.Linear(sparse.hstack([categories, centered]), y, loss, 0)).objective
    monkeypatch.setattr(Storage, "max_factored_dimension", 10)
    result = rs.minimize(rs.Linear(sparse.hstack([categories, powers]), y, loss, 0))
    assert result.converged
    assert result.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("seed", range(12))
def test_unpenalized_huber_reaches_median_regression(seed):
    rng = np.random.default_rng(seed)
    row_count = (15, 40, 150)[seed % 3]
    X = rng.integers(1, [300, 5], (row_count, 2)).astype(float)
    y = (X @ [2e3, 3e4] + 4e4 * rng.standard_t(2, row_count)).round(-3)
    problem, design = rs.Linear(X, y, "huber", 0), np.column_stack([X, np.ones(row_count)])
    median_fit = optimize.linprog(y, A_eq=design.T, b_eq=np.zeros(3), bounds=(-1, 1))
    result = rs.minimize(problem)
    assert result.converged
    assert result.objective <= problem.objective(median_fit.eqlin.marginals) * (1 + 1e-6)


def make_labels(loss, linear_predictors, rng):
    noisy_signal = linear_predictors + rng.logistic(size=len(linear_predictors))
    if loss == "poisson":
        return rng.poisson(np.exp(linear_predictors / 2))
    return 1e4 * noisy_signal if loss in ("squared", "huber") else noisy_signal > 0


@pytest.mark.parametrize(
    "loss", ["logistic", "hinge", "squared_hinge", "squared", "huber", "poisson"]
)
@pytest.mark.parametrize("constant", [20270108.0, 1.8e12])
def test_constant_column_under_l1_is_certified(loss, constant):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    arguments = make_labels(loss, X[:, 0], rng), loss, 1e-5, 0.5 if loss == "hinge" else 1.0
    result = rs.minimize(rs.Linear(np.column_stack([X, np.full(200, constant)]), *arguments))
    expected = rs.minimize(rs.Linear(X, *arguments))
    assert result.converged
    assert -expected.gap <= result.objective * (1 + 1e-11) - expected.objective
    assert result.objective * (1 - 1e-11) - expected.objective <= result.gap


@pytest.mark.parametrize("constant", [20270108.0, 1.8e12])
def test_constant_column_in_working_set_is_certified(constant):
    rng = np.random.default_rng(1)
    noise_columns = 1e-9 * sparse.random_array((1000, 2100), density=0.002, rng=rng)
    X = rng.standard_normal((1000, 3))
    arguments = 10 * make_labels("squared", X[:, 0], rng), "squared", 1e-5, 1.0
    X_wide = sparse.hstack([noise_columns, X, np.full((1000, 1), constant)])
    result = rs.minimize(rs.Linear(X_wide, *arguments))
    assert result.converged
    assert result.objective == pytest.approx(rs.minimize(rs.Linear(X, *arguments)).objective, 1e-6)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "squared", "huber"])
def test_extreme_weight_is_certified(loss):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((400, 8))
    y, weights = make_labels(loss, X.sum(axis=1), rng), np.append(np.ones(399), 1e10)
    problem = rs.Linear(X * np.logspace(-7, 7, 8), y, loss, 1e-3, sample_weight=weights)
    result = rs.minimize(problem)
    assert result.converged
    assert result.objective == pytest.approx(problem.objective(result.x), rel=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        rs.LogisticRegression(),
        rs.LogisticRegression(l1_ratio=1),
        rs.LinearSVC(),
        rs.LinearSVC(loss="hinge"),
        rs.LinearSVC(l1_ratio=1),
        rs.Ridge(),
        rs.Lasso(),
        rs.ElasticNet(),
        rs.Huber(),
        rs.Huber(alpha=1e-6, l1_ratio=1),
        rs.PoissonRegressor(),
    ],
    ids=repr,
)
def test_wide_collinear_columns_of_extreme_scale_are_certified(model):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((40, 6))
    logarithms = factors @ rng.normal(0, 0.3, (6, 110)) + rng.normal(0, 0.02, (40, 110))
    X = np.exp(logarithms) * np.geomspace(1e-4, 1e10, 110)
    result = model.fit(X, 1.0 * (factors[:, 0] + rng.logistic(size=40) > 0)).result_
    assert result.converged
    assert 0 <= result.gap <= 1e-6 * result.objective


@pytest.mark.parametrize(
    "loss", ["logistic", "hinge", "squared_hinge", "squared", "huber", "poisson"]
)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.9])
def test_exact_fallback_gap_bounds_excess_after_every_epoch(loss, l1_ratio, monkeypatch):
    monkeypatch.setattr(safeguard, "_MAX_FAST_EPOCHS", 1)
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((80, 8)), rng.choice([0, 0.1, 1, 30], 80)
    y = make_labels(loss, X[:, 0] + X[:, 1], rng) / (1e4 if loss in ("squared", "huber") else 1)
    arguments = {
        "y": y,
        "loss": loss,
        "alpha": 0.05,
        "l1_ratio": l1_ratio,
        "sample_weight": weights,
    }
    reference, results = Convex(X, **arguments), []
    optimum, coefficients = reference.solve()
    problem = rs.Linear(X, **arguments).split_into_blocks(2)
    final = rs.minimize(problem, method="preconditioned", callback=results.append)
    assert final.converged
    assert np.array_equal(final.x[:-1] != 0, abs(coefficients[:, 0]) > 1e-6)
    assert results
    for result in results:
        assert reference.objective(result.x) * (1 - 1e-11) - optimum <= result.gap


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_exact_fit_has_nonnegative_objective_and_gap(loss):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(0, 1e7, (8, 30)), rng.poisson(1e6, 8)
        with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
            result = rs.minimize(rs.Linear(X, y, loss, 1e-6))
        assert 0 <= result.objective < 1e-9
        assert result.gap >= 0


@pytest.mark.xdist_group("cluster")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ill_conditioned_fits_on_dask(monkeypatch):
    X, y = make_polynomial_data("filip")
    powers, _, labels = make_year_data("huber")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=False, protocol="tcp", **options) as cluster,
        Client(cluster),
    ):
        model = rs.Ridge(alpha=0).fit(da.from_array(X, (20, -1)), da.from_array(y, 20))
        monkeypatch.setattr(safeguard, "_MAX_FAST_EPOCHS", 1)
        huber = rs.Huber(alpha=0.01, l1_ratio=1)
        result = huber.fit(da.from_array(powers, (75, -1)), da.from_array(labels, 75)).result_
    expected = solve_exact_least_squares(X, y, np.ones(len(y)))
    assert compute_relative_error(model.result_.x, expected) < 1e-11
    assert result.converged
    assert result.method.endswith("interior")
    assert result.objective == pytest.approx(huber.fit(powers, labels).result_.objective, rel=2e-6)
