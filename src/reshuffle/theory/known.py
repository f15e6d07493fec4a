"""The constants of a problem and a starting point."""

import math
from dataclasses import dataclass, field

from reshuffle.runtime.arrays import Floats

EXACT, BOUND, SUPPLIED = "exact", "bound", "supplied"
_DISPLAYED_NAMES = (
    "mu",
    "mu_c",
    "L",
    "LF",
    "LH",
    "D",
    "G",
    "Delta",
    "delta",
    "rho",
    "r0",
    "G_star",
    "s2",
)


@dataclass(frozen=True, eq=False)
class Constants:
    """The constants of a problem and a starting point. An unknown one is NaN.

    Attributes
    ----------
    n : int
        The number of terms.
    convex, quadratic : bool
        Whether every term is known to be so.
    mu : float
        F's strong convexity; without convex terms, its Polyak-Lojasiewicz constant.
    mu_c : float
        The strong convexity that every term has.
    L, LF : float
        The Lipschitz constants of the terms' gradients, and of F's.
    LH : float
        The Lipschitz constant of the terms' Hessians.
    D, G : float
        Bounds on |x - minimiser| and on a term's gradient along a run. Unless supplied, they hold
        for any permutations and steps up to 1 / (sqrt(2) n L); see `compute_trajectory_bounds`.
    Delta : float
        The norm of the mean of H_i grad f_j at the minimiser, over pairs of different terms.
    delta : float
        A bound on |grad f_i - grad F| along a run.
    rho : float
        The largest fraction of the terms that share a coordinate with one term.
    r0, gap0 : float
        The squared distance from the start to the minimiser, and the excess objective there.
    G_star, s2 : float
        The largest norm of the terms' gradients at the minimiser, and their mean square.
    hessian_deviation : float
        A bound on the distance between a term's Hessian and F's.
    optimum : float
        The objective at the minimiser.
    minimiser : array or None
    kappa : float
        The condition number L / mu.
    kinds : dict
        "exact", "bound" or "supplied", for the name of each known constant.
    """

    n: int
    convex: bool = False
    quadratic: bool = False
    mu: float = math.nan
    mu_c: float = math.nan
    L: float = math.nan
    LF: float = math.nan
    LH: float = math.nan
    D: float = math.nan
    G: float = math.nan
    Delta: float = math.nan
    delta: float = math.nan
    rho: float = math.nan
    r0: float = math.nan
    gap0: float = math.nan
    G_star: float = math.nan
    s2: float = math.nan
    hessian_deviation: float = math.nan
    optimum: float = math.nan
    minimiser: Floats | None = field(default=None, repr=False)
    kinds: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def kappa(self) -> float:
        return self.L / self.mu if self.mu else math.inf

    @property
    def max_step_size(self) -> float:
        """The step size up to which `compute_trajectory_bounds` holds for any permutations."""
        return 1 / (math.sqrt(2) * self.n * self.L) if self.L else math.nan

    def compute_trajectory_bounds(
        self, step: float, epochs: float = math.inf, permutations: bool = True
    ) -> tuple[float, float, float]:
        """Return D, G and delta for a run whose `step` is at most `max_step_size`.

        Sampling with replacement (`permutations=False`) allows 1 / L, but needs mu_c.
        """
        D = math.nan
        if self.convex and permutations:
            epoch_step = step * self.n
            # Each epoch adds at most (step n)^3 L s2 to the squared distance, which contracts.
            effective_epochs = min(epochs, 2 / (epoch_step * self.mu)) if self.mu > 0 else epochs
            drift = self.s2 and effective_epochs * epoch_step**3 * self.L * self.s2
            D = math.sqrt(self.r0 + drift) + epoch_step * self.G_star
        elif self.convex and self.mu_c > 0:
            D = max(self.G_star / self.mu_c, math.sqrt(self.r0))
        D = self._prefer_supplied("D", D)
        G = self._prefer_supplied("G", self.G_star + self.L * D)
        delta = self.G_star + self.hessian_deviation * D
        return D, G, self._prefer_supplied("delta", delta if delta < 2 * G else 2 * G)

    def _prefer_supplied(self, name: str, derived: float) -> float:
        return getattr(self, name) if self.kinds.get(name) == SUPPLIED else derived

    def format_rows(self) -> list[tuple[str, str, str]]:
        """Return the name, the value and the kind of each constant, as text."""
        return [
            (name, f"{getattr(self, name):.4g}", self.kinds[name])
            if name in self.kinds
            else (name, "", "unknown")
            for name in _DISPLAYED_NAMES
        ]

    def __str__(self) -> str:
        return "\n".join(f"{name:7}{value:>11}  {kind}" for name, value, kind in self.format_rows())
