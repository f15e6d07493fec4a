"""`RidgeCV` against scikit-learn, and against refits without each row."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import LeaveOneOut

import reshuffle as rs
from tests.estimators.test_cv_classes import assert_same_attributes


def make_problem(row_count, column_count, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, column_count))
    X *= random.random(X.shape) < 0.7
    y = X @ random.normal(size=(column_count, 2)) + random.normal(size=(row_count, 2)) * [0.1, 9]
    return X, y + 5, random.uniform(0.2, 3, row_count)


def solve_ridge(X, y, weights, alpha, factors=1.0, fit_intercept=True):
    """Return a function that predicts, from a QR factorisation of the stacked system."""
    X_mean, y_mean = (np.average(a, axis=0, weights=weights) * fit_intercept for a in (X, y))
    roots, penalty = np.sqrt(weights), np.sqrt(alpha * factors) * np.eye(X.shape[1])
    q, r = np.linalg.qr(np.vstack([(X - X_mean) * roots[:, None], penalty]))
    coef = np.linalg.solve(r, q[: len(X)].T @ ((y - y_mean) * roots))
    return lambda rows: (rows - X_mean) @ coef + y_mean


def predict_held_out_rows(X, y, weights, alphas, **options):
    return np.array(
        [
            [
                solve_ridge(X, y, weights * (np.arange(len(y)) != i), alpha, **options)(X[i])
                for alpha in alphas
            ]
            for i in range(len(y))
        ]
    )


@pytest.mark.parametrize("create_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(70, 9), (20, 45)])
@pytest.mark.parametrize(
    "parameters",
    [
        {"store_cv_results": True},
        {"alphas": [30.0], "fit_intercept": False},
        {"alphas": np.logspace(-2, 3, 12), "alpha_per_target": True, "store_cv_results": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"alphas": [100, 0.1, 5], "scoring": "r2", "alpha_per_target": True},
        {"alphas": [100, 0.1, 5], "cv": 3},
        {"cv": 3, "scoring": "neg_mean_squared_error"},
        {"cv": 3, "scoring": "neg_mean_absolute_error"},
    ],
)
def test_ridge_cv_matches_scikit_learn(parameters, shape, create_matrix):
    X, targets, weights = make_problem(*shape)
    names = ["alpha_", "best_score_", "coef_", "intercept_"]
    names += ["cv_results_"] * ("store_cv_results" in parameters)
    for y, sample_weight in [(targets, weights), (targets[:, 1], None)]:
        if y.ndim == 1 and parameters.keys() >= {"scoring", "alpha_per_target"}:
            continue  # scikit-learn raises IndexError
        model = rs.RidgeCV(tol=1e-13, **parameters).fit(create_matrix(X), y, sample_weight)
        reference = linear_model.RidgeCV(**parameters).fit(X, y, sample_weight)
        if not model.fit_intercept:
            reference.intercept_ = np.zeros(y.shape[1:])
        assert_same_attributes(model, reference, names, 1e-5)


@settings(max_examples=40)
@given(
    st.sampled_from([(25, 4), (12, 11), (10, 18)]),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from(["plain", "large_mean", "large_scale", "collinear", "factors"]),
    st.sampled_from([1, 3, 9]),
    st.booleans(),
    st.integers(0, 100),
)
def test_held_out_predictions_match_refits(
    shape, create_matrix, difficulty, alpha_count, fit_intercept, seed
):
    X, y, weights = make_problem(*shape, seed)
    y, weights[seed % 10] = y[:, 1], 0.0
    factors = np.linspace(0.1, 10, shape[1]) if difficulty == "factors" else np.ones(shape[1])
    if difficulty == "large_mean":
        X[:, 0] += 1e7
    elif difficulty == "large_scale":
        X[:, :2] *= [1e7, 1e-3]
    elif difficulty == "collinear":
        X[:, 0] = 1e5 * X[:, 1] + X[:, 0]
        X[:, 1] *= 1e5
    alphas = np.geomspace(1e-2, 1e2, alpha_count)
    options = {"fit_intercept": fit_intercept, "penalty_factor": factors}
    model = rs.RidgeCV(alphas, scoring="r2", store_cv_results=True, **options)
    model.fit(create_matrix(X), y, weights)
    options = {"fit_intercept": fit_intercept, "factors": factors}
    expected = predict_held_out_rows(X, y, weights, alphas, **options)
    rows = slice(None) if difficulty in ("plain", "factors") else weights > 0
    assert model.cv_results_[rows] == pytest.approx(expected[rows], rel=1e-4, abs=1e-4)
    assert model.result_.converged
    expected = solve_ridge(X, y, weights, model.alpha_, **options)(X)
    assert model.predict(X) == pytest.approx(expected, abs=2e-2)


@pytest.mark.parametrize("shape", [(3000, 150), (200, 3000)])
def test_result_is_certified_and_independent_of_threads_and_x_is_not_copied(shape):
    X, y, weights = make_problem(*shape)
    expected = rs.RidgeCV(n_jobs=1).fit(X, y[:, 0], weights)
    tracemalloc.start()
    model = rs.RidgeCV(n_jobs=2).fit(X, y[:, 0], weights)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes
    assert_same_attributes(model, expected, ["alpha_", "best_score_", "coef_"], 1e-8)
    problem = rs.Linear(X, y[:, 0], "squared", model.alpha_ / weights.sum(), sample_weight=weights)
    assert model.result_.objective == pytest.approx(problem.objective(model.result_.x), rel=1e-9)
    assert 0 <= model.result_.gap < 1e-9 * model.result_.objective


def test_one_standard_error_rule_uses_the_rows_as_folds():
    X, y, _ = make_problem(40, 9)
    alphas = np.geomspace(1e3, 0.1, 15)
    errors = (predict_held_out_rows(X, y[:, 1], np.ones(40), alphas) - y[:, 1:]) ** 2
    means = errors.mean(axis=0)
    threshold = means.min() + errors[:, means.argmin()].std(ddof=1) / 40**0.5
    model = rs.RidgeCV(alphas, cv_rule="1se").fit(X, y[:, 1])
    assert model.alpha_ == alphas[means <= threshold].max() > alphas[means.argmin()]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alphas": [1, 0]}, r"alphas\[1\] must be a positive"),
        ({"alphas": []}, "non-empty"),
        ({"cv": 3, "alpha_per_target": True}, "alpha_per_target=True requires"),
        ({"positive": True}, "does not support bounds"),
        ({"scoring": "r2", "cv_rule": "1se"}, "needs folds"),
    ],
)
def test_unsupported_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        rs.RidgeCV(**parameters).fit(*make_problem(8, 2))


def test_undefined_r2_warns():
    with pytest.warns(UndefinedMetricWarning, match="y is constant in every held-out split"):
        rs.RidgeCV(cv=LeaveOneOut()).fit(*make_problem(8, 2))
