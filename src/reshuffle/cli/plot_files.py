"""The `--plot` option: check its file before a fit, and write it afterwards."""

from pathlib import Path
from typing import Any

import typer

from reshuffle.cli.fit_options import FitOptions
from reshuffle.runtime.atomic_write import write_atomically
from reshuffle.runtime.figures import import_figure_class

# Without dates, equal plots give equal bytes.
_METADATA: dict[str, dict[str, None]] = {
    ".png": {},
    ".svg": {"Date": None},
    ".pdf": {"CreationDate": None},
}
_DOTS_PER_INCH = 150


def check_plot_path(path: Path, options: FitOptions) -> None:
    if path.suffix.lower() not in _METADATA:
        raise typer.BadParameter(
            f"{path} must end with {', '.join(_METADATA)}", param_hint="--plot"
        )
    options.check_output(path)
    import_figure_class()  # fail before any computation if Matplotlib is missing


def write_plot(figure: Any, path: Path) -> None:
    import matplotlib as mpl

    suffix = path.suffix.lower()
    with write_atomically(path) as file, mpl.rc_context({"svg.hashsalt": "reshuffle"}):
        figure.savefig(file, format=suffix[1:], dpi=_DOTS_PER_INCH, metadata=_METADATA[suffix])
