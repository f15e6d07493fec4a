"""Select the solvers for a linear problem.

`select_solver` is a pure function of a problem's statistics, the options and the cost model.
"""

import math
from typing import NamedTuple

from reshuffle.linear.cost_model import DEFAULT_COST_MODEL, CostModel
from reshuffle.linear.problem_statistics import ProblemStatistics
from reshuffle.linear.solver_spec import SolverSpec, SwitchRule

_NEWTON = SolverSpec("newton")
_SUBSAMPLED_THEN_NEWTON = SolverSpec("sequence", (SolverSpec("subsampled_newton"), _NEWTON))
_EXACT_NEWTON = SolverSpec("exact_newton")
_EXACT_INTERIOR_POINT = SolverSpec("exact_interior_point")


class SelectionOptions(NamedTuple):
    """The arguments of a fit that selection depends on."""

    method: str = "auto"
    order: str = "reshuffle"
    tol: float = 1e-6
    epochs: float = math.inf
    has_warm_start: bool = False

    @property
    def is_automatic(self) -> bool:
        """Whether neither `method` nor `order` asks for stochastic epochs."""
        return self.method == "auto" and self.order == "reshuffle"


def select_solver(
    statistics: ProblemStatistics,
    options: SelectionOptions,
    cost_model: CostModel = DEFAULT_COST_MODEL,
) -> SolverSpec:
    """Return the solvers to run. Raise ValueError if `options` do not suit the problem."""
    _check_options(statistics, options)
    if statistics.is_on_device:
        return _NEWTON
    initial_size = cost_model.initial_working_set_size
    has_working_set = statistics.has_l1_penalty and statistics.column_count > 2 * initial_size
    is_wide = has_working_set and statistics.column_count > statistics.row_count
    if _prefers_interior_point(statistics, options, cost_model) and not is_wide:
        return SolverSpec("row_aggregation")
    if has_working_set:
        spec = _add_safeguard(statistics, SolverSpec("working_set", initial_size=initial_size))
        if _prefers_continuation(statistics, options, cost_model):
            return SolverSpec("sequence", (SolverSpec("continuation"), spec))
        return spec
    is_unconstrained = not (_is_penalized(statistics) or statistics.has_bounds)
    if _prefers_schur_newton(statistics, options, cost_model):
        spec = SolverSpec("schur_newton")
    elif statistics.is_quadratic and statistics.should_factor_full and is_unconstrained:
        return SolverSpec("least_squares")
    else:
        spec = select_core_solver(statistics, options, cost_model, options.has_warm_start)
    spec = _add_safeguard(statistics, spec)
    has_extra_epochs = (
        options.method == "auto"
        and options.tol <= cost_model.max_extra_epochs_tol
        and statistics.row_count * statistics.coefficient_count <= cost_model.max_extra_epochs_size
    )
    return SolverSpec("extra_epochs", (spec,)) if has_extra_epochs else spec


def select_core_solver(
    statistics: ProblemStatistics,
    options: SelectionOptions,
    cost_model: CostModel,
    has_start: bool,
) -> SolverSpec:
    """Return the solvers without wrappers, for a whole problem or a working set's subproblem.

    `has_start` says whether this problem has a starting point. Subproblems after the first have
    one even if the fit has no warm start.
    """
    if _prefers_interior_point(statistics, options, cost_model):
        return _EXACT_INTERIOR_POINT
    smoothing = statistics.compute_smoothing()
    is_short_run = options.epochs <= cost_model.max_monotone_epochs
    if options.has_warm_start and is_short_run and options.is_automatic:
        return SolverSpec("irls") if smoothing else _NEWTON

    if (
        options.method in ("auto", "dual")
        and _is_penalized(statistics)
        and not statistics.has_groups
    ):
        epoch_budget = _estimate_newton_epochs(statistics, cost_model, has_start) * (
            cost_model.nonsmooth_newton_factor if smoothing else 1
        )
        if options.method == "dual" or _prefers_sdca(
            statistics, cost_model, smoothing > 0, epoch_budget
        ):
            algorithm = "distributed_sdca" if statistics.is_distributed else "sdca"
            second = _complete_newton(statistics, cost_model, _NEWTON, smoothing)
            return SolverSpec(
                "sequence", (SolverSpec(algorithm, epoch_budget=epoch_budget), second)
            )

    # Stochastic steps would discard a starting point.
    is_subsampled = (
        not has_start
        and statistics.can_factor_by_class
        and (not options.is_automatic or _is_subsampling_worthwhile(statistics, cost_model))
    )
    newton = _SUBSAMPLED_THEN_NEWTON if is_subsampled else _NEWTON
    return _complete_newton(statistics, cost_model, newton, smoothing)


def _is_penalized(statistics: ProblemStatistics) -> bool:
    return statistics.has_l2_penalty or statistics.has_l1_penalty


def _check_options(statistics: ProblemStatistics, options: SelectionOptions) -> None:
    if options.method == "dual" and not _is_penalized(statistics):
        raise ValueError("method='dual' is unsupported with alpha=0. Use method='auto'.")
    if options.method == "dual" and statistics.has_groups:
        raise ValueError("method='dual' is unsupported with groups. Use method='auto'.")
    if statistics.can_factor_by_class:
        return
    if statistics.has_groups and not options.is_automatic:
        cause = (
            "a multinomial loss"
            if statistics.output_count > 1
            else _describe_excess_size(statistics)
        )
        raise ValueError(
            f"method={options.method!r} with order={options.order!r} is unsupported with groups "
            f"and {cause}. Use method='auto' and order='reshuffle'."
        )
    if options.method == "preconditioned":
        raise ValueError(
            f"method='preconditioned' is unsupported with {_describe_excess_size(statistics)}. "
            "Use method='auto'."
        )
    if options.order != "reshuffle" and not _is_penalized(statistics):
        raise ValueError(
            f"order={options.order!r} is unsupported with alpha=0 and "
            f"{_describe_excess_size(statistics)}. Use order='reshuffle' or alpha > 0."
        )


def _describe_excess_size(statistics: ProblemStatistics) -> str:
    columns = f"{statistics.column_count:,} columns"
    maximum = f"maximum {statistics.max_factored_dimension:,}"
    if statistics.output_count == 1:
        return f"{columns} ({maximum})"
    return f"{columns} for {statistics.output_count:,} classes ({maximum}; fewer with many classes)"


def _estimate_newton_epochs(
    statistics: ProblemStatistics, cost_model: CostModel, has_start: bool
) -> float:
    """Estimate the cost of Newton's method on a smooth loss, in SDCA epochs."""
    output_count, max_epochs = statistics.output_count, cost_model.newton_cg_epochs
    if statistics.supports_low_rank():
        max_epochs = _convert_to_epochs(statistics, cost_model, cost_model.low_rank_passes)
    if not statistics.can_factor_by_class:
        return max_epochs if statistics.has_l2_penalty else cost_model.fista_epochs
    factorization_count = cost_model.factorizations_per_output * output_count
    cost = factorization_count * statistics.estimate_factorization_cost()
    pass_count = cost_model.full_hessian_passes
    if not statistics.should_factor_full:
        cost *= cost_model.block_factorization_fraction
        pass_count = cost_model.block_hessian_passes
    elif has_start and not statistics.has_l1_penalty:
        cost *= cost_model.warm_factorization_fraction
    return min(_convert_to_epochs(statistics, cost_model, pass_count, cost), max_epochs)


def _convert_to_epochs(
    statistics: ProblemStatistics, cost_model: CostModel, pass_count: int, other_cost: float = 0.0
) -> float:
    cost = other_cost + pass_count * (statistics.pass_cost + cost_model.call_overhead)
    return cost / (
        statistics.matrix_cost * (1 + statistics.output_count) + cost_model.call_overhead
    )


def _prefers_schur_newton(
    statistics: ProblemStatistics, options: SelectionOptions, cost_model: CostModel
) -> bool:
    """Without a penalty, the alternatives need a larger Hessian of all rows, or CG."""
    if not options.is_automatic:
        return False
    if not _is_penalized(statistics):
        return statistics.estimate_schur_cost(math.inf) < math.inf
    factorization_count, pass_count = 1.0, 2
    if not statistics.is_quadratic:
        factorization_count, pass_count = cost_model.schur_factorizations, cost_model.schur_passes
    epoch_cost = 2 * statistics.matrix_cost + cost_model.call_overhead
    max_epochs = _estimate_newton_epochs(statistics, cost_model, options.has_warm_start)
    cost = factorization_count * statistics.estimate_schur_cost(
        max_epochs * epoch_cost / factorization_count
    )
    epochs = (cost + pass_count * (statistics.pass_cost + cost_model.call_overhead)) / epoch_cost
    if epochs >= max_epochs:
        return False
    # SDCA converges linearly, so its epochs grow with the digits of `tol`.
    digit_ratio = math.log(max(options.tol, math.ulp(1.0)), cost_model.calibration_tol)
    min_epochs = cost_model.min_sdca_epochs * digit_ratio
    return epochs <= min_epochs * (1 + math.sqrt(statistics.estimate_condition_number()))


def _prefers_continuation(
    statistics: ProblemStatistics, options: SelectionOptions, cost_model: CostModel
) -> bool:
    """Return whether an L1 problem may nearly interpolate its rows, with a cheap factorization.

    SDCA and FISTA are then slow. With more rows they are faster than the path to the solution.
    """
    if statistics.has_groups or not options.is_automatic:
        return False
    row_count, pass_cost = statistics.row_count, statistics.pass_cost + cost_model.call_overhead
    return (
        not (options.has_warm_start and options.epochs <= cost_model.max_monotone_epochs)
        and row_count <= statistics.column_count
        and row_count**3 / cost_model.cholesky_speedup
        <= cost_model.interpolation_passes * pass_cost
        and not statistics.compute_smoothing()
    )


def _prefers_interior_point(
    statistics: ProblemStatistics, options: SelectionOptions, cost_model: CostModel
) -> bool:
    """Return whether to start with the method. Without an L2 term, the others are very slow."""
    return (
        statistics.is_piecewise_linear_regression
        and options.is_automatic
        and not (options.has_warm_start and options.epochs <= cost_model.max_monotone_epochs)
        and statistics.affords_exact_hessian
        and (
            not statistics.has_l2_penalty
            or statistics.column_count <= cost_model.max_interior_point_columns
        )
    )


def _prefers_sdca(
    statistics: ProblemStatistics, cost_model: CostModel, needs_smoothing: bool, epoch_budget: float
) -> bool:
    if not (statistics.can_factor_by_class or statistics.supports_low_rank()):
        return True
    min_epochs = cost_model.min_sdca_epochs * (
        cost_model.nonsmooth_sdca_factor if needs_smoothing else 1
    )
    if min_epochs >= epoch_budget:  # saves reading the row norms
        return False
    # In a classifier of many rows a minority may hold the curvature. Importance passes then
    # outrun CG at any condition number, and otherwise SDCA soon yields.
    if (
        statistics.is_binary_classification
        and not needs_smoothing
        and statistics.row_count > min(statistics.column_count, statistics.max_factored_dimension)
        and epoch_budget >= _convert_to_epochs(statistics, cost_model, cost_model.low_rank_passes)
        and statistics.supports_low_rank()
    ):
        return True
    return min_epochs * (1 + math.sqrt(statistics.estimate_condition_number())) < epoch_budget


def _is_subsampling_worthwhile(statistics: ProblemStatistics, cost_model: CostModel) -> bool:
    """Return whether an epoch of subsampled Newton saves more time than it takes.

    It does not if one Newton step is exact, if the problem is small, or if the epoch would need a
    factorization that Newton's method avoids.
    """
    if statistics.is_quadratic or statistics.row_count < cost_model.min_subsampled_rows:
        return False
    min_row_count = cost_model.min_subsampled_rows_per_coefficient * statistics.coefficient_count
    if statistics.output_count > 1 and statistics.row_count < min_row_count:
        return False
    is_narrow = statistics.column_count + 1 <= cost_model.max_narrow_width
    min_pass_cost = cost_model.call_overhead * (
        cost_model.min_narrow_pass_overheads if is_narrow else cost_model.min_wide_pass_overheads
    )
    return statistics.pass_cost >= min_pass_cost and not statistics.should_avoid_factorization()


def _complete_newton(
    statistics: ProblemStatistics, cost_model: CostModel, spec: SolverSpec, smoothing: float
) -> SolverSpec:
    """Add to the Newton solver `spec` what a loss with flat pieces needs."""
    if smoothing:
        spec = SolverSpec("augmented_lagrangian", (spec,), smoothing=smoothing)
    if not (statistics.has_flat_pieces and statistics.supports_interior_point()):
        return spec
    switch_rule = SwitchRule(
        cost_model.max_hinge_newton_epochs,
        cost_model.min_hinge_newton_epochs,
        cost_model.separable_objective,
        cost_model.nearly_converged_gap,
    )
    return SolverSpec("sequence", (spec, SolverSpec("interior_point")), switch_rule=switch_rule)


def _add_safeguard(statistics: ProblemStatistics, spec: SolverSpec) -> SolverSpec:
    """Add the fallback that is least sensitive to column scales and collinearity."""
    if not statistics.affords_exact_hessian:
        return spec
    fallback = _EXACT_INTERIOR_POINT if statistics.has_flat_pieces else _EXACT_NEWTON
    return SolverSpec("safeguard", (spec, fallback))
