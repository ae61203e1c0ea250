"""The library's classes and functions by name alone, so that stored names survive a move."""

import functools
import importlib
import pkgutil
from typing import Any

LIBRARY = "pola_eqx"


def is_of_library(module: object) -> bool:
    """Whether that is the name of the library, or of a module in it."""
    return str(module).partition(".")[0] == LIBRARY


@functools.cache
def library_definitions() -> dict[str, Any]:
    """Each class and function at the top of a module, unless another has the same name."""
    found: dict[str, list[Any]] = {}
    package = importlib.import_module(LIBRARY)
    for _, module, _ in pkgutil.walk_packages(package.__path__, f"{LIBRARY}."):
        if module.split(".")[1] not in ("__main__", "experiments"):
            for name, value in vars(importlib.import_module(module)).items():
                if getattr(value, "__module__", None) == module:
                    found.setdefault(name, []).append(value)
    return {name: values[0] for name, values in found.items() if len(values) == 1}
