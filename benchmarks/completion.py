"""Time matrix completion against cmfrec, LIBMF and Surprise, at equal error on held-out ratings.

reshuffle runs its whole default fit, from raw ids. Peers receive encoded ids, in their own input
format. Each runs with its defaults, and with the cheapest setting that reaches reshuffle's error
or, if none does, one of the closest; `--search` lists those. "Over ours" divides a time by that of
the default fit, and "At equal RMSE" by that of reshuffle's shortest fit whose error is no larger.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import workloads
from reporting import print_header, print_row
from scipy import sparse
from timing import time_call

RMSE_TOLERANCE = 0.002  # in the peers' favour
THREAD_COUNT = 2
TIME_BUDGET, MAX_REPEATS = 3, 7  # a fit is repeated until either is reached
MAX_TIMEOUTS = 20
PASSES = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 60)
OURS, TRUNCATED_EPOCHS = "reshuffle", (1, 2, 3, 4, 5, 6, 8)
SETTINGS = {
    "ratings": {
        "cmfrec": [{}, {"k": 40, "lambda_": 12, "finalize_chol": False, "passes": 10}],
        "libmf": [{}, {"k": 32, "penalty": 0.12, "eta": 0.1, "passes": 30}],
        "surprise": [{}, {"n_factors": 50, "lr_all": 0.02, "reg_all": 0.1, "passes": 30}],
    },
    "skewed_ratings": {
        "cmfrec": [{}, {"k": 10, "lambda_": 6, "finalize_chol": False, "passes": 15}],
        "libmf": [{}, {"k": 16, "penalty": 0.04, "eta": 0.2, "passes": 40}],
        "surprise": [{}, {"n_factors": 10, "lr_all": 0.01, "reg_all": 0.03, "passes": 20}],
    },
}
GRIDS = {
    "cmfrec": [
        {"k": (5, 10, 20, 40), "lambda_": (5, 8, 12, 18), "finalize_chol": (False,)},
        {"k": (10, 20, 40), "lambda_": (0.02, 0.05, 0.12), "scale_lam": (True,)}
        | {"finalize_chol": (False,)},
    ],
    "libmf": [{"k": (8, 16, 32), "penalty": (0.01, 0.03, 0.06, 0.12), "eta": (0.05, 0.1, 0.2)}],
    "surprise": [
        {"n_factors": (10, 20, 50), "lr_all": (0.005, 0.01, 0.02), "reg_all": (0.02, 0.05, 0.1)}
    ],
}


def split_ratings(pairs, ratings):
    """Hold out a random fifth of the ratings."""
    shuffled = np.random.default_rng(0).permutation(len(ratings))
    test, train = np.split(shuffled, [len(ratings) // 5])
    codes = np.column_stack([np.unique(ids, return_inverse=True)[1] for ids in pairs.T])
    tables = {"pairs": pairs, "codes": codes.astype(np.int32), "ratings": ratings}
    held_out = {f"held_{name}": table[test] for name, table in tables.items()}
    return held_out | {name: table[train] for name, table in tables.items()}


# `prepare_NAME` converts the input, untimed, and returns a fit function, which returns a predictor.
def prepare_reshuffle(data):
    import reshuffle as rs

    def fit(**setting):
        model = rs.MatrixCompletion(**setting).fit(data["pairs"], data["ratings"])
        return lambda: model.predict(data["held_pairs"])

    fit()  # compiles
    return fit


def prepare_cmfrec(data):
    from cmfrec import CMF

    shape = np.vstack([data["codes"], data["held_codes"]]).max(axis=0) + 1
    matrix = sparse.coo_array((data["ratings"].astype(np.float32), data["codes"].T), tuple(shape))

    def fit(passes=10, **setting):
        model = CMF(
            niter=passes, nthreads=THREAD_COUNT, precompute_for_predictions=False, **setting
        )
        model.fit(matrix)

        def predict():
            # cmfrec leaves a bias of 1 on an id without ratings.
            for biases, codes in zip(
                (model.user_bias_, model.item_bias_), matrix.coords, strict=True
            ):
                biases[np.bincount(codes, minlength=len(biases)) == 0] = 0
            return model.predict(*data["held_codes"].T)

        return predict

    return fit


def prepare_libmf(data):
    from libmf.mf import MF

    triples = np.column_stack([data["codes"], data["ratings"]]).astype(np.float32)

    def fit(passes=20, penalty=0.1, **setting):  # LIBMF's defaults, which its binding changes
        penalties = {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": penalty, "lambda_q2": penalty}
        model = MF(
            nr_iters=passes, nr_threads=THREAD_COUNT, nr_bins=8, quiet=True, **penalties, **setting
        )
        # LIBMF's threads sometimes deadlock as a fit ends. They use no CPU, and the fit is retried.
        timeout = 0.3 + 1e-7 * len(triples) * (passes + 5)
        ThreadPoolExecutor(1).submit(model.fit, triples).result(timeout)

        def predict():
            tables = model.p_factors(), model.q_factors()
            rows = [
                np.vstack([table, np.full(table.shape[1], np.nan)])[np.minimum(codes, len(table))]
                for table, codes in zip(tables, data["held_codes"].T, strict=True)
            ]
            predictions, users = np.einsum("ij,ij->i", *rows), data["codes"][:, 0]
            # LIBMF has no prediction for an unseen item: use the user's mean.
            sums, counts = (np.bincount(users, w) for w in (data["ratings"], None))
            means = np.take(sums / counts, data["held_codes"][:, 0], mode="clip")
            return np.where(np.isnan(predictions), means, predictions)

        return predict

    return fit


def prepare_surprise(data):
    from surprise import SVD, Dataset, Reader

    rows = zip(*data["codes"].T.tolist(), data["ratings"].tolist(), itertools.repeat(None))
    reader = Reader(rating_scale=(data["ratings"].min(), data["ratings"].max()))
    train = Dataset(reader).construct_trainset(list(rows))

    def fit(passes=20, **setting):
        model = SVD(n_epochs=passes, random_state=0, **setting).fit(train)
        return lambda: [model.predict(*pair).est for pair in data["held_codes"].tolist()]

    return fit


def run_trial(fit, setting, data, time_budget=TIME_BUDGET):
    """Return the minimum time of repeated fits, and the RMSE of the last."""
    times, timeout_count = [], 0
    while not times or (sum(times) < time_budget and len(times) < MAX_REPEATS):
        try:
            elapsed, predict = time_call(fit, **setting)
        except TimeoutError:
            if (timeout_count := timeout_count + 1) > MAX_TIMEOUTS:
                raise
            continue
        times.append(elapsed)
    return {"setting": setting, "seconds": min(times), "rmse": compute_rmse(predict(), data)}


def compute_rmse(predictions, data):
    training_ratings = data["ratings"]
    predictions = np.clip(
        np.nan_to_num(predictions, nan=training_ratings.mean()),
        training_ratings.min(),
        training_ratings.max(),
    )
    return float(np.sqrt(np.mean((predictions - data["held_ratings"]) ** 2)))


def time_settings(fit, data, settings, target):
    return [run_trial(fit, setting, data) for setting in settings]


def search_settings(fit, data, grids, target):
    """Find the fewest passes that reach `target` at each grid point, and return the best five."""
    results = []
    for grid in grids:
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            trials = [run_trial(fit, point | {"passes": PASSES[-3]}, data, 0)]
            for passes in PASSES * (trials[0]["rmse"] <= target + RMSE_TOLERANCE):
                trials.append(run_trial(fit, point | {"passes": passes}, data, 0))
                if trials[-1]["rmse"] <= target:
                    trials = trials[-1:]
                    break
            results.append(min(trials, key=lambda trial: trial["rmse"]))
    return sorted(results, key=lambda trial: (max(trial["rmse"], target), trial["seconds"]))[:5]


def run_request(request):
    """Run one contender's trials. This is the entry point of its process."""
    warnings.simplefilter("ignore")
    data = dict(np.load(request["data"]))
    fit = globals()[f"prepare_{request['contender']}"](data)
    task = {"race": time_settings, "search": search_settings}[request["task"]]
    trials = task(fit, data, request["settings"], request["target"])
    Path(request["data"]).with_suffix(".json").write_text(json.dumps(trials))
    os._exit(0)  # do not join a deadlocked fit


def install_completion_peers():
    """Install the peers, and rebuild LIBMF with AVX, which it recommends but its package omits."""
    from tuning import BENCHMARK_DIRECTORY, PEER_PYTHON, install_peers

    install_peers()
    if not (marker_path := PEER_PYTHON.parents[1] / "libmf-has-avx").exists():
        flags = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O3 -march=native -DUSEAVX")
        constraints = BENCHMARK_DIRECTORY / "peers.txt"
        pip = [PEER_PYTHON, "-m", "pip", "install", "--quiet", "-c", constraints]
        rebuild = "--force-reinstall", "--no-deps", "--no-cache-dir", "libmf"
        subprocess.run([*pip, *rebuild], check=True, env=os.environ | flags)
        marker_path.touch()
    return PEER_PYTHON


def compare_peers(name, arguments, peer_python, path):
    def run_contender(contender, task, settings, target):
        request = {"contender": contender, "task": task, "settings": settings, "target": target}
        python = sys.executable if contender == OURS else peer_python
        command = [python, __file__, "--work", json.dumps(request | {"data": str(path)})]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(path.with_suffix(".json").read_text())

    def print_result(contender, result):
        setting = ", ".join(f"{key}={value}" for key, value in result["setting"].items())
        matching = [
            trial["seconds"] for trial in [ours, *truncated] if trial["rmse"] <= result["rmse"]
        ]
        ratio = result["seconds"] / ours["seconds"]
        equal_rmse_ratio = f"{result['seconds'] / min(matching):.1f}x" if matching else ""
        cells = f"{result['rmse']:.4f}", f"{result['seconds']:.3g}", f"{ratio:.2f}x"
        print_row(
            name, contender, setting or "defaults", *cells, equal_rmse_ratio * (contender != OURS)
        )

    np.savez(path, **load_split(name, arguments))
    truncated_settings = [
        {"n_jobs": THREAD_COUNT, "max_iter": epochs} for epochs in TRUNCATED_EPOCHS
    ]
    ours, single_threaded, *truncated = run_contender(
        OURS, "race", [{"n_jobs": THREAD_COUNT}, {"n_jobs": 1}, *truncated_settings], 0
    )
    print_result(OURS, ours)
    print_result(OURS, single_threaded)
    for peer in arguments.peers:
        task, settings = ("search", GRIDS) if arguments.search else ("race", SETTINGS[name])
        for result in run_contender(peer, task, settings[peer], ours["rmse"] + RMSE_TOLERANCE):
            print_result(peer, result)


def compare_orders(name, arguments):
    """Print errors and epoch counts, which do not depend on the machine's load."""
    import reshuffle as rs

    warnings.simplefilter("ignore", rs.ConvergenceWarning)
    data = load_split(name, arguments)
    for order in ("reshuffle", "replacement", "once", "cyclic", "flipflop"):
        cells = []
        for limit in ({"max_iter": 3}, {"max_iter": 6}, {}):
            models = [
                rs.MatrixCompletion(order=order, random_state=seed, **limit) for seed in range(5)
            ]
            predictions = [
                model.fit(data["pairs"], data["ratings"]).predict(data["held_pairs"])
                for model in models
            ]
            cells.append(
                f"{np.mean([compute_rmse(prediction, data) for prediction in predictions]):.4f}"
            )
        print_row(f"`{name}`", order, *cells, f"{np.mean([model.n_iter_ for model in models]):.0f}")


def load_split(name, arguments):
    if name == "skewed_ratings":
        return split_ratings(*workloads.build_skewed_ratings(arguments.size))
    return split_ratings(*workloads.build_ratings())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--peers", nargs="*", choices=GRIDS, default=list(GRIDS))
    parser.add_argument("--size", type=int, default=10_000_000, help="of skewed_ratings")
    parser.add_argument("--search", action="store_true", help="list each peer's best settings")
    parser.add_argument("--orders", action="store_true", help="compare our orders instead")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return run_request(arguments.work)
    if arguments.orders:
        print_header("Ratings", "Order", "3 epochs", "6 epochs", "To the end", "Epochs")
        for name in arguments.workloads:
            compare_orders(name, arguments)
        return None
    peer_python = install_completion_peers() if arguments.peers else None
    print_header("Workload", "Tool", "Setting", "RMSE", "Seconds", "Over ours", "At equal RMSE")
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.workloads:
            compare_peers(name, arguments, peer_python, Path(directory) / "split.npz")


if __name__ == "__main__":
    main()
