"""Detect PyTorch tensors and copy them to the host, without importing PyTorch."""

import sys
from typing import Any

HOST_DEVICE_TYPE = "cpu"


def is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def is_on_device(data: Any) -> bool:
    """Return whether `data` is a tensor that the kernels cannot read."""
    return is_tensor(data) and data.device.type != HOST_DEVICE_TYPE


def move_to_host(data: Any) -> Any:
    """Return a tensor as an array, which shares its memory if possible, and other data as it is."""
    if not is_tensor(data):
        return data
    is_narrow_float = data.is_floating_point() and data.itemsize < 4  # NumPy lacks bfloat16
    return (data.float() if is_narrow_float else data).numpy(force=True)
