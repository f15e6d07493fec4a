"""Read the order of the categories that a column's type declares.

Libraries other than pandas number categories as they occur, unless the type is ordered.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from reshuffle.features.category_lookup import CategoryLookup
from reshuffle.features.reference_levels import DeclaredOrders
from reshuffle.features.schema import Schema
from reshuffle.io.cells import CellRequest
from reshuffle.io.column_names import normalize_name
from reshuffle.io.dialects import TextOptions
from reshuffle.io.paths import Paths, list_files
from reshuffle.io.table_file import TableFile
from reshuffle.io.typed_table import CATEGORICAL_TYPES, FrameTable, TypedTable

_BATCH_BYTES = 2**12
_MAX_CATEGORIES = 1000  # later ones matter only if none of these has a row


def _list_declared_names(schema: Schema, table: TypedTable) -> list[str]:
    return [n for n in schema.categorical if table.declared_types.get(n) in CATEGORICAL_TYPES]


def _index_categories(
    schema: Schema, table: TypedTable, arrays: Iterable[Any], is_from_pandas: bool
) -> DeclaredOrders:
    transforms, orders = schema.get_categoricals(), dict[str, Any]()
    for name, array in zip(_list_declared_names(schema, table), arrays, strict=True):
        orders[name] = ()
        if pa.types.is_dictionary(array.type) and (is_from_pandas or array.type.ordered):
            array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
            categories = array.dictionary[:_MAX_CATEGORIES]
            cells = table.read_cells(CellRequest([name], {name}, {name}), (1, [categories]))
            codes = CategoryLookup([transforms[name].levels], False).find_codes(cells.get_column(0))
            orders[name] = codes[codes >= 0]
    return orders


def read_frame_orders(schema: Schema, frame: Any) -> DeclaredOrders:
    """Read only the types of `frame`, which may have no rows."""
    names, is_pandas = set(schema.categorical) & set(schema.verbatim), not hasattr(frame, "schema")
    orders = dict[str, Any]()
    for label, dtype in frame.dtypes.items() if is_pandas else ():  # converting would be slower
        categories, name = getattr(dtype, "categories", None), normalize_name(label)
        if categories is None or categories.is_monotonic_increasing:
            names.discard(name)
            # Dask has one placeholder for categories that it does not know.
            if categories is not None and (categories.dtype.kind in "iuf" or len(categories) == 1):
                orders[name] = ()
    if not names:
        return orders
    table = FrameTable(frame[:1], names)
    arrays = [table.arrays[table.labels[name]] for name in _list_declared_names(schema, table)]
    return orders | dict(_index_categories(schema, table, arrays, is_pandas))


def read_file_orders(schema: Schema, data: Paths) -> DeclaredOrders:
    """Read the first rows of the first file, if it has types and is not a pipe."""
    path, partition = list_files(data)[0]
    if not (schema.verbatim and path.is_file()):
        return {}
    with TableFile(path, TextOptions(), partition).open_table(schema.categorical) as table:
        from reshuffle.io.parquet import ParquetTable  # slow to import

        if not (isinstance(table, ParquetTable) and (names := _list_declared_names(schema, table))):
            return {}
        for _, arrays in table.enumerate_batches(names, _BATCH_BYTES):
            is_from_pandas = bool(table.file.schema_arrow.pandas_metadata)
            return _index_categories(schema, table, arrays, is_from_pandas)
    return {}
