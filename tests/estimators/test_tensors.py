"""Tensors. Without a GPU, the code for devices runs on the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

import reshuffle as rs
from reshuffle.linear.hessians import tensor_blocks
from reshuffle.matrix import tensor_matrix
from reshuffle.runtime import tensors

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def on_device(monkeypatch):
    """Treat every tensor as one on a device, and split small inputs into chunks."""
    monkeypatch.setattr(tensors, "HOST_DEVICE_TYPE", "")
    monkeypatch.setattr(tensor_matrix, "MAX_TEMPORARY_SIZE", 2000)
    monkeypatch.setattr(tensor_blocks, "MAX_TEMPORARY_SIZE", 400)


def create_data(class_count, dtype=torch.float64, row_count=400, column_count=12):
    """Return correlated, uncentred rows, targets (numbers if `class_count` is 0) and weights."""
    rng = np.random.default_rng(class_count)
    mixing = rng.normal(size=(column_count, column_count)) * np.logspace(0, -2, column_count)
    X = torch.tensor(rng.normal(size=(row_count, column_count)) @ mixing.T + 2).to(dtype)
    scores = (X.double().numpy() - 2) @ rng.normal(size=(column_count, class_count or 1))
    scores += rng.gumbel(size=scores.shape)
    y = 10 * scores.argmax(axis=1) if class_count else scores[:, 0]
    weights = rng.integers(0, 4, row_count).astype(float)
    return [torch.as_tensor(values, device=DEVICE) for values in (X, y, weights)]


def convert_to_arrays(*inputs):
    return [tensors.move_to_host(values.double()) for values in inputs]


def fit_reference(class_count, fit_intercept, X, y, weights):
    """Return scikit-learn's model, and the problem that it solves."""
    if class_count:
        cls = linear_model.LogisticRegression
        model = cls(solver="newton-cholesky", tol=1e-12, fit_intercept=fit_intercept)
    else:
        model = linear_model.Ridge(fit_intercept=fit_intercept)
    loss = "logistic" if class_count else "squared"
    problem = rs.Linear(X, y, loss, fit_intercept=fit_intercept, sample_weight=weights)
    return model.fit(X, y, sample_weight=weights), problem


def get_point(model, problem):
    coef = np.atleast_2d(model.coef_)
    table = np.vstack([coef.T, np.broadcast_to(model.intercept_, len(coef))])
    return table.ravel()[: problem.dimension]


@pytest.mark.usefixtures("on_device")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_gap_bounds_the_excess_in_float64(class_count, fit_intercept, dtype):
    data = create_data(class_count, dtype)
    reference, problem = fit_reference(class_count, fit_intercept, *convert_to_arrays(*data))
    optimum = problem.objective(get_point(reference, problem))
    for tol in (1e-2, 1e-10):
        cls = rs.LogisticRegression if class_count else rs.Ridge
        model = cls(tol=tol, fit_intercept=fit_intercept).fit(*data)
        result = model.result_
        assert result.objective == pytest.approx(
            problem.objective(get_point(model, problem)), 1e-12
        )
        assert result.objective - optimum - 1e-14 <= result.gap <= tol * result.objective
        assert result.epochs < 25


@pytest.mark.usefixtures("on_device")
def test_rows_are_not_copied_to_the_host(monkeypatch):
    X, y, _ = create_data(3, row_count=3000, column_count=40)
    sizes, convert = [], torch.Tensor.numpy
    monkeypatch.setattr(
        torch.Tensor, "numpy", lambda t, **options: sizes.append(t.numel()) or convert(t, **options)
    )
    rs.LogisticRegression().fit(X.requires_grad_(), y).predict_proba(X)
    assert 0 < max(sizes) <= 3 * len(X)


@pytest.mark.usefixtures("on_device")
def test_wide_transposed_rows_with_a_weightless_class(monkeypatch):
    monkeypatch.setattr(tensor_blocks, "_MIN_FACTOR_BUDGET", 1)
    X, y, _ = create_data(4, row_count=50, column_count=60)
    model = rs.LogisticRegression(class_weight={0: 0, 10: 3})
    expected = model.fit(*convert_to_arrays(X, y)).result_.objective
    assert model.fit(X.T.contiguous().T, y).result_.objective == pytest.approx(expected, 2e-6)


@pytest.mark.usefixtures("on_device")
def test_cross_validation_matches_that_of_arrays():
    X, y, _ = create_data(2)
    model = rs.LogisticRegression(cv=StratifiedKFold(3), tol=1e-12)
    expected = model.fit(*convert_to_arrays(X, y)).cv_result_
    validation = model.fit(X, y).cv_result_
    assert validation.alpha == pytest.approx(expected.alpha)
    assert_allclose(validation.losses, expected.losses, rtol=1e-4)


@pytest.mark.parametrize("host_device_type", ["cpu", ""])
@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_predictions_are_tensors(monkeypatch, class_count, host_device_type):
    monkeypatch.setattr(tensors, "HOST_DEVICE_TYPE", host_device_type)
    X, y, _ = create_data(class_count)
    rows, targets = convert_to_arrays(X, y)
    model = rs.LogisticRegression().fit(X, y) if class_count else rs.Ridge().fit(X, X[:, :2])
    names = ["decision_function", "predict_proba", "predict_log_proba"] if class_count else []
    for name in ["predict", *names]:
        predictions = getattr(model, name)(X)
        assert predictions.device == X.device
        assert_allclose(predictions.cpu(), getattr(model, name)(rows), atol=1e-12)
    if class_count:
        assert model.score(X, y) == model.score(rows, targets)


@pytest.mark.usefixtures("on_device")
def test_string_labels_offsets_and_the_log_link():
    X, y, weights = create_data(2)
    rows, targets, offsets = convert_to_arrays(X, y, weights)
    model = rs.LogisticRegression().fit(X, np.where(targets, "yes", "no"))
    assert_array_equal(model.predict(X, weights), model.predict(rows, offsets))
    model = rs.PoissonRegressor().fit(rows, targets)
    assert_allclose(model.predict(X, weights).cpu(), model.predict(rows, offsets))


@pytest.mark.usefixtures("on_device")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rs.Lasso(), "Lasso is unsupported"),
        (rs.LogisticRegression(l1_ratio=0.5), "an L1 term is unsupported"),
        (rs.LogisticRegression(C=np.inf), "no penalty is unsupported"),
        (rs.Ridge(alpha=0), "no penalty is unsupported"),
        (rs.Ridge(method="dual"), "method='dual' with order='reshuffle' is unsupported"),
        (rs.Ridge(standardize=True), "standardize, bounds, positive or groups is unsupported"),
    ],
)
def test_unsupported_models_are_refused(model, message):
    with pytest.raises(ValueError, match=rf"{message}.* Pass X\.cpu\(\)"):
        model.fit(*create_data(2))


@pytest.mark.usefixtures("on_device")
def test_bad_rows_are_named():
    X, y, _ = create_data(2)
    model = rs.LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="X has 3 columns, but the model has 12"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match="must be a dense, real tensor"):
        model.fit(X.to_sparse(), y)
    with pytest.raises(ValueError, match="must have two dimensions"):
        model.fit(X[:, 0], y)
    X[317, 4] = torch.nan
    with pytest.raises(ValueError, match="X contains NaN in row 317"):
        model.fit(X, y)
