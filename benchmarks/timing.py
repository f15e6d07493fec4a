"""Wall-clock timing for all benchmarks. The peers' environment imports it too: no dependencies."""

import math
import time


def time_call(function, *arguments, **options):
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def sample_times(functions, max_repeats, time_budget=math.inf):
    """Call `functions` in rotation, so that drift affects all alike, and return each one's times.

    Stop after `max_repeats` rounds, or after the round that exhausts `time_budget` seconds. Each
    time includes freeing the result.
    """
    times = [[] for _ in functions]
    for _ in range(max_repeats):
        for function, samples in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
        if sum(map(sum, times)) >= time_budget:
            break
    return times
