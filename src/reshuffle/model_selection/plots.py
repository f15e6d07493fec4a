"""Plot a coefficient path and a cross-validation curve. Matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import isotonic_regression

from reshuffle.models.validation_curve import ValidationCurve
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.figures import COLOURS, import_figure_class, style_axes
from reshuffle.runtime.terminal import escape_controls
from reshuffle.runtime.validation import check_count

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear

_FIGURE_SIZE = 8.0, 4.8  # inches
_MAX_CURVE_COUNT = 1000  # more would be indistinguishable, and slow to draw
_MAX_NAME_LENGTH = 32
_LINE_STYLES = "-", "--", ":"
_LABEL_FONT_SIZE, _LABEL_SPACING = 9, 0.045  # the spacing is a fraction of the axes' height
_LABEL_X = 1.04  # relative to the axes' width


def _prepare_axes(axes: Any, alphas: Floats, ylabel: str) -> Any:
    """Return `axes`, or new ones, with the penalty decreasing from left to right."""
    if axes is None:
        axes = import_figure_class()(figsize=_FIGURE_SIZE, layout="constrained").add_subplot()
    if alphas.all():
        axes.set_xscale("log")
    elif alphas.any():  # linear from the last decade down to alpha = 0
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(alphas[alphas > 0].min())))
    axes.xaxis.set_inverted(True)
    axes.set(xlabel="alpha", ylabel=ylabel)
    style_axes(axes)
    return axes


def _rank_coefficients(points: list[Floats], scales: Floats) -> Array:
    """Return the indices of the nonzero curves, with those that enter early or grow large first."""
    scores = np.zeros(len(scales))
    for point in points:
        sizes = np.abs(point[: len(scales)]) * scales
        scores += sizes / (sizes.max() or 1.0)
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]


def _shorten_name(name: str) -> str:
    """Elide the middle, since a category's name ends with its level."""
    name, half = escape_controls(" ".join(name.split())), _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"


def _create_labels(problem: Linear, indices: Array) -> list[str]:
    names = problem.column_names.list_names() if problem.column_names else None
    labels = []
    for column, output in zip(*np.divmod(indices, problem.output_count), strict=True):
        label = _shorten_name(names[column]) if names else f"column {column}"
        if problem.classes is not None and problem.output_count > 1:
            label += f" [{_shorten_name(str(problem.classes[output]).removesuffix('.0'))}]"
        labels.append(label)
    return labels


def _spread_positions(positions: Floats) -> Floats:
    """Return the nearest positions from 0 to 1 that keep their order and do not overlap."""
    order = positions.argsort(kind="stable")
    offsets = min(_LABEL_SPACING, 1 / len(positions)) * np.arange(len(positions))
    result = np.empty(len(positions))
    starts = isotonic_regression(positions[order] - offsets).x
    result[order] = starts.clip(0, 1 - offsets[-1]) + offsets
    return result


def _label_curves(axes: Any, lines: list[Any], labels: list[str]) -> None:
    """Write each label to the right of the axes, with a leader from the end of its line."""
    bottom, top = axes.get_ylim()
    ends = np.array([line.get_xydata()[-1] for line in lines])
    positions = _spread_positions((ends[:, 1] - bottom) / (top - bottom))
    for line, label, end, position in zip(lines, labels, ends, positions, strict=True):
        axes.annotate(
            label,
            end,
            (_LABEL_X, position),
            textcoords="axes fraction",
            arrowprops={
                "arrowstyle": "-",
                "color": line.get_color(),
                "lw": 0.5,
                "relpos": (0, 0.5),
            },
            annotation_clip=False,
            color=line.get_color(),
            fontsize=min(_LABEL_FONT_SIZE, _LABEL_FONT_SIZE / (_LABEL_SPACING * len(lines))),
            verticalalignment="center",
            parse_math=False,
            usetex=False,
        )


def plot_coefficient_path(
    problem: Linear, alphas: Floats, points: list[Floats], axes: Any, label_count: int
) -> Any:
    """Return the figure of `PenaltyPath.plot`. `points[k]` is the solution at `alphas[k]`."""
    label_count = check_count("label_count", label_count, 0)
    settings, scales, ylabel = problem.column_settings, np.ones(problem.columns), "coefficient"
    if settings and settings.is_standardized.any():
        scales, ylabel = settings.scales, "standardised coefficient"
    scales = scales.repeat(problem.output_count)
    ranking = _rank_coefficients(points, scales)
    indices = ranking[:_MAX_CURVE_COUNT]
    curves = (np.array([point[indices] for point in points]) * scales[indices]).T
    axes = _prepare_axes(axes, alphas, ylabel)
    title = f"{len(ranking):,} of {len(scales):,} coefficients are nonzero on the path"
    title += f"; the leading {len(indices):,} are drawn" * (len(indices) < len(ranking))
    axes.set_title(title, fontsize=10)
    axes.plot(alphas, np.zeros(len(alphas)), color="black", lw=0.6)
    marker = "o" if alphas[0] == alphas[-1] else None
    axes.plot(alphas, curves[label_count:].T, color="#bbbbbb", lw=0.6, marker=marker)
    lines = []
    for rank, curve in enumerate(curves[:label_count]):
        cycle, colour_index = divmod(rank, len(COLOURS))
        line_style = _LINE_STYLES[cycle % len(_LINE_STYLES)]
        lines += axes.plot(alphas, curve, color=COLOURS[colour_index], ls=line_style, marker=marker)
    axes.margins(x=0)
    if lines:
        _label_curves(axes, lines, _create_labels(problem, indices[:label_count]))
    return axes.get_figure(root=True)


def plot_validation_curve(curve: ValidationCurve, axes: Any) -> Any:
    """Return the figure of `CrossValidation.plot`."""
    axes = _prepare_axes(axes, curve.alphas, "held-out loss")
    mean_losses = np.where(np.isfinite(curve.mean_losses), curve.mean_losses, np.nan)
    with np.errstate(invalid="ignore"):  # a loss that overflowed has no standard error
        standard_errors, alpha_1se = curve.standard_errors, curve.alpha_1se
    axes.errorbar(
        curve.alphas,
        mean_losses,
        standard_errors,
        fmt="o-",
        color=COLOURS[0],
        ecolor="#999999",
        ms=4,
        capsize=2,
        label=f"mean of {curve.losses.shape[1]:,} folds ± standard error",
    )
    for rule, alpha, colour, line_style in (
        ("min", curve.alpha_min, COLOURS[1], "--"),
        ("1se", alpha_1se, COLOURS[2], ":"),
    ):
        if not np.isnan(alpha):
            label = f"{rule}: alpha = {alpha:.3g}{' (selected)' * (rule == curve.rule)}"
            axes.axvline(alpha, color=colour, ls=line_style, label=label)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=9)
    return axes.get_figure(root=True)
