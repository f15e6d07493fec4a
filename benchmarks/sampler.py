"""Time Permutation and Sampler against NumPy and PyTorch."""

import argparse
import tracemalloc
from collections import deque
from functools import partial

import numpy as np
import torch
from timing import sample_times
from torch.utils.data import DataLoader, RandomSampler

import reshuffle as rs


def measure_min_seconds(runs, repeats):
    return dict(zip(runs, map(min, sample_times(runs.values(), repeats)), strict=True))


def print_times(title, seconds, n):
    ours, *peers = seconds
    cells = [f"{ours} {seconds[ours] / n * 1e9:.1f}"]
    for name in peers:
        cells.append(f"{name} {seconds[name] / n * 1e9:.1f} ({seconds[name] / seconds[ours]:.2f}x)")
    print(f"{title}, n = {n:,}, ns an index: {', '.join(cells)}")


def benchmark_permutation(n, repeats):
    generator = np.random.default_rng(0)
    runs = {
        "Permutation": lambda: rs.Permutation(n)[:],
        "NumPy": partial(generator.permutation, n),
        "torch.randperm": partial(torch.randperm, n),
    }
    print_times("whole order", measure_min_seconds(runs, max(repeats, min(1000, 10**7 // n))), n)


def benchmark_first_batch(n):
    def load_batch():
        return next(iter(DataLoader(range(n), 256, sampler=rs.Sampler(n))))

    seconds = measure_min_seconds({"Sampler": load_batch}, 20)["Sampler"]
    tracemalloc.start()
    load_batch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"first batch of 256, n = {n:,}: {seconds * 1e3:.2f} ms, peak {peak / 1e6:.2f} MB")


def benchmark_iteration(n, repeats):
    sources = {
        "Sampler": rs.Sampler(n),
        "RandomSampler": RandomSampler(range(n)),
        "a ready list": rs.Permutation(n)[:].tolist(),
    }
    runs = {name: partial(deque, source, 0) for name, source in sources.items()}
    print_times("one epoch", measure_min_seconds(runs, repeats), n)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=10**8, help="the largest whole order")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    for n in (10, 10_000):  # compile both kinds of order
        rs.Permutation(n)[:]
    for n in (100, 1000, 10**4, 10**6):
        if n < options.largest:
            benchmark_permutation(n, options.repeats)
    benchmark_permutation(options.largest, options.repeats)
    benchmark_first_batch(10**9)
    benchmark_iteration(min(options.largest, 5 * 10**6), options.repeats)


if __name__ == "__main__":
    main()
