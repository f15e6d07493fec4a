"""Split a default fit into its phases, in units of one `X @ w`."""

import argparse
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from cases import CASES, GROUPS
from contenders import fit_reshuffle
from timing import sample_times

from reshuffle.engine import driver
from reshuffle.linear import solver_creation
from reshuffle.linear.hessians import block_diagonal
from reshuffle.linear.solvers import newton, sdca, subsampled_newton
from reshuffle.orders import Order

# The functions of each phase, each with its module or class.
PHASES = {
    "Checks": [],  # all time outside the other phases
    "Set-up": [
        (solver_creation, solver_creation.create_linear_solver),
        (block_diagonal.BlockDiagonalHessian, block_diagonal.BlockDiagonalHessian.__init__),
        (newton.Newton, newton.Newton._refresh_hessian),
    ],
    "Shuffling": [(Order, Order.generate_indices)],
    "Steps": [(driver, driver.run_solver)],
    "Gap": [
        (solver_class, solver_class.compute_certificate)
        for solver_class in (sdca.Sdca, newton.Newton, subsampled_newton.SubsampledNewton)
    ],
}


class PhaseTimer:
    """Attributes elapsed time to the innermost active phase."""

    def __init__(self):
        self.phase_stack = ["Checks"]
        modules = [module for name, module in sys.modules.items() if name.startswith("reshuffle.")]
        for phase, functions in PHASES.items():
            for owner, function in functions:
                name, wrapper = function.__name__, self.wrap_function(phase, function)
                importers = [module for module in modules if vars(module).get(name) is function]
                for namespace in (owner, *importers):
                    setattr(namespace, name, wrapper)

    def record_elapsed_time(self):
        self.timestamp, previous_timestamp = time.perf_counter(), self.timestamp
        self.phase_seconds[self.phase_stack[-1]] += self.timestamp - previous_timestamp

    def wrap_function(self, phase, function):
        def call_in_phase(*arguments, **options):
            self.record_elapsed_time()
            self.phase_stack.append(phase)
            try:
                return function(*arguments, **options)
            finally:
                self.record_elapsed_time()
                self.phase_stack.pop()

        return call_in_phase

    def time_fit(self, case, X, y):
        self.phase_seconds, self.timestamp = Counter(), time.perf_counter()
        fit_reshuffle(case, X, y, None)
        self.record_elapsed_time()
        return self.phase_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["binary"])
    parser.add_argument("--a9a", type=Path, help="the a9a training file, plain or .xz")
    options, timer = parser.parse_args(), PhaseTimer()
    print(f"| Case | `X @ w`, ms | Fit | {' | '.join(PHASES)} |\n|---|{'--:|' * (len(PHASES) + 2)}")
    for name in (name for argument in options.cases for name in GROUPS.get(argument, [argument])):
        workloads.prepare_workload(CASES[name].workload, options.a9a)
        X, y = workloads.load_workload(CASES[name].workload)
        phase_seconds = min(
            (timer.time_fit(CASES[name], X, y) for _ in range(8)), key=Counter.total
        )
        unit = min(sample_times([partial(X.__matmul__, np.ones(X.shape[1]))], 10)[0])
        cells = (
            f"{seconds / unit:.1f}"
            for seconds in (phase_seconds.total(), *map(phase_seconds.__getitem__, PHASES))
        )
        print(f"| {name} | {1e3 * unit:.3g} | {' | '.join(cells)} |", flush=True)
        time.sleep(0.3)  # BLAS threads busy-wait after the product


if __name__ == "__main__":
    main()
