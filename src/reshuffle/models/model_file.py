"""The model file: a JSON header and NumPy arrays in a ZIP archive, with no pickle."""

import os
import zipfile
from functools import partial
from typing import Any

import numpy as np

from reshuffle.completion.factors import Factors, Weighting
from reshuffle.engine.archive import ArchiveFormat, read_array, write_array
from reshuffle.engine.result import Epoch, Result
from reshuffle.models.model import Model
from reshuffle.models.parameters import encode_parameters
from reshuffle.models.recommender import ESTIMATOR, Recommender
from reshuffle.models.schema_file import decode_schema, encode_schema
from reshuffle.models.validation_curve import ValidationCurve
from reshuffle.runtime.arrays import Array, Floats

MODEL_FORMAT = ArchiveFormat(
    name="reshuffle-model",
    version=3,
    header_member="model.json",
    display_name="model",
    damage_message="{path} is not a reshuffle model, or is damaged: {error}",
)

# Keys are part of the format. They are listed in the order of their records' fields.
_FACTOR_KEYS = (
    *("mean", "scale", "lowest", "highest", "user_biases", "item_biases"),
    *("user_factors", "item_factors", "rated_starts", "rated_items"),
)
_ID_KEYS = "users", "items"


def write_model(model: Model | Recommender, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path` atomically. Equal models give equal bytes."""
    try:
        model.check_arrays()
    except ValueError as error:
        raise ValueError(f"The model was not written to {os.fspath(path)}: {error}.") from None
    header, arrays = (
        _encode_linear_model(model) if isinstance(model, Model) else _encode_recommender(model)
    )
    with MODEL_FORMAT.create_archive(path, header) as archive:
        for name, array in arrays.items():
            write_array(archive, name, array)


def read_model(path: str | os.PathLike[str]) -> Model | Recommender:
    """Raise ValueError if the file at `path` is damaged or has a later format."""
    with MODEL_FORMAT.open_archive(path) as (header, archive):
        decode = _decode_recommender if header["estimator"] == ESTIMATOR else _decode_linear_model
        model = decode(header, archive)
        model.check_arrays()
        return model


def _encode_linear_model(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    header: dict[str, Any] = {
        "estimator": model.estimator,
        "parameters": encode_parameters(model.parameters),
        "classes": None if model.classes is None else _encode_classes(model.classes),
        "column_names": model.column_names,
        "first_index": model.first_index,
        "requires_offset": model.requires_offset,
        "results": [_encode_result(result) for result in model.results],
    }
    arrays: dict[str, Array] = {
        "coef": np.require(model.coef, np.float64, "F"),
        "intercept": np.require(model.intercept, np.float64, "F"),
    }
    if model.schema:
        header["schema"], schema_arrays = encode_schema(model.schema)
        arrays |= schema_arrays
    for index, curve in enumerate(model.validations):
        header.setdefault("validations", []).append(
            {"rule": curve.rule, "minimum_index": curve.minimum_index}
        )
        arrays[f"cv_alphas_{index}"], arrays[f"cv_losses_{index}"] = curve.alphas, curve.losses
    for name, value in model.attributes.items():
        header.setdefault("attributes", []).append(name)
        arrays[f"attribute_{name}"] = np.asarray(value)
    return header, arrays


def _decode_validation(
    index: int, fields: dict[str, Any], archive: zipfile.ZipFile
) -> ValidationCurve:
    alphas, losses = (read_array(archive, f"cv_{name}_{index}") for name in ("alphas", "losses"))
    if losses.ndim != 2 or alphas.shape != losses.shape[:1] or not losses.size:
        raise ValueError("its cross-validation's penalties do not match the losses")
    return ValidationCurve(alphas, losses, fields["rule"], minimum_index=fields["minimum_index"])


def _decode_linear_model(header: dict[str, Any], archive: zipfile.ZipFile) -> Model:
    coef, intercept = read_array(archive, "coef"), read_array(archive, "intercept")
    if coef.ndim != 2 or intercept.shape != coef.shape[:1] or coef.dtype.kind != "f":
        raise ValueError(
            f"its arrays do not match: coef has shape {coef.shape} and dtype {coef.dtype}, and "
            f"intercept has shape {intercept.shape}"
        )
    classes = header["classes"]
    # One fit gives every class's coefficients, while each column of a target has a fit of its own.
    parameter_matrix = np.column_stack([coef, intercept])
    points = [parameter_matrix.T.ravel()] if classes else parameter_matrix
    return Model(
        header["estimator"],
        header["parameters"],
        coef,
        intercept,
        [_decode_result(x, fields) for x, fields in zip(points, header["results"], strict=True)],
        classes and np.array(classes["values"], classes["dtype"]),
        header["column_names"],
        header["first_index"],
        decode_schema(header["schema"], partial(read_array, archive), coef.shape[1])
        if "schema" in header
        else None,
        header.get("requires_offset", False),
        [_decode_validation(*item, archive) for item in enumerate(header.get("validations", ()))],
        {name: read_array(archive, f"attribute_{name}") for name in header.get("attributes", ())},
    )


def _encode_classes(classes: Array) -> dict[str, Any]:
    values = classes.astype(str) if classes.dtype.kind in "SMm" else classes
    return {"values": values.tolist(), "dtype": classes.dtype.str}


def _encode_recommender(model: Recommender) -> tuple[dict[str, Any], dict[str, Array]]:
    header: dict[str, Any] = {
        "estimator": ESTIMATOR,
        "parameters": model.parameters,
        "column_names": model.columns,
        "results": [_encode_result(model.result)],
    }
    *fields, weighting = model.factors
    if weighting:
        header["weighting"] = model.factors.weighting
    arrays = {}
    values: list[Any] = [*fields, *model.ids]
    for key, value in zip((*_FACTOR_KEYS, *_ID_KEYS), values, strict=True):
        if np.ndim(value) and value.dtype != object:
            arrays[key] = value
        else:
            header[key] = value
    return header, arrays


def _decode_recommender(header: dict[str, Any], archive: zipfile.ZipFile) -> Recommender:
    fields = [header[key] if key in header else read_array(archive, key) for key in _FACTOR_KEYS]
    weighting = Weighting(*header["weighting"]) if "weighting" in header else None
    factors = Factors._make([*fields, weighting])
    ids = [
        np.array(header[key], object) if key in header else read_array(archive, key)
        for key in _ID_KEYS
    ]
    result = _decode_result(np.empty(0), *header["results"])
    return Recommender(header["parameters"], factors, ids, header["column_names"], result)


def _encode_result(result: Result) -> dict[str, Any]:
    return {
        "objective": result.objective,
        "gap": result.gap,
        "converged": result.converged,
        "message": result.message,
        "history": result.history,
        "dimension": len(result.x),
        "dispersion": result.dispersion,
    }


def _decode_result(x: Floats, fields: dict[str, Any]) -> Result:
    history = [Epoch(*row) for row in fields["history"]]
    outcome = fields["objective"], fields["gap"], fields["converged"], fields["message"]
    return Result(x[: fields["dimension"]], *outcome, history, dispersion=fields.get("dispersion"))
