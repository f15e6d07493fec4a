"""Follow a regularisation path by predictor-corrector continuation, a batch of penalties at a time.

Park and Hastie (2007), "L1-regularization path algorithm for generalized linear models".

Each batch selects a working set, converges on it, and certifies all its points against every column
in one pass.
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.linear.path import costs
from reshuffle.linear.path.batch import LOOKAHEAD, Batch
from reshuffle.linear.path.coordinate_model import CoordinateModel
from reshuffle.linear.path.duals import LOSS, DualOptions
from reshuffle.linear.path.expansion import Expansion, expand_losses
from reshuffle.linear.path.gaps import GradientTable
from reshuffle.linear.path.gram_model import GramModel
from reshuffle.linear.path.model_choice import ModelChoice, create_gram_batch
from reshuffle.linear.path.screening import ColumnScreen, select_entries
from reshuffle.linear.path.step_control import StepControl
from reshuffle.linear.path.trajectory import Trajectory
from reshuffle.linear.path.working_set import PathData, WorkingSet
from reshuffle.linear.problem import Linear
from reshuffle.runtime.arrays import Floats, retain_freed_memory
from reshuffle.runtime.simd import LANE_COUNT

_INTERMEDIATE_TOL = 1e-3  # of a point that only shortens the step to the next alpha
_START_DECREASE = 0.02  # of the loss, at the alpha where a pure L2 path begins
_MIN_LANES = 5  # a SIMD vector with fewer points is left for the next batch
_SLOPE_POINT_COUNT = 2


class Segment(NamedTuple):
    """The certified solutions at successive alphas. Objectives and gaps are sums over rows."""

    working_set: WorkingSet
    points: Floats
    objectives: Floats
    gaps: Floats
    method: str


def is_supported(problem: Linear) -> bool:
    """Return whether the loss is smooth and the penalty is separable, on the host."""
    if problem.storage.is_on_device:
        return False
    settings = problem.column_settings
    return problem.loss.is_smooth and (settings is None or settings.groups is None)


class PathSolver:
    """Start at the padded point `start`, which should be about optimal under some penalty.

    For squared loss, `moments` may be an expansion of all entries.
    """

    def __init__(
        self, data: PathData, start: Floats, tol: float, moments: Expansion | None = None
    ) -> None:
        self.data, self.tol = data, tol
        if data.storage.is_in_memory:
            retain_freed_memory()
        self.control, self.model_choice = StepControl(), ModelChoice()
        self.has_violator = False
        """Whether the last batch failed at its first alpha for lack of a variable."""
        self.needs_refresh = False
        """Whether the next batch continues Newton's method at the first alpha of the last."""
        self.has_failed, self.method, self.loss = False, GramModel.name, math.inf
        self.required_entries = data.list_entries(data.required_columns)
        self.complete_set: WorkingSet | None = None
        if moments or costs.should_use_all_entries(data):
            self.complete_set = WorkingSet(data, np.arange(data.width * data.output_count))
        self.screen = ColumnScreen(data, float(start[-1]), is_enabled=not self.complete_set)
        columns, outputs = np.divmod(np.flatnonzero(start), data.output_count)
        entries = np.union1d(self.required_entries, outputs * data.width + columns)
        working_set = self.complete_set or WorkingSet(data, entries)
        outputs, columns = np.divmod(working_set.entries, data.width)
        point = start[columns * data.output_count + outputs]
        self.exact_model: GramModel | None = None
        """The model of a quadratic loss on all entries, which serves every batch."""
        self.start_alpha = math.inf
        if (
            self.complete_set
            and data.problem.loss.is_quadratic
            and costs.can_factor(data, data.width)
        ):
            self.exact_model = GramModel(working_set, moments or expand_losses(working_set, point))
        if not self.exact_model:
            has_subsets = len(data.required_columns) < data.width and bool(data.problem.l1_ratio)
            fits_memory = costs.compute_max_point_count(data, data.width) > 0
            self.has_failed = not (fits_memory and (self.complete_set or has_subsets))
            if not self.has_failed:
                self._evaluate_start(working_set, point)
        self.trajectory = Trajectory(
            working_set.entries, self.start_alpha, point, self.start_alpha, point
        )

    def _evaluate_start(self, working_set: WorkingSet, point: Floats) -> None:
        """Set `start_alpha`, where the path leaves `point`, and the gradient `table` there."""
        data, unit = self.data, self.data.unit
        parts = working_set.all_column_parts
        totals, values = working_set.run_pass(
            point[np.newaxis], None, DualOptions(), parts, data.matrix_cost, data.width - 1
        )
        gradients = values[:, : data.output_count]
        magnitudes = np.maximum(
            gradients.max(axis=1) * (unit.lower < 0), -gradients.min(axis=1) * (unit.upper > 0)
        )
        alpha = math.inf
        if data.problem.l1_ratio:
            alpha = np.max(magnitudes / unit.l1, where=unit.l1 > 0, initial=0.0)
        if data.problem.l1_ratio < 1:
            decrease = np.sum(magnitudes**2 / unit.l2, where=unit.l2 > 0)
            alpha = min(alpha, decrease / (_START_DECREASE * totals[LOSS, 0]))
        self.start_alpha, self.first_open, self.loss = float(alpha), 1, totals[LOSS, 0]
        self.has_failed = not 0 < alpha < math.inf
        self.table = GradientTable(
            values, np.arange(data.width), np.array([alpha]), data.output_count
        )

    def _select_alphas(self, alphas: Floats) -> tuple[Floats, bool]:
        """Return the next batch's alphas, and whether they are the caller's."""
        data, current_alpha = self.data, self.trajectory.alpha
        if self.exact_model:
            return alphas[: costs.compute_max_point_count(data, data.width) or 1], True
        if alpha := self.control.find_intermediate_alpha(current_alpha, alphas[0]):
            return np.array([alpha]), False
        count = 1 if self.needs_refresh else self.control.count_alphas(current_alpha, alphas)
        if (
            self.model_choice.expects_coordinates and data.problem.loss.is_quadratic
        ):  # the lanes cost nothing
            count = min(max(count, costs.count_lanes(data)), len(alphas))
        candidate_count = self.screen.count_candidates(LOOKAHEAD * alphas[count - 1])
        count = min(count, costs.compute_max_point_count(data, candidate_count))
        return alphas[:count], True

    def _select_working_set(self, alphas: Floats) -> tuple[WorkingSet, Floats]:
        """Return the working set, and those of `alphas` for which it is likely to suffice."""
        if self.complete_set:
            return self.complete_set, alphas
        data = self.data
        kept = self.trajectory.entries if self.has_violator else self.trajectory.get_support()
        kept = np.union1d(kept, self.required_entries)
        max_count = costs.choose_new_entry_count(
            data, len(kept), self.model_choice.expects_coordinates
        )
        entries, next_alpha = select_entries(
            data, self.table, self.first_open, alphas[-1], kept, max_count
        )
        if 4 * len(entries) > 3 * data.width * data.output_count:  # not worth a copy
            return WorkingSet(data, np.arange(data.width * data.output_count)), alphas
        count = self.control.count_reachable(self.table.alphas[-1], next_alpha, alphas)
        return WorkingSet(data, entries), alphas[:count]

    def _advance_trajectory(self, batch: Batch, certified_count: int) -> None:
        """Move the trajectory to the last certified point."""
        entries, trajectory = batch.working_set.entries, self.trajectory
        alphas = [trajectory.other_alpha, trajectory.alpha, *batch.alphas.tolist()]
        index = certified_count + 1
        other_index = max(index - _SLOPE_POINT_COUNT, 1)
        if batch.count > certified_count or not certified_count:
            other_index = max(batch.count, 1) + 1
        old_points = trajectory.read_points(entries)[::-1]
        point, other_point = (
            old_points[k] if k < 2 else batch.points[k - 2] for k in (index, other_index)
        )
        alpha, other_alpha = (min(alphas[k], self.start_alpha) for k in (index, other_index))
        self.trajectory = Trajectory(entries, alpha, point, other_alpha, other_point)

    def _adapt_steps(self, batch: Batch, certified_count: int, distance: float) -> None:
        if not certified_count:
            self.control.record_failure(distance)
            return
        factor = costs.choose_iteration_count(batch.working_set, batch.model, batch.count) / max(
            batch.iteration_count, 1
        )
        if certified_count < len(batch.alphas):
            factor = min(factor, 1.0, 2 * certified_count / len(batch.alphas))
        if batch.count < len(batch.alphas):
            factor = min(factor, (certified_count + 1) / len(batch.alphas))
        self.control.record_success(distance, distance / len(batch.alphas), factor)

    def _run_batch(self, batch: Batch, alpha_count: int) -> Segment | None:
        """Solve `batch`, update the state of the path, and return the certified points."""
        distance = max(math.log(self.trajectory.alpha / batch.alphas[-1]), 0.0)
        evidence, count, has_violator = batch.solve_points(self.screen), 0, False
        if evidence:
            count, gaps, self.table = evidence
            self.first_open, has_violator = count, gaps.has_violator[0]
            self.control.record_prediction(bool(gaps.has_violator.any()))
        self._advance_trajectory(batch, count)
        self.has_violator, self.needs_refresh = has_violator, not (count or has_violator)
        if isinstance(batch.model, CoordinateModel) and self.needs_refresh and batch.is_quadratic:
            batch.model.sweep_count = max(batch.model.sweep_count, batch.model.max_sweeps)
        if not self.exact_model:
            self.model_choice.record_batch(batch, count, alpha_count - count)
        if isinstance(batch.model, CoordinateModel) and batch.model.is_exhausted:
            self.needs_refresh = False
        if self.needs_refresh and evidence and self.screen.raise_max_dual():
            self.needs_refresh = False
            return None
        self._adapt_steps(batch, count, distance)
        # A new anchor does not change the Hessian of a quadratic loss.
        self.has_failed = self.control.has_failed or (self.needs_refresh and batch.is_quadratic)
        if not count:
            return None
        points, objectives = batch.points[:count], gaps.objectives[:count]
        self.loss = objectives[-1] - batch.working_set.compute_penalties(
            points[-1], batch.alphas[count - 1]
        )
        return Segment(batch.working_set, points, objectives, gaps.gaps[:count], batch.model.name)

    def solve_batch(self, alphas: Floats) -> Segment | None:
        """Advance towards the decreasing, positive `alphas`. Return any leading ones' solutions.

        `has_failed` is set at a point that needs the general solvers.
        """
        total_count = 0 if self.exact_model else len(alphas)
        alphas, is_requested = self._select_alphas(alphas)
        working_set, alphas = self._select_working_set(alphas)
        remainder = len(alphas) % LANE_COUNT
        if len(alphas) > LANE_COUNT and 0 < remainder < _MIN_LANES and len(alphas) < total_count:
            alphas = alphas[:-remainder]
        tols = np.full(len(alphas), self.tol if is_requested else _INTERMEDIATE_TOL)
        if self.exact_model:
            batch = create_gram_batch(working_set, self.exact_model, self.trajectory, alphas, tols)
        else:
            arguments = self.trajectory, alphas, tols, self.control.failure_count
            batch = self.model_choice.create_batch(working_set, *arguments)
        if not batch:
            self.has_failed = True
            return None
        self.method = batch.model.name
        segment = self._run_batch(batch, total_count)
        return segment if is_requested else None

    def estimate_objective(self, alpha: float) -> float:
        """Return the summed objective at `alpha` of the last certified point."""
        entries, point, unit = self.trajectory.entries, self.trajectory.point, self.data.unit
        columns = entries % self.data.width
        penalty = np.abs(point) @ unit.l1[columns] + (point * point) @ unit.l2[columns] / 2
        return float(self.loss + alpha * penalty)
