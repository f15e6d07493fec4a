"""The metrics of a regressor, and of the best constant, accumulated in one pass."""

import math
from typing import Any, Self

import numpy as np

from reshuffle.evaluation.constant_model import create_constant_sketch, has_mean_as_minimizer
from reshuffle.evaluation.residuals import RowSample
from reshuffle.evaluation.results import Evaluation, Metrics
from reshuffle.evaluation.sketch import QuantileSketch
from reshuffle.evaluation.sums import ErrorSums, Moments, sum_errors, sum_losses
from reshuffle.linear.losses import LOG, Loss
from reshuffle.matrix.blocks import ABSENT
from reshuffle.runtime.arrays import Floats

_CANCELLATION_ERROR = 1e-10  # relative


def _compute_moments(y: Floats, weights: Floats) -> Moments:
    sums = sum_errors(ABSENT, y[0], y, weights)  # relative to y[0], constant targets are exact
    mean = y[0] - sums.error / sums.weight
    return Moments(sums.weight, mean, sum_errors(ABSENT, mean, y, weights).squared_error)


def compute_explained_fraction(loss: Loss, predictors: Floats, y: Any, weights: Any) -> float:
    """Return D^2: 1 minus the loss at `predictors` over that at the weighted mean of `y`."""
    y, weights = np.ravel(y), ABSENT if weights is None else weights
    if len(y) != len(predictors) or loss.target_domain.find_violations(y).any():
        raise ValueError(f"y must have {len(predictors):,} values, with {loss.target_domain}.")
    constant = loss.link.compute_linear_predictor(_compute_moments(y, weights).mean or math.nan)
    null_loss = sum_losses(loss, ABSENT, constant, y, weights)[0]
    return 1 - sum_losses(loss, predictors, 0, y, weights)[0] / (null_loss or math.nan)


class RegressionMetrics:
    """The sums for one target. With a `sample_seed`, it also samples rows for plots."""

    def __init__(self, loss: Loss, capacity: int, sample_seed: int | None) -> None:
        self.loss, self.loss_sum, self.error_sums = loss, 0.0, np.zeros(len(ErrorSums._fields))
        self.target_moments = Moments()
        self.violation_count = 0
        self.sample = None if sample_seed is None else RowSample(sample_seed)
        # The targets without their offsets, as the constant model's errors and loss weight them.
        self.absolute_targets = QuantileSketch(capacity)
        self.squared_targets = Moments()
        self.loss_targets: Any = create_constant_sketch(loss, capacity)

    def add_rows(self, predictors: Floats, y: Floats, weights: Floats, offsets: Floats) -> None:
        """`predictors` include the `offsets`."""
        predictions = self.loss.link.compute_mean(predictors)
        self.error_sums += sum_errors(predictions, 0, y, weights)
        self.loss_sum += sum_losses(self.loss, predictors, 0, y, weights)[0]
        if self.loss.target_domain.is_bounded:
            self.violation_count += int(self.loss.target_domain.find_violations(y).sum())
        if self.sample:
            self.sample.add_rows(predictions, y, weights)
        moments = _compute_moments(y, weights)
        self.target_moments = self.target_moments.merge_moments(moments)
        self.loss_targets.add_rows(y, weights, offsets)
        absolute_weights = weights
        if offsets.size and self.loss.link == LOG:
            scales, weights = np.exp(offsets), weights if weights.size else np.ones(len(y))
            y, absolute_weights = y / scales, weights * scales
            moments = _compute_moments(y, absolute_weights * scales)
        elif offsets.size:
            moments = _compute_moments(y := y - offsets, weights)
        self.squared_targets = self.squared_targets.merge_moments(moments)
        self.absolute_targets.add_values(y, absolute_weights)

    def merge_metrics(self, other: Self) -> None:
        self.loss_sum += other.loss_sum
        self.error_sums += other.error_sums
        self.violation_count += other.violation_count
        self.target_moments = self.target_moments.merge_moments(other.target_moments)
        self.squared_targets = self.squared_targets.merge_moments(other.squared_targets)
        self.absolute_targets.merge_sketch(other.absolute_targets)
        self.loss_targets.merge_sketch(other.loss_targets)
        if self.sample and other.sample:
            self.sample.merge_sample(other.sample)

    def _compute_metrics(self, sums: ErrorSums, loss_sum: float) -> Metrics:
        weight, _, total_deviation = self.target_moments
        metrics = {
            "rmse": math.sqrt(sums.squared_error / weight),
            "mae": sums.absolute_error / weight,
            "r2": 1 - sums.squared_error / total_deviation if total_deviation else math.nan,
            "bias": sums.error / weight,
        }
        mean_loss = math.nan if self.violation_count else loss_sum / weight
        metrics |= (
            {"deviance": 2 * mean_loss}
            if has_mean_as_minimizer(self.loss)
            else {self.loss.metric_name: mean_loss}
        )
        return {name: float(value) for name, value in metrics.items()}

    def _compute_baseline(self) -> Metrics:
        constant, loss_sum = self.loss_targets.fit_constant()
        mean = float(self.loss.link.compute_mean(np.array(constant)))
        chunks = self.absolute_targets.list_chunks()
        sums = ErrorSums(*np.sum([sum_errors(ABSENT, mean, *chunk) for chunk in chunks], axis=0))
        weight, target_mean, deviation = self.squared_targets
        sums = sums._replace(squared_error=deviation + weight * (mean - target_mean) ** 2)
        metrics = self._compute_metrics(sums, loss_sum)
        for name, scale in ("r2", 1.0), ("bias", metrics["mae"]):  # these often cancel exactly
            metrics[name] = (
                0.0 if abs(metrics[name]) < _CANCELLATION_ERROR * scale else metrics[name]
            )
        return metrics

    def create_evaluation(self) -> Evaluation:
        metrics = self._compute_metrics(ErrorSums(*self.error_sums), self.loss_sum)
        evaluation = Evaluation(metrics, self._compute_baseline())
        if self.violation_count:
            evaluation.notes.append(
                f"{self.violation_count:,} targets are outside the domain of loss="
                f"{self.loss.name!r} ({self.loss.target_domain}), so the loss is undefined."
            )
        if not self.target_moments.squared_deviation:
            evaluation.notes.append("Every target has the same value, so r2 is undefined.")
        if self.sample:
            evaluation.residuals.append(self.sample.compute_residuals())
        return evaluation
