"""The memory budget of fits with many classes."""

import ctypes
import re
import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.datasets.formats import ReadOptions
from reshuffle.linear.hessians import preconditioner
from reshuffle.runtime.memory import parse_size


def write_classes(path, class_count, column_count, rows_per_class=3):
    X = np.random.default_rng(0).standard_normal((rows_per_class * class_count, column_count))
    dump_svmlight_file(X.round(2), np.arange(len(X)) % class_count, str(path), zero_based=False)
    return path


def measure_peak_bytes(path, fit_config):
    fit_model([path], ReadOptions(), fit_config)  # loads the kernels
    tracemalloc.start()
    try:
        fit_model([path], ReadOptions(), fit_config)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_multinomial_fit_stays_within_the_size_in_its_memory_error(tmp_path):
    path = write_classes(tmp_path / "data", 700, 2)
    with pytest.raises(MemoryError, match="700 classes needs") as error:
        fit_model([path], ReadOptions(), FitConfig(memory="4M"))
    required_size = re.search(r"needs (\w+)", str(error.value))[1]
    assert measure_peak_bytes(path, FitConfig(memory=required_size, epochs=1)) <= parse_size(
        required_size
    )


def test_many_classes_in_small_blocks_are_not_factored_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(preconditioner, "BlockDiagonalHessian", lambda *_: pytest.fail("factored"))
    path = write_classes(tmp_path / "data", 700, 2)
    result = fit_model([path], ReadOptions(), FitConfig(memory="18M", epochs=1)).model.results[0]
    assert result.objective < np.log(700)


def test_one_vs_rest_hessians_stay_within_the_budget(tmp_path):
    path = write_classes(tmp_path / "data", 60, 100)
    fit_config = FitConfig(loss="squared_hinge", alpha=1e-9, memory="3M", epochs=1)
    assert measure_peak_bytes(path, fit_config) <= parse_size("3M")


def test_fit_from_disk_without_a_process_library(tmp_path, monkeypatch):
    """On Windows, `CDLL(None)` raises a TypeError."""
    path, fit_config = write_classes(tmp_path / "data", 2, 5, 2000), FitConfig(memory="300K")
    expected, open_library, names = fit_model([path], ReadOptions(), fit_config), ctypes.CDLL, []

    def open_named_library(name, *arguments, **options):
        names.append(name)
        if name is None:
            raise TypeError("argument of type 'NoneType' is not iterable")
        return open_library(name, *arguments, **options)

    monkeypatch.setattr(ctypes, "CDLL", open_named_library)
    result = fit_model([path], ReadOptions(), fit_config)
    assert None in names
    assert np.array_equal(result.model.results[0].x, expected.model.results[0].x)


def test_column_settings_count_towards_the_budget(tmp_path):
    column_count = 30_000
    rows = np.random.default_rng(0).permutation(column_count).reshape(-1, 3) + 1
    lines = (f"{i % 2} {a}:1 {b}:2 {c}:3\n" for i, (a, b, c) in enumerate(np.sort(rows)))
    (path := tmp_path / "data").write_text("".join(lines))
    options = {"standardize": True, "positive": True, "epochs": 4}
    with pytest.raises(MemoryError, match="needs") as error:
        fit_model([path], ReadOptions(), FitConfig(memory="7M", **options))
    required_size = re.search(r"needs (\w+)", str(error.value))[1]
    peak_bytes = measure_peak_bytes(path, FitConfig(memory=required_size, **options))
    assert 160 * column_count < peak_bytes <= parse_size(required_size)
