"""Choose the reader for data files. Arrow is imported only for tables."""

import codecs
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reshuffle.io.column_names import format_names
from reshuffle.io.dialects import WHITESPACE, TextOptions
from reshuffle.io.headers import HEAD_BYTES, PARQUET_MAGIC, find_header, looks_like_libsvm
from reshuffle.io.holdout import Holdout
from reshuffle.io.libsvm import LibsvmSource
from reshuffle.io.paths import STDIN, Partition
from reshuffle.io.source import MIN_READER_BYTES, Source
from reshuffle.io.streams import open_stream
from reshuffle.io.target_constraint import TargetConstraint
from reshuffle.linear.losses import Loss
from reshuffle.runtime.memory import UNLIMITED


class ReadOptions(NamedTuple):
    """Options for reading data files. Each is also a flag and a keyword of `fit_files`."""

    target: str | None = None
    weight: str | None = None
    offset: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    drop: Sequence[str] = ()
    missing: Sequence[str] = ()
    first_index: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    quoting: str | None = None
    header: bool | None = None
    cv_groups: str | None = None
    text: Sequence[str] = ()
    date: Sequence[str] = ()
    date_order: str | None = None
    spline: Sequence[str] = ()
    interaction: Sequence[str] = ()
    features: Sequence[tuple[Any, str]] = ()
    """The items of the estimators' parameter, which has no flag."""
    exposure: str | None = None

    @property
    def text_options(self) -> TextOptions:
        return TextOptions(self.separator, self.decimal, self.encoding, self.quoting, self.header)


def _peek_head(path: Path, encoding: str | None) -> bytes:
    """Return the first bytes of `path`, or none if reading would consume them."""
    with suppress(Exception):  # the reader reports the error
        if path == STDIN:
            stdin: Any = sys.stdin.buffer
            return stdin.peek(HEAD_BYTES)
        if path.is_file():
            with open(path, "rb") as raw_file, open_stream(raw_file, str(path), encoding) as file:
                return file.read(HEAD_BYTES)
    return b""


def is_table(path: Path, encoding: str | None = None) -> bool:
    """Return whether `path` is a table: False for LIBSVM text and for an undetectable format."""
    head = _peek_head(path, encoding).removeprefix(codecs.BOM_UTF8)
    if head.startswith(PARQUET_MAGIC):
        return True
    if b"\0" in head or looks_like_libsvm(head):
        return False
    header = find_header(head, (), TextOptions())
    return bool(header and len(header.cells) > 1 and header.separator not in (" ", WHITESPACE))


def open_source(
    paths: Sequence[Path],
    read_options: ReadOptions,
    loss: Loss,
    batch_bytes: int,
    budget: int = UNLIMITED,
    partitions: dict[str, Partition] | None = None,
    references: Sequence[tuple[str, str]] = (),
    holdout: Holdout | None = None,
) -> Source:
    """Return the source for `paths`, which checks targets against `loss`.

    `batch_bytes` is the approximate input size of a batch. `partitions` is keyed by absolute path.
    `references` are pairs of a parameter and the features that it names, which a table must have.
    The source omits the rows that `holdout` selects.
    """
    options, memory_limit = (
        read_options.text_options.validate_values(),
        max(budget, MIN_READER_BYTES),
    )
    constraint = TargetConstraint(loss.name, loss.target_domain)
    if read_options.target is not None:
        if read_options.first_index is not None:
            raise ValueError(
                f"first_index={read_options.first_index!r} applies to LIBSVM text, and "
                f"target={read_options.target!r} to tables: give only one."
            )
        from reshuffle.datasets.table_source import TableSource

        return TableSource(
            paths,
            read_options,
            constraint,
            loss.is_classification,
            batch_bytes,
            memory_limit,
            partitions or {},
            references,
            holdout,
        )
    if is_table(paths[0], options.encoding):
        from reshuffle.io.table_file import TableFile

        with TableFile(paths[0], options).open_table(()) as table:
            raise ValueError(
                f"{table.source_name} is a table: name the column to predict with --target. "
                f"Its columns are {format_names(table.names)}."
            )
    option_names = [
        name for name, value in read_options._asdict().items() if value not in (None, (), [])
    ]
    table_options = [name for name in option_names if name not in ("first_index", "encoding")]
    if flags := [f"--{name.replace('_', '-')}" for name in table_options]:
        raise ValueError(f"Only tables take {', '.join(flags)}, and a table needs --target.")
    return LibsvmSource(
        paths,
        read_options.first_index,
        constraint,
        batch_bytes,
        memory_limit,
        options.encoding,
        holdout,
    )
