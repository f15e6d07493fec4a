"""Iteratively reweighted least squares (IRLS) for the losses that need smoothing.

Each step minimizes a quadratic upper bound on the objective. That is slower than smoothing, but the
point is its only state, so a short run loses nothing when it ends.

Hunter and Lange (2000), "Quantile regression via an MM algorithm".
"""

from functools import partial

import numpy as np

from reshuffle.linear.losses import Loss
from reshuffle.linear.solvers.newton import Newton
from reshuffle.matrix.blocks import Block, Sample

_MIN_KINK_DISTANCE = 1e-6  # bounds the curvature of a row at its breakpoint


def _compute_majorizing_curvatures(loss: Loss, block: Block) -> Sample:
    residuals = np.abs(block.linear_predictors - block.labels)
    if loss.is_classification:
        return Sample(0.5 / np.maximum(residuals, _MIN_KINK_DISTANCE), block)
    max_dual = max(map(abs, loss.get_dual_bounds(0.0)))
    distances = np.abs(residuals - loss.get_insensitivity())
    min_distance = loss.smoothing * max_dual or _MIN_KINK_DISTANCE * (distances.mean() or 1.0)
    return Sample(max_dual / np.maximum(distances, min_distance), block)


class Irls(Newton):
    def _sample_rows(self) -> list[Sample]:
        objective = self.objective
        return objective.storage.map(
            partial(_compute_majorizing_curvatures, objective.loss), objective.blocks
        )

    def _is_stale(self) -> bool:
        return True
