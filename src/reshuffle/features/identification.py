"""Make the coefficients of an unpenalised fit of a table unique, and record how."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.features.reference_levels import DeclaredOrders, choose_references, find_indicators
from reshuffle.features.schema import Schema
from reshuffle.linear.identification import identify_columns, zero_redundant_columns
from reshuffle.linear.problem import Linear
from reshuffle.linear.ridge.minimum_norm import has_independent_columns
from reshuffle.linear.separated_indicators import find_separated_indicators, saturate_indicators
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.engine.result import Result


def needs_identification(problem: Linear, schema: Schema) -> bool:
    """Return whether `problem` is unpenalised, unless a sample of plain numbers has full rank."""
    if problem.alpha:
        return False
    if schema.column_count > len(schema.numeric):
        return True
    has_full_rank = partial(has_independent_columns, problem.columns)
    if problem.columns > problem.storage.max_factored_dimension:
        return False
    with limit_blas_threads():
        return not any(problem.storage.collect(has_full_rank, problem.blocks[:1]))


class TableIdentification:
    """Solve `prepare_problem(problem)` in place of `problem`, and pass on `finish_result`'s.

    Problems that differ only in the targets of a squared loss can share one identification.
    """

    def __init__(
        self, problem: Linear, schema: Schema, orders: DeclaredOrders, n_jobs: int | None
    ) -> None:
        self.n_jobs = n_jobs
        with limit_blas_threads(), ThreadPool(n_jobs) as thread_pool:
            self.separated = find_separated_indicators(
                problem, find_indicators(schema), thread_pool
            )
            problem, partition, _ = self.separated
            references = choose_references(schema, orders, partition.is_empty)
            self.identification = identify_columns(problem, partition, references, thread_pool)
        separated, is_aliased = self.separated.columns, self.identification.is_aliased.copy()
        is_aliased[separated] = False
        self.schema = schema._replace(
            reference_features=tuple(np.flatnonzero(self.identification.is_reference).tolist()),
            aliased_features=tuple(np.flatnonzero(is_aliased).tolist()),
            separated_features=tuple(separated.tolist()),
        )

    def prepare_problem(self, problem: Linear) -> Linear:
        problem = self.separated.problem if self.separated.directions else problem
        return problem.copy_with(identification=self.identification)

    def finish_result(self, result: Result) -> Result:
        problem = self.prepare_problem(self.separated.problem)
        x = problem.pad_point(result.x)
        with limit_blas_threads(), ThreadPool(self.n_jobs) as thread_pool:
            zero_redundant_columns(problem, x, thread_pool)
        saturate_indicators(self.separated, x)
        return replace(result, x=x[: problem.dimension])
