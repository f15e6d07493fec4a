"""A block-diagonal preconditioner on a PyTorch device: one factored block for each output.

A block comes from rows sampled in proportion to that output's curvature. If the blocks would be
larger than the rows, each is split into ranges of columns.
"""

from itertools import batched

import torch
from torch import Tensor

from reshuffle.linear.hessians.cholesky import JITTER_GROWTH, MAX_JITTER, MIN_CURVATURE
from reshuffle.linear.tensor_objective import TensorObjective
from reshuffle.matrix.tensor_matrix import MAX_TEMPORARY_SIZE
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.thread_pool import split_range

_MIN_SAMPLE_ROWS_PER_COLUMN = 4
_MIN_FACTOR_BUDGET = 2**27  # entries of all factors, which even few rows may have
_QUANTUM_COUNT = 2**40  # cumulative sums are repeatable on a GPU only in integers


def _sample_rows(curvatures: Tensor, sample_size: int) -> tuple[Tensor, Tensor]:
    """Return a systematic sample for each row of `curvatures`: its indices, and their weights."""
    output_count, row_count = curvatures.shape
    if sample_size >= row_count:
        indices = torch.arange(row_count, device=curvatures.device)
        return indices.expand(output_count, -1), curvatures
    sums = curvatures.sum(dim=1, keepdim=True).clamp(min=MIN_CURVATURE)
    bounds = (curvatures / sums * _QUANTUM_COUNT).long().cumsum(dim=1)
    spacings = bounds[:, -1:] // sample_size
    positions = torch.arange(sample_size, device=bounds.device) * spacings + spacings // 2
    indices = torch.searchsorted(bounds.contiguous(), positions)
    return indices, (sums / sample_size).expand(-1, sample_size)


def _compute_grams(values: Tensor, indices: Tensor, scales: Tensor, width: int) -> Tensor:
    """Return the Gram matrix of each sample of `values`, padded to `width` with a column of 1."""
    grams = scales.new_zeros((len(indices), width, width))
    chunk_size = max(1, MAX_TEMPORARY_SIZE // (len(indices) * width))
    for chunk_indices, chunk_scales in zip(
        indices.split(chunk_size, dim=1), scales[..., None].split(chunk_size, dim=1), strict=True
    ):
        panels = chunk_scales.expand(-1, -1, width).clone(memory_format=torch.contiguous_format)
        panels[..., : values.shape[1]] *= values[chunk_indices]
        grams.baddbmm_(panels.mT, panels)
    return grams


def _invert_factors(grams: Tensor, l2_weights: Tensor) -> Tensor:
    """Return the inverse Cholesky factors of `grams` plus the L2 term. Jitter offsets rounding."""
    matrices, jitter = grams.double(), torch.finfo(grams.dtype).eps
    diagonals = matrices.diagonal(dim1=1, dim2=2) + l2_weights
    diagonals = torch.where(diagonals > MIN_CURVATURE, diagonals, 1.0)
    while jitter < MAX_JITTER:
        matrices.diagonal(dim1=1, dim2=2)[:] = diagonals * (1 + jitter)
        factors, error_codes = torch.linalg.cholesky_ex(matrices)
        if not error_codes.any():
            break
        jitter *= JITTER_GROWTH
    identity = torch.eye(len(l2_weights), dtype=factors.dtype, device=factors.device)
    return torch.linalg.solve_triangular(factors, identity, upper=False).to(grams.dtype)


class TensorBlocks:
    def __init__(self, objective: TensorObjective, dtype: torch.dtype) -> None:
        """Factor the blocks at the current duals. Their products are in `dtype`."""
        self.rows, self.dtype, self.output_count = objective.rows, dtype, objective.output_count
        values, problem = self.rows.values, objective.problem
        width = problem.columns + problem.fit_intercept
        curvatures = objective.weights * objective.row_loss.compute_curvatures(objective.duals)
        l2_weights = objective.penalty.get_l2_weights(problem.dimension)[:: self.output_count]
        budget = max(_MIN_FACTOR_BUDGET, values.numel())
        range_count = min(width, -(-self.output_count * width**2 // budget))
        sample_size = max(
            _MIN_SAMPLE_ROWS_PER_COLUMN * width // range_count, len(values) // self.output_count
        )
        indices, weights = _sample_rows(curvatures.T, sample_size)
        scales = weights.sqrt().to(dtype)
        self.blocks: list[tuple[slice, Tensor]] = []
        for start, stop in split_range(0, width, range_count):
            size, columns = stop - start, slice(start, stop)
            range_weights = self.rows.upload_array(l2_weights[columns])
            inverses = scales.new_empty((self.output_count, size, size))
            batch_size = max(1, MAX_TEMPORARY_SIZE // size**2)
            for batch in batched(range(self.output_count), batch_size, strict=False):
                outputs = slice(batch[0], batch[-1] + 1)
                grams = _compute_grams(values[:, columns], indices[outputs], scales[outputs], size)
                inverses[outputs] = _invert_factors(grams, range_weights)
            self.blocks.append((columns, inverses))

    def solve(self, gradient: Floats) -> Floats:
        table = self.rows.upload_array(gradient.reshape(-1, self.output_count), self.dtype)
        steps = torch.zeros_like(table)
        for columns, inverses in self.blocks:
            vectors = table[columns].T.contiguous()[:, None]
            steps[columns] = (vectors @ inverses.mT @ inverses)[:, 0].T
        return move_to_host(steps.double()).ravel()
