"""Evaluate a fitted model, and rank its columns by effect."""

import os
from functools import partial
from typing import Any

from reshuffle.api.evaluation import (
    Outputs,
    RowSummary,
    check_evaluation_options,
    check_linear_model,
)
from reshuffle.api.prediction import PredictionRequest, is_files
from reshuffle.api.recommendation import evaluate_pair_files
from reshuffle.completion.ranker import DEFAULT_LIST_LENGTH
from reshuffle.estimators.base import LinearEstimator
from reshuffle.estimators.completion import MatrixCompletion
from reshuffle.estimators.dask_support import is_dask
from reshuffle.estimators.persistence import create_estimator
from reshuffle.estimators.records import create_record
from reshuffle.estimators.row_batches import RowInputs, emit_notes, iterate_batches, name_columns
from reshuffle.evaluation.results import Evaluation
from reshuffle.io.dialects import TextOptions
from reshuffle.models.model import Model
from reshuffle.models.model_file import read_model
from reshuffle.models.recommender import ESTIMATOR, Recommender
from reshuffle.runtime.figures import import_figure_class

type ModelSource = LinearEstimator | str | os.PathLike[str]

_MAX_PARTITION_NOTES = 5


def read_estimator(model: Any, operation: str, X: Any = None) -> tuple[LinearEstimator, Model]:
    """Return an estimator and its record. Frame `X` names the columns of an unnamed model."""
    if isinstance(model, str | os.PathLike):
        model = read_model(model)
    if isinstance(model, Model | Recommender):
        record = check_linear_model(model, operation)
        return create_estimator(record), name_columns(record, X)
    if isinstance(model, MatrixCompletion):
        raise ValueError(
            f"{operation} is unsupported for MatrixCompletion: it needs a linear model."
        )
    if not isinstance(model, LinearEstimator):
        raise TypeError(
            f"model must be a reshuffle estimator or a model file, not {type(model).__name__}. "
            "For a search, pass best_estimator_; for a Pipeline, its last step with transformed X."
        )
    return model, name_columns(create_record(model), X)


def create_request(read_options: dict[str, Any]) -> PredictionRequest:
    if unknown := read_options.keys() - {*TextOptions._fields, "first_index"}:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    first_index = read_options.pop("first_index", None)
    return PredictionRequest(TextOptions(**read_options), first_index, keep_empty_rows=False)


def _summarize_partition(
    estimator: LinearEstimator,
    record: Model,
    request: PredictionRequest,
    outputs: Outputs,
    index: int,
    *arrays: Any,
) -> RowSummary:
    summary = RowSummary(record, outputs, index)
    inputs = RowInputs(*arrays)
    batches = iterate_batches(estimator, record, inputs, request, summary.notes)
    summary.add_batches(record, batches)
    return summary


def _summarize_dask_partition(summarize_rows: Any, index: int, X: Any, *columns: Any) -> Any:
    if not X.shape[0]:
        return None
    try:
        summary = summarize_rows(index, X, *columns)
    except ValueError as error:
        raise ValueError(f"In partition {index}: {error}") from None
    summary.notes = [f"In partition {index}: {note}" for note in summary.notes]
    return summary


def _merge_summaries(create_summary: Any, *summaries: RowSummary | None) -> RowSummary:
    """Return a new summary, since Dask may reuse the inputs."""
    merged: RowSummary = create_summary()
    for summary in filter(None, summaries):
        merged.merge_summary(summary)
    del merged.notes[_MAX_PARTITION_NOTES:]
    return merged


def _summarize_rows(
    estimator: LinearEstimator,
    record: Model,
    inputs: RowInputs,
    outputs: Outputs,
    read_options: dict[str, Any],
) -> RowSummary:
    request = create_request(read_options)._replace(requires_labels=outputs.metrics)
    summarize_rows = partial(_summarize_partition, estimator, record, request, outputs)
    if not is_dask(inputs.X):
        return summarize_rows(0, *inputs)
    from reshuffle.datasets.dask_reductions import reduce_partitions

    return reduce_partitions(
        partial(_summarize_dask_partition, summarize_rows),
        partial(_merge_summaries, partial(RowSummary, record, outputs)),
        **inputs._asdict(),
    )


def _evaluate_recommender(
    model: MatrixCompletion | Recommender, X: Any, y: Any, n: int, options: TextOptions
) -> Evaluation:
    if is_files(X):
        check_evaluation_options(ESTIMATOR, {"y with files": y})
        if isinstance(model, Recommender):
            return evaluate_pair_files(model, X, options, n, None)
        return evaluate_pair_files(model._create_record({}), X, options, n, model.n_jobs)
    check_evaluation_options(
        ESTIMATOR, {f"{name} without files": value for name, value in options._asdict().items()}
    )
    if isinstance(model, Recommender):
        model = MatrixCompletion._from_record(model)
    return model._evaluate_pairs(X, y, n)


def evaluate_model(
    model: ModelSource | MatrixCompletion,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    n: int | None = None,
    report: str | os.PathLike[str] | None = None,
    **read_options: Any,
) -> Evaluation:
    """Compute the metrics that suit a model's loss, in one pass and in bounded memory.

    Parameters
    ----------
    model : estimator or path
        A fitted estimator, or a model file.
    X : array, sparse matrix, data frame, Dask collection, or a path, pattern or list of files
        For `MatrixCompletion`, held-out pairs as in its `fit`, or files of them. They must fit in
        memory, and y holds their optional ratings.
    y : array of shape (rows,) or str, optional
        The targets, or their column in X. By default the labels of LIBSVM text, or the column that
        the model was fitted to. Rows with a missing target are skipped, with a warning.
    sample_weight, offset : array of shape (rows,) or str, optional
        The values, or their column in X.
    n : int, optional
        For `MatrixCompletion`, the number of items that "ndcg" and "recall" judge; 10 by default.
    report : path, optional
        Write an HTML page with the metrics, plots and column effects. It needs Matplotlib.
    separator, decimal, encoding, quoting, header, first_index
        For files, as in `fit_files`.

    Returns
    -------
    Evaluation
        A mapping from names such as "roc_auc", "log_loss", "rmse" and "deviance" to values. Its
        `baseline` has those of the best constant model, or of recommending the most popular items,
        and it prints as a table of both.
    """
    source = read_model(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(source, MatrixCompletion | Recommender):
        request = create_request(read_options)
        unsupported = {"sample_weight": sample_weight, "offset": offset, "report": report}
        check_evaluation_options(ESTIMATOR, unsupported | {"first_index": request.first_index})
        n = DEFAULT_LIST_LENGTH if n is None else n
        evaluation = _evaluate_recommender(source, X, y, n, request.text_options)
        emit_notes(evaluation.notes)
        return evaluation
    estimator, record = read_estimator(source, "evaluate_model", X)
    check_evaluation_options(record.estimator, {"n": n})
    if has_report := report is not None:
        import_figure_class()  # fail before any computation if Matplotlib is missing
    inputs, outputs = RowInputs(X, y, sample_weight, offset), Outputs(True, has_report, has_report)
    summary = _summarize_rows(estimator, record, inputs, outputs, read_options)
    evaluation = summary.create_evaluation()
    emit_notes(evaluation.notes)
    if report is not None:
        from reshuffle.report.evaluation_page import write_evaluation_page

        title = f"Evaluation of {record.estimator}"
        write_evaluation_page(report, title, evaluation, summary.compute_effects(record))
    return evaluation


def rank_columns(
    model: ModelSource, X: Any, *, sample_weight: Any = None, **read_options: Any
) -> dict[str, float]:
    """Rank the columns by the standard deviation of their contributions to the linear predictor.

    Parameters
    ----------
    model, X, sample_weight, **read_options
        As in `evaluate_model`. X needs no target and no offset.

    Returns
    -------
    dict
        Each column's effect, largest first. For many classes or targets, it is the root mean square
        over them. Unnamed columns are "x0", "x1" and so on, or those of LIBSVM text have their
        indices; they are omitted if their effect is 0.
    """
    estimator, record = read_estimator(model, "rank_columns", X)
    inputs = RowInputs(X, None, sample_weight, 0 if estimator._requires_offset() else None)
    outputs = Outputs(metrics=False, effects=True)
    summary = _summarize_rows(estimator, record, inputs, outputs, read_options)
    emit_notes(summary.notes)
    return dict(summary.compute_effects(record).list_effects())
