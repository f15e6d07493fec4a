"""Estimated costs of a batch, in stored matrix entries, and the memory limits on its size."""

import math

from reshuffle.linear.hessians.cost_model import PYTHON_OVERHEAD_COST
from reshuffle.linear.path.coordinate_model import ENTRY_COST, MAX_FREE_COLUMNS, CoordinateModel
from reshuffle.linear.path.expansion import estimate_expansion_cost
from reshuffle.linear.path.gram_model import GramModel
from reshuffle.linear.path.working_set import PathData, WorkingSet
from reshuffle.matrix.row_matrix import DENSE_ENTRIES_PER_COST
from reshuffle.runtime.simd import LANE_COUNT

BATCH_OVERHEAD_COST = 5 * PYTHON_OVERHEAD_COST
_FACTOR_COST = 1 / 100  # times the cube of the variables
_MATRIX_COST = 8  # for each element: allocating, summing and permuting
_SOLVE_COST = 3  # for each element of the Hessian and each point, over all iterations
_TYPICAL_POINT_COUNT, _TYPICAL_BATCH_COUNT = 10, 8
_MIN_ITERATIONS, _MAX_ITERATIONS = 3.0, 7.0
_MIN_NEW_ENTRIES, _GRAM_GROWTH, _COORDINATE_GROWTH = 48, 0.6, 16
_MIN_TABLE_FLOATS = 2**22
_BUDGET_BYTES_PER_TABLE_FLOAT = 8 * 32  # each thread holds a table and a temporary copy
_MAX_LANE_GROUPS = 2  # more points would lie too far from their starts
_GENERAL_L1_PASSES, _GENERAL_L2_PASSES = 60, 30
_L2_HESSIAN_FRACTION = 0.2  # of an L2 fit: the rest of its cost is passes, by either solver
_MAX_ASPECT_RATIO, _TYPICAL_CONDITION_NUMBER = 0.7, 5.0
_MIN_ROWS_PER_COLUMN = 4
_MAX_POINT_COUNT = 128


def can_factor(data: PathData, size: int) -> bool:
    storage = data.storage
    return size <= (
        storage.max_active_set_size if storage.is_in_memory else storage.max_factored_dimension
    )


def estimate_factoring_cost(data: PathData, size: int, matrix_cost: float) -> float:
    """Return the cost of forming and factoring the Hessian of `size` variables."""
    algebra_cost = size * size * (_MATRIX_COST + _FACTOR_COST * size)
    return estimate_expansion_cost(data, size, matrix_cost) + algebra_cost


def estimate_gram_cost(working_set: WorkingSet, point_count: int) -> float:
    """Return the cost of a batch's `GramModel`; infinite if it exceeds the memory limit."""
    data, size = working_set.data, len(working_set.entries)
    if not can_factor(data, size):
        return math.inf
    solve_cost = _SOLVE_COST * size * size * point_count
    return estimate_factoring_cost(data, size, working_set.matrix_cost) + solve_cost


def estimate_sweep_cost(working_set: WorkingSet, point_count: int) -> float:
    """Return the cost of a sweep of `CoordinateModel`; infinite where it is unsupported."""
    data = working_set.data
    if not data.storage.is_in_memory or len(data.blocks) > 1 or data.free_count > MAX_FREE_COLUMNS:
        return math.inf
    entry_count = working_set.matrix_cost * (DENSE_ENTRIES_PER_COST if data.is_dense else 1)
    entry_count *= len(working_set.entries) / len(working_set.columns)
    entry_count += 2 * data.problem.size * data.output_count + 5 * len(working_set.entries)
    overhead = PYTHON_OVERHEAD_COST / 5 * data.output_count
    return (ENTRY_COST * entry_count + overhead) * math.ceil(point_count / count_lanes(data))


def estimate_sweep_factor(support_size: int, row_count: int) -> float:
    """Return how much slower coordinate descent becomes as the support approaches the rows.

    It follows the Marchenko-Pastur condition number of that many random columns.
    """
    root = math.sqrt(min(support_size / row_count, _MAX_ASPECT_RATIO))
    return max(1.0, ((1 + root) / (1 - root)) ** 2 / _TYPICAL_CONDITION_NUMBER)


def count_lanes(data: PathData) -> int:
    """Return how many points coordinate descent solves in the time of one."""
    return LANE_COUNT * min(data.thread_pool.size, _MAX_LANE_GROUPS)


def estimate_cost_per_alpha(working_set: WorkingSet, point_count: int, model_cost: float) -> float:
    data = working_set.data
    pass_cost = data.estimate_pass_cost(data.matrix_cost, max(point_count, LANE_COUNT))
    return (model_cost + 2 * pass_cost + BATCH_OVERHEAD_COST) / point_count


def choose_new_entry_count(data: PathData, kept_count: int, uses_coordinates: bool) -> int:
    """Return how many entries a working set may gain: few, unless they cost less than a pass."""
    if uses_coordinates:
        return _COORDINATE_GROWTH * kept_count
    fixed_cost = BATCH_OVERHEAD_COST + data.estimate_pass_cost(
        data.matrix_cost, _TYPICAL_POINT_COUNT
    )
    # New sparse columns are short, and add few pairs of entries.
    size, matrix_cost = _MIN_NEW_ENTRIES, data.matrix_cost * data.is_dense
    while can_factor(data, kept_count + 2 * size) and (
        estimate_factoring_cost(data, size, matrix_cost) < fixed_cost / 4
    ):
        size = size * 4 // 3
    return max(size, int(_GRAM_GROWTH * kept_count))


def choose_iteration_count(
    working_set: WorkingSet, model: GramModel | CoordinateModel, point_count: int
) -> float:
    """Return the iterations that a batch should take: more, if its fixed costs dominate."""
    data, size, matrix_cost = working_set.data, len(working_set.entries), working_set.matrix_cost
    if not (data.storage.is_in_memory and isinstance(model, GramModel)):
        return _MAX_ITERATIONS
    fixed_cost = BATCH_OVERHEAD_COST + estimate_factoring_cost(data, size, matrix_cost)
    fixed_cost += _MIN_ITERATIONS * (data.matrix_cost + matrix_cost + 2 * PYTHON_OVERHEAD_COST)
    point_cost = data.estimate_pass_cost(matrix_cost, point_count) - matrix_cost
    point_cost += size * size * point_count
    return min(_MIN_ITERATIONS + fixed_cost / point_cost, _MAX_ITERATIONS)


def should_use_all_entries(data: PathData, path_count: int = 1) -> bool:
    """Return whether a Hessian of all entries costs less than the alternative.

    That is a working set under an L1 term, and otherwise the general solvers. For squared loss, one
    Hessian serves every batch of `path_count` paths.
    """
    size, problem = data.width * data.output_count, data.problem
    cost = estimate_factoring_cost(data, size, data.matrix_cost)
    share_count = _TYPICAL_BATCH_COUNT * path_count if problem.loss.is_quadratic else 1
    if problem.l1_ratio:
        pass_cost = data.estimate_pass_cost(data.matrix_cost, _TYPICAL_POINT_COUNT)
        budget = (pass_cost + BATCH_OVERHEAD_COST) * (2 * share_count if share_count > 1 else 1)
    else:  # every alpha has a factor of its own
        budget = estimate_general_cost(data) - _FACTOR_COST * size**3
        budget *= share_count if share_count > 1 else _L2_HESSIAN_FRACTION
    return can_factor(data, size) and cost < budget


def estimate_general_cost(data: PathData) -> float:
    """Return the cost of one warm-started fit by the general solvers."""
    pass_count = _GENERAL_L1_PASSES if data.problem.l1_ratio else _GENERAL_L2_PASSES
    return pass_count * (data.estimate_pass_cost(data.matrix_cost, 1) + PYTHON_OVERHEAD_COST)


def compute_budget_per_alpha(working_set: WorkingSet) -> float:
    """Return the cost above which the general solvers are faster.

    They are slow if the support nearly interpolates the rows, or if passes are expensive.
    """
    data = working_set.data
    has_many_rows = data.problem.size > _MIN_ROWS_PER_COLUMN * len(working_set.columns)
    return estimate_general_cost(data) if has_many_rows and data.storage.is_in_memory else math.inf


def compute_max_point_count(data: PathData, column_count: int) -> int:
    """Return how many points' gradients for `column_count` columns fit in memory; possibly 0."""
    budget = data.storage.budget
    floats = budget // _BUDGET_BYTES_PER_TABLE_FLOAT if budget else _MIN_TABLE_FLOATS
    if data.storage.is_in_memory:
        floats = max(_MIN_TABLE_FLOATS, int(data.matrix_cost), column_count * data.output_count)
    return min(floats // (column_count * data.output_count), _MAX_POINT_COUNT)
