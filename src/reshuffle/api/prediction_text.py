"""The output of `reshuffle predict`: the predictions as plain text, and a summary of metrics."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from reshuffle.api.prediction import (
    PredictionBatch,
    PredictionRequest,
    compute_predictions,
    predict_batches,
)
from reshuffle.evaluation.evaluator import Evaluator
from reshuffle.evaluation.results import Evaluation, format_number, get_metric_title
from reshuffle.io.spreadsheet import format_cell
from reshuffle.linear.prediction import compute_probabilities
from reshuffle.models.model import Model
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

_SUMMARY_METRICS = (
    "accuracy",
    "roc_auc",
    "log_loss",
    "rmse",
    "mae",
    "deviance",
    "loss",
    "pinball_loss",
)


def _format_matrix(matrix: Floats) -> str:
    row_template = " ".join(["%r"] * matrix.shape[1]) + "\n"
    return row_template * len(matrix) % tuple(matrix.ravel().tolist())


def format_plain_lines(
    model: Model, as_probabilities: bool, batches: Iterable[PredictionBatch]
) -> Iterator[str]:
    classes = () if model.classes is None else model.classes
    lines = [format_cell(str(label), bool(model.schema)) + "\n" for label in classes]
    for batch in batches:
        if as_probabilities:
            yield _format_matrix(compute_probabilities(batch.linear_predictors))
        elif lines:
            class_indices = compute_predictions(model, batch.linear_predictors).tolist()
            yield "".join([lines[class_index] for class_index in class_indices])
        else:
            yield _format_matrix(compute_predictions(model, batch.linear_predictors))


def _summarize_evaluation(evaluation: Evaluation) -> Iterator[str]:
    row_count = evaluation.row_count
    if evaluation.classes:
        accuracy = evaluation["accuracy"]
        yield f"Accuracy {accuracy:.2%} ({round(accuracy * row_count):,} of {row_count:,} rows)"
    else:
        yield f"RMSE {evaluation['rmse']:.6g} on {row_count:,} rows"
    for title, metrics in ("Model", evaluation.metrics), ("Constant model", evaluation.baseline):
        names = (name for name in _SUMMARY_METRICS if name in metrics)
        values = (f"{get_metric_title(name)} {format_number(metrics[name])}" for name in names)
        yield f"{title + ':':16}{', '.join(values)}"


def generate_prediction_lines(
    model: Model,
    path: Path,
    request: PredictionRequest,
    format_batches: Callable[[Iterable[PredictionBatch]], Iterator[str]],
    thread_pool: ThreadPool,
    notes: list[str],
) -> Iterator[str]:
    """Yield the predictions as text. After the last, append any metrics to `notes`."""
    evaluator = Evaluator(model.loss, model.classes, len(model.coef))

    def score_batches() -> Iterator[PredictionBatch]:
        batch = None
        for batch in predict_batches(model, path, request, thread_pool, notes):
            yield batch
            if len(evaluator.targets) == 1:  # a file has one target
                evaluator.add_rows(batch.linear_predictors, batch.labels, offsets=batch.offsets)
        if batch is None:
            raise ValueError(f"There are no rows in {path}.")

    yield from format_batches(score_batches())
    if evaluator.scored_count:
        evaluation = evaluator.create_evaluation()
        notes += [*evaluation.notes, *_summarize_evaluation(evaluation)]
    else:
        notes += evaluator.generate_notes()
