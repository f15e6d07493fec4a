"""The mapping from a table's columns to a model's features, as plain data."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from reshuffle.features.transforms.base import DerivedTransform, Transform
from reshuffle.features.transforms.categorical import Categorical
from reshuffle.features.transforms.date import Date
from reshuffle.features.transforms.numeric import MissingIndicator, Numeric
from reshuffle.features.transforms.text import Text
from reshuffle.io.strings import StringArray
from reshuffle.runtime.arrays import Array

SCHEMA_VERSION = 3
_FIRST_NORMALIZING_VERSION = 3


class Schema(NamedTuple):
    """The features are the numbers, their missing indicators, the categories, then `derived`.

    `list_transforms` describes all of them alike. Pickles store the fields by position: append new
    ones, and never reorder them.
    """

    target: str | None
    offset: str | None
    row_count: int
    numeric: tuple[str, ...]
    means: tuple[float, ...]
    """The imputed values. In version 2, a column with a missing indicator has 0."""
    missing_indicators: tuple[str, ...]
    """The numeric columns that had missing values in training."""
    categorical: tuple[str, ...]
    category_counts: tuple[int, ...]
    """The category count of each categorical column."""
    categories: StringArray
    """Column after column, each sorted by code point. A missing value is the empty string."""
    version: int = 2
    """The model format whose rules read the cells. From 3, category lookup tolerates variants,
    and typed times are normalised."""
    verbatim: tuple[str, ...] = ()
    """The columns that a typed source declared as text."""
    durations: tuple[str, ...] = ()
    missing_words: tuple[str, ...] = ()
    has_header: bool = True
    derived: tuple[DerivedTransform, ...] = ()
    """The transforms of dates and text, the splines and the interactions."""
    identifiers: tuple[str, ...] = ()
    """The columns that were left out because nearly every row has its own value."""
    empty: tuple[str, ...] = ()
    """The columns that were left out because they had no value."""
    reference_features: tuple[int, ...] = ()
    """After an unpenalised fit: the indices of the reference levels, whose coefficients are 0."""
    aliased_features: tuple[int, ...] = ()
    """The other features that depend linearly on earlier ones, and have the coefficient 0."""
    separated_features: tuple[int, ...] = ()
    """The indicators whose rows all have one class or a zero target, so that their optimum is
    infinite. Their coefficients saturate the loss, and the others are fitted to the other rows."""
    is_exposure: bool = False
    """Whether the offset is the logarithm of the column `offset`."""

    @property
    def normalizes_cells(self) -> bool:
        return self.version >= _FIRST_NORMALIZING_VERSION

    @property
    def column_count(self) -> int:
        derived_count = sum(transform.feature_count for transform in self.derived)
        return (
            len(self.numeric) + len(self.missing_indicators) + self.categories.size + derived_count
        )

    @property
    def source_names(self) -> list[str]:
        """The table's columns that have features."""
        others = [t.column for t in self.derived if isinstance(t, Date | Text)]
        return [*self.numeric, *self.categorical, *others]

    @property
    def required_names(self) -> list[str]:
        """The table's columns that prediction reads."""
        return self.source_names + ([self.offset] if self.offset else [])

    def get_levels(self) -> list[StringArray]:
        """Return the categories of each categorical column."""
        return [
            self.categories.slice_rows(*span)
            for span in pairwise(accumulate((0, *self.category_counts)))
        ]

    def get_categoricals(self) -> dict[str, Categorical]:
        transforms = map(Categorical, self.categorical, self.get_levels(), strict=True)
        return dict(zip(self.categorical, transforms, strict=True))

    def list_transforms(self) -> list[Transform]:
        """Return every transform, in the order of their features."""
        return [
            *map(Numeric, self.numeric, self.means, strict=True),
            *map(MissingIndicator, self.missing_indicators),
            *self.get_categoricals().values(),
            *self.derived,
        ]

    def iterate_feature_ranges(self) -> Iterator[tuple[Transform, slice]]:
        """Yield each transform with the range of its features among the model's."""
        start = 0
        for transform in self.list_transforms():
            yield transform, slice(start, start := start + transform.feature_count)

    def get_feature_names(self) -> list[str]:
        """Return the names of the model's features."""
        return [name for t in self.list_transforms() for name in t.get_feature_names()]

    def select_feature_names(self, indices: Sequence[int]) -> list[str]:
        """Return the names of the increasing `indices`, without naming every category."""
        names = []
        for transform, features in self.iterate_feature_ranges():
            first, last = (bisect_left(indices, bound) for bound in (features.start, features.stop))
            local_indices = [index - features.start for index in indices[first:last]]
            if isinstance(transform, Categorical):
                for k in local_indices:
                    level = transform.levels.slice_rows(k, k + 1)
                    names += Categorical(transform.column, level).get_feature_names()
            elif local_indices:
                names += map(transform.get_feature_names().__getitem__, local_indices)
        return names


def convert_to_classes(strings: Sequence[str]) -> Array:
    """Return the class labels, as booleans if all are "true" or "false"."""
    classes = np.array(strings, str)
    return classes == "true" if set(strings) <= {"false", "true"} else classes


def format_classes(classes: Array) -> list[str]:
    """Return the class labels as normalised cell text."""
    return [
        str(label).lower() if isinstance(label, bool) else str(label) for label in classes.tolist()
    ]
