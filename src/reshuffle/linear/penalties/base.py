"""The interface of a penalty."""

from collections.abc import Iterator
from typing import Protocol, Self

from reshuffle.runtime.arrays import Array, Floats


class Penalty(Protocol):
    """The function sum(l2_weights * w^2) / 2 + h(w), with w = x[:penalized_count].

    Solvers add the quadratic term to the gradient and the Hessian of the losses. The nonsmooth
    term h, which is infinite outside any bounds, enters through the proximal subproblem.
    """

    @property
    def penalized_count(self) -> int:
        """The number of leading entries of a point that are not free intercepts."""

    @property
    def l2_weight(self) -> float:
        """The weight of the quadratic term, for a column whose factor is 1."""

    @property
    def l1_weight(self) -> float:
        """The weight of the L1 term, for a column whose factor is 1."""

    @property
    def l2_factors(self) -> Floats | float:
        """The factor on `l2_weight` of each column and of the intercept, or 1.0 if `is_uniform`."""

    @property
    def is_uniform(self) -> bool:
        """Whether the penalty is the same elastic net on every entry of w."""

    @property
    def has_bounds(self) -> bool: ...

    @property
    def has_groups(self) -> bool: ...

    @property
    def has_unpenalized_columns(self) -> bool:
        """Whether a column has neither an L1 nor an L2 term, although `is_zero` is false."""

    @property
    def is_smooth(self) -> bool:
        """Whether h is zero."""

    @property
    def is_zero(self) -> bool:
        """Whether both terms are zero."""

    @property
    def is_pure_l2(self) -> bool:
        """Whether h is zero and the quadratic term is not."""

    def compute_value(self, x: Floats) -> float: ...

    def compute_l2_gradient(self, x: Floats) -> Floats:
        """Return the gradient of the quadratic term."""

    def compute_nonsmooth_decrease(self, start: Floats, end: Floats) -> float:
        """Return h(start) - h(end) without cancellation, ignoring the bounds."""

    def get_l1_weights(self, length: int) -> Floats:
        """Return each entry's L1 weight in a point of `length`. The caller must not change it."""

    def get_l2_weights(self, length: int) -> Floats:
        """Return each entry's L2 weight in a point of `length`. The caller must not change it."""

    def find_free_entries(self, length: int) -> Array | slice:
        """Return an index of the entries that the penalty, with its bounds, does not depend on."""

    def find_support(self, x: Floats) -> Array:
        """Return a mask of the entries in which h is differentiable at `x`."""

    def compute_subgradient(self, x: Floats) -> Floats:
        """Return the subgradient of h at `x` that has the smallest norm, ignoring the bounds."""

    def project_point(self, x: Floats) -> Floats:
        """Return the point nearest to `x` within the bounds: `x` itself if there are none."""

    def subtract_step(self, x: Floats, step: Floats) -> Floats:
        """Return x - step, with each entry that reaches a bound exactly on it."""

    def iterate_trial_steps(self, x: Floats, step: Floats) -> Iterator[tuple[float, Floats]]:
        """Yield decreasing lengths with length * step, truncated at the kinks and bounds of h."""

    def apply_prox(self, coef: Floats, step_sizes: Floats) -> Floats:
        """Return the w that minimizes h(w) + sum((w - coef)^2 / step_sizes) / 2.

        `coef` and `step_sizes` hold the penalized entries only.
        """

    def scale_nonsmooth_term(self, factor: float) -> Self:
        """Return this penalty with h multiplied by `factor`."""

    def restrict_to_one_output(self, output_count: int) -> Self:
        """Return the penalty on one of `output_count` outputs. Groups must not span outputs."""

    def compute_scores(self, loss_gradient: Floats) -> Floats:
        """Return for each entry a ratio that is above 1 if zero violates its KKT condition."""

    def compute_fenchel_gap(self, x: Floats, loss_gradient: Floats) -> float:
        """Return penalty(x) + conjugate(-loss_gradient) + loss_gradient @ x.

        This is the penalty's term of the duality gap.
        """

    def compute_dual_scales(self, x: Floats, loss_gradient: Floats) -> list[float]:
        """Return candidate factors for the duals.

        At least one makes the conjugate finite, if the duals are feasible for unpenalized columns.
        """

    def project_loss_gradient(self, x: Floats, loss_gradient: Floats) -> Floats:
        """Return a vector near `loss_gradient` whose negative is a subgradient at `x`."""
