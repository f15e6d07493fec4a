"""Every loss, kind of label and kind of model, in every format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import reshuffle as rs
from reshuffle.linear.losses import create_loss
from reshuffle.models.registry import ESTIMATORS, LOSS_NAMES
from tests.export.models import create_mixed_frame, create_model, create_schema
from tests.export.scorers import ENGINES, SQL_ENGINES, assert_export_matches, export_file
from tests.reference import make_data

STORED = Path(__file__).parents[1] / "stored"
X = np.random.default_rng(1).normal(size=(40, 4))
FRAME = pd.DataFrame(X, columns=list("1234"))

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@pytest.mark.parametrize("loss_name", LOSS_NAMES)
def test_every_loss_matches_with_an_offset(engine, loss_name, tmp_path):
    name, entry = next(item for item in ESTIMATORS.items() if loss_name in item[1].loss_names)
    parameters = {"loss": loss_name} if len(entry.loss_names) > 1 else {}
    classes = [-1, 1] if create_loss(loss_name).is_classification else None
    model = create_model(4, name, classes, parameters=parameters, requires_offset=True)
    offset = np.linspace(-2, 2, len(X))
    assert_export_matches(engine, model, FRAME.assign(offset=offset), tmp_path, X, offset=offset)


@pytest.mark.parametrize("estimator", ["LogisticRegression", "LinearSVC"])
@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [0.5, 2.0, 1e20],
        np.arange(23, dtype=np.uint8),
        ["'); DROP TABLE data; --", 'a"b', "back\\", "line\nbreak", "猫", ""],
    ],
    ids=["boolean", "float", "integer", "text"],
)
def test_class_labels_match(engine, estimator, classes, tmp_path):
    assert_export_matches(engine, create_model(4, estimator, classes), FRAME, tmp_path, X)


@pytest.mark.parametrize("classes", [[3, 7], [3, 5, 7, 8, 9, 11]])
def test_tied_classes_give_the_first(engine, classes, tmp_path):
    model = create_model(4, "LogisticRegression", classes, density=0)
    model.intercept_ = np.zeros_like(model.intercept_)
    model.intercept_[2:] = 1
    assert_export_matches(engine, model, FRAME, tmp_path, X)


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2]])
def test_probabilities_do_not_overflow(engine, classes, tmp_path):
    model = create_model(4, "LogisticRegression", classes)
    assert_export_matches(engine, model, 1e4 * FRAME, tmp_path, 1e4 * X)


def test_log_link_overflows_to_infinity(engine, tmp_path):
    model = create_model(4, "PoissonRegressor")
    assert {0, np.inf} < set(model.predict(1e3 * X))
    assert_export_matches(engine, model, 1e3 * FRAME, tmp_path, 1e3 * X)


def test_several_targets_match(engine, tmp_path):
    model = create_model(4, density=0.4, target_count=3)
    assert_export_matches(engine, model, FRAME, tmp_path, X)


@pytest.mark.parametrize("levels", [{}, {"1": ["a", "b"]}])
def test_constant_model_predicts_each_row(engine, levels, tmp_path):
    model = create_model(create_schema({} if levels else {"1": 0.0}, levels), density=0)
    assert_export_matches(engine, model, FRAME, tmp_path)


def test_fitted_frame_with_reserved_names_matches(engine, tmp_path):
    rows, y = make_data(100, 3)
    frame = pd.DataFrame(rows, columns=["prediction", "offset", "v0"])
    model = rs.PoissonRegressor().fit(frame, y > 0, offset=rows[:, 0])
    with_offset = frame.assign(offset_=rows[:, 1])
    assert_export_matches(engine, model, with_offset, tmp_path, frame, offset=rows[:, 1])


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_model_names_columns_by_index(engine, first_index, tmp_path):
    path, y = str(tmp_path / "train"), X[:, 0] > X[:, 2]
    dump_svmlight_file(X, y, path, zero_based=not first_index)
    frame = FRAME.rename(columns=lambda name: str(int(name) - 1 + first_index))
    assert_export_matches(engine, rs.fit_files(path), frame, tmp_path, X)


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-2-missing", "format-3"])
def test_stored_models_match(engine, name, tmp_path):
    model = rs.load(STORED / f"{name}.model")
    if name == "format-1":
        return assert_export_matches(engine, model, FRAME.iloc[:, :3], tmp_path, X[:, :3])
    frame = pd.DataFrame(json.loads((STORED / "format-3.json").read_text())["columns"])
    frame = frame.assign(x=[1, None, 3, 4], city=["Köln", "OSLO", "Lima", None])
    if name == "format-2-missing":
        frame = frame.assign(zip=frame.zip.astype(int), member=[True, False, True, False])
    X_with_duration = frame.astype({"delay": "m8[s]"}) if name == "format-3" else frame
    frame = frame if engine in SQL_ENGINES else X_with_duration
    assert_export_matches(engine, model, frame, tmp_path, X_with_duration)


def test_fitted_table_model_matches(engine, tmp_path):
    frame = create_mixed_frame().astype({"city": "category"})
    features = {"exposure": "spline", ("city", "age"): "interaction", "size": "categorical"}
    model = rs.Ridge(features=features).fit(frame, frame.exposure**2 + frame.when.dt.month)
    assert {t.kind for t in model.schema_.derived} == {"date", "spline", "interaction"}
    assert_export_matches(engine, model, frame, tmp_path)


def test_zero_coefficients_add_no_size(engine, tmp_path):
    def measure_size(level_count):
        levels = {"code": [f"{k:06}" for k in range(level_count)]}
        model = create_model(create_schema({f"x{k}": 0.5 for k in range(level_count)}, levels))
        model.coef_[5:-5] = 0
        return export_file(engine, model, tmp_path).stat().st_size

    assert measure_size(2000) < 1.05 * measure_size(20)


def test_thousands_of_columns_match(engine, tmp_path):
    """SQLite's tables have at most 2,000 columns."""
    rows = np.random.default_rng(0).normal(size=(3, 2000))
    frame = pd.DataFrame(rows, columns=list(map(str, range(1, 2001))))
    assert_export_matches(engine, create_model(2000), frame, tmp_path, rows)


def test_thousands_of_categories_match(engine, tmp_path):
    levels = [f"{'aZé猫'[k % 4]}{k}" for k in range(3000)]
    frame = pd.DataFrame({"code": [*levels[::13], "", "a", "猫猫"]})
    assert_export_matches(
        engine, create_model(create_schema({}, {"code": levels})), frame, tmp_path
    )
