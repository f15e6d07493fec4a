"""The duality gap is never below the true excess objective, whether or not the fit converged.

The tolerance for rounding is 1e-12 of the objective, or at most the documented 1e-11.
"""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from scipy import optimize, sparse

import reshuffle as rs
from reshuffle.linear.losses import LOSSES, compute_derivative, compute_value, create_loss
from reshuffle.runtime.thread_pool import ThreadPool
from tests.reference import Reference, assert_certified, make_data

REFERENCE_LOSSES = ["logistic", "squared"]
L1_RATIOS = {"l2": 0.0, "elastic_net": 0.5, "l1": 1.0}
LOSSES_AND_PENALTIES = [
    (name, penalty)
    for name in LOSSES
    for penalty, l1_ratio in L1_RATIOS.items()
    if name != "hinge" or l1_ratio < 1  # it requires an L2 term
]
ORDERS = st.sampled_from(["reshuffle", "replacement", "once", "cyclic"])
BLOCK_COUNTS = st.sampled_from([1, 7])


def make_data_in_domain(row_count, column_count, loss, density, seed):
    """Return rows, and targets from the domain of `loss` that depend on them."""
    if loss.is_classification:
        return make_data(row_count, column_count, "logistic", density, seed)
    X, y = make_data(row_count, column_count, "squared", density, seed)
    domain = loss.target_domain
    if domain.is_bounded:
        distances = np.exp(y / np.sqrt(column_count + 3))  # the exponent has a variance near 1
        if domain.includes_lower:
            distances[2:] = distances[2:].round()  # moves some targets onto the boundary
        y = domain.lower + distances
    return X, y


@st.composite
def draw_problem_arguments(draw, loss_names=REFERENCE_LOSSES):
    seed = draw(st.integers(0, 10**6))
    random = np.random.default_rng(seed)
    row_count = draw(st.sampled_from([2, 9, 60, 700]))
    column_count = draw(st.sampled_from([1, 4, 30, 90]))
    loss = create_loss(draw(st.sampled_from(loss_names)))
    density = draw(st.sampled_from([0.1, 1.0]))
    X, y = make_data_in_domain(row_count, column_count, loss, density, seed)
    X = (X + draw(st.sampled_from([0, 0, 5]))) * draw(st.sampled_from([1e-3, 1, 1, 100]))
    X *= 10 ** random.uniform(-1, 1, column_count) if draw(st.booleans()) else 1
    weights = random.choice([0, 0.01, 1, 100], row_count)
    weights[:2] = 1
    convert_matrix = draw(st.sampled_from([np.asarray, sparse.csr_array]))
    return {
        "X": convert_matrix(X),
        "y": y,
        "loss": loss.name,
        "alpha": draw(st.sampled_from([1e-6, 1e-3, 1.0, 1e3])),
        "fit_intercept": draw(st.booleans()),
        "sample_weight": draw(st.sampled_from([None, weights])),
        "offset": draw(st.sampled_from([None, None, random.standard_normal(row_count)])),
    }


@njit
def evaluate_loss(loss, z, y):
    values, derivatives = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        values[i] = compute_value(loss, z[i], y[i])
        derivatives[i] = compute_derivative(loss, z[i], y[i])
    return values, derivatives


class RegisteredLossReference(Reference):
    """Any registered loss with an elastic-net penalty.

    It shares only the scalar value and derivative with the product, not the conjugate or a solver.
    """

    def __init__(self, l1_ratio, **arguments):
        super().__init__(**arguments)
        self.l1_weights, self.alphas = l1_ratio * self.alphas, (1 - l1_ratio) * self.alphas

    def compute_row_terms(self, x):
        return evaluate_loss(create_loss(self.loss), self.A @ x + self.offset, self.y)

    def objective(self, x):
        return super().objective(x) + self.l1_weights @ np.abs(x)

    def refine_point(self, x):
        """Run L-BFGS-B from `x`, on the positive and negative parts of the standardised point."""
        scales = np.sqrt(self.weights @ self.A**2 + self.alphas) + 1e-12

        def evaluate_parts(parts):
            positive, negative = parts.reshape(2, -1) / scales
            point = positive - negative
            value = Reference.objective(self, point) + self.l1_weights @ (positive + negative)
            gradients = self.l1_weights + np.outer([1, -1], self.gradient(point))
            return value, (gradients / scales).ravel()

        start = np.maximum(np.outer([1, -1], x * scales), 0).ravel()
        options = {"maxfun": 200, "ftol": 0, "gtol": 0}
        with np.errstate(all="ignore"):  # a trial step may overflow an exponential loss
            parts = optimize.minimize(
                evaluate_parts, start, jac=True, bounds=optimize.Bounds(0), options=options
            ).x
        return np.subtract(*parts.reshape(2, -1)) / scales


def record_epochs(problem, **options):
    """Return the result after each epoch of a fit that need not converge."""
    results = []
    with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
        rs.minimize(problem, callback=results.append, **options)
    assert results
    return results


def assert_gaps_bound_the_excess(
    results, reference, optimum, tolerance=1e-12, rounding_error=1e-24
):
    for result in results:
        objective = reference.objective(result.x)
        assert result.objective == pytest.approx(objective, rel=1e-9, abs=rounding_error)
        assert objective - optimum <= result.gap + tolerance * objective + rounding_error


@settings(max_examples=70)
@given(
    draw_problem_arguments(),
    st.sampled_from(["dual", "preconditioned", "sgd"]),
    ORDERS,
    BLOCK_COUNTS,
)
def test_gap_bounds_the_excess_after_every_epoch(arguments, method, order, block_count):
    reference = Reference(**arguments)
    # Gradient methods take only rows in memory, which are one block.
    problem = rs.Linear(**arguments).split_into_blocks(1 if method == "sgd" else block_count)
    results = record_epochs(problem, method=method, order=order, epochs=12)
    assert_gaps_bound_the_excess(results, reference, reference.compute_optimum())


@pytest.mark.parametrize(("loss_name", "penalty"), LOSSES_AND_PENALTIES)
@settings(max_examples=10)
@given(st.data(), st.sampled_from(["auto", "dual", "preconditioned"]), ORDERS, BLOCK_COUNTS)
def test_gap_bounds_the_excess_for_every_loss_and_penalty(
    loss_name, penalty, data, method, order, block_count
):
    arguments = data.draw(draw_problem_arguments([loss_name])) | {"l1_ratio": L1_RATIOS[penalty]}
    reference, problem = RegisteredLossReference(**arguments), rs.Linear(**arguments)
    if problem.estimates_dispersion:  # the reference has the default dispersion
        problem = problem.copy_with_dispersion(problem.loss.dispersion)
    results = record_epochs(
        problem.split_into_blocks(block_count), method=method, order=order, epochs=12
    )
    # The objective at any point is at least the optimum, so an inexact point cannot fail the test.
    with warnings.catch_warnings(action="ignore", category=rs.ConvergenceWarning):
        x = rs.minimize(problem, tol=1e-12, epochs=100).x
    optimum = min(reference.objective(x), reference.objective(reference.refine_point(x)))
    # Near an exact fit, rounding the linear predictors changes the loss by over 1e-12 of itself.
    # A piecewise linear loss does not square that error.
    rounding_error = 1e-24 if problem.loss.is_smooth else 1e-14
    assert_gaps_bound_the_excess(results, reference, optimum, 1e-11, rounding_error)


def test_preserve_duals_restores_every_block_even_after_an_exception():
    problem = rs.Linear(*make_data()).split_into_blocks(3)
    with ThreadPool(1) as thread_pool:
        objective = problem.create_objective(thread_pool)
        objective.evaluate(np.zeros(problem.dimension))
        expected = np.concatenate(objective.copy_duals())

        def overwrite_duals(should_raise):
            with objective.preserve_duals():
                objective.evaluate(np.ones(problem.dimension))
                assert not np.array_equal(np.concatenate(objective.copy_duals()), expected)
                if should_raise:
                    raise ZeroDivisionError

        overwrite_duals(should_raise=False)
        assert np.array_equal(np.concatenate(objective.copy_duals()), expected)
        with pytest.raises(ZeroDivisionError):
            overwrite_duals(should_raise=True)
        assert np.array_equal(np.concatenate(objective.copy_duals()), expected)


@settings(max_examples=70)
@given(draw_problem_arguments())
def test_default_solver_reaches_the_optimum_with_one_or_seven_blocks(arguments):
    problem, reference = rs.Linear(**arguments), Reference(**arguments)
    assert_certified(rs.minimize(problem), reference)
    assert_certified(rs.minimize(problem.split_into_blocks(7)), reference)


@settings(max_examples=40)
@given(draw_problem_arguments())
def test_sdca_reaches_the_optimum(arguments):
    assert_certified(rs.minimize(rs.Linear(**arguments), method="dual"), Reference(**arguments))


@pytest.mark.parametrize("method", ["dual", "preconditioned"])
def test_blocks_of_one_class_each_reach_the_optimum(method):
    X, y = make_data(2100, 10)
    X, y = X[np.argsort(y)], np.sort(y)
    result = rs.minimize(rs.Linear(X, y, alpha=1e-4).split_into_blocks(7), method=method)
    assert_certified(result, Reference(X, y, "logistic", 1e-4))


@pytest.mark.parametrize("method", ["dual", "preconditioned"])
@pytest.mark.parametrize("constant", [0.0, 0.1, 1e9])
def test_fit_with_an_optimum_of_zero_converges(method, constant):
    X, _ = make_data(50, 3)
    result = rs.minimize(rs.Linear(X, np.full(50, constant), "squared"), method=method)
    assert result.converged
    assert result.x == pytest.approx([0, 0, 0, constant], abs=1e-14 * constant)


def test_zero_weight_row_does_not_loosen_the_stopping_criterion():
    X, y = make_data(200, 5, "squared")
    y[0], weights = 1e30, np.arange(200.0)
    result = rs.minimize(rs.Linear(X, y, "squared", 1e-3, sample_weight=weights), method="dual")
    assert_certified(result, Reference(X, y, "squared", 1e-3, sample_weight=weights))
