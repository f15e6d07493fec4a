"""The secant pairs and the two-loop recursion of L-BFGS.

Nocedal (1980), "Updating quasi-Newton matrices with limited storage".
"""

from collections import deque
from collections.abc import Callable

from reshuffle.runtime.arrays import Floats


class LbfgsMemory:
    def __init__(self, max_pairs: int) -> None:
        self.secant_pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=max_pairs)
        """Displacement s, gradient change y and curvature s . y, oldest first."""

    def add_pair(self, displacement: Floats, gradient_change: Floats) -> bool:
        """Store the pair if its curvature is positive, and return whether it is."""
        curvature = float(displacement @ gradient_change)
        if is_positive := curvature > 0:
            self.secant_pairs.append((displacement, gradient_change, curvature))
        return is_positive

    def compute_step(self, gradient: Floats, solve_initial: Callable[[Floats], Floats]) -> Floats:
        """Multiply `gradient` by the inverse Hessian, of which `solve_initial` applies a guess."""
        step, coefficients = gradient.copy(), []
        for displacement, gradient_change, curvature in reversed(self.secant_pairs):
            coefficients.append(displacement @ step / curvature)
            step -= coefficients[-1] * gradient_change
        step = solve_initial(step)
        for displacement, gradient_change, curvature in self.secant_pairs:
            step += (coefficients.pop() - gradient_change @ step / curvature) * displacement
        return step
