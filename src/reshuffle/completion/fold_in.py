"""Fit a new user's row to a history, with the items' rows fixed."""

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.completion.implicit.interactions import (
    check_counts,
    compute_count_weights,
    compute_row_penalties,
    compute_user_weights,
)
from reshuffle.runtime.arrays import Array, Floats

_PRIOR_ITERATIONS = 30
_MIN_VARIANCE = 1e-12  # avoids dividing by a column of zeros


class ImplicitFoldIn:
    """Minimises the user's terms of the objective exactly."""

    def __init__(self, model: Factors) -> None:
        assert model.weighting
        self.item_factors, self.weighting = model.item_factors, model.weighting
        self.gram = model.item_factors.T @ model.item_factors
        self.mean_size = len(model.rated_items) / len(model.user_factors)

    def fit_user(self, items: Array, values: Floats | None) -> tuple[float, Floats]:
        """Return the bias and the factors. The counts in `values` of a repeated item add up."""
        alpha, confidence, median_count = self.weighting
        # The unit of the fit's counts may be anything, such as seconds.
        counts = np.full(len(items), median_count) if values is None else check_counts(values)
        if len(set(items.tolist())) < len(items):
            items, indices = np.unique(items, return_inverse=True)
            counts = np.bincount(indices, counts)
        relative_size = len(items) / self.mean_size
        weights = compute_count_weights(counts, median_count).astype(float)
        weights *= confidence * compute_user_weights(relative_size)
        factors = self.item_factors[items].astype(float)
        hessian = self.gram + (factors.T * weights) @ factors
        hessian.flat[:: len(hessian) + 1] += alpha * compute_row_penalties(relative_size)
        return 0.0, np.linalg.solve(hessian, (1 + weights) @ factors)


class RatingFoldIn:
    """A ridge regression, with the users' prior estimated from the model by MacKay's rule.

    At the fit's optimum, twice the objective is about the variance of the noise.
    """

    def __init__(self, model: Factors, objective: float) -> None:
        self.model, noise_variance = model, max(2 * objective, _MIN_VARIANCE)
        item_sizes = np.bincount(model.rated_items, minlength=len(model.item_factors))
        factor_curvatures = item_sizes @ np.square(model.item_factors) / len(model.rated_items)
        sizes, row_counts = np.unique(np.diff(model.rated_starts), return_counts=True)
        precisions = sizes[:, None] * (np.append(1, factor_curvatures) + _MIN_VARIANCE)
        user_rows = np.column_stack([model.user_biases, model.user_factors])
        squares = np.square(user_rows).sum(axis=0, dtype=float) + _MIN_VARIANCE
        self.penalties = noise_variance * len(user_rows) / squares
        for _ in range(_PRIOR_ITERATIONS):
            effective_counts = row_counts @ (precisions / (precisions + self.penalties))
            self.penalties = noise_variance * effective_counts / squares

    def fit_user(self, items: Array, values: Floats | None) -> tuple[float, Floats]:
        """Return the bias and the factors.

        Without `values`, each item is rated one standard deviation above its mean. The user then
        has no bias, which would explain all of that and leave the factors at 0.
        """
        model, has_bias = self.model, values is not None
        design = np.column_stack([np.full(len(items), float(has_bias)), model.item_factors[items]])
        residuals = np.ones(len(items))
        if values is not None:
            residuals = (values - model.mean) / model.scale - model.item_biases[items]
        row = np.linalg.solve(design.T @ design + np.diag(self.penalties), residuals @ design)
        return float(row[0]), row[1:]
