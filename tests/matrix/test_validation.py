import numpy as np
import pytest
from scipy import sparse

import reshuffle as rs
from reshuffle.matrix.validation import read_point
from tests.reference import Reference, assert_certified, make_data

INTERFACES = {
    "Linear": lambda X, y, **options: rs.minimize(rs.Linear(X, y, **options)),
    "LogisticRegression": lambda X, y, **options: rs.LogisticRegression().fit(X, y, **options),
    "Ridge": lambda X, y, **options: rs.Ridge().fit(X, y, **options),
}
parametrize_interfaces = pytest.mark.parametrize("fit", INTERFACES.values(), ids=INTERFACES)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("index_dtype", "value_dtype"), [(np.int32, np.float64), (np.int64, np.float32)]
)
def test_csr_is_not_copied(container, index_dtype, value_dtype):
    X, y = make_data(density=0.5)
    X = container(X.astype(value_dtype))
    X.indices, X.indptr = X.indices.astype(index_dtype), X.indptr.astype(index_dtype)
    problem = rs.Linear(X, y, alpha=0.01)
    for stored, original in zip(problem.blocks[0].rows, (X.indptr, X.indices, X.data), strict=True):
        assert np.shares_memory(stored, original)
    assert_certified(rs.minimize(problem, method="dual"), Reference(X, y, "logistic", 0.01))


@pytest.mark.parametrize("value_dtype", [np.float32, np.float64])
def test_readonly_memory_map_is_not_copied(value_dtype, tmp_path):
    X, y = make_data()
    np.save(tmp_path / "X.npy", X.astype(value_dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    problem = rs.Linear(X, y, alpha=0.01)
    assert np.shares_memory(problem.blocks[0].rows.values, X)
    assert_certified(rs.minimize(problem), Reference(X, y, "logistic", 0.01))


def reverse_entry_order(X):
    flipped = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array(
        (flipped.data, X.shape[1] - 1 - flipped.indices, flipped.indptr), X.shape
    )


def split_into_duplicates(X):
    X = sparse.csr_array(X)
    return sparse.csr_array((X.data.repeat(4) / 4, X.indices.repeat(4), 4 * X.indptr), X.shape)


@pytest.mark.parametrize(
    "convert_matrix",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda X: X.astype(bool),
        lambda X: X.astype(">f4"),
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: sparse.csr_array(X.astype(np.int8)),
        sparse.csc_array,
        sparse.coo_matrix,
        sparse.lil_array,
        reverse_entry_order,
        split_into_duplicates,
    ],
)
@pytest.mark.parametrize("method", ["dual", "preconditioned"])
def test_every_matrix_format_gives_the_same_optimum(convert_matrix, method):
    X, y = make_data(columns=30, density=0.3)
    X = (X > 0) * 1.0
    result = rs.minimize(rs.Linear(convert_matrix(X), y, alpha=0.01), method=method)
    assert_certified(result, Reference(X, y, "logistic", 0.01))
    assert result.epochs < 40


def test_unsorted_and_repeated_indices_are_not_modified():
    X, y = make_data(density=0.5)
    for matrix in (reverse_entry_order(X), split_into_duplicates(X)):
        expected = matrix.indices.copy(), matrix.data.copy()
        rs.LogisticRegression().fit(matrix, y)
        assert np.array_equal(matrix.indices, expected[0])
        assert np.array_equal(matrix.data, expected[1])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["dual", "preconditioned"])
def test_zero_matrix_fits_the_intercept(container, method):
    result = rs.minimize(rs.Linear(container(np.zeros((4, 3))), [0, 1, 1, 1]), method=method)
    assert result.x == pytest.approx([0, 0, 0, np.log(3)], abs=1e-2)


@parametrize_interfaces
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "1e.200, beyond the")]
)
def test_invalid_value_raises_with_its_row(fit, container, value, message):
    X, y = make_data()
    invalid_column = np.where(np.arange(300) == 17, value, 1.0)
    with pytest.raises(ValueError, match=f"y contains {message}.* in row 17"):
        fit(container(X), y * invalid_column if value > 0 else invalid_column)
    with pytest.raises(ValueError, match=f"sample_weight contains {message}.* in row 17"):
        fit(container(X), y, sample_weight=invalid_column)
    X[17, 3] = value
    with pytest.raises(ValueError, match=f"X contains {message}.* in row 17"):
        fit(container(X), y)


@parametrize_interfaces
@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (np.empty((0, 2)), [], None, "no rows|0 sample"),
        (sparse.csr_array((0, 2)), [], None, "no rows"),
        (np.empty((2, 0)), [0, 1], None, "no columns|0 feature"),
        (np.ones(2), [0, 1], None, "two dimensions|2D array"),
        (np.ones((3, 2)), [0, 1], None, r"3 rows, so y needs shape \(3,\)"),
        (np.ones((2, 2)), [0, 1], [1], "sample_weight needs shape"),
        (np.ones((2, 2)), [0, 1], [1, -1], "negative in row 1"),
        (np.ones((2, 2)), [0, 1], [0, 0], "zero"),
        (np.ones((2, 2)) * 1j, [0, 1], None, "Complex"),
        (np.array([["a"], ["b"]]), [0, 1], None, "must hold numbers"),
        (np.ma.masked_equal(np.eye(2), 0), [0, 1], None, "masked"),
    ],
)
def test_invalid_shapes_and_weights_raise(fit, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("name", ["Linear", "LogisticRegression"])
def test_logistic_loss_needs_two_classes(name):
    with pytest.raises(ValueError, match="one class"):
        INTERFACES[name](np.eye(3), [1, 1, 1])
    with pytest.raises(ValueError, match="positive weight have only one class"):
        INTERFACES[name](np.eye(3), [0, 1, 1], sample_weight=[0, 1, 1])
    with pytest.raises(ValueError, match=r"not to be classes|continuous"):
        INTERFACES[name](np.eye(3), [0, 1, 2.5])


@parametrize_interfaces
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("value_dtype", [float, int])
@pytest.mark.parametrize(
    ("array", "position", "value"),
    [
        ("indices", 5, 4),
        ("indices", 5, -1),
        ("indices", 15, 2**31 - 1),
        ("indptr", 0, -1),
        ("indptr", 2, 10**6),
        ("indptr", 2, 1),
        ("indptr", 4, 17),
    ],
)
def test_corrupt_indices_raise(fit, container, value_dtype, array, position, value):
    X = container(np.arange(1, 17, dtype=value_dtype).reshape(4, 4))
    getattr(X, array)[position] = value
    with pytest.raises(ValueError, match="X is corrupt"):
        fit(X, [0, 1, 0, 1])


def test_predict_validates_its_input():
    model = rs.LogisticRegression().fit(np.eye(2), [0, 1])
    X = sparse.csr_array(np.eye(2))
    X.indices[0] = 10**9
    with pytest.raises(ValueError, match="X is corrupt"):
        model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.predict([[0, np.nan]])


@pytest.mark.parametrize(("padded_length", "expected"), [(2, [1, 2]), (3, [1, 2, 0])])
def test_read_point_returns_a_padded_float64_copy(padded_length, expected):
    x = np.array([1.0, 2.0], np.float32)
    point = read_point(x, 2, padded_length)
    assert (point.tolist(), point.dtype) == (expected, np.float64)
    assert not np.shares_memory(point, x)


@pytest.mark.parametrize(
    ("x", "padded_length", "message"),
    [
        ([1.0], 2, r"2 entries, the last being the intercept, not shape \(1,\)"),
        ([1.0], 3, r"2 entries, not shape \(1,\)"),
        ([1.0, np.nan], 3, "x contains NaN"),
    ],
)
def test_invalid_point_raises(x, padded_length, message):
    with pytest.raises(ValueError, match=message):
        read_point(x, 2, padded_length)
