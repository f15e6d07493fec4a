"""The protocol of a loss, checked for every entry of the registry."""

import math
import pickle

import numpy as np
import pytest
from numba import njit
from scipy.optimize import minimize_scalar

import reshuffle as rs
from reshuffle.linear import losses
from reshuffle.runtime import vector_math
from reshuffle.runtime.thread_pool import ThreadPool

RANDOM = np.random.default_rng(0)
SMALL = 10 ** RANDOM.uniform(-300, 0, 2000)
OTHER_PARAMETERS = [
    losses.create_loss("tweedie", power=1.3),
    losses.create_loss("negative_binomial", dispersion=0),
    losses.create_loss("quantile", quantile=0.1),
    losses.create_loss("epsilon_insensitive", epsilon=0.25),
    losses.create_loss("squared_epsilon_insensitive", epsilon=0.25),
]


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("exp", [*RANDOM.uniform(-708, 709, 5000), *SMALL, 0.0]),
        ("log", [*RANDOM.uniform(0.5, 2, 5000), *SMALL, *1 / SMALL, 1.0]),
        ("log1p", [*RANDOM.uniform(-1, 1, 5000), *SMALL, *-SMALL, 0.0, 1.0]),
    ],
)
def test_elementary_functions_match_libm(name, points):
    function = getattr(vector_math, name)
    # The fastmath flags of a kernel, which must not propagate into the function.
    compiled = njit(fastmath={"reassoc", "contract"})(lambda x: function(x))
    for x in points:
        expected = getattr(math, name)(x)
        assert abs(compiled(x) - expected) <= 4 * math.ulp(expected)


def list_targets(loss):
    """Return targets from the domain of `loss`, including its boundary if that is in the domain."""
    if loss.is_classification:
        return [-1.0, 1.0]
    domain = loss.target_domain
    if not domain.is_bounded:
        return [0.0, 1.5, -2.5]
    return [domain.lower + (0.0 if domain.includes_lower else 0.01), domain.lower + 1.5]


def parametrize_losses(predicate=lambda loss: True):
    instances = [*map(losses.create_loss, losses.LOSSES), *OTHER_PARAMETERS]
    instances = list(filter(predicate, instances))
    assert instances
    return pytest.mark.parametrize("loss", instances, ids=[loss.name for loss in instances])


@pytest.mark.parametrize(("name", "constructor"), losses.LOSSES.items())
def test_registry_holds_constructors_of_picklable_losses(name, constructor):
    loss = pickle.loads(pickle.dumps(losses.create_loss(name)))
    assert type(loss) is constructor
    assert (loss.name, loss) == (name, constructor())


@pytest.mark.parametrize(
    ("name", "delta", "message"),
    [
        ("cubic", None, "loss='cubic' is unsupported.*'squared'"),
        ("squared", 2.0, "delta=2.0 is unsupported with loss='squared'.*'huber'"),
        ("huber", 0, "delta must be a positive number, not 0"),
        ("huber", math.inf, "delta must be a positive number, not inf"),
    ],
)
def test_invalid_loss_arguments_raise(name, delta, message):
    with pytest.raises(ValueError, match=message):
        losses.create_loss(name, delta=delta)


@parametrize_losses()
@pytest.mark.parametrize("z", [-4.0, -0.3, 0.1, 2.0])
def test_derivatives_and_conjugate_match_the_value(loss, z):
    h = 1e-5
    for y in list_targets(loss):
        u = loss.compute_derivative(z, y)
        assert u == pytest.approx(
            (loss.compute_value(z + h, y) - loss.compute_value(z - h, y)) / (2 * h), abs=1e-8
        )
        difference = loss.compute_derivative(z + h, y) - loss.compute_derivative(z - h, y)
        assert loss.compute_curvature(u, y) == pytest.approx(difference / (2 * h))
        assert loss.compute_curvature(u, y) <= loss.get_smoothness()
        assert loss.compute_fenchel_gap(u, z, y) == pytest.approx(0, abs=1e-14)

        dual = 0.6 * loss.compute_derivative(0.7, y)
        conjugate = -minimize_scalar(lambda t, y=y, v=dual: loss.compute_value(t, y) - v * t).fun
        expected = loss.compute_value(z, y) + conjugate - dual * z
        assert loss.compute_fenchel_gap(dual, z, y) == pytest.approx(expected, abs=1e-7)


@parametrize_losses()
@pytest.mark.parametrize("z", [-4.0, -0.3, 0.1, 2.0])
def test_zero_dual_is_feasible_and_its_gap_is_the_loss(loss, z):
    for y in list_targets(loss):
        assert losses.clip_dual(loss, 0.0, y) == 0
        assert loss.compute_fenchel_gap(0.0, z, y) == pytest.approx(loss.compute_value(z, y))


@parametrize_losses()
def test_typical_curvature_is_positive_and_finite(loss):
    assert 0 < loss.estimate_curvature(np.mean(list_targets(loss))) < math.inf


@parametrize_losses()
def test_dual_step_is_feasible_and_ascends(loss):
    random = np.random.default_rng(0)
    for _ in range(300):
        y, (previous_z, z) = random.choice(list_targets(loss)), random.normal(0, 3, 2)
        u = loss.compute_derivative(previous_z, y) * random.random()
        squared_norm = 10 ** random.uniform(-2, 3)
        new_dual = loss.compute_dual_step(u, z, y, squared_norm)
        assert new_dual == pytest.approx(losses.clip_dual(loss, new_dual, y))
        increase = (
            loss.compute_fenchel_gap(u, z, y)
            - loss.compute_fenchel_gap(new_dual, z, y)
            - squared_norm * (new_dual - u) ** 2 / 2
        )
        assert increase >= -1e-12


@parametrize_losses(lambda loss: loss.target_domain.is_bounded)
def test_target_outside_the_domain_raises_with_its_row_and_value(loss):
    domain = loss.target_domain
    y = np.resize(list_targets(loss), 6)
    y[4] = domain.lower - domain.includes_lower
    with pytest.raises(ValueError, match=f"needs {domain}, but row 4 has y={y[4]:g}"):
        rs.Linear(np.eye(6), y, loss.name)


@parametrize_losses(lambda loss: loss.link == losses.LOG and loss.target_domain.includes_lower)
def test_zero_targets_raise_with_a_log_link_and_a_free_intercept(loss):
    arguments = {"X": np.eye(3), "y": [0, 0, 1], "loss": loss.name, "sample_weight": [1, 1, 0]}
    with pytest.raises(ValueError, match="y is zero in every row of positive weight"):
        rs.Linear(**arguments)
    assert rs.Linear(**arguments, fit_intercept=False).dimension == 3


@parametrize_losses(lambda loss: loss.variance_power or loss.is_quadratic)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_null_intercept_with_offsets_is_stationary(loss, is_weighted):
    random = np.random.default_rng(0)
    y, offset = random.choice(list_targets(loss), 40), random.normal(3, 2, 40)
    weights = random.choice([0.0, 0.5, 3.0], 40) if is_weighted else np.ones(40)
    sample_weight = weights if is_weighted else None
    problem = rs.Linear(
        np.eye(40), y, loss.name, sample_weight=sample_weight, offset=offset
    ).copy_with(loss=loss)
    with ThreadPool(1) as thread_pool:
        x = problem.split_into_blocks(3).create_objective(thread_pool).compute_null_model()
    derivatives = list(map(loss.compute_derivative, x[-1] + offset, y, strict=True))
    assert weights @ derivatives == pytest.approx(0, abs=1e-10)


@parametrize_losses(lambda loss: loss.is_classification)
def test_three_classes_use_the_multiclass_loss_or_one_vs_rest(loss):
    problem = rs.Linear(np.eye(3), [0, 1, 2], loss.name)
    assert (problem.loss.name, problem.output_count) == (loss.name, 3)
    assert problem.is_one_vs_rest == (loss.multiclass_loss is None)
    assert len(problem.get_parts()) == (3 if problem.is_one_vs_rest else 1)


def test_logistic_loss_is_accurate_at_extreme_linear_predictors():
    compute_value = njit(lambda loss, z: losses.compute_value(loss, z, 1.0))
    compute_gap = njit(lambda loss, u, z: losses.compute_fenchel_gap(loss, u, z, 1.0))
    loss = losses.Logistic()
    assert compute_value(loss, -1e300) == 1e300
    assert compute_value(loss, 1e300) == 0
    assert compute_value(loss, 500.0) == pytest.approx(math.exp(-500), rel=1e-14, abs=0)
    assert math.isnan(compute_value(loss, math.nan))
    assert compute_gap(loss, 0.0, 0.0) == compute_gap(loss, -1.0, 0.0) == pytest.approx(math.log(2))
