"""The result of solver selection: an immutable description of the solvers to run."""

from typing import NamedTuple

from reshuffle.engine.solver import EpochEstimate


class SwitchRule(NamedTuple):
    """When to abandon Newton's method on a hinge loss, where it can zigzag between kinks."""

    max_epochs: int
    min_epochs: int
    separable_objective: float
    nearly_converged_gap: float

    def should_switch(self, epoch_count: int, estimate: EpochEstimate) -> bool:
        return epoch_count >= self.max_epochs or (
            epoch_count >= self.min_epochs
            and estimate.gap > self.nearly_converged_gap * estimate.objective
            and estimate.objective < self.separable_objective
        )


class SolverSpec(NamedTuple):
    """A tree of solvers. `str` gives its outline, such as "sequence(sdca, newton)"."""

    algorithm: str
    """A key of `solver_factory.SOLVER_BUILDERS`."""
    children: tuple[SolverSpec, ...] = ()
    """The solvers that this one runs, in order."""
    epoch_budget: float = 0.0
    """For SDCA: the estimated cost, in its own epochs, of the solver that follows it."""
    smoothing: float = 0.0
    """For "augmented_lagrangian": the initial smoothing."""
    initial_size: int = 0
    """For "working_set": the initial number of columns."""
    switch_rule: SwitchRule | None = None
    """For "sequence": when to end the first child before it stalls."""

    def __str__(self) -> str:
        children = ", ".join(map(str, self.children))
        return f"{self.algorithm}({children})" if children else self.algorithm
