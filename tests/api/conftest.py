import pytest


@pytest.fixture(params=["in memory", "on disk", "on a cluster"])
def storage(request):
    return request.param


@pytest.fixture
def storage_options(storage, request):
    """The keywords of `fit_files` that put a few thousand rows in `storage`."""
    if storage == "on a cluster":
        return {"scheduler": request.getfixturevalue("scheduler_address")}
    return {"memory": "100K"} if storage == "on disk" else {}
