"""Every registered loss through fit, save, load and predict, in every storage."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import reshuffle as rs
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.cli import app
from reshuffle.datasets.formats import ReadOptions
from reshuffle.linear.losses import LOSSES
from reshuffle.models.model_file import write_model
from reshuffle.models.registry import LOSS_NAMES

pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
ALPHA = 0.01


def generate_data(loss):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 3))
    y = X @ [0.8, -0.5, 0.0] + 0.3 + 0.5 * random.normal(size=len(X))
    if loss.is_classification:
        return X, np.sign(y)
    return X, np.exp(y) if loss.target_domain.find_violations(y).any() else y


def test_every_loss_has_an_estimator():
    assert set(LOSS_NAMES) == set(LOSSES)


@pytest.mark.parametrize("storage", ["on disk", "on a cluster"])
@pytest.mark.parametrize("name", LOSSES)
def test_fit_save_load_and_predict(name, storage, storage_options, tmp_path):
    loss = LOSSES[name]()
    X, y = generate_data(loss)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    frame[:900].to_csv(paths[0])
    frame[900:].to_csv(paths[1])
    config = FitConfig(loss=name, alpha=ALPHA, **storage_options)
    output = fit_model(paths, ReadOptions("y"), config)
    assert output.problem.storage.description == storage
    write_model(output.model, tmp_path / "model")
    model = rs.load(tmp_path / "model")

    problem = rs.Linear(
        X, y, name, ALPHA, penalize_intercept=loss.penalizes_intercept, standardize=True
    )
    if problem.estimates_dispersion:  # the gap is for the coefficients at the estimate
        problem = problem.copy_with_dispersion(model.dispersion_)
    coef, intercept = np.ravel(model.coef_), np.ravel(model.intercept_)
    objective = problem.objective(np.r_[coef, intercept])
    reference = minimize(problem.objective, np.zeros(4), method="Nelder-Mead", tol=1e-9).fun
    assert model.result_.converged
    assert objective == pytest.approx(model.result_.objective, rel=1e-12)
    assert objective - reference <= model.result_.gap + 1e-11 * objective

    expected = X @ coef + intercept
    if loss.is_classification:
        expected = np.sign(expected)
    elif loss.link.name == "log":
        expected = np.exp(expected)
    assert model.predict(frame) == pytest.approx(expected)
    arguments = ["predict", tmp_path / "model", paths[0], "-o", tmp_path / "predictions"]
    app(list(map(str, arguments)), standalone_mode=False)
    assert np.loadtxt(tmp_path / "predictions") == pytest.approx(expected[:900])
