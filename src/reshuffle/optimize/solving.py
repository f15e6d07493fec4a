"""`solve_problem`, through which every interface runs its fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.completion.problem import Factorization
from reshuffle.engine.driver import RunState
from reshuffle.engine.result import GuaranteedResult, Result
from reshuffle.linear.problem import Linear
from reshuffle.optimize.dispatch import SolverRunner, count_epochs
from reshuffle.optimize.dispersion_search import fit_with_dispersion
from reshuffle.optimize.options import SolverOptions
from reshuffle.optimize.validation import check_solvable
from reshuffle.problems import Problem
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.theory.guarantee import Guarantee


@contextmanager
def open_resources(n_jobs: int | None) -> Iterator[ThreadPool]:
    """Open a job's thread pool, with one BLAS thread and no floating-point warnings."""
    # Overflow in a trial step is expected, and the solvers test for it.
    with limit_blas_threads(), ThreadPool(n_jobs) as thread_pool, np.errstate(all="ignore"):
        yield thread_pool


def solve_problem(problem: Problem | Factorization, x0: Any, options: SolverOptions) -> Result:
    """Minimise `problem` from `x0`, which may be None. The caller reports nonconvergence."""
    check_solvable(problem, options)
    if isinstance(problem, Linear) and problem.estimates_dispersion:
        return fit_with_dispersion(solve_problem, problem, x0, options)
    guarantee = _select_guarantee(problem, x0, options) if options.has_theorem_step else None
    step = guarantee.step if guarantee else options.step
    directory, n_jobs = None, options.n_jobs
    if options.checkpoint is not None:
        from reshuffle.engine.checkpoints.files import open_checkpoint_directory
        from reshuffle.optimize.resuming import ResumableFit

        directory = open_checkpoint_directory(options.checkpoint)
        if directory and n_jobs is None:
            n_jobs = directory.resources.get("threads")

    with open_resources(n_jobs) as thread_pool:
        runner = SolverRunner(problem, x0, options, step, thread_pool)
        if directory:
            result = ResumableFit(runner).run_to_end(directory)
        else:
            solver, absolute_tolerance = runner.create_solver(runner.x0)
            result = runner.run_solver(RunState(solver), absolute_tolerance)
    if guarantee and result.epochs == runner.max_epochs:
        return GuaranteedResult(**vars(result), guarantee=guarantee)
    return result


def _select_guarantee(
    problem: Problem | Factorization, x0: Any, options: SolverOptions
) -> Guarantee:
    from reshuffle import theory

    assert not isinstance(problem, Factorization)
    constants = theory.constants(problem, x0, n_jobs=options.n_jobs)
    return theory.choose(constants, count_epochs(problem, options), options.order, options.average)
