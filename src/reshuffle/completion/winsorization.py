"""Winsorisation of heavy-tailed ratings, with Huber's proposal 2 as the scale.

Huber (1964), "Robust estimation of a location parameter".

Under a squared loss, a factor can fit one extreme rating and mispredict its whole row and column.
Such a rating is clipped to a limit, unless other ratings of its user or item are as large, or the
model predicts it. Clipping relative to the prediction is Huber's loss, by pseudo-observations.
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array, Floats

_CLIP_MULTIPLE = 3.0  # of a root mean square
_SAMPLE_SIZE = 2**14
_INITIAL_QUANTILE, _ITERATION_COUNT = 0.9, 20
_PRIOR_COUNT = 2  # ratings of the global scale that are added to each row
_MAX_VALUE = 1e18  # its square is finite in float32
_CHUNK_SIZE, _GATHER_SIZE = 2**16, 2**12  # records, and rows of factors, in a temporary array


def _sample_values(values: Array) -> Array:
    if len(values) <= _SAMPLE_SIZE:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLE_SIZE)]


def estimate_robust_scale(ratings: Floats) -> tuple[float, float]:
    """Return the median and the scale of the nonzero deviations from it; 0 if none is sampled."""
    ratings = _sample_values(ratings)
    median = float(np.quantile(ratings, 0.5, method="lower"))
    deviations = abs(ratings[ratings != median] - median)
    if not deviations.size:
        return median, 0.0
    scale = float(np.quantile(deviations, _INITIAL_QUANTILE, method="lower"))
    for _ in range(_ITERATION_COUNT):
        clipped = np.minimum(deviations, _CLIP_MULTIPLE * scale) / scale
        scale *= math.sqrt(np.mean(clipped**2))
    return median, scale


class Tails(NamedTuple):
    """The clipped records of a grid, with standardised values."""

    indices: Array
    originals: Array
    clipped: Array
    excess_kurtosis: float
    """Of all values, clipped to the smallest limit; 0 or more."""

    def update_records(self, records: Array, table: Array, mean: float, noise: float) -> None:
        """Move each clipped value to its original, at most a few `noise` beyond its prediction."""
        for start in range(0, len(self.indices), _GATHER_SIZE):
            chunk = slice(start, start + _GATHER_SIZE)
            indices, clipped = self.indices[chunk], self.clipped[chunk]
            users, items = (table[records[side][indices]] for side in ("user", "item"))
            predictions = mean + np.einsum("ij,ij->i", users, items)
            records["value"][indices] = self.originals[chunk].clip(
                np.minimum(clipped, predictions - _CLIP_MULTIPLE * noise),
                np.maximum(clipped, predictions + _CLIP_MULTIPLE * noise),
            )

    def compute_mean_correction(self, records: Array, noise: float) -> float:
        """Return the mean that clipping removed, which skewed ratings need to be unbiased.

        It falls to 0 beyond `noise`, where a few outliers determine it, and is at most noise / 4.
        """
        excess = self.originals - records["value"][self.indices]
        bias = float(excess.sum(dtype=float)) / len(records)
        return bias / (1 + (2 * bias / noise) ** 2)


def _estimate_excess_kurtosis(values: Array) -> float:
    sample = _sample_values(values).clip(-_CLIP_MULTIPLE, _CLIP_MULTIPLE).astype(float)
    squares = (sample - sample.mean()) ** 2
    if not squares.any():  # the other values are rarer than 1 per sample
        return float(len(sample))
    return max(float(np.mean(squares**2) / squares.mean() ** 2) - 3, 0.0)


def _compute_limits(rows: Array, magnitudes: Floats, squares: Floats, counts: Array) -> Floats:
    """Return each rating's limit, from the other ratings of its user and of its item.

    `rows` has shape (2, ratings). `squares` holds each row's sum over the ratings not given here.
    """
    limits = np.full(len(magnitudes), _CLIP_MULTIPLE)
    other_counts = counts[rows] + (_PRIOR_COUNT - 1)
    for _ in range(_ITERATION_COUNT):
        own_squares = np.minimum(magnitudes, limits) ** 2
        sums = squares + np.bincount(rows.ravel(), np.tile(own_squares, 2), len(counts))
        variances = (sums[rows] - own_squares + _PRIOR_COUNT) / other_counts
        limits = _CLIP_MULTIPLE * np.sqrt(variances.max(axis=0, initial=1.0))
    return limits


def winsorize_records(records: Array, counts: Array) -> tuple[Tails, float, float]:
    """Clip and standardise, in place, values that are in units of `estimate_robust_scale`.

    Returns the tails, and the mean and standard deviation that were removed.
    """
    values = records["value"]
    values.clip(-_MAX_VALUE, _MAX_VALUE, out=values)
    is_extreme = abs(values) > _CLIP_MULTIPLE
    indices = np.flatnonzero(is_extreme)
    originals = values[indices].astype(float)
    excess_kurtosis = _estimate_excess_kurtosis(values)
    values[indices] = 0
    squares, chunk_size = np.zeros(len(counts)), max(_CHUNK_SIZE, len(counts))
    for start in range(0, len(records), chunk_size):
        chunk = records[start : start + chunk_size]
        for side in ("user", "item"):
            squares += np.bincount(chunk[side], chunk["value"] ** 2, len(counts))
    rows = np.array([records["user"][indices], records["item"][indices]], np.intp)
    limits = _compute_limits(rows, abs(originals), squares, counts)
    values[indices] = clipped = originals.clip(-limits, limits)
    mean = float(values.mean(dtype=float))
    deviation = math.sqrt((squares.sum() / 2 + clipped @ clipped) / len(values) - mean**2)
    values -= mean
    values /= deviation
    is_clipped = clipped != originals
    indices, originals = indices[is_clipped], (originals[is_clipped] - mean) / deviation
    return Tails(indices, originals, values[indices], excess_kurtosis), mean, deviation
