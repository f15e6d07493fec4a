"""Linear support vector classification and regression."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

from reshuffle.engine.result import Result
from reshuffle.estimators.classifiers import LinearClassifier
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor
from reshuffle.linear.losses import create_loss
from reshuffle.models.registry import ESTIMATORS
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice, check_number

if TYPE_CHECKING:
    from reshuffle.model_selection.cross_validation import CrossValidation


@define_parameters
class LinearSVC(LinearClassifier):
    """Minimise C * (weighted sum of hinge losses) + the penalty, one-vs-rest.

    As in scikit-learn, the intercept is penalised, and with more than two classes a class's
    weight applies only in the subproblem where it is the positive class.

    Parameters
    ----------
    penalty : {"l2", "l1"}
        "l1" is equivalent to `l1_ratio=1`.
    loss : {"squared_hinge", "hinge"}
    C : float
        The inverse of the penalty's weight.
    l1_ratio : float
        The fraction of the penalty that is L1.
    class_weight : dict, "balanced" or None
        A factor on the weights of each class's rows.
    dual : bool or "auto"
        Accepted for compatibility with scikit-learn. True is `method="dual"`.
    fit_intercept : bool
    multi_class, intercept_scaling
        Accepted for compatibility with scikit-learn. Only their defaults are supported.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    {classifier_attributes}
    """

    _is_one_vs_rest = True

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    C: float = 1.0
    l1_ratio: float = 0.0
    class_weight: dict[Any, float] | str | None = None
    dual: bool | str = "auto"
    multi_class: str = "ovr"
    intercept_scaling: float = 1

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("multi_class", self.multi_class, ("ovr",))
        check_choice("intercept_scaling", self.intercept_scaling, (1,))
        check_choice("loss", self.loss, ESTIMATORS["LinearSVC"].loss_names)
        check_choice("penalty", self.penalty, ("l2", "l1"))
        if self.penalty == "l1" and self.l1_ratio not in (0, 1):
            raise ValueError(
                f"penalty='l1' conflicts with l1_ratio={self.l1_ratio!r}: set only one of them."
            )
        l1_ratio = 1.0 if self.penalty == "l1" else self.l1_ratio
        return {"loss": self.loss, "l1_ratio": l1_ratio, "penalize_intercept": True}

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any
    ) -> None:
        super()._set_fitted_attributes(results, coef, intercept, classes)
        self.n_iter_ = self.result_.epochs


@define_parameters
class LinearSVR(LinearRegressor):
    """Minimise C * (weighted sum of epsilon-insensitive losses) + the penalty.

    As in scikit-learn, the intercept is penalised.

    Parameters
    ----------
    epsilon : float
        The residual, in the units of y, up to which the loss is 0.
    C : float
        The inverse of the penalty's weight.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}
    l1_ratio : float
        The fraction of the penalty that is L1.
    dual : bool or "auto"
        Accepted for compatibility with scikit-learn. Every value has the same optimum.
    fit_intercept : bool
    intercept_scaling : float
        Accepted for compatibility with scikit-learn. Only 1 is supported.
    {column_parameters}
    {cv_parameters}
    {solver_parameters}

    Attributes
    ----------
    coef_ : array of shape (columns,)
    intercept_ : array of shape (1,)
    n_iter_ : int
        The number of epochs.
    result_ : Result
        The objective, its duality gap and the history of the epochs.
    """

    _loss = create_loss("epsilon_insensitive")
    _has_single_target = _is_alpha_relative_to_sum = True

    _: KW_ONLY
    epsilon: float = 0.0
    C: float = 1.0
    loss: str = "epsilon_insensitive"
    l1_ratio: float = 0.0
    dual: bool | str = "auto"
    intercept_scaling: float = 1.0

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_choice("intercept_scaling", self.intercept_scaling, (1,))
        check_choice("loss", self.loss, ESTIMATORS["LinearSVR"].loss_names)
        check_choice("dual", self.dual, ("auto", True, False))
        arguments = {"loss": self.loss, "l1_ratio": self.l1_ratio, "epsilon": self.epsilon}
        return arguments | {"penalize_intercept": True}

    def _broadcast_alpha(self, target_count: int) -> list[float]:
        return [1 / check_number("C", self.C, infinite=True)]

    def _set_validations(self, validations: list[CrossValidation]) -> None:
        super()._set_validations(validations)
        self.C_ = 1 / self.alpha_

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any = None
    ) -> None:
        super()._set_fitted_attributes(results, coef, intercept)
        self.intercept_ = intercept
