"""Parameters, callbacks and refits, against the installed scikit-learn."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import linear_model, svm
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils._param_validation import StrOptions

import reshuffle as rs
from tests.reference import make_data

X = np.random.default_rng(0).normal(size=(200, 3))
Y = 1 + np.random.default_rng(1).poisson(np.exp(X @ [0.5, -0.4, 0.0])).clip(max=2)
WEIGHTS = np.linspace(0.5, 4, len(Y))
REFERENCES = {
    name: getattr(module, name)
    for module in (linear_model, svm)
    for name in rs.__all__
    if hasattr(module, name)
}
DIFFERENT_DEFAULTS = {"tol", "max_iter", "random_state"}
UNSUPPORTED = {("multi_class", "crammer_singer"), ("link", "log"), ("solver", "liblinear")}


def generate_option_values(reference):
    """Yield each (parameter, value) that `reference` declares as a Boolean or a string option."""
    for name in reference().get_params():
        for constraint in reference._parameter_constraints[name]:
            if isinstance(constraint, StrOptions):
                yield from ((name, value) for value in sorted(constraint.options))
            elif constraint == "boolean":
                yield from ((name, value) for value in (False, True))


@pytest.mark.parametrize("name", REFERENCES)
def test_signatures_include_scikit_learn_parameters(name):
    estimator, reference = getattr(rs, name), REFERENCES[name]
    for method in ("__init__", "fit", "predict", "score"):
        parameters = inspect.signature(getattr(estimator, method)).parameters
        expected = inspect.signature(getattr(reference, method)).parameters
        for index, (key, parameter) in enumerate(expected.items()):
            assert key in parameters
            assert key in DIFFERENT_DEFAULTS or parameters[key].default == parameter.default
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert list(parameters)[index] == key


@pytest.mark.parametrize("name", [name for name in REFERENCES if not name.endswith("CV")])
def test_scikit_learn_option_values_give_same_optimum_or_raise_by_name(name):
    estimator, reference = getattr(rs, name), REFERENCES[name]
    assert estimator(**reference().get_params()).fit(X, Y).result_.converged
    parameters = {"tol": 1e-10, "max_iter": 10**5, "alpha": 0.1}
    parameters = {key: parameters[key] for key in parameters.keys() & reference().get_params()}
    default = reference(**parameters).fit(X, Y, WEIGHTS)
    for key, value in generate_option_values(reference):
        model = estimator(**parameters, **{key: value})
        if (key, value) in UNSUPPORTED:
            with pytest.raises(ValueError, match=f"{key}=.?{value}"):
                model.fit(X, Y)
            continue
        expected = default
        if key in ("fit_intercept", "class_weight", "loss", "penalty", "positive"):
            with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
                expected = reference(**parameters, **{key: value}).fit(X, Y, WEIGHTS)
        assert model.fit(X, Y, WEIGHTS).coef_ == pytest.approx(expected.coef_, abs=5e-4), key


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rs.LogisticRegression(alpha=0.5, C=1.0), "alpha=0.5 and C=1.0 are both set"),
        (rs.LogisticRegression(alpha=-1), "alpha must be"),
        (rs.LogisticRegression(None, alpha=2), "would ignore C=.* and alpha=2"),
        (rs.LogisticRegression(intercept_scaling=5), "intercept_scaling=5"),
        (rs.LogisticRegression(max_iter=0), "max_iter must be"),
        (rs.LinearSVC(intercept_scaling=5), "intercept_scaling=5"),
        (rs.Lasso(precompute=np.eye(3)), "precompute as ndarray"),
        (rs.ElasticNet(selection="greedy"), "selection='greedy'"),
    ],
)
def test_unsupported_parameter_values_raise_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.parametrize(("alpha", "C"), [(0.25, 4), (0, np.inf)])
def test_alpha_is_inverse_of_c_and_is_saved(alpha, C, tmp_path):
    model = rs.LogisticRegression(alpha=alpha, solver="newton-cd").fit(X, Y > 1)
    assert np.array_equal(model.coef_, rs.LogisticRegression(C=C).fit(X, Y > 1).coef_)
    rs.save(model, tmp_path / "model")
    assert rs.load(tmp_path / "model").get_params() == model.get_params()


def test_sample_weight_is_routed_by_default():
    with sklearn.config_context(enable_metadata_routing=True):
        scores, expected = (
            cross_val_score(estimator(), X, Y, params={"sample_weight": WEIGHTS})
            for estimator in (rs.Ridge, linear_model.Ridge)
        )
    assert scores == pytest.approx(expected)


class EpochRecorder(FitCallback):
    def __init__(self, stop_epoch=None, error=None):
        self.stop_epoch, self.error, self.models, self.task_names = stop_epoch, error, [], []

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.task_names.append(context.task_name)
        if self.error:
            raise self.error
        if context.task_name == "epoch" and fitted_estimator is not None:
            self.models.append(fitted_estimator)
        return len(self.models) == self.stop_epoch


@pytest.mark.parametrize("name", [*REFERENCES, "Huber"])
def test_callback_receives_each_epoch_and_does_not_change_result(name):
    recorder = EpochRecorder()
    model = getattr(rs, name)().set_callbacks(recorder).fit(X, Y)
    epochs = [snapshot.result_.epochs for snapshot in recorder.models]
    assert epochs == list(range(1, model.result_.epochs + 1))
    assert np.array_equal(recorder.models[-1].predict(X), model.predict(X))
    assert np.array_equal(model.coef_, getattr(rs, name)().fit(X, Y).coef_)


def test_callback_stops_fit_without_warning():
    model = rs.LogisticRegression().set_callbacks(EpochRecorder(2)).fit(*make_data(3000))
    assert (model.result_.epochs, model.result_.converged) == (2, False)


def test_each_target_is_a_callback_subtask():
    rs.Ridge().set_callbacks(recorder := EpochRecorder()).fit(X, np.column_stack([Y, -Y]))
    assert [name for name in recorder.task_names if name != "epoch"] == ["target", "target", "fit"]


def test_scoring_monitor_receives_validation_data():
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="neg_log_loss")
        model = rs.LogisticRegression().set_callbacks(monitor)
        model.fit(X[50:], Y[50:], X_val=X[:50], y_val=Y[:50])
    scores = [row["neg_log_loss"] for row in monitor.get_logs().val_scores]
    assert len(scores) == model.result_.epochs + 1
    assert min(abs(np.add(scores, log_loss(Y[:50], model.predict_proba(X[:50]))))) < 1e-12


def test_progress_bar_propagates_from_search(capsys):
    search = GridSearchCV(rs.Ridge(), {"alpha": [1.0]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=1)).fit(X, Y)
    assert "Ridge" in capsys.readouterr().out


@pytest.fixture(params=["logistic", "poisson"])
def table_model(request, tmp_path):
    table = pd.DataFrame(X, columns=list("abc")).assign(y=Y.clip(max=2) - 1)
    table.to_csv(tmp_path / "table.csv", index=False)
    return rs.fit_files(tmp_path / "table.csv", "y", loss=request.param, offset="c")


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt, rs.ConvergenceWarning])
def test_failed_refit_preserves_every_attribute(table_model, failure):
    if failure is KeyboardInterrupt:
        table_model.set_callbacks(EpochRecorder(error=failure))
    attributes = vars(table_model.set_params(max_iter=1)).copy()
    with pytest.raises(failure):
        table_model.fit(pd.DataFrame(X, columns=list("xyz")), Y[failure is ValueError :])
    assert vars(table_model).keys() == attributes.keys()
    assert all(vars(table_model)[name] is value for name, value in attributes.items())


def test_refit_removes_stale_attributes(table_model):
    table_model.fit(pd.DataFrame(X, columns=list("xyz")), Y).fit(X[:, :1], Y)
    assert vars(table_model).keys() == vars(type(table_model)().fit(X, Y)).keys()
    assert (table_model.n_features_in_, table_model.requires_offset_) == (1, False)
