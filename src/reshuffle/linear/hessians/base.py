"""The interface of a Hessian H, which includes the quadratic term of the penalty."""

from typing import Protocol, cast

from reshuffle.linear.penalties.base import Penalty
from reshuffle.runtime.arrays import Floats


class Hessian(Protocol):
    def solve(self, gradient: Floats) -> Floats:
        """Return H^-1 @ gradient: the Newton step, which the caller subtracts from its point."""


class ProximalHessian(Hessian, Protocol):
    """A Hessian that supports nonsmooth penalties."""

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        """Return the step s that minimizes s @ H @ s / 2 - gradient @ s + h(x - s).

        h is the nonsmooth term of `penalty`.
        """


def solve_subproblem(hessian: Hessian, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
    """Return the proximal Newton step. A nonsmooth `penalty` requires a `ProximalHessian`."""
    if penalty.is_smooth:
        return hessian.solve(gradient)
    return cast(ProximalHessian, hessian).solve_proximal(x, gradient, penalty)
