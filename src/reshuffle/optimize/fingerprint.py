"""Identify a problem. Checkpoints store these descriptions, so they must never change."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from reshuffle.completion.implicit.problem import ImplicitFeedback
from reshuffle.completion.problem import Completion, Factorization
from reshuffle.finite_sum.custom_objective import CustomObjective
from reshuffle.finite_sum.quadratic import Quadratic
from reshuffle.finite_sum.schedules import compute_step_sizes
from reshuffle.finite_sum.sgd_options import SgdOptions
from reshuffle.finite_sum.terms import SumObjective
from reshuffle.finite_sum.update_rule import UpdateRule
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import CsrMatrix, DenseMatrix
from reshuffle.orders import Order
from reshuffle.problems import Problem
from reshuffle.runtime.arrays import Array, Floats, map_leaves
from reshuffle.storage.disk import iterate_chunks

_PERTURBATION = 1e-3  # relative; at x0 itself, often zero, different functions can agree
_SCHEDULE_SAMPLE_COUNT = 8
_SAMPLED_CALLS = 3  # of a custom order or update rule


def compute_digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        digest.update(f"{array.shape}{array.dtype.str}".encode())
        for chunk in iterate_chunks(array):
            digest.update(chunk)
    return digest.hexdigest()


def _compute_block_digest(block: Block) -> str:
    rows = block.rows
    arrays: list[Array] = [block.labels, block.weights, block.offsets]
    if isinstance(rows, DenseMatrix):
        return compute_digest([*arrays, rows.values])
    entries = slice(rows.starts[0], rows.starts[-1])
    values = rows.values[entries] if isinstance(rows, CsrMatrix) else rows.value
    return compute_digest([*arrays, rows.starts - rows.starts[0], rows.columns[entries], values])


def _describe_linear(problem: Linear) -> dict[str, Any]:
    block_digests = problem.storage.collect(_compute_block_digest, problem.blocks)
    class_arrays = [
        np.empty(0) if array is None else array
        for array in (problem.classes, problem.own_class_weights)
    ]
    description = {
        "data": compute_digest([block_digests, problem.columns, *class_arrays]),
        "loss": problem.loss.name,
        "delta": None,
        **{name: getattr(problem.loss, name) for name in problem.loss.parameter_names},
        "penalty": [problem.alpha, problem.l1_ratio],
        "intercept": [problem.fit_intercept, problem.free_intercept],
    }
    if settings := problem.column_settings:
        # The scales follow from the data, and their last digits depend on the thread count.
        arrays = settings.factors, settings.is_standardized, settings.lower, settings.upper
        groups = () if settings.groups is None else settings.groups
        description["penalty"] = [
            problem.alpha,
            problem.l1_ratio,
            compute_digest([*arrays, groups]),
        ]
    return description


def _describe_finite_sum(objective: SumObjective, x0: Floats) -> dict[str, Any]:
    """Identify a user's functions by their gradients at a point near `x0`."""
    if isinstance(objective, Quadratic):
        return {"data": compute_digest([objective.A, objective.b])}
    assert isinstance(objective, CustomObjective)
    arrays = [
        argument
        for argument in objective.problem.args
        if isinstance(argument, np.ndarray) and not argument.dtype.hasobject
    ]
    x = x0.copy()
    x[:-1] += _PERTURBATION * (1 + abs(x0[:-1])) * np.cos(np.arange(objective.dimension))
    if objective.problem.vectorized:  # the terms' own gradients would take a call each
        squares = np.square(objective.compute_gradient(x))
    else:
        squares = objective.compute_squared_gradient_norms(x)
    return {
        "data": compute_digest([[objective.size, objective.dimension], *arrays]),
        "gradient": f"{squares @ (2 + np.cos(np.arange(len(squares)))):.9g}",
        "penalty": [objective.alpha, 0.0],
    }


def _describe_completion(problem: Completion) -> dict[str, Any]:
    rows = problem.users.rows, problem.items.rows
    outliers = [problem.tails.originals] if problem.tails else []
    return {
        "data": compute_digest([problem.grid.records, *rows, problem.rating_scale, *outliers]),
        "rank": problem.rank,
        "penalty": problem.alpha,
    }


def _describe_feedback(problem: ImplicitFeedback) -> dict[str, Any]:
    return {
        "data": compute_digest([*problem.interactions.sides[0], problem.median_count]),
        "rank": problem.rank,
        "penalty": problem.alpha,
        "confidence": problem.confidence,
    }


def describe_problem(
    problem: Problem | Factorization, objective: SumObjective | None, x0: Floats | None
) -> dict[str, Any]:
    """Return the settings that identify `problem`. Only a general finite sum needs `objective`."""
    if isinstance(problem, Linear):
        return _describe_linear(problem)
    if isinstance(problem, Completion):
        return _describe_completion(problem)
    if isinstance(problem, ImplicitFeedback):
        return _describe_feedback(problem)
    assert objective
    return _describe_finite_sum(objective, np.zeros(objective.width) if x0 is None else x0)


def describe_order(order: Order, term_count: int) -> str:
    """Return an order's name. A custom one is identified by the indices of its first epochs."""
    if order.function is None:
        return order.name
    epochs = (order.generate_indices(term_count, epoch) for epoch in range(_SAMPLED_CALLS))
    return f"{order.name} {compute_digest(epochs)[:12]}"


def describe_method(options: SgdOptions, objective: SumObjective | None) -> str:
    """Return the method with its options. A user's rule is identified by a few fixed steps."""
    parts, method = [str(options.method)], options.method
    if isinstance(method, UpdateRule):
        assert objective
        x, gradient, step_size, state = method.create_example(objective.dimension)
        for _ in range(_SAMPLED_CALLS):
            method.run_interpreted(x, gradient + x, step_size, state)
        parts.append(f"checksum={x @ (2 + gradient):.9g}")
    if options.batch_size > 1:
        parts.append(f"batch_size={options.batch_size}")
    if options.momentum:
        parts.append(f"momentum={options.momentum}")
    return " with ".join(parts)


def describe_step(step: Any, term_count: int, step_count: int) -> Any:
    """Return a constant step size, or a sample of a schedule's first `step_count` step sizes."""
    if not callable(step):
        return step and float(step)
    indices = np.unique(np.geomspace(1, step_count, _SCHEDULE_SAMPLE_COUNT).astype(int)) - 1
    return [float(compute_step_sizes(step, term_count, int(t), 1, 1)[0, 0]) for t in indices]


def list_shared_objects(problem: Problem | Factorization) -> list[Any]:
    """Return the parts of `problem` that a snapshot references instead of copying."""
    objects: list[Any] = [problem]
    if isinstance(problem, Linear):
        objects.append(problem.storage)
        map_leaves(objects.append, tuple(problem.blocks), np.ndarray)
        objects.extend(filter(None, [problem.column_names, problem.column_settings]))
    return objects
