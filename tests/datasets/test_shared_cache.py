"""Fits that use one `cache` directory at the same time."""

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from reshuffle.datasets import cache, loading
from tests.engine.test_checkpoints import read_members
from tests.storage.test_disk import write_sorted_libsvm


def fit_coefficients(path, **options):
    return rs.fit_files(path, memory="500K", **options).coef_.tobytes()


@pytest.mark.parametrize("second_name", ["first", "second"])
@pytest.mark.parametrize("function_name", ["write_arrays", "map_file", "write_snapshot"])
def test_fit_that_starts_while_another_stores_blocks(
    tmp_path, monkeypatch, function_name, second_name
):
    write_sorted_libsvm(tmp_path / "first")
    write_sorted_libsvm(tmp_path / "second", ones=True)
    expected = {name: fit_coefficients(tmp_path / name) for name in ("first", "second")}
    function, results = getattr(cache, function_name), []

    def run_second_fit(*arguments, **options):
        monkeypatch.undo()
        results.append(fit_coefficients(tmp_path / second_name, cache=tmp_path / "cache"))
        return function(*arguments, **options)

    monkeypatch.setattr(cache, function_name, run_second_fit)
    assert fit_coefficients(tmp_path / "first", cache=tmp_path / "cache") == expected["first"]
    assert results == [expected[second_name]]
    for name in expected:
        assert fit_coefficients(tmp_path / name, cache=tmp_path / "cache") == expected[name]


def test_blocks_replaced_after_a_fit_has_opened_them(tmp_path, monkeypatch):
    write_sorted_libsvm(tmp_path / "first")
    write_sorted_libsvm(tmp_path / "second", ones=True)
    expected = fit_coefficients(tmp_path / "first", cache=tmp_path / "cache")
    compute_checksum = cache._compute_checksum

    def replace_blocks(buffer):
        monkeypatch.undo()
        fit_coefficients(tmp_path / "second", cache=tmp_path / "cache")
        return compute_checksum(buffer)

    monkeypatch.setattr(cache, "_compute_checksum", replace_blocks)
    assert fit_coefficients(tmp_path / "first", cache=tmp_path / "cache") == expected


def test_index_of_a_table_holds_json_and_arrays(tmp_path, monkeypatch):
    random, row_count = np.random.default_rng(0), 20_000
    columns = {
        "x": np.where(random.random(row_count) < 0.1, np.nan, random.random(row_count)),
        "city": random.choice(["Oslo", "Zürich"], row_count),
        "y": random.choice(["no", "yes"], row_count),
    }
    pd.DataFrame(columns).to_csv(path := tmp_path / "table.csv", index=False)
    options = {"target": "y", "memory": "1M", "cache": tmp_path / "cache"}
    rs.save(rs.fit_files(path, **options), tmp_path / "parsed")
    assert "state.json" in read_members(tmp_path / "cache" / "rows.index")
    monkeypatch.delattr(loading.DatasetLoader, "load_dataset")
    rs.save(rs.fit_files(path, **options), tmp_path / "cached")
    assert (tmp_path / "cached").read_bytes() == (tmp_path / "parsed").read_bytes()
