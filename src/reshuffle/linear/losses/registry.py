"""The losses that the parameter `loss` can select."""

from typing import Any

from reshuffle.linear.losses.base import Loss
from reshuffle.linear.losses.epsilon_insensitive import (
    EpsilonInsensitive,
    SquaredEpsilonInsensitive,
)
from reshuffle.linear.losses.gamma import Gamma
from reshuffle.linear.losses.hinge import Hinge
from reshuffle.linear.losses.huber import Huber
from reshuffle.linear.losses.logistic import Logistic
from reshuffle.linear.losses.negative_binomial import NegativeBinomial
from reshuffle.linear.losses.poisson import Poisson
from reshuffle.linear.losses.quantile import Quantile
from reshuffle.linear.losses.squared import Squared
from reshuffle.linear.losses.squared_hinge import SquaredHinge
from reshuffle.linear.losses.tweedie import Tweedie
from reshuffle.runtime.validation import check_choice

LOSSES: dict[str, type[Loss]] = {
    constructor.name: constructor
    for constructor in (
        *(Logistic, Squared, Hinge, SquaredHinge, Huber, Poisson, Gamma, Tweedie),
        *(NegativeBinomial, Quantile, EpsilonInsensitive, SquaredEpsilonInsensitive),
    )
}
"""The constructor of each loss, by name. Every parameter has a default."""


def _reject_parameter(name: str, parameter: str, value: Any) -> None:
    """Raise unless `parameter` belongs to some loss and `value` leaves it unset."""
    supported = [key for key, other in LOSSES.items() if parameter in other.parameter_names]
    if not supported:
        raise TypeError(f"Unexpected keyword argument {parameter!r}.")
    if value is not None:
        raise ValueError(
            f"{parameter}={value!r} is unsupported with loss={name!r}: "
            f"it requires loss={' or '.join(map(repr, supported))}."
        )


def complete_parameters(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return every parameter of the loss `name`: from `parameters`, or if None, its default."""
    check_choice("loss", name, LOSSES)
    constructor = LOSSES[name]
    values = {key: getattr(constructor(), key) for key in constructor.parameter_names}
    for parameter, value in parameters.items():
        if parameter not in values:
            _reject_parameter(name, parameter, value)
        elif value is not None:
            values[parameter] = value
    return values


def create_loss(name: str, **parameters: Any) -> Loss:
    """Return the loss that `name` selects. A parameter that is None has its default."""
    values = complete_parameters(name, parameters)
    return LOSSES[name].from_parameters(**values)
