"""Reject inferred categorical columns that hold quantities, dates or spelling variants."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from reshuffle.features.category_lookup import fold_strings, take_strings
from reshuffle.features.profile import MAX_SMALL_LEVELS, MIN_ROWS_PER_LEVEL, TableProfile
from reshuffle.features.schema import Schema
from reshuffle.io import typed_table
from reshuffle.io.column_names import format_names
from reshuffle.io.strings import StringArray

_SAMPLE_SIZE = 64  # levels inspected in each column
_MAX_SAMPLE_LENGTH = 200  # of a level: bounds the time of the regular expressions
_MAX_SCALE_LEVELS = 10  # a rating scale with an answer such as "refused" is categorical
_MAX_CURATED_LEVELS = 1000  # among more names or codes, some differ only in case by chance
_MIN_PADDED_FRACTION = 0.1  # of integers of unequal length, for them to be codes
_LONG_INTEGER_DIGITS = 16  # float64 may round an integer of this length

_NUMBER = r"[-+\u2212]?(\d{1,3}([.,' \u202f]\d{3})+|\d+|(?=[.,]\d))([.,]\d+)?([eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"([<>≤≥~≈]=? ?)?[-(]?[$€£¥₹]? ?{_NUMBER} ?[%$€£¥₹]?\)?")
_WITH_UNIT = re.compile(rf"{_NUMBER} ?(?P<unit>[^\W\d][^\s\d]{{0,7}}|°\w?)")
_NUMERIC_DATE = r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d"
_NAMED_MONTH_DATE = r"\d\d?[- ][^\W\d]{3,9}[- ]\d\d(\d\d)?|[^\W\d]{3,9}\.? \d\d?, \d{4}"
_TIME = r"\d\d?:\d\d"
_DATE = re.compile(rf"(?:{_NUMERIC_DATE}|{_NAMED_MONTH_DATE})(,?[ T]{_TIME}.*)?")


def check_variants(level_counts: Mapping[str, int], levels: StringArray) -> None:
    """Check the columns whose consecutive `levels` these are. One call folds them all."""
    folded, start = fold_strings(levels).tolist(), 0
    for name, count in level_counts.items():
        texts = folded[start : start + count]
        if duplicates := [text for text, n in Counter(texts).items() if text and n > 1]:
            variants = levels.decode_rows(
                start + np.flatnonzero([t == duplicates[0] for t in texts])
            )
            raise ValueError(
                f"Column {name!r} has values that differ only in letter case, character width or a "
                f"final period: {format_names(variants)}. Use one spelling, or "
                "name the column in --categorical to keep them distinct."
            )
        start += count


def _are_integer_codes(numbers: list[str]) -> bool:
    """Return whether integer `numbers` are zero-padded, or are long ids."""
    lengths = set(map(len, numbers))
    padded_count = sum(number[0] == "0" and len(number) > 1 for number in numbers)
    if padded_count > (len(lengths) > 1) * _MIN_PADDED_FRACTION * len(numbers):
        return True
    return max(lengths) >= _LONG_INTEGER_DIGITS


def _check_quantities(
    name: str, sample: list[str], level_count: int, row_count: int, is_declared: bool
) -> None:
    numbers = [text for text in sample if _QUANTITY.fullmatch(text)]
    non_numbers = [text for text in sample if text not in numbers]
    has_rare_levels = level_count * MIN_ROWS_PER_LEVEL > row_count
    are_integers = all(number.lstrip("-").isdigit() for number in numbers)
    is_scale = level_count <= _MAX_SCALE_LEVELS and (are_integers or not has_rare_levels)
    units = Counter(match["unit"] for match in map(_WITH_UNIT.fullmatch, non_numbers) if match)
    unit_count = max(units.values(), default=0)
    is_small = level_count <= MAX_SMALL_LEVELS
    if not is_small and unit_count and 2 * (unit_count + len(numbers)) > len(sample):
        example = next(text for text in non_numbers if _WITH_UNIT.fullmatch(text))
        reason, hint = f"numbers with a unit, such as {example!r}", "Remove the unit"
    elif (
        len(numbers) <= len(non_numbers)
        or is_scale
        or (is_declared and are_integers and not non_numbers)
        or (are_integers and _are_integer_codes(numbers))
    ):
        return
    elif non_numbers := non_numbers or [
        text for text in numbers if not re.fullmatch(_NUMBER, text)
    ]:
        reason = (
            f"numbers such as {numbers[len(numbers) // 2]!r}, beside {format_names(non_numbers, 3)}"
        )
        hint = (
            "Correct those, or name them in --missing"
            + " and the column in --numeric" * is_declared
        )
    else:
        example = max(numbers, key=lambda text: (text[0] == "0" and text != "0", len(text)))
        reason = f"numbers such as {example!r}, {'typed' if is_declared else 'written'} as text"
        hint = "Name it in --numeric"
    raise ValueError(
        f"Column {name!r} would become {level_count:,} categories, but holds {reason}. {hint}; "
        "or name the column in --categorical or --drop."
    )


def _check_dates(name: str, sample: list[str], level_count: int, row_count: int) -> None:
    dates = [text for text in sample if _DATE.fullmatch(text)]
    max_levels = max(MAX_SMALL_LEVELS, row_count / MIN_ROWS_PER_LEVEL)
    if 2 * len(dates) > len(sample) and level_count > max_levels:
        raise ValueError(
            f"Column {name!r} holds dates in an unknown format, such as {dates[0]!r}. As "
            "categories they would not recur in new rows: write them as year-month-day, or name "
            "the column in --drop or --categorical."
        )


def _sample_levels(levels: StringArray) -> list[str]:
    """Include the first and the last, where words sort among numbers."""
    indices = np.flatnonzero(np.diff(levels.bounds))
    if len(indices) > _SAMPLE_SIZE:
        indices = indices[np.linspace(0, len(indices) - 1, _SAMPLE_SIZE, dtype=int)]
    return levels.decode_rows(indices, _MAX_SAMPLE_LENGTH)


def check_columns(schema: Schema, profile: TableProfile) -> None:
    """Check the categorical, identifier and text columns whose kind the user did not choose."""
    declared_text = profile.find_declared(typed_table.TEXT)
    declared_categorical = profile.find_declared(*typed_table.CATEGORICAL_TYPES)

    def check_sample(name: str, sample: list[str], level_count: int) -> None:
        _check_quantities(name, sample, level_count, schema.row_count, name in declared_text)
        _check_dates(name, sample, level_count, schema.row_count)

    curated_counts = {}
    for name, levels in zip(schema.categorical, schema.get_levels(), strict=True):
        if name not in profile.request.kinds:
            if name not in declared_categorical:
                check_sample(name, _sample_levels(levels), levels.size)
            if levels.size <= _MAX_CURATED_LEVELS:
                curated_counts[name] = levels.size
    if curated_counts:
        is_curated = [name in curated_counts for name in schema.categorical]
        indices = np.flatnonzero(np.repeat(is_curated, schema.category_counts))
        check_variants(curated_counts, take_strings(schema.categories, indices))
    texts = [t.columns[0] for t in schema.derived if t.kind == "text"]
    for name in filter(profile.sketches.__contains__, (*schema.identifiers, *texts)):
        sketch = profile.sketches[name]
        if name not in declared_categorical:
            check_sample(name, sorted(sketch.get_sample()), sketch.estimate_distinct_count())
    if not schema.column_count:
        raise ValueError(
            "No column is left to fit: each is empty, an identifier or text without a repeated "
            "word. Name an identifier in --categorical to keep it."
        )
