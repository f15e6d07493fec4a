"""The dispersion and the log-likelihood of each family, with weights as precisions.

A log-likelihood is that of the saturated model minus the deviance over twice the dispersion.

Dunn and Smyth (2005), "Series evaluation of Tweedie exponential dispersion model densities".
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from reshuffle.inference.curvatures import compute_information
from reshuffle.linear.losses import Loss
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import kernel

_MIN_LOG_TERM = -30.0  # of a series, relative to its largest
_SERIES_TABLE_SIZE = 256
_SERIES_ROW_COST, _PEARSON_ROW_COST = 200, 30  # in sparse matrix entries
_STIRLING_SHAPE = 1e6  # beyond it, the exact formulas cancel more than Stirling's omits


@kernel
def _sum_tweedie_series(shape: float, table: Floats, counts: Floats) -> float:
    """Sum log(y * density) at y = mean, for rows with the expected event `counts`.

    `shape` is that of one event's Gamma distribution. `table` has the terms' log-denominators.
    """
    total = 0.0
    for count in counts:
        if count > _STIRLING_SHAPE:
            total += 0.5 * math.log(count * shape / ((1 + shape) * 2 * math.pi))
            continue
        slope = math.log(count) + shape * math.log(count * shape)
        # The terms form a bell curve, so a stride of half its deviation loses nothing.
        mode, stride = max(1, int(count + 0.5)), max(1, int(math.sqrt(count / (1 + shape)) / 2))
        peak = mode * slope - math.lgamma(mode + 1.0) - math.lgamma(mode * shape)
        series = 1.0
        for step in (stride, -stride):
            j, log_term = mode + step, 0.0
            while j >= 1 and log_term > _MIN_LOG_TERM:
                is_listed = j < len(table)
                divisor = table[j] if is_listed else math.lgamma(j + 1.0) + math.lgamma(j * shape)
                log_term = j * slope - divisor - peak
                series += math.exp(log_term)
                j += step
        total += peak + math.log(series * stride) - count * (1 + shape)
    return total


def _sum_tweedie_terms(power: float, y: Floats, precisions: Any) -> float:
    shape, indices = (2 - power) / (power - 1), np.arange(_SERIES_TABLE_SIZE)
    table = gammaln(indices + 1) + gammaln(indices * shape)
    counts = precisions * y ** (2 - power) / (2 - power)
    return _sum_tweedie_series(shape, table, counts) - np.log(y).sum()


def _sum_gamma_terms(y: Floats, shapes: Any) -> float:
    exact = shapes * (np.log(shapes) - 1) - gammaln(shapes)
    terms = np.where(shapes > _STIRLING_SHAPE, np.log(shapes / (2 * math.pi)) / 2, exact)
    return (terms - np.log(y)).sum()


def _compute_count_terms(dispersion: float, y: Floats) -> Floats:
    """Return the negative binomial log-probability of each positive `y` at that mean."""
    if not dispersion:
        return xlogy(y, y) - y - gammaln(y + 1)
    size = 1 / dispersion
    return -xlog1py(size, y / size) - xlog1py(y, size / y) - np.log(y) - betaln(y, size)


def _sum_saturated_terms(
    loss: Any, weight_factor: float, block: Block, start: int, stop: int
) -> float:
    """A row's precision is its weight times `weight_factor`."""
    rows = slice(start, stop)
    y = block.labels[rows]
    precisions: Any = weight_factor * block.get_row_weights(rows)
    if block.weights.size or not loss.is_quadratic:
        # A target of 0 has probability 1 at a mean of 0.
        is_kept = (precisions > 0) & ((y > 0) | loss.is_quadratic)
        y, precisions = (
            y[is_kept],
            precisions[is_kept] if block.weights.size else precisions,
        )
    match loss.name:
        case "squared":
            terms = np.log(precisions / (2 * math.pi)) / 2
            return terms.sum() if block.weights.size else len(y) * terms
        case "gamma":
            return _sum_gamma_terms(y, precisions)
        case "tweedie":
            return _sum_tweedie_terms(loss.power, y, precisions)
    dispersion, counts = getattr(loss, "dispersion", 0.0), y.astype(np.intp)
    if y.max(initial=0) < len(y) and (counts == y).all():  # few distinct counts need their gammaln
        frequencies = np.bincount(counts, np.broadcast_to(precisions, y.shape))[1:]
        values = np.arange(1, len(frequencies) + 1, dtype=np.float64)
        return float(np.dot(frequencies, _compute_count_terms(dispersion, values)))
    return (precisions * _compute_count_terms(dispersion, y)).sum()


def compute_log_likelihood(objective: Objective, loss_sum: float, weight_factor: float) -> float:
    """Return it for rows whose precisions are their weights times `weight_factor`."""
    saturated = 0.0
    if not objective.loss.is_classification:
        task = partial(_sum_saturated_terms, objective.loss, weight_factor)
        row_cost = 2 if objective.loss.is_quadratic else _SERIES_ROW_COST
        saturated = objective.sum_over_rows(task, row_cost)
    return float(saturated - weight_factor * loss_sum)


def _sum_pearson_terms(loss: Loss, block: Block, start: int, stop: int) -> float:
    block = block.slice_rows(start, stop)
    terms = block.duals**2 / compute_information(loss, block)
    if not block.weights.size:
        return float(terms.sum())
    return float(np.where(block.weights > 0, terms, 0.0) @ block.weights)


def compute_pearson_statistic(objective: Objective) -> float:
    """Return the sum of weight * (y - mean)^2 / V(mean) under a log link."""
    return objective.sum_over_rows(partial(_sum_pearson_terms, objective.loss), _PEARSON_ROW_COST)
