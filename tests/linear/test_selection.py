"""Solver selection, from tables of statistics. Nothing here fits a model."""

import math

import pytest

from reshuffle.engine.solver import EpochEstimate
from reshuffle.linear.cost_model import DEFAULT_COST_MODEL, CostModel
from reshuffle.linear.problem_statistics import ProblemStatistics
from reshuffle.linear.selection import SelectionOptions, select_core_solver, select_solver
from reshuffle.linear.solver_factory import SOLVER_BUILDERS
from reshuffle.linear.solver_spec import SolverSpec, SwitchRule

# Dense L2-regularized logistic regression. Newton's method costs about 4.8 SDCA epochs.
TALL = ProblemStatistics(
    row_count=100_000,
    column_count=100,
    output_count=1,
    coefficient_count=101,
    matrix_cost=4e6,
    pass_cost=4e6,
    has_l1_penalty=False,
    has_l2_penalty=True,
    is_quadratic=False,
    has_flat_pieces=False,
    is_in_memory=True,
    is_distributed=False,
    max_factored_dimension=2048,
    can_factor_by_class=True,
    should_factor_full=True,
    affords_exact_hessian=True,
    supports_interior_point=lambda: False,
    should_avoid_factorization=lambda: False,
    estimate_factorization_cost=lambda: 2e6,
    estimate_condition_number=lambda: 4.0,
    compute_smoothing=lambda: 0.0,
)

# Changes to TALL.
WIDE = {
    "column_count": 5000,
    "coefficient_count": 5001,
    "can_factor_by_class": False,
    "should_factor_full": False,
    "affords_exact_hessian": False,
}
TINY = {"row_count": 64, "column_count": 63, "coefficient_count": 64}
COSTLY_HESSIAN = {"estimate_factorization_cost": lambda: 1e8}
UNPENALIZED = {"has_l2_penalty": False}
LASSO = {"has_l1_penalty": True, "has_l2_penalty": False}
FEW_ROWS_LASSO = LASSO | WIDE | {"row_count": 500}
GROUPS = {"has_l1_penalty": True, "has_groups": True}
SQUARED = {"is_quadratic": True}
SQUARED_HINGE = {"has_flat_pieces": True, "supports_interior_point": lambda: True}
HINGE = SQUARED_HINGE | {"compute_smoothing": lambda: 2.0}
HUBER = {"has_flat_pieces": True, "compute_smoothing": lambda: 30.0}
QUANTILE = HUBER | LASSO | {"is_piecewise_linear_regression": True}
LEVELS = {"estimate_schur_cost": lambda _: 1e7}
LOW_RANK = {"supports_low_rank": lambda: True}
CLASSIFIER = {"is_binary_classification": True}
SHORT_RUN = {"has_warm_start": True, "epochs": 10}

NEWTON = "safeguard(newton, exact_newton)"
SUBSAMPLED = "safeguard(sequence(subsampled_newton, newton), exact_newton)"
SDCA = "safeguard(sequence(sdca, newton), exact_newton)"

# Each case has the changes to TALL, the options and the expected outline.
CASES = {
    "tall": ({}, {}, SUBSAMPLED),
    "warm start": ({}, {"has_warm_start": True}, NEWTON),
    "quadratic": (SQUARED, {}, NEWTON),
    "one batch": ({"row_count": 749}, {}, NEWTON),
    "two batches": ({"row_count": 750}, {}, SUBSAMPLED),
    "cheap narrow pass": ({"column_count": 31, "pass_cost": 1.9e6}, {}, NEWTON),
    "costly narrow pass": ({"column_count": 31, "pass_cost": 2e6}, {}, SUBSAMPLED),
    "same pass, wider": ({"column_count": 32, "pass_cost": 1.9e6}, {}, SUBSAMPLED),
    "cheap wide pass": ({"pass_cost": 4.9e4}, {}, NEWTON),
    "avoidable factorization": ({"should_avoid_factorization": lambda: True}, {}, NEWTON),
    "explicit order": (SQUARED, {"order": "cyclic"}, SUBSAMPLED),
    "method=preconditioned": (SQUARED | COSTLY_HESSIAN, {"method": "preconditioned"}, SUBSAMPLED),
    "method=dual": ({}, {"method": "dual"}, SDCA),
    "costly Hessian": (COSTLY_HESSIAN, {}, SDCA),
    "costly Hessian, ill-conditioned": (
        COSTLY_HESSIAN | {"estimate_condition_number": lambda: 100.0},
        {},
        SUBSAMPLED,
    ),
    "wide": (WIDE, {}, "sequence(sdca, newton)"),
    "wide and dense": (WIDE | LOW_RANK, {}, "sequence(sdca, newton)"),
    "dense classifier, costly Hessian, ill-conditioned": (
        COSTLY_HESSIAN | LOW_RANK | CLASSIFIER | {"estimate_condition_number": lambda: 100.0},
        {},
        SDCA,
    ),
    "wide and dense, ill-conditioned": (
        WIDE | LOW_RANK | {"estimate_condition_number": lambda: 100.0},
        {},
        "newton",
    ),
    "wide and dense, ill-conditioned classifier": (
        WIDE | LOW_RANK | CLASSIFIER | {"estimate_condition_number": lambda: 100.0},
        {},
        "sequence(sdca, newton)",
    ),
    "wide and dense, ill-conditioned classifier of few rows": (
        WIDE
        | LOW_RANK
        | CLASSIFIER
        | {"estimate_condition_number": lambda: 100.0, "row_count": 99},
        {},
        "newton",
    ),
    "wide, distributed": (
        WIDE | {"is_in_memory": False, "is_distributed": True},
        {},
        "sequence(distributed_sdca, newton)",
    ),
    "wide, unpenalized": (WIDE | UNPENALIZED, {}, "newton"),
    "unpenalized": (UNPENALIZED | COSTLY_HESSIAN, {}, SUBSAMPLED),
    "least squares": (SQUARED | UNPENALIZED, {}, "least_squares"),
    "wide least squares": (SQUARED | UNPENALIZED | WIDE, {}, "newton"),
    "levels": (LEVELS | WIDE, {}, "schur_newton"),
    "levels, least squares": (
        LEVELS | SQUARED | UNPENALIZED,
        {},
        "safeguard(schur_newton, exact_newton)",
    ),
    "levels, cheap sampled Hessian": (LEVELS, {}, SUBSAMPLED),
    "levels, explicit order": (LEVELS | WIDE, {"order": "cyclic"}, "sequence(sdca, newton)"),
    "levels, strong penalty": (
        LEVELS | WIDE | {"estimate_schur_cost": lambda _: 1e8},
        {},
        "sequence(sdca, newton)",
    ),
    "lasso, 256 columns": (LASSO | SQUARED | {"column_count": 256}, {}, NEWTON),
    "lasso, 257 columns": (
        LASSO | SQUARED | {"column_count": 257},
        {},
        "safeguard(working_set, exact_newton)",
    ),
    "bounded least squares": (SQUARED | UNPENALIZED | {"has_bounds": True}, {}, NEWTON),
    "wide, bounded": (WIDE | {"has_bounds": True}, {}, "sequence(sdca, newton)"),
    "groups, costly Hessian": (GROUPS | COSTLY_HESSIAN, {}, SUBSAMPLED),
    "wide groups": (GROUPS | WIDE, {}, "working_set"),
    "wide lasso": (LASSO | WIDE, {}, "working_set"),
    "wide lasso, few rows": (FEW_ROWS_LASSO, {}, "sequence(continuation, working_set)"),
    "wide lasso, few rows, SDCA": (FEW_ROWS_LASSO, {"method": "dual"}, "working_set"),
    "squared hinge": (
        SQUARED_HINGE,
        {"has_warm_start": True},
        "safeguard(sequence(newton, interior_point), exact_interior_point)",
    ),
    "hinge": (
        HINGE,
        {},
        "safeguard(sequence(augmented_lagrangian(sequence(subsampled_newton, newton)), "
        "interior_point), exact_interior_point)",
    ),
    "wide hinge": (
        HINGE | WIDE,
        {},
        "sequence(sdca, sequence(augmented_lagrangian(newton), interior_point))",
    ),
    "Huber": (
        HUBER,
        {"has_warm_start": True},
        "safeguard(augmented_lagrangian(newton), exact_interior_point)",
    ),
    "quantile": (QUANTILE, {}, "row_aggregation"),
    "quantile, short warm run": (QUANTILE, SHORT_RUN, "safeguard(irls, exact_interior_point)"),
    "short warm run": (WIDE, SHORT_RUN, "newton"),
    "short warm run, hinge": (WIDE | HINGE, SHORT_RUN, "irls"),
    "short warm run, method=dual": (WIDE, SHORT_RUN | {"method": "dual"}, "sequence(sdca, newton)"),
    "long warm run": (WIDE, SHORT_RUN | {"epochs": 11}, "sequence(sdca, newton)"),
    "on a device": ({"is_on_device": True}, {}, "newton"),
    "short cold run": (WIDE, {"epochs": 1}, "sequence(sdca, newton)"),
    "tiny": (TINY, {}, f"extra_epochs({NEWTON})"),
    "almost tiny": (TINY | {"row_count": 65}, {}, NEWTON),
    "tiny, large tol": (TINY, {"tol": 1e-4}, NEWTON),
    "tiny, method=dual": (TINY, {"method": "dual"}, SDCA),
}


def select_for_changes(changes, options=None, cost_model=DEFAULT_COST_MODEL):
    return select_solver(TALL._replace(**changes), SelectionOptions(**options or {}), cost_model)


def list_nodes(spec):
    return [spec, *(node for child in spec.children for node in list_nodes(child))]


@pytest.mark.parametrize(("changes", "options", "expected"), CASES.values(), ids=CASES)
def test_statistics_select_expected_solver(changes, options, expected):
    assert str(select_for_changes(changes, options)) == expected


def test_cases_cover_exactly_the_registered_solvers():
    specs = [select_for_changes(changes, options) for changes, options, _ in CASES.values()]
    assert {node.algorithm for spec in specs for node in list_nodes(spec)} == set(SOLVER_BUILDERS)


@pytest.mark.parametrize("options", [{"method": "preconditioned"}, {"order": "cyclic"}])
@pytest.mark.parametrize(("output_count", "cause"), [(1, "5,000 columns"), (3, "a multinomial")])
def test_groups_reject_stochastic_epochs_without_a_factor_by_class(options, output_count, cause):
    with pytest.raises(ValueError, match=f"unsupported with groups and {cause}"):
        select_for_changes(GROUPS | WIDE | {"output_count": output_count}, options)


def test_spec_holds_solver_parameters():
    newton = SolverSpec("augmented_lagrangian", (SolverSpec("newton"),), smoothing=2.0)
    switch_rule = SwitchRule(100, 10, 0.02, 1e-4)
    second = SolverSpec("sequence", (newton, SolverSpec("interior_point")), switch_rule=switch_rule)
    expected = SolverSpec("sequence", (SolverSpec("sdca", epoch_budget=1000.0), second))
    assert select_for_changes(HINGE | WIDE) == expected
    assert select_for_changes(LASSO | WIDE) == SolverSpec("working_set", initial_size=128)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 38.7 / 8.1),
        ({"output_count": 10, "should_factor_full": False}, 122 / 44.1),
        ({"estimate_factorization_cost": lambda: 1e12}, 250),
        (WIDE, 250),
        (WIDE | LOW_RANK, 205 / 8.1),
        (WIDE | LASSO, 60),
        (LOW_RANK | COSTLY_HESSIAN, 205 / 8.1),
        (HINGE, 4 * 38.7 / 8.1),
    ],
)
def test_sdca_epoch_budget_is_estimated_cost_of_newton(changes, expected):
    options = SelectionOptions(method="dual")
    spec = select_core_solver(TALL._replace(**changes), options, DEFAULT_COST_MODEL, False)
    assert spec.children[0].epoch_budget == pytest.approx(expected)


def test_later_working_sets_skip_subsampling_and_are_not_short_runs():
    options = SelectionOptions(epochs=5)
    outlines = [
        str(select_core_solver(TALL._replace(**LASSO | HUBER), options, CostModel(), has_start))
        for has_start in (False, True)
    ]
    assert outlines == [
        "augmented_lagrangian(sequence(subsampled_newton, newton))",
        "augmented_lagrangian(newton)",
    ]


@pytest.mark.parametrize(
    ("changes", "options", "field"),
    [
        ({}, {}, "estimate_condition_number"),
        (WIDE, {}, "estimate_condition_number"),
        (COSTLY_HESSIAN, {"method": "dual"}, "estimate_condition_number"),
        (COSTLY_HESSIAN, {"method": "preconditioned"}, "estimate_condition_number"),
        (COSTLY_HESSIAN, SHORT_RUN, "estimate_condition_number"),
        (COSTLY_HESSIAN | UNPENALIZED, {}, "estimate_condition_number"),
        (LASSO | WIDE, {}, "compute_smoothing"),
    ],
)
def test_unneeded_statistics_are_not_computed(changes, options, field):
    select_for_changes(changes | {field: lambda: pytest.fail(f"{field} was called")}, options)


def test_cost_model_overrides_thresholds():
    cost_model = CostModel(min_sdca_epochs=math.inf, initial_working_set_size=2)
    assert str(select_for_changes(COSTLY_HESSIAN, {}, cost_model)) == SUBSAMPLED
    assert select_for_changes(GROUPS, {}, cost_model).children[0].initial_size == 2


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (UNPENALIZED, {"method": "dual"}, "method='dual' is unsupported with alpha=0"),
        (WIDE, {"method": "preconditioned"}, r"5,000 columns \(maximum 2,048\)"),
        (WIDE | {"output_count": 9}, {"method": "preconditioned"}, "for 9 classes"),
        (WIDE | UNPENALIZED, {"order": "cyclic"}, "order='cyclic' is unsupported with alpha=0"),
    ],
)
def test_unsupported_options_raise(changes, options, message):
    with pytest.raises(ValueError, match=message):
        select_for_changes(changes, options)


@pytest.mark.parametrize(
    ("epoch_count", "objective", "gap", "expected"),
    [
        (9, 0.01, 0.01, False),
        (10, 0.01, 0.01, True),
        (10, 0.01, 1e-7, False),
        (99, 0.5, 0.5, False),
        (100, 0.5, 1e-7, True),
    ],
)
def test_switch_to_interior_point(epoch_count, objective, gap, expected):
    switch_rule = select_for_changes(HINGE).children[0].switch_rule
    assert switch_rule.should_switch(epoch_count, EpochEstimate(objective, gap)) == expected
