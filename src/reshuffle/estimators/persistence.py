"""Convert estimators to and from the model file, which the command also uses."""

import os
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import reshuffle
from reshuffle.api.column_options import ColumnOptions
from reshuffle.estimators.base import LinearEstimator
from reshuffle.estimators.completion import MatrixCompletion
from reshuffle.estimators.records import create_record, is_registered
from reshuffle.linear.column_names import ColumnNames, create_column_names
from reshuffle.models.model import Model
from reshuffle.models.model_file import read_model, write_model
from reshuffle.models.parameters import decode_parameters
from reshuffle.models.recommender import Recommender
from reshuffle.models.registry import ESTIMATORS

if TYPE_CHECKING:
    from reshuffle.model_selection.cross_validation import CrossValidation


def save(model: LinearEstimator | MatrixCompletion, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a model file, which later releases and the command can read.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, not of a subclass.
    path : path
        An existing file is replaced atomically.
    """
    if not (type(model) is MatrixCompletion or is_registered(type(model))):
        raise TypeError(f"model must be a reshuffle estimator, not {type(model).__name__}.")
    check_is_fitted(model)
    parameters = model.get_params(deep=False)
    if not isinstance(parameters["random_state"], Integral):
        parameters["random_state"] = None
    if isinstance(model, MatrixCompletion):
        del parameters["checkpoint"]  # the path is specific to this machine
        return write_model(model._create_record(parameters), path)
    write_model(replace(create_record(model), parameters=parameters), path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file that `save` or the command wrote. No code in the file is executed.

    Parameters
    ----------
    path : path

    Returns
    -------
    estimator
        The fitted estimator.
    """
    record = read_model(path)
    if isinstance(record, Recommender):
        return MatrixCompletion._from_record(record)
    if record.estimator not in ESTIMATORS:
        raise ValueError(f"{os.fspath(path)} holds a {record.estimator}: upgrade reshuffle.")
    return create_estimator(record)


def _read_parameters(record: Model) -> dict[str, Any]:
    """Return parameters that give the same objective on the matrix of features of fitted files."""
    parameters, schema = decode_parameters(record.parameters), record.schema
    given = {name: parameters[name] for name in ColumnOptions._fields if name in parameters}
    options = ColumnOptions(**given)
    if schema and schema.target and schema.column_count > len(schema.numeric):
        options = options.index_table_columns(schema)
    elif record.first_index is not None:
        options = options.index_libsvm_columns(record.coef.shape[1], record.first_index)
    return parameters | {name: getattr(options, name) for name in given}


def create_estimator(record: Model) -> LinearEstimator:
    model = getattr(reshuffle, record.estimator)(**_read_parameters(record))
    model._set_fitted_attributes(record.results, record.coef, record.intercept, record.classes)
    model.n_features_in_ = len(record.column_names or record.coef[0])
    model.first_index_ = record.first_index
    model.requires_offset_ = record.requires_offset
    if record.schema:
        model.schema_ = record.schema
    if record.column_names:
        model.feature_names_in_ = np.array(record.column_names, dtype=object)
    if record.validations:
        model._set_validations(_restore_validations(record))
    for name in record.attributes.keys() & set(model._search_attributes):
        value = record.attributes[name]
        setattr(model, name, value if value.ndim else value.item())
    return model


def _restore_validations(record: Model) -> list[CrossValidation]:
    from reshuffle.model_selection.cross_validation import CrossValidation

    columns: ColumnNames | None
    if record.schema:  # only the names are read, and lazily: there may be millions of categories
        columns = ColumnNames((), np.empty(0), np.empty(0), record.schema.get_feature_names)
    else:
        columns = create_column_names(record.column_names, record.coef.shape[1])
    return [
        CrossValidation.from_curve(curve, result, [], columns)
        for curve, result in zip(record.validations, record.results, strict=True)
    ]
