import json

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.metrics import log_loss

import reshuffle as rs
from tests.reference import make_data


def test_path_starts_at_zero_matches_lars_and_saves_epochs():
    X, y = make_data(200, 30, "squared")
    problem = rs.Linear(X, y, "squared", l1_ratio=1)
    path = rs.penalty_path(problem)
    assert abs(path.results[0].x[:-1]).max() < 1e-12 < abs(path.results[1].x[:-1]).max()
    for alpha, result in zip(path.alphas, path.results, strict=True):
        expected = linear_model.LassoLars(alpha).fit(X, y).coef_
        assert result.x[:-1] == pytest.approx(expected, abs=1e-2)
    # Squared loss takes one epoch from any initial point.
    problem = rs.Linear(X, y > 0, l1_ratio=1)
    path = rs.penalty_path(problem)
    cold_starts = [rs.minimize(problem.copy_with_alpha(alpha)) for alpha in path.alphas]
    assert sum(r.epochs for r in path.results) < sum(r.epochs for r in cold_starts)


def test_held_out_losses_match_separate_fits():
    X, y = load_iris(return_X_y=True)
    folds, weights = np.arange(150) % 3, np.linspace(0.5, 2, 150)
    problem = rs.Linear(X, y, sample_weight=weights).split_into_blocks(2)
    selection = rs.cross_validate(problem, folds, alphas=[1e-3, 1.0, 1e-6], tol=1e-12)
    assert selection.alphas.tolist() == [1.0, 1e-3, 1e-6]
    for (k, fold), loss in np.ndenumerate(selection.losses):
        is_held_out = folds == fold
        alpha = selection.alphas[k] * weights[~is_held_out].sum()
        model = linear_model.LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=1e-12)
        model.fit(X[~is_held_out], y[~is_held_out], weights[~is_held_out])
        expected = log_loss(
            y[is_held_out], model.predict_proba(X[is_held_out]), sample_weight=weights[is_held_out]
        )
        assert loss == pytest.approx(expected, rel=1e-3)
    assert selection.alpha == selection.alphas[selection.losses.mean(axis=1).argmin()]
    assert selection.result.objective == pytest.approx(
        rs.minimize(problem.copy_with_alpha(selection.alpha)).objective, rel=2e-6
    )


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_default_alphas_bracket_best_alpha_on_sorted_rows(loss):
    X, y = load_iris(return_X_y=True)
    selection = rs.cross_validate(problem := rs.Linear(X, y, loss))
    constant_loss = problem.objective(np.zeros(problem.dimension))
    assert selection.alphas[-1] < selection.alpha < selection.alphas[0]
    assert selection.losses.mean(axis=1).min() < constant_loss / 2


@pytest.mark.parametrize(
    ("folds", "message"),
    [(1, "from 2 to"), (5, "from 2 to"), (2, "has 1 class"), ([0, 1], "each row")],
)
def test_invalid_folds_raise(folds, message):
    with pytest.raises(ValueError, match=message):
        rs.cross_validate(rs.Linear(np.eye(4), [0, 0, 0, 1]), folds)


def test_command_matches_cross_validate(command, train, tmp_path):
    report = json.loads(
        command(*["fit", "train", "-o", "m", "--cv", "3", "--l1-ratio", "1", "--json"]).stdout
    )
    selection = rs.cross_validate(rs.Linear(*train, l1_ratio=1), 3)
    assert report["alpha"] == pytest.approx(selection.alpha)
    assert report["cv"]["losses"] == pytest.approx(selection.losses.mean(axis=1), rel=1e-3)
    assert pytest.approx(1 / (400 * selection.alpha)) == rs.load(tmp_path / "m").C


@pytest.mark.parametrize(
    "options",
    [
        "--l1-ratio 0.5",
        "--loss hinge",
        "--loss squared_hinge --l1-ratio 1",
        "--loss squared --alpha 0",
        "--loss squared --l1-ratio 1",
        "--loss huber --delta 0.1",
        "--loss poisson --l1-ratio 0.5",
    ],
)
def test_command_writes_estimator_with_same_objective(command, tmp_path, options):
    X, y = load_iris(return_X_y=True)
    dump_svmlight_file(X, y, str(tmp_path / "iris"))
    assert command("fit", "iris", "-o", "m", *options.split()).returncode == 0
    model = rs.load(tmp_path / "m")
    printed = np.array(command("predict", "m", "iris").stdout.split(), float)
    assert printed == pytest.approx(model.predict(X))
    stored_objective = model.result_.objective
    assert model.fit(X, y).result_.objective == pytest.approx(stored_objective, rel=2e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_default_alphas_suit_other_columns_despite_one_large_column(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 6))
    y = X[:, 1:].sum(axis=1) + 0.1 * rng.standard_normal(500)
    X[:, 0] *= 1e8
    selection = rs.cross_validate(rs.Linear(X, y, "squared", l1_ratio=l1_ratio))
    assert selection.losses.mean(axis=1).min() < 0.05


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("scales", [[1e-6, 1e-3, 1, 1e3], [1e-7, 1e4, 1e4, 1e4]])
def test_default_alphas_extend_to_the_smallest_column(l1_ratio, scales):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    y = X.sum(axis=1) + 0.01 * rng.standard_normal(200)
    selection = rs.cross_validate(rs.Linear(X * scales, y, "squared", l1_ratio=l1_ratio), 3)
    assert selection.losses.mean(axis=1).min() < 0.01**2
    assert (np.diff(selection.alphas) < 0).all()


def test_default_alphas_extend_towards_the_constant_model():
    x, folds = np.tile([-1.0, 1.0], 20), np.arange(40) // 20
    # The folds have opposite slopes, so every stronger penalty is better.
    selection = rs.cross_validate(rs.Linear(x[:, None], x * (2 * folds - 1), "squared"), folds)
    assert selection.losses.mean(axis=1).min() == pytest.approx(0.5, rel=1e-3)
    assert (np.diff(selection.alphas) < 0).all()


def test_training_split_with_only_zero_counts_raises():
    with pytest.raises(ValueError, match=r"fold 2 \(folds=2\) has only y = 0"):
        rs.cross_validate(rs.Linear(np.eye(4), [0, 0, 0, 3], "poisson"), [0, 0, 1, 1])
