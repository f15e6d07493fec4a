"""The summary of a fit, and its forms as text, a data frame and JSON."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from reshuffle.io.column_names import format_names
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.terminal import escape_controls

_MAX_PRINTED_LEVELS = 50
_MAX_LISTED_NAMES = 5


class WaldTest(NamedTuple):
    """The test that all coefficients of one source column are 0."""

    statistic: float
    """b' V^-1 b, which is chi-squared in large samples."""
    degrees_of_freedom: int
    p_value: float
    reason: str | None = None
    """Why `statistic` and `p_value` are NaN, if they are."""


@dataclass(eq=False, repr=False)
class FitSummary:
    """The coefficients of a linear model with their standard errors. It prints as a table.

    Attributes
    ----------
    names : list of str
        The intercept, if one was fitted, and each column other than a reference level.
    coefficients, standard_errors, statistics, p_values : ndarray of shape (names,)
        `statistics` are the ratios of the first two. The last three are NaN for each of `reasons`.
    intervals : ndarray of shape (names, 2)
        The lower and upper limits, at the level `confidence`.
    reasons : dict
        For each name that has no valid standard error, why.
    reference_levels : list of str
        The levels whose coefficients are fixed at 0.
    wald_tests : dict
        For each categorical column or other source of several coefficients, a named tuple
        (statistic, degrees_of_freedom, p_value, reason).
    degrees_of_freedom : float
        Those of the t distribution of `statistics`; infinite for the normal distribution.
    dispersion : float
        The factor on the variance function: 1 if the family fixes it, and else Pearson's estimate.
    deviance, log_likelihood, aic : float
    row_count, parameter_count : int
        The rows of positive weight, and the estimated coefficients.
    cluster_count : int or None
    notes : list of str
    """

    loss: str
    covariance: str
    confidence: float
    names: list[str]
    coefficients: Floats
    standard_errors: Floats
    reasons: dict[str, str]
    reference_levels: list[str]
    level_ranges: dict[str, range]
    """For each source of several coefficients, their indices in `names`."""
    row_count: int
    parameter_count: int
    wald_tests: dict[str, WaldTest] = field(default_factory=dict)
    degrees_of_freedom: float = math.inf
    dispersion: float = math.nan
    deviance: float = math.nan
    log_likelihood: float = math.nan
    aic: float = math.nan
    cluster_count: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def statistics(self) -> Floats:
        return self.coefficients / self.standard_errors

    @property
    def p_values(self) -> Floats:
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.statistics))

    @property
    def intervals(self) -> Floats:
        quantile = special.stdtrit(self.degrees_of_freedom, (1 + self.confidence) / 2)
        margins = np.outer(self.standard_errors, [-quantile, quantile])
        return self.coefficients[:, np.newaxis] + margins

    def _get_columns(self) -> dict[str, Floats]:
        lower, upper = self.intervals.T
        return {
            "coefficient": self.coefficients,
            "standard_error": self.standard_errors,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "lower": lower,
            "upper": upper,
        }

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each of `names`."""
        import pandas as pd

        reasons = pd.array(list(map(self.reasons.get, self.names)), "str")
        return pd.DataFrame(
            self._get_columns() | {"reason": reasons}, pd.Index(self.names, name="name")
        )

    def convert_to_json(self) -> dict[str, Any]:
        """Return JSON values, with None for each number that is not finite."""
        scalar_names = (
            *("loss", "covariance", "confidence", "row_count", "parameter_count", "cluster_count"),
            *("degrees_of_freedom", "dispersion", "deviance", "log_likelihood", "aic"),
        )
        columns = {"name": self.names}
        columns |= {name: values.tolist() for name, values in self._get_columns().items()}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return _replace_nonfinite({name: getattr(self, name) for name in scalar_names}) | {
            "coefficients": [
                _replace_nonfinite(row) | {"reason": self.reasons.get(row["name"])} for row in rows
            ],
            "reference_levels": self.reference_levels,
            "wald_tests": {
                name: _replace_nonfinite(test._asdict()) for name, test in self.wald_tests.items()
            },
            "notes": self.notes,
        }

    def _tabulate_coefficients(self) -> list[list[str]]:
        """Omit the levels of a column that has too many to read."""
        is_printed = np.ones(len(self.names), bool)
        for indices in self._find_omitted_ranges().values():
            is_printed[indices] = False
        columns = np.column_stack(list(self._get_columns().values()))
        statistic, level = "z" if self.degrees_of_freedom == math.inf else "t", self.confidence
        header = ["", "coefficient", "std. error", statistic, "p", f"{100 * level:g}% from", "to"]
        rows = [header] + [
            [
                self.names[index],
                *map(_format_number, columns[index], [6, 4, 3, 3, 4, 4], strict=True),
            ]
            for index in np.flatnonzero(is_printed)
        ]
        return [row[:2] for row in rows] if np.isnan(self.standard_errors).all() else rows

    def _find_omitted_ranges(self) -> dict[str, range]:
        ranges = self.level_ranges.items()
        return {name: indices for name, indices in ranges if len(indices) > _MAX_PRINTED_LEVELS}

    def _list_remarks(self) -> list[str]:
        remarks = [
            f"The {len(indices):,} coefficients of {name!r} are in to_frame() or --json."
            for name, indices in self._find_omitted_ranges().items()
        ]
        if self.reference_levels:
            remarks.append(f"Reference levels: {format_names(self.reference_levels)}.")
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            is_general = len(names) == len(self.reasons) == len(self.names)
            subject = (
                "errors" if is_general else f"error for {format_names(names, _MAX_LISTED_NAMES)}"
            )
            remarks.append(f"No standard {subject}: {reason}")
        tests = self.wald_tests.items()
        remarks += [f"No test of {name!r}: {test.reason}" for name, test in tests if test.reason]
        return remarks + self.notes

    def __repr__(self) -> str:
        title = f"Loss {self.loss}, {self.row_count:,} rows, {self.covariance} covariance"
        if self.cluster_count is not None:
            title += f" ({self.cluster_count:,} clusters)"
        tests = [
            [name, _format_number(statistic, 4), f"{count:,}", _format_number(p_value, 3)]
            for name, (statistic, count, p_value, reason) in self.wald_tests.items()
            if not reason
        ]
        measures = {"Dispersion": self.dispersion, "Deviance": self.deviance, "AIC": self.aic}
        sections = [
            [title],
            _align_columns(self._tabulate_coefficients()),
            _align_columns([["Wald test", "statistic", "df", "p"], *tests]) if tests else [],
            [f"{name:12}{value:.8g}" for name, value in measures.items() if not math.isnan(value)],
            list(map(_escape_line, self._list_remarks())),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _replace_nonfinite(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }


def _format_number(value: float, digit_count: int) -> str:
    return "-" if math.isnan(value) else f"{value + 0.0:.{digit_count}g}"


def _escape_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))


def _align_columns(rows: list[list[str]]) -> list[str]:
    """Align the first column, which holds the user's text, to the left, and others to the right."""
    rows = [[_escape_line(name), *cells] for name, *cells in rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in rows
    ]
