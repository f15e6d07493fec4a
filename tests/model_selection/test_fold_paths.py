"""Folds that share moments and threads, and paths outside memory."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.api.fitting import FitConfig, fit_model
from reshuffle.datasets.formats import ReadOptions
from reshuffle.model_selection.paths import compute_default_alphas
from tests.linear.test_path_solver import generate_data


@pytest.mark.parametrize(
    ("loss", "shape", "noise"),
    [
        ("squared", (200, 8), 1.0),
        ("squared", (200, 8), 1e-6),
        ("squared", (60, 3000), 1.0),
        ("poisson", (4000, 60), 1.0),
        ("multinomial", (150, 8), 1.0),
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_held_out_losses_match_fits_of_copied_rows(loss, shape, noise, convert):
    X, y = generate_data(loss, *shape)
    y = y if noise == 1 else X[:, 0] + noise * y
    loss, weights = loss.replace("multinomial", "logistic"), 1.0 + np.arange(len(y)) % 3
    folds = np.arange(len(y)) % 5
    # The rows of fold 4 are in every training split.
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(4)]
    alphas, settings = noise * np.array([0.2, 0.05]), {"l1_ratio": 0.8, "standardize": True}
    problem = rs.Linear(convert(X), y, loss, sample_weight=weights, **settings)
    validation = rs.cross_validate(problem, splits, alphas, tol=1e-10, n_jobs=2)
    for (train, test), losses in zip(splits[::3], validation.losses.T[::3], strict=True):
        held_out = rs.Linear(X[test], y[test], loss, 0.0, sample_weight=weights[test])
        for alpha, actual in zip(alphas, losses, strict=True):
            training = rs.Linear(
                X[train], y[train], loss, alpha, sample_weight=weights[train], **settings
            )
            expected = held_out.objective(rs.minimize(training, tol=1e-12).x)
            assert actual == pytest.approx(expected, rel=2e-4, abs=0)
    expected = rs.minimize(problem.copy_with_alpha(validation.alpha)).objective
    assert validation.result.objective == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("loss", "max_pass_count"), [("squared", 4), ("logistic", 45)])
def test_path_on_disk_takes_few_passes(loss, max_pass_count, tmp_path, monkeypatch):
    X, y = generate_data(loss, 30_000, 12)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "data.parquet")
    config = FitConfig(loss=loss, l1_ratio=1.0, memory="2M")
    problem = fit_model(tmp_path / "data.parquet", ReadOptions(target="y"), config).problem
    assert problem.storage.description == "on disk"
    alphas = compute_default_alphas(problem)[0] * np.geomspace(1, 1e-3, 100)
    passes, accumulate = [], problem.storage.accumulate
    monkeypatch.setattr(
        problem.storage, "accumulate", lambda *a: passes.append(1) or accumulate(*a)
    )
    path = rs.penalty_path(problem, alphas)
    expected = rs.penalty_path(rs.Linear(X, y, loss, l1_ratio=1.0, standardize=True), alphas)
    assert 0 < len(passes) <= max_pass_count
    assert [result.objective for result in path.results] == pytest.approx(
        [result.objective for result in expected.results], rel=1e-6
    )
