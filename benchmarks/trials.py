"""Time one contender on one case, in a process of its own.

Reads a request as JSON from the command line and appends a JSON line to a file for each fit.
"""

import json
import math
import signal
import sys
import warnings

import numpy as np
import workloads
from cases import CASES
from contenders import BY_TOLERANCE, OURS, fit_reshuffle, fit_skglm, get_peers
from timing import time_call

TARGET_EXCESS = 1e-6
MAX_ITERATIONS = 50_000
MAX_TOLERANCE_SETTING = 56  # a tolerance of 1e-14


def search_setting(run_trial, timeout, by_tolerance):
    """Bracket and bisect for the smallest setting that reaches the target, to within 5%."""
    low, high, previous_excess = 0, 4 if by_tolerance else 1, math.inf
    while True:
        excess, seconds = run_trial(high)
        if excess <= TARGET_EXCESS:
            break
        # A peer that stops on its own criterion never reaches the time limit.
        if (
            high > (MAX_TOLERANCE_SETTING if by_tolerance else MAX_ITERATIONS)
            or seconds > 0.8 * timeout
        ):
            return
        # The excess decreases about geometrically, so extrapolate the next setting.
        rate = (
            math.log(previous_excess / excess) / (high - low)
            if excess < previous_excess < math.inf
            else 0
        )
        guess = high + math.log(excess / TARGET_EXCESS) / rate if rate else math.inf
        guess = min(guess, high + 3 if by_tolerance else 0.9 * timeout / seconds * high)
        low, high, previous_excess = (
            high,
            math.ceil(min(max(guess, 1.15 * high), 2.5 * high)),
            excess,
        )
    while high - low > max(1, 0.05 * high):
        middle = (low + high) // 2
        low, high = (low, middle) if run_trial(middle)[0] <= TARGET_EXCESS else (middle, high)


def main(request):
    warnings.simplefilter("ignore")
    case = CASES[request["case"]]
    X, y = workloads.load_workload(case.workload)
    class_count = len(np.unique(y)) if "C" in case.parameters else 0
    peers = get_peers(case, X.shape[1], class_count, isinstance(X, np.ndarray))

    def write_record(**fields):
        with open(request["output"], "a") as file:
            print(json.dumps(fields), file=file)

    def run_trial(setting):
        # The alarm's default action ends the process, even inside a peer's compiled loop.
        signal.setitimer(signal.ITIMER_REAL, request.get("seconds", 0))
        seconds, model = time_call(fit, case, X, y, setting)
        signal.setitimer(signal.ITIMER_REAL, 0)
        excess = case.compute_objective(X, y, model) / request["optimum"] - 1
        assert not excess < -TARGET_EXCESS / 100, f"relative excess {excess} is below the optimum"
        epochs = model.result_.epochs if fit is fit_reshuffle else None
        write_record(setting=setting, epochs=epochs, seconds=seconds, excess=excess)
        return excess, seconds

    if request["task"] == "optimum":
        model = fit_reshuffle(case, X, y, None, tol=TARGET_EXCESS / 1000)
        assert model.result_.converged
        return write_record(
            optimum=case.compute_objective(X, y, model), shape=X.shape, peers=list(peers)
        )
    fit = fit_reshuffle if request["contender"] == OURS else peers[request["contender"]]
    warm_up_rows = slice(None, None, max(1, len(y) // 1000))
    by_tolerance = getattr(fit, "func", fit) in BY_TOLERANCE
    # Imports and compilation are not timed.
    fit(
        case,
        X[warm_up_rows, : None if fit is fit_reshuffle else 1000].copy(),
        y[warm_up_rows].copy(),
        24 if fit is fit_skglm else 1,
    )
    if request["task"] == "search":
        return search_setting(run_trial, request["seconds"], by_tolerance)
    for setting in request["settings"]:
        run_trial(setting)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
