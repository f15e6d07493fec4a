"""A theorem's bound on the error of a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass

DISTANCE, GAP = "squared distance", "objective gap"
MAX_EPOCHS = 1e40
"""A search for a number of epochs ends here."""


@dataclass(frozen=True)
class Guarantee:
    """A bound on the expected error after `epochs` epochs.

    Attributes
    ----------
    name : str
        The theorem or the source of the bound.
    measure : "squared distance" or "objective gap"
    epochs : int
    applies : bool
    step : float
        The step size; NaN if the theorem is not about this problem.
    reason : str
        Why it does not apply; empty if it does.
    epochs_needed : int or None
        The fewest epochs for which its own step meets its precondition; None if there are none.
    bound : float
        The sharp form, from summing the proof's recursion. Infinite if the theorem does not apply.
    paper_bound : float
        The looser form that the paper states, for the theorem's own step.
    run : str
        The kind of run that the bound is about.
    """

    name: str
    measure: str
    epochs: int
    step: float = math.nan
    reason: str = ""
    epochs_needed: int | None = None
    bound: float = math.inf
    paper_bound: float = math.inf
    run: str = ""

    @property
    def applies(self) -> bool:
        return not self.reason

    def __str__(self) -> str:
        if self.reason:
            return f"{self.name} does not apply: {self.reason}."
        return (
            f"{self.name} ({self.run}): after {self.epochs:,} epochs of step {self.step:.4g}, the "
            f"expected {self.measure} is at most {self.bound:.3g}."
        )


def find_min_epochs(is_sufficient: Callable[[int], bool]) -> int | None:
    """Return the least epoch count that satisfies a monotone predicate, or None."""
    low, high = 0, 1
    while not is_sufficient(high):
        if high > MAX_EPOCHS:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return high


def compute_contraction(rate: float, count: float) -> float:
    """Return (1 - rate) ** count, accurately for tiny rates."""
    return math.exp(count * math.log1p(-rate)) if rate < 1 else 0.0
