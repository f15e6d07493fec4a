"""One self-contained page with a model's metrics, plots and column effects."""

import os
from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np

from reshuffle.evaluation.effects import Effects
from reshuffle.evaluation.results import Evaluation, format_number
from reshuffle.report.evaluation_plots import (
    LINE_STYLES,
    draw_calibration,
    draw_residuals,
    draw_roc_curves,
)
from reshuffle.report.page import (
    render_heading,
    render_image,
    render_paragraph,
    render_table,
    write_page,
)
from reshuffle.runtime.figures import COLOURS
from reshuffle.runtime.terminal import escape_controls

_VISIBLE_ROW_COUNT, _MAX_ROW_COUNT = 25, 1000  # of a table; the rest are collapsed, then omitted
_MAX_PLOTTED_TARGETS = 6
_LISTED_FEATURE_COUNT = 2  # of each sign, for a column
_MAX_NAME_LENGTH = 80

_DEFINITIONS = {
    "accuracy": "the fraction of correct classes",
    "balanced_accuracy": "the mean recall of the classes",
    "roc_auc": "the probability that a positive row outscores a negative one",
    "average_precision": "the mean precision at the thresholds of the positive rows",
    "log_loss": "the mean negative log probability of the true class",
    "brier_score": "the mean squared error of the probabilities",
    "calibration_error": "the mean distance of the calibration curve from the diagonal",
    "rmse": "the root mean squared error",
    "mae": "the mean absolute error",
    "r2": "the fraction of the target's variance that is explained",
    "bias": "the mean prediction minus the mean target",
    "deviance": "twice the mean loss",
    "pinball_loss": "the mean of the quantile loss",
    "loss": "the mean of the loss that the fit minimised",
}
_STYLE = f"""<style>
.figures {{ display: flex; flex-wrap: wrap; gap: 1rem 2rem }}
figure {{ margin: .5rem 0; flex: 0 1 30rem; min-width: 0 }}
figure img {{ width: 100% }}
figcaption, .features {{ color: #555; font-size: .875rem }}
.key {{ display: inline-block; width: 1.5rem; margin-right: .4rem; vertical-align: middle }}
.note {{ border-left: 3px solid {COLOURS[4]}; padding-left: .6rem }}
.effect {{ display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 2fr) minmax(0, 3fr);
          gap: 0 1rem; padding: .25rem 0; border-bottom: 1px solid #e3e3e3 }}
.bar {{ display: inline-block; height: .8rem; margin-right: .4rem; background: {COLOURS[0]} }}
.features span {{ display: block }}
bdi {{ overflow-wrap: anywhere }}
.classes td:first-child {{ overflow-wrap: anywhere; min-width: 5.5rem }}
summary {{ cursor: pointer; margin: .5rem 0 }}
@media (max-width: 40rem) {{
  th, td {{ padding-right: .6rem }}
  .effect {{ grid-template-columns: minmax(0, 1fr) minmax(0, 1fr) }}
  .features {{ grid-column: 1 / -1 }}
}}
</style>"""


def _shorten_name(name: Any) -> str:
    text = escape_controls(str(name))
    return text[:_MAX_NAME_LENGTH] + "..." * (len(text) > _MAX_NAME_LENGTH)


def _render_name(name: Any) -> str:
    """Isolate the name, so that right-to-left text does not reorder the numbers beside it."""
    return f"<bdi>{escape(_shorten_name(name))}</bdi>"


def _render_plot(figure: Any, title: str, caption: str, legend: str = "") -> str:
    image = render_image(figure, f"{title} {caption}")
    caption = f"<b>{escape(title)}</b> {escape(caption)}{legend}"
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _render_details(summary: str, content: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{content}</details>"


def _generate_plots(evaluation: Evaluation) -> Iterator[str]:
    is_binary = len(evaluation.classes) == 2
    if curves := evaluation.roc_curves:
        legend = "".join(
            f'<br><span class="key" style="border-top: 3px {line_style} {colour}"></span>'
            f"{_render_name(label)}: AUC {format_number(evaluation.classes[label].roc_auc)}"
            for label, colour, line_style in zip(curves, COLOURS, LINE_STYLES, strict=False)
        )
        caption = "The diagonal is a ranking by chance."
        if not is_binary:
            caption = f"The {len(curves)} most frequent classes, each against the rest. {caption}"
        yield _render_plot(draw_roc_curves(curves.values()), "ROC curve.", caption, legend)
    if evaluation.calibration:
        labels = (
            ("predicted probability", "observed frequency")
            if is_binary
            else ("probability of the predicted class", "accuracy")
        )
        caption = "Bins of equal weight. Accurate probabilities lie on the diagonal."
        legend = f"<br>Class {_render_name(list(evaluation.classes)[1])}" if is_binary else ""
        yield _render_plot(
            draw_calibration(evaluation.calibration, *labels), "Calibration.", caption, legend
        )
    for k, residuals in enumerate(evaluation.residuals[:_MAX_PLOTTED_TARGETS]):
        suffix = f" of target {k}" * (len(evaluation.residuals) > 1)
        figure = draw_calibration(residuals.calibration, "mean prediction", "mean target")
        caption = "Bins of equal weight. Unbiased predictions lie on the diagonal."
        yield _render_plot(figure, f"Calibration{suffix}.", caption)
        caption = f"{len(residuals.residuals):,} random rows. The line is the mean of each bin."
        yield _render_plot(draw_residuals(residuals), f"Residuals{suffix}.", caption)


def _generate_classes(evaluation: Evaluation) -> Iterator[str]:
    header, *rows = evaluation.tabulate_classes()
    rows = [[_shorten_name(label), *cells] for label, *cells in rows]
    yield render_heading("Classes")
    yield '<div class="classes">' + render_table([header, *rows[:_VISIBLE_ROW_COUNT]])
    if other_rows := rows[_VISIBLE_ROW_COUNT:]:
        yield _render_details(f"{len(other_rows):,} more", render_table([header, *other_rows]))
    yield "</div>"


def _render_features(effects: Effects) -> list[str]:
    """Return each listed column's most positive and most negative coefficients."""
    columns, model = effects.columns, effects.columns.model
    feature_names = model.schema.get_feature_names() if model.schema else None
    outputs = (
        [f"target {k}" for k in range(len(model.coef))] if model.classes is None else model.classes
    )
    cells, order = [], columns.source_indices.argsort(stable=True)
    starts = np.append(0, np.bincount(columns.source_indices, minlength=columns.count).cumsum())
    for index in effects.indices[:_MAX_ROW_COUNT]:
        features = order[starts[index] : starts[index + 1]]
        coef = columns.coef[features].ravel()
        descending, lines = np.argsort(-coef, stable=True), []
        highest, lowest = descending[:_LISTED_FEATURE_COUNT], descending[-_LISTED_FEATURE_COUNT:]
        for position in (*highest[coef[highest] > 0], *lowest[coef[lowest] < 0]):
            feature, output = divmod(position, len(model.coef))
            name = feature_names[features[feature]] if feature_names else columns.get_name(index)
            is_number = name == columns.get_name(index)
            text = f"{coef[position]:+.3g} {'per unit' if is_number else _render_name(name)}"
            lines.append(
                f"{text} for {_render_name(outputs[output])}" if len(model.coef) > 1 else text
            )
        cells.append("".join(f"<span>{line}</span>" for line in lines))
    return cells


def _generate_effects(effects: Effects) -> Iterator[str]:
    yield render_heading("Effects of the columns")
    yield render_paragraph(
        "An effect is the standard deviation, over these rows, of a column's contribution to the "
        "linear predictor. It describes the model, not a cause: correlated columns share an "
        "effect. The column's highest and lowest coefficients follow it."
    )
    if (classes := effects.columns.model.classes) is not None and len(classes) == 2:
        yield f"<p>A positive coefficient favours the class <b>{_render_name(classes[1])}</b>.</p>"
    max_effect = effects.values.max(initial=0) or 1.0
    rows = [
        f'<div class="effect"><div>{_render_name(name)}</div><div><span class="bar" '
        f'style="width: calc((100% - 5.5rem) * {value / max_effect:.3f})"></span>'
        f'{format_number(value)}</div><div class="features">{features}</div></div>'
        for (name, value), features in zip(
            effects.list_effects(_MAX_ROW_COUNT), _render_features(effects), strict=True
        )
    ]
    yield from rows[:_VISIBLE_ROW_COUNT]
    if other_rows := rows[_VISIBLE_ROW_COUNT:]:
        yield _render_details(f"{len(other_rows):,} more", "\n".join(other_rows))
    if omitted_count := effects.columns.count - len(rows):
        yield render_paragraph(f"{omitted_count:,} columns with smaller or no effects are omitted.")


def write_evaluation_page(
    path: str | os.PathLike[str], title: str, evaluation: Evaluation, effects: Effects
) -> None:
    model = effects.columns.model
    target = model.schema and model.schema.target
    subject = f"{model.estimator} of {_shorten_name(target)}" if target else model.estimator
    definitions = "".join(render_paragraph(f"{name}: {_DEFINITIONS[name]}.") for name in evaluation)
    parts = [
        _STYLE,
        render_paragraph(
            f"{subject}, with {model.loss.name} loss, on {evaluation.row_count:,} rows. The "
            "constant model is the best one for these rows that uses no feature."
        ),
        *(f'<p class="note">{escape(escape_controls(note))}</p>' for note in evaluation.notes),
        render_table(evaluation.tabulate_metrics()),
        _render_details("Definitions", definitions),
        f'<div class="figures">{"".join(_generate_plots(evaluation))}</div>',
        *(_generate_classes(evaluation) if evaluation.classes else ()),
        *_generate_effects(effects),
    ]
    write_page(path, title, parts)
