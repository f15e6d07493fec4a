"""Translate an estimator's `cv`, and the rows' groups, to the folds of `model_selection`."""

from numbers import Integral
from typing import Any, NamedTuple

from sklearn.utils.metadata_routing import get_routing_for_object

from reshuffle.estimators.dask_support import compute_if_dask, is_dask
from reshuffle.model_selection.folds import MIN_FOLDS, is_split_list, is_splitter
from reshuffle.models.parameters import check_is_saved
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.validation import check_count


class RowFolds(NamedTuple):
    """The `folds` and `groups` of `cross_validate`, in a form that several targets can reuse."""

    cv: Any
    groups: Any = None


def consumes_groups(cv: Any) -> bool:
    return is_splitter(cv) and bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def read_folds(cv: Any, X: Any, y: Any, groups: Any) -> RowFolds | None:
    """Validate `cv` and the rows' `groups`. Return None if `cv` is None."""
    if cv is None:
        if groups is not None:
            raise ValueError(
                "fit(groups=) labels rows for cross-validation, so it requires cv. For the group "
                "lasso, label the columns with the constructor's groups parameter."
            )
        return None
    check_is_saved("cv", cv)
    cv, groups = (move_to_host(compute_if_dask(labels)) for labels in (cv, groups))
    if isinstance(cv, Integral):
        check_count("cv", cv, MIN_FOLDS)
    elif groups is None and consumes_groups(cv):
        raise ValueError(
            f"cv={type(cv).__name__} needs the group of each row: call fit(X, y, groups=...). The "
            "constructor's groups parameter labels columns, for the group lasso."
        )
    elif is_splitter(cv) and not is_dask(X):  # on Dask it receives y and a placeholder for X
        return RowFolds(list(cv.split(X, move_to_host(y), groups)))
    elif is_split_list(cv):
        cv = list(cv) or iter(())  # an empty list would be taken for fold labels
    return RowFolds(cv, groups)
