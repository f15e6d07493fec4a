"""`FiniteSum`: sums defined by a user's gradient function."""

import math
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse

import reshuffle as rs

CENTRES = np.random.default_rng(0).standard_normal((30, 3))
SHIFT = 0.0
SETTINGS = types.ModuleType("settings")
SETTINGS.offsets = np.zeros(2)


def compute_quartic_value(x, i, centres):
    return ((x - centres[i]) ** 4).sum() / 4


def compute_quartic_gradient(x, i, centres):
    return (x - centres[i]) ** 3


def make_quartic_sum(**options):
    return rs.FiniteSum(
        compute_quartic_gradient, 30, 3, **{"args": (CENTRES,), "jit": False, **options}
    )


QUARTIC_MINIMISER = [optimize.brentq(lambda x, c=c: ((x - c) ** 3).sum(), -3, 3) for c in CENTRES.T]


@pytest.mark.parametrize(
    "options", [{}, {"value": compute_quartic_value}, {"value": compute_quartic_value, "jit": None}]
)
def test_auto_converges_without_step_size(options):
    problem = make_quartic_sum(**options)
    result = rs.minimize(problem, tol=1e-9)
    assert result.converged
    assert result.x == pytest.approx(QUARTIC_MINIMISER, abs=1e-7)
    assert result.gap is None
    assert math.isnan(result.objective) == (not options)
    assert problem.compiled == ("jit" in options)


def test_auto_recovers_from_divergence():
    problem = make_quartic_sum(value=compute_quartic_value, constants={"L": 1e-3})
    with pytest.raises(FloatingPointError, match="too long"):
        rs.minimize(problem, method="sgd", epochs=3)
    result = rs.minimize(problem, tol=1e-9)
    assert result.history[0].objective == problem.objective(np.zeros(3))
    assert result.x == pytest.approx(QUARTIC_MINIMISER, abs=1e-7)


def test_auto_minimizes_rosenbrock_function():
    problem = rs.FiniteSum(lambda x, i: optimize.rosen_der(x) + (-1) ** i, 4, 2, jit=False)
    assert rs.minimize(problem, [-1.2, 1], tol=1e-10).x == pytest.approx([1, 1], abs=1e-5)


def test_convex_terms_with_penalty_report_gap():
    problem = make_quartic_sum(value=compute_quartic_value, alpha=0.5, constants={"convex": True})
    reference = optimize.minimize(
        lambda x: ((x - CENTRES) ** 4).sum() / 120 + x @ x / 4, np.zeros(3), tol=1e-12
    )
    result = rs.minimize(problem)
    assert -1e-12 < result.objective - reference.fun <= result.gap + 1e-12 < 2e-6 * reference.fun


def test_epoch_limit_warns_without_gap():
    with pytest.warns(rs.ConvergenceWarning, match="no bound on its error"):
        rs.minimize(make_quartic_sum(), epochs=2)


def test_uncompilable_gradient_is_interpreted():
    calls = []

    def compute_gradient(x, i):
        calls.append(i)
        return [float(x[0] - i)]

    problem = rs.FiniteSum(compute_gradient, 5, 1)
    assert rs.minimize(problem).x == pytest.approx([2.0], abs=1e-5)
    assert set(calls) == set(range(5))
    with pytest.raises(TypeError, match="Numba cannot run"):
        rs.minimize(rs.FiniteSum(compute_gradient, 5, 1, jit=True))


def test_changed_globals_are_detected(monkeypatch):
    def compute_gradient(x, i, out):
        out[0] = x[0] - i * (SHIFT + SETTINGS.offsets[i])

    problem = rs.FiniteSum(compute_gradient, 2, 1, jit=True)
    assert problem.gradient([0.0]) == [0.0]
    monkeypatch.setitem(globals(), "SHIFT", 4.0)
    assert problem.gradient([0.0]) == [-2.0]
    with pytest.raises(ValueError, match="changed during the run"):
        rs.minimize(problem, callback=lambda _: SETTINGS.offsets.fill(2.0))
    assert problem.gradient([0.0]) == [-3.0]


def write_out_of_bounds(x, i, out):
    out[i] = x[i]


def return_oversized_gradient(x, i):
    return np.ones(1 + i)


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(
    ("gradient", "error", "message"),
    [
        (write_out_of_bounds, IndexError, "out of bounds"),
        (return_oversized_gradient, ValueError, "one entry for each"),
    ],
)
def test_invalid_gradient_of_later_term_raises(gradient, error, message, jit):
    with pytest.raises(error, match=message):
        rs.minimize(rs.FiniteSum(gradient, 3, 1, jit=jit), method="sgd", step=0.1, epochs=1)


def test_keyboard_interrupt_propagates_and_retained_points_stay_valid():
    points = []

    def compute_gradient(x, i):
        points.append(x)
        if x[0] == -3:
            raise KeyboardInterrupt
        return np.ones(1)

    with pytest.raises(KeyboardInterrupt):
        rs.minimize(rs.FiniteSum(compute_gradient, 9, 1, jit=False), method="sgd", step=1, epochs=1)
    assert np.concatenate(points[-4:]).tolist() == [0, -1, -2, -3]


def test_gradient_receives_readonly_point():
    def compute_gradient(x, i):
        x -= 1
        return x

    with pytest.raises(ValueError, match="read-only"):
        rs.minimize(rs.FiniteSum(compute_gradient, 3, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": [[0], [3]]}, "Term 1 has the coordinate 3, outside 0 to 2"),
        ({"support": [[-1], [0]]}, "Term 0 has the coordinate -1"),
        ({"support": [[0], [1, 1]]}, "coordinate 1 twice"),
        ({"support": [[0.5], [1]]}, "integer"),
        ({"support": [[0]]}, "1 rows, but there are 2 terms"),
        ({"constants": {"sigma": 1}}, "no constant 'sigma'"),
        ({"constants": {"mu": 2, "L": 1}}, "at least mu"),
        ({"alpha": -1}, "alpha must be"),
    ],
)
def test_invalid_parameters_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rs.FiniteSum(return_oversized_gradient, 2, 3, **options)


@pytest.mark.parametrize(
    "support", [[[], [0, 2], [1]], sparse.csr_array([[0, 0, 0], [1, 0, 1], [0, 1, 0]])]
)
def test_supports_may_be_ragged_or_empty(support):
    problem = rs.FiniteSum(
        lambda x, i: i * x, 3, 3, value=lambda x, i: i * x @ x / 2, support=support, jit=False
    )
    assert problem.gradient([1, 2, 3]) == pytest.approx([1 / 3, 4 / 3, 1])
    assert problem.objective([1, 2, 3]) == pytest.approx(3.0)


def test_check_gradient_reports_incorrect_entry():
    assert make_quartic_sum(value=compute_quartic_value).check_gradient() < 1e-7
    incorrect_problem = rs.FiniteSum(
        lambda x, i, c: compute_quartic_gradient(x, i, c) * [1, 1.01, 1],
        *CENTRES.shape,
        value=compute_quartic_value,
        args=(CENTRES,),
    )
    with pytest.raises(ValueError, match="Entry 1 of term"):
        incorrect_problem.check_gradient()


def test_evaluated_problem_is_picklable():
    problem = make_quartic_sum()
    expected = problem.gradient(np.ones(3))
    assert np.array_equal(pickle.loads(pickle.dumps(problem)).gradient(np.ones(3)), expected)


def test_example_runs_without_caching_user_code():
    example = Path(__file__).parents[2] / "examples" / "custom_sum.py"
    environment = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
    process = subprocess.run(
        [sys.executable, example], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "compiled: True" in process.stdout
    assert "run_sgd_steps" not in process.stdout
    assert "add_gradients" not in process.stdout


def test_gradient_does_not_evaluate_values():
    indices = []
    problem = rs.FiniteSum(
        lambda x, i: x, 5, 1, value=lambda x, i: indices.append(i) or 0.0, jit=False
    )
    assert problem.gradient([2.0]) == [2.0]
    assert set(indices) <= {0}  # term 0 is called once, to test the function
