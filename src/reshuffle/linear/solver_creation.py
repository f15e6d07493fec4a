"""Create a linear problem's solver: collect its statistics, select a spec and build that."""

import math
import sys
from collections.abc import Callable
from functools import partial

from reshuffle.engine.solver import Solver
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.cost_model import DEFAULT_COST_MODEL, CostModel
from reshuffle.linear.objective import Objective
from reshuffle.linear.problem import Linear
from reshuffle.linear.problem_statistics import collect_statistics
from reshuffle.linear.row_norms import scale_row_norms
from reshuffle.linear.selection import SelectionOptions, select_core_solver, select_solver
from reshuffle.linear.solver_factory import BuildContext, build_solver
from reshuffle.linear.solver_spec import SolverSpec
from reshuffle.linear.solvers.one_vs_rest import OneVsRest
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool


def _select_subset_solver(
    options: SelectionOptions, cost_model: CostModel, objective: Objective, has_start: bool
) -> SolverSpec:
    return select_core_solver(collect_statistics(objective), options, cost_model, has_start)


def _create_binary_solver(
    problem: Linear,
    thread_pool: ThreadPool,
    method: str,
    order: Order,
    x0: Floats | None,
    tol: float,
    epochs: float,
    cost_model: CostModel,
) -> Solver:
    """Create one class's solver. In memory, the classes run in parallel on one thread each."""
    if problem.storage.is_in_memory:
        thread_pool = thread_pool.create_serial_pool()
    return create_linear_solver(problem, thread_pool, method, order, x0, tol, epochs, cost_model)[0]


def create_linear_solver(
    problem: Linear,
    thread_pool: ThreadPool,
    method: str,
    order: Order,
    x0: Floats | None,
    tol: float,
    epochs: float = math.inf,
    cost_model: CostModel = DEFAULT_COST_MODEL,
) -> tuple[Solver, float]:
    """Return the solver for `problem`, and the objective that is zero to within rounding."""
    # The epoch limit and the absolute tolerance are the driver's to apply.
    stopping = StoppingCriterion(sys.maxsize, tol, 0.0, True)
    if problem.column_settings and x0 is not None:
        x0 = problem.penalty.project_point(x0)
    if problem.is_one_vs_rest:
        class_count = problem.output_count
        points = [None if x0 is None else x0[k::class_count].copy() for k in range(class_count)]
        factories: list[Callable[[], Solver]] = [
            partial(
                _create_binary_solver, part, thread_pool, method, order, x, tol, epochs, cost_model
            )
            for part, x in zip(problem.get_parts(), points, strict=True)
        ]
        if not problem.storage.is_in_memory:
            thread_pool = thread_pool.create_serial_pool()
        return OneVsRest(factories, thread_pool, stopping), 0.0

    objective = scale_row_norms(problem, thread_pool).create_objective(thread_pool)
    absolute_tolerance = objective.rounding_floor / problem.size
    options = SelectionOptions(method, order.name, tol, epochs, x0 is not None)
    spec = select_solver(collect_statistics(objective), options, cost_model)
    context = BuildContext(order, stopping, partial(_select_subset_solver, options, cost_model))
    return build_solver(spec, context, objective, x0), absolute_tolerance
