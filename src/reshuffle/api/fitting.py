"""Fit a linear model, or a regularisation path, to data files."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from reshuffle.api.file_problems import FileProblem, run_on_files
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.grouped_folds import assign_stored_groups
from reshuffle.datasets.formats import ReadOptions
from reshuffle.engine.result import Result
from reshuffle.features.identification import TableIdentification, needs_identification
from reshuffle.features.schema import Schema
from reshuffle.io.paths import Paths
from reshuffle.linear.problem import Linear
from reshuffle.model_selection.cross_validation import CrossValidation, select_penalty
from reshuffle.model_selection.paths import (
    PenaltyPath,
    compute_default_alphas,
    solve_path,
    sort_alphas,
)
from reshuffle.models.model import Model
from reshuffle.models.registry import compute_parameters, get_alpha_scale, select_estimator
from reshuffle.optimize.solving import solve_problem


class FitOutput(NamedTuple):
    model: Model
    problem: Linear
    validation: CrossValidation | None


def fit_model(data: Paths, read_options: ReadOptions, config: FitConfig) -> FitOutput:
    """Read the files in `data` and fit them. The caller reports nonconvergence."""
    return run_on_files(
        partial(_fit_problem, data, read_options, config), data, read_options, config
    )


def _get_folds(problem: Linear, read_options: ReadOptions, config: FitConfig) -> tuple[Linear, Any]:
    if read_options.cv_groups is not None:
        return assign_stored_groups(problem, config.cv, config.seed)
    if not (isinstance(config.cv, Integral) or problem.storage.is_in_memory):
        raise ValueError(
            "Fold labels, splitters and (train, test) pairs are unsupported as cv for rows "
            f"{problem.storage.description}, which are not in the files' order. Use a fold count, "
            "with cv_groups to name a column of labels."
        )
    return problem, config.cv


def _solve_identified(data: Paths, inputs: FileProblem) -> tuple[Result, Schema]:
    from reshuffle.features.declared_orders import read_file_orders  # Arrow is slow to import

    problem, schema, options = inputs.problem, inputs.layout.schema, inputs.solver_options
    table = TableIdentification(problem, schema, read_file_orders(schema, data), options.n_jobs)
    result = solve_problem(table.prepare_problem(problem), inputs.x0, options)
    return table.finish_result(result), table.schema


def _fit_problem(
    data: Paths, read_options: ReadOptions, config: FitConfig, inputs: FileProblem
) -> FitOutput:
    problem, layout, class_labels, column_options, options, x0 = inputs
    schema, validation = layout.schema, None
    if config.cv is None and schema and needs_identification(problem, schema):
        result, schema = _solve_identified(data, inputs)
    elif config.cv is None:
        result = solve_problem(problem, x0, options)
    else:
        problem, folds = _get_folds(problem, read_options, config)
        validation = select_penalty(problem, folds, None, options, config.cv_rule)
        problem, result = problem.copy_with_alpha(validation.alpha), validation.result
    estimator = select_estimator(config.loss, problem.l1_ratio)
    parameters = compute_parameters(estimator, problem, config.C or 1.0) | {
        "max_iter": config.epochs,
        "tol": config.tol,
        "order": config.order,
        "random_state": config.seed,
        "n_jobs": config.n_jobs,
        "fit_intercept": config.fit_intercept,
    }
    parameters |= column_options.get_given_parameters()
    if layout.schema:  # the estimators' default depends on the data
        parameters["standardize"] = column_options.standardize
    if config.class_weight:
        parameters["class_weight"] = config.class_weight
    model = Model(
        estimator,
        parameters,
        *problem.split(result.x),
        [result],
        class_labels,
        first_index=None if layout.schema else layout.first_index,
        schema=schema,
        validations=[validation.scale_alphas(get_alpha_scale(estimator, problem))]
        if validation
        else (),
    )
    return FitOutput(model, problem, validation)


def fit_path(
    data: Paths, read_options: ReadOptions, config: FitConfig, alphas: Sequence[float] | int
) -> PenaltyPath:
    """Fit the files in `data` at `alphas`, or at that many penalties over the default range."""

    def solve_grid(inputs: FileProblem) -> PenaltyPath:
        problem = inputs.problem
        if isinstance(alphas, int):
            default_grid = compute_default_alphas(problem)
            grid = np.geomspace(default_grid[0], default_grid[-1], alphas)
        else:
            grid = sort_alphas(problem, alphas)
        results = list(solve_path(problem, grid, inputs.solver_options))
        return PenaltyPath(grid, results, problem.copy_with(classes=inputs.class_labels))

    alpha_count = alphas if isinstance(alphas, int) else len(alphas)
    return run_on_files(solve_grid, data, read_options, config, alpha_count)
