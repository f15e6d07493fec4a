"""The protocol of solvers for linear problems, and the helpers that they share."""

import math
from typing import Protocol

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate, Solver
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.solvers.dual_projection import compute_projected_gap
from reshuffle.linear.solvers.separation import detect_separation
from reshuffle.runtime.arrays import Floats


class LinearSolver(Solver, Protocol):
    """A solver that another solver can wrap or continue from."""

    @property
    def x(self) -> Floats:
        """The current point, with an intercept."""

    def get_duals(self) -> list[Floats]:
        """Return, for each block, the duals that give the smallest gap at the current point."""


def get_effective_gap(estimate: EpochEstimate) -> float:
    """Return the estimated gap, or 0 if the solver requests a convergence check."""
    return 0.0 if estimate.should_check_convergence else estimate.gap


def create_certificate(
    objective: Objective, evaluation: Evaluation, gap: float | None = None
) -> Certificate:
    """Convert `evaluation` to a mean over rows, with an intercept only if one is fitted."""
    problem = objective.problem
    if not math.isfinite(evaluation.objective):  # a step overflowed, and the solver will discard it
        objective = problem.create_objective(objective.thread_pool)
        evaluation, gap = objective.evaluate(objective.compute_null_model()), None
    separation = detect_separation(objective, evaluation.x)
    if separation.is_suspected:  # a gap would bound the distance to an infimum that no x attains
        gap = math.inf if separation.is_unbounded else evaluation.objective
    gap = compute_projected_gap(objective, evaluation) if gap is None else gap
    x = evaluation.x[: problem.dimension].copy()
    if problem.output_count > 1:
        # The loss is invariant to a shift of all classes: centre the entries that allow it.
        free = objective.penalty.find_free_entries(len(x))
        means = x[free].reshape(-1, problem.output_count).mean(axis=1)
        x[free] -= np.repeat(means, problem.output_count)
    certificate = Certificate(x, evaluation.objective / problem.size, gap / problem.size)
    return certificate._replace(is_unbounded=True) if separation.is_unbounded else certificate


def evaluate_with_duals(objective: Objective, x: Floats, duals: list[Floats]) -> Evaluation:
    objective.set_duals(duals)
    return objective.evaluate(x, keep_duals=True)


def certify_with_duals(objective: Objective, x: Floats, duals: list[Floats]) -> Certificate:
    return create_certificate(objective, evaluate_with_duals(objective, x, duals))
