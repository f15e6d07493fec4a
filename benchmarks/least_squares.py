"""Ridge regression on dense arrays, against the faster of scikit-learn's two fastest solvers."""

import time
import tracemalloc
from functools import partial

import numpy as np
import workloads
from reporting import print_header, print_row
from sklearn import linear_model
from timing import sample_times
from trials import TARGET_EXCESS

import reshuffle as rs

ROUND_COUNT = 7
PEER_SOLVERS = "cholesky", "lsqr"


def build_many_targets(dtype):
    workloads.prepare_workload("gloss_embeddings", None)
    X, random = workloads.load_workload("gloss_embeddings")[0][:20_000], np.random.default_rng(0)
    Y = X @ random.normal(size=(X.shape[1], 300)) + random.normal(size=(len(X), 300))
    return X.astype(dtype), Y.astype(dtype)


def build_one_target(order):
    X, random = workloads.build_tall(500_000, 60)[0], np.random.default_rng(1)
    return X.copy(order), X @ random.normal(size=60) + random.normal(size=len(X))


CASES = {
    "300 targets": partial(build_many_targets, np.float64),
    "300 targets, float32": partial(build_many_targets, np.float32),
    "Column-major": partial(build_one_target, "F"),
    "Row-major": partial(build_one_target, "C"),
}


def compute_objective(X, y, model):
    coef = model.coef_.astype(float)
    return np.square(X @ coef.T + model.intercept_ - y).sum() + np.square(coef).sum()


def measure_peak_megabytes(fit):
    tracemalloc.start()
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f}"


def compare_case(name):
    X, y = CASES[name]()
    ours = partial(rs.Ridge().fit, X, y)
    max_objective = compute_objective(X, y, ours()) * (1 + TARGET_EXCESS)
    solvers = PEER_SOLVERS[: 1 if y.ndim == 2 else None]  # LSQR fits each target separately
    peers = [partial(linear_model.Ridge(solver=solver).fit, X, y) for solver in solvers]
    peers = [fit for fit in peers if compute_objective(X, y, fit()) <= max_objective]
    wait_for_blas = partial(time.sleep, 0.15)  # its threads busy-wait after a call
    our_times, *peer_times, _ = sample_times([ours, *peers, wait_for_blas], ROUND_COUNT)
    seconds, peer_seconds = min(our_times), min(map(min, peer_times))
    print_row(
        *(name, "{:,} x {:,}".format(*X.shape), f"{peer_seconds:.3g}", f"{seconds:.3g}"),
        *(f"{peer_seconds / seconds:.1f}x", *map(measure_peak_megabytes, (peers[0], ours))),
    )


if __name__ == "__main__":
    print_header("Case", "Shape", "scikit-learn", "reshuffle", "Ratio", "Its MB", "Our MB")
    for case_name in CASES:
        compare_case(case_name)
