"""Read the (user, item) pairs and the lists of ids that `MatrixCompletion` receives."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.completion.ids import IdIndex
from reshuffle.completion.problem import check_ratings
from reshuffle.completion.ranker import History
from reshuffle.estimators.dask_support import is_dask
from reshuffle.runtime.arrays import Array


def convert_to_array(values: Any) -> Array:
    """Convert a list with dtype object, so that NumPy does not coerce ids of mixed types."""
    return np.asarray(values, None if hasattr(values, "shape") else object)


def _is_arrow_table(pairs: Any) -> bool:
    return hasattr(type(pairs), "column_names")


def get_column_names(pairs: Any) -> list[Any]:
    return pairs.column_names if _is_arrow_table(pairs) else list(getattr(pairs, "columns", []))


def split_columns(pairs: Any) -> list[Any]:
    """Return the user and the item column of `pairs`. Those of a data frame keep their dtypes."""
    if sparse.issparse(pairs):
        if pairs.ndim != 2:
            raise ValueError(f"A sparse matrix must be users x items, not of shape {pairs.shape}.")
        return list(pairs.tocoo(copy=False).coords)
    if is_dask(pairs):
        raise ValueError("Dask is unsupported in matrix completion: call compute() on the pairs.")
    table: Any = pairs if hasattr(pairs, "columns") else convert_to_array(pairs)
    if table.shape == (0,):
        table = np.empty((0, 2), int)
    if table.shape[1:] != (2,):
        raise ValueError(f"pairs must have two columns, user and item, not shape {table.shape}.")
    if _is_arrow_table(table):
        # Converting a dictionary column can replace its nulls by a category.
        return [
            c.cast(c.type.value_type) if hasattr(c.type, "index_type") else c for c in table.columns
        ]
    if hasattr(table, "columns") and not hasattr(table, "iloc"):
        # NumPy has no type for Polars's 128-bit integers.
        columns = [table[name] for name in table.columns]
        return [
            convert_to_array(c.to_list()) if str(c.dtype).endswith("Int128") else c for c in columns
        ]
    return [getattr(table, "iloc", table)[:, side] for side in (0, 1)]


def extract_values(pairs: Any, ratings: Any) -> tuple[Any, Any]:
    """Return `pairs` and their ratings, which for a sparse matrix are its stored entries."""
    if not sparse.issparse(pairs):
        return pairs, ratings
    if ratings is not None:
        raise ValueError("A sparse matrix holds its own ratings or counts: pass it alone.")
    matrix = pairs.tocoo(copy=False)
    return matrix, matrix.data


def list_ids(ids: Any, name: str) -> tuple[list[Any], bool]:
    """Return one id or a collection of them as a list, and whether it was one id."""
    if isinstance(ids, np.generic | np.ndarray):
        if ids.ndim > 1:
            raise ValueError(f"{name} must be one id or a list of ids, not of shape {ids.shape}.")
        ids = ids.tolist()
    if isinstance(ids, int | str | bytes) or not isinstance(ids, Iterable):
        return [ids], True
    if hasattr(ids, "columns"):
        raise ValueError(f"{name} must be one id or a list of ids, not a table.")
    return (ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids)), False


def read_history(history: Any, items: IdIndex) -> History:
    values = None
    if isinstance(history, Mapping) and history:
        values = check_ratings(list(history.values()))
    return History(items.get_codes(list_ids(history, "history")[0]), values)
