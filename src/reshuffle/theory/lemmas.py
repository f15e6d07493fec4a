"""The right-hand sides of the three lemmas.

An epoch of step g from x ends at x - g (n grad F(x) + R), which defines the remainder R.
"""

from reshuffle.theory.known import Constants


def lemma_1(known: Constants, step: float, square_distance: float, square_gradient: float) -> float:
    """Bound -2 g <x - minimiser, E R> for quadratic terms.

    Parameters
    ----------
    known : Constants
        From `constants`.
    step : float
        The step size g.
    square_distance, square_gradient : float
        |x - minimiser|^2 and |grad F(x)|^2.

    Returns
    -------
    float
    """
    n, g, mu, G = known.n, step, known.mu, known.compute_trajectory_bounds(step)[1]
    return (
        g * mu * (n - 1) * square_distance / 2
        + (g * n) ** 2 * square_gradient
        + g**3 * n**2 * (n - 1) * known.Delta**2 / mu
        + 2 * (g * n) ** 5 * known.L**4 * G**2 / mu
    )


def lemma_2(known: Constants) -> float:
    """Bound Delta. Only the gradients at the minimiser matter, so G_star replaces G.

    Parameters
    ----------
    known : Constants
        From `constants`.

    Returns
    -------
    float
    """
    return known.L * known.G_star / (known.n - 1)


def lemma_3(known: Constants, step: float) -> float:
    """Bound |R| under every permutation. Sparse terms lower the bound.

    Parameters
    ----------
    known : Constants
        From `constants`.
    step : float
        The step size g.

    Returns
    -------
    float
    """
    pair_count = min(known.n * (known.n - 1) / 2, known.rho * known.n**2)
    return pair_count * step * known.compute_trajectory_bounds(step)[1] * known.L
