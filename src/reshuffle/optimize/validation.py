"""Check that a problem supports the options, and that its solver's state fits in memory."""

from reshuffle.completion.problem import Factorization
from reshuffle.finite_sum.sgd_options import GRADIENT_METHODS
from reshuffle.linear.problem import Linear
from reshuffle.optimize.options import SolverOptions
from reshuffle.orders import BALANCED, ORDERS
from reshuffle.problems import Problem
from reshuffle.runtime.memory import (
    check_allocation,
    estimate_model_bytes,
    estimate_row_state_bytes,
)


def check_solvable(problem: Problem | Factorization, options: SolverOptions) -> None:
    if isinstance(problem, Linear):
        _check_linear_options(problem, options)
        if problem.storage.is_in_memory:
            _check_memory(problem)
    elif not (options.is_gradient_method or options.method == "auto"):
        raise ValueError(
            f"method={options.method!r} is for Linear problems: use 'auto' or one of "
            f"{', '.join(GRADIENT_METHODS)}."
        )
    elif options.order not in ORDERS and isinstance(problem, Factorization):
        raise ValueError(
            f"order={options.order!r} is unsupported in matrix completion: use one of "
            f"{', '.join(ORDERS)}."
        )


def _check_linear_options(problem: Linear, options: SolverOptions) -> None:
    if options.order == BALANCED and not options.is_gradient_method:
        raise ValueError(
            f"On a Linear problem, order={BALANCED!r} needs method='sgd' or another stochastic "
            f"gradient method, not {options.method!r}."
        )
    if problem.storage.is_on_device and not problem.alpha:
        raise ValueError(
            f"A fit with no penalty is unsupported {problem.storage.description}. Pass X.cpu()."
        )
    if options.radius and problem.penalty.has_bounds:
        raise ValueError(f"radius={options.radius!r} is unsupported with bounds on coefficients.")
    if not problem.storage.is_in_memory and (
        options.is_gradient_method or options.order != "reshuffle"
    ):
        raise ValueError(
            f"The rows are {problem.storage.description}, where they are always reshuffled and "
            f"the methods that take a step size are unsupported: omit order={options.order!r} and "
            f"method={options.method!r}."
        )


def _check_memory(problem: Linear) -> None:
    """Raise MemoryError early: one wrong column index or label can require terabytes."""
    output_count = problem.output_count
    required_bytes = estimate_model_bytes(problem.columns, output_count)
    if output_count > 1:
        required_bytes += problem.size * estimate_row_state_bytes(output_count)
    classes = f" and {output_count:,} classes" if output_count > 1 else ""
    check_allocation(required_bytes, f"{problem.size:,} rows, {problem.columns:,} columns{classes}")
