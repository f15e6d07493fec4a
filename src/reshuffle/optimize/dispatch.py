"""Create the solver for a problem's family, and run it."""

from typing import Any

import numpy as np

from reshuffle.completion.dsgd import Dsgd
from reshuffle.completion.implicit.problem import ImplicitFeedback
from reshuffle.completion.implicit.solver import ImplicitSolver
from reshuffle.completion.problem import Completion, Factorization
from reshuffle.engine import driver
from reshuffle.engine.progress import report_progress
from reshuffle.engine.result import Result
from reshuffle.engine.solver import Solver
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.finite_sum.auto_solver import create_auto_solver
from reshuffle.finite_sum.convergence_monitor import ConvergenceMonitor
from reshuffle.finite_sum.default_steps import create_gradient_solver
from reshuffle.finite_sum.problem import FiniteSum
from reshuffle.finite_sum.sgd_options import SgdOptions
from reshuffle.finite_sum.terms import SumObjective
from reshuffle.linear.problem import Linear
from reshuffle.linear.solver_creation import create_linear_solver
from reshuffle.linear.sum_objective import LinearSumObjective
from reshuffle.optimize.options import SolverOptions, Step
from reshuffle.orders import Order
from reshuffle.problems import Problem, create_sum_objective, get_initial_point
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.user_function import UserFunction
from reshuffle.storage.base import WorkerLostError

_RADIUS_TOLERANCE = 1e-12  # relative; a projected point can exceed the radius by rounding


def count_epochs(problem: Problem | Factorization, options: SolverOptions) -> int:
    """Return the maximum number of epochs, including a final partial one."""
    return -(-options.count_steps(problem.size) // problem.size)


class SolverRunner:
    """The resources of one fit. `step` is `options.step`, with "theorem" resolved to a number."""

    def __init__(
        self,
        problem: Problem | Factorization,
        x0: Any,
        options: SolverOptions,
        step: Step,
        thread_pool: ThreadPool,
    ) -> None:
        assert not isinstance(step, str)
        self.problem, self.options, self.thread_pool = problem, options, thread_pool
        self.x0 = None if x0 is None else problem.pad_point(x0)
        self.max_epochs = count_epochs(problem, options)
        self.order = options.create_order()
        self.sgd_options = options.create_sgd_options(problem.size, step)
        self.sum_objective: SumObjective | None = None
        """None for the families that have solvers of their own."""
        if not isinstance(problem, Linear | Factorization) or options.is_gradient_method:
            assert not isinstance(problem, Factorization)
            initial_point = get_initial_point(problem, x0)
            self.sum_objective = create_sum_objective(problem, initial_point, thread_pool)

    def create_solver(self, x: Floats | None) -> tuple[Solver, float]:
        """Return a solver that starts at `x`, and the absolute tolerance of its gap."""
        problem, options, order = self.problem, self.options, self.order
        if isinstance(problem, Completion):
            return Dsgd(problem, self.thread_pool, order, options.tol, self.max_epochs), 0.0
        if isinstance(problem, ImplicitFeedback):
            return ImplicitSolver(problem, self.thread_pool, options.tol, self.max_epochs), 0.0
        if self.sum_objective:
            assert not isinstance(problem, Factorization)
            x = get_initial_point(problem, None) if x is None else x
            return _create_finite_sum_solver(
                self.sum_objective, x, order, options, self.sgd_options
            )
        assert isinstance(problem, Linear)
        return create_linear_solver(
            problem, self.thread_pool, options.method, order, x, options.tol, self.max_epochs
        )

    def run_solver(
        self,
        state: driver.RunState,
        absolute_tolerance: float,
        save: driver.SaveCallback | None = None,
    ) -> Result:
        problem, options, callback = self.problem, self.options, self.options.callback
        if callback:
            functions: list[UserFunction] = []
            if isinstance(problem, FiniteSum):
                functions += problem.list_functions()
            if isinstance(options.method, UserFunction):
                functions.append(options.method)
            callback = _add_globals_check(callback, functions)
        stopping = StoppingCriterion(
            self.max_epochs, options.tol, absolute_tolerance, options.early_stopping
        )
        with report_progress(options.verbose, stopping, problem.size) as report:
            try:
                return driver.run_solver(state, stopping, callback, report, save=save)
            except WorkerLostError as error:
                if isinstance(problem, Linear) and hasattr(state.solver, "x"):
                    error.point = state.solver.x[: problem.dimension].copy()
                raise


def _create_finite_sum_solver(
    objective: SumObjective,
    x0: Floats,
    order: Order,
    options: SolverOptions,
    sgd_options: SgdOptions,
) -> tuple[Solver, float]:
    if (norm := np.linalg.norm(x0)) > sgd_options.radius * (1 + _RADIUS_TOLERANCE):
        raise ValueError(
            f"x0 has norm {norm:.6g}, outside the ball of radius {sgd_options.radius:g}."
        )
    monitor = ConvergenceMonitor(objective, objective.penalty.project_point(x0))
    absolute_tolerance = (
        objective.objective.rounding_floor / objective.size
        if isinstance(objective, LinearSumObjective)
        else monitor.absolute_tolerance
    )
    if options.is_gradient_method:
        return create_gradient_solver(monitor, order, sgd_options), absolute_tolerance
    return create_auto_solver(monitor, order), absolute_tolerance


def _add_globals_check(callback: driver.Callback, functions: list[UserFunction]) -> driver.Callback:
    """Wrap `callback` to raise if it changes a global, which compiled `functions` would not see."""

    def run_callback(result: Result) -> object:
        should_stop = callback(result)
        for function in functions:
            if function.is_stale():
                raise ValueError(
                    f"A global or enclosed variable of the compiled {function.source.__name__} "
                    "changed during the run. Pass jit=False, or keep it in an array in args."
                )
        return should_stop

    return run_callback
