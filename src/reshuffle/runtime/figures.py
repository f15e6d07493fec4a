"""What all plots share: the optional import of Matplotlib, the palette and the style of axes."""

from typing import Any

# Okabe and Ito's palette for colour-blind readers, without its low-contrast yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def import_figure_class() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("Plots need Matplotlib: pip install 'reshuffle[plot]'") from None
    return Figure


def style_axes(axes: Any) -> None:
    axes.grid(color="#dddddd")
    axes.spines[["top", "right"]].set_visible(False)
