"""The streaming metrics against scikit-learn's, and the constant model against SciPy's."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics

from reshuffle.evaluation.evaluator import Evaluator
from reshuffle.evaluation.sketch import MAX_CAPACITY, QuantileSketch, sort_chunks
from reshuffle.linear.losses import LOSSES, create_loss
from reshuffle.matrix.blocks import ABSENT

ROW_COUNT = 2999  # odd, so that the median is unique
REFERENCE_LOSSES = {
    "logistic": lambda z, y: np.logaddexp(0, -(2 * y - 1) * z),
    "hinge": lambda z, y: np.maximum(0, 1 - (2 * y - 1) * z),
    "squared_hinge": lambda z, y: np.maximum(0, 1 - (2 * y - 1) * z) ** 2,
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "huber": lambda z, y: special.huber(1.0, z - y),
    "poisson": lambda z, y: special.kl_div(y, np.exp(z)),
    "gamma": lambda z, y: y / np.exp(z) - 1 - np.log(y) + z,
    "tweedie": lambda z, y: 2 * np.exp(z / 2) + 2 * y * np.exp(-z / 2) - 4 * np.sqrt(y),
    "negative_binomial": lambda z, y: (
        special.kl_div(y, np.exp(z)) - special.kl_div(y + 1, np.exp(z) + 1)
    ),
    "quantile": lambda z, y: np.abs(z - y) / 2,
    "epsilon_insensitive": lambda z, y: np.abs(z - y),
    "squared_epsilon_insensitive": lambda z, y: (z - y) ** 2,
}


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def weights(request):
    random = np.random.default_rng(1)
    return np.maximum(random.exponential(size=ROW_COUNT) - 0.1, 0) if request.param else None


def evaluate_rows(
    loss_name, z, y, weights=None, offsets=None, class_count=2, part_count=3, capacity=MAX_CAPACITY
):
    """Split the rows among `part_count` evaluators and into batches, and merge them."""
    loss, z = create_loss(loss_name), np.reshape(z, (len(y), -1))
    classes = np.arange(class_count) if loss.is_classification else None
    merged = Evaluator(loss, classes, z.shape[1], 0, capacity)
    for seed, part in enumerate(np.array_split(np.arange(len(y)), part_count)):
        evaluator = Evaluator(loss, classes, z.shape[1], seed, capacity)
        for rows in np.array_split(part, 1 + len(part) // 100):
            extras = (ABSENT if values is None else values[rows] for values in (weights, offsets))
            evaluator.add_rows(z[rows], np.asarray(y, float)[rows], *extras)
        merged.merge_evaluator(evaluator)
    return merged.create_evaluation()


def generate_rows(loss_name):
    random, loss = np.random.default_rng(0), create_loss(loss_name)
    z = random.normal(size=ROW_COUNT).round(1)  # many ties
    if loss.is_classification:
        return z, (z + random.logistic(size=ROW_COUNT) > 0.7) * 1.0
    if loss.target_domain.is_bounded:
        return z, random.poisson(np.exp(z)) + (0.0 if loss.target_domain.includes_lower else 0.5)
    return z, z + random.exponential(3, ROW_COUNT)


def compute_binary_metrics(z, y, weights):
    options = {"sample_weight": weights}
    return {
        "accuracy": metrics.accuracy_score(y, z > 0, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, z > 0, **options),
        "roc_auc": metrics.roc_auc_score(y, z, **options),
        "average_precision": metrics.average_precision_score(y, z, **options),
        "log_loss": metrics.log_loss(y, special.expit(z), **options),
        "brier_score": metrics.brier_score_loss(y, special.expit(z), **options),
    }


def compute_regression_metrics(loss_name, z, y, weights):
    predictions, options = create_loss(loss_name).link.compute_mean(z), {"sample_weight": weights}
    return {
        "rmse": metrics.root_mean_squared_error(y, predictions, **options),
        "mae": metrics.mean_absolute_error(y, predictions, **options),
        "r2": metrics.r2_score(y, predictions, **options),
        "bias": np.average(predictions - y, weights=weights),
    }


def compute_reference_metrics(loss_name, z, y, weights):
    mean_loss = np.average(REFERENCE_LOSSES[loss_name](z, y), weights=weights)
    is_classification = create_loss(loss_name).is_classification
    return {"loss": mean_loss, "pinball_loss": mean_loss, "deviance": 2 * mean_loss} | (
        compute_binary_metrics(z, y, weights)
        if is_classification
        else compute_regression_metrics(loss_name, z, y, weights)
    )


def fit_reference_constant(loss_name, offsets, y, weights):
    def compute_loss(constant):
        return np.average(REFERENCE_LOSSES[loss_name](offsets + constant, y), weights=weights)

    return optimize.minimize_scalar(compute_loss, bracket=(-1, 1), tol=1e-12).x


def assert_metrics_close(actual, expected, tolerance):
    actual = {name: value for name, value in actual.items() if name != "calibration_error"}
    assert actual == pytest.approx({name: expected[name] for name in actual}, tolerance, tolerance)


@pytest.mark.parametrize("loss_name", LOSSES)
def test_metrics_match_references(loss_name, weights):
    z, y = generate_rows(loss_name)
    evaluation = evaluate_rows(loss_name, z, y, weights)
    assert_metrics_close(evaluation, compute_reference_metrics(loss_name, z, y, weights), 1e-12)
    assert (evaluation.row_count, evaluation.notes) == (ROW_COUNT, [])
    assert evaluation.roc_auc_error_bound == 0


def test_metric_names_follow_loss_traits():
    names = {name: set(evaluate_rows(name, *generate_rows(name))) for name in LOSSES}
    assert [name for name in names if "log_loss" in names[name]] == ["logistic"]
    assert [name for name in names if "deviance" in names[name]] == [
        "squared",
        "poisson",
        "gamma",
        "tweedie",
        "negative_binomial",
    ]
    assert [name for name in names if "loss" in names[name]] == [
        "hinge",
        "squared_hinge",
        "huber",
        "epsilon_insensitive",
        "squared_epsilon_insensitive",
    ]
    assert [name for name in names if "pinball_loss" in names[name]] == ["quantile"]


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("loss_name", LOSSES)
def test_baseline_is_best_intercept(loss_name, has_offsets, weights):
    z, y = generate_rows(loss_name)
    offsets = has_offsets * (z / 2 + np.random.default_rng(2).normal(size=ROW_COUNT))
    baseline = evaluate_rows(loss_name, z, y, weights, offsets if has_offsets else None).baseline
    predictors = offsets + fit_reference_constant(loss_name, offsets, y, weights)
    assert_metrics_close(
        baseline, compute_reference_metrics(loss_name, predictors, y, weights), 1e-6
    )


@pytest.mark.parametrize("loss_name", ["logistic", "hinge"])
def test_multiclass_metrics_match_references(loss_name, weights):
    random, options = np.random.default_rng(0), {"sample_weight": weights}
    z = random.normal(size=(ROW_COUNT, 4)) + np.array([0, 0, 1, 0])
    y = (z + random.gumbel(size=z.shape)).argmax(axis=1)
    evaluation = evaluate_rows(loss_name, z, y, weights, class_count=4)
    indicators = np.eye(4)[y]
    frequencies = np.average(indicators, 0, weights)
    scores = special.softmax(z, axis=1) if loss_name == "logistic" else z
    expected = {
        "accuracy": metrics.accuracy_score(y, z.argmax(axis=1), **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, z.argmax(axis=1), **options),
        "roc_auc": metrics.roc_auc_score(indicators, scores, **options),
        "average_precision": metrics.average_precision_score(indicators, scores, **options),
        "log_loss": metrics.log_loss(y, special.softmax(z, axis=1), **options),
        "brier_score": metrics.brier_score_loss(y, special.softmax(z, axis=1), **options),
        "loss": np.average(REFERENCE_LOSSES["hinge"](z, indicators).sum(axis=1), weights=weights),
    }
    assert_metrics_close(evaluation, expected, 1e-12)
    expected_baseline = {
        "accuracy": frequencies[2],
        "balanced_accuracy": 1 / 4,
        "roc_auc": 1 / 2,
        "average_precision": 1 / 4,
        "log_loss": special.entr(frequencies).sum(),
        "brier_score": 1 - frequencies @ frequencies,
        "loss": 2 * np.minimum(frequencies, 1 - frequencies).sum(),
    }
    assert_metrics_close(evaluation.baseline, expected_baseline, 1e-12)
    precisions, recalls, *_ = metrics.precision_recall_fscore_support(
        y, z.argmax(1), average=None, **options
    )
    assert [row.precision for row in evaluation.classes.values()] == pytest.approx(precisions)
    assert [row.recall for row in evaluation.classes.values()] == pytest.approx(recalls)


@pytest.mark.parametrize("class_count", [2, 3])
def test_calibration_has_deciles_of_probability(class_count):
    random = np.random.default_rng(0)
    z = random.normal(size=(1000, 1 if class_count == 2 else 3))
    y = random.integers(class_count, size=1000)
    probabilities, outcomes = special.expit(z[:, 0]), y
    if class_count > 2:
        probabilities, outcomes = special.softmax(z, axis=1).max(axis=1), z.argmax(axis=1) == y
    deciles = probabilities.argsort().reshape(10, 100)
    predicted, observed = probabilities[deciles].mean(axis=1), outcomes[deciles].mean(axis=1)
    evaluation = evaluate_rows("logistic", z, y, class_count=class_count)
    assert np.array(evaluation.calibration) == pytest.approx(
        np.array([predicted, observed, [100] * 10])
    )
    assert evaluation["calibration_error"] == pytest.approx(abs(predicted - observed).mean())


def test_each_of_two_classes_has_its_average_precision(weights):
    z, y = generate_rows("logistic")
    classes = evaluate_rows("logistic", z, y, weights).classes
    for label, scores in (0, -z), (1, z):
        expected = metrics.average_precision_score(y == label, scores, sample_weight=weights)
        assert classes[label].average_precision == pytest.approx(expected, 1e-12)
    assert classes[0].roc_auc == pytest.approx(classes[1].roc_auc, 1e-12)


def test_roc_curve_encloses_auc():
    evaluation = evaluate_rows("logistic", *generate_rows("logistic"))
    assert metrics.auc(*evaluation.roc_curves[1]) == pytest.approx(evaluation["roc_auc"], abs=1e-4)


@pytest.mark.parametrize("scores", ["continuous", "sorted", "tied", "narrow"])
def test_binned_auc_is_within_its_bound(scores, weights):
    random = np.random.default_rng(0)
    z = random.normal(size=ROW_COUNT)
    y = z + random.logistic(size=ROW_COUNT) > 0
    order = z.argsort() if scores == "sorted" else slice(None)
    z = {"tied": z.round(), "narrow": 1e6 + 1e-6 * z}.get(scores, z)
    evaluation = evaluate_rows("logistic", z[order], y[order], weights, part_count=2, capacity=512)
    expected = metrics.roc_auc_score(y[order], z[order], sample_weight=weights)
    assert abs(evaluation["roc_auc"] - expected) <= evaluation.roc_auc_error_bound / 10
    assert 0 < evaluation.roc_auc_error_bound <= 2 * 16 / 512
    assert "binned" in evaluation.notes[0]


def test_sketch_bounds_its_size_and_rank_error():
    values, sketch = np.random.default_rng(0).lognormal(0, 5, 200_000), QuantileSketch(1024)
    for chunk in np.split(values, 2000):
        sketch.add_values(chunk, ABSENT)
    summary = sort_chunks(sketch.list_chunks())
    assert len(summary.values) < 3 * 1024
    ranks = np.sort(values).searchsorted(summary.values, "right")
    assert abs(summary.weights.cumsum() - ranks).max() <= sketch.rank_error
    # Each compression adds 16 / capacity, which is what the manual's bound relies on.
    assert sketch.rank_error / len(values) <= (len(sketch.levels) - 1) * 16 / 1024
    assert 2 * 3 * 16 / MAX_CAPACITY < 3e-5


@pytest.mark.parametrize("loss_name", ["squared", "poisson", "gamma"])
def test_constant_deviance_stays_exact_when_binned(loss_name, weights):
    random = np.random.default_rng(0)
    y, offsets = np.sort(random.lognormal(0, 2, ROW_COUNT)), random.normal(size=ROW_COUNT)
    baseline = evaluate_rows(loss_name, offsets, y, weights, offsets, capacity=512).baseline
    predictors = offsets + fit_reference_constant(loss_name, offsets, y, weights)
    expected = compute_reference_metrics(loss_name, predictors, y, weights)
    assert baseline["deviance"] == pytest.approx(expected["deviance"], 1e-10)
    assert baseline["rmse"] == pytest.approx(expected["rmse"], 1e-6)
    assert baseline["mae"] == pytest.approx(expected["mae"], 1e-3)


@pytest.mark.parametrize("scale", [1e-290, 1e50])
@pytest.mark.parametrize("loss_name", ["logistic", "poisson"])
def test_scale_of_weights_does_not_matter(loss_name, scale):
    z, y = generate_rows(loss_name)
    expected = evaluate_rows(loss_name, z, y, None, z / 2)
    actual = evaluate_rows(loss_name, z, y, np.full(ROW_COUNT, scale), z / 2)
    assert_metrics_close(actual, expected, 1e-10)
    assert_metrics_close(actual.baseline, expected.baseline, 1e-10)


def test_large_mean_does_not_cancel():
    z, y = generate_rows("squared")
    expected, actual = evaluate_rows("squared", z, y), evaluate_rows("squared", z + 1e9, y + 1e9)
    assert_metrics_close(actual, expected, 1e-6)
    assert_metrics_close(actual.baseline, expected.baseline, 1e-6)


def test_extreme_predictors_give_no_nan():
    evaluation = evaluate_rows("logistic", [-1e4, 1e4, 1e4], [0, 1, 0], part_count=1)
    assert evaluation["log_loss"] == pytest.approx(1e4 / 3)
    assert evaluation["brier_score"] == evaluation["calibration_error"] == pytest.approx(1 / 3)
    overflow = evaluate_rows("poisson", [0, 1e4], [1, 2], part_count=1)
    assert overflow["rmse"] == overflow["deviance"] == np.inf
    assert overflow.convert_to_json()["rmse"] is None


@pytest.mark.parametrize("loss_name", ["logistic", "hinge"])
def test_one_class_leaves_auc_undefined(loss_name):
    evaluation = evaluate_rows(loss_name, [-1, 1, 2], [1, 1, 1])
    assert np.isnan([evaluation["roc_auc"], evaluation.baseline["roc_auc"]]).all()
    assert (evaluation["accuracy"], evaluation.baseline["accuracy"]) == (2 / 3, 1)
    assert "only the class 1" in evaluation.notes[0]
    assert "undefined" in str(evaluation)


def test_absent_class_is_omitted_from_means():
    z = np.random.default_rng(0).normal(size=(50, 3))
    y = np.arange(50) % 2
    evaluation = evaluate_rows("hinge", z, y, class_count=3)
    assert evaluation["roc_auc"] == pytest.approx(metrics.roc_auc_score(np.eye(2)[y], z[:, :2]))
    assert "2 of the model's 3 classes" in evaluation.notes[0]


def test_unknown_labels_are_errors_and_missing_ones_are_skipped():
    z, y = np.array([-1, 1, 2, -2, 5, 5.0]), np.array([0, 1, 0, 0, -1, np.nan])
    evaluation = evaluate_rows("logistic", z, y, np.array([1, 1, 1, 1, 4, 100.0]))
    assert (evaluation["accuracy"], evaluation.baseline["accuracy"]) == (3 / 8, 3 / 8)
    assert evaluation["log_loss"] == pytest.approx(metrics.log_loss(y[:4], special.expit(z[:4])))
    assert evaluation.row_count == 5
    assert evaluation.notes[0] == "The metrics omit 1 rows without a target."
    assert evaluation.notes[1].startswith("1 labels are not classes of the model (0, 1)")


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([np.nan, np.nan], None, "none of the 2 rows has a target"),
        ([-1, -1], None, "all 2 labels are not classes"),
        ([0, 1], np.zeros(2), "sample_weight"),
    ],
)
def test_no_scorable_row_raises(y, weights, message):
    with pytest.raises(ValueError, match=message):
        evaluate_rows("logistic", [1, 2], y, weights, part_count=1)


def test_target_outside_domain_leaves_only_deviance_undefined():
    evaluation = evaluate_rows("gamma", [0, 0, 0], [0, 1, 2])
    assert np.isnan([evaluation["deviance"], evaluation.baseline["deviance"]]).all()
    assert evaluation["mae"] == pytest.approx(2 / 3)
    assert "1 targets are outside the domain" in evaluation.notes[0]


def test_constant_target_leaves_r2_undefined():
    evaluation = evaluate_rows("squared", np.arange(7), np.full(7, 0.1))
    assert np.isnan(evaluation["r2"])
    assert evaluation.baseline["rmse"] == pytest.approx(0, abs=1e-16)


def test_residual_sample_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr("reshuffle.evaluation.residuals._SAMPLE_SIZE", 2000)
    z = np.linspace(0, 1, 20_000)
    (residuals,) = evaluate_rows("squared", z, 2 * z).residuals
    assert residuals.calibration.weights.sum() == len(residuals.predictions) == 2000
    assert residuals.calibration.predicted == pytest.approx(np.arange(0.025, 1, 0.05), abs=0.04)
    assert residuals.calibration.observed == pytest.approx(2 * residuals.calibration.predicted)
    assert residuals.residuals == pytest.approx(residuals.predictions)
