"""Unpenalised fits of tables: reference levels, aliased columns, separation and many levels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special

import reshuffle as rs

ROW_COUNT = 1200
UNPENALIZED = {
    "squared": lambda **options: rs.LinearRegression(**options),
    "poisson": lambda **options: rs.PoissonRegressor(alpha=0, **options),
    "logistic": lambda **options: rs.LogisticRegression(C=np.inf, **options),
}
MEANS = {"squared": lambda z: z, "poisson": np.exp, "logistic": special.expit}
VARIANCES = {"squared": np.ones_like, "poisson": lambda m: m, "logistic": lambda m: m * (1 - m)}


def create_table(loss, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": generator.normal(40, 10, ROW_COUNT),
            "city": generator.choice(["oslo", "bern", "rome", "lima"], ROW_COUNT),
            "size": pd.Categorical(generator.choice(list("SML"), ROW_COUNT), ["XS", *"SML"]),
        }
    )
    means = MEANS[loss](0.03 * (frame.age - 40) + (frame.city == "rome") - (frame["size"] == "L"))
    if loss == "logistic":
        return frame, 1.0 * (generator.random(ROW_COUNT) < means).to_numpy()
    return frame, generator.poisson(means) if loss == "poisson" else generator.normal(means)


def solve_by_irls(design, y, loss):
    x = np.zeros(design.shape[1])
    for _ in range(25):
        means = MEANS[loss](design @ x)
        x += np.linalg.solve(design.T * VARIANCES[loss](means) @ design, design.T @ (y - means))
    return x


def get_coefficients(model):
    return pd.Series(model.coef_.ravel(), model.coef_names_)


def get_summary_line(model, kind):
    lines = dict(line.split(maxsplit=1) for line in model.describe_columns().splitlines())
    return lines.get(kind)


def check_against_irls(model, frame, y, loss, zero_names):
    design = pd.get_dummies(frame, prefix_sep="=", dtype=float).assign(intercept=1.0)
    actual = get_coefficients(model)
    assert (actual[zero_names] == 0).all()
    actual = actual[actual.index.isin(design.columns[design.any()])].drop(zero_names)
    if model.fit_intercept:
        actual["intercept"] = np.ravel(model.intercept_)[0]
    assert model.result_.converged
    expected = solve_by_irls(design[actual.index].to_numpy(), y, loss)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", UNPENALIZED)
def test_reference_is_first_sorted_or_declared_level(loss, fit_intercept):
    frame, y = create_table(loss)
    model = UNPENALIZED[loss](fit_intercept=fit_intercept).fit(frame, y)
    references = ["city=bern"] * fit_intercept + ["size=S"]
    assert get_summary_line(model, "reference") == ", ".join(references)
    check_against_irls(model, frame, y, loss, references)


def test_reference_of_numbers_is_smallest_and_never_missing():
    frame, y = create_table("squared")
    frame["age"], frame.loc[:50, "city"] = np.resize([10, 2, 33], ROW_COUNT), None
    model = rs.LinearRegression(features={"age": "categorical"}).fit(frame, y)
    assert get_summary_line(model, "reference") == "age=2, city=bern, size=S"


def test_only_ordered_polars_type_declares_reference():
    frame, y = create_table("squared")
    types = {"city": pl.Categorical, "size": pl.Enum(["M", "S", "L"])}
    model = rs.LinearRegression().fit(pl.from_pandas(frame.astype({"size": str})).cast(types), y)
    assert get_summary_line(model, "reference") == "city=bern, size=M"


def test_aliased_columns_are_named_and_zero():
    frame, y = create_table("poisson")
    frame.insert(1, "months", 12 * frame.age)
    frame["continent"] = np.where(frame.city == "lima", "america", "europe")
    with pytest.warns(UserWarning, match="0 for months, continent=europe"):
        model = rs.PoissonRegressor(alpha=0).fit(frame, y)
    assert get_summary_line(model, "aliased") == "months, continent=europe"
    zero_names = ["months", "city=bern", "size=S", "continent=america", "continent=europe"]
    check_against_irls(model, frame, y, "poisson", zero_names)


def test_nearly_dependent_column_is_kept():
    frame, y = create_table("squared")
    frame["twin"] = frame.age + 1e-5 * y
    model = rs.LinearRegression().fit(frame, y)
    assert get_summary_line(model, "aliased") is None
    np.testing.assert_allclose(model.predict(frame), y, atol=1e-6)


@pytest.mark.parametrize("order", ["reshuffle", "cyclic"])
def test_derived_features_get_references_under_any_solver(order):
    frame, y = create_table("poisson")
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROW_COUNT), "D")
    features = {"age": "spline", ("city", "size"): "interaction", ("age", "size"): "interaction"}
    model = rs.PoissonRegressor(alpha=0, features=features, order=order, tol=1e-12).fit(frame, y)
    coefficients = get_coefficients(model)
    pairs = [f"city=bern:size={size}" for size in "LMS"]
    pairs += [f"city={city}:size=S" for city in ("lima", "oslo", "rome")]
    assert coefficients.index[coefficients == 0].tolist() == [
        *("city=bern", "size=S", "day (month=1)", "day (weekday=Mon)"),
        *("age (spline 1)", "age (spline 13)", *pairs, "age:size=S"),
    ]
    residuals = pd.Series(y - model.predict(frame))
    for keys in ([frame.city, frame["size"]], frame.day.dt.month):
        np.testing.assert_allclose(residuals.groupby(keys).mean(), 0, atol=1e-6)


def test_multinomial_reference_keeps_probabilities():
    frame, y = create_table("poisson")
    model = rs.LogisticRegression(C=np.inf, tol=1e-12).fit(frame, y % 3)
    assert not model.coef_[:, np.isin(model.coef_names_, ["city=bern", "size=S"])].any()
    residuals = pd.DataFrame(model.predict_proba(frame) - np.eye(3)[y % 3])
    np.testing.assert_allclose(residuals.groupby(frame.city).mean(), 0, atol=1e-6)


def test_bounded_column_keeps_all_levels():
    frame, y = create_table("squared")
    model = rs.LinearRegression(bounds=({"city": 0.5}, None)).fit(frame, y)
    assert get_summary_line(model, "reference") == "size=S"
    assert get_coefficients(model).filter(like="city").min() >= 0.5


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_separated_levels_leave_others_at_their_limit(loss):
    frame, y = create_table(loss)
    is_separated = (frame.city == "bern").to_numpy(copy=True)
    y[is_separated] = 0
    if loss == "logistic":  # it has one class only after the rows of "bern" are removed
        y[(frame["size"] == "M") & ~is_separated] = 1
        is_separated |= (frame["size"] == "M").to_numpy()
    with pytest.warns(UserWarning, match="No finite coefficient is optimal for city=bern"):
        model = UNPENALIZED[loss]().fit(frame, y)
    check_against_irls(model, frame[~is_separated], y[~is_separated], loss, ["city=lima", "size=S"])
    means = model.predict(frame) if loss == "poisson" else model.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(means[is_separated], y[is_separated], atol=1e-12)


def test_separation_by_number_has_no_minimizer():
    frame, _ = create_table("logistic")
    with pytest.warns(UserWarning, match="No minimiser exists"):
        assert not rs.LogisticRegression(C=np.inf).fit(frame, frame.age > 40).result_.converged


def test_unseen_level_and_saved_model_predict_as_reference(tmp_path):
    frame, y = create_table("poisson")
    rs.save(rs.PoissonRegressor(alpha=0).fit(frame, y), tmp_path / "a.model")
    model = rs.load(tmp_path / "a.model")
    assert get_summary_line(model, "reference") == "city=bern, size=S"
    with pytest.warns(UserWarning, match="unseen"):
        unseen = model.predict(frame.assign(city="kiev"))
    np.testing.assert_allclose(unseen, model.predict(frame.assign(city="bern")))


@pytest.mark.parametrize("memory", [None, "16M"])
def test_file_gives_coefficients_of_frame(tmp_path, memory):
    frame, y = create_table("poisson")
    frame, y = (
        pd.concat([frame] * (1 if memory is None else 150)),
        np.tile(y, 1 if memory is None else 150),
    )
    frame.assign(y=y).to_parquet(path := tmp_path / "a.parquet", row_group_size=5000)
    model = rs.fit_files(path, target="y", loss="poisson", alpha=0, memory=memory)
    check_against_irls(model, frame, y, "poisson", ["city=bern", "size=S"])


def create_panel(level_count):
    generator = np.random.default_rng(0)
    codes = np.arange(8 * level_count) % level_count
    x, effects = generator.normal(size=len(codes)), generator.normal(1, 1.5, level_count)
    return codes, x, generator.poisson(np.exp(effects[codes] + 0.3 * x))


def test_many_levels_converge_in_few_epochs():
    codes, x, y = create_panel(20_000)
    with pytest.warns(UserWarning, match="No finite coefficient"):
        model = rs.PoissonRegressor(alpha=0).fit(
            pd.DataFrame({"x": x, "id": pd.Categorical(codes)}), y
        )
    residuals = y - model.predict(pd.DataFrame({"x": x, "id": codes}))
    assert model.result_.converged
    assert model.n_iter_ <= 7
    assert len(model.schema_.separated_features) == np.count_nonzero(np.bincount(codes, y) == 0)
    assert (np.abs(np.bincount(codes, residuals)) <= 1e-6 * (1 + np.bincount(codes, y))).all()
    assert abs(residuals @ x) <= 1e-7 * y.sum()


def test_penalized_sparse_levels_have_valid_gap():
    codes, x, y = create_panel(8000)
    indicators = sparse.eye_array(8000, format="csr")[codes]
    problem = rs.Linear(sparse.hstack([x[:, None], indicators], "csr"), y, "poisson")
    result, optimum = rs.minimize(problem), rs.minimize(problem, tol=1e-13)
    assert result.epochs <= 6
    assert np.abs(problem.gradient(optimum.x)).max() < 1e-7
    assert result.objective - optimum.objective <= result.gap <= 1e-6 * result.objective


@pytest.mark.parametrize("reference_effect", [-9, 9])
def test_extreme_reference_level_converges_in_few_epochs(reference_effect):
    generator, codes = np.random.default_rng(0), np.arange(4000) % 500
    effects, x = (
        np.append(reference_effect, generator.normal(0, 2, 499)),
        generator.normal(size=4000),
    )
    y = generator.poisson(np.exp(12 + effects[codes] + 0.3 * x))
    frame = pd.DataFrame({"x": x, "id": pd.Categorical(codes)})
    model = rs.PoissonRegressor(alpha=0).fit(frame, y)
    assert model.n_iter_ <= 9
    assert model.coef_[1] == 0
    np.testing.assert_allclose(
        np.bincount(codes, model.predict(frame)), np.bincount(codes, y), 1e-6
    )


def test_separation_by_two_columns_together_has_no_minimizer():
    frame, y = create_table("poisson")
    frame["twin"] = frame.age + (np.arange(ROW_COUNT) < 20)
    y[:20] = 0
    with pytest.warns(UserWarning, match="No minimiser exists"):
        assert not rs.PoissonRegressor(alpha=0).fit(frame, y).result_.converged
