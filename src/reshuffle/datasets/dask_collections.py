"""Dask arrays and DataFrames as the rows of a fit, and lazy predictions for them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.core import get_dependencies
from dask.task_spec import Alias
from distributed import Client, futures_of
from scipy import sparse

from reshuffle.features.schema import Schema
from reshuffle.linear.targets import read_block, recode_labels
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.concatenation import concatenate_blocks
from reshuffle.matrix.frames import (
    MissingValueError,
    convert_column,
    convert_matrix,
    has_missing_numbers,
    is_frame,
)
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.base import Dataset, WorkerLostError
from reshuffle.storage.cluster.connection import (
    connect_client,
    evaluate_once,
    find_client,
    get_workers,
    retry_on_worker_loss,
    run_on_workers,
    wait_for_tasks,
)
from reshuffle.storage.cluster.graphs import PartitionTasks, build_partition_tasks, compute_keys
from reshuffle.storage.cluster.storage import ClusterStorage

ReadClasses = Callable[[Any], tuple[Array, Array]]
"""Maps labels to the sorted classes and each label's class index."""


class Partition(NamedTuple):
    block: Block
    column_count: int
    classes: Any
    position: int


def convert_to_vector(column: Any, name: str, numeric: bool = True) -> Any:
    column = convert_column(column, name, numeric)
    return column[:, 0] if np.ndim(column) == 2 and column.shape[1] == 1 else column


def _read_features(schema: Schema | None, X: Any) -> Any:
    if schema:
        from reshuffle.datasets.frames import encode_frame

        return encode_frame(schema, X)
    rows = convert_matrix(X)
    if is_frame(X) and not sparse.issparse(rows):
        rows = rows.to_numpy(np.float64, na_value=np.nan) if is_frame(rows) else rows
        if has_missing_numbers(rows):
            raise MissingValueError
    return rows


def _read_partition(
    read_classes: ReadClasses | None,
    schema: Schema | None,
    index: int,
    X: Any,
    y: Any,
    weights: Any,
    offsets: Any,
) -> Partition | None:
    if not X.shape[0] and not len(y):
        return None
    try:
        y = convert_to_vector(y, "y", numeric=not read_classes)
        classes, y = read_classes(y) if read_classes else (None, y)
        weights, offsets = (
            convert_to_vector(weights, "sample_weight"),
            convert_to_vector(offsets, "offset"),
        )
        with ThreadPool(1) as thread_pool:
            return Partition(
                *read_block(_read_features(schema, X), y, weights, offsets, thread_pool),
                classes,
                index,
            )
    except MissingValueError:
        raise
    except ValueError as error:
        raise ValueError(f"In partition {index}: {error}") from None


def _check_same_format(formats: set[tuple[int, bool]]) -> None:
    if len(formats) > 1:
        actual = ", ".join(
            f"{'dense' if is_dense else 'sparse'} with {column_count:,} columns"
            for column_count, is_dense in sorted(formats)
        )
        raise ValueError(
            "The partitions of X must have the same columns, and be all dense or all sparse; "
            f"got {actual}."
        )


def _concatenate_partitions(partitions: list[Partition | None]) -> tuple[Block, list[Any]] | None:
    """Concatenate one worker's partitions, and return `(block, [column_count, classes, sizes])`.

    The list is sent to the client: `ClusterStorage.load` retains only the arrays in tuples.
    """
    if not (nonempty := list(filter(None, partitions))):
        return None
    _check_same_format(
        {
            (partition.column_count, isinstance(partition.block.rows, DenseMatrix))
            for partition in nonempty
        }
    )
    blocks, classes = [partition.block for partition in nonempty], None
    if nonempty[0].classes is not None:
        classes = np.unique(np.concatenate([partition.classes for partition in nonempty]))
        blocks = [
            recode_labels(classes.searchsorted(partition.classes), partition.block)
            for partition in nonempty
        ]
    sizes = {partition.position: partition.block.size for partition in nonempty}
    return concatenate_blocks(blocks), [nonempty[0].column_count, classes, sizes]


def _find_source_ranges(worker_sizes: tuple[dict[int, int], ...]) -> list[range]:
    """Return the row indices in X of each partition, in the order in which workers hold them."""
    sizes = {position: size for sizes in worker_sizes for position, size in sizes.items()}
    ranges, start = {}, 0
    for position, size in sorted(sizes.items()):
        ranges[position], start = range(start, start + size), start + size
    return [ranges[position] for position in sizes]


def _assign_tasks(tasks: PartitionTasks, workers: list[str]) -> dict[Any, list[str]]:
    """Assign partitions round-robin, each with the upstream tasks that no other worker needs."""
    assignments: dict[Any, list[str]] = defaultdict(list)
    pending = [(key, [workers[index % len(workers)]]) for index, key in enumerate(tasks.keys)]
    while pending:
        key, assigned = pending.pop()
        if key in tasks.graph and assignments.get(key) not in (assigned, []):
            assignments[key] = assigned = [] if key in assignments else assigned
            pending += [(upstream, assigned) for upstream in get_dependencies(tasks.graph, key)]
    return assignments


def _assign_partitions(client: Client, futures: list[Any], is_persisted: bool) -> dict[str, Any]:
    """Assign partitions to workers round-robin, or by locality if they are persisted."""
    workers = get_workers(client)  # an adaptive cluster may have grown during the evaluation
    if not is_persisted:
        return {
            worker: futures[index :: len(workers)]
            for index, worker in enumerate(workers[: len(futures)])
        }
    locations, max_partition_count = client.who_has(futures), -(-len(futures) // len(workers))
    assignments: dict[str, Any] = {worker: [] for worker in workers}
    for future in futures:
        local_workers = [
            worker
            for worker in locations.get(future.key, ())
            if worker in assignments and len(assignments[worker]) < max_partition_count
        ]
        assignments[
            min(local_workers or workers, key=lambda worker: len(assignments[worker]))
        ].append(future)
    return {worker: assigned for worker, assigned in assignments.items() if assigned}


def fit_dask_collection[Value](
    fit: Callable[[Dataset, Array | None, Floats | None], Value],
    read_classes: ReadClasses | None,
    n_jobs: int | None,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    schema: Schema | None = None,
) -> Value:
    """Load the partitions on the workers, and return `fit(dataset, classes, initial_point)`.

    With `read_classes`, the dataset's labels are indices into `classes`. A `schema` encodes X.
    """
    read_partition = partial(_read_partition, read_classes, schema)
    columns = {"y": y, "sample_weight": sample_weight, "offset": offset}
    return run_on_partitions(fit, read_partition, n_jobs, X, **columns)


def run_on_partitions[Value](
    fit: Callable[[Dataset, Array | None, Floats | None], Value],
    read_partition: Callable[..., Partition | None],
    n_jobs: int | None,
    X: Any,
    **columns: Any,
) -> Value:
    """Store each `read_partition(index, X_partition, *column_partitions)`, and call `fit`."""

    def load_partitions(workers: list[str], stack: ExitStack) -> tuple[ClusterStorage, list[Any]]:
        is_persisted = bool(futures_of(X))
        tasks = build_partition_tasks(read_partition, X, **columns)
        assignments = defaultdict(list) if is_persisted else _assign_tasks(tasks, workers)
        with dask.annotate(workers=assignments.__getitem__, allow_other_workers=True):
            futures = client.get(tasks.graph, tasks.keys, sync=False)
        try:
            wait_for_tasks(client, futures)
            storage = stack.enter_context(
                ClusterStorage(client, _assign_partitions(client, futures, is_persisted), n_jobs)
            )
            return storage, list(filter(None, storage.load(_concatenate_partitions)))
        except WorkerLostError:
            # Dask resumes a cancelled task that is still running, with its stale inputs.
            wait_for_tasks(client, futures)
            raise
        finally:
            for future in futures:
                future.release()

    def run_attempt(workers: list[str], point: Floats | None) -> Value:
        with ExitStack() as stack:
            with evaluate_once(client):
                storage, loaded = load_partitions(workers, stack)
            if not loaded:
                raise ValueError("X has no rows.")
            _check_same_format(
                {(count, isinstance(block.rows, DenseMatrix)) for block, (count, *_) in loaded}
            )
            blocks, classes = [block for block, _ in loaded], None
            column_counts, worker_classes, sizes = zip(*(item[1] for item in loaded), strict=True)
            storage.source_ranges = _find_source_ranges(sizes)
            if worker_classes[0] is not None:
                classes = np.unique(np.concatenate(worker_classes))
                codes = list(map(classes.searchsorted, worker_classes))
                blocks = storage.map(recode_labels, codes, blocks)
            return fit(Dataset(storage, blocks, column_counts[0]), classes, point)

    with connect_client() as client:
        return run_on_workers(client, run_attempt)


def _predict_partition(
    predict: Callable[..., Array], empty: Array, index: int, X: Any, offset: Any
) -> Array:
    return predict(X, offset) if X.shape[0] else empty


def predict_lazily(predict: Callable[..., Array], empty: Array, X: Any, offset: Any) -> Any:
    """Return predictions as a Dask array partitioned like X. `empty` is the result for no rows."""
    tasks = build_partition_tasks(partial(_predict_partition, predict, empty), X, offset=offset)
    name, column_chunks = tasks.keys[0][0], [(size,) for size in empty.shape[1:]]
    aliases = {(*key, 0): Alias((*key, 0), key) for key in tasks.keys if column_chunks}
    return da.Array(tasks.graph | aliases, name, (tasks.row_counts, *column_chunks), meta=empty)


def _collect_partition(
    predict: Callable[..., Array],
    numeric: dict[str, bool],
    index: int,
    X: Any,
    offset: Any,
    *columns: Any,
) -> list[Array] | None:
    for name, column in zip(numeric, columns, strict=True):
        if len(column) != X.shape[0]:
            raise ValueError(
                f"In partition {index}: X has {X.shape[0]} rows, but {name} has {len(column)}."
            )
    if not X.shape[0]:
        return None
    arrays = map(convert_column, columns, numeric, numeric.values(), strict=True)
    return [predict(X, offset), *arrays]


def collect_predictions(
    predict: Callable[..., Array], X: Any, offset: Any, is_classification: bool, **columns: Any
) -> tuple[Array, dict[str, Array]]:
    """Return the predictions for X and the Dask `columns` as arrays, from one evaluation."""
    numeric = {name: not (is_classification and name == "y") for name in columns}
    collect_partition, client = partial(_collect_partition, predict, numeric), find_client()

    def run_attempt(point: Floats | None) -> list[Any]:
        with evaluate_once(client) if client else nullcontext():
            tasks = build_partition_tasks(collect_partition, X, offset=offset, **columns)
            return compute_keys(tasks.graph, tasks.keys)

    if not (partitions := list(filter(None, retry_on_worker_loss(run_attempt)))):
        raise ValueError("X has no rows.")
    predictions, *arrays = map(np.concatenate, zip(*partitions, strict=True))
    return predictions, dict(zip(columns, arrays, strict=True))
