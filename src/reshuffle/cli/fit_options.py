"""The options that `reshuffle fit` and `reshuffle path` share: the data and the objective."""

import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from reshuffle.cli.options import (
    Checkpoint,
    Decimal,
    Encoding,
    Header,
    Jobs,
    Quoting,
    RowOrder,
    Seed,
    Separator,
)
from reshuffle.cli.outputs import check_output
from reshuffle.io.paths import expand_paths
from reshuffle.models.registry import LOSS_NAMES, LOSS_PARAMETERS

if TYPE_CHECKING:
    LossName = str
else:
    LossName = Literal[LOSS_NAMES]  # Typer reads the choices from a Literal

Bounds = Annotated[
    list[str] | None,
    typer.Option(metavar="[COLUMNS=]BOUND", help="Bound their coefficients, or all of them."),
]


class FitOptions(NamedTuple):
    data: list[Path]
    read_keywords: dict[str, Any]
    """For `ReadOptions`."""
    fit_keywords: dict[str, Any]
    """For `FitConfig`."""

    def check_output(self, output: Path | None) -> None:
        directories = self.fit_keywords["checkpoint"], self.fit_keywords["cache"]
        check_output(output, [*self.data, *expand_paths(self.data)], directories)


def _parse_values(flag: str, entries: list[str] | None, zero_columns: list[str] | None) -> Any:
    """Return a mapping from `entries` of COLUMNS=NUMBER, or the number if it stands alone."""
    values = dict.fromkeys(zero_columns or (), 0.0)
    for entry in entries or ():
        columns, _, text = entry.rpartition("=")  # the name of a category contains "=" too
        try:
            value = float(text)
        except ValueError:
            raise typer.BadParameter(f"{entry!r} must end with a number", param_hint=flag) from None
        if values.setdefault(columns, value) is not value and values[columns] != value:
            message = f"{columns or 'every column'} has both {values[columns]:g} and {value:g}"
            raise typer.BadParameter(message, param_hint=flag)
    if "" in values and len(values) > 1:
        message = f"{values['']:g} is for every column, so it cannot be combined with named ones"
        raise typer.BadParameter(message, param_hint=flag)
    return values.get("", values or None)


def _check_loss_parameter(loss: str, name: str, value: float) -> None:
    """Report a value that `loss` does not accept as a usage error."""
    from reshuffle.linear.losses import create_loss

    try:
        create_loss(loss, **{name: value})
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{name}") from None


def _parse_options(
    data: Annotated[
        list[Path],
        typer.Argument(
            help="Tables or LIBSVM files, patterns or directories; - is standard input."
        ),
    ],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of a table to predict.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="Sample weights.")] = None,
    offset: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Added to the linear predictors.")
    ] = None,
    exposure: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Multiplies the mean: its logarithm is the offset."),
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Read these as categories.")
    ] = None,
    numeric: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Read these as numbers.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Read these as weighted words.")
    ] = None,
    date: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Read these as dates.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date such as 01/02/2024.")
    ] = None,
    spline: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Fit a curve in each of these.")
    ] = None,
    interaction: Annotated[
        list[str] | None, typer.Option(metavar="A:B", help="Add the products of two columns.")
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Markers of a missing number.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Ignore these.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    quoting: Quoting = None,
    header: Header = None,
    loss: Annotated[LossName, typer.Option(help="The loss.")] = "logistic",
    class_weight: Annotated[
        Literal["balanced"] | None, typer.Option(help="Give every class the same total weight.")
    ] = None,
    l1_ratio: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="The penalty's L1 fraction.", show_default="0; 1 with --group-lasso"
        ),
    ] = None,
    standardize: Annotated[
        bool | None,
        typer.Option(
            help="Penalise numeric columns in units of their standard deviations.",
            show_default="for tables",
        ),
    ] = None,
    unpenalized: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Do not penalise these.")
    ] = None,
    penalty_factor: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS=FACTOR", help="Multiply their penalty.")
    ] = None,
    nonnegative: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Keep their coefficients >= 0.")
    ] = None,
    lower_bound: Bounds = None,
    upper_bound: Bounds = None,
    group_lasso: Annotated[
        bool, typer.Option("--group-lasso", help="Select each column of a table as a whole.")
    ] = False,
    intercept: Annotated[bool, typer.Option(help="Fit an intercept.")] = True,
    epochs: Annotated[int, typer.Option(min=1, help="The maximum number of epochs.")] = 1000,
    tol: Annotated[float, typer.Option(min=0, help="Stop at gap <= tol * objective.")] = 1e-6,
    order: RowOrder = "reshuffle",
    seed: Seed = 0,
    first_index: Annotated[
        int | None,
        typer.Option(min=0, max=1, help="The first column's index.", show_default="0 if used"),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="The memory limit, such as 500M.", show_default="available memory"
        ),
    ] = None,
    checkpoint: Checkpoint = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Cache the blocks of a fit from disk here.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask cluster's workers.")
    ] = None,
    jobs: Jobs = None,
    **loss_parameters: float | None,
) -> FitOptions:
    for name, value in loss_parameters.items():
        if value is not None:
            _check_loss_parameter(loss, name, value)
    if group_lasso and l1_ratio == 0:
        raise typer.BadParameter("--group-lasso changes the L1 term, so --l1-ratio cannot be 0")
    if "" in (*(unpenalized or ()), *(nonnegative or ())):
        raise typer.BadParameter("--unpenalized and --nonnegative need the names of columns")
    lower = _parse_values("--lower-bound", lower_bound, nonnegative)
    upper = _parse_values("--upper-bound", upper_bound, None)
    read_keywords = {
        "target": target,
        "weight": weight,
        "offset": offset,
        "exposure": exposure,
        "categorical": categorical or (),
        "numeric": numeric or (),
        "text": text or (),
        "date": date or (),
        "date_order": date_order,
        "spline": spline or (),
        "interaction": interaction or (),
        "drop": drop or (),
        "missing": missing or (),
        "first_index": first_index,
        "separator": separator,
        "decimal": decimal,
        "encoding": encoding,
        "quoting": quoting,
        "header": header,
    }
    fit_keywords = {
        "loss": loss,
        "l1_ratio": float(group_lasso) if l1_ratio is None else l1_ratio,
        "class_weight": class_weight,
        "loss_parameters": loss_parameters,
        "fit_intercept": intercept,
        "penalty_factor": _parse_values("--penalty-factor", penalty_factor, unpenalized),
        "standardize": standardize,
        "bounds": None if lower is upper is None else (lower, upper),
        "groups": "columns" if group_lasso else None,
        "epochs": epochs,
        "tol": tol,
        "order": order,
        "seed": seed,
        "memory": memory,
        "checkpoint": checkpoint,
        "cache": cache,
        "scheduler": scheduler,
        "n_jobs": jobs,
        "verbose": sys.stderr.isatty(),
    }
    return FitOptions(data, read_keywords, fit_keywords)


def _iterate_options() -> Iterator[inspect.Parameter]:
    """Yield the parameters of `_parse_options`, with one for each loss parameter after `loss`."""
    *parameters, _ = inspect.signature(_parse_options).parameters.values()
    for parameter in parameters:
        yield parameter
        for name, (text, default) in LOSS_PARAMETERS.items() if parameter.name == "loss" else ():
            annotation = Annotated[float | None, typer.Option(help=text, show_default=default)]
            yield parameter.replace(name=name, default=None, annotation=annotation)


def add_fit_options(
    command: Callable[..., None], omitted: tuple[str, ...] = ()
) -> Callable[..., None]:
    """Replace the first parameter of `command`, a `FitOptions`, by the options that build it.

    The options named in `omitted` get no flag, and keep their defaults.
    """
    shared = {option.name: option for option in _iterate_options() if option.name not in omitted}
    _, *own = inspect.signature(command).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]

    def run_command(**arguments: Any) -> None:
        command(_parse_options(**{name: arguments.pop(name) for name in shared}), **arguments)

    run_command.__doc__ = command.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command
