"""Apply a model to files or a data frame, a batch of rows at a time."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.datasets.formats import is_table
from reshuffle.evaluation.labels import encode_classes
from reshuffle.features.schema import SCHEMA_VERSION, Schema
from reshuffle.io.column_names import (
    check_columns_present,
    check_unique_columns,
    normalize_name,
    split_names,
)
from reshuffle.io.dialects import TextOptions
from reshuffle.io.libsvm import check_first_index, read_chunks, resolve_first_index
from reshuffle.io.paths import expand_paths
from reshuffle.io.strings import StringArray
from reshuffle.linear.prediction import compute_linear_predictors, select_classes
from reshuffle.matrix.blocks import ABSENT
from reshuffle.matrix.validation import MAX_MAGNITUDE
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.features.encoding import EncodedBatch, Encoder
    from reshuffle.io.holdout import FileSplit, Holdout
    from reshuffle.io.table_file import Table


class PredictionRequest(NamedTuple):
    """How to read the rows. `target`, `weight` and `offset` name columns of a table."""

    text_options: TextOptions = TextOptions()
    first_index: int | None = None
    target: str | None = None
    """By default the model's."""
    weight: str | None = None
    offset: str | None = None
    """By default the model's."""
    keep: Sequence[str] = ()
    """The columns to pass through, as `split_names` takes them."""
    keep_empty_rows: bool = True
    """If false, rows of separators alone are skipped, as in training."""
    reads_labels: bool = True
    requires_labels: bool = False
    """If false, the target is read where it is present and valid."""
    holdout: Holdout | None = None
    """Read only its held-out rows."""
    computes_predictors: bool = True
    """If false, `linear_predictors` may have no columns, and X is left unvalidated."""


class PredictionBatch(NamedTuple):
    """Consecutive rows. `weights` and `offsets` may be `ABSENT`."""

    X: Any
    linear_predictors: Floats
    """They include the offsets."""
    labels: Floats
    """NaN where a row has none. For a classifier, as `encode_classes` gives them."""
    weights: Floats = ABSENT
    offsets: Floats = ABSENT
    kept_columns: Sequence[tuple[str, Any]] = ()
    """The name and the Arrow strings of each column in the request's `keep`."""


def is_files(source: Any) -> bool:
    """Return whether `source` is a path, a pattern, a directory or a list of them."""
    if isinstance(source, list | tuple) and source:
        source = source[0]
    return isinstance(source, str | os.PathLike)


def compute_predictions(model: Model, linear_predictors: Floats) -> Array:
    """Return each row's class index for a classifier; else the means, a column for each target."""
    if model.loss.is_classification:
        return select_classes(linear_predictors)
    return model.loss.link.compute_mean(linear_predictors)


def compute_table_predictors(batch: EncodedBatch, coef: Floats, intercept: Floats) -> Floats:
    """Return the linear predictors of `batch`, including its offsets."""
    predictors = compute_linear_predictors(batch.X, coef, intercept, 1)
    return predictors if batch.offsets is None else predictors + batch.offsets[:, np.newaxis]


def _create_numeric_schema(column_names: Sequence[str] | None) -> Schema:
    """Return a schema with no target, in which every column is numeric with mean 0."""
    if not column_names:
        raise ValueError("The model's columns have no names, so it reads only LIBSVM text.")
    names, means = tuple(column_names), (0.0,) * len(column_names)
    return Schema(
        None, None, 0, names, means, (), (), (), StringArray.from_strings([]), SCHEMA_VERSION
    )


def check_single_output(model: Model) -> None:
    if len(model.coef) > 1:
        raise ValueError(f"offset requires a model with 1 output; this one has {len(model.coef)}.")


def predict_batches(
    model: Model,
    source: Any,
    request: PredictionRequest,
    thread_pool: ThreadPool,
    notes: list[str],
) -> Iterator[PredictionBatch]:
    """Yield the rows of `source`. After the last, append the reader's warnings to `notes`."""
    options = request.text_options
    if model.requires_offset and not (request.offset or (model.schema and model.schema.offset)):
        raise ValueError(
            "The model was fitted with an offset array: name a table's column in --offset, or "
            "predict from Python, with offset=."
        )
    if request.offset:
        check_single_output(model)
    if request.requires_labels and model.classes is None and len(model.coef) > 1:
        raise ValueError(
            f"The model has {len(model.coef)} targets, and a column or a file's labels are one: "
            "evaluate it in Python, with an array as y."
        )
    if not (
        model.schema
        or not is_files(source)
        or options.describes_table
        or request.target
        or is_table(expand_paths(source)[0], options.encoding)
    ):
        return _predict_libsvm(model, expand_paths(source), request, thread_pool, notes)
    if request.first_index is not None:
        raise ValueError(
            f"first_index={request.first_index} is for LIBSVM text, but the model reads tables."
        )
    return _predict_tables(model, source, request, thread_pool, notes)


def _predict_table(
    model: Model,
    encoder: Encoder,
    table: Table,
    split: FileSplit | None,
    request: PredictionRequest,
    thread_pool: ThreadPool,
) -> Iterator[PredictionBatch]:
    from reshuffle.features.encoding import ExtraColumns
    from reshuffle.io.holdout_cells import TableSplit
    from reshuffle.io.total_rows import reject_total_rows

    weight_names = [request.weight] if request.weight else []
    kept_names = split_names(request.keep, table.names)
    names = [*weight_names, *kept_names, *[str(encoder.schema.target)] * request.requires_labels]
    check_columns_present(table.source_name, table.names, names)
    check_unique_columns(table.source_name, table.names, names)
    extra_columns = ExtraColumns(weight_names, kept_names, iter, request.keep_empty_rows)
    if split:
        table_split = TableSplit(split, table, is_held_out=True)
        extra_columns = extra_columns._replace(
            raw_names=table_split.raw_names, filter_cells=table_split.filter_cells
        )
    elif request.requires_labels:
        filter_cells = partial(reject_total_rows, str(encoder.schema.target))
        extra_columns = extra_columns._replace(filter_cells=filter_cells)
    decimal, labelled = request.text_options.decimal, request.reads_labels
    for batch in encoder.encode_table(table, thread_pool, decimal, labelled, extra_columns):
        if encoder.scoring_error and request.requires_labels:
            raise ValueError(encoder.scoring_error)
        labels, weights, columns = batch.labels, ABSENT, batch.columns
        if model.classes is not None and encoder.classes is None:
            labels = encode_classes(labels, model.classes)
        for name in weight_names:
            weights = columns.read_required_numbers(name)
            columns.reject_rows(name, weights < 0, "is negative, and a weight must be 0 or more")
        yield PredictionBatch(
            batch.X,
            compute_table_predictors(batch, model.coef, model.intercept)
            if request.computes_predictors
            else np.empty((len(labels), 0)),
            labels,
            weights,
            ABSENT if batch.offsets is None else batch.offsets,
            list(zip(kept_names, columns.raw_columns, strict=True)),
        )


def _predict_tables(
    model: Model, source: Any, request: PredictionRequest, thread_pool: ThreadPool, notes: list[str]
) -> Iterator[PredictionBatch]:
    from reshuffle.features.encoding import Encoder

    schema = model.schema or _create_numeric_schema(model.column_names)
    names = request.target, request.weight, request.offset
    target, weight, offset = (name and normalize_name(name) for name in names)
    request = request._replace(weight=weight)
    if offset:
        if schema.is_exposure and offset == schema.offset:
            raise ValueError(
                f"offset={offset!r} would add the model's exposure without taking its logarithm: "
                "omit it, and the model reads that column."
            )
        schema = schema._replace(offset=offset, is_exposure=False)
    schema = schema._replace(target=target or schema.target)
    if request.requires_labels and not schema.target:
        raise ValueError("The model does not name its target: give --target, or y in Python.")
    encoder = Encoder(schema, model.classes)
    other_names = [schema.target if request.reads_labels else None, request.weight]
    tables = encoder.open_tables(source, request.text_options, filter(None, other_names))
    holdout = request.holdout
    splits = map(holdout.split_file, expand_paths(source)) if holdout else repeat(None)
    for table, split in zip(tables, splits, strict=False):
        yield from _predict_table(model, encoder, table, split, request, thread_pool)
    if encoder.blank_row_count and request.keep_empty_rows:
        notes.append(f"Skipped {encoder.blank_row_count:,} blank lines.")
    notes += encoder.list_notes()
    if encoder.scoring_error:
        notes.append(f"Not every row was scored: {encoder.scoring_error}")


def _predict_libsvm(
    model: Model,
    paths: list[Path],
    request: PredictionRequest,
    thread_pool: ThreadPool,
    notes: list[str],
) -> Iterator[PredictionBatch]:
    if flags := [f"--{name}" for name in ("weight", "offset", "keep") if getattr(request, name)]:
        raise ValueError(f"Only tables take {', '.join(flags)}, and {paths[0]} is LIBSVM text.")
    column_count, ignored_count, classes = model.coef.shape[1], 0, model.classes
    # LIBSVM labels are numbers, so they say nothing about text classes.
    is_scored = request.requires_labels or classes is None or classes.dtype.kind in "biuf"
    encoding = request.text_options.validate_values().encoding
    for path in paths:
        chunks = read_chunks(path, thread_pool, MAX_MAGNITUDE, encoding=encoding)
        if (first_index := request.first_index) is None:
            first_index, chunks = resolve_first_index(path, chunks, column_count, model.first_index)
        split = request.holdout and request.holdout.split_file(path)
        for chunk in chunks:
            check_first_index(path, chunk, first_index)
            indices, labels = chunk.indices - first_index, chunk.labels
            is_unseen = indices >= column_count
            indices[is_unseen], chunk.values[is_unseen] = 0, 0.0
            ignored_count += int(is_unseen.sum())
            X = sparse.csr_array((chunk.values, indices, chunk.starts), (len(labels), column_count))
            if split:
                is_held_out = split.select_labelled_rows(labels)
                X, labels = X[is_held_out], labels[is_held_out]
            if classes is not None:
                labels = encode_classes(labels if is_scored else labels * np.nan, classes)
            if len(labels):
                predictors = compute_linear_predictors(X, model.coef, model.intercept, 1)
                yield PredictionBatch(X, predictors, labels)
    if ignored_count:
        notes.append(f"Ignored {ignored_count:,} entries in columns that the model does not have.")
