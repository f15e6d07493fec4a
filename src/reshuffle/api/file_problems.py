"""Read data files into a linear problem: in memory, on disk or on a cluster's workers."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reshuffle.api.column_options import ColumnOptions
from reshuffle.api.fit_config import FitConfig
from reshuffle.api.holdout import create_holdout, find_protected_rows
from reshuffle.datasets.cache import BlockCache
from reshuffle.datasets.formats import ReadOptions, open_source
from reshuffle.datasets.loading import DatasetLoader, split_blocks_to_budget
from reshuffle.engine.checkpoints.files import CheckpointDirectory, open_checkpoint_directory
from reshuffle.engine.progress import report_reading
from reshuffle.features.feature_names import create_libsvm_names, create_table_names
from reshuffle.features.schema import format_classes
from reshuffle.io.column_names import convert_to_list, split_names
from reshuffle.io.decimals import MAX_EXACT_INTEGER
from reshuffle.io.paths import Partition, Paths, list_files
from reshuffle.io.source import Layout, Source
from reshuffle.io.strings import StringArray
from reshuffle.linear.class_weights import balance_classes
from reshuffle.linear.losses import create_loss
from reshuffle.linear.problem import Linear
from reshuffle.models.registry import LOSS_NAMES
from reshuffle.optimize.options import SolverOptions
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.memory import UNLIMITED, derive_budget, get_available_memory, parse_size
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.base import MAX_FACTORED_DIMENSION, Dataset, Storage
from reshuffle.storage.disk import DiskStorage

# More classes than these suggest a numeric target with a classification loss.
_MAX_RARE_CLASSES = 20  # if they average under 2 rows each
_MAX_NUMERIC_CLASSES = 50  # if the target is a numeric column of a table

_BATCHES_PER_BUDGET = 128  # parsing takes many times the memory of a batch's text
_MIN_BATCH_BYTES, _MAX_BATCH_BYTES = 2**12, 2**20
# Bytes for each coefficient, besides those of a solver with a uniform penalty.
_SOLUTION_BYTES, _SETTINGS_BYTES, _CONSTRAINT_BYTES, _FOLD_SETTINGS_BYTES = 8, 72, 96, 24


class FileProblem(NamedTuple):
    problem: Linear
    layout: Layout
    class_labels: Any
    """As the files spell them; None for regression."""
    column_options: ColumnOptions
    """With one name in each key."""
    solver_options: SolverOptions
    x0: Floats | None
    """The last iterate of an attempt that lost a worker."""


def _compute_memory_budget(config: FitConfig, directory: CheckpointDirectory | None) -> int:
    if config.memory is not None:
        return parse_size(config.memory)
    if directory and directory.resources:
        return directory.resources["memory"] or UNLIMITED
    return derive_budget(get_available_memory())


def _estimate_settings_bytes(options: ColumnOptions, config: FitConfig) -> int:
    """Return the memory for each coefficient that a penalty by column adds to a fit."""
    if not options.get_given_parameters():
        return 0
    is_constrained = options.positive or not options.bounds is options.groups is None
    fold_count = config.cv if isinstance(config.cv, int) else 0
    return _SETTINGS_BYTES + _CONSTRAINT_BYTES * is_constrained + _FOLD_SETTINGS_BYTES * fold_count


def _open_cache(
    paths: Sequence[Path],
    partitions: dict[str, Partition],
    read_options: ReadOptions,
    config: FitConfig,
    budget: int,
) -> BlockCache | None:
    streams = [path for path in paths if not path.is_file()]
    if config.cache is not None and streams:
        raise ValueError(
            f"cache={os.fspath(config.cache)!r} is validated against regular files, so it cannot "
            f"be used with the pipe {streams[0]}."
        )
    cache_directory = config.checkpoint if config.cache is None else config.cache
    if cache_directory is None or streams:
        return None
    cache_key = {
        "reading": read_options,
        "loss": config.loss,
        "seed": int(config.seed),
        "holdout": config.holdout and float(config.holdout),
        "budget": budget,
        "partitions": list(partitions.values()),
    }
    return BlockCache(cache_directory, paths, cache_key)


def _load_dataset(
    open_files: Callable[..., Source],
    cache: BlockCache | None,
    config: FitConfig,
    budget: int,
    reserved_bytes: int,
) -> tuple[Dataset, Layout]:
    if cache and (cached := cache.load_dataset(budget)):
        return cached
    batch_bytes = min(max(budget // _BATCHES_PER_BUDGET, _MIN_BATCH_BYTES), _MAX_BATCH_BYTES)
    source = open_files(batch_bytes=batch_bytes, budget=budget)
    loss = config.create_loss()
    with ThreadPool(config.n_jobs) as thread_pool, report_reading(config.verbose) as report:
        is_one_vs_rest = loss.multiclass_loss is None
        loader = DatasetLoader(
            budget, loss.is_classification, config.seed, report, is_one_vs_rest, reserved_bytes
        )
        dataset, layout = loader.load_dataset(source, thread_pool)
    if cache and isinstance(dataset.storage, DiskStorage):
        cache.store_dataset(dataset, layout)
    if config.memory is not None and dataset.storage.is_in_memory:
        dataset = dataset._replace(storage=Storage())
        dataset.storage.max_active_set_size = MAX_FACTORED_DIMENSION  # what the loader budgeted
    return dataset, layout


def _create_problem(
    dataset: Dataset, layout: Layout, config: FitConfig, column_options: ColumnOptions
) -> tuple[Linear, ColumnOptions]:
    """Return the problem, and `column_options` with one name in each key."""
    if layout.schema:
        names = create_table_names(layout.schema)
        arguments = column_options = column_options.split_table_names(names)
    else:
        names = create_libsvm_names(dataset.columns, layout.first_index)
        column_options = column_options.split_libsvm_names()
        arguments = column_options.index_libsvm_columns(dataset.columns, layout.first_index)
    if config.alpha == 0 or math.inf == config.C:  # the scales would multiply no penalty
        arguments = arguments._replace(standardize=False)
    loss, own_class_weights = config.create_loss(), None
    if config.class_weight:
        dataset, own_class_weights = balance_classes(dataset, loss.multiclass_loss is None)
    problem = Linear(
        dataset,
        None,
        config.loss,
        config.alpha,
        config.l1_ratio,
        fit_intercept=config.fit_intercept,
        penalize_intercept=loss.penalizes_intercept,
        column_names=names,
        n_jobs=config.n_jobs,
        **arguments._asdict(),
        **config.loss_parameters,
    )
    problem = problem.copy_with(own_class_weights=own_class_weights)
    return problem.copy_with_alpha(problem.alpha / (config.C or 1)), column_options


def _suggest_regression_losses() -> str:
    *names, last_name = (name for name in LOSS_NAMES if not create_loss(name).is_classification)
    return f"for a numeric target, use {', '.join(names)} or {last_name} loss"


def _is_target_categorical(target: str, read_options: ReadOptions) -> bool:
    keys = [str(key) for key, kind in read_options.features if kind == "categorical"]
    return target in split_names([*convert_to_list(read_options.categorical), *keys], [target])


def _check_classes(problem: Linear, read_options: ReadOptions, layout: Layout) -> None:
    """Reject a numeric target under a classification loss, which would fit a class per value."""
    class_count = problem.output_count
    if class_count > max(_MAX_RARE_CLASSES, problem.size / 2):
        raise ValueError(
            f"{problem.size:,} rows have {class_count:,} different labels, too many to be "
            f"classes: {_suggest_regression_losses()}."
        )
    if problem.classes is not None and abs(problem.classes).max() > MAX_EXACT_INTEGER:
        raise ValueError(
            f"The label {abs(problem.classes).max():.0f} is too long to be exact as a float64: "
            "renumber the classes, or write them as integers in a table."
        )
    if class_count > _MAX_NUMERIC_CLASSES and layout.schema and layout.classes is None:
        target = str(layout.schema.target)
        if not (
            target in layout.declared_categorical or _is_target_categorical(target, read_options)
        ):
            raise ValueError(
                f"{target!r} holds {class_count:,} different numbers: "
                f"{_suggest_regression_losses()}. If they are classes, name the column in "
                "--categorical."
            )


def _get_class_labels(problem: Linear, layout: Layout) -> Any:
    classes = problem.classes
    if layout.classes is not None:
        return np.sort(layout.classes)
    if classes is not None and (classes == classes.round()).all():
        return classes.astype(np.int64)
    return classes


def _prepare_table(dataset: Dataset, layout: Layout, read_options: ReadOptions) -> None:
    """Check the class labels and impute missing values, which needs all files."""
    from reshuffle.features.category_checks import check_variants
    from reshuffle.features.missing_values import impute_means

    schema = layout.schema
    if read_options.date_order and not any(t.kind == "date" for t in schema.derived):
        raise ValueError(f"date_order={read_options.date_order!r} is set, but no column has dates.")
    if layout.classes is not None and not _is_target_categorical(schema.target, read_options):
        levels = StringArray.from_strings(format_classes(layout.classes))
        check_variants({schema.target: levels.size}, levels)
    if layout.has_missing_numbers:
        impute_means(dataset, schema)


def _check_checkpoint(directory: CheckpointDirectory | None, problem: Linear) -> None:
    """Name the option that resumes a fit from a release that did not standardise tables."""
    settings = problem.column_settings
    if not (directory and settings and settings.is_standardized.any()):
        return
    match directory.first_settings:
        case {
            "loss": _,
            "penalty": [_, _],
        }:  # alpha and l1_ratio, with no digest of column settings
            raise ValueError(
                f"The checkpoint in {directory.path} is of a fit that was not standardised. "
                "Resume it with --no-standardize (standardize=False), or delete it to restart."
            )


def run_on_files[Value](
    job: Callable[[FileProblem], Value],
    data: Paths,
    read_options: ReadOptions,
    config: FitConfig,
    solution_count: int = 0,
) -> Value:
    """Read the files in `data`, and run `job` while their rows are stored.

    The memory budget reserves space for `solution_count` solutions, which `job` keeps.
    """
    config.check_read_options(read_options)
    files = list_files(data)
    paths = [path for path, _ in files]
    partitions = {str(path.absolute()): partition for path, partition in files}
    directory = open_checkpoint_directory(config.checkpoint)
    column_options = config.get_column_options(is_table=read_options.target is not None)
    holdout = None if config.holdout is None else create_holdout(paths, read_options, config)
    open_files = partial(
        open_source,
        read_options=read_options,
        loss=config.create_loss(),
        partitions=partitions,
        references=column_options.list_references(),
        holdout=holdout,
    )
    solution_bytes = _SOLUTION_BYTES * solution_count
    reserved_bytes = solution_bytes + _estimate_settings_bytes(column_options, config)

    def run_job(dataset: Dataset, layout: Layout, x0: Floats | None) -> Value:
        if not dataset.blocks:
            subject = "training rows" if holdout else "rows"
            raise ValueError(f"There are no {subject} in {', '.join(map(str, paths))}.")
        if layout.schema:
            _prepare_table(dataset, layout, read_options)
        problem, named_options = _create_problem(dataset, layout, config, column_options)
        _check_classes(problem, read_options, layout)
        _check_checkpoint(directory, problem)
        problem = split_blocks_to_budget(
            problem, reserved_bytes if problem.column_settings else solution_bytes
        )
        class_labels = _get_class_labels(problem, layout)
        solver_options = config.create_solver_options(directory)
        return job(FileProblem(problem, layout, class_labels, named_options, solver_options, x0))

    if config.scheduler is None:
        budget = _compute_memory_budget(config, directory)
        cache = _open_cache(paths, partitions, read_options, config, budget)
        loaded = _load_dataset(partial(open_files, paths), cache, config, budget, reserved_bytes)
        return run_job(*loaded, None)
    from reshuffle.datasets.dask_files import fit_files_on_cluster

    open_files = partial(open_files, batch_bytes=_MAX_BATCH_BYTES)
    if holdout:
        find_protected_rows(holdout, partial(open_files, paths), config.n_jobs)
    return fit_files_on_cluster(
        run_job, open_files, paths, config.scheduler, config.n_jobs, read_options.target is not None
    )
