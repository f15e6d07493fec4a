"""A model as a sum of terms, one for each transform that has a nonzero coefficient."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reshuffle.features.transforms.base import Transform, get_source_name
from reshuffle.features.transforms.categorical import Categorical
from reshuffle.features.transforms.date import PART_LABELS, Date
from reshuffle.features.transforms.interaction import Factor, Interaction
from reshuffle.features.transforms.spline import Spline, compute_pieces
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Array, Floats


class Term(NamedTuple):
    transform: Transform
    start: int
    """The index of the transform's first feature among the model's."""
    indices: Array
    """The features that are exported, as indices among the transform's."""
    coef: Floats
    """A row for each of `indices`, and a column for each output."""


def find_used_features(model: Model, keep_zeros: bool = False) -> Array:
    """Return a mask of the features that have a nonzero coefficient, or of all if `keep_zeros`."""
    return model.coef.any(axis=0) | keep_zeros


def list_terms(model: Model, keep_zeros: bool = False) -> list[Term]:
    """Return the terms of a table's model. A date or a spline keeps all of its features or none."""
    is_used, terms = find_used_features(model, keep_zeros), []
    for transform, features in model.schema.iterate_feature_ranges() if model.schema else ():
        if len(indices := np.flatnonzero(is_used[features])):
            if isinstance(transform, Date | Spline):
                indices = np.arange(transform.feature_count)
            terms.append(Term(transform, features.start, indices, model.coef.T[features][indices]))
    return terms


def list_column_names(model: Model, indices: Array) -> list[str]:
    """Return some of `get_coefficient_names`, for a model that may have millions of columns."""
    if model.column_names:
        return [str(model.column_names[index]) for index in indices.tolist()]
    first_index = 1 if model.first_index is None else model.first_index
    return list(map(str, (indices + first_index).tolist()))


def create_unique_name(name: str, reserved_names: set[str]) -> str:
    """Append underscores until `name` is not in `reserved_names`."""
    while name in reserved_names:
        name += "_"
    return name


def get_offset_name(model: Model) -> str | None:
    """Return the name of the input that holds the offset, if the model requires one."""
    schema = model.schema
    if schema and schema.offset:
        return schema.offset
    if not model.requires_offset:
        return None
    names = schema.source_names if schema else model.column_names or ()
    return create_unique_name("offset", {str(name).lower() for name in names})


def has_exposure(model: Model) -> bool:
    """Return whether the offset is the logarithm of the input that `get_offset_name` names."""
    return bool(model.schema and model.schema.is_exposure)


def list_classes(model: Model) -> list[Any] | None:
    """Return the labels as booleans, numbers or strings."""
    if model.classes is None:
        return None
    classes = model.classes.astype(str) if model.classes.dtype.kind in "SMm" else model.classes
    labels = [x.item() if isinstance(x, np.generic) else x for x in classes.tolist()]
    return [x if isinstance(x, int | float | str) else str(x) for x in labels]


def list_factors(term: Term) -> list[tuple[Factor, Array]]:
    """Return the factors of a categorical or interaction term, each with its feature in each row.

    Row i of `term.coef` multiplies the product of those features.
    """
    match term.transform:
        case Categorical() as categorical:
            return [(categorical, term.indices)]
        case Interaction(left, right, pairs):
            indices = np.divmod(pairs[term.indices], right.feature_count)
            return list(zip((left, right), indices, strict=True))
    return []


def collect_used_levels(terms: Iterable[Term]) -> list[tuple[Categorical, list[int]]]:
    """Return each categorical column of `terms`, with the codes of the levels that they use."""
    columns: dict[str, tuple[Categorical, set[int]]] = {}
    for term in terms:
        for factor, codes in list_factors(term):
            if isinstance(factor, Categorical):
                columns.setdefault(factor.column, (factor, set()))[1].update(codes.tolist())
    return [(categorical, sorted(codes)) for categorical, codes in columns.values()]


def compute_polynomials(spline: Spline, coef: Floats) -> Floats:
    """Return the sum of the weighted basis, indexed by interval, power and output.

    The variable is 0 at the interval's left knot, and 1 at its right knot.
    """
    pieces = compute_pieces(spline.knots)
    return np.array([piece @ coef[i : i + len(piece)] for i, piece in enumerate(pieces)])


def split_date_coefficients(date: Date, coef: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the rows of each calendar part that has a nonzero coefficient."""
    stop = 1
    for part in date.parts:
        start, stop = stop, stop + len(PART_LABELS[part])
        if coef[start:stop].any():
            yield part, coef[start:stop]


def create_unsupported_error(transform: Transform, format_name: str) -> ValueError:
    return ValueError(
        f"format={format_name!r} cannot express the {transform.kind} transform of column "
        f"{get_source_name(transform)!r}. Export as json, or fit without that transform."
    )
