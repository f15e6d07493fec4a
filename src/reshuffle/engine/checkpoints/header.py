"""`checkpoint.json`. Its keys and status codes are literals, since later releases read them."""

import math
from typing import Any, NamedTuple

from reshuffle.engine import driver
from reshuffle.engine.archive import ArchiveFormat
from reshuffle.engine.result import Epoch

CHECKPOINT_FORMAT = ArchiveFormat(
    name="reshuffle-checkpoint",
    version=2,
    header_member="checkpoint.json",
    display_name="checkpoint",
    damage_message="{path} is damaged ({error}): delete it to start again.",
    reraised_errors=(MemoryError,),
)

_MESSAGES = {
    "converged": driver.CONVERGED,
    "completed": driver.COMPLETED,
    "epoch_limit": driver.EPOCH_LIMIT_REACHED,
    "unbounded": driver.UNBOUNDED,
    "stalled": driver.STALLED,
}
_STATUSES = {message: status for status, message in _MESSAGES.items()}

_FORMAT_1_STATUSES = {
    "converged": "converged",
    "ran the epochs asked for": "completed",
    "ran out of epochs": "epoch_limit",
    "found that no minimiser exists": "unbounded",
    "reached the limit of floating-point precision": "stalled",
}
_FORMAT_1_LOSSES = {"Softmax": "logistic", "SquaredHinge": "squared_hinge"}


class Limits(NamedTuple):
    """A fit's termination settings. Unlike its other settings, these may change when it resumes."""

    epochs: float
    """Fractional if the fit has a number of steps."""
    tol: float
    early_stopping: bool


class Outcome(NamedTuple):
    """The fields of a finished fit's `Result`, without the point and the history."""

    objective: float
    gap: float | None
    converged: bool
    message: str


class Header(NamedTuple):
    release: list[str]
    """The versions that can read the snapshot; empty if the file has no readable snapshot."""
    settings: dict[str, Any]
    resources: dict[str, Any]
    """`threads` and `memory`."""
    limits: Limits
    history: list[Epoch]
    outcome: Outcome | None

    @property
    def completed_epochs(self) -> float:
        return min(len(self.history), self.limits.epochs)


def _encode_float(value: float | None) -> float | str | None:
    """Return NaN and infinities as strings, since JSON has no such numbers."""
    return value if value is None or math.isfinite(value) else str(float(value))


def _decode_gap(value: float | str | None) -> float | None:
    return None if value is None else float(value)


def encode_header(header: Header) -> dict[str, Any]:
    limits, history, outcome = header.limits, header.history, header.outcome
    result = outcome and {
        "objective": _encode_float(outcome.objective),
        "gap": _encode_float(outcome.gap),
        "converged": outcome.converged,
        "status": _STATUSES[outcome.message],
    }
    return {
        "release": header.release,
        "settings": header.settings,
        "resources": header.resources,
        "limits": {
            "epochs": limits.epochs,
            "tol": limits.tol,
            "early_stopping": limits.early_stopping,
        },
        "history": {
            "method": [row.method for row in history],
            "objective": [_encode_float(row.objective) for row in history],
            "gap": [_encode_float(row.gap) for row in history],
            "exact": [row.exact for row in history],
        },
        "result": result,
    }


def _upgrade_format_1(document: dict[str, Any]) -> dict[str, Any]:
    settings, result = document["settings"], document["result"]
    limits = {key: settings.pop(key) for key in ("epochs", "tol")}
    limits["early_stopping"] = settings.pop("stopping early")
    if "loss" in settings:
        class_name, *fields = settings["loss"]
        settings["loss"] = _FORMAT_1_LOSSES.get(class_name, class_name.lower())
        settings["delta"] = fields[1] if class_name == "Huber" else None
    has_epochs_left = limits["early_stopping"] and len(document["history"]) < limits["epochs"]
    if result and result["gap"] is None and has_epochs_left and "rank" not in settings:
        result = None  # it has no certificate, so the current convergence test must run
    history = {
        key: [row[index] for row in document["history"]]
        for index, key in enumerate(("method", "objective", "gap", "exact"), 1)
    }
    return {
        "release": [],  # its state is a pickle, which is never read
        "settings": settings,
        "resources": document["plan"],
        "limits": limits,
        "history": history,
        "result": result and result | {"status": _FORMAT_1_STATUSES[result["message"]]},
    }


def decode_header(document: dict[str, Any]) -> Header:
    if document["version"] == 1:
        document = _upgrade_format_1(document)
    limits, result = document["limits"], document["result"]
    columns = [document["history"][key] for key in ("method", "objective", "gap", "exact")]
    history = [
        Epoch(epoch, method, float(objective), _decode_gap(gap), exact)
        for epoch, (method, objective, gap, exact) in enumerate(zip(*columns, strict=True), 1)
    ]
    outcome = result and Outcome(
        float(result["objective"]),
        _decode_gap(result["gap"]),
        result["converged"],
        _MESSAGES[result["status"]],
    )
    return Header(
        document["release"],
        document["settings"],
        document["resources"],
        Limits(float(limits["epochs"]), float(limits["tol"]), limits["early_stopping"]),
        history,
        outcome,
    )
