"""Matrix completion as a scikit-learn estimator."""

import os
from typing import Any, Self

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from reshuffle.completion import scoring
from reshuffle.completion.factors import Factors, Weighting
from reshuffle.completion.ids import UNSEEN, IdIndex, encode_ids
from reshuffle.completion.problem import check_ratings
from reshuffle.completion.ranker import (
    DEFAULT_LIST_LENGTH,
    Ranker,
    Ranking,
    Selection,
    check_items_known,
)
from reshuffle.engine.result import Result
from reshuffle.estimators.base import draw_seed
from reshuffle.estimators.pairs import (
    extract_values,
    get_column_names,
    list_ids,
    read_history,
    split_columns,
)
from reshuffle.evaluation.recommendations import HeldOutPairs, evaluate_recommendations
from reshuffle.evaluation.results import Evaluation
from reshuffle.models.recommender import Recommender
from reshuffle.optimize.factorization import DEFAULT_EPOCHS, DEFAULT_TOL, factorize_ratings
from reshuffle.optimize.minimization import warn_if_not_converged
from reshuffle.optimize.options import DEFAULT_OPTIONS
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_count

_SIDES = "user", "item"
_ENCODING_COST_PER_ID = 4  # in the units with which the thread pool decides on parallelism


class MatrixCompletion(RegressorMixin, BaseEstimator):
    """Predict ratings, or rank items from implicit feedback, by products of low-rank factors.

    Parameters
    ----------
    rank : int, optional
        The number of factors. By default it starts at 14 and grows, up to 126, while all are in
        use. With `implicit`, held-out pairs select it by default, like `alpha` and `confidence`.
    implicit : bool
        Fit which pairs occur, such as clicks or purchases, instead of their ratings. This ranks
        items far better.
    alpha : float, optional
        The weight of the penalty, for ratings scaled to variance 1; 0 for no penalty. By default
        one is learned for each factor, and extreme ratings are winsorised.
    confidence : float, optional
        With `implicit`, the extra weight of a typical observed pair. Other pairs have weight 1.
    max_iter : int
        The maximum number of epochs.
    tol : float
        The learning rate halves when an epoch lowers the squared error by less than this fraction.
        With `implicit`, the fit ends when two epochs each add less than it to the total decrease.
    order : {"reshuffle", "replacement", "once", "cyclic", "flipflop"}
        The order in which an epoch visits the ratings. Unsupported with `implicit`.
    random_state : int, RandomState or None
        The seed of the initial factors and the orders.
    n_jobs : int, optional
        The number of threads, which does not change the result.
    verbose : bool
        Show progress on stderr.
    checkpoint : path, optional
        A directory for the fit's state. Repeating the fit resumes it, with a bitwise identical
        result.

    Attributes
    ----------
    users_, items_ : array
        The ids, in order of first appearance.
    factors_ : Factors
        The mean, the scale, and the biases and factors with a row for each id.
    alpha_, confidence_ : float
        With `implicit`, the values of the final fit.
    n_iter_ : int
        The number of epochs.
    result_ : Result
        Its `gap` is None, since the problem is not convex.
    """

    def __init__(
        self,
        rank: int | None = None,
        *,
        implicit: bool = False,
        alpha: float | None = None,
        confidence: float | None = None,
        max_iter: int = DEFAULT_EPOCHS,
        tol: float = DEFAULT_TOL,
        order: str = DEFAULT_OPTIONS.order,
        random_state: Any = DEFAULT_OPTIONS.seed,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.rank, self.alpha, self.max_iter, self.tol = rank, alpha, max_iter, tol
        self.order, self.random_state, self.n_jobs = order, random_state, n_jobs
        self.verbose, self.checkpoint = verbose, checkpoint
        self.implicit, self.confidence = implicit, confidence

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.required = not self.implicit
        return tags

    @property
    def users_(self) -> Array:
        return self.ids_[0].values

    @property
    def items_(self) -> Array:
        return self.ids_[1].values

    def _get_weighting(self) -> Weighting:
        if not self.factors_.weighting:
            raise AttributeError("alpha_ and confidence_ need a fit with implicit=True.")
        return self.factors_.weighting

    @property
    def alpha_(self) -> float:
        return self._get_weighting().alpha

    @property
    def confidence_(self) -> float:
        return self._get_weighting().confidence

    def fit(self, pairs: Any, ratings: Any = None) -> Self:
        """Fit the model, and warn if it does not converge in `max_iter` epochs.

        Parameters
        ----------
        pairs : array or data frame of shape (ratings, 2), or sparse matrix
            The user and the item of each rating. Ids are integers or strings. A sparse matrix has a
            row for each user and a column for each item, and holds the ratings.
        ratings : array of shape (ratings,)
            With `implicit`, optional counts or ratings, which weight the pairs.

        Returns
        -------
        self
        """
        pairs, ratings = extract_values(pairs, ratings)
        columns, seed = split_columns(pairs), draw_seed(self.random_state)
        ids, codes = self._encode_columns(columns)
        factors, result = factorize_ratings(
            codes[0],
            codes[1],
            ratings,
            implicit=self.implicit,
            rank=self.rank,
            alpha=self.alpha,
            confidence=self.confidence,
            order=self.order,
            epochs=self.max_iter,
            tol=self.tol,
            seed=seed,
            checkpoint=self.checkpoint,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        warn_if_not_converged(result)  # first, as a warning filter can make it raise
        self._set_fitted_attributes(factors, ids, get_column_names(pairs), result)
        return self

    def _encode_columns(self, columns: list[Any]) -> tuple[Any, Any]:
        """Return the distinct ids of each column, and each row's index into them."""
        with ThreadPool(self.n_jobs) as thread_pool:
            sides = list(zip(columns, _SIDES, strict=True))
            estimated_cost = _ENCODING_COST_PER_ID * len(columns[0])
            ids, codes = zip(*thread_pool.starmap(encode_ids, sides, estimated_cost), strict=True)
        return ids, codes

    def _set_fitted_attributes(
        self, factors: Factors, ids: Any, columns: list[Any], result: Result
    ) -> None:
        self.factors_, self.result_, self.columns_ = factors, result, columns
        self.ids_ = tuple(map(IdIndex, ids, _SIDES, strict=True))
        self.n_features_in_, self.n_iter_ = 2, result.epochs
        self._ranker = Ranker(factors, result.objective)

    @classmethod
    def _from_record(cls, record: Recommender) -> Self:
        model, columns = cls(**record.parameters), list(record.columns[:2])
        model._set_fitted_attributes(record.factors, record.ids, columns, record.result)
        return model

    def _create_record(self, parameters: dict[str, Any]) -> Recommender:
        check_is_fitted(self)
        ids = self.users_, self.items_
        return Recommender(parameters, self.factors_, ids, self.columns_, self.result_)

    def _split_known_columns(self, pairs: Any) -> list[Any]:
        columns, names = split_columns(pairs), get_column_names(pairs)
        if names != self.columns_ and names[::-1] == self.columns_:
            raise ValueError(f"The columns are {names}, but the fit had them as {self.columns_}.")
        return columns

    def predict(self, pairs: Any) -> Floats:
        """Predict a rating, or an implicit score, for each (user, item) row of `pairs`.

        A user or an item that was absent from the fit contributes no bias and no factors.
        """
        check_is_fitted(self)
        users, items = self._split_known_columns(pairs)
        codes = self.ids_[0].get_codes(users), self.ids_[1].get_codes(items)
        return scoring.predict_ratings(self.factors_, *codes, self.n_jobs)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R² of the ratings `y` of the pairs `X`, or for implicit feedback NDCG at 10."""
        check_is_fitted(self)
        if not self.factors_.weighting:
            return float(super().score(*extract_values(X, y), sample_weight))
        if sample_weight is not None:
            raise ValueError("sample_weight is unsupported with implicit feedback.")
        return self._evaluate_pairs(X, y, DEFAULT_LIST_LENGTH)["ndcg"]

    def _evaluate_pairs(self, pairs: Any, ratings: Any, n: int) -> Evaluation:
        check_is_fitted(self)
        pairs, ratings = extract_values(pairs, ratings)
        ids, indices = self._encode_columns(self._split_known_columns(pairs))
        codes = [index.get_codes(values) for index, values in zip(self.ids_, ids, strict=True)]
        values = None if ratings is None else check_ratings(ratings)
        held_out = HeldOutPairs(indices[0], indices[1], values, codes[0], codes[1])
        with ThreadPool(self.n_jobs) as thread_pool:
            return evaluate_recommendations(self._get_ranker(), held_out, n, thread_pool)

    def _get_ranker(self) -> Ranker:
        if not hasattr(self, "_ranker"):  # `check_is_fitted` takes as long as a recommendation
            check_is_fitted(self)
        if self._ranker.model is not self.factors_:
            self._ranker = Ranker(self.factors_, self.result_.objective)
        return self._ranker

    def _select_items(self, n: int, candidates: Any, exclude: Any, include_seen: bool) -> Selection:
        if candidates is not None:
            candidates = self.ids_[1].get_codes(list_ids(candidates, "candidates")[0])
        if exclude is not None:
            exclude = self.ids_[1].get_codes(list_ids(exclude, "exclude")[0])
        return Selection(check_count("n", n), candidates, exclude, include_seen)

    def _decode_ranking(self, ranking: Ranking, is_single: bool, return_scores: bool) -> Any:
        codes, scores = ranking
        tables = self.items_[codes], scores

        def list_rows(table: Array) -> Any:
            rows = [table[0]] if is_single else list(table)
            if UNSEEN in codes[:, -1].tolist():
                rows = [row[mask] for row, mask in zip(rows, codes != UNSEEN, strict=True)]
            return rows[0] if is_single else rows

        return tuple(map(list_rows, tables)) if return_scores else list_rows(tables[0])

    def recommend(
        self,
        users: Any = None,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        history: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        return_scores: bool = False,
    ) -> Any:
        """Return the items with the highest predictions that a user has no pair with.

        Parameters
        ----------
        users : id or list of ids
            A user that was absent from the fit gets the most popular items, or from a model of
            ratings those with the highest biases.
        n : int
            The maximum number of items for each user.
        history : list of ids, or dict, optional
            In place of `users`: the items of a new user, or `{item: rating or count}`. Items that
            were absent from the fit are ignored.
        candidates, exclude : list of ids, optional
            Return only these items, or none of these.
        include_seen : bool
            Also rank the user's own items, as for repeat purchases.
        return_scores : bool
            Return the items and their predictions, as a tuple.

        Returns
        -------
        array, or a list of arrays for a list of users
            Item ids, best first.
        """
        ranker = self._get_ranker()
        if (users is None) == (history is None):
            raise ValueError("Give either users or history.")
        selection = self._select_items(n, candidates, exclude, include_seen)
        with ThreadPool(self.n_jobs) as thread_pool:
            if history is None:
                user_ids, is_single = list_ids(users, "users")
                codes = self.ids_[0].get_codes(user_ids)
                ranking = ranker.rank_for_users(codes, selection, thread_pool)
            else:
                histories, is_single = [read_history(history, self.ids_[1])], True
                ranking = ranker.rank_for_histories(histories, selection, thread_pool)
        return self._decode_ranking(ranking, is_single, return_scores)

    def find_similar_items(
        self,
        item: Any,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        candidates: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> Any:
        """Return the other items whose factors have the highest cosine with those of `item`.

        Parameters
        ----------
        item : id or list of ids
        n, candidates, exclude, return_scores
            As in `recommend`. A score is the cosine.

        Returns
        -------
        array, or a list of arrays for a list of items
            Item ids, most similar first.
        """
        ranker, (item_ids, is_single) = self._get_ranker(), list_ids(item, "item")
        codes = self.ids_[1].get_codes(item_ids)
        check_items_known(item_ids, codes)
        selection = self._select_items(n, candidates, exclude, False)
        with ThreadPool(self.n_jobs) as thread_pool:
            ranking = ranker.rank_by_similarity(codes, selection, thread_pool)
        return self._decode_ranking(ranking, is_single, return_scores)
