"""Fit an L1 penalty by following its path from the starting point; see `linear.path.solver`.

Every intermediate solution is sparse, so a weak penalty on wide data needs no large working set.
"""

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.objective import Objective
from reshuffle.linear.path.solver import PathSolver
from reshuffle.linear.path.working_set import PathData
from reshuffle.linear.solvers.base import create_certificate
from reshuffle.runtime.arrays import Floats


class Continuation:
    """An epoch is one batch. The solver stalls where the path needs the general solvers."""

    def __init__(self, objective: Objective, start: Floats, tol: float) -> None:
        self.objective, self.start, self.name = objective, start, "active_set"
        self.path = PathSolver(PathData(objective.problem, objective.thread_pool), start, tol)
        self.certificate: Certificate | None = None

    @property
    def x(self) -> Floats:
        trajectory = self.path.trajectory
        return self.path.data.expand_points(trajectory.entries, trajectory.point[np.newaxis])[0]

    def run_epoch(self, epoch: int) -> EpochEstimate:
        problem, path = self.objective.problem, self.path
        if not (self.certificate or path.has_failed):
            segment = path.solve_batch(np.array([problem.alpha]))
            self.name = path.method
            if segment:
                objective, gap = (
                    segment.objectives[0] / problem.size,
                    segment.gaps[0] / problem.size,
                )
                self.certificate = Certificate(
                    self.x[: problem.dimension], float(objective), float(gap)
                )
                return EpochEstimate(self.certificate.objective, self.certificate.gap)
        objective = path.estimate_objective(problem.alpha) / problem.size
        return EpochEstimate(objective, is_stalled=path.has_failed or bool(self.certificate))

    def get_duals(self) -> list[Floats]:
        with self.objective.preserve_duals():
            self.objective.evaluate(self.x)
            return self.objective.copy_duals()

    def compute_certificate(self) -> Certificate:
        return self.certificate or create_certificate(
            self.objective, self.objective.evaluate(self.x)
        )
