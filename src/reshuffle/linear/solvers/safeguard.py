"""Fall back on a slower, exact solver where the fast ones cannot certify their result."""

import math
from collections.abc import Callable

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.base import LinearSolver
from reshuffle.linear.solvers.certificate import is_exact_fit, refine_gap
from reshuffle.linear.solvers.sdca import Sdca
from reshuffle.runtime.arrays import Floats

_MAX_FAST_EPOCHS = 150  # not counting SDCA epochs, which have their own limit


class Safeguarded:
    """Run `solver`; if it stalls or reaches `_MAX_FAST_EPOCHS`, run `create_fallback(x)`."""

    def __init__(
        self,
        objective: Objective,
        solver: LinearSolver,
        create_fallback: Callable[[Floats], LinearSolver],
        stopping: StoppingCriterion,
    ) -> None:
        self.objective, self.solver = objective, solver
        self.create_fallback, self.stopping = create_fallback, stopping
        self.fast_epoch_count, self.has_stalled, self.uses_fallback = 0, False, False
        self.fast_certificate: Certificate | None = None

    @property
    def name(self) -> str:
        return self.solver.name

    @property
    def x(self) -> Floats:
        return self.solver.x

    def run_epoch(self, epoch: int) -> EpochEstimate:
        if self.fast_certificate and not self.uses_fallback:
            self.solver = self.create_fallback(self._pad_point(self.fast_certificate.x))
            self.uses_fallback = True
        estimate = self.solver.run_epoch(epoch)
        if self.uses_fallback:
            return estimate
        self.fast_epoch_count += self.solver.name != Sdca.name
        self.has_stalled = estimate.is_stalled or self.fast_epoch_count >= _MAX_FAST_EPOCHS
        if not self.has_stalled:
            return estimate
        self.fast_certificate = self._certify_solver()
        # The refined certificate may end the run before the fallback starts.
        return EpochEstimate(self.fast_certificate.objective, should_check_convergence=True)

    def get_duals(self) -> list[Floats]:
        return self.solver.get_duals()

    def compute_certificate(self) -> Certificate:
        if not self.fast_certificate:
            return self._certify_solver()
        if not self.uses_fallback:
            return self.fast_certificate
        certificate = self._certify_solver()
        if self.objective.penalty.is_zero or certificate.is_unbounded:
            return certificate
        # Each gap gives a lower bound on the optimum, which is valid for the better point too.
        best, other = sorted([certificate, self.fast_certificate], key=lambda item: item.objective)
        other_gap = other.gap - (other.objective - best.objective)
        return best._replace(gap=other_gap) if 0 <= other_gap < best.gap else best

    def _pad_point(self, x: Floats) -> Floats:
        return np.pad(x, (0, self.objective.point_length - len(x)))

    def _certify_solver(self) -> Certificate:
        certificate = self.solver.compute_certificate()
        if not self.objective.penalty.is_zero:
            if not self.has_stalled or certificate.is_unbounded:
                return certificate
            return certificate._replace(gap=self._refine_gap(certificate))
        if not has_flat_pieces(self.objective.loss):
            return certificate
        # The Newton decrement ignores rows whose curvature would change along the step.
        objective, row_count = self.objective, self.objective.problem.size
        x = self._pad_point(certificate.x)
        if is_exact_fit(objective, x, certificate.objective * row_count):
            return certificate._replace(gap=math.inf, residual=0.0)
        excess = self._refine_gap(certificate)
        is_negligible = excess <= objective.rounding_floor / row_count
        residual = 0.0 if is_negligible else excess / certificate.objective
        return certificate._replace(gap=math.inf, residual=residual)

    def _refine_gap(self, certificate: Certificate) -> float:
        allowed_gap = self.stopping.compute_allowed_gap(certificate.objective)
        return refine_gap(self.objective, certificate, self.get_duals, allowed_gap)
