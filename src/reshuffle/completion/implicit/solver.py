"""The epochs of an implicit-feedback fit: trials on a training split, then a fit to all pairs.

Each fit starts from the best trial so far, and so needs only a few epochs.
"""

import math

from reshuffle.completion.implicit.als import Als
from reshuffle.completion.implicit.interactions import Interactions
from reshuffle.completion.implicit.problem import ImplicitFeedback
from reshuffle.completion.implicit.search import ORIGIN, CoordinateSearch, compute_settings
from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.runtime.thread_pool import ThreadPool

_TRIAL_TOL = 0.01


class ImplicitSolver:
    def __init__(
        self, problem: ImplicitFeedback, thread_pool: ThreadPool, tol: float, epochs: int
    ) -> None:
        self.problem, self.thread_pool, self.tol, self.epochs = problem, thread_pool, tol, epochs
        self.is_searching = problem.validation is not None
        self.search, self.point = CoordinateSearch(problem), ORIGIN
        self.best_fit: Als | None = None
        self.fit = Als(self.data, compute_settings(problem, ORIGIN), problem.seed)

    @property
    def name(self) -> str:
        return "search" if self.is_searching else "als"

    @property
    def data(self) -> Interactions:
        validation = self.problem.validation
        return (
            validation.training if validation and self.is_searching else self.problem.interactions
        )

    @property
    def is_finished(self) -> bool:
        return not self.is_searching and self.fit.has_converged(self.tol)

    def _start_next_fit(self, may_search: bool) -> None:
        """Score the current trial, and start the next one or else the final fit."""
        problem = self.problem
        assert problem.validation
        score = problem.validation.compute_ndcg(self.fit.tables, self.thread_pool)
        if self.search.record_score(self.point, score):
            self.best_fit = self.fit
        assert self.best_fit
        previous, active_count = self.best_fit, self.best_fit.count_active_factors()
        point = may_search and self.search.select_point(active_count == previous.settings.rank)
        self.is_searching, self.point = bool(point), point or self.search.best_point
        settings = compute_settings(problem, self.point)
        if not self.is_searching:
            settings, self.best_fit = settings._replace(rank=problem.rank or active_count), None
        self.fit = Als(self.data, settings, problem.seed, previous)

    def run_epoch(self, epoch: int) -> EpochEstimate:
        may_search = epoch < self.epochs // 2
        if self.is_searching and (self.fit.has_converged(_TRIAL_TOL) or not may_search):
            self._start_next_fit(may_search)
        self.fit.run_epoch(self.data, self.thread_pool)
        return EpochEstimate(self.fit.objective, should_check_convergence=self.is_finished)

    def compute_certificate(self) -> Certificate:
        rank, alpha, confidence = self.fit.settings
        x = self.problem.pack_point(
            alpha, confidence, [table[:, :rank] for table in self.fit.tables]
        )
        return Certificate(x, self.fit.objective, math.inf, 0.0 if self.is_finished else math.inf)
