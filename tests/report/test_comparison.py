"""`compare`, `reproduce` and their pages."""

import csv
import math
import re
import sys

import numpy as np
import pytest

import reshuffle as rs
from reshuffle import theory
from reshuffle.report import rates, reproduction
from reshuffle.report.findings import Check, ExperimentConfig, Finding
from reshuffle.report.trials import compute_confidence_interval
from tests.reference import make_data

TWO_POINT = theory.two_point_problem(10)


@pytest.mark.parametrize(
    "claim",
    ["quadratic", "lower-bound", "sparse", "vanishing-variance", "tight-rate", "fixed-orders"],
)
def test_claims_are_confirmed(claim):
    (finding,) = reproduction.run_experiments([claim], ExperimentConfig())
    assert finding.checks
    assert [check for check in finding.checks if not check.passed] == []


def test_balanced_and_flipflop_have_lower_error_than_reshuffle():
    comparison = rates.compare_at_theorem_step(ExperimentConfig(), "quadratic")
    errors = {
        order: comparison.get_series(order)[0].error
        for order in ("reshuffle", "flipflop", "balanced")
    }
    assert max(errors["flipflop"], errors["balanced"]) < errors["reshuffle"] / 3


def test_logistic_errors_stay_below_theorem_2():
    problem = rates.create_regression_problem("logistic")
    min_epochs = theory.theorem(2, theory.constants(problem), 1).epochs_needed
    short_row, long_row = rs.compare(
        problem, "reshuffle", [min_epochs - 1, min_epochs], step="theorem"
    ).rows
    assert short_row.bound == math.inf
    assert long_row.high < long_row.other_bound < long_row.bound < math.inf


def test_failed_check_changes_verdict(tmp_path):
    (finding,) = reproduction.run_experiments(["lower-bound"], ExperimentConfig())
    for measured in (2.0, math.nan):
        failed = Finding(*finding[:3], [Check("error", measured, high=1)], "")
        reproduction.write_findings(tmp_path / "page", [failed])
        assert "NOT confirmed" in (tmp_path / "page").read_text()


def test_means_match_the_exact_errors():
    orders = ["reshuffle", "replacement", "once", "cyclic", "flipflop"]
    for row in rs.compare(TWO_POINT, orders, [3, 8], 400, step=0.05, x0=[1.0]).rows:
        exact = theory.two_point_error(10, row.epochs, 0.05, row.order)
        assert abs(row.error - exact) <= 2 * (row.high - row.error) + 1e-12 * exact


def test_confidence_intervals_have_nominal_coverage():
    samples = np.random.default_rng(0).chisquare(3, (2000, 32))
    assert (
        0.93
        < np.mean([low < 3 < high for _, low, high in map(compute_confidence_interval, samples)])
        < 0.97
    )


def test_best_step_has_near_optimal_error():
    comparison = rs.compare(
        TWO_POINT, ["reshuffle", "replacement"], [64], 100, step="best", x0=[1.0]
    )
    for row in comparison.rows:
        steps = np.geomspace(1e-4, 1, 200)
        assert row.error < 2 * min(theory.two_point_error(10, 64, g, row.order) for g in steps)
    assert comparison.crossover() == 64
    assert comparison.crossover("replacement", "reshuffle") is None


def test_threads_do_not_change_the_runs():
    problem = rs.Linear(*make_data(), alpha=0.1)
    serial, parallel, reseeded = (
        rs.compare(problem, ["reshuffle", "gd"], 4, 6, n_jobs=n_jobs, seed=seed)
        for n_jobs, seed in ((1, 0), (3, 0), (3, 1))
    )
    assert serial.rows == parallel.rows != reseeded.rows
    assert serial.measure == "objective gap"


def test_problem_without_value_function_is_compared_by_gradient(tmp_path):
    problem = rs.FiniteSum(lambda x, i: x - i, 6, 1, jit=False)
    comparison = rs.compare(problem, "reshuffle", 8, 3, step=["best", 50.0, lambda t: 1 / (1 + t)])
    assert comparison.measure == "squared gradient"
    assert comparison.get_series("reshuffle", "50.0")[-1].error == math.inf
    assert comparison.get_series("reshuffle", "<lambda>")[-1].error < 1e-25  # a running mean
    assert "diverged" in str(comparison)
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in comparison.plot().axes)
    comparison.to_html(tmp_path / "page")
    assert "<lambda>" not in (tmp_path / "page").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"orders": ["sorted"]}, "order must be"),
        ({"epochs": [4, 0]}, "epochs must be"),
        ({"runs": 1}, "runs must be an integer of 2 or more"),
        ({"epochs": []}, "epochs must be"),
        ({"step": -1.0}, "step must be"),
        ({"step": "fast"}, "step must be"),
        ({"step": "theorem", "epochs": 1, "orders": ["once"], "x0": [1, 1]}, "No run remains"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        rs.compare(theory.two_point_problem(10, [1.0, 50.0]), **settings)


def test_missing_matplotlib_raises_with_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"reshuffle\[plot\]"):
        rs.compare(TWO_POINT, "cyclic", 2).plot()


def test_compare_command_writes_html_and_csv(command_process, train, tmp_path):
    name = "<b>&.svm"
    (tmp_path / "train").rename(tmp_path / name)
    options = "-o page --csv table --alpha 0.5 --epochs 8 --runs 3 --orders reshuffle,replacement"
    process = command_process("compare", name, *options.split(), PYTHONPROFILEIMPORTTIME="1")
    assert process.returncode == 0
    assert "sklearn" not in process.stderr
    assert "beats replacement from" in process.stdout
    page = (tmp_path / "page").read_text()
    assert "&lt;b&gt;&amp;.svm" in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    with open(tmp_path / "table") as file:
        errors = [float(row["error"]) for row in csv.DictReader(file)]
    problem = rs.Linear(*rs.read_libsvm(tmp_path / name), alpha=0.5, fit_intercept=False)
    rows = rs.compare(problem, ["reshuffle", "replacement"], 8, 3).rows
    assert errors == pytest.approx([row.error for row in rows], rel=1e-9)
    assert "overwrite an input" in command_process("compare", name, "--csv", name).stderr


def test_reproduce_command_writes_html(command, tmp_path):
    process = command("reproduce", "-o", "page", "--claims", "lower-bound")
    assert (process.returncode, process.stdout.count(": confirmed")) == (0, 1)
    assert "0.44, 0.84, 1.36, 1.91" in (tmp_path / "page").read_text()
    assert "no claim 'all'" in command("reproduce", "-o", "page", "--claims", "all").stderr
