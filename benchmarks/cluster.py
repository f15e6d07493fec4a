"""Fits on Dask: the time against dask-ml, and round trips and bytes for 2 to 64 partitions."""

import argparse
import json
import logging
import subprocess
import sys
import warnings

import dask
import dask.array as da
import numpy as np
import workloads
from cases import Case
from distributed import Client, LocalCluster, wait
from reporting import print_row
from timing import time_call
from trials import TARGET_EXCESS, search_setting

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
PARTITION_COUNT, MAX_SECONDS = 8, 25
WORKLOADS = "tall200k", "fashion", "glosses"


def persist_partitions(X, y, partition_count):
    partition_size = -(-len(y) // partition_count)
    arrays = da.from_array(X, (partition_size, -1), asarray=False), da.from_array(y, partition_size)
    wait(arrays := [array.persist() for array in arrays])
    return arrays


def time_contender(tool, name, optimum):
    """Time `tool` on a new cluster, and return its minimum time and its relative excess."""
    warnings.simplefilter("ignore")
    case, (X, y) = Case(name, intercept=False), workloads.load_workload(name)
    trials = []

    def run_trial(setting):
        seconds, model = time_call(create_estimator(setting).fit, *arrays)
        trials.append((seconds, case.compute_objective(X, y, model) / optimum - 1))
        return trials[-1][::-1]

    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster):
        arrays = persist_partitions(X, y > 0, PARTITION_COUNT)
        if tool == "reshuffle":
            import reshuffle as rs

            def create_estimator(setting):
                return rs.LogisticRegression(fit_intercept=False)

            for _ in range(4):
                run_trial(None)
        else:
            from dask_ml.linear_model import LogisticRegression

            def create_estimator(setting):
                options = {"solver": tool, "tol": 1e-15, "max_iter": setting}
                return LogisticRegression(fit_intercept=False, **options)

            search_setting(run_trial, MAX_SECONDS, by_tolerance=False)
    reached = [trial for trial in trials if trial[1] <= TARGET_EXCESS]
    return min(reached) if reached else trials[-1]


def benchmark_peers():
    from tuning import PEER_PYTHON, install_peers

    import reshuffle as rs

    install_peers()
    print("| Data | Tool | Seconds | Over ours | Relative excess |")
    for name in WORKLOADS:
        workloads.prepare_workload(name, None)
        problem = rs.Linear(*workloads.load_workload(name), fit_intercept=False)
        optimum, our_seconds = rs.minimize(problem, tol=1e-9).objective, None
        for tool in ("reshuffle", "lbfgs", "admm"):
            python = sys.executable if tool == "reshuffle" else PEER_PYTHON
            command = python, __file__, "--contend", json.dumps([tool, name, optimum])
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode:
                print(f"| {name} | {tool} | fails: {process.stderr.splitlines()[-1]} | | |")
                continue
            seconds, excess = json.loads(process.stdout)
            our_seconds = our_seconds or seconds
            ratio = seconds / our_seconds
            print_row(name, tool, f"{seconds:.3g}", f"{ratio:.1f}x", f"{excess:.0e}")


def benchmark_traffic():
    """Count messages. Nothing is timed, so the workers are threads, one per partition."""
    import reshuffle as rs
    from reshuffle.storage.cluster.storage import ClusterStorage

    warnings.simplefilter("ignore")
    dask.config.set({"distributed.worker.profile.enabled": False})
    storages, enter = [], ClusterStorage.__enter__
    ClusterStorage.__enter__ = lambda storage: storages.append(storage) or enter(storage)
    print("| Data | Partitions | Rounds | KB a round and partition |")
    for worker_count in (2, 8, 64):
        options = {"processes": False, "protocol": "tcp", "silence_logs": logging.CRITICAL}
        options["memory_limit"] = 0  # each worker would count the whole process's memory
        with (
            LocalCluster(n_workers=worker_count, **options, **LOOPBACK) as cluster,
            Client(cluster),
        ):
            for name in ("tall200k", "flights"):
                workloads.prepare_workload(name, None)
                X, y = workloads.load_workload(name)
                permutation = np.random.default_rng(0).permutation(len(y))
                for label, row_indices in (
                    ("mixed", permutation),
                    ("sorted by label", y.argsort(kind="stable")),
                ):
                    rs.LogisticRegression().fit(
                        *persist_partitions(X[row_indices], y[row_indices], worker_count)
                    )
                    round_count, kilobytes = (
                        storages[-1].round_count,
                        storages[-1].transferred_bytes / 1e3 / worker_count,
                    )
                    print_row(
                        f"{name}, {label}",
                        worker_count,
                        round_count,
                        f"{kilobytes / round_count:.3g}",
                    )


if __name__ == "__main__":
    parts = {"race": benchmark_peers, "traffic": benchmark_traffic}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="race")
    parser.add_argument("--contend", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contend:
        print(json.dumps(time_contender(*arguments.contend)))
    else:
        parts[arguments.part]()
