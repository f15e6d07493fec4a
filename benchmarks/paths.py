"""Time regularisation paths and cross-validation against the peers, at equal accuracy.

A peer runs at the loosest tolerance that brings every penalty within 1e-6 of its optimum; in a
cross-validation, on every training split. The search is stored in path_settings.json.
"""

import argparse
import contextlib
import math
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import workloads
from contenders import OURS
from path_cases import CASES, GROUPS
from path_tuning import CaseRunner
from path_workers import WorkerPool
from reporting import print_header, print_row
from run import CANDIDATE_TIME_RATIO
from trials import TARGET_EXCESS
from tuning import MAX_SECONDS, PEER_PYTHON, install_peers

MAX_ROUNDS, ROUND_BUDGET_SECONDS = 4, 3


def time_contenders(runner, settings):
    """Run the fastest peers and reshuffle in rotation; return their best times and selections."""
    tuned = {name: entry for name, entry in settings.items() if "seconds" in entry}
    min_seconds = min((entry["seconds"] for entry in tuned.values()), default=math.inf)
    candidates = {
        name: entry["setting"]
        for name, entry in tuned.items()
        if entry["seconds"] <= CANDIDATE_TIME_RATIO * min_seconds
    }
    fits, total_seconds = {name: [] for name in (*candidates, OURS)}, 0
    for _ in range(MAX_ROUNDS):
        for name, samples in fits.items():
            samples.append(runner.run_fit(name, candidates.get(name)))
            total_seconds += samples[-1][0]
        if total_seconds > ROUND_BUDGET_SECONDS:
            break
    return {name: min(samples) for name, samples in fits.items()}


def measure_case(runner, settings):
    """Print the case's row, and return its speed ratio."""
    fits = time_contenders(runner, settings)
    our_seconds, our_index = fits.pop(OURS)
    peer = min(fits, key=fits.get, default=None)
    peer_seconds, peer_index = fits[peer] if peer else (MAX_SECONDS, None)
    if runner.validator:
        detail = f"{peer_index}, {our_index}"
    else:
        (path,) = runner.paths  # reshuffle ran last, so the solution is its own
        if (excess := path.measure_excess(OURS)) > TARGET_EXCESS:
            raise SystemExit(f"reshuffle missed the target on {runner.name}: {excess:.1e}")
        detail = f"{path.read_solution()[-path.problem.output_count :, :-1].nnz:,}"
    prefix, ratio = "" if peer else ">", peer_seconds / our_seconds
    print_row(
        runner.name,
        "{:,} x {:,}".format(*runner.problem.X.shape),
        len(runner.problem.alphas),
        detail,
        peer or "none in time",
        f"{prefix}{peer_seconds:.3g}",
        f"{our_seconds:.3g}",
        f"{prefix}{ratio:.1f}x",
    )
    return ratio


def print_searches(searches):
    """Print each library's best time in the search, or else its timeout or why it failed."""
    libraries = list(dict.fromkeys(library for row in searches.values() for library in row))
    print_header("Case", *libraries)
    for name, row in searches.items():
        cells = []
        for library in libraries:
            entries = row.get(library, [])
            times = [entry["seconds"] for entry in entries if "seconds" in entry]
            failures = dict.fromkeys(entry.get("failure") for entry in entries)
            cells.append(f"{min(times):.3g}" if times else ", ".join(failures))
        print_row(name, *cells)
    print()


def run_group(pool, names, options):
    detail = "Selected indices" if CASES[names[0]].validator else "Non-zeros"
    if not options.tune_only:
        print_header("Case", "Shape", "Penalties", detail, "Fastest peer", "Peer", OURS, "Ratio")
    ratios, searches = [], {}
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            runner = CaseRunner(pool, name, Path(directory))
            peers = [
                peer
                for peer, contender in runner.contenders.items()
                if peer != OURS
                and pool.get_executable(contender.library)
                and any(word in peer for word in options.peers.split(","))
            ]
            settings = runner.get_settings(peers, options.retune)
            for peer, entry in settings.items():
                library = runner.contenders[peer].library
                searches.setdefault(name, {}).setdefault(library, []).append(entry)
            if peers and not options.tune_only:
                ratios.append(measure_case(runner, settings))
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean: {mean:.1f}x; minimum: {min(ratios):.1f}x\n")
    print_searches(searches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    add_option("cases", nargs="*", help=f"of: {' '.join([*GROUPS, *CASES])}")
    add_option("--peers", default="", help="comma-separated words; run peers whose name has one")
    add_option("--retune", action="store_true", help="search the peers' tolerances again")
    add_option("--tune-only", action="store_true", help="stop after the search")
    add_option("--a9a", type=Path, help="the a9a training file, plain or .xz")
    add_option(
        "--adelie-python",
        default=os.environ.get("ADELIE_PYTHON"),
        help="a Python with adelie, which needs NumPy 1, and scikit-learn; or set ADELIE_PYTHON",
    )
    add_option(
        "--rscript",
        default=os.environ.get("RSCRIPT") or shutil.which("Rscript"),
        help="an Rscript with glmnet 5 and doParallel; or set RSCRIPT",
    )
    options = parser.parse_args()
    names = [name for word in options.cases or GROUPS for name in GROUPS.get(word, [word])]
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown cases: {' '.join(unknown)}")
    for name in names:
        workloads.prepare_workload(CASES[name].workload, options.a9a)
    install_peers()
    with contextlib.closing(
        WorkerPool(PEER_PYTHON, options.adelie_python, options.rscript)
    ) as pool:
        for library in ("adelie", "glmnet"):
            if not pool.get_executable(library):
                print(f"{library} is omitted: see --help.", file=sys.stderr)
        for group in GROUPS.values():
            if selected := [name for name in names if name in group]:
                run_group(pool, selected, options)


if __name__ == "__main__":
    main()
