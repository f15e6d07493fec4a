"""The line through two solutions of a path, which predicts the next ones."""

from typing import NamedTuple

import numpy as np

from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Array, Floats

_MAX_EXTRAPOLATION = 6.0  # times the distance between the two solutions
# A lasso's solution is piecewise linear in alpha, and that of separable classes linear in its log.
_QUADRATIC_EXPONENT, _OTHER_EXPONENT = 1.0, 0.3


class Trajectory(NamedTuple):
    """`point` is certified at `alpha`; `other_point` may lie before or after it."""

    entries: Array
    alpha: float
    point: Floats
    other_alpha: float
    other_point: Floats

    def get_support(self) -> Array:
        is_used = self.point != 0
        if self.other_alpha < self.alpha:
            is_used |= self.other_point != 0
        return self.entries[is_used]

    def read_points(self, entries: Array) -> Floats:
        """Return both points at `entries`."""
        indices = self.entries.searchsorted(entries)
        return np.array([self.point, self.other_point])[:, indices] * (
            self.entries[indices] == entries
        )

    def predict_points(self, working_set: WorkingSet, alphas: Floats) -> Floats:
        """Return a feasible point for each of `alphas`. No penalised entry changes its sign."""
        point, other_point = self.read_points(working_set.entries)
        is_quadratic = working_set.data.problem.loss.is_quadratic
        exponent = _QUADRATIC_EXPONENT if is_quadratic else _OTHER_EXPONENT
        distance = self.other_alpha**exponent - self.alpha**exponent
        distances = np.minimum(alphas, self.alpha) ** exponent - self.alpha**exponent
        # At equal alphas, `other_point` is the later iterate.
        fractions = distances / distance if distance else np.ones(len(alphas))
        fractions = np.clip(fractions, -_MAX_EXTRAPOLATION, _MAX_EXTRAPOLATION)
        points = point + np.outer(fractions, other_point - point)
        latest, unit = other_point if distance <= 0 else point, working_set.unit
        points[(points * latest <= 0) & (unit.l1 > 0)] = 0.0
        return np.clip(points, unit.lower, unit.upper, out=points)
