"""A preconditioner for dense rows with too many columns to factor: a sample's Hessian, damped.

It is solved by the Woodbury identity. The damping replaces the curvature that the sample misses.
The last pivots of its kernel matrix estimate that: each is what the earlier rows leave of one row.

Alaoui and Mahoney (2015), "Fast randomized kernel ridge regression with statistical guarantees".
"""

import math
from typing import cast

import numpy as np

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.cholesky import Cholesky
from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.linear.hessians.sampling import count_sampled_rows, subsample_rows
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Sample
from reshuffle.matrix.row_matrix import DENSE_ENTRIES_PER_COST, DenseMatrix
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import split_range

_BUILD_PASSES = 4  # the cost of all outputs' kernel matrices
_MAX_ROW_FRACTION = 0.5  # of the rows that all outputs' samples may copy
_MIN_SAMPLE_SIZE = 32
# Of a column's curvature, in the damping. All of it would spread the L2 term's eigenvalues.
_DIAGONAL_FRACTION = 0.01
_MIN_SHIFT = 1e-6  # relative to the trace; with less, float32 cancels in the Woodbury identity


def choose_rank(objective: Objective) -> int:
    """Return the sample size of each output, or 0 if the preconditioner does not apply."""
    penalty, storage, output_count = objective.penalty, objective.storage, objective.output_count
    if not (
        isinstance(objective.blocks[0].rows, DenseMatrix)
        and storage.is_in_memory
        and penalty.is_pure_l2
        and not penalty.has_unpenalized_columns
    ):
        return 0
    float32_flops = 2 * FLOPS_PER_COST * _BUILD_PASSES * objective.pass_cost
    rank = min(
        math.sqrt(float32_flops / (output_count * objective.width)),
        _MAX_ROW_FRACTION * objective.problem.size / output_count,
        storage.max_factored_dimension,
    )
    return int(rank) if rank >= _MIN_SAMPLE_SIZE else 0


class LowRankHessian:
    """With the columns multiplied by `scales`, it is A'A + `shift`. Threads own ranges of A."""

    def __init__(self, objective: Objective, samples: list[Sample]) -> None:
        problem, penalty = objective.problem, objective.penalty
        samples = subsample_rows(objective, samples, choose_rank(objective))
        diagonal = compute_column_moments(objective, samples).diagonal
        l2_weights = penalty.l2_weight * np.append(
            np.broadcast_to(penalty.l2_factors, objective.width)[:-1], 1.0
        )
        metric = l2_weights + _DIAGONAL_FRACTION * diagonal
        metric *= max(float((diagonal / metric).sum()), 1.0)  # the trace is then at most 1
        self.scales, self.thread_pool = metric**-0.5, objective.thread_pool
        self.scales[-1] *= problem.fit_intercept
        rank = count_sampled_rows(samples)
        self.cost = rank * objective.width / DENSE_ENTRIES_PER_COST
        range_count = self.thread_pool.choose_thread_count(self.cost)
        ranges = list(split_range(0, objective.width, range_count))
        self.columns = [slice(*bounds) for bounds in ranges]
        self.parts = self.thread_pool.starmap(
            lambda start, stop: self._extract_columns(samples, rank, start, stop), ranges, self.cost
        )
        products = self.thread_pool.starmap(
            lambda part: part @ part.T, [(part,) for part in self.parts], self.cost
        )
        kernel_matrix, identity = sum(products, np.zeros((rank, rank))), np.eye(rank)
        self.shift = max(float(np.median(l2_weights / metric)), _MIN_SHIFT)
        if rank:
            pivots = Cholesky(kernel_matrix + self.shift * identity).factor.diagonal()
            self.shift = float(np.median(pivots[3 * rank // 4 :])) ** 2
        self.cholesky = Cholesky(kernel_matrix + self.shift * identity)
        # The damping must not fall below the L2 term, as it would in columns of little curvature.
        self.scales *= np.sqrt(np.minimum(self.shift * metric / l2_weights, 1.0))

    def _extract_columns(self, samples: list[Sample], rank: int, start: int, stop: int) -> Array:
        """Return a range of the columns of A. The last column of all is the intercept's."""
        part, first_row = np.empty((rank, stop - start), np.float32), 0
        for sample in samples:
            row_scales = np.sqrt(sample.curvatures * sample.block.get_row_weights(sample.rows))
            values = cast(DenseMatrix, sample.block.rows).values[sample.rows, start:stop]
            rows, count = part[first_row : (first_row := first_row + len(values))], values.shape[1]
            scales = self.scales[start : start + count]
            np.einsum(
                "ij,i,j->ij", values, row_scales, scales, out=rows[:, :count], casting="same_kind"
            )
            rows[:, count:] = self.scales[-1] * row_scales[:, np.newaxis]
        return part

    def solve(self, gradient: Floats) -> Floats:
        scaled = self.scales * gradient
        norm = np.abs(scaled).max() or 1.0  # keeps float32 in range
        vector = (scaled / norm).astype(np.float32)
        pairs = [(part, vector[c]) for part, c in zip(self.parts, self.columns, strict=True)]
        products = self.thread_pool.starmap(np.matmul, pairs, self.cost)
        solution = self.cholesky.solve(np.sum(products, axis=0)).astype(np.float32)
        pairs = [(solution, part) for part in self.parts]
        correction = np.concatenate(self.thread_pool.starmap(np.matmul, pairs, self.cost))
        return self.scales * (scaled - norm * correction) / self.shift
