"""What a summary needs to know about a model's columns and its penalty."""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.features.feature_names import create_libsvm_names, create_table_names
from reshuffle.features.transforms.base import get_source_name
from reshuffle.inference import reasons
from reshuffle.linear.column_names import create_column_names
from reshuffle.linear.penalties.column_settings import ColumnSettings, read_column_settings
from reshuffle.models.model import Model, get_coefficient_names
from reshuffle.models.parameters import decode_parameters
from reshuffle.runtime.arrays import Array, Floats

LIKELIHOOD_LOSSES = "squared", "logistic", "poisson", "gamma", "tweedie", "negative_binomial"


class Design(NamedTuple):
    """Lists and arrays have an entry for each column, and a last one for the intercept."""

    names: list[str]
    x: Floats
    has_intercept: bool
    sources: dict[str, slice]
    """The columns of each categorical column, and of each other source of several."""
    references: list[int]
    """The columns of the reference levels."""
    aliased: list[int]
    """The columns that the fit found to be aliased."""
    separated: list[int]
    """The indicators whose rows the fit found to be separated."""
    settings: ColumnSettings | None
    """The bounds and the penalty factors."""

    @property
    def is_fixed(self) -> Array:
        """A mask of the entries that the fit did not estimate."""
        is_fixed = np.zeros(len(self.x), bool)
        if self.settings:
            is_fixed[:-1] = self.settings.lower == self.settings.upper
        is_fixed[self.references] = True
        is_fixed[-1] = not self.has_intercept
        return is_fixed

    def list_active_bounds(self, x: Floats) -> list[str]:
        """Return the names of the estimated entries of `x` that are not inside their bounds."""
        if not self.settings:
            return []
        is_active = (x[:-1] <= self.settings.lower) | (x[:-1] >= self.settings.upper)
        is_active[self.aliased] = False
        return [self.names[j] for j in np.flatnonzero(is_active & ~self.is_fixed[:-1])]


def _read_settings(model: Model) -> ColumnSettings | None:
    given = {name: model.parameters.get(name) for name in ("penalty_factor", "bounds")}
    penalty_factor, bounds = decode_parameters(given).values()
    positive = model.parameters.get("positive", False)
    if penalty_factor is bounds is None and not positive:
        return None
    column_count = model.coef.shape[1]
    names = create_column_names(model.column_names, column_count)
    if model.schema:
        names = create_table_names(model.schema)
    elif model.first_index is not None:
        names = create_libsvm_names(column_count, model.first_index)
    return read_column_settings(names, column_count, penalty_factor, False, bounds, positive, None)


def read_design(model: Model) -> Design:
    if len(model.coef) > 1:
        outputs = "targets" if model.classes is None else "classes"
        remedy = "each target" if model.classes is None else "each class against a reference class"
        raise ValueError(
            f"A summary is unsupported for a model of {len(model.coef)} {outputs}: fit {remedy} "
            "separately, and summarise those models."
        )
    coef, schema = model.coef[0], model.schema
    names = get_coefficient_names(len(coef), schema, model.column_names, model.first_index)
    sources = {}
    for transform, columns in schema.iterate_feature_ranges() if schema else ():
        if transform.kind == "categorical" or transform.feature_count > 1:
            # A spline's columns add curvature to the numeric column of the same name.
            sources[get_source_name(transform) + " (spline)" * (transform.kind == "spline")] = (
                columns
            )
    return Design(
        [*names, "(intercept)"],
        np.append(coef, model.intercept),
        bool(model.parameters.get("fit_intercept", True)),
        sources,
        list(schema.reference_features if schema else ()),
        list(schema.aliased_features if schema else ()),
        list(schema.separated_features if schema else ()),
        _read_settings(model),
    )


def _is_penalized(model: Model, design: Design) -> bool:
    parameters = model.parameters
    if design.settings and not design.settings.factors.any():
        return False
    if model.validations or model.estimator.endswith("CV"):
        return True
    if parameters.get("penalty", "") is None or parameters.get("C") == math.inf:
        return False
    return bool(np.any(parameters.get("alpha", "C" in parameters)))


def find_model_reason(model: Model, design: Design) -> str | None:
    """Return why no coefficient of `model` has a standard error, whatever the data."""
    parameters = model.parameters
    if model.loss.name not in LIKELIHOOD_LOSSES:
        reason = reasons.NO_LIKELIHOOD if model.loss.is_smooth else reasons.NONSMOOTH_LOSS
        return reason.format(loss=model.loss.name)
    if _is_penalized(model, design):
        has_l1_term = np.any(parameters.get("l1_ratio") or model.estimator.startswith("Lasso"))
        is_l1 = has_l1_term or parameters.get("penalty") == "l1"
        return reasons.L1_PENALTY if is_l1 else reasons.L2_PENALTY
    return reasons.CLASS_WEIGHTS if parameters.get("class_weight") else None
