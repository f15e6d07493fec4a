"""Linear predictors of arrays, which are validated and multiplied panel by panel."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import reshuffle as rs
from reshuffle.linear.prediction import compute_linear_predictors

LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
}


def create_rows(dtype=np.float64):
    return np.random.default_rng(0).normal(size=(100_000, 30)).astype(dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("output_count", [1, 3])
def test_every_layout_matches_numpy_without_a_copy(layout, dtype, output_count):
    X, random = LAYOUTS[layout](create_rows(dtype)), np.random.default_rng(1)
    coef, intercept = random.normal(size=(output_count, 30)), random.normal(size=output_count)
    predictors = compute_linear_predictors(X, coef, intercept, 2)
    np.testing.assert_allclose(predictors, X @ coef.T + intercept, atol=1e-12)
    tracemalloc.start()
    compute_linear_predictors(X, coef, intercept, 2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e60, "1e.60, beyond .*")]
)
def test_first_invalid_row_is_named_even_at_a_zero_coefficient(layout, value, message):
    X = create_rows()
    X[[77_777, 99_999], 4] = value
    with pytest.raises(ValueError, match=f"X contains {message} in row 77777"):
        compute_linear_predictors(LAYOUTS[layout](X), np.zeros((1, 30)), np.zeros(1), 2)


def test_values_at_the_limit_are_accepted():
    predictors = compute_linear_predictors(np.full((9, 2), 1e50), np.ones((1, 2)), np.zeros(1))
    assert predictors.tolist() == [[2e50]] * 9


@pytest.mark.parametrize("classes", [[False, True], [0, 1], [-3, 7], [0.0, 1.0], ["a", "b"]])
def test_score_is_the_accuracy_of_scikit_learn(classes):
    X = create_rows()[:200]
    y = np.array(classes)[(X[:, 0] > X[:, 29]) * 1]
    model = rs.LogisticRegression().fit(X[:, :5], y)
    assert model.score(X[:, :5], y) == accuracy_score(y, model.predict(X[:, :5]))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.score(X[:, :5], y[:1])


def test_estimators_do_not_import_metrics():
    code = (
        "import sys; from reshuffle import LogisticRegression, PoissonRegressor, Ridge; "
        "sys.exit('sklearn.metrics' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
