"""A diagonal (Jacobi) preconditioner."""

import numpy as np

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.cholesky import replace_zero_curvatures
from reshuffle.linear.hessians.sampling import convert_to_scalar_samples
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Floats

_L1_DAMPING = 0.01  # of one row's curvature: bounds the step of a column whose rows have none


class DiagonalHessian:
    """The geometric mean of the Hessian's diagonal and each column's curvature in a single row.

    The diagonal itself would spread out the many eigenvalues that the L2 term alone determines.
    Under an L1 term the coefficients in those directions are zero, and the diagonal is used.
    """

    def __init__(
        self, objective: Objective, samples: list[Sample], is_jacobi: bool = False
    ) -> None:
        """With `is_jacobi`, use the diagonal itself."""
        moments = compute_column_moments(objective, convert_to_scalar_samples(objective, samples))
        row_curvature = moments.diagonal[-1] / moments.effective_row_count
        penalty = objective.penalty
        if is_jacobi:
            diagonal = moments.diagonal
        elif penalty.is_smooth:
            diagonal = np.sqrt(moments.diagonal * moments.mean_square * row_curvature)
        else:
            diagonal = moments.diagonal + _L1_DAMPING * row_curvature * moments.mean_square
        diagonal = replace_zero_curvatures(diagonal + penalty.l2_weight * penalty.l2_factors)
        self.inverse_diagonal = np.repeat(1 / diagonal, objective.output_count)

    def solve(self, gradient: Floats) -> Floats:
        return self.inverse_diagonal * gradient

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        step, penalized = self.solve(gradient), slice(penalty.penalized_count)
        w, step_sizes = x[penalized], self.inverse_diagonal[penalized]
        step[penalized] = w - penalty.apply_prox(w - step[penalized], step_sizes)
        return step
