"""The result of an evaluation, and its forms as text and JSON."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reshuffle.evaluation.ranking import Calibration, RocCurve
from reshuffle.evaluation.residuals import Residuals

type Metrics = dict[str, float]

_TITLES = {"roc_auc": "ROC AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}


class ClassMetrics(NamedTuple):
    """One class against the others. An undefined metric is NaN."""

    weight: float
    precision: float
    recall: float
    roc_auc: float
    average_precision: float


@dataclass(eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A mapping from each metric's name to the model's value. It prints as a table.

    Attributes
    ----------
    metrics, baseline : dict
        The metrics of the model, and of the constant that has the least loss on the same rows. For
        a ranking, the baseline recommends the most popular items.
    row_count : int
        The number of rows that have a target.
    classes : dict
        Each class's total `weight`, `precision`, `recall`, `roc_auc` and `average_precision`.
    calibration : Calibration or None
        For probabilities: the `predicted` and `observed` frequencies and `weights` of ten bins.
    roc_auc_error_bound : float
        A bound on the error of "roc_auc" beyond rounding. It is 0 up to millions of rows.
    notes : list of str
        What was skipped or is undefined.
    """

    metrics: Metrics
    baseline: Metrics
    row_count: int = 0
    classes: dict[Any, ClassMetrics] = field(default_factory=dict)
    calibration: Calibration | None = None
    roc_auc_error_bound: float = 0.0
    notes: list[str] = field(default_factory=list)
    roc_curves: dict[Any, RocCurve] = field(default_factory=dict)
    """Only for a page: the curves of the most frequent classes."""
    residuals: list[Residuals] = field(default_factory=list)
    """Only for a page: those of each target."""
    baseline_name: str = "constant model"

    def __getitem__(self, name: str) -> float:
        if name not in self.metrics:
            raise KeyError(f"{name!r} is not among this loss's metrics: {', '.join(self.metrics)}")
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:18}{value:>12}{baseline:>16}"
            for name, value, baseline in self.tabulate_metrics()
        )

    def tabulate_metrics(self) -> list[list[str]]:
        """Return a header and a row for each metric, as text."""
        rows = [
            [name, format_number(value), format_number(self.baseline[name])]
            for name, value in self.metrics.items()
        ]
        return [["metric", "model", self.baseline_name], *rows]

    def tabulate_classes(self) -> list[list[str]]:
        """Return a header and a row for each class, as text."""
        rows = [
            [str(label), f"{weight:,.10g}", *map(format_number, metrics)]
            for label, (weight, *metrics) in self.classes.items()
        ]
        return [["class", *map(get_metric_title, ClassMetrics._fields)], *rows]

    def convert_to_json(self) -> dict[str, Any]:
        """Return the metrics at the top level, and None for each value that is not finite."""
        fields: dict[str, Any] = _replace_nonfinite(self.metrics)
        fields |= {"baseline": _replace_nonfinite(self.baseline), "rows": self.row_count}
        if self.classes:
            fields["roc_auc_error_bound"] = self.roc_auc_error_bound
            fields["classes"] = [
                {"class": label} | _replace_nonfinite(metrics._asdict())
                for label, metrics in self.classes.items()
            ]
        if self.calibration:
            bins = self.calibration._asdict()
            fields["calibration"] = {name: values.tolist() for name, values in bins.items()}
        return fields | {"notes": self.notes}


def _replace_nonfinite(metrics: Metrics) -> dict[str, Any]:
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def format_number(value: float) -> str:
    """Return four significant digits, or every digit before the point."""
    if math.isnan(value):
        return "undefined"
    return f"{value + 0.0:,.0f}" if not value or 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"


def get_metric_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))
