"""Recommendations, new users, similar items and ranking metrics, against dense references."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

import reshuffle as rs
from reshuffle.completion.ids import UNSEEN
from reshuffle.completion.top_items import ItemIndex, Queries
from reshuffle.runtime.thread_pool import ThreadPool
from tests.completion.test_fit import compute_rmse, make_ratings
from tests.completion.test_implicit import SETTINGS, make_clicks


@pytest.fixture(scope="module")
def clicks():
    return np.split(make_clicks(100, 150), [2000])


@pytest.fixture(scope="module")
def model(clicks):
    return rs.MatrixCompletion(**SETTINGS).fit(clicks[0])


@pytest.mark.parametrize("seed", range(20))
def test_top_items_match_full_sort(seed):
    rng = np.random.default_rng(seed)
    item_count, rank, n = rng.integers([1, 0, 1], [700, 9, 90])
    # Small integers give exact scores with many ties, and skewed norms exercise the pruning.
    factors = rng.integers(-2, 3, (item_count, rank)) * rng.zipf(2, (item_count, 1)).clip(0, 99)
    biases, vectors = rng.integers(-3, 3, item_count), rng.integers(-2, 3, (70, rank))
    is_skipped, is_candidate = rng.random((70, item_count)) < 0.3, rng.random(item_count) < 0.8
    starts = np.append(0, is_skipped.sum(axis=1).cumsum())
    skipped = is_skipped.nonzero()[1].astype(np.uint32)
    index = ItemIndex(biases.astype(np.float32), factors.astype(np.float32))
    queries = Queries(np.arange(70), vectors.astype(np.float32), starts, skipped)
    masks = index.create_masks(np.flatnonzero(is_candidate))
    items, scores = index.find_top_items(queries, n, masks, ThreadPool(1))
    all_scores = np.where(is_candidate & ~is_skipped, vectors @ factors.T + biases, -np.inf)
    order = np.argsort(-all_scores, kind="stable")[:, :n]
    assert (scores == np.take_along_axis(all_scores, order, 1)).all()
    assert (items == np.where(scores > -np.inf, order, UNSEEN)).all()


def test_scores_candidates_and_exclusions(clicks, model):
    seen = set(clicks[0][clicks[0][:, 0] == 7, 1].tolist())
    predictions = model.predict([(7, item) for item in range(150)])
    ranked = np.argsort(-predictions).tolist()
    items, scores = model.recommend(7, 200, return_scores=True)
    assert items.tolist() == [item for item in ranked if item not in seen]
    assert scores == pytest.approx(predictions[items], abs=1e-6)
    assert model.recommend(7, 9, include_seen=True).tolist() == ranked[:9]
    lists = model.recommend([3, 7], 200, candidates=range(100, 999), exclude={120, 121, -5})
    assert lists[1].tolist() == [item for item in items if item >= 100 and item not in (120, 121)]
    assert model.recommend(7, candidates=[]).tolist() == []
    assert model.recommend([]) == []
    assert pickle.loads(pickle.dumps(model)).recommend(np.int64(7)).tolist() == items[:10].tolist()


def test_user_without_known_items_gets_popular_items(clicks, model):
    counts = np.bincount(clicks[0][:, 1])
    for query in ({"users": 999}, {"history": []}, {"history": [999]}, {"history": {3: 0}}):
        items, scores = model.recommend(**query, return_scores=True)
        assert counts[items].tolist() == sorted(counts, reverse=True)[:10]
        assert scores == pytest.approx(model.predict([(999, item) for item in items]))


def test_popularity_ranks_where_factors_vanish(clicks):
    model = rs.MatrixCompletion(**SETTINGS | {"alpha": 1e4}).fit(clicks[0])
    counts = np.bincount(clicks[0][:, 1])
    items = model.recommend(7, include_seen=True)
    assert counts[items].tolist() == sorted(counts, reverse=True)[:10]


def test_history_recommends_unseen_items_of_its_group(model):
    history = list(range(1, 60, 4))
    items = model.recommend(history=[*history, 999])
    assert (items % 4 == 1).all()
    assert not set(items) & set(history)


def test_rating_history_is_as_accurate_as_a_refit():
    pairs, ratings = make_ratings(12_000, 400, 100)
    is_new, is_test = pairs[:, 0] < 60, np.arange(len(pairs)) < 6000
    options = {"include_seen": True, "return_scores": True}
    model = rs.MatrixCompletion().fit(pairs[~is_new], ratings[~is_new])
    predictions, liked_means = np.zeros((60, 100)), []
    for user in range(60):
        rows = (pairs[:, 0] == user) & ~is_test
        history = dict(zip(pairs[rows, 1], ratings[rows], strict=True))
        items, scores = model.recommend(history=history, n=100, **options)
        predictions[user, items] = scores
        liked = sorted(history, key=history.get)[-4:]
        lists = model.recommend(history=liked), model.recommend(999, exclude=liked)
        liked_means.append([predictions[user, items].mean() for items in lists])
    test = is_new & is_test
    refit = rs.MatrixCompletion().fit(pairs[~test], ratings[~test])
    refit_error = compute_rmse(refit.predict(pairs[test]), ratings[test])
    assert compute_rmse(predictions[*pairs[test].T], ratings[test]) < 1.1 * refit_error
    personal_mean, unpersonalized_mean = np.mean(liked_means, axis=0)
    assert personal_mean > unpersonalized_mean + 0.2


def test_similar_items_have_highest_cosines(model):
    cosines = cosine_similarity(model.factors_.item_factors)[0]
    order = np.argsort(-cosines)[1:7]
    items, scores = model.find_similar_items(model.items_[0], 6, return_scores=True)
    assert items.tolist() == model.items_[order].tolist()
    assert scores == pytest.approx(cosines[order], abs=1e-6)
    (remaining,) = model.find_similar_items(model.items_[:1], 5, exclude=items[0])
    assert remaining.tolist() == items[1:].tolist()


@pytest.mark.parametrize("n", [1, 10, 60])
def test_metrics_match_scikit_learn(clicks, model, n):
    train, test = clicks
    test = np.vstack([test, [(0, 150), (0, 151), (100, 5)]])  # unknown items and an unknown user
    relevance = np.zeros((101, 152))
    relevance[*test.T] = 1
    popularity = np.zeros(152)
    popularity[model.items_] = np.bincount(train[:, 1])[model.items_] - np.arange(150) / 999
    scores = model.predict(np.argwhere(np.ones_like(relevance))).reshape(relevance.shape)
    scores[100] = popularity
    with pytest.warns(UserWarning, match="3 of .* pairs are in the training data"):
        evaluation = rs.evaluate_model(model, np.vstack([test, test[:9], train[:3]]), n=n)
    baseline_scores, rows = np.tile(popularity, (101, 1)), relevance.any(axis=1)
    for metrics, table in ((evaluation, scores), (evaluation.baseline, baseline_scores)):
        table[*train.T] = table[:, 150:] = -9
        hits = np.take_along_axis(relevance, np.argsort(-table)[:, :n], 1).sum(axis=1)
        assert metrics["ndcg"] == pytest.approx(ndcg_score(relevance[rows], table[rows], k=n))
        assert metrics["recall"] == pytest.approx(np.mean(hits[rows] / relevance[rows].sum(axis=1)))


def test_invalid_queries_raise(model):
    for query in ({}, {"users": 1, "history": [2]}):
        with pytest.raises(ValueError, match="either users or history"):
            model.recommend(**query)
    with pytest.raises(ValueError, match="item ids are integers, but '3' is not"):
        model.recommend(1, exclude=["3"])
    with pytest.raises(ValueError, match=r"Count 0 .* is -1"):
        model.recommend(history={3: -1})
    with pytest.raises(ValueError, match="history has the value nan"):
        model.recommend(history={3: np.nan})
    with pytest.raises(ValueError, match="item 999 was absent from the fit"):
        model.find_similar_items([1, 999])
    with pytest.raises(ValueError, match="report is unsupported"):
        rs.evaluate_model(model, [(1, 2)], report="page.html")
    with pytest.raises(ValueError, match="no rows to evaluate"):
        rs.evaluate_model(model, [])
