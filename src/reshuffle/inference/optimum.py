"""Verify that a model is at the optimum of the given rows, and refine it by Newton's method.

A fit stops within `tol` of the optimal objective, which leaves an error of about sqrt(tol) in the
coefficients and in the Hessian. A Hessian is reused for as long as that error contracts quickly.
"""

import math
from functools import partial

import numpy as np

from reshuffle.inference import reasons
from reshuffle.inference.curvatures import GramBuilder
from reshuffle.inference.design import Design
from reshuffle.inference.gram_algebra import express_in_basis, get_rank
from reshuffle.inference.separation import (
    fill_changes,
    remove_saturated_indicators,
    remove_separated_rows,
)
from reshuffle.io.column_names import format_names
from reshuffle.linear.hessians.aliasing import find_aliased_columns
from reshuffle.linear.hessians.partitioned_gram import PartitionedGram
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.linear.losses import LOG
from reshuffle.linear.solvers.separation import MAX_PREDICTOR_CHANGE
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

# Changes of a linear predictor, which bound the relative change of its curvature.
_NEGLIGIBLE_CHANGE = 1e-6  # a standard error changes by at most half of this
_MAX_HESSIAN_DRIFT = 0.05
_MAX_STEPS = 60
_TOLERANCE_FACTOR = 10  # the fit estimated its decrement from an inexact Hessian
_ROUNDING_FACTOR = 1e6  # on the loss that the rounding of the targets alone explains


def _find_max_change(step: Floats, thread_pool: ThreadPool, block: Block) -> float:
    return max(
        thread_pool.parallel_for(
            lambda _, start, stop: fill_changes(block, step, start, stop, np.empty(0)),
            *(block.size, block.estimate_cost()),
        )
    )


class Optimum:
    """After `refine_point`, the rows' state, `loss_sum` and `factor` are those of `x`."""

    factor: SchurFactor

    def __init__(self, builder: GramBuilder, design: Design, tol: float) -> None:
        self.builder, self.objective = builder, builder.objective
        self.design, self.tol, self.x = design, tol, design.x.copy()
        self.is_aliased, self.is_separated = np.zeros((2, len(self.x)), bool)
        self.is_aliased[design.aliased] = True
        self.is_excluded = design.is_fixed | self.is_aliased
        """The entries that `factor` omits: fixed, aliased, or made redundant by separation."""
        self.is_reparametrized = False
        """Whether aliased coefficients of the model were moved to other columns."""
        self._evaluate_point()

    def _evaluate_point(self) -> None:
        evaluation = self.objective.evaluate(self.x)
        self.loss_sum = evaluation.objective
        self.gradient = self.objective.get_loss_gradient(evaluation)

    def _set_hessian(self, hessian: PartitionedGram) -> None:
        self.factor = SchurFactor(hessian, self.is_excluded)

    @property
    def is_singular(self) -> bool:
        return get_rank(self.factor) < int(np.count_nonzero(~self.is_excluded))

    @property
    def is_exact_fit(self) -> bool:
        objective = self.objective
        if objective.loss.link != LOG:
            return self.loss_sum <= _ROUNDING_FACTOR * objective.rounding_floor
        error = objective.loss.compute_rounding_error(np.array([objective.mean_label]))[0]
        return self.loss_sum <= _ROUNDING_FACTOR * objective.problem.size * error

    def _exclude_aliased_columns(self) -> None:
        """Exclude those that the fit did not, as in an array, and move their coefficients."""
        hessian, is_quadratic = self.factor.gram, self.objective.loss.is_quadratic
        gram = hessian if is_quadratic else self.builder.compute_design_gram()
        is_aliased = find_aliased_columns(gram, self.is_excluded)
        self.is_aliased |= is_aliased
        self.is_excluded |= is_aliased
        if (aliased_part := self.x * is_aliased).any():
            self.x += express_in_basis(SchurFactor(gram, self.is_excluded), aliased_part)
            self.x[is_aliased], self.is_reparametrized = 0.0, True
            max_loss_sum = self.loss_sum * (1 + self.tol)
            self._evaluate_point()
            if self.loss_sum > max_loss_sum and not self.is_exact_fit:  # only nearly aliased
                raise reasons.NoStandardErrors(reasons.SINGULAR_HESSIAN)
        self._set_hessian(hessian)

    def _remove_separated_rows(self, step: Floats) -> bool:
        if self.objective.loss.attains_zero:
            return False
        if not (masks := remove_separated_rows(self.builder, step, self.is_excluded)):
            return False
        self.is_excluded |= masks[0]
        self.is_separated |= masks[1]
        self._evaluate_point()
        self._set_hessian(self.builder.compute_hessian())
        return True

    def _check_bounds(self, x: Floats) -> None:
        if names := self.design.list_active_bounds(x):
            raise reasons.NoStandardErrors(reasons.ACTIVE_BOUND.format(names=format_names(names)))

    def _check_decrement(self, step: Floats) -> None:
        decrement = float(self.gradient @ step) / 2
        if decrement <= _TOLERANCE_FACTOR * self.tol * self.loss_sum or self.is_exact_fit:
            return
        self._check_bounds(self.x - step)  # an interior-point method ends just inside a bound
        percentage = 100 * min(decrement / self.loss_sum, 1.0)
        raise reasons.NoStandardErrors(reasons.NOT_OPTIMAL.format(percentage=percentage))

    def _compute_max_change(self, step: Floats) -> float:
        objective = self.objective
        if objective.loss.is_quadratic:  # the Hessian is constant: measure the residuals' change
            return math.sqrt(abs(self.gradient @ step) / (self.loss_sum or 1.0))
        if (bound := objective.bound_predictor_change(step)) <= _NEGLIGIBLE_CHANGE:
            return bound
        task = partial(_find_max_change, step, objective.thread_pool)
        return max(objective.storage.collect(task, objective.blocks))

    def _compute_step(self) -> tuple[Floats, float]:
        """Return the Newton step on the rows that are not separated, and its largest change."""
        while True:
            step = self.factor.solve(self.gradient)
            change = self._compute_max_change(step)
            is_suspect = change > MAX_PREDICTOR_CHANGE or self.is_singular
            if not (is_suspect and self._remove_separated_rows(step)):
                return step, change

    def _take_steps(self, step: Floats, change: float) -> bool:
        """Return whether `factor` is still current at the point that the steps reach."""
        drift = 0.0
        for _ in range(_MAX_STEPS):
            self.x -= step / max(change, 1.0)
            if (drift := drift + change) <= _NEGLIGIBLE_CHANGE:
                return True
            self._evaluate_point()
            if self.objective.loss.is_quadratic:
                return True
            if change * drift <= _NEGLIGIBLE_CHANGE:  # about the next step's change
                return False
            if drift > _MAX_HESSIAN_DRIFT:
                self._set_hessian(self.builder.compute_hessian())
                drift = 0.0
            step, change = self._compute_step()
        raise reasons.NoStandardErrors(reasons.NO_CONVERGENCE)

    def _try_expected_hessian(self) -> bool:
        """Return whether its step shows `x` to be optimal, which saves the observed Hessian."""
        self._set_hessian(self.builder.compute_expected_hessian())
        step = self.factor.solve(self.gradient)
        if self.is_singular or not self._compute_max_change(step) <= _NEGLIGIBLE_CHANGE:
            return False
        self.x -= step
        self._check_bounds(self.x)
        return True

    def refine_point(self, uses_expected_hessian: bool) -> None:
        """Move `x` to the optimum, or raise NoStandardErrors if the model was not close to one."""
        builder = self.builder
        self._check_bounds(self.x)
        if not math.isfinite(self.loss_sum):
            raise reasons.NoStandardErrors(reasons.NOT_OPTIMAL.format(percentage=100))
        separated = self.design.separated
        if separated and remove_saturated_indicators(self.objective, separated):
            self.is_excluded[separated] = self.is_separated[separated] = True
        uses_expected_hessian &= not builder.is_link_canonical
        if uses_expected_hessian and self._try_expected_hessian():
            return
        self._set_hessian(builder.compute_hessian())
        if self.is_singular:
            self._exclude_aliased_columns()
        step, change = self._compute_step()
        self._check_decrement(step)
        is_current = self._take_steps(step, change)
        if not is_current:
            self.x -= self.factor.solve(self.gradient)
        if uses_expected_hessian:
            self._set_hessian(builder.compute_expected_hessian())
        elif not is_current:
            self._set_hessian(builder.compute_hessian())
        self._check_bounds(self.x)
        if self.is_singular:
            raise reasons.NoStandardErrors(reasons.SINGULAR_HESSIAN)
