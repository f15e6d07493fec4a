import numpy as np
import pytest
from scipy import sparse

from reshuffle.linear.targets import read_block
from reshuffle.matrix.concatenation import concatenate_blocks, count_stored_bytes, take_rows
from reshuffle.runtime.thread_pool import ThreadPool

X = np.array([[1.0, 0, 2], [0, 0, 0], [3, 4, 5], [0, 6, 0]])
MATRICES = {"dense": X, "csr": sparse.csr_array(X), "constant": sparse.csr_array(2.0 * (X > 0))}


def create_block(matrix):
    with ThreadPool(1) as thread_pool:
        return read_block(matrix, np.arange(4), None, None, thread_pool)[0]


def convert_to_dense(matrix):
    return sparse.csr_array(matrix).toarray()


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_take_rows_of_a_slice_preserves_format_and_labels(matrix):
    block = create_block(matrix)
    result = take_rows(block.slice_rows(1, 4), np.array([2, 0, 1], np.uint32))
    assert type(result.rows) is type(block.rows)
    assert result.labels.tolist() == [3, 1, 2]
    expected = convert_to_dense(matrix)[[3, 1, 2]]
    assert np.array_equal(convert_to_dense(result.rows.extract_rows(3)), expected)


@pytest.mark.parametrize(
    "names", [("dense", "dense"), ("constant", "constant"), ("constant", "csr")], ids="+".join
)
def test_concatenate_blocks_appends_rows(names):
    result = concatenate_blocks([create_block(MATRICES[name]).slice_rows(1, 4) for name in names])
    expected = np.vstack([convert_to_dense(MATRICES[name])[1:] for name in names])
    assert np.array_equal(convert_to_dense(result.rows.extract_rows(3)), expected)


@pytest.mark.parametrize(
    ("name", "matrix_bytes"),
    [("dense", 12 * 8), ("csr", 5 * 4 + 6 * 12), ("constant", 5 * 4 + 6 * 4)],
)
def test_stored_bytes_include_matrix_labels_and_norms(name, matrix_bytes):
    assert count_stored_bytes(create_block(MATRICES[name])) == matrix_bytes + 2 * 4 * 8
