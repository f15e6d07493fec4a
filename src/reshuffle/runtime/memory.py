"""Available memory, size parsing and estimates of a fit's memory use."""

import re
from numbers import Integral
from pathlib import Path

from reshuffle.runtime.cgroups import read_available_memory

UNLIMITED = 2**62
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_AVAILABLE_MEMORY_FRACTION = 0.9  # the rest is headroom for other processes
_MIN_BUDGET_BYTES = 2**20
_MAX_UNCHECKED_BYTES = 2**30  # querying the available memory would slow small fits down
_MAX_FORMATTED_VALUE = 10_000  # larger values use the next unit
# Solvers hold up to 20 float64 vectors of the coefficients' size, or 16 with several outputs.
_BYTES_PER_COEFFICIENT, _BYTES_PER_MULTI_OUTPUT_COEFFICIENT = 160, 128
# Weights by column add 9 such vectors, or 22 with the table of an L1 term or bounds.
_WEIGHT_BYTES, _NONSMOOTH_WEIGHT_BYTES = 72, 176
# They hold up to 10 float64 values per row, and 6 more per row and output.
_STATE_BYTES_PER_ROW, _STATE_BYTES_PER_ROW_AND_OUTPUT = 80, 48


def parse_size(size: object) -> int:
    """Return a byte count from a number or from a string such as "500M"."""
    match = re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)(?:I?B)?", str(size).strip().upper())
    if (
        match
        and isinstance(size, str | Integral | float)
        and float(match[1]) * _UNITS[match[2]] >= 1
    ):
        return int(float(match[1]) * _UNITS[match[2]])
    raise ValueError(f'memory must be a size such as "500M" or "2G", not {size!r}.')


def format_size(size: float) -> str:
    """Format a byte count, rounded up, as a string that `parse_size` accepts."""
    unit = next(
        unit for unit in "KMGT" if size < _MAX_FORMATTED_VALUE * _UNITS[unit] or unit == "T"
    )
    return f"{-int(-size // _UNITS[unit])}{unit}"


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the bytes that this process can still allocate, within any cgroup limit."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *read_available_memory(root)]))


def derive_budget(available_bytes: int) -> int:
    """Return a power of two, so that small changes of the available memory change no result."""
    usable_bytes = max(int(_AVAILABLE_MEMORY_FRACTION * available_bytes), _MIN_BUDGET_BYTES)
    return 1 << (usable_bytes.bit_length() - 1)


def check_allocation(required_bytes: int, description: str) -> None:
    """Raise MemoryError if the bytes are not available. `description` is a plural noun phrase."""
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    if required_bytes > (available_bytes := get_available_memory()):
        raise MemoryError(
            f"{description} need about {required_bytes / 1e9:.1f} GB, and "
            f"{available_bytes / 1e9:.1f} GB is available."
        )


def estimate_model_bytes(column_count: int, output_count: int) -> int:
    """Estimate the bytes of the coefficients and of the solver's vectors of the same size."""
    if output_count == 1:
        return _BYTES_PER_COEFFICIENT * column_count
    return _BYTES_PER_MULTI_OUTPUT_COEFFICIENT * output_count * column_count


def estimate_weight_bytes(coefficient_count: int, is_smooth: bool) -> int:
    """Estimate what a penalty that varies by column adds to `estimate_model_bytes`."""
    return coefficient_count * (_WEIGHT_BYTES if is_smooth else _NONSMOOTH_WEIGHT_BYTES)


def estimate_row_state_bytes(output_count: int) -> int:
    """Estimate the bytes of solver state per row."""
    return _STATE_BYTES_PER_ROW + _STATE_BYTES_PER_ROW_AND_OUTPUT * output_count
