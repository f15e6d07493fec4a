"""`converged` on sums without a gap, against SciPy on standardised variables or exact formulas."""

import warnings

import numpy as np
import pytest
from scipy import optimize

import reshuffle as rs

TERM_COUNT = 40
LOSSES = {
    "squared": (lambda z, y: (z - y) ** 2 / 2, lambda z, y: z - y),
    "gamma": (lambda z, y: y * np.exp(-z) + z, lambda z, y: 1 - y * np.exp(-z)),
    "poisson": (lambda z, y: np.exp(z) - y * z, lambda z, y: np.exp(z) - y),
    "nonconvex": (
        lambda z, y: (z - y) ** 2 / 2 + np.sin(z - y) ** 2,
        lambda z, y: z - y + np.sin(2 * (z - y)),
    ),
}
SCALES = np.array([1, 1e-6, 1e6])
# Each maps standardised columns to the problem's, with x0 and a constant for the objective.
VARIANTS = {
    "scaled": (np.diag(SCALES), None, 0),
    "uncentered": (np.array([[1, 3000, 50], [0, 1000, 0], [0, 0, 0.1]]), None, 0),
    "distant_start": (np.diag(SCALES), 6 / SCALES, 0),
    "constant": (np.diag(SCALES), None, 1e9),
    "flat": (np.column_stack([np.eye(3), [1, 1, 0], np.zeros(3)]), None, 0),
}


def make_data(noise=0.2):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(TERM_COUNT), rng.standard_normal((TERM_COUNT, 2))])
    return X, (5 + X[:, 1] - X[:, 2] / 2) * np.exp(noise * rng.standard_normal(TERM_COUNT) / 4)


def make_sum(loss, X, y, has_value=True, constant=0):
    value, derivative = LOSSES[loss]
    return rs.FiniteSum(
        lambda x, i: derivative(X[i] @ x, y[i]) * X[i],
        *X.shape,
        value=(lambda x, i: value(X[i] @ x, y[i]) + constant) if has_value else None,
        jit=False,
    )


def minimize_silently(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
        return rs.minimize(*arguments, **options)


@pytest.mark.parametrize("has_value", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_auto_reaches_scipy_optimum(loss, variant, has_value):
    (X, y), (transform, x0, constant) = make_data(), VARIANTS[variant]
    value = LOSSES[loss][0]
    start = np.linalg.lstsq(X, np.log(y) if loss in ("gamma", "poisson") else y)[0]
    expected = optimize.minimize(lambda x: value(X @ x, y).mean(), start, tol=1e-10).fun
    result = rs.minimize(make_sum(loss, X @ transform, y, has_value, constant), x0)
    assert result.converged
    assert value(X @ transform @ result.x, y).mean() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("has_value", [True, False])
def test_interpolating_sum_converges(has_value):
    X, y = make_data(noise=0)
    result = rs.minimize(make_sum("squared", X * SCALES, y, has_value))
    assert result.converged
    assert result.x * SCALES == pytest.approx([5, 1, -0.5], rel=1e-10)


@pytest.mark.parametrize("is_linear", [True, False])
@pytest.mark.parametrize("method", ["gd", "sgd"])
def test_gradient_methods_converge_only_at_optimum(method, is_linear):
    X, y = make_data(noise=0)
    for scales, is_reachable in (([1, 1, 1], True), ([1, 1e-8, 1], False)):
        linear = rs.Linear(X * scales, y, "squared", alpha=0.0, fit_intercept=False)
        problem = linear if is_linear else make_sum("squared", X * scales, y)
        result = minimize_silently(problem, [1e9, 0, 0], method=method, step=0.15, epochs=500)
        assert result.converged == is_reachable == (result.objective < 1e-15)


def test_unbounded_sum_with_cancelling_gradients_does_not_converge():
    problem = rs.FiniteSum(lambda x, i: np.array([1e8 * (i - 1) + 1]), 3, 1, jit=False)
    assert not minimize_silently(problem).converged


def test_collinear_pair_among_many_variables_is_detected():
    """The first pair of columns differs by 1e-5; each other variable is at its optimum."""
    X = np.repeat(np.eye(300)[2:], 2, axis=0)
    X = np.vstack([np.pad([[1, 1], [1, 1 + 1e-5]] * 2, ((0, 0), (0, 298))), X])
    y = np.r_[0, 0.1, 2, 2.1, np.tile([-1.0, 1.0], 298)]
    x0 = np.r_[0.525, 0.525, np.zeros(298)]
    result = minimize_silently(make_sum("squared", X, y), x0, method="gd", step=1e-3, epochs=1)
    assert not result.converged


def test_well_scaled_sum_needs_few_passes():
    (X, y), indices = make_data(), []

    def compute_gradient(x, i):
        indices.append(i)
        return (X[i] @ x - y[i]) * X[i]

    assert rs.minimize(rs.FiniteSum(compute_gradient, *X.shape, jit=False)).converged
    assert len(indices) < 20 * TERM_COUNT


@pytest.mark.parametrize("order", ["reshuffle", "cyclic"])
@pytest.mark.parametrize("variant", ["scaled", "uncentered", "flat"])
def test_quadratic_reaches_least_squares_optimum(variant, order):
    X, y = make_data()
    expected = X @ np.linalg.lstsq(X, y)[0]
    X = X @ VARIANTS[variant][0]
    problem = rs.Quadratic(X[:, :, None] * X[:, None], -y[:, None] * X)
    result = rs.minimize(problem, order=order, tol=1e-10)
    assert result.converged
    assert X @ result.x == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("hessian", "linear_term"),
    [
        ([[1e12, 0], [0, -1e-12]], [1, 0]),
        ([[1, 0], [0, 0]], [1e9, 1e-9]),
        ([[1, 1]] * 2, [1, 1.01]),
    ],
)
def test_quadratic_without_minimum_raises(hessian, linear_term):
    with pytest.raises(ValueError, match="no minimum"):
        rs.Quadratic([hessian], [linear_term])


@pytest.mark.parametrize("linear_terms", [[0, 0, 0], [0.1, 0.2, -0.3]])
def test_quadratic_with_zero_optimum_converges(linear_terms):
    problem = rs.Quadratic(np.ones((3, 1)), np.array(linear_terms)[:, None])
    result = rs.minimize(problem, [1.0], method="gd", step=0.5)
    assert result.converged
    assert abs(result.x[0]) < 1e-13
