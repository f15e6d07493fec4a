"""Convert an estimator's parameters to and from JSON values, with no pickle."""

from typing import Any, NamedTuple

import numpy as np

_MAX_FOLD_VALUES = 10_000  # fold labels and index pairs grow with the rows; a model must not
_SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold", "PredefinedSplit"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
)


class UnsavedParameter(NamedTuple):
    """Stands for a value that a model file cannot store. The model predicts, but cannot refit."""

    type_name: str


def check_is_saved(name: str, value: Any) -> None:
    if isinstance(value, UnsavedParameter):
        raise ValueError(
            f"The model file could not store {name}, a {value.type_name}: set it with "
            f"set_params({name}=...) before fitting."
        )


def _encode_splitter(splitter: Any) -> dict[str, Any]:
    import inspect

    cls = type(splitter)
    if cls.__name__ not in _SPLITTERS or not cls.__module__.startswith("sklearn."):
        raise TypeError
    values = vars(splitter) | getattr(splitter, "cvargs", {})  # the repeated splitters' n_splits
    arguments = {name: _encode_value(values[name]) for name in inspect.signature(cls).parameters}
    return {"splitter": cls.__name__, "arguments": arguments}


def _encode_value(value: Any) -> Any:
    """Raise TypeError if `value` has no JSON form."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "keys") and hasattr(value, "items"):
        pairs = [[_encode_value(key), _encode_value(item)] for key, item in value.items()]
        # JSON would convert other keys to strings.
        return dict(pairs) if all(isinstance(key, str) for key, _ in pairs) else {"pairs": pairs}
    if isinstance(value, list | tuple | range):
        return list(map(_encode_value, value))
    if hasattr(value, "__array__") and not hasattr(value, "__dask_graph__"):
        array = np.asarray(value)
        return array.tolist() if array.dtype.kind in "biufU" else _encode_value(array.tolist())
    return _encode_splitter(value)


def _count_values(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_count_values, value)) if isinstance(value, list) else 1


def _encode_parameter(name: str, value: Any) -> Any:
    if isinstance(value, UnsavedParameter):
        return {"unsaved": value.type_name}
    unsaved = {"unsaved": type(value).__name__}
    if name == "class_weight" and isinstance(value, dict):
        value = list(value.items())
    elif name in ("cv", "groups") and hasattr(value, "iloc"):
        value = value.to_numpy()  # these are labels by position, not a mapping
    try:
        encoded = _encode_value(value)
    except TypeError:
        return unsaved
    return unsaved if name == "cv" and _count_values(encoded) > _MAX_FOLD_VALUES else encoded


def encode_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` as JSON values. Arrays become lists; encoded values are unchanged."""
    return {name: _encode_parameter(name, value) for name, value in parameters.items()}


def _decode_value(value: Any) -> Any:
    """The tags cannot be confused with a mapping by column, whose values are numbers."""
    match value:
        case {"pairs": list(pairs)}:
            return {tuple(key) if isinstance(key, list) else key: item for key, item in pairs}
        case {"unsaved": str(type_name)}:
            return UnsavedParameter(type_name)
        case {"splitter": str(name), "arguments": dict(arguments)}:
            from sklearn import model_selection

            if name not in _SPLITTERS:
                return UnsavedParameter(name)
            try:
                return getattr(model_selection, name)(**arguments)
            except TypeError, ValueError:  # another release of scikit-learn
                return UnsavedParameter(name)
    return value


def decode_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Invert `encode_parameters`. Values that are not encoded are unchanged."""
    decoded = {name: _decode_value(value) for name, value in parameters.items()}
    if isinstance(decoded.get("class_weight"), list):
        decoded["class_weight"] = dict(decoded["class_weight"])
    if isinstance(decoded.get("bounds"), list):
        decoded["bounds"] = tuple(map(_decode_value, decoded["bounds"]))
    return decoded
