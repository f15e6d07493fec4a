"""Convert the rows' cluster labels to codes that count from 0."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.io import cell_types
from reshuffle.io.cells import MEMORY_POOL, classify_strings, view_buffer
from reshuffle.io.vocabulary import Vocabulary
from reshuffle.runtime.arrays import Array


def _check_missing_count(missing_count: int) -> None:
    if missing_count:
        raise ValueError(
            f"clusters has missing labels, in at least {missing_count:,} rows: every row needs one."
        )


def _convert_labels(labels: Any) -> Any:
    """Return one Arrow array, with no null."""
    if np.ndim(labels) != 1:
        raise ValueError(f"clusters needs shape (rows,), not {np.shape(labels)}.")
    if not hasattr(labels, "__arrow_c_stream__"):
        labels = [labels if isinstance(labels, pa.Array) else pa.array(labels, from_pandas=True)]
    array = pa.chunked_array(labels).combine_chunks()
    _check_missing_count(array.null_count)
    if pa.types.is_floating(array.type):
        _check_missing_count(pc.is_nan(array).true_count)
    return array


def encode_labels(labels: Any) -> Array:
    """Return the code of each of `labels`, which are those of all rows. A code may be unused."""
    encoded = pc.dictionary_encode(_convert_labels(labels), memory_pool=MEMORY_POOL)
    return view_buffer(encoded.indices.cast(pa.int32()), np.int32)


def _decode_dictionary(labels: Any) -> Any:
    array = _convert_labels(labels)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def find_distinct_labels(*parts: Any) -> Any:
    """Return the distinct labels in all `parts`, sorted, as an Arrow array."""
    arrays = [_decode_dictionary(part) for part in parts if len(part)]
    return pc.unique(pa.chunked_array(arrays)).sort() if arrays else pa.nulls(0)


def look_up_labels(distinct_labels: Any, labels: Any) -> Array:
    """Return the index of each of `labels` in `distinct_labels`."""
    indices = pc.index_in(_decode_dictionary(labels), distinct_labels)
    if indices.null_count:
        raise ValueError("clusters changed between two evaluations: persist the collection.")
    return view_buffer(indices, np.int32)


def encode_cells(vocabulary: Vocabulary, raw_column: Any) -> Array:
    """Return the code in `vocabulary` of each cell of a file, in which 7.0 equals 7."""
    encoded = pc.dictionary_encode(raw_column, memory_pool=MEMORY_POOL)
    cells, indices = classify_strings(encoded.dictionary), view_buffer(encoded.indices, np.int32)
    _check_missing_count(int((cells.types[0] == cell_types.MISSING).take(indices).sum()))
    return vocabulary.encode_strings(cells.strings).take(indices)
