"""`reshuffle show`."""

import json
import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reshuffle.cli.options import AsJson, ModelPath
from reshuffle.cli.results import format_result, summarize_result
from reshuffle.runtime.terminal import escape_controls

if TYPE_CHECKING:
    from reshuffle.models.model import Model


def _print_coefficients(model: Model, as_json: bool) -> None:
    from reshuffle.models.model import get_coefficient_names

    if as_json:
        from reshuffle.export.json_document import format_json

        return print(format_json(model, keep_zeros=True), end="")
    output_count, column_count = model.coef.shape
    names = get_coefficient_names(column_count, model.schema, model.column_names, model.first_index)
    classes = None if model.classes is None else model.classes.tolist()
    from reshuffle.io.spreadsheet import format_cell

    titles = ["coefficient"] if output_count == 1 else classes or range(output_count)
    header = "\t".join(format_cell(str(title), is_csv=True) for title in ("name", *titles))
    values = [model.intercept.tolist(), *model.coef.T.tolist()]
    row_template = "%s" + "\t%r" * output_count + "\n"
    rows = zip(["(intercept)", *names], values, strict=True)
    lines = (row_template % (format_cell(name, is_csv=True), *row) for name, row in rows)
    sys.stdout.buffer.writelines(map(str.encode, chain([header + "\n"], lines)))
    sys.stdout.buffer.flush()


def _summarize_linear_model(model: Model) -> dict[str, Any]:
    from reshuffle.features.transforms.base import get_source_name

    fields: dict[str, Any] = {
        "columns": model.coef.shape[1],
        "nonzero": int((model.coef != 0).sum()),
        "first_index": None if model.schema else model.first_index,
        "classes": None if model.classes is None else model.classes.tolist(),
        "intercept": model.intercept.tolist(),
    }
    if model.validations:
        curve = model.validations[0]
        fields["cv"] = {"folds": curve.losses.shape[1], "rule": curve.rule}
    if schema := model.schema:
        fields |= {
            "target": schema.target,
            "exposure" if schema.is_exposure else "offset": schema.offset,
            "numbers": list(schema.numeric),
            "categories": dict(zip(schema.categorical, schema.category_counts, strict=True)),
        }
        for transform in schema.derived:
            fields.setdefault(f"{transform.kind}s", []).append(get_source_name(transform))
    return fields


def run_show(
    model_path: ModelPath,
    coefficients: Annotated[
        bool, typer.Option("--coefficients", help="List the coefficients by name instead.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Describe a model and the result of its fit."""
    from reshuffle.models.model import Model
    from reshuffle.models.model_file import read_model

    model = read_model(model_path)
    fields: dict[str, Any] = {"estimator": model.estimator, "parameters": model.parameters}
    if isinstance(model, Model):
        if coefficients:
            return _print_coefficients(model, as_json)
        fields, results = fields | _summarize_linear_model(model), model.results
    elif coefficients:
        raise typer.BadParameter(
            f"--coefficients is for linear models, and {model_path} contains a {model.estimator}"
        )
    else:
        fields |= {"users": len(model.ids[0]), "items": len(model.ids[1])}
        fields, results = fields | model.summarize_settings(), [model.result]
    if as_json:
        print(json.dumps({**fields, "fits": list(map(summarize_result, results))}, default=str))
        return
    fields["parameters"] = ", ".join(f"{name}={value}" for name, value in model.parameters.items())
    for name, value in [*fields.items(), *(("fit", format_result(result)) for result in results)]:
        if value is not None:
            print(escape_controls(f"{name.replace('_', ' '):12} {value}"))
