"""Default grids begin where the first penalised coefficient leaves its null value."""

import numpy as np
import pytest

import reshuffle as rs
from reshuffle.model_selection.paths import compute_default_alphas
from tests.reference import make_data

X, Y = make_data(120, 6, "squared")
TARGETS = {"squared": Y, "logistic": np.digitize(Y, [-1, 1])}


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"standardize": True},
        {"penalty_factor": [0, 0.1, 3, 1, 0, 1]},
        {"positive": True},
        {"bounds": (None, 0), "penalty_factor": {2: 0}},
        {"groups": [0, 0, 1, 1, 1, 2], "penalty_factor": [1, 2, 0, 1, 1, 5], "standardize": True},
    ],
)
def test_l1_grid_starts_at_the_weakest_penalty_with_zero_coefficients(loss, settings):
    problem = rs.Linear(X * [1e-2, 1, 1, 30, 1, 1], TARGETS[loss], loss, l1_ratio=1, **settings)
    max_alpha, is_penalized = (
        compute_default_alphas(problem)[0],
        problem.column_settings.factors > 0,
    )
    for factor in (1.01, 0.97):
        result = rs.minimize(problem.copy_with_alpha(factor * max_alpha), tol=1e-10)
        assert problem.split(result.x)[0][:, is_penalized].any() == (factor < 1)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_standardized_grid_does_not_depend_on_the_units(l1_ratio):
    actual, expected = (
        compute_default_alphas(rs.Linear(rows, Y, "squared", l1_ratio=l1_ratio, standardize=True))
        for rows in (X * [1e-6, 1, 1, 1e6, 1, 1], X)
    )
    assert actual == pytest.approx(expected)
