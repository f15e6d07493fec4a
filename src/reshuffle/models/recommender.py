"""The record of a fitted matrix completion with its ids, which `reshuffle factorize` writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.engine.result import Result
from reshuffle.io.strings import StringArray
from reshuffle.runtime.arrays import Array

ESTIMATOR = "MatrixCompletion"
_FINITE_FIELDS = "mean", "scale", "user_biases", "item_biases", "user_factors", "item_factors"


@dataclass(frozen=True, eq=False)
class Recommender:
    estimator = ESTIMATOR

    parameters: dict[str, Any]
    factors: Factors
    ids: Sequence[Array]
    """The user ids and the item ids, each with an integer or object dtype."""
    columns: Sequence[Any]
    """The names of the user, item and rating columns, where known."""
    result: Result

    def __post_init__(self) -> None:
        self.check_arrays()

    def check_arrays(self) -> None:
        """Raise ValueError for a record that cannot predict, before it is written or used."""
        factors, (user_count, item_count) = self.factors, map(len, self.ids)
        if not (
            (factors.user_biases.shape, factors.item_biases.shape) == ((user_count,), (item_count,))
            and factors.rated_starts.shape == (user_count + 1,)
            and factors.rated_items.max(initial=0) < item_count
            and factors.rated_items.min(initial=0) >= 0
            and (np.diff(factors.rated_starts, prepend=0) >= 0).all()
        ):
            raise ValueError(
                f"the model's arrays do not match {user_count} users and {item_count} items"
            )
        for name in _FINITE_FIELDS:
            if not np.isfinite(getattr(factors, name)).all():
                raise ValueError(f"the model has a non-finite value in {name}")
        if factors.weighting and not all(0 <= value < np.inf for value in factors.weighting):
            raise ValueError(f"the model's weighting is invalid: {factors.weighting}")
        low, high = factors.lowest, factors.highest
        if not (low <= high and low < np.inf and high > -np.inf):
            raise ValueError(f"the model's bounds are invalid: lowest={low}, highest={high}")

    def summarize_settings(self) -> dict[str, Any]:
        """Return the settings that the fit selected or was given."""
        settings: dict[str, Any] = {"rank": self.factors.user_factors.shape[1]}
        if weighting := self.factors.weighting:
            settings |= {"alpha": weighting.alpha, "confidence": weighting.confidence}
        return settings

    def format_ids(self) -> Iterator[StringArray]:
        """Yield the user ids, then the item ids, as the strings that a table would contain."""
        for ids in self.ids:
            strings = list(map(str, ids.tolist()))
            if ids.dtype == object and len(set(strings)) < len(strings):
                raise ValueError('The model has ids such as 7 and "7", which are equal as text.')
            yield StringArray.from_strings(strings)


def convert_to_ids(string_array: StringArray) -> Array:
    """Return integers, as pandas would, if they format back to the same strings; else strings."""
    from reshuffle.completion.ids import pack_ids  # imports Numba, which `show` does not need

    strings = string_array.tolist()
    try:
        integers = list(map(int, strings))
        if list(map(str, integers)) == strings:
            return pack_ids(integers)
    except ValueError:
        pass
    return np.array(strings, object)
