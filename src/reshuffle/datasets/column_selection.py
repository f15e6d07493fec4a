"""Decide which of a table's columns are features, and check that every file has the same ones."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.features.column_types import CellStatistics, ColumnPlan
from reshuffle.features.requests import (
    STRING_KINDS,
    FeatureRequest,
    resolve_request,
    split_interaction,
)
from reshuffle.features.transforms.date import DATE_ORDERS
from reshuffle.io import typed_table
from reshuffle.io.cells import CellRequest
from reshuffle.io.column_names import (
    check_columns_present,
    check_unique_columns,
    convert_to_list,
    format_names,
    normalize_name,
    split_names,
)
from reshuffle.io.table_file import Table
from reshuffle.runtime.validation import check_choice

if TYPE_CHECKING:
    from reshuffle.datasets.formats import ReadOptions

_FEATURE_SYNTAX = re.compile(r"[=\[:]| \((?!missing)")  # as in city=Oslo, note[late] or day (trend)


class ColumnSelection:
    """The column names that `read_options` selects, and the types that the files declare.

    Cells are requested in the order features, target, weight, offset, cv_groups.
    """

    def __init__(
        self,
        read_options: ReadOptions,
        is_classification: bool,
        references: Sequence[tuple[str, str]],
    ) -> None:
        self.references = references
        self.read_options, self.is_classification = read_options, is_classification
        self.target = normalize_name(read_options.target)
        self.is_exposure = read_options.exposure is not None
        offset_role = "exposure" if self.is_exposure else "offset"
        offset = getattr(read_options, offset_role)
        self.weight, self.offset = (
            None if name is None else normalize_name(name) for name in (read_options.weight, offset)
        )
        self.roles = [name for name in (self.target, self.weight, self.offset) if name is not None]
        if "" in self.roles or len(set(self.roles)) < len(self.roles):
            raise ValueError(
                f"target={read_options.target!r}, weight={read_options.weight!r} and "
                f"{offset_role}={offset!r} must be different, named columns."
            )
        self.number_roles = self.roles[is_classification:]
        self.cv_groups = (
            None if read_options.cv_groups is None else normalize_name(read_options.cv_groups)
        )
        if self.cv_groups is not None:
            if self.cv_groups in ("", *self.roles):
                raise ValueError(
                    f"cv_groups={read_options.cv_groups!r} must name a column other than the "
                    "target, the weight and the offset."
                )
            self.roles.append(self.cv_groups)
        check_choice("date_order", read_options.date_order, (None, *DATE_ORDERS))
        self.request, self.first_source_name = FeatureRequest({}, ()), ""
        self.features: list[str] = []
        self.dropped: list[str] = []
        self.categorical: list[str] = []
        """The columns that are read as strings, whatever they hold."""
        self.numeric: list[str] = []
        self.verbatim, self.declared_categorical = set[str](), set[str]()
        self.is_duration: dict[str, bool] = {}

    @property
    def expected_names(self) -> set[str]:
        """The names that identify a file's header."""
        return {*self.roles, *self.features, *self.dropped}

    def select_features(self, table: Table) -> None:
        """Resolve the options against the columns of `table`, the first file."""
        options, self.first_source_name = self.read_options, table.source_name
        self.dropped, self.numeric = (
            split_names(names, table.names) for names in (options.drop, options.numeric)
        )
        requested = self.request = self._resolve_request(table)
        self.dropped += requested.find_columns("drop")
        self.categorical = requested.find_columns(*STRING_KINDS)
        self.numeric += requested.find_columns("numeric", "spline")
        option_names = [*self.roles, *self.dropped, *self.categorical, *self.numeric]
        check_columns_present(table.source_name, table.names, option_names)
        used_names = {*self.roles, *self.categorical, *self.numeric}
        if conflicts := [name for name in self.dropped if name in used_names]:
            raise ValueError(f"{format_names(conflicts)} cannot be both dropped and used.")
        numeric_names = [*self.number_roles, *self.numeric]
        if conflicts := [name for name in numeric_names if name in self.categorical]:
            raise ValueError(
                f"{format_names(conflicts)} must hold numbers, so it cannot be categorical, "
                "text or a date."
            )
        excluded_names = {"", *self.roles, *self.dropped, *(table.index_names - used_names)}
        self.features = [name for name in table.names if name not in excluded_names]
        if not self.features:
            raise ValueError(
                f"{table.source_name} has no column left to predict {self.target!r} from."
            )
        derived_names = requested.find_columns(*STRING_KINDS[1:], "spline")
        derived_names += [name for pair in requested.interactions for name in pair]
        if excluded := [name for name in derived_names if name not in self.features]:
            raise ValueError(
                f"{format_names(excluded)} is not a feature, so nothing can be derived from it."
            )
        for parameter, key in self.references:
            self._check_reference(table, parameter, key)

    def _resolve_request(self, table: Table) -> FeatureRequest:
        options, names = self.read_options, table.names
        flags = {
            "categorical": options.categorical,
            "text": options.text,
            "date": options.date,
            "spline": options.spline,
        }
        pairs = [
            *options.features,
            *(
                (name, kind)
                for kind, entries in flags.items()
                for name in split_names(entries, names)
            ),
            *(
                (split_interaction(entry, names), "interaction")
                for entry in convert_to_list(options.interaction)
            ),
        ]
        return resolve_request(table.source_name, names, pairs)._replace(
            date_order=options.date_order
        )

    def _check_reference(self, table: Table, parameter: str, key: str) -> None:
        """Check the names in `key`. Those of features are known only once all rows are read."""
        names = split_names(key, table.names)
        if _FEATURE_SYNTAX.search(key) and not set(table.names).issuperset(names):
            return
        names = [name if name in table.names else name.removesuffix(" (missing)") for name in names]
        try:
            check_columns_present(table.source_name, table.names, names)
        except ValueError as error:
            raise ValueError(f"{parameter} names an unknown column: {error}") from None
        if excluded := [name for name in names if name not in self.features]:
            raise ValueError(f"{parameter} names {format_names(excluded)}, which is not a feature.")

    def create_statistics(self) -> CellStatistics:
        """Return empty statistics for the features and the target."""
        is_categorical, is_numeric = (
            np.array([name in names for name in (*self.features, self.target)])
            for names in (set(self.categorical), set(self.numeric))
        )
        return CellStatistics(is_categorical, is_numeric, self.is_classification)

    def _check_columns(self, table: Table, names: list[str]) -> None:
        check_unique_columns(table.source_name, table.names, set(names))
        check_columns_present(table.source_name, table.names, names)
        known_names = {"", *names, *self.dropped, *table.index_names}
        if extra_names := sorted(set(table.names) - known_names):
            raise ValueError(
                f"{table.source_name} has {format_names(extra_names)}, which "
                f"{self.first_source_name} lacks. The files need the same columns."
            )
        for name in names:
            is_duration = table.declared_types.get(name) == typed_table.DURATION
            if self.is_duration.setdefault(name, is_duration) != is_duration:
                raise ValueError(f"Column {name!r} holds durations in only some of the files.")

    def create_request(self, table: Table, plan: ColumnPlan | None) -> CellRequest:
        """Check the columns of `table`, record its declared types, and return what to read."""
        names, types = [*self.features, *self.roles], table.declared_types
        self._check_columns(table, names)
        eligible = {*self.features, *self.roles[: self.is_classification]}.difference(self.numeric)
        categorical = {
            name for name in eligible if types.get(name) in typed_table.CATEGORICAL_TYPES
        }
        verbatim = categorical | {name for name in eligible if types.get(name) == typed_table.TEXT}
        self.declared_categorical |= categorical
        text_columns = set(self.categorical) - {self.target} | verbatim
        numeric_label_types = typed_table.INTEGER, typed_table.CATEGORICAL_VALUES
        if self.target in eligible and types.get(self.target) in numeric_label_types:
            # Numeric labels stay numbers. Their text shows whether float64 would merge any.
            verbatim.discard(self.target)
            text_columns.add(self.target)
        self.verbatim |= verbatim
        if self.cv_groups:
            text_columns.add(self.cv_groups)
        if plan:
            text_columns |= {names[j] for j in plan.categorical_indices}
            text_columns |= {self.target} if plan.has_text_target else set()
        return CellRequest(names, text_columns, verbatim)
