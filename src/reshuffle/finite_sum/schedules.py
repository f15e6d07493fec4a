"""Step sizes, as functions of the number of steps taken."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.validation import check_number

Schedule = Callable[[Any], Any]


@dataclass(frozen=True)
class Decay:
    """The step size schedule initial / (1 + rate * t) ** power.

    Parameters
    ----------
    initial : float
        The first step size; positive.
    rate, power : float
        0 or more.
    per_epoch : bool
        Whether t counts epochs instead of steps. Both are counted from 0.
    """

    initial: float
    rate: float = 1.0
    power: float = 1.0
    per_epoch: bool = False

    def __post_init__(self) -> None:
        check_number("initial", self.initial)
        check_number("rate", self.rate, zero=True)
        check_number("power", self.power, zero=True)

    def __call__(self, t: Any) -> Any:
        return self.initial / (1.0 + self.rate * t) ** self.power


def create_schedule(step: float | Schedule) -> Schedule:
    return step if callable(step) else Decay(float(step), 0.0, per_epoch=True)


def _evaluate_schedule(schedule: Schedule, step_indices: Array) -> Floats:
    """Call `schedule` once if it accepts arrays, or else once for each of `step_indices`."""
    try:
        # Floats, since a power of an integer array would overflow silently.
        step_sizes = np.asarray(schedule(step_indices.astype(np.float64)), np.float64)
        if step_sizes.shape == step_indices.shape:
            return step_sizes
    except TypeError, ValueError, IndexError:
        pass
    return np.array([schedule(t) for t in step_indices.tolist()], np.float64)


def compute_step_sizes(
    schedule: Schedule, term_count: int, first_step: int, epochs: int, step_count: int
) -> Floats:
    """Return a row of `step_count` step sizes for each of `epochs`, starting at `first_step`.

    An epoch has `term_count` steps. A schedule that is constant within epochs gives one column.
    """
    if isinstance(schedule, Decay) and schedule.per_epoch:
        return schedule(first_step // term_count + np.arange(epochs)[:, None])
    step_sizes = _evaluate_schedule(
        schedule, np.arange(first_step, first_step + epochs * step_count)
    )
    if not 0 <= step_sizes.min() <= step_sizes.max() < math.inf:
        index = int(np.argmin((step_sizes >= 0) & (step_sizes < math.inf)))
        raise ValueError(
            f"The schedule gave {step_sizes[index]} for step {first_step + index}: a step size "
            "must be finite and 0 or more. Steps are counted from 0."
        )
    return np.array(step_sizes.reshape(epochs, step_count), order="C")
