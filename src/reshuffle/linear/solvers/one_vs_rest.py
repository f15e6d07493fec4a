"""One-vs-rest classification: a binary solver for each class, advanced epoch by epoch."""

from collections.abc import Callable

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate, Solver
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.solvers.base import get_effective_gap
from reshuffle.runtime.thread_pool import ThreadPool


class OneVsRest:
    """Run the solver of each of `factories` until it converges or stalls, and then free it."""

    def __init__(
        self,
        factories: list[Callable[[], Solver]],
        thread_pool: ThreadPool,
        stopping: StoppingCriterion,
    ) -> None:
        self.factories, self.thread_pool, self.stopping = factories, thread_pool, stopping
        self.solvers: dict[int, Solver] = {}
        self.certificates: dict[int, Certificate] = {}
        """Of the finished classes, by class index."""
        self.name = ""

    def _run_class_epoch(self, class_index: int, epoch: int) -> tuple[EpochEstimate, str]:
        if class_index not in self.solvers:
            self.solvers[class_index] = self.factories[class_index]()
        solver = self.solvers[class_index]
        estimate = solver.run_epoch(epoch)
        allowed_gap = self.stopping.compute_allowed_gap(estimate.objective)
        if get_effective_gap(estimate) <= allowed_gap or estimate.is_stalled:
            certificate = solver.compute_certificate()
            if self.stopping.is_satisfied(certificate) or estimate.is_stalled:
                self.certificates[class_index] = certificate
                del self.solvers[class_index]
        return estimate, solver.name

    def run_epoch(self, epoch: int) -> EpochEstimate:
        unfinished = [k for k in range(len(self.factories)) if k not in self.certificates]
        objective_value = sum(self.certificates[k].objective for k in sorted(self.certificates))
        results = self.thread_pool.map_ordered(
            lambda k: self._run_class_epoch(k, epoch), unfinished
        )
        estimates, names = zip(*results, strict=True)
        self.name = max(sorted(set(names)), key=names.count)
        objective_value += sum(estimate.objective for estimate in estimates)
        # The sum is checked only once every class has its own certificate.
        is_finished = len(self.certificates) == len(self.factories)
        return EpochEstimate(
            objective_value,
            is_stalled=is_finished,
            is_evaluation_only=any(estimate.is_evaluation_only for estimate in estimates),
            should_check_convergence=is_finished,
        )

    def compute_certificate(self) -> Certificate:
        certificates = [
            self.certificates.get(k) or self.solvers[k].compute_certificate()
            for k in range(len(self.factories))
        ]
        return Certificate(
            np.column_stack([certificate.x for certificate in certificates]).ravel(),
            sum(certificate.objective for certificate in certificates),
            sum(certificate.gap for certificate in certificates),
            max(certificate.residual for certificate in certificates),
        )
