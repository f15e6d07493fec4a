"""The validation of column settings, and the column scales against NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.linear.column_names import ColumnNames
from tests.reference import make_data

X, y = make_data(50, 3)
FRAME = pd.DataFrame(X, columns=["age", "income", "debt"])
ENCODED_NAMES = ColumnNames(
    ["age", "city"],
    np.array([0, 1, 1]),
    np.array([True, False, False]),
    lambda: ["age", "city=a", "city=b"],
)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty_factor": [1, -2, 1]}, "penalty_factor is -2 for column 'income'"),
        ({"penalty_factor": {"debt": np.inf}}, "penalty_factor is inf for column 'debt'"),
        ({"penalty_factor": [1, 1, np.nan]}, "penalty_factor is NaN for column 'debt'"),
        ({"penalty_factor": [1, 1]}, r"shape \(2,\); expected one for each of the 3 columns"),
        ({"penalty_factor": {"age": [1, 2]}}, "expected one for each name"),
        ({"penalty_factor": {"sex": 0}}, "'sex', which is not a column. The columns are 'age', "),
        ({"penalty_factor": {3: 0}}, "names 3, which is not a column"),
        ({"penalty_factor": {"a": 0}, "column_names": "aab"}, "'a', the name of 2 columns"),
        ({"column_names": ["a"]}, "column_names has 1 names for 3 columns"),
        ({"bounds": (0, 1, 2)}, r"bounds must be a pair \(lower, upper\)"),
        ({"bounds": ({"debt": 2}, 1)}, "'debt': the lower bound is 2 and the upper bound is 1"),
        ({"bounds": (np.inf, None)}, "bounds leave no finite value for column 'age'"),
        ({"bounds": (None, [1, -1, 1]), "positive": True}, "positive=True leave no finite value"),
        ({"bounds": (None, [1, 1])}, r"bounds\[1\] has values of shape \(2,\)"),
        ({"bounds": (np.nan, None)}, r"bounds\[0\] is NaN"),
        ({"groups": [0, 1], "l1_ratio": 1}, r"groups has shape \(2,\)"),
        ({"groups": [0, None, 1], "l1_ratio": 1}, "groups has no label for column 'income'"),
        ({"groups": "rows", "l1_ratio": 1}, "groups=.rows. is unsupported"),
        ({"groups": [0, 0, 1]}, "requires l1_ratio > 0"),
        ({"standardize": "yes"}, "standardize=.yes. is unsupported"),
        ({"positive": "yes"}, "positive=.yes. is unsupported"),
    ],
)
def test_invalid_settings_raise_with_the_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        rs.Linear(FRAME, y, **settings)


def test_names_require_named_columns_and_values_require_numbers():
    with pytest.raises(ValueError, match="no names: use indices from 0 to 2"):
        rs.Linear(X, y, penalty_factor={"age": 0})
    with pytest.raises(TypeError, match="penalty_factor must hold numbers"):
        rs.Linear(X, y, penalty_factor="age")


@pytest.mark.parametrize(
    "penalty_factor", [[1, 0, 2], {"income": 0, 2: 2}, pd.Series({"debt": 2, "income": 0})]
)
def test_arrays_mappings_and_series_are_equivalent(penalty_factor):
    settings = rs.Linear(FRAME, y, penalty_factor=penalty_factor).column_settings
    assert settings.factors.tolist() == [1, 0, 2]


def test_source_columns_expand_to_their_encoded_columns():
    options = {"penalty_factor": {"city=b": 3, "city": 2}, "standardize": True, "groups": "columns"}
    settings = rs.Linear(X, y, l1_ratio=1, column_names=ENCODED_NAMES, **options).column_settings
    assert settings.factors.tolist() == [1, 2, 3]
    assert settings.groups.tolist() == [0, 1, 1]
    assert settings.scales == pytest.approx([X[:, 0].std(), 1, 1])


def test_uniform_settings_are_dropped():
    assert rs.Linear(X, y, penalty_factor=1, bounds=(None, np.inf)).column_settings is None


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_scales_are_weighted_standard_deviations(convert, is_weighted):
    X, y = make_data(200, 7, density=0.4)
    X[:, 0] += 1e9
    X[:, 1] *= 1e-12
    X[:, 5], X[:, 6] = 0.1, 0
    weights = np.arange(200) % 3.0 if is_weighted else None
    if is_weighted:
        X[0] = 1e6  # in a row of zero weight
    problem = rs.Linear(convert(X), y, sample_weight=weights, standardize=True)
    deviations = X - np.average(X, axis=0, weights=weights)
    expected = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
    assert problem.column_settings.scales == pytest.approx([*expected[:5], 1, 1], rel=1e-9, abs=0)
