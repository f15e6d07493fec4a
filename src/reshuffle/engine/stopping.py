"""The convergence test that all solvers share."""

import math
from typing import NamedTuple

from reshuffle.engine.solver import Certificate


class StoppingCriterion(NamedTuple):
    epochs: int
    tol: float
    absolute_tolerance: float
    """A gap that is accepted regardless of the objective."""
    early_stopping: bool
    """Whether convergence ends the run before `epochs`."""

    def compute_allowed_gap(self, objective: float) -> float:
        return max(self.absolute_tolerance, self.tol * abs(objective))

    def is_satisfied(self, certificate: Certificate) -> bool:
        if certificate.gap == math.inf or math.isnan(certificate.objective):
            return certificate.residual <= self.tol and not certificate.is_unbounded
        return certificate.gap <= self.compute_allowed_gap(certificate.objective) < math.inf
