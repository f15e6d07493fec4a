"""CoCoA+: SDCA on distributed blocks, whose local copies of x are averaged once an epoch.

Ma, Smith, Jaggi, Jordan, Richtarik and Takac (2015), "Adding vs. Averaging in Distributed
Primal-Dual Optimization".

Rows never move between blocks, so convergence is fast at first and then slow. The solver therefore
reports a stall early, and Newton's method continues.
"""

from functools import partial

import numpy as np

from reshuffle.linear.losses import Loss
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.sdca import Sdca
from reshuffle.linear.solvers.sdca_kernel import StepRule, run_sdca_steps
from reshuffle.matrix.blocks import Block
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import split_into_calls

# With more than one block:
_EPOCH_BUDGET_DIVISOR = 10
_MIN_EPOCHS = 3


def _run_local_epoch(
    loss: Loss,
    rule: StepRule,
    order: Order,
    epoch: int,
    table: Floats,
    block: Block,
    block_index: int,
) -> tuple[Floats, Floats]:
    row_indices = order.generate_indices(block.size, epoch, block_index)
    sums, table = np.zeros(2), table.copy()
    for start, stop in split_into_calls(block.size, block.estimate_cost() * table.shape[1]):
        sums += run_sdca_steps(loss, rule, block, row_indices, start, stop, table)
    return sums, table


class DistributedSdca(Sdca):
    def __init__(
        self, objective: Objective, order: Order, x0: Floats | None, epoch_budget: float
    ) -> None:
        if len(objective.blocks) > 1:
            epoch_budget /= _EPOCH_BUDGET_DIVISOR
            self.min_epochs = _MIN_EPOCHS
        super().__init__(objective, order, x0, epoch_budget)

    def _choose_thread_count(self) -> int:
        """Return 1: the client holds one copy of x."""
        return 1

    def _run_blocks(self, epoch: int) -> Floats:
        objective, block_count = self.objective, len(self.objective.blocks)
        rule = self._create_step_rule(block_count)
        task = partial(_run_local_epoch, objective.loss, rule, self.order, epoch, self.tables[0])
        results = objective.storage.collect(task, objective.blocks, range(block_count))
        sums, tables = zip(*results, strict=True)
        self.tables[0] = sum(tables) / block_count
        return np.sum(sums, axis=0)
