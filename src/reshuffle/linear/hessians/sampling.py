"""Weighted samples of rows whose Hessian approximates the Hessian of all rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.linear.losses import Loss, has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, Sample, get_row_index, get_weight
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.jit import inlined, kernel

_UNIFORM_FRACTION = 0.1  # of the sample is drawn uniformly, since curvatures change during a fit
_MIN_RELATIVE_CURVATURE = 1e-14  # times a row's dual
_PREDICTOR_ERROR = 1e-12  # of a linear predictor, relative to the label
_MAX_DUAL_DISTANCE = 1e100  # from an infinite bound
_MAX_COMPACTED_FRACTION = 0.7  # of rows with curvature; above it, sequential access is faster
_NORM_SAMPLE_SIZE = 1000  # rows per block, enough to estimate the mean squared norm
_MIN_IMPORTANCE_SUM = 1e-290  # dividing by less risks overflow


@inlined
def _compute_importance(
    curvatures: Floats, block: Block, row_indices: RowIndices, k: int, mean_norm: float
) -> float:
    i = get_row_index(row_indices, k)
    return get_weight(block, i) * curvatures[k] * (block.norms[i] + mean_norm)


@kernel
def _sum_importances(
    curvatures: Floats, block: Block, row_indices: RowIndices, mean_norm: float
) -> float:
    importance_sum = 0.0
    for k in range(len(curvatures)):
        importance_sum += _compute_importance(curvatures, block, row_indices, k, mean_norm)
    return importance_sum


@kernel
def _draw_systematic_sample(
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    mean_norm: float,
    importance_scale: float,
    min_probability: float,
    cumulative_probability: float,
    indices: RowIndices,
    probabilities: Floats,
) -> int:
    """Select each row at which `cumulative_probability` passes an integer; return their count.

    The selected rows and their inclusion probabilities fill `indices` and `probabilities`.
    """
    for k in range(len(curvatures)):
        importance = _compute_importance(curvatures, block, row_indices, k, mean_norm)
        probability = min_probability + importance_scale * importance if importance > 0.0 else 0.0
        probability = probability if probability < 1.0 else 1.0
        output_index = min(int(cumulative_probability), len(indices) - 1)
        indices[output_index], probabilities[output_index] = k, probability
        cumulative_probability += probability
    return min(int(cumulative_probability), len(indices))


def _sum_sample_importances(mean_norm: float, sample: Sample) -> float:
    return _sum_importances(*sample, mean_norm)


def _compute_scalar_curvatures(sample: Sample) -> Sample:
    """Return half the trace of each row's multinomial Hessian, which is exact for two classes."""
    probabilities = sample.curvatures
    row_sums = probabilities.sum(axis=1)
    trace = row_sums - np.einsum("ik,ik->i", probabilities, probabilities) / row_sums
    return sample._replace(curvatures=np.maximum(trace / 2, 0.0))


def _select_rows(sample: Sample, indices: RowIndices, probabilities: Floats | float) -> Sample:
    """Return the rows `indices` of `sample`, weighted by their inverse `probabilities`."""
    row_indices = sample.row_indices[indices] if len(sample.row_indices) else indices
    curvatures = (sample.curvatures[indices].T / probabilities).T.copy()
    return Sample(curvatures, sample.block, row_indices)


def _sample_block(
    compute_curvatures: Callable[[Block], Sample], min_curvature: float, block: Block
) -> Sample:
    sample = compute_curvatures(block)
    curvatures = sample.curvatures
    if min_curvature:
        np.maximum(curvatures, min_curvature, out=curvatures)
    if curvatures.ndim == 1 and np.count_nonzero(curvatures) < _MAX_COMPACTED_FRACTION * block.size:
        return _select_rows(sample, np.flatnonzero(curvatures).astype(np.uint32), 1.0)
    return sample


def count_sampled_rows(samples: list[Sample]) -> int:
    return sum(len(sample.curvatures) for sample in samples)


def _drop_empty_samples(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if len(sample.curvatures)]


def sample_all_rows(objective: Objective, min_curvature: float = 0.0) -> list[Sample]:
    """Return every row with its current curvature, raised to `min_curvature`.

    Rows of zero curvature are dropped if there are many.
    """
    sample_block = partial(_sample_block, objective.sample_curvatures, min_curvature)
    return _drop_empty_samples(objective.storage.map(sample_block, objective.blocks))


def _compute_barrier_curvatures(
    loss: Loss, predictor_error: float, min_label: float, block: Block
) -> Sample:
    """Return curvatures that tend to zero as a dual nears the bound that its residual selects."""
    duals, epsilon = block.duals, loss.get_insensitivity()
    lower, upper = loss.get_dual_bounds(-1.0)
    residuals = block.linear_predictors - block.labels - loss.smoothing * duals
    if loss.is_classification or epsilon:  # each sign of the dual has an interval of its own
        magnitudes = np.abs(duals)
        distances = np.minimum(magnitudes, upper - magnitudes)
        residuals -= np.copysign(epsilon, duals)
    else:
        distances = np.minimum(np.minimum(duals - lower, upper - duals), _MAX_DUAL_DISTANCE)
    multipliers = np.abs(residuals)
    multipliers += predictor_error * np.maximum(np.abs(block.labels), min_label)
    return Sample(np.maximum(distances, 0.0) / (loss.smoothing * distances + multipliers), block)


def _apply_curvature_floor(
    compute_curvatures: Callable[[Block], Sample], min_ratio: float, block: Block
) -> Sample:
    sample = compute_curvatures(block)
    np.maximum(sample.curvatures, min_ratio * np.abs(block.duals), out=sample.curvatures)
    return sample


def sample_with_curvature_floor(
    objective: Objective, predictor_error: float = _PREDICTOR_ERROR
) -> list[Sample]:
    """Return every row, with a positive curvature wherever its dual is nonzero.

    The gradient is then in the range of the Hessian, whose null space can be ignored. The
    curvature of a row at the kink of a hinge is at most 1 / `predictor_error`.
    """
    loss, compute_curvatures = objective.loss, objective.sample_curvatures
    min_ratio = _MIN_RELATIVE_CURVATURE
    if has_flat_pieces(loss):
        scale = objective.target_scale
        compute_curvatures = partial(_compute_barrier_curvatures, loss, predictor_error, scale)
        if not loss.is_classification:  # a curvature is a dual over a residual
            min_ratio /= loss.smoothing * loss.get_dual_bounds(0.0)[1] or scale
    sample_block = partial(_apply_curvature_floor, compute_curvatures, min_ratio)
    return objective.storage.map(sample_block, objective.blocks)


def convert_to_scalar_samples(objective: Objective, samples: list[Sample]) -> list[Sample]:
    """Return `samples` with one curvature per row."""
    if all(sample.curvatures.ndim == 1 for sample in samples):
        return samples
    return objective.storage.map(_compute_scalar_curvatures, samples)


def _estimate_mean_norm(sample: Sample) -> float:
    return sample.block.norms[:: 1 + sample.block.size // _NORM_SAMPLE_SIZE].mean()


def _subsample_block(
    sample_size: int,
    parameters: tuple[float, float, float, float],
    sample: Sample,
    scalar_sample: Sample,
) -> Sample:
    capacity = min(len(scalar_sample.curvatures), sample_size) + 2
    indices, probabilities = np.empty(capacity, np.uint32), np.empty(capacity)
    drawn_count = _draw_systematic_sample(*scalar_sample, *parameters, indices, probabilities)
    return _select_rows(sample, indices[:drawn_count], probabilities[:drawn_count])


def subsample_rows(
    objective: Objective, samples: list[Sample], sample_size: int, phase: float = 0.5
) -> list[Sample]:
    """Return about `sample_size` rows of `samples`, by importance sampling on curvature and norm.

    `phase`, from 0 to 1, is the starting offset of the systematic sample.
    """
    row_count, storage = count_sampled_rows(samples), objective.storage
    if sample_size >= row_count:
        return samples
    mean_norm = float(np.mean(storage.collect(_estimate_mean_norm, samples))) or 1.0
    scalar_samples = convert_to_scalar_samples(objective, samples)
    importance_sum = sum(
        storage.collect(partial(_sum_sample_importances, mean_norm), scalar_samples)
    )
    importance_scale = 0.0
    if importance_sum > _MIN_IMPORTANCE_SUM:
        importance_scale = (1 - _UNIFORM_FRACTION) * sample_size / importance_sum
    parameters = mean_norm, importance_scale, _UNIFORM_FRACTION * sample_size / row_count, phase
    subsample_block = partial(_subsample_block, sample_size, parameters)
    return _drop_empty_samples(storage.map(subsample_block, samples, scalar_samples))
