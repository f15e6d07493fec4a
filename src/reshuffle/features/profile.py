"""Decide the kind of each column's features, from a summary of all training rows."""

import re
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reshuffle.features.columns import Columns
from reshuffle.features.requests import DATE_KINDS, FeatureRequest
from reshuffle.features.sketches import StringSketch
from reshuffle.features.words import UNSPACED_RANGES
from reshuffle.io import typed_table
from reshuffle.io.column_names import format_names
from reshuffle.io.dates import parse_times
from reshuffle.io.strings import StringArray

MAX_SMALL_LEVELS = 20  # this few may be categories, whatever they look like
MIN_ROWS_PER_LEVEL = 3  # with fewer, levels are unlikely to recur in new rows
_MIN_UNIQUE_FRACTION = 0.9  # of the rows with a value, for an identifier
_MIN_SENTENCE_WORDS = 4  # in most of the distinct values
_MIN_PHRASE_WORDS = 2.5  # on average, if the values do not recur: more than a person's name
_UNSPACED = re.compile(
    f"[{''.join(f'{chr(start)}-{chr(stop)}' for start, stop in UNSPACED_RANGES)}]"
)


class FeaturePlan(NamedTuple):
    """The columns of each kind, in the table's order."""

    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    dates: tuple[tuple[str, str | None], ...]
    """Each with the requested order of its day and month, if any."""
    texts: tuple[str, ...]
    splines: tuple[str, ...]
    interactions: tuple[tuple[str, str], ...]
    identifiers: tuple[str, ...]
    empty: tuple[str, ...]

    @property
    def has_derived(self) -> bool:
        """Whether a feature needs statistics of all rows before the first row can be encoded."""
        return bool(self.dates or self.texts or self.splines or self.interactions)


def _infer_kind(sketch: StringSketch, is_declared_categorical: bool) -> str:
    sample, level_count = sketch.get_sample(), sketch.estimate_distinct_count()
    is_small = level_count <= MAX_SMALL_LEVELS
    times = parse_times(StringArray.from_strings(sample))
    date_count = np.count_nonzero(~np.isnan(np.fmax(times.day_first, times.month_first)))
    if date_count == len(sample) or (2 * date_count > len(sample) and not is_small):
        return "date"
    # Chinese words have about two characters.
    word_counts = [len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in sample]
    has_rare_levels = level_count * MIN_ROWS_PER_LEVEL > sketch.value_count
    if statistics.median(word_counts) >= _MIN_SENTENCE_WORDS and (
        has_rare_levels or not (is_small or is_declared_categorical)
    ):
        return "text"
    if is_small or not has_rare_levels:
        return "categorical"
    if statistics.fmean(word_counts) >= _MIN_PHRASE_WORDS:
        return "text"
    is_unique = level_count >= _MIN_UNIQUE_FRACTION * sketch.value_count
    return "identifier" if is_unique else "categorical"


class TableProfile:
    """What the features' columns hold. Its size does not grow with the rows."""

    def __init__(self, names: Sequence[str], request: FeatureRequest) -> None:
        self.names, self.request = names, request
        self.numeric, self.strings = set[str](), set[str]()
        """The columns that have values of these two sorts."""
        self.sketches: dict[str, StringSketch] = {}
        self.declared_types: set[tuple[str, str]] = set()
        """Pairs of a column and a type that some typed source gives it."""

    def find_declared(self, *types: str) -> set[str]:
        return {name for name, declared_type in self.declared_types if declared_type in types}

    def add_batch(self, columns: Columns, numeric: Iterable[str], strings: Sequence[str]) -> None:
        """Add a batch in which the columns `strings` are not read as numbers."""
        self.numeric.update(numeric)
        self.strings.update(strings)
        for name in strings:
            if name in self.request.kinds or (name, typed_table.DATE) in self.declared_types:
                continue
            column = columns.read_strings(name)
            is_empty = column.values.bounds[1:] == column.values.bounds[:-1]
            empty_count = np.count_nonzero(column.expand_array(is_empty)) if is_empty.any() else 0
            sketch = self.sketches.setdefault(name, StringSketch())
            sketch.add_strings(column.values, columns.row_count - int(empty_count))

    def add_profile(self, other: TableProfile) -> None:
        """Add the rows that another worker or partition has."""
        if different_names := sorted(set(self.names) ^ set(other.names)):
            raise ValueError(
                f"Only some of the files have {format_names(different_names)}. The files need the "
                "same columns."
            )
        self.numeric |= other.numeric
        self.strings |= other.strings
        self.declared_types |= other.declared_types
        for name, sketch in other.sketches.items():
            self.sketches.setdefault(name, StringSketch()).add_sketch(sketch)
        if mixed_names := sorted(self.numeric & self.strings):
            raise ValueError(
                f"Column {mixed_names[0]!r} holds numbers in some files and text in others: "
                "correct it, or name it in --categorical or --drop."
            )
        durations = self.find_declared(typed_table.DURATION)
        if mixed_names := [
            n for n, t in self.declared_types if n in durations and t != typed_table.DURATION
        ]:
            raise ValueError(
                f"Column {min(mixed_names)!r} holds durations in only some of the files."
            )

    def _select_kind(self, name: str) -> str:
        if name not in self.strings:
            return "numeric" if name in self.numeric else "empty"
        if name in self.request.kinds:
            return self.request.kinds[name]
        if (name, typed_table.DATE) in self.declared_types:
            return "date"
        if not self.sketches[name].value_count:
            return "empty"
        is_declared = (name, typed_table.CATEGORICAL_TEXT) in self.declared_types
        return _infer_kind(self.sketches[name], is_declared)

    def create_plan(self) -> FeaturePlan:
        kinds = {name: self._select_kind(name) for name in self.names}

        def find_columns(*selected: str) -> tuple[str, ...]:
            return tuple(name for name, kind in kinds.items() if kind in selected)

        dates = (
            (name, kinds[name].partition(":")[2] or self.request.date_order)
            for name in find_columns(*DATE_KINDS)
        )
        return FeaturePlan(
            find_columns("numeric"),
            find_columns("categorical"),
            tuple(dates),
            find_columns("text"),
            tuple(self.request.find_columns("spline")),
            self.request.interactions,
            find_columns("identifier"),
            find_columns("empty"),
        )
