import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info

import reshuffle as rs
from reshuffle.orders import ORDERS, Order
from reshuffle.runtime import thread_pool
from tests.reference import Reference, assert_certified, make_data

METHODS = ["dual", "preconditioned"]


@pytest.fixture
def problem():
    return rs.Linear(*make_data(), alpha=0.01)


def make_wide_data(row_count=1000, column_count=40_000, entries_per_row=20):
    rng = np.random.default_rng(0)
    indices = (column_count ** rng.random(row_count * entries_per_row)).astype(int) - 1
    starts = np.arange(row_count + 1) * entries_per_row
    X = sparse.csr_array(
        (rng.random(row_count * entries_per_row), indices, starts), (row_count, column_count)
    )
    X.sum_duplicates()
    return X, rng.integers(2, size=row_count)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("create_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("alpha", "intercept"), [(0.0, True), (0.3, False), (50.0, True)])
def test_sgd_matches_reference_updates(order, loss, create_matrix, alpha, intercept):
    X, y = make_data(40, 5, loss, density=0.6)
    options = {"fit_intercept": intercept, "sample_weight": np.linspace(0, 2, 40), "offset": y / 4}
    reference = Reference(X, y, loss, alpha, **options)
    x = x0 = np.linspace(-1, 1, 5 + intercept)
    for epoch in range(3):
        for i in Order(order, 4).generate_indices(40, epoch):
            x = x - 0.02 * reference.compute_term_gradient(i, x)
    problem = rs.Linear(create_matrix(X), y, loss, alpha, **options)
    result = rs.minimize(problem, x0, "sgd", order, step=0.02, epochs=3, seed=4)
    assert result.x == pytest.approx(x, rel=1e-11, abs=1e-14)
    assert result.epochs == 3
    assert (result.gap is None) == (alpha == 0)
    assert problem.gradient(x) == pytest.approx(reference.gradient(x))
    assert problem.objective(x) == pytest.approx(reference.objective(x))


def test_sgd_needs_no_step_and_stops_on_the_gap(problem):
    result = rs.minimize(problem, method="sgd", tol=1e-4)
    assert_certified(result, Reference(*make_data(), "logistic", 0.01), tol=1e-4)


def test_diverging_step_size_raises():
    with pytest.raises(FloatingPointError, match="step=10 is too long"):
        rs.minimize(rs.Linear(*make_data(loss="squared"), "squared"), method="sgd", step=10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", ORDERS)
def test_every_order_reaches_the_optimum(problem, method, order):
    result = rs.minimize(problem, method=method, order=order)
    assert_certified(result, Reference(*make_data(), "logistic", 0.01))


def test_reshuffling_takes_fewer_epochs_than_other_orders():
    problem = rs.Linear(*make_wide_data(5000), alpha=1e-3, fit_intercept=False)
    epochs = {order: rs.minimize(problem, order=order).epochs for order in ORDERS}
    assert epochs.pop("reshuffle") < min(epochs.values())


def test_auto_selects_method_from_data():
    assert rs.minimize(rs.Linear(*make_wide_data())).method == "dual"
    assert rs.minimize(rs.Linear(*make_data(5000, 20))).method == "newton"
    assert rs.minimize(rs.Linear(*make_data(5000, 60))).method == "preconditioned+newton"


@pytest.mark.parametrize("method", METHODS)
def test_epoch_limit_warns(problem, method):
    with pytest.warns(rs.ConvergenceWarning, match="ran out of epochs"):
        result = rs.minimize(problem, method=method, epochs=1)
    assert not result.converged
    assert result.gap > 1e-6 * result.objective


def test_zero_tol_warns_about_floating_point_precision():
    with pytest.warns(rs.ConvergenceWarning, match="floating-point"):
        result = rs.minimize(rs.Linear(*make_data()), tol=0)
    assert result.epochs < 200


@pytest.mark.parametrize("method", [*METHODS, "sgd"])
def test_history_has_a_row_for_each_epoch(problem, method):
    result = rs.minimize(problem, method=method, tol=1e-3)
    assert [row.epoch for row in result.history] == list(range(1, result.epochs + 1))
    assert all(0 < row.objective < 2 for row in result.history)
    assert result.history[-1][2:] == (pytest.approx(problem.objective(result.x)), result.gap, True)


@pytest.mark.parametrize("method", METHODS)
def test_callback_receives_every_epoch_and_does_not_change_result(problem, method):
    snapshots = []
    with_callback = rs.minimize(problem, method=method, callback=snapshots.append)
    assert with_callback.x.tobytes() == rs.minimize(problem, method=method).x.tobytes()
    objectives = [problem.objective(result.x) for result in snapshots]
    assert [row.objective for row in with_callback.history] == pytest.approx(objectives)


def test_callback_stops_run(problem):
    result = rs.minimize(problem, method="dual", callback=lambda result: result.epochs == 2)
    assert (result.epochs, result.converged) == (2, False)


def test_progress_is_written_to_stderr_only_if_verbose(problem, capsys):
    rs.minimize(problem)
    assert "epoch" not in capsys.readouterr().err
    result = rs.minimize(problem, verbose=True)
    captured = capsys.readouterr()
    assert not captured.out
    assert captured.err.count("objective") == result.epochs


@pytest.mark.parametrize("method", METHODS)
def test_optimal_x0_saves_epochs_and_distant_x0_converges(problem, method):
    cold_start = rs.minimize(problem, method=method, tol=1e-9)
    assert rs.minimize(problem, cold_start.x, method).epochs <= 2 < cold_start.epochs
    distant_start = rs.minimize(problem, -1e4 * cold_start.x, method)
    assert_certified(distant_start, Reference(*make_data(), "logistic", 0.01))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_jobs", [2, 5])
def test_multithreaded_fit_is_deterministic_and_converges(method, n_jobs, monkeypatch):
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 500)
    monkeypatch.setattr(thread_pool, "MAX_CALL_COST", 5000)
    X, y = make_data(3000, 30, density=0.2)
    runs = [
        rs.minimize(
            rs.Linear(sparse.csr_array(X), y, alpha=1e-4), method=method, n_jobs=n_jobs, seed=s
        )
        for s in (0, 0, 1)
    ]
    assert runs[0].x.tobytes() == runs[1].x.tobytes() != runs[2].x.tobytes()
    assert_certified(runs[0], Reference(X, y, "logistic", 1e-4))


def test_concurrent_runs_share_a_problem_and_restore_blas(problem):
    expected, blas_state = rs.minimize(problem), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: rs.minimize(problem), range(12)))
    assert {result.x.tobytes() for result in results} == {expected.x.tobytes()}
    assert threadpool_info() == blas_state


def measure_peak_bytes(X, y):
    rs.minimize(rs.Linear(X, y))  # compiling allocates too
    tracemalloc.start()
    try:
        assert rs.minimize(rs.Linear(X, y, n_jobs=2), n_jobs=2).converged
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_scales_with_dimensions_not_entry_count():
    X, y = make_data(50_000, 200)
    assert measure_peak_bytes(X.astype(np.float32), y) < X.size * 4 / 3
    assert measure_peak_bytes(*make_wide_data(1000, 4_000_000)) < 160 * 4_000_000
    X, y = make_wide_data(5000, 10_000, entries_per_row=1000)
    assert measure_peak_bytes(X / 30, y) < X.nnz


def test_column_count_beyond_memory_raises():
    X = sparse.csr_array(([1.0, 2.0], [0, 2**45], [0, 1, 2]), (2, 2**45 + 1))
    with pytest.raises(MemoryError, match="columns need about"):
        rs.minimize(rs.Linear(X, [0, 1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "adam"}, "method='adam' is unsupported"),
        ({"order": "random"}, "order must be one of"),
        ({"step": 0.1}, "needs no step"),
        ({"method": "sgd", "step": -1}, "step must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"epochs": 2.5}, "epochs must be"),
        ({"tol": float("nan")}, "tol must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"x0": np.zeros(8)}, "9 entries, the last being the intercept"),
        ({"x0": np.full(9, np.nan)}, "NaN"),
    ],
)
def test_invalid_options_raise_with_parameter_name(problem, settings, message):
    with pytest.raises(ValueError, match=message):
        rs.minimize(problem, **settings)
