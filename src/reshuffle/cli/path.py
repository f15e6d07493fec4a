"""`reshuffle path`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reshuffle.cli.fit_options import FitOptions, add_fit_options
from reshuffle.cli.options import AsJson
from reshuffle.cli.plot_files import check_plot_path, write_plot
from reshuffle.cli.results import EXIT_NOT_CONVERGED, summarize_result
from reshuffle.runtime.terminal import escape_controls
from reshuffle.runtime.validation import check_number

if TYPE_CHECKING:
    from reshuffle.model_selection.paths import PenaltyPath

_DEFAULT_ALPHA_COUNT = 50
_MAX_LISTED_NAMES = 3


@add_fit_options
def run_path(
    options: FitOptions,
    alphas: Annotated[
        str | None, typer.Option(metavar="NUMBERS", help="The penalties, separated by commas.")
    ] = None,
    alpha_count: Annotated[
        int | None,
        typer.Option(
            min=2,
            help="Or this many, from a nearly constant model down.",
            show_default=str(_DEFAULT_ALPHA_COUNT),
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the coefficients against the penalty.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a sequence of decreasing penalties, and list the columns as they enter the model."""
    if alphas is not None and alpha_count is not None:
        raise typer.BadParameter("give only one of --alphas and --alpha-count")
    grid = (alpha_count or _DEFAULT_ALPHA_COUNT) if alphas is None else _parse_alphas(alphas)
    options.check_output(None)
    if plot:
        check_plot_path(plot, options)

    from reshuffle.api.fit_config import FitConfig
    from reshuffle.api.fitting import fit_path
    from reshuffle.datasets.formats import ReadOptions
    from reshuffle.optimize.messages import describe_nonconvergence

    read_options, config = ReadOptions(**options.read_keywords), FitConfig(**options.fit_keywords)
    path = fit_path(options.data, read_options, config, grid)
    if plot:
        write_plot(path.plot(), plot)
    if as_json:
        print(json.dumps(_summarize_path(path)))
    else:
        _print_path(path)
    for alpha, result in zip(path.alphas, path.results, strict=True):
        if message := describe_nonconvergence(result):
            print(f"At alpha={alpha:.3g}: {message}", file=sys.stderr)
            raise typer.Exit(EXIT_NOT_CONVERGED)


def _parse_alphas(text: str) -> list[float]:
    try:
        return [check_number("alpha", float(part), zero=True) for part in text.split(",")]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--alphas") from None


def _summarize_path(path: PenaltyPath) -> dict[str, Any]:
    classes = path.problem.classes
    return {
        "alphas": path.alphas.tolist(),
        "names": path.column_names,
        "classes": None if classes is None else classes.tolist(),
        "coefficients": path.coefficients.tolist(),
        "intercepts": path.intercepts.tolist(),
        "fits": list(map(summarize_result, path.results)),
    }


def _print_path(path: PenaltyPath) -> None:
    import numpy as np

    problem, names = path.problem, path.column_names or []
    has_entered = np.zeros(problem.columns, bool)
    print(f"{'alpha':>10} {'objective':>12} {'gap':>8} {'nonzero':>8}  entering")
    for alpha, result in zip(path.alphas, path.results, strict=True):
        is_nonzero = problem.split(result.x)[0] != 0
        entering = np.flatnonzero(is_nonzero.any(axis=0) & ~has_entered)
        has_entered[entering] = True
        listed = ", ".join(names[index] for index in entering[:_MAX_LISTED_NAMES])
        if len(entering) > _MAX_LISTED_NAMES:
            listed += f" and {len(entering) - _MAX_LISTED_NAMES:,} more"
        gap = "none" if result.gap is None else f"{result.gap:.1e}"
        numbers = f"{alpha:10.3g} {result.objective:#12.6g} {gap:>8} {is_nonzero.sum():8,}"
        print(escape_controls(f"{numbers}  {listed}".rstrip()))
