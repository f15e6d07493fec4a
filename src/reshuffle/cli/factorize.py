"""`reshuffle factorize`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from reshuffle.cli.options import (
    AsJson,
    Checkpoint,
    Decimal,
    Encoding,
    Header,
    Jobs,
    ModelOutput,
    Quoting,
    RowOrder,
    Seed,
    Separator,
)
from reshuffle.cli.outputs import check_output
from reshuffle.cli.results import EXIT_NOT_CONVERGED, format_result, summarize_result
from reshuffle.io.paths import expand_paths

ColumnName = Annotated[
    str | None, typer.Option(metavar="COLUMN", show_default="by name or position")
]


def run_factorize(
    ratings: Annotated[
        list[Path],
        typer.Argument(help="Tables of user, item and optional rating; - is standard input."),
    ],
    output: ModelOutput,
    user: ColumnName = None,
    item: ColumnName = None,
    rating: ColumnName = None,
    implicit: Annotated[
        bool,
        typer.Option(
            "--implicit",
            help="Rank items by which pairs occur, with any ratings or counts as their weights. "
            "It is the default for a table without ratings.",
        ),
    ] = False,
    rank: Annotated[
        int | None, typer.Option(min=0, help="The number of factors.", show_default="learned")
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(min=0, help="The penalty; 0 for none.", show_default="learned")
    ] = None,
    confidence: Annotated[
        float | None,
        typer.Option(min=0, help="The extra weight of an implicit pair.", show_default="learned"),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="The maximum number of epochs.")] = 500,
    tol: Annotated[
        float,
        typer.Option(
            min=0, help="A smaller improvement halves the step size, or ends an implicit fit."
        ),
    ] = 0.01,
    order: RowOrder = "reshuffle",
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    quoting: Quoting = None,
    header: Header = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Fit low-rank factors to ratings, or to implicit feedback such as clicks."""
    column_names = [name for name in (user, item, rating) if name is not None]
    if column_names and (None in (user, item) or (rating is None and not implicit)):
        raise typer.BadParameter(
            "give all of --user, --item and --rating, or none, or --user and --item with "
            f"--implicit; got only {column_names}"
        )
    check_output(output, [*ratings, *expand_paths(ratings)], [checkpoint])

    from reshuffle.datasets.ratings import RatingReader
    from reshuffle.io.dialects import TextOptions
    from reshuffle.models.model_file import write_model
    from reshuffle.models.recommender import Recommender, convert_to_ids
    from reshuffle.optimize import factorization
    from reshuffle.optimize.messages import describe_nonconvergence
    from reshuffle.runtime.thread_pool import ThreadPool

    options = TextOptions(separator, decimal, encoding, quoting, header)
    with ThreadPool(jobs) as thread_pool:
        dataset = RatingReader(thread_pool, column_names, options, implicit).read_ratings(ratings)
    implicit = implicit or dataset.values is None
    factors, result = factorization.factorize_ratings(
        dataset.users,
        dataset.items,
        dataset.values,
        implicit=implicit,
        rank=rank,
        alpha=alpha,
        confidence=confidence,
        order=order,
        epochs=epochs,
        tol=tol,
        seed=seed,
        checkpoint=checkpoint,
        n_jobs=jobs,
        verbose=sys.stderr.isatty(),
    )
    parameters = {"rank": rank, "alpha": alpha, "max_iter": epochs, "tol": tol, "order": order}
    if implicit:
        parameters |= {"implicit": True, "confidence": confidence}
    ids = convert_to_ids(dataset.user_ids), convert_to_ids(dataset.item_ids)
    model = Recommender(parameters | {"random_state": seed}, factors, ids, dataset.columns, result)
    write_model(model, output)
    counts = {"ratings": len(dataset.users), "users": len(ids[0]), "items": len(ids[1])}
    if as_json:
        print(json.dumps(summarize_result(result) | counts | model.summarize_settings()))
    else:
        shape = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        if implicit:
            kind = "without counts" if dataset.values is None else "with counts"
            shape = shape.replace("ratings", f"implicit pairs {kind}")
        print(f"{shape}: {format_result(result)}. Wrote {output}.")
    if message := describe_nonconvergence(result):
        print(message, file=sys.stderr)
        raise typer.Exit(EXIT_NOT_CONVERGED)
