"""Convert pandas, Polars and Arrow data to arrays without changing the meaning of a value."""

from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.tensors import move_to_host


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


class MissingValueError(ValueError):
    """A data frame of numbers has a missing value, so it must be encoded as a table."""


def convert_record_batch(data: Any) -> Any:
    """Return an Arrow record batch as a table, which Narwhals and scikit-learn read."""
    if type(data).__name__ != "RecordBatch":
        return data
    import pyarrow as pa

    return pa.table(data)


def is_frame(data: Any) -> bool:
    if _is_pandas(data):
        return data.ndim == 2
    return nw.dependencies.is_into_dataframe(convert_record_batch(data))


def get_pandas_dtypes(data: Any) -> set[Any]:
    """Return the dtypes of a pandas frame, which are slow to list; for other data, none."""
    return set(data.dtypes) if _is_pandas(data) and data.ndim == 2 else set()


def has_other_types(frame: Any, pandas_dtypes: set[Any]) -> bool:
    """Return whether `frame` has a column of a type other than a number or a boolean."""
    if _is_pandas(frame):
        return any(dtype.kind not in "biufc" for dtype in pandas_dtypes)
    dtypes = nw.from_native(convert_record_batch(frame)).schema.dtypes()
    return not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)


def has_missing_numbers(rows: Any) -> bool:
    """Return whether the matrix of a frame is dense and has NaN, without allocating."""
    return not sparse.issparse(rows) and bool(np.isnan(rows.min(initial=0)))


def _is_temporal(dtype: Any) -> bool:
    """Return whether a NumPy or pandas `dtype`, or its category dtype, is temporal."""
    if (categories := getattr(dtype, "categories", None)) is not None:
        dtype = categories.dtype
    return dtype.kind in "mM"


def _find_temporal_columns(data: Any) -> list[tuple[Any, Any]]:
    """Return the name and dtype of each timestamp or duration column. An array has no name."""
    if _is_pandas(data) and data.ndim == 2:
        dtypes = data.dtypes
        if not any(map(_is_temporal, set(dtypes))):
            return []
        return [(column, dtype) for column, dtype in dtypes.items() if _is_temporal(dtype)]
    if hasattr(getattr(data, "dtype", None), "kind"):
        return [(getattr(data, "name", None), data.dtype)] if _is_temporal(data.dtype) else []
    if nw.dependencies.is_into_dataframe(data):
        schema = nw.from_native(data).schema
        return [(column, dtype) for column, dtype in schema.items() if dtype.is_temporal()]
    if nw.dependencies.is_into_series(data):
        series = nw.from_native(data, series_only=True)
        return [(series.name, series.dtype)] if series.dtype.is_temporal() else []
    return []


def check_not_temporal(data: Any, name: str) -> None:
    """Raise for timestamps and durations, which would be cast to a count of their storage unit."""
    for column, dtype in _find_temporal_columns(data):
        subject = name if column in (None, "") else f"Column {column!r} of {name}"
        raise ValueError(
            f"{subject} has dtype {dtype}, whose numeric value depends on its storage unit. "
            "Convert it to numbers in an explicit unit, such as seconds with .dt.total_seconds()."
        )


def decode_arrow_dictionaries(data: Any) -> Any:
    """Decode Arrow dictionary arrays: `np.asarray` replaces their nulls with a dictionary entry."""
    if type(data).__module__ != "pyarrow.lib":
        return data
    import pyarrow as pa

    if isinstance(data, pa.Table | pa.RecordBatch):  # scikit-learn reads only a Table's names
        return pa.table(list(map(decode_arrow_dictionaries, data.columns)), data.column_names)
    return data.cast(data.type.value_type) if pa.types.is_dictionary(data.type) else data


def _convert_sparse_frame(frame: Any) -> sparse.csr_array:
    """Convert `frame` to CSR. `to_coo` rejects dense columns, and reads a NaN fill value as 0."""
    indices, values = [], []
    for _, column in frame.items():
        fill_value = getattr(column.dtype, "fill_value", None)
        if isinstance(fill_value, Real | np.bool_) and fill_value == 0:
            indices.append(column.array.sp_index.indices)
            values.append(column.array.sp_values)
        else:
            dense = column.to_numpy(np.float64, na_value=np.nan)
            indices.append(np.flatnonzero(dense))
            values.append(dense[indices[-1]])
    starts = np.cumsum([0, *map(len, indices)])
    entries = np.concatenate(values), np.concatenate(indices), starts
    return sparse.csc_array(entries, frame.shape).tocsr()


def convert_matrix(X: Any, dtypes: set[Any] | None = None) -> Any:
    """Return X in a form that `np.asarray` or SciPy reads; with any sparse column, as CSR."""
    dtypes = dtypes or get_pandas_dtypes(X)
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in dtypes):
        return X.to_numpy()
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a Polars LazyFrame: pass X.collect(), or its files to fit_files.")
    X = decode_arrow_dictionaries(X)
    check_not_temporal(X, "X")
    has_sparse_column = any(hasattr(dtype, "fill_value") for dtype in dtypes)
    return _convert_sparse_frame(X) if has_sparse_column else X


def convert_column(values: Any, name: str, numeric: bool = True) -> Any:
    """Return targets, weights or offsets as an array. Class labels need not be `numeric`."""
    if values is None or np.isscalar(values) or sparse.issparse(values):
        return values
    if not isinstance(values, np.ndarray):
        values = decode_arrow_dictionaries(move_to_host(values))
        if numeric:
            check_not_temporal(values, name)
    array: Array = np.asanyarray(values)
    if numeric and array.dtype.kind in "mM":
        check_not_temporal(array, name)
    return array
