"""Fit one problem at successive penalties: in batches where possible, and otherwise one by one."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from reshuffle.engine.driver import CONVERGED
from reshuffle.engine.progress import report_progress
from reshuffle.engine.result import Epoch, Result
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.column_subset import select_columns
from reshuffle.linear.path.batch import MAX_ITERATIONS
from reshuffle.linear.path.expansion import Expansion
from reshuffle.linear.path.solver import PathSolver, Segment, is_supported
from reshuffle.linear.path.working_set import PathData
from reshuffle.linear.problem import Linear
from reshuffle.optimize.options import DEFAULT_EPOCHS, DEFAULT_OPTIONS, SolverOptions
from reshuffle.optimize.solving import open_resources, solve_problem
from reshuffle.optimize.validation import check_solvable
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

_NULL_MODEL_TOL = 1e-12  # its gradient sets the first penalty of a default grid


def fit_null_model(problem: Linear, thread_pool: ThreadPool) -> Floats:
    """Return the padded solution under an infinite penalty, which fits the unpenalised columns."""
    objective, settings = problem.create_objective(thread_pool), problem.column_settings
    x = objective.compute_null_model()
    if settings is None or settings.factors.all() or not problem.loss.is_smooth:
        return x
    columns = np.flatnonzero(settings.factors == 0)
    subproblem = select_columns(objective, columns).copy_with(alpha=0.0)
    options = SolverOptions(tol=_NULL_MODEL_TOL, n_jobs=thread_pool.size)
    if (result := solve_problem(subproblem, None, options)).converged:
        table = subproblem.pad_point(result.x).reshape(len(columns) + 1, -1)
        x.reshape(problem.columns + 1, -1)[np.append(columns, -1)] = table
    return x


def fix_null_dispersion(problem: Linear, thread_pool: ThreadPool) -> Linear:
    """Return `problem` with the dispersion of its null model, if its own is to be estimated."""
    if not problem.estimates_dispersion:
        return problem
    x = fit_null_model(problem, thread_pool)[: problem.dimension]
    return problem.copy_with_dispersion(problem.estimate_dispersion(x, thread_pool).dispersion)


def can_use_batches(problem: Linear, options: SolverOptions) -> bool:
    """Return whether the path solver can honour `options`, which may ask for particular epochs."""
    return (
        is_supported(problem)
        and not problem.estimates_dispersion
        and (options.method, options.order) == (DEFAULT_OPTIONS.method, DEFAULT_OPTIONS.order)
        and (options.epochs or DEFAULT_EPOCHS) >= MAX_ITERATIONS
        and options.checkpoint is None
    )


def expand_points(problem: Linear, segment: Segment) -> Floats:
    """Return the points of `segment` in the layout of `Result.x`."""
    working_set = segment.working_set
    return working_set.data.expand_points(working_set.entries, segment.points)[
        :, : problem.dimension
    ]


def create_results(problem: Linear, segment: Segment) -> list[Result]:
    """Return a result for each point. Its history is one row: a batch's epochs are shared."""
    objectives, gaps = (segment.objectives / problem.size, segment.gaps / problem.size)
    return [
        Result(x, objective, gap, True, CONVERGED, [Epoch(1, segment.method, objective, gap, True)])
        for x, objective, gap in zip(
            expand_points(problem, segment), objectives.tolist(), gaps.tolist(), strict=True
        )
    ]


class PathFollower:
    """For squared loss, `moments` may be the expansion of all of the problem's entries."""

    def __init__(
        self, problem: Linear, options: SolverOptions, moments: Expansion | None = None
    ) -> None:
        self.problem, self.options, self._moments = problem, options, moments
        self._uses_batches = can_use_batches(problem, options)
        self._solver: PathSolver | None = None
        self._solutions: list[tuple[float, Floats]] = []
        """The last two alphas and their points, for the general solvers' warm starts."""

    def solve_batches(self, alphas: Floats, thread_pool: ThreadPool) -> Iterator[Segment]:
        """Yield the solutions at `alphas`, up to the first that needs the general solvers."""
        if not self._solver:
            data, start = (
                PathData(self.problem, thread_pool),
                fit_null_model(self.problem, thread_pool),
            )
            self._solver = PathSolver(data, start, self.options.tol, self._moments)
        self._solver.data.thread_pool = thread_pool
        while len(alphas) and not self._solver.has_failed:
            if segment := self._solver.solve_batch(alphas):
                yield segment
                alphas = alphas[len(segment.points) :]

    def _predict_solution(self, alpha: float) -> Floats | None:
        """Between changes of its support, a lasso's solution is linear in the penalty."""
        if len(self._solutions) < 2 or not self.problem.l1_ratio:
            return self._solutions[-1][1] if self._solutions else None
        (previous_alpha, previous_x), (latest_alpha, latest_x) = self._solutions
        fraction = min((latest_alpha - alpha) / (previous_alpha - latest_alpha or np.inf), 1.0)
        x = latest_x + fraction * (latest_x - previous_x)
        return np.where(x * latest_x > 0, x, 0.0)

    def fit_alphas(self, alphas: Floats, thread_pool: ThreadPool) -> Iterator[Segment | Result]:
        """Yield the fits at the decreasing `alphas`, which continue those of the last call.

        `thread_pool` is that of `open_resources`.
        """
        count = 0
        if self._uses_batches and alphas[0]:
            for segment in self.solve_batches(alphas[alphas > 0], thread_pool):
                count += len(segment.points)
                yield segment
        if count == len(alphas):
            return
        if (solver := self._solver) and solver.loss < np.inf and not self._solutions:
            entries, alpha, point, *_ = solver.trajectory
            (x,) = solver.data.expand_points(entries, point[np.newaxis])
            self._solutions = [(alpha, x[: self.problem.dimension])]
        options = self.options
        if self._uses_batches:  # the folds may run in parallel, on one thread each
            options = dataclasses.replace(options, n_jobs=thread_pool.size)
        for alpha in alphas[count:].tolist():
            x0 = self._predict_solution(alpha)
            result = solve_problem(self.problem.copy_with_alpha(alpha), x0, options)
            self._solutions = [*self._solutions[-1:], (alpha, result.x)]
            yield result

    def compute_results(self, alphas: Floats) -> list[Result]:
        check_solvable(self.problem, self.options)
        results: list[Result] = []
        with open_resources(self.options.n_jobs) as thread_pool:
            for fit in self.fit_alphas(alphas, thread_pool):
                results += [fit] if isinstance(fit, Result) else self.report_results(fit)
        return results

    def report_results(self, segment: Segment) -> list[Result]:
        """Return the results of `segment`, after passing each to the progress and the callback."""
        results = create_results(self.problem, segment)
        if self.options.verbose:
            stopping = StoppingCriterion(1, self.options.tol, 0.0, True)
            with report_progress(True, stopping, self.problem.size) as report:
                for result in results:
                    report(result.history[0], result.gap or 0.0)
        if callback := self.options.callback:
            for result in results:
                callback(result)
        return results
