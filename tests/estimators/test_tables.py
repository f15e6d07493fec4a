"""Estimators on frames with categories, text, dates and missing values."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import reshuffle as rs
from reshuffle.features.encoding import Encoder
from reshuffle.io.typed_table import FrameTable
from reshuffle.models.registry import ESTIMATORS
from tests.raw_tables import FEATURES, encode_reference, make_table

FRAME, Y = make_table()
NEW_FRAME, _ = make_table(60, seed=1)
NEW_FRAME["when"] += pd.Timedelta(days=900)
NEW_FRAME.loc[:1, "age"] = 5, 120
FRAME_MAKERS = {
    "pandas": pd.DataFrame,
    "object": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes().astype({"city": "category"}),
    "polars": lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
    "arrow": lambda frame: pa.concat_tables([pa.table(frame)[:7], pa.table(frame)[7:]]),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
}


def predict_reference():
    """Fit scikit-learn's ridge to independently encoded and standardised features."""
    X, new_X = encode_reference(FRAME, FRAME), encode_reference(FRAME, NEW_FRAME)
    scales = X.std(ddof=0).where(X.columns.isin(["age", "income", "when (trend)"]), 1.0)
    return list(X), Ridge().fit(X / scales, Y).predict(new_X / scales)


@pytest.fixture(scope="module")
def model():
    return rs.Ridge(features=FEATURES, tol=1e-12).fit(FRAME, Y)


@pytest.mark.parametrize("make_frame", FRAME_MAKERS.values(), ids=FRAME_MAKERS)
def test_fit_matches_scikit_learn_on_reference_features(make_frame):
    model = rs.Ridge(features=FEATURES, tol=1e-12).fit(make_frame(FRAME), Y)
    names, expected = predict_reference()
    assert list(model.coef_names_) == names
    assert (model.n_features_in_, list(model.feature_names_in_)) == (6, list(FRAME))
    assert model.predict(make_frame(NEW_FRAME)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("make_frame", FRAME_MAKERS.values(), ids=FRAME_MAKERS)
def test_single_rows_match_batch_without_reading_cells(model, make_frame, monkeypatch):
    expected, frame = model.predict(NEW_FRAME), make_frame(NEW_FRAME)
    monkeypatch.delattr(Encoder, "encode_source")
    predictions = [model.predict(frame[i : i + 1])[0] for i in range(len(frame))]
    assert predictions == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "change", [{"city": " OSLO"}, {"age": "40.5"}, {"member": "TRUE"}, {"when": "3 May 2024 10:00"}]
)
def test_single_row_with_other_spelling_matches_batch(model, change):
    frame = NEW_FRAME.assign(**change)
    assert model.predict(frame[:1]) == pytest.approx(model.predict(frame)[:1], rel=1e-12)


@pytest.mark.parametrize("city", ["Bern", "Zu\u0308rich "])
def test_single_row_with_unseen_category_matches_batch(model, city, monkeypatch):
    frame = NEW_FRAME.assign(city=city)
    with pytest.warns(UserWarning, match="60 unseen"):
        expected = model.predict(frame)[:1]
    monkeypatch.delattr(Encoder, "encode_source")
    with pytest.warns(UserWarning, match=r"1 unseen categories as zeros \(1 in 'city'\)"):
        assert model.predict(frame[:1]) == pytest.approx(expected, rel=1e-12)


def test_single_row_of_numbers_finds_integer_category(monkeypatch):
    frame = pd.DataFrame({"x": np.float32(Y), "code": np.arange(len(Y)) % 3})
    model = rs.Ridge(features={"code": "categorical"}).fit(frame, Y + frame.code)
    expected = model.predict(frame)[2:3]
    monkeypatch.delattr(Encoder, "encode_source")
    assert model.predict(frame[2:3]) == pytest.approx(expected, rel=1e-12)


def test_single_row_reports_like_batch(model):
    for change, message in ({"city": "Bern"}, "1 unseen"), ({"age": np.nan}, "training mean"):
        with pytest.warns(UserWarning, match=message):
            model.predict(NEW_FRAME[:1].assign(**change))
    with pytest.raises(ValueError, match="column 'age': inf is infinite"):
        model.predict(NEW_FRAME[:1].assign(age=np.inf))
    with pytest.raises(ValueError, match="has no column 'note'"):
        model.predict(NEW_FRAME[:1].drop(columns="note"))


def test_several_batches_give_same_model(model, monkeypatch):
    monkeypatch.setattr(FrameTable, "BATCH_BYTES", 1)
    assert clone(model).fit(FRAME, Y).coef_ == pytest.approx(model.coef_, abs=1e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_fits_pickles_and_saves(name, tmp_path):
    model = getattr(rs, name)()
    parameters = {"alphas": [1.0, 0.01], "cv": 2} if name.endswith("CV") else {"alpha": 0.01}
    model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})
    y = np.where(np.median(Y) < Y, "high", "low") if is_classifier(model) else Y + 2
    assert model.fit(FRAME, y).score(FRAME, y) > 0.4
    rs.save(model, tmp_path / "model")
    for copy in (rs.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(NEW_FRAME), model.predict(NEW_FRAME))
        assert copy.n_features_in_ == 6


def test_loaded_model_refits_its_frame(tmp_path):
    model = rs.Ridge(features=FEATURES, penalty_factor={"note": 3}, cv=3).fit(FRAME, Y)
    rs.save(model, tmp_path / "model")
    loaded = rs.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.cv_result_.column_names == list(model.coef_names_)
    assert np.array_equal(clone(loaded).fit(FRAME, Y).coef_, model.coef_)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_searches_fit_statistics_in_each_split(make_frame):
    pipeline = make_pipeline(FunctionTransformer(), rs.Ridge())
    expected = [
        rs.Ridge().fit(FRAME.iloc[train], Y[train]).score(FRAME.iloc[test], Y[test])
        for train, test in KFold(2).split(Y)
    ]
    assert cross_val_score(pipeline, make_frame(FRAME), Y, cv=2) == pytest.approx(expected)
    search = GridSearchCV(pipeline, {"ridge__features": [None, {"age": "spline"}]}, cv=2)
    assert search.fit(make_frame(FRAME), Y).best_params_ == {"ridge__features": {"age": "spline"}}


def test_categories_without_training_rows_get_no_feature():
    frame = pd.DataFrame({"x": pd.Categorical(["b", "a"] * 3, ["c", "b", "a"])})
    assert list(rs.Ridge().fit(frame, np.arange(6)).coef_names_) == ["x=a", "x=b"]


def test_weights_equal_repeated_rows():
    frame, weights = FRAME.drop(columns="note"), np.arange(len(Y)) % 3 + 1
    model = rs.Ridge(features=FEATURES, tol=1e-12)
    rows = np.arange(len(Y)).repeat(weights)
    expected = clone(model).fit(frame.iloc[rows], Y[rows]).predict(NEW_FRAME)
    assert model.fit(frame, Y, weights).predict(NEW_FRAME) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_only_complete_numeric_frames_are_matrices(make_frame):
    complete, incomplete = FRAME[["age", "member"]], FRAME[["age", "income"]]
    model = rs.Ridge().fit(make_frame(complete), Y)
    assert not hasattr(model, "schema_")
    assert np.array_equal(model.coef_, rs.Ridge().fit(complete.to_numpy(float), Y).coef_)
    names = list(model.fit(make_frame(incomplete), Y).coef_names_)
    assert names == ["age", "income", "income (missing)"]
    assert hasattr(rs.Ridge(features={}).fit(make_frame(complete), Y), "schema_")


def test_standardize_is_default_for_tables():
    scaled, new_scaled = (frame.assign(age=frame.age / 1e4) for frame in (FRAME, NEW_FRAME))
    expected = rs.Ridge().fit(FRAME, Y).predict(NEW_FRAME)
    assert rs.Ridge().fit(scaled, Y).predict(new_scaled) == pytest.approx(expected, abs=1e-3)
    assert abs(rs.Ridge(standardize=False).fit(scaled, Y).coef_[0]) < 1


def test_column_options_name_source_columns():
    frame = FRAME.assign(noise=np.random.default_rng(2).choice(list("abcd"), len(Y)))
    options = {"penalty_factor": {"city:member": 1e6, "when": 0}, "bounds": (None, {"note": 0})}
    model = rs.Lasso(0.02, features=FEATURES, groups="columns", **options).fit(frame, Y)
    coef = pd.Series(model.coef_, model.coef_names_)
    assert not coef.filter(regex="^noise=|:member").any()
    assert coef.filter(like="when (").all()
    assert coef.filter(like="note[").max() <= 0
    assert coef.filter(regex="^member=").all()


def test_identifier_is_left_out_and_reported():
    frame = FRAME.assign(order=[f"A-{k}" for k in range(len(Y))], blank=None)
    with pytest.warns(UserWarning, match="Left out 'order'") as record:
        model = rs.Ridge(features=FEATURES).fit(frame, Y)
    assert record[0].filename == __file__
    assert model.describe_columns().splitlines() == [
        "numeric     age, income (imputed)",
        "categorical city (4), member (2)",
        "date        when (trend, month, weekday, hour)",
        "text        note (11 words)",
        "spline      age (11 knots)",
        "interaction city:age (4), city:member (8)",
        "left out    order (identifier), blank (empty)",
    ]
    assert len(model.predict(NEW_FRAME)) == len(NEW_FRAME)
    assert "order=A-7" in rs.Ridge(features={"order": "categorical"}).fit(frame, Y).coef_names_
    assert not rs.Ridge(features={"order": "drop"}).fit(frame, Y).schema_.identifiers


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"agee": "spline"}, "no column 'agee'.*Did you mean 'age'"),
        ({"age": "curve"}, r"features\['age'\]"),
        ({"age": "interaction"}, "takes a pair"),
        ({("age", "age"): "interaction"}, "two different columns"),
        ({("age", "note"): "interaction"}, "'note' is neither"),
        ({"city": "spline"}, "column 'city'.* is not a number"),
        ({"city": "date"}, "row 1, column 'city'.* is not a date"),
    ],
)
def test_invalid_features_raise(features, message):
    with pytest.raises(ValueError, match=message):
        rs.Ridge(features=features).fit(FRAME, Y)


def test_features_require_frame():
    with pytest.raises(ValueError, match="X is a ndarray"):
        rs.Ridge(features={0: "spline"}).fit(np.eye(3), np.arange(3))


def test_dask_frame_matches_memory(model):
    # The first partitions are too small to show the kinds of their columns.
    frame = dd.from_pandas(FRAME.assign(y=Y), 1).repartition(
        divisions=[0, 1, 3, *range(50, 400, 45), 399]
    )
    fitted = clone(model).fit(frame.drop(columns="y"), frame.y)
    assert list(fitted.coef_names_) == list(model.coef_names_)
    predictions = fitted.predict(dd.from_pandas(NEW_FRAME, 2)).compute()
    assert predictions == pytest.approx(model.predict(NEW_FRAME), abs=1e-5)


def test_dask_frame_of_incomplete_numbers_matches_memory():
    frame, labels = FRAME[["age", "income"]], np.median(Y) < Y
    model = rs.LogisticRegression(tol=1e-12)
    expected = clone(model).fit(frame, labels).coef_
    assert model.fit(dd.from_pandas(frame, 3), labels).coef_ == pytest.approx(expected, rel=1e-4)
