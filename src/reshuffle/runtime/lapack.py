"""In-place BLAS and LAPACK routines on triangles that release the GIL, unlike SciPy's wrappers.

Every array is C-contiguous float64, or for `add_gram` float32. A symmetric or triangular matrix is
its lower triangle, which Fortran sees as the upper one.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from reshuffle.runtime.arrays import Array, Floats


@functools.cache
def _load_routine(library: str, name: str, argument_count: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * argument_count)(address)


def _convert_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.ctypes.data
    if isinstance(value, float):
        return ctypes.byref(ctypes.c_double(value))
    return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value


def _call_routine(library: str, name: str, *arguments: Any) -> None:
    _load_routine(library, name, len(arguments))(*map(_convert_argument, arguments))


def add_gram(gram: Array, panel: Array, *, of_rows: bool = False) -> None:
    """Add `panel.T @ panel` to `gram`, or with `of_rows`, `panel @ panel.T`."""
    size, width = len(gram), panel.shape[1]
    operation, depth = (b"T", width) if of_rows else (b"N", len(panel))
    name, one = "ssyrk" if gram.dtype == np.float32 else "dsyrk", np.ones(1, gram.dtype)
    _call_routine("blas", name, b"U", operation, size, depth, one, panel, width, one, gram, size)


def multiply_by_transpose(panel: Floats, triangle: Floats) -> None:
    """Replace `panel` by `panel @ triangle.T`."""
    size, flags = len(triangle), (b"L", b"U", b"T", b"N")
    _call_routine("blas", "dtrmm", *flags, size, len(panel), 1.0, triangle, size, panel, size)


def factor_cholesky(matrix: Floats, size: int | None = None) -> bool:
    """Replace `matrix`, or its leading `size` rows, by the Cholesky factor, if there is one."""
    error_code, size = ctypes.c_int(), len(matrix) if size is None else int(size)
    _call_routine(
        "lapack", "dpotrf", b"U", size, matrix, matrix.shape[1] or 1, ctypes.byref(error_code)
    )
    return not error_code.value


def solve_cholesky(factor: Floats, vector: Floats) -> None:
    """Replace `vector` by the inverse of `factor @ factor.T` times it."""
    size, stride = ctypes.byref(ctypes.c_int(len(vector) or 1)), ctypes.byref(ctypes.c_int(1))
    arguments = b"N", size, factor.ctypes.data, size, vector.ctypes.data, stride
    for operation in (b"T", b"N") if len(vector) else ():
        _load_routine("blas", "dtrsv", 8)(b"U", operation, *arguments)


def invert_triangle(triangle: Floats) -> None:
    """Replace a nonsingular `triangle` by its inverse."""
    size = len(triangle)
    _call_routine("lapack", "dtrtri", b"U", b"N", size, triangle, size, np.zeros(1, np.intc))
