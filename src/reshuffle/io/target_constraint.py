"""Check the targets that a reader yields against the domain of the loss."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from reshuffle.runtime.arrays import Array, Floats


class Domain(Protocol):
    """A set of valid targets. Its `str` describes it in error messages."""

    def find_violations(self, y: Floats) -> Array:
        """Return a mask of the targets outside the domain."""


class TargetConstraint(NamedTuple):
    """What a reader knows of the loss. `loss_name` is for error messages only."""

    loss_name: str
    domain: Domain

    def check_targets(self, targets: Floats, format_location: Callable[[int], str]) -> None:
        """Raise for the first target outside the domain, at `format_location` of its index."""
        is_invalid = self.domain.find_violations(targets)
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise ValueError(
                f"{format_location(index)}: the target {targets[index]:g} is outside the domain "
                f"of loss={self.loss_name!r}, which needs {self.domain}."
            )
