"""An interrupted run resumes to a bitwise identical result."""

import json
import shutil
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import reshuffle as rs
from reshuffle.optimize import resuming
from tests.models.test_model_file import rewrite_member
from tests.reference import make_data, make_nearly_separable_data, make_one_hot_matrix
from tests.storage.test_disk import write_sorted_libsvm

STORED = Path(__file__).parents[1] / "stored"


class SimulatedCrash(Exception):
    pass


def create_crashing_callback(epoch):
    def crash_at_epoch(result):
        if result.epochs == epoch:
            raise SimulatedCrash

    return crash_at_epoch


def create_linear_problem(
    loss="logistic", class_count=2, column_count=20, row_count=1000, **options
):
    rng = np.random.default_rng(0)
    X = sparse.random_array(
        (row_count, column_count), density=min(1, 12 / column_count), rng=rng
    ).tocsr()
    y = (
        X @ rng.normal(size=(column_count, class_count)) + rng.gumbel(size=(row_count, class_count))
    ).argmax(1)
    return rs.Linear(X, y, loss, **options)


def create_one_hot_problem(row_count, level_count, value):
    rng = np.random.default_rng(0)
    X = make_one_hot_matrix(row_count, 4, level_count, rng)
    X.data[::4] = value
    return rs.Linear(X, rng.random(row_count) < 0.4)


def create_quadratic_problem():
    rng = np.random.default_rng(0)
    return rs.Quadratic(rng.uniform(0.1, 9, (31, 3)), rng.normal(size=(31, 3)))


def create_custom_problem(shift=0.0):
    X, y = make_data(61, 4)

    def compute_gradient(x, i, X, y):
        return (X[i] @ x - y[i] - shift) * X[i]

    return rs.FiniteSum(compute_gradient, 61, 4, args=(X, y), jit=False)


def apply_adagrad(x, gradient, step, state):
    state[0] += gradient**2
    x -= step * gradient / np.sqrt(state[0])


SGD_OPTIONS = {"method": "sgd", "epochs": 10}
FIT_CASES = {
    "newton": (create_linear_problem, {"tol": 1e-12}),
    "sdca": (lambda: create_linear_problem(column_count=3000), {}),
    "sdca, then conjugate gradients": (
        lambda: create_linear_problem(column_count=3000, row_count=2500, alpha=1e-9),
        {},
    ),
    "woodbury": (
        lambda: create_linear_problem(
            "squared_hinge", column_count=3000, row_count=100, alpha=1e-7
        ),
        {"tol": 1e-9},
    ),
    "smoothing": (lambda: create_linear_problem("hinge"), {}),
    "working set": (
        lambda: create_linear_problem(column_count=1000, l1_ratio=1),
        {"order": "once"},
    ),
    "continuation": (lambda: create_linear_problem(column_count=3000, l1_ratio=1, alpha=1e-4), {}),
    "multinomial": (lambda: create_linear_problem(class_count=3, column_count=900), {}),
    "one-vs-rest": (lambda: create_linear_problem("squared_hinge", class_count=3), {}),
    "interior point": (lambda: rs.Linear(*make_nearly_separable_data(200, 60), "hinge"), {}),
    "partial cholesky": (lambda: create_one_hot_problem(3000, 300, 1e3), {}),
    "one-hot groups": (lambda: create_one_hot_problem(21_000, 3000, 1.0), {}),
    "sgd": (create_linear_problem, SGD_OPTIONS),
    "averaged": (
        create_linear_problem,
        SGD_OPTIONS | {"average": True, "step": lambda t: 0.1 / (1 + t / 500)},
    ),
    "balanced": (create_quadratic_problem, SGD_OPTIONS | {"order": "balanced"}),
    "gd": (create_quadratic_problem, SGD_OPTIONS | {"method": "gd"}),
    "momentum": (
        create_quadratic_problem,
        SGD_OPTIONS | {"batch_size": 4, "momentum": 0.5, "order": rs.BlockShuffle(4, 8)},
    ),
    "svrg": (
        create_quadratic_problem,
        {"method": "svrg", "order": np.arange(31)[::-1], "epochs": 5},
    ),
    "saga": (
        create_quadratic_problem,
        {"method": "saga", "order": "cyclic", "average": True, "epochs": 12},
    ),
    "update rule": (
        create_quadratic_problem,
        SGD_OPTIONS | {"method": rs.UpdateRule(apply_adagrad, 1, jit=False), "step": 0.1},
    ),
    "custom order": (create_linear_problem, {"order": rs.BlockShuffle(4, 8), "tol": 1e-12}),
    "custom gradient": (create_custom_problem, {}),
    "preconditioned": (create_linear_problem, {"method": "preconditioned", "tol": 1e-12}),
    "unpenalised": (lambda: create_linear_problem(alpha=0.0), {"tol": 1e-12}),
    "huber": (lambda: create_linear_problem("huber", delta=0.01), {"tol": 1e-10}),
    "poisson": (lambda: create_linear_problem("poisson", class_count=5), {"tol": 1e-12}),
    "elastic net": (lambda: create_linear_problem(class_count=3, l1_ratio=0.5), {"tol": 1e-10}),
}


@pytest.mark.parametrize("name", FIT_CASES)
def test_repeatedly_interrupted_run_is_bitwise_identical(tmp_path, name):
    create_problem, settings = FIT_CASES[name]
    expected, epochs_seen = rs.minimize(create_problem(), **settings), []
    assert expected.epochs > 3
    stride = 1 + expected.epochs // 25

    def request_stop(result):
        epochs_seen.append(result.epochs)
        return result.epochs % stride == 0 and result.epochs < expected.epochs

    while not epochs_seen or epochs_seen[-1] < expected.epochs:
        resumed = rs.minimize(
            create_problem(), callback=request_stop, checkpoint=tmp_path, **settings
        )
    assert epochs_seen == list(range(1, expected.epochs + 1))
    assert resumed.x.tobytes() == expected.x.tobytes()
    assert (resumed.gap, resumed.message) == (expected.gap, expected.message)


def read_members(path):
    """Parse every member as strict JSON, or as an array without pickle."""
    with zipfile.ZipFile(path) as archive:
        return {
            name: json.loads(archive.read(name), parse_constant=pytest.fail)
            if name.endswith(".json")
            else np.load(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }


@pytest.mark.parametrize("name", FIT_CASES)
def test_resuming_with_more_epochs_equals_longer_run(tmp_path, name):
    create_problem, settings = FIT_CASES[name]
    expected, epochs_seen = rs.minimize(create_problem(), **settings), []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert (
            rs.minimize(create_problem(), checkpoint=tmp_path, **settings | {"epochs": 2}).epochs
            == 2
        )
    assert "state.json" in read_members(tmp_path / "1.checkpoint")
    resumed = rs.minimize(
        create_problem(),
        checkpoint=tmp_path,
        callback=lambda r: epochs_seen.append(r.epochs),
        **settings,
    )
    assert epochs_seen == list(range(3, expected.epochs + 1))
    assert resumed.x.tobytes() == expected.x.tobytes()


def test_run_resumes_after_callback_exception(tmp_path):
    with pytest.raises(SimulatedCrash):
        rs.minimize(
            create_linear_problem(),
            callback=create_crashing_callback(4),
            checkpoint=tmp_path,
            **SGD_OPTIONS,
        )
    resumed = rs.minimize(create_linear_problem(), checkpoint=tmp_path, **SGD_OPTIONS)
    assert resumed.x.tobytes() == rs.minimize(create_linear_problem(), **SGD_OPTIONS).x.tobytes()
    assert [row.exact for row in resumed.history] == [True] * 3 + [False] * 6 + [True]
    repeated = rs.minimize(
        create_linear_problem(),
        callback=create_crashing_callback(1),
        checkpoint=tmp_path,
        **SGD_OPTIONS,
    )
    assert (repeated.x.tobytes(), repeated.history) == (resumed.x.tobytes(), resumed.history)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (lambda: create_linear_problem(row_count=999), {}, "the data has changed"),
        (
            lambda: create_linear_problem(sample_weight=np.arange(1000.0)),
            {},
            "the data has changed",
        ),
        (lambda: create_linear_problem(alpha=0.5), {}, "penalty was"),
        (lambda: create_linear_problem("squared_hinge"), {}, "loss was"),
        (create_linear_problem, {"seed": 1}, "seed was 0, and is now 1"),
        (create_linear_problem, {"epochs": 1}, "already run 1 epochs, and epochs is now 1"),
        (create_linear_problem, {"x0": np.ones(21)}, "the x0 has changed"),
        (create_linear_problem, {"n_jobs": 2}, "threads was 3, and is now 2"),
    ],
)
def test_different_settings_are_rejected_and_checkpoint_is_preserved(
    tmp_path, problem, settings, message
):
    with pytest.raises(SimulatedCrash):
        rs.minimize(
            create_linear_problem(),
            callback=create_crashing_callback(2),
            checkpoint=tmp_path,
            n_jobs=3,
        )
    with pytest.raises(ValueError, match=message):
        rs.minimize(problem(), checkpoint=tmp_path, **settings)
    resumed = rs.minimize(create_linear_problem(), checkpoint=tmp_path)
    assert resumed.x.tobytes() == rs.minimize(create_linear_problem(), n_jobs=3).x.tobytes()


def test_changed_gradient_or_schedule_is_rejected(tmp_path):
    rs.minimize(create_custom_problem(), checkpoint=tmp_path, step=lambda t: 0.01, **SGD_OPTIONS)
    with pytest.raises(ValueError, match="the gradient has changed"):
        rs.minimize(
            create_custom_problem(0.1), checkpoint=tmp_path, step=lambda t: 0.01, **SGD_OPTIONS
        )
    with pytest.raises(ValueError, match="step was"):
        rs.minimize(
            create_custom_problem(),
            checkpoint=tmp_path,
            step=lambda t: 0.01 / (1 + (t > 99)),
            **SGD_OPTIONS,
        )


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-50]), "is damaged"),
        (lambda path: rewrite_member(path, "state.json", lambda text: text[:-1]), "is damaged"),
        (lambda path: rewrite_member(path, "arrays/0.npy", lambda data: data[:-8]), "is damaged"),
        (
            lambda path: rewrite_member(path, "checkpoint.json", lambda _: '{"version": 2}'),
            "is damaged",
        ),
        (
            lambda path: rewrite_member(
                path, "checkpoint.json", lambda text: json.dumps(json.loads(text) | {"version": 99})
            ),
            "upgrade reshuffle",
        ),
    ],
)
def test_unreadable_checkpoint_raises(tmp_path, corrupt_file, message):
    rs.minimize(create_linear_problem(), callback=lambda result: True, checkpoint=tmp_path)
    corrupt_file(tmp_path / "1.checkpoint")
    with pytest.raises(ValueError, match=message):
        rs.minimize(create_linear_problem(), checkpoint=tmp_path)


def create_stored_problem():
    X = (np.arange(600).reshape(200, 3) ** 2 % 17) / 4
    return rs.Linear(X, np.arange(200) % 7 < X[:, 0])


@pytest.mark.parametrize("version", [1, 2])
def test_stored_checkpoint_resumes_from_its_point(tmp_path, version):
    shutil.copy(STORED / f"format-{version}.checkpoint", tmp_path / "1.checkpoint")
    callback_results = []
    resumed = rs.minimize(
        create_stored_problem(), checkpoint=tmp_path, callback=callback_results.append
    )
    assert resumed.converged
    assert resumed.objective == pytest.approx(
        rs.minimize(create_stored_problem()).objective, rel=1e-6
    )
    assert resumed.history[1].objective == pytest.approx(0.552527823423646, rel=1e-15)
    assert callback_results[0].objective <= resumed.history[1].objective * (1 + 1e-12)
    assert [row.epoch for row in resumed.history] == list(range(1, len(callback_results) + 3))


def test_format_2_header_has_the_keys_of_the_stored_file(tmp_path):
    def list_keys(path):
        header = read_members(path)["checkpoint.json"]
        return {key: sorted(part) if type(part) is dict else None for key, part in header.items()}

    with pytest.warns(ConvergenceWarning):
        rs.minimize(create_stored_problem(), epochs=2, checkpoint=tmp_path)
    assert list_keys(tmp_path / "1.checkpoint") == list_keys(STORED / "format-2.checkpoint")


def test_format_1_pickle_is_never_read(tmp_path, monkeypatch):
    shutil.copy(STORED / "format-1.checkpoint", path := tmp_path / "1.checkpoint")
    release = read_members(STORED / "format-2.checkpoint")["checkpoint.json"]["release"]
    monkeypatch.setattr(resuming, "describe_release", lambda: release)
    rewrite_member(
        path, "checkpoint.json", lambda t: json.dumps(json.loads(t) | {"release": release})
    )
    rewrite_member(path, "state.pickle", lambda _: b"not a pickle")
    assert rs.minimize(create_stored_problem(), checkpoint=tmp_path).converged
    assert read_members(path)["checkpoint.json"]["version"] == 2


def test_format_1_result_without_a_gap_is_checked_again(tmp_path):
    shutil.copy(STORED / "format-1.checkpoint", path := tmp_path / "1.checkpoint")
    result = {"objective": 0.5525, "gap": None, "converged": True, "message": "converged"}
    rewrite_member(
        path, "checkpoint.json", lambda t: json.dumps(json.loads(t) | {"result": result})
    )
    resumed = rs.minimize(create_stored_problem(), checkpoint=tmp_path)
    assert resumed.gap <= 1e-6 * resumed.objective


def test_sgd_run_from_another_release_is_bitwise_identical(tmp_path, monkeypatch):
    rs.minimize(
        create_linear_problem(), callback=lambda result: True, checkpoint=tmp_path, **SGD_OPTIONS
    )
    monkeypatch.setattr(resuming, "describe_release", lambda: ["later"])
    resumed = rs.minimize(create_linear_problem(), checkpoint=tmp_path, **SGD_OPTIONS)
    assert resumed.x.tobytes() == rs.minimize(create_linear_problem(), **SGD_OPTIONS).x.tobytes()


def test_cross_validation_resumes(tmp_path):
    expected = rs.cross_validate(create_linear_problem(), 3, [1e-2, 1e-3], checkpoint=tmp_path)
    for number in (5, 6, 7):
        (tmp_path / f"{number}.checkpoint").unlink()
    resumed = rs.cross_validate(create_linear_problem(), 3, [1e-2, 1e-3], checkpoint=tmp_path)
    assert resumed.losses.tobytes() == expected.losses.tobytes()
    assert resumed.result.x.tobytes() == expected.result.x.tobytes()


def test_fit_files_reuses_memory_limit_and_rejects_changed_data(tmp_path):
    write_sorted_libsvm(path := tmp_path / "data")
    first = rs.fit_files(path, memory="500K", checkpoint=tmp_path / "saved")
    repeated = rs.fit_files(path, checkpoint=tmp_path / "saved")
    assert first.coef_.tobytes() == repeated.coef_.tobytes()
    with pytest.raises(ValueError, match="memory was 512000"):
        rs.fit_files(path, memory="600K", checkpoint=tmp_path / "saved")
    path.write_bytes(b"1" + path.read_bytes()[1:])
    with pytest.raises(ValueError, match="the data has changed"):
        rs.fit_files(path, checkpoint=tmp_path / "saved")


def test_model_is_bitwise_identical_after_six_sigkills(tmp_path):
    write_sorted_libsvm(tmp_path / "data", 30_000, 3000)
    fit_command = [sys.executable, "-m", "reshuffle", "fit", "data", "--memory", "2M", "-C", "100"]
    fit_command += ["--tol", "1e-11", "-o"]
    subprocess.run([*fit_command, "uninterrupted"], cwd=tmp_path, check=True)
    rng, checkpoint_directory, kill_count = np.random.default_rng(0), tmp_path / "saved", 0

    def get_inodes():
        return [
            path.exists() and path.stat().st_ino
            for path in (checkpoint_directory, checkpoint_directory / "1.checkpoint")
        ]

    while kill_count < 6:
        previous_inodes = get_inodes()
        process = subprocess.Popen(
            [*fit_command, "resumed", "--checkpoint", checkpoint_directory], cwd=tmp_path
        )
        while process.poll() is None and get_inodes() == previous_inodes:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        if process.wait() == 0:  # the fit completed: compare it, and restart
            assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
            shutil.rmtree(checkpoint_directory)
        else:
            assert process.returncode < 0
            kill_count += 1
    subprocess.run(
        [*fit_command, "resumed", "--checkpoint", checkpoint_directory], cwd=tmp_path, check=True
    )
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert not list(checkpoint_directory.glob(".*"))
