"""Summaries of tables: reference levels, Wald tests, many levels, files and the command."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import reshuffle as rs
from reshuffle.api import inference as file_inference
from reshuffle.cli import app
from reshuffle.inference import covariance, sandwich

FEATURES = ["x", "region", "shop"]


def create_table(row_count=3000):
    generator = np.random.default_rng(0)
    shops, regions = generator.integers(60, size=row_count), generator.integers(4, size=row_count)
    table = pd.DataFrame({"x": generator.normal(5, 1, row_count)})
    table["region"], table["shop"] = np.array([*"abcd"])[regions], [f"s{k:02}" for k in shops]
    table["day"], table["weight"] = generator.integers(80, size=row_count), 1.0 + shops % 3
    table["offset"] = generator.normal(0, 0.2, row_count)
    table["y"] = generator.poisson(np.exp(table.x / 5 + regions / 20 + shops / 300 + table.offset))
    return table


TABLE = create_table()


def fit_table(table=TABLE):
    return rs.PoissonRegressor(alpha=0).fit(table[FEATURES], table.y, offset=table.offset)


def summarize_table(model, table=TABLE, **options):
    return rs.summarize_fit(model, table, "y", offset="offset", **options)


def fit_reference(table=TABLE, **options):
    glm = smf.glm("y ~ x + region + shop", table, offset=table.offset, family=sm.families.Poisson())
    return glm.fit(tol=1e-12, **options)


def rename_terms(values):
    names = {"Intercept": "(intercept)"}
    return values.rename(lambda name: names.get(name, name.replace("[T.", "=").rstrip("]")))


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def model():
    return fit_table()


@pytest.mark.parametrize("kind", ["classical", "robust", "cluster"])
@pytest.mark.parametrize("max_dense_levels", [500, 10])
def test_table_matches_formula_with_treatment_contrasts(model, kind, max_dense_levels, monkeypatch):
    monkeypatch.setattr(covariance, "MAX_DENSE_LEVELS", max_dense_levels)
    monkeypatch.setattr(sandwich, "_CHUNK_SIZE", 200)
    monkeypatch.setattr(sandwich, "_MAX_SCORE_BYTES", 60_000)
    clusters = "day" if kind == "cluster" else None
    summary = summarize_table(model, covariance=kind, clusters=clusters)
    expected = fit_reference(
        cov_type={"classical": "nonrobust", "robust": "HC0"}.get(kind, kind),
        cov_kwds=clusters and {"groups": TABLE.day},
    )
    factor = len(TABLE) / expected.df_resid if kind == "robust" else 1
    frame, errors = summary.to_frame(), rename_terms(expected.bse * factor**0.5)
    has_shops = kind == "classical" or max_dense_levels == 500
    errors[errors.index.str.startswith("shop") & (not has_shops)] = np.nan
    assert summary.reference_levels == ["region=a", "shop=s00"]
    assert_allclose(frame.coefficient, rename_terms(expected.params)[frame.index], 1e-6, 1e-9)
    assert_allclose(frame.standard_error, errors[frame.index], 1e-7)
    assert frame.reason.isna().equals(frame.standard_error.notna())
    statistics = expected.wald_test_terms(scalar=True).table.statistic / factor
    statistics["shop"] = statistics["shop"] if has_shops else np.nan
    assert [test.degrees_of_freedom for test in summary.wald_tests.values()] == [3, 59]
    actual = [test.statistic for test in summary.wald_tests.values()]
    assert_allclose(actual, statistics[["region", "shop"]], 1e-6)
    p_value = (
        stats.f.sf(actual[0] * 77 / (3 * 79), 3, 77) if clusters else stats.chi2.sf(actual[0], 3)
    )
    assert summary.wald_tests["region"].p_value == pytest.approx(p_value)


def test_wald_test_of_least_squares_is_f_test():
    model = rs.LinearRegression().fit(TABLE[FEATURES], TABLE.y)
    expected = sm.stats.anova_lm(smf.ols("y ~ x + region + shop", TABLE).fit(), typ=2)
    tests = rs.summarize_fit(model, TABLE, "y").wald_tests
    assert_allclose(
        [test.p_value for test in tests.values()], expected["PR(>F)"][list(tests)], 1e-6
    )


def test_wald_test_needs_more_clusters_than_levels(model):
    tests = summarize_table(model, clusters=TABLE.day % 20).wald_tests
    assert tests["region"].reason is None
    assert "singular" in tests["shop"].reason


@pytest.mark.filterwarnings("ignore:No finite coefficient")
def test_levels_without_claims_lose_only_their_own_errors():
    table = TABLE.assign(y=TABLE.y * ~TABLE.shop.isin(["s07", "s30"]))
    summary = summarize_table(fit_table(table), table)
    errors = rename_terms(fit_reference(table[~table.shop.isin(["s07", "s30"])]).bse)
    assert list(summary.reasons) == ["shop=s07", "shop=s30"]
    assert_allclose(summary.standard_errors, errors.reindex(summary.names), 1e-6)
    assert summary.wald_tests["shop"].reason
    assert "not at the optimum" in summarize_table(fit_table(table)).reasons["x"]


@pytest.mark.parametrize("kind", ["classical", "robust", "cluster"])
def test_many_levels_match_within_regression_in_linear_memory(kind):
    generator, level_count = np.random.default_rng(0), 20_000
    levels = np.arange(3 * level_count) // 3
    numbers = generator.normal(size=(len(levels), 2)) + np.sin(levels)[:, np.newaxis]
    y = numbers[:, 0] * (1 + generator.normal(size=len(levels))) + np.cos(levels)
    frame = pd.DataFrame(numbers, columns=["a", "b"]).assign(level=pd.Categorical(levels))
    model = rs.LinearRegression().fit(frame, y)
    options = {"covariance": kind, "clusters": "level" if kind == "cluster" else None}
    rs.summarize_fit(model, frame, y, **options)  # compilation allocates too
    tracemalloc.start()
    summary = rs.summarize_fit(model, frame, y, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    data = pd.DataFrame(np.column_stack([y, numbers]))
    within = (data - data.groupby(levels).transform("mean")).to_numpy()
    expected = sm.OLS(within[:, 0], within[:, 1:]).fit(
        cov_type={"classical": "nonrobust", "robust": "HC1"}.get(kind, kind),
        cov_kwds={"groups": levels} if kind == "cluster" else None,
    )
    absorbed_count = 1 if kind == "cluster" else level_count
    factor = expected.df_resid / (expected.df_resid - absorbed_count)
    assert peak_bytes < 2000 * level_count
    assert_allclose(summary.coefficients[1:3], expected.params, 1e-8)
    assert_allclose(summary.standard_errors[1:3], expected.bse * factor**0.5, 1e-8)
    assert ("(intercept)" in summary.reasons) == (kind == "cluster")
    assert len(str(summary)) < 2000


def test_intercept_beside_nested_indicators_of_array_has_no_clustered_error():
    indicators = sparse.csr_array(pd.get_dummies(TABLE.shop, drop_first=True, dtype=float))
    X = sparse.hstack([TABLE[["x"]].to_numpy(), indicators], "csr")
    summary = rs.summarize_fit(
        rs.LinearRegression().fit(X, TABLE.y), X, TABLE.y, clusters=TABLE.shop
    )
    assert set(summary.names) - set(summary.reasons) == {"1"}


def test_polars_frame_matches_pandas(model):
    expected = summarize_table(model, clusters=TABLE.day.astype("category"))
    actual = summarize_table(model, pl.from_pandas(TABLE), clusters="day")
    assert_allclose(actual.standard_errors, expected.standard_errors)


@pytest.mark.parametrize("memory", [None, "300K"])
def test_command_and_files_match_frame(tmp_path, memory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[:1000].to_csv("part-1.csv", index=False)
    TABLE[1000:].astype({"day": float}).to_csv("part-2.csv", index=False)  # 7.0 is the cluster 7
    flags = ["--target=y", "--loss=poisson", "--alpha=0", "--offset=offset", "--drop=day"]
    invoke_command("fit", "part-*.csv", *flags, "--weight", "weight", "-o", "model")
    expected = rs.summarize_fit("model", TABLE, sample_weight="weight", clusters="day")
    storages, summarize = [], file_inference.summarize_dataset
    monkeypatch.setattr(
        file_inference,
        "summarize_dataset",
        lambda *arguments: storages.append(arguments[-1].storage) or summarize(*arguments),
    )
    arguments = ["summarize", "model", "part-*.csv", "--weight", "weight", "--cluster", "day"]
    arguments += ["--memory", memory] if memory else []
    output = json.loads(invoke_command(*arguments, "--json"), parse_constant=pytest.fail)
    assert storages[0].is_in_memory == (memory is None)
    assert (output["cluster_count"], output["row_count"]) == (80, len(TABLE))
    assert output["aic"] == pytest.approx(expected.aic)
    errors = [row["standard_error"] for row in output["coefficients"]]
    assert_allclose(errors, expected.standard_errors, equal_nan=False)
    assert invoke_command(*arguments) == f"{expected}\n"
    for clusters in ("day", TABLE.day):
        options = {"sample_weight": "weight", "clusters": clusters, "memory": memory}
        assert_allclose(rs.summarize_fit("model", "part-*.csv", **options).standard_errors, errors)


def test_exposure_column_matches_offset(model, tmp_path):
    path = tmp_path / "t.csv"
    TABLE[[*FEATURES, "y"]].assign(years=np.exp(TABLE.offset)).to_csv(path, index=False)
    actual = rs.summarize_fit(
        rs.fit_files(path, "y", loss="poisson", alpha=0, exposure="years"), path
    )
    assert_allclose(actual.coefficients, summarize_table(model).coefficients, 1e-6, 1e-9)


def test_hessian_beyond_memory_budget_raises(model, tmp_path):
    TABLE.to_csv(tmp_path / "t.csv")
    with pytest.raises(MemoryError, match="need a memory budget of"):
        summarize_table(model, tmp_path / "t.csv", memory="20K")


def test_missing_cluster_in_file_raises(model, tmp_path):
    TABLE.assign(day=TABLE.day.mask(TABLE.index == 5)).to_csv(tmp_path / "t.csv", na_rep="NA")
    with pytest.raises(ValueError, match="missing labels"):
        summarize_table(model, tmp_path / "t.csv", clusters="day")


def test_libsvm_file_matches_array(tmp_path):
    X, y, path = TABLE[["x", "offset"]].to_numpy(), TABLE.y, str(tmp_path / "train")
    dump_svmlight_file(X, y, path, zero_based=False)
    actual = rs.summarize_fit(rs.fit_files(path, loss="poisson", alpha=0), path)
    expected = sm.Poisson(y, sm.add_constant(X)).fit(disp=False)
    assert_allclose(actual.standard_errors, expected.bse, 1e-6)


def test_printed_table_escapes_control_characters():
    frame = TABLE[["region"]].replace({"a": "A\x1b[2J", "b": "b\x1b[31m\nred"})
    text = str(rs.summarize_fit(rs.LinearRegression().fit(frame, TABLE.y), frame, TABLE.y))
    assert "\x1b" not in text
    assert "\nregion=b\\x1b[31m red  " in text
