"""Build one Dask graph over X and its per-row columns, so that they share one evaluation.

Dask optimises each collection separately, which duplicates their common tasks. If such a task is
not deterministic, as a shuffle may not be, row i of X and row i of y are then different rows.
"""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask._task_spec import _execute_subgraph
from dask.base import collections_to_expr, is_dask_collection
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import Alias, List, Task, TaskRef
from dask.utils import ensure_dict, key_split

from reshuffle.matrix.frames import convert_column
from reshuffle.runtime.arrays import Array

type Graph = dict[Any, Any]
type RowCounts = tuple[Any, ...]
"""The number of rows in each partition; NaN where unknown."""


class PartitionTasks(NamedTuple):
    """A graph with one output key for each partition of X."""

    graph: Graph
    keys: list[Any]
    row_counts: RowCounts


def _count_operations(expression: Any) -> Counter[str]:
    return Counter(type(node).__name__ for node in expression.walk())


def _lower_frames(frames: list[Any]) -> tuple[Graph, list[list[Any]]]:
    """Return the joint graph of DataFrames and Series, and the partition keys of each.

    Dask's tuning stage is omitted: it fuses Parquet partitions differently for each projection.
    """
    expression = collections_to_expr(frames)
    simplified = expression.simplify()
    before, after = _count_operations(expression), _count_operations(simplified)
    # Projection pushdown avoids reading unused columns, but may duplicate a shared operation.
    if len(frames) == 1 or all(after[op] <= before[op] for op in before.keys() - {"Projection"}):
        expression = simplified
    lowered = expression.lower_completely()
    return lowered.__dask_graph__(), lowered.__dask_keys__()


def _unfuse_frame_tasks(graph: Graph) -> Graph:
    """Undo the fusion in `to_dask_array`, which hides tasks that another conversion also has."""
    result, pending = {}, list(graph.items())
    while pending:
        key, task = pending.pop()
        if isinstance(task, Task) and task.func is _execute_subgraph:
            inner_graph, output_key = task.args[:2]
            # Array fusion reuses inner keys across chunks; DataFrame fusion indexes them.
            if all(isinstance(inner_key, tuple) for inner_key in inner_graph):
                pending += inner_graph.items()
                if key == output_key:
                    continue
                task = Alias(key, output_key)
        result[key] = task
    return result


def _check_shared_shuffles(graphs: list[Graph]) -> None:
    """Raise unless all graphs share their disk-based shuffles, whose row order varies by run."""
    shuffles = {
        frozenset(name for name in names if key_split(name) == "diskshuffle")
        for names in ({key[0] for key in graph if isinstance(key, tuple)} for graph in graphs)
    }
    if len(shuffles) > 1:
        raise ValueError(
            "X and y, sample_weight or offset were converted to Dask arrays separately after a "
            "merge, sort or shuffle, so their rows can be in different orders. Pass the DataFrame "
            "and Series themselves, or call persist() on the frame before converting them."
        )


def _merge_graphs(
    collections: Mapping[str, Any],
) -> tuple[Graph, dict[str, list[Any]], dict[str, RowCounts]]:
    """Return the joint graph, and each collection's partition keys and row counts."""
    graphs, keys, row_counts = [], {}, {}
    frames = {
        name: collection
        for name, collection in collections.items()
        if not isinstance(collection, da.Array)
    }
    if frames:
        graph, frame_keys = _lower_frames(list(frames.values()))
        graphs.append(graph)
        keys = dict(zip(frames, frame_keys, strict=True))
        row_counts = {name: (math.nan,) * len(keys[name]) for name in frames}
    for name, array in collections.items():
        if name not in frames:
            if array.ndim == 2 and array.numblocks[1] > 1:
                array = array.rechunk({1: -1})
            keys[name], row_counts[name] = list(flatten(array.__dask_keys__())), array.chunks[0]
            graphs.append(_unfuse_frame_tasks(ensure_dict(array.dask.cull(set(keys[name])))))
    _check_shared_shuffles(graphs)
    merged = {key: task for graph in graphs for key, task in graph.items()}
    return ensure_dict(da.optimize(merged, list(keys.values()))), keys, row_counts


def _make_name(operation: str) -> str:
    return f"reshuffle-{operation}-{uuid.uuid4().hex}"


def compute_keys(graph: Graph, keys: list[Any]) -> list[Any]:
    """Evaluate the graph once, on the current Dask scheduler, and return the values of `keys`."""
    name = _make_name("gather")
    return Delayed(name, graph | {name: Task(name, list, List(*map(TaskRef, keys)))}).compute()


def _get_row_count(partition: Any) -> int:
    return partition.shape[0]


def _count_rows(graph: Graph, keys: Mapping[str, list[Any]]) -> dict[str, RowCounts]:
    name = _make_name("count")
    tasks = {
        (name, index): Task((name, index), _get_row_count, TaskRef(key))
        for index, key in enumerate(
            key for partition_keys in keys.values() for key in partition_keys
        )
    }
    counts = iter(compute_keys(graph | tasks, list(tasks)))
    return {
        name: tuple(next(counts) for _ in partition_keys) for name, partition_keys in keys.items()
    }


def _check_row_count(name: str, partition: Any, expected: int) -> Any:
    if partition.shape[0] != expected:
        raise ValueError(
            f"A partition of {name} has {partition.shape[0]} rows, but had {expected} when its "
            "rows were counted. Call persist() on the collection that it derives from."
        )
    return partition


def _concatenate_slices(name: str, *slices: tuple[Any, slice]) -> Array:
    arrays = [convert_column(partition, name, numeric=False)[rows] for partition, rows in slices]
    return np.concatenate(arrays) if arrays else np.empty(0)


def _build_repartition_tasks(
    name: str, partitions: list[Any], source: RowCounts, target: RowCounts
) -> Any:
    """Return tasks that split partitions of `source` row counts into `target` row counts."""
    bounds = [0, *accumulate(source)]
    tasks = []
    for start, stop in pairwise([0, *accumulate(target)]):
        indices = range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop))
        slices = [
            List(partitions[i], slice(max(start - bounds[i], 0), stop - bounds[i])) for i in indices
        ]
        tasks.append(Task(None, _concatenate_slices, name, *slices))
    return tasks


def build_partition_tasks(function: Callable[..., Any], X: Any, **columns: Any) -> PartitionTasks:
    """Build the tasks `function(index, X_partition, *column_partitions)`.

    A column is None, a scalar, an in-memory sequence or a Dask collection, with one entry for each
    row of X. If it is partitioned differently from X, unknown row counts are computed now.
    """
    collections = {"X": X} | {
        name: collection for name, collection in columns.items() if is_dask_collection(collection)
    }
    graph, keys, row_counts = _merge_graphs(collections)
    partitions: dict[str, list[Any]] = {name: list(map(TaskRef, keys[name])) for name in keys}
    arrays = {}
    for name, column in columns.items():
        if column is None or np.isscalar(column):
            partitions[name] = [column] * len(keys["X"])
        elif name not in collections:
            arrays[name] = convert_column(column, name, numeric=False)
    unaligned = [
        name for name in keys if not np.array_equal(row_counts[name], row_counts["X"], True)
    ]
    unknown = {name: keys[name] for name in keys if np.isnan(row_counts[name]).any()}
    if (arrays or unaligned) and unknown:
        for name, counts in _count_rows(graph, unknown).items():
            row_counts[name] = counts
            partitions[name] = [
                Task(None, _check_row_count, name, partition, count)
                for partition, count in zip(partitions[name], counts, strict=True)
            ]
    target = row_counts["X"]
    for name in (*arrays, *unaligned):
        row_count = len(arrays[name]) if name in arrays else sum(row_counts[name])
        if row_count != sum(target):
            raise ValueError(f"X has {sum(target)} rows, but {name} has {row_count}.")
        if name in arrays:
            partitions[name] = np.split(arrays[name], list(accumulate(target))[:-1])
        else:
            partitions[name] = _build_repartition_tasks(
                name, partitions[name], row_counts[name], target
            )
    output_name = _make_name("partition")
    arguments = zip(*(partitions[name] for name in ("X", *columns)), strict=True)
    tasks = {
        (output_name, index): Task((output_name, index), function, index, *partition_arguments)
        for index, partition_arguments in enumerate(arguments)
    }
    return PartitionTasks(graph | tasks, list(tasks), target)
