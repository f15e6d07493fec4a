"""Minimise a quadratic model by coordinate descent, where its Hessian is too large to factor.

Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
coordinate descent".
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from reshuffle.linear.path import coordinate_kernel as kernels
from reshuffle.linear.path.coordinate_kernel import Columns, Variables
from reshuffle.linear.path.expansion import add_multinomial_panel, are_independent
from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Array, Floats, allocate_aligned_zeros
from reshuffle.runtime.simd import LANE_COUNT
from reshuffle.runtime.thread_pool import split_range

ENTRY_COST = 3.0
"""Of one entry in a sweep, for all lanes."""
_RATE_SWEEPS = 20  # over which the rate of convergence is measured
_MAX_FORECAST = 8  # times the sweeps so far
_MIN_COMPLEMENT = 1e-6  # of a probability, in float32
_MIN_RELATIVE_VARIANCE = 1e-5  # a column with less, relative to its mean square, is not centred
_MIN_CURVATURE = 1e-30
# The factors by which one solve reduces its gap, before the last Newton step and in it. The second
# is limited by float32.
_REDUCTION, _FINAL_REDUCTION = 0.1, 1e-4
MAX_FREE_COLUMNS = 32
"""Unpenalised columns are held as a dense matrix."""


def _transpose_rows(working_set: WorkingSet) -> Columns:
    """Return the working set's columns, with a last column of ones."""
    (block,) = working_set.blocks
    starts = np.zeros(len(working_set.columns) + 1, np.uint64)
    kernels.count_column_entries(block.rows, block.size, starts[1:])
    starts[-1] = block.size
    np.cumsum(starts, out=starts)
    columns = Columns(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32))
    kernels.fill_columns(block.rows, block.size, starts.copy(), columns)
    columns.rows[starts[-2] :], columns.values[starts[-2] :] = np.arange(block.size), 1.0
    return columns


def _allocate_lanes(*shape: int) -> Array:
    size = int(np.prod(shape)) * LANE_COUNT // 2
    return allocate_aligned_zeros(1, size).view(np.float32).reshape(*shape, LANE_COUNT)


def _invert_weights(weights: Floats) -> Array:
    return np.divide(1.0, weights, out=np.zeros(len(weights)), where=weights > 0).astype(np.float32)


class CoordinateModel:
    """The Hessian at the curvatures that the single block stores. Its solves are inexact."""

    name = "coordinate"

    def __init__(self, working_set: WorkingSet, max_sweeps: float) -> None:
        self.working_set, self.max_sweeps, self.sweep_count = working_set, max_sweeps, 0.0
        (block,), unit, outputs = working_set.blocks, working_set.unit, working_set.outputs
        self.columns = _transpose_rows(working_set)
        self.probabilities = np.ascontiguousarray(block.records.T, np.float32)
        self.row_curvatures = self.probabilities
        if len(self.probabilities) > 1:
            self.complements = np.maximum(1 - block.records.T, _MIN_COMPLEMENT).astype("f4", "C")
            self.row_curvatures = self.probabilities * self.complements
        self.row_curvatures *= block.get_row_weights()
        bounds = outputs.searchsorted(np.arange(len(self.probabilities) + 1))
        self.orders = [np.arange(start, stop) for start, stop in pairwise(bounds)]

        moments = np.empty((2, len(outputs)))
        positions = working_set.positions
        kernels.fill_moments(self.columns, positions, outputs, self.row_curvatures, moments)
        self.column_norms = np.sqrt(moments[1])
        means = moments[0] / moments[0, bounds[1:] - 1][outputs]
        variances = moments[1] - means * moments[0]
        is_centered = variances > _MIN_RELATIVE_VARIANCE * moments[1]
        is_centered &= working_set.data.problem.free_intercept
        self.variables = Variables(
            positions,
            np.where(is_centered, means, 0.0).astype(np.float32),
            (np.where(is_centered, variances, moments[1]) + _MIN_CURVATURE).astype(np.float32),
            _invert_weights(unit.l1),
            _invert_weights(unit.l2),
        )
        self.free = working_set.find_free_variables()
        self.free_hessian = self._compute_free_hessian(self.free)
        count = np.count_nonzero(outputs[self.free] == 0)
        self.is_reliable = bool(np.isfinite(moments).all() and self.column_norms[self.free].all())
        self.is_reliable &= are_independent(self.free_hessian[:count, :count])
        self.sweep_cost = ENTRY_COST * float(np.diff(self.columns.starts)[positions].sum())

    def _create_state(self, points: Floats, gradients: Floats, alphas: Floats) -> Array:
        unit, count = self.working_set.unit, len(points)
        state = _allocate_lanes(points.shape[1], kernels.FIELD_COUNT)
        l1, l2 = np.outer(alphas, unit.l1), np.outer(alphas, unit.l2)
        slopes = gradients + l2 * points
        fields = -points, slopes + l1, slopes - l1, unit.lower - points, unit.upper - points, l2
        for field, values in enumerate(fields, kernels.KINK):
            state[:, field, :count] = values.T
        return state

    @property
    def is_exhausted(self) -> bool:
        return self.sweep_count >= self.max_sweeps

    def _iterate_sweeps(self, state: Array) -> Iterator[Floats]:
        """Update `state` by one sweep over all classes at a time, and yield its statistics."""
        class_count, row_count = self.probabilities.shape
        residuals, statistics = _allocate_lanes(row_count), _allocate_lanes(3)
        if class_count > 1:
            terms, term_sums = _allocate_lanes(class_count, row_count), _allocate_lanes(row_count)
        arguments = state, residuals, statistics, np.zeros(2 * LANE_COUNT, np.float32)
        while True:
            statistics[:] = 0.0
            for k, order in enumerate(self.orders):
                if class_count > 1:
                    kernels.enter_class(self.probabilities[k], terms[k], term_sums, residuals)
                kernels.sweep_variables(
                    self.columns, self.variables, order, self.row_curvatures[k], *arguments
                )
                if class_count > 1:
                    kernels.leave_class(
                        self.probabilities[k], self.complements[k], terms[k], term_sums, residuals
                    )
            yield statistics.astype(float)

    def _apply_steps(self, state: Array, points: Floats) -> Floats:
        """Return `points` plus their steps, exactly on any breakpoint that a step reached."""
        unit = self.working_set.unit
        steps, kinks, lower, upper = (
            state[:, field, : len(points)].T
            for field in (kernels.STEP, kernels.KINK, kernels.LOWER, kernels.UPPER)
        )
        points = np.where(steps == kinks, 0.0, points + steps)
        points = np.where(steps == lower, unit.lower, np.where(steps == upper, unit.upper, points))
        return np.clip(points, unit.lower, unit.upper)

    def _solve_lanes(
        self,
        points: Floats,
        gradients: Floats,
        alphas: Floats,
        allowed_gaps: Floats,
        is_final: Array,
    ) -> tuple[Floats, Floats, Floats, float]:
        """Return the new points, the decreases, the estimated gaps and the number of sweeps."""
        unit, state = self.working_set.unit, self._create_state(points, gradients, alphas)
        has_l1_term, has_l2_term = unit.l1.any(), unit.l2.any()
        # The duals are scaled by the largest violation, which changes the gap in proportion.
        l1_terms = np.abs(points) @ unit.l1 + allowed_gaps / alphas
        decreases = np.zeros(len(points))
        distances: list[float] = []  # after each sweep, the least log(gap / max_gap) so far
        for statistics in self._iterate_sweeps(state):
            decrease, violations, l2_gaps = statistics[:, : len(points)]
            decreases += decrease / 2
            gaps = violations * l1_terms
            if has_l2_term:
                gaps = np.minimum(gaps if has_l1_term else np.inf, l2_gaps / (2 * alphas))
            if not distances:
                reductions = np.where(is_final, _FINAL_REDUCTION, _REDUCTION)
                max_gaps = np.maximum(reductions * gaps, allowed_gaps)
            distances.append(min([np.log((gaps / max_gaps).max()), *distances[-1:]]))
            sweep_count = float(len(distances))
            if not distances[-1] > 0:
                break
            if sweep_count > _RATE_SWEEPS:
                if not (rate := (distances[-1 - _RATE_SWEEPS] - distances[-1]) / _RATE_SWEEPS):
                    break  # rounding dominates, and the next pass must correct it
                # A stall looks like a very low rate at first, hence the limit.
                remaining_count = np.log((gaps / allowed_gaps).max()) / rate
                sweep_count += min(remaining_count, _MAX_FORECAST * sweep_count)
            if self.sweep_count + sweep_count >= self.max_sweeps:
                return points, decreases * np.nan, gaps, sweep_count
        return self._apply_steps(state, points), decreases, gaps, len(distances)

    def take_steps(
        self,
        points: Floats,
        gradients: Floats,
        alphas: Floats,
        allowed_gaps: Floats,
        is_final: Array,
    ) -> tuple[Floats, Floats, Array]:
        """Return approximate minimisers of the models at `points`, their decreases, and which
        are within `allowed_gaps`. The decreases are NaN if `max_sweeps` will not suffice.
        """
        groups = [
            (
                points[start:stop],
                gradients[start:stop],
                alphas[start:stop],
                allowed_gaps[start:stop],
                is_final[start:stop],
            )
            for start, stop in split_range(0, len(points), -(-len(points) // LANE_COUNT))
        ]
        thread_pool = self.working_set.data.thread_pool
        results = thread_pool.starmap(self._solve_lanes, groups, self.sweep_cost * 10 * len(groups))
        *arrays, sweep_counts = zip(*results, strict=True)
        self.sweep_count += max(sweep_counts)
        new_points, decreases, gaps = map(np.concatenate, arrays)
        return np.ascontiguousarray(new_points), decreases, gaps <= allowed_gaps

    def _compute_free_hessian(self, free: Array) -> Floats:
        working_set, columns = self.working_set, self.columns
        (block,) = working_set.blocks
        positions, indices = np.unique(working_set.positions[free], return_inverse=True)
        panel = np.zeros((block.size, len(positions)))
        for index, position in enumerate(positions):
            entries = slice(*columns.starts[position : position + 2])
            panel[columns.rows[entries], index] = columns.values[entries]
        panel *= np.sqrt(np.reshape(block.get_row_weights(), (-1, 1)))
        if len(self.probabilities) == 1:
            return panel.T @ (panel * block.records)
        bounds = working_set.outputs[free].searchsorted(np.arange(len(self.probabilities) + 1))
        hessian = np.zeros((len(free), len(free)))
        add_multinomial_panel(indices, bounds.tolist(), block.records, panel, hessian)
        return hessian

    def cancel_free_gradient(self, points: Floats, steps: Floats) -> None:
        """Extend `steps` so that their duals are orthogonal to the free columns, in float64."""
        if not len(self.free):
            return
        gradients = self.working_set.compute_gradients(points, steps)[1][:, self.free]
        norms = self.column_norms[self.free]
        inverse = np.linalg.pinv(
            self.free_hessian / np.outer(norms, norms), hermitian=True, rtol=1e-11
        )
        changes = (gradients / norms) @ inverse / norms
        unit = self.working_set.unit
        values = np.clip(
            points[:, self.free] - changes, unit.lower[self.free], unit.upper[self.free]
        )
        steps[:, self.free] += values - points[:, self.free]
        points[:, self.free] = values
