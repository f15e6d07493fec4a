"""The `reshuffle` command. Subcommands import their dependencies lazily, so help is fast."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from reshuffle import __version__
from reshuffle.cli.compare import run_compare
from reshuffle.cli.evaluate import run_evaluate
from reshuffle.cli.export import run_export
from reshuffle.cli.factorize import run_factorize
from reshuffle.cli.fit import run_fit
from reshuffle.cli.path import run_path
from reshuffle.cli.predict import run_predict
from reshuffle.cli.recommend import run_recommend
from reshuffle.cli.reproduce import run_reproduce
from reshuffle.cli.show import run_show
from reshuffle.cli.signals import handle_termination_signals
from reshuffle.cli.summarize import run_summarize
from reshuffle.runtime.terminal import escape_controls

_COMMANDS: dict[str, Callable[..., None]] = {
    "fit": run_fit,
    "path": run_path,
    "predict": run_predict,
    "evaluate": run_evaluate,
    "summarize": run_summarize,
    "show": run_show,
    "export": run_export,
    "factorize": run_factorize,
    "recommend": run_recommend,
    "compare": run_compare,
    "reproduce": run_reproduce,
}
# At the default threshold, collecting Numba's many long-lived objects takes a fifth of a short run.
_GC_THRESHOLD = 1_000_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_name, function in _COMMANDS.items():
    app.command(command_name, no_args_is_help=True)(function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"reshuffle {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit linear models by random reshuffling, with a certified bound on the error."""


def run_command(arguments: list[str]) -> None:
    """Run the subcommand that `arguments` name, and raise SystemExit."""
    try:
        app(arguments, prog_name="reshuffle")
    except (OSError, ValueError, MemoryError, FloatingPointError, ImportError) as error:
        cause = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}"
        sys.exit(escape_controls(f"Error: {cause}"))


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a report may name what the locale cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    with handle_termination_signals():
        run_command(sys.argv[1:])
