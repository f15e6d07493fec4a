"""Progress reports on stderr."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from reshuffle.engine.driver import ProgressCallback, ignore_progress
from reshuffle.engine.result import Epoch
from reshuffle.engine.stopping import StoppingCriterion

ReadCallback = Callable[[int, float | None], None]
"""Receives the number of rows just read, and the completed fraction of the files."""

_MIN_ELAPSED_SECONDS = 1e-9  # a coarse clock can report zero


def _format_epoch(row: Epoch, gap: float) -> str:
    prefix = "" if row.exact else "~"
    text = f"epoch {row.epoch} ({row.method})"
    if not math.isnan(row.objective):
        text += f": objective {prefix}{row.objective:.6g}"
    return f"{text}, gap {prefix}{gap:.1e}" if math.isfinite(gap) else text


def _estimate_completed_fraction(row: Epoch, gap: float, stopping: StoppingCriterion) -> float:
    """Interpolate in the logarithm of `gap`, which decreases about geometrically."""
    fraction = row.epoch / stopping.epochs
    allowed_gap = stopping.compute_allowed_gap(row.objective)
    if stopping.early_stopping and 0 < allowed_gap < row.objective and 0 < gap < row.objective:
        gap_fraction = math.log(gap / row.objective) / math.log(allowed_gap / row.objective)
        fraction = max(fraction, gap_fraction)
    return min(fraction, 1.0)


def _format_throughput(row_count: int, start_time: float) -> str:
    rate = row_count / max(time.perf_counter() - start_time, _MIN_ELAPSED_SECONDS)
    return f"{rate / 1e6:.1f}M rows/s" if rate >= 1e6 else f"{rate:,.0f} rows/s"


@contextmanager
def _open_progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Yield a function of a description and the completed fraction, which is None if unknown."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(10), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda text, fraction: bar.update(
            task, description=text, completed=fraction, total=None if fraction is None else 1
        )


@contextmanager
def report_progress(
    verbose: bool, stopping: StoppingCriterion, term_count: int
) -> Iterator[ProgressCallback]:
    """Show a progress bar on a terminal, and one line for each epoch in a notebook or a log."""
    if not verbose:
        yield ignore_progress
    elif not sys.stderr.isatty():
        yield lambda row, gap: print(_format_epoch(row, gap), file=sys.stderr)
    else:
        start_time, row_counts = time.perf_counter(), count(term_count, term_count)
        with _open_progress_bar() as update_bar:
            yield lambda row, gap: update_bar(
                f"{_format_epoch(row, gap)}, {_format_throughput(next(row_counts), start_time)}",
                _estimate_completed_fraction(row, gap, stopping),
            )


@contextmanager
def report_reading(verbose: bool) -> Iterator[ReadCallback]:
    """Show the number of rows read, only on a terminal."""
    if not (verbose and sys.stderr.isatty()):
        yield lambda row_count, fraction: None
        return
    start_time, total_row_count = time.perf_counter(), 0

    def report_rows(row_count: int, fraction: float | None) -> None:
        nonlocal total_row_count
        total_row_count += row_count
        throughput = _format_throughput(total_row_count, start_time)
        update_bar(f"read {total_row_count:,} rows, {throughput}", fraction)

    with _open_progress_bar() as update_bar:
        yield report_rows
