"""Decide which Hessians of a problem can be factored within the limits on memory and cost."""

from reshuffle.linear.hessians.cost_model import (
    CLASS_PAIR_OVERHEAD_COST,
    MAX_CLASS_PAIR_PASSES,
    MAX_EXACT_CLASSES,
    MAX_IN_MEMORY_FACTORS,
    MAX_UNCONDITIONAL_CLASS_PAIRS,
    PYTHON_OVERHEAD_COST,
    estimate_factorization_cost,
)
from reshuffle.linear.objective import Objective


def _can_store_full_hessian(objective: Objective) -> bool:
    coefficient_count = objective.problem.columns * objective.output_count
    return coefficient_count <= objective.storage.max_factored_dimension


def can_factor_exact_hessian(objective: Objective) -> bool:
    """Return whether a fallback may factor the Hessian of all rows, a pass per pair of classes."""
    return _can_store_full_hessian(objective) and objective.output_count <= MAX_EXACT_CLASSES


def should_factor_full(objective: Objective) -> bool:
    """Return whether to factor one matrix for all outputs, at a Gram matrix per pair of classes."""
    if not _can_store_full_hessian(objective):
        return False
    if objective.penalty.has_groups:  # the alternative is a diagonal preconditioner
        return can_factor_exact_hessian(objective)
    pair_count = objective.output_count * (objective.output_count - 1) / 2
    if pair_count <= MAX_UNCONDITIONAL_CLASS_PAIRS:
        return True
    pair_cost = estimate_factorization_cost(objective) + CLASS_PAIR_OVERHEAD_COST
    pass_cost = objective.pass_cost + 2 * PYTHON_OVERHEAD_COST
    return pair_count * pair_cost < MAX_CLASS_PAIR_PASSES * pass_cost


def should_factor_by_class(objective: Objective) -> bool:
    """Return whether one factored matrix per output fits in memory, and no group spans outputs."""
    storage, output_count = objective.storage, objective.output_count
    if output_count > 1 and objective.penalty.has_groups:
        return False
    factor_count = min(output_count, MAX_IN_MEMORY_FACTORS if storage.is_in_memory else 1)
    max_element_count = storage.max_factored_dimension**2 * factor_count
    return objective.problem.columns**2 * output_count <= max_element_count
