"""Choose each batch's alphas from how the previous batches converged.

Distances are logarithms of ratios of alphas.
"""

import math

import numpy as np

from reshuffle.runtime.arrays import Floats

_INITIAL_SPAN, _MAX_SPAN = 0.5, 5.0
_INITIAL_JUMP, _MIN_JUMP, _MAX_JUMP = 0.8, 0.01, 3.0
_GROWTH, _DECAY = 1.5, 0.6
_REACH_GROWTH, _REACH_DECAY, _MIN_REACH = 1.2, 0.75, 0.7
_JUMP_SLACK = 0.25  # of a jump: a remainder this short joins the previous jumps
_FAILURES_PER_DECAY = 4


class StepControl:
    def __init__(self) -> None:
        self.span = _INITIAL_SPAN
        """The distance that a batch covers, if it has several alphas."""
        self.jump = _INITIAL_JUMP
        """The longest distance to a batch's first alpha. A longer one gets intermediate alphas."""
        self.was_limited = False
        self.reach = 1.0
        """How far a working set is trusted, relative to the predicted entry of another variable."""
        self.failure_count = 0
        """Of successive batches that certified no point."""

    @property
    def has_failed(self) -> bool:
        return self.jump < _MIN_JUMP

    def find_intermediate_alpha(self, current_alpha: float, next_alpha: float) -> float | None:
        distance = math.log(current_alpha / next_alpha)
        jump_count = math.ceil(distance / self.jump - _JUMP_SLACK)
        return current_alpha * math.exp(-distance / jump_count) if jump_count > 1 else None

    def count_alphas(self, current_alpha: float, alphas: Floats) -> int:
        return max(1, int(np.count_nonzero(alphas >= current_alpha * math.exp(-self.span))))

    def count_reachable(self, known_alpha: float, entry_alpha: float, alphas: Floats) -> int:
        """Count the `alphas` before the `entry_alpha` that gradients at `known_alpha` predict."""
        if entry_alpha < known_alpha:
            entry_alpha = known_alpha * (entry_alpha / known_alpha) ** self.reach
        count = max(1, int(np.count_nonzero(alphas > entry_alpha)))
        self.was_limited = count < len(alphas)
        return count

    def record_prediction(self, has_violator: bool) -> None:
        if has_violator:
            self.reach = max(self.reach * _REACH_DECAY, _MIN_REACH)
        elif self.was_limited:
            self.reach *= _REACH_GROWTH

    def record_failure(self, distance: float) -> None:
        """Record a batch that covered `distance` and certified no point."""
        self.failure_count += 1
        self.span = min(self.span, max(distance, _DECAY * self.span)) * _DECAY
        if not self.failure_count % _FAILURES_PER_DECAY:
            self.jump = min(self.jump, distance) / 2

    def record_success(self, distance: float, step: float, factor: float) -> None:
        """Scale the span by about `factor`, after a batch of `distance` in steps of `step`."""
        if not self.failure_count and factor >= 1:
            self.jump = min(self.jump * _GROWTH, _MAX_JUMP)
        self.failure_count = 0
        factor = min(max(factor, _DECAY), _GROWTH)
        if factor < 1:
            self.span = min(self.span, distance + step) * factor
        else:  # a batch that was cut short says little about a longer span
            self.span = max(self.span, min(self.span * factor, 2 * distance + step, _MAX_SPAN))
