"""Conversion and validation of the arguments of `Sampler.record_gradients`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array
from reshuffle.runtime.tensors import move_to_host


def _convert_to_rows(name: str, values: Any, example_count: int) -> Array:
    array = np.asarray(move_to_host(values))
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not dtype {array.dtype}.")
    if array.shape[:1] != (example_count,):
        raise ValueError(
            f"{name} has shape {array.shape}, but its first axis must have length {example_count}: "
            "pass one gradient for each index, not the batch's mean."
        )
    return array.reshape(example_count, math.prod(array.shape[1:]))


def convert_gradient_batch(indices: Any, gradients: Any) -> tuple[Array, Array]:
    """Return the indices as a vector, and the gradients as a finite matrix with a row for each."""
    indices = np.asarray(move_to_host(indices))
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"indices must hold integers, not dtype {indices.dtype}.")
    if indices.ndim != 1:
        raise ValueError(f"indices must have one axis, not shape {indices.shape}.")
    if isinstance(gradients, Mapping):
        blocks = [
            _convert_to_rows(f"gradients[{name!r}]", values, len(indices))
            for name, values in gradients.items()
        ]
        rows = np.hstack(blocks) if blocks else np.empty((len(indices), 0))
    else:
        rows = _convert_to_rows("gradients", gradients, len(indices))
    if len(indices) and not rows.size:
        raise ValueError("gradients has 0 entries per example; expected at least 1.")
    is_finite = np.isfinite(rows).all(axis=1)
    if not is_finite.all():
        raise ValueError(
            f"gradients holds NaN or infinity for index {indices[is_finite.argmin()]}, so this "
            "batch was not recorded."
        )
    return indices, rows
