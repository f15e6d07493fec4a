"""Matrix completion on heavy tails, few ratings per factor, long ids and invalid input."""

import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import reshuffle as rs
from reshuffle.io.strings import StringArray
from reshuffle.models.recommender import convert_to_ids
from reshuffle.optimize.factorization import factorize_ratings
from tests.completion.test_fit import (
    compute_rmse,
    compute_test_rmse,
    make_ratings,
    serialize_factors,
)

SHAPES = {"dense": (30_000, 300, 200), "sparse": (20_000, 3000, 2000)}
DISTRIBUTIONS = {
    "play_counts": lambda rng, signal: 1.0 + rng.poisson(rng.lognormal(signal + 1)),
    "log_normal": lambda rng, signal: rng.lognormal(signal, 0.5),
    "log_normal_noise": lambda rng, signal: rng.lognormal(0, 2, len(signal)),
    "student_t": lambda rng, signal: signal + rng.standard_t(1.5, len(signal)),
    "zipf_noise": lambda rng, signal: rng.zipf(2, len(signal)),
    "rare_ones": lambda rng, signal: rng.random(len(signal)) < 0.01,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_heavy_tailed_error_does_not_exceed_mean_baseline(shape, distribution):
    pairs, signal = make_ratings(*SHAPES[shape], noise=0, skew=0.5)
    ratings = DISTRIBUTIONS[distribution](np.random.default_rng(1), signal - 3)
    test_count = len(ratings) // 5
    mean_error = compute_rmse(ratings[test_count:].mean(), ratings[:test_count])
    is_predictable = shape == "dense" and distribution in ("play_counts", "log_normal")
    assert compute_test_rmse(pairs, ratings) < (0.97 if is_predictable else 1.005) * mean_error


@pytest.mark.parametrize("outlier", [100, -1e4, 1e12, 1e200])
def test_outliers_do_not_hide_signal(outlier):
    pairs, ratings = make_ratings(*SHAPES["dense"])
    expected = compute_test_rmse(pairs, ratings)
    ratings[-5:] = outlier
    assert compute_test_rmse(pairs, ratings) < 1.04 * expected


def test_heavy_tailed_item_biases_are_fitted_in_full():
    pairs, ratings = make_ratings(*SHAPES["dense"], rank=0)
    ratings += np.random.default_rng(1).lognormal(0, 2, 200)[pairs[:, 1]]
    assert compute_test_rmse(pairs, ratings) < 1.1 * 0.3


def test_mean_does_not_drift_without_biases():
    pairs, _ = make_ratings(*SHAPES["sparse"])
    ratings = np.random.default_rng(1).uniform(-1, 1, len(pairs))
    model = rs.MatrixCompletion(tol=1e-3).fit(pairs, ratings)
    assert model.factors_.mean == pytest.approx(ratings.mean(), abs=0.01)


def test_winsorized_fit_resumes_to_same_bytes(tmp_path):
    pairs, signal = make_ratings(6000, 120, 80)
    ratings = np.exp(signal)
    expected, _ = factorize_ratings(*pairs.T, ratings)
    factorize_ratings(
        *pairs.T, ratings, checkpoint=tmp_path, callback=lambda result: result.epochs == 6
    )
    resumed, _ = factorize_ratings(*pairs.T, ratings, checkpoint=tmp_path)
    assert serialize_factors(resumed) == serialize_factors(expected)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", [(13_750, 600, 400, 5), (12_000, 300, 200, 10)])
def test_few_ratings_per_factor_reach_noise_level(shape, seed):
    assert compute_test_rmse(*make_ratings(*shape, noise=0.1, seed=seed)) < 0.25


def test_failed_refit_preserves_model():
    pairs, ratings = make_ratings(2000, 40, 30)
    model = rs.MatrixCompletion().fit(pairs, ratings)
    expected = model.predict(pairs)
    with pytest.raises(ValueError, match=r"All 2,000 ratings equal 1, .* Implicit feedback"):
        model.fit(pairs + 5, np.ones(2000))
    with warnings.catch_warnings(action="error"), pytest.raises(rs.ConvergenceWarning):
        model.set_params(max_iter=1).fit(pairs + 5, -ratings)
    assert (model.predict(pairs) == expected).all()


@pytest.mark.parametrize("field", ["user_biases", "item_biases", "user_factors", "item_factors"])
def test_non_finite_factors_are_neither_saved_nor_loaded(tmp_path, field):
    model = rs.MatrixCompletion().fit(*make_ratings(2000, 40, 30))
    rs.save(model, tmp_path / "valid")
    values = getattr(model.factors_, field)
    values[0] = np.nan
    with pytest.raises(ValueError, match="non-finite"):
        rs.save(model, tmp_path / "invalid")
    assert not (tmp_path / "invalid").exists()
    with (
        zipfile.ZipFile(tmp_path / "valid") as source,
        zipfile.ZipFile(tmp_path / "invalid", "w") as target,
    ):
        for name in source.namelist():
            with target.open(name, "w") as member:
                if name == f"{field}.npy":
                    np.save(member, values)
                else:
                    member.write(source.read(name))
    with pytest.raises(ValueError, match="non-finite"):
        rs.load(tmp_path / "invalid")


@pytest.mark.parametrize("first_id", [2**53, 2**63 - 1, 2**70])
def test_long_ids_are_preserved(tmp_path, first_id):
    users, items = [first_id + offset for offset in (0, 1, 2, 1)], [1, 2, 1, 1]
    pairs, frame = list(zip(users, items, strict=True)), pd.DataFrame({"u": users, "i": items})
    tables = [
        pairs,
        frame.astype({"i": float}),
        frame.astype("category"),
        pl.DataFrame({"u": users, "i": items}, {"u": pl.Int128, "i": pl.Int8}),
    ]
    if first_id < 2**64:
        column = pa.array(users, pa.uint64())
        tables += [pa.table({"u": column, "i": items})]
        tables += [pa.record_batch({"u": column.dictionary_encode(), "i": items})]
    expected = rs.MatrixCompletion().fit(pairs, [1, 2, 3, 4]).predict(pairs)
    for table in tables:
        rs.save(rs.MatrixCompletion().fit(table, pa.array([1, 2, 3, 4])), tmp_path / "model")
        model = rs.load(tmp_path / "model")
        assert model.users_.tolist() == users[:3]
        assert (model.predict(table) == expected).all()
    assert convert_to_ids(StringArray.from_strings(list(map(str, users)))).tolist() == users


@pytest.mark.parametrize(
    "users", [pa.array(["a", None, "b"]).dictionary_encode(), pa.array([2**60, None, 3])]
)
def test_null_arrow_id_raises(users):
    with pytest.raises(ValueError, match=r"user of row 1 .* is missing"):
        rs.MatrixCompletion().fit(pa.table({"user": users, "item": [1, 2, 3]}), [1, 2, 3])


def test_swapped_arrow_columns_raise():
    table = pa.table({"user": [1, 2, 3], "item": [3, 1, 2]})
    with pytest.raises(ValueError, match="the fit had them as"):
        rs.MatrixCompletion().fit(table, [1, 2, 3]).predict(table.select(["item", "user"]))
