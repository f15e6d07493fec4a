"""Newton's method on the exact Hessian, whose levels are eliminated by a Schur complement.

An iteration takes time linear in the rows and the levels. It serves smooth losses of one output
under an L2 penalty or none. The line search and the duality gap are those of `Newton`.

Stammann, Heiss and McFadden (2016), "Estimating fixed effects logit models with large panel data".
"""

import math

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.hessians.partitioned_gram import compute_partitioned_gram
from reshuffle.linear.hessians.schur_complement import SchurFactor, invert_diagonal
from reshuffle.linear.hessians.schur_cost import get_partition
from reshuffle.linear.losses import LOG, Loss
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.base import create_certificate
from reshuffle.linear.solvers.certificate import is_stationary
from reshuffle.linear.solvers.line_search import estimate_rounding_error
from reshuffle.linear.solvers.newton import Newton
from reshuffle.linear.solvers.separation import MAX_PREDICTOR_CHANGE, NEGLIGIBLE_DECREMENT
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import kernel

# Drift bounds the change of any linear predictor, and so of any log curvature, since a refresh.
_MAX_DRIFT = 0.2
_MAX_FINAL_STEP = 1e-2  # in a linear predictor: the quadratic model then gives the objective
_ERROR_MARGIN = 10  # a coefficient of correlated columns is less accurate than the predictors
_NEGLIGIBLE_ERROR = 1e-15  # of a linear predictor
_SMALL_DECREMENT = 1e-7  # relative to the objective
_MIN_MEAN_RATIO = 0.05  # by which one step may multiply the mean of a level
_INDICATOR_TOLERANCE = 1e-6  # relative, between a column's sum and its sum of squares


@kernel
def _replace_predictors(predictors: Floats, weights: Floats, previous: Floats) -> float:
    """Copy `predictors` to `previous`. Return the largest change in a row that has weight."""
    max_change = 0.0
    for i in range(len(predictors)):
        change, previous[i] = abs(predictors[i] - previous[i]), predictors[i]
        if change > max_change and (not weights.size or weights[i]):
            max_change = change
    return max_change


def _measure_predictor_change(block: Block, previous: Floats) -> float:
    return _replace_predictors(block.linear_predictors, block.weights, previous)


def _sum_curvatures(objective: Objective) -> float:
    sample_curvatures = objective.sample_curvatures  # a worker receives it without the objective
    mean = objective.compute_weighted_mean(lambda block: sample_curvatures(block).curvatures)
    return mean * objective.problem.size


def _has_constant_information(loss: Loss) -> bool:
    """Return whether every row's expected curvature is 1, as under the Gamma loss."""
    return loss.link == LOG and loss.variance_power == 2


class SchurNewton(Newton):
    """The factor is reused until the linear predictors drift."""

    hessian: SchurFactor

    def __init__(self, objective: Objective, start: Floats) -> None:
        super().__init__(objective, start, exact=True)
        self.identification = objective.problem.identification
        self.is_excluded = np.arange(objective.width) >= objective.problem.dimension
        if self.identification:
            self.is_excluded = self.identification.exchange_reference()
        self.ridge = np.zeros(objective.width)
        self.ridge[: objective.problem.dimension] = objective.penalty.get_l2_weights(
            objective.problem.dimension
        )
        self.drift = self.predictor_change = self.next_change = self.error = math.inf
        self.max_rank, self.hessian_scale, self.is_expected = 0, 1.0, False
        """Whether `hessian` times `hessian_scale` is an expected Hessian, not the observed one."""

    def run_epoch(self, epoch: int) -> EpochEstimate:
        objective, has_decreased = self.objective, True
        if self.step_count:
            if self.drift > _MAX_DRIFT or self.hessian_damping != self.damping:
                self._refresh_hessian()
                self._compute_step()
            if self.is_expected or not (self.drift or objective.loss.is_quadratic):
                self._correct_level_steps()
            self.previous_decrement = self.decrement
            has_decreased = self._take_step()
            self._compute_step()
            self._estimate_error()
        else:
            self.evaluation = self._evaluate_start()
            self._create_first_hessian()
            self._compute_step()
        estimate = self._finish_epoch(has_decreased)
        if not objective.penalty.is_zero:
            return estimate
        return estimate._replace(residual=self._compute_residual())

    def _create_first_hessian(self) -> None:
        """Reuse the Gram matrix of the identification, if all rows have one expected curvature."""
        objective, factor = self.objective, self.identification and self.identification.factor
        is_quadratic = objective.loss.is_quadratic
        if not is_quadratic:
            predictors = [block.linear_predictors for block in objective.blocks]
            self.previous_predictors = objective.storage.map(np.copy, predictors)
        is_constant = not (objective.blocks[0].offsets.size or self.evaluation.x[:-1].any())
        has_unit_curvature = is_quadratic or _has_constant_information(objective.loss)
        if not (factor and (has_unit_curvature or is_constant)):
            self._refresh_hessian()
            return
        self.hessian, self.drift = factor, 0.0
        self.is_expected = not is_quadratic
        if not has_unit_curvature:
            self.hessian_scale = _sum_curvatures(objective) / factor.gram.others[0, 0]

    def _refresh_hessian(self) -> None:
        objective = self.objective
        self.hessian_damping, self.hessian_scale, self.drift = self.damping, 1.0, 0.0
        vars(self).pop("hessian", None)  # frees the previous matrix first
        self.samples, self.is_expected = self._sample_rows(), False
        gram = compute_partitioned_gram(objective, get_partition(objective), self.samples)
        self.hessian = SchurFactor(gram, self.is_excluded, self.ridge)
        if self.step_count:  # equal curvatures accumulate rounding error, which can add a pivot
            self.max_rank = max(self.max_rank, len(self.hessian.pivots))

    def _compute_step(self) -> None:
        self.step = self.hessian.solve(self.evaluation.gradient) / self.hessian_scale
        self.decrement = abs(float(self.evaluation.gradient @ self.step)) / 2

    def _correct_level_steps(self) -> None:
        """Replace the mean change of each level's predictors by a better one than Newton's.

        A line search, which sees only the sum over levels, would let some diverge. Under the log
        link the exact minimiser is known. Signs are kept, so the step remains a descent direction.
        """
        gram, loss, gradient = self.hessian.gram, self.objective.loss, self.evaluation.gradient
        levels = gram.partition.levels
        # An excluded level is corrected too: the other columns change its predictors.
        inverses = invert_diagonal(gram.diagonal + self.ridge[levels])
        steps = gradient[levels] * inverses / self.hessian_scale
        magnitudes = np.abs(steps)
        corrected = np.copysign(np.minimum(magnitudes, 1 + np.log(np.fmax(magnitudes, 1))), steps)
        if loss.link == LOG and loss.variance_power is not None:
            # An expected Hessian has the form of the Poisson loss's.
            power = 1.0 if self.is_expected else loss.variance_power
            terms = 1 + np.outer([power - 1, power - 2], steps)
            exact = np.log(np.divide(*np.maximum(terms, _MIN_MEAN_RATIO)))
            corrected += gram.diagonal * inverses * (exact - corrected)
        deviations = np.abs(gram.cross.frequent[:, 0] - gram.diagonal)
        is_indicator = deviations <= _INDICATOR_TOLERANCE * gram.diagonal
        self.step[levels] += np.where(is_indicator, corrected - steps, 0.0)
        self.decrement = abs(float(gradient @ self.step)) / 2

    def _estimate_error(self) -> None:
        """Estimate the largest error of a linear predictor, before `step` and after it."""
        objective = self.objective
        if objective.loss.is_quadratic:
            self.predictor_change = self.next_change = self.error = 0.0
            return
        self.previous_change = self.predictor_change
        self.predictor_change = change = max(
            objective.storage.collect(
                _measure_predictor_change, objective.blocks, self.previous_predictors
            )
        )
        contraction = change / self.previous_change if self.previous_change else 0.0
        if not self.is_expected:
            self.drift += change
        elif _has_constant_information(objective.loss):  # Fisher scoring needs no Gram matrix
            self.drift = contraction * (
                2 if self.step_count > 2 else 1
            )  # after the nonlinear steps
        else:
            self.drift = math.inf
        # Steps with one factor contract linearly, at twice the rate of its first step.
        rate = 2 * contraction if self.is_expected else min(self.drift, 2 * contraction)
        is_reliable = not (self.hessian_damping or (self.step_count == 1 and change > 0))
        self.next_change = change * rate / 2 if is_reliable else math.inf
        self.error = _ERROR_MARGIN * self.next_change * rate if is_reliable else math.inf

    def _compute_residual(self) -> float:
        """Return the larger of the relative decrement and the error of a linear predictor."""
        error = self.error * (self.error > _NEGLIGIBLE_ERROR)
        return max(self._compute_relative_decrement(), error)

    def compute_certificate(self) -> Certificate:
        """Save the pass that corrects the duals, if the gradient is already rounding error."""
        objective, evaluation = self.objective, self.evaluation
        rounding_error = estimate_rounding_error(objective, evaluation.objective)
        if self._estimate_uncorrected_gap() < rounding_error and not self.stalled_step_count:
            return create_certificate(objective, evaluation)
        return super().compute_certificate()

    def _is_unbounded(self) -> bool:
        """Return whether the last step was long and gained nothing, as on an exponential tail."""
        if self.objective.loss.attains_zero or self.step_count < 2:
            return False
        value, decrement = self.evaluation.objective, self.previous_decrement
        # A pivot vanishes with the curvatures of separated rows, which ends their long steps.
        if len(self.hessian.pivots) < self.max_rank and decrement <= _SMALL_DECREMENT * value:
            return max(self.predictor_change, self.previous_change) > MAX_PREDICTOR_CHANGE
        return self.predictor_change > MAX_PREDICTOR_CHANGE and (
            decrement <= NEGLIGIBLE_DECREMENT * value
            or max(value, decrement) <= NEGLIGIBLE_DECREMENT * self.null_objective
        )

    def _certify_unpenalized(self) -> Certificate:
        objective, evaluation = self.objective, self.evaluation
        certificate = create_certificate(objective, evaluation)
        if self._is_unbounded():
            return certificate._replace(is_unbounded=True)
        if self.hessian.is_rank_deficient and not is_stationary(objective, evaluation):
            return certificate
        if self.next_change < _MAX_FINAL_STEP:
            mean_decrement = self.decrement / objective.problem.size
            certificate = certificate._replace(
                x=(evaluation.x - self.step)[: objective.problem.dimension],
                objective=max(certificate.objective - mean_decrement, 0.0),
            )
        return certificate._replace(residual=self._compute_residual())
