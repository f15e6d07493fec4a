"""The benchmark cases: an estimator, its objective and a workload."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, xlogy


def compute_losses(loss, z, y):
    """Return each row's loss. `z` has a column for each output; several mean multinomial."""
    if z.shape[1] > 1:
        return logsumexp(z, axis=1) - z[np.arange(len(y)), y.astype(int)]
    z = z[:, 0]
    if loss == "logistic":
        return np.logaddexp(0, -y * z)
    if loss.endswith("hinge"):
        return np.maximum(0, 1 - y * z) ** (1 if loss == "hinge" else 2)
    if loss == "poisson":
        return np.exp(z) - y + xlogy(y, y) - y * z
    return (z - y) ** 2 / 2


class Case(NamedTuple):
    """`penalty` is C for classifiers and alpha for regressors."""

    workload: str
    estimator: str = "LogisticRegression"
    penalty: float = 1.0
    l1_ratio: float = 0.0
    intercept: bool = True
    loss: str | None = None

    @property
    def parameters(self):
        """The keyword arguments for both scikit-learn's estimator and reshuffle's."""
        is_classification = self.estimator in ("LogisticRegression", "LinearSVC")
        parameters = {
            "C" if is_classification else "alpha": self.penalty,
            "fit_intercept": self.intercept,
        }
        if self.l1_ratio and self.estimator != "Lasso":
            parameters["l1_ratio"] = self.l1_ratio
        return parameters | ({"loss": self.loss} if self.loss else {})

    def compute_alpha(self, row_count):
        """Return the penalty's weight relative to the mean loss."""
        if "C" in self.parameters:
            return 1 / (self.penalty * row_count)
        return self.penalty / row_count if self.estimator == "Ridge" else self.penalty

    def compute_objective(self, X, y, model):
        """Evaluate the objective in NumPy, from any contender's coefficients."""
        w = np.asarray(model.coef_, float)
        w = w.reshape(-1, X.shape[1]) if w.shape[-1] == X.shape[1] else w.T
        b = np.ravel(model.intercept_) if self.intercept else np.zeros(1)
        z = X @ w.T + b
        if self.estimator == "LinearSVC":
            w = np.append(w, b)
        penalty = self.l1_ratio * np.abs(w).sum() + (1 - self.l1_ratio) * np.square(w).sum() / 2
        losses = compute_losses(self._get_loss_name(), z, y)
        return losses.mean() + self.compute_alpha(len(y)) * penalty

    def _get_loss_name(self):
        if self.estimator == "LinearSVC":
            return self.loss or "squared_hinge"
        names = {"LogisticRegression": "logistic", "PoissonRegressor": "poisson"}
        return names.get(self.estimator, "squared")


BINARY = {
    name: Case(name, intercept=False)
    for name in ("a9a", "glosses", "flights", "clicks", "fashion", "tall")
}
INTERCEPT = {f"{name}-intercept": Case(name) for name in BINARY}
SHAPES = {name: Case(name) for name in ("military", "diamonds", "grants", "alzheimer")}
HELD_OUT = {
    name: Case(name) for name in ("movies", "voters", "loans", "caravan", "tweets", "lectures")
}
"""No rule or constant of the solvers may be chosen with these in view."""

# Small dense, small sparse, large dense and large sparse, with alpha for L1 at about a hundredth
# of the value that zeroes every coefficient.
_REGRESSIONS = {
    "diabetes": 5.0,
    "a9a_numbers": 1e-3,
    "tall200k_counts": 1e-2,
    "flight_delays": 2e-4,
}
ESTIMATORS = {
    "logistic-cancer": Case("cancer"),
    "logistic-digits": Case("digits"),
    "logistic-flights-C100": Case("flights", penalty=100.0, intercept=False),
    "logistic-l1-a9a": Case("a9a", l1_ratio=1.0, intercept=False),
    "logistic-l1-glosses": Case("glosses", l1_ratio=1.0, intercept=False),
    **{f"svc-{name}": Case(name, "LinearSVC") for name in ("cancer", "a9a", "tall200k", "glosses")},
    **{f"svc-hinge-{name}": Case(name, "LinearSVC", loss="hinge") for name in ("a9a", "glosses")},
    **{f"ridge-{name}": Case(name, "Ridge") for name in _REGRESSIONS},
    **{f"lasso-{name}": Case(name, "Lasso", a, 1.0) for name, a in _REGRESSIONS.items()},
    **{f"enet-{name}": Case(name, "ElasticNet", a, 0.5) for name, a in _REGRESSIONS.items()},
    **{
        f"poisson-{name}": Case(name, "PoissonRegressor", 1e-4)
        for name in ("diabetes", "a9a_numbers", "tall200k_counts", "flight_minutes")
    },
    "logistic-glosses45": Case("glosses45"),
    "logistic-fashion10": Case("fashion10"),
}
FEATURES = {
    "embeddings45": Case("gloss_embeddings", penalty=10.0),
    "features4096": Case("fashion_features"),
    "ngrams-C100": Case("gloss_ngrams", penalty=100.0),
    "ngrams-l1": Case("gloss_ngrams", penalty=0.1, l1_ratio=1.0, intercept=False),
}
GROUPS = {
    "binary": BINARY,
    "intercept": INTERCEPT,
    "shapes": SHAPES,
    "held-out": HELD_OUT,
    "features": FEATURES,
    "estimators": ESTIMATORS,
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
