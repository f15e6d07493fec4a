"""The objective with penalty factors, standardisation, bounds and groups, in CVXPY."""

import warnings

import cvxpy as cp
import numpy as np

from tests.convex import Convex


def create_storage_settings(name, column_count):
    """Return settings with unpenalised columns, which every storage must solve."""
    indices = np.arange(column_count)
    settings = {"penalty_factor": 1.0 * (indices >= 2), "standardize": True}
    if name == "bounds":
        return settings | {"bounds": (np.where(indices == 3, 0.1, 0), None), "l1_ratio": 0.0}
    return settings | {"groups": indices // 5, "l1_ratio": 1.0}


class PenaltyReference(Convex):
    """The objective that `rs.Linear` should define for these arguments, with a free intercept."""

    def __init__(
        self,
        X,
        y,
        loss,
        alpha,
        l1_ratio=0.0,
        sample_weight=None,
        penalty_factor=1.0,
        standardize=False,
        bounds=(-np.inf, np.inf),
        positive=False,
        groups=None,
    ):
        super().__init__(X, y, loss, 0.0, sample_weight=sample_weight)
        column_count = X.shape[1]
        means = np.average(X, axis=0, weights=sample_weight)
        deviations = np.sqrt(np.average((X - means) ** 2, axis=0, weights=sample_weight))
        deviations = np.where(standardize & (deviations > 0), deviations, 1.0)
        factors = np.broadcast_to(penalty_factor, column_count)[:, None]
        scaled = cp.multiply(self.v[:-1], (deviations / self.scales)[:, None])
        weighted = cp.multiply(factors, scaled)
        l1_term = cp.sum(cp.abs(weighted))
        if groups is not None:
            members = [np.flatnonzero(groups == label) for label in np.unique(groups)]
            axis = None if loss == "logistic" else 0  # one-vs-rest has a norm for each class
            norms = [
                cp.norm(weighted[rows], "fro" if axis is None else 2, axis) for rows in members
            ]
            l1_term = sum(
                len(rows) ** 0.5 * cp.sum(norm) for rows, norm in zip(members, norms, strict=True)
            )
        if alpha * l1_ratio:
            self.expression += alpha * l1_ratio * l1_term
        if alpha * (1 - l1_ratio):
            l2_term = cp.sum_squares(cp.multiply(np.sqrt(factors), scaled))
            self.expression += alpha * (1 - l1_ratio) / 2 * l2_term
        lower, upper = (np.broadcast_to(bound, column_count) for bound in bounds)
        self.lower, self.upper = np.maximum(lower, 0) if positive else lower, upper

    def compute_optimum(self):
        """Return the objective at a feasible point, which is never below the optimum."""
        lower, upper = ((bound * self.scales)[:, None] for bound in (self.lower, self.upper))
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        constraints = [self.v[j] >= lower[j] for j in np.flatnonzero(has_lower)]
        constraints += [self.v[j] <= upper[j] for j in np.flatnonzero(has_upper)]
        tolerances = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
        with warnings.catch_warnings(action="ignore"):
            cp.Problem(cp.Minimize(self.expression), constraints).solve(
                cp.CLARABEL, max_step_fraction=0.9, accept_unknown=True, **tolerances
            )
        self.v.value = np.vstack([np.clip(self.v.value[:-1], lower, upper), self.v.value[-1]])
        return self.expression.value
