"""Tweedie regression."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

from reshuffle.estimators.log_link import LogLinkRegressor
from reshuffle.estimators.parameters import define_parameters
from reshuffle.linear.losses import Loss, create_loss
from reshuffle.runtime.validation import check_choice


@define_parameters
class TweedieRegressor(LogLinkRegressor):
    """Minimise half the mean Tweedie deviance + alpha * the penalty.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    power : float
        The variance is proportional to mean^power: 0 is the normal distribution, 1 Poisson, 2
        Gamma, and between 1 and 2 compound Poisson-Gamma, for y >= 0 with exact zeros. Other
        powers are unsupported.
    link : {"auto", "identity", "log"}
        It must be the one that "auto" selects: the identity for power 0, and otherwise the log.
    {log_link_parameters}
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _: KW_ONLY
    power: float = 0.0
    link: str = "auto"

    @property
    def _loss(self) -> Loss:
        return create_loss("tweedie", power=self.power)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.power, Real) and self.power != 0
        return tags

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("link", self.link, ("auto", "identity", "log"))
        if self.link not in ("auto", self._loss.link.name):
            raise ValueError(
                f"link={self.link!r} is unsupported with power={self.power!r}: the objective is "
                f"convex and finite for all coefficients only with link={self._loss.link.name!r}."
            )
        return super()._get_problem_arguments() | {"loss": "tweedie", "power": self.power}
