"""`reshuffle evaluate`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reshuffle.cli.options import (
    AsJson,
    Decimal,
    Encoding,
    FirstIndex,
    Header,
    Jobs,
    ModelPath,
    OffsetColumn,
    Quoting,
    Separator,
)
from reshuffle.cli.outputs import check_output
from reshuffle.io.paths import expand_paths
from reshuffle.runtime.figures import import_figure_class
from reshuffle.runtime.terminal import escape_controls

if TYPE_CHECKING:
    from reshuffle.evaluation.effects import Effects
    from reshuffle.evaluation.results import Evaluation
    from reshuffle.io.dialects import TextOptions
    from reshuffle.models.recommender import Recommender

_MAX_PRINTED_ROWS = 20  # of the tables of classes and of effects


def run_evaluate(
    model_path: ModelPath,
    data: Annotated[
        list[Path], typer.Argument(help="Files, patterns or directories; - is standard input.")
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write an HTML page with plots.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The true values.", show_default="the model's"),
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="Sample weights.")] = None,
    offset: OffsetColumn = None,
    item_count: Annotated[
        int | None,
        typer.Option("-n", "--top", min=1, help="A recommender's items a user.", show_default="10"),
    ] = None,
    first_index: FirstIndex = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    quoting: Quoting = None,
    header: Header = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Print a model's metrics beside those of a baseline, and rank its columns by effect."""
    check_output(output, [model_path, *data, *expand_paths(data)])
    if output:
        import_figure_class()  # fail before any computation if Matplotlib is missing

    from reshuffle.api.evaluation import Outputs, check_evaluation_options, summarize_files
    from reshuffle.api.prediction import PredictionRequest
    from reshuffle.io.dialects import TextOptions
    from reshuffle.models.model import Model
    from reshuffle.models.model_file import read_model

    model = read_model(model_path)
    options = TextOptions(separator, decimal, encoding, quoting, header)
    if not isinstance(model, Model):
        unsupported = {"--output": output, "--target": target, "--weight": weight}
        unsupported |= {"--offset": offset}
        check_evaluation_options(model.estimator, unsupported | {"--first-index": first_index})
        return _evaluate_recommender(model, data, options, item_count, jobs, as_json)
    check_evaluation_options(model.estimator, {"-n": item_count})
    request = PredictionRequest(options, first_index, target, weight, offset)
    summary = summarize_files(model, data, request, Outputs(True, True, bool(output)), jobs)
    evaluation, effects = summary.create_evaluation(), summary.compute_effects(model)
    if output:
        from reshuffle.report.evaluation_page import write_evaluation_page

        title = f"{model_path.name} on {data[0].name}{' and other files' * (len(data) > 1)}"
        write_evaluation_page(output, title, evaluation, effects)
    if as_json:
        ranking = [{"column": name, "effect": value} for name, value in effects.list_effects()]
        print(json.dumps(evaluation.convert_to_json() | {"effects": ranking}, default=str))
    else:
        print_evaluation(evaluation, f"{evaluation.row_count:,} rows")
        _print_details(evaluation, effects)


def _evaluate_recommender(
    model: Recommender,
    data: list[Path],
    options: TextOptions,
    item_count: int | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    from reshuffle.api.recommendation import evaluate_pair_files
    from reshuffle.completion.ranker import DEFAULT_LIST_LENGTH

    n = item_count or DEFAULT_LIST_LENGTH
    evaluation = evaluate_pair_files(model, data, options, n, jobs)
    if as_json:
        print(json.dumps(evaluation.convert_to_json() | {"n": n}))
    else:
        print_evaluation(evaluation, f"{evaluation.row_count:,} rows, for the top {n:,} items")


def _print_table(table: list[list[str]], row_count: int, subject: str) -> None:
    """Print the first rows of `table`, which stands for `row_count` rows."""
    from reshuffle.report.page import format_aligned_table

    rows = table[: 1 + _MAX_PRINTED_ROWS]
    text = format_aligned_table([[escape_controls(" ".join(c.split())) for c in r] for r in rows])
    if row_count > _MAX_PRINTED_ROWS:
        text += f"\nand {row_count - _MAX_PRINTED_ROWS:,} more {subject}: see --json"
    sys.stdout.flush()
    sys.stdout.buffer.write(f"\n{text}\n".encode())
    sys.stdout.buffer.flush()


def print_evaluation(evaluation: Evaluation, subject: str) -> None:
    """Print the metrics of the rows that `subject` describes, and the notes to stderr."""
    for note in evaluation.notes:
        print(escape_controls(note), file=sys.stderr)
    print(f"Metrics on {subject}:\n\n{evaluation}")


def _print_details(evaluation: Evaluation, effects: Effects) -> None:
    from reshuffle.evaluation.results import format_number

    if evaluation.classes:
        _print_table(evaluation.tabulate_classes(), len(evaluation.classes), "classes")
    rows = [[name, format_number(value)] for name, value in effects.list_effects(_MAX_PRINTED_ROWS)]
    header = ["column", "effect (standard deviation of its contribution)"]
    _print_table([header, *rows], len(effects.indices), "columns")
