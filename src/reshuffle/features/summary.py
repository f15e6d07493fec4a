"""Say in a few lines how a schema reads each column."""

from collections import defaultdict
from collections.abc import Sequence

from reshuffle.features.schema import Schema
from reshuffle.runtime.terminal import escape_controls

_MAX_LISTED_COLUMNS = 12  # on one line


def _format_listing(texts: Sequence[str], total_count: int) -> str:
    omitted_count = total_count - _MAX_LISTED_COLUMNS
    listing = ", ".join(texts[:_MAX_LISTED_COLUMNS])
    listing += f" and {omitted_count:,} more" * (omitted_count > 0)
    return escape_controls(" ".join(listing.splitlines()))


def _format_features(schema: Schema, indices: Sequence[int]) -> str:
    return _format_listing(schema.select_feature_names(indices[:_MAX_LISTED_COLUMNS]), len(indices))


def describe_separation(schema: Schema) -> str | None:
    """Return a warning about the features that have no finite optimum, if there are any."""
    if not schema.separated_features:
        return None
    names = _format_features(schema, schema.separated_features)
    return (
        f"No finite coefficient is optimal for {names}: all rows of each have one class or a zero "
        "target. The model predicts that outcome for them, and fits its other coefficients to the "
        "other rows. A penalty keeps every coefficient finite."
    )


def describe_aliasing(schema: Schema) -> str | None:
    """Return a warning about the aliased features, if there are any."""
    if not schema.aliased_features:
        return None
    return (
        f"The coefficient is 0 for {_format_features(schema, schema.aliased_features)}: in the "
        "rows of the fit, each is a linear combination of earlier columns."
    )


def describe_columns(schema: Schema) -> list[str]:
    """Return a line for each kind of feature, and for the columns that a fit treated specially."""
    entries = defaultdict[str, list[str]](list)
    has_indicator = set(schema.missing_indicators)
    for name in schema.numeric:
        details = ["seconds"] * (name in schema.durations) + ["imputed"] * (name in has_indicator)
        entries["numeric"].append(f"{name} ({', '.join(details)})" if details else name)
    for name, count in zip(schema.categorical, schema.category_counts, strict=True):
        entries["categorical"].append(f"{name} ({count:,})")
    for transform in schema.derived:
        entries[transform.kind].append(transform.format_summary())
    for reason, names in (("identifier", schema.identifiers), ("empty", schema.empty)):
        for name in names:
            entries["left out"].append(f"{name} ({reason})")
    listings = {kind: _format_listing(texts, len(texts)) for kind, texts in entries.items()}
    for kind, indices in (
        ("reference", schema.reference_features),
        ("aliased", schema.aliased_features),
        ("separated", schema.separated_features),
    ):
        if indices:
            listings[kind] = _format_features(schema, indices)
    return [f"{kind:12}{listing}" for kind, listing in listings.items()]
