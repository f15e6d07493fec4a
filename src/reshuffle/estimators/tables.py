"""Decide whether a data frame is a matrix or a table to encode, and fit a table's schema."""

import os
import warnings
from typing import Any

from reshuffle.estimators.dask_support import is_dask
from reshuffle.features.identification import TableIdentification
from reshuffle.features.requests import list_feature_pairs
from reshuffle.features.schema import Schema
from reshuffle.features.summary import describe_aliasing, describe_separation
from reshuffle.io.column_names import format_names
from reshuffle.linear.problem import Linear

_FLAG_NOTE = (
    'An estimator takes features={"name": kind} instead of these flags, with a kind such as '
    '"numeric", "categorical", "date:dmy", "date:mdy" or "drop"; and None for a missing value.'
)


def warn_from_caller(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__),))


def report_identifiers(schema: Schema | None) -> None:
    if schema and schema.identifiers:
        warn_from_caller(
            f"Left out {format_names(schema.identifiers)}, in which nearly every row has its own "
            'value. Give such a column the kind "drop", "categorical" or "text" in features.'
        )


def report_unidentified(schema: Schema | None) -> None:
    for message in (describe_aliasing(schema), describe_separation(schema)) if schema else ():
        if message:
            warn_from_caller(message)


def identify_table(
    X: Any, schema: Schema, problem: Linear, n_jobs: int | None
) -> TableIdentification:
    from reshuffle.features.declared_orders import read_frame_orders  # Arrow is slow to import

    orders = read_frame_orders(schema, X._meta if is_dask(X) else X)
    return TableIdentification(problem, schema, orders, n_jobs)


def fit_table(X: Any, features: Any, sample_weight: Any) -> tuple[Schema, Any]:
    """Return the schema of frame X and its features. Those of a Dask frame are left to `fit`."""
    pairs = list_feature_pairs(features)
    try:
        if is_dask(X):
            from reshuffle.datasets.dask_frames import fit_dask_schema

            schema, rows = fit_dask_schema(X, pairs, sample_weight), X
        else:
            from reshuffle.datasets.frames import fit_frame  # Arrow is slow to import

            schema, rows = fit_frame(X, pairs, sample_weight)
    except ValueError as error:
        if " --" in str(error):
            error.add_note(_FLAG_NOTE)
        raise
    report_identifiers(schema)
    return schema, rows
