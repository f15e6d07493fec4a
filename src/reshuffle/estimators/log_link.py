"""The base class of generalised linear models with a log link."""

from dataclasses import KW_ONLY
from typing import Any, Self

from reshuffle.estimators.base import NEWTON_SOLVERS, check_solver
from reshuffle.estimators.offsets import check_scorer_receives_offset
from reshuffle.estimators.parameters import define_parameters
from reshuffle.estimators.regressors import LinearRegressor
from reshuffle.runtime.arrays import Floats


@define_parameters
class LogLinkRegressor(LinearRegressor):
    """A regressor whose mean is exp(X @ coef_ + intercept_ + offset).

    A subclass sets `_loss`.
    """

    _: KW_ONLY
    alpha: Any = 1.0
    l1_ratio: float = 0.0
    solver: str = "auto"

    _has_single_target = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _get_problem_arguments(self) -> dict[str, Any]:
        check_solver(self.solver, NEWTON_SOLVERS)
        return {"loss": self._loss.name, "l1_ratio": self.l1_ratio}

    def _get_metadata_request(self) -> Any:
        """Request `offset` by default under metadata routing, as `sample_weight` is."""
        requests = super()._get_metadata_request()
        for request in (requests.fit, requests.predict, requests.score):
            request.add_auto_request("offset")
        return requests

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model, and warn if `max_iter` epochs do not reach `tol`.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (rows, columns)
        y, sample_weight : arrays of shape (rows,)
        offset : array of shape (rows,), optional
            Added to each row's linear predictor, for example the logarithm of an exposure.
            `predict` and `score` then require an offset too; 0 is unit exposure.
        groups : array of shape (rows,), optional
            The group of each row, for `cv`. The constructor's `groups` labels columns instead.
        **params
            Metadata that scikit-learn routes to callbacks.

        Returns
        -------
        self
        """
        if offset is not None:
            check_scorer_receives_offset(offset)
        return self._fit_targets(X, y, sample_weight, offset, groups, params)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return D^2, the fraction of the deviance that the model explains."""
        return self._compute_score(self._compute_d2, X, y, sample_weight, offset)

    def _compute_d2(self, y: Any, predictions: Floats, sample_weight: Any = None) -> float:
        from sklearn.metrics import d2_tweedie_score  # slow to import

        power = self._loss.variance_power or 0.0
        return d2_tweedie_score(y, predictions, sample_weight=sample_weight, power=power)
