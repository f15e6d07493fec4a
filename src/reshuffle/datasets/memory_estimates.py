"""Estimate the memory of a fit, to decide where its rows are stored."""

from reshuffle.runtime.memory import estimate_model_bytes, estimate_row_state_bytes
from reshuffle.storage.base import MAX_FACTORED_DIMENSION

SOLVER_HESSIAN_BYTES = 16  # for each pair of columns: the Hessian, and its factor under L1
_CLASS_PAIR_BYTES = 24  # the multinomial gap's matrix of flows between classes, and its temporaries
_MULTINOMIAL_CLASS_BYTES = 4096  # its entries in the temporaries of 64 rows, and its Hessian object
_SOLVER_BYTES = 16_384  # the Python objects of one class's solver
_COEFFICIENT_PAIR_BYTES = 64  # eight float64 matrices of the Hessian's shape
_ROW_COPY_FACTOR = 1.5  # an L1 fit copies up to half of the columns


def estimate_class_bytes(output_count: int, is_one_vs_rest: bool) -> int:
    """Return the memory that the classes take besides the coefficients and the rows' state."""
    if output_count == 1:
        return 0
    if is_one_vs_rest:
        return output_count * _SOLVER_BYTES
    return output_count * (_MULTINOMIAL_CLASS_BYTES + _CLASS_PAIR_BYTES * output_count)


def estimate_in_memory_bytes(
    stored_bytes: int, row_count: int, column_count: int, output_count: int, is_one_vs_rest: bool
) -> float:
    """Return the peak memory of a fit whose rows, of `stored_bytes`, stay in memory."""
    hessian_dimension = min(column_count * output_count, MAX_FACTORED_DIMENSION)
    working_bytes = (
        row_count * estimate_row_state_bytes(output_count)
        + estimate_model_bytes(column_count, output_count)
        + _COEFFICIENT_PAIR_BYTES * hessian_dimension**2
        + estimate_class_bytes(output_count, is_one_vs_rest)
    )
    if is_one_vs_rest and output_count > 1 and column_count <= MAX_FACTORED_DIMENSION:
        working_bytes += output_count * SOLVER_HESSIAN_BYTES * column_count**2
    return _ROW_COPY_FACTOR * stored_bytes + working_bytes
