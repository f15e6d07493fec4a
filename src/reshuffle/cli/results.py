"""A fit's result as text, as JSON fields and as an exit status."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reshuffle.engine.result import Result

EXIT_NOT_CONVERGED = 3


def summarize_result(result: Result) -> dict[str, Any]:
    """Return the fields that `--json` prints."""
    return {
        "objective": result.objective,
        "gap": result.gap,
        "converged": result.converged,
        "epochs": result.epochs,
        "method": result.method,
    }


def format_result(result: Result) -> str:
    bound = "no certificate" if result.gap is None else f"within {result.gap:.1e} of the optimum"
    return (
        f"objective {result.objective:#.6g}, {bound} "
        f"({result.message}; {result.epochs} epochs, {result.method})"
    )
