"""The options of a fit of files."""

import os
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from reshuffle.api.column_options import ColumnOptions
from reshuffle.datasets.formats import ReadOptions
from reshuffle.engine.checkpoints.files import CheckpointDirectory
from reshuffle.linear.losses import LOG, Loss, create_loss
from reshuffle.model_selection.folds import MIN_FOLDS
from reshuffle.models.validation_curve import CV_RULES
from reshuffle.optimize.options import DEFAULT_EPOCHS, DEFAULT_OPTIONS, SolverOptions
from reshuffle.runtime.validation import check_choice, check_count, check_number


@dataclass(frozen=True)
class FitConfig:
    """The options of `fit_model` that do not concern parsing. `rs.fit_files` documents them."""

    loss: str = "logistic"
    C: float | None = None
    alpha: float | None = None
    cv: Any = None
    cv_rule: str = "min"
    holdout: float | None = None
    l1_ratio: float = 0.0
    loss_parameters: dict[str, Any] = field(default_factory=dict)
    fit_intercept: bool = True
    penalty_factor: Any = None
    standardize: Any = None
    """None means True for tables, and False for LIBSVM text."""
    bounds: Any = None
    positive: bool = False
    groups: Any = None
    class_weight: str | None = None
    epochs: int = DEFAULT_EPOCHS
    tol: float = DEFAULT_OPTIONS.tol
    order: str = DEFAULT_OPTIONS.order
    seed: int = DEFAULT_OPTIONS.seed
    n_jobs: int | None = None
    memory: int | str | None = None
    checkpoint: str | os.PathLike[str] | None = None
    cache: str | os.PathLike[str] | None = None
    scheduler: str | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        """Validate the options before any file is read."""
        if sum(option is not None for option in (self.C, self.alpha, self.cv)) > 1:
            raise ValueError(
                f"Set only one of C={self.C!r}, alpha={self.alpha!r} and cv={self.cv!r}."
            )
        if self.C is not None:
            check_number("C", self.C, infinite=True)
        if isinstance(self.cv, Real | str):
            check_count("cv", self.cv, MIN_FOLDS)
        check_choice("cv_rule", self.cv_rule, CV_RULES)
        if self.cv is None and self.cv_rule != "min":
            raise ValueError(f"cv_rule={self.cv_rule!r} requires cv, such as cv=5.")
        if self.holdout is not None:
            if not check_number("holdout", self.holdout) < 1:
                raise ValueError(
                    f"holdout is a fraction, so it must be below 1, not {self.holdout!r}."
                )
            if not (isinstance(self.cv, Real | None) or hasattr(self.cv, "split")):
                raise ValueError("holdout removes rows, so cv must be a fold count or a splitter.")
        if self.groups is not None and not self.l1_ratio:
            raise ValueError("groups changes the L1 term, so it requires l1_ratio > 0, not 0.")
        self.get_column_options(is_table=False).check_values()
        for name in ("memory", "checkpoint", "cache"):
            if self.scheduler is not None and (value := getattr(self, name)):
                raise ValueError(
                    f"A fit on a cluster (scheduler={self.scheduler!r}) takes no {name}, but "
                    f"{name}={value!r}."
                )
        check_choice("class_weight", self.class_weight, (None, "balanced"))
        if not self.create_loss().is_classification and self.class_weight:
            raise ValueError(
                f"class_weight={self.class_weight!r} requires a classification loss, not "
                f"loss={self.loss!r}."
            )
        self.create_solver_options()

    def create_loss(self) -> Loss:
        return create_loss(self.loss, **self.loss_parameters)

    def check_read_options(self, read_options: ReadOptions) -> None:
        """Validate the options that depend on the kind of file, before any is read."""
        if read_options.cv_groups is not None and not isinstance(self.cv, Real):
            raise ValueError(
                f"cv_groups={read_options.cv_groups!r} requires a fold count, such as cv=5."
            )
        if (exposure := read_options.exposure) is not None:
            if read_options.offset is not None:
                raise ValueError(
                    f"Set only one of exposure={exposure!r} and offset={read_options.offset!r}."
                )
            if self.create_loss().link != LOG:
                raise ValueError(
                    f"exposure={exposure!r} multiplies the mean, so it requires a loss with a log "
                    f"link, such as loss='poisson', not loss={self.loss!r}."
                )
        if read_options.target is None:
            self.get_column_options(is_table=False).split_libsvm_names()

    def get_column_options(self, is_table: bool) -> ColumnOptions:
        standardize = is_table if self.standardize is None else self.standardize
        return ColumnOptions(
            self.penalty_factor, standardize, self.bounds, self.positive, self.groups
        )

    def create_solver_options(self, directory: CheckpointDirectory | None = None) -> SolverOptions:
        return SolverOptions(
            order=self.order,
            epochs=self.epochs,
            tol=self.tol,
            seed=self.seed,
            checkpoint=directory,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
