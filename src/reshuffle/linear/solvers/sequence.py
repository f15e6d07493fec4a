"""Solvers that compose other solvers."""

from collections.abc import Callable

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.solvers.base import LinearSolver, get_effective_gap
from reshuffle.runtime.arrays import Floats

_MAX_EXTRA_EPOCHS = 5
_NEGLIGIBLE_RELATIVE_GAP = 1e-20  # the gap is quadratic in the error, so x has about 10 digits


class SolverSequence:
    """Run `first` until it stalls, then `create_second(x)` from the point that it reached.

    `should_switch(epoch_count, estimate)` can end the first solver sooner.
    """

    def __init__(
        self,
        first: LinearSolver,
        create_second: Callable[[Floats], LinearSolver],
        should_switch: Callable[[int, EpochEstimate], bool] | None = None,
    ) -> None:
        self.solver, self.should_switch = first, should_switch
        self.create_second: Callable[[Floats], LinearSolver] | None = create_second
        self.is_finished, self.epoch_count = False, 0

    @property
    def name(self) -> str:
        return self.solver.name

    @property
    def x(self) -> Floats:
        return self.solver.x

    def run_epoch(self, epoch: int) -> EpochEstimate:
        if self.is_finished and self.create_second:
            self.solver, self.create_second = self.create_second(self.x.copy()), None
        estimate = self.solver.run_epoch(epoch)
        self.is_finished, self.epoch_count = estimate.is_stalled, self.epoch_count + 1
        if self.create_second and self.should_switch:
            self.is_finished |= self.should_switch(self.epoch_count, estimate)
        return estimate._replace(is_stalled=self.is_finished and not self.create_second)

    def get_duals(self) -> list[Floats]:
        return self.solver.get_duals()

    def compute_certificate(self) -> Certificate:
        return self.solver.compute_certificate()


class ExtraEpochs:
    """Run a few epochs past the tolerance, in which Newton's method reaches full precision."""

    def __init__(self, solver: LinearSolver, stopping: StoppingCriterion) -> None:
        self.solver, self.stopping, self.remaining_epochs = solver, stopping, _MAX_EXTRA_EPOCHS

    @property
    def name(self) -> str:
        return self.solver.name

    @property
    def x(self) -> Floats:
        return self.solver.x

    def run_epoch(self, epoch: int) -> EpochEstimate:
        estimate = self.solver.run_epoch(epoch)
        if self.remaining_epochs and (
            _NEGLIGIBLE_RELATIVE_GAP * estimate.objective
            < get_effective_gap(estimate)
            <= self.stopping.compute_allowed_gap(estimate.objective)
        ):
            self.remaining_epochs -= 1
            # Losses are non-negative, so the objective is a valid gap. It defers the check.
            return estimate._replace(gap=estimate.objective)
        return estimate

    def get_duals(self) -> list[Floats]:
        return self.solver.get_duals()

    def compute_certificate(self) -> Certificate:
        return self.solver.compute_certificate()
