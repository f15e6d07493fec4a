"""Evaluate a model on batches of rows: its metrics, and the effects of its columns."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from reshuffle.api.prediction import PredictionBatch, PredictionRequest, predict_batches
from reshuffle.evaluation.contributions import SourceColumns
from reshuffle.evaluation.effects import EffectAccumulator, Effects
from reshuffle.evaluation.evaluator import Evaluator
from reshuffle.evaluation.results import Evaluation
from reshuffle.evaluation.sketch import MAX_CAPACITY
from reshuffle.models.model import Model
from reshuffle.models.recommender import Recommender
from reshuffle.runtime.thread_pool import ThreadPool


class Outputs(NamedTuple):
    """What to compute in the pass over the rows."""

    metrics: bool = True
    effects: bool = False
    plots: bool = False
    capacity: int = MAX_CAPACITY
    """The number of scores up to which the metrics are exact."""


class RowSummary:
    """The sums over some rows. It holds no model, since Dask sends it between workers."""

    def __init__(self, model: Model, outputs: Outputs, partition_index: int = 0) -> None:
        plot_seed = partition_index if outputs.plots else None
        self.evaluator = Evaluator(
            model.loss, model.classes, len(model.coef), plot_seed, outputs.capacity
        )
        self.effects = EffectAccumulator(SourceColumns(model)) if outputs.effects else None
        self.outputs, self.row_count = outputs, 0
        self.notes: list[str] = []
        """The reader's warnings."""

    def add_batches(self, model: Model, batches: Iterable[PredictionBatch]) -> None:
        columns = SourceColumns(model) if self.effects else None
        for X, predictors, labels, weights, offsets, _ in batches:
            self.row_count += len(predictors)
            if self.outputs.metrics:
                self.evaluator.add_rows(predictors, labels, weights, offsets)
            if self.effects and columns:
                self.effects.add_rows(columns, X, weights)

    def merge_summary(self, other: Self) -> None:
        self.evaluator.merge_evaluator(other.evaluator)
        self.row_count += other.row_count
        self.notes += other.notes
        if self.effects and other.effects:
            self.effects.merge_effects(other.effects)

    def _check_rows(self) -> None:
        if not self.row_count:
            raise ValueError("There are no rows to evaluate.")

    def create_evaluation(self) -> Evaluation:
        self._check_rows()
        evaluation = self.evaluator.create_evaluation()
        evaluation.notes[:0] = self.notes
        return evaluation

    def compute_effects(self, model: Model) -> Effects:
        self._check_rows()
        assert self.effects is not None
        return self.effects.compute_effects(SourceColumns(model))


def check_linear_model(model: Model | Recommender, operation: str) -> Model:
    if not isinstance(model, Model):
        raise ValueError(
            f"{operation} is unsupported for a {model.estimator} model: it needs a linear model."
        )
    return model


def check_evaluation_options(estimator: str, unsupported: Mapping[str, Any]) -> None:
    """Raise if one of the `unsupported` options is not None."""
    for name, value in unsupported.items():
        if value is not None:
            raise ValueError(f"{name} is unsupported for the evaluation of a {estimator} model.")


def summarize_files(
    model: Model, paths: Any, request: PredictionRequest, outputs: Outputs, n_jobs: int | None
) -> RowSummary:
    """Read the labelled rows of `paths` once, in bounded memory."""
    summary = RowSummary(model, outputs)
    request = request._replace(requires_labels=True, keep_empty_rows=False)
    with ThreadPool(n_jobs) as thread_pool:
        summary.add_batches(
            model, predict_batches(model, paths, request, thread_pool, summary.notes)
        )
    return summary
