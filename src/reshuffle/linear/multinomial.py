"""Passes over the rows of a problem with the multinomial loss.

A row has a linear predictor and a dual for each class, and its label is its class index. Its dual
is a vector of probabilities minus the indicator vector of its class.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from reshuffle.linear.losses import Multinomial
from reshuffle.linear.objective import FENCHEL_GAP_COST, Evaluation, Objective
from reshuffle.linear.targets import sum_class_weights
from reshuffle.matrix.blocks import ALL_ROWS, Block, Sample, get_weight
from reshuffle.matrix.panels import Panel, iterate_panels
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.vector_math import exp, log, log1p

_MIN_TRANSITION_RATE = 1e-150  # keeps the chain irreducible where probabilities have underflowed
_MIN_FLOAT32_PROBABILITY = 1e-18  # subnormal products are very slow on some processors

type PanelResult = tuple[float, Floats | None]
"""A panel's term of a scalar sum, and its duals u for the sum X' u, if there are any."""


@inlined
def compute_softmax_derivatives(z: Floats, label: int, derivatives: Floats) -> float:
    """Fill `derivatives` and return the loss, accurately even if `label` has probability near 1."""
    max_z = z[0]
    for k in range(len(z)):
        max_z = max(max_z, z[k])
    for k in range(len(z)):
        derivatives[k] = exp(z[k] - max_z)
    label_term, derivatives[label] = derivatives[label], 0.0
    other_sum = 0.0
    for k in range(len(z)):
        other_sum += derivatives[k]
    derivatives[label] = -other_sum
    for k in range(len(z)):
        derivatives[k] /= label_term + other_sum
    return (
        log1p(other_sum)
        if label_term == 1.0 and other_sum < 1.0
        else max_z - z[label] + log(label_term + other_sum)
    )


@kernel
def _fill_derivatives(
    linear_predictors: Floats, labels: Floats, derivatives: Floats, losses: Floats
) -> None:
    for i in range(len(labels)):
        losses[i] = compute_softmax_derivatives(
            linear_predictors[i], int(labels[i]), derivatives[i]
        )


@inlined
def compute_softmax_gap(z: Floats, label: int, duals: Floats, factor: float, loss: float) -> float:
    """Return the Fenchel-Young gap of `factor` * `duals`, given the `loss` at `z`."""
    gap, other_sum = loss, 0.0
    for k in range(len(z)):
        probability = factor * duals[k] if k != label else 0.0
        gap += probability * (log(probability) - (z[k] - z[label]))
        other_sum += probability
    return gap + (1.0 - other_sum) * log1p(-min(other_sum, 1.0))


@kernel
def _sum_fenchel_gaps(
    dual_factors: Floats, scratch: Floats, block: Block, start: int, stop: int
) -> float:
    gap_sum = 0.0
    for i in range(start, stop):
        label, z = int(block.labels[i]), block.linear_predictors[i]
        loss = compute_softmax_derivatives(z, label, scratch)
        gap = compute_softmax_gap(z, label, block.duals[i], dual_factors[label], loss)
        gap_sum += get_weight(block, i) * gap
    return gap_sum


def _sum_block_gaps(dual_factors: Floats, block: Block, start: int, stop: int) -> float:
    return _sum_fenchel_gaps(dual_factors, np.empty(len(dual_factors)), block, start, stop)


@kernel
def _add_transition_rates(
    block: Block, _: RowIndices, start: int, stop: int, rates: Floats
) -> None:
    """Add to `rates[j, k]` the weighted duals for class k of the rows of class j."""
    for i in range(start, stop):
        for k in range(len(rates)):
            rates[int(block.labels[i]), k] += get_weight(block, i) * block.duals[i, k]


def _compute_stationary_distribution(rates: Floats) -> Floats:
    """Return a Markov chain's stationary distribution, scaled to a maximum of 1.

    It overwrites `rates` by the subtraction-free GTH elimination (Grassmann, Taksar and Heyman,
    1985, "Regenerative analysis and steady state distributions for Markov chains").
    """
    rates += _MIN_TRANSITION_RATE
    for last in range(len(rates) - 1, 0, -1):
        rates[:last, last] /= rates[last, :last].sum()
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
    distribution = np.ones(len(rates))
    for k in range(1, len(rates)):
        distribution[k] = distribution[:k] @ rates[:k, k]
        distribution[: k + 1] /= distribution[: k + 1].max()
    return distribution


@kernel
def _multiply_row_hessians(probabilities: Array, directions: Array) -> None:
    """Multiply each row of `directions` by its Hessian. `probabilities` may be scaled by row."""
    for i in range(np.uint64(len(directions))):
        weighted_sum = probability_sum = 0.0
        for k in range(np.uint64(directions.shape[1])):
            weighted_sum += probabilities[i, k] * np.float64(directions[i, k])
            probability_sum += probabilities[i, k]
        mean = weighted_sum / probability_sum
        for k in range(np.uint64(directions.shape[1])):
            directions[i, k] = probabilities[i, k] * (directions[i, k] - mean)


def _convert_to_float32(sample: Sample) -> Sample:
    probabilities: Array = sample.curvatures.astype(np.float32)
    np.maximum(probabilities, _MIN_FLOAT32_PROBABILITY, out=probabilities)
    return sample._replace(curvatures=probabilities)


def _make_duals_feasible(duals: Floats, labels: Floats) -> None:
    """Make the other classes' duals non-negative with a sum of at most 1, and set the label's."""
    label_entries = np.arange(len(duals)), labels.astype(int)
    duals[label_entries] = 0.0
    np.maximum(duals, 0.0, out=duals)
    other_sums = duals.sum(axis=1)
    duals /= np.maximum(other_sums, 1.0)[:, np.newaxis]
    duals[label_entries] = -np.minimum(other_sums, 1.0)


def _clear_block_duals(class_mask: Array, block: Block) -> None:
    block.duals[:, class_mask] = 0.0
    _make_duals_feasible(block.duals, block.labels)


def _sample_probabilities(block: Block, row_indices: RowIndices = ALL_ROWS) -> Sample:
    rows = Sample(block.duals, block, row_indices).rows
    probabilities = block.duals[rows].copy()
    probabilities[np.arange(len(probabilities)), block.labels[rows].astype(int)] += 1.0
    return Sample(np.maximum(probabilities, 0.0, out=probabilities), block, row_indices)


def _run_panel_task(
    panel_task: Callable[..., PanelResult], table: Floats | None, *arguments: Any
) -> float:
    """Adapt `panel_task` to the signature of `Storage.accumulate`."""
    *leading_arguments, block, row_indices, start, stop, sums = arguments
    scalar_sum, dtype = 0.0, float if table is None else table.dtype
    for panel in iterate_panels(block.rows, row_indices, start, stop, sums.shape[1], dtype):
        linear_predictors = None
        if table is not None:
            linear_predictors = panel.multiply(table[:-1])
            linear_predictors += table[-1]
        scalar, duals = panel_task(*leading_arguments, block, panel, linear_predictors)
        scalar_sum += scalar
        if duals is not None:
            if block.weights.size:
                duals *= block.weights[panel.row_selection][:, np.newaxis]
            panel.add_transposed(duals, sums[:-1])
            sums[-1] += np.ones(len(duals), dtype) @ duals
    return scalar_sum


def _evaluate_panel(
    keep_duals: bool, block: Block, panel: Panel, linear_predictors: Floats
) -> PanelResult:
    derivatives, losses = np.empty_like(linear_predictors), np.empty(len(linear_predictors))
    _fill_derivatives(
        linear_predictors, block.labels[panel.row_selection].copy(), derivatives, losses
    )
    block.linear_predictors[panel.row_selection] = linear_predictors
    if not keep_duals:
        block.duals[panel.row_selection] = derivatives
    loss_sum = float((losses * block.get_row_weights(panel.row_selection)).sum())
    return loss_sum, None if keep_duals else derivatives


def _scale_panel_duals(dual_factors: Floats, block: Block, panel: Panel, _: None) -> PanelResult:
    row_factors = dual_factors[block.labels[panel.row_selection].astype(int)]
    return 0.0, block.duals[panel.row_selection] * row_factors[:, np.newaxis]


def _multiply_panel_hessians(
    probabilities: Floats, _: Block, panel: Panel, directions: Floats
) -> PanelResult:
    _multiply_row_hessians(probabilities[panel.sample_slice], directions)
    return 0.0, directions


def _correct_panel_duals(
    probabilities: Floats, block: Block, panel: Panel, directions: Floats
) -> PanelResult:
    _multiply_row_hessians(probabilities[panel.sample_slice], directions)
    duals = block.duals[panel.row_selection] - directions
    _make_duals_feasible(duals, block.labels[panel.row_selection])
    block.duals[panel.row_selection] = duals
    return 0.0, None


class MultinomialObjective(Objective):
    """Points and gradients are flattened arrays of shape (columns + 1, classes)."""

    loss: Multinomial

    def _accumulate_panels(
        self,
        x: Floats | None,
        parts: Sequence[tuple[Any, ...]],
        panel_task: Callable[..., PanelResult],
        has_gradient: bool = True,
    ) -> tuple[float, Floats]:
        """Sum `panel_task(*leading_arguments, block, panel, X @ x)` over the panels of `parts`."""
        task = partial(
            _run_panel_task, panel_task, None if x is None else x.reshape(self.width, -1)
        )
        shape = self.width * has_gradient, self.output_count
        scalar_sum, sums = self.accumulate(task, shape, parts, self.pass_cost / self.problem.size)
        return scalar_sum, sums.reshape(1, -1)

    def compute_loss_gradient(
        self, x: Floats, parts: Sequence[tuple[Block, RowIndices]], keep_duals: bool = False
    ) -> tuple[float, Floats]:
        """Omit the gradient if `keep_duals` is set, since the gap must balance the duals first."""
        panel_task = partial(_evaluate_panel, keep_duals)
        return self._accumulate_panels(x, parts, panel_task, has_gradient=not keep_duals)

    def get_loss_gradient(self, evaluation: Evaluation) -> Floats:
        return self._compute_scaled_gradient(np.ones(self.output_count))

    def _compute_scaled_gradient(self, dual_factors: Floats) -> Floats:
        panel_task = partial(_scale_panel_duals, dual_factors)
        return self._accumulate_panels(None, self.all_rows, panel_task)[1][0]

    def _sum_transition_rates(self) -> Floats:
        # Each thread allocates a matrix, and the memory budget of a fit on disk counts one.
        storage, shape = self.storage, (self.output_count, self.output_count)
        thread_pool = (
            self.thread_pool if storage.is_in_memory else self.thread_pool.create_serial_pool()
        )
        return storage.accumulate(
            thread_pool, _add_transition_rates, shape, self.all_rows, self.output_count
        )[1]

    def _clear_class_duals(self, class_mask: Array) -> None:
        self.storage.collect(partial(_clear_block_duals, class_mask), self.blocks)

    def balance_duals(self, evaluation: Evaluation) -> tuple[Floats, Floats]:
        """Return a factor for the rows of each class, and X' u for the scaled duals.

        A free intercept requires each class's duals to sum to zero. These are the balance equations
        of a Markov chain on the classes, so the factors are its stationary distribution.
        """
        dual_factors = np.ones(self.output_count)
        if self.problem.free_intercept:
            rates = self._sum_transition_rates()
            has_weight = self.class_weights > 0
            if not has_weight.all():
                # A class of zero weight has no outgoing transitions, so it may have no incoming.
                self._clear_class_duals(~has_weight)
                rates = rates[np.ix_(has_weight, has_weight)]
            np.maximum(rates, 0.0, out=rates)
            dual_factors[has_weight] = _compute_stationary_distribution(rates)
        return dual_factors, self._compute_scaled_gradient(dual_factors)

    def sum_row_gaps(self, dual_factors: Floats) -> float:
        task = partial(_sum_block_gaps, dual_factors)
        return max(self.sum_over_rows(task, FENCHEL_GAP_COST * self.output_count), 0.0)

    @property
    def sample_curvatures(self) -> Callable[..., Sample]:
        """Its samples hold the class probabilities, which define the rows' Hessians."""
        return _sample_probabilities

    def prepare_hessian_product(self, samples: list[Sample], dtype: DTypeLike = float) -> list[Any]:
        return (
            samples if np.dtype(dtype) == float else self.storage.map(_convert_to_float32, samples)
        )

    def multiply_hessian(
        self, parts: list[Any], vector: Floats, dtype: DTypeLike = float
    ) -> Floats:
        scale = np.abs(vector).max() or 1.0  # keeps float32 in range
        direction: Array = (vector / scale).astype(dtype, copy=False)
        return scale * self._accumulate_panels(direction, parts, _multiply_panel_hessians)[1]

    def correct_duals(
        self, evaluation: Evaluation, samples: list[Sample], step: Floats
    ) -> Evaluation:
        self._accumulate_panels(step, samples, _correct_panel_duals, has_gradient=False)
        return evaluation

    @cached_property
    def class_weights(self) -> Floats:
        """The total weight of each class's rows."""
        sums = self.storage.collect(partial(sum_class_weights, self.output_count), self.blocks)
        return sum(sums, np.zeros(self.output_count))

    def compute_null_model(self) -> Floats:
        x = np.zeros(self.point_length)
        if self.problem.free_intercept:
            log_priors = np.log(np.maximum(self.class_weights / self.problem.size, math.ulp(1.0)))
            x[-self.output_count :] = log_priors - log_priors.mean()
        return self.penalty.project_point(x)
