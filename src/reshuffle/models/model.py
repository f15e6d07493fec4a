"""The record of a fitted linear model, which depends on no estimator class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.features.schema import Schema
from reshuffle.models.registry import LOSS_PARAMETERS, get_loss_name
from reshuffle.models.validation_curve import ValidationCurve
from reshuffle.runtime.arrays import Array, Floats

if TYPE_CHECKING:
    from reshuffle.linear.losses import Loss


@dataclass(frozen=True, eq=False)
class Model:
    """The state that prediction needs, with the parameters and the results of the fit."""

    estimator: str
    """A key of `registry.ESTIMATORS`, unless a later release wrote the model."""
    parameters: dict[str, Any]
    """Any values of the constructor. In a model that was read, those of `encode_parameters`."""
    coef: Floats
    """One row for each output."""
    intercept: Floats
    results: list[Result]
    classes: Array | None = None
    column_names: list[str] | None = None
    first_index: int | None = None
    """The index of the first column in the LIBSVM files of the fit, if it had any."""
    schema: Schema | None = None
    requires_offset: bool = False
    validations: Sequence[ValidationCurve] = ()
    """If the penalty was cross-validated, one for each result, in the scale of the estimator's
    `alpha`: `validation.scale_alphas(registry.get_alpha_scale(estimator, problem))`."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """The other fitted numbers and arrays of scikit-learn's CV classes, by name."""

    @cached_property
    def loss(self) -> Loss:
        from reshuffle.linear.losses import create_loss  # imports Numba, which `show` does not need

        try:
            name = get_loss_name(self.estimator, self.parameters)
        except KeyError:
            raise ValueError(
                f"The model's estimator {self.estimator!r} is unknown to this release: "
                "upgrade reshuffle."
            ) from None
        parameters = {key: self.parameters.get(key) for key in LOSS_PARAMETERS}
        if self.results and self.results[0].dispersion is not None:
            parameters["dispersion"] = self.results[0].dispersion
        return create_loss(name, **parameters)

    @property
    def has_probabilities(self) -> bool:
        from reshuffle.linear.losses import LOGIT

        return self.loss.link == LOGIT

    def check_arrays(self) -> None:
        """Raise ValueError if a coefficient, intercept or imputed mean is not finite."""
        means = self.schema.means if self.schema else ()
        if not all(np.isfinite(values).all() for values in (self.coef, self.intercept, means)):
            raise ValueError("its coefficients are not finite")


def get_coefficient_names(
    column_count: int, schema: Schema | None, column_names: Any, first_index: int | None
) -> list[str]:
    """Return each column's name. An unnamed column is named by its index in LIBSVM files."""
    if schema:
        return schema.get_feature_names()
    start = 1 if first_index is None else first_index
    indices = range(start, start + column_count)
    return list(map(str, indices if column_names is None else column_names))
