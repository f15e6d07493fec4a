"""`reshuffle fit`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reshuffle.cli.evaluate import print_evaluation
from reshuffle.cli.fit_options import FitOptions, add_fit_options
from reshuffle.cli.options import AsJson, ModelOutput, check_fraction, check_positive
from reshuffle.cli.plot_files import check_plot_path, write_plot
from reshuffle.cli.results import EXIT_NOT_CONVERGED, format_result, summarize_result

if TYPE_CHECKING:
    from reshuffle.api.fitting import FitOutput


@add_fit_options
def run_fit(
    options: FitOptions,
    output: ModelOutput,
    C: Annotated[
        float | None,
        typer.Option(
            "-C", callback=check_positive, help="Inverse penalty strength.", show_default="1"
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        typer.Option(min=0, help="Penalty weight, on the mean loss: 1 / (C * rows); 0 for none."),
    ] = None,
    cv: Annotated[
        int | None,
        typer.Option(min=2, help="Choose the penalty by cross-validation with this many folds."),
    ] = None,
    cv_rule: Annotated[
        Literal["min", "1se"] | None,
        typer.Option(
            help="The best penalty, or the strongest within one standard error.", show_default="min"
        ),
    ] = None,
    cv_groups: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep rows with equal values in one fold.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the held-out losses of --cv.")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            callback=check_fraction,
            help="Leave out this fraction of the rows, and print their metrics.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model. If it does not converge to --tol, it is still written; the exit status is 3."""
    if sum(option is not None for option in (C, alpha, cv)) > 1:
        raise typer.BadParameter("give only one of -C, --alpha and --cv")
    if cv is None and any(option is not None for option in (cv_rule, cv_groups, plot)):
        raise typer.BadParameter("--cv-rule, --cv-groups and --plot require --cv")
    options.check_output(output)
    if plot:
        if plot.resolve() == output.resolve():
            raise typer.BadParameter(f"-o and --plot must name different files, not both {output}")
        check_plot_path(plot, options)

    from reshuffle.api.fit_config import FitConfig
    from reshuffle.api.fitting import fit_model
    from reshuffle.api.holdout import evaluate_holdout
    from reshuffle.datasets.formats import ReadOptions
    from reshuffle.features.summary import describe_separation
    from reshuffle.models.model_file import write_model
    from reshuffle.optimize.messages import describe_nonconvergence

    read_options = ReadOptions(cv_groups=cv_groups, **options.read_keywords)
    config = FitConfig(
        C=C, alpha=alpha, cv=cv, cv_rule=cv_rule or "min", holdout=holdout, **options.fit_keywords
    )
    fit_output = fit_model(options.data, read_options, config)
    model, problem, validation = fit_output
    write_model(model, output)
    if plot and validation:
        write_plot(validation.plot(), plot)
    if not as_json:
        _print_fit(fit_output, output)
    evaluation = None
    if holdout:
        evaluation = evaluate_holdout(model, problem.size, options.data, read_options, config)
    if as_json:
        fields = {} if evaluation is None else {"holdout": evaluation.convert_to_json()}
        print(json.dumps(_summarize_fit(fit_output) | fields))
    elif evaluation is not None:
        print_evaluation(evaluation, f"{evaluation.row_count:,} held-out rows")
    if model.schema and (message := describe_separation(model.schema)):
        print(message, file=sys.stderr)
    if message := describe_nonconvergence(model.results[0]):
        print(message, file=sys.stderr)
    elif validation and validation.unconverged_results:
        message = describe_nonconvergence(validation.unconverged_results[0])
        print(f"In a fold of the cross-validation: {message}", file=sys.stderr)
    else:
        return
    raise typer.Exit(EXIT_NOT_CONVERGED)


def _summarize_fit(fit_output: FitOutput) -> dict[str, Any]:
    from reshuffle.features.summary import describe_columns
    from reshuffle.models.parameters import encode_parameters

    model, problem, validation = fit_output
    fields = summarize_result(model.results[0]) | {
        "rows": problem.size,
        "columns": problem.columns,
        "alpha": problem.alpha,
        "storage": problem.storage.description,
        "parameters": encode_parameters(model.parameters),
    }
    if model.schema:
        fields["features"] = describe_columns(model.schema)
    if validation:
        fields["cv"] = {
            "alphas": validation.alphas.tolist(),
            "losses": validation.mean_losses.tolist(),
            "standard_errors": validation.standard_errors.tolist(),
            "rule": validation.rule,
            "alpha_min": validation.alpha_min,
            "alpha_1se": validation.alpha_1se,
        }
    return fields


def _print_fit(fit_output: FitOutput, output: Path) -> None:
    from reshuffle.features.summary import describe_columns

    model, problem, validation = fit_output
    if model.schema:
        print(*describe_columns(model.schema), sep="\n")
    if validation:
        print(f"{'alpha':>10} {'C':>10} {'held-out loss':>14} {'standard error':>14}")
        markers = {validation.alpha_1se: "  (1se)", validation.alpha_min: "  (min)"}
        markers[validation.alpha] = "  <- chosen"
        for alpha, mean_loss, error in zip(
            validation.alphas, validation.mean_losses, validation.standard_errors, strict=True
        ):
            C, marker = 1 / (alpha * problem.total_weight), markers.get(alpha, "")
            print(f"{alpha:10.3g} {C:10.3g} {mean_loss:#14.6g} {error:14.2g}{marker}")
    location = "" if problem.storage.is_in_memory else f" {problem.storage.description}"
    shape = f"{problem.size:,} rows, {problem.columns:,} columns{location}"
    print(f"{shape}: {format_result(model.results[0])}. Wrote {output}.")
