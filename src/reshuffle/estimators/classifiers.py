"""The base class of the linear classifiers."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from reshuffle.engine.result import Result
from reshuffle.estimators.base import Fit, LinearEstimator
from reshuffle.estimators.callbacks import CallbackTask, report_epochs
from reshuffle.estimators.dask_support import is_dask
from reshuffle.estimators.datasets import read_dataset
from reshuffle.estimators.folds import RowFolds
from reshuffle.estimators.prediction_dispatch import dispatch_prediction
from reshuffle.linear.class_weights import apply_class_weights, sum_label_weights
from reshuffle.linear.prediction import select_classes
from reshuffle.linear.problem import Linear
from reshuffle.linear.targets import (
    find_classes,
    read_weights,
)
from reshuffle.matrix.frames import decode_arrow_dictionaries
from reshuffle.matrix.validation import check_finite
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.validation import check_choice, check_number
from reshuffle.storage.base import Dataset

if TYPE_CHECKING:
    from reshuffle.model_selection.cross_validation import CrossValidation

UNSET = "deprecated"
"""scikit-learn's default for parameters that its LogisticRegression is phasing out."""


def _encode_classes(y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and the index of each label among them."""
    if not (type(y) is np.ndarray and y.ndim == 1):
        y = column_or_1d(decode_arrow_dictionaries(move_to_host(y)), warn=True)
    if y.dtype.kind == "f":
        check_finite(y, "y")
    if y.dtype.kind == "O":
        if not all(label == label and label is not None for label in y.tolist()):
            raise ValueError("y has missing labels (None or NaN): drop their rows.")
        check_classification_targets(y)
    classes, class_indices = find_classes(y)
    if len(classes) > 2 and y.dtype.kind == "f":
        check_classification_targets(classes[classes != classes.round()])
    return classes, class_indices


def _compute_accuracy(y: Any, predictions: Array, sample_weight: Any) -> float:
    """Integer labels need none of scikit-learn's checks, which cost twice the prediction."""
    is_plain = type(y) is np.ndarray and y.shape == predictions.shape and sample_weight is None
    if is_plain and y.dtype.kind in "biu" and predictions.dtype.kind in "biu":
        return int(np.count_nonzero(y == predictions)) / len(y)
    from sklearn.metrics import accuracy_score  # slow to import

    return accuracy_score(y, predictions, sample_weight=sample_weight)


class LinearClassifier(ClassifierMixin, LinearEstimator):
    C: Any
    class_weight: dict[Any, float] | str | None
    l1_ratio: float | None
    penalty: str | None
    dual: bool | str
    _is_alpha_relative_to_sum = True
    _is_one_vs_rest = False
    """Whether more than two classes give separate subproblems, instead of a multinomial loss."""

    def _select_method(self) -> str:
        check_choice("dual", self.dual, (True, False, "auto", UNSET))
        if self.dual in ("auto", UNSET):
            return self.method
        if self.method != "auto":
            raise ValueError(
                f"dual={self.dual!r} and method={self.method!r} both select a solver: set only one."
            )
        return "dual" if self.dual else "auto"

    def _get_inverse_strength(self) -> float:
        """Return C, the factor on the summed loss."""
        check_number("C", self.C, infinite=True)
        return self.C

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Fit the model, and warn if `max_iter` epochs do not reach `tol`.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (rows, columns)
        y : array of shape (rows,)
            The class labels.
        sample_weight : array of shape (rows,), optional
        groups : array of shape (rows,), optional
            The group of each row, for `cv`. The constructor's `groups` labels columns instead.
        **params
            Metadata that scikit-learn routes to callbacks.

        Returns
        -------
        self
        """
        with self._fit_atomically(X, y, sample_weight, params) as task:
            inverse_strength = self._get_inverse_strength()
            arguments = self._get_problem_arguments()
            rows = self._validate_training_rows(X, y, sample_weight)
            folds = self._read_folds(X, y, groups)
            fit_dataset = partial(self._fit_dataset, X, inverse_strength, arguments, folds, task)
            if is_dask(X):
                fit = self._fit_dask_collection(fit_dataset, _encode_classes, X, y, sample_weight)
            else:
                classes, class_indices = _encode_classes(y)
                dataset = read_dataset(rows, class_indices, sample_weight, None, self.n_jobs)
                fit = fit_dataset(dataset, classes, None)
            self._finish_fit([fit])
        return self

    def _fit_dataset(
        self,
        X: Any,
        inverse_strength: float,
        arguments: dict[str, Any],
        folds: RowFolds | None,
        task: CallbackTask | None,
        dataset: Dataset,
        classes: Any,
        x0: Floats | None,
    ) -> Fit:
        arguments, one_vs_rest_weights = arguments | self._get_column_arguments(X), None
        if self.class_weight is not None:
            labels, weight_sums = sum_label_weights(dataset)
            with np.errstate(divide="ignore"):
                class_weights = compute_class_weight(
                    self.class_weight, classes=classes, y=classes, sample_weight=weight_sums
                )
            # "balanced" gives a class whose rows all have weight 0 an infinite weight.
            class_weights = read_weights(
                np.where(class_weights == np.inf, 0, class_weights), len(classes)
            )
            dataset, one_vs_rest_weights = apply_class_weights(
                dataset, labels, class_weights, self._is_one_vs_rest
            )
        problem = Linear(
            dataset, None, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs, **arguments
        )
        problem = problem.copy_with_alpha(problem.alpha / inverse_strength)
        problem = problem.copy_with(own_class_weights=one_vs_rest_weights)
        if table := self._identify_table(X, [problem]):
            problem = table.prepare_problem(problem)
        get_attributes = partial(self._get_fitted_attributes, problem.split, classes)
        with report_epochs(task, get_attributes) as callback:
            fit = self._solve_problem(problem, folds, 0, x0, callback)
        fit = Fit(table.finish_result(fit.result)) if table else fit
        self._set_fitted_attributes([fit.result], *problem.split(fit.result.x), classes)
        return fit

    def _set_validations(self, validations: list[CrossValidation]) -> None:
        super()._set_validations(validations)
        self.C_ = 1 / self.alpha_ if self.alpha_ else math.inf

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any
    ) -> None:
        (self.result_,) = results
        self.coef_, self.intercept_, self.classes_ = coef, intercept, classes
        self.n_iter_: Any = np.array([self.result_.epochs])

    @dispatch_prediction
    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Return each class's linear predictor; for two classes, only that of `classes_[1]`."""
        linear_predictors = self._compute_linear_predictors(X, offset)
        return linear_predictors[:, 0] if linear_predictors.shape[1] == 1 else linear_predictors

    @dispatch_prediction
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the class with the largest linear predictor."""
        class_indices = select_classes(self._compute_linear_predictors(X, offset))
        return np.take(self.classes_, class_indices)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy."""
        return self._compute_score(_compute_accuracy, X, y, sample_weight, offset)
