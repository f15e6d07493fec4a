"""Fit an estimator to data files."""

import os
from typing import Any

from reshuffle.api.fit_config import FitConfig
from reshuffle.api.fitting import fit_model
from reshuffle.api.holdout import evaluate_holdout
from reshuffle.datasets.formats import ReadOptions
from reshuffle.estimators.base import LinearEstimator
from reshuffle.estimators.persistence import create_estimator
from reshuffle.estimators.row_batches import emit_notes
from reshuffle.estimators.tables import report_identifiers, report_unidentified
from reshuffle.features.requests import list_feature_pairs
from reshuffle.io.paths import Paths
from reshuffle.models.registry import LOSS_PARAMETERS
from reshuffle.optimize.minimization import warn_if_not_converged


def fit_files(
    paths: Paths, target: str | None = None, memory: int | str | None = None, **options: Any
) -> LinearEstimator:
    """Fit a linear model to data files, as the command `reshuffle fit` does.

    Parameters
    ----------
    paths : path, glob pattern, directory or list of them
        Tables or LIBSVM text; "-" is standard input.
    target : str, optional
        The column to predict. Without it, the files are LIBSVM text.
    memory : int or str, optional
        The memory budget, in bytes or as "500M"; by default, up to the available memory. Rows
        that do not fit are read from disk in each epoch.
    loss, alpha, l1_ratio, fit_intercept, delta, power, dispersion, quantile, epsilon
        As in `reshuffle.Linear`.
    C : float
        Instead of `alpha`: 1 / (alpha * sum of weights). By default 1.
    cv : int, array of shape (rows,), splitter or iterable of (train, test)
        Instead of both: select the penalty by cross-validation with these folds, and set `alpha_`
        and `cv_result_`. Rows on disk or on a cluster take only a fold count.
    cv_rule : {"min", "1se"}
        Select the best penalty, or the strongest within one standard error of it.
    cv_groups : str
        The column of a table whose equal values must share a fold. It is not a feature.
    holdout : float
        Leave out this fraction of the rows, chosen by `seed`, and set `evaluation_` to their
        metrics, as `evaluate_model` gives them.
    penalty_factor, bounds, positive, groups
        As in `reshuffle.Linear`. A key is a table's column, a name in `coef_names_`, or an index
        in the LIBSVM files; it may list several, separated by commas.
    standardize : bool
        Penalise each numeric column's coefficient times its weighted standard deviation. By
        default True for tables, and False for LIBSVM text.
    weight, offset : str
        The columns of a table that hold the sample weights and the offsets.
    exposure : str
        Instead of `offset`, with a log link: a positive column whose logarithm is the offset.
    categorical, numeric, drop : str or list of str
        The columns of a table to read as categories, to read as numbers, or to ignore.
    text, date, spline : str or list of str
        The columns of a table to read as words or as dates, or to fit a curve in.
    date_order : {"dmy", "mdy"}
        How to read a date such as 01/02/2024, if no value of its column decides that.
    interaction : str or list of str
        Pairs of columns, as "city:age", whose products are features too.
    features : {column: kind}
        The same choices, as the estimators take them.
    class_weight : "balanced"
        Give every class the same total weight.
    missing : str or list of str
        Additional strings or numbers that denote a missing number.
    separator, decimal : str
        A table's field delimiter and decimal separator, if they cannot be detected.
    quoting : {"double", "backslash", "none"}
        How a quoted field escapes a quote, if that cannot be detected.
    encoding : str
        The encoding of text files; by default UTF-8.
    header : bool
        If False, a table's columns are named "1", "2" and so on.
    first_index : {0, 1}
        The index of the first column in LIBSVM text.
    epochs, tol, order, seed, n_jobs, checkpoint, verbose
        As in `reshuffle.minimize`.
    scheduler : str
        The address of a Dask scheduler, whose workers then read the files and store the rows.
    cache : path
        A directory that stores the blocks of a fit from disk, for later fits of the same files.

    Returns
    -------
    estimator
        The fitted estimator with this loss and penalty, such as `LogisticRegression`.
    """
    read_keywords = {name: options.pop(name) for name in ReadOptions._fields if name in options}
    read_keywords["features"] = list_feature_pairs(read_keywords.get("features"))
    read_options = ReadOptions(target, **read_keywords)
    loss_parameters = {name: options.pop(name) for name in LOSS_PARAMETERS if name in options}
    config = FitConfig(memory=memory, loss_parameters=loss_parameters, **options)
    if config.holdout and not isinstance(paths, str | os.PathLike):
        paths = list(paths)  # they are listed twice
    model, problem, validation = fit_model(paths, read_options, config)
    for result in (*(validation.unconverged_results if validation else ()), *model.results):
        warn_if_not_converged(result)
    report_identifiers(model.schema)
    report_unidentified(model.schema)
    estimator = create_estimator(model)
    if config.holdout:
        estimator.evaluation_ = evaluate_holdout(model, problem.size, paths, read_options, config)
        emit_notes(estimator.evaluation_.notes)
    return estimator
