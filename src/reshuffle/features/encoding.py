"""Encode a table's cells as rows of a design matrix."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.features.category_lookup import CategoryLookup
from reshuffle.features.columns import CellColumns, Columns, iterate_frame_columns
from reshuffle.features.missing_values import mark_missing
from reshuffle.features.schema import Schema, format_classes
from reshuffle.features.times import read_local_times
from reshuffle.features.transforms.base import Inputs
from reshuffle.features.transforms.date import Date
from reshuffle.features.transforms.text import Text
from reshuffle.features.words import count_known_words
from reshuffle.io import cell_types
from reshuffle.io.cells import CellRequest, Cells, NumberReader
from reshuffle.io.column_names import check_columns_present, check_unique_columns
from reshuffle.io.decimals import ONE
from reshuffle.io.dialects import TextOptions
from reshuffle.io.strings import StringArray
from reshuffle.io.table_file import Table, open_tables
from reshuffle.io.typed_table import DURATION, FrameTable
from reshuffle.io.vocabulary import Vocabulary
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

BATCH_BYTES = 2**20
_MAX_LISTED_COLUMNS = 5  # in a note


@kernel
def _fill_csr(numbers: Floats, codes: Array, starts: Array, indices: Array, values: Floats) -> None:
    """Fill CSR arrays without branches: a zero entry is written, then overwritten by the next."""
    offset = np.uint64(0)
    for i in range(np.uint64(len(starts) - 1)):
        for j in range(np.uint64(len(numbers))):
            indices[offset], values[offset] = j, numbers[j, i]
            offset += np.uint64(numbers[j, i] != 0)
        for j in range(np.uint64(len(codes))):
            indices[offset], values[offset] = len(numbers) + codes[j, i], 1.0
            offset += np.uint64(codes[j, i] >= 0)
        starts[i + ONE] = offset


def build_matrix(
    numbers: Floats,
    indicators: Array,
    codes: Sequence[Array],
    category_count: int,
    is_sparse: bool = False,
) -> Any:
    """Stack `numbers`, their missing `indicators` and `category_count` one-hot columns.

    A code of -1 sets no column. The result is CSR if there are `codes` or if `is_sparse`.
    """
    if len(indicators):
        numbers = np.vstack([numbers, indicators])
    if not (codes or is_sparse):
        return np.ascontiguousarray(numbers.T)
    row_count = numbers.shape[1]
    capacity = np.count_nonzero(numbers) + row_count * len(codes) + 1
    starts = np.zeros(row_count + 1, np.int32)
    indices, values = np.empty(capacity, np.int32), np.empty(capacity)
    _fill_csr(
        numbers, np.array(codes, np.int32).reshape(len(codes), row_count), starts, indices, values
    )
    csr_arrays = values[: starts[-1]], indices[: starts[-1]], starts
    return sparse.csr_array(csr_arrays, (row_count, len(numbers) + category_count))


class EncodedBatch(NamedTuple):
    X: Any
    """A dense or CSR array, with the features of `Schema.iterate_feature_ranges`."""
    offsets: Floats | None
    labels: Floats
    """NaN where a row has none. A text label becomes its class index, or -1."""
    columns: Columns


class ExtraColumns(NamedTuple):
    """What to read besides the model's columns. All but the first are for files."""

    numeric_names: Sequence[str] = ()
    raw_names: Sequence[str] = ()
    filter_cells: Callable[[Iterable[Cells]], Iterator[Cells]] = iter
    keep_empty_rows: bool = True


def _format_counts(counts: Counter[str]) -> str:
    ranked_counts = (+counts).most_common()
    text = ", ".join(
        f"{count:,} in {name!r}" for name, count in ranked_counts[:_MAX_LISTED_COLUMNS]
    )
    return text + ", ..." * (len(ranked_counts) > _MAX_LISTED_COLUMNS)


def _index_words(text: Text) -> Vocabulary:
    vocabulary = Vocabulary()
    vocabulary.encode_strings(text.words)
    if vocabulary.size != text.words.size:
        raise ValueError(f"The known words of column {text.column!r} are not distinct.")
    return vocabulary


class Encoder:
    """Encodes new tables by a model's schema, and counts unseen categories and imputed values."""

    def __init__(self, schema: Schema, classes: Array | None = None) -> None:
        self.schema, self.normalize_cells = schema, schema.normalizes_cells
        self.categories = CategoryLookup(schema.get_levels(), self.normalize_cells)
        self.classes = None
        if classes is not None and classes.dtype.kind in "bUO":
            self.classes = CategoryLookup(
                [StringArray.from_strings(format_classes(classes))], self.normalize_cells
            )
        self.indicator_names = set(schema.missing_indicators)
        self.indicator_indices = [
            j for j, name in enumerate(schema.numeric) if name in self.indicator_names
        ]
        self.dates = [transform for transform in schema.derived if isinstance(transform, Date)]
        self.vocabularies = {
            t.column: _index_words(t) for t in schema.derived if isinstance(t, Text)
        }
        self._reset_notes()

    def _reset_notes(self) -> None:
        self.unseen_counts, self.imputed_counts = Counter[str](), Counter[str]()
        self.blank_row_count = 0
        self.scoring_error: str | None = None

    def copy_without_notes(self) -> Encoder:
        """Return an encoder that shares the lookup tables, which are costly to build."""
        encoder = copy.copy(self)
        encoder._reset_notes()
        return encoder

    def encode_source(
        self, source: Any, thread_pool: ThreadPool, options: TextOptions, labelled: bool = False
    ) -> Iterator[EncodedBatch]:
        """Yield every row of a data frame, or of the files that `source` names."""
        target_names = [self.schema.target] if labelled and self.schema.target else []
        for table in self.open_tables(source, options, target_names):
            yield from self.encode_table(
                table, thread_pool, options.decimal, labelled, ExtraColumns()
            )

    def open_tables(
        self, source: Any, options: TextOptions, other_names: Iterable[str]
    ) -> Iterator[Table]:
        """Yield the tables of `source`, which should have the model's columns and `other_names`."""
        if options.header is None and not self.schema.has_header:
            options = options._replace(header=False)
        for table in open_tables(source, {*self.schema.required_names, *other_names}, options):
            yield table
            self.blank_row_count += table.blank_row_count

    def describe_unseen(self, counts: Counter[str]) -> str:
        return f"Encoded {counts.total():,} unseen categories as zeros ({_format_counts(counts)})."

    def list_notes(self) -> Iterator[str]:
        """Describe the cells that the model had no coefficient for."""
        if self.unseen_counts.total():
            yield self.describe_unseen(self.unseen_counts)
        if count := self.imputed_counts.total():
            counts = _format_counts(self.imputed_counts)
            yield f"Imputed the training mean for {count:,} missing numbers ({counts})."

    def _check_durations(self, table: Table, names: list[str]) -> None:
        """Raise if a duration type differs from training: a plain number has no time unit."""
        for name in names if self.normalize_cells else ():
            was_duration = name in self.schema.durations
            if (table.declared_types.get(name) == DURATION) != was_duration:
                raise ValueError(
                    f"{table.source_name}, column {name!r} {'lacks' if was_duration else 'has'} a "
                    "duration type, unlike in training: convert it to its training type."
                )

    def encode_table(
        self,
        table: Table,
        thread_pool: ThreadPool,
        decimal: str | None,
        labelled: bool,
        extra: ExtraColumns,
    ) -> Iterator[EncodedBatch]:
        schema = self.schema
        check_columns_present(table.source_name, table.names, names := schema.required_names)
        self._check_durations(table, names)
        text_columns = set(schema.source_names).difference(schema.numeric)
        if labelled := labelled and schema.target in table.names:
            names.append(str(schema.target))
            text_columns.update(names[-1:] if self.classes else [])
        check_unique_columns(table.source_name, table.names, set(names))
        names += extra.numeric_names
        request = CellRequest(
            names,
            text_columns,
            set(schema.verbatim),
            extra.keep_empty_rows,
            self.normalize_cells,
            extra.raw_names,
        )
        for columns in self._iterate_columns(table, request, thread_pool, decimal, extra):
            X = self.encode_columns(columns)
            offsets = (
                columns.read_offsets(schema.offset, schema.is_exposure) if schema.offset else None
            )
            labels = self._read_labels(columns) if labelled else np.full(columns.row_count, np.nan)
            yield EncodedBatch(X, offsets, labels, columns)

    def _iterate_columns(
        self,
        table: Table,
        request: CellRequest,
        thread_pool: ThreadPool,
        decimal: str | None,
        extra: ExtraColumns,
    ) -> Iterator[Columns]:
        if isinstance(table, FrameTable) and self.normalize_cells:
            yield from iterate_frame_columns(table, request, self.schema.missing_words)
            return
        number_reader = NumberReader(table.separator, decimal)
        for cells in extra.filter_cells(table.iterate_cells(request, thread_pool, BATCH_BYTES)):
            mark_missing(cells, self.schema.missing_words)
            yield CellColumns(cells, number_reader, table.time_zones)

    def encode_columns(self, columns: Columns) -> Any:
        """Return the features of a batch: a dense array if all are numbers, and else CSR."""
        numbers = columns.read_numbers(self.schema.numeric)
        return self.encode_values(columns, numbers, self._find_codes(columns))

    def encode_values(self, columns: Columns, numbers: Floats, codes: list[Array]) -> Any:
        """Continue `encode_columns` from the batch's numbers, which it overwrites, and codes."""
        schema = self.schema
        indicators = self._impute_numbers(columns, numbers)
        X = build_matrix(numbers, indicators, codes, schema.categories.size, bool(schema.derived))
        if not schema.derived:
            return X
        local_codes = map(
            np.subtract, codes, self.categories.code_offsets[:-1].tolist(), strict=True
        )
        inputs = Inputs(
            dict(zip(schema.numeric, numbers, strict=True)),
            dict(zip(schema.categorical, local_codes, strict=True)),
            {date.column: read_local_times(columns, date) for date in self.dates},
            {
                name: count_known_words(columns.read_strings(name).get_rows(), vocabulary)
                for name, vocabulary in self.vocabularies.items()
            },
        )
        parts = [
            sparse.csr_array(t.encode_rows(inputs), (columns.row_count, t.feature_count))
            for t in schema.derived
        ]
        X = sparse.hstack([X, *parts], format="csr")
        X.eliminate_zeros()
        return X

    def _impute_numbers(self, columns: Columns, values: Floats) -> Array:
        """Replace NaN in `values` by the training means, and return the missing indicators."""
        schema = self.schema
        is_missing = np.isnan(values)
        for j in np.flatnonzero(is_missing.any(axis=1)).tolist():
            name = schema.numeric[j]
            if not schema.row_count:
                columns.reject_rows(name, is_missing[j], "is missing, and the model needs it")
            values[j, is_missing[j]] = schema.means[j]
            if name not in self.indicator_names:
                self.imputed_counts[name] += int(np.count_nonzero(is_missing[j]))
        return is_missing[self.indicator_indices]

    def _find_codes(self, columns: Columns) -> list[Array]:
        codes = []
        for k, name in enumerate(self.schema.categorical):
            strings = columns.read_strings(name)
            codes.append(strings.expand_array(self.categories.find_codes(strings.values, k)))
            self.unseen_counts[name] += int(np.count_nonzero(codes[-1] < 0))
        return codes

    def _read_labels(self, columns: Columns) -> Floats:
        """Return the labels, or NaN if invalid: that prevents scoring, but not prediction."""
        target = str(self.schema.target)
        if self.classes:
            cells, j = columns.get_cells(target)
            codes = self.classes.find_codes(cells.get_column(j))
            is_missing = cells.types[j] <= np.where(
                codes < 0, cell_types.PLACEHOLDER, cell_types.MISSING
            )
            return np.where(is_missing, np.nan, codes)
        try:
            return columns.read_numbers([target])[0]
        except ValueError as error:
            self.scoring_error = self.scoring_error or str(error)
            return np.full(columns.row_count, np.nan)
