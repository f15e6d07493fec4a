"""Each case in which a standard error would not be valid has a reason in its place."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import reshuffle as rs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR = np.random.default_rng(0)
ROW_COUNT = 400
X = GENERATOR.normal(size=(ROW_COUNT, 3))
PREDICTORS = X @ [0.5, -0.5, 0.2]
Y = PREDICTORS + GENERATOR.normal(size=ROW_COUNT)
COUNTS = GENERATOR.poisson(np.exp(PREDICTORS)).astype(float)
ROWS = np.arange(ROW_COUNT)


def get_common_reason(summary):
    assert np.isnan([summary.standard_errors, summary.p_values, *summary.intervals.T]).all()
    assert list(summary.reasons) == summary.names
    (reason,) = set(summary.reasons.values())
    assert reason in str(summary)
    assert "std. error" not in str(summary)
    return reason


def fit_and_summarize(model, X, y, **options):
    return rs.summarize_fit(model.fit(X, y), X, y, **options)


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (rs.Lasso(alpha=0.01), Y, "L1 penalty"),
        (rs.ElasticNet(alpha=0.01), Y, "L1 penalty"),
        (rs.Ridge(), Y, "L2 penalty.*alpha=0"),
        (rs.RidgeCV(), Y, "L2 penalty"),
        (rs.Ridge(penalty_factor=[0, 1, 1]), Y, "L2 penalty"),
        (rs.PoissonRegressor(), COUNTS, "L2 penalty"),
        (rs.LogisticRegression(), Y > 0, "L2 penalty"),
        (rs.LogisticRegression(C=1e4), Y > 0, "L2 penalty"),
        (rs.LogisticRegression(alpha=0, class_weight="balanced"), Y > 0, "class_weight"),
        (rs.LinearRegression(positive=True), Y, "bound of '2' is active"),
        (rs.LinearRegression(), PREDICTORS, "exactly"),
        (rs.LogisticRegression(alpha=0), PREDICTORS > 0, "separation"),
        (rs.PoissonRegressor(alpha=0, max_iter=1), COUNTS**2, "not at the optimum"),
    ],
)
def test_invalid_model_has_coefficients_and_reason(model, y, expected):
    summary = fit_and_summarize(model, X, y)
    assert re.search(expected, get_common_reason(summary))
    assert_allclose(summary.coefficients[1:], np.ravel(model.coef_))


@pytest.mark.parametrize(
    ("model", "expected"),
    [(rs.QuantileRegressor(alpha=0), "not smooth"), (rs.Huber(alpha=0), "not the deviance")],
)
def test_loss_without_likelihood_has_reason(model, expected):
    vars(model).update(vars(rs.LinearRegression().fit(X, Y)) | vars(model))  # a fit would compile
    assert expected in get_common_reason(rs.summarize_fit(model, X, Y))


@pytest.mark.parametrize(
    "model",
    [
        rs.LogisticRegression(C=np.inf),
        rs.LogisticRegression(penalty=None),
        rs.LogisticRegression(penalty_factor=[0, 0, 0]),
        rs.LogisticRegression(alpha=0, bounds=(-5, 5)),
        rs.LogisticRegression(alpha=0, tol=1e-2),
    ],
)
def test_equivalent_unpenalized_models_have_same_summary(model):
    expected = sm.Logit(Y > 0, sm.add_constant(X)).fit(disp=False, tol=1e-12)
    summary = fit_and_summarize(model, X, Y > 0)
    assert_allclose(summary.coefficients, expected.params, 1e-7)
    assert_allclose(summary.standard_errors, expected.bse, 1e-6)


def test_other_rows_or_missing_weights_have_reason():
    model = rs.PoissonRegressor(alpha=0).fit(X, COUNTS)
    assert "not at the optimum" in get_common_reason(rs.summarize_fit(model, X[20:], COUNTS[20:]))
    assert "not at the optimum" in get_common_reason(rs.summarize_fit(model, 1e4 * X, COUNTS))
    model.fit(X, COUNTS, 1 + ROWS % 2)
    assert "weights" in get_common_reason(rs.summarize_fit(model, X, COUNTS))


def test_equal_bounds_fix_one_coefficient():
    model = rs.LinearRegression(bounds=({2: 0.5}, {2: 0.5}))
    summary = fit_and_summarize(model, X, Y)
    expected = sm.OLS(Y - 0.5 * X[:, 2], sm.add_constant(X[:, :2])).fit()
    assert list(summary.reasons) == ["3"]
    assert_allclose(summary.standard_errors, [*expected.bse, np.nan])


@pytest.mark.parametrize(
    ("model", "family", "y"),
    [
        (rs.LinearRegression(), sm.families.Gaussian(), Y),
        (rs.PoissonRegressor(alpha=0), sm.families.Poisson(), COUNTS),
    ],
)
def test_aliased_columns_leave_summary_of_independent_columns(model, family, y):
    redundant = np.column_stack([X, X[:, 0] - 2 * X[:, 1] + 1, np.zeros(ROW_COUNT)])
    summary = fit_and_summarize(model, redundant, y)
    expected = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-12)
    assert [name for name, text in summary.reasons.items() if "aliased" in text] == ["4", "5"]
    assert_allclose(summary.coefficients, [*expected.params, 0, 0], 1e-7)
    assert_allclose(summary.standard_errors, [*expected.bse, np.nan, np.nan], 1e-7)
    assert summary.aic == pytest.approx(expected.aic)


def test_nearly_collinear_powers_have_reason():
    years = 2000 + X[:, :1]
    summary = fit_and_summarize(rs.LinearRegression(), years ** [1, 2, 3], Y + X[:, 0] ** 3)
    assert "numerically singular" in get_common_reason(summary)


def test_large_column_mean_changes_no_other_error():
    expected = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="HC1")
    summary = fit_and_summarize(rs.LinearRegression(), X + 1e7, Y, covariance="robust")
    assert_allclose(summary.standard_errors[1:], expected.bse[1:], 1e-6)


RARE = 1.0 * (ROWS < 10)


@pytest.mark.parametrize(
    ("columns", "expected_names"),
    [
        ([RARE], ["4"]),
        ([1 - RARE], ["(intercept)", "4"]),
        ([RARE * (1 + ROWS)], ["4"]),
        ([X[:, 0] + RARE * (1 + ROWS / 3)], ["1", "4"]),
        ([RARE, 1.0 * (ROWS < 5)], ["4", "5"]),
    ],
)
@pytest.mark.parametrize("is_logistic", [False, True])
def test_separation_affects_only_columns_of_its_direction(columns, expected_names, is_logistic):
    y = (1.0 * (Y > 0) if is_logistic else COUNTS) * (1 - RARE)
    model = (rs.LogisticRegression if is_logistic else rs.PoissonRegressor)(alpha=0)
    summary = fit_and_summarize(model, np.column_stack([X, *columns]), y)
    family = sm.families.Binomial() if is_logistic else sm.families.Poisson()
    expected = sm.GLM(y[10:], sm.add_constant(X[10:]), family).fit(tol=1e-12)
    assert [name for name, text in summary.reasons.items() if "separat" in text] == expected_names
    is_finite = np.isin(summary.names[:4], expected_names, invert=True)
    assert_allclose(summary.standard_errors[:4], np.where(is_finite, expected.bse, np.nan), 1e-6)
    assert_allclose(summary.coefficients[:4][is_finite], expected.params[is_finite], 1e-6)


def test_zero_targets_with_both_signs_of_column_are_not_separated():
    design, y = np.column_stack([X, RARE * (ROWS - 3.5)]), COUNTS * (1 - RARE)
    expected = sm.GLM(y, sm.add_constant(design), sm.families.Poisson()).fit(tol=1e-12)
    summary = fit_and_summarize(rs.PoissonRegressor(alpha=0), design, y)
    assert_allclose(summary.standard_errors, expected.bse, 1e-6)


@pytest.mark.parametrize(
    ("column", "options", "expected"),
    [
        (ROWS == 7, {"covariance": "robust"}, "fitted exactly"),
        (ROWS < 10, {"clusters": ROWS // 20}, "only one cluster"),
    ],
)
def test_sandwich_omits_column_without_residual_variation(column, options, expected):
    summary = fit_and_summarize(rs.LinearRegression(), np.column_stack([X, column]), Y, **options)
    assert list(summary.reasons) == ["4"]
    assert expected in summary.reasons["4"]


def test_few_clusters_of_positive_weight_have_reason():
    weights = 1.0 * (ROWS % 20 < 4)
    model = rs.LinearRegression().fit(X, Y, weights)
    summary = rs.summarize_fit(model, X, Y, clusters=ROWS % 20, sample_weight=weights)
    assert "4 clusters" in get_common_reason(summary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "HC3"}, "covariance='HC3' is unsupported"),
        ({"covariance": "cluster"}, "requires clusters"),
        ({"covariance": "robust", "clusters": ROWS}, "would ignore the clusters"),
        ({"clusters": ROWS[1:]}, "X has 400 rows, but clusters has 399"),
        ({"clusters": np.where(ROWS, ROWS, np.nan)}, "missing labels"),
        ({"clusters": [None, *"a" * 399]}, "missing labels"),
        ({"clusters": X}, r"shape \(rows,\)"),
        ({"clusters": "firm"}, "X is not a data frame"),
        ({"confidence": 95}, "confidence must be below 1"),
        ({"memory": "1G"}, "unless X is a path"),
        ({"y": np.where(ROWS, Y, np.nan)}, "y has missing values"),
        ({"y": None}, "y is required"),
        ({"X": X[:, :2]}, "2 features"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rs.summarize_fit(rs.LinearRegression().fit(X, Y), **{"X": X, "y": Y} | options)


def test_several_outputs_raise():
    targets = np.column_stack([Y, COUNTS])
    with pytest.raises(ValueError, match="unsupported for a model of 2 targets"):
        fit_and_summarize(rs.LinearRegression(), X, targets)
