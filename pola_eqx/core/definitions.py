"""Whose code is whose, and the library's own by name alone, so that stored names survive a move."""

import functools
import importlib
import os
import pkgutil
import site
import sys
from pathlib import Path
from typing import Any

LIBRARY = "pola_eqx"
_PREFIXES = sys.prefix, sys.base_prefix, site.getusersitepackages()
_INSTALLED = tuple(os.path.join(prefix, "") for prefix in _PREFIXES)  # noqa: PTH118


def is_of_library(module: object) -> bool:
    """Whether that is the name of the library, or of a module in it."""
    return str(module).partition(".")[0] == LIBRARY


def own_file(name: str) -> Path | None:
    """The file of a loaded module, if that is the user's: neither installed nor the library's."""
    file = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
    if not isinstance(file, str) or file.startswith(_INSTALLED) or name == "__main__":
        return None
    return Path(file) if not is_of_library(name) and Path(file).is_absolute() else None


def is_own_module(name: str) -> bool:
    """Return True if a loaded module is the user's: a file of theirs, a script or a notebook."""
    return name == "__main__" or own_file(name) is not None


def is_flax(value: Any, name: str) -> bool:
    """Test `isinstance` for a name such as "nnx.Module", without importing Flax."""
    package, _, cls = name.partition(".")
    return isinstance(value, getattr(sys.modules.get(f"flax.{package}"), cls, ()))


def is_flax_class(value: Any) -> bool:
    """Return True for a subclass of either of Flax's `Module` classes."""
    homes = "flax.linen.module", "flax.nnx.module"
    bases = value.__mro__ if isinstance(value, type) else ()
    return any(base.__name__ == "Module" and base.__module__ in homes for base in bases)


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
