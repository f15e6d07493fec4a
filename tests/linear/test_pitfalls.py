"""Cases where other tools return incorrect results without a warning, or run out of memory."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file, load_iris, load_svmlight_file

import reshuffle as rs
from tests.convex import Convex
from tests.reference import Reference, assert_certified, make_data


def test_large_intercept_is_equal_for_dense_sparse_and_file_input(command, tmp_path):
    X, y = make_data(500, 5, "squared")
    y += 99.5
    dump_svmlight_file(X, y, str(tmp_path / "data"))
    command("fit", "data", "-o", "m", "--loss", "squared")
    models = rs.Ridge().fit(X, y), rs.Ridge().fit(sparse.csr_array(X), y), rs.load(tmp_path / "m")
    for model in models:
        assert_certified(model.result_, Reference(X, y, "squared", 1 / 500))
        assert model.intercept_ == pytest.approx(100, abs=0.2)


def test_weak_penalty_does_not_cause_false_convergence():
    X, y = make_data(2000, 200)
    problem, reference = rs.Linear(X, y, alpha=1e-7), Reference(X, y, "logistic", 1e-7)
    assert_certified(rs.minimize(problem), reference)
    with pytest.warns(rs.ConvergenceWarning):
        result = rs.minimize(problem, epochs=1)
    assert not result.converged
    assert result.gap >= result.objective - reference.compute_optimum()


def test_l1_path_on_unscaled_iris_has_expected_supports():
    X, y = (column[50:] for column in load_iris(return_X_y=True))
    problem = rs.Linear(X, y, l1_ratio=1)
    path = rs.penalty_path(problem, np.geomspace(1e-4, 1, 16))
    for alpha, result in zip(path.alphas, path.results, strict=True):
        optimum, coef = Convex(X, y, "logistic", alpha, 1.0).solve()
        assert result.objective == pytest.approx(optimum, rel=1e-6)
        assert np.array_equal(result.x[:-1] != 0, abs(coef[:, 0]) > 1e-6)


def test_poisson_fits_mostly_zero_counts_with_exposures(tmp_path):
    rng = np.random.default_rng(0)
    X, exposure = rng.standard_normal((5000, 5)), rng.uniform(0.1, 2, 5000)
    y = rng.poisson(exposure * np.exp(X @ [0.5, 0, -0.3, 0, 0.1] - 1.6))
    assert 0.75 < np.mean(y == 0) < 0.85
    dump_svmlight_file(X, y, str(tmp_path / "claims"))
    offset = np.log(exposure)
    model = rs.PoissonRegressor(alpha=1e-4).fit(*rs.read_libsvm(tmp_path / "claims"), offset=offset)
    optimum = Convex(X, y, "poisson", 1e-4, offset=offset).solve()[0]
    assert model.result_.objective == pytest.approx(optimum, rel=1e-6)
    assert model.predict(X, offset).sum() == pytest.approx(y.sum(), rel=1e-3)


def test_history_has_one_row_per_epoch():
    problem = rs.Linear(*make_data(), alpha=1e-6)
    with pytest.warns(rs.ConvergenceWarning):
        result = rs.minimize(problem, method="dual", epochs=5)
    assert len(result.history) == 5
    assert result.history[-1].objective == pytest.approx(problem.objective(result.x))


def test_sklearn_svmlight_matrix_is_accepted(tmp_path):
    (tmp_path / "two").write_text("1 1:1\n-1 2:1\n")
    X, y = load_svmlight_file(tmp_path / "two")
    for estimator_class in (rs.LogisticRegression, rs.LinearSVC):
        assert estimator_class().fit(X, y).predict(X).tolist() == [1, -1]


def test_many_classes_raise_memory_error_before_fitting(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    X = np.random.default_rng(0).standard_normal((20_000, 20))
    with pytest.raises(MemoryError, match=r"2,500 classes need about \d"):
        rs.LogisticRegression().fit(X, np.arange(20_000) % 2500)


def make_exposure_data(exposures):
    rng = np.random.default_rng(0)
    exposure = rng.choice(exposures, 60)
    return rng.standard_normal((60, 2)), rng.poisson(5, 60), exposure


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_huge_exposure_as_offset_raises(fit_intercept):
    X, y, exposure = make_exposure_data([150.0, 4000.0])
    with pytest.raises(ValueError, match=r"offset reaches 4000.*logarithm"):
        rs.Linear(X, y, "poisson", offset=exposure, fit_intercept=fit_intercept)


@pytest.mark.parametrize("exposures", [[1.0, 40.0, 110.0], [2000.0, 2001.0], [-2000.0, 0.0]])
def test_large_offsets_reach_a_stationary_point(exposures):
    X, y, exposure = make_exposure_data(exposures)
    result = rs.minimize(rs.Linear(X, y, "poisson", 0.1, offset=exposure), tol=1e-12)
    residuals = np.exp(X @ result.x[:-1] + result.x[-1] + exposure) - y
    assert result.converged
    assert residuals.mean() == pytest.approx(0, abs=1e-3)
    assert residuals @ X / 60 == pytest.approx(-0.1 * result.x[:-1], abs=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["dual", "preconditioned"])
def test_overflowing_start_gives_a_finite_result(method):
    X, y, _ = make_exposure_data([1.0])
    result = rs.minimize(rs.Linear(X, y, "poisson", 1e-6), [1e4, 0, 0], method, epochs=1)
    assert np.isfinite([result.objective, result.gap, *result.x]).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("column_count", [4, 2100])
@pytest.mark.parametrize(
    "model",
    [
        rs.Ridge(),
        rs.Lasso(0.01),
        rs.ElasticNet(0.01),
        rs.Huber(alpha=0.01, delta=0.1),
        rs.PoissonRegressor(alpha=0.01),
        rs.LogisticRegression(),
        rs.LinearSVC(),
        rs.LinearSVC(loss="hinge"),
    ],
    ids=repr,
)
def test_repeated_single_epochs_approach_the_optimum(model, column_count):
    rng = np.random.default_rng(0)
    X = sparse.random_array((150, column_count), density=min(1, 8 / column_count), rng=rng)
    y = np.digitize(X @ rng.normal(size=column_count), [-0.5, 0.5])
    optimum = clone(model).fit(X, y).result_.objective
    model = clone(model).set_params(warm_start=True, max_iter=1, random_state=0)
    excess = np.array([model.fit(X, y).result_.objective for _ in range(20)]) - optimum
    assert (np.diff(excess) <= 1e-12).all()
    assert excess[-1] <= max(0.1 * excess[0], 1e-6 * optimum)
