"""One block whose rows and solver state are on a PyTorch device, such as a GPU."""

from reshuffle.storage.base import Storage


class DeviceStorage(Storage):
    """Labels and weights stay on the host. No kernel can read the other arrays."""

    is_in_memory = False
    is_on_device = True
    max_factored_dimension = 0

    def __init__(self, device_name: str) -> None:
        self.description = f"on the device {device_name}"
