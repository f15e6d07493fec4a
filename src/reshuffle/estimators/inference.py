"""Summarise a fitted estimator on arrays, frames, files or Dask collections."""

import copy
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from reshuffle.api.inference import (
    attach_clusters,
    convert_batches,
    count_reader_threads,
    read_budget,
    store_blocks,
)
from reshuffle.api.prediction import PredictionRequest, is_files
from reshuffle.estimators.base import LinearEstimator
from reshuffle.estimators.dask_support import compute_if_dask, is_dask
from reshuffle.estimators.evaluation import ModelSource, create_request, read_estimator
from reshuffle.estimators.row_batches import RowInputs, iterate_batches
from reshuffle.inference.design import read_design
from reshuffle.inference.summarizing import SummaryOptions, summarize_dataset
from reshuffle.inference.summary import FitSummary
from reshuffle.io.column_names import check_columns_present
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.concatenation import concatenate_blocks
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.memory import UNLIMITED
from reshuffle.runtime.thread_pool import ThreadPool


def _attach_codes(blocks: Iterable[Block], codes: Array) -> Iterator[Block]:
    stop = 0
    for block in blocks:
        if (stop := stop + block.size) <= len(codes):
            yield attach_clusters(block, codes[stop - block.size : stop])
    if stop != len(codes):
        raise ValueError(f"X has {stop} rows, but clusters has {len(codes)}.")


def _select_column(X: Any, name: str) -> Any:
    labels = getattr(X, "column_names", getattr(X, "columns", None))
    if labels is None:
        raise ValueError(f"clusters={name!r} names a column, but X is not a data frame or a file.")
    check_columns_present("The data frame", list(map(str, labels)), [name])
    return X[next(label for label in labels if str(label) == name)]


def _iterate_blocks(
    estimator: LinearEstimator,
    record: Model,
    request: PredictionRequest,
    inputs: RowInputs,
    codes: Array | None,
    thread_count: int | None,
    notes: list[str],
) -> Iterator[Block]:
    if is_files(inputs.X):
        estimator = copy.copy(estimator)
        estimator.n_jobs = thread_count
    # An array has an entry for each row that `predict` returns.
    request = request._replace(keep_empty_rows=codes is not None)
    batches = iterate_batches(estimator, record, inputs, request, notes)
    with ThreadPool(thread_count) as thread_pool:
        blocks = convert_batches(record, batches, thread_pool)
        yield from blocks if codes is None else _attach_codes(blocks, codes)


def _read_partition(
    iterate_blocks: Any, column_count: int, distinct_labels: Any, index: int, *columns: Any
) -> Any:
    from reshuffle.datasets.dask_collections import Partition
    from reshuffle.inference.cluster_labels import look_up_labels

    inputs, clusters = RowInputs(*columns[:-1]), columns[-1]
    if not inputs.X.shape[0]:
        return None
    try:
        codes = None if clusters is None else look_up_labels(distinct_labels, clusters)
        first, *others = iterate_blocks(inputs, codes, 1, [])
    except ValueError as error:
        raise ValueError(f"In partition {index}: {error}") from None
    block = concatenate_blocks([first, *others]) if others else first
    return Partition(block, column_count, None, index)


def _summarize_dask_collection(
    summarize: Any, iterate_blocks: Any, record: Model, inputs: RowInputs, clusters: Any
) -> FitSummary:
    from reshuffle.datasets.dask_collections import run_on_partitions
    from reshuffle.datasets.dask_reductions import reduce_partitions
    from reshuffle.inference.cluster_labels import find_distinct_labels

    labels = None
    if is_dask(clusters):
        labels = reduce_partitions(
            lambda _, part: find_distinct_labels(part), find_distinct_labels, clusters
        )
    elif clusters is not None:
        labels = find_distinct_labels(clusters)
    return run_on_partitions(
        lambda dataset, *_: summarize(dataset),
        partial(_read_partition, iterate_blocks, record.coef.shape[1], labels),
        record.parameters.get("n_jobs"),
        **inputs._asdict(),
        clusters=clusters,
    )


def summarize_fit(
    model: ModelSource,
    X: Any,
    y: Any = None,
    covariance: str | None = None,
    clusters: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    confidence: float = 0.95,
    memory: int | str | None = None,
    **read_options: Any,
) -> FitSummary:
    """Compute standard errors, intervals and tests for a generalised linear model.

    The model must have no penalty (alpha=0), and the rows, weights and offsets must be those of its
    fit. Where a standard error would not be valid it is NaN, and `reasons` says why.

    Parameters
    ----------
    model : estimator or path
        A fitted linear estimator of one target or two classes, or a model file.
    X : array, sparse matrix, data frame, Dask collection, or a path, pattern or list of files
    y : array of shape (rows,) or str, optional
        The targets, or their column in X. By default, as in `evaluate_model`.
    covariance : {"classical", "robust", "cluster"}, optional
        The inverse expected information times the dispersion; the HC1 sandwich; or the CR1 sandwich
        of `clusters`. By default "cluster" if `clusters` is given, and otherwise "classical".
    clusters : array of shape (rows,) or str, optional
        A label for each row, or their column in X. Rows with equal labels may be dependent.
    sample_weight, offset : array of shape (rows,) or str, optional
        The values, or their column in X. Weights are precisions, not frequencies: a row is one
        observation, whose variance is divided by its weight.
    confidence : float
        The level of the intervals.
    memory : int or str, optional
        For files: the memory budget, as in `fit_files`. Rows that exceed it are stored on disk.
    separator, decimal, encoding, quoting, header, first_index
        For files, as in `fit_files`.

    Returns
    -------
    FitSummary
        It has `names`, `coefficients`, `standard_errors`, `p_values` and `intervals`, with the
        intercept first, and `wald_tests`, `dispersion`, `deviance` and `aic`. It prints as a table.
    """
    estimator, record = read_estimator(model, "summarize_fit", X)
    budget, thread_count = UNLIMITED, estimator.n_jobs
    if is_files(X):
        budget = read_budget(memory)
        thread_count = count_reader_threads(budget, estimator.n_jobs)
    elif memory is not None:
        raise ValueError(f"memory={memory!r} is unsupported unless X is a path.")
    options = SummaryOptions(covariance, clusters is not None, confidence, estimator.n_jobs, budget)
    summarize = partial(summarize_dataset, record, read_design(record), options)
    request = create_request(read_options)._replace(requires_labels=True, computes_predictors=False)
    inputs = RowInputs(X, y, sample_weight, offset)
    if isinstance(clusters, str) and is_files(X):
        request, clusters = request._replace(keep=[clusters]), None
    elif isinstance(clusters, str):
        clusters = _select_column(X, clusters)
    iterate_blocks = partial(_iterate_blocks, estimator, record, request)
    if is_dask(X):
        return _summarize_dask_collection(summarize, iterate_blocks, record, inputs, clusters)
    codes, notes = None, list[str]()
    if clusters is not None:
        from reshuffle.inference.cluster_labels import encode_labels  # Arrow is slow to import

        codes = encode_labels(compute_if_dask(clusters))
    blocks = iterate_blocks(inputs, codes, thread_count, notes)
    summary = summarize(store_blocks(record, blocks, budget))
    summary.notes += notes
    return summary
