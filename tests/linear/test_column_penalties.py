"""Penalty factors, standardisation, bounds and groups, against CVXPY and the KKT conditions."""

import math
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning

import reshuffle as rs
from reshuffle.linear import selection
from reshuffle.storage.base import Storage
from tests.linear.penalty_reference import PenaltyReference
from tests.reference import Reference, make_data, make_one_hot_matrix

LOSSES = [
    ("squared", 1),
    ("huber", 1),
    ("poisson", 1),
    ("logistic", 2),
    ("logistic", 3),
    ("hinge", 2),
    ("squared_hinge", 3),
]
FACTORS = np.array([0.5, 2, 1, 3, 0.2, 1, 1, 1, 1, 1])
FREE_FACTORS = FACTORS * [0, 1, 0, 1, 1, 1, 0, 0, 0, 0]  # with a whole one-hot block
GROUPS = np.array([0, 0, 1, 2, 2, 0, 3, 3, 3, 3])
BOUNDS = (
    np.array([0.05, -np.inf, 0, -0.1, 0.1, -np.inf, 0, -np.inf, -np.inf, -0.2]),
    np.array([0.3, -0.05, np.inf, 0.1, 0.1, np.inf, np.inf, 0, np.inf, 0.2]),
)
PENALTIES = {
    "factors": {"penalty_factor": FACTORS, "standardize": True},
    "zero factors": {"penalty_factor": FREE_FACTORS},
    "positive": {"penalty_factor": FREE_FACTORS, "positive": True},
    "bounds": {"penalty_factor": FACTORS, "bounds": BOUNDS},
    "groups": {"penalty_factor": FACTORS, "groups": GROUPS, "standardize": True},
    "all": {"penalty_factor": FACTORS * (FACTORS != 2), "groups": GROUPS, "bounds": BOUNDS},
}


def make_table(loss, class_count, seed=0, row_count=120, column_count=10):
    """Return numeric columns with a one-hot block in columns 6 to 9, and targets for `loss`."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, column_count))
    X[:, 1] += X[:, 0]
    X[:, 6:10] = np.eye(4)[np.arange(row_count) % 4]
    z = X[:, :10] @ random.normal(size=10)
    z = z / z.std() + random.normal(size=row_count)
    if class_count > 1:
        return X, np.digitize(z, np.quantile(z, np.arange(1, class_count) / class_count))
    return X, np.round(np.exp(z / 2)) if loss == "poisson" else 3 * z


def stack_columns(*matrices):
    """Return a CSR matrix with 32-bit indices, whose kernels other tests compile too."""
    X = sparse.hstack(list(map(sparse.csr_array, matrices)), "csr")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X


def minimize_quietly(problem, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return rs.minimize(problem, *arguments, **options)


def assert_gaps_bound_excess(X, y, loss, alpha, l1_ratio, settings, method="auto"):
    """Assert convergence, and that the gap of every epoch is at least the true excess."""
    problem = rs.Linear(X, y, loss, alpha, l1_ratio, **settings)
    reference, results = PenaltyReference(X, y, loss, alpha, l1_ratio, **settings), []
    result = rs.minimize(problem, method=method, callback=results.append)
    optimum = min(reference.compute_optimum(), result.objective)
    assert result.converged
    assert result.gap <= 1e-6 * result.objective
    assert result.objective == pytest.approx(reference.objective(result.x), rel=1e-8)
    assert result.objective == pytest.approx(problem.objective(result.x), rel=1e-8)
    for iterate in results:
        coef = problem.split(iterate.x)[0]
        assert ((reference.lower <= coef) & (coef <= reference.upper)).all()
        assert iterate.objective - optimum <= iterate.gap + 1e-10 * optimum
    return result


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize(("loss", "class_count"), LOSSES)
def test_gap_bounds_excess_at_every_epoch(monkeypatch, loss, class_count, name):
    seed = len(PENALTIES) * LOSSES.index((loss, class_count)) + list(PENALTIES).index(name)
    random, settings = np.random.default_rng(seed), dict(PENALTIES[name])
    X, y = make_table(loss, class_count, seed)
    l1_ratios = [0.5] + [0.0] * ("groups" not in settings) + [1.0] * (loss != "hinge")
    if random.random() < 0.5:
        settings["sample_weight"] = random.integers(0, 4, len(y)).astype(float)
    if loss == "logistic" and random.random() < 0.5:  # selects SDCA or conjugate gradients
        monkeypatch.setattr(Storage, "max_factored_dimension", 3)
    alpha = 10 ** random.uniform(-2, -1)
    assert_gaps_bound_excess(X, y, loss, alpha, random.choice(l1_ratios), settings)


@pytest.mark.parametrize("name", ["factors", "zero factors", "positive", "bounds"])
@pytest.mark.parametrize(("class_count", "l1_ratio"), [(2, 0), (2, 1), (3, 0.5)])
def test_sdca_supports_separable_penalties(class_count, l1_ratio, name):
    X, y = make_table("logistic", class_count)
    result = assert_gaps_bound_excess(X, y, "logistic", 0.05, l1_ratio, PENALTIES[name], "dual")
    assert result.method.startswith("dual")


@pytest.mark.parametrize("name", ["zero factors", "positive", "groups"])
@pytest.mark.parametrize(("loss", "class_count"), [("logistic", 2), ("huber", 1), ("hinge", 2)])
def test_badly_scaled_columns_with_a_large_mean(loss, class_count, name):
    X, y = make_table(loss, class_count)
    X[:, 2] += 1e6
    X[:, :6] *= [1e-3, 1e4, 10, 1, 1e3, 1e-2]
    assert_gaps_bound_excess(X, y, loss, 1e-3, 0.5 if loss == "hinge" else 1, PENALTIES[name])


@pytest.mark.parametrize("name", ["zero factors", "bounds", "groups", "all"])
def test_working_sets_on_wide_data(name):
    X, y = make_table("squared", 1, row_count=40, column_count=400)
    settings = dict(PENALTIES[name])
    settings["penalty_factor"] = np.append(settings["penalty_factor"], np.ones(390))
    if "groups" in settings:
        settings["groups"] = np.append(GROUPS, 4 + np.arange(390) % 130)
    if "bounds" in settings:
        upper = np.append(BOUNDS[1], np.resize([0, 0.1, np.inf], 390))
        settings["bounds"] = np.append(BOUNDS[0], np.resize([0, -np.inf], 390)), upper
    assert_gaps_bound_excess(X, y, "squared", 0.5, 1.0, settings)


@pytest.mark.parametrize("method", ["auto", "dual", "preconditioned"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_standardize_matches_scaled_data_in_optimum_and_epochs(l1_ratio, method):
    X, y = make_data(2000, 40)
    X = (X + 0.3) * np.geomspace(1e-4, 1e6, 40)
    expected = rs.minimize(
        rs.Linear(X / X.std(axis=0), y, alpha=0.01, l1_ratio=l1_ratio), None, method
    )
    problem = rs.Linear(X, y, alpha=0.01, l1_ratio=l1_ratio, standardize=True)
    result = rs.minimize(problem, method=method)
    assert np.shares_memory(problem.blocks[0].rows.values, X)
    assert result.method == expected.method
    assert result.epochs <= expected.epochs + 2
    assert result.x[:-1] * X.std(axis=0) == pytest.approx(expected.x[:-1], abs=2e-3)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("column_count", [1, 10])
@pytest.mark.parametrize("method", ["auto", "dual"])
def test_kkt_conditions_without_a_free_intercept(method, column_count, fit_intercept):
    X, y = make_table("squared", 1)
    X, factors = 5 * X[:, -column_count:], np.roll(FREE_FACTORS, -4)[:column_count]
    options = {"fit_intercept": fit_intercept, "penalize_intercept": True}
    problem = rs.Linear(X, y, "squared", 0.1, 0.5, penalty_factor=factors, positive=True, **options)
    x = rs.minimize(problem, method=method, tol=1e-12).x
    factors = np.append(factors, [1.0] * fit_intercept)
    gradient = Reference(X, y, "squared", 0.0, fit_intercept).gradient(x) + 0.05 * factors * x
    assert problem.gradient(x) == pytest.approx(gradient + 0.05 * factors * np.sign(x))
    assert problem.gradient(x)[x != 0] == pytest.approx(0, abs=1e-5)
    assert ((gradient + 0.05 * factors)[x == 0] > -1e-5).all()


@pytest.mark.parametrize(("loss", "method"), [("logistic", "auto"), ("hinge", "dual")])
def test_collinear_free_columns_beside_100_000_sparse_columns(loss, method):
    random = np.random.default_rng(0)
    free = np.column_stack([np.eye(5)[random.integers(5, size=4000)], random.normal(2000, 9, 4000)])
    X = stack_columns(free, make_one_hot_matrix(4000, 4, 25_000, random))
    z = X @ random.normal(0, 0.2, X.shape[1])
    y = z - z.mean() + random.logistic(size=4000) > 0
    factors = 1.0 * (np.arange(X.shape[1]) >= 6)
    result = rs.minimize(rs.Linear(X, y, loss, 1e-3, penalty_factor=factors), method=method)
    # A centred year and a dropped level give the same optimum without collinearity.
    free[:, 0], free[:, -1] = 0, (free[:, -1] - 2000) / 9
    X = stack_columns(free, X[:, 6:])
    expected = rs.minimize(rs.Linear(X, y, loss, 1e-3, penalty_factor=factors), tol=1e-8)
    assert result.converged
    assert -expected.gap <= result.objective - expected.objective <= result.gap


def test_newton_cg_does_not_drift_along_collinear_free_columns(monkeypatch):
    monkeypatch.setattr(selection, "_prefers_sdca", lambda *_: False)
    random = np.random.default_rng(0)
    free, penalized = (make_one_hot_matrix(4000, 1, levels, random) for levels in (5, 3000))
    X, y = stack_columns(free, penalized / 2), random.random(4000) < 0.4
    result = rs.minimize(rs.Linear(X, y, penalty_factor=np.arange(3005) >= 5), tol=1e-12)
    assert (result.method, result.converged) == ("newton", True)
    assert np.abs(result.x).max() < 2


def test_zero_factors_everywhere_pose_the_unpenalized_problem():
    X, y = make_data()
    result = rs.minimize(rs.Linear(X, y, alpha=1, l1_ratio=0.5, penalty_factor=0))
    assert result.gap is None
    assert np.array_equal(result.x, rs.minimize(rs.Linear(X, y, alpha=0)).x)
    with pytest.raises(ValueError, match="penalty_factor is 0 for every column"):
        rs.Linear(X, y, "hinge", penalty_factor=0)


@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1}, {"positive": True}], ids=str)
@pytest.mark.parametrize("is_complete", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_separable_free_column_does_not_converge(class_count, is_complete, settings):
    X, y = make_table("logistic", class_count)
    X[:, 3] = (y == 1) & (is_complete | (X[:, 3] > 0))
    problem = rs.Linear(X, y, alpha=0.01, penalty_factor={3: 0}, **settings)
    with pytest.warns(ConvergenceWarning, match="No minimiser exists"):
        assert not rs.minimize(problem).converged


@pytest.mark.parametrize("upper", [0.0, 5.0])
def test_bound_gives_a_separable_free_column_a_minimizer(upper):
    X, y = make_table("logistic", 2)
    X[:, 3] = y & (X[:, 3] > 0)
    result = rs.minimize(rs.Linear(X, y, penalty_factor={3: 0}, bounds=(None, {3: upper})))
    assert result.converged
    assert result.x[3] == upper


@pytest.mark.parametrize("column_count", [10, 60])
def test_nonnegative_least_squares_matches_scipy(column_count):
    X, y = make_table("squared", 1, row_count=50, column_count=column_count)
    X = np.abs(X) * np.geomspace(1e-3, 1e3, column_count)
    problem = rs.Linear(X, y + 3, "squared", 0, fit_intercept=False, positive=True)
    result, expected = rs.minimize(problem), nnls(X, y + 3)[0]
    assert result.converged
    assert result.x == pytest.approx(expected, rel=1e-7, abs=0)


def test_exact_nonnegative_fit_converges():
    X, _ = make_data()
    expected = np.array([0, 1, 0, 2, 3, 0, 0.5, 0])
    result = rs.minimize(rs.Linear(X, X @ expected + 1, "squared", 0, positive=True))
    assert result.converged
    assert result.x == pytest.approx([*expected, 1], abs=1e-12)


@pytest.mark.parametrize("epochs", [1, 100])
@pytest.mark.parametrize(("loss", "class_count"), [("logistic", 3), ("hinge", 2), ("poisson", 1)])
def test_infeasible_x0_is_projected(loss, class_count, epochs):
    problem = rs.Linear(*make_table(loss, class_count), loss, 0.1, bounds=BOUNDS)
    x0 = np.full(problem.dimension, -1.0)
    result = minimize_quietly(problem, x0, epochs=epochs)
    assert problem.objective(x0) == math.inf
    assert problem.objective(result.x) == pytest.approx(result.objective)
    assert (problem.split(result.x)[0][:, 4] == 0.1).all()


@pytest.mark.parametrize(("loss", "class_count"), [("squared", 1), ("logistic", 3)])
def test_groups_are_exactly_zero_or_stationary(loss, class_count):
    X, y = make_table(loss, class_count)
    alpha = 0.5 if loss == "squared" else 0.06
    problem = rs.Linear(X, y, loss, alpha, 1, groups=GROUPS)
    x = rs.minimize(problem, tol=1e-12).x
    coef = problem.split(x)[0]
    loss_gradient = problem.split(rs.Linear(X, y, loss, 0).gradient(x))[0]
    assert 0 < np.count_nonzero(coef) < coef.size
    assert problem.gradient(x)[x != 0] == pytest.approx(0, abs=1e-8)
    for is_member in np.arange(4)[:, None] == GROUPS:
        block, gradient = coef[:, is_member], loss_gradient[:, is_member]
        weight = alpha * math.sqrt(is_member.sum())
        if block.any():
            assert block.all()
            assert gradient == pytest.approx(-weight * block / np.linalg.norm(block), abs=1e-8)
        else:
            assert np.linalg.norm(gradient) <= weight


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("max_dimension", [3, 2048])
def test_constant_and_empty_columns(monkeypatch, max_dimension, name):
    monkeypatch.setattr(Storage, "max_factored_dimension", max_dimension)
    X, y = make_table("logistic", 2)
    X[:, 0], X[:, 2], X[:, 5] = 0, 3, 0
    problem = rs.Linear(X, y, alpha=0.02, l1_ratio=0.5, **PENALTIES[name])
    result = rs.minimize(problem)
    assert result.converged
    assert np.abs(result.x).max() < 100


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (
            {"groups": GROUPS, "l1_ratio": 1},
            {"method": "dual"},
            "'dual' is unsupported with groups",
        ),
        ({"positive": True, "alpha": 0}, {"method": "dual"}, "'dual' is unsupported with alpha=0"),
    ],
)
def test_unsupported_method_names_the_combination(settings, options, message):
    with pytest.raises(ValueError, match=message):
        rs.minimize(rs.Linear(*make_table("logistic", 2), **settings), **options)


def test_theory_rejects_column_settings():
    with pytest.raises(ValueError, match="does not support standardize"):
        rs.theory.constants(rs.Linear(*make_table("logistic", 2), standardize=True))


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize(("loss", "class_count"), [("logistic", 3), ("squared_hinge", 3)])
def test_checkpoint_resumes_bitwise_and_rejects_other_settings(tmp_path, loss, class_count, name):
    X, y = make_table(loss, class_count)
    settings = PENALTIES[name] | {"column_names": list("abcdefghij")}
    problem = rs.Linear(X, y, loss, 0.02, 0.5, **settings)
    options = {"method": "auto" if "groups" in settings else "dual", "checkpoint": tmp_path}
    stopped = rs.minimize(problem, callback=lambda result: result.epochs == 1, **options)
    assert not stopped.converged
    resumed = rs.minimize(rs.Linear(X, y, loss, 0.02, 0.5, **settings), **options)
    assert resumed.x.tobytes() == rs.minimize(problem, method=options["method"]).x.tobytes()
    settings["penalty_factor"] = 2 * settings["penalty_factor"]
    with pytest.raises(ValueError, match="penalty was"):
        rs.minimize(rs.Linear(X, y, loss, 0.02, 0.5, **settings), **options)
