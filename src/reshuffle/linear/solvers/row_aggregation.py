"""Quantile and support vector regression, by the interior-point method on few of the rows.

Portnoy and Koenker (1997), "The Gaussian hare and the Laplacian tortoise".

A fit of about n^(2/3) sampled rows shows on which linear piece of the loss most rows end. The rows
of a piece are replaced by their weighted mean, which by Jensen's inequality never increases the
objective, and preserves it if they stay on that piece. A lower bound for the aggregated problem is
therefore one for the original, and the total cost is linear in n.
"""

import math
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.column_moments import create_unit_sample
from reshuffle.linear.hessians.cholesky import Cholesky, set_diagonal
from reshuffle.linear.hessians.gram import compute_gram_matrix
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.certificate import is_exact_fit, refine_gap
from reshuffle.linear.solvers.interior_point import InteriorPoint
from reshuffle.matrix.blocks import ABSENT, ALL_ROWS, Block
from reshuffle.matrix.concatenation import take_rows
from reshuffle.matrix.panels import iterate_panels
from reshuffle.matrix.validation import read_matrix
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.thread_pool import ThreadPool

_STANDARD_ERRORS = 4.0  # of the sample's predictions, within which rows are kept
_MAX_KEPT_FRACTION = 0.2  # of the rows; beyond it, two solves cost as much as one of all rows
_SAMPLE_TOL = 1e-2  # relative gap, times columns / rows, which is the sample's own excess
_MIN_TOL = 1e-12  # relative; near the rounding error of the objective
_LEVERAGE_JITTER = 1e-10  # rows in directions that the sample misses get a large leverage
_SMALL_GROWTH, _LARGE_GROWTH = 1.2, 3.0  # of the kept rows, after an aggregate proves inexact
_MIN_RELATIVE_THRESHOLD = 1e-2  # of that for uniform distances; below it, ties are all that is kept
_THRESHOLD_SAMPLE_SIZE = 50_000  # distances, from which their quantile is estimated
_KEPT, _BELOW, _INSIDE, _ABOVE = range(4)  # a row, or the piece of the loss that its residual is on


def _sample_block(fraction: float, block: Block) -> Block:
    """Return a random sample: a stride could coincide with a period of the rows."""
    random = np.random.default_rng(block.size)
    indices = random.choice(block.size, math.ceil(fraction * block.size), False, shuffle=False)
    return take_rows(block, np.sort(indices).astype(np.uint32))


def _find_pieces(insensitivity: float, block: Block) -> Array:
    residuals = block.linear_predictors - block.labels
    return np.uint8(_BELOW) + (residuals > -insensitivity) + (residuals > insensitivity)


def _compute_distances(insensitivity: float, whitening: Floats, block: Block) -> Floats:
    """Return each row's distance from a kink, in proportion to its prediction's standard error."""
    leverages = np.empty(block.size)
    for panel in iterate_panels(block.rows, ALL_ROWS, 0, block.size, len(whitening)):
        whitened = panel.multiply(whitening[:-1]) + whitening[-1]
        leverages[panel.sample_slice] = np.einsum("ij,ij->i", whitened, whitened)
    distances = np.abs(np.abs(block.linear_predictors - block.labels) - insensitivity)
    return distances / np.sqrt(leverages)


def _take_strided(stride: int, distances: Floats) -> Floats:
    return distances[::stride].copy()


def _keep_near_rows(threshold: float, pieces: Array, distances: Floats) -> None:
    pieces[distances <= threshold] = _KEPT


def _find_misplaced_rows(insensitivity: float, block: Block, pieces: Array) -> Array:
    return (_find_pieces(insensitivity, block) != pieces) & (pieces != _KEPT)


def _keep_masked_rows(pieces: Array, mask: Array) -> None:
    pieces[mask] = _KEPT


def _aggregate_block(column_count: int, block: Block, pieces: Array) -> Block:
    """Return the kept rows, and the mean row below and above. Offsets move into the labels.

    The rows inside the insensitive interval are dropped, as their loss is 0.
    """
    row_weights = np.broadcast_to(block.get_row_weights(), block.size)
    labels = block.labels - block.offsets if block.offsets.size else block.labels
    sums = np.zeros((column_count, 2))
    weight_sums, label_sums = np.zeros((2, 2))
    for panel in iterate_panels(block.rows, ALL_ROWS, 0, block.size, 2):
        rows = panel.sample_slice
        factors = np.column_stack(
            [(pieces[rows] == k) * row_weights[rows] for k in (_BELOW, _ABOVE)]
        )
        panel.add_transposed(factors, sums)
        weight_sums += np.ones(len(factors)) @ factors
        label_sums += labels[rows] @ factors
    divisors = np.where(weight_sums > 0, weight_sums, 1.0)
    kept = np.flatnonzero(pieces == _KEPT).astype(np.uint32)
    kept_rows, mean_rows = block.rows.extract_rows(column_count, kept), (sums / divisors).T
    if sparse.issparse(kept_rows):
        matrix = sparse.vstack([kept_rows, sparse.csr_array(mean_rows)], "csr")
    else:
        matrix = np.vstack([kept_rows, mean_rows])
    row_matrix, _, squared_norms = read_matrix(matrix, ThreadPool(1))
    labels, weights = (
        np.append(labels[kept], label_sums / divisors),
        np.append(row_weights[kept], weight_sums),
    )
    return Block(row_matrix, make_readonly(labels), make_readonly(weights), ABSENT, squared_norms)


def _scale_weights(factor: float, block: Block) -> Block:
    return block._replace(weights=make_readonly(factor * block.weights))


class RowAggregation:
    """Solve a sample, then aggregated problems that keep more rows until one is exact.

    A small problem is solved whole. One epoch is a step of the interior-point method.
    """

    name = InteriorPoint.name

    def __init__(self, objective: Objective, x0: Floats, stopping: StoppingCriterion) -> None:
        self.objective, row_count = objective, objective.problem.size
        self.stopping = stopping._replace(absolute_tolerance=objective.rounding_floor / row_count)
        kink_count = 1 + (objective.loss.get_insensitivity() > 0)
        self.kept_count = kink_count * (
            _STANDARD_ERRORS * row_count * math.sqrt(objective.width)
        ) ** (2 / 3)
        self.is_sample = self.kept_count < _MAX_KEPT_FRACTION * row_count
        self.subproblem_objective = objective
        if self.is_sample:
            sample_block = partial(_sample_block, self.kept_count / row_count)
            self._set_subproblem(objective.storage.map(sample_block, objective.problem.blocks))
        self.inner = InteriorPoint(self.subproblem_objective, x0, exact=True)
        self.is_inner_solved = False

    @property
    def x(self) -> Floats:
        return self.objective.problem.pad_point(self.inner.certificate.x)

    def _set_subproblem(self, blocks: list[Block]) -> None:
        size = sum(block.size for block in blocks)
        subproblem = self.objective.problem.copy_with(blocks=blocks, size=size)
        self.subproblem_objective = subproblem.create_objective(self.objective.thread_pool)

    def _measure_distances(self) -> None:
        """Set each row's piece and distance from a kink, at the stored linear predictors."""
        objective, sample, storage = (
            self.objective,
            self.subproblem_objective,
            self.objective.storage,
        )
        gram = compute_gram_matrix(
            sample, storage.map(create_unit_sample, sample.blocks), exact=True
        )
        set_diagonal(gram, gram.diagonal())
        factor = Cholesky(gram, _LEVERAGE_JITTER).factor
        whitening = solve_triangular(factor, np.eye(len(gram)), lower=True).T.copy()
        insensitivity = objective.loss.get_insensitivity()
        self.pieces = storage.map(partial(_find_pieces, insensitivity), objective.blocks)
        self.distances = storage.map(
            partial(_compute_distances, insensitivity, whitening), objective.blocks
        )

    def _keep_misplaced_rows(self) -> None:
        """Keep the rows that left their piece. If they are many, keep more of the near rows."""
        objective, storage = self.objective, self.objective.storage
        find_rows = partial(_find_misplaced_rows, objective.loss.get_insensitivity())
        masks = storage.map(find_rows, objective.blocks, self.pieces)
        has_few = 0 < sum(storage.collect(np.count_nonzero, masks)) < self.kept_count
        if has_few:
            storage.collect(_keep_masked_rows, self.pieces, masks)
        self.kept_count *= _SMALL_GROWTH if has_few else _LARGE_GROWTH

    def _aggregate_rows(self) -> None:
        """Set the subproblem to one that keeps about `kept_count` rows, or else all of them."""
        objective, storage, problem = self.objective, self.objective.storage, self.objective.problem
        self.subproblem_objective = objective
        if (fraction := self.kept_count / problem.size) > 2 * _MAX_KEPT_FRACTION:
            return
        take_strided = partial(_take_strided, 1 + problem.size // _THRESHOLD_SAMPLE_SIZE)
        distances = np.concatenate(storage.collect(take_strided, self.distances))
        threshold = np.quantile(distances, fraction)
        if not threshold > _MIN_RELATIVE_THRESHOLD * fraction * distances.mean():
            return
        storage.collect(partial(_keep_near_rows, threshold), self.pieces, self.distances)
        aggregate_block = partial(_aggregate_block, problem.columns)
        blocks = storage.map(aggregate_block, problem.blocks, self.pieces)
        # The mean loss is the same if the weights sum to the number of rows, as they did before.
        factor = sum(block.size for block in blocks) / problem.size
        self._set_subproblem(storage.map(partial(_scale_weights, factor), blocks))

    def _start_next_subproblem(self) -> None:
        """Start from the sample's solution: an inexact aggregate's can be arbitrarily far."""
        if self.is_sample:
            self.start = self.x
            self._measure_distances()
        else:
            self._keep_misplaced_rows()
        self._aggregate_rows()
        self.inner = InteriorPoint(self.subproblem_objective, self.start, exact=True)
        self.is_sample = self.is_inner_solved = False

    def run_epoch(self, epoch: int) -> EpochEstimate:
        if self.is_inner_solved:
            self._start_next_subproblem()
        objective, row_count = self.objective, self.objective.problem.size
        estimate = self.inner.run_epoch(epoch)
        # The coefficients' error is about the root of the gap, and the last steps gain many digits.
        stopping = self.stopping._replace(tol=max(self.stopping.tol**2, _MIN_TOL))
        if self.is_sample:
            stopping = stopping._replace(tol=_SAMPLE_TOL * objective.width / self.kept_count)
        allowed_gap = stopping.compute_allowed_gap(estimate.objective)
        if not (estimate.gap <= allowed_gap or estimate.is_stalled):
            return EpochEstimate(estimate.objective)
        if self.subproblem_objective is not objective:
            value = objective.evaluate(self.x).objective / row_count
            is_inexact = self.is_sample or not value - estimate.objective <= allowed_gap
            self.is_inner_solved = is_inexact and value > stopping.absolute_tolerance
        if self.is_inner_solved:
            return EpochEstimate(estimate.objective)
        return estimate._replace(should_check_convergence=True)

    def compute_certificate(self) -> Certificate:
        objective, subproblem_objective = self.objective, self.subproblem_objective
        row_count, x = objective.problem.size, self.x
        certificate = self.inner.compute_certificate()
        value, gap = certificate.objective, certificate.objective
        if not self.is_sample:
            allowed_gap = self.stopping.compute_allowed_gap(value)
            gap = refine_gap(subproblem_objective, certificate, self.inner.get_duals, allowed_gap)
        if subproblem_objective is not objective:
            value = (
                objective.problem.create_objective(objective.thread_pool).evaluate(x).objective
                / row_count
            )
            gap += max(value - certificate.objective, 0.0)
        certificate = Certificate(certificate.x, value, min(gap, value))
        if self.stopping.is_satisfied(certificate) or not is_exact_fit(
            objective, x, value * row_count
        ):
            return certificate
        return certificate._replace(gap=math.inf, residual=0.0)
