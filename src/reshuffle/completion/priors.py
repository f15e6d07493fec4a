"""The penalty of each factor, fixed by `alpha` or estimated from the ratings.

The estimate is the evidence approximation of MacKay (1992), "Bayesian interpolation".
Arrays have a row for the users and one for the items, and a column for the bias and each factor.
"""

import numpy as np

from reshuffle.runtime.arrays import Array, Floats

_SGD_VARIANCE_FRACTION = 0.38  # of the posterior variance, which SGD noise supplies per unit rate
# Times noise * sqrt(ratings per row): about the least penalty at which no factor fits noise.
_MAX_PENALTY = 1.6
_MAX_DEGREES_OF_FREEDOM, _RESIDUAL_POWER = (
    0.4,
    1.75,
)  # empirical: a higher power lets factors fit noise
_MAX_ALPHA = 1e9  # leaves nothing but the mean, and more could overflow
_INITIAL_BIAS_PENALTY, _MAX_BIAS_PENALTY = 5.0, 1e6  # in ratings; the second removes the biases
_MIN_SQUARE_SUM = 1e-30  # avoids dividing by a column of zeros


class FixedPenalty:
    """alpha x^2 / 2 for each rating that an entry x takes part in."""

    def __init__(self, alpha: float, rank: int) -> None:
        self.posterior_variances = np.full((2, 1 + rank), min(alpha, _MAX_ALPHA))
        self.prior_weights, self.degrees_of_freedom = np.zeros((2, 1 + rank)), 0.0

    def compute_rating_weights(self, learning_rate: float) -> Floats:
        return self.posterior_variances


class EmpiricalBayesPenalty:
    """Each column has a normal prior of mean 0, whose variance is estimated as well.

    The penalty of an entry x is `prior_weights` x^2 / 2 for that prior, plus a rating weight times
    x^2 / 2 per rating for the mean `posterior_variances` of the entries that multiply it. A row's
    variance is assumed to depend only on its number of ratings, so an update needs no pass over
    the rows.
    """

    def __init__(self, counts: list[Array], rank: int, excess_kurtosis: float) -> None:
        self.excess_kurtosis = excess_kurtosis
        self.count_histograms = [
            np.unique(side.astype(float), return_counts=True) for side in counts
        ]
        self.rating_count = float(counts[0].sum(dtype=float))
        self.mean_counts = np.array(
            [[self.rating_count / np.count_nonzero(side)] for side in counts]
        )
        weighted_counts = [
            row_counts @ count**2 / self.rating_count for count, row_counts in self.count_histograms
        ]
        self.count_skew = float(np.sqrt(weighted_counts / self.mean_counts[:, 0]).max())
        """1 if all rows of each side have the same number of ratings, and else larger."""
        self.prior_weights, self.posterior_variances = (
            np.full((2, 1), _INITIAL_BIAS_PENALTY),
            np.zeros((2, 1)),
        )
        self.degrees_of_freedom = 0.0
        """The degrees of freedom of the fit, per rating."""
        self.add_factors(rank, 1.0)

    def compute_rating_weights(self, learning_rate: float) -> Floats:
        """Return the weights per rating. SGD noise replaces part of the posterior variance."""
        return (1 - _SGD_VARIANCE_FRACTION * learning_rate) * self.posterior_variances

    def add_factors(self, factor_count: int, noise: float) -> None:
        """Add `factor_count` factors with the largest penalty."""
        root_counts = np.sqrt(self.mean_counts).repeat(factor_count, axis=1)
        self.prior_weights = np.hstack([self.prior_weights, _MAX_PENALTY * noise * root_counts])
        self.posterior_variances = np.hstack(
            [self.posterior_variances, noise / (2 * root_counts[::-1])]
        )

    def compute_effective_counts(self, side: int, curvatures: Floats) -> Floats:
        """Return for each column the effective number of rows that the ratings determine."""
        counts, row_counts = self.count_histograms[side]
        precisions = counts[:, None] * curvatures
        return row_counts @ (precisions / (precisions + self.prior_weights[side]))

    def compute_residual_scale(self) -> float:
        """Return the spectral norm of the residuals over that of the noise, up to 1.

        With few ratings per row, the fit absorbs much of the noise and of any undiscovered factor.
        Rows with many ratings absorb little, and dominate the norm, as heavy tails do.
        """
        residual_fraction = 1 - min(self.degrees_of_freedom, _MAX_DEGREES_OF_FREEDOM)
        scale = min(residual_fraction**_RESIDUAL_POWER * self.count_skew, 1.0)
        return scale ** (1 / (1 + self.excess_kurtosis**2))

    def _compute_penalty_limits(self, noise: float) -> Floats:
        """Return for each side the largest penalty of a factor: about the residuals' spectral norm.

        A higher one suppresses undiscovered factors. Heavy tails add single entries to that norm.
        """
        counts = self.mean_counts[:, 0] * self.compute_residual_scale() ** 2
        return _MAX_PENALTY * noise * np.sqrt(counts + self.excess_kurtosis)

    def update_variances(
        self, singular_values: Floats, squares: Floats, noise: float, learning_rate: float
    ) -> None:
        """Apply MacKay's rule to each column's mean square over ratings and its sum over rows."""
        limits = self._compute_penalty_limits(noise)
        self.degrees_of_freedom = 0.0
        for side in (0, 1):
            curvatures = singular_values + self.posterior_variances[side]
            effective_counts = self.compute_effective_counts(side, curvatures)
            column_degrees = (
                effective_counts
                * singular_values
                / (singular_values + self.compute_rating_weights(learning_rate)[side])
            )
            self.degrees_of_freedom += float(column_degrees.sum()) / self.rating_count
            self.posterior_variances[1 - side, 1:] = (
                noise**2 * effective_counts / (curvatures * self.rating_count)
            )[1:]
            max_weights = np.full(len(singular_values), limits[side])
            max_weights[0] = _MAX_BIAS_PENALTY
            self.prior_weights[side] = np.minimum(
                noise**2 * effective_counts / (squares[side] + _MIN_SQUARE_SUM), max_weights
            )
