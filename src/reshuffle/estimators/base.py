"""What the linear estimators share: their parameters, reading the training rows, and solving."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY
from functools import cache, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_random_state, validate_data

from reshuffle.engine.driver import Callback
from reshuffle.engine.result import Result
from reshuffle.estimators.callbacks import CallbackTask, report_fit
from reshuffle.estimators.dask_support import is_dask
from reshuffle.estimators.datasets import check_device_support
from reshuffle.estimators.folds import RowFolds, consumes_groups, read_folds
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.prediction import LinearPredictor, is_matrix
from reshuffle.estimators.tables import fit_table, identify_table, report_unidentified
from reshuffle.features.feature_names import create_table_names
from reshuffle.features.identification import TableIdentification, needs_identification
from reshuffle.linear.problem import Linear
from reshuffle.matrix.frames import (
    MissingValueError,
    convert_record_batch,
    get_pandas_dtypes,
    has_missing_numbers,
    has_other_types,
    is_frame,
)
from reshuffle.models.validation_curve import CV_RULES
from reshuffle.optimize.minimization import warn_if_not_converged
from reshuffle.optimize.options import DEFAULT_EPOCHS, DEFAULT_OPTIONS, SolverOptions
from reshuffle.optimize.solving import solve_problem
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.tensors import is_on_device, is_tensor, move_to_host
from reshuffle.runtime.validation import check_choice, check_count

if TYPE_CHECKING:
    from reshuffle.model_selection.cross_validation import CrossValidation

NEWTON_SOLVERS = "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"
"""scikit-learn's Newton and quasi-Newton solvers for generalised linear models."""

type Split = Callable[[Floats], tuple[Floats, Floats]]
"""Returns a point's coefficients and intercepts, as `Linear.split` does."""


def check_solver(solver: Any, supported: tuple[str, ...]) -> None:
    """Raise unless `solver` is "auto" or one of scikit-learn's `supported` solvers."""
    if solver != "auto" and solver not in supported:
        raise ValueError(f"solver={solver!r} is unknown: omit it, or set method.")


def draw_seed(random_state: Any) -> Any:
    """Return an integer `random_state` unchanged, or draw a seed from any other."""
    if isinstance(random_state, Integral):
        return random_state
    return check_random_state(random_state).randint(2**31)


class Fit(NamedTuple):
    """The solution of one problem, with the cross-validation of its penalty, if any."""

    result: Result
    validation: CrossValidation | None = None
    """In the scale of the estimator's `alpha`."""


@define_parameters
class LinearEstimator(LinearPredictor, CallbackSupportMixin, AutoRequestMixin, BaseEstimator):
    # An outer splitter's groups must not make a search raise because `fit` does not request them.
    __metadata_request__fit: ClassVar = {"groups": False}
    _is_alpha_relative_to_sum = False
    """Whether `alpha` weighs the penalty against the sum of the losses, instead of their mean."""
    _supports_device = False
    """Whether it can fit a tensor on a GPU."""
    _search_attributes: ClassVar[tuple[str, ...]] = ()
    """The fitted numbers and arrays that a subclass adds, which a model file stores."""

    _: KW_ONLY
    fit_intercept: bool = True
    features: Any = None
    penalty_factor: Any = None
    standardize: bool | dict[Any, bool] | None = None
    groups: Any = None
    cv: Any = None
    cv_rule: str = "min"
    bounds: Any = None
    positive: bool = False
    tol: float = DEFAULT_OPTIONS.tol
    max_iter: int | None = DEFAULT_EPOCHS
    method: str = DEFAULT_OPTIONS.method
    order: str = DEFAULT_OPTIONS.order
    random_state: Any = DEFAULT_OPTIONS.seed
    n_jobs: int | None = None
    warm_start: bool = False
    verbose: bool | int = False

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Inspecting the constructor on every call would take a sixth of a small summary."""
        return super()._get_param_names()

    @contextmanager
    def _fit_atomically(
        self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> Iterator[CallbackTask | None]:
        """Restore every attribute if the body raises. Yield the callbacks' root task, if any."""
        attributes = self.__dict__
        previous_attributes = attributes.copy()
        try:
            attributes.pop("schema_", None)
            attributes.pop("first_index_", None)
            attributes.pop("evaluation_", None)
            if "cv_result_" in attributes:
                for name in ("cv_result_", "alpha_", "C_", *self._search_attributes):
                    attributes.pop(name, None)
            self.requires_offset_ = False
            if params or "_skl_callbacks" in attributes:
                with report_fit(self, X, y, sample_weight, params) as task:
                    yield task
            else:
                yield None
        except BaseException:
            self.__dict__ = previous_attributes
            raise

    def _set_fitted_attributes(
        self, results: list[Result], coef: Floats, intercept: Floats, classes: Any
    ) -> None:
        raise NotImplementedError

    def _get_problem_arguments(self) -> dict[str, Any]:
        """Validate the parameters; return those of the loss and penalty as keywords of `Linear`."""
        raise NotImplementedError

    def _get_column_arguments(self, X: Any) -> dict[str, Any]:
        """Return the keywords of `Linear` that vary the penalty by column, and name the columns."""
        schema, standardize = vars(self).get("schema_"), self.standardize
        if standardize is None:
            standardize = bool(schema) and self._is_penalized()
        if (
            self.penalty_factor is self.bounds is self.groups is self.cv is None
            and standardize is self.positive is False
            and not (self._search_attributes or schema)
        ):
            return {}
        column_count = schema.column_count if schema else self.n_features_in_
        label_count = len(self.groups) if np.ndim(self.groups) == 1 else column_count
        if label_count != column_count and not is_dask(X) and label_count == np.shape(X)[0]:
            raise ValueError(
                f"groups has a label for each of the {label_count} rows, but this parameter "
                "labels columns, for the group lasso. Pass the rows' groups as fit(X, y, groups=)."
            )
        column_names = (
            create_table_names(schema)
            if schema
            else getattr(X, "column_names", getattr(X, "columns", None))
        )
        arguments = {"standardize": standardize, "column_names": column_names}
        names = "penalty_factor", "bounds", "positive", "groups"
        return arguments | {name: getattr(self, name) for name in names}

    def _identify_table(self, X: Any, problems: list[Linear]) -> TableIdentification | None:
        """If `problems` are a table without a penalty, record its reference levels in `schema_`."""
        schema = vars(self).get("schema_")
        if not schema or self.cv is not None or self._search_attributes:
            return None
        if not all(needs_identification(problem, schema) for problem in problems):
            return None
        identification = identify_table(X, schema, problems[0], self.n_jobs)
        self.schema_ = identification.schema
        return identification

    def _is_penalized(self) -> bool:
        has_no_penalty = getattr(self, "penalty", "") is None or getattr(self, "C", 1) == math.inf
        return not has_no_penalty and bool(np.any(getattr(self, "alpha", 1)))

    def _read_folds(self, X: Any, y: Any, groups: Any) -> RowFolds | None:
        """Validate `cv` and `cv_rule`. Return the folds, or None if the penalty is given."""
        if self.cv is None:
            if self.cv_rule != "min":
                raise ValueError(f"cv_rule={self.cv_rule!r} requires cv, such as cv=5.")
            return read_folds(None, X, y, groups)
        check_choice("cv_rule", self.cv_rule, CV_RULES)
        for name in ("alpha", "C"):
            value: Any = getattr(self, name, None)
            if np.ndim(value) or value != getattr(type(self), name, None):
                raise ValueError(f"cv selects the penalty, so it would ignore {name}={value!r}.")
        return read_folds(self.cv, X, y, groups)

    def _get_metadata_request(self) -> Any:
        """Request the rows' `groups` by default if the splitter needs them."""
        requests = super()._get_metadata_request()
        if consumes_groups(self.cv):
            requests.fit.add_auto_request("groups")
        return requests

    def _set_validations(self, validations: list[CrossValidation]) -> None:
        """Set the attributes of a cross-validation, from one for each target."""
        if len(validations) == 1:
            self.cv_result_: Any = validations[0]
            self.alpha_: Any = validations[0].alpha
        else:
            self.cv_result_ = validations
            self.alpha_ = np.array([validation.alpha for validation in validations])

    def _finish_fit(self, fits: list[Fit]) -> None:
        """Record the cross-validations, and warn about each fit that did not converge."""
        report_unidentified(vars(self).get("schema_"))
        if fits[0].validation:
            self._set_validations([fit.validation for fit in fits if fit.validation])
        for result, validation in fits:
            for fold_result in validation.unconverged_results if validation else ():
                warn_if_not_converged(fold_result)
            warn_if_not_converged(result)

    def _select_method(self) -> str:
        return self.method

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _encode_table(self, X: Any, sample_weight: Any) -> Any:
        """Set `schema_`, unless the frame proves to be a matrix, and return the features."""
        schema, rows = fit_table(X, self.features, sample_weight)
        validate_data(
            self, X._meta if is_dask(X) else convert_record_batch(X), skip_check_array=True
        )
        is_plain = len(schema.numeric) == schema.column_count == self.n_features_in_
        if self.features is not None or schema.durations or not is_plain:
            self.schema_ = schema
        return rows

    def _validate_training_rows(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return the matrix to fit, or X if it is a Dask collection."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        if self.features is None and is_matrix(X):
            return self._validate_rows(X, reset=True)
        if self.features is None and is_tensor(X):
            if not is_on_device(X):
                return self._validate_rows(move_to_host(X), reset=True)
            check_device_support(self, X.device)
            return validate_data(self, X, skip_check_array=True)
        table = X._meta if is_dask(X) else X
        dtypes, is_table = get_pandas_dtypes(table), is_frame(table)
        if self.features is not None and not is_table:
            raise ValueError(
                f"features names the columns of a data frame, but X is a {type(X).__name__}."
            )
        if is_table and (self.features is not None or has_other_types(table, dtypes)):
            return self._encode_table(X, sample_weight)
        if not is_dask(X):
            rows = self._validate_rows(X, True, dtypes)
            is_incomplete = is_table and has_missing_numbers(rows)
            return self._encode_table(X, sample_weight) if is_incomplete else rows
        if X.ndim != 2 or np.isnan(X.shape[1]):
            raise ValueError(
                f"X must have two dimensions and a known number of columns, not shape {X.shape}."
            )
        empty_table = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
        validate_data(self, empty_table, skip_check_array=True)
        return X

    def _fit_dask_collection[Value](
        self,
        fit: Callable[..., Value],
        read_classes: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any = None,
    ) -> Value:
        """Call `fit_dask_collection`. Only loading a frame of numbers shows if any is missing."""
        from reshuffle.datasets.dask_collections import fit_dask_collection

        fit_rows = partial(
            fit_dask_collection, fit, read_classes, self.n_jobs, X, y, sample_weight, offset
        )
        with suppress(MissingValueError):
            return fit_rows(vars(self).get("schema_"))
        self._encode_table(X, sample_weight)
        return fit_rows(self.schema_)

    def _create_options(self, callback: Callback | None) -> SolverOptions:
        return SolverOptions(
            method=self._select_method(),
            order=self.order,
            epochs=self.max_iter,
            tol=self.tol,
            seed=draw_seed(self.random_state),
            callback=callback,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )

    def _solve_problem(
        self,
        problem: Linear,
        folds: RowFolds | None,
        target_index: int,
        x0: Floats | None,
        callback: Callback | None,
    ) -> Fit:
        options = self._create_options(callback)
        if x0 is None:
            x0 = self._get_warm_start(problem, target_index)
        if folds is None:
            return Fit(solve_problem(problem, x0, options))
        validation = self._select_penalty(problem, folds, x0, options)
        return Fit(validation.result, validation)

    def _select_penalty(
        self, problem: Linear, folds: RowFolds, x0: Floats | None, options: SolverOptions
    ) -> CrossValidation:
        from reshuffle.model_selection.cross_validation import select_penalty  # slow to import

        validation = select_penalty(
            problem, folds.cv, None, options, self.cv_rule, groups=folds.groups, x0=x0
        )
        return validation.scale_alphas(
            problem.total_weight if self._is_alpha_relative_to_sum else 1
        )

    def _get_fitted_attributes(self, split: Split, classes: Any, result: Result) -> dict[str, Any]:
        """Return the attributes that the estimator would have if its fit ended with `result`."""
        model = copy.copy(self)
        model._set_fitted_attributes([result], *split(result.x), classes)
        return model.__dict__

    def _get_warm_start(self, problem: Linear, target_index: int) -> Floats | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        points = np.column_stack([np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)])
        points = points if hasattr(self, "classes_") else points[target_index : target_index + 1]
        if points.shape != (problem.output_count, problem.columns + 1):
            raise ValueError(
                f"warm_start=True needs coefficients of shape ({problem.output_count}, "
                f"{problem.columns}), but the previous fit has {points[:, :-1].shape}."
            )
        return points.T.ravel()[: problem.dimension]

    def explain_predictions(self, X: Any, offset: Any = None) -> Any:
        """Return each column's contribution to each row's linear predictor.

        The result has a column for each source column, then any "(offset)" and "(intercept)", and
        its rows sum to the linear predictors. With many classes or targets, a row of X has a row
        for each. It is a frame of X's library; for a dense array or a table's path, of pandas if
        that is installed, and else of Arrow. Sparse X gives a CSR array.
        """
        from reshuffle.estimators.explanation import explain_predictions

        return explain_predictions(self, X, offset)
