"""Paths and cross-validation on wide files, whose working sets every storage must copy."""

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from reshuffle.api.fitting import FitConfig, fit_model, fit_path
from reshuffle.datasets.formats import ReadOptions
from reshuffle.linear.path import costs
from tests.linear.test_path_solver import generate_data

pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.mark.parametrize(
    ("loss", "storage", "is_complete"),
    [
        ("squared", "on disk", True),
        ("squared", "on a cluster", False),
        ("logistic", "on disk", False),
        ("logistic", "on a cluster", True),
        ("multinomial", "on disk", True),
        ("multinomial", "on a cluster", False),
    ],
)
def test_storages_match_memory(loss, storage, is_complete, storage_options, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "should_use_all_entries", lambda *_: is_complete)
    X, y = generate_data(loss, 12_000, 10)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, group=np.arange(len(y)) % 3)
    paths = [tmp_path / "first.parquet", tmp_path / "second.parquet"]
    frame[:5000].to_parquet(paths[0])
    frame[5000:].to_parquet(paths[1])
    loss, alphas = loss.replace("multinomial", "logistic"), np.geomspace(0.1, 0.003, 9)
    options = {"loss": loss, "l1_ratio": 1.0} | storage_options
    options |= {"memory": "1M"} if "memory" in options else {}
    problem = rs.Linear(X, y, loss, l1_ratio=1.0, standardize=True)

    path = fit_path(paths, ReadOptions("y", drop="group"), FitConfig(**options), alphas)
    assert {result.method for result in path.results} == {"active_set"}
    expected = [result.objective for result in rs.penalty_path(problem, alphas).results]
    assert [result.objective for result in path.results] == pytest.approx(expected, rel=1e-6)

    output = fit_model(paths, ReadOptions("y", cv_groups="group"), FitConfig(cv=3, **options))
    assert output.problem.storage.description == storage
    expected = rs.cross_validate(problem, frame["group"].to_numpy(), output.validation.alphas)
    np.testing.assert_allclose(np.sort(output.validation.losses), np.sort(expected.losses), 1e-3)
