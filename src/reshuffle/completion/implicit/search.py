"""A coordinate search for the rank, alpha and the confidence, on a logarithmic lattice."""

import math

from reshuffle.completion.implicit.als import Settings
from reshuffle.completion.implicit.problem import ImplicitFeedback

type Point = tuple[int, ...]
"""The exponents of the confidence, alpha and the rank."""

_INITIAL_CONFIDENCE, _CONFIDENCE_RATIO = 2.0, 2.5
_INITIAL_ALPHA, _ALPHA_RATIO = 0.45, 1.4  # the first is relative to the noise's spectral norm
_MIN_INITIAL_RANK, _MAX_INITIAL_RANK = 16, 64
_EXPONENT_RANGES = range(-2, 8), range(-12, 6), range(-3, 3)
_MIN_IMPROVEMENT = 1.005  # smaller differences between scores are mostly noise
ORIGIN: Point = (0, 0, 0)


def compute_settings(problem: ImplicitFeedback, point: Point) -> Settings:
    """Return the settings at `point`, except those that `problem` fixes."""
    data = problem.validation.training if problem.validation else problem.interactions
    supported_rank = 2 ** math.floor(math.log2(math.sqrt(data.pair_count) / 2))
    initial_rank = min(max(supported_rank, _MIN_INITIAL_RANK), _MAX_INITIAL_RANK, *data.shape)
    rank = math.ceil(initial_rank * 2 ** point[2])
    confidence = problem.confidence
    if confidence is None:
        confidence = _INITIAL_CONFIDENCE * _CONFIDENCE_RATIO ** point[0]
    # The best alpha grows with the confidence, so this makes the two axes nearly independent.
    noise_norm = (1 + confidence) * data.estimate_noise_norm()
    return Settings(
        problem.rank or min(rank, *data.shape),
        problem.alpha or _INITIAL_ALPHA * _ALPHA_RATIO ** point[1] * noise_norm,
        confidence,
    )


class CoordinateSearch:
    """Moves along an axis while the score improves, and ends where no neighbour is better."""

    def __init__(self, problem: ImplicitFeedback) -> None:
        self.problem = problem
        self.best_point, self.best_score = ORIGIN, -1.0
        self.visited: list[Settings] = []
        self.moves = [(axis, step) for axis in range(len(ORIGIN)) for step in (1, -1)]
        """A queue, whose first move produced the last point."""

    def record_score(self, point: Point, score: float) -> bool:
        """Return whether `point` is the new best."""
        self.visited.append(compute_settings(self.problem, point))
        if is_best := score > _MIN_IMPROVEMENT * self.best_score:
            self.best_point, self.best_score = point, score
        return is_best

    def select_point(self, is_rank_exhausted: bool) -> Point | None:
        """Return an unvisited neighbour. The rank grows only if all of its factors are active."""
        for _ in range(len(self.moves)):
            axis, step = self.moves[0]
            point = tuple(value + step * (k == axis) for k, value in enumerate(self.best_point))
            is_allowed = point[axis] in _EXPONENT_RANGES[axis] and (
                is_rank_exhausted or point[2] <= self.best_point[2]
            )
            if is_allowed and compute_settings(self.problem, point) not in self.visited:
                return point
            self.moves.append(self.moves.pop(0))
        return None
