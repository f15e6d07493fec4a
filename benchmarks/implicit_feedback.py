"""Compare implicit feedback with the `implicit` package, on the same splits and the same NDCG@10.

grid: reshuffle's default fit, which selects its settings on a part of the training pairs, against
  the best of 36 ALS and 4 BPR fits, selected on the test pairs. Only the grid's fits are timed.
equal: with the settings given, each tool's fastest fit, over ranks and numbers of epochs, that
  reaches 99% of the NDCG of `implicit`'s tuned ALS.
top: the top 10 items of every user, at rank 64, with the peak memory that the call adds.
small: fits of 10,000 pairs, and single queries.
"""

import argparse
import itertools
import json
import subprocess
import sys

from implicit_workloads import write_split
from reporting import print_header, print_row
from tuning import BENCHMARK_DIRECTORY, PEER_PYTHON, install_peers
from workloads import CACHE_DIRECTORY

OURS, PEER = "reshuffle", "implicit"
GRID = [
    {"rank": rank, "regularization": regularization, "alpha": alpha}
    for rank, regularization, alpha in itertools.product(
        (32, 64, 128), (3, 10, 30, 100), (1, 4, 16)
    )
] + [
    {"method": "bpr", "rank": 64, "learning_rate": learning_rate, "regularization": regularization}
    for learning_rate, regularization in itertools.product((0.01, 0.05), (0.01, 0.05))
]
# For each workload: our alpha and confidence; the peer's best regularization and alpha; and the
# NDCG that the peer reaches with them.
TUNED = {
    "movielens100k": ((20, 2), (30, 4), 0.4531),
    "movielens_small": ((17, 2), (30, 4), 0.3598),
    "groceries": ((30, 2), (30, 1), 0.1155),
    "lectures": ((10, 2), (10, 4), 0.7461),
    "synthetic": ((167, 2), (200, 4), 0.1650),
}
TARGET_FRACTION = 0.99


def run_task(tool, name, task, *arguments, pair_count=None):
    if not (path := CACHE_DIRECTORY / f"implicit-{name}.npz").exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        write_split(name, path)
    request = {"tool": tool, "path": str(path), "pair_count": pair_count}
    command = [
        sys.executable if tool == OURS else PEER_PYTHON,
        BENCHMARK_DIRECTORY / "implicit_contenders.py",
        json.dumps(request | {"task": task, "arguments": arguments}),
    ]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def get_tuned_settings(name):
    ours, theirs, _ = TUNED[name]
    return {
        OURS: dict(zip(("alpha", "confidence"), ours, strict=True)),
        PEER: dict(zip(("regularization", "alpha"), theirs, strict=True)),
    }


def print_fit(name, tool, record, our_seconds):
    settings = ", ".join(f"{key}={value}" for key, value in record["settings"].items())
    times = f"{record['seconds']:.3g}", f"{record['seconds'] / our_seconds:.1f}x"
    print_row(f"`{name}`", tool, settings, f"{record['ndcg']:.4f}", *times)


def compare_with_grid(names):
    print_header("Workload", "Tool", "Selected", "NDCG@10", "Seconds", "Over ours")
    for name in names:
        if name == "synthetic":  # its grid would take a quarter of an hour
            continue
        (ours,) = run_task(OURS, name, "run_grid", [{}])
        print_fit(name, "reshuffle, defaults", ours, ours["seconds"])
        records = run_task(PEER, name, "run_grid", GRID)
        for method in ("als", "bpr"):
            fits = [fit for fit in records if fit["settings"].get("method", "als") == method]
            best = max(fits, key=lambda fit: fit["ndcg"])
            best["seconds"] = sum(fit["seconds"] for fit in fits)
            print_fit(name, f"implicit, {len(fits)} {method.upper()} fits", best, ours["seconds"])


def compare_at_equal_ndcg(names):
    print_header("Workload", "Tool", "Settings", "NDCG@10", "Seconds", "Over ours")
    for name in names:
        ranks, target = (32,) if name == "synthetic" else (16, 32, 64, 128), TUNED[name][2]
        records = {}
        for tool, settings in get_tuned_settings(name).items():
            grid = [{"rank": rank} | settings for rank in ranks]
            records[tool] = run_task(tool, name, "reach_target", grid, TARGET_FRACTION * target)
            if records[tool] is None:
                print_row(f"`{name}`", tool, "does not reach the target", "", "", "")
                break
            print_fit(name, tool, records[tool], records[OURS]["seconds"])


def compare_top_lists(names):
    print_header("Workload", "Seconds", "implicit's", "Over ours", "Added MB", "implicit's")
    for name in names:
        ours, theirs = (
            run_task(tool, name, "list_for_all_users", settings | {"rank": 64, "epochs": 4})
            for tool, settings in get_tuned_settings(name).items()
        )
        print_row(
            f"`{name}`",
            *(f"{record['seconds']:.3g}" for record in (ours, theirs)),
            f"{theirs['seconds'] / ours['seconds']:.1f}x",
            *(f"{record['bytes'] / 1e6:.0f}" for record in (ours, theirs)),
        )


def compare_small_calls(names):
    print_header("10,000 pairs of", "Call", "Milliseconds", "implicit's", "Over ours")
    ours, theirs = (
        run_task(
            tool, names[0], "time_small_calls", given | {"rank": 32, "epochs": 5}, pair_count=10_000
        )
        for tool, given in get_tuned_settings(names[0]).items()
    )
    for call, seconds in ours.items():
        times = f"{1e3 * seconds:.3g}", f"{1e3 * theirs[call]:.3g}"
        print_row(f"`{names[0]}`", call, *times, f"{theirs[call] / seconds:.1f}x")


PARTS = {
    "grid": compare_with_grid,
    "equal": compare_at_equal_ndcg,
    "top": compare_top_lists,
    "small": compare_small_calls,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workloads", nargs="+", choices=TUNED, default=list(TUNED))
    arguments = parser.parse_args()
    install_peers()
    for part in arguments.parts:
        PARTS[part](arguments.workloads)
        print()


if __name__ == "__main__":
    main()
