"""Time QuantileRegressor and LinearSVR against scikit-learn's, on identical objectives.

    python benchmarks/quantile.py
    python benchmarks/quantile.py --cases median --rows 1000 10000

Every fit has its default tolerance, except that LIBLINEAR's is lowered until it is within 1e-6 of
the optimum or has used its time. The excess is relative to the lower bound that our gap proves.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from sklearn import linear_model, svm
from timing import sample_times

import reshuffle as rs

MAX_REPEATS, BUDGET_SECONDS = 7, 3
MAX_EXCESS = 1e-6
LIBLINEAR_TOLERANCES = np.logspace(-1, -8, 8)
LIBLINEAR_SECONDS = 10  # for one fit; a slower one ends the search for a tolerance
LIBLINEAR_ROW_VISITS = 3 * 10**8  # limits the epochs of one fit
CASES = {
    "median": (rs.QuantileRegressor, {"quantile": 0.5, "alpha": 0}),
    "upper": (rs.QuantileRegressor, {"quantile": 0.9, "alpha": 0}),
    "lasso": (rs.QuantileRegressor, {"quantile": 0.25, "alpha": 0.01}),
    "svr": (rs.LinearSVR, {"epsilon": 0.1}),
    "svr-squared": (rs.LinearSVR, {"epsilon": 0.1, "loss": "squared_epsilon_insensitive"}),
}


def generate_data(row_count, column_count):
    """Return correlated columns, and targets with heavy-tailed, heteroscedastic noise."""
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, column_count)) + random.normal(size=(row_count, 1)) / 2
    noise = random.standard_t(3, row_count) * (1 + np.abs(X[:, 0]) / 2)
    return X, X @ random.normal(size=column_count) + 1 + noise


def compute_objective(model, X, y):
    """Return scikit-learn's objective for either library's `model`, as a mean over the rows."""
    residuals = y - model.predict(X)
    if hasattr(model, "quantile"):
        losses = np.maximum(model.quantile * residuals, (model.quantile - 1) * residuals)
        return losses.mean() + model.alpha * np.abs(model.coef_).sum()
    losses = np.maximum(np.abs(residuals) - model.epsilon, 0) ** (1 + ("squared" in model.loss))
    point = np.append(model.coef_, model.intercept_)
    return losses.mean() + point @ point / (2 * model.C * len(y))


def measure_seconds(model, X, y):
    """Return the least time of several fits, or that of one if it is slow."""
    start = time.perf_counter()
    model.fit(X, y)
    if (seconds := time.perf_counter() - start) > BUDGET_SECONDS:
        return seconds
    (times,) = sample_times([partial(model.fit, X, y)], MAX_REPEATS, BUDGET_SECONDS)
    return min(times)


def generate_peers(estimator, parameters, row_count):
    """Yield scikit-learn's estimator, at decreasing tolerances if it has one."""
    if estimator is rs.QuantileRegressor:
        yield linear_model.QuantileRegressor(**parameters)
        return
    max_iter = LIBLINEAR_ROW_VISITS // row_count
    for tol in LIBLINEAR_TOLERANCES:
        yield svm.LinearSVR(**parameters, tol=tol, max_iter=max_iter, random_state=0)


def run_case(name, row_count, options):
    estimator, parameters = CASES[name]
    X, y = generate_data(row_count, options.columns)
    model = estimator(**parameters).fit(X, y)  # compiles the kernels
    seconds, result = measure_seconds(model, X, y), model.result_
    lower_bound = compute_objective(model, X, y) - result.gap
    line = f"{name:12} {row_count:>10,} {seconds:9.4f} {1e6 * seconds / row_count:7.2f}"
    line += f" {result.epochs:6} {result.gap / result.objective:8.0e}"
    if row_count <= (options.lp_rows if estimator is rs.QuantileRegressor else options.svr_rows):
        for peer in generate_peers(estimator, parameters, row_count):
            start = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                excess = compute_objective(peer.fit(X, y), X, y) / lower_bound - 1
            if excess <= MAX_EXCESS or time.perf_counter() - start > LIBLINEAR_SECONDS:
                break
        with warnings.catch_warnings(action="ignore"):
            peer_seconds = measure_seconds(peer, X, y)
        line += f" {peer_seconds:12.4f} {excess:8.0e} {peer_seconds / seconds:8.1f}x"
    print(line, flush=True)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int, default=[10**k for k in range(3, 7)])
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--lp-rows", type=int, default=10**4, help="the most rows for HiGHS")
    parser.add_argument("--svr-rows", type=int, default=10**5, help="the most rows for LIBLINEAR")
    options = parser.parse_args()
    header = f"{'case':12} {'rows':>10} {'seconds':>9} {'us/row':>7} {'epochs':>6} {'gap':>8}"
    print(f"{header} {'scikit-learn':>12} {'excess':>8} {'speed-up':>9}")
    for name in options.cases:
        for row_count in options.rows:
            run_case(name, row_count, options)


if __name__ == "__main__":
    run_benchmark()
