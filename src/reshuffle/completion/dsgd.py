"""Matrix completion by stratified SGD (DSGD) with random reshuffling and empirical Bayes priors.

Gemulla, Nijkamp, Haas and Sismanis (2011), "Large-scale matrix factorization with distributed
stochastic gradient descent".

The factors are rotated onto their principal axes after each epoch. There each column has its own
curvature and penalty, so large and small factors converge at the same rate, and those that the
ratings do not support shrink to 0.
"""

import math
from collections.abc import Callable

import numpy as np

from reshuffle.completion.dsgd_kernel import FactorState, compute_mean_squared_error, run_dsgd_epoch
from reshuffle.completion.learning_rate import LearningRateSchedule
from reshuffle.completion.priors import EmpiricalBayesPenalty, FixedPenalty
from reshuffle.completion.problem import Completion
from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.random import derive_stream_key
from reshuffle.runtime.simd import allocate_vector_table
from reshuffle.runtime.thread_pool import ThreadPool

# With its two bias columns, each of these ranks fills whole cache lines.
_INITIAL_RANK, _MAX_AUTO_RANK = 14, 126
_CHUNK_ENTRIES, _MIN_CHUNK_ROWS = 2**16, 256  # a chunk of the table fits in the cache
_GRAM_ENTRIES_PER_COST = 16  # float32 multiplications in one vector instruction
_GRAM_RIDGE, _MIN_GRAM_RIDGE = 1e-6, 1e-30  # the first is relative; it exceeds float32 rounding
_MIN_NOISE = 1e-6  # float32 resolves little more
_EXACT_FIT_NOISE = 10 * _MIN_NOISE  # below it, no further factor is expected
# Singular values of factors, in units of the detection threshold.
_INITIAL_VALUE, _MIN_VALUE, _ACTIVE_VALUE, _SIGNIFICANT_VALUE = 0.2, 0.01, 0.15, 0.5
_FIXED_PENALTY_DIVISOR = 1001  # of _MIN_VALUE, so that such a factor does not affect the objective
_NEGLIGIBLE_FRACTION = 0.003  # of the largest singular value
# Growth per epoch, of one factor and of all active ones, that postpones the learning rate's decay.
_MIN_FACTOR_GROWTH, _MIN_TOTAL_GROWTH = 1.2, 1.01
_SEARCH_EPOCHS = 12  # in sparse ratings, factors take about this long to find their direction
# Limits on the noise that the fit absorbs: as a fraction, and as a multiple of the training error.
_MAX_ABSORBED_FRACTION, _MAX_ABSORBED_RATIO = 0.9, 10
_DAMPING = 0.1  # added to a factor's curvature, in units of the detection threshold
_TOL_POWER = 4  # empirical, as is the power in the residual scale
_MAX_LIGHT_KURTOSIS, _BIAS_EPOCHS = 1.0, 3  # heavier tails start with epochs on the biases alone


def compute_principal_axes(grams: Floats) -> tuple[Floats, Floats]:
    """Return a transform for each side, and the singular values of the factors' product.

    The transforms preserve all predictions and make both `grams` the same diagonal matrix.
    """
    ridge = (_GRAM_RIDGE * np.trace(grams, axis1=1, axis2=2) + _MIN_GRAM_RIDGE)[:, None, None]
    user_root, item_root = np.linalg.cholesky(grams + ridge * np.eye(grams.shape[1]))
    left, singular_values, right = np.linalg.svd(user_root.T @ item_root)
    transforms = np.array([item_root @ right.T, user_root @ left]) / np.sqrt(singular_values)
    return transforms, singular_values


class Dsgd:
    """`singular_values` are the root mean squares of the factors' contributions to a rating."""

    name = "sgd"

    def __init__(
        self, problem: Completion, thread_pool: ThreadPool, order: Order, tol: float, epochs: int
    ) -> None:
        self.problem, self.thread_pool, self.order = problem, thread_pool, order
        self.learning_rate = LearningRateSchedule(tol, epochs)
        self.mean, self.noise, self.penalty_value = 0.0, 1.0, 0.0
        rank = _INITIAL_RANK if problem.rank is None else problem.rank
        counts = [problem.counts[side] for side in problem.sides]
        kurtosis = problem.tails.excess_kurtosis if problem.tails else 0.0
        self.penalty: FixedPenalty | EmpiricalBayesPenalty = EmpiricalBayesPenalty(
            counts, rank, kurtosis
        )
        self.singular_values = np.empty(0)
        # A code without ratings gets a row of zeros, without its 1, so it is never updated.
        self.table: Array = np.zeros((len(problem.counts), 2), np.float32)
        for side, rows in enumerate(problem.sides):
            self.table[rows, 1 - side] = problem.counts[rows] > 0
        self._add_factors(rank)

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    @property
    def detection_threshold(self) -> float:
        """About the smallest singular value that is distinguishable from the noise."""
        user_count, item_count = (rows.stop - rows.start for rows in self.problem.sides)
        return self.noise * math.sqrt(math.sqrt(user_count * item_count) / self.problem.size)

    @property
    def min_singular_value(self) -> float:
        divisor = _FIXED_PENALTY_DIVISOR if isinstance(self.penalty, FixedPenalty) else 1
        return _MIN_VALUE * self.detection_threshold / divisor

    def _add_factors(self, rank: int) -> None:
        """Extend the table to `rank` with small random factors."""
        initial_value, old_column_count = _INITIAL_VALUE * self.detection_threshold, 2 + self.rank
        table = allocate_vector_table(len(self.table), 2 + rank)
        rng = np.random.default_rng(derive_stream_key(int(self.order.seed), "factors", rank))
        rng.random(dtype=np.float32, out=table)
        table -= 0.5
        table *= np.float32(math.sqrt(12 * initial_value))
        table[:, :old_column_count], table[:, 2 + rank :] = self.table[:, :old_column_count], 0
        table[self.problem.counts == 0] = 0
        self.table = table
        self.singular_values = np.append(
            self.singular_values, np.full(rank - self.rank, initial_value)
        )

    def _list_trainable_columns(self, side: int) -> list[int]:
        """Return the columns of the table that `side` updates."""
        return [side, *range(2, 2 + self.rank)]

    def _create_state(self, learning_rate: float, epoch: int) -> FactorState:
        step_parameters, penalty = allocate_vector_table(8, self.table.shape[1]), self.penalty
        step_parameters[1::4] = 1
        # Undamped, the steps of a small factor would be long enough to fit single ratings.
        curvatures = (
            np.append(1, self.singular_values + _DAMPING * self.detection_threshold)
            + penalty.posterior_variances
        )
        for side in (0, 1):
            side_parameters = step_parameters[4 * side : 4 * side + 4]
            columns = self._list_trainable_columns(side)
            side_parameters[0, columns] = learning_rate
            side_parameters[1:, columns] = (
                curvatures[side],
                penalty.compute_rating_weights(learning_rate)[side],
                penalty.prior_weights[side],
            )
        # The first errors of a huge bias would grow a factor that fits only the observed ratings.
        tails = self.problem.tails
        if tails and tails.excess_kurtosis > _MAX_LIGHT_KURTOSIS and epoch < _BIAS_EPOCHS:
            step_parameters[::4, 2:] = 0
        return FactorState(
            self.table, self.problem.inverse_counts, np.float32(self.mean), step_parameters
        )

    def _sum_chunks(self, task: Callable[[int, slice], Array]) -> Floats:
        """Sum `task(side, rows)` for each side, over chunks that do not depend on the threads."""
        chunk_rows = max(_MIN_CHUNK_ROWS, _CHUNK_ENTRIES // self.table.shape[1])
        chunks = [
            (side, slice(start, min(start + chunk_rows, rows.stop)))
            for side, rows in enumerate(self.problem.sides)
            for start in range(rows.start, rows.stop, chunk_rows)
        ]
        estimated_cost = self.table.size * self.table.shape[1] / _GRAM_ENTRIES_PER_COST
        values = np.array(self.thread_pool.starmap(task, chunks, estimated_cost), float)
        return np.add.reduceat(values, [0, sum(side == 0 for side, _ in chunks)])

    def _compute_moments(self, side: int, rows: slice) -> Array:
        """Return the Gram matrix weighted by rating counts, above a row of unweighted sums."""
        chunk = self.table[rows]
        gram = chunk.T @ (chunk * self.problem.counts[rows, None])
        return np.vstack([gram, np.ones(len(chunk), np.float32) @ chunk])

    def _compute_bias_shift(self, side: int, moments: Floats) -> tuple[float, float]:
        """Return what to subtract from a side's biases, and to add to the unpenalised mean."""
        if isinstance(self.penalty, FixedPenalty):
            shift = float(moments[0, 1] / self.problem.size)
            return shift, shift
        # Shrunk biases show only part of the mean's error, and each side corrects half of the rest.
        # Subtracting more than their own mean from the biases would make both diverge.
        bias_mean = moments[-1, side] * self.penalty.mean_counts[side, 0] / self.problem.size
        effective_counts = self.penalty.compute_effective_counts(side, np.ones(1 + self.rank))
        mean_error = moments[-1, side] / effective_counts[0]
        return float(bias_mean), float(bias_mean + mean_error) / 2

    def _align_factors(self, learning_rate: float) -> None:
        """Centre the biases, rotate the factors onto their axes, and refit the penalty."""
        moments = self._sum_chunks(self._compute_moments)
        grams, factors = moments[:, :-1] / self.problem.size, slice(2, 2 + self.rank)
        transforms = np.array([np.eye(self.table.shape[1])] * 2)
        for side in (0, 1):
            bias_shift, mean_shift = self._compute_bias_shift(side, moments[side])
            transforms[side, 1 - side, side] = -bias_shift
            self.mean += mean_shift
        if self.rank:
            axes, measured_values = compute_principal_axes(grams[:, factors, factors])
            # A factor that reached 0 could never grow again, once the noise has decreased.
            self.singular_values = np.maximum(measured_values, self.min_singular_value)
            transforms[:, factors, factors] = axes * np.sqrt(self.singular_values / measured_values)
        float32_transforms = transforms.astype(np.float32)

        def transform_rows(side: int, rows: slice) -> Array:
            self.table[rows] = transformed = self.table[rows] @ float32_transforms[side]
            return np.einsum("ij,ij->j", transformed, transformed)

        trainable = [[0], [1]], [self._list_trainable_columns(0), self._list_trainable_columns(1)]
        squares = self._sum_chunks(transform_rows)[trainable]
        if isinstance(self.penalty, EmpiricalBayesPenalty):
            self.penalty.update_variances(
                np.append(1, self.singular_values), squares, self.noise, learning_rate
            )
        rating_squares = (transforms * (grams @ transforms)).sum(axis=1)[trainable]
        prior_terms = self.penalty.prior_weights * squares / self.problem.size
        rating_terms = self.penalty.compute_rating_weights(learning_rate) * rating_squares
        self.penalty_value = float((rating_terms + prior_terms).sum() / 2)

    def _find_active_factors(self) -> Array:
        """Return a mask. Without noise, the smallest factors only offset errors in the largest."""
        return self.singular_values > max(
            _ACTIVE_VALUE * self.detection_threshold, _NEGLIGIBLE_FRACTION * self.singular_values[0]
        )

    def _has_significant_factor(self) -> bool:
        return bool((self.singular_values > _SIGNIFICANT_VALUE * self.detection_threshold).any())

    def _shrink_factors(self) -> None:
        """Shrink all factors: if none is significant, they probably fit noise."""
        self.table[:, 2 : 2 + self.rank] *= np.sqrt(
            self.min_singular_value / self.singular_values, dtype=np.float32
        )
        self.singular_values = np.full(self.rank, self.min_singular_value)

    def _has_growing_factor(self, epoch: int, previous_values: Floats) -> bool:
        """Return whether a factor may be growing that does not reduce the error yet."""
        if not self.rank or self.noise < _EXACT_FIT_NOISE or self.learning_rate.has_decayed:
            return False
        baselines = np.maximum(previous_values, self.min_singular_value)
        has_factor_grown = (self.singular_values > _MIN_FACTOR_GROWTH * baselines).any()
        is_active = self.singular_values > _ACTIVE_VALUE * self.detection_threshold
        has_total_grown = (
            self.singular_values[is_active].sum()
            > _MIN_TOTAL_GROWTH * previous_values[is_active].sum()
        )
        return bool(
            has_factor_grown
            or has_total_grown
            or (epoch < _SEARCH_EPOCHS and not self._has_significant_factor())
        )

    def _compute_tol_scale(self) -> float:
        """Return the multiplier of `tol`: with few ratings per row, the error falls slowly."""
        if isinstance(self.penalty, FixedPenalty):
            return 1.0
        return self.penalty.compute_residual_scale() ** _TOL_POWER

    def _try_doubling_rank(self) -> bool:
        """Double the rank if `rank` is None and every factor is active; return whether it did."""
        if self.problem.rank is not None or not isinstance(self.penalty, EmpiricalBayesPenalty):
            return False
        if not self._find_active_factors().all() or self.rank >= _MAX_AUTO_RANK:
            return False
        self.penalty.add_factors(self.rank + 2, self.noise)
        self._add_factors(2 * self.rank + 2)
        return True

    def _switch_to_fixed_penalty(self) -> None:
        """Switch to `alpha`. From a random start, a weak penalty would give a spurious minimum."""
        assert self.problem.alpha is not None
        if self.problem.rank is None:
            self.singular_values = self.singular_values[self._find_active_factors()]
            self.table[:, 2 + self.rank :] = 0
        self.penalty = FixedPenalty(self.problem.alpha, self.rank)
        self.learning_rate = LearningRateSchedule(self.learning_rate.tol, self.learning_rate.epochs)

    def _update_tails(self) -> None:
        """Update the winsorised values, which follow from this state and need no checkpoint."""
        if tails := self.problem.tails:
            tails.update_records(self.problem.grid.records, self.table, self.mean, self.noise)

    def run_epoch(self, epoch: int) -> EpochEstimate:
        is_alpha_pending = self.problem.alpha is not None and isinstance(
            self.penalty, EmpiricalBayesPenalty
        )
        if is_alpha_pending and (
            self.learning_rate.has_decayed or epoch >= self.learning_rate.epochs // 2
        ):
            self._switch_to_fixed_penalty()
        if (
            self.problem.alpha is None
            and self.learning_rate.has_decayed
            and not self._has_significant_factor()
        ):
            self._shrink_factors()
        learning_rate = self.learning_rate.get_value(epoch)
        has_rank_grown = epoch > 0 and learning_rate > 1 and self._try_doubling_rank()
        previous_values = self.singular_values
        self._update_tails()
        state = self._create_state(learning_rate, epoch)
        error = run_dsgd_epoch(self.problem.grid, state, self.order, epoch, self.thread_pool)
        # The errors understate the noise by the part that the fit has absorbed.
        absorbed_fraction = min(self.penalty.degrees_of_freedom, _MAX_ABSORBED_FRACTION)
        absorbed_variance = absorbed_fraction * min(self.noise**2, _MAX_ABSORBED_RATIO * error)
        self.noise = max(math.sqrt(error + absorbed_variance), _MIN_NOISE)
        self._align_factors(learning_rate)
        is_growing = has_rank_grown or self._has_growing_factor(epoch, previous_values)
        self.learning_rate.record_error(epoch, self.noise**2, is_growing, self._compute_tol_scale())
        return EpochEstimate(
            error / 2 + self.penalty_value, should_check_convergence=self.learning_rate.is_finished
        )

    def compute_certificate(self) -> Certificate:
        self._update_tails()
        grid, tails, mean = self.problem.grid, self.problem.tails, self.mean
        if tails:
            mean += tails.compute_mean_correction(grid.records, self.noise)
        error = compute_mean_squared_error(grid, self.table, mean, self.thread_pool)
        x = self.problem.pack_point(mean, self.table[:, : 2 + self.rank])
        residual = 0.0 if self.learning_rate.is_finished else math.inf
        return Certificate(x, error / 2 + self.penalty_value, math.inf, residual)
