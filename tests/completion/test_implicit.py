"""Implicit feedback: the objective, the selected settings, reproducibility and invalid input."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import reshuffle as rs
from reshuffle.completion.implicit import als
from reshuffle.optimize.factorization import factorize_ratings
from tests.completion.test_fit import serialize_factors

SETTINGS = {"implicit": True, "rank": 5, "alpha": 8.0, "confidence": 3.0}


def make_clicks(user_count=400, item_count=32, seed=0):
    """Return shuffled distinct pairs, whose users prefer one of four groups of items."""
    rng = np.random.default_rng(seed)
    is_preferred = np.arange(user_count)[:, None] % 4 == np.arange(item_count) % 4
    probabilities = np.where(is_preferred, 0.6, 0.04)
    return rng.permutation(np.argwhere(rng.random(is_preferred.shape) < probabilities))


def build_objective(model, pairs, counts):
    """Return the documented targets, weights and row penalties, as dense arrays in code order."""
    table = pd.crosstab(*pairs.T, counts, aggfunc="sum").loc[model.users_, model.items_]
    totals = table.fillna(0).to_numpy()
    targets = totals > 0
    sizes = [targets.sum(axis) / targets.sum(axis).mean() for axis in (1, 0)]
    extra_weights = np.log2(1 + totals / np.median(totals[targets])) / np.sqrt(sizes[0][:, None])
    penalties = [model.alpha_ * np.sqrt((1 + size) / 2) for size in sizes]
    return targets, 1 + model.confidence_ * extra_weights, penalties


@pytest.mark.parametrize("shape", [(400, 32), (40, 90)])
def test_fit_is_stationary_point_of_documented_objective(shape):
    pairs = make_clicks(*shape)
    pairs = np.vstack([pairs, pairs[:50]])
    counts = np.random.default_rng(0).integers(1, 9, len(pairs))
    model = rs.MatrixCompletion(**SETTINGS, tol=1e-9).fit(pairs, counts)
    targets, weights, penalties = build_objective(model, pairs, counts)
    tables = [table.astype(float) for table in model.factors_[6:8]]
    errors = tables[0] @ tables[1].T - targets
    penalty = sum(
        weight @ (table**2).sum(1) for weight, table in zip(penalties, tables, strict=True)
    )
    expected = ((weights * errors**2).sum() + penalty) / (2 * targets.sum())
    assert model.result_.objective == pytest.approx(expected, rel=1e-5)
    for side, derivatives in enumerate([weights * errors, (weights * errors).T]):
        penalty_gradient = penalties[side][:, None] * tables[side]
        gradient = derivatives @ tables[1 - side] + penalty_gradient
        assert np.linalg.norm(gradient) < 1e-3 * np.linalg.norm(penalty_gradient)

    history = pd.Series(counts).groupby([*pairs.T]).sum()[model.users_[3]].to_dict()
    items, scores = model.recommend(history=history, n=5, return_scores=True)
    expected_items, expected_scores = model.recommend(model.users_[3], 5, return_scores=True)
    assert items.tolist() == expected_items.tolist()
    assert scores == pytest.approx(expected_scores, abs=1e-3)


def test_defaults_approach_best_of_grid_and_beat_popularity():
    train, test = np.split(pairs := make_clicks(), [4 * len(pairs) // 5])
    model = rs.MatrixCompletion(implicit=True).fit(train)
    evaluation = rs.evaluate_model(model, test)
    grid = {"rank": [4, 16], "alpha": [3, 10, 30], "confidence": [1, 5]}
    split = [(np.arange(len(train)), np.arange(len(train), len(pairs)))]
    search = GridSearchCV(rs.MatrixCompletion(implicit=True), grid, cv=split).fit(pairs)
    assert evaluation["ndcg"] > 0.97 * search.best_score_
    assert evaluation["ndcg"] > 1.8 * evaluation.baseline["ndcg"]
    assert (model.result_.method, model.result_.converged) == ("search+als", True)


@pytest.mark.parametrize("name", ["rank", "alpha", "confidence"])
def test_search_keeps_given_setting(name):
    model = rs.MatrixCompletion(implicit=True, **{name: 7}).fit(make_clicks())
    settings = {"rank": model.factors_.item_factors.shape[1], "alpha": model.alpha_}
    assert (settings | {"confidence": model.confidence_})[name] == 7


def test_equivalent_inputs_give_same_model():
    matrix = sparse.csr_array((np.ones(len(pairs := make_clicks())), pairs.T))
    matrix.data[::3] = 2
    pairs, counts = np.column_stack(matrix.tocoo().coords), matrix.data
    inputs = [
        (pairs, counts),
        (pairs, 1024 * counts),
        (matrix,),
        (sparse.coo_matrix(matrix),),
        (np.vstack([pairs, pairs[::3]]),),
        (np.vstack([pairs, np.argwhere(matrix.toarray() == 0)[:1]]), np.append(counts, 0)),
        (pd.DataFrame(pairs).astype(str), counts),
    ]
    models = [rs.MatrixCompletion(**SETTINGS).fit(*arguments) for arguments in inputs]
    assert len({serialize_factors(model.factors_[:-1]) for model in models}) == 1


def test_result_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(als, "MIN_THREAD_COST", 20_000)
    pairs = make_clicks(12_000)
    models = [rs.MatrixCompletion(implicit=True, n_jobs=n_jobs).fit(pairs) for n_jobs in (1, 3)]
    assert len({serialize_factors(model.factors_) for model in models}) == 1
    assert models[0].result_.history == models[1].result_.history


def test_resuming_after_every_epoch_gives_identical_model(tmp_path):
    users, items = make_clicks().T
    uninterrupted, expected = factorize_ratings(users, items, None, implicit=True)
    options = {"implicit": True, "checkpoint": tmp_path}
    for epoch in range(1, expected.epochs + 1):
        model, result = factorize_ratings(users, items, None, **options, callback=lambda _: True)
        assert result.epochs == epoch
    assert serialize_factors(model) == serialize_factors(uninterrupted)
    reloaded, _ = factorize_ratings(users, items, None, **options)
    assert serialize_factors(reloaded) == serialize_factors(uninterrupted)
    _, longer = factorize_ratings(users, items, None, **options, tol=1e-6)
    assert longer.history[: expected.epochs] == result.history
    assert longer.objective < expected.objective
    with pytest.raises(ValueError, match="confidence was None, and is now 2"):
        factorize_ratings(users, items, None, **options, confidence=2)


def test_epoch_limit_ends_search_and_fits_all_pairs():
    with pytest.warns(rs.ConvergenceWarning, match="ran out of epochs at epoch 2"):
        model = rs.MatrixCompletion(implicit=True, max_iter=2).fit(make_clicks())
    assert [row.method for row in model.result_.history] == ["search", "als"]


@pytest.mark.parametrize("options", [{}, {"rank": 9}, {"alpha": 1e6}, {"rank": 9, "alpha": 1e-6}])
@pytest.mark.parametrize(
    "pairs", [[(0, 0)], [(0, 0), (1, 1)], [(0, k) for k in range(9)], np.argwhere(np.ones((5, 4)))]
)
def test_degenerate_data_gives_finite_model(pairs, options):
    model = rs.MatrixCompletion(implicit=True, **options).fit(pairs)
    assert abs(model.predict(pairs)).max() < 1.5
    assert len(model.recommend(history=[0])) == len(model.items_) - 1


@pytest.mark.parametrize(
    ("options", "counts", "message"),
    [
        ({}, [1, -2], "Count 1 .* is -2"),
        ({}, [np.nan, 2], "Count 0 .* is nan"),
        ({}, [0, 0], "All 2 counts are 0"),
        ({}, [1], "There are 1 ratings"),
        ({"rank": 0}, None, "rank must be at least 1"),
        ({"alpha": 0}, None, "alpha must be at least"),
        ({"confidence": -1}, None, "confidence must be"),
        ({"order": "cyclic"}, None, "order='cyclic' is unsupported"),
        ({"implicit": "no"}, None, "implicit='no' is unsupported"),
        ({"implicit": False}, None, "set implicit=True"),
        ({"implicit": False, "confidence": 2}, [1, 2], "confidence=2 needs implicit=True"),
    ],
)
def test_invalid_input_raises(options, counts, message):
    with pytest.raises(ValueError, match=message):
        rs.MatrixCompletion(**{"implicit": True} | options).fit([(0, 0), (1, 1)], counts)
