"""`reshuffle summarize`."""

import json
from pathlib import Path
from typing import Annotated, Literal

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
from reshuffle.cli.outputs import check_output, write_lines
from reshuffle.io.paths import expand_paths


def run_summarize(
    model_path: ModelPath,
    data: Annotated[list[Path], typer.Argument(help="The files of the fit; - is standard input.")],
    covariance: Annotated[
        Literal["classical", "robust", "cluster"] | None,
        typer.Option(
            help="How to estimate standard errors.", show_default="classical, unless --cluster"
        ),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Rows with equal values may be dependent.")
    ] = None,
    confidence: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The true values.", show_default="the model's"),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The weights of the fit, as precisions.")
    ] = None,
    offset: OffsetColumn = None,
    first_index: FirstIndex = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    quoting: Quoting = None,
    header: Header = None,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="The memory limit, such as 500M.", show_default="available memory"
        ),
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Print the standard errors, intervals and tests of a model that was fitted with --alpha 0."""
    check_output(None, [model_path, *data, *expand_paths(data)])

    from reshuffle.api.evaluation import check_linear_model
    from reshuffle.api.inference import read_budget, summarize_fit_on_files
    from reshuffle.api.prediction import PredictionRequest
    from reshuffle.inference.summarizing import SummaryOptions
    from reshuffle.io.dialects import TextOptions
    from reshuffle.models.model_file import read_model

    options = SummaryOptions(covariance, cluster is not None, confidence, jobs, read_budget(memory))
    model = check_linear_model(read_model(model_path), "reshuffle summarize")
    text_options = TextOptions(separator, decimal, encoding, quoting, header)
    keep = [] if cluster is None else [cluster]
    request = PredictionRequest(text_options, first_index, target, weight, offset, keep)
    summary = summarize_fit_on_files(model, data, request, options)
    write_lines([f"{json.dumps(summary.convert_to_json()) if as_json else summary}\n"], None, [])
