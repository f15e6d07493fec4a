"""Dense rows that stay on a PyTorch device. Products include a last column of ones."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from reshuffle.matrix.row_matrix import DENSE_ENTRIES_PER_COST
from reshuffle.matrix.validation import check_matrix_shape, check_row_norms
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.tensors import move_to_host

MAX_TEMPORARY_SIZE = 2**25
"""The entries of a converted or gathered part of the rows: 256 MB in float64."""


class TensorMatrix(NamedTuple):
    values: Tensor

    def upload_array(self, array: Array, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.tensor(array, device=self.values.device).to(dtype)

    def iterate_chunks(self, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        """Yield ranges of rows and their values in `dtype`."""
        row_count, column_count = self.values.shape
        size = max(1, MAX_TEMPORARY_SIZE // column_count)
        for start in range(0, row_count, size):
            selection = slice(start, start + size)
            yield selection, self.values[selection].to(dtype)

    def multiply_table(self, table: Tensor) -> Tensor:
        """Return `rows @ table[:-1] + table[-1]`, in the precision of `table`."""
        products = table.new_empty((len(self.values), table.shape[1]))
        for selection, chunk in self.iterate_chunks(table.dtype):
            torch.addmm(table[-1], chunk, table[:-1], out=products[selection])
        return products

    def multiply_transposed(self, factors: Tensor) -> Floats:
        """Return `rows.T @ factors`, in the precision of `factors`, above its column sums."""
        table = factors.new_zeros((self.values.shape[1] + 1, factors.shape[1]))
        for selection, chunk in self.iterate_chunks(factors.dtype):
            table[:-1].addmm_(chunk.T, factors[selection])
        table[-1] = factors.sum(dim=0)
        return move_to_host(table.double())

    def compute_mean_squares(self) -> Floats:
        """Return the mean square of each column's nonzero entries."""
        squares, counts = self.values.new_zeros((2, self.values.shape[1]), dtype=torch.float64)
        for _, chunk in self.iterate_chunks(torch.float64):
            squares += chunk.square().sum(dim=0)
            counts += chunk.count_nonzero(dim=0)
        return move_to_host(squares / counts.clamp(min=1))

    def get_row_values(self, i: int) -> Array:
        return move_to_host(self.values[i])

    def estimate_cost(self) -> float:
        return self.values.numel() / DENSE_ENTRIES_PER_COST


def read_tensor(X: Tensor) -> tuple[TensorMatrix, Floats]:
    """Validate `X`, and return its rows and their squared norms."""
    if X.layout != torch.strided or X.is_complex():
        raise ValueError(f"X must be a dense, real tensor, not {X.layout} and {X.dtype}.")
    check_matrix_shape(tuple(X.shape))
    rows = TensorMatrix(X.detach())
    norms = [chunk.norm(dim=1) for _, chunk in rows.iterate_chunks(torch.float64)]
    squared_norms = move_to_host(torch.cat(norms).square())
    check_row_norms(rows, squared_norms)
    return rows, squared_norms
