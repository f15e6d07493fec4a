"""The diagonal initial matrix of L-BFGS, chosen by how well it predicts the secant pairs."""

import numpy as np

from reshuffle.runtime.arrays import Floats

_IDENTITY, _GRADIENT_NORMS, _SECANT_RATIOS = range(3)
CANDIDATE_COUNT = 3
_DECAY = 0.8  # per step, of the running means
_IDENTITY_BONUS = 0.7  # in log(cosine^2): the other candidates are noisy estimates
_MAX_UNSCALED_RATIO = 100.0  # between the variables' gradient norms


def _invert_scales(scales: Floats) -> Floats:
    """Return 1 / scales, normalised to a maximum of 1; entries without a scale get the minimum."""
    is_known = (scales > 0) & np.isfinite(scales)
    if not is_known.any():
        return np.ones(len(scales))
    known = scales[is_known]
    return known.min() / np.where(is_known, scales, known.max())


class DiagonalScaling:
    """Each row of `candidates` holds a unit of length for every variable.

    The candidates are 1, the inverse norms of the terms' gradients, and sqrt(|s| / |y|) over recent
    steps s and gradient changes y. The last two follow any rescaling of the variables.
    """

    def __init__(self, gradient_norms: Floats) -> None:
        self.candidates = np.ones((CANDIDATE_COUNT, len(gradient_norms)))
        self.candidates[_GRADIENT_NORMS:] = _invert_scales(gradient_norms)
        self.pair_squares = np.zeros((2, len(gradient_norms)))
        self.scores = np.zeros(CANDIDATE_COUNT)
        is_scaled = self.candidates[_GRADIENT_NORMS].min() * _MAX_UNSCALED_RATIO >= 1
        self.selected_index = _IDENTITY if is_scaled else _GRADIENT_NORMS

    @property
    def units(self) -> Floats:
        return self.candidates[self.selected_index]

    def select_next(self) -> None:
        """Discard the history and try another candidate."""
        self.selected_index = (self.selected_index + 1) % CANDIDATE_COUNT
        self.scores[:], self.pair_squares[:] = 0.0, 0.0

    def update_candidates(
        self, displacement: Floats, gradient_change: Floats, gradient_norms: Floats
    ) -> None:
        """Score each candidate on a pair of positive curvature, then update it with that pair."""
        pair = np.array([displacement, gradient_change]) / np.sqrt(displacement @ gradient_change)
        pair *= pair
        squared_units = self.candidates**2
        scores = -np.log((1 / squared_units) @ pair[0]) - np.log(squared_units @ pair[1])
        scores[_IDENTITY] += _IDENTITY_BONUS
        self.scores = _DECAY * self.scores + np.fmax(scores, np.log(np.finfo(float).tiny))
        self.selected_index = int(self.scores.argmax())
        self.pair_squares = _DECAY * self.pair_squares + pair
        self.candidates[_GRADIENT_NORMS] = _invert_scales(gradient_norms)
        roots = self.pair_squares**0.25
        self.candidates[_SECANT_RATIOS] = _invert_scales(roots[1] / roots[0])
