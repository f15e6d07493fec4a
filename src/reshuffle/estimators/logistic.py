"""Binary and multinomial logistic regression."""

import math
from dataclasses import KW_ONLY
from typing import Any

from scipy.special import log_softmax

from reshuffle.estimators.base import NEWTON_SOLVERS, check_solver
from reshuffle.estimators.classifiers import UNSET, LinearClassifier
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.prediction_dispatch import dispatch_prediction
from reshuffle.linear.prediction import compute_probabilities, expand_class_scores
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice, check_number


@define_parameters
class LogisticClassifier(LinearClassifier):
    """What `LogisticRegression` and `LogisticRegressionCV` share."""

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None
    dual: bool | str = UNSET
    solver: str = "auto"
    intercept_scaling: float | str = UNSET

    def _check_solver(self) -> None:
        check_solver(self.solver, (*NEWTON_SOLVERS, "liblinear", "sag", "saga"))
        check_choice("intercept_scaling", self.intercept_scaling, (1, UNSET))
        if self.solver == "liblinear" and self.fit_intercept:
            raise ValueError(
                'solver="liblinear" penalises the intercept, and this estimator does not: omit '
                "solver, or use reshuffle.Linear with penalize_intercept=True."
            )

    @dispatch_prediction
    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return a column of probabilities for each class of `classes_`."""
        return compute_probabilities(self._compute_linear_predictors(X, offset))

    @dispatch_prediction
    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the logarithms of `predict_proba`, which are finite even where it rounds to 0."""
        return log_softmax(expand_class_scores(self._compute_linear_predictors(X, offset)), axis=1)


@define_parameters
class LogisticRegression(LogisticClassifier):
    """Minimise the weighted sum of logistic or multinomial losses + alpha * the penalty.

    The penalty is l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    alpha : float
        The weight of the penalty; 0 for no penalty.
    C : float, optional
        1 / alpha. Set only one of the two.
    l1_ratio : float
        The fraction of the penalty that is L1.
    class_weight : dict, "balanced" or None
        A factor on the weights of each class's rows.
    fit_intercept : bool
        Fit an unpenalised intercept.
    penalty, dual, solver
        Accepted for compatibility with scikit-learn, and translated to `l1_ratio` and `method`.
    intercept_scaling
        Accepted for compatibility with scikit-learn. Only 1 is supported.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {classifier_attributes}
    """

    _supports_device = True

    penalty: str | None = "auto"
    _: KW_ONLY
    alpha: float = 1.0
    C: float | str = UNSET
    l1_ratio: float | None = 0.0

    def _get_inverse_strength(self) -> float:
        check_number("alpha", self.alpha, zero=True)
        if self.C == UNSET:
            return 1 / float(self.alpha) if self.alpha else math.inf
        if self.alpha != 1:
            raise ValueError(
                f"alpha={self.alpha!r} and C={self.C!r} are both set, and alpha is 1 / C. Set only "
                f"one: their defaults are alpha=1.0 and C={UNSET!r}."
            )
        return super()._get_inverse_strength()

    def _get_problem_arguments(self) -> dict[str, Any]:
        self._check_solver()
        l1_ratio = self.l1_ratio or 0.0
        l1_ratios = {"auto": l1_ratio, "elasticnet": l1_ratio, "l1": 1.0, "l2": 0.0, None: 0.0}
        check_choice("penalty", self.penalty, l1_ratios)
        if l1_ratio and l1_ratio != l1_ratios[self.penalty]:
            raise ValueError(
                f"penalty={self.penalty!r} conflicts with l1_ratio={l1_ratio!r}: set only l1_ratio."
            )
        if self.penalty is None and self._get_inverse_strength() not in (1, math.inf):
            raise ValueError(
                f"penalty=None would ignore C={self.C!r} and alpha={self.alpha!r}: for no penalty, "
                "set only alpha=0."
            )
        if self.penalty is None and self.cv is not None:
            raise ValueError("cv selects the weight of the penalty, so penalty must not be None.")
        alpha = 0.0 if self.penalty is None else None
        return {"loss": "logistic", "alpha": alpha, "l1_ratio": l1_ratios[self.penalty]}
