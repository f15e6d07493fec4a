"""The text of convergence warnings."""

import math

from reshuffle.engine import driver
from reshuffle.engine.result import Result


def describe_nonconvergence(result: Result) -> str | None:
    """Return a warning about `result`, or None if it converged or ended as requested."""
    if result.message == driver.UNBOUNDED:
        return (
            "No minimiser exists: the objective keeps decreasing as some coefficients grow without "
            "bound, as when classes are separable. Add a penalty."
        )
    if result.message not in (driver.EPOCH_LIMIT_REACHED, driver.STALLED):
        return None
    remedy = "more epochs" if result.message == driver.EPOCH_LIMIT_REACHED else "a stronger penalty"
    accuracy = "Its stopping criterion is not met, and no bound on its error is known."
    if result.gap is not None:
        value = "" if math.isnan(result.objective) else f", {result.objective:.6g},"
        accuracy = (
            f"Its objective{value} is certified only to within {result.gap:.2g} of the optimum."
        )
    return (
        f"Not converged: the fit {result.message} at epoch {result.epochs}. {accuracy} "
        f"Use {remedy} or a larger tolerance."
    )
