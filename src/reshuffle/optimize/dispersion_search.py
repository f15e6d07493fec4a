"""Fit a negative binomial model and its dispersion, by minimising over each in turn.

The two are orthogonal in the Fisher information, so a few rounds suffice. The joint problem is not
convex: the gap is that of the coefficients, at the dispersion that the result reports.

Venables and Ripley (2002), "Modern Applied Statistics with S", section 7.4.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from reshuffle.engine import driver
from reshuffle.engine.result import Epoch, Result
from reshuffle.linear.dispersion import MAX_DISPERSION
from reshuffle.linear.problem import Linear
from reshuffle.optimize.options import SolverOptions
from reshuffle.runtime.thread_pool import ThreadPool

_MAX_ROUNDS = 200
_MIN_TOL = 1e-10  # relative; rounding limits the estimate of the dispersion


def _continue_history(history: list[Epoch], dispersion: float, result: Result) -> Result:
    """Return one round's `result` as that of the search, whose earlier rounds are `history`."""
    rows = [row._replace(epoch=row.epoch + len(history)) for row in result.history]
    return replace(result, history=history + rows, dispersion=dispersion)


def _report_epoch(
    callback: driver.Callback, history: list[Epoch], dispersion: float, result: Result
) -> object:
    """A round's convergence is not yet that of the dispersion."""
    return callback(replace(_continue_history(history, dispersion, result), converged=False))


def fit_with_dispersion(
    solve: Callable[[Linear, Any, SolverOptions], Result],
    problem: Linear,
    x0: Any,
    options: SolverOptions,
) -> Result:
    """Alternate `solve` with estimates of the dispersion. The rounds share the limit on epochs."""
    options, history = options.share_checkpoint_directory(), list[Epoch]()
    max_epochs = options.count_steps(problem.size) // problem.size
    dispersion, previous_change, tol = problem.loss.dispersion, math.inf, max(options.tol, _MIN_TOL)
    for _ in range(_MAX_ROUNDS):
        problem = problem.copy_with_dispersion(dispersion)
        callback = options.callback and partial(
            _report_epoch, options.callback, history, dispersion
        )
        result = solve(problem, x0, replace(options, callback=callback))
        result = _continue_history(history, dispersion, result)
        history = result.history
        if result.message not in (driver.CONVERGED, driver.COMPLETED):
            return replace(result, converged=False)
        with ThreadPool(options.n_jobs) as thread_pool:
            estimate = problem.estimate_dispersion(result.x, thread_pool)
        if estimate.dispersion == MAX_DISPERSION:
            return replace(result, converged=False, message=driver.UNBOUNDED)
        change = abs(estimate.dispersion - dispersion)
        # Changes stop shrinking once they are due to the tolerance of the coefficients.
        is_noise = change >= previous_change and estimate.gain <= tol * result.objective
        if change <= tol * dispersion or is_noise:
            return result
        if len(history) >= max_epochs:
            message = driver.EPOCH_LIMIT_REACHED if options.early_stopping else driver.COMPLETED
            return replace(result, converged=False, message=message)
        options = replace(options, epochs=max_epochs - len(history))
        dispersion, x0, previous_change = estimate.dispersion, result.x, change
    return replace(result, converged=False, message=driver.STALLED)
