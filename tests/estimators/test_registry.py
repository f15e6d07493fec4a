"""The registry of estimators, and the public names of the package."""

import numpy as np
import pytest

import reshuffle as rs
from reshuffle.linear.losses import LOSSES
from reshuffle.models.registry import (
    ESTIMATORS,
    LOSS_NAMES,
    compute_parameters,
    get_loss_name,
    select_estimator,
)


def test_every_loss_has_an_estimator():
    assert set(LOSS_NAMES) == set(LOSSES)
    with pytest.raises(ValueError, match="loss='unknown'"):
        select_estimator("unknown", 0.0)


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "expected_name", "expected_parameters"),
    [
        ("logistic", 0.5, "LogisticRegression", {"C": 0.5, "l1_ratio": 0.5}),
        ("hinge", 0.0, "LinearSVC", {"C": 0.5, "l1_ratio": 0.0, "loss": "hinge"}),
        ("squared", 0.0, "Ridge", {"alpha": 2.0}),
        ("squared", 1.0, "Lasso", {"alpha": 0.5}),
        ("squared", 0.5, "ElasticNet", {"alpha": 0.5, "l1_ratio": 0.5}),
        ("huber", 0.0, "Huber", {"alpha": 0.5, "l1_ratio": 0.0, "delta": 1.0}),
        ("poisson", 1.0, "PoissonRegressor", {"alpha": 0.5, "l1_ratio": 1.0}),
    ],
)
def test_problem_determines_estimator(loss, l1_ratio, expected_name, expected_parameters):
    problem = rs.Linear(np.eye(4), [0, 1, 0, 1], loss, 0.5, l1_ratio)
    assert select_estimator(loss, l1_ratio) == expected_name
    assert compute_parameters(expected_name, problem) == expected_parameters
    assert get_loss_name(expected_name, expected_parameters) == loss


@pytest.mark.parametrize("name", ESTIMATORS)
def test_docstring_covers_every_parameter(name):
    cls = getattr(rs, name)
    unindented_lines = [line for line in cls.__doc__.splitlines() if not line.startswith(" ")]
    documented = {word for line in unindented_lines for word in line.split(" : ")[0].split(", ")}
    assert documented >= {*cls().get_params(), "coef_", "result_"}


def test_saving_a_subclass_raises(tmp_path):
    class Ridge(rs.Ridge):
        pass

    with pytest.raises(TypeError, match="must be a reshuffle estimator"):
        rs.save(Ridge(), tmp_path / "model")


def test_every_exported_name_resolves():
    assert {*ESTIMATORS, "minimize", "theory"} <= set(rs.__all__) <= set(dir(rs))
    for name in rs.__all__:
        assert getattr(rs, name).__name__.endswith(name)
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = rs.missing
