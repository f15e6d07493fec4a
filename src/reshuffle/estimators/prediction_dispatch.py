"""Return predictions in the array library of X, which is imported only if X belongs to it."""

import copy
import functools
from collections.abc import Callable
from typing import Any, cast

from scipy import sparse

from reshuffle.estimators.dask_support import is_dask
from reshuffle.runtime.tensors import is_tensor


def dispatch_prediction[Method: Callable[..., Any]](method: Method) -> Method:
    """Wrap `method` to return a tensor for a tensor, and a lazy array for a Dask collection."""

    @functools.wraps(method)
    def call_method(self: Any, X: Any, offset: Any = None) -> Any:
        if is_tensor(X):
            from reshuffle.estimators.tensors import predict_tensor

            return predict_tensor(self, method, X, offset)
        if not is_dask(X):
            return method(self, X, offset)
        from reshuffle.datasets.dask_collections import predict_lazily

        self._check_offset(X, offset)
        unnamed_model = copy.copy(self)
        vars(unnamed_model).pop("feature_names_in_", None)
        zero_offset = 0 if self._requires_offset() or offset is not None else None
        zero_row = sparse.csr_array((1, self.coef_.shape[-1]))
        empty_output = method(unnamed_model, zero_row, zero_offset)[:0]
        # A copy, so that a later fit does not change the unevaluated predictions.
        return predict_lazily(getattr(copy.copy(self), method.__name__), empty_output, X, offset)

    return cast(Method, call_method)
