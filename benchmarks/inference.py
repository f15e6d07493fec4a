"""Time a fit plus its summary against glum, statsmodels, scikit-learn and pyfixest.

Each peer runs at the loosest tolerance at which its coefficients and standard errors agree with
those of reshuffle, at its default tolerance, to 1e-6. The data are simulated.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from inference_peers import BUDGET_SECONDS, MAX_ERROR, MAX_REPEATS, TWEEDIE_POWER
from reporting import print_header, print_row
from timing import sample_times
from tuning import BENCHMARK_DIRECTORY, PEER_PYTHON, install_peers

import reshuffle as rs

GLM_PEERS = "glum", "statsmodels", "scikit-learn"
MAX_STATSMODELS_ENTRIES = 10**7  # beyond it, statsmodels takes minutes and most of the memory
CATEGORY_COUNTS = 5, 12, 40
LEVEL_COUNT = 100_000
ESTIMATORS = {
    "squared": rs.LinearRegression,
    "logistic": partial(rs.LogisticRegression, alpha=0),
    "poisson": partial(rs.PoissonRegressor, alpha=0),
    "gamma": partial(rs.GammaRegressor, alpha=0),
    "tweedie": partial(rs.TweedieRegressor, alpha=0, power=TWEEDIE_POWER),
}


class Case(NamedTuple):
    family: str
    layout: str
    """One of "array", "frame" (three categorical columns) and "levels" (one large one)."""
    row_count: int
    number_count: int
    covariance: str = "classical"

    @property
    def name(self):
        suffix = f"-{self.covariance}" * (self.layout == "levels")
        return f"{self.family}-{self.layout}-{self.row_count}{suffix}"


GLM_CASES = [
    *(Case(family, "array", 1000, 10) for family in ("squared", "logistic", "gamma")),
    Case("poisson", "frame", 1000, 4),
    Case("poisson", "array", 10**4, 20),
    Case("tweedie", "frame", 10**4, 4),
    Case("logistic", "array", 10**5, 50),
    Case("tweedie", "array", 10**5, 20),
    Case("squared", "frame", 10**5, 4),
    Case("gamma", "frame", 10**5, 4),
    Case("gamma", "array", 10**6, 10),
    Case("poisson", "frame", 10**6, 4),
    Case("squared", "array", 10**7, 8),
    Case("logistic", "array", 10**7, 8),
]
LEVEL_CASES = [
    *(Case("squared", "levels", 10**6, 5, kind) for kind in ("classical", "robust", "cluster")),
    Case("poisson", "levels", 10**6, 5, "cluster"),
]


def simulate_targets(generator, family, z):
    if family == "squared":
        return z + generator.normal(size=len(z))
    if family == "logistic":
        return 1.0 * (z + generator.logistic(size=len(z)) > 0)
    if family == "poisson":
        return 1.0 * generator.poisson(np.exp(z))
    if family == "gamma":
        return generator.gamma(2, np.exp(z) / 2)
    return generator.gamma(generator.poisson(np.exp(z / 2) / 2), 2 * np.exp(z / 2))


def simulate_case(case):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(case.row_count, case.number_count))
    X[:, 1:] += X[:, :1] / 2
    z = 0.3 + X @ generator.normal(0, 0.5 / math.sqrt(case.number_count), case.number_count)
    if case.layout != "array":
        X = pd.DataFrame(X).add_prefix("x")
        counts = {f"c{count}": count for count in CATEGORY_COUNTS}
        for name, count in (counts if case.layout == "frame" else {"level": LEVEL_COUNT}).items():
            codes = generator.integers(count, size=case.row_count)
            X[name] = pd.Categorical.from_codes(codes, [f"{name}{k:06}" for k in range(count)])
            z += generator.normal(0, 0.3, count)[codes]
    return X, simulate_targets(generator, case.family, z)


def run_reshuffle(case, X, y):
    clusters = "level" if case.covariance == "cluster" else None
    model = ESTIMATORS[case.family]().fit(X, y)
    summary = rs.summarize_fit(model, X, y, covariance=case.covariance, clusters=clusters)
    return summary.coefficients, summary.standard_errors, summary.p_values, summary.intervals


def measure_case(case, peer_process):
    """Return our seconds, and each peer's error and seconds."""
    X, y = simulate_case(case)
    expected = np.array(run_reshuffle(case, X, y)[:2])
    (times,) = sample_times([partial(run_reshuffle, case, X, y)], MAX_REPEATS, BUDGET_SECONDS)
    peers = list(GLM_PEERS)
    if case.layout == "levels":
        peers, expected = ["pyfixest"], expected[:, 1 : 1 + case.number_count]
    elif case.row_count * (expected.shape[1] - 1) > MAX_STATSMODELS_ENTRIES:
        peers.remove("statsmodels")
    with tempfile.TemporaryDirectory() as directory:
        np.save(f"{directory}/y.npy", y)
        if case.layout == "array":
            np.save(f"{directory}/X.npy", X)
        else:
            X.to_parquet(f"{directory}/X.parquet")
        del X, y
        request = directory, case.family, case.covariance, peers, expected.tolist()
        print(json.dumps(request), file=peer_process.stdin, flush=True)
        return min(times), json.loads(peer_process.stdout.readline())


def format_measurement(error=0.0, seconds=None):
    if seconds is None:
        return "not run"
    return f"{seconds:.3g}" if error <= MAX_ERROR else f"({seconds:.3g}, error {error:.0e})"


def print_table(cases, peers, peer_process):
    """A peer that never agrees is in parentheses, and is not compared."""
    print_header("Case", *(f"{peer} (s)" for peer in peers), "reshuffle (s)", "Ratio")
    ratios = []
    for case in cases:
        seconds, results = measure_case(case, peer_process)
        peer_times = [time for error, time in results.values() if error <= MAX_ERROR]
        ratios.append(min(peer_times, default=math.nan) / seconds)
        cells = (format_measurement(*results.get(peer, ())) for peer in peers)
        print_row(case.name, *cells, f"{seconds:.3g}", f"{ratios[-1]:.1f}")
    if any(map(math.isnan, ratios)):
        raise SystemExit(f"In some case no peer agrees with reshuffle to {MAX_ERROR:g}.")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}, minimum {min(ratios):.1f}\n")


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of case names, such as gamma-frame")
    parser.add_argument("--max-rows", type=float, default=math.inf)
    parser.add_argument("--peer-python", help="an interpreter that has the peers installed")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No finite coefficient")  # some levels have no counts
    if options.peer_python is None:
        install_peers()
    command = [options.peer_python or PEER_PYTHON, BENCHMARK_DIRECTORY / "inference_peers.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer_process:
        for cases, peers in ((GLM_CASES, GLM_PEERS), (LEVEL_CASES, ["pyfixest"])):
            if selected := [
                case
                for case in cases
                if case.row_count <= options.max_rows
                and any(pattern in case.name for pattern in options.patterns or [""])
            ]:
                print_table(selected, peers, peer_process)


if __name__ == "__main__":
    run_benchmark()
