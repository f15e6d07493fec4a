"""The estimator for each loss and penalty. The command's help imports it, so it stays light."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear

_ROUNDING_TOLERANCE = 1e-15  # relative error of converting C to alpha and back


class EstimatorEntry(NamedTuple):
    loss_names: tuple[str, ...]
    """With several, the estimator's `loss` parameter selects one; the first is its default."""
    penalty_scale: Literal["mean", "sum", "inverse"] = "mean"
    """Whether it has an `alpha` relative to the mean loss, one relative to the sum, or a `C`."""
    fixed_l1_ratio: float | None = None
    """None if `l1_ratio` is one of its parameters."""


# Each key is a public name of `reshuffle`, and is stored in model files. The first match is chosen.
ESTIMATORS = {
    "LogisticRegression": EstimatorEntry(("logistic",), "inverse"),
    "LinearSVC": EstimatorEntry(("squared_hinge", "hinge"), "inverse"),
    "Ridge": EstimatorEntry(("squared",), "sum", fixed_l1_ratio=0.0),
    "Lasso": EstimatorEntry(("squared",), fixed_l1_ratio=1.0),
    "ElasticNet": EstimatorEntry(("squared",)),
    "Huber": EstimatorEntry(("huber",)),
    "PoissonRegressor": EstimatorEntry(("poisson",)),
    "GammaRegressor": EstimatorEntry(("gamma",)),
    "TweedieRegressor": EstimatorEntry(("tweedie",)),
    "NegativeBinomialRegressor": EstimatorEntry(("negative_binomial",)),
    "QuantileRegressor": EstimatorEntry(("quantile",)),
    "LinearSVR": EstimatorEntry(("epsilon_insensitive", "squared_epsilon_insensitive"), "inverse"),
    # `select_estimator` never reaches these.
    "LinearRegression": EstimatorEntry(("squared",), fixed_l1_ratio=0.0),
    "RidgeCV": EstimatorEntry(("squared",), "sum", fixed_l1_ratio=0.0),
    "LassoCV": EstimatorEntry(("squared",), fixed_l1_ratio=1.0),
    "ElasticNetCV": EstimatorEntry(("squared",)),
    "LogisticRegressionCV": EstimatorEntry(("logistic",), "inverse"),
}
LOSS_NAMES = tuple(
    dict.fromkeys(name for entry in ESTIMATORS.values() for name in entry.loss_names)
)
LOSS_PARAMETERS = {
    "delta": ("Huber's threshold.", "1"),
    "power": ("Tweedie's variance is mean^power: 0, or 1 to 2.", "1.5"),
    "dispersion": ("The negative binomial variance is mean + this * mean^2.", "estimated"),
    "quantile": ("The quantile to predict, between 0 and 1.", "0.5"),
    "epsilon": ("The residual that the epsilon-insensitive losses ignore.", "0"),
}
"""Each loss parameter's help and default. It is a flag, and a keyword wherever `loss` is one."""


def get_loss_name(estimator: str, parameters: Mapping[str, Any]) -> str:
    """Return the loss of a stored estimator. A KeyError means that a later release wrote it."""
    return parameters.get("loss", ESTIMATORS[estimator].loss_names[0])


def select_estimator(loss_name: str, l1_ratio: float) -> str:
    """Return the name of the first estimator that supports `loss_name` and `l1_ratio`."""
    for name, entry in ESTIMATORS.items():
        if loss_name in entry.loss_names and entry.fixed_l1_ratio in (None, l1_ratio):
            return name
    raise ValueError(f"No estimator is registered for loss={loss_name!r}, l1_ratio={l1_ratio!r}.")


def get_alpha_scale(estimator: str, problem: Linear) -> float:
    """Return the ratio of the estimator's alpha, or its 1 / C, to the alpha of `problem`."""
    return 1.0 if ESTIMATORS[estimator].penalty_scale == "mean" else problem.total_weight


def compute_parameters(estimator: str, problem: Linear, requested_c: float = 1.0) -> dict[str, Any]:
    """Return the parameters that give `estimator` the loss and the penalty of `problem`.

    A C that differs from `requested_c` only by rounding is replaced by it.
    """
    entry = ESTIMATORS[estimator]
    C = 1 / (problem.alpha * problem.total_weight) if problem.alpha else math.inf
    if math.isclose(C, requested_c, rel_tol=_ROUNDING_TOLERANCE):
        C = requested_c
    parameters: dict[str, Any] = {}
    match entry.penalty_scale:
        case "mean":
            parameters["alpha"] = problem.alpha
        case "sum":
            parameters["alpha"] = 1 / C
        case "inverse":
            parameters["C"] = C
    if entry.fixed_l1_ratio is None:
        parameters["l1_ratio"] = problem.l1_ratio
    if len(entry.loss_names) > 1:
        parameters["loss"] = problem.loss.name
    return parameters | problem.loss_parameters
