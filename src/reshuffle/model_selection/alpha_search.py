"""Search the default grid for the penalty of least held-out loss, fitting as few as possible.

Weak penalties cost the most, and the strongest ones all give nearly the same model.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from reshuffle.linear.column_moments import compute_unit_moments
from reshuffle.linear.penalties.weighted import divide_or_zero
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.fold_paths import FoldPaths
from reshuffle.model_selection.paths import (
    compute_default_alphas,
    evaluate_null_models,
    has_l1_grid,
)
from reshuffle.models.validation_curve import ValidationCurve
from reshuffle.optimize.solving import open_resources
from reshuffle.runtime.arrays import Floats

# The search ends a decade and this many penalties past the best, at this many times its loss.
_MIN_ALPHAS_PAST_BEST, _MIN_LOSS_RATIO = 3, 1.05
# If an L2 term suppresses no column, one increase by this factor ends it, as do two of any size.
_MIN_L2_LOSS_RATIO = 1.002
_MIN_DECLINE = 1e-3  # relative decrease of the held-out loss in a decade that extends the grid
_FLAT_CHANGE = 1e-4  # relative; a decade of negligible L2 terms with less ends the search
_MAX_EXTRA_DECADES = 30
_ZERO_LOSS = 1e-12  # relative to the loss at the first penalty; far less is rounding error
_NEGLIGIBLE_PENALTY = 1e-3  # relative to the penalty that suppresses a column
_SUPPRESSING_PENALTY = 1e-2  # likewise; past the minimum, a weaker L2 term only adds variance
_MIN_INITIAL_DECREASE = 0.01  # of the null model's objective, at the first L2 penalty worth fitting
_START_FRACTION = 0.01  # of that penalty: the search starts here, and goes up only if it must


def _is_declining(mean_losses: Floats, alphas_per_decade: int) -> bool:
    """Return whether the last of `mean_losses` is the lowest, and clearly below a decade before."""
    last_loss = mean_losses[-1]
    is_lower = last_loss < (1 - _MIN_DECLINE) * mean_losses[-1 - alphas_per_decade]
    return bool(is_lower and _ZERO_LOSS * mean_losses[0] < last_loss == mean_losses.min())


def _compute_constant_alpha(problem: Linear) -> float:
    """Return an L2 weight above which the model provably improves little on the null model."""
    decrease = objective_sum = 0.0
    with open_resources(1) as thread_pool:
        for evaluation, gradient in evaluate_null_models(problem, 0.0, thread_pool):
            l2_weights = evaluation.penalty.get_l2_weights(len(gradient))
            decrease += divide_or_zero(gradient**2, l2_weights).sum() / 2
            objective_sum += evaluation.objective
    return decrease / (_MIN_INITIAL_DECREASE * objective_sum) if objective_sum > 0 else math.inf


class AlphaSearch:
    def __init__(self, problem: Linear, paths: FoldPaths) -> None:
        self.problem, self.paths, self.is_l2 = problem, paths, not has_l1_grid(problem)
        alphas = compute_default_alphas(problem)
        self.max_alpha, ratio = alphas[0], alphas[1] / alphas[0]
        self.decade_size = max(1, round(-1 / math.log10(ratio)))
        self.decade_ratios = ratio ** np.arange(1, self.decade_size + 1)
        if self.is_l2:
            # A training split can have a gradient where the whole problem has none.
            constant_alpha = max(_compute_constant_alpha(problem), self.suppressing_alpha)
            self.constant_alpha = min(constant_alpha, self.max_alpha)
            skipped_count = np.count_nonzero(alphas > _START_FRACTION * self.constant_alpha) - 1
            alphas = alphas[np.clip(skipped_count, 0, len(alphas) - self.decade_size - 1) :]
        self.alphas = alphas

    @cached_property
    def suppressing_alpha(self) -> float:
        """The penalty that suppresses the column whose nonzero entries are the smallest."""
        problem = self.problem
        with open_resources(1) as thread_pool:
            plain_problem = problem.copy_with(output_count=1, column_settings=None)
            objective = plain_problem.create_objective(thread_pool)
            rows: Any = objective.blocks[0].rows
            squares = (
                rows.compute_mean_squares()
                if problem.storage.is_on_device
                else compute_unit_moments(objective).mean_square[:-1]
            )
            curvature = objective.typical_curvature
        if settings := problem.column_settings:
            factors = settings.l2_factors if self.is_l2 else settings.l1_factors**2
            squares = squares[factors > 0] / factors[factors > 0]
        if not squares.any():
            return self.max_alpha
        min_square = squares[squares > 0].min()
        if self.is_l2:
            return curvature * min_square
        return self.max_alpha * math.sqrt(min_square / squares.max())

    def _is_past_minimum(self, mean_losses: Floats) -> bool:
        count_past_best = len(mean_losses) - 1 - mean_losses.argmin()
        loss, min_loss = mean_losses[-1], mean_losses.min()
        if count_past_best >= max(_MIN_ALPHAS_PAST_BEST, self.decade_size) and (
            loss > _MIN_LOSS_RATIO * min_loss
        ):
            return True
        has_increased = count_past_best >= 2 or loss > _MIN_L2_LOSS_RATIO * min_loss
        alpha = self.alphas[len(mean_losses) - 1]
        if not (self.is_l2 and alpha < _SUPPRESSING_PENALTY * self.suppressing_alpha):
            return False
        is_flat = np.ptp(mean_losses[-1 - self.decade_size :]) < _FLAT_CHANGE * loss
        is_negligible = alpha < _NEGLIGIBLE_PENALTY * self.suppressing_alpha
        return bool(has_increased or (is_flat and is_negligible))

    def _fit_weaker_alphas(self) -> Floats:
        decade_size = self.decade_size
        max_count = len(self.alphas) + _MAX_EXTRA_DECADES * decade_size
        losses = self.paths.fit_alphas(self.alphas[: decade_size + 1].tolist()).losses
        while not self._is_past_minimum(losses.mean(axis=1)):
            if len(losses) == len(self.alphas):
                # The loss can also be flat until the penalty is weak enough for a small column.
                if len(losses) >= max_count or not (
                    _is_declining(losses.mean(axis=1), decade_size)
                    or self.alphas[-1] > _NEGLIGIBLE_PENALTY * self.suppressing_alpha
                ):
                    break
                self.alphas = np.append(self.alphas, self.alphas[-1] * self.decade_ratios)
            count = decade_size
            if (
                self.is_l2
                and self.alphas[len(losses)] < _SUPPRESSING_PENALTY * self.suppressing_alpha
            ):
                count = 1  # each may be the last
            next_alphas = self.alphas[len(losses) :][:count]
            losses = np.vstack([losses, self.paths.fit_alphas(next_alphas.tolist()).losses])
        return losses

    def _needs_stronger_alphas(self, curve: ValidationCurve) -> bool:
        """Return whether either rule may prefer an L2 term above those of `curve`."""
        if curve.alphas[0] < self.constant_alpha:
            return curve.alpha_1se == curve.alphas[0]
        # An L2 term never gives the constant model, so a stronger one may be better still.
        return _is_declining(curve.mean_losses[::-1], self.decade_size)

    def find_minimum(self) -> tuple[Floats, Floats]:
        """Return penalties that bracket the minimum, and their losses in each fold."""
        losses = self._fit_weaker_alphas()
        alphas = self.alphas[: len(losses)]
        for _ in range(_MAX_EXTRA_DECADES * self.is_l2):
            if not self._needs_stronger_alphas(ValidationCurve(alphas, losses, "min")):
                break
            decade = alphas[0] / self.decade_ratios[::-1]
            alphas = np.append(decade, alphas)
            losses = np.vstack([self.paths.fit_alphas(decade.tolist()).losses, losses])
        return alphas, losses
