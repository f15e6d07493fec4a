"""The mean, standard deviation and bounds of the ratings."""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

_CHUNK_SIZE = 2**18  # sums are taken per chunk, so that threads do not change their rounding
# An extreme value is a bound if more ratings than this count and this fraction equal it.
_MIN_BOUND_COUNT, _MIN_BOUND_FRACTION = 4, 0.002
_MIN_RANGE, _MAX_RANGE = 1e-300, 1e300  # the range and its inverse must be finite
_MAX_LIGHT_TAIL = 4.0  # standard deviations from the mean


class RatingScale(NamedTuple):
    """The bounds are infinite unless many ratings equal them, as on a star scale."""

    centre: float
    scale: float
    lowest: float
    highest: float


@kernel
def _compute_moments(ratings: Floats, low: float, high: float) -> tuple[float, float, int, int]:
    """Return the mean and mean square, and the numbers of ratings equal to `low` and `high`.

    The moments are about the first rating and in units of the range, so they cannot overflow.
    """
    first, inverse_range = ratings[0], 1 / (high - low)
    deviation_sum, square_sum, low_count, high_count = 0.0, 0.0, 0, 0
    for t in range(np.uint64(len(ratings))):
        deviation = (ratings[t] - first) * inverse_range
        deviation_sum += deviation
        square_sum += deviation * deviation
        low_count += ratings[t] == low
        high_count += ratings[t] == high
    return deviation_sum / len(ratings), square_sum / len(ratings), low_count, high_count


def compute_rating_scale(ratings: Floats, thread_pool: ThreadPool) -> tuple[RatingScale, bool]:
    """Return the scale, and whether any rating is far enough from the mean to be winsorised."""
    chunks = [ratings[start : start + _CHUNK_SIZE] for start in range(0, len(ratings), _CHUNK_SIZE)]

    def map_chunks(task: Any) -> Floats:
        return np.array(thread_pool.starmap(task, [(chunk,) for chunk in chunks], len(ratings)))

    extremes = map_chunks(lambda chunk: (chunk.min(), chunk.max()))
    low, high = float(extremes.min()), float(extremes.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        row = int(np.argmin(np.isfinite(ratings)))
        raise ValueError(f"Rating {row} (counted from 0) is {ratings[row]}: omit unknown ratings.")
    if low == high:
        raise ValueError(
            f"All {len(ratings):,} ratings equal {low:g}, so they cannot rank items: give at least "
            "2 distinct values. Implicit feedback, such as clicks, needs implicit=True "
            "or --implicit."
        )
    if not _MIN_RANGE < high - low < _MAX_RANGE:
        raise ValueError(f"The ratings range from {low:g} to {high:g}: rescale them.")
    means, squares, low_count, high_count = map_chunks(
        lambda chunk: _compute_moments(chunk, low, high)
    ).T
    fractions = np.array([len(chunk) for chunk in chunks]) / len(ratings)
    centres = means + (ratings[::_CHUNK_SIZE] - low) / (high - low)
    centre = fractions @ centres
    variance = fractions @ (squares - means**2 + (centres - centre) ** 2)
    min_count = max(_MIN_BOUND_COUNT, _MIN_BOUND_FRACTION * len(ratings))
    rating_scale = RatingScale(
        float(low + centre * (high - low)),
        math.sqrt(variance) * (high - low),
        low if low_count.sum() > min_count else -math.inf,
        high if high_count.sum() > min_count else math.inf,
    )
    return rating_scale, max(centre, 1 - centre) > _MAX_LIGHT_TAIL * math.sqrt(variance)
