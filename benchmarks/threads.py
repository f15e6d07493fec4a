"""Measure how fits scale with `n_jobs`.

"Machine" is the speed-up of two threads on matrix products that share nothing, timed in the same
rounds: virtual cores may share a physical one. "Serial" is the part of a two-thread fit's time
that is spent outside parallel loops.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from cases import CASES
from contenders import fit_reshuffle
from reporting import print_header, print_row
from timing import time_call

from reshuffle.optimize.solving import open_resources
from reshuffle.runtime.thread_pool import ThreadPool

DEFAULT_CASES = [
    *("glosses", "flights", "clicks", "fashion", "tall", "embeddings45", "features4096"),
    *("ngrams-C100", "ngrams-l1", "logistic-glosses45"),
]
THREAD_COUNTS = 1, 2, 16
MAX_ROUNDS, BUDGET_SECONDS = 5, 6
parallel_seconds = []


def time_parallel_loops(run_per_thread):
    def run_timed(thread_pool, task, thread_count):
        seconds, values = time_call(run_per_thread, thread_pool, task, thread_count)
        parallel_seconds.append(seconds * (thread_count > 1))
        return values

    return run_timed


def multiply_matrices(n_jobs):
    matrix = np.ones((400, 400))
    with open_resources(n_jobs) as thread_pool:
        thread_pool.starmap(np.matmul, [(matrix, matrix)] * 16, cost=1e7)


def measure_fit(fit, n_jobs):
    """Return the wall time, the CPU time, the serial fraction and the epochs."""
    parallel_seconds.clear()
    start = time.process_time()
    seconds, model = time_call(fit, n_jobs=n_jobs)
    serial_fraction = 1 - sum(parallel_seconds) / seconds
    return seconds, time.process_time() - start, serial_fraction, model.result_.epochs


def compare_thread_counts(name):
    """Print the case's row, and return its speed-up on two threads."""
    fit = partial(fit_reshuffle, CASES[name], *workloads.load_workload(CASES[name].workload), None)
    fit(n_jobs=2)
    rounds, controls, start = [], [], time.perf_counter()
    while len(rounds) < MAX_ROUNDS and time.perf_counter() < start + BUDGET_SECONDS:
        rounds.append([measure_fit(fit, n_jobs) for n_jobs in THREAD_COUNTS])
        controls += [[time_call(multiply_matrices, n)[0] for n in (1, 2)] for _ in range(3)]
    one, two, many = np.min(rounds, axis=0)
    print_row(
        *(name, f"{one[0]:.3g}", f"{one[0] / two[0]:.2f}x"),
        *(f"{np.divide(*np.median(controls, axis=0)):.2f}x", f"{two[2]:.0%}"),
        *(f"{one[3]:.0f}, {two[3]:.0f}, {many[3]:.0f}", f"{many[1] / one[1]:.2f}x"),
    )
    return one[0] / two[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--a9a", type=Path, help="the a9a training file, plain or .xz")
    options = parser.parse_args()
    ThreadPool.run_per_thread = time_parallel_loops(ThreadPool.run_per_thread)
    print_header(
        *("Case", "One thread", "Two threads", "Machine", "Serial"),
        *("Epochs on 1, 2, 16", "CPU time on 16"),
    )
    ratios = []
    for name in options.cases:
        workloads.prepare_workload(CASES[name].workload, options.a9a)
        ratios.append(compare_thread_counts(name))
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
