"""Generate the constructors that scikit-learn requires from annotated class attributes."""

import dataclasses
import inspect
from typing import Any, dataclass_transform

from reshuffle.estimators.docstrings import expand_docstring


@dataclass_transform(eq_default=False)
def define_parameters[Class: type](cls: Class) -> Class:
    """Give `cls` an `__init__` that stores each parameter, and expand its docstring.

    The parameters are its public annotated attributes that have a default, and then those of its
    bases. As in a dataclass, they are keyword-only after `_: KW_ONLY`; inherited ones always are.
    A subclass removes a parameter by assigning it without an annotation.

    `cls` does not become a dataclass, which Dask would hash and rebuild without its fitted state.
    """
    fields: list[tuple[str, Any, Any]] = []
    seen_names: set[str] = set()
    is_keyword_only = False
    for base in cls.__mro__:
        if base.__module__.startswith("reshuffle."):
            for name, annotation in inspect.get_annotations(base).items():
                is_keyword_only |= annotation is dataclasses.KW_ONLY
                if name in vars(base) and name not in seen_names and not name.startswith("_"):
                    field = dataclasses.field(default=vars(base)[name], kw_only=is_keyword_only)
                    fields.append((name, annotation, field))
        seen_names.update(vars(base))
        is_keyword_only = True
    template = dataclasses.make_dataclass(cls.__name__, fields, repr=False, eq=False)
    type.__setattr__(cls, "__init__", vars(template)["__init__"])
    return expand_docstring(cls)
