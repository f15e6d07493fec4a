"""For squared loss: the moments of every fold's rows, from one product of X with itself.

A training split's moments are the sum of the other folds', and its held-out loss needs no pass.
"""

from functools import partial

import numpy as np

from reshuffle.linear.path import costs
from reshuffle.linear.path.expansion import Expansion, expand_losses
from reshuffle.linear.path.working_set import PathData, WorkingSet
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.model_selection.folds import Folds
from reshuffle.runtime.arrays import Array, RowIndices
from reshuffle.runtime.thread_pool import ThreadPool

_MATRICES_PER_FOLD = 3  # its own moments, its training split's, and their factor
_MATRICES_PER_FIT = 6  # what the limit on a single Hessian allows for


def _find_fold_rows(fold_index: int, _: Block, assignment: Array) -> RowIndices:
    return np.flatnonzero(assignment == fold_index).astype(np.uint32)


def compute_fold_moments(
    problem: Linear, folds: Folds, thread_pool: ThreadPool
) -> list[Expansion | None]:
    """Return each fold's moments, then those of the rows in no fold; or [] if they do not pay."""
    if not (problem.loss.is_quadratic and folds.is_complementary):
        return []
    data = PathData(problem, thread_pool)
    size_factor = max(1.0, folds.fold_count * _MATRICES_PER_FOLD / _MATRICES_PER_FIT) ** 0.5
    is_cheap = costs.should_use_all_entries(data, folds.fold_count)
    if not (is_cheap and costs.can_factor(data, int(data.width * size_factor))):
        return []
    working_set = WorkingSet(data, np.arange(data.width))
    anchor = problem.create_objective(thread_pool).compute_null_model()
    moments: list[Expansion | None] = []
    for fold_index in [*range(folds.fold_count), -1]:
        find_rows = partial(_find_fold_rows, fold_index)
        rows = data.storage.map(find_rows, data.blocks, folds.assignments)
        moments.append(expand_losses(working_set, anchor, rows) if any(map(len, rows)) else None)
    return moments


def sum_moments(
    moments: list[Expansion | None], excluded_index: int | None, scale: float
) -> Expansion:
    """Return `scale` times the sum of `moments` but one. Subtracting that one could cancel."""
    first, *others = (item for k, item in enumerate(moments) if item and k != excluded_index)
    return first._replace(
        loss=scale * sum((item.loss for item in others), first.loss),
        gradient=scale * sum((item.gradient for item in others), first.gradient),
        hessian=scale * sum((item.hessian for item in others), first.hessian),
    )
