"""What the linear estimators do once fitted: validate X, and compute linear predictors."""

import copy
import os
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from reshuffle.estimators.dask_support import compute_if_dask, is_dask
from reshuffle.estimators.tables import warn_from_caller
from reshuffle.features.schema import Schema
from reshuffle.features.summary import describe_columns
from reshuffle.linear.prediction import compute_linear_predictors
from reshuffle.linear.targets import read_column
from reshuffle.matrix.frames import check_not_temporal, convert_column, convert_matrix
from reshuffle.models.model import get_coefficient_names
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.features.single_row import RowEncoder

# Not attributes: a prediction must not change an estimator, or what it pickles.
_ROW_ENCODERS: WeakKeyDictionary[LinearPredictor, RowEncoder] = WeakKeyDictionary()


def is_matrix(X: Any) -> bool:
    """Return whether X is a SciPy sparse matrix or a non-empty two-dimensional array."""
    return (isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0) or sparse.issparse(X)


class LinearPredictor:
    n_jobs: int | None
    coef_: Floats
    intercept_: Any
    schema_: Schema
    requires_offset_: bool
    predict: Callable[..., Any]

    @property
    def coef_names_(self) -> Array:
        """The name of each column of `coef_`."""
        check_is_fitted(self)
        names = get_coefficient_names(
            self.coef_.shape[-1],
            getattr(self, "schema_", None),
            getattr(self, "feature_names_in_", None),
            getattr(self, "first_index_", 1),
        )
        return np.array(names, dtype=object)

    def describe_columns(self) -> str:
        """Return a few lines that say how the fit read each column of its table."""
        check_is_fitted(self)
        if hasattr(self, "schema_"):
            return "\n".join(describe_columns(self.schema_))
        return f"numeric     all {self.coef_.shape[-1]:,} columns"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _validate_rows(self, X: Any, reset: bool, dtypes: set[Any] | None = None) -> Any:
        """Check the shape and the column names. A later pass checks the values and indices."""
        is_array = is_matrix(X)
        if is_array and X.dtype.kind in "mM":
            check_not_temporal(X, "X")
        if is_array and X.ndim == 2 and "feature_names_in_" not in vars(self):
            if reset:  # scikit-learn's search for column names costs a tenth of a small fit
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == getattr(self, "n_features_in_", None):
                return X
        rows = X if is_array else convert_matrix(X, dtypes)
        if is_array or is_matrix(rows):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return rows
        return validate_data(
            self,
            rows,
            reset=reset,
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
        )

    def _is_encoded(self, table: Any) -> bool:
        """Return whether `table` has the encoded columns, named or numbered, not the raw ones."""
        if hasattr(table, "num_rows") or len(getattr(table, "columns", ())) != self.coef_.shape[-1]:
            return False
        names = list(table.columns)
        if set(self.schema_.required_names) <= set(map(str, names)):
            return False
        return names == list(range(len(names))) or names == self.schema_.get_feature_names()

    def _get_row_encoder(self) -> RowEncoder:
        encoder = _ROW_ENCODERS.get(self)
        if encoder is None or encoder.schema is not self.schema_:
            from reshuffle.features.single_row import RowEncoder  # Arrow is slow to import

            encoder = _ROW_ENCODERS[self] = RowEncoder(self.schema_)
        return encoder

    def _compute_table_predictors(self, source: Any) -> Floats:
        row_encoder, coef = self._get_row_encoder(), np.atleast_2d(self.coef_)
        if getattr(source, "shape", (0,))[0] == 1 and (row := row_encoder.encode_frame(source)):
            indices, values, offset, unseen_names = row
            if unseen_names:
                warn_from_caller(row_encoder.encoder.describe_unseen(Counter(unseen_names)))
            return (coef[:, indices] @ values + (self.intercept_ + offset))[np.newaxis]
        from reshuffle.api.prediction import compute_table_predictors
        from reshuffle.io.dialects import TextOptions

        encoder = row_encoder.encoder.copy_without_notes()
        with ThreadPool(self.n_jobs) as thread_pool:
            batches = encoder.encode_source(source, thread_pool, TextOptions())
            parts = [compute_table_predictors(rows, coef, self.intercept_) for rows in batches]
        for message in encoder.list_notes():
            warn_from_caller(message)
        return np.concatenate([np.empty((0, len(coef))), *parts])

    def _is_table(self, X: Any) -> bool:
        """Return whether the model has a schema, and X is a path or a frame to encode with it."""
        has_columns = isinstance(X, str | os.PathLike) or hasattr(X, "columns")
        return has_columns and hasattr(self, "schema_") and not self._is_encoded(X)

    def _get_offset_column(self) -> str | None:
        return self.schema_.offset if hasattr(self, "schema_") else None

    def _requires_offset(self) -> bool:
        return getattr(self, "requires_offset_", False) or bool(self._get_offset_column())

    def _check_offset(self, X: Any, offset: Any) -> None:
        """Raise if the model is not fitted, or if predicting X would omit the fit's offset."""
        if not self.__sklearn_is_fitted__():  # check_is_fitted costs much of a small prediction
            check_is_fitted(self)
        if offset is not None or not self._requires_offset():
            return
        column = self._get_offset_column()
        if not (column and self._is_table(X)):
            source = f" (column {column!r})" if column else ""
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset{source}, so it requires one "
                "to predict or score: pass offset=, or offset=0 for unit exposure. Pipeline.score "
                "and cross-validation forward it only with sklearn.set_config("
                "enable_metadata_routing=True); after a search, predict with best_estimator_."
            )

    def _read_matrix(self, X: Any) -> Any:
        """Return X, whose columns are the model's features, as an array or a sparse matrix."""
        if not hasattr(self, "schema_"):
            return self._validate_rows(X, reset=False)
        rows = convert_matrix(X)
        rows = rows if sparse.issparse(rows) else np.asarray(rows)
        if rows.ndim == 2 and rows.shape[1] != self.coef_.shape[-1]:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.coef_.shape[-1]} features as input: those of coef_names_, or a data frame "
                "with the columns that it was fitted to."
            )
        return rows

    def _apply_coefficients(self, X: Any) -> Floats:
        """Return X @ coef_.T + intercept_, plus the offset column if X is a table."""
        if self._is_table(X):
            return self._compute_table_predictors(X)
        rows = self._read_matrix(X)
        return compute_linear_predictors(
            rows, np.atleast_2d(self.coef_), self.intercept_, self.n_jobs
        )

    def _compute_linear_predictors(self, X: Any, offset: Any = None) -> Floats:
        """Return X @ coef_.T + intercept_ + offset, with a column for each output."""
        self._check_offset(X, offset)
        if offset is None:
            return self._apply_coefficients(X)
        model = self
        if self._get_offset_column() and self._is_table(X):  # `offset` replaces the column
            model = copy.copy(self)
            model.schema_ = self.schema_._replace(offset=None)
        predictors = model._apply_coefficients(X)
        return predictors + self._read_offsets(offset, len(predictors))

    def _read_offsets(self, offset: Any, row_count: int) -> Floats:
        """Return `offset` as a matrix of one column."""
        if (output_count := len(np.atleast_2d(self.coef_))) > 1:
            raise ValueError(f"offset requires a model with 1 output; this one has {output_count}.")
        offset = convert_column(offset, "offset")
        offset = np.full(row_count, offset) if np.ndim(offset) == 0 else offset
        return read_column(offset, "offset", row_count)[:, np.newaxis]

    def _compute_score(
        self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> float:
        """Return `metric` of y and the predictions. Dask inputs share one evaluation."""
        columns = {"y": y, "sample_weight": sample_weight}
        is_classification = isinstance(self, ClassifierMixin)
        if is_dask(X):
            from reshuffle.datasets.dask_collections import collect_predictions

            self._check_offset(X, offset)
            lazy_columns = {name: column for name, column in columns.items() if is_dask(column)}
            predictions, arrays = collect_predictions(
                self.predict, X, offset, is_classification, **lazy_columns
            )
            columns |= arrays
        else:
            predictions = self.predict(X) if offset is None else self.predict(X, offset)
        y = convert_column(compute_if_dask(columns["y"]), "y", numeric=not is_classification)
        weights = convert_column(compute_if_dask(columns["sample_weight"]), "sample_weight")
        return metric(y, move_to_host(predictions), sample_weight=weights)
