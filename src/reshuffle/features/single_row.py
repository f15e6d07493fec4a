"""Encode a frame of one row from its Python values, without the fixed cost of a batch.

It leaves to `Encoder` any value that needs normalising, or that causes an error.
"""

import datetime
import math
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from reshuffle.features.encoding import Encoder
from reshuffle.features.schema import SCHEMA_VERSION, Schema
from reshuffle.features.times import UTC
from reshuffle.features.transforms.base import Inputs
from reshuffle.features.transforms.date import Date
from reshuffle.features.words import count_words
from reshuffle.io.dates import parse_times
from reshuffle.io.decimals import MAX_EXACT_INTEGER
from reshuffle.io.strings import StringArray
from reshuffle.matrix.validation import MAX_MAGNITUDE
from reshuffle.runtime.arrays import Array, Floats

_EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
_NUMPY_TYPES = np.number, np.bool_
_PANDAS_NULL_TYPES = "NAType", "NaTType"


class EncodedRow(NamedTuple):
    indices: Array
    values: Floats
    offset: float
    unseen_names: list[str]
    """The columns whose category training did not have."""


class _NeedsBatch(Exception):
    """The row has a value that only `Encoder` reads."""


def _get_row(frame: Any) -> dict[str, Any]:
    if hasattr(frame, "iloc"):  # a third of the calls of `to_numpy`; integers may become floats
        labels, values = frame.columns.tolist(), frame.iloc[0].tolist()
    elif hasattr(frame, "column_names"):
        labels, values = frame.column_names, [column[0].as_py() for column in frame.columns]
    else:
        labels, values = frame.columns, frame.row(0)
    values = [value.item() if isinstance(value, _NUMPY_TYPES) else value for value in values]
    row = dict(zip(map(str, labels), values, strict=True))
    if len(row) < len(labels):
        raise _NeedsBatch
    return row


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in _PANDAS_NULL_TYPES


def _read_number(value: Any) -> float:
    if isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
        return value
    raise _NeedsBatch


def _format_category(value: Any) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if _is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
        return str(int(value))
    raise _NeedsBatch


def _read_time(value: Any, date: Date) -> float:
    if _is_missing(value):
        return math.nan
    if isinstance(value, str):
        (day_first,), (month_first,), (is_utc,) = parse_times(StringArray.from_strings([value]))
        seconds = month_first if date.order == "mdy" else day_first
        if seconds == (seconds if date.order else month_first) and (
            date.time_zone == UTC or not is_utc
        ):
            return seconds
    elif isinstance(value, datetime.date):
        seconds = 86_400 * (value.toordinal() - _EPOCH_ORDINAL)
        if not isinstance(value, datetime.datetime):
            return seconds
        if value.tzinfo is None or str(value.tzinfo) == date.time_zone:
            seconds += 3600 * value.hour + 60 * value.minute + value.second
            return seconds + value.microsecond / 1e6
    raise _NeedsBatch


def _read_text(value: Any, is_verbatim: bool) -> StringArray:
    text = "" if _is_missing(value) else value
    # Unless the column is verbatim, a cell such as "NA" or "7.0" is normalised.
    if isinstance(text, str) and (
        is_verbatim or not text or (text[0].isalpha() and " " in text.rstrip())
    ):
        return StringArray.from_strings([unicodedata.normalize("NFC", text)])
    raise _NeedsBatch


class RowEncoder:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.encoder = schema, Encoder(schema)
        self.is_supported = schema.version == SCHEMA_VERSION and not (
            schema.durations or schema.missing_words
        )
        ranges = list(schema.iterate_feature_ranges())
        self.indicator_indices = {t.columns[0]: r.start for t, r in ranges if t.kind == "missing"}
        self.category_starts = [r.start for t, r in ranges if t.kind == "categorical"]
        self.derived_starts = [r.start for _, r in ranges[len(ranges) - len(schema.derived) :]]
        self.level_codes: list[dict[str, int]] = []

    def encode_frame(self, frame: Any) -> EncodedRow | None:
        """Return None for a row that needs `Encoder`."""
        if not self.is_supported:
            return None
        try:
            row, offset_name = _get_row(frame), self.schema.offset
            offset = _read_number(row[offset_name]) if offset_name else 0.0
            if offset_name and self.schema.is_exposure:
                if offset <= 0:
                    return None  # `Encoder` reports it
                offset = np.log(offset)
            unseen_names: list[str] = []
            return EncodedRow(*self._encode_row(row, unseen_names), offset, unseen_names)
        except _NeedsBatch, KeyError:  # a column or an indicator is not known
            return None

    def _find_other_spelling(self, column: int, text: str) -> int:
        """Return the code of a `text` that is not a level, which is -1 if it is unseen."""
        if self.schema.categorical[column] not in self.schema.verbatim or not text.isprintable():
            raise _NeedsBatch
        lookup = self.encoder.categories
        (code,) = lookup.find_codes(_read_text(text, is_verbatim=True), column)
        return int(code - lookup.code_offsets[column]) if code >= 0 else -1

    def _find_codes(self, row: Mapping[str, Any]) -> list[int]:
        self.level_codes = self.level_codes or [
            dict(zip(levels.tolist(), range(levels.size), strict=True))
            for levels in self.schema.get_levels()
        ]
        codes = []
        for k, name in enumerate(self.schema.categorical):
            text = (
                value.strip(" ") if isinstance(value := row[name], str) else _format_category(value)
            )
            code = self.level_codes[k].get(text)
            codes.append(self._find_other_spelling(k, text) if code is None else code)
        return codes

    def _encode_row(self, row: Mapping[str, Any], unseen_names: list[str]) -> tuple[Array, Floats]:
        schema, numbers = self.schema, []
        indices = list(range(len(schema.numeric)))
        for name, mean in zip(schema.numeric, schema.means, strict=True):
            if is_missing := _is_missing(value := row[name]):
                indices.append(self.indicator_indices[name])
            numbers.append(mean if is_missing else _read_number(value))
        codes = self._find_codes(row)
        for name, start, code in zip(schema.categorical, self.category_starts, codes, strict=True):
            if code < 0:
                unseen_names.append(name)
            else:
                indices.append(start + code)
        index_parts = [np.array(indices, np.intp)]
        value_parts = [np.array(numbers + [1.0] * (len(indices) - len(numbers)), float)]
        if not schema.derived:
            return index_parts[0], value_parts[0]
        inputs = Inputs(
            dict(zip(schema.numeric, value_parts[0][: len(numbers), np.newaxis], strict=True)),
            dict(zip(schema.categorical, np.array(codes)[:, np.newaxis], strict=True)),
            {t.column: np.array([_read_time(row[t.column], t)], float) for t in self.encoder.dates},
            {
                name: count_words(_read_text(row[name], name in schema.verbatim), vocabulary)
                for name, vocabulary in self.encoder.vocabularies.items()
            },
        )
        for transform, start in zip(schema.derived, self.derived_starts, strict=True):
            entries = transform.encode_rows(inputs)
            index_parts.append(entries.indices + start)
            value_parts.append(entries.values)
        return np.concatenate(index_parts), np.concatenate(value_parts)
