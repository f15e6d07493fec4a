import json

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import reshuffle as rs
from reshuffle.models.registry import LOSS_NAMES
from tests.reference import Reference


def test_fit_predict_and_show(command, train, tmp_path):
    X, y = train
    fit_process = command("fit", "train", "-o", "m", "-C", 2, "--json")
    report = json.loads(fit_process.stdout)
    assert (fit_process.returncode, report["converged"]) == (0, True)
    assert (report["rows"], report["columns"]) == X.shape
    optimum = Reference(X, y, "logistic", 1 / 800).compute_optimum()
    assert -1e-14 <= report["objective"] - optimum <= report["gap"] + 1e-14
    assert "epoch" not in fit_process.stderr  # progress goes only to a terminal

    model = rs.load(tmp_path / "m")
    assert model.C == 2
    predict_process = command("predict", "m", "train")
    assert predict_process.stdout.split() == [str(label) for label in model.predict(X)]
    assert set(predict_process.stdout.split()) == {"1", "-1"}
    assert f"Accuracy {model.score(X, y):.2%}" in predict_process.stderr
    assert not command("predict", "m", "train", "--proba", "-o", "p").stdout
    assert np.loadtxt(tmp_path / "p") == pytest.approx(model.predict_proba(X))
    assert "C=2.0" in command("show", "m").stdout


def test_help_lists_every_registered_loss(command):
    assert "|".join(LOSS_NAMES) in command("fit", "--help").stdout


def test_squared_loss_from_standard_input_and_a_file(command, train, tmp_path):
    X, y = train
    arguments = "--loss", "squared", "--alpha", 0.1, "--no-intercept", "--tol", 1e-12
    command("fit", "-", "train", "-o", "m", *arguments, stdin=(tmp_path / "train").read_text())
    coef = Reference(X, y, "squared", 0.1, fit_intercept=False).compute_minimiser()
    predict_process = command("predict", "m", "train")
    assert np.array(predict_process.stdout.split(), float) == pytest.approx(X @ coef, abs=1e-5)
    assert f"RMSE {np.sqrt(np.mean((X @ coef - y) ** 2)):.6g}" in predict_process.stderr
    assert rs.load(tmp_path / "m").alpha == pytest.approx(0.1 * 800)
    assert command("predict", "m", "train", "--proba").returncode == 2


def test_epoch_limit_exits_with_status_3(command, train, tmp_path):
    fit_process = command("fit", "train", "-o", "m", "--epochs", 1, "--json")
    assert fit_process.returncode == 3
    assert "ran out of epochs" in fit_process.stderr
    assert not json.loads(fit_process.stdout)["converged"]
    assert not rs.load(tmp_path / "m").result_.converged


def test_predict_accepts_missing_columns_extra_columns_and_no_labels(command, train, tmp_path):
    X, y = train
    dump_svmlight_file(X, y, str(tmp_path / "zero"), zero_based=True)
    command("fit", "zero", "-o", "m", "--loss", "squared")
    model = rs.load(tmp_path / "m")
    predict_process = command("predict", "m", "-", stdin="1:2\n\n 1:2 6:9 70:9\n")
    expected = 2 * model.coef_[1] + model.intercept_
    assert np.array(predict_process.stdout.split(), float) == pytest.approx([expected] * 2)
    assert "Ignored 2 entries" in predict_process.stderr
    assert "RMSE" not in predict_process.stderr


def test_ambiguous_first_index_is_rejected(command, train, tmp_path):
    X, y = train
    model = rs.LogisticRegression().fit(X, np.where(y > 0, "yes", "no"))
    rs.save(model, tmp_path / "m")
    dump_svmlight_file(X, y, str(tmp_path / "zero"), zero_based=True)
    for name in ("train", "zero"):
        assert command("predict", "m", name).stdout.split() == model.predict(X).tolist()
    X = X * (np.arange(6) > 0)
    dump_svmlight_file(X, y, str(tmp_path / "ambiguous"), zero_based=True)
    failed_process = command("predict", "m", "ambiguous")
    assert (failed_process.stdout, "give --first-index" in failed_process.stderr) == ("", True)
    predict_process = command("predict", "m", "ambiguous", "--first-index", 0)
    assert predict_process.stdout.split() == model.predict(X).tolist()

    command("fit", "zero", "-o", "m")
    assert "give --first-index" in command("predict", "m", "train").stderr


def test_control_characters_are_escaped(command, tmp_path):
    text = "c\x1b[1m,y\x9b\n" + "a\x1b[2Jb,p\x07q\nd\u202ee,r\n" * 5
    assert not command("fit", "-", "--target", "y\x9b", "-o", "m", stdin=text).returncode
    processes = [
        command("show", "m"),
        command("show", "m", "--coefficients"),
        command("predict", "m", "-", stdin=text + "new,s\n"),
        command("predict", "m", "absent\x1b[2J"),
    ]
    for process in processes:
        assert "\\x" in process.stdout + process.stderr
        assert not set(process.stdout + process.stderr) & set("\x1b\x9b\x07\u202e")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n-1 1:x\n", "bad, line 2: the value in '1:x'"),
        ("1 1:1\n-1 1:1e99\n", "bad, line 2: '1:1e99' is beyond the limit"),
        ("1 1:1\n-1 1:2\n\n0.5 1:3\n", "taken not to be classes"),
        ("1 1:1\n1 1:2\n", "one class"),
        ("# nothing\n", "no rows in bad"),
        (None, "bad: No such file"),
    ],
)
def test_invalid_file_prints_error_and_preserves_model(command, tmp_path, content, message):
    if content:
        (tmp_path / "bad").write_text(content)
    (tmp_path / "m").write_text("original")
    failed_process = command("fit", "bad", "-o", "m")
    assert failed_process.returncode == 1
    assert message in failed_process.stderr
    assert "Traceback" not in failed_process.stderr
    assert (tmp_path / "m").read_text() == "original"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fit train -o train", 1, "would overwrite an input"),
        ("fit train -o nowhere/m", 1, "not a writable directory"),
        ("fit train -o .", 1, "it is a directory"),
        ("fit train -o m -C 1 --alpha 1", 2, "only one of"),
        ("fit train -o m -C 0", 2, "positive"),
        ("fit train -o m --delta 1", 2, "--delta"),
        ("fit train -o m --loss other", 2, "'poisson'"),
        ("predict train train", 1, "not a reshuffle model"),
    ],
)
def test_invalid_arguments_print_error(command, train, arguments, status, message):
    failed_process = command(*arguments.split())
    assert failed_process.returncode == status
    assert message in failed_process.stderr
