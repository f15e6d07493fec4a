"""Penalties by column and cross-validation for files, against CVXPY on a matrix encoded here."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import KFold

import reshuffle as rs
from reshuffle.api.file_problems import run_on_files
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_path
from reshuffle.api.grouped_folds import assign_stored_groups
from reshuffle.datasets.formats import ReadOptions
from tests.reference import make_data

pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
ALPHA, ROW_COUNT = 0.05, 2000
NAMES = ["age", "pay, net", "age (missing)", "city=Lima", "city=Oslo", "city=Paris, TX"]


@pytest.fixture
def table(tmp_path):
    """Write two files, and return their pattern, the encoded matrix and the targets."""
    random = np.random.default_rng(0)
    age, pay = random.normal([40, 0], [10, 1000], (ROW_COUNT, 2)).T
    is_missing, city = random.random(ROW_COUNT) < 0.3, random.integers(0, 3, ROW_COUNT)
    y = -0.05 * age + 0.001 * pay - 2 * is_missing + city + random.normal(size=ROW_COUNT)
    cities = np.array(["Lima", "Oslo", "Paris, TX"])[city]
    frame = pd.DataFrame({"city": cities, "age": age, "pay, net": pay, "y": y})
    frame.loc[is_missing, "age"] = np.nan
    frame[:900].to_csv(tmp_path / "1.csv", index=False)
    frame[900:].to_csv(tmp_path / "2.csv", index=False)
    imputed_age = frame["age"].fillna(frame["age"].mean())
    return tmp_path / "*.csv", np.column_stack([imputed_age, pay, is_missing, np.eye(3)[city]]), y


def solve_reference(X, y, factors=1.0, lower=None, groups=None):
    """Return the optimum of the elastic net in which only the first two columns are scaled."""
    scales = np.r_[X[:, :2].std(axis=0), np.ones(X.shape[1] - 2)]
    v, intercept = cp.Variable(X.shape[1]), cp.Variable()
    weighted = cp.multiply(factors, v)
    groups = groups or [[j] for j in range(X.shape[1])]
    l1_term = sum(np.sqrt(len(group)) * cp.norm(weighted[group]) for group in groups)
    penalty = l1_term / 2 + cp.sum(cp.multiply(factors, v**2)) / 4
    loss = cp.sum_squares((X / scales) @ v + intercept - y) / (2 * len(y))
    constraints = [v[j] >= bound * scales[j] for j, bound in (lower or {}).items()]
    return cp.Problem(cp.Minimize(loss + ALPHA * penalty), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize(
    ("options", "reference_options"),
    [
        ({}, {}),
        (
            {"penalty_factor": {"city=Paris, TX": 3, "AGE,city": 0}, "bounds": ({"age": 0}, None)},
            {"factors": np.array([0, 1, 0, 0, 0, 3]), "lower": {0: 0}},
        ),
        (
            {"groups": "columns", "penalty_factor": {"pay, net": 2}},
            {"groups": [[0, 2], [1], [3, 4, 5]], "factors": np.array([1, 2, 1, 1, 1, 1])},
        ),
    ],
    ids=["default", "factors and bounds", "groups"],
)
def test_table_reaches_the_optimum_and_its_model_refits_it(
    table, options, reference_options, storage_options, tmp_path
):
    pattern, X, y = table
    model = rs.fit_files(
        pattern, "y", loss="squared", alpha=ALPHA, l1_ratio=0.5, **options, **storage_options
    )
    optimum = solve_reference(X, y, **reference_options)
    assert model.coef_names_.tolist() == NAMES
    assert model.result_.converged
    assert model.result_.objective == pytest.approx(optimum, rel=1.1e-6)
    assert model.coef_[2] < -1  # a bound on age leaves its missing indicator free
    for _ in range(2):
        rs.save(model, tmp_path / "model")
        model = rs.load(tmp_path / "model")
    assert clone(model).fit(X, y).result_.objective == pytest.approx(optimum, rel=1.1e-6)


def test_default_lasso_does_not_depend_on_a_column_unit(tmp_path):
    X, y = make_data(300, 3)
    models = {}
    for unit in (1, 1e-4):
        frame = pd.DataFrame(X * [unit, 1, 1], columns=list("abc")).assign(y=y)
        frame.to_csv(tmp_path / "data.csv", index=False)
        for standardize in (None, False):
            models[unit, standardize] = rs.fit_files(
                tmp_path / "data.csv", "y", l1_ratio=1, tol=1e-10, standardize=standardize
            )
    assert models[1e-4, None].coef_ * [1e-4, 1, 1] == pytest.approx(models[1, None].coef_, abs=1e-4)
    assert (models[1, None].standardize, models[1, False].standardize) == (True, False)
    assert models[1e-4, False].coef_[0, 0] == 0 != models[1, False].coef_[0, 0]


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_columns_are_named_by_their_index_in_the_file(tmp_path, first_index):
    X, y = make_data(300, 4, density=0.7)
    dump_svmlight_file(X, y, str(tmp_path / "data"), zero_based=not first_index)
    options = {"penalty_factor": {2: 0, "1,3": 5}, "bounds": (None, {"2": -0.25})}
    model = rs.fit_files(tmp_path / "data", alpha=0.1, **options)
    factors = np.array([1, 5, 0, 5, 1])[first_index:][:4]
    upper = np.where(factors == 0, -0.25, np.inf)
    expected = rs.minimize(rs.Linear(X, y, alpha=0.1, penalty_factor=factors, bounds=(None, upper)))
    for fitted in (model, clone(model).fit(X, y)):
        assert fitted.result_.objective == pytest.approx(expected.objective, rel=2e-6)
    with pytest.raises(ValueError, match=f"'9', which is not a column.*indices {first_index} to"):
        rs.fit_files(tmp_path / "data", penalty_factor={9: 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"a,agee": 0}}, "penalty_factor names an unknown.*Did you mean 'age'"),
        ({"bounds": (None, {"y": 1})}, r"bounds\[1\] names 'y', which is not a feature"),
        ({"penalty_factor": {"a": -1}}, "penalty_factor is -1 for column 'a'"),
        ({"bounds": ({"a": 2}, {"a": 1})}, "no finite value for column 'a'"),
        ({"bounds": (None, {"a": -1}), "positive": True}, "positive=True leave no finite value"),
        ({"bounds": 3}, "bounds must be a pair"),
        ({"standardize": "yes"}, "standardize='yes' is unsupported"),
        ({"groups": "columns"}, "requires l1_ratio > 0"),
        ({"groups": "rows", "l1_ratio": 1}, "groups='rows' is unsupported"),
        ({"cv_rule": "1se"}, "cv_rule='1se' requires cv"),
        ({"cv": 2, "cv_rule": "best"}, "cv_rule='best' is unsupported"),
        ({"cv_groups": "a"}, "cv_groups='a' requires a fold count"),
        ({"cv_groups": "y", "cv": 2}, "must name a column other than the target"),
        ({"cv_groups": "b", "cv": 2}, "has no column 'b'"),
        ({"target": None, "penalty_factor": {"a": 0}}, "named by their index in the file"),
    ],
)
def test_invalid_options_raise_before_the_rows_are_read(tmp_path, options, message):
    (tmp_path / "data.csv").write_text("a,age,y\n1,2,1\n3,4,0\n5,6,\n")  # the last row is invalid
    with pytest.raises(ValueError, match=message):
        rs.fit_files(tmp_path / "data.csv", **{"target": "y"} | options)


@pytest.mark.parametrize(
    ("penalty_factor", "message"),
    [
        ({"city=Rome": 0}, "names 'city=Rome', which is not a column"),
        ({"age": 0, "city,Age": 2}, "gives 'age' both 0 and 2"),
        ([1, 2], "one for each of the 6 columns"),
    ],
)
def test_factors_that_do_not_match_the_features_raise(table, penalty_factor, message):
    with pytest.raises(ValueError, match=message):
        rs.fit_files(table[0], "y", loss="squared", penalty_factor=penalty_factor)


def test_grouped_folds_keep_groups_whole_in_every_storage(tmp_path, storage, storage_options):
    groups = np.random.default_rng(0).permutation(ROW_COUNT) % 8
    frame = pd.DataFrame({"id": groups * 1000, "x": 1.0 + groups, "shift": 0.5, "y": groups})
    frame[:900].to_csv(tmp_path / "1.csv", index=False)
    frame[900:].to_parquet(tmp_path / "2.parquet")

    def list_pairs(inputs):
        problem, folds = assign_stored_groups(inputs.problem, 4, 0)
        assert (problem.storage.description, problem.columns) == (storage, 1)
        pairs = problem.storage.collect(
            lambda block, indices: set(zip(block.labels.tolist(), indices.tolist(), strict=True)),
            problem.blocks,
            folds.assignments,
        )
        return set().union(*pairs)

    read_options = ReadOptions("y", offset="shift", cv_groups="id")
    config = FitConfig(loss="squared", cv=4, **storage_options)
    group_labels, fold_indices = zip(
        *run_on_files(list_pairs, tmp_path, read_options, config), strict=True
    )
    assert sorted(group_labels) == list(range(8))
    assert np.bincount(fold_indices).tolist() == [2] * 4


def test_grouped_cross_validation_matches_explicit_fold_labels(tmp_path):
    X, y = make_data(300, 3)
    groups = np.arange(300) % 3
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, patient=np.array(list("abc"))[groups])
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    model = rs.fit_files(path, "y", cv=3, cv_groups="patient", cv_rule="1se")
    expected = rs.cross_validate(rs.Linear(X, y, standardize=True), groups, rule="1se")
    assert model.cv_result_.mean_losses == pytest.approx(expected.mean_losses, rel=1e-3)
    assert model.alpha_ == pytest.approx(300 * expected.alpha) == 1 / model.C
    assert expected.alpha > expected.alpha_min
    assert rs.fit_files(path, "y", cv=groups, cv_rule="1se", drop="patient").C == model.C
    with pytest.raises(ValueError, match="3 groups, too few for 4 folds"):
        rs.fit_files(path, "y", cv=4, cv_groups="patient")
    frame.assign(patient=frame["patient"].mask(frame.index == 5)).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"column 'patient'.*is missing"):
        rs.fit_files(path, "y", cv=3, cv_groups="patient")


def test_path_and_grouped_cross_validation_agree_in_every_storage(table, storage_options):
    pattern, X, y = table
    config = FitConfig(loss="squared", l1_ratio=0.5, **storage_options)
    path = fit_path(pattern, ReadOptions("y"), config, [ALPHA, 1.0])
    assert path.column_names == NAMES
    assert path.results[1].objective == pytest.approx(solve_reference(X, y), rel=1.1e-6)
    options = {"loss": "squared", "l1_ratio": 1, "cv": 3, "cv_groups": "city", "drop": "age"}
    expected = rs.fit_files(pattern, "y", **options).cv_result_
    validation = rs.fit_files(pattern, "y", **options, **storage_options).cv_result_
    assert validation.losses == pytest.approx(expected.losses, rel=1e-3)


def test_splitter_is_refused_for_shuffled_rows_on_disk(table):
    with pytest.raises(ValueError, match=r"splitters.* unsupported as cv for rows on disk"):
        rs.fit_files(table[0], "y", "100K", loss="squared", cv=KFold())


def test_unstandardised_checkpoint_names_the_option_that_resumes_it(table, tmp_path):
    options = {"loss": "squared", "checkpoint": tmp_path / "saved"}
    expected = rs.fit_files(table[0], "y", standardize=False, **options)
    with pytest.raises(ValueError, match="--no-standardize"):
        rs.fit_files(table[0], "y", **options)
    resumed = rs.fit_files(table[0], "y", standardize=False, **options)
    assert resumed.coef_.tobytes() == expected.coef_.tobytes()
    options["checkpoint"] = tmp_path / "standardised"
    first, second = (rs.fit_files(table[0], "y", **options) for _ in range(2))
    assert first.coef_.tobytes() == second.coef_.tobytes() != expected.coef_.tobytes()
