"""A model's loss, which determines its predictions."""

import numpy as np
import pytest

from reshuffle.api.prediction import compute_predictions
from reshuffle.linear.losses import create_loss
from reshuffle.models.model import Model
from reshuffle.models.registry import ESTIMATORS


def create_model(estimator, **parameters):
    return Model(estimator, parameters, np.ones((1, 1)), np.zeros(1), [])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_loss_defaults_to_first_registered_loss(estimator):
    assert create_model(estimator).loss.name == ESTIMATORS[estimator].loss_names[0]


def test_loss_uses_stored_parameters():
    assert create_model("LinearSVC", loss="hinge").loss.name == "hinge"
    assert create_model("Huber", delta=0.25).loss == create_loss("huber", delta=0.25)


def test_unknown_estimator_raises_upgrade_error():
    with pytest.raises(ValueError, match=r"'FutureRegressor'.*upgrade reshuffle"):
        compute_predictions(create_model("FutureRegressor"), np.zeros((1, 1)))


def test_predictions_apply_link_of_registered_loss(monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "CountRegressor", ESTIMATORS["PoissonRegressor"])
    linear_predictors = np.array([[0.0], [2.0]])
    predictions = compute_predictions(create_model("CountRegressor"), linear_predictors)
    assert np.array_equal(predictions, np.exp(linear_predictors))


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [("LogisticRegression", True), ("LinearSVC", False), ("PoissonRegressor", False)],
)
def test_only_logit_link_has_probabilities(estimator, expected):
    assert create_model(estimator).has_probabilities is expected
