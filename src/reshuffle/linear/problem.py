"""The finite sum of a linear model."""

from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.linear.column_names import ColumnNames, create_column_names
from reshuffle.linear.dispersion import DispersionEstimate, estimate_dispersion
from reshuffle.linear.losses import complete_parameters, create_loss
from reshuffle.linear.multinomial import MultinomialObjective
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.penalties.column_settings import ColumnSettings, read_column_settings
from reshuffle.linear.penalties.elastic_net import ElasticNetPenalty
from reshuffle.linear.penalties.factory import apply_column_settings
from reshuffle.linear.standardization import compute_column_scales
from reshuffle.linear.targets import (
    compute_label_statistics,
    encode_one_vs_rest,
    encode_targets,
    read_block,
)
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.validation import read_point
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool, split_range
from reshuffle.runtime.validation import check_number
from reshuffle.storage.base import MEMORY_STORAGE, Dataset, Storage

if TYPE_CHECKING:
    from reshuffle.linear.identification import Identification


class Linear:
    """The training problem of a linear model, to pass to `minimize`.

    The objective F is the weighted mean of loss(X[i] @ w + b + offset[i], y[i]), plus the penalty
    alpha * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2). A point x is the coefficients w, followed
    by the intercept b if one is fitted. With more than two classes, each entry is replaced by one
    consecutive value for each class; `split` separates the coefficients from the intercepts.

    Parameters
    ----------
    X : array or SciPy sparse matrix of shape (rows, columns)
        C-contiguous and CSR input of float32 or float64 is used without a copy, and must not
        change while the problem is in use. Other input is converted once.
    y : array of shape (rows,)
        Targets. Of two classes, the larger number is the positive class.
    loss : str, default "logistic"
        A classification loss ("logistic", "hinge", "squared_hinge") or a regression loss
        ("squared", "huber", "quantile", "epsilon_insensitive", "squared_epsilon_insensitive", or
        with a log link "poisson", "gamma", "tweedie", "negative_binomial"). With over two classes,
        the logistic loss is multinomial, and the hinges sum the classes' one-vs-rest objectives.
    alpha : float, optional
        The weight of the penalty, 0 or more. The default is 1 / (sum of weights), which is
        scikit-learn's C = 1.
    l1_ratio : float, default 0
        The L1 fraction of the penalty, from 0 to 1.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    penalize_intercept : bool, default False
        Whether the penalty includes the intercept, as in LIBLINEAR.
    sample_weight : float or array of shape (rows,), optional
        The weight of each row, 0 or more.
    offset : array of shape (rows,), optional
        A constant added to each row's linear predictor, such as the logarithm of an exposure.
    penalty_factor : array of shape (columns,) or {column: factor}, optional
        Multiplies each column's L1 and L2 terms. It is not rescaled, and may be 0.
    standardize : bool or {column: bool}, default False
        Penalise each coefficient times its column's weighted standard deviation. X is not copied,
        and the coefficients stay in its units.
    bounds : (lower, upper), optional
        Bounds on the coefficients. Each is None, a number, an array or {column: bound}.
    positive : bool, default False
        Whether every coefficient must be 0 or more.
    groups : array of shape (columns,) or "columns", optional
        A group label for each column. The L1 term becomes the sum of sqrt(group size) times the
        group's Euclidean norm. "columns" makes one group of each source column of a table.
    column_names : list of str, optional
        The names by which mappings refer to columns; by default, those of a data frame.
    n_jobs : int, optional
        The number of threads that validate X.
    **loss_parameters
        delta : the residual beyond which the Huber loss is linear; 1 by default.
        power : the Tweedie variance is mean^power, for 0 or from 1 to 2; 1.5 by default.
        dispersion : the negative binomial variance is mean + dispersion * mean^2. By default, a
        fit estimates it, and `objective` and `gradient` use the estimate at their point.
        quantile : above 0 and below 1; 0.5 by default.
        epsilon : the residual up to which the epsilon-insensitive losses are 0; 0 by default.

    Attributes
    ----------
    size : int
        The number of rows.
    columns : int
        The number of columns of X.
    dimension : int
        The length of a point x.
    classes : ndarray or None
        The sorted classes; None for regression.
    output_count : int
        The number of classes if there are more than two, otherwise 1.
    alpha : float
        The weight of the penalty, with the default resolved.
    total_weight : float
        The sum of the rows' weights.
    """

    storage: Storage
    blocks: list[Block]
    classes: Array | None
    size: int
    columns: int
    output_count: int
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    free_intercept: bool
    """Whether an intercept is fitted and unpenalised."""
    total_weight: float
    column_names: ColumnNames | None
    column_settings: ColumnSettings | None
    """None if the penalty is the same for every column."""
    loss_parameters: dict[str, Any]
    """With the defaults resolved. A dispersion of None is estimated, starting from `loss`'s."""
    own_class_weights: Floats | None = None
    """For one-vs-rest: the factor on each class's rows in the objective where it is positive."""
    identification: Identification | None = None
    """For an unpenalised table: the columns whose coefficients will be 0."""

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: str = "logistic",
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        *,
        fit_intercept: bool = True,
        penalize_intercept: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        penalty_factor: Any = None,
        standardize: bool | dict[Any, bool] = False,
        bounds: Any = None,
        positive: bool = False,
        groups: Any = None,
        column_names: Any = None,
        n_jobs: int | None = None,
        **loss_parameters: float | None,
    ) -> None:
        self.loss = create_loss(loss, **loss_parameters)
        self.loss_parameters = {}
        if loss_parameters or self.loss.parameter_names:
            self.loss_parameters = complete_parameters(loss, loss_parameters)
            if "dispersion" in self.loss_parameters and loss_parameters.get("dispersion") is None:
                self.loss_parameters["dispersion"] = None
        if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}.")
        if not isinstance(fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, not {fit_intercept!r}.")
        self.l1_ratio, self.fit_intercept = float(l1_ratio), bool(fit_intercept)
        self.free_intercept = self.fit_intercept and not penalize_intercept
        if not isinstance(X, Dataset):
            if column_names is None:  # an Arrow table's `columns` are its data
                column_names = getattr(X, "column_names", getattr(X, "columns", None))
            with ThreadPool(n_jobs) as thread_pool:
                block, column_count = read_block(X, y, sample_weight, offset, thread_pool)
            X = Dataset(MEMORY_STORAGE, [block], column_count)
        self.storage, blocks, self.columns = X
        self.column_names = create_column_names(column_names, self.columns)
        self.column_settings = read_column_settings(
            self.column_names, self.columns, penalty_factor, standardize, bounds, positive, groups
        )
        if groups is not None and not l1_ratio:
            raise ValueError("groups changes the L1 term, so it requires l1_ratio > 0, not 0.")
        self.size = sum(block.size for block in blocks)
        label_statistics = compute_label_statistics(
            self.storage, blocks, self.loss, self.free_intercept
        )
        self.total_weight, self.classes = label_statistics
        self.alpha = self._check_alpha(1 / self.total_weight if alpha is None else alpha)
        self.output_count = 1
        if self.classes is not None and len(self.classes) > 2:
            self.output_count = len(self.classes)
            if self.loss.multiclass_loss is not None:
                self.loss = self.loss.multiclass_loss
            if blocks[0].offsets.size:
                raise ValueError(
                    "offset requires a problem with 1 output; "
                    f"this one has {self.output_count}, one for each class."
                )
        self.blocks = self.storage.map(partial(encode_targets, label_statistics, self.size), blocks)
        self.column_settings = self.compute_standardized_settings(n_jobs)

    def compute_standardized_settings(self, n_jobs: int | None) -> ColumnSettings | None:
        """Return `column_settings` with the scales of the current rows and weights."""
        settings = self.column_settings
        if settings is None or not settings.is_standardized.any():
            return settings
        with ThreadPool(n_jobs) as thread_pool:
            scales = compute_column_scales(self, thread_pool)
        return settings._replace(scales=np.where(settings.is_standardized, scales, 1.0))

    def _check_alpha(self, alpha: Any) -> float:
        value = check_number("alpha", alpha, zero=True)
        needs_l2_term = self.loss.is_classification and not self.loss.is_smooth
        if needs_l2_term and not value * (1 - self.l1_ratio):
            raise ValueError(
                f"loss={self.loss.name!r} needs an L2 term: alpha > 0 and l1_ratio < 1, "
                f"not alpha={value:g} and l1_ratio={self.l1_ratio:g}."
            )
        settings = self.column_settings
        if needs_l2_term and settings and not settings.factors.any():
            raise ValueError(
                f"loss={self.loss.name!r} needs an L2 term, but penalty_factor is 0 for every "
                "column."
            )
        return value

    @property
    def dimension(self) -> int:
        """The length of a point x."""
        return (self.columns + self.fit_intercept) * self.output_count

    @property
    def penalty(self) -> Penalty:
        """The penalty on the scale that solvers use: that of the sum, not the mean, of losses."""
        weight = self.alpha * self.size
        penalized_count = self.dimension - self.free_intercept * self.output_count
        penalty = ElasticNetPenalty(
            weight * (1 - self.l1_ratio), weight * self.l1_ratio, penalized_count
        )
        if self.column_settings is None:
            return penalty
        return apply_column_settings(penalty, self.column_settings, self.output_count)

    @property
    def is_one_vs_rest(self) -> bool:
        """Whether each output is an independent binary problem."""
        return self.output_count > 1 and not self.loss.is_multinomial

    @property
    def estimates_dispersion(self) -> bool:
        return self.loss_parameters.get("dispersion", 0.0) is None

    def copy_with_dispersion(self, dispersion: float) -> Linear:
        """Return a negative binomial problem that shares the rows and has a fixed `dispersion`."""
        parameters = {"dispersion": dispersion}
        return self.copy_with(loss=self.loss._replace(**parameters), loss_parameters=parameters)

    def estimate_dispersion(self, x: Any, thread_pool: ThreadPool) -> DispersionEstimate:
        """Return the negative binomial dispersion that maximises the likelihood at `x`."""
        objective = self.create_objective(thread_pool)
        objective.evaluate(self.pad_point(x))
        return estimate_dispersion(objective)

    def objective(self, x: Any, n_jobs: int | None = None) -> float:
        """Evaluate the objective.

        Parameters
        ----------
        x : array of shape (dimension,)
            The point.
        n_jobs : int, optional
            The number of threads.

        Returns
        -------
        float
            F(x), which is infinite outside the bounds.
        """
        with ThreadPool(n_jobs) as thread_pool:
            evaluations = self._evaluate_parts(x, thread_pool)
        return sum(evaluation.objective for evaluation in evaluations) / self.size

    def gradient(self, x: Any) -> Floats:
        """Evaluate the gradient of the objective.

        Parameters
        ----------
        x : array of shape (dimension,)
            The point.

        Returns
        -------
        ndarray of shape (dimension,)
            The gradient of F at x, or a subgradient where F is not differentiable. It ignores
            the bounds.
        """
        with ThreadPool() as thread_pool:
            gradients = [
                evaluation.gradient + evaluation.penalty.compute_subgradient(evaluation.x)
                for evaluation in self._evaluate_parts(x, thread_pool)
            ]
        return np.column_stack(gradients).ravel()[: self.dimension] / self.size

    def _evaluate_parts(self, x: Any, thread_pool: ThreadPool) -> list[Evaluation]:
        parts = self.get_parts()
        if self.estimates_dispersion:
            parts = [self.copy_with_dispersion(self.estimate_dispersion(x, thread_pool).dispersion)]
        points = self.pad_point(x).reshape(-1, len(parts)).T
        return [
            part.create_objective(thread_pool).evaluate(point.copy())
            for part, point in zip(parts, points, strict=True)
        ]

    def split(self, x: Any) -> tuple[Floats, Floats]:
        """Split a point into coefficients and intercepts.

        Parameters
        ----------
        x : array of shape (dimension,)
            The point.

        Returns
        -------
        coef : ndarray of shape (output_count, columns)
        intercept : ndarray of shape (output_count,)
            Zeros if no intercept is fitted.
        """
        table = self.pad_point(x).reshape(-1, self.output_count)
        return table[:-1].T, table[-1]

    def copy_with_alpha(self, alpha: float) -> Linear:
        """Return a problem that shares the rows and has the penalty weight `alpha`."""
        return self.copy_with(alpha=self._check_alpha(alpha))

    def split_into_blocks(self, block_count: int) -> Linear:
        """Return the same problem with each block split into `block_count` row ranges."""
        return self.copy_with(
            blocks=[
                block.slice_rows(start, stop)
                for block in self.blocks
                for start, stop in split_range(0, block.size, min(block_count, block.size))
            ]
        )

    def copy_with(self, **changes: Any) -> Linear:
        """Return a shallow copy with the attributes in `changes`, which are not validated."""
        problem = object.__new__(type(self))  # several times as fast as `copy.copy`
        vars(problem).update(vars(self), **changes)
        return problem

    def get_parts(self) -> list[Linear]:
        """Return the independent problems whose objectives sum to this one's."""
        if not self.is_one_vs_rest:
            return [self]
        return [self._create_binary_problem(index) for index in range(self.output_count)]

    def _create_binary_problem(self, class_index: int) -> Linear:
        weight = None if self.own_class_weights is None else self.own_class_weights[class_index]
        blocks = self.storage.map(partial(encode_one_vs_rest, class_index, weight), self.blocks)
        return self.copy_with(blocks=blocks, output_count=1)

    def create_objective(self, thread_pool: ThreadPool) -> Objective:
        """Allocate the state of one fit. For one-vs-rest, call it on each of `get_parts()`."""
        if self.storage.is_on_device:
            from reshuffle.linear.tensor_objective import create_tensor_objective  # imports PyTorch

            return create_tensor_objective(self, thread_pool)
        return (MultinomialObjective if self.output_count > 1 else Objective)(self, thread_pool)

    def pad_point(self, x: Any) -> Floats:
        """Return a validated copy of `x` that ends with the intercepts, as kernels expect."""
        return read_point(x, self.dimension, (self.columns + 1) * self.output_count)
