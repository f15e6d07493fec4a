"""Proximal Newton steps at several penalties at once, with the Hessian of one anchor point.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
A point that does not converge quickly ends the batch. Its best iterate can anchor the next one.
"""

import numpy as np

from reshuffle.linear.path.coordinate_model import CoordinateModel
from reshuffle.linear.path.duals import LOSS, TOTAL_COUNT, DualOptions
from reshuffle.linear.path.gaps import Gaps, GradientTable, Uncertainty, compute_gaps
from reshuffle.linear.path.gram_model import GramModel
from reshuffle.linear.path.screening import ColumnScreen
from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Array, Floats

MAX_ITERATIONS = 20
_MAX_RATE = 0.5  # of successive decreases; a slower point needs a nearer Hessian
_INITIAL_RATE, _MIN_RATE, _RATE_FACTOR = 0.04, 0.005, 1.3  # predict the next decrease from the last
_GAP_FRACTION = 0.5  # of the allowed gap, for the model's error and for that of its solve
_RETRY_FRACTION = 0.1  # on those fractions, after a failed certificate
_MAX_CERTIFICATES = 3
_STEP_LENGTHS = np.append(0.3 ** np.arange(1, 8), 0.0)[:, np.newaxis]  # one pass tries them all
_OBJECTIVE_ERROR = 1e-11  # relative
_SHRINK_FACTOR = 1 - 1e-4  # about the least by which an inexact solve's duals are scaled
LOOKAHEAD = 0.6  # times the last alpha: the next working set needs these columns' gradients


class Batch:
    """`points` converge in place. The first `count` have not diverged."""

    def __init__(
        self,
        working_set: WorkingSet,
        model: GramModel | CoordinateModel,
        points: Floats,
        alphas: Floats,
        tols: Floats,
    ) -> None:
        self.working_set, self.model = working_set, model
        self.points, self.alphas, self.tols = points, alphas, tols
        self.steps: Floats | None = None
        self.count, self.iteration_count = len(alphas), 0
        self.objectives, self.decreases = np.full((2, self.count), np.inf)
        self.rates = np.full(self.count, _INITIAL_RATE)
        self.is_quadratic = working_set.data.problem.loss.is_quadratic

    def set_origin(self, origin: Floats, loss: float) -> None:
        """Treat the points as steps from `origin`, which they must improve on."""
        self.steps = self.points - origin
        self.objectives = loss + self.working_set.compute_penalties(origin, self.alphas)

    def _take_steps(self, indices: Array, fraction: float) -> Array:
        """Take a step at each of `indices`, and return those that need another."""
        points, alphas = self.points[indices], self.alphas[indices]
        losses, gradients = self.working_set.compute_gradients(points)
        objectives = losses + self.working_set.compute_penalties(points, alphas)
        is_valid = objectives <= self.objectives[indices] * (1 + _OBJECTIVE_ERROR)
        is_valid &= np.isfinite(objectives)
        if (count := self._drop_invalid_points(indices, is_valid)) < len(indices):
            if not self.count and self.steps is not None:
                self._search_line(self.steps[0])
            if not count:
                return indices[:0]
            indices, points, alphas = indices[:count], points[:count], alphas[:count]
            objectives, gradients = objectives[:count], gradients[:count]
        allowed_gaps = fraction * self.tols[indices] * objectives
        previous_decreases = self.decreases[indices]
        if isinstance(self.model, GramModel):
            new_points, decreases = self.model.take_steps(points, gradients, alphas, allowed_gaps)
            is_solved: Array | bool = True
        else:
            is_final = previous_decreases * self.rates[indices] ** 2 <= allowed_gaps
            new_points, decreases, is_solved = self.model.take_steps(
                points, gradients, alphas, allowed_gaps, is_final | self.is_quadratic
            )
        if self.steps is None:
            self.steps = np.zeros_like(self.points)
        self.points[indices], self.steps[indices] = new_points, new_points - points
        self.objectives[indices], self.decreases[indices] = objectives, decreases
        ratios = decreases / previous_decreases
        if self.iteration_count:
            self.rates[indices] = np.fmin(np.maximum(_RATE_FACTOR * ratios, _MIN_RATE), 1.0)
        self.iteration_count += 1
        errors = 0.0 if self.is_quadratic else decreases * self.rates[indices]
        is_pending = ~(is_solved & (errors <= allowed_gaps))
        is_fast = (ratios <= _MAX_RATE) & (self.iteration_count < MAX_ITERATIONS)
        if (count := self._drop_invalid_points(indices, is_fast | ~is_pending)) < len(indices):
            self.points[self.count] = points[count]  # the last whose objective is known
        return indices[:count][is_pending[:count]]

    def _search_line(self, step: Floats) -> None:
        """Shorten the `step` that led to the first point, and increased its objective."""
        points = self.points[0] - (1 - _STEP_LENGTHS) * step
        objectives = self.working_set.compute_gradients(points)[0]
        objectives += self.working_set.compute_penalties(points, self.alphas[:1])
        self.points[0] = points[np.nan_to_num(objectives, nan=np.inf).argmin()]

    def _drop_invalid_points(self, indices: Array, is_valid: Array) -> int:
        """End the batch before the first invalid point, and return its position in `indices`."""
        if is_valid.all():
            return len(indices)
        position = int(is_valid.argmin())
        self.count = int(indices[position])
        return position

    def _certify_by_moments(self, model: GramModel) -> tuple[Gaps, GradientTable] | None:
        """Certify without a pass, unless the residual sums cancel too much."""
        working_set = self.working_set
        losses, gradients = model.quadratic.evaluate_points(self.points)
        loss_errors, errors = model.quadratic.estimate_errors(self.points)
        totals = np.zeros((TOTAL_COUNT, self.count))
        totals[LOSS] = losses
        values = working_set.create_table(gradients)
        table = GradientTable(values, working_set.columns, self.alphas, 1)
        uncertainty = Uncertainty(model.column_norms, errors)
        variables = working_set.positions, working_set.outputs
        gaps = compute_gaps(
            working_set.data.unit, table, *variables, self.points, uncertainty, totals
        )
        is_accurate = loss_errors <= _OBJECTIVE_ERROR * gaps.objectives
        is_certified = is_accurate & (gaps.gaps <= self.tols * gaps.objectives)
        return (gaps, table) if is_certified.all() else None

    def _certify_by_rows(self, screen: ColumnScreen) -> tuple[Gaps, GradientTable]:
        working_set, data, count = self.working_set, self.working_set.data, self.count
        points, alphas = self.points[:count], self.alphas[:count]
        steps = None if self.steps is None else self.steps[:count]
        shrink_factor = 0.0
        if isinstance(self.model, CoordinateModel):
            assert steps is not None
            self.model.cancel_free_gradient(points, steps)
            shrink_factor = _SHRINK_FACTOR
        if steps is None and screen.entry_alphas is not None:  # only then are the duals clipped
            steps = np.zeros_like(points)
        columns, column_map = screen.select_candidates(LOOKAHEAD * alphas[-1], working_set.columns)
        totals, values = working_set.run_pass(
            points,
            steps,
            DualOptions(max_magnitude=screen.max_dual, shrink_factor=shrink_factor),
            working_set.all_column_parts,
            data.matrix_cost + working_set.matrix_cost,
            len(columns) - 1,
            column_map,
        )
        table = GradientTable(values, columns, alphas, data.output_count)
        variables = (
            columns.searchsorted(working_set.columns)[working_set.positions],
            working_set.outputs,
        )
        uncertainty = Uncertainty(self.model.column_norms)
        gaps = compute_gaps(
            data.unit, table, *variables, points, uncertainty, totals, shrink_factor
        )
        return gaps, table

    def solve_points(self, screen: ColumnScreen) -> tuple[int, Gaps, GradientTable] | None:
        """Return how many leading points are certified, with the evidence for the first `count`.

        Return None if even the first diverges.
        """
        indices, fraction = np.arange(self.count), _GAP_FRACTION
        if self.is_quadratic and isinstance(self.model, GramModel):
            indices = indices[:0]
            is_complete = len(self.working_set.columns) == self.working_set.data.width
            if is_complete and (evidence := self._certify_by_moments(self.model)):
                return self.count, *evidence
        for _ in range(_MAX_CERTIFICATES):
            while len(indices):
                indices = self._take_steps(indices, fraction)
            if not self.count:
                return None
            gaps, table = self._certify_by_rows(screen)
            is_certified = gaps.gaps <= self.tols[: self.count] * gaps.objectives
            is_certified &= gaps.objectives < np.inf
            certified_count = int(np.append(is_certified, False).argmin())
            # Further steps help only the points before the first that lacks a variable.
            is_reachable = np.logical_and.accumulate(is_certified | ~gaps.has_violator)
            indices, fraction = (
                np.flatnonzero(is_reachable & ~is_certified),
                fraction * _RETRY_FRACTION,
            )
            if not len(indices):
                break
        return certified_count, gaps, table
