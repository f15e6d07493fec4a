"""The parameters by column and `cv` on the estimators, and their model files."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import linear_model, model_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline

import reshuffle as rs
from tests.estimators.test_sklearn_interface import EpochRecorder

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(90, 4)), columns=list("abcd"))
Y = 1.0 + RANDOM.poisson(np.exp(X @ [0.6, -0.5, 0.0, 0.1]))
WEIGHTS, ROW_GROUPS = np.linspace(0.5, 3, 90), np.arange(90) // 7
LOSSES = {
    "Ridge": "squared",
    "Lasso": "squared",
    "ElasticNet": "squared",
    "Huber": "huber",
    "PoissonRegressor": "poisson",
    "GammaRegressor": "gamma",
    "LogisticRegression": "logistic",
    "LinearSVC": "squared_hinge",
}


def get_target(model):
    return Y > 2 if is_classifier(model) else Y


@pytest.mark.parametrize("name", LOSSES)
def test_cv_matches_cross_validate_in_the_scale_of_the_estimator(name):
    model = getattr(rs, name)(cv=3, cv_rule="1se")
    model.fit(X, y := get_target(model), WEIGHTS)
    problem = rs.Linear(
        *(X, y, LOSSES[name], None, getattr(model, "l1_ratio", 0.0)),
        sample_weight=WEIGHTS,
        penalize_intercept=name == "LinearSVC",
    )
    expected = rs.cross_validate(problem, 3, rule="1se")
    assert model.cv_result_.losses == pytest.approx(expected.losses)
    assert (model.cv_result_.alpha, model.cv_result_.column_names) == (model.alpha_, list("abcd"))
    penalty = {"C": model.C_} if is_classifier(model) else {"alpha": model.alpha_}
    model.set_params(cv=None, cv_rule="min", **penalty).fit(X, y, WEIGHTS)
    assert model.result_.objective == pytest.approx(expected.result.objective, rel=2e-6)
    assert not {"alpha_", "C_", "cv_result_"} & vars(model).keys()


def test_each_training_split_is_standardized_by_its_own_rows():
    rows = X.to_numpy() * np.linspace(0.1, 10, 90)[:, np.newaxis]
    validation = rs.Ridge(standardize=True, cv=KFold(2), tol=1e-12).fit(rows, Y).cv_result_
    train, test = slice(45, None), slice(45)
    scaled = rows / rows[train].std(axis=0)
    for alpha, loss in zip(validation.alphas, validation.losses[:, 0], strict=True):
        predictions = linear_model.Ridge(alpha / 2).fit(scaled[train], Y[train]).predict(scaled)
        assert loss == pytest.approx(np.mean((predictions - Y)[test] ** 2) / 2, rel=1e-5)


def test_mappings_use_the_names_of_a_frame():
    model = rs.Lasso(10, penalty_factor={"b": 0}, bounds=({"c": 0.25}, None)).fit(X, Y)
    expected = np.polyfit(X.b, Y - 0.25 * X.c, 1)[0]
    assert model.coef_ == pytest.approx([0, expected, 0.25, 0], abs=1e-3)


def test_each_target_selects_its_own_penalty():
    targets = np.column_stack([Y, RANDOM.normal(size=90)])
    model = rs.Lasso(cv=iter(KFold(3).split(X))).fit(X, targets)
    assert model.alpha_.tolist() == [rs.Lasso(cv=KFold(3)).fit(X, y).alpha_ for y in targets.T]


def test_offsets_and_class_weights_reach_the_held_out_losses():
    offset = np.linspace(-1, 1, 90)
    expected = rs.cross_validate(rs.Linear(X, Y, "poisson", offset=offset), 2).losses
    model = rs.PoissonRegressor(cv=2).fit(X, Y, offset=offset)
    assert model.cv_result_.losses == pytest.approx(expected)
    expected = rs.cross_validate(rs.Linear(X, Y > 2, sample_weight=1 + 4.0 * (Y > 2)), 2).losses
    model = rs.LogisticRegression(cv=2, class_weight={True: 5}).fit(X, Y > 2)
    assert model.cv_result_.losses == pytest.approx(expected)


def test_callbacks_and_warm_start_apply_to_the_final_fit():
    model = rs.PoissonRegressor(cv=2, warm_start=True).set_callbacks(recorder := EpochRecorder())
    epoch_count = model.fit(X, Y).n_iter_
    assert len(recorder.models) == epoch_count > model.fit(X, Y).n_iter_


@pytest.mark.parametrize("cls", [rs.Ridge, rs.RidgeCV])
def test_row_groups_reach_the_splitter_directly_and_by_routing(cls):
    splits = list(GroupKFold(3).split(X, Y, ROW_GROUPS))
    expected = pytest.approx(cls(cv=splits).fit(X, Y).cv_result_.losses)
    assert cls(cv=GroupKFold(3)).fit(X, Y, groups=ROW_GROUPS).cv_result_.losses == expected
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(cls(cv=GroupKFold(3)))
        assert pipeline.fit(X, Y, groups=ROW_GROUPS)[-1].cv_result_.losses == expected
        # An estimator without a group splitter leaves the groups to the outer one.
        options = {"cv": GroupKFold(2), "params": {"groups": ROW_GROUPS}, "error_score": "raise"}
        assert np.isfinite(model_selection.cross_val_score(cls(), X, Y, **options)).all()


@pytest.mark.parametrize(
    ("model", "groups", "message"),
    [
        (rs.Ridge(2.0, cv=3), None, "would ignore alpha=2.0"),
        (rs.LinearSVC(C=2, cv=3), None, "would ignore C=2"),
        (rs.LogisticRegression(C=1.0, cv=3), None, "would ignore C=1.0"),
        (rs.LogisticRegression(None, cv=3), None, "penalty must not be None"),
        (rs.Ridge(cv_rule="1se"), None, "requires cv"),
        (rs.Ridge(cv=3, cv_rule="2se"), None, "cv_rule='2se'"),
        (rs.Ridge(cv=True), None, "cv must be an integer"),
        (rs.Ridge(), ROW_GROUPS, "labels rows for cross-validation"),
        (rs.Lasso(cv=GroupKFold(3), groups=[0, 0, 1, 1]), None, "needs the group of each row"),
        (rs.Lasso(cv=3, groups=ROW_GROUPS), None, r"Pass the rows' groups as fit\("),
        (rs.Lasso(cv=3), [0, 0, 1, 1], r"rows' groups has shape \(4,\)"),
        (rs.Lasso(penalty_factor={"z": 0}), None, "names 'z', which is not a column"),
    ],
)
def test_conflicting_parameters_raise(model, groups, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, get_target(model), groups=groups)


def test_estimators_are_not_dataclasses():
    """Dask would hash them by their parameters alone, and confuse two fitted models."""
    assert not dataclasses.is_dataclass(rs.Ridge())


@pytest.mark.parametrize(
    "model",
    [
        rs.Lasso(cv=3, penalty_factor={"a": 0, 1: 2.0}, bounds=({2: 0}, np.inf), standardize=True),
        rs.Lasso(cv=pd.Series(ROW_GROUPS % 3), penalty_factor=pd.Series({"a": 2}), cv_rule="1se"),
        rs.Ridge(cv=model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1)),
        rs.Ridge(cv=model_selection.PredefinedSplit(ROW_GROUPS % 3), penalty_factor=np.ones(4)),
        rs.LogisticRegression(cv=list(KFold(2).split(X)), class_weight={True: 2}),
        rs.RidgeCV(store_cv_results=True),
        rs.ElasticNetCV(alphas=3, l1_ratio=np.array([0.5, 1]), cv=2),
        rs.LogisticRegressionCV(Cs=3, cv=2, refit=False),
    ],
)
def test_loaded_model_has_the_same_attributes_and_refits_alike(model, tmp_path):
    rs.save(model.fit(X, y := get_target(model)), tmp_path / "first")
    loaded = rs.load(tmp_path / "first")
    for name in vars(model).keys() - model.get_params().keys() - {"result_", "cv_result_"}:
        assert np.array_equal(getattr(loaded, name), getattr(model, name)), name
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(X, y)):
        assert np.array_equal(copy.predict(X), model.predict(X))
        for name in ("alpha", "alphas", "losses", "standard_errors", "column_names"):
            np.testing.assert_equal(getattr(copy.cv_result_, name), getattr(model.cv_result_, name))
    rs.save(loaded, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


class CustomSplitter(KFold):
    pass


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cv", CustomSplitter(2)),
        ("cv", KFold(2, shuffle=True, random_state=np.random.RandomState(0))),
        ("scoring", lambda model, X, y: -np.abs(model.predict(X) - y).max()),
    ],
)
def test_parameter_that_cannot_be_stored_only_prevents_a_refit(name, value, tmp_path):
    rs.save(model := rs.RidgeCV(**{name: value}).fit(X, Y), tmp_path / "model")
    loaded = rs.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"could not store {name}"):
        clone(loaded).fit(X, Y)
    assert loaded.set_params(**{name: value}).fit(X, Y).result_.converged
