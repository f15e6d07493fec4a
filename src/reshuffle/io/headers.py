"""Detect the separator and the header of delimited text.

The sniffers of DuckDB and CleverCSV miss spaces or aligned columns, and cannot use the expected
column names to tell a header from the titles above it.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from reshuffle.io.column_names import fold_name, is_number, normalize_name
from reshuffle.io.dialects import WHITESPACE, Dialect, TextOptions

HEAD_BYTES = 2**16
PARQUET_MAGIC = b"PAR1"
MIN_RECORDS = 4  # sampled for detection, however wide the table is
_MAX_RECORDS, _MAX_CELLS = 100, 20_000  # bound the time that detection takes
_PUNCTUATION = ",", "\t", ";", "|", "::"
_SPACES = " ", WHITESPACE


class Record(NamedTuple):
    separator: str
    cells: list[str]
    """For a header: one name for each cell of a row, empty where a column has none."""
    row_number: int
    """Counted from 1, with the titles and blank rows above."""
    start: int
    stop: int
    """Byte offsets."""

    @property
    def nonempty_count(self) -> int:
        return sum(map(bool, self.cells))


def looks_like_libsvm(head: bytes) -> bool:
    lines = (line.partition(b"#")[0].strip() for line in head.splitlines())
    first_line = next(filter(None, lines), b"").decode(errors="replace")
    has_entry = bool(re.match(r"(\S+\s+)?(\d+|qid):[^\s,;|:]*(\s|$)", first_line))
    return has_entry or is_number(first_line)


def read_csv_rows(lines: Iterator[str], dialect: Dialect) -> Any:
    quoting: Any = csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=dialect.delimiter, quoting=quoting)


def _read_records(lines: list[bytes], dialect: Dialect) -> list[Record]:
    """Return the first non-blank records of `lines`."""
    decoded = (dialect.normalize_lines(line).decode(errors="replace") for line in lines)
    reader, records = read_csv_rows(decoded, dialect), list[Record]()
    start = line_count = cell_count = 0
    with suppress(csv.Error):  # a very long cell: use the rows before it
        for row_number, cells in enumerate(reader, 1):
            stop = start + sum(map(len, lines[line_count : reader.line_num]))
            if any(cells := list(map(normalize_name, cells))):
                records.append(Record(dialect.separator, cells, row_number, start, stop))
            start, line_count, cell_count = stop, reader.line_num, cell_count + len(cells)
            if len(records) >= (_MAX_RECORDS if cell_count < _MAX_CELLS else MIN_RECORDS):
                break
    return records


def _find_modal_column_count(records: Sequence[Record]) -> tuple[int, int]:
    """Return the most common cell count, and the number of records that have it."""
    column_counts = Counter(len(record.cells) for record in records)
    return max(column_counts.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _select_by_names(
    records: list[Record], folded_names: set[str]
) -> tuple[tuple[int, int], Record]:
    column_count, _ = _find_modal_column_count(records)

    def rank_record(record: Record) -> tuple[int, bool, bool]:
        match_count = len(folded_names.intersection(map(fold_name, record.cells)))
        is_full = column_count / 2 < record.nonempty_count <= column_count + 1
        return match_count, is_full, not record.cells[0].startswith("#")

    # Nothing below a row of data is a header: the rows above it would be lost as titles.
    candidates = []
    for record in records:
        candidates.append(record)
        is_full = len(record.cells) == column_count and record.nonempty_count > max(
            2, column_count - 2
        )
        if is_full and any(map(is_number, record.cells)):
            break
    best = max(candidates, key=rank_record)
    return (rank_record(best)[0], best.nonempty_count), best


def _select_by_shape(records: list[Record]) -> tuple[tuple[bool, float], Record]:
    column_count, record_count = _find_modal_column_count(records)
    rows = [record for record in records if len(record.cells) == column_count]
    max_nonempty_count = max(record.nonempty_count for record in rows)
    header = next(record for record in rows if record.nonempty_count > max_nonempty_count / 2)
    # Spaces separate cells only if nothing else does, since titles and names hold spaces too.
    is_aligned = header.separator == " " and not all(header.cells[1:])
    score = record_count / len(records) - (header.separator in _SPACES) - is_aligned
    return (column_count > 1, score), header


def _has_row_names(header: Record, rows: list[Record], head: bytes) -> bool:
    """Detect row names, which have no header cell in R's write.table and pandas' to_string."""
    names = [row.cells[0] for row in rows]
    are_quoted = all(head.startswith(b'"', row.start) for row in rows)
    has_fractions = any(is_number(name) and not name.isdigit() for name in names)
    is_plausible = are_quoted or header.separator in ("\t", *_SPACES)
    return is_plausible and not has_fractions and len(set(names)) == len(names)


def _align_with_rows(header: Record, rows: list[Record], head: bytes) -> list[str]:
    """Return the header's names, padded or trimmed to one for each cell of a row."""
    column_count, _ = _find_modal_column_count(rows or [header])
    names = header.cells[: 1 + max(k for k, name in enumerate(header.cells) if name)]
    if len(names) == column_count + 1 and (names[0] == "#" or names[0].endswith(":")):
        return names[1:]
    names[0] = re.sub(r"^# (?=\S+$)", "", names[0])
    if column_count > len(header.cells) and any(
        any(row.cells[len(header.cells) :]) for row in rows
    ):
        rows = [row for row in rows if len(row.cells) == column_count]
        has_row_names = column_count == len(names) + 1 and _has_row_names(header, rows, head)
        return [""] * has_row_names + names
    # Some programs end each row with a separator, but not the header, or vice versa.
    return names + [""] * (column_count - len(names))


def find_header(head: bytes, expected: Collection[str], options: TextOptions) -> Record | None:
    """Return the record with the `expected` names, else the first with the modal cell count.

    If `options.header` is False, return the first record that is not a comment.
    """
    lines = head.splitlines(keepends=True)
    # The comma comes first, and stands for every separator that does not occur.
    separators = [
        separator
        for separator in (*_PUNCTUATION, " ")
        if separator == "," or separator.encode() in head
    ]
    separators += [WHITESPACE] * (" " in separators)
    separators = [options.separator] if options.separator else separators
    records_by_separator = {
        separator: records
        for separator in separators
        if (records := _read_records(lines, Dialect(separator, options.quoting)))
    }
    if not records_by_separator:
        return None
    _, header = max(map(_select_by_shape, records_by_separator.values()), key=lambda pair: pair[0])
    if options.header is False:
        records = records_by_separator[header.separator]
        return next((record for record in records if record.cells[0][:1] not in ("#", "%")), None)
    folded_names = set(map(fold_name, expected))
    matches = {
        separator: _select_by_names(records_by_separator[separator], folded_names)
        for separator in records_by_separator
    }
    eligible = (
        matches[separator]
        for separator in records_by_separator
        if separator in (*_PUNCTUATION, header.separator)
    )
    (match_count, _), named_header = max(eligible, key=lambda pair: pair[0])
    if header.separator == "\t" and WHITESPACE in matches:  # tabs and spaces may align together
        (match_count, _), named_header = max(
            ((match_count, 0), named_header), matches[WHITESPACE], key=lambda pair: pair[0][0]
        )
    header = named_header if match_count else header
    rows = [
        record
        for record in records_by_separator[header.separator]
        if record.row_number > header.row_number
    ]
    return header._replace(cells=_align_with_rows(header, rows, head))
