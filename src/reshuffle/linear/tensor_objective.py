"""The passes of `Objective` over rows on a PyTorch device. Points and gradients are on the host.

Objectives, gradients and gaps are float64. Only Hessians may be float32.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from reshuffle.linear.multinomial import MultinomialObjective
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.tensor_losses import (
    LogisticTensorLoss,
    MultinomialTensorLoss,
    SquaredTensorLoss,
)
from reshuffle.matrix.tensor_matrix import TensorMatrix
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear


class TensorSample(NamedTuple):
    """The Hessian of every row's loss."""

    factors: Tensor
    """Of `multiply_hessians`, in the precision of products with the Hessian."""


class TensorObjective(Objective):
    """The one block's linear predictors and duals are tensors, with a column for each output."""

    def __init__(self, problem: Linear, thread_pool: ThreadPool) -> None:
        super().__init__(problem, thread_pool)
        (block,) = self.blocks
        self.rows = rows = cast(TensorMatrix, block.rows)
        loss_type = SquaredTensorLoss if self.loss.is_quadratic else LogisticTensorLoss
        loss_type = MultinomialTensorLoss if self.output_count > 1 else loss_type
        self.row_loss = loss_type(rows.upload_array(block.labels)[:, None])
        self.weights = rows.upload_array(np.atleast_1d(block.get_row_weights()))[:, None]
        state: Any = self.weights.new_zeros((2, block.size, self.output_count))
        self.predictors: Tensor = state[0]
        self.duals: Tensor = state[1]
        self.blocks = [block._replace(linear_predictors=state[0], duals=state[1])]

    def _multiply_rows(self, x: Floats, dtype: torch.dtype = torch.float64) -> Tensor:
        return self.rows.multiply_table(self.rows.upload_array(x.reshape(self.width, -1), dtype))

    def _sum_rows(self, values: Tensor) -> float:
        return float((self.weights * values).sum())

    def _compute_loss_gradients(self) -> Floats:
        """Return `Evaluation.loss_gradients` for the current duals."""
        duals = self.weights * self.duals
        if self.output_count > 1 or not self.problem.free_intercept:
            return self.rows.multiply_transposed(duals).reshape(1, -1)
        by_sign = torch.hstack([duals.clamp(max=0), duals.clamp(min=0)])
        return self.rows.multiply_transposed(by_sign).T

    def compute_loss_gradient(
        self, x: Floats, parts: Sequence[Any], keep_duals: bool = False
    ) -> tuple[float, Floats]:
        """`parts` must be `all_rows`."""
        self.predictors[:] = self._multiply_rows(x)
        losses, derivatives = self.row_loss.compute_values(self.predictors)
        if not keep_duals:
            self.duals[:] = derivatives
        return self._sum_rows(losses), self._compute_loss_gradients()

    def _scale_duals(self, dual_factors: Floats) -> Tensor:
        factors = self.rows.upload_array(dual_factors)
        return self.duals * factors[(self.duals > 0).long()]

    def sum_row_gaps(self, dual_factors: Floats) -> float:
        gaps = self.row_loss.compute_fenchel_gaps(self._scale_duals(dual_factors), self.predictors)
        return max(self._sum_rows(gaps), 0.0)

    def compute_null_objective(self, x: Floats) -> float:
        self.predictors[:] = self.rows.upload_array(x[-self.output_count :])
        return self.compute_cached_loss() + self.penalty.compute_value(x)

    def prepare_hessian_product(self, samples: list[Any], dtype: DTypeLike = float) -> list[Any]:
        return samples

    def _multiply_row_hessians(self, sample: TensorSample, vector: Floats) -> Tensor:
        directions = self._multiply_rows(vector, sample.factors.dtype)
        return self.row_loss.multiply_hessians(sample.factors, directions)

    def multiply_hessian(
        self, parts: list[Any], vector: Floats, dtype: DTypeLike = float
    ) -> Floats:
        products = self._multiply_row_hessians(parts[0], vector)
        products *= self.weights.to(products.dtype)
        return self.rows.multiply_transposed(products).reshape(1, -1)

    def correct_duals(self, evaluation: Evaluation, samples: list[Any], step: Floats) -> Evaluation:
        changes = self._multiply_row_hessians(samples[0], step)
        self.duals[:] = self.row_loss.clip_duals(self.duals - changes)
        return replace(evaluation, loss_gradients=self._compute_loss_gradients())


class MultinomialTensorObjective(TensorObjective, MultinomialObjective):
    def _scale_duals(self, dual_factors: Floats) -> Tensor:
        return self.duals * self.rows.upload_array(dual_factors)[self.row_loss.labels]

    def _compute_scaled_gradient(self, dual_factors: Floats) -> Floats:
        duals = self.weights * self._scale_duals(dual_factors)
        return self.rows.multiply_transposed(duals).ravel()

    def _sum_transition_rates(self) -> Floats:
        # A product is repeatable; the atomic additions of `index_add` are not.
        indicators = torch.zeros_like(self.duals).scatter_(1, self.row_loss.labels, 1.0)
        return move_to_host(indicators.T @ (self.weights * self.duals))

    def _clear_class_duals(self, class_mask: Array) -> None:
        is_cleared = self.rows.upload_array(class_mask, torch.bool)
        self.duals[:] = self.row_loss.clip_duals(self.duals.masked_fill(is_cleared, 0.0))


def create_tensor_objective(problem: Linear, thread_pool: ThreadPool) -> TensorObjective:
    cls = MultinomialTensorObjective if problem.output_count > 1 else TensorObjective
    return cls(problem, thread_pool)
