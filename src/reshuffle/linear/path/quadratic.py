"""Evaluate an `Expansion`. Its Hessian is of centred columns, so the intercepts are shifted."""

import math

import numpy as np

from reshuffle.linear.path.expansion import Expansion
from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Array, Floats

_MOMENT_ERROR = 4 * math.ulp(1.0)  # relative to the product of two columns' norms


class CenteredQuadratic:
    def __init__(self, working_set: WorkingSet, expansion: Expansion) -> None:
        self.expansion, size = expansion, len(expansion.anchor)
        output_count = working_set.data.output_count
        self.intercepts: Array | slice = slice(size - 1, size)
        if output_count > 1:
            self.intercepts = np.flatnonzero(working_set.positions == len(working_set.columns) - 1)
        self.centers = np.zeros((output_count, size))
        """For each output and variable."""
        if expansion.centers.size:
            self.centers[working_set.outputs, np.arange(size)] = expansion.centers

    def shift_intercepts(self, points: Floats, sign: float) -> Floats:
        """Convert `points` in place to centred columns, or back with a `sign` of -1."""
        if self.expansion.centers.size:
            points[:, self.intercepts] += sign * (points @ self.centers.T)
        return points

    def center_gradients(self, gradients: Floats) -> Floats:
        return gradients - gradients[:, self.intercepts] @ self.centers

    def _compute_displacements(self, points: Floats) -> Floats:
        return self.shift_intercepts(points - self.expansion.anchor, 1)

    def evaluate_points(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the values at `points`, and the gradients for the centred columns."""
        displacements = self._compute_displacements(points)
        anchor_gradient = self.center_gradients(self.expansion.gradient[np.newaxis])
        gradients = displacements @ self.expansion.hessian + anchor_gradient
        changes = np.vecdot(displacements, gradients + anchor_gradient) / 2
        return self.expansion.loss + changes, gradients

    def estimate_errors(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the rounding errors of `evaluate_points` for squared loss."""
        squares = np.square(self._compute_displacements(points))
        norms = np.sqrt(self.expansion.hessian.diagonal())
        raw_norms = norms + np.abs(self.centers[0]) * norms[-1]
        residual_norm = math.sqrt(2 * self.expansion.loss)
        magnitudes = np.sqrt(squares @ norms**2) + residual_norm
        loss_errors = magnitudes**2 + residual_norm * np.sqrt(squares @ raw_norms**2)
        gradient_errors = np.outer(magnitudes, norms) + residual_norm * raw_norms
        return _MOMENT_ERROR * loss_errors, _MOMENT_ERROR * gradient_errors
