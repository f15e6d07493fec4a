"""Solve a ridge problem for several targets from one factorisation."""

import numpy as np

from reshuffle.engine.driver import CONVERGED, RUNNING
from reshuffle.engine.result import Epoch, Result
from reshuffle.linear.hessians.cost_model import should_solve_directly
from reshuffle.linear.problem import Linear
from reshuffle.linear.ridge.design import RidgeDesign
from reshuffle.linear.ridge.inverses import generate_inverses
from reshuffle.linear.ridge.tall import compute_centered_gram
from reshuffle.linear.ridge.wide import compute_wide_errors
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

_MAX_SOLUTION_FLOATS = 2**25  # every target is solved at every distinct penalty


def create_results(
    design: RidgeDesign, coefficients: Floats, shifts: Floats, tol: float
) -> list[Result]:
    """Certify each column of `coefficients`. Rounding may leave some unconverged."""
    intercepts, objectives, gaps = design.certify_coefficients(coefficients, shifts)
    points = np.column_stack([coefficients.T, intercepts])[:, : design.problem.dimension]
    results = []
    for x, objective, gap in zip(points, objectives.tolist(), gaps.tolist(), strict=True):
        converged, history = gap <= tol * objective, [Epoch(1, "newton", objective, gap, True)]
        message = CONVERGED if converged else RUNNING
        results.append(Result(x.copy(), objective, gap, converged, message, history))
    return results


def should_solve_together(problems: list[Linear]) -> bool:
    """Return whether `solve_targets` applies, and costs less than a fit for each of `problems`."""
    problem, alphas = problems[0], {problem.alpha for problem in problems}
    settings, size = problem.column_settings, min(problem.size, problem.columns)
    if not (problems[1:] and problem.storage.is_in_memory and min(alphas) > 0):
        return False
    if settings and (settings.has_bounds or not settings.factors.all()):
        return False
    return (
        size <= problem.storage.max_active_set_size
        and (len(alphas) - 1) * len(problems) * size <= _MAX_SOLUTION_FLOATS
        and should_solve_directly(problem.blocks[0].estimate_cost(), size, len(problems))
    )


def solve_targets(problems: list[Linear], tol: float, thread_pool: ThreadPool) -> list[Result]:
    """Solve `problems`, which differ only in y and alpha."""
    design, row_count = RidgeDesign(problems, thread_pool), problems[0].size
    shifts = row_count * np.array([problem.alpha for problem in problems])
    negated_shifts, indices = np.unique(-shifts, return_inverse=True)
    if row_count <= problems[0].columns:
        errors = compute_wide_errors(design, -negated_shifts, keep_residuals=False)
        return create_results(design, errors.compute_coefficients(indices), shifts, tol)
    gram = compute_centered_gram(design)
    runs = generate_inverses(gram, design.scales, -negated_shifts, 0.0, thread_pool)
    solutions = np.concatenate([run.solve_columns(design.cross_products) for run in runs])
    return create_results(design, solutions[indices, np.arange(len(problems))].T, shifts, tol)
