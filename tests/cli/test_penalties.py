"""The flags for penalties by column, cross-validation, paths and plots."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import lasso_path
from typer.testing import CliRunner

import reshuffle as rs
from reshuffle.cli import app


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    table = pd.DataFrame(X * [1, 100, 1], columns=["a", "b", "_c$"])
    table["y"] = X @ [2, -1, 0.3] + random.normal(size=200)
    table["city"] = random.choice(["Lima", "Oslo", "Rome"], 200)
    table.to_csv("data.csv", index=False)
    return table


def run_command(line, exit_code=0):
    name, *arguments = shlex.split(line)
    data = [] if name == "show" else ["data.csv", "--target", "y", "--loss", "squared"]
    result = CliRunner().invoke(app, [name, *data, *arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_column_flags_reach_the_fit_and_are_reported():
    flags = "--unpenalized a,b --penalty-factor city=Oslo=2 --nonnegative b --upper-bound a=1.5"
    report = json.loads(run_command(f"fit -o m --alpha 0.5 --l1-ratio 1 {flags} --json"))
    expected = {
        "penalty_factor": {"a": 0, "b": 0, "city=Oslo": 2},
        "bounds": [{"b": 0}, {"a": 1.5}],
        "standardize": True,
    }
    assert report["parameters"].items() >= expected.items()
    assert json.loads(run_command("show m --json"))["parameters"] == report["parameters"]
    assert "standardize=True" in run_command("show m")
    assert rs.load("m").coef_.tolist() == [1.5, 0, 0, 0, 0, 0]


def test_group_lasso_implies_an_l1_term():
    line = "fit -o m --alpha 0.1 --group-lasso --no-standardize"
    run_command(line)
    model = rs.load("m")
    assert (type(model), model.standardize) == (rs.Lasso, False)
    assert model.groups.tolist() == [0, 1, 2, 3, 3, 3]
    assert (model.coef_ != 0).tolist() == [True] * 3 + [False] * 3


def test_bound_without_names_applies_to_every_coefficient():
    run_command("fit -o m --lower-bound -0.001")
    assert rs.load("m").coef_.min() == pytest.approx(-0.001)


def test_cross_validation_reports_both_rules_and_plots(tmp_path):
    line = "fit -o m --l1-ratio 1 --cv 3 --cv-rule 1se --cv-groups city"
    report = json.loads(run_command(f"{line} --plot cv.svg --json"))
    curve = report["cv"]
    best = np.argmin(curve["losses"])
    is_close = np.array(curve["losses"]) <= curve["losses"][best] + curve["standard_errors"][best]
    assert report["alpha"] == curve["alpha_1se"] == curve["alphas"][is_close.argmax()]
    assert report["columns"] == 3
    assert json.loads(run_command("show m --json"))["cv"] == {"folds": 3, "rule": "1se"}
    assert run_command(f"{line} --plot again.svg").count("<- chosen") == 1
    assert (tmp_path / "cv.svg").read_bytes() == (tmp_path / "again.svg").read_bytes()


def test_path_matches_scikit_learn_on_standardised_columns(frame, tmp_path):
    line = "path --drop city --l1-ratio 1 --tol 1e-12 --alphas 0.1,1.5,0.5"
    report = json.loads(run_command(f"{line} --json"))
    X = frame[report["names"]].to_numpy()
    _, expected, _ = lasso_path(
        (X - X.mean(axis=0)) / X.std(axis=0), frame["y"], alphas=report["alphas"], tol=1e-12
    )
    assert report["coefficients"] * X.std(axis=0) == pytest.approx(expected.T, abs=1e-5)
    lines = run_command(f"{line} --plot path.png").splitlines()
    assert [line.split()[-1] for line in lines] == ["entering", "a", "b", "_c$"]
    assert (tmp_path / "path.png").read_bytes().startswith(b"\x89PNG")
    assert len(run_command("path --l1-ratio 1 --alpha-count 7").splitlines()) == 1 + 7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit -o m --cv-rule min", "require --cv"),
        ("fit -o m --plot cv.png", "require --cv"),
        ("fit -o m --cv 2 --plot cv.txt", "must end with .png"),
        ("fit -o m.png --cv 2 --plot m.png", "different files"),
        ("fit -o m --group-lasso --l1-ratio 0", "--l1-ratio cannot be 0"),
        ("fit -o m --penalty-factor a", "must end with a number"),
        ("fit -o m --unpenalized ''", "need the names of columns"),
        ("fit -o m --unpenalized a --penalty-factor a=2", "a has both 0 and 2"),
        ("fit -o m --nonnegative a --lower-bound -1", "cannot be combined"),
        ("path --alphas 1,-1", "--alphas"),
        ("path --alphas 1 --alpha-count 3", "only one of"),
    ],
)
def test_contradictory_flags_are_usage_errors(line, message):
    assert message in run_command(line, exit_code=2)
