"""An offset is applied exactly once, or an error names it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import reshuffle as rs

RNG = np.random.default_rng(0)
X, OFFSET = RNG.normal(size=(120, 2)), RNG.uniform(0, 3, 120)
COUNTS = RNG.poisson(np.exp(X @ [0.5, -0.3] + OFFSET))
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(exposure=OFFSET)
GRID = {"alpha": [100.0, 0.01]}


def predict_folds(alpha):
    """Yield the counts and the predictions of each of three test folds."""
    for train, test in KFold(3).split(X):
        model = rs.PoissonRegressor(alpha=alpha).fit(X[train], COUNTS[train], offset=OFFSET[train])
        yield COUNTS[test], np.exp(X[test] @ model.coef_ + model.intercept_ + OFFSET[test])


def score_folds(alpha):
    return [d2_tweedie_score(*fold, power=1) for fold in predict_folds(alpha)]


def test_offset_is_required_until_refit_without_one():
    model = rs.PoissonRegressor().fit(X, COUNTS, offset=OFFSET)
    assert model.requires_offset_
    with pytest.raises(ValueError, match="offset=0 for unit exposure"):
        model.predict(X)
    with pytest.raises(ValueError, match="offset=0 for unit exposure"):
        model.score(X, COUNTS)
    rates = np.exp(X @ model.coef_ + model.intercept_)
    assert model.predict(X, offset=0) == pytest.approx(rates)
    assert model.predict(X, offset=OFFSET) == pytest.approx(rates * np.exp(OFFSET))
    assert not model.fit(X, COUNTS).requires_offset_
    assert model.predict(X) == pytest.approx(np.exp(X @ model.coef_ + model.intercept_))


@pytest.mark.parametrize("loss", ["poisson", "squared", "huber", "logistic", "squared_hinge"])
def test_table_model_applies_one_offset(loss, tmp_path):
    is_classification = loss in ("logistic", "squared_hinge")
    y = COUNTS > 4 if is_classification else COUNTS
    TABLE.assign(y=y).to_csv(path := tmp_path / "table.csv", index=False)
    model = rs.fit_files(path, "y", loss=loss, offset="exposure")
    predict = model.decision_function if is_classification else model.predict
    inverse_link = np.exp if loss == "poisson" else np.asarray
    linear_predictors = X @ model.coef_.ravel() + model.intercept_
    for result in (predict(TABLE), predict(path), predict(TABLE, OFFSET), predict(X, OFFSET)):
        assert result == pytest.approx(inverse_link(linear_predictors + OFFSET))
    for rows in (X, TABLE, TABLE[["a", "b"]]):
        assert predict(rows, offset=0) == pytest.approx(inverse_link(linear_predictors))
    assert model.score(X, y, offset=OFFSET) == pytest.approx(model.score(TABLE, y))
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        if hasattr(model, name):
            with pytest.raises(ValueError, match="exposure"):
                getattr(model, name)(X)
    with pytest.raises(ValueError, match="column 'exposure'"):
        model.score(pd.DataFrame(X), y)


def test_invalid_offsets_raise():
    with pytest.raises(ValueError, match="1 output; this one has 3"):
        rs.LogisticRegression().fit(X, COUNTS % 3).predict(X, offset=OFFSET)
    with pytest.raises(ValueError, match="offset needs shape"):
        rs.PoissonRegressor().fit(X, COUNTS).predict(X, offset=OFFSET[:1])
    for routing in (False, True):
        with (
            sklearn.config_context(enable_metadata_routing=routing),
            pytest.raises(TypeError, match="offset"),
        ):
            rs.Ridge().fit(X, COUNTS, offset=OFFSET)


def test_metadata_routing_passes_offset_by_default():
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(rs.PoissonRegressor(), GRID, cv=3).fit(X, COUNTS, offset=OFFSET)
        pipeline = make_pipeline(StandardScaler(with_std=False), rs.PoissonRegressor(alpha=0.01))
        scores = cross_val_score(pipeline, X, COUNTS, cv=3, params={"offset": OFFSET})
        predictions = pipeline.fit(X, COUNTS, offset=OFFSET).predict(X, offset=OFFSET)
    expected = [np.mean(score_folds(alpha)) for alpha in GRID["alpha"]]
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected)
    assert scores == pytest.approx(score_folds(0.01), abs=1e-4)
    assert predictions == pytest.approx(search.best_estimator_.predict(X, OFFSET), rel=1e-3)


@pytest.mark.parametrize(
    ("routing", "scoring"),
    [(False, None), (False, "r2"), (True, "neg_mean_poisson_deviance"), (True, ["r2"])],
)
def test_search_raises_if_scorer_cannot_receive_offset(routing, scoring):
    search = GridSearchCV(rs.PoissonRegressor(), GRID, cv=3, scoring=scoring, refit=False)
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(ValueError, match="offset is passed to fit but not to the scorer"),
    ):
        search.fit(X, COUNTS, offset=OFFSET)


def test_pipeline_without_routing_raises_where_offset_would_be_dropped():
    pipeline = make_pipeline(StandardScaler(), rs.PoissonRegressor())
    params = {"poissonregressor__offset": OFFSET}
    for validate in (cross_val_score, cross_val_predict):
        with pytest.raises(ValueError, match="enable_metadata_routing=True"):
            validate(pipeline, X, COUNTS, params=params)
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        pipeline.fit(X, COUNTS, **params).score(X, COUNTS, offset=OFFSET)


def test_callable_scorer_can_supply_offset():
    def score_fold(model, rows, counts):
        return model.score(rows, counts, offset=OFFSET[rows.index])

    options = {"cv": 3, "scoring": score_fold, "params": {"offset": OFFSET}}
    scores = cross_val_score(rs.PoissonRegressor(), TABLE[["a", "b"]], COUNTS, **options)
    assert scores == pytest.approx(score_folds(1.0))
