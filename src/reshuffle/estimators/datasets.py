"""Store an estimator's validated rows: in memory, or on the device that holds their tensor."""

from typing import Any

from reshuffle.linear.targets import create_block, read_block
from reshuffle.matrix.frames import convert_column
from reshuffle.runtime.tensors import is_tensor
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.base import MEMORY_STORAGE, Dataset
from reshuffle.storage.device import DeviceStorage


def check_device_support(model: Any, device: Any) -> None:
    """Raise unless `model` is one that `TensorNewton` fits."""
    name, method = type(model).__name__, model._select_method()
    if not model._supports_device:
        cause = name
    elif model._get_problem_arguments().get("l1_ratio"):
        cause = f"{name} with an L1 term"
    elif method != "auto" or model.order != "reshuffle":
        cause = f"method={method!r} with order={model.order!r}"
    elif not (
        model.penalty_factor is model.bounds is model.groups is None
        and not (model.standardize or model.positive)
    ):
        cause = f"{name} with penalty_factor, standardize, bounds, positive or groups"
    else:
        return
    raise ValueError(
        f"{cause} is unsupported for a tensor on {device}, where LogisticRegression and Ridge "
        "fit a uniform L2 penalty. Pass X.cpu()."
    )


def read_dataset(rows: Any, y: Any, sample_weight: Any, offset: Any, n_jobs: int | None) -> Dataset:
    """Validate the matrix `rows`, the array `y` and the other per-row inputs."""
    columns = y, convert_column(sample_weight, "sample_weight"), convert_column(offset, "offset")
    if is_tensor(rows):
        from reshuffle.matrix.tensor_matrix import read_tensor  # imports PyTorch

        block = create_block(*read_tensor(rows), *columns)
        return Dataset(DeviceStorage(str(rows.device)), [block], rows.shape[1])
    with ThreadPool(n_jobs) as thread_pool:
        block, column_count = read_block(rows, *columns, thread_pool)
    return Dataset(MEMORY_STORAGE, [block], column_count)
