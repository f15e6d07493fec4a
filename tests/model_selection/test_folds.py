"""The forms of `folds`, and the rules that select a penalty."""

import numpy as np
import pytest
from sklearn import linear_model, model_selection

import reshuffle as rs
from reshuffle.model_selection.folds import assign_grouped_folds
from tests.reference import make_data

ROW_COUNT = 60
ROW_GROUPS = np.arange(ROW_COUNT) ** 2 % 11
ALPHAS = [1.0, 0.01]


def compute_expected_losses(X, y, weights, splits):
    losses = np.empty((len(ALPHAS), len(splits)))
    for k, fold in np.ndindex(losses.shape):
        train, test = splits[fold]
        model = linear_model.Ridge(ALPHAS[k] * weights[train].sum())
        residuals = model.fit(X[train], y[train], weights[train]).predict(X[test]) - y[test]
        losses[k, fold] = np.average(residuals**2 / 2, weights=weights[test])
    return losses


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (model_selection.KFold(3), None),
        (model_selection.TimeSeriesSplit(3, gap=2), None),
        (model_selection.ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0), None),
        (model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (model_selection.GroupKFold(3), ROW_GROUPS),
        (model_selection.PredefinedSplit(np.arange(ROW_COUNT) % 3 - 1), None),
        (model_selection.PredefinedSplit(np.arange(ROW_COUNT) % 2 - 1), None),
    ],
)
def test_splitter_losses_match_separate_fits(splitter, groups):
    X, y = make_data(ROW_COUNT, 5, "squared")
    weights, splits = np.linspace(0.5, 2, ROW_COUNT), list(splitter.split(X, y, groups))
    problem = rs.Linear(X, y, "squared", sample_weight=weights).split_into_blocks(2)
    expected = pytest.approx(compute_expected_losses(X, y, weights, splits), rel=1e-5)
    assert rs.cross_validate(problem, splitter, ALPHAS, groups=groups, tol=1e-12).losses == expected
    assert rs.cross_validate(problem, iter(splits), ALPHAS, tol=1e-12).losses == expected


def test_repeated_training_indices_count_repeatedly():
    X, y = make_data(ROW_COUNT, 5, "squared")
    train = np.random.default_rng(0).integers(0, 40, 80)
    splits = [(train, np.arange(40, ROW_COUNT))]
    validation = rs.cross_validate(rs.Linear(X, y, "squared"), splits, ALPHAS, tol=1e-12)
    expected = compute_expected_losses(X, y, np.ones(ROW_COUNT), splits)
    assert validation.losses == pytest.approx(expected, rel=1e-5)


def test_grouped_folds_keep_groups_whole_and_balance_sizes():
    folds = assign_grouped_folds(3, ROW_GROUPS, ROW_COUNT, seed=0)
    assert all(len(set(folds[group == ROW_GROUPS])) == 1 for group in set(ROW_GROUPS))
    assert np.ptp(np.bincount(folds)) <= np.bincount(ROW_GROUPS).max()


def test_one_standard_error_rule_selects_strongest_close_alpha():
    X, y = make_data(ROW_COUNT, 20, "squared")
    names = [f"x{index}" for index in range(20)]
    problem = rs.Linear(X, y, "squared", l1_ratio=1, column_names=names)
    validation = rs.cross_validate(problem, 4, np.geomspace(1, 1e-3, 20), rule="1se")
    means, errors = validation.losses.mean(axis=1), validation.losses.std(axis=1, ddof=1) / 2
    assert validation.standard_errors == pytest.approx(errors)
    expected = validation.alphas[means <= means.min() + errors[means.argmin()]].max()
    assert validation.alpha == validation.alpha_1se == expected > validation.alpha_min
    expected_objective = rs.minimize(problem.copy_with_alpha(expected)).objective
    assert validation.result.objective == pytest.approx(expected_objective, rel=2e-6)
    assert validation.column_names == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": "five"}, "folds must be an integer"),
        ({"folds": 2.0}, "folds must be an integer"),
        ({"folds": [0, 0, 0, 0]}, "training split of fold 1 .* no row"),
        ({"folds": [0, 1, np.nan, 1]}, "missing labels"),
        ({"folds": [([0, 1], [4])]}, "row indices from 0 to 3"),
        ({"folds": [([0, 1], [])]}, "held-out split of fold 1 .* no row"),
        ({"folds": [([0], [1], [2])]}, "must be a pair"),
        ({"folds": iter([])}, "already consumed"),
        ({"folds": [([0, 1], [2])], "rule": "1se"}, "at least 2 folds"),
        ({"folds": 2, "rule": "best"}, "rule='best'"),
        ({"folds": 3, "groups": [0, 0, 1, 1]}, "2 groups, too few for 3 folds"),
        ({"folds": [0, 1, 0, 1], "groups": [0, 0, 1, 1]}, "already define the folds"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        rs.cross_validate(rs.Linear(np.eye(4), [0, 1, 2, 3], "squared"), **arguments)
