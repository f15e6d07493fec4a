"""Fit a matrix completion model to ratings with integer-coded users and items."""

import os
from typing import Any

from reshuffle.completion.factors import Factors
from reshuffle.completion.implicit.problem import ImplicitFeedback
from reshuffle.completion.problem import Completion
from reshuffle.engine.driver import Callback
from reshuffle.engine.result import Result
from reshuffle.optimize.options import DEFAULT_OPTIONS, SolverOptions
from reshuffle.optimize.solving import solve_problem
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_choice

# Completion has defaults of its own: its `tol` is a decrease per epoch, not a duality gap.
DEFAULT_TOL, DEFAULT_EPOCHS = 0.01, 500


def factorize_ratings(
    users: Any,
    items: Any,
    ratings: Any,
    *,
    implicit: bool = False,
    rank: int | None = None,
    alpha: float | None = None,
    confidence: float | None = None,
    order: str = DEFAULT_OPTIONS.order,
    epochs: int | None = None,
    tol: float = DEFAULT_TOL,
    seed: int = DEFAULT_OPTIONS.seed,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Factors, Result]:
    """Fit `ratings`, whose `users` and `items` are zero-based codes. `implicit` allows None.

    `MatrixCompletion` documents the other parameters. The caller reports nonconvergence.
    """
    options = SolverOptions(
        order=order,
        epochs=DEFAULT_EPOCHS if epochs is None else epochs,
        tol=tol,
        seed=seed,
        callback=callback,
        checkpoint=checkpoint,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    check_choice("implicit", implicit, (False, True))
    if implicit and order != DEFAULT_OPTIONS.order:
        raise ValueError(
            f"order={order!r} is unsupported with implicit feedback, whose solver has no order."
        )
    if not implicit and confidence is not None:
        raise ValueError(f"confidence={confidence!r} needs implicit=True or --implicit.")
    if not implicit and ratings is None:
        raise ValueError("ratings is None: give one column of them, or set implicit=True.")
    with ThreadPool(n_jobs) as thread_pool:
        problem = (
            ImplicitFeedback(users, items, ratings, rank, alpha, confidence, int(seed))
            if implicit
            else Completion(users, items, ratings, rank, alpha, thread_pool)
        )
        result = solve_problem(problem, None, options)
        return problem.extract_factors(result.x, thread_pool), result
