"""The result of a run, and its history."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from reshuffle.runtime.arrays import Floats

if TYPE_CHECKING:
    from reshuffle.theory.guarantee import Guarantee


class Epoch(NamedTuple):
    """A row of the history.

    Where `exact` is false, no certificate was computed: `objective` is the mean of the losses
    evaluated during the epoch plus the penalty at its end, and `gap` is None. The epochs of a
    `FiniteSum` evaluate no losses, so its `objective` is NaN there.
    """

    epoch: int
    method: str
    objective: float
    gap: float | None
    exact: bool


@dataclass(frozen=True, eq=False)
class Result:
    """The final point of a run, with the objective and the gap evaluated at that point.

    Attributes
    ----------
    x : ndarray
        The final point.
    objective : float
        Mean loss plus penalty; NaN for a `FiniteSum` without a `value`.
    gap : float or None
        A certified upper bound on objective minus optimum; None where no bound exists.
    converged : bool
        Whether gap <= tol * |objective|, or else the method's own stopping rule holds.
    message : str
        The reason for termination.
    history : list of Epoch
        One named tuple (epoch, method, objective, gap, exact) for each epoch. Where `exact` is
        false, `objective` is an estimate and `gap` is None.
    dispersion : float or None
        The negative binomial dispersion, if it was estimated. `objective` and `gap` are at it.
    epochs : int
        The number of epochs that ran.
    method : str
        The names of the methods that ran, joined by "+".
    """

    x: Floats = field(repr=False)
    objective: float
    gap: float | None
    converged: bool
    message: str
    history: list[Epoch] = field(repr=False)
    dispersion: float | None = field(default=None, kw_only=True, repr=False)

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def method(self) -> str:
        """The methods that ran, in order, such as "preconditioned+newton"."""
        return "+".join(dict.fromkeys(row.method for row in self.history))


@dataclass(frozen=True, eq=False)
class GuaranteedResult(Result):
    """The result with step="theorem": `guarantee` has the theorem, its step and its bound."""

    guarantee: Guarantee
