"""An object graph as JSON and arrays in a ZIP archive, for the release that wrote it to read back.

None, booleans, integers, finite floats and strings are stored as they are. Every other value is
a JSON object with a "type". A mutable one has an "id", to which its later occurrences refer.

A snapshot may name only the classes and functions of `_PACKAGES`. Reading calls none of them and
no constructor: it allocates each instance and sets its attributes, by `__setstate__` if defined.
"""

import importlib
import json
import math
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.engine.checkpoints.array_store import ArrayReader, ArrayWriter, check_dtype
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.disk import DiskStorage

_GRAPH_MEMBER = "state.json"
_PACKAGES = tuple(
    f"reshuffle.{name}."
    for name in ("completion", "engine", "finite_sum", "linear", "matrix", "orders", "storage")
)
# A resumed fit calls the functions that its snapshot names, so modules that write to a named file
# or start a process are excluded.
_EXCLUDED_MODULES = (
    "reshuffle.engine.archive",
    "reshuffle.engine.checkpoints",
    "reshuffle.storage.cluster",
)
_EXTERNAL_CLASSES = {"csr_array": sparse.csr_array, "csc_array": sparse.csc_array}
_NAMES_BY_CLASS = {cls: name for name, cls in _EXTERNAL_CLASSES.items()}
# Named tuples may come from two more packages.
_RECORD_PACKAGES = (*_PACKAGES, "reshuffle.features.", "reshuffle.io.")


def _is_allowed_module(name: str, packages: tuple[str, ...] = _PACKAGES) -> bool:
    return name.startswith(packages) and not name.startswith(_EXCLUDED_MODULES)


def _find_definition(name: str, packages: tuple[str, ...] = _PACKAGES) -> Any:
    """Return the class or function that `name`, as "module:attribute", refers to."""
    if name in _EXTERNAL_CLASSES:
        return _EXTERNAL_CLASSES[name]
    module_name, _, attribute = name.partition(":")
    if _is_allowed_module(module_name, packages):
        definition = vars(importlib.import_module(module_name)).get(attribute)
        if callable(definition) and definition.__module__ == module_name:
            return definition
    raise TypeError(f"a snapshot cannot refer to {name}")


def _get_name(definition: Any, packages: tuple[str, ...] = _PACKAGES) -> str:
    name = _NAMES_BY_CLASS.get(definition, f"{definition.__module__}:{definition.__name__}")
    if _find_definition(name, packages) is not definition:
        raise TypeError(f"a snapshot cannot refer to {name}, which is not a module attribute")
    return name


def _bind_method(instance: Any, name: str) -> MethodType:
    function = getattr(type(instance), name)
    if not (isinstance(function, FunctionType) and _is_allowed_module(function.__module__)):
        raise TypeError(f"a snapshot cannot refer to {type(instance).__name__}.{name}")
    return MethodType(function, instance)


class _SnapshotWriter:
    def __init__(self, shared_objects: Sequence[Any]) -> None:
        self._shared_indices = {id(item): index for index, item in enumerate(shared_objects)}
        self.arrays = ArrayWriter()
        # Holding each item keeps its id from being reused.
        self._visited: dict[int, tuple[int, Any]] = {}

    def _encode_items(self, items: Iterable[Any]) -> list[Any]:
        return [self.encode_value(item) for item in items]

    def encode_value(self, item: Any) -> Any:
        cls = type(item)
        if item is None or cls in (bool, int, str) or (cls is float and math.isfinite(item)):
            return item
        if id(item) in self._shared_indices:
            return {"type": "given", "index": self._shared_indices[id(item)]}
        if id(item) in self._visited:
            return {"type": "reference", "target": self._visited[id(item)][0]}
        if node := self._encode_immutable(item):
            return node
        node_id, _ = self._visited[id(item)] = len(self._visited), item
        return self._encode_mutable(item) | {"id": node_id}

    def _encode_immutable(self, item: Any) -> dict[str, Any] | None:
        match item:
            case np.generic():
                dtype = check_dtype(item.dtype).str
                return {"type": "scalar", "dtype": dtype, "hex": np.array(item).tobytes().hex()}
            case float():
                return {"type": "float", "value": str(item)}
            case np.dtype():
                return {"type": "dtype", "dtype": check_dtype(item).str}
            case type() if issubclass(item, np.generic):
                return {"type": "scalar_type", "dtype": check_dtype(item).str}
            case tuple():
                name = None if type(item) is tuple else _get_name(type(item), _RECORD_PACKAGES)
                return {"type": "tuple", "class": name, "items": self._encode_items(item)}
            case slice() | range():
                bounds = self._encode_items((item.start, item.stop, item.step))
                return {"type": type(item).__name__, "items": bounds}
            case partial():
                parts = self._encode_items((item.func, item.args, item.keywords))
                return {"type": "partial", "items": parts}
            case MethodType():
                instance = self.encode_value(item.__self__)
                return {"type": "method", "instance": instance, "name": item.__name__}
            case ThreadPool():
                return {"type": "single_thread_pool"}
        if callable(item) and hasattr(item, "__name__"):
            return {"type": "definition", "name": _get_name(item)}
        return None

    def _encode_mutable(self, item: Any) -> dict[str, Any]:
        cls = type(item)
        if isinstance(item, np.ndarray):
            return {"type": "array", **self.arrays.add_array(item)}
        if cls in (list, set):
            return {"type": cls.__name__, "items": self._encode_items(item)}
        if cls is deque:
            return {"type": "deque", "items": self._encode_items(item), "maxlen": item.maxlen}
        if cls is dict:
            return {"type": "dict", "items": [self._encode_items(pair) for pair in item.items()]}
        name, state = _get_name(cls), item.__getstate__() or {}
        attributes = {key: self.encode_value(value) for key, value in state.items()}
        return {"type": "instance", "class": name, "attributes": attributes}


def write_snapshot(
    archive: zipfile.ZipFile, state: Any, shared_objects: Sequence[Any] = ()
) -> None:
    """Store `shared_objects`, such as the data, by index only: the reader must pass them too."""
    writer = _SnapshotWriter(shared_objects)
    archive.writestr(_GRAPH_MEMBER, json.dumps(writer.encode_value(state)))
    writer.arrays.write_buffers(archive)


class _SnapshotReader:
    def __init__(self, archive: zipfile.ZipFile, shared_objects: Sequence[Any]) -> None:
        self.shared_objects = shared_objects
        self._arrays = ArrayReader(archive, self._find_shared_object(DiskStorage))
        self._visited: dict[int, Any] = {}

    def _find_shared_object(self, cls: type) -> Any:
        return next((item for item in self.shared_objects if isinstance(item, cls)), None)

    def decode_value(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        return self._decode_mutable(node) if "id" in node else self._decode_immutable(node)

    def _decode_immutable(self, node: dict[str, Any]) -> Any:
        items = [self.decode_value(item) for item in node.get("items", ())]
        match node["type"]:
            case "given":
                return self.shared_objects[node["index"]]
            case "reference":
                return self._visited[node["target"]]
            case "scalar":
                return np.frombuffer(bytes.fromhex(node["hex"]), check_dtype(node["dtype"]))[0]
            case "float":
                return float(node["value"])
            case "dtype":
                return check_dtype(node["dtype"])
            case "scalar_type":
                return check_dtype(node["dtype"]).type
            case "tuple":
                cls = _find_definition(node["class"], _RECORD_PACKAGES) if node["class"] else tuple
                return tuple.__new__(cls, items)
            case "slice":
                return slice(*items)
            case "range":
                return range(*items)
            case "partial":
                function, arguments, keywords = items
                return partial(function, *arguments, **keywords)
            case "method":
                return _bind_method(self.decode_value(node["instance"]), node["name"])
            case "single_thread_pool":
                return self._find_shared_object(ThreadPool).create_serial_pool()
            case "definition":
                return _find_definition(node["name"])
        raise TypeError(f"a snapshot has no type {node['type']!r}")

    def _decode_mutable(self, node: dict[str, Any]) -> Any:
        """Register each container before its items, which may refer to it."""
        items = map(self.decode_value, node.get("items", ()))
        register: Callable[[Any], Any] = partial(self._visited.setdefault, node["id"])
        match node["type"]:
            case "array":
                register(self._arrays.read_array(node))
            case "list":
                register([]).extend(items)
            case "set":
                register(set()).update(items)
            case "deque":
                register(deque(maxlen=node["maxlen"])).extend(items)
            case "dict":
                register({}).update(map(self.decode_value, pair) for pair in node["items"])
            case "instance":
                instance = register(object.__new__(_find_definition(node["class"])))
                state = {key: self.decode_value(value) for key, value in node["attributes"].items()}
                getattr(instance, "__setstate__", vars(instance).update)(state)
            case _:
                raise TypeError(f"a snapshot has no type {node['type']!r}")
        return self._visited[node["id"]]


def read_snapshot(archive: zipfile.ZipFile, shared_objects: Sequence[Any] = ()) -> Any:
    return _SnapshotReader(archive, shared_objects).decode_value(
        json.loads(archive.read(_GRAPH_MEMBER))
    )
