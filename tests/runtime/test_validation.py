"""Scalar parameter checks return built-in types, and name the parameter and value in errors."""

import math
import re

import numpy as np
import pytest

from reshuffle.runtime.validation import check_choice, check_count, check_number


@pytest.mark.parametrize(
    ("value", "options"),
    [(2, {}), (np.float32(0.5), {}), (0, {"zero": True}), (math.inf, {"infinite": True})],
)
def test_valid_number_is_returned_as_float(value, options):
    result = check_number("alpha", value, **options)
    assert (type(result), result) == (float, value)


@pytest.mark.parametrize("value", [0, -1.0, math.inf, math.nan, "1", None])
def test_invalid_number_raises(value):
    expected = f"alpha must be a positive number, not {value!r}."
    with pytest.raises(ValueError, match=re.escape(expected)):
        check_number("alpha", value)


@pytest.mark.parametrize("value", [-1.0, -math.inf, math.nan])
def test_negative_and_nan_raise_when_zero_and_infinity_are_allowed(value):
    with pytest.raises(ValueError, match="tol must be 0 or a positive number"):
        check_number("tol", value, zero=True, infinite=True)


@pytest.mark.parametrize("value", [2, np.uint8(5)])
def test_count_bounds_are_inclusive(value):
    result = check_count("folds", value, minimum=2, maximum=5)
    assert (type(result), result) == (int, value)


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (0, {}, "folds must be an integer of 1 or more, not 0."),
        (2.0, {}, "folds must be an integer of 1 or more, not 2.0."),
        (1001, {"maximum": 1000}, "folds must be an integer from 1 to 1,000, not 1001."),
    ],
)
def test_invalid_count_raises(value, options, expected):
    with pytest.raises(ValueError, match=re.escape(expected)):
        check_count("folds", value, **options)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("random", "order='random'"), ([], "order=[]"), (np.arange(2), "order as ndarray")],
)
def test_unsupported_choice_raises_with_supported_values(value, expected):
    supported = dict.fromkeys(["cyclic", None])
    check_choice("order", "cyclic", supported)
    with pytest.raises(ValueError, match=re.escape(f"{expected} is unsupported: use 'cyclic' or")):
        check_choice("order", value, supported)
