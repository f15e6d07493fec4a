"""The constants of solver selection.

A *cost unit* is the time that a pass over the data spends on one stored entry of a sparse matrix.
An *SDCA epoch* serves as a unit too. Each constant states its unit and, in brackets, the cases or
the section of docs/benchmarks.md to rerun after changing it.
"""

from typing import NamedTuple

from reshuffle.linear.hessians.cost_model import (
    MAX_NARROW_WIDTH,
    MIN_SAMPLE_ROWS_PER_COLUMN,
    PRECONDITIONER_ROWS_PER_COLUMN,
    PYTHON_OVERHEAD_COST,
)
from reshuffle.linear.solvers.subsampled_newton import MAX_SINGLE_BATCH_ROWS


class CostModel(NamedTuple):
    """The estimates and thresholds that `select_solver` compares a problem's statistics with."""

    call_overhead: float = PYTHON_OVERHEAD_COST
    """Cost units. The interpreter's time for each pass or mini-batch. [alzheimer, diamonds]"""

    # Newton's method from a cold start. Its estimated cost is the epoch budget of SDCA.
    factorizations_per_output: int = 5
    """Factorizations of a sampled Hessian, for each output. [fashion, logistic-fashion10]"""
    warm_factorization_fraction: float = 0.3
    """Of those, from a warm start under an L2 penalty. [lending_club in tables.py]"""
    full_hessian_passes: int = 7
    """Passes, if one factorization covers all coefficients. [a9a, tall]"""
    block_hessian_passes: int = 20
    """Passes, if a factorization for each class preconditions CG.
    [embeddings45, logistic-fashion10]"""
    block_factorization_fraction: float = (
        PRECONDITIONER_ROWS_PER_COLUMN / MIN_SAMPLE_ROWS_PER_COLUMN
    )
    """Of a factorization's cost, for such a preconditioner's smaller sample. [embeddings45]"""
    low_rank_passes: int = 50
    """Passes, if a sample of dense rows preconditions CG, with its cost.
    [no case; features4096 is the nearest]"""
    cholesky_speedup: float = 100
    """Ratio of n**3 to the cost units of factoring an n x n matrix. [no case]"""
    newton_cg_epochs: float = 250.0
    """SDCA epochs. Newton-CG without a factorization; also the cap on any estimate.
    [glosses, flights, clicks]"""
    fista_epochs: float = 60.0
    """SDCA epochs. The same under a pure L1 penalty. [logistic-l1-glosses]"""
    nonsmooth_newton_factor: int = 4
    """Ratio. The slowdown of Newton's method on a loss that needs smoothing. [svc-hinge-a9a]"""

    # Newton's method on the exact Hessian with its levels eliminated.
    schur_factorizations: int = 8
    """Factorizations, unless the loss is quadratic: about 5 run, but those of a sampled Hessian
    mostly take fewer rows than their estimate. [inference.py; glum in tables.py]"""
    schur_passes: int = 7
    """Passes beside them; a quadratic loss needs 2. [inference.py; glum in tables.py]"""

    # SDCA, which runs first if its estimated epochs are within that budget.
    min_sdca_epochs: int = 8
    """SDCA epochs at a condition number of 0; they grow with its square root. [a9a, fashion]"""
    calibration_tol: float = 1e-6
    """Relative gap at which those epochs were counted. [no case]"""
    nonsmooth_sdca_factor: int = 6
    """Ratio. The slowdown of SDCA on a loss that needs smoothing. [svc-hinge-a9a]"""

    # One epoch of subsampled Newton, which runs before Newton's method if it saves time.
    min_subsampled_rows: float = MAX_SINGLE_BATCH_ROWS
    """Rows. Fewer would be a single mini-batch. [logistic-cancer, poisson-diabetes]"""
    min_subsampled_rows_per_coefficient: int = 16
    """With several outputs, where the first batch has a row for each. [logistic-fashion10]"""
    max_narrow_width: int = MAX_NARROW_WIDTH
    """Columns, with the intercept. Up to here the Newton steps that the epoch saves are cheap.
    [military, diamonds]"""
    min_narrow_pass_overheads: float = 20
    """Multiples of `call_overhead` that a pass over a narrow matrix must cost: about the epoch's
    number of mini-batches. [military, diamonds]"""
    min_wide_pass_overheads: float = 0.5
    """The same for a wider matrix. [a9a, logistic-digits]"""

    # The switch from Newton's method to the interior-point method, on the hinge losses.
    max_hinge_newton_epochs: int = 100
    """Epochs after which the switch is unconditional. [svc-hinge-a9a]"""
    min_hinge_newton_epochs: int = 10
    """Epochs before the switch on nearly separable data, such as raw pixels. [no case]"""
    separable_objective: float = 0.02
    """Mean objective below which data count as nearly separable; x = 0 has 1. [no case]"""
    nearly_converged_gap: float = 1e-4
    """Relative gap below which Newton's method continues on such data. [no case]"""

    # Wrappers.
    initial_working_set_size: int = 128
    """Columns. An L1 penalty gets a working set if there are over twice as many.
    [logistic-l1-glosses, lasso-flight_delays]"""
    interpolation_passes: float = 20_000
    """Passes that SDCA and FISTA may need if an L1 fit nearly interpolates its rows. A cheaper
    factorization selects continuation. [no case; lasso-wide in paths.py is the nearest]"""
    max_monotone_epochs: int = 10
    """Epochs. A warm-started run this short uses a descent method, because SDCA and smoothing
    would not regain the objective of `x0`. [no case]"""
    max_interior_point_columns: int = 256
    """For quantile and epsilon-insensitive losses with an L2 term: beyond these, the
    factorizations cost more than SDCA or smoothing usually does. [no case]"""

    max_extra_epochs_size: int = 4096
    """Rows times coefficients, up to which epochs past `tol` take negligible time.
    [no case; the diabetes cases are just above it]"""
    max_extra_epochs_tol: float = 1e-6
    """Relative gap. A larger `tol` asks for speed, and gets no extra epochs. [no case]"""


DEFAULT_COST_MODEL = CostModel()
