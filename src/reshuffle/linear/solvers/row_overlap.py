"""Choose the mini-batch size of SDCA from how much a row's step changes the others' predictors.

A step is a long chain of dependent operations. The processor overlaps the chains of rows that
start from the same x, which is safe while their combined update does not overshoot. The bound is a
spectral norm, as in Takac, Bijral, Richtarik and Srebro (2013), "Mini-Batch Primal and Dual
Methods for SVMs".
"""

from functools import partial

import numpy as np

from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.sdca_kernel import NORM
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats

_MIN_ROWS = 20_000  # with fewer, the estimate costs more than it saves
_SAMPLED_BLOCKS, _SAMPLED_ROWS, _POWER_ITERATIONS = 4, 256, 4
_GROUP_SIZES = 8, 4, 2
_MAX_OVERLAP = 0.75  # the fraction of a row's residual that the rest of its group may correct


def _estimate_overlap(
    inverse_metric: Floats, smoothness: float, column_count: int, block: Block
) -> float:
    """Estimate the spectral norm of the sampled rows' interactions, divided by the other rows."""
    row_indices = np.arange(0, block.size, 1 + block.size // _SAMPLED_ROWS, dtype=np.uint32)
    row_count = len(row_indices)
    rows = block.rows.extract_rows(column_count, row_indices)
    entry_rows = np.repeat(np.arange(row_count), np.diff(rows.indptr))
    entry_columns = np.unique(rows.indices, return_inverse=True)[1]
    values = np.abs(rows.data) * np.sqrt(
        inverse_metric[rows.indices if len(inverse_metric) > 2 else 0]
    )
    norms = block.records[row_indices, NORM]
    weights = np.ones(row_count) * block.get_row_weights(row_indices)
    row_scales = np.sqrt(weights / (1 / smoothness + weights * norms + 1e-300))
    vector, eigenvalue = np.full(row_count, row_count**-0.5), 0.0
    for _ in range(_POWER_ITERATIONS):
        steps = row_scales * vector
        updates = np.bincount(entry_columns, values * steps[entry_rows])[entry_columns]
        linear_predictors = (
            np.bincount(entry_rows, values * updates, row_count) + inverse_metric[-1] * steps.sum()
        )
        vector = row_scales * (linear_predictors - norms * steps)
        eigenvalue = float(np.linalg.norm(vector))
        vector /= eigenvalue or 1.0
    return eigenvalue / max(row_count - 1, 1)


def choose_group_size(objective: Objective, inverse_metric: Floats, thread_count: int) -> int:
    """Return how many rows may step from the same x.

    It is 1 for dense rows and for several outputs, where one row saturates the processor.
    """
    problem = objective.problem
    if (
        problem.size < _MIN_ROWS
        or objective.output_count > 1
        or isinstance(objective.blocks[0].rows, DenseMatrix)
    ):
        return 1
    smoothness = objective.loss.get_smoothness()
    task = partial(_estimate_overlap, inverse_metric, smoothness, problem.columns)
    overlap = thread_count * max(
        objective.storage.collect(task, objective.blocks[:_SAMPLED_BLOCKS])
    )
    return next((size for size in _GROUP_SIZES if (size - 1) * overlap <= _MAX_OVERLAP), 1)
