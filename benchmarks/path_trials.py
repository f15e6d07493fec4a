"""Time the contenders of one library for paths.py, in a process that serves many requests.

A request is a line of tab-separated fields: the problem's directory, the validator, the contender,
its tolerance and a timeout; 0 means the default, and no timeout. The replies are "started", the
seconds (inf after a timeout), and the selected penalty's index (-1 once a solution is written).
"""

import functools
import math
import signal
import sys
import time
import warnings
from pathlib import Path

from contenders import OURS
from path_contenders import get_contenders
from path_problems import read_problem, write_solution
from timing import sample_times, time_call

WARM_UP_ALPHA_COUNT, WARM_UP_TOL = 3, 1e-3
REPEAT_SECONDS, MAX_REPEATS = 0.05, 20  # a short fit is repeated, with warm caches
IDLE_SECONDS = 0.12  # BLAS and OpenMP threads busy-wait after a call


def raise_timeout(*_):
    raise TimeoutError


def write_reply(value):
    print("\nreply", value, flush=True)


@functools.lru_cache(maxsize=16)
def prepare_contender(directory, validator, name):
    """Warm up the contender, and return its fit and the problem in its layout."""
    problem = read_problem(directory, is_row_major=False)
    contender = get_contenders(problem, validator)[name]
    if contender.is_row_major:
        problem = read_problem(directory, is_row_major=True)
    if name == OURS:  # later penalties may use other kernels
        contender.fit(problem, 0)
    else:
        tol = 0 if contender.is_exact else WARM_UP_TOL
        contender.fit(problem._replace(alphas=problem.alphas[:WARM_UP_ALPHA_COUNT]), tol)
    return contender.fit, problem


def serve_request(directory, validator, name, tol, timeout):
    fit, problem = prepare_contender(directory, validator, name)
    time.sleep(IDLE_SECONDS)
    write_reply("started")
    try:
        # Unlike a kill, this preserves what the process has compiled.
        signal.setitimer(signal.ITIMER_REAL, timeout)
        seconds, result = time_call(fit, problem, tol)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except (TimeoutError, SystemError) as error:  # Numba wraps an exception in a SystemError
        if signal.getitimer(signal.ITIMER_REAL)[0] or not timeout:
            raise error
        return write_reply(math.inf)
    if seconds < REPEAT_SECONDS:
        (times,) = sample_times([lambda: fit(problem, tol)], MAX_REPEATS, REPEAT_SECONDS)
        seconds = min(seconds, *times)
    write_reply(seconds)
    if not validator:
        write_solution(directory, *(result() if callable(result) else result))
    write_reply(result if validator else -1)


def main(library):
    warnings.simplefilter("ignore")
    if library == OURS:
        from sklearn.exceptions import ConvergenceWarning

        warnings.simplefilter("error", ConvergenceWarning)
    signal.signal(signal.SIGALRM, raise_timeout)
    for line in sys.stdin:
        directory, validator, name, tol, timeout = line.rstrip("\n").split("\t")
        serve_request(Path(directory), validator, name, float(tol), float(timeout))


if __name__ == "__main__":
    main(sys.argv[1])
