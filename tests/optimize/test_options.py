import dataclasses
import inspect

import pytest

import reshuffle as rs
from reshuffle.optimize.options import DEFAULT_EPOCHS, DEFAULT_OPTIONS, SolverOptions


def test_minimize_defaults_match_solver_options():
    parameters = inspect.signature(rs.minimize).parameters
    for name, default in dataclasses.asdict(DEFAULT_OPTIONS).items():
        assert name == "early_stopping" or parameters[name].default == default


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, 10 * DEFAULT_EPOCHS), ({"epochs": 3}, 30), ({"method": "sgd", "steps": 7}, 7)],
)
def test_step_count_follows_from_epochs_or_steps(keywords, expected):
    assert SolverOptions(**keywords).count_steps(10) == expected


def test_replace_validates_options():
    with pytest.raises(ValueError, match=r"tol must be .*, not -1"):
        dataclasses.replace(DEFAULT_OPTIONS, tol=-1)
