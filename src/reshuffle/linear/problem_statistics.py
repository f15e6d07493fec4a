"""The properties of a linear problem that solver selection depends on."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from reshuffle.linear.hessians.cost_model import estimate_factorization_cost
from reshuffle.linear.hessians.factored import (
    can_factor_exact_hessian,
    should_factor_by_class,
    should_factor_full,
)
from reshuffle.linear.hessians.preconditioner import should_avoid_factorization, supports_low_rank
from reshuffle.linear.hessians.schur_cost import estimate_schur_cost
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.augmented_lagrangian import compute_initial_smoothing
from reshuffle.linear.solvers.catalyst import estimate_condition_number
from reshuffle.linear.solvers.interior_point import supports_interior_point


class ProblemStatistics(NamedTuple):
    """Costs are in the cost units of `cost_model`.

    The callable fields are lazy: they read the data, or few of the selection rules need them.
    """

    row_count: int
    column_count: int
    output_count: int
    coefficient_count: int
    """Of all outputs, with the intercepts if they are fitted."""
    matrix_cost: float
    """The cost of reading every row once."""
    pass_cost: float
    """The cost of a gradient for all outputs."""
    has_l1_penalty: bool
    has_l2_penalty: bool
    is_quadratic: bool
    has_flat_pieces: bool
    is_in_memory: bool
    is_distributed: bool
    max_factored_dimension: int
    """The order of the largest matrix that the storage allows to be factored."""
    can_factor_by_class: bool
    """One Hessian for each output fits in memory."""
    should_factor_full: bool
    """One Hessian of all outputs fits in memory, and is worth its cost."""
    affords_exact_hessian: bool
    """The Hessian of all rows and outputs is affordable as a fallback."""
    supports_interior_point: Callable[[], bool]
    should_avoid_factorization: Callable[[], bool]
    """A much smaller matrix than the Hessian is likely to be a good preconditioner."""
    estimate_factorization_cost: Callable[[], float]
    """Of sampling and factoring one output's Hessian."""
    estimate_condition_number: Callable[[], float]
    """Mean curvature times squared row norm, over the L2 weight. It reads the row norms."""
    compute_smoothing: Callable[[], float]
    """The smoothing that Newton's method needs for the loss, or 0. It may sample the targets."""
    has_bounds: bool = False
    has_groups: bool = False
    estimate_schur_cost: Callable[[float], float] = partial(max, math.inf)
    """Of the exact Hessian with its levels eliminated; infinite where that does not apply, or
    evidently exceeds the argument. It may take a pass."""
    supports_low_rank: Callable[[], bool] = bool
    """A sample of the dense rows, or all of them, can precondition conjugate gradients."""
    is_binary_classification: bool = False
    is_on_device: bool = False
    is_piecewise_linear_regression: bool = False


def collect_statistics(objective: Objective) -> ProblemStatistics:
    """Return the statistics of `objective` without reading its rows."""
    problem, storage, penalty = objective.problem, objective.storage, objective.penalty
    return ProblemStatistics(
        row_count=problem.size,
        column_count=problem.columns,
        output_count=objective.output_count,
        coefficient_count=problem.dimension,
        matrix_cost=objective.single_output_cost,
        pass_cost=objective.pass_cost,
        has_l1_penalty=bool(penalty.l1_weight),
        has_l2_penalty=bool(penalty.l2_weight),
        is_quadratic=objective.loss.is_quadratic,
        has_flat_pieces=has_flat_pieces(objective.loss),
        is_in_memory=storage.is_in_memory,
        is_distributed=storage.is_distributed,
        max_factored_dimension=storage.max_factored_dimension,
        can_factor_by_class=should_factor_by_class(objective),
        should_factor_full=should_factor_full(objective),
        affords_exact_hessian=can_factor_exact_hessian(objective),
        supports_interior_point=partial(supports_interior_point, objective),
        should_avoid_factorization=partial(should_avoid_factorization, objective),
        estimate_factorization_cost=partial(estimate_factorization_cost, objective),
        estimate_condition_number=partial(estimate_condition_number, objective),
        compute_smoothing=partial(compute_initial_smoothing, objective),
        has_bounds=penalty.has_bounds,
        has_groups=penalty.has_groups,
        estimate_schur_cost=partial(estimate_schur_cost, objective),
        supports_low_rank=partial(supports_low_rank, objective),
        is_binary_classification=objective.loss.is_classification and objective.output_count == 1,
        is_on_device=storage.is_on_device,
        is_piecewise_linear_regression=objective.loss.is_piecewise_linear_regression,
    )
