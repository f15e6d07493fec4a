"""Turn the arrays, frames or files that a user passes into batches of predictions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reshuffle.api.prediction import (
    PredictionBatch,
    PredictionRequest,
    check_single_output,
    is_files,
    predict_batches,
)
from reshuffle.estimators.dask_support import compute_if_dask
from reshuffle.estimators.tables import warn_from_caller
from reshuffle.evaluation.labels import encode_classes
from reshuffle.linear.prediction import compute_linear_predictors
from reshuffle.linear.targets import read_column, read_nonnegative_weights
from reshuffle.matrix.frames import convert_column
from reshuffle.matrix.validation import MAX_MAGNITUDE, check_finite, convert_to_floats
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.estimators.base import LinearEstimator


class RowInputs(NamedTuple):
    """Besides X, each is None, the name of a column of X, or the values."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None


def emit_notes(notes: list[str]) -> None:
    for note in notes:
        warn_from_caller(note)


def name_columns(model: Model, X: Any) -> Model:
    """Give an unnamed model the labels of frame X, such as pandas' default integers."""
    labels = X.columns if hasattr(X, "iloc") and X.ndim == 2 else ()
    if model.schema or model.column_names or len(labels) != model.coef.shape[1]:
        return model
    return replace(model, column_names=list(map(str, labels)))


def _read_targets(y: Any, model: Model) -> Floats:
    """Return a column for each target, with NaN where missing."""
    target_count = len(model.coef) if model.classes is None else 1
    if isinstance(y, list | tuple):  # NumPy would convert NaN among strings to "nan"
        y = np.array(y, object)
    labels = convert_column(y, "y", numeric=model.classes is None)
    trailing_shapes = [(), (1,)] if target_count == 1 else [(target_count,)]
    if not np.ndim(labels) or np.shape(labels)[1:] not in trailing_shapes:
        expected = "(rows,)" if target_count == 1 else f"(rows, {target_count})"
        raise ValueError(f"y needs shape {expected}, not {np.shape(labels)}.")
    values = np.ma.getdata(labels).ravel()
    if model.classes is not None:
        targets = encode_classes(values, model.classes)
    else:
        if values.dtype == object:  # None and pandas' NA
            values = np.where(np.isnan(encode_classes(values, np.empty(0))), np.nan, values)
        targets = convert_to_floats(values, "y").astype(np.float64, copy=False)
    if np.ma.is_masked(labels):
        targets = np.where(labels.mask.ravel(), np.nan, targets)
    targets = targets.reshape(-1, target_count)
    if targets.size and not -MAX_MAGNITUDE <= targets.min() <= targets.max() <= MAX_MAGNITUDE:
        for column in targets.T:
            check_finite(np.where(np.isnan(column), 0, column), "y")
    return targets


def _attach_arrays(
    batches: Iterable[PredictionBatch], model: Model, arrays: dict[str, Any]
) -> Iterator[PredictionBatch]:
    """Add each batch's range of `arrays`, which has some of the fields of `RowInputs`."""
    for name, values in arrays.items():
        values = compute_if_dask(values)
        arrays[name] = _read_targets(values, model) if name == "y" else convert_column(values, name)
    lengths = {name: len(values) for name, values in arrays.items() if np.ndim(values)}
    readers = {"sample_weight": read_nonnegative_weights, "offset": _read_offsets}
    for name in filter(lengths.get, readers):
        arrays[name] = readers[name](arrays[name], lengths[name])
    stop = 0
    for batch in batches:
        row_count = len(batch.linear_predictors)
        rows = slice(stop, stop := stop + row_count)
        if any(length < stop for length in lengths.values()):
            continue  # only count the rows, for the error
        parts = {
            name: values[rows] if name in lengths else readers[name](values, row_count)
            for name, values in arrays.items()
        }
        if "offset" in parts:
            predictors = batch.linear_predictors + parts["offset"][:, np.newaxis]
            batch = batch._replace(linear_predictors=predictors, offsets=parts["offset"])
        yield batch._replace(
            labels=parts.get("y", batch.labels), weights=parts.get("sample_weight", batch.weights)
        )
    for name, length in lengths.items():
        if length != stop:
            raise ValueError(f"X has {stop} rows, but {name} has {length}.")


def _read_offsets(offset: Any, row_count: int) -> Floats:
    return read_column(
        offset if np.ndim(offset) else np.full(row_count, offset), "offset", row_count
    )


def iterate_batches(
    estimator: LinearEstimator,
    model: Model,
    inputs: RowInputs,
    request: PredictionRequest,
    notes: list[str],
) -> Iterator[PredictionBatch]:
    """Yield the rows of `inputs`. `model` is the record of `estimator`."""
    given = {name: value for name, value in inputs._asdict().items() if value is not None}
    X = given.pop("X", None)
    names = {name: value for name, value in given.items() if isinstance(value, str)}
    arrays = {name: value for name, value in given.items() if name not in names}
    if not is_files(X) and (
        any(v is not None for v in request.text_options) or request.first_index is not None
    ):
        raise ValueError("The options of text files are unsupported unless X is a path.")
    if "offset" in given:
        check_single_output(model)
    if "offset" in arrays:  # it replaces the model's column
        schema = model.schema and model.schema._replace(offset=None)
        model = replace(model, schema=schema, requires_offset=False)
    reads_labels = request.requires_labels and "y" not in arrays
    request = request._replace(
        target=names.get("y"),
        weight=names.get("sample_weight"),
        offset=names.get("offset"),
        # An array has an entry for each row that `predict` returns.
        keep_empty_rows=request.keep_empty_rows or not all(map(np.isscalar, arrays.values())),
        reads_labels=reads_labels,
        requires_labels=reads_labels,
    )
    if names and not (is_files(X) or hasattr(X, "columns")):
        name, value = names.popitem()
        raise ValueError(f"{name}={value!r} names a column, but X is not a data frame or a file.")
    if names or is_files(X) or estimator._is_table(X):
        if not (model.schema and model.schema.offset):
            estimator._check_offset(X, inputs.offset)
        with ThreadPool(estimator.n_jobs) as thread_pool:
            batches = predict_batches(model, X, request, thread_pool, notes)
            yield from _attach_arrays(batches, model, arrays)
        return
    if request.requires_labels:
        raise ValueError("y is required: pass the targets, or the name of their column in X.")
    estimator._check_offset(X, inputs.offset)
    rows = estimator._read_matrix(X)
    predictors = np.empty((np.shape(rows)[0], 0))
    if request.computes_predictors:
        predictors = compute_linear_predictors(rows, model.coef, model.intercept, estimator.n_jobs)
    batch = PredictionBatch(rows, predictors, np.broadcast_to(np.nan, len(predictors)))
    yield from _attach_arrays([batch], model, arrays)
