"""The JSON encoding of a solver's state."""

import io
import json
import math
import zipfile
from collections import deque
from functools import partial

import numpy as np
import pytest
from scipy import sparse

from reshuffle.engine.checkpoints.snapshots import read_snapshot, write_snapshot
from reshuffle.engine.solver import EpochEstimate
from reshuffle.finite_sum.schedules import Decay, compute_step_sizes
from reshuffle.orders import Order


def round_trip_snapshot(state, shared_objects=()):
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        write_snapshot(archive, state, shared_objects)
        return read_snapshot(archive, shared_objects)


def read_node(node):
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.writestr("state.json", json.dumps(node))
        return read_snapshot(archive)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, 0.1, math.inf, -math.inf, math.nan, "é"],
        (np.float64(0.1), np.float32(0.1), np.uint64(2**64 - 1), np.True_, np.float64("nan")),
        {1: "a", (2, 3): [], "type": {"id": 0}},
        [slice(1, None), range(0, 9, 2), {3}, deque([1.0], maxlen=4), np.float32, np.dtype("i4")],
        [EpochEstimate(1.0, math.inf), Decay(0.5), Order("cyclic", 3).create_state],
        [np.array(["a", "bc"]), np.zeros((0, 3)), np.array(2.5), np.ones(2, bool)],
        partial(compute_step_sizes, Decay(0.5), size=3),
    ],
)
def test_values_keep_their_types(value):
    assert repr(round_trip_snapshot(value)) == repr(value)


def test_shared_objects_and_cycles_are_preserved():
    external, cycle = object(), []
    cycle.append({"self": cycle, "external": external})
    first, second = round_trip_snapshot((cycle, cycle), [external])
    assert first is second is first[0]["self"]
    assert first[0]["external"] is external


def test_views_keep_their_layout_and_shared_memory():
    matrix = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    view = matrix[::-1, 1::2]
    view.flags.writeable = False
    new_matrix, new_view, csr = round_trip_snapshot([matrix, view, sparse.csr_array(matrix)])
    assert (new_matrix.flags.f_contiguous, new_view.flags.writeable) == (True, False)
    assert np.array_equal(csr.toarray(), matrix)
    new_matrix += 1
    assert np.array_equal(new_view, view + 1)


@pytest.mark.parametrize("value", [lambda: 0, print, object(), np.array([None]), io.BytesIO()])
def test_unsupported_state_raises_when_written(value):
    with zipfile.ZipFile(io.BytesIO(), "w") as archive, pytest.raises(TypeError, match="cannot"):
        write_snapshot(archive, [value])


@pytest.mark.parametrize(
    "name",
    [
        "builtins:print",
        "reshuffle.models.model_file:write_model",
        "reshuffle.engine.archive:ArchiveFormat",
        "reshuffle.engine.checkpoints.files:Checkpoint",
        "reshuffle.storage.cluster.connection:find_client",
        "reshuffle.storage.disk:os",
        "reshuffle.storage.disk:Path",
        "reshuffle.storage.disk:DiskStorage.open_temporary_file",
    ],
)
def test_names_outside_the_solver_packages_are_rejected(name):
    with pytest.raises(TypeError, match="cannot refer to"):
        read_node({"type": "definition", "name": name})


def test_reading_calls_no_constructor_or_named_function():
    node = {"type": "instance", "id": 0, "attributes": {"initial": -1}}
    assert read_node(node | {"class": "reshuffle.finite_sum.schedules:Decay"}).initial == -1
    with pytest.raises(TypeError, match="not a type object"):
        read_node(node | {"class": "reshuffle.finite_sum.schedules:create_schedule"})
