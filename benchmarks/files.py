"""Time the LIBSVM reader, whole processes, the first compilation and Ctrl-C."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import workloads
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from timing import sample_times

import reshuffle as rs

SCIKIT_LEARN_SCRIPT = """
import pickle, sys
import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
X, y = load_svmlight_file(sys.argv[1])
X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
model = LogisticRegression(fit_intercept=False, solver="liblinear", dual=True, max_iter=25)
pickle.dump(model.fit(X, y), open(sys.argv[2], "wb"))
"""


def measure_median_seconds(task, repeats=5):
    return statistics.median(sample_times([task], repeats)[0])


def create_process_call(*arguments, **environment):
    command = [sys.executable, *arguments]
    return lambda: subprocess.run(
        command, env={**os.environ, **environment}, check=True, capture_output=True
    )


def time_reader(name, path):
    (X, y), (expected_X, expected_y) = rs.read_libsvm(path), load_svmlight_file(path)
    assert np.array_equal(y, expected_y)
    assert np.array_equal(X.indices, expected_X.indices)
    np.testing.assert_array_max_ulp(X.data, expected_X.data, 1)
    ours, theirs = (
        measure_median_seconds(lambda: rs.read_libsvm(path)),
        measure_median_seconds(lambda: load_svmlight_file(path), 3),
    )
    print(
        f"| Read {name}, {path.stat().st_size / 1e6:.0f} MB | {theirs:.3g} | {ours:.3g} "
        f"| {theirs / ours:.1f}x |"
    )


def measure_interrupt_latency(X, y, delay):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    try:
        while True:
            rs.LogisticRegression().fit(X, y)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay


def main(directory):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--a9a", type=Path, required=True)
    a9a = parser.parse_args().a9a
    print("| Task | scikit-learn | reshuffle | Ratio |\n|---|--:|--:|--:|")
    for name, row_count in (
        ("a9a", None),
        ("glosses", None),
        ("clicks", 200_000),
        ("tall", 50_000),
    ):
        workloads.prepare_workload(name, a9a)
        X, y = workloads.load_workload(name)
        dump_svmlight_file(X[:row_count], y[:row_count], str(directory / name), zero_based=False)
        time_reader(name, directory / name)

    fit = "-m", "reshuffle", "fit", "--no-intercept", "-o", directory / "model"
    create_process_call(*fit, directory / "a9a")()
    ours = measure_median_seconds(create_process_call(*fit, directory / "a9a"), 9)
    theirs = measure_median_seconds(
        create_process_call("-c", SCIKIT_LEARN_SCRIPT, directory / "a9a", directory / "model"), 9
    )
    print(f"| Whole process: fit a9a | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f}x |\n")

    for name in ("a9a", "glosses"):
        first_fit = create_process_call(
            *fit, directory / name, NUMBA_CACHE_DIR=str(directory / f"{name}-cache")
        )
        seconds = measure_median_seconds(first_fit, 1)
        print(f"First fit of {name}, including compilation: {seconds:.1f} s")
    for name in ("clicks", "tall"):
        X, y = workloads.load_workload(name)
        rs.LogisticRegression().fit(X, y)
        max_latency = max(
            measure_interrupt_latency(X, y, delay) for delay in np.linspace(0.01, 0.8, 20)
        )
        print(f"Longest wait for Ctrl-C on {name}: {max_latency:.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
