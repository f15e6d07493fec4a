"""The features that stand for a table's reference levels, as in R's treatment contrasts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from reshuffle.features.schema import Schema
from reshuffle.features.transforms.categorical import Categorical
from reshuffle.features.transforms.date import PART_LABELS, Date
from reshuffle.features.transforms.interaction import Interaction
from reshuffle.features.transforms.spline import Spline
from reshuffle.linear.identification import References
from reshuffle.runtime.arrays import Array

type DeclaredOrders = Mapping[str, Sequence[int] | Array]
"""For each column of a categorical type: the indices of the levels that it declares first."""


def _choose_level(transform: Categorical, is_text: bool, declared: Array, is_empty: Array) -> int:
    """Return the first level that has rows: by `declared`, by value or by code point."""
    if len(declared := declared[~is_empty[declared]]):
        return int(declared[0])
    is_eligible = ~is_empty & (np.diff(transform.levels.bounds) > 0)  # missing is the last resort
    first = int((is_eligible if is_eligible.any() else ~is_empty).argmax())
    if not is_text:
        with suppress(ValueError):
            float(transform.levels.slice_rows(first, first + 1).tolist()[0])  # fails early
            values = np.array([float(text or "inf") for text in transform.levels.tolist()])
            return int(np.where(is_eligible & ~np.isnan(values), values, np.inf).argmin())
    return first


def _list_part_ranges(date: Date, start: int) -> list[slice]:
    bounds = start + np.cumsum([1, *(len(PART_LABELS[part]) for part in date.parts)])
    return list(map(slice, bounds[:-1].tolist(), bounds[1:].tolist(), strict=True))


def choose_references(schema: Schema, orders: DeclaredOrders, is_empty: Array) -> References:
    """`is_empty` marks the features that no row of the fit has."""
    groups, candidates, levels = [], list[int](), dict[str, int]()
    for transform, features in schema.iterate_feature_ranges():
        match transform:
            case Categorical(column=name):
                declared = np.asarray(orders.get(name, ()), np.intp)
                is_text = name in schema.verbatim and name not in orders
                levels[name] = _choose_level(transform, is_text, declared, is_empty[features])
                groups.append((features, features.start + levels[name]))
                candidates.append(features.start + levels[name])
            case Date():
                ranges = _list_part_ranges(transform, features.start)
                candidates += [part.start + int(is_empty[part].argmin()) for part in ranges]
            case Spline():  # the basis spans the constant and the numeric column itself
                candidates += [features.start, features.stop - 1]
            case Interaction(left, right, pairs):
                left_codes, right_codes = np.divmod(pairs, right.feature_count)
                is_reference = left_codes == levels.get(left.column, -1)
                is_reference |= right_codes == levels.get(right.column, -1)
                candidates += (features.start + np.flatnonzero(is_reference)).tolist()
    return groups, np.array(candidates, np.intp)


def find_indicators(schema: Schema) -> Array:
    """Return the mask of the features that are 0 or 1 by construction."""
    is_indicator = np.zeros(schema.column_count, bool)
    for transform, features in schema.iterate_feature_ranges():
        match transform:
            case Date():
                is_indicator[features.start + 1 : features.stop] = True
            case Interaction(Categorical(), Categorical()):
                is_indicator[features] = True
            case _:
                is_indicator[features] = transform.kind in ("categorical", "missing")
    return is_indicator
