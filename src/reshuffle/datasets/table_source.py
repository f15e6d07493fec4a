"""A source of training rows from tables.

The kinds of the columns are guessed from the first batch. If later rows contradict them, the rest
of the pass only profiles the cells, and the source raises RestartReading. Numbers and categories
are encoded in the pass that gathers their statistics; any other feature needs one more.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.datasets.column_selection import ColumnSelection
from reshuffle.datasets.table_plans import TablePlanner
from reshuffle.features.column_types import ColumnPlan
from reshuffle.features.columns import CellColumns
from reshuffle.features.encoding import Encoder, build_matrix
from reshuffle.features.missing_values import mark_missing
from reshuffle.features.profile import FeaturePlan
from reshuffle.features.scans import Scan, fit_schema
from reshuffle.features.schema import Schema, convert_to_classes
from reshuffle.features.statistics import TableStatistics
from reshuffle.io import cell_types
from reshuffle.io.cells import Cells, NumberReader, infer_decimal_separator
from reshuffle.io.column_names import convert_to_list
from reshuffle.io.holdout import Holdout
from reshuffle.io.holdout_cells import TableSplit
from reshuffle.io.paths import Partition
from reshuffle.io.source import Batch, Layout, ProgressMeter, RestartReading, count_chunks_in_flight
from reshuffle.io.strings import StringArray
from reshuffle.io.table_file import Table, TableFile
from reshuffle.io.target_constraint import TargetConstraint
from reshuffle.io.total_rows import MAX_SUMMED_COLUMNS, TotalRowDetector
from reshuffle.io.vocabulary import Vocabulary
from reshuffle.matrix.blocks import ABSENT
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.memory import format_size
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.datasets.formats import ReadOptions

_MAX_THREADS = 3  # more would hold more chunks, and wait for the thread that encodes categories
_COLUMN_BYTES = 1000  # a name, in several lists and sets, and its cells in the file's first rows
# A chunk is half of `batch_bytes`. Its cells, parsing and allocator overhead take 16 times that.
_MEMORY_PER_BATCH_BYTE = 8


def _hash_strings(strings: StringArray) -> Floats:
    """Return hashes that every process agrees on. A collision only puts two groups in one fold."""
    return np.fromiter(map(zlib.crc32, map(str.encode, strings.tolist())), float, strings.size)


class TableSource:
    def __init__(
        self,
        paths: Sequence[Path],
        read_options: ReadOptions,
        constraint: TargetConstraint,
        is_classification: bool,
        batch_bytes: int,
        memory_limit: int,
        partitions: dict[str, Partition],
        references: Sequence[tuple[str, str]],
        holdout: Holdout | None = None,
    ) -> None:
        options = read_options.text_options
        self.files = [
            TableFile(path, options, partitions.get(str(path.absolute())), is_reopenable=True)
            for path in paths
        ]
        self.read_options, self.constraint, self.holdout = read_options, constraint, holdout
        self.batch_bytes, self.memory_limit = batch_bytes, memory_limit
        self.selection = ColumnSelection(read_options, is_classification, references)
        entries = convert_to_list(read_options.missing)
        words = (word.strip() for entry in entries for word in entry.split(","))
        self.missing_words = tuple(filter(None, words))
        self.planner = TablePlanner(self.selection)
        self.decimal_separators: list[str | None] = [read_options.decimal] * len(paths)
        self.statistics: TableStatistics | None = None
        self.encoder: Encoder | None = None
        self.chunks_in_flight = self.buffer_bytes = self.encoder_bytes = 0
        self.classes = Vocabulary()
        self.total_row_detector: TotalRowDetector | None = None
        self.layout: Layout | None = None

    def scan_rows(self, feature_plan: FeaturePlan | None, thread_pool: ThreadPool) -> Scan | None:
        """Gather statistics without encoding, for files that are only part of the rows."""
        planner = self.planner
        planner.feature_plan, planner.is_feature_plan_given = feature_plan, bool(feature_plan)
        planner.is_partial = True
        while True:
            with suppress(RestartReading):
                list(self.iterate_batches(thread_pool))
                return planner.column_plan and Scan(planner.profile, self.statistics)

    def set_schema(self, schema: Schema) -> None:
        """Encode the rows by `schema`, which has been fitted to them."""
        self.encoder, self.planner.has_schema = Encoder(schema), True

    def _estimate_vocabulary_bytes(self) -> int:
        feature_bytes = self.statistics.estimate_memory() if self.statistics else self.encoder_bytes
        return feature_bytes + self.classes.estimate_memory()

    def _check_memory(self, progress: float | None = None) -> None:
        """Raise if over the limit. The categories so far come from `progress` of the input."""
        vocabulary_bytes = self._estimate_vocabulary_bytes()
        if self.buffer_bytes + vocabulary_bytes > self.memory_limit:
            growing_bytes = self.statistics.estimate_category_bytes() if self.statistics else 0
            growing_bytes += self.classes.estimate_memory()
            future_bytes = growing_bytes * (1 / (progress or 1) - 1)
            required_bytes = 2 * (self.buffer_bytes + vocabulary_bytes + future_bytes)
            subject = f"{len(self.selection.features):,} columns"
            subject += " and their categories and words" * (progress is not None)
            raise MemoryError(
                f"Reading {subject} needs about {format_size(required_bytes)} of memory, which is "
                "over the budget: raise --memory, or name columns in --drop."
            )

    def _iterate_cells(self, path: Path, table: Table, thread_pool: ThreadPool) -> Iterator[Cells]:
        request = self.selection.create_request(table, self.planner.column_plan)
        self.buffer_bytes = table.estimate_buffer_bytes(request.names, thread_pool.size)
        self.buffer_bytes += _COLUMN_BYTES * len(table.names)
        self._check_memory()
        # Cells take more memory than LIBSVM text of the same length.
        batch_bytes, filter_cells = max(1, self.batch_bytes // 2), None
        if self.holdout:
            split = TableSplit(self.holdout.split_file(path), table, is_held_out=False)
            request, filter_cells = request._replace(raw_names=split.raw_names), split.filter_cells
        batches = table.iterate_cells(request, thread_pool, batch_bytes)
        for cells in filter_cells(batches) if filter_cells else batches:
            mark_missing(cells, self.missing_words)
            yield cells

    def iterate_batches(self, thread_pool: ThreadPool) -> Iterator[Batch]:
        with ThreadPool(min(thread_pool.size, _MAX_THREADS)) as reader_pool:
            yield from self._read_files(reader_pool)

    def _create_meter(self) -> ProgressMeter:
        return ProgressMeter([file.byte_count for file in self.files])

    def _read_files(self, thread_pool: ThreadPool) -> Iterator[Batch]:
        self.chunks_in_flight = count_chunks_in_flight(thread_pool)
        self.statistics, self.classes, self.layout = None, Vocabulary(), None
        planner, meter, type_counts_by_file = self.planner, self._create_meter(), []
        for file_index, file in enumerate(self.files):
            with file.open_table(self.selection.expected_names, self.memory_limit) as table:
                if file.byte_count != meter.file_sizes[file_index]:  # a pipe has been copied
                    meter = self._create_meter()
                if not file_index:
                    self.selection.select_features(table)
                    planner.start_pass()
                number_reader = NumberReader(table.separator, self.decimal_separators[file_index])
                previous_counts = planner.cell_statistics.type_counts.copy()
                self.total_row_detector = None
                for name in (*self.selection.features, *self.selection.roles):
                    planner.profile.declared_types.add((name, table.declared_types.get(name, "")))
                for cells in self._iterate_cells(file.path, table, thread_pool):
                    cells.check_not_missing(planner.cell_statistics.target_index)
                    planner.add_batch(
                        columns := CellColumns(cells, number_reader, table.time_zones)
                    )
                    if not (planner.is_valid and (batch := self._try_read_batch(columns))):
                        planner.is_valid, self.statistics = False, None
                        continue
                    progress = meter.measure_progress(file_index, file.raw_file.tell())
                    self._check_memory(progress or 1.0)
                    if batch.X is not None:
                        yield batch._replace(progress=progress)
                if planner.is_valid and self.total_row_detector:
                    self.total_row_detector.check_rows()
                type_counts_by_file.append(planner.cell_statistics.type_counts - previous_counts)
        if planner.column_plan:
            self._finish_pass(type_counts_by_file)

    def _finish_pass(self, type_counts_by_file: list[Array]) -> None:
        """Restart, unless the rows have been encoded or are only to be scanned."""
        planner = self.planner
        plan = planner.finish_pass()
        if planner.is_valid and planner.is_partial:
            return
        if planner.is_valid and (self.encoder or planner.encodes_while_scanning):
            self.layout = self._create_layout(plan)
            return
        if planner.is_valid:
            self.encoder_bytes = self._estimate_vocabulary_bytes()
            self.set_schema(self._fit_schema()[0])
        indices = plan.numeric_indices + [len(self.selection.features)] * (not plan.has_text_target)
        self.decimal_separators = [
            self.read_options.decimal or infer_decimal_separator(type_counts[indices])
            for type_counts in type_counts_by_file
        ]
        raise RestartReading

    def _fit_schema(self) -> tuple[Schema, Array]:
        statistics, self.statistics = self.statistics, None
        assert statistics
        return fit_schema(self.planner.profile, statistics)

    def _try_read_batch(self, columns: CellColumns) -> Batch | None:
        """Return None if a cell is invalid under a plan or decimal separator that may change.

        The batch has no X if it has only been scanned.
        """
        plan, selection, cells = self.planner.column_plan, self.selection, columns.cells
        assert plan is not None
        target_index = len(selection.features)
        if not selection.is_classification:
            reason = (
                f"is not a number, which loss={self.constraint.loss_name!r} needs; "
                "for class labels, use a classification loss such as logistic"
            )
            cells.reject_cells([target_index], cells.types[target_index] == cell_types.TEXT, reason)
        try:
            # All numbers of the batch are evidence of the decimal separator.
            columns.number_reader.infer_separator(cells, plan.numeric_indices)
            if plan.has_text_target:
                labels = self.classes.encode_strings(cells.get_column(target_index)).astype(float)
            else:
                labels = columns.read_required_numbers(selection.target)
            weights = self._read_weights(columns)
            X = (
                self.encoder.encode_columns(columns)
                if self.encoder
                else self._scan_batch(plan, columns, labels, weights)
            )
        except ValueError:
            if self.planner.is_final:
                raise
            return None
        if not (plan.numeric_indices or plan.categorical_indices):
            return None
        if not plan.has_text_target:
            self.constraint.check_targets(labels, partial(cells.format_location, target_index))
        name = selection.offset
        offsets = columns.read_offsets(name, selection.is_exposure) if name else ABSENT
        group_hashes = ABSENT
        if selection.cv_groups:
            cells.check_not_missing(len(cells.names) - 1)
            group_hashes = _hash_strings(cells.get_column(len(cells.names) - 1))
        return Batch(X, labels, weights, offsets, group_hashes=group_hashes)

    def _read_weights(self, columns: CellColumns) -> Floats:
        if not (name := self.selection.weight):
            return ABSENT
        weights = columns.read_required_numbers(name)
        columns.reject_rows(name, weights < 0, "is negative, and a weight must be 0 or more")
        return weights

    def _scan_batch(
        self, plan: ColumnPlan, columns: CellColumns, labels: Floats, weights: Floats
    ) -> Any:
        """Add a batch to the statistics. Return its matrix if that needs no others, or None."""
        feature_plan = self.planner.feature_plan
        assert feature_plan
        statistics = self.statistics = self.statistics or TableStatistics(feature_plan)
        values, codes = statistics.add_batch(columns, weights)
        start = int(plan.has_text_target)  # class codes have no meaningful sum
        if self.total_row_detector is None:
            names = [self.selection.target, *feature_plan.numeric[:MAX_SUMMED_COLUMNS]]
            self.total_row_detector = TotalRowDetector([columns.indices[n] for n in names[start:]])
        summed_values = np.vstack([labels, values[:MAX_SUMMED_COLUMNS]])[start:]
        self.total_row_detector.add_batch(columns.cells, summed_values)
        if not (self.planner.encodes_while_scanning and (len(values) or codes)):
            return None
        indicators = np.isnan(values[plan.indicator_indices])
        return build_matrix(values, indicators, codes, statistics.categories.size)

    def estimate_memory(self) -> int:
        chunk_bytes = _MEMORY_PER_BATCH_BYTE * self.chunks_in_flight * self.batch_bytes
        return chunk_bytes + self.buffer_bytes + self._estimate_vocabulary_bytes()

    def get_layout(self) -> Layout:
        return self.layout or Layout(0)

    def _create_layout(self, plan: ColumnPlan) -> Layout:
        selection, column_indices, classes = self.selection, None, None
        if self.encoder:
            schema = self.encoder.schema
        else:
            schema, ranks = self._fit_schema()
            if schema.categorical:
                dense_count = len(schema.numeric) + len(schema.missing_indicators)
                dense_indices = np.arange(dense_count, dtype=np.int32)
                column_indices = np.concatenate([dense_indices, dense_count + ranks])
        if plan.has_text_target:
            classes = convert_to_classes(self.classes.get_strings().tolist())
        is_target_verbatim = plan.has_text_target and selection.target in selection.verbatim
        schema = schema._replace(
            target=selection.target,
            offset=selection.offset,
            is_exposure=selection.is_exposure,
            verbatim=schema.verbatim + (selection.target,) * is_target_verbatim,
            missing_words=self.missing_words,
            has_header=self.read_options.header is not False,
        )
        return Layout(
            schema.column_count,
            column_indices,
            0,
            classes,
            schema,
            bool(schema.missing_indicators) and not self.encoder,
            tuple(sorted(selection.declared_categorical)),
        )
