"""`LassoCV`, `ElasticNetCV`, `LogisticRegressionCV` and `LinearRegression` against scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import scale

import reshuffle as rs
from tests.reference import make_data

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn's deprecations
WEIGHTS = np.linspace(0.2, 3, 83)


def assert_same_attributes(model, reference, names, tolerance):
    for name in names:
        actual, expected = getattr(model, name), getattr(reference, name)
        assert np.shape(actual) == np.shape(expected), name
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), name


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LassoCV", {"alphas": 20}),
        ("LassoCV", {"alphas": 8, "eps": 0.01, "fit_intercept": False, "cv": 3}),
        ("LassoCV", {"alphas": 8, "positive": True, "cv": 3}),
        ("ElasticNetCV", {"alphas": 8, "l1_ratio": [0.1, 0.9], "cv": 3}),
        ("ElasticNetCV", {"alphas": [0.01, 1, 0.1], "cv": ShuffleSplit(2, random_state=0)}),
    ],
)
def test_elastic_net_classes_match_scikit_learn(name, parameters, weights):
    X, y = make_data(83, 12, "squared")
    model, reference = (
        getattr(module, name)(tol=1e-12, **parameters).fit(X, y, weights)
        for module in (rs, linear_model)
    )
    names = ["alpha_", "alphas_", "mse_path_", "coef_", "intercept_"]
    assert_same_attributes(model, reference, names + ["l1_ratio_"] * (name != "LassoCV"), 1e-5)
    assert model.cv_result_.alpha == model.alpha_


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "parameters",
    [
        {"alphas": 5},
        {"Cs": [10.0, 0.01, 1.0], "scoring": "neg_log_loss", "class_weight": "balanced"},
        {"alphas": [3.0, 30.0], "scoring": "balanced_accuracy", "fit_intercept": False, "cv": 3},
        {"Cs": [0.1, 1.0], "l1_ratios": [0.2, 0.8], "scoring": "neg_log_loss", "refit": False},
    ],
)
def test_logistic_regression_cv_matches_scikit_learn(parameters, class_count):
    X, y = load_iris(return_X_y=True)
    X, y = scale(X)[7:], np.array(["a", "b", "c"])[y[7:].clip(min=3 - class_count)]
    solver = "saga" if "l1_ratios" in parameters else "newton-cg"
    model = rs.LogisticRegressionCV(tol=1e-12, **parameters).fit(X, y)
    reference = linear_model.LogisticRegressionCV(
        tol=1e-9, max_iter=10**5, solver=solver, **parameters
    ).fit(X, y)
    names = ["alpha_", "C_", "l1_ratio_", "alphas_", "Cs_", "l1_ratios_", "scores_"]
    assert_same_attributes(model, reference, [*names, "coefs_paths_", "coef_", "intercept_"], 2e-3)
    assert model.n_iter_.shape == reference.n_iter_.shape
    assert model.score(X, y) == pytest.approx(reference.score(X, y), abs=1e-4)


def test_one_standard_error_rule_selects_a_stronger_penalty():
    X, y = make_data(83, 12, "squared")
    model = rs.LassoCV(alphas=20, cv_rule="1se").fit(X, y)
    means, errors = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / 5**0.5
    expected = model.alphas_[means <= means.min() + errors[means.argmin()]].max()
    assert model.alpha_ == expected > model.alphas_[means.argmin()]
    assert model.coef_ == pytest.approx(linear_model.Lasso(expected).fit(X, y).coef_, abs=1e-3)


@pytest.mark.parametrize("create_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", ["tall", "wide", "collinear"])
def test_linear_regression_matches_scikit_learn(shape, create_matrix):
    X, y = make_data(83, 120 if shape == "wide" else 6, "squared")
    X = np.column_stack([X, 10 * X[:, 0] + X[:, 1]]) if shape == "collinear" else X
    y = np.column_stack([y, y**2])
    model = rs.LinearRegression().fit(create_matrix(X), y, WEIGHTS)
    reference = linear_model.LinearRegression().fit(X, y, WEIGHTS)
    assert_same_attributes(model, reference, ["coef_", "intercept_"], 1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rs.LassoCV(alphas=0), "alphas must be an integer"),
        (rs.LassoCV(alphas=[1, -1]), r"alphas\[1\] must be"),
        (rs.LassoCV(alphas=[1.0], eps=0.1), "eps=0.1"),
        (rs.LassoCV(cv=1), "cv must be an integer"),
        (rs.ElasticNetCV(l1_ratio=[0, 1]), "pass alphas as a list"),
        (rs.ElasticNetCV(l1_ratio=[0.5, 2]), "l1_ratio must hold numbers from 0 to 1"),
        (rs.LogisticRegressionCV(alphas=3, Cs=3), "both set"),
        (rs.LogisticRegressionCV(scoring="best"), "not a valid scoring"),
        (rs.LogisticRegressionCV(refit=False, cv_rule="1se"), "requires refit=True"),
        (rs.LogisticRegressionCV(use_legacy_attributes=True), "use_legacy_attributes=True"),
    ],
)
def test_invalid_parameters_raise_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_data(40, 3))


@pytest.mark.parametrize("shape", [(60, 3), (7, 30)])
def test_linear_regression_gives_constant_columns_no_weight(shape):
    y = np.random.default_rng(0).normal(size=shape[0])
    model = rs.LinearRegression().fit(np.full(shape, 0.1), y)
    assert model.coef_ == pytest.approx(0, abs=1e-9)
    assert model.intercept_ == pytest.approx(y.mean())
