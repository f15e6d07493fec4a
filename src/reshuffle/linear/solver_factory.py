"""Build the solvers that a `SolverSpec` describes.

A solver that starts later is passed as a `partial` of a module-level function, because a
checkpoint can store that and cannot store a closure.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.objective import Objective
from reshuffle.linear.solver_spec import SolverSpec
from reshuffle.linear.solvers.augmented_lagrangian import AugmentedLagrangian
from reshuffle.linear.solvers.base import LinearSolver
from reshuffle.linear.solvers.continuation import Continuation
from reshuffle.linear.solvers.distributed_sdca import DistributedSdca
from reshuffle.linear.solvers.interior_point import InteriorPoint
from reshuffle.linear.solvers.irls import Irls
from reshuffle.linear.solvers.least_squares import LeastSquares
from reshuffle.linear.solvers.newton import Newton
from reshuffle.linear.solvers.row_aggregation import RowAggregation
from reshuffle.linear.solvers.safeguard import Safeguarded
from reshuffle.linear.solvers.schur_newton import SchurNewton
from reshuffle.linear.solvers.sdca import Sdca
from reshuffle.linear.solvers.sequence import ExtraEpochs, SolverSequence
from reshuffle.linear.solvers.subsampled_newton import SubsampledNewton
from reshuffle.linear.solvers.working_set import WorkingSet
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats


class BuildContext(NamedTuple):
    """What all the solvers of one fit share."""

    order: Order
    stopping: StoppingCriterion
    select_subset_solver: Callable[[Objective, bool], SolverSpec]
    """Takes a working set's subproblem, and whether it has a warm start."""


def build_solver(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    """Return the solver of `spec`, started at `x0`, or at the null model if `x0` is None."""
    return SOLVER_BUILDERS[spec.algorithm](spec, context, objective, x0)


def _build_from_point(
    cls: Callable[[Objective, Floats], LinearSolver],
    spec: SolverSpec,
    context: BuildContext,
    objective: Objective,
    x0: Floats | None,
) -> LinearSolver:
    return cls(objective, objective.compute_null_model() if x0 is None else x0)


def _build_exact(
    cls: Callable[..., LinearSolver],
    spec: SolverSpec,
    context: BuildContext,
    objective: Objective,
    x0: Floats | None,
) -> LinearSolver:
    """Build a fallback, with row state of its own."""
    objective = objective.problem.create_objective(objective.thread_pool)
    return cls(objective, objective.compute_null_model() if x0 is None else x0, exact=True)


def _build_newton(
    spec: SolverSpec, context: BuildContext, objective: Any, x0: Floats | None
) -> LinearSolver:
    start = objective.compute_null_model() if x0 is None else x0
    if not objective.storage.is_on_device:
        return Newton(objective, start, tol=context.stopping.tol)
    from reshuffle.linear.solvers.tensor_newton import TensorNewton  # imports PyTorch

    return TensorNewton(objective, start, context.stopping.tol)


def _build_sdca(
    cls: type[Sdca],
    spec: SolverSpec,
    context: BuildContext,
    objective: Objective,
    x0: Floats | None,
) -> LinearSolver:
    return cls(objective, context.order, x0, spec.epoch_budget)


def _build_subsampled_newton(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    return SubsampledNewton(objective, context.order)


def _build_sequence(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    first, second = spec.children
    return SolverSequence(
        build_solver(first, context, objective, x0),
        partial(build_solver, second, context, objective),
        spec.switch_rule.should_switch if spec.switch_rule else None,
    )


def _build_augmented_lagrangian(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    create_inner = partial(build_solver, spec.children[0], context, x0=x0)
    return AugmentedLagrangian(objective, spec.smoothing, create_inner)


def _build_subset_solver(
    context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    spec = context.select_subset_solver(objective, x0 is not None)
    return build_solver(spec, context, objective, x0)


def _build_working_set(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    create_inner = partial(_build_subset_solver, context)
    return WorkingSet(objective, x0, create_inner, context.stopping, spec.initial_size)


def _build_continuation(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    start = objective.compute_null_model() if x0 is None else x0
    return Continuation(objective, start, context.stopping.tol)


def _build_row_aggregation(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    start = objective.compute_null_model() if x0 is None else x0
    # It has no duals of all rows, so it is only valid as the root of a spec.
    return RowAggregation(objective, start, context.stopping)  # type: ignore[return-value]


def _build_safeguard(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    primary, fallback = spec.children
    return Safeguarded(
        objective,
        build_solver(primary, context, objective, x0),
        partial(build_solver, fallback, context, objective),
        context.stopping,
    )


def _build_extra_epochs(
    spec: SolverSpec, context: BuildContext, objective: Objective, x0: Floats | None
) -> LinearSolver:
    return ExtraEpochs(build_solver(spec.children[0], context, objective, x0), context.stopping)


SOLVER_BUILDERS: dict[
    str, Callable[[SolverSpec, BuildContext, Objective, Floats | None], LinearSolver]
] = {
    "sdca": partial(_build_sdca, Sdca),
    "distributed_sdca": partial(_build_sdca, DistributedSdca),
    "subsampled_newton": _build_subsampled_newton,
    "newton": _build_newton,
    "schur_newton": partial(_build_from_point, SchurNewton),
    "irls": partial(_build_from_point, Irls),
    # It has no duals, so it is only valid as the root of a spec.
    "least_squares": partial(_build_from_point, LeastSquares),  # type: ignore[arg-type]
    "interior_point": partial(_build_from_point, InteriorPoint),
    "exact_newton": partial(_build_exact, Newton),
    "exact_interior_point": partial(_build_exact, InteriorPoint),
    "row_aggregation": _build_row_aggregation,
    "sequence": _build_sequence,
    "augmented_lagrangian": _build_augmented_lagrangian,
    "working_set": _build_working_set,
    "continuation": _build_continuation,
    "safeguard": _build_safeguard,
    "extra_epochs": _build_extra_epochs,
}
