"""`reshuffle recommend`."""

from pathlib import Path
from typing import Annotated

import typer

from reshuffle.cli.options import (
    Decimal,
    Encoding,
    Header,
    Jobs,
    ModelPath,
    Quoting,
    Separator,
    TextOutput,
)
from reshuffle.cli.outputs import check_output, write_lines
from reshuffle.io.paths import expand_paths


def run_recommend(
    model_path: ModelPath,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="May be repeated.", show_default="all")
    ] = None,
    history: Annotated[
        Path | None, typer.Option(help="A table of new users' items, with the fit's columns.")
    ] = None,
    similar_to: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="List the items similar to this one. May be repeated."),
    ] = None,
    item_count: Annotated[
        int, typer.Option("-n", "--top", min=1, help="Items for each user.")
    ] = 10,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="List only these items. May be repeated.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Omit this item. May be repeated.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also rank each user's own items.")
    ] = False,
    output: TextOutput = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    quoting: Quoting = None,
    header: Header = None,
    jobs: Jobs = None,
) -> None:
    """Print, as CSV, the top items that each user has not rated, or the most similar items."""
    text_options = separator, decimal, encoding, quoting, header
    if sum(map(bool, (user, history, similar_to))) > 1:
        raise typer.BadParameter("give only one of --user, --history and --similar-to")
    if similar_to and include_seen:
        raise typer.BadParameter("--include-seen is unsupported with --similar-to")
    if not history and any(option is not None for option in text_options):
        raise typer.BadParameter("the options for text files require --history")
    check_output(output, [model_path, *([history, *expand_paths(history)] if history else ())])

    from reshuffle.api.recommendation import ItemFilter, RecommendationWriter
    from reshuffle.io.dialects import TextOptions
    from reshuffle.models.model import Model
    from reshuffle.models.model_file import read_model
    from reshuffle.runtime.thread_pool import ThreadPool

    model = read_model(model_path)
    if isinstance(model, Model):
        raise ValueError(f"{model_path} contains a {model.estimator}: use a model from factorize.")
    notes: list[str] = []
    with ThreadPool(jobs) as thread_pool:
        item_filter = ItemFilter(item_count, candidate, exclude, include_seen)
        writer = RecommendationWriter(model, item_filter, thread_pool, notes)
        if history:
            lines = writer.generate_history_lines(history, TextOptions(*text_options))
        elif similar_to:
            lines = writer.generate_similarity_lines(similar_to)
        else:
            lines = writer.generate_user_lines(user or ())
        write_lines(lines, output, notes)
