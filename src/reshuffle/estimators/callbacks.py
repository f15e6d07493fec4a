"""Report a fit to scikit-learn's callbacks: a root task with one subtask for each epoch."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils.metadata_routing import _manual_routing, process_routing

from reshuffle.engine.driver import Callback
from reshuffle.engine.result import Result

type GetAttributes = Callable[[Result], dict[str, Any]]
"""Return the fitted attributes of an estimator whose fit ended with the given result."""


class CallbackTask(NamedTuple):
    """A node of scikit-learn's task tree, with the arguments of its hooks."""

    context: Any
    estimator: Any
    X: Any
    y: Any
    metadata: Any

    def call_begin_hooks(self) -> CallbackTask:
        self.context.call_on_fit_task_begin(
            estimator=self.estimator, X=self.X, y=self.y, metadata=self.metadata.on_fit_task_begin
        )
        return self

    def call_end_hooks(self, attributes: Any = None) -> bool:
        """Return whether a callback requests a stop. `attributes` builds `fitted_estimator`."""
        return self.context.call_on_fit_task_end(
            estimator=self.estimator,
            X=self.X,
            y=self.y,
            metadata=self.metadata.on_fit_task_end,
            reconstruction_attributes=attributes,
        )

    def begin_subtask(self, name: str, max_subtasks: int | None = 0) -> CallbackTask:
        context = self.context.subcontext(task_name=name, max_subtasks=max_subtasks)
        return self._replace(context=context).call_begin_hooks()


@contextmanager
def report_fit(
    estimator: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
) -> Iterator[CallbackTask]:
    """Set up the callbacks, route `params` to them and yield the root task."""
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", sample_weight=sample_weight, **params)
    elif params:
        raise TypeError(
            f"{type(estimator).__name__}.fit got an unexpected keyword argument {min(params)!r}. "
            "Metadata for callbacks requires sklearn.set_config(enable_metadata_routing=True)."
        )
    else:
        routed = _manual_routing({"callback": estimator._get_manual_callback_params(sample_weight)})
    with callback_management_context(estimator):
        # The number of epochs is unknown: a fit ends when its duality gap meets `tol`.
        context = estimator._init_callback_context(max_subtasks=None)
        task = CallbackTask(context, estimator, X, y, routed.callback).call_begin_hooks()
        yield task
        task.call_end_hooks({})


@contextmanager
def _report_epochs(
    parent: CallbackTask, get_attributes: GetAttributes | None
) -> Iterator[Callback]:
    running_task: CallbackTask | None = parent.begin_subtask("epoch")

    def end_epoch(result: Result) -> bool:
        nonlocal running_task
        task, running_task = running_task or parent.begin_subtask("epoch"), None
        snapshot = dataclasses.replace(result, history=list(result.history))
        attributes = partial(get_attributes, snapshot) if get_attributes else None
        should_stop = task.call_end_hooks(attributes)
        if not (should_stop or result.converged or result.epochs == parent.estimator.max_iter):
            running_task = parent.begin_subtask("epoch")
        return should_stop

    try:
        yield end_epoch
    finally:
        if running_task:  # the solver ended without running this epoch
            running_task.call_end_hooks()


def report_epochs(
    parent: CallbackTask | None, get_attributes: GetAttributes | None
) -> AbstractContextManager[Callback | None]:
    """Return a context with a solver callback that reports each epoch to `parent`, if any."""
    return _report_epochs(parent, get_attributes) if parent else nullcontext()
