"""Matrix completion: accuracy, reproducibility and input validation."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import reshuffle as rs
from reshuffle.completion import scoring
from reshuffle.completion.ids import UNSEEN, encode_ids
from reshuffle.completion.problem import Completion
from reshuffle.optimize.factorization import factorize_ratings
from reshuffle.orders import ORDERS
from reshuffle.runtime.thread_pool import ThreadPool


def make_ratings(rating_count, user_count, item_count, rank=3, noise=0.3, skew=0.0, seed=0):
    """Return pairs and ratings: biases of deviation 0.4, a product of variance 1, and noise."""
    rng = np.random.default_rng(seed)
    pairs, ratings, factors = [], 3 + noise * rng.standard_normal(rating_count), []
    for size in (user_count, item_count):
        weights = rng.lognormal(0, skew, size)
        pairs.append(rng.choice(size, rating_count, p=weights / weights.sum()))
        ratings += rng.normal(0, 0.4, size)[pairs[-1]]
        factors.append(rng.standard_normal((size, rank))[pairs[-1]])
    return np.column_stack(pairs), ratings + (factors[0] * factors[1]).sum(axis=1) / max(
        rank, 1
    ) ** 0.5


def compute_rmse(predictions, expected):
    return np.sqrt(np.mean((predictions - expected) ** 2))


def compute_test_rmse(pairs, ratings, **options):
    test_count = len(ratings) // 5
    model = rs.MatrixCompletion(**options).fit(pairs[test_count:], ratings[test_count:])
    return compute_rmse(model.predict(pairs[:test_count]), ratings[:test_count])


def serialize_factors(model):
    return b"".join(np.asarray(field).tobytes() for field in model)


@pytest.fixture(scope="module")
def small_ratings():
    return make_ratings(6000, 120, 80)


@pytest.fixture(scope="module")
def fitted_model(small_ratings):
    return rs.MatrixCompletion().fit(*small_ratings)


@pytest.fixture(scope="module")
def large_ratings():
    """Return enough ratings for a grid of 8 by 8 blocks."""
    return make_ratings(1_100_000, 10_000, 3_000, skew=1.5)


@pytest.mark.parametrize("rank", [5, None])
@pytest.mark.parametrize("seed", range(3))
def test_noiseless_matrix_is_recovered_from_20_percent(rank, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((300, 5)) @ rng.standard_normal((5, 200))
    is_observed = rng.random(matrix.shape) < 0.2
    model = rs.MatrixCompletion(rank, alpha=0).fit(np.argwhere(is_observed), matrix[is_observed])
    assert (
        compute_rmse(model.predict(np.argwhere(~is_observed)), matrix[~is_observed])
        < 1e-4 * matrix.std()
    )
    assert model.factors_.user_factors.shape == (300, 5)
    assert model.result_.converged
    assert model.result_.gap is None


@pytest.mark.parametrize(
    ("shape", "max_ratio"),
    [
        ((60_000, 300, 200, 5, 0.05), 1.06),
        ((60_000, 300, 200, 5, 2.0), 1.05),
        ((100_000, 3000, 2000, 5, 0.5), 1.35),  # its factors take epochs to appear
        ((200_000, 3000, 1000, 5, 0.8, 1.5), 1.1),
        ((200_000, 800, 600, 20, 0.3), 1.15),  # the rank must grow
    ],
)
def test_default_error_is_near_noise_level(shape, max_ratio):
    assert compute_test_rmse(*make_ratings(*shape)) < max_ratio * shape[4]


@pytest.mark.parametrize("shape", [(20_000, 500, 300), (80_000, 300, 300), (60_000, 6000, 3000)])
@pytest.mark.parametrize("skew", [0, 1.5])
def test_error_without_factors_matches_bias_model(shape, skew):
    """The reference is ridge regression on the biases, with the optimal penalty."""
    pairs, ratings = make_ratings(*shape, rank=0, noise=1.0, skew=skew)
    rating_count, test_count = len(ratings), len(ratings) // 5
    indices = np.arange(rating_count).repeat(2), (pairs + np.array([0, shape[1]])).ravel()
    design = sparse.csr_array((np.ones(2 * rating_count), indices))
    biases = lsqr(design[test_count:], ratings[test_count:] - 3, damp=1 / 0.4)[0]
    assert compute_test_rmse(pairs, ratings) < 1.002 * compute_rmse(
        3 + design[:test_count] @ biases, ratings[:test_count]
    )


def test_fixed_alpha_reaches_exact_optimum_of_full_matrix():
    """With every entry observed, the optimal biases and singular values have a closed form."""
    rng, alpha = np.random.default_rng(0), 0.05
    matrix = rng.standard_normal((60, 3)) @ rng.standard_normal((3, 40))
    matrix += rng.normal(0, 0.1, matrix.shape)
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    pairs = np.argwhere(np.ones(matrix.shape))
    model = rs.MatrixCompletion(5, alpha=alpha, tol=1e-5).fit(pairs, matrix.ravel())
    left, values, right = np.linalg.svd(matrix / matrix.std(), full_matrices=False)
    shrunk_values = np.maximum(values - alpha * matrix.size**0.5, 0)
    optimum = (
        np.sum((values - shrunk_values) ** 2) / (2 * matrix.size)
        + alpha * shrunk_values.sum() / matrix.size**0.5
    )
    assert model.result_.objective == pytest.approx(optimum, rel=1e-4)
    assert (
        compute_rmse(model.predict(pairs), matrix.std() * ((left * shrunk_values) @ right).ravel())
        < 2e-3
    )


@pytest.mark.parametrize(
    ("multiplier", "offset"), [(1000, 0), (1e-200, 0), (1e200, 0), (1, 1e9), (-1, 0)]
)
def test_fit_is_invariant_to_rating_scale(small_ratings, fitted_model, multiplier, offset):
    pairs, ratings = small_ratings
    predictions = rs.MatrixCompletion().fit(pairs, multiplier * ratings + offset).predict(pairs)
    assert compute_rmse((predictions - offset) / multiplier, fitted_model.predict(pairs)) < (
        1e-4 if multiplier > 0 else 0.05
    )


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3])
def test_heavy_tailed_noise_gives_accurate_predictions(degrees_of_freedom):
    pairs, clean = make_ratings(40_000, 300, 200, noise=0)
    ratings = clean + 0.5 * np.random.default_rng(1).standard_t(degrees_of_freedom, len(clean))
    predictions = rs.MatrixCompletion().fit(pairs[8000:], ratings[8000:]).predict(pairs[:8000])
    constant = np.median(abs(ratings[8000:].mean() - clean[:8000]))
    assert np.isfinite(predictions).all()
    assert (
        np.median(abs(predictions - clean[:8000]))
        < (1.2 if degrees_of_freedom == 1 else 0.5) * constant
    )


def test_duplicates_are_averaged(small_ratings):
    pairs, ratings = small_ratings
    repeats = np.tile([[0, 0]], (2000, 1)), np.tile([1.0, 2.0], 1000)
    model = rs.MatrixCompletion().fit(np.vstack([pairs, repeats[0]]), [*ratings, *repeats[1]])
    assert model.predict([[0, 0]])[0] == pytest.approx(1.5, abs=0.03)
    assert 0 not in model.recommend(0, 80)


@pytest.mark.parametrize("alpha", [None, 0, 1e300])
def test_users_with_one_rating_do_not_overfit(small_ratings, alpha):
    pairs, ratings = small_ratings
    single_rating_pairs = np.column_stack([1000 + np.arange(2000), pairs[:2000, 1]])
    model = rs.MatrixCompletion(alpha=alpha).fit(
        np.vstack([pairs, single_rating_pairs]), [*ratings, *ratings[:2000]]
    )
    predictions = model.predict(np.column_stack([single_rating_pairs[:, 0], pairs[2000:4000, 1]]))
    assert (
        compute_rmse(predictions, ratings[2000:4000])
        < (1.5 if alpha == 0 else 1.02) * ratings.std()
    )


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 5)), min_size=1),
    st.sampled_from([None, 0, 2]),
    st.sampled_from([None, 0, 0.1]),
)
def test_tiny_tables_give_finite_results(rows, rank, alpha):
    users, items, ratings = np.array(rows).T
    assume(np.ptp(ratings))
    model, _ = factorize_ratings(users, items, ratings, rank=rank, alpha=alpha)
    assert (
        compute_rmse(scoring.predict_ratings(model, users, items), ratings)
        <= 1.1 * ratings.std() + 1e-3
    )
    assert all(np.isfinite(table).all() for table in model[4:8])
    unrated = np.setdiff1d(np.arange(users.max()), users)
    assert not model.user_biases[unrated].any()
    assert not model.user_factors[unrated].any()


def test_predictions_are_clipped_to_rating_bounds(small_ratings):
    pairs, ratings = small_ratings
    predictions = rs.MatrixCompletion().fit(pairs, np.clip(ratings.round(), 1, 5)).predict(pairs)
    assert (predictions.min(), predictions.max()) == (1, 5)


def test_unseen_ids_fall_back_to_the_biases(fitted_model):
    model, user, item = fitted_model.factors_, fitted_model.users_[7], fitted_model.items_[9]
    full_score = model.user_biases[7] + model.item_biases[9]
    full_score += model.user_factors[7] @ model.item_factors[9]
    expected = np.array([full_score, model.user_biases[7], model.item_biases[9], 0], float)
    predictions = fitted_model.predict([[user, item], [user, -1], [-1, item], [-1, 10**15]])
    assert predictions == pytest.approx(model.mean + model.scale * expected)


@pytest.mark.parametrize("n", [1, 10, 1000])
def test_recommendations_are_the_best_unrated_items(small_ratings, fitted_model, n):
    pairs, users = small_ratings[0], [*range(120), 999]
    for user, recommendations in zip(users, fitted_model.recommend(users, n), strict=True):
        unrated = np.setdiff1d(pairs[:, 1], pairs[pairs[:, 0] == user, 1])
        predictions = fitted_model.predict([(user, item) for item in unrated])
        assert recommendations.tolist() == unrated[np.argsort(-predictions)][:n].tolist()
    assert fitted_model.recommend(999, n).tolist() == recommendations.tolist()


def test_all_table_types_give_same_model(small_ratings, fitted_model):
    pairs, ratings = small_ratings
    names = {"user": [f"u{user}" for user in pairs[:, 0]], "item": pairs[:, 1] * 2**40 - 5}
    tables = [
        pairs.astype(np.uint8),
        pairs.astype(float),
        pairs.astype(str),
        pairs.astype(np.uint64) + np.uint64(2**63),
        np.asfortranarray(pairs),
        pairs.tolist(),
        list(zip(*names.values(), strict=True)),
        pd.DataFrame(names),
        pd.DataFrame(names).astype("category"),
        pd.DataFrame(pairs).astype("Int64"),
        pl.DataFrame(names),
        pl.DataFrame(names).cast({"user": pl.Categorical}),
    ]
    for table in tables:
        model = rs.MatrixCompletion().fit(table, pd.Series(ratings))
        assert serialize_factors(model.factors_) == serialize_factors(fitted_model.factors_)
        assert (model.predict(table) == fitted_model.predict(pairs)).all()
    assert model.recommend("u3").tolist() == (fitted_model.recommend(3) * 2**40 - 5).tolist()


@pytest.mark.parametrize("spacing", [1, -7, 2**40])
def test_encode_ids_matches_pandas_factorize(spacing):
    ids = spacing * np.random.default_rng(0).integers(50_000, size=100_000)
    (values, codes), expected = encode_ids(ids, "user"), pd.factorize(ids)
    assert (codes == expected[0]).all()
    assert (values == expected[1]).all()


def test_estimator_supports_pickle_clone_and_grid_search(small_ratings, fitted_model):
    pairs, ratings = small_ratings
    for copy in (pickle.loads(pickle.dumps(fitted_model)), clone(fitted_model).fit(pairs, ratings)):
        assert (copy.predict(pairs) == fitted_model.predict(pairs)).all()
    search = GridSearchCV(rs.MatrixCompletion(), {"rank": [0, 3]}, cv=KFold(3)).fit(*small_ratings)
    assert search.best_params_ == {"rank": 3}
    assert search.best_score_ > 0.85
    other = rs.MatrixCompletion(random_state=1).fit(*small_ratings)
    assert serialize_factors(other.factors_) != serialize_factors(fitted_model.factors_)


def test_every_order_fits_and_reshuffling_beats_replacement(small_ratings):
    errors = {order: compute_test_rmse(*small_ratings, order=order) for order in ORDERS}
    assert len(set(errors.values())) == len(ORDERS)
    assert max(errors.values()) < 0.4
    assert errors["reshuffle"] < errors["replacement"]


def test_epoch_limit_warns(small_ratings, capsys):
    with pytest.warns(rs.ConvergenceWarning, match="ran out of epochs at epoch 3"):
        rs.MatrixCompletion(max_iter=3, verbose=True).fit(*small_ratings)
    assert len(capsys.readouterr().err.splitlines()) == 3


@pytest.mark.parametrize("rating_count", [10_000, 1_100_000])
def test_result_is_independent_of_thread_count(large_ratings, rating_count):
    pairs, ratings = (part[:rating_count] for part in large_ratings)
    models = [rs.MatrixCompletion(n_jobs=n_jobs).fit(pairs, ratings) for n_jobs in (1, 2, 3, 4, 4)]
    assert len({serialize_factors(model.factors_) for model in models}) == 1
    assert len({model.result_.objective for model in models}) == 1


def test_diagonal_blocks_are_disjoint_and_balanced(large_ratings):
    pairs, ratings = large_ratings
    with ThreadPool(2) as thread_pool:
        problem = Completion(*pairs.T, ratings, None, 0.1, thread_pool)
    records, starts, group_count = problem.grid
    sizes = np.diff(starts)
    blocks = np.arange(group_count**2).repeat(sizes)
    for side, group in (("user", blocks // group_count), ("item", blocks % group_count)):
        assert pd.Series(group).groupby(records[side]).nunique().max() == 1
    assert group_count == 8
    assert sizes.max() < 1.05 * sizes.mean()
    row_pairs = problem.users.rows[pairs[:, 0]], problem.items.rows[pairs[:, 1]]
    standardized = (ratings - ratings.mean()) / ratings.std()
    matrix = sparse.csr_array((standardized, row_pairs))
    stored_matrix = sparse.csr_array(
        (records["value"].astype(float), (records["user"], records["item"]))
    )
    assert abs(matrix - stored_matrix).max() < 1e-3


def test_peak_memory_is_proportional_to_ratings(large_ratings):
    rs.MatrixCompletion().fit(*make_ratings(1000, 30, 30)).recommend([0])
    tracemalloc.start()
    try:
        model = rs.MatrixCompletion(n_jobs=2).fit(*large_ratings)
        fit_peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        recommendations = model.recommend(model.users_)
        recommend_peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit_peak_bytes < 32 * len(large_ratings[1])
    assert {len(items) for items in recommendations} == {10}
    assert recommend_peak_bytes < 2 * len(model.users_) * len(model.items_)


@pytest.mark.parametrize(("rank", "alpha"), [(20, None), (3, 0.02)])
def test_resuming_after_every_epoch_gives_identical_model(tmp_path, rank, alpha):
    pairs, ratings = make_ratings(70_000, 300, 200, rank)
    uninterrupted, expected = factorize_ratings(*pairs.T, ratings, alpha=alpha)
    for epoch in range(1, expected.epochs + 1):
        model, result = factorize_ratings(
            *pairs.T, ratings, alpha=alpha, checkpoint=tmp_path, callback=lambda _: True
        )
        assert result.epochs == epoch
        assert (tmp_path / "1.checkpoint").stat().st_size < 4 * len(ratings)
    assert result.converged
    assert serialize_factors(model) == serialize_factors(uninterrupted)
    reloaded, _ = factorize_ratings(*pairs.T, ratings, alpha=alpha, checkpoint=tmp_path)
    assert serialize_factors(reloaded) == serialize_factors(uninterrupted)


def test_mismatched_checkpoint_raises(small_ratings, fitted_model, tmp_path):
    pairs, ratings = small_ratings
    model = rs.MatrixCompletion(checkpoint=tmp_path).fit(pairs, ratings)
    assert serialize_factors(model.factors_) == serialize_factors(fitted_model.factors_)
    with pytest.raises(ValueError, match="the data has changed"):
        model.fit(pairs, 2 * ratings)
    with pytest.raises(ValueError, match="rank was None, and is now 4"):
        model.set_params(rank=4).fit(pairs, ratings)


@pytest.mark.parametrize(
    ("pairs", "ratings", "message"),
    [
        ([[1, 2, 3]], [1], "two columns"),
        ([], [], "one column of 1 to"),
        ([[1, 2], [3, 4]], [1], "There are 1 ratings"),
        ([[1, 2], [3, 4]], [1, np.nan], "Rating 1 .* is nan"),
        ([[1, 2], [3, 4]], [-np.inf, 1], "Rating 0 .* is -inf"),
        ([[1, 2], [3, 4]], ["good", "bad"], "must be numbers"),
        ([[1, 2], [3, 4]], None, "one column"),
        ([["a", 2], [None, 4]], [1, 2], "user of row 1 .* is missing"),
        (np.array([[1, 2], [3, np.nan]]), [1, 2], "item of row 1 .* is missing"),
        (np.array([[1, 2.5], [3, 4]]), [1, 2], "item of row 0 .* is 2.5"),
        (np.array([[1, 2], [2**25, 4]], np.float32), [1, 2], "user of row 1"),
        (pd.DataFrame({"u": ["a", None], "i": [1, 2]}), [1, 2], "user of row 1 .* is missing"),
        (pl.DataFrame({"u": [1, 2], "i": ["a", None]}), [1, 2], "item of row 1 .* is missing"),
        (sparse.eye_array(2), [1, 2], "sparse matrix"),
    ],
)
def test_invalid_tables_raise(pairs, ratings, message):
    with pytest.raises(ValueError, match=message):
        rs.MatrixCompletion().fit(pairs, ratings)


@pytest.mark.parametrize(
    "option",
    [{"rank": -1}, {"rank": 10**6}, {"alpha": -1}, {"tol": -1}, {"order": "balanced"}],
    ids=str,
)
def test_invalid_parameters_raise(small_ratings, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        rs.MatrixCompletion(**option).fit(*small_ratings)


def test_invalid_predict_arguments_raise(small_ratings, fitted_model):
    with pytest.raises(ValueError, match="user ids are integers, but '3' is not"):
        fitted_model.predict([["3", 4]])
    with pytest.raises(ValueError, match="n must be an integer of 1 or more"):
        fitted_model.recommend(3, 0)
    with pytest.raises(ValueError, match="codes from -1 to 119"):
        scoring.predict_ratings(fitted_model.factors_, [120], [UNSEEN])
    table = pd.DataFrame(small_ratings[0], columns=["user", "item"])
    with pytest.raises(ValueError, match="the fit had them as"):
        rs.MatrixCompletion().fit(table, small_ratings[1]).predict(table[["item", "user"]])


def test_factorize_does_not_import_scikit_learn():
    code = (
        "import sys; from reshuffle.optimize.factorization import factorize_ratings;"
        "factorize_ratings([0, 1], [1, 0], [1.0, 2.0]); assert 'sklearn' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
