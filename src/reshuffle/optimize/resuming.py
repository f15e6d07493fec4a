"""Run a fit with a checkpoint: decide what of the stored fit is still valid, and save progress."""

import json
import math
import time
from typing import Any, cast

from reshuffle.completion.dsgd import Dsgd
from reshuffle.completion.implicit.solver import ImplicitSolver
from reshuffle.completion.problem import Completion, Factorization
from reshuffle.engine import driver
from reshuffle.engine.checkpoints.files import Checkpoint, CheckpointDirectory, describe_release
from reshuffle.engine.checkpoints.header import Header, Limits, Outcome
from reshuffle.engine.result import Result
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.problem import Linear
from reshuffle.optimize.dispatch import SolverRunner
from reshuffle.optimize.fingerprint import (
    compute_digest,
    describe_method,
    describe_order,
    describe_problem,
    describe_step,
    list_shared_objects,
)
from reshuffle.runtime.arrays import Floats

# Saving may take this many seconds, plus this fraction of the elapsed time.
_SAVE_BUDGET_SECONDS, _SAVE_BUDGET_FRACTION = 1.0, 0.2
_DIGEST_SETTINGS = ("data", "gradient", "x0")


def _is_gap_within_tol(outcome: Outcome, limits: Limits) -> bool:
    """Test the relative tolerance only: the absolute one is unknown until a solver exists."""
    stopping = StoppingCriterion(math.ceil(limits.epochs), limits.tol, 0.0, limits.early_stopping)
    if outcome.gap is None or math.isnan(outcome.objective):
        return False
    return outcome.gap <= stopping.compute_allowed_gap(outcome.objective) < math.inf


def _reuse_outcome(stored: Header, limits: Limits) -> Outcome | None:
    """Return the outcome of the stored fit under `limits`, or None if they need more epochs."""
    if not (outcome := stored.outcome) or limits == stored.limits:
        return outcome
    if outcome.message == driver.UNBOUNDED:
        return outcome
    if outcome.message == driver.STALLED and limits.tol == stored.limits.tol:
        return outcome
    was_converged = outcome.converged and limits.tol >= stored.limits.tol
    converged = was_converged or _is_gap_within_tol(outcome, limits)
    if not (converged and limits.early_stopping) and stored.completed_epochs < limits.epochs:
        return None
    unmet_message = driver.EPOCH_LIMIT_REACHED if limits.early_stopping else driver.COMPLETED
    message = driver.CONVERGED if converged else unmet_message
    return outcome._replace(converged=converged, message=message)


class ResumableFit:
    def __init__(self, runner: SolverRunner) -> None:
        problem, options, x0 = runner.problem, runner.options, runner.x0
        self.runner, self.problem = runner, problem
        self.is_gradient_method = options.is_gradient_method
        # The keys of `settings` and `resources` are part of the checkpoint format.
        self.settings = describe_problem(problem, runner.sum_objective, x0) | {
            "x0": None if x0 is None else compute_digest([x0]),
            "method": describe_method(runner.sgd_options, runner.sum_objective),
            "order": describe_order(runner.order, problem.size),
            "seed": int(options.seed),
            "average": "ends" if options.average is True else options.average,
            "radius": options.radius and float(options.radius),
        }
        memory_budget = problem.storage.budget if isinstance(problem, Linear) else None
        self.resources = {"threads": runner.thread_pool.size, "memory": memory_budget}
        epochs = options.count_steps(problem.size) / problem.size
        self.limits = Limits(epochs, float(options.tol), options.early_stopping)
        self.shared_objects = [
            runner.thread_pool,
            runner.order,
            runner.sgd_options,
            runner.sum_objective or runner.sgd_options,
            *list_shared_objects(problem),
        ]
        """The objects that a snapshot references by their index here, instead of copying them."""
        self._saving_seconds = 0.0

    @property
    def _is_warm_startable(self) -> bool:
        """Whether the point alone is enough to resume from."""
        return not (self.is_gradient_method or isinstance(self.problem, Factorization))

    @property
    def _state_depends_on_tol(self) -> bool:
        return isinstance(self.problem, Linear) and not self.is_gradient_method

    def _describe_settings(self, epochs: float) -> dict[str, Any]:
        """Return the settings after a JSON round trip, with a schedule sampled within `epochs`."""
        options = self.runner.sgd_options
        # For "gd", the stored samples are of an epoch of as many steps as there are terms.
        epoch_steps = -(-self.problem.size // options.batch_size)
        step = describe_step(options.step, epoch_steps, round(epochs * epoch_steps))
        return json.loads(json.dumps(self.settings | {"step": step}))

    def _find_conflict(self, stored: Header, is_first_fit: bool) -> str | None:
        previous = stored.resources | stored.settings
        for name, value in (self.resources | self._describe_settings(stored.limits.epochs)).items():
            # A later fit starts from an earlier result, which other limits change.
            if previous.get(name) != value and (is_first_fit or name != "x0"):
                if name in _DIGEST_SETTINGS:
                    return f"the {name} has changed"
                return f"{name} was {previous.get(name)}, and is now {value}"
        completed, epochs = stored.completed_epochs, self.limits.epochs
        if completed > epochs or (completed == epochs and not stored.outcome):
            return f"it has already run {completed:g} epochs, and epochs is now {epochs:g}"
        return None

    def _is_state_valid(self, stored: Header) -> bool:
        if stored.release != describe_release():
            return False
        if self._state_depends_on_tol:
            return self.limits.tol == stored.limits.tol
        if self.is_gradient_method:
            # A partial epoch cannot be extended, and a fixed-length run schedules no measurements.
            adds_stopping = self.limits.early_stopping and not stored.limits.early_stopping
            return stored.completed_epochs == len(stored.history) and not adds_stopping
        return True

    def _is_obsolete(self, stored: Header) -> bool:
        """Return whether to restart: a completion with `alpha` fixes its rank at `epochs` / 2."""
        has_alpha = isinstance(self.problem, Completion) and self.problem.alpha is not None
        return has_alpha and self.limits.epochs != stored.limits.epochs

    def _restore_state(
        self, checkpoint: Checkpoint, stored: Header | None
    ) -> tuple[driver.RunState, float]:
        if stored and self._is_state_valid(stored):
            attributes, absolute_tolerance = checkpoint.read_state(self.shared_objects)
            state = driver.RunState(**attributes, history=stored.history)
            if isinstance(state.solver, Dsgd) and self.limits != stored.limits:
                # The factors stay, and the learning-rate schedule restarts under the new limits.
                solver, _ = self.runner.create_solver(None)
                state.solver.learning_rate = cast(Dsgd, solver).learning_rate
            if isinstance(state.solver, ImplicitSolver):
                state.solver.tol, state.solver.epochs = self.limits.tol, self.runner.max_epochs
            return state, absolute_tolerance
        if stored and self._is_warm_startable:
            x = self.problem.pad_point(checkpoint.read_point())
            solver, absolute_tolerance = self.runner.create_solver(x)
            return driver.RunState(solver, stored.history, len(stored.history)), absolute_tolerance
        solver, absolute_tolerance = self.runner.create_solver(self.runner.x0)
        return driver.RunState(solver), absolute_tolerance

    def _run_and_save(self, checkpoint: Checkpoint, stored: Header | None) -> Result:
        start_time, settings = time.monotonic(), self._describe_settings(self.limits.epochs)
        state, absolute_tolerance = self._restore_state(checkpoint, stored)

        def write_file(x: Floats, outcome: Outcome | None, has_state: bool) -> None:
            release = describe_release() if has_state else []
            header = Header(release, settings, self.resources, self.limits, state.history, outcome)
            attributes = {name: value for name, value in vars(state).items() if name != "history"}
            checkpoint.write_file(header, x, (attributes, absolute_tolerance), self.shared_objects)

        def save_progress(state: driver.RunState, is_final: bool) -> None:
            """Save if the time budget allows it. Whether it does changes no result."""
            now = time.monotonic()
            budget_seconds = _SAVE_BUDGET_SECONDS + _SAVE_BUDGET_FRACTION * (now - start_time)
            if is_final or self._saving_seconds <= budget_seconds:
                write_file(state.solver.compute_certificate().x, None, has_state=True)
                self._saving_seconds += time.monotonic() - now

        result = self.runner.run_solver(state, absolute_tolerance, save_progress)
        if result.message != driver.STOPPED:
            outcome = Outcome(result.objective, result.gap, result.converged, result.message)
            is_extensible = result.message == driver.EPOCH_LIMIT_REACHED
            write_file(result.x, outcome, is_extensible or not self._state_depends_on_tol)
        return result

    def run_to_end(self, directory: CheckpointDirectory) -> Result:
        with directory.open_next_checkpoint(self.settings) as checkpoint:
            stored = checkpoint.header
            if stored and (conflict := self._find_conflict(stored, directory.fit_count == 1)):
                raise ValueError(
                    f"The checkpoint in {directory.path} is of another run: {conflict}. "
                    "Set checkpoint to another directory, or delete this one to restart."
                )
            if stored and self._is_obsolete(stored):
                stored = None
            if stored and (outcome := _reuse_outcome(stored, self.limits)):
                return Result(
                    x=checkpoint.read_point(), history=stored.history, **outcome._asdict()
                )
            return self._run_and_save(checkpoint, stored)
