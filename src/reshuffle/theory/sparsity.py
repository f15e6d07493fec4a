"""The sparsity rho: the largest fraction of terms that one term overlaps, itself included."""

from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.theory.known import BOUND, EXACT

_MAX_COST = 50_000_000  # overlaps counted before a bound replaces the exact value
_BATCH_COST = 2_000_000  # bounds the memory of one sparse product


def compute_sparsity(pattern: Any) -> tuple[float, str]:
    """Return rho and its kind. The nonzero entries of `pattern` are each term's coordinates."""
    mask = sparse.csr_array(pattern != 0)
    term_count = mask.shape[0]
    counts = np.bincount(mask.indices, minlength=mask.shape[1])
    # A term overlaps at least the largest of its coordinates' term counts, and at most their sum.
    max_overlap, upper_bounds = max(counts.max(), 1), mask @ counts
    candidates, columns, cost = np.argsort(-upper_bounds, kind="stable"), mask.T.tocsr(), 0
    while (
        candidates.size
        and (upper_bound := upper_bounds[candidates[0]]) > max_overlap
        and max_overlap < term_count
    ):
        if cost > _MAX_COST:
            return min(1.0, float(upper_bound / term_count)), BOUND
        batch, candidates = np.split(candidates, [1 + _BATCH_COST // upper_bound])
        max_overlap = max(max_overlap, np.diff((mask[batch] @ columns).indptr).max())
        cost += upper_bounds[batch].sum()
    return float(max_overlap / term_count), EXACT
