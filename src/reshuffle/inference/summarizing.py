"""Summarise a model on stored rows: in memory, on disk or on a cluster."""

import math
from dataclasses import dataclass

import numpy as np

from reshuffle.inference import reasons
from reshuffle.inference.covariance import (
    MAX_DENSE_LEVELS,
    Covariance,
    compute_classical_covariance,
    compute_sandwich_covariance,
    compute_wald_test,
)
from reshuffle.inference.curvatures import GramBuilder
from reshuffle.inference.design import LIKELIHOOD_LOSSES, Design, find_model_reason
from reshuffle.inference.gram_algebra import get_rank
from reshuffle.inference.likelihood import compute_log_likelihood, compute_pearson_statistic
from reshuffle.inference.optimum import Optimum
from reshuffle.inference.summary import FitSummary, WaldTest
from reshuffle.linear.objective import Objective
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.models.model import Model
from reshuffle.models.registry import get_loss_name
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.memory import UNLIMITED
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.runtime.validation import check_choice, check_number
from reshuffle.storage.base import Dataset

_LOSSES_WITH_DISPERSION = "squared", "gamma", "tweedie"
_MIN_TOLERANCE = 1e-6  # relative to the objective: a smaller tol of the fit rejects no more models
_MAX_POISSON_DISPERSION = 1.2
_MIN_ROWS_PER_LEVEL = 100  # with fewer, the bias of a logistic fit is over about 1%


@dataclass(frozen=True)
class SummaryOptions:
    """`rs.summarize_fit` documents them."""

    covariance: str | None = None
    has_clusters: bool = False
    confidence: float = 0.95
    n_jobs: int | None = None
    budget: int = UNLIMITED

    def __post_init__(self) -> None:
        if self.covariance is not None:
            check_choice("covariance", self.covariance, ("classical", "robust", "cluster"))
        if self.kind == "cluster" and not self.has_clusters:
            raise ValueError("covariance='cluster' requires clusters (--cluster COLUMN).")
        if self.kind != "cluster" and self.has_clusters:
            raise ValueError(
                f"covariance={self.covariance!r} would ignore the clusters: use 'cluster'."
            )
        if not check_number("confidence", self.confidence) < 1:
            raise ValueError(f"confidence must be below 1, such as 0.95, not {self.confidence!r}.")

    @property
    def kind(self) -> str:
        return self.covariance or ("cluster" if self.has_clusters else "classical")


def _count_block_rows(block: Block) -> int:
    return int(np.count_nonzero(block.weights)) if block.weights.size else block.size


def _count_rows(objective: Objective) -> int:
    return sum(objective.storage.collect(_count_block_rows, objective.blocks))


class _Summarizer:
    """Fills `summary`, for as far as the model and the rows allow."""

    def __init__(
        self, model: Model, design: Design, objective: Objective, options: SummaryOptions
    ) -> None:
        self.model, self.design, self.objective = model, design, objective
        self.budget = options.budget
        self.weight_scale = objective.problem.total_weight / objective.problem.size
        """The ratio of the user's weights to those of `objective`."""
        is_listed = np.ones(len(design.x), bool)
        is_listed[design.references], is_listed[-1] = False, design.has_intercept
        self.indices = np.flatnonzero(np.append(is_listed[-1], is_listed[:-1])) - 1
        """The entry of a point for each of the summary's names."""
        self.summary = FitSummary(
            get_loss_name(model.estimator, model.parameters),
            options.kind,
            options.confidence,
            [design.names[j] for j in self.indices.tolist()],
            design.x[self.indices],
            np.full(len(self.indices), np.nan),
            {},
            [design.names[j] for j in design.references],
            {
                name: range(*self.indices.searchsorted([columns.start, columns.stop]).tolist())
                for name, columns in design.sources.items()
            },
            _count_rows(objective),
            int(np.count_nonzero(~design.is_fixed)),
        )

    def create_summary(self) -> FitSummary:
        summary, objective = self.summary, self.objective
        try:
            if reason := find_model_reason(self.model, self.design):
                raise reasons.NoStandardErrors(reason)
            tol = max(self.model.parameters.get("tol", 0.0), _MIN_TOLERANCE)
            optimum = Optimum(GramBuilder(objective, self.budget), self.design, tol)
            summary.deviance = 2 * self.weight_scale * optimum.loss_sum
            optimum.refine_point(uses_expected_hessian=summary.covariance == "classical")
            self._summarize_optimum(optimum)
        except reasons.NoStandardErrors as error:
            summary.reasons = dict.fromkeys(summary.names, str(error))
            if math.isnan(summary.deviance) and objective.loss.name in LIKELIHOOD_LOSSES:
                loss_sum = objective.evaluate(self.design.x).objective
                summary.deviance = 2 * self.weight_scale * loss_sum
        return summary

    def _summarize_optimum(self, optimum: Optimum) -> None:
        summary, rank = self.summary, get_rank(optimum.factor)
        row_count = _count_rows(self.objective) if optimum.is_separated.any() else summary.row_count
        summary.coefficients = optimum.x[self.indices]
        summary.parameter_count -= int(np.count_nonzero(optimum.is_aliased))
        summary.deviance = 2 * self.weight_scale * optimum.loss_sum
        self._add_notes(optimum, row_count)
        has_dispersion = summary.loss in _LOSSES_WITH_DISPERSION
        is_classical = summary.covariance == "classical"
        if not rank and optimum.is_separated.any():
            raise reasons.NoStandardErrors(reasons.SEPARATED)
        if (has_dispersion or not is_classical) and (row_count <= rank or optimum.is_exact_fit):
            raise reasons.NoStandardErrors(reasons.EXACT_FIT)
        summary.dispersion = 1.0
        if has_dispersion:
            summary.dispersion = self._estimate_dispersion(optimum, row_count - rank)
            summary.degrees_of_freedom = row_count - rank
        elif is_classical and summary.loss == "poisson" and row_count > rank:
            self._note_overdispersion(optimum, row_count - rank)
        self._set_likelihood(optimum)
        if is_classical:
            covariance = compute_classical_covariance(
                optimum, summary.dispersion / self.weight_scale
            )
        else:
            is_clustered = summary.covariance == "cluster"
            covariance = compute_sandwich_covariance(optimum, is_clustered, row_count, rank)
        if covariance.cluster_count:
            summary.cluster_count = covariance.cluster_count
            summary.degrees_of_freedom = covariance.cluster_count - 1
        self._set_wald_tests(optimum, covariance, self._set_errors(optimum, covariance))

    def _estimate_dispersion(self, optimum: Optimum, residual_count: int) -> float:
        is_quadratic = self.objective.loss.is_quadratic
        pearson = (
            2 * optimum.loss_sum if is_quadratic else compute_pearson_statistic(self.objective)
        )
        return self.weight_scale * pearson / residual_count

    def _set_likelihood(self, optimum: Optimum) -> None:
        summary, loss = self.summary, self.objective.loss
        if summary.loss == "tweedie" and loss.name == "poisson":  # only a quasi-likelihood
            return
        dispersion = (
            summary.deviance / summary.row_count if loss.is_quadratic else summary.dispersion
        )
        summary.log_likelihood = compute_log_likelihood(
            self.objective, optimum.loss_sum, self.weight_scale / dispersion
        )
        is_estimated = loss.name == "negative_binomial" and (
            self.model.parameters.get("dispersion") is None
        )
        summary.aic = 2 * (summary.parameter_count + is_estimated - summary.log_likelihood)

    def _note_overdispersion(self, optimum: Optimum, residual_count: int) -> None:
        dispersion = self._estimate_dispersion(optimum, residual_count)
        if dispersion > _MAX_POISSON_DISPERSION + 3 * math.sqrt(2 / residual_count):
            self.summary.notes.append(
                f"The variance is about {dispersion:.3g} times the mean, and classical Poisson "
                "standard errors assume 1: use covariance='robust' (--covariance robust)."
            )

    def _add_notes(self, optimum: Optimum, row_count: int) -> None:
        notes, level_count = self.summary.notes, optimum.builder.partition.level_count
        if optimum.is_reparametrized:
            notes.append(
                "The model's coefficients of aliased columns were moved to the other columns, "
                "which changes no prediction."
            )
        if separated_count := self.summary.row_count - row_count:
            notes.append(f"{separated_count:,} separated rows contribute to no standard error.")
        is_wide = level_count > max(MAX_DENSE_LEVELS, row_count / _MIN_ROWS_PER_LEVEL)
        if is_wide and self.objective.loss.is_classification:
            notes.append(
                f"With {row_count / level_count:.3g} rows for each of {level_count:,} levels, "
                "logistic coefficients are biased away from 0, and intervals do not include that."
            )

    def _set_errors(self, optimum: Optimum, covariance: Covariance) -> Array:
        """Return a mask of the entries of a point that have a standard error."""
        summary, is_valid = self.summary, np.ones(len(optimum.x), bool)
        is_clustered = covariance.cluster_count is not None
        variances: Floats = covariance.variances
        masks = {
            reasons.FIXED: self.design.is_fixed,
            reasons.ALIASED: optimum.is_aliased,
            reasons.SEPARATED: optimum.is_separated,
            reasons.SINGLE_CLUSTER
            if is_clustered
            else reasons.SINGLE_ROW: covariance.is_degenerate,
            reasons.MANY_LEVELS.format(maximum=MAX_DENSE_LEVELS): np.isnan(variances),
            reasons.EXACT_FIT: variances <= 0,
        }
        for reason, mask in masks.items():
            if (is_new := (mask & is_valid)[self.indices]).any():
                names = map(summary.names.__getitem__, np.flatnonzero(is_new).tolist())
                summary.reasons |= dict.fromkeys(names, reason)
            is_valid &= ~mask
        summary.standard_errors = np.sqrt(np.where(is_valid, variances, np.nan))[self.indices]
        return is_valid

    def _set_wald_tests(self, optimum: Optimum, covariance: Covariance, is_valid: Array) -> None:
        is_estimated = ~(self.design.is_fixed | optimum.is_aliased)
        for name, columns in self.design.sources.items():
            if not len(indices := columns.start + np.flatnonzero(is_estimated[columns])):
                continue
            self.summary.wald_tests[name] = (
                compute_wald_test(optimum, covariance, indices, self.summary.degrees_of_freedom)
                if is_valid[indices].all()
                else WaldTest(math.nan, len(indices), math.nan, reasons.MISSING_ERRORS)
            )


def summarize_dataset(
    model: Model, design: Design, options: SummaryOptions, dataset: Dataset
) -> FitSummary:
    """`dataset` has a classifier's class indices as labels, and any cluster codes as `records`."""
    loss = model.loss
    parameters = {name: getattr(loss, name) for name in loss.parameter_names}
    problem = Linear(dataset, None, loss.name, fit_intercept=design.has_intercept, **parameters)
    with limit_blas_threads(), ThreadPool(options.n_jobs) as thread_pool, np.errstate(all="ignore"):
        objective = problem.copy_with(alpha=0.0).create_objective(thread_pool)
        return _Summarizer(model, design, objective, options).create_summary()
