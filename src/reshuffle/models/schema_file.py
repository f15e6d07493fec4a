"""A table's schema as part of the model file: JSON fields, and arrays by member name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reshuffle.features.schema import Schema
from reshuffle.features.transforms.base import DerivedTransform
from reshuffle.features.transforms.date import Date
from reshuffle.features.transforms.interaction import Interaction
from reshuffle.features.transforms.spline import Spline
from reshuffle.features.transforms.text import Text
from reshuffle.io.strings import StringArray
from reshuffle.runtime.arrays import Array

# Keys are part of the format. They are listed in the order of the fields of `Schema`.
_SCHEMA_KEYS = (
    *("target", "offset", "rows", "numbers", "means", "gaps", "categorical", "sizes", "categories"),
    *("version", "verbatim", "durations", "missing_words", "has_header"),  # from format 3
    *("transforms", "identifiers", "empty"),
    *("reference_features", "aliased_features", "separated_features"),
    "is_exposure",
)
_TRANSFORM_READERS: dict[str, Callable[..., DerivedTransform]] = {
    "date": Date.from_state,
    "text": Text.from_state,
    "spline": Spline.from_state,
    "interaction": Interaction.from_state,
}


def encode_schema(schema: Schema) -> tuple[dict[str, Any], dict[str, Array]]:
    fields: dict[str, Any] = dict(zip(_SCHEMA_KEYS, schema, strict=True))
    arrays = dict(zip(("categories", "bounds"), fields.pop("categories"), strict=True))
    fields["transforms"] = []
    for index, transform in enumerate(schema.derived):
        state = transform.get_state()
        keys = [key for key, value in state.items() if isinstance(value, np.ndarray)]
        arrays |= {f"transform_{index}_{key}": state.pop(key) for key in keys}
        fields["transforms"].append({"kind": transform.kind, **state, "arrays": keys})
    return fields, arrays


def decode_schema(
    fields: dict[str, Any], read_array: Callable[[str], Array], column_count: int
) -> Schema:
    """Validate the string offsets too, since kernels index with them without bounds checks."""
    categories = StringArray(read_array("categories"), read_array("bounds"))
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    fields["categories"], states = categories, fields.pop("transforms", ())
    keys = zip(Schema._fields, _SCHEMA_KEYS, strict=True)
    schema = Schema(**{name: fields[key] for name, key in keys if key in fields})
    mismatch = ValueError("its schema does not match its arrays")
    if not (
        categories.is_valid
        and sum(schema.category_counts) == categories.size
        and (len(schema.category_counts), len(schema.means))
        == (len(schema.categorical), len(schema.numeric))
        and min(schema.category_counts, default=0) >= 0
    ):
        raise mismatch
    derived, categoricals = [], schema.get_categoricals()
    for index, state in enumerate(states):
        arrays = {key: read_array(f"transform_{index}_{key}") for key in state["arrays"]}
        derived.append(_TRANSFORM_READERS[state["kind"]](state | arrays, categoricals))
    schema = schema._replace(derived=tuple(derived))
    indices = *schema.reference_features, *schema.aliased_features, *schema.separated_features
    if schema.column_count != column_count or not all(
        isinstance(index, int) and 0 <= index < column_count for index in indices
    ):
        raise mismatch
    return schema
