"""Select the rows of SDCA's extra passes, in proportion to their curvature.

Under a weak penalty, most rows are soon fitted and a few hold the curvature that limits Catalyst's
steps. Passes over those rows are short, and each allows a further extrapolation.

Allen-Zhu, Qu, Richtarik and Yuan (2016), "Even Faster Accelerated Coordinate Descent Using
Non-Uniform Sampling".
"""

from collections.abc import Iterator

import numpy as np

from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.catalyst import get_sdca_duals
from reshuffle.linear.solvers.sdca_kernel import NORM
from reshuffle.runtime.arrays import Array, Floats, RowIndices

_FIRST_EPOCH = 4  # until passes start, they are considered here and at each later power of two
_SATURATION = 5  # a row with the typical curvature over this is in every pass
_FREQUENCY_DECAY = 0.7  # per epoch; a row that was dropped at once could regain curvature unseen
_MAX_PASS_FRACTION = 0.5  # of an epoch's cost; longer passes gain nothing over an epoch
_MAX_PASSES, _MAX_WORK = 12, 3  # in one epoch, and their cost in epochs
_PHASE_INCREMENT = (5**0.5 - 1) / 2  # spreads the rows' turns evenly


class ImportancePasses:
    """Each row of the one block has a frequency, and is due whenever its phase reaches 1."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.max_pass_count = objective, _MAX_PASSES
        self.frequencies: Floats | float = 0.0
        self.phases: Array = np.empty(0)
        self.work = 0.0
        """The cost of all passes so far, in epochs."""

    def iterate_passes(self, epoch_count: int) -> Iterator[RowIndices]:
        """Yield the sorted rows of each pass that follows `epoch_count` epochs."""
        if epoch_count < _FIRST_EPOCH or (not self.phases.size and epoch_count.bit_count() > 1):
            return
        objective, (block,) = self.objective, self.objective.blocks
        sample = objective.sample_curvatures(block._replace(duals=get_sdca_duals(block).copy()))
        scores = sample.curvatures * block.get_row_weights() * block.records[:, NORM]
        if not 0 < (square_sum := scores @ scores) < np.inf:
            return
        frequencies = np.minimum(scores * (_SATURATION * scores.sum() / square_sum), 1.0)
        self.frequencies = np.maximum(frequencies, _FREQUENCY_DECAY * self.frequencies)
        fraction = float(np.mean(self.frequencies)) + objective.width / objective.pass_cost
        if fraction > _MAX_PASS_FRACTION:
            return
        if not self.phases.size:
            self.phases = np.arange(block.size) * _PHASE_INCREMENT % 1
        for _ in range(min(self.max_pass_count, int(_MAX_WORK / fraction))):
            self.phases += self.frequencies
            row_indices = np.flatnonzero(self.phases >= 1).astype(np.uint32)
            self.phases[row_indices] -= 1
            self.work += fraction
            yield row_indices
