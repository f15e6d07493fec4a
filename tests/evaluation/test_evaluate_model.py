"""`evaluate_model` and `reshuffle evaluate` give one result for every kind of input."""

import json
import tracemalloc
import warnings
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import reshuffle as rs
from reshuffle.api.evaluation import Outputs
from tests.evaluation.conftest import ROLES
from tests.reference import make_data


def assert_same_evaluation(actual, expected):
    assert dict(actual) == pytest.approx(dict(expected), abs=1e-12)
    assert actual.baseline == pytest.approx(expected.baseline, abs=1e-12)
    assert actual.row_count == expected.row_count


@pytest.fixture(scope="module")
def arrays():
    X, y = make_data(300, 6)
    return X, y, rs.LogisticRegression().fit(X, y)


def test_table_metrics_match_scikit_learn(directory, table):
    model, options = rs.load(directory / "label"), {"sample_weight": table.weight}
    evaluation = rs.evaluate_model(model, table, table.label, **options)
    probabilities = model.predict_proba(table)[:, 1]
    assert evaluation["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(table.label, probabilities, **options)
    )
    assert evaluation["log_loss"] == pytest.approx(
        metrics.log_loss(table.label, probabilities, **options)
    )
    model = rs.load(directory / "claims")
    deviance = metrics.mean_poisson_deviance(table.claims, model.predict(table), **options)
    assert rs.evaluate_model(model, table, **options)["deviance"] == pytest.approx(deviance)
    with pytest.raises(KeyError, match=r"'rmse' is not among.*roc_auc"):
        evaluation["rmse"]


@pytest.mark.parametrize("target", ROLES)
def test_frames_files_and_dask_agree(directory, table, target, tmp_path):
    model_path, y, weights = directory / target, table[target], table.weight
    expected = rs.evaluate_model(rs.load(model_path), table, y, sample_weight=weights)
    table[:150].to_parquet(tmp_path / "1.parquet")
    table[150:].to_csv(tmp_path / "2.csv", index=False)
    lazy = dd.from_pandas(table, npartitions=10)
    for X in pl.from_pandas(table), pa.table(table), tmp_path, sorted(tmp_path.iterdir()), lazy:
        assert_same_evaluation(rs.evaluate_model(model_path, X, sample_weight="weight"), expected)
    for X, labels in (
        (directory / "table.csv", list(y)),
        (lazy, lazy[target]),
        (table, lazy[target]),
    ):
        actual = rs.evaluate_model(model_path, X, labels, sample_weight=weights)
        assert_same_evaluation(actual, expected)


def test_matrices_and_libsvm_files_agree(arrays, tmp_path):
    X, y, model = arrays
    expected = rs.evaluate_model(model, X, y)
    assert expected["accuracy"] == model.score(X, y)
    chunks = ((100, 0, 200),)
    lazy = da.from_array(X, (*chunks, 3)), da.from_array(y, 70)
    for inputs in (sparse.csc_array(X), y), (X.tolist(), y[:, np.newaxis]), lazy:
        assert_same_evaluation(rs.evaluate_model(model, *inputs), expected)
    dump_svmlight_file(X, y, str(tmp_path / "rows"))
    assert_same_evaluation(rs.evaluate_model(model, tmp_path / "rows", first_index=0), expected)


def test_offset_array_replaces_column(directory, table):
    model = rs.load(directory / "claims")
    expected = rs.evaluate_model(model, table.assign(exposure=table.x))
    rows = table.drop(columns="exposure")
    for offset in table.x, "other":
        assert_same_evaluation(
            rs.evaluate_model(model, rows.assign(other=table.x), offset=offset), expected
        )


def test_offset_of_fit_is_required(table):
    X = table[["x"]].to_numpy()
    model = rs.PoissonRegressor().fit(X, table.claims, offset=table.exposure)
    evaluation = rs.evaluate_model(model, X, table.claims, offset=table.exposure)
    expected = metrics.mean_poisson_deviance(table.claims, model.predict(X, table.exposure))
    assert evaluation["deviance"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="fitted with an offset"):
        rs.evaluate_model(model, X, table.claims)


def test_many_targets_are_averaged(arrays):
    X, y, _ = arrays
    targets = np.column_stack([y, X[:, 0] ** 2])
    model = rs.Ridge().fit(X, targets)
    evaluation = rs.evaluate_model(model, X, targets)
    assert evaluation["r2"] == pytest.approx(model.score(X, targets))
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        rs.evaluate_model(model, X, y)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda values: [np.nan if value is None else value for value in values],
        lambda values: pd.array(values),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pa.array(values).dictionary_encode(),
        pl.Series,
    ],
)
@pytest.mark.parametrize("target", ROLES)
def test_missing_targets_are_skipped(directory, table, target, convert):
    y = convert([None, None, *table[target].tolist()[2:]])
    with pytest.warns(UserWarning, match="omit 2 rows without a target"):
        actual = rs.evaluate_model(directory / target, table, y)
    assert_same_evaluation(actual, rs.evaluate_model(directory / target, table[2:]))


def test_labels_of_another_type_raise(arrays):
    X, y, model = arrays
    with pytest.raises(ValueError, match=r"all 300 labels are not classes of the model \(-1"):
        rs.evaluate_model(model, X, y.astype(str))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "y is required"),
        ({"y": np.ones(299)}, "X has 300 rows, but y has 299"),
        ({"y": np.ones(301)}, "X has 300 rows, but y has 301"),
        ({"y": "label"}, "names a column"),
        ({"sample_weight": -np.ones(300)}, "negative"),
        ({"sample_weight": []}, "sample_weight"),
        ({"offset": np.full(300, np.nan)}, "offset contains NaN"),
        ({"X": np.ones((300, 2))}, "expecting 6 features"),
        ({"separator": ";"}, "unless X is a path"),
    ],
)
def test_invalid_arguments_raise(arrays, arguments, message):
    X, y, model = arrays
    with pytest.raises(ValueError, match=message):
        rs.evaluate_model(model, **{"X": X, "y": y} | arguments)


def test_unsupported_models_raise(arrays, invoke_command, tmp_path):
    X, y, model = arrays
    with pytest.raises(NotFittedError):
        rs.evaluate_model(rs.Ridge(), X, y)
    with pytest.raises(TypeError, match="not Pipeline"):
        rs.evaluate_model(make_pipeline(model), X, y)
    recommender = rs.MatrixCompletion(1).fit(np.argwhere(np.ones((4, 4))), np.arange(16.0))
    rs.save(recommender, tmp_path / "ratings")
    for source in recommender, tmp_path / "ratings":
        with pytest.raises(ValueError, match=r"unsupported for.*MatrixCompletion"):
            rs.rank_columns(source, X)
    with pytest.raises(ValueError, match=r"--weight is unsupported for.*MatrixCompletion"):
        invoke_command("evaluate", tmp_path / "ratings", "table.csv", "--weight", "w")
    with pytest.raises(ValueError, match="n is unsupported for"):
        rs.evaluate_model(model, X, y, n=5)
    assert invoke_command("predict", tmp_path / "ratings", "table.csv", "--csv").exit_code == 2


@pytest.mark.parametrize("target", ROLES)
def test_command_agrees_with_python(invoke_command, table, target):
    expected = rs.evaluate_model(target, table, sample_weight="weight")
    arguments = "evaluate", target, "table.csv", "--weight", "weight"
    fields = json.loads(invoke_command(*arguments, "--json").stdout)
    assert {name: fields[name] for name in expected} == pytest.approx(dict(expected), abs=1e-12)
    assert fields["baseline"] == pytest.approx(expected.baseline)
    effects = rs.rank_columns(target, table, sample_weight="weight")
    assert {row["column"]: row["effect"] for row in fields["effects"]} == pytest.approx(effects)
    assert str(expected) in invoke_command(*arguments).stdout


def test_command_reads_frame_model_with_named_target(invoke_command, table, tmp_path):
    X = table[["x", "exposure"]]
    model = rs.Ridge().fit(X, table.claims.to_numpy())
    rs.save(model, tmp_path / "model")
    arguments = "evaluate", tmp_path / "model", "table.csv", "--json"
    fields = json.loads(invoke_command(*arguments, "--target", "Claims").stdout)
    assert fields["r2"] == pytest.approx(model.score(X, table.claims))
    with pytest.raises(ValueError, match="does not name its target"):
        invoke_command(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"claims": "many"}, "row 2, column 'claims': 'many' is not a number"),
        ({"claims": None}, "none of the 400 rows has a target"),
        ({"weight": -1}, "row 2, column 'weight': '-1' is negative"),
        ({"weight": None}, "row 2, column 'weight': the value is missing"),
    ],
)
def test_invalid_cells_raise(invoke_command, table, tmp_path, changes, message):
    table.assign(**changes).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(ValueError, match=message):
        invoke_command("evaluate", "claims", tmp_path / "rows.csv", "--weight", "weight")


def test_empty_rows_and_totals_are_treated_as_in_training(directory, table, tmp_path):
    rows, path = table[["x", "age", "city", "exposure", "claims"]], tmp_path / "rows.csv"
    path.write_text(f"Claims\n\n{rows.to_csv(index=False)},,,,\n\n")
    expected = rs.evaluate_model(directory / "claims", rows)
    assert_same_evaluation(rs.evaluate_model(directory / "claims", path), expected)
    path.write_text(f"{rows.to_csv(index=False)},,Total,{rows.exposure.sum()},{rows.claims.sum()}")
    with pytest.raises(ValueError, match="row of totals"):
        rs.evaluate_model(directory / "claims", path)


def test_absent_target_and_overwritten_input_raise(invoke_command):
    with pytest.raises(ValueError, match="has no column 'truth'"):
        invoke_command("evaluate", "label", "table.csv", "--target", "truth")
    with pytest.raises(ValueError, match="would overwrite an input"):
        invoke_command("evaluate", "label", "table.csv", "-o", "label")


def test_memory_does_not_follow_file_size(arrays, tmp_path, monkeypatch):
    monkeypatch.setattr("reshuffle.estimators.evaluation.Outputs", partial(Outputs, capacity=4096))
    X, y, model = arrays
    dump_svmlight_file(X.round(1), y, str(path := tmp_path / "rows"))
    path.write_bytes(path.read_bytes() * 10)
    peaks = []
    for file_count in 1, 4, 100:  # the first loads the kernels
        tracemalloc.start()
        with warnings.catch_warnings(action="ignore"):
            assert rs.evaluate_model(model, [path] * file_count).row_count == 3000 * file_count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * 300_000  # half of a score for each row
