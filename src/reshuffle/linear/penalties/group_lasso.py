"""The group lasso, with an L2 term, a weight and bounds for each coefficient.

Yuan and Lin (2006), "Model selection and estimation in regression with grouped variables".
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reshuffle.linear.penalties.group_kernels import GroupTable, apply_group_prox, sum_group_gaps
from reshuffle.linear.penalties.weighted import WeightedPenalty, divide_or_zero
from reshuffle.runtime.arrays import Array, Floats

_BACKTRACKING_LENGTHS = 0.25 ** np.arange(1, 6)  # a norm is not quadratic, even on the support


def sort_groups(labels: Array) -> tuple[Array, Array, Array]:
    """Return the fields `group_indices`, `members` and `starts` for each entry's label."""
    _, group_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return group_indices, np.argsort(group_indices, kind="stable"), np.append(0, sizes.cumsum())


@dataclass(frozen=True, eq=False)
class GroupPenalty(WeightedPenalty):
    """A `WeightedPenalty` whose L1 term sums the groups' Euclidean norms of l1_weights * x.

    An entry whose L1 weight is 0 is alone in its group. So are the intercepts, which come last.
    """

    group_indices: Array
    members: Array
    starts: Array

    has_groups = True

    @property
    def table(self) -> GroupTable:
        return GroupTable(self.members, self.starts, self.l1_weights, self.lower, self.upper)

    def _sum_by_group(self, values: Floats) -> Floats:
        return np.bincount(self.group_indices[: len(values)], values).astype(float, copy=False)

    def _broadcast_sums(self, values: Floats) -> Floats:
        """Return for each entry the sum of `values` over its group."""
        return self._sum_by_group(values)[self.group_indices[: len(values)]]

    def _compute_magnitudes(self, x: Floats) -> Floats:
        return np.sqrt(self._broadcast_sums(x * x))

    def _compute_group_norms(self, x: Floats) -> Floats:
        return np.sqrt(self._sum_by_group(np.square(self.l1_weights[: len(x)] * x)))

    def _compute_l1_term(self, x: Floats) -> float:
        return float(self._compute_group_norms(x).sum())

    def compute_nonsmooth_decrease(self, start: Floats, end: Floats) -> float:
        square_changes = self.l1_weights[: len(start)] ** 2 * (start - end) * (start + end)
        norm_sums = self._compute_group_norms(start) + self._compute_group_norms(end)
        return float(divide_or_zero(self._sum_by_group(square_changes), norm_sums).sum())

    def compute_norm_curvatures(self, x: Floats) -> tuple[Floats, Floats]:
        """Return d and v such that the Hessian of a nonzero group's norm is diag(d) - v v'."""
        weights = self.l1_weights[: len(x)]
        norms = self._compute_magnitudes(weights * x)
        diagonal = divide_or_zero(weights**2, norms)
        return diagonal, divide_or_zero(diagonal * x, np.sqrt(norms))

    def multiply_norm_hessian(self, x: Floats, vector: Floats) -> Floats:
        """Return the Hessian of the nonzero groups' norms at `x`, times `vector`."""
        diagonal, factor = self.compute_norm_curvatures(x)
        return diagonal * vector - factor * self._broadcast_sums(factor * vector)

    def compute_subgradient(self, x: Floats) -> Floats:
        weights = self.l1_weights[: len(x)]
        return weights * divide_or_zero(weights * x, self._compute_magnitudes(weights * x))

    def _find_zero_crossings(self, x: Floats, step: Floats) -> Floats:
        """Return the length at which the linearization of each entry's group norm is zero."""
        weighted = self.l1_weights[: len(x)] ** 2 * x
        rates = self._broadcast_sums(weighted * step)
        return np.where(rates > 0, self._broadcast_sums(weighted * x) / rates, np.inf)

    def iterate_trial_steps(self, x: Floats, step: Floats) -> Iterator[tuple[float, Floats]]:
        trials = super().iterate_trial_steps(x, step)
        for length, trial_step in trials:
            yield length, trial_step
        # Within the first breakpoint, no entry reaches a kink or a bound.
        yield from ((factor * length, factor * length * step) for factor in _BACKTRACKING_LENGTHS)

    def apply_prox(self, coef: Floats, step_sizes: Floats) -> Floats:
        w = np.empty(len(coef))
        apply_group_prox(self.table, coef / step_sizes, 1 / step_sizes, w)
        return w

    def select_entries(self, indices: Array) -> Self:
        group_indices, members, starts = sort_groups(self.group_indices[indices])
        selected = super().select_entries(indices)
        return replace(selected, group_indices=group_indices, members=members, starts=starts)

    def _compute_penalized_gap(self, w: Floats, loss_gradient: Floats) -> float:
        return sum_group_gaps(self.table, w, -loss_gradient, self.l2_weights, np.empty(len(w)))

    def _project_at_kinks(self, subgradient: Floats) -> Floats:
        norms = self._compute_magnitudes(divide_or_zero(subgradient, self.l1_weights))
        return subgradient * (self.l1_weights > 0) / np.maximum(norms, 1.0)
