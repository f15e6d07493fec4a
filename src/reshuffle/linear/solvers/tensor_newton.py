"""`Newton`, with conjugate gradients, on rows that a PyTorch device holds.

Only the rows' curvatures and the preconditioner have a tensor form.
"""

from typing import Any

import torch

from reshuffle.linear.hessians.base import Hessian
from reshuffle.linear.hessians.gram import is_float32_sufficient
from reshuffle.linear.hessians.tensor_blocks import TensorBlocks
from reshuffle.linear.solvers.newton import Newton
from reshuffle.linear.tensor_objective import TensorObjective, TensorSample
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.tensors import move_to_host


class TensorNewton(Newton):
    objective: TensorObjective

    def __init__(self, objective: TensorObjective, start: Floats, tol: float) -> None:
        super().__init__(objective, start, tol=tol)
        self.norms = objective.rows.upload_array(objective.blocks[0].norms)[:, None] + 1

    def _collect_curvatures(self, stride: int) -> Floats:
        objective = self.objective
        curvatures = objective.row_loss.compute_curvatures(objective.duals[::stride])
        return move_to_host(objective.weights[::stride] * curvatures)

    def _sample_rows(self) -> list[Any]:
        objective, loss = self.objective, self.objective.row_loss
        curvatures = objective.weights * loss.compute_curvatures(objective.duals)
        trace = float((self.norms * curvatures).sum(dim=0).max())
        is_narrow = objective.rows.values.dtype != torch.float64
        self.dtype = torch.float64
        if is_narrow and is_float32_sufficient(trace, objective.penalty):
            self.dtype = torch.float32
        factors = loss.compute_hessian_factors(objective.duals).to(self.dtype)
        return [TensorSample(factors.clamp(min=self.hessian_damping * objective.typical_curvature))]

    def _create_preconditioner(self, cached: Hessian | None) -> Hessian:
        return cached or TensorBlocks(self.objective, self.dtype)
