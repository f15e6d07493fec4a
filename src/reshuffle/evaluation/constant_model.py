"""The constant linear predictor with the least loss, from sketches of one pass over the rows."""

import math
import sys
from typing import Self

import numpy as np

from reshuffle.evaluation.sketch import QuantileSketch, WeightedValues
from reshuffle.evaluation.sums import ErrorSums, find_minimizer, sum_errors, sum_losses
from reshuffle.linear.losses import LOG, Loss, NegativeBinomial
from reshuffle.matrix.blocks import ABSENT
from reshuffle.runtime.arrays import Floats


def has_mean_as_minimizer(loss: Loss) -> bool:
    """Return whether `loss` is half the deviance of an exponential family."""
    return loss.is_quadratic or loss.link == LOG


class TargetSketch(QuantileSketch):
    """Targets from which the loss of any constant follows.

    Compression replaces targets by their mean. The loss that this removes is recorded: for a
    deviance it is the same at every constant, so the total stays exact.
    """

    def __init__(self, loss: Loss, capacity: int) -> None:
        super().__init__(capacity)
        self.loss, self.removed_loss = loss, 0.0

    def add_rows(self, y: Floats, weights: Floats, offsets: Floats) -> None:
        """Add the targets without their `offsets`. The weights and offsets may be `ABSENT`."""
        if offsets.size and (power := self.loss.variance_power):
            # Scaling y and its mean by s scales the deviance by s^(2 - variance power).
            factors = np.exp((2 - power) * offsets)
            y, weights = y / np.exp(offsets), weights * factors if weights.size else factors
        elif offsets.size:
            y = y - offsets
        self.add_values(y, weights)

    def merge_sketch(self, other: Self) -> None:
        super().merge_sketch(other)
        self.removed_loss += other.removed_loss

    def _sum_losses(self, chunks: list[WeightedValues], constant: float) -> Floats:
        return np.sum([sum_losses(self.loss, ABSENT, constant, *chunk) for chunk in chunks], axis=0)

    def _find_constant(self, chunks: list[WeightedValues]) -> float:
        if has_mean_as_minimizer(self.loss):
            sums = ErrorSums(*np.sum([sum_errors(ABSENT, 0, *chunk) for chunk in chunks], axis=0))
            mean = -sums.error / sums.weight
            return math.log(max(mean, sys.float_info.min)) if self.loss.link == LOG else mean
        lower = min(chunk.values.min() for chunk in chunks)
        upper = max(chunk.values.max() for chunk in chunks)
        return find_minimizer(lambda z: self._sum_losses(chunks, z)[1], lower, upper)

    def _compress_values(self, sorted_values: WeightedValues) -> WeightedValues:
        bins = super()._compress_values(sorted_values)
        constant = self._find_constant([bins])
        before, after = (self._sum_losses([chunk], constant)[0] for chunk in (sorted_values, bins))
        self.removed_loss += before - after
        return bins

    def fit_constant(self) -> tuple[float, float]:
        """Return the linear predictor with the least total loss, and that loss."""
        constant = self._find_constant(chunks := self.list_chunks())
        return constant, self._sum_losses(chunks, constant)[0] + self.removed_loss


class OffsetSketch(QuantileSketch):
    """For the negative binomial loss, which no scaling of y separates from the offsets.

    loss(z, y) is (1 + dispersion * y) * loss(z, 0) - y * z plus a function of y, so the total at
    any constant follows from the weighted offsets and two sums.
    """

    def __init__(self, loss: Loss, capacity: int) -> None:
        super().__init__(capacity)
        self.loss, self.target_sum, self.remaining_loss = loss, 0.0, 0.0

    def add_rows(self, y: Floats, weights: Floats, offsets: Floats) -> None:
        """The weights and offsets may be `ABSENT`."""
        zeros = np.zeros(len(y))
        weights, offsets = (
            weights if weights.size else zeros + 1,
            offsets if offsets.size else zeros,
        )
        zero_weights, weighted_y = weights * (1 + self.loss.dispersion * y), weights * y
        self.add_values(offsets, zero_weights)
        self.target_sum += weighted_y.sum()
        exact_predictors = np.log(y + (y == 0))  # any finite values give the same function of y
        self.remaining_loss += (
            sum_losses(self.loss, exact_predictors, 0, y, weights)[0]
            - sum_losses(self.loss, exact_predictors, 0, zeros, zero_weights)[0]
            + weighted_y @ (exact_predictors - offsets)
        )

    def merge_sketch(self, other: Self) -> None:
        super().merge_sketch(other)
        self.target_sum += other.target_sum
        self.remaining_loss += other.remaining_loss

    def _sum_losses(self, constant: float) -> Floats:
        sums = [
            sum_losses(self.loss, offsets, constant, np.zeros(len(offsets)), weights)
            for offsets, weights in self.list_chunks()
        ]
        linear_sums = self.remaining_loss - constant * self.target_sum, -self.target_sum
        return np.sum([*sums, linear_sums], axis=0)

    def fit_constant(self) -> tuple[float, float]:
        """Return the linear predictor with the least total loss, and that loss."""
        limit = -math.log(sys.float_info.min)
        constant = find_minimizer(lambda z: self._sum_losses(z)[1], -limit, limit)
        return constant, self._sum_losses(constant)[0]


def create_constant_sketch(loss: Loss, capacity: int) -> TargetSketch | OffsetSketch:
    return (OffsetSketch if isinstance(loss, NegativeBinomial) else TargetSketch)(loss, capacity)
