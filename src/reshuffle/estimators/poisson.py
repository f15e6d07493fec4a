"""Poisson regression."""

from reshuffle.estimators.log_link import LogLinkRegressor
from reshuffle.estimators.parameters import define_parameters
from reshuffle.linear.losses import create_loss


@define_parameters
class PoissonRegressor(LogLinkRegressor):
    """Minimise half the mean Poisson deviance + alpha * the penalty, with a log link, for y >= 0.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    {log_link_parameters}
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    _loss = create_loss("poisson")
