"""The JSON form of a model, which docs/export.md specifies. It expresses every transform."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from reshuffle.export.calendar import compute_utc_offsets
from reshuffle.export.spellings import (
    MISSING_TEXT,
    create_lookup,
    list_missing_numbers,
    list_missing_words,
    list_synonyms,
)
from reshuffle.export.terms import (
    Term,
    collect_used_levels,
    create_unsupported_error,
    find_used_features,
    get_offset_name,
    has_exposure,
    list_classes,
    list_column_names,
    list_factors,
    list_terms,
)
from reshuffle.features.category_lookup import fold_strings
from reshuffle.features.schema import Schema
from reshuffle.features.transforms.categorical import Categorical
from reshuffle.features.transforms.date import Date
from reshuffle.features.transforms.interaction import Interaction, Standardized
from reshuffle.features.transforms.numeric import MissingIndicator, Numeric
from reshuffle.features.transforms.spline import Spline
from reshuffle.features.transforms.text import Text
from reshuffle.features.words import UNSPACED_RANGES
from reshuffle.io.strings import StringArray
from reshuffle.models.model import Model

JSON_VERSION = 1


def _describe_categorical(
    schema: Schema, categorical: Categorical, codes: list[int]
) -> tuple[dict[str, Any], list[str]]:
    """Return the description of the column, and the key by which each of its levels is matched."""
    lookup = create_lookup(schema, categorical)
    is_folded = lookup.is_folded()
    keys = (fold_strings(categorical.levels) if is_folded else categorical.levels).tolist()
    words = list_synonyms(keys[code] for code in codes)
    matches = zip(words, lookup.find_codes(StringArray.from_strings(words)).tolist(), strict=True)
    synonyms = {word: keys[code] for word, code in matches if code >= 0 and word != keys[code]}
    return {"type": "category", "fold": is_folded, "synonyms": synonyms}, keys


def _describe_date(date: Date) -> dict[str, Any]:
    column = {"type": "date", "order": date.order, "time_zone": date.time_zone}
    if not date.time_zone:
        return column
    transitions, offsets = compute_utc_offsets(date.time_zone)
    return column | {"transitions": transitions.tolist(), "utc_offsets": offsets.tolist()}


def _describe_columns(
    schema: Schema, terms: list[Term]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Return how each column of `terms` is read, and the keys of the categorical ones."""
    means = dict(zip(schema.numeric, schema.means, strict=True))
    columns: dict[str, Any] = {}
    keys: dict[str, list[str]] = {}
    used_levels = {item[0].column: item for item in collect_used_levels(terms)}
    verbatim = set(schema.verbatim)
    for transform in (term.transform for term in terms):
        for name in (name for name in transform.columns if name not in columns):
            column: dict[str, Any] = {"type": "text"}
            if isinstance(transform, Date):
                column = _describe_date(transform)
            elif name in means:
                column = {"type": "number", "mean": means[name]}
                column |= {"unit": "seconds"} if name in schema.durations else {}
            elif name in used_levels:
                column, keys[name] = _describe_categorical(schema, *used_levels[name])
            columns[name] = column | {"verbatim": name in verbatim}
    return columns, keys


def _describe_transform(term: Term, keys: Mapping[str, list[str]]) -> dict[str, Any]:
    match transform := term.transform:
        case Numeric() | MissingIndicator():
            return {"column": transform.column}
        case Spline():
            return {"column": transform.column, "knots": transform.knots}
        case Date():
            return {
                "column": transform.column,
                "mean": transform.mean,
                "parts": transform.parts,
                "has_indicator": transform.has_indicator,
            }
        case Text():
            words = transform.words.tolist()
            return {
                "column": transform.column,
                "words": [words[index] for index in term.indices.tolist()],
                "weights": dict(zip(words, transform.weights.tolist(), strict=True)),
                "unspaced_ranges": UNSPACED_RANGES,
            }
        case Categorical() | Interaction():
            factors = [
                {"column": factor.column, "mean": factor.mean, "scale": factor.scale}
                if isinstance(factor, Standardized)
                else {"column": factor.column, "levels": [keys[factor.column][k] for k in codes]}
                for factor, codes in list_factors(term)
            ]
            return factors[0] if len(factors) == 1 else {"factors": factors}
    raise create_unsupported_error(transform, "json")


def _describe_table(schema: Schema, terms: list[Term]) -> dict[str, Any]:
    columns, keys = _describe_columns(schema, terms)
    return {
        "missing": {
            "text": MISSING_TEXT,
            "words": list_missing_words(schema),
            "numbers": list_missing_numbers(schema),
        },
        "columns": columns,
        "transforms": [
            {"kind": term.transform.kind, **_describe_transform(term, keys)} for term in terms
        ],
    }


def format_json(model: Model, keep_zeros: bool = False) -> str:
    """Return the document. Unless `keep_zeros`, it omits features whose coefficients are all 0."""
    if schema := model.schema:
        terms, all_names = list_terms(model, keep_zeros), schema.get_feature_names()
        indices = np.concatenate([np.empty(0, int), *(t.start + t.indices for t in terms)])
        names, table = [all_names[k] for k in indices.tolist()], _describe_table(schema, terms)
    else:
        indices = np.flatnonzero(find_used_features(model, keep_zeros))
        names, table = list_column_names(model, indices), {"transforms": None}
    document = {
        "format": "reshuffle-export",
        "version": JSON_VERSION,
        "link": model.loss.link.name,
        "classes": list_classes(model),
        "offset": None if has_exposure(model) else get_offset_name(model),
        "exposure": get_offset_name(model) if has_exposure(model) else None,
        "intercept": model.intercept.tolist(),
        "names": names,
        "coefficients": model.coef[:, indices].tolist(),
    }
    return json.dumps(document | table, allow_nan=False) + "\n"
