"""Matrix-free solves with the Hessian of all rows, at one pass over the data per iteration.

Smooth subproblems use preconditioned conjugate gradients: Hestenes and Stiefel (1952), "Methods of
conjugate gradients for solving linear systems". L1 subproblems use FISTA: Beck and Teboulle (2009),
"A fast iterative shrinkage-thresholding algorithm for linear inverse problems".
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.base import Hessian, solve_subproblem
from reshuffle.linear.hessians.cholesky import UNPENALIZED_JITTER
from reshuffle.linear.hessians.gram import choose_product_dtype
from reshuffle.linear.hessians.sampling import convert_to_scalar_samples
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.penalties.group_lasso import GroupPenalty
from reshuffle.matrix.blocks import Sample
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats

# These limits bound the cost of one Newton step. The next step continues from its result.
MAX_CG_ITERATIONS, _MAX_FISTA_ITERATIONS, _MAX_LASSO_ROUNDS = 500, 60, 8
_SUPPORT_TOLERANCE = 1e-3  # relative residual of conjugate gradients at fixed signs
# FISTA's step size is multiplied by predicted decrease / curvature, clipped to this range.
_MIN_BACKTRACKING_FACTOR, _MAX_BACKTRACKING_FACTOR = 0.01, 0.5
# It grows by this factor if that ratio shows that it could be many times larger.
_STEP_SIZE_GROWTH, _MIN_GROWTH_RATIO = 1.5, 8


def center_classes(objective: Objective, vector: Floats) -> Floats:
    """Remove from `vector` each column's mean over the classes.

    The multinomial loss ignores a shift shared by all classes, and the optimum has none.
    """
    if objective.output_count == 1:
        return vector
    matrix = vector.reshape(objective.width, -1)
    return (matrix - matrix.mean(axis=1, keepdims=True)).ravel()


class ConjugateGradient:
    """The Hessian of `samples`.

    A solve reduces the residual by the factor `tolerance`, or its norm to `min_residual`.
    """

    def __init__(
        self,
        objective: Objective,
        samples: list[Sample],
        preconditioner: Hessian,
        tolerance: float,
        min_residual: float = 0.0,
    ) -> None:
        self.objective, self.preconditioner, self.tolerance = objective, preconditioner, tolerance
        self.min_residual, self.pass_count, self.dtype = min_residual, 0, np.dtype(float)
        if objective.output_count > 1 and isinstance(objective.blocks[0].rows, DenseMatrix):
            scalar_samples = convert_to_scalar_samples(objective, samples)
            self.dtype = np.dtype(choose_product_dtype(objective, scalar_samples))
        self.product_inputs = objective.prepare_hessian_product(samples, self.dtype)
        self.jitter: Floats | None = None
        if objective.penalty.has_unpenalized_columns:
            moments = compute_column_moments(
                objective, convert_to_scalar_samples(objective, samples)
            )
            self.jitter = UNPENALIZED_JITTER * np.repeat(moments.diagonal, objective.output_count)

    def multiply(self, vector: Floats) -> Floats:
        """Return H @ vector."""
        self.pass_count += 1
        loss_gradients = self.objective.multiply_hessian(self.product_inputs, vector, self.dtype)
        product = self.objective.create_evaluation(vector, 0.0, loss_gradients).gradient
        return product if self.jitter is None else product + self.jitter * vector

    def solve(self, gradient: Floats) -> Floats:
        """Return the Newton step in the subspace of `center_classes`."""
        project = partial(center_classes, self.objective)
        return self._solve_in_subspace(project(gradient), self.multiply, project, self.tolerance)

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        """Find the signs by FISTA. If it converges slowly, run conjugate gradients at those."""
        w = x
        for round_index in range(_MAX_LASSO_ROUNDS):
            w, gradient, is_converged = self._run_fista(w, gradient, penalty)
            if not is_converged or round_index:
                w, gradient, is_converged = self._minimize_on_support(w, gradient, penalty)
            if is_converged:
                break
        return x - w

    def _solve_in_subspace(
        self,
        gradient: Floats,
        multiply: Callable[[Floats], Floats],
        project: Callable[[Floats], Floats],
        tolerance: float,
    ) -> Floats:
        """Run conjugate gradients in the range of `project`, which contains `gradient`."""
        step, residual = np.zeros(len(gradient)), gradient.copy()
        direction = project(self.preconditioner.solve(project(residual)))
        squared_norm = float(residual @ direction)
        max_squared_norm = tolerance**2 * squared_norm
        for _ in range(MAX_CG_ITERATIONS):
            product = multiply(direction)
            curvature = float(direction @ product)
            if not 0 < curvature < math.inf:
                return step if step.any() else direction
            step += squared_norm / curvature * direction
            residual -= squared_norm / curvature * product
            if residual @ residual < self.min_residual**2:
                break
            preconditioned = project(self.preconditioner.solve(project(residual)))
            squared_norm, previous_squared_norm = float(residual @ preconditioned), squared_norm
            if squared_norm <= max_squared_norm:
                break
            direction = preconditioned + squared_norm / previous_squared_norm * direction
        return step

    def _minimize_on_support(
        self, w: Floats, gradient: Floats, penalty: Penalty
    ) -> tuple[Floats, Floats, bool]:
        """Take a projected step towards the minimum at the signs of `w`.

        Return the point, the model's gradient there, and whether the subproblem is finished.
        """
        is_active = penalty.find_support(w)
        is_active[self.objective.problem.dimension :] = False
        active_gradient = (gradient + penalty.compute_subgradient(w)) * is_active

        def multiply_model_hessian(vector: Floats) -> Floats:
            if isinstance(penalty, GroupPenalty):
                return self.multiply(vector) + penalty.multiply_norm_hessian(w, vector)
            return self.multiply(vector)

        step = self._solve_in_subspace(
            active_gradient,
            multiply_model_hessian,
            lambda vector: vector * is_active,
            _SUPPORT_TOLERANCE,
        )
        for length, trial_step in penalty.iterate_trial_steps(w, step):
            product = self.multiply(trial_step)
            smooth_decrease = trial_step @ (gradient - product / 2)
            if smooth_decrease + penalty.compute_nonsmooth_decrease(w, w - trial_step) > 0:
                return penalty.subtract_step(w, trial_step), gradient - product, length == 1
        return w, gradient, True

    def _run_fista(
        self, w: Floats, gradient: Floats, penalty: Penalty
    ) -> tuple[Floats, Floats, bool]:
        """Run FISTA in the preconditioner's metric, with a restart whenever the model increases.

        Return the point, the model's gradient there, and whether it met `tolerance`.
        """
        y, y_gradient = w, gradient  # the extrapolated point
        step_size, steps_since_restart, min_decrease = 1.0, 0, None
        for _ in range(_MAX_FISTA_ITERATIONS):
            scaled_penalty = penalty.scale_nonsmooth_term(step_size)
            step = solve_subproblem(self.preconditioner, y, step_size * y_gradient, scaled_penalty)
            product = self.multiply(step)
            new_w, new_gradient = penalty.subtract_step(y, step), y_gradient - product
            decrease = float(y_gradient @ step) + penalty.compute_nonsmooth_decrease(y, new_w)
            curvature = float(step @ product)
            if not decrease > 0:
                return new_w, new_gradient, True
            if curvature > decrease:
                factor = min(_MAX_BACKTRACKING_FACTOR, decrease / curvature)
                step_size *= max(_MIN_BACKTRACKING_FACTOR, factor)
                continue
            min_decrease = min_decrease or self.tolerance**2 * decrease
            smooth_increase = (gradient + new_gradient) @ (new_w - w) / 2
            increase = smooth_increase - penalty.compute_nonsmooth_decrease(w, new_w)
            if increase > 0 and steps_since_restart:
                y, y_gradient, steps_since_restart = w, gradient, 0
                continue
            momentum = steps_since_restart / (steps_since_restart + 3)
            steps_since_restart += 1
            y = new_w + momentum * (new_w - w)
            y_gradient = new_gradient + momentum * (new_gradient - gradient)
            w, gradient = new_w, new_gradient
            if penalty.has_bounds and (correction := penalty.project_point(y) - y).any():
                # The tests above compare with h(y), which must be finite.
                y, y_gradient = penalty.project_point(y), y_gradient + self.multiply(correction)
            if curvature < decrease / _MIN_GROWTH_RATIO:
                step_size *= _STEP_SIZE_GROWTH
            if decrease <= min_decrease:
                return w, gradient, True
        return w, gradient, False
