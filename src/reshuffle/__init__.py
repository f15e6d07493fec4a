"""Minimise finite sums by random reshuffling, with a certified bound on the error."""

# `__init__.pyi` lists the public names, for type checkers and for `__getattr__`. Each is imported
# on first use, because importing Numba and scikit-learn takes a second.

import functools
import importlib
import os

__version__ = "0.1.0"


@functools.cache
def _read_exports() -> dict[str, str]:
    """Map each public name to the module from which `__init__.pyi` imports it."""
    import ast

    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), "rb") as file:
        statements = ast.parse(file.read()).body
    return {
        alias.name: statement.module
        for statement in statements
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }


def _import_executors() -> None:
    """Import the executors that SciPy and scikit-learn use, even after the main thread's exit."""
    import threading

    if not threading.main_thread().is_alive():  # exit hooks have run, so registering one raises
        threading._register_atexit = lambda *arguments: None  # type: ignore[attr-defined]
    for module in ("thread", "process"):
        importlib.import_module(f"concurrent.futures.{module}")


def __getattr__(name: str) -> object:
    exports = _read_exports()
    if name == "__all__":
        return sorted(exports)
    if name not in exports:
        raise AttributeError(f"module 'reshuffle' has no attribute {name!r}")
    _import_executors()
    if exports[name] == __name__:  # a subpackage
        return importlib.import_module(f"{__name__}.{name}")
    globals()[name] = getattr(importlib.import_module(exports[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_read_exports(), "__version__"]
