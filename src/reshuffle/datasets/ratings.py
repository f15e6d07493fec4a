"""Read tables of (user, item) pairs, with or without ratings."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reshuffle.features.encoding import BATCH_BYTES
from reshuffle.io.cells import CellRequest, NumberReader
from reshuffle.io.column_names import (
    check_columns_present,
    check_unique_columns,
    format_names,
    is_number,
    normalize_name,
)
from reshuffle.io.delimited import DelimitedTable
from reshuffle.io.dialects import TextOptions
from reshuffle.io.paths import Paths, list_files
from reshuffle.io.strings import StringArray
from reshuffle.io.table_file import Table, TableFile
from reshuffle.io.vocabulary import FrozenVocabulary, Vocabulary
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool

_DEFAULT_TEXT_OPTIONS = TextOptions()
_ID_SUFFIX = r"s?[-_. ]?(id|idx|index|key|no)?"
_ROLE_NAMES = (
    re.compile(rf"(user|customer|reviewer|member|visitor){_ID_SUFFIX}|uid", re.I),
    re.compile(
        rf"(item|movie|film|product|book|song|track|article|business){_ID_SUFFIX}|iid|asin", re.I
    ),
    re.compile(r"(\w*[-_. ])?(ratings?|stars|score)|overall", re.I),
)
_COUNT_NAME = re.compile(
    rf"{_ROLE_NAMES[2].pattern}|n|playcount|(\w*[-_. ])?"
    r"(counts?|plays|listens|clicks|views|visits|purchases|quantity|qty|weight|confidence)",
    re.I,
)
_TIME_NAME = re.compile(r"(unix|.*[-_. ])?(timestamp|time|date|datetime|ts|at)", re.I)
_MIN_TIMESTAMP = 1e8  # 1973, in seconds


class Ratings(NamedTuple):
    users: Array
    items: Array
    """int32 indices into `user_ids` and `item_ids`."""
    values: Floats | None
    user_ids: StringArray
    item_ids: StringArray
    columns: tuple[str, ...]
    """The names of the columns that were read; empty if there is no header."""


class RatingBatch(NamedTuple):
    users: Array
    items: Array
    values: Floats | None


def _has_role_name(table: Table) -> bool:
    return any(role.fullmatch(cell) for role in _ROLE_NAMES for cell in table.names)


def _assign_roles(table: Table, implicit: bool) -> list[str]:
    """Return the user, item and rating columns: matched by name, and otherwise in order.

    Logs of events have many other columns, so under a header only its name marks a count.
    """
    names = [name for name in table.names if name and not _TIME_NAME.fullmatch(name)]
    roles = [*_ROLE_NAMES[:2], _COUNT_NAME if implicit else _ROLE_NAMES[2]]
    names_by_role = [next(filter(role.fullmatch, names), None) for role in roles]
    if implicit and table.has_header and not names_by_role[2]:
        del names_by_role[2]
    remaining_names = (
        name for name in names if name not in names_by_role and name not in table.index_names
    )
    return list(filter(None, [name or next(remaining_names, None) for name in names_by_role]))


def _check_ratings(source_name: str, column: str, ratings: Floats, is_named: bool) -> None:
    if len(ratings) > 1 and ratings[0] == len(ratings) - 1 > 2 * abs(ratings[1:]).max():
        raise ValueError(
            f"{source_name} starts with the matrix's size, not a rating: remove that line."
        )
    if not is_named and ratings.min() > _MIN_TIMESTAMP and not _ROLE_NAMES[2].fullmatch(column):
        raise ValueError(
            f"{source_name}, column {column!r} holds timestamps such as {ratings[0]:.0f}, not "
            "ratings: give --user, --item and either --rating or --implicit, as numbers from 1 "
            "with --no-header."
        )


class RatingReader:
    """Reads the user, item and optional rating `columns`; by default, as the first file names them.

    Ids are compared as categories are. A model's `known_ids` help to recognise a header, and mean
    that `columns` are the model's, so a file may lack the third or have it under a usual name.
    """

    def __init__(
        self,
        thread_pool: ThreadPool,
        columns: Sequence[str] = (),
        options: TextOptions = _DEFAULT_TEXT_OPTIONS,
        implicit: bool = False,
        known_ids: Sequence[StringArray] = (),
    ) -> None:
        self.thread_pool, self.options, self.implicit = thread_pool, options, implicit
        self.expected, self.are_columns_given = list(map(normalize_name, columns)), bool(columns)
        self.known_vocabularies = [FrozenVocabulary([strings]) for strings in known_ids]

    def _lacks_header(self, table: Table) -> bool:
        cells = table.names[:3]
        return any(map(is_number, cells)) or any(
            vocabulary.encode_strings(StringArray.from_strings([cell]))[0] >= 0
            for vocabulary, cell in zip(self.known_vocabularies, cells, strict=False)
        )

    def _select_columns(self, table: Table) -> list[str]:
        names = self.expected or _assign_roles(table, self.implicit)
        if self.known_vocabularies and not set(names[2:]) <= set(table.names):
            names = names[:2]
        elif self.known_vocabularies and len(names) == 2:
            role = _COUNT_NAME if self.implicit else _ROLE_NAMES[2]
            others = (name for name in table.names if name not in names)
            names = [*names, *filter(role.fullmatch, others)][:3]
        if not 2 <= len(set(names)) == len(names) <= 3:
            raise ValueError(
                f"{table.source_name}: expected distinct user, item and optional rating columns, "
                f"not {format_names(self.expected or table.names)}."
            )
        check_columns_present(table.source_name, table.names, names)
        check_unique_columns(table.source_name, table.names, names)
        return names

    def _iterate_tables(self, paths: Paths) -> Iterator[tuple[Table, list[str], bool]]:
        """Yield each table, its columns, and whether its header may yet be a pair of ids."""
        for path, partition in list_files(paths):
            with TableFile(path, self.options, partition).open_table(self.expected) as table:
                is_ambiguous = False
                if isinstance(table, DelimitedTable) and table.has_header:
                    is_ambiguous = not self.expected and self.options.header is None
                    if is_ambiguous and self._lacks_header(table):
                        table.treat_header_as_row()
                names = self._select_columns(table)
                is_ambiguous &= table.has_header and len(names) == 2 and not _has_role_name(table)
                self.expected = self.expected or (names if table.has_header else [])
                yield table, names, is_ambiguous

    def iterate_batches(self, paths: Paths) -> Iterator[RatingBatch]:
        """Yield every row's codes in `known_ids` or -1, and its rating or NaN."""
        for table, names, is_ambiguous in self._iterate_tables(paths):
            if is_ambiguous:
                raise ValueError(
                    f"{table.source_name} starts with {format_names(names)}, which may be a header "
                    "or unseen ids: give --header or --no-header."
                )
            number_reader = NumberReader(table.separator, self.options.decimal)
            names = names[:2] if self.implicit else names
            request = CellRequest(names, names[:2], keep_empty_rows=True)
            for cells in table.iterate_cells(request, self.thread_pool, BATCH_BYTES):
                users, items = (
                    vocabulary.encode_strings(cells.get_column(j))
                    for j, vocabulary in enumerate(self.known_vocabularies)
                )
                values = number_reader.read_columns(cells, [2])[0] if len(names) > 2 else None
                yield RatingBatch(users, items, values)

    def _read_table(
        self, table: Table, names: list[str], vocabularies: list[Vocabulary]
    ) -> Iterator[RatingBatch]:
        number_reader = NumberReader(table.separator, self.options.decimal)
        request = CellRequest(names, names[:2], keep_empty_rows=False)
        for cells in table.iterate_cells(request, self.thread_pool, BATCH_BYTES):
            for j in (0, 1):
                cells.check_not_missing(j)
            users, items = (vocabularies[j].encode_strings(cells.get_column(j)) for j in (0, 1))
            values = number_reader.read_required_column(cells, 2) if len(names) > 2 else None
            yield RatingBatch(users, items, values)

    def _recover_first_pair(
        self, names: list[str], vocabularies: list[Vocabulary]
    ) -> list[RatingBatch]:
        """Return the header as a row, if one of its cells has also occurred as an id."""
        cells = [StringArray.from_strings([name]) for name in names]
        if all(vocabularies[j].encode_strings(cells[j], insert=False)[0] < 0 for j in (0, 1)):
            return []
        self.expected = []
        users, items = (vocabularies[j].encode_strings(cells[j]) for j in (0, 1))
        return [RatingBatch(users, items, None)]

    def read_ratings(self, paths: Paths) -> Ratings:
        """Read all rows, with their ids numbered in sorted order. No value may be missing."""
        vocabularies, source_names = [Vocabulary(), Vocabulary()], []
        batches: list[RatingBatch] = []
        for table, names, is_ambiguous in self._iterate_tables(paths):
            source_names.append(table.source_name)
            file_batches = list(self._read_table(table, names, vocabularies))
            if is_ambiguous and file_batches:
                file_batches += self._recover_first_pair(names, vocabularies)
            if not file_batches:
                continue
            batches.append(batch := _concatenate_batches(file_batches))
            if (batch.values is None) != (batches[0].values is None):
                raise ValueError(
                    f"Only one of {source_names[0]} and {table.source_name} has a rating column."
                )
            if batch.values is not None:
                _check_ratings(table.source_name, names[2], batch.values, self.are_columns_given)
        if not batches:
            raise ValueError(f"There are no rows in {', '.join(source_names)}.")
        users, items, values = _concatenate_batches(batches)
        (user_ids, _, user_ranks), (item_ids, _, item_ranks) = (
            vocabulary.sort_entries() for vocabulary in vocabularies
        )
        columns = tuple(self.expected and names)
        return Ratings(user_ranks[users], item_ranks[items], values, user_ids, item_ids, columns)

    def find_known_codes(self, ratings: Ratings) -> tuple[Array, Array]:
        """Return the code in `known_ids`, or -1, of each user id and each item id of `ratings`."""
        users, items = self.known_vocabularies
        return users.encode_strings(ratings.user_ids), items.encode_strings(ratings.item_ids)


def _concatenate_batches(batches: list[RatingBatch]) -> RatingBatch:
    if len(batches) == 1:
        return batches[0]
    users, items, values = zip(*batches, strict=True)
    all_values = None if values[0] is None else np.concatenate(values)
    return RatingBatch(np.concatenate(users), np.concatenate(items), all_values)
