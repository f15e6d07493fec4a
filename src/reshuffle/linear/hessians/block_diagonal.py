"""The Hessian without the terms between classes."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.linear.hessians.base import Hessian, solve_subproblem
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import kernel

_SOLVE_SPEEDUP = 2  # elements of a factor in the time of one entry


def _compute_class_table(sample: Sample) -> Sample:
    """Return the diagonals of the rows' Hessians, with a row for each class."""
    probabilities = sample.curvatures
    table = np.empty(probabilities.shape[::-1])
    _fill_class_table(probabilities, table)
    return sample._replace(curvatures=table)


@kernel
def _fill_class_table(probabilities: Floats, table: Floats) -> None:
    for i in range(np.uint64(len(probabilities))):
        row_sum = 0.0
        for k in range(np.uint64(len(table))):
            row_sum += probabilities[i, k]
        for k in range(np.uint64(len(table))):
            table[k, i] = max(probabilities[i, k] * (1 - probabilities[i, k] / row_sum), 0.0)


def _select_class(class_index: int, sample: Sample) -> Sample:
    return sample._replace(curvatures=sample.curvatures[class_index])


class BlockDiagonalHessian:
    """One Hessian per output, each built by `create_hessian` from that output's curvatures."""

    def __init__(
        self,
        objective: Objective,
        samples: list[Sample],
        create_hessian: Callable[[Objective, list[Sample]], Hessian],
        rank: int | None = None,
    ) -> None:
        """`rank` is the number of rows of each Hessian's factor, if that is not square."""
        storage, output_count, width = objective.storage, objective.output_count, objective.width
        self.thread_pool = objective.thread_pool
        self.solve_cost = output_count * (rank or width) * width
        if output_count == 1:
            self.class_hessians = [create_hessian(objective, samples)]
            return
        tables, class_pool = storage.map(_compute_class_table, samples), self.thread_pool
        if storage.is_in_memory:  # classes run in parallel, on one thread each
            objective = copy.copy(objective)
            objective.thread_pool = class_pool.create_serial_pool()
        else:
            class_pool = class_pool.create_serial_pool()

        def create_class_hessian(k: int) -> Hessian:
            return create_hessian(objective, storage.map(partial(_select_class, k), tables))

        classes = [(k,) for k in range(output_count)]
        self.class_hessians = class_pool.starmap(create_class_hessian, classes, objective.pass_cost)

    def solve(self, gradient: Floats) -> Floats:
        if len(self.class_hessians) == 1:
            return self.class_hessians[0].solve(gradient)
        gradients = gradient.reshape(-1, len(self.class_hessians)).T
        pairs = list(zip(self.class_hessians, gradients, strict=True))
        steps = self.thread_pool.starmap(
            lambda hessian, part: hessian.solve(part), pairs, self.solve_cost / _SOLVE_SPEEDUP
        )
        return np.column_stack(steps).ravel()

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        output_count = len(self.class_hessians)
        class_penalty = penalty.restrict_to_one_output(output_count)
        steps = [
            solve_subproblem(hessian, x[k::output_count], gradient[k::output_count], class_penalty)
            for k, hessian in enumerate(self.class_hessians)
        ]
        return np.column_stack(steps).ravel()
