"""Fits from disk."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import reshuffle as rs
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.datasets import loading
from reshuffle.datasets.formats import ReadOptions
from reshuffle.storage.base import Storage
from reshuffle.storage.disk import DiskStorage
from tests.linear.penalty_reference import create_storage_settings
from tests.reference import make_nearly_separable_data


def write_sorted_libsvm(
    path, rows=6000, columns=20, entries=8, classes=2, loss="logistic", ones=False
):
    """Write a LIBSVM file sorted by label, and return its X and y."""
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=entries / columns, rng=random, format="csr")
    X.data = np.ones(X.nnz) if ones else X.data.round(3) + 0.001
    linear_predictors = X @ random.normal(size=(columns, classes))
    linear_predictors += random.gumbel(size=(rows, classes))
    y = linear_predictors.argmax(axis=1)
    if loss in ("squared", "huber", "poisson"):
        y = random.poisson(np.exp(linear_predictors[:, 0].clip(-6, 6) / 3))
    order = y.argsort(kind="stable")
    dump_svmlight_file(X[order], y[order], str(path), zero_based=False)
    return X[order], y[order]


def fit_file(path, **options):
    return fit_model([path], ReadOptions(), FitConfig(**options))


def assert_same_optimum(first, second):
    (actual,), (expected,) = first.model.results, second.model.results
    assert actual.converged
    assert expected.converged
    assert -expected.gap - 1e-12 <= actual.objective - expected.objective <= actual.gap + 1e-12


@pytest.mark.parametrize(
    ("loss", "classes", "l1_ratio", "columns"),
    [
        ("logistic", 2, 0, 600),
        ("logistic", 2, 1, 600),
        ("logistic", 3, 0, 600),
        ("logistic", 3, 0.5, 20),
        ("hinge", 2, 0, 20),
        ("squared_hinge", 3, 0, 600),
        ("squared", 2, 0.5, 600),
        ("huber", 2, 0, 20),
        ("poisson", 2, 0, 20),
    ],
)
def test_disk_and_memory_reach_same_optimum(tmp_path, loss, classes, l1_ratio, columns):
    write_sorted_libsvm(tmp_path / "data", columns=columns, classes=classes, loss=loss)
    options = {"loss": loss, "l1_ratio": l1_ratio}
    options["loss_parameters"] = {"delta": 0.1} if loss == "huber" else {}
    in_memory, on_disk = (
        fit_file(tmp_path / "data", **options),
        fit_file(tmp_path / "data", memory="1M", **options),
    )
    assert (in_memory.problem.storage.description, on_disk.problem.storage.description) == (
        "in memory",
        "on disk",
    )
    assert len(on_disk.problem.blocks) > 4
    assert_same_optimum(in_memory, on_disk)
    (result,) = on_disk.model.results
    assert in_memory.problem.objective(result.x) == pytest.approx(result.objective, rel=1e-12)


@pytest.mark.parametrize("name", ["bounds", "groups"])
@pytest.mark.parametrize(("classes", "columns"), [(3, 20), (2, 600)])
def test_column_settings_from_disk(tmp_path, classes, columns, name):
    X, y = write_sorted_libsvm(tmp_path / "data", columns=columns, classes=classes)
    settings = create_storage_settings(name, columns)
    in_memory = rs.Linear(X, y, alpha=0.005, **settings)
    on_disk = fit_file(tmp_path / "data", memory="1M").problem.copy_with(
        alpha=0.005, l1_ratio=in_memory.l1_ratio, column_settings=in_memory.column_settings
    )
    assert on_disk.storage.description == "on disk"
    scales = on_disk.compute_standardized_settings(None).scales
    assert scales == pytest.approx(X.toarray().std(axis=0))
    actual, expected = rs.minimize(on_disk), rs.minimize(in_memory)
    assert actual.converged
    assert -expected.gap - 1e-12 <= actual.objective - expected.objective <= actual.gap + 1e-12


def test_interior_point_from_disk(tmp_path):
    dump_svmlight_file(*make_nearly_separable_data(3000, 40), str(tmp_path / "raw"))
    in_memory, on_disk = (
        fit_file(tmp_path / "raw", loss="hinge", memory=size) for size in (None, "1M")
    )
    assert on_disk.model.results[0].method.endswith("interior")
    assert_same_optimum(in_memory, on_disk)


def test_unpenalized_fit_from_disk(tmp_path):
    write_sorted_libsvm(tmp_path / "data")
    in_memory, on_disk = (
        fit_file(tmp_path / "data", alpha=0.0, memory=size).model for size in (None, "500K")
    )
    assert on_disk.results[0].converged
    assert on_disk.coef == pytest.approx(in_memory.coef, abs=5e-3)


def test_sorted_file_of_ten_times_the_budget_needs_at_most_50_percent_more_epochs(
    tmp_path, monkeypatch
):
    X, y = write_sorted_libsvm(tmp_path / "sorted", 90_000, 3000)
    permutation = np.random.default_rng(1).permutation(len(y))
    dump_svmlight_file(X[permutation], y[permutation], str(tmp_path / "mixed"), zero_based=False)
    budget = (tmp_path / "sorted").stat().st_size // 10
    on_disk = fit_file(tmp_path / "sorted", memory=budget, tol=1e-4)
    # This budget is too small for a dense Hessian. Select the same solver in memory.
    monkeypatch.setattr(
        Storage, "max_factored_dimension", DiskStorage(budget).max_factored_dimension
    )
    in_memory = fit_file(tmp_path / "mixed", tol=1e-4)
    assert_same_optimum(in_memory, on_disk)
    assert on_disk.model.results[0].epochs <= 1.5 * in_memory.model.results[0].epochs


@pytest.mark.parametrize("max_mixed_runs", [64, 4])
@pytest.mark.parametrize("ones", [True, False])
def test_external_shuffle_preserves_and_permutes_rows(tmp_path, monkeypatch, max_mixed_runs, ones):
    monkeypatch.setattr(loading, "_MAX_FAN_IN", max_mixed_runs)
    X, _ = write_sorted_libsvm(tmp_path / "data", ones=ones)
    dump_svmlight_file(X, np.arange(6000), str(tmp_path / "data"), zero_based=False)
    blocks = fit_file(tmp_path / "data", loss="squared", memory="200K").problem.blocks
    row_indices = np.concatenate([block.labels for block in blocks]).astype(int)
    assert sorted(row_indices) == list(range(6000))
    assert (
        abs(sparse.vstack([block.rows.extract_rows(20) for block in blocks]) - X[row_indices]).max()
        < 1e-15
    )
    assert max(abs(block.labels.mean() - 3000) for block in blocks) < 1000


def test_same_budget_gives_identical_coefficients(tmp_path):
    write_sorted_libsvm(tmp_path / "data", columns=600)
    first, second = (rs.fit_files(tmp_path / "data", memory="500K") for _ in range(2))
    assert first.coef_.tobytes() == second.coef_.tobytes()


def test_cross_validation_from_disk(tmp_path):
    write_sorted_libsvm(tmp_path / "data", rows=3000)
    in_memory, on_disk = (
        fit_file(tmp_path / "data", cv=3, memory=size).validation for size in (None, "500K")
    )
    alpha_count = min(len(in_memory.alphas), len(on_disk.alphas))
    assert on_disk.alphas[:alpha_count] == pytest.approx(in_memory.alphas[:alpha_count])
    assert on_disk.losses.mean(axis=1)[:alpha_count] == pytest.approx(
        in_memory.losses.mean(axis=1)[:alpha_count], rel=0.02
    )


def test_insufficient_budget_error_reports_sufficient_size(tmp_path):
    write_sorted_libsvm(tmp_path / "data", rows=2000, columns=50_000)
    with pytest.raises(MemoryError, match=r"columns needs \d+K of memory") as error:
        fit_file(tmp_path / "data", memory="1M")
    required_size = str(error.value).split("needs ")[1].split()[0]
    assert fit_file(tmp_path / "data", memory=required_size).model.results[0].converged


def test_many_classes_raise_memory_error_with_required_size(tmp_path):
    X, _ = write_sorted_libsvm(tmp_path / "data", rows=20_000)
    dump_svmlight_file(X, np.arange(20_000) % 2500, str(tmp_path / "data"))
    with pytest.raises(MemoryError, match=r"2,500 classes needs \d+[KM] of memory"):
        fit_file(tmp_path / "data", memory="5M")


def test_cyclic_order_raises_on_disk(tmp_path):
    write_sorted_libsvm(tmp_path / "data")
    with pytest.raises(ValueError, match="on disk, where they are always reshuffled"):
        fit_file(tmp_path / "data", memory="500K", order="cyclic")


def test_block_cache_is_ignored_if_stale_or_corrupt(tmp_path, monkeypatch):
    path, cache, load_calls = tmp_path / "data", tmp_path / "cache", []
    gather = loading.DatasetLoader.load_dataset
    monkeypatch.setattr(
        loading.DatasetLoader,
        "load_dataset",
        lambda *arguments: load_calls.append(1) or gather(*arguments),
    )

    def check_cache(expected_load_count):
        expected = rs.fit_files(path, memory="500K").coef_.tobytes()
        load_calls.clear()
        assert rs.fit_files(path, memory="500K", cache=cache).coef_.tobytes() == expected
        assert len(load_calls) == expected_load_count
        return expected

    write_sorted_libsvm(path, rows=3000)
    original_coefficients = check_cache(expected_load_count=1)
    check_cache(expected_load_count=0)
    timestamps = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_bytes(b"1" + path.read_bytes()[1:])
    os.utime(path, ns=timestamps)
    assert check_cache(expected_load_count=1) != original_coefficients
    for name in ("rows.blocks", "rows.index"):
        content = (cache / name).read_bytes()
        for corrupted in (
            content[:-100],
            content[:900] + bytes([content[900] ^ 1]) + content[901:],
            b"",
        ):
            (cache / name).write_bytes(corrupted)
            check_cache(expected_load_count=1)
    check_cache(expected_load_count=0)


def test_command_removes_temporary_files(command_process, tmp_path):
    write_sorted_libsvm(tmp_path / "data")
    (temporary_directory := tmp_path / "scratch").mkdir()
    arguments = "fit", "-", "-o", "model", "--memory", "500K", "--json"
    process = command_process(
        *arguments, stdin=(tmp_path / "data").read_text(), TMPDIR=str(temporary_directory)
    )
    assert json.loads(process.stdout)["storage"] == "on disk"
    assert not list(temporary_directory.iterdir())


def test_full_disk_is_reported_and_preserves_existing_model(tmp_path):
    """A file size limit makes writes fail as they do on a full disk."""
    write_sorted_libsvm(tmp_path / "data")
    fit_file(tmp_path / "data", memory="500K")  # compile first: the limit would block the cache
    (tmp_path / "model").write_text("old")
    script = 'ulimit -f 100; exec "$0" -m reshuffle fit data -o model --memory 500K'
    process = subprocess.run(
        ["bash", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "for the blocks of rows. Set TMPDIR" in process.stderr
    assert (tmp_path / "model").read_text() == "old"


PEAK_MEMORY_SCRIPT = """
import sys
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.datasets.formats import ReadOptions
from pathlib import Path
fit_model([Path(sys.argv[1])], ReadOptions(), FitConfig(memory=sys.argv[2]))
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_stays_within_the_budget(tmp_path):
    def measure_peak_megabytes(name, budget):
        arguments = sys.executable, "-c", PEAK_MEMORY_SCRIPT, tmp_path / name, budget
        return int(subprocess.run(arguments, capture_output=True, check=True).stdout) / 1024

    write_sorted_libsvm(tmp_path / "tiny", 40_000, 10_000)
    (tmp_path / "large").write_bytes((tmp_path / "tiny").read_bytes() * 12)
    measure_peak_megabytes("large", "16M")  # compiles
    (tmp_path / "tiny").write_text("1 1:1 2:3\n-1 2:2\n")
    measure_peak_megabytes("tiny", "16M")
    assert measure_peak_megabytes("large", "16M") <= 16 + measure_peak_megabytes("tiny", "16M")


def test_disk_is_selected_when_available_memory_is_low(tmp_path, monkeypatch):
    write_sorted_libsvm(tmp_path / "data", rows=20_000)
    monkeypatch.setattr("reshuffle.api.file_problems.get_available_memory", lambda: 3_000_000)
    assert fit_file(tmp_path / "data").problem.storage.budget == 2**21
