"""Create the penalty that a problem's column settings describe."""

import math

import numpy as np

from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.penalties.column_settings import ColumnSettings
from reshuffle.linear.penalties.elastic_net import ElasticNetPenalty
from reshuffle.linear.penalties.group_lasso import GroupPenalty, sort_groups
from reshuffle.linear.penalties.weighted import WeightedPenalty
from reshuffle.runtime.arrays import Floats


def apply_column_settings(
    uniform: ElasticNetPenalty, settings: ColumnSettings, output_count: int
) -> Penalty:
    """Return the penalty with the weights of `uniform` and the factors of `settings`."""
    column_count, has_bounds = len(settings.factors), settings.has_bounds
    length = (column_count + 1) * output_count
    intercept_factor = float(uniform.penalized_count == length)
    if not (settings.factors.any() or intercept_factor):
        uniform = uniform._replace(l2_weight=0.0, l1_weight=0.0)
    if uniform.is_zero and not has_bounds:
        return uniform

    def expand_values(values: Floats, intercept_value: float) -> Floats:
        return np.repeat(np.append(values, intercept_value), output_count)

    def expand_weights(weight: float, factors: Floats) -> Floats:
        return weight * expand_values(factors, intercept_factor) if weight else np.zeros(length)

    def expand_bounds(bounds: Floats, default: float) -> Floats:
        # A broadcast array takes no memory, and there may be millions of columns.
        is_dense = has_bounds or has_groups
        return expand_values(bounds, default) if is_dense else np.broadcast_to(default, length)

    l1_factors, l2_factors = settings.l1_factors, settings.l2_factors
    has_groups = False
    if settings.groups is not None and uniform.l1_weight:
        group_sizes = np.bincount(settings.groups)[settings.groups]
        l1_factors = l1_factors * np.sqrt(group_sizes)
        has_groups = bool(output_count * group_sizes.max() > 1 and l1_factors.any())
    penalty = WeightedPenalty(
        *uniform,
        np.append(l2_factors, 1.0),
        has_bounds,
        expand_weights(uniform.l2_weight, l2_factors),
        expand_weights(uniform.l1_weight, l1_factors),
        expand_bounds(settings.lower, -math.inf),
        expand_bounds(settings.upper, math.inf),
    )
    if settings.groups is None or not has_groups:
        return penalty
    labels = column_count + np.arange(length)  # a group of its own, after all shared ones
    is_in_norm = np.repeat(l1_factors > 0, output_count)
    labels[:-output_count][is_in_norm] = np.repeat(settings.groups, output_count)[is_in_norm]
    group_indices, members, starts = sort_groups(labels)
    return GroupPenalty(
        **vars(penalty), group_indices=group_indices, members=members, starts=starts
    )
