"""The options of a fit, their defaults, and the checks that do not depend on the problem."""

import math
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from reshuffle.engine.driver import Callback
from reshuffle.finite_sum.schedules import Schedule
from reshuffle.finite_sum.sgd_options import AVERAGES, GRADIENT_METHODS, SgdOptions
from reshuffle.finite_sum.update_rule import UpdateRule
from reshuffle.orders import Order
from reshuffle.orders.custom import read_order
from reshuffle.runtime.validation import check_choice, check_count, check_number

if TYPE_CHECKING:
    from reshuffle.engine.checkpoints.files import CheckpointDirectory

METHODS = ("auto", "dual", "preconditioned", *GRADIENT_METHODS)
DEFAULT_EPOCHS = 1000
_GRADIENT_OPTIONS = ("step", "steps", "average", "radius", "batch_size", "momentum")

Step = float | Schedule | str | None


def is_gradient_method(method: object) -> bool:
    """Return whether `method` takes a step size."""
    return method in GRADIENT_METHODS or isinstance(method, UpdateRule)


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """How to solve a problem. `reshuffle.minimize` documents the fields."""

    method: Any = "auto"
    """A name or an `UpdateRule`."""
    order: Any = "reshuffle"
    """A name or an `OrderFunction`, to which an index array is converted."""
    epochs: int | None = None
    """None is `DEFAULT_EPOCHS`, unless `steps` is set."""
    tol: float = 1e-6
    seed: int = 0
    early_stopping: bool = True
    """Whether the fit ends once it meets `tol`, instead of running all its epochs or steps."""
    step: Step = None
    steps: int | None = None
    average: bool | str = False
    radius: float | None = None
    batch_size: int | None = None
    momentum: float = 0.0
    callback: Callback | None = None
    checkpoint: str | os.PathLike[str] | CheckpointDirectory | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", read_order(self.order))
        self.create_order()
        self._check_values()
        if self.is_gradient_method:
            self._check_gradient_options()
            return
        for name in _GRADIENT_OPTIONS:
            if value := getattr(self, name):
                raise ValueError(
                    f"method={self.method!r} needs no {name}, but {name}={value!r}: omit it, or "
                    "use method='sgd'."
                )

    @property
    def is_gradient_method(self) -> bool:
        return is_gradient_method(self.method)

    @property
    def has_theorem_step(self) -> bool:
        return isinstance(self.step, str)

    def create_order(self) -> Order:
        return Order(self.order, self.seed)

    def share_checkpoint_directory(self) -> SolverOptions:
        """Open `checkpoint` once for several fits, so that each gets a file of its own."""
        from reshuffle.engine.checkpoints.files import open_checkpoint_directory  # slow to import

        return replace(self, checkpoint=open_checkpoint_directory(self.checkpoint))

    def count_steps(self, term_count: int) -> int:
        """Return the maximum number of term visits for a problem of `term_count` terms."""
        if not self.steps:
            return int(self.epochs or DEFAULT_EPOCHS) * term_count
        batch_size = int(self.batch_size or 1)
        epochs, steps = divmod(int(self.steps), -(-term_count // batch_size))
        return epochs * term_count + steps * batch_size

    def create_sgd_options(self, term_count: int, step: float | Schedule | None) -> SgdOptions:
        """Return the options of `Sgd`, with `step` in place of a step rule such as "theorem"."""
        return SgdOptions(
            self.count_steps(term_count),
            step,
            self.method,
            self.average,
            float(self.radius or math.inf),
            bool(self.callback or self.verbose),
            self.early_stopping,
            int(self.batch_size or 1),
            float(self.momentum),
        )

    def _check_values(self) -> None:
        if not isinstance(self.method, UpdateRule):
            if callable(self.method):
                raise TypeError(f"A function is a method only as UpdateRule({self.method!r}).")
            check_choice("method", self.method, METHODS)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.momentum != 0 and not check_number("momentum", self.momentum, zero=True) < 1:
            raise ValueError(f"momentum must be less than 1, not {self.momentum!r}.")
        check_number("tol", self.tol, zero=True)
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        if self.steps is not None:
            check_count("steps", self.steps)
        if self.radius is not None:
            check_number("radius", self.radius)
        if isinstance(self.step, str):
            if self.step != "theorem":
                raise ValueError(
                    f"step must be a positive number, a schedule or 'theorem', not {self.step!r}."
                )
        elif not (self.step is None or callable(self.step)):
            check_number("step", self.step)
        if self.average not in AVERAGES:
            raise ValueError(f"average must be one of {AVERAGES}, not {self.average!r}.")

    def _check_gradient_options(self) -> None:
        if self.method == "gd" and (
            self.order != DEFAULT_OPTIONS.order or self.steps or self.batch_size
        ):
            raise ValueError(
                f"method='gd' uses every term in each step: leave out order={self.order!r}, "
                f"steps={self.steps!r} and batch_size={self.batch_size!r}."
            )
        if self.momentum and self.method not in ("sgd", "gd"):
            raise ValueError(
                f"momentum={self.momentum!r} needs method='sgd' or 'gd', not {self.method!r}."
            )
        if self.step is None and isinstance(self.method, UpdateRule):
            raise ValueError(f"method={self.method!r} has no default step size: give a step.")
        if self.steps and self.epochs:
            raise ValueError(f"Set epochs={self.epochs!r} or steps={self.steps!r}, not both.")
        if self.radius and self.early_stopping:
            raise ValueError(
                f"radius={self.radius!r} has no stopping criterion: give epochs or steps."
            )
        if self.has_theorem_step and (
            self.method != "sgd" or self.early_stopping or self.steps or self.radius
        ):
            raise ValueError(
                "step='theorem' needs method='sgd', a number of epochs, on which the step size "
                "depends, and no radius, since the theorems assume unprojected steps. Got "
                f"method={self.method!r}, epochs={self.epochs!r} and radius={self.radius!r}."
            )
        if self.has_theorem_step and (self.momentum or self.batch_size not in (None, 1)):
            raise ValueError(
                "step='theorem' is for steps on single terms without momentum, not "
                f"batch_size={self.batch_size!r} and momentum={self.momentum!r}."
            )
        if self.has_theorem_step and not isinstance(self.order, str):
            raise ValueError(f"step='theorem' is unsupported with the custom order {self.order!r}.")


DEFAULT_OPTIONS = SolverOptions()
"""The source of the defaults in every public signature."""
