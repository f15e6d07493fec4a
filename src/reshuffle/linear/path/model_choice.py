"""Choose between the Gram matrix and coordinate descent for each batch, and create the batch."""

import math

import numpy as np

from reshuffle.linear.path import costs
from reshuffle.linear.path.batch import Batch
from reshuffle.linear.path.coordinate_model import CoordinateModel
from reshuffle.linear.path.expansion import expand_losses
from reshuffle.linear.path.gram_model import GramModel
from reshuffle.linear.path.trajectory import Trajectory
from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Floats

_INITIAL_SWEEP_COUNT, _MAX_SWEEP_COUNT = 60.0, 5000.0
_COST_GROWTH = 10  # of the Gram matrix, over the alphas of one batch of coordinate descent


def create_gram_batch(
    working_set: WorkingSet, model: GramModel, trajectory: Trajectory, alphas: Floats, tols: Floats
) -> Batch | None:
    """Return a batch that starts at the model's own path, or None if the model is unreliable."""
    if not model.is_reliable:
        return None
    start = trajectory.read_points(working_set.entries)[0]
    batch = Batch(working_set, model, model.follow_path(start, alphas, tols), alphas, tols)
    if not batch.is_quadratic:
        batch.set_origin(model.quadratic.expansion.anchor, model.quadratic.expansion.loss)
    return batch


class ModelChoice:
    """How many sweeps coordinate descent needs is unknown in advance, so this learns it."""

    def __init__(self) -> None:
        self.sweep_count, self.gram_cost_per_alpha = _INITIAL_SWEEP_COUNT, math.inf
        self.expects_coordinates = False
        """Whether the next working set and alphas should suit coordinate descent."""

    def _estimate_sweep_count(self, working_set: WorkingSet, point: Floats) -> float:
        data = working_set.data
        row_count = data.problem.size * data.output_count
        factor = costs.estimate_sweep_factor(int(np.count_nonzero(point)), row_count)
        return max(self.sweep_count, _INITIAL_SWEEP_COUNT * factor)

    def create_batch(
        self,
        working_set: WorkingSet,
        trajectory: Trajectory,
        alphas: Floats,
        tols: Floats,
        failure_count: int,
    ) -> Batch | None:
        """Return a batch with the cheaper model, or None if the general solvers should continue."""
        gram_cost = costs.estimate_gram_cost(working_set, len(alphas))
        sweep_cost = costs.estimate_sweep_cost(working_set, len(alphas))
        sweep_count = self._estimate_sweep_count(working_set, trajectory.point)
        coordinate_cost = sweep_count * sweep_cost
        if self.sweep_count >= _MAX_SWEEP_COUNT:
            coordinate_cost = math.inf
        budget = costs.compute_budget_per_alpha(working_set) * len(alphas) / (1 + failure_count)
        if not min(gram_cost, coordinate_cost) < budget:
            return None
        center_alpha = math.sqrt(min(alphas[0], trajectory.alpha) * alphas[-1])
        if gram_cost <= coordinate_cost:
            (anchor,) = trajectory.predict_points(working_set, np.array([center_alpha]))
            model = GramModel(working_set, expand_losses(working_set, anchor))
            return create_gram_batch(working_set, model, trajectory, alphas, tols)

        points = trajectory.predict_points(working_set, np.append(alphas, center_alpha))
        working_set.compute_gradients(points[-1:], is_anchor=True)
        # Shorter batches on a smaller Gram matrix are an alternative too.
        max_cost = min(gram_cost, budget, _COST_GROWTH * self.gram_cost_per_alpha * len(alphas))
        max_sweeps = min(max(max_cost / sweep_cost, 2 * sweep_count), _MAX_SWEEP_COUNT)
        coordinates = CoordinateModel(working_set, max_sweeps)
        if not coordinates.is_reliable:
            return None
        return Batch(working_set, coordinates, points[:-1], alphas, tols)

    def record_batch(self, batch: Batch, certified_count: int, remaining_count: int) -> None:
        if isinstance(batch.model, CoordinateModel):
            self.sweep_count, self.gram_cost_per_alpha = batch.model.sweep_count, math.inf
            self.expects_coordinates = not batch.model.is_exhausted
        elif batch.is_quadratic:  # its batches can be as long as the lanes allow
            working_set = batch.working_set
            lane_count = max(1, min(costs.count_lanes(working_set.data), remaining_count))
            sweep_count = self._estimate_sweep_count(working_set, batch.points[-1])
            gram_cost = costs.estimate_gram_cost(working_set, len(batch.alphas))
            self.gram_cost_per_alpha = costs.estimate_cost_per_alpha(
                working_set, max(certified_count, 1), gram_cost
            )
            sweep_cost = 2 * sweep_count * costs.estimate_sweep_cost(working_set, lane_count)
            coordinate_cost = costs.estimate_cost_per_alpha(working_set, lane_count, sweep_cost)
            self.expects_coordinates = coordinate_cost < self.gram_cost_per_alpha
        else:
            self.expects_coordinates = False
