"""A fitted matrix completion model as NumPy arrays."""

from typing import NamedTuple

from reshuffle.runtime.arrays import Array, RowIndices


class Weighting(NamedTuple):
    """The constants of an implicit-feedback objective, which the fit of a new user needs too."""

    alpha: float
    confidence: float
    median_count: float


class Factors(NamedTuple):
    """A rating is mean + scale * (both biases + the factors' dot product), clipped to the bounds.

    Attributes
    ----------
    mean, scale : float
    lowest, highest : float
        The bounds of a prediction; infinite unless many training ratings equal them.
    user_biases, item_biases : float32 array with an entry for each code
    user_factors, item_factors : float32 array with a row for each code
    rated_starts, rated_items : integer array
        User u has rated `rated_items[rated_starts[u] : rated_starts[u + 1]]`.
    weighting : Weighting or None
        None for ratings. For implicit feedback, the mean and the users' biases are 0, the scale
        is 1, and the items' biases are a tiny multiple of their popularity.
    """

    mean: float
    scale: float
    lowest: float
    highest: float
    user_biases: Array
    item_biases: Array
    user_factors: Array
    item_factors: Array
    rated_starts: Array
    rated_items: RowIndices
    weighting: Weighting | None = None
