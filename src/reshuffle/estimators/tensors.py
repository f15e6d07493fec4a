"""Predict on a PyTorch tensor, on its device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor

from reshuffle.linear.losses import LOG
from reshuffle.matrix.tensor_matrix import read_tensor
from reshuffle.runtime.tensors import is_on_device, move_to_host


def _compute_predictors(model: Any, X: Tensor, offset: Any) -> Tensor:
    model._check_offset(X, offset)
    rows, coef = read_tensor(X)[0], np.atleast_2d(model.coef_)
    if X.shape[1] != coef.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {coef.shape[1]}.")
    intercepts = np.broadcast_to(model.intercept_, len(coef))
    predictors = rows.multiply_table(rows.upload_array(np.vstack([coef.T, intercepts])))
    if offset is None:
        return predictors
    return predictors + rows.upload_array(model._read_offsets(offset, len(X)))


def _convert_array(array: Any, X: Tensor) -> Any:
    """Return `array` on the device of X, unless it holds labels that no tensor can hold."""
    return torch.as_tensor(array, device=X.device) if array.dtype.kind in "biuf" else array


def predict_tensor(model: Any, method: Callable[..., Any], X: Tensor, offset: Any) -> Any:
    """Return what the prediction `method` of `model` returns for an array, as a tensor."""
    if not is_on_device(X):
        return _convert_array(method(model, move_to_host(X), offset), X)
    predictors = _compute_predictors(model, X, offset)
    if not is_classifier(model):
        means = predictors.exp() if model._loss.link == LOG else predictors
        return means[:, 0] if model.coef_.ndim == 1 else means
    if method.__name__ == "decision_function":
        return predictors.squeeze(dim=1)
    if predictors.shape[1] == 1:
        predictors = torch.hstack([torch.zeros_like(predictors), predictors])
    if method.__name__ == "predict":
        return _convert_array(model.classes_[move_to_host(predictors.argmax(dim=1))], X)
    return (
        predictors.softmax(1) if method.__name__ == "predict_proba" else predictors.log_softmax(1)
    )
