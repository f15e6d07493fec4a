"""Negative binomial regression."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.estimators.log_link import LogLinkRegressor
from reshuffle.estimators.parameters import define_parameters
from reshuffle.evaluation.regression import compute_explained_fraction
from reshuffle.linear.losses import create_loss
from reshuffle.runtime.arrays import Floats


@define_parameters
class NegativeBinomialRegressor(LogLinkRegressor):
    """Minimise half the mean negative binomial deviance + alpha * the penalty, with a log link.

    The targets are counts, y >= 0. The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    dispersion : float, optional
        The variance is mean + dispersion * mean^2. By default, it is estimated with the
        coefficients, by maximum likelihood.
    {log_link_parameters}
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    dispersion_ : float
        The given or estimated dispersion. An estimate is 0, which is Poisson regression, if the
        counts are not overdispersed.
    {regressor_attributes}
    """

    _loss = create_loss("negative_binomial")

    _: KW_ONLY
    dispersion: float | None = None

    def _get_problem_arguments(self) -> dict[str, Any]:
        return super()._get_problem_arguments() | {"dispersion": self.dispersion}

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any = None
    ) -> None:
        super()._set_fitted_attributes(results, coef, intercept)
        self.dispersion_ = results[0].dispersion if self.dispersion is None else self.dispersion

    def _compute_d2(self, y: Any, predictions: Floats, sample_weight: Any = None) -> float:
        loss = create_loss(self._loss.name, dispersion=self.dispersion_)
        with np.errstate(divide="ignore"):
            return compute_explained_fraction(loss, np.log(predictions), y, sample_weight)
