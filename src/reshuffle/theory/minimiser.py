"""Find a minimiser whose gradient is accurate enough for the constants that depend on it."""

import math

import numpy as np

from reshuffle.engine import driver
from reshuffle.engine.solver import Certificate
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.finite_sum.convergence_monitor import ConvergenceMonitor
from reshuffle.finite_sum.lbfgs import Lbfgs, evaluate_with_sketch
from reshuffle.finite_sum.quadratic import Quadratic
from reshuffle.finite_sum.terms import SumEvaluation, SumObjective
from reshuffle.linear.solver_creation import create_linear_solver
from reshuffle.linear.sum_objective import LinearSumObjective
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats

# Tolerances on the relative gap or the residual; see `ConvergenceMonitor`.
_TARGET_TOL, _ACCEPTED_TOL = 1e-13, 1e-7
_MAX_LINEAR_EPOCHS, _MAX_LBFGS_STEPS = 1000, 2000
# The refinement of a linear solver's point takes this many steps, plus those that fit this cost.
_MIN_REFINEMENT_STEPS, _REFINEMENT_COST = 10, 1e9


class _GradientLbfgs(Lbfgs):
    """Stop on the gradient, which stays accurate long after the objective has stopped falling."""

    certificate: Certificate
    """The latest one, which can cost several passes."""

    def compute_certificate(self) -> Certificate:
        evaluation = self.evaluation._replace(gap=math.inf)
        self.certificate = self.monitor.compute_certificate(self.x, evaluation, self.relative_step)
        return self.certificate


class _LocalLbfgs(Lbfgs):
    """Refine a certified optimum, near which the first sketch stays valid."""

    def _evaluate_point(self, x: Floats) -> SumEvaluation:
        sketch, sketch_norms = self.evaluation.sketch, self.evaluation.sketch_norms
        return self.monitor.objective.evaluate(x)._replace(sketch=sketch, sketch_norms=sketch_norms)

    def compute_certificate(self) -> Certificate:
        evaluation = self.evaluation
        assert evaluation.sketch_norms is not None
        # The duality gap already covers collinear variables, so their scales suffice here.
        norms = self.monitor.compute_gradient_norms(self.x, evaluation.sketch_norms)
        residual = abs(evaluation.gradient / np.where(norms > 0, norms, 1.0)).max()
        return Certificate(self.x, evaluation.objective, math.inf, float(residual))


def _solve_linear(finite_sum: LinearSumObjective) -> tuple[Floats, bool]:
    """Return the point of method="auto", and whether its duality gap certifies it."""
    solver, absolute_tolerance = create_linear_solver(
        finite_sum.problem, finite_sum.objective.thread_pool, "auto", Order(), None, _TARGET_TOL
    )
    stopping = StoppingCriterion(_MAX_LINEAR_EPOCHS, _TARGET_TOL, absolute_tolerance, True)
    result = driver.run_solver(driver.RunState(solver), stopping)
    return finite_sum.problem.pad_point(result.x), result.converged


def find_minimiser(finite_sum: SumObjective, start: Floats) -> Floats | None:
    """Return a padded minimiser, or None if none is found or none may exist."""
    if isinstance(finite_sum, Quadratic):
        return finite_sum.pad_point(finite_sum.find_nearest_minimiser(start[:-1]))
    x, max_steps, is_certified = start, _MAX_LBFGS_STEPS, False
    if isinstance(finite_sum, LinearSumObjective):
        if finite_sum.alpha:
            x, is_certified = _solve_linear(finite_sum)
            extra_steps = int(_REFINEMENT_COST / finite_sum.objective.single_output_cost)
            max_steps = min(max_steps, _MIN_REFINEMENT_STEPS + extra_steps)
        elif not finite_sum.problem.loss.is_quadratic:
            return None  # separable classes have no minimiser, but arbitrarily small gradients
    arguments = ConvergenceMonitor(finite_sum, start), x, evaluate_with_sketch(finite_sum, x), 1.0
    solver: _LocalLbfgs | _GradientLbfgs
    solver = _LocalLbfgs(*arguments) if is_certified else _GradientLbfgs(*arguments)
    stopping = StoppingCriterion(max_steps, _TARGET_TOL, 0.0, True)
    driver.run_solver(driver.RunState(solver), stopping)
    if isinstance(solver, _LocalLbfgs):
        return solver.x
    return (
        solver.x if stopping._replace(tol=_ACCEPTED_TOL).is_satisfied(solver.certificate) else None
    )
