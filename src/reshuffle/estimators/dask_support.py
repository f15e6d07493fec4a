"""Detect Dask collections without importing Dask."""

from typing import Any


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "to_delayed")


def compute_if_dask(data: Any) -> Any:
    return data.compute() if is_dask(data) else data
