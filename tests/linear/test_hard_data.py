"""Every loss, penalty and storage, on data where SGD stalls, with default settings."""

import math
import warnings

import numpy as np
import pytest
from scipy import optimize, sparse, special

import reshuffle as rs
from reshuffle.engine.driver import RunState, run_solver
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.cost_model import CostModel
from reshuffle.linear.solver_creation import create_linear_solver
from reshuffle.linear.solvers import newton_iteration, sdca
from reshuffle.orders import Order
from reshuffle.runtime import thread_pool
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.storage.base import Storage
from tests.convex import Convex
from tests.reference import Reference, make_nearly_separable_data, make_one_hot_matrix

LOSSES = ["logistic", "hinge", "squared_hinge", "squared", "huber", "poisson"]
TARGETS = [*((loss, 2) for loss in LOSSES), *((loss, 3) for loss in LOSSES[:3])]
PENALTIES = {"l2": 0.0, "elastic": 0.5, "l1": 1.0, "none": 0.0}
CASES = ["plain", "weak", "scales", "collinear", "huge rows", "weights", "rare", "separable"]
GRID = [
    (loss, class_count, penalty)
    for loss, class_count in TARGETS
    for penalty in PENALTIES
    if loss != "hinge" or penalty in ("l2", "elastic")
]


def create_hard_problem(loss, class_count, penalty, case, row_count=150, column_count=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, column_count)) * (
        rng.random((row_count, column_count)) < 0.7
    )
    scores = X[:, :4] @ rng.standard_normal((4, class_count)) / 2
    scores[:, 1] -= 3 * (case == "rare")
    noise = 0 if case == "separable" else 1
    if loss == "poisson":
        y = rng.poisson(np.exp(scores[:, 1])) if noise else np.exp(scores[:, 1]).round()
    elif loss in ("squared", "huber"):
        y = (scores[:, 1] + noise * rng.standard_t(3, row_count)) * (100 if case == "scales" else 1)
    else:
        y = (scores + noise * rng.gumbel(size=scores.shape)).argmax(axis=1)
        # Duplicate rows in every class prevent separation.
        X[: 3 * class_count * noise] = X[: 3 * noise].repeat(class_count, axis=0)
        y[: 3 * class_count * noise] = np.tile(np.arange(class_count), 3 * noise)
    weights = rng.choice([0, 0.01, 1, 1000], row_count) if case == "weights" else np.ones(row_count)
    if case == "scales":
        X *= np.geomspace(1e-3, 1e5, column_count)
    if case == "collinear":
        X += 100
        X[:, 4], X[:, 5] = X[:, 0], X[:, 1] + 1e-3 * X[:, 5]
    if case == "huge rows":
        X[-3:] *= 1000
    C = 1e4 if case in ("weak", "separable") else 1.0
    alpha = 0.0 if penalty == "none" else 1 / (C * weights.sum())
    return X, {
        "y": y,
        "loss": loss,
        "alpha": alpha,
        "l1_ratio": PENALTIES[penalty],
        "sample_weight": weights,
    }


def minimize_with_cost_model(problem, cost_model, method="auto", n_jobs=None):
    """Fit as `rs.minimize` does, with the solvers that `cost_model` selects."""
    tol = 1e-6
    with limit_blas_threads(), thread_pool.ThreadPool(n_jobs) as pool, np.errstate(all="ignore"):
        solver, absolute_tolerance = create_linear_solver(
            problem, pool, method, Order(), None, tol, cost_model=cost_model
        )
        return run_solver(RunState(solver), StoppingCriterion(1000, tol, absolute_tolerance, True))


def assert_optimal(result, reference, optimum):
    objective = reference.objective(result.x)
    assert result.converged
    assert result.objective == pytest.approx(objective, rel=1e-8, abs=1e-14)
    assert objective == pytest.approx(optimum, rel=1e-5, abs=1e-12)
    if result.gap is not None:
        assert objective - optimum - 1e-11 * objective <= result.gap <= 1e-6 * result.objective


@pytest.mark.parametrize(
    ("loss", "class_count", "penalty", "case"),
    [(*row, case) for row in GRID for case in CASES if (row[2], case) != ("none", "separable")],
)
def test_defaults_reach_optimum(loss, class_count, penalty, case):
    X, arguments = create_hard_problem(loss, class_count, penalty, case)
    results = [rs.minimize(rs.Linear(matrix, **arguments)) for matrix in (X, sparse.csr_array(X))]
    reference = Convex(X, **arguments)
    optimum = reference.solve()[0]
    if (loss, class_count, penalty) == ("logistic", 2, "l2"):  # CVXPY fails on the huge rows
        optimum = Reference(
            X, arguments["y"], loss, arguments["alpha"], True, arguments["sample_weight"]
        ).compute_optimum()
    for result in results:
        assert (result.gap is None) == (penalty == "none")
        assert_optimal(result, reference, optimum)


@pytest.fixture(params=["by class", "diagonal"])
def small_size_limits(request, monkeypatch):
    """Lower the size limits, so that small problems use iterative linear solvers and threads."""
    monkeypatch.setattr(Storage, "max_factored_dimension", 40 if request.param == "by class" else 2)
    monkeypatch.setattr(thread_pool, "MIN_THREAD_COST", 200)
    monkeypatch.setattr(
        "reshuffle.linear.hessians.preconditioner.supports_woodbury", lambda *_: False
    )


@pytest.mark.parametrize(("loss", "class_count", "penalty"), GRID)
@pytest.mark.usefixtures("small_size_limits")
def test_solvers_for_many_columns_reach_optimum(loss, class_count, penalty):
    X, arguments = create_hard_problem(
        loss, class_count, penalty, "plain", row_count=300, column_count=20
    )
    arguments["alpha"] *= 10
    problems = (
        rs.Linear(X, **arguments),
        rs.Linear(sparse.csr_array(X), **arguments).split_into_blocks(3),
    )
    reference = Convex(X, **arguments)
    optimum, coef = reference.solve()
    for problem in problems:
        result = minimize_with_cost_model(problem, CostModel(initial_working_set_size=2), n_jobs=2)
        assert_optimal(result, reference, optimum)
        if penalty == "l1":
            assert np.array_equal(problem.split(result.x)[0].T != 0, abs(coef) > 1e-6)


@pytest.mark.parametrize(
    ("loss", "class_count", "penalty"), [row for row in GRID if row[2] != "none"]
)
@pytest.mark.parametrize("case", ["scales", "weights"])
def test_gap_bounds_excess_after_every_epoch(loss, class_count, penalty, case):
    X, arguments = create_hard_problem(loss, class_count, penalty, case)
    reference, results = Convex(X, **arguments), []
    optimum = reference.solve()[0]
    with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
        for method in ("dual", "preconditioned"):
            rs.minimize(
                rs.Linear(X, **arguments), method=method, epochs=16, callback=results.append
            )
    assert results
    for result in results:
        assert reference.objective(result.x) * (1 - 1e-11) - optimum <= result.gap


@pytest.mark.parametrize("loss", ["logistic", "squared", "squared_hinge", "hinge"])
@pytest.mark.parametrize("case", ["weak", "scales", "collinear", "huge rows"])
def test_fit_converges_above_max_factored_dimension(loss, case):
    X, arguments = create_hard_problem(loss, 2, "l2", case, row_count=40, column_count=2100)
    result = rs.minimize(rs.Linear(X, **arguments))
    # The optimum lies in the span of the rows, so a rotation into that span preserves it.
    X_rotated = np.linalg.qr(X.T, mode="r").T
    assert result.converged
    optimum = Convex(X_rotated, **arguments).solve()[0]
    assert result.objective - optimum <= result.gap + 1e-9 * optimum


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("logistic", [0, 0, 0, 1, 1, 1]),
        ("logistic", [0, 0, 1, 0, 1, 1]),  # separable except for a tie
        ("logistic", [0, 1, 0, 1, 2, 2]),
        ("poisson", [0, 0, 0, 0, 0, 3]),
    ],
)
def test_unbounded_problem_warns(loss, y):
    problem = rs.Linear([[-2], [-1], [0], [0], [1], [2]], y, loss, alpha=0)
    with pytest.warns(rs.ConvergenceWarning, match="(?i)no minimiser"):
        result = rs.minimize(problem)
    assert not result.converged
    assert rs.minimize(problem.copy_with_alpha(1e-6)).converged


@pytest.mark.parametrize("loss", ["squared", "huber", "squared_hinge"])
def test_unpenalised_fit_reaches_zero_loss(loss):
    X, arguments = create_hard_problem(loss, 2, "none", "separable")
    result = rs.minimize(rs.Linear(X, **arguments))
    assert result.converged
    assert result.objective < 1e-20


def test_zero_weight_class_has_zero_probability():
    X, arguments = create_hard_problem("logistic", 3, "l2", "plain")
    y = arguments["y"]
    model = rs.LogisticRegression().fit(X, y, sample_weight=y != 1)
    assert model.predict_proba(X)[:, 1].max() < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_hinge_converges_on_wide_separable_unscaled_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((150, 2500)) * (rng.random((150, 2500)) < 0.012)
    X, y = X * np.geomspace(1e-3, 1e5, 2500), rng.choice([-1.0, 1.0], 150)
    result = rs.minimize(rs.Linear(sparse.csr_array(X), y, "hinge", fit_intercept=False))
    # No dual reaches 1, so they solve a least-squares problem over the non-negative numbers.
    factor = np.linalg.cholesky((X @ X.T) * np.outer(y, y)).T
    duals = optimize.nnls(factor, np.linalg.solve(factor.T, np.ones(150)))[0]
    assert duals.max() < 1
    assert result.converged
    assert result.objective == pytest.approx(duals.sum() / 2 / 150, rel=2e-6)


def compute_elastic_net_optimum(X, y, class_count):
    """Minimise the logistic objective with C=1 and l1_ratio=0.5 by SciPy's L-BFGS-B.

    The coefficients are differences of non-negative variables, which makes the L1 term linear.
    `Convex` is too slow and imprecise with thousands of columns.
    """
    X = sparse.csr_array(X - np.median(X, axis=0))  # the intercept absorbs the shift
    output_count = class_count if class_count > 2 else 1
    targets, coef_count = np.eye(class_count)[y], X.shape[1] * output_count

    def evaluate_objective(variables):
        parts, intercept = variables[:-output_count], variables[-output_count:]
        coef = (parts[:coef_count] - parts[coef_count:]).reshape(-1, output_count)
        z = np.zeros(targets.shape)
        z[:, -output_count:] = X @ coef + intercept
        log_probabilities = special.log_softmax(z, axis=1)
        residuals = (np.exp(log_probabilities) - targets)[:, -output_count:]
        gradient = (X.T @ residuals + coef / 2).ravel()
        value = parts.sum() / 2 + np.sum(coef**2) / 4 - np.sum(targets * log_probabilities)
        return value, np.concatenate([0.5 + gradient, 0.5 - gradient, residuals.sum(axis=0)])

    lower_bounds = np.append(np.zeros(2 * coef_count), np.full(output_count, -np.inf))
    result = optimize.minimize(
        evaluate_objective,
        np.zeros(len(lower_bounds)),
        method="L-BFGS-B",
        jac=True,
        bounds=optimize.Bounds(lower_bounds, np.inf),
        options={"ftol": 1e-15, "gtol": 1e-7},
    )
    return result.fun / len(y)


@pytest.mark.parametrize(("row_count", "class_count"), [(3000, 2), (150, 4)])
def test_elastic_net_reaches_optimum_on_wide_unscaled_data(row_count, class_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, 2500)) * (rng.random((row_count, 2500)) < 0.012)
    linear_predictors = X @ rng.standard_normal((2500, class_count)) / 4
    y = (linear_predictors + rng.gumbel(size=linear_predictors.shape)).argmax(axis=1)
    if class_count == 2:
        X[:, :12] += 100
        X[:, 1] = X[:, 0]
    else:
        X[5:8] *= 1e3
    problem = rs.Linear(sparse.csr_array(X), y, l1_ratio=0.5)
    result = rs.minimize(problem, epochs=300)
    assert result.converged
    assert problem.objective(result.x) == pytest.approx(result.objective, rel=1e-9)
    optimum = compute_elastic_net_optimum(X, y, class_count)
    assert result.objective == pytest.approx(optimum, rel=1e-5)
    assert result.objective - optimum <= result.gap + 1e-11 * optimum


@pytest.mark.parametrize("loss", ["logistic", "squared", "poisson"])
@pytest.mark.parametrize(("duplicate_fraction", "expects_groups"), [(0.0, True), (0.7, False)])
def test_sdca_groups_rows_only_if_overlap_is_small(
    loss, duplicate_fraction, expects_groups, monkeypatch
):
    rng, group_sizes = np.random.default_rng(0), []
    X = make_one_hot_matrix(24_000, 6, 3000, rng)
    X = X[np.where(rng.random(24_000) < duplicate_fraction, 0, np.arange(24_000))]
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.3, X.shape[1]))).clip(0, 1)
    problem, choose_group_size = (
        rs.Linear(X * 0.4, y, loss, fit_intercept=False),
        sdca.choose_group_size,
    )
    monkeypatch.setattr(
        sdca,
        "choose_group_size",
        lambda *a: group_sizes.append(choose_group_size(*a)) or group_sizes[-1],
    )
    result = rs.minimize(problem, method="dual", n_jobs=2)
    assert (group_sizes[0] == 8) == expects_groups
    monkeypatch.setattr(sdca, "choose_group_size", lambda *_: 1)
    ungrouped = rs.minimize(problem, method="dual", n_jobs=2)
    assert (result.converged, result.method) == (True, "dual")
    assert result.epochs <= 1.25 * ungrouped.epochs + 1
    assert abs(result.objective - ungrouped.objective) <= max(result.gap, ungrouped.gap)


@pytest.mark.parametrize("loss", ["logistic", "squared", "squared_hinge"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unscaled_and_one_hot_columns_need_no_full_factorization(loss, fit_intercept, monkeypatch):
    rng = np.random.default_rng(0)
    raw = rng.normal([2013, 1000, 0], [1, 700, 1e-3], (3000, 3))
    X = sparse.hstack([make_one_hot_matrix(3000, 4, 300, rng), raw], "csr")
    y = np.sign(raw[:, 0] - 2013 + X[:, :1200] @ rng.normal(size=1200))
    problem = rs.Linear(X, y, loss, fit_intercept=fit_intercept)
    with monkeypatch.context() as patch:
        patch.setattr(newton_iteration, "factor_full_hessian", None)
        result = minimize_with_cost_model(problem, CostModel(min_sdca_epochs=math.inf))
    factored = rs.minimize(problem, method="preconditioned", tol=1e-9)
    assert result.converged
    assert -factored.gap <= result.objective - factored.objective <= result.gap


def test_subsampled_newton_epoch_handles_uncentred_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 8))
    y = X.sum(axis=1) + rng.logistic(size=30_000) > 0
    results = []
    result = rs.minimize(rs.Linear(X + 100, y), method="preconditioned", callback=results.append)
    assert results[0].objective < 1.01 * result.objective


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("case", ["plain", "scales", "weights", "rare", "separable"])
def test_interior_point_method_reaches_optimum(loss, case):
    X, arguments = create_hard_problem(loss, 2, "l2", case)
    optimum = Convex(X, **arguments).solve()[0]
    problem = rs.Linear(sparse.csr_array(X), **arguments).split_into_blocks(2)
    cost_model = CostModel(max_hinge_newton_epochs=1)
    result = minimize_with_cost_model(problem, cost_model, "preconditioned")
    assert result.method.endswith("interior")
    assert result.converged
    assert result.objective == pytest.approx(problem.objective(result.x), rel=1e-9)
    assert -1e-7 * optimum <= result.objective - optimum <= result.gap + 1e-9 * optimum


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_nearly_separable_unscaled_data_converges_in_few_epochs(loss):
    X, y = make_nearly_separable_data(600, 200)
    model = rs.LinearSVC(loss=loss).fit(X, y)
    assert model.result_.converged
    assert model.n_iter_ < 80
    # An epoch limit inside the interior-point method keeps the best earlier point.
    switch_epoch = next(row for row in model.result_.history if row.method == "interior").epoch
    with pytest.warns(rs.ConvergenceWarning):
        before, inside = [
            rs.LinearSVC(loss=loss, max_iter=switch_epoch + k).fit(X, y) for k in (-1, 1)
        ]
    assert inside.result_.objective <= before.result_.objective * (1 + 1e-9)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_l1_fit_is_certified_with_timestamp_column(loss):
    X, arguments = create_hard_problem(loss, 2, "l1", "plain", row_count=2000)
    X[:, 0] = 1.7e9 + 1e7 * X[:, 0]
    result = rs.minimize(rs.Linear(X, **arguments))
    X[:, 0] -= 1.7e9  # the intercept absorbs the shift
    centred = rs.minimize(rs.Linear(X, **arguments))
    assert result.converged
    assert result.objective == pytest.approx(centred.objective, rel=1e-6)
