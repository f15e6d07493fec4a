"""The elastic net with a weight and bounds for each coefficient.

Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
coordinate descent".
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from reshuffle.linear.penalties.elastic_net import FEASIBILITY_FACTOR, soft_threshold_array
from reshuffle.linear.penalties.orthant import LENGTH_EXPONENTS
from reshuffle.linear.penalties.separable import compute_entry_gap
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel


@kernel
def _sum_entry_gaps(
    w: Floats, gradient: Floats, l1: Floats, l2: Floats, lower: Floats, upper: Floats
) -> float:
    gap_sum = 0.0
    for j in range(len(w)):
        gap_sum += compute_entry_gap(w[j], gradient[j], l1[j], l2[j], lower[j], upper[j])
    return gap_sum


def divide_or_zero(numerators: Floats, denominators: Floats) -> Floats:
    """Return the quotients, with 0 where a denominator is 0."""
    return np.divide(
        numerators, denominators, out=np.zeros(numerators.shape), where=denominators != 0
    )


@dataclass(frozen=True, eq=False)
class WeightedPenalty:
    """The `Penalty` sum(l2_weights * x^2 / 2 + l1_weights * |x|), for lower <= x <= upper.

    The arrays other than `l2_factors` have an entry for each entry of a point, with intercepts.
    """

    l2_weight: float
    l1_weight: float
    penalized_count: int
    l2_factors: Floats
    has_bounds: bool
    l2_weights: Floats
    l1_weights: Floats
    lower: Floats
    upper: Floats

    is_uniform = is_zero = has_groups = False

    @property
    def is_smooth(self) -> bool:
        return not (self.l1_weight or self.has_bounds)

    @property
    def is_pure_l2(self) -> bool:
        return self.is_smooth

    @cached_property
    def is_unpenalized(self) -> Array:
        """A mask of the entries that have neither an L1 nor an L2 term."""
        return (self.l1_weights == 0) & (self.l2_weights == 0)

    @cached_property
    def has_unpenalized_columns(self) -> bool:
        return bool(self.is_unpenalized[: self.penalized_count].any())

    def get_bounds(self, length: int) -> tuple[Floats, Floats]:
        return self.lower[:length], self.upper[:length]

    def _compute_magnitudes(self, x: Floats) -> Floats:
        """Return for each entry the norm of its group, which here is the entry alone."""
        return np.abs(x)

    def _compute_l1_term(self, x: Floats) -> float:
        return float(self.l1_weights[: len(x)] @ np.abs(x))

    def compute_value(self, x: Floats) -> float:
        if self.has_bounds and ((x < self.lower[: len(x)]) | (x > self.upper[: len(x)])).any():
            return math.inf
        l1_term = self.l1_weight and self._compute_l1_term(x)
        return 0.5 * float(x @ self.compute_l2_gradient(x)) + l1_term

    def compute_l2_gradient(self, x: Floats) -> Floats:
        return self.l2_weights[: len(x)] * x

    def compute_nonsmooth_decrease(self, start: Floats, end: Floats) -> float:
        return self.l1_weight and float(
            self.l1_weights[: len(start)] @ (np.abs(start) - np.abs(end))
        )

    def get_l1_weights(self, length: int) -> Floats:
        return self.l1_weights[:length]

    def get_l2_weights(self, length: int) -> Floats:
        return self.l2_weights[:length]

    def find_free_entries(self, length: int) -> Array:
        lower, upper = self.get_bounds(length)
        return np.flatnonzero(self.is_unpenalized[:length] & np.isinf(lower) & np.isinf(upper))

    def find_support(self, x: Floats) -> Array:
        lower, upper = self.get_bounds(len(x))
        is_differentiable = (self._compute_magnitudes(x) > 0) | (self.l1_weights[: len(x)] == 0)
        return is_differentiable & (lower < x) & (x < upper)

    def compute_subgradient(self, x: Floats) -> Floats:
        return self.l1_weights[: len(x)] * np.sign(x)

    def project_point(self, x: Floats) -> Floats:
        return np.clip(x, *self.get_bounds(len(x))) if self.has_bounds else x

    def subtract_step(self, x: Floats, step: Floats) -> Floats:
        if not self.has_bounds:
            return x - step
        lower, upper = self.get_bounds(len(x))
        result = np.where(step >= x - lower, lower, np.where(step <= x - upper, upper, x - step))
        return self.project_point(result)

    def _find_zero_crossings(self, x: Floats, step: Floats) -> Floats:
        """Return the length at which each entry of x - length * step reaches a kink of h."""
        return np.where((self.l1_weights[: len(x)] > 0) & (step * x > 0), x / step, np.inf)

    def iterate_trial_steps(self, x: Floats, step: Floats) -> Iterator[tuple[float, Floats]]:
        lower, upper = self.get_bounds(len(x))
        crossings = self._find_zero_crossings(x, step)
        bound_lengths = np.where(step != 0, (x - np.where(step > 0, lower, upper)) / step, np.inf)
        min_length = min(1.0, crossings.min(), bound_lengths.min())
        for length in min_length ** LENGTH_EXPONENTS[: 1 if min_length == 1 else None]:
            trial_step = np.where(crossings <= length, x, length * step)
            # Rounding must not leave the first entry to reach its bound just short of it.
            trial_step = np.where(bound_lengths == length, 2 * trial_step, trial_step)
            yield length, np.clip(trial_step, x - upper, x - lower)

    def apply_prox(self, coef: Floats, step_sizes: Floats) -> Floats:
        thresholds = self.l1_weights[: len(coef)] * step_sizes
        return self.project_point(soft_threshold_array(coef, thresholds))

    def scale_nonsmooth_term(self, factor: float) -> Self:
        return replace(self, l1_weight=factor * self.l1_weight, l1_weights=factor * self.l1_weights)

    def select_entries(self, indices: Array) -> Self:
        """Return the penalty on the entries at the increasing `indices` of a point."""
        return replace(
            self,
            penalized_count=int(np.searchsorted(indices, self.penalized_count)),
            l2_weights=self.l2_weights[indices],
            l1_weights=self.l1_weights[indices],
            lower=self.lower[indices],
            upper=self.upper[indices],
        )

    def restrict_to_one_output(self, output_count: int) -> Self:
        return self.select_entries(np.arange(0, len(self.lower), output_count))

    def _compute_ratios(self, loss_gradient: Floats, lower: Floats, upper: Floats) -> Floats:
        """Return the dual norms of the parts of -loss_gradient that the limits allow, by entry.

        An entry may decrease where `lower` is negative, and increase where `upper` is positive.
        """
        is_allowed = np.where(loss_gradient > 0, lower < 0, upper > 0)
        return self._compute_magnitudes(divide_or_zero(loss_gradient * is_allowed, self.l1_weights))

    def compute_scores(self, loss_gradient: Floats) -> Floats:
        ratios = self._compute_ratios(loss_gradient, self.lower, self.upper)
        return np.where(self.l1_weights > 0, ratios, np.inf)

    def _compute_penalized_gap(self, w: Floats, loss_gradient: Floats) -> float:
        weights = self.l1_weights, self.l2_weights
        return _sum_entry_gaps(w, loss_gradient, *weights, self.lower, self.upper)

    def compute_fenchel_gap(self, x: Floats, loss_gradient: Floats) -> float:
        count = self.penalized_count
        gap = self._compute_penalized_gap(x[:count], loss_gradient[:count])
        return gap if gap >= 0 else math.inf

    def compute_dual_scales(self, x: Floats, loss_gradient: Floats) -> list[float]:
        """Return 1, and the factors that bound the L1 term's dual norm.

        One covers every direction in which `x` can move, and one the unbounded directions.
        """
        if not self.l1_weight:
            return [1.0]
        limits = [(self.lower - x, self.upper - x)]
        if self.has_bounds:
            limits.append((-1.0 * np.isinf(self.lower), 1.0 * np.isinf(self.upper)))
        norms = [float(self._compute_ratios(loss_gradient, *pair).max()) for pair in limits]
        scales = {1 / max(1.0, norm * FEASIBILITY_FACTOR) for norm in norms}
        return sorted(scales | {1.0} if self.l2_weight else scales, reverse=True)

    def _project_at_kinks(self, subgradient: Floats) -> Floats:
        """Return a subgradient of the L1 term at zero that is near `subgradient`."""
        return np.clip(subgradient, -self.l1_weights, self.l1_weights)

    def project_loss_gradient(self, x: Floats, loss_gradient: Floats) -> Floats:
        l2_gradient = self.compute_l2_gradient(x)
        target = -loss_gradient - l2_gradient
        min_normal = np.where(x == self.lower, -np.inf, 0.0)
        max_normal = np.where(x == self.upper, np.inf, 0.0)
        subgradient = np.where(
            self._compute_magnitudes(x) > 0,
            self.compute_subgradient(x),
            self._project_at_kinks(target - np.clip(target, min_normal, max_normal)),
        )
        return -l2_gradient - subgradient - np.clip(target - subgradient, min_normal, max_normal)
