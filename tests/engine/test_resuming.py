"""A checkpoint resumes under other limits, and is safe from concurrent fits."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import reshuffle as rs
from reshuffle.engine import driver
from reshuffle.engine.checkpoints import files, header
from reshuffle.engine.checkpoints.locks import try_lock
from reshuffle.optimize.factorization import factorize_ratings
from tests.engine.test_checkpoints import (
    FIT_CASES,
    create_custom_problem,
    create_linear_problem,
    create_quadratic_problem,
    read_members,
)


def record_epochs():
    epochs = []
    return epochs, lambda result: epochs.append(result.epochs)


def ignore_convergence():
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


@pytest.mark.parametrize(
    "name", ["newton", "sdca", "smoothing", "working set", "multinomial", "one-vs-rest"]
)
def test_lower_tol_resumes_a_finished_fit(tmp_path, name):
    create_problem, _ = FIT_CASES[name]
    loose = rs.minimize(create_problem(), tol=1e-2, checkpoint=tmp_path)
    tol = min(1e-8, loose.gap / loose.objective / 10)
    tight = rs.minimize(create_problem(), tol=tol, checkpoint=tmp_path)
    assert tight.converged
    assert tight.gap <= tol * tight.objective
    assert tight.history[: loose.epochs] == loose.history
    assert tight.objective == pytest.approx(create_problem().objective(tight.x), rel=1e-12)
    assert rs.minimize(create_problem(), tol=1e-2, checkpoint=tmp_path).history == tight.history


@pytest.mark.parametrize(
    ("create_problem", "method"),
    [
        (create_custom_problem, "auto"),
        (create_quadratic_problem, "gd"),
        (create_linear_problem, "sgd"),
    ],
)
def test_resuming_with_lower_tol_equals_uninterrupted_run(tmp_path, create_problem, method):
    loose = rs.minimize(create_problem(), method=method, tol=1e-1, checkpoint=tmp_path)
    epochs, callback = record_epochs()
    resumed = rs.minimize(
        create_problem(), method=method, tol=1e-3, checkpoint=tmp_path, callback=callback
    )
    assert epochs[0] == loose.epochs + 1
    assert resumed.x.tobytes() == rs.minimize(create_problem(), method=method, tol=1e-3).x.tobytes()


@pytest.mark.parametrize("create_problem", [create_linear_problem, create_custom_problem])
def test_lower_tol_without_remaining_epochs_is_not_converged(tmp_path, create_problem):
    loose = rs.minimize(create_problem(), tol=0.1, checkpoint=tmp_path)
    with pytest.warns(ConvergenceWarning, match="ran out of epochs"):
        tight = rs.minimize(create_problem(), tol=1e-12, epochs=loose.epochs, checkpoint=tmp_path)
    assert (loose.converged, tight.converged, tight.epochs) == (True, False, loose.epochs)


def test_fixed_length_run_uses_current_tol(tmp_path):
    settings = {"method": "sgd", "epochs": 5, "checkpoint": tmp_path}
    results = [
        rs.minimize(create_linear_problem(), tol=tol, **settings) for tol in (1e3, 1e-12, 1e3)
    ]
    assert [result.converged for result in results] == [True, False, True]


def test_larger_tol_accepts_a_fit_that_ran_out_of_epochs(tmp_path):
    with pytest.warns(ConvergenceWarning, match="larger tolerance"):
        unconverged = rs.minimize(create_linear_problem(), epochs=2, checkpoint=tmp_path)
    tol = 2 * unconverged.gap / unconverged.objective
    assert rs.minimize(create_linear_problem(), epochs=2, tol=tol, checkpoint=tmp_path).converged


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"steps": 1500}, {"steps": 4200}),
        ({"steps": 2000}, {"epochs": 5}),
        ({"epochs": 2}, {"tol": 1e-3}),
        ({"tol": 0.5}, {"epochs": 40}),
    ],
)
def test_sgd_run_under_other_limits_equals_new_run(tmp_path, first, second):
    rs.minimize(create_linear_problem(), method="sgd", checkpoint=tmp_path, **first)
    resumed = rs.minimize(create_linear_problem(), method="sgd", checkpoint=tmp_path, **second)
    expected = rs.minimize(create_linear_problem(), method="sgd", **second)
    assert (resumed.x.tobytes(), resumed.epochs) == (expected.x.tobytes(), expected.epochs)


def test_theorem_step_for_other_epochs_is_rejected(tmp_path):
    settings = {"method": "sgd", "step": "theorem", "checkpoint": tmp_path}
    rs.minimize(create_quadratic_problem(), epochs=2000, **settings)
    with pytest.raises(ValueError, match="step was"):
        rs.minimize(create_quadratic_problem(), epochs=4000, **settings)


@pytest.mark.parametrize("limits", [{"epochs": 1}, {"tol": 0.1}])
def test_path_resumes_under_stricter_limits(tmp_path, limits):
    alphas = [1e-2, 1e-3, 1e-3, 1e-4]
    with ignore_convergence():
        first = rs.penalty_path(
            create_linear_problem(l1_ratio=1), alphas, checkpoint=tmp_path, **limits
        )
    resumed = rs.penalty_path(create_linear_problem(l1_ratio=1), alphas, checkpoint=tmp_path)
    expected = rs.penalty_path(create_linear_problem(l1_ratio=1), alphas)
    for old, new, reference in zip(first.results, resumed.results, expected.results, strict=True):
        assert new.history[: old.epochs] == old.history
        assert new.objective == pytest.approx(reference.objective, rel=1e-6)
    assert len(list(tmp_path.glob("*.checkpoint"))) == len(alphas)


def test_cross_validation_resumes_with_more_epochs_and_another_sequence_of_fits(tmp_path):
    with ignore_convergence():
        first = rs.cross_validate(
            create_linear_problem(column_count=300), 2, [1.0, 0.1], epochs=1, checkpoint=tmp_path
        )
    resumed = rs.cross_validate(
        create_linear_problem(column_count=300), 2, [1.0, 0.1, 1e-3], checkpoint=tmp_path
    )
    expected = rs.cross_validate(create_linear_problem(column_count=300), 2, [1.0, 0.1, 1e-3])
    assert first.alpha != resumed.alpha == expected.alpha
    assert resumed.losses == pytest.approx(expected.losses, rel=1e-2)
    assert resumed.result.objective == pytest.approx(expected.result.objective, rel=1e-6)


def fit_ratings(**settings):
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.permutation(120_000)[:30_000], 300)
    products = rng.normal(size=(400, 4))[users] * rng.normal(size=(300, 4))[items]
    ratings = products.sum(axis=1) + 0.3 * rng.normal(size=len(users))
    return factorize_ratings(users, items, ratings, **settings)[1]


@pytest.mark.parametrize("alpha", [None, 0.01])
@pytest.mark.parametrize("limits", [{"epochs": 2}, {"tol": 0.2}])
def test_completion_resumes_under_stricter_limits(tmp_path, alpha, limits):
    first = fit_ratings(alpha=alpha, checkpoint=tmp_path, **limits)
    epochs, callback = record_epochs()
    resumed = fit_ratings(alpha=alpha, checkpoint=tmp_path, callback=callback)
    restarts = alpha is not None and "epochs" in limits
    assert epochs[0] == (1 if restarts else first.epochs + 1)
    assert resumed.converged
    assert resumed.objective == pytest.approx(fit_ratings(alpha=alpha).objective, rel=0.02)
    assert "state.json" in read_members(tmp_path / "1.checkpoint")


def test_every_final_message_has_a_status_code():
    constants = {value for name, value in vars(driver).items() if name.isupper()}
    messages = {value for value in constants if isinstance(value, str)} - {
        driver.RUNNING,
        driver.STOPPED,
    }
    assert messages == set(header._STATUSES)


def test_concurrent_fit_is_rejected(tmp_path):
    def start_second_fit(result):
        with pytest.raises(ValueError, match="in use by another fit"):
            rs.minimize(create_linear_problem(row_count=999), checkpoint=tmp_path)

    first = rs.minimize(create_linear_problem(), checkpoint=tmp_path, callback=start_second_fit)
    assert first.x.tobytes() == rs.minimize(create_linear_problem()).x.tobytes()
    assert rs.minimize(create_linear_problem(), checkpoint=tmp_path).history == first.history


def test_running_job_waits_for_the_lock_between_its_fits(tmp_path, monkeypatch):
    directory, is_waiting = files.CheckpointDirectory(tmp_path), threading.Event()
    rs.minimize(create_linear_problem(), checkpoint=directory)
    monkeypatch.setattr(files, "try_lock", lambda *a, **k: is_waiting.set() or try_lock(*a, **k))
    with ThreadPoolExecutor(1) as pool:
        with try_lock(tmp_path / "checkpoint.lock") as is_acquired:
            assert is_acquired
            future = pool.submit(
                rs.minimize, create_linear_problem(alpha=0.1), checkpoint=directory
            )
            assert is_waiting.wait(60)
            with pytest.raises(TimeoutError):
                future.result(0.1)
        assert future.result().converged
