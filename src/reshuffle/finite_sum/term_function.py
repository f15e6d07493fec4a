"""Adapt a `FiniteSum`'s gradient or value function to kernels, which pass `(x, i, out)`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from reshuffle.runtime.arrays import Floats, make_readonly
from reshuffle.runtime.tensors import move_to_host
from reshuffle.runtime.user_function import KernelCall, UserFunction

_GRADIENT_LENGTH_MESSAGE = "gradient must return one entry for each entry of its argument x."


class TermFunction(UserFunction):
    """`function(x, i, *args)`, or `function(x, i, *args, out)` if its last parameter is `out`."""

    def __init__(
        self, function: Any, args: tuple[Any, ...], jit: bool | None, scalar: bool = False
    ) -> None:
        super().__init__(function, args, jit)
        try:
            last_parameter = list(inspect.signature(self.source).parameters)[-1:]
        except ValueError:  # some built-in callables have no signature
            last_parameter = []
        self.scalar, self.is_in_place = scalar, last_parameter == ["out"] and not scalar

    def run_interpreted(self, *values: Any) -> None:
        x, i, out = values
        self._call_source(make_readonly(x), i, out)

    def _call_source(self, x: Floats, i: Any, out: Floats) -> None:
        if self.is_in_place:
            self.source(x, i, *self.args, out)
            return
        result = move_to_host(self.source(x, i, *self.args))
        if result is None or np.shape(result) != (() if self.scalar else out.shape):
            actual = "None" if result is None else f"shape {np.shape(result)}"
            requirement = "value must return a scalar." if self.scalar else _GRADIENT_LENGTH_MESSAGE
            terms = f"the mean of {len(i)} terms" if np.ndim(i) else f"i={i}"
            raise ValueError(
                f"{requirement} For {terms} and len(x)={len(x)}, it returned {actual}."
            )
        out[:] = result

    def __call__(self, *values: Any) -> None:
        x, i, out = values
        result = np.zeros(len(out) // 8)
        self.run_interpreted(np.frombuffer(bytes(x)), i, result)
        out[:] = result.tobytes()

    def create_adapter(self, compile_source: Callable[[Any], Any]) -> Callable[..., None]:
        function = compile_source(self.source)

        def fill_in_place(values: Any, args: Any) -> None:
            x, i, out = values
            function(x, i, *args, out)

        def fill_from_scalar(values: Any, args: Any) -> None:
            x, i, out = values
            out[0] = function(x, i, *args)

        def fill_from_array(values: Any, args: Any) -> None:
            x, i, out = values
            result = function(x, i, *args)
            if len(result) != len(out):
                raise ValueError(_GRADIENT_LENGTH_MESSAGE)
            for j in range(len(out)):
                out[j] = result[j]

        fill_from_result = fill_from_scalar if self.scalar else fill_from_array
        return fill_in_place if self.is_in_place else fill_from_result

    def prepare_term_call(self, x: Floats) -> KernelCall:
        """Return the call for kernels, validated on term 0 at `x`."""
        # x is read-only: a function that wrote to it would modify the iterate.
        output_count = 1 if self.scalar else len(x)
        return self.prepare_call(lambda: (make_readonly(x), 0, np.zeros(output_count)))


class VectorizedFunction(TermFunction):
    """It takes an array of indices for `i`, and returns the mean over them."""

    def run_interpreted(self, *values: Any) -> None:
        x, indices, out = values
        if isinstance(indices, memoryview):
            indices = np.frombuffer(indices, np.uint32)
        # PyTorch takes neither read-only arrays nor unsigned indices.
        self._call_source(x.copy(), np.array(indices, np.int64, ndmin=1), out)
