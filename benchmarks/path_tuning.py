"""Find each peer's loosest tolerance that reaches the target at every penalty of a path."""

import hashlib
import json
import math
import sys

import numpy as np
import workloads
from contenders import OURS
from path_cases import CASES, compute_objectives
from path_contenders import get_contenders, get_path_contenders
from path_problems import read_solution, write_problem
from path_workers import WorkerError
from trials import TARGET_EXCESS
from tuning import BENCHMARK_DIRECTORY, MAX_SECONDS, TIMEOUT_FACTOR, update_settings

SETTINGS_PATH = BENCHMARK_DIRECTORY / "path_settings.json"
REFERENCE_TOL = TARGET_EXCESS / 100
MIN_TIMEOUT = 0.25
# Setting k is a tolerance of 10^(-k / 2). Those of glmnet and adelie bound a squared step.
DEFAULT_SETTINGS = range(2, 29)
SQUARED_STEP_SETTINGS = range(8, 45)
FIRST_SETTING_OFFSET = 8


def get_tolerance(setting):
    return 0 if setting is None else 10 ** (-setting / 2)


def search_setting(run_trial, settings):
    """Bracket and bisect for the first of `settings` that is not too loose. Return all trials."""
    trials = {}
    low, high = settings[0] - 1, settings[-1] + 1
    setting = settings[FIRST_SETTING_OFFSET]
    while high - low > 1:
        seconds, excess = trials[setting] = run_trial(setting)
        if seconds < math.inf and not excess <= TARGET_EXCESS:
            low = setting
        else:
            high = setting
        if high > settings[-1]:
            setting = min(low + (4 if excess > 30 * TARGET_EXCESS else 2), settings[-1])
        elif low < settings[0]:
            setting = max(high - (FIRST_SETTING_OFFSET if seconds == math.inf else 2), settings[0])
        else:
            setting = (low + high) // 2
    return trials


def summarize_trials(trials, timeout):
    """Return the loosest trial that reached the target, or else why there is none."""
    for setting, (seconds, excess) in sorted(trials.items()):
        if excess <= TARGET_EXCESS:
            return {"setting": setting, "seconds": round(seconds, 5)}
    if any(seconds == math.inf for seconds, _ in trials.values()):
        return {"failure": f">{timeout:.3g}"}
    return {"failure": f"missed ({min(excess for _, excess in trials.values()):.0e})"}


class PathRunner:
    """Runs contenders on one path, and measures their largest relative excess objective."""

    def __init__(self, pool, problem, directory):
        self.pool, self.problem, self.directory = pool, problem, directory
        self.contenders = get_path_contenders(problem)
        write_problem(problem, directory)
        self.optima = self.load_optima()

    def load_optima(self):
        digest = hashlib.sha256()
        for path in sorted(self.directory.iterdir()):
            digest.update(path.read_bytes())
        path = workloads.CACHE_DIRECTORY / f"optima-{digest.hexdigest()[:16]}.npy"
        if not path.exists():
            self.pool.run_fit(self.directory, None, OURS, self.contenders[OURS], REFERENCE_TOL)
            np.save(path, compute_objectives(self.problem, self.read_solution()))
        return np.load(path)

    def read_solution(self):
        return read_solution(self.directory, self.problem)

    def run_trial(self, name, setting, timeout):
        tol = get_tolerance(setting)
        seconds, _ = self.pool.run_fit(
            self.directory, None, name, self.contenders[name], tol, timeout
        )
        return seconds, self.measure_excess(name) if seconds < math.inf else math.inf

    def measure_excess(self, name):
        excesses = compute_objectives(self.problem, self.read_solution()) / self.optima - 1
        if excesses.min() < -2 * REFERENCE_TOL:
            raise SystemExit(f"{name} is below the optimum by a relative {-excesses.min():.1e}.")
        return np.nan_to_num(excesses, nan=math.inf).max()


class CaseRunner:
    """The files, contenders and tuned settings of one case."""

    def __init__(self, pool, name, directory):
        self.pool, self.name, self.validator = pool, name, CASES[name].validator
        self.problem = CASES[name].create_problem()
        self.directory = directory / name
        self.contenders = get_contenders(self.problem, self.validator)
        self.paths, self.searches = [], {}
        if self.validator:
            write_problem(self.problem, self.directory)
        else:
            self.paths = [PathRunner(pool, self.problem, self.directory)]

    def get_paths(self):
        """Return the paths that must reach the target: the case's, or its training splits'."""
        X, y = self.problem[:2]
        self.paths = self.paths or [
            PathRunner(
                self.pool,
                self.problem._replace(X=X[rows], y=y[rows], folds=np.empty(0)),
                self.directory / f"split{index}",
            )
            for index, (rows, _) in enumerate(self.problem.splits)
        ]
        return self.paths

    def run_fit(self, name, setting, timeout=0):
        contender, tol = self.contenders[name], get_tolerance(setting)
        return self.pool.run_fit(self.directory, self.validator, name, contender, tol, timeout)

    def search_solver(self, name, timeout):
        paths = list(self.get_paths())

        def run_trial(setting):
            for path in paths:
                seconds, excess = path.run_trial(name, setting, timeout)
                if excess > TARGET_EXCESS:  # this split is likely to decide the next trial too
                    paths.insert(0, paths.pop(paths.index(path)))
                    break
            return seconds, excess

        contender = paths[0].contenders[name]
        if contender.is_exact:
            return summarize_trials({None: run_trial(None)}, timeout)
        is_squared_step = contender.library in ("glmnet", "adelie")
        settings = SQUARED_STEP_SETTINGS if is_squared_step else DEFAULT_SETTINGS
        return summarize_trials(search_setting(run_trial, settings), timeout)

    def tune_peer(self, name, timeout):
        if not self.validator:
            return self.search_solver(name, timeout)
        solver, setting = self.contenders[name].split_solver, None
        if solver:
            if solver not in self.searches:  # two threads solve at most two splits at once
                self.searches[solver] = self.search_solver(solver, timeout / 2)
            if "failure" in self.searches[solver]:
                return self.searches[solver]
            setting = self.searches[solver]["setting"]
        seconds, _ = self.run_fit(name, setting, timeout)
        return summarize_trials({setting: (seconds, 0 if seconds < math.inf else seconds)}, timeout)

    def get_settings(self, peer_names, retune):
        """Return the stored result of each peer's search, after running any that is missing."""
        stored = json.loads(SETTINGS_PATH.read_text()).get(self.name, {})
        if retune:
            stored = {name: entry for name, entry in stored.items() if name not in peer_names}
        for name in peer_names:
            if name in stored:
                continue
            min_seconds = min(
                [math.inf, *(row.get("seconds", math.inf) for row in stored.values())]
            )
            timeout = min(max(TIMEOUT_FACTOR * min_seconds, MIN_TIMEOUT), MAX_SECONDS)
            try:
                stored[name] = self.tune_peer(name, timeout)
            except WorkerError as error:
                print(error, file=sys.stderr)
                stored[name] = {"failure": "error"}
            print(f"{self.name}, {name}: {stored[name]}", file=sys.stderr)
            update_settings(SETTINGS_PATH, self.name, stored)
        return {name: stored[name] for name in peer_names}
