import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import Parallel, delayed
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import reshuffle as rs
from reshuffle.models.registry import ESTIMATORS
from reshuffle.runtime.thread_pool import get_thread_count
from tests.reference import make_data

ESTIMATOR_CLASSES = [getattr(rs, name) for name in ESTIMATORS]


SMALL_GRIDS = {name: {"alphas": 4, "cv": 3} for name in ESTIMATORS if name.endswith("CV")}
SMALL_GRIDS["RidgeCV"] = {}


@parametrize_with_checks([cls(**SMALL_GRIDS.get(cls.__name__, {})) for cls in ESTIMATOR_CLASSES])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0, 1: 0.5}])
def test_logistic_regression_matches_scikit_learn_on_unscaled_columns(fit_intercept, class_weight):
    X, y = load_breast_cancer(return_X_y=True)
    weights = np.linspace(0, 3, len(y))
    parameters = {
        "alpha": 3.0,
        "fit_intercept": fit_intercept,
        "class_weight": class_weight,
        "tol": 1e-12,
    }
    model = rs.LogisticRegression(**parameters).fit(X, y, weights)
    reference = linear_model.LogisticRegression(solver="newton-cholesky", **parameters).fit(
        X, y, weights
    )
    assert model.coef_ == pytest.approx(reference.coef_, abs=1e-4)
    assert model.intercept_ == pytest.approx(reference.intercept_, abs=1e-3)
    assert model.predict_proba(X) == pytest.approx(reference.predict_proba(X), abs=1e-5)
    assert np.exp(model.predict_log_proba(X)) == pytest.approx(model.predict_proba(X))
    assert np.array_equal(model.predict(X), reference.predict(X))


@pytest.mark.parametrize("create_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("target_count", [None, 1, 2])
def test_ridge_matches_scikit_learn(create_matrix, target_count):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    y = y if target_count is None else np.column_stack([y, np.log(y)])[:, :target_count]
    alpha, weights = [3.0, 50.0] if target_count == 2 else 3.0, np.linspace(0, 3, len(y))
    model = rs.Ridge(alpha, tol=1e-12).fit(create_matrix(X), y, weights)
    reference = linear_model.Ridge(np.array(alpha) if target_count == 2 else alpha).fit(
        X, y, weights
    )
    assert model.coef_ == pytest.approx(reference.coef_, rel=1e-5, abs=1e-8)
    assert model.predict(create_matrix(X)) == pytest.approx(reference.predict(X), rel=1e-6)


@pytest.mark.parametrize("scales", [(1, 1, 1), (1e-3, 1, 1e5)])
def test_unscaled_columns_recover_known_coefficients(scales):
    X = np.random.default_rng(0).uniform(0, 1000, (200, 3)) * scales
    assert rs.Ridge(1e-10).fit(X, X @ [1, 2, 3]).coef_ == pytest.approx([1, 2, 3], abs=1e-3)


def test_grid_search_accepts_frames_and_string_labels():
    X, y = make_data()
    frame, labels = pd.DataFrame(X).add_prefix("c"), pd.Series(np.where(y > 0, "yes", "no"))
    search = GridSearchCV(rs.LogisticRegression(), {"C": [1e-6, 1.0]}).fit(frame, labels)
    assert search.best_params_ == {"C": 1.0}
    assert set(search.predict(frame)) == {"yes", "no"}
    with pytest.raises(ValueError, match="feature names"):
        search.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize("estimator", [rs.LogisticRegression, rs.Huber])
def test_epoch_limit_warns_and_warm_start_resumes(estimator):
    X, y = make_data(3000)
    model = estimator(max_iter=1, warm_start=True)
    with pytest.warns(rs.ConvergenceWarning):
        model.fit(X, y)
    assert model.set_params(max_iter=100).fit(X, y).result_.converged
    assert model.fit(X, y).result_.epochs == 1


@pytest.mark.parametrize("value", [-1, np.nan, "1"])
def test_invalid_penalty_raises_with_parameter_name(value):
    with pytest.raises(ValueError, match="C must be"):
        rs.LogisticRegression(C=value).fit(*make_data())
    with pytest.raises(ValueError, match="alpha must be"):
        rs.Ridge(value).fit(*make_data())


@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LogisticRegression", {"class_weight": "balanced", "solver": "newton-cg"}),
        ("LogisticRegression", {"C": 0.1, "l1_ratio": 0.5, "solver": "saga"}),
        ("LogisticRegression", {"alpha": 10, "l1_ratio": 1, "solver": "saga"}),
        ("LinearSVC", {"class_weight": {0: 1, 1: 5, 2: 0.5}}),
        ("LinearSVC", {"loss": "hinge", "dual": True}),
        ("LinearSVC", {"penalty": "l1", "C": 0.1}),
        ("Lasso", {"alpha": 0.05}),
        ("ElasticNet", {"alpha": 0.05, "l1_ratio": 0.3}),
        ("PoissonRegressor", {"alpha": 0.1, "solver": "newton-cholesky"}),
        ("PoissonRegressor", {"alpha": 0, "solver": "newton-cholesky"}),
    ],
)
def test_same_parameters_match_scikit_learn(name, parameters):
    X, y = load_iris(return_X_y=True)
    X, weights = StandardScaler().fit_transform(X), np.linspace(0.5, 2, len(y))
    cls = getattr(svm if name == "LinearSVC" else linear_model, name)
    reference = cls(tol=1e-8, max_iter=10**6, **parameters).fit(X, y, weights)
    model = getattr(rs, name)(tol=1e-9, **parameters).fit(X, y, weights)
    assert model.coef_ == pytest.approx(reference.coef_, abs=2e-4)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)
    assert model.predict(X) == pytest.approx(reference.predict(X), abs=1e-3)
    assert model.score(X, y) == pytest.approx(reference.score(X, y), abs=1e-5)


@pytest.mark.parametrize("cls", ESTIMATOR_CLASSES)
def test_polars_pipeline_round_trips_through_pickle_and_model_file(cls, tmp_path):
    X, y = load_iris(return_X_y=True)
    frame = pl.DataFrame(X, schema=list("abcd"))
    y = pl.Series(np.array(["x", "y", "z"])[y] if is_classifier(cls()) else y + 1)
    model = make_pipeline(cls()).fit(frame, y)[-1]
    assert model.result_.converged
    assert model.feature_names_in_.tolist() == list("abcd")
    rs.save(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), rs.load(tmp_path / "model")):
        assert np.array_equal(copy.predict(frame), model.predict(frame))
        assert np.array_equal(copy.result_.x, model.result_.x)


def test_joblib_workers_divide_cores():
    thread_counts = Parallel(n_jobs=2)(delayed(get_thread_count)(None) for _ in range(2))
    assert sum(thread_counts) <= max(2, get_thread_count(-1))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rs.LogisticRegression(solver="liblinear"), "penalize_intercept"),
        (rs.LogisticRegression(solver="magic"), "set method"),
        (rs.LogisticRegression("l2", l1_ratio=0.5), "l1_ratio=0.5: set only l1_ratio"),
        (rs.LogisticRegression(None, C=3), "would ignore C=3"),
        (rs.LogisticRegression(dual=True, method="sgd"), "set only one"),
        (rs.LinearSVC("l1", "hinge"), "needs an L2 term"),
        (rs.PoissonRegressor(), "needs y >= 0"),
    ],
)
def test_unsupported_parameters_raise_with_alternative(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_data())


def test_penalty_is_translated_to_l1_ratio():
    X, y = make_data()
    expected = rs.LogisticRegression(l1_ratio=1).fit(X, y)
    assert np.array_equal(rs.LogisticRegression("l1").fit(X, y).coef_, expected.coef_)


def test_missing_labels_raise():
    with pytest.raises(ValueError, match="missing labels"):
        rs.LogisticRegression().fit(np.eye(3), pd.Series(["a", None, "b"]))
