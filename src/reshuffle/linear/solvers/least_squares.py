"""Unpenalized least squares by the corrected seminormal equations.

Iterative refinement with extended-precision gradients removes the error of the triangular factor.

Björck (1987), "Stability analysis of the method of seminormal equations for linear least squares
problems".
"""

import math
from dataclasses import replace

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.compensated import evaluate_compensated
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.hessians.sampling import sample_all_rows
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.solvers.base import create_certificate
from reshuffle.linear.solvers.certificate import is_exact_fit
from reshuffle.runtime.arrays import Floats

_MIN_WELL_CONDITIONED_PIVOT = 0.005  # above it, one float64 correction is accurate enough
_NEGLIGIBLE_EXCESS = 1e-15  # relative to the objective
_MAX_REFINEMENTS = 10


class LeastSquares:
    """A direct solver: one epoch solves the problem."""

    name = "newton"

    def __init__(self, objective: Objective, start: Floats) -> None:
        self.objective, self.x = objective, start

    def run_epoch(self, epoch: int) -> EpochEstimate:
        objective = self.objective
        hessian = PivotedHessian(objective, sample_all_rows(objective))
        evaluation = objective.evaluate(self.x - hessian.solve(objective.evaluate(self.x).gradient))
        corrected_x = evaluation.x - hessian.solve(evaluation.gradient)
        if (
            hessian.smallest_pivot > _MIN_WELL_CONDITIONED_PIVOT
            and _compute_excess(hessian, evaluation) < _NEGLIGIBLE_EXCESS * evaluation.objective
        ):
            # The correction changes the last digits of x and none of the objective's.
            evaluation, residual = replace(evaluation, x=corrected_x), 0.0
        else:
            evaluation = _refine_solution(objective, hessian, corrected_x)
            excess = _compute_excess(hessian, evaluation)
            is_negligible = excess <= objective.rounding_floor or is_exact_fit(
                objective, evaluation.x, evaluation.objective
            )
            residual = 0.0 if is_negligible else excess / evaluation.objective
        self.x = evaluation.x
        self.certificate = create_certificate(objective, evaluation)._replace(residual=residual)
        return EpochEstimate(
            self.certificate.objective, is_stalled=True, should_check_convergence=True
        )

    def compute_certificate(self) -> Certificate:
        return self.certificate


def _compute_excess(hessian: PivotedHessian, evaluation: Evaluation) -> float:
    """Return the objective at `evaluation` minus its minimum."""
    whitened = hessian.whiten_gradient(evaluation.gradient)
    return float(whitened @ whitened) / 2


def _refine_solution(objective: Objective, hessian: PivotedHessian, x: Floats) -> Evaluation:
    """Take extended-precision Newton steps from `x` while each is under half the previous one."""
    evaluation, previous_norm = evaluate_compensated(objective, x), math.inf
    for _ in range(_MAX_REFINEMENTS):
        step = hessian.solve(evaluation.gradient)
        norm = float(np.linalg.norm(step[: len(hessian.scales)] * hessian.scales))
        if not norm < previous_norm / 2 or np.array_equal(evaluation.x - step, evaluation.x):
            break
        evaluation, previous_norm = evaluate_compensated(objective, evaluation.x - step), norm
    return evaluation
