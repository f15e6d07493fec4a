"""The losses and penalties in CVXPY, for an independent interior-point solver."""

import warnings

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

_CLASSIFICATION_LOSSES = "logistic", "hinge", "squared_hinge"


def _create_row_losses(loss, z, y):
    classes, class_indices = np.unique(y, return_inverse=True)
    indicators = np.eye(len(classes))[class_indices]
    signs = 2 * (indicators if len(classes) > 2 else indicators[:, 1:]) - 1
    if loss == "logistic" and len(classes) > 2:
        return cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(indicators, z), axis=1)
    if loss in _CLASSIFICATION_LOSSES:
        signed_predictors = cp.multiply(signs, z)
        terms = (
            cp.logistic(-signed_predictors) if loss == "logistic" else cp.pos(1 - signed_predictors)
        )
        return cp.sum(cp.square(terms) if loss == "squared_hinge" else terms, axis=1)
    z = z[:, 0]
    if loss == "poisson":
        return cp.exp(z) - cp.multiply(y, z) - y + xlogy(y, y)
    return (cp.square(z - y) if loss == "squared" else cp.huber(z - y)) / 2


class Convex:
    """The objective that `rs.Linear` should define for these arguments, with a free intercept."""

    def __init__(self, X, y, loss, alpha, l1_ratio=0.0, sample_weight=None, offset=None):
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        has_weight = weights > 0
        class_count = len(np.unique(y)) if loss in _CLASSIFICATION_LOSSES else 1
        # The solver needs standardised columns; the penalty is applied on the original scale.
        self.centres, self.scales = np.median(X, axis=0), X.std(axis=0) + np.sqrt(alpha) + 1e-12
        self.v = cp.Variable((X.shape[1] + 1, class_count if class_count > 2 else 1))
        z = np.column_stack([(X - self.centres) / self.scales, np.ones(len(y))]) @ self.v
        z = z if offset is None else z + offset[:, None]
        w = cp.multiply(self.v[:-1], 1 / self.scales[:, None])
        self.expression = (weights / weights.sum())[has_weight] @ _create_row_losses(loss, z, y)[
            has_weight
        ]
        if alpha * l1_ratio:
            self.expression += alpha * l1_ratio * cp.sum(cp.abs(w))
        if alpha * (1 - l1_ratio):
            self.expression += alpha * (1 - l1_ratio) / 2 * cp.sum_squares(w)

    def objective(self, x):
        table = x.reshape(self.v.shape)
        intercept = table[-1] + self.centres @ table[:-1]
        self.v.value = np.vstack([table[:-1] * self.scales[:, None], intercept])
        return self.expression.value

    def solve(self):
        """Return the objective at the solver's point, never below the optimum, and its `coef`."""
        solutions = []
        # Clarabel's equilibration improves some ill-conditioned problems and worsens others.
        for should_equilibrate in (True, False, True):
            objective_scale = solutions[0][0] if len(solutions) == 2 else 1.0
            problem = cp.Problem(cp.Minimize(self.expression / objective_scale))
            tolerances = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
            with warnings.catch_warnings(action="ignore"):
                problem.solve(
                    cp.CLARABEL,
                    max_step_fraction=0.9,
                    equilibrate_enable=should_equilibrate,
                    accept_unknown=True,
                    **tolerances,
                )
            solutions.append((self.expression.value, self.v.value[:-1] / self.scales[:, None]))
        return min(solutions, key=lambda pair: pair[0])
