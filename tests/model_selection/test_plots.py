import dataclasses
import io
import pickle
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import reshuffle as rs
from reshuffle.engine.result import Result
from reshuffle.model_selection.paths import PenaltyPath
from tests.reference import make_data


def create_path(coefficients, alphas, class_count=2, **options):
    """Return a path with the given `coefficients`, of shape (alphas, columns * outputs)."""
    output_count = class_count if class_count > 2 else 1
    X = np.random.default_rng(0).normal(size=(60, coefficients.shape[1] // output_count))
    problem = rs.Linear(X, np.arange(60) % class_count + 10, fit_intercept=False, **options)
    results = [Result(x, 0.0, 0.0, True, "converged", []) for x in coefficients]
    return PenaltyPath(np.array(alphas, float), results, problem)


def render_labels(figure):
    """Draw `figure`, check that its labels are inside it and disjoint, and return their text."""
    figure.savefig(io.BytesIO(), format="png")
    labels = figure.axes[0].texts
    boxes = [super(type(label), label).get_window_extent() for label in labels]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    return [label.get_text() for label in labels]


def test_path_exposes_coefficients_intercepts_and_names():
    X, y = make_data(2000, 4)
    problem = rs.Linear(X, y, l1_ratio=1, column_names=list("abcd"))
    path = rs.penalty_path(problem, [0.1, 0.01, 0.001])
    points = np.array([result.x for result in path.results])
    assert np.array_equal(path.coefficients, points[:, :-1])
    assert np.array_equal(path.intercepts, points[:, -1])
    assert path.column_names == list("abcd")
    assert len(pickle.dumps(path)) < X.nbytes / 4
    assert sorted(render_labels(path.plot())) == sorted(
        np.array(list("abcd"))[path.coefficients.any(axis=0)]
    )


def test_multiclass_path_has_an_axis_of_classes_and_labels_them():
    points = np.zeros((2, 3 * 30))
    points[1, 2 * 30 + 7] = 5.0
    path = create_path(points, [1, 0.1], class_count=30)
    assert path.coefficients.shape == (2, 30, 3)
    assert path.coefficients[1, 7, 2] == 5
    assert np.array_equal(path.intercepts, np.zeros((2, 30)))
    assert path.column_names is None
    assert render_labels(path.plot()) == ["column 2 [17]"]


def test_leading_labels_of_thousands_of_equal_curves_do_not_overlap():
    points = np.outer([0, 0.5, 1], np.ones(3000))
    points[0, 1234] = 1e-3
    figure = create_path(points, [1, 0.1, 0.01]).plot(label_count=20)
    labels = render_labels(figure)
    assert (len(labels), labels[0]) == (20, "column 1234")
    assert "3,000 of 3,000" in figure.axes[0].get_title()


@pytest.mark.parametrize("alphas", [[1, 0.03, 0], [0.1], [0], [1, 1]])
def test_names_are_literal_and_every_alpha_is_visible(alphas):
    names = ["_id", r"from $5 to $\frac", "x" * 200 + "=last"]
    figure = create_path(np.tile([3.0, 2, -1], (len(alphas), 1)), alphas, column_names=names).plot()
    labels = render_labels(figure)
    assert labels[:2] == names[:2]
    assert labels[2].endswith("x=last")
    left, right = figure.axes[0].get_xlim()
    assert right <= min(alphas) + 1e-12
    assert max(alphas) <= left * (1 + 1e-12)


def test_standardized_path_is_drawn_in_standard_deviations():
    path = create_path(np.array([[0.0, 0], [2, 0]]), [1, 0.1], standardize=True)
    figure = Figure()
    assert path.plot(axes := figure.add_subplot()) is figure
    deviation = np.random.default_rng(0).normal(size=(60, 2))[:, 0].std()
    assert axes.lines[-1].get_ydata() == pytest.approx([0, 2 * deviation])


def test_path_of_zeros_has_no_labels():
    path = create_path(np.zeros((2, 3)), [1, 0.1])
    assert render_labels(path.plot()) == []
    with pytest.raises(ValueError, match="label_count"):
        path.plot(label_count=-1)


def test_validation_plot_has_standard_errors_and_both_rules():
    validation = rs.cross_validate(rs.Linear(*make_data(200, 4)), 4, [10, 0.1, 0.01, 0])
    losses = np.array([[9, 9, 9, 9], [5, 5, 5, 5.4], [4, 6, 4, 6], [7, 7, 7, np.inf]])
    figure = dataclasses.replace(validation, losses=losses, rule="1se").plot()
    render_labels(figure)
    (axes,) = figure.axes
    bars = axes.containers[0][2][0].get_segments()
    assert bars[2][:, 1] == pytest.approx([5 - 3**-0.5, 5 + 3**-0.5])
    assert {line.get_label(): line.get_xdata()[0] for line in axes.lines[-2:]} == {
        "min: alpha = 0.01": 0.01,
        "1se: alpha = 0.1 (selected)": 0.1,
    }
