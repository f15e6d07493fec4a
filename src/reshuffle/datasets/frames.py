"""Fit a schema to a data frame, and encode the frame's rows for training."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from reshuffle.features.columns import FrameColumns, iterate_frame_columns
from reshuffle.features.encoding import Encoder
from reshuffle.features.profile import FeaturePlan, TableProfile
from reshuffle.features.requests import STRING_KINDS, FeaturePairs, resolve_request
from reshuffle.features.scans import Scan, fit_schema
from reshuffle.features.schema import Schema
from reshuffle.features.statistics import TableStatistics
from reshuffle.io import typed_table
from reshuffle.io.cells import CellRequest
from reshuffle.io.column_names import normalize_name
from reshuffle.io.dialects import TextOptions
from reshuffle.io.typed_table import FrameTable, get_column_labels, is_number_type
from reshuffle.linear.targets import read_nonnegative_weights
from reshuffle.matrix.blocks import ABSENT
from reshuffle.matrix.frames import convert_column
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool


def _is_quantity(dtype: Any) -> bool:
    return is_number_type(dtype) or pa.types.is_duration(dtype) or pa.types.is_decimal(dtype)


def _open_frame(frame: Any, pairs: FeaturePairs) -> tuple[TableProfile, list[FrameColumns]]:
    """Return the profile of `frame`, and its batches, which keep the strings that were read."""
    all_names = list(map(normalize_name, get_column_labels(frame)))
    request = resolve_request(FrameTable.SOURCE_NAME, all_names, pairs)
    names = [name for name in all_names if name and request.kinds.get(name) != "drop"]
    if not names:
        raise ValueError("X has no named column left to fit.")
    table, profile = FrameTable(frame, set(names)), TableProfile(names, request)
    profile.declared_types.update(table.declared_types.items())
    numeric, strings = list[str](), list[str]()
    for name in names:
        array, kind = table.arrays[table.labels[name]], request.kinds.get(name)
        if array.null_count < len(array):
            is_string = kind in STRING_KINDS if kind else not _is_quantity(array.type)
            (strings if is_string else numeric).append(name)
    declared_text = profile.find_declared(typed_table.TEXT, *typed_table.CATEGORICAL_TYPES)
    cell_request = CellRequest(names, set(strings), declared_text.intersection(strings))
    batches = list(iterate_frame_columns(table, cell_request))
    for columns in batches:
        profile.add_batch(columns, numeric, strings)
    return profile, batches


def _gather_statistics(
    plan: FeaturePlan, batches: list[FrameColumns], sample_weight: Any
) -> tuple[TableStatistics, list[tuple[Floats, list[Array]]]]:
    """Return the statistics, and each batch's numbers and category codes."""
    statistics, weights, values = TableStatistics(plan), ABSENT, []
    if sample_weight is not None:
        row_count = sum(columns.row_count for columns in batches)
        weights = read_nonnegative_weights(
            convert_column(sample_weight, "sample_weight"), row_count
        )
    for columns in batches:
        start = statistics.row_count
        values.append(statistics.add_batch(columns, weights[start : start + columns.row_count]))
    return statistics, values


def _stack_rows(matrices: Iterable[Any]) -> Any:
    first, *others = matrices
    if not others:
        return first
    return (
        sparse.vstack([first, *others], "csr")
        if sparse.issparse(first)
        else np.vstack([first, *others])
    )


def fit_frame(frame: Any, pairs: FeaturePairs, sample_weight: Any) -> tuple[Schema, Any]:
    """Return the schema of the rows of `frame`, and their matrix of features."""
    if not len(frame):
        raise ValueError(f"X has no rows: its shape is {frame.shape}.")
    profile, batches = _open_frame(frame, pairs)
    statistics, values = _gather_statistics(profile.create_plan(), batches, sample_weight)
    schema, ranks = fit_schema(profile, statistics)
    encoder, matrices = Encoder(schema), []
    for columns in batches:
        numbers, codes = values.pop(0)  # frees them as the matrices grow
        matrices.append(encoder.encode_values(columns, numbers, list(map(ranks.take, codes))))
    return schema, _stack_rows(matrices)


def scan_frame(
    pairs: FeaturePairs, plan: FeaturePlan | None, frame: Any, sample_weight: Any
) -> Scan | None:
    """Scan one partition under `plan`, or under its own, which may be wrong for the others."""
    if not len(frame):
        return None
    profile, batches = _open_frame(frame, pairs)
    try:
        selected_plan = plan or profile.create_plan()
        return Scan(profile, _gather_statistics(selected_plan, batches, sample_weight)[0])
    except ValueError:
        if plan:
            raise
        return Scan(profile, None)


def encode_frame(schema: Schema, frame: Any) -> Any:
    """Return the matrix of features of a partition that has rows."""
    with ThreadPool(1) as thread_pool:
        batches = Encoder(schema).encode_source(frame, thread_pool, TextOptions())
        return _stack_rows(batch.X for batch in batches)
