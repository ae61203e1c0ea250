"""Checksums of the user's source files behind an experiment, by which a change is noticed."""

import ast
import dis
import hashlib
import importlib.util
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.kinds import own_kinds
from pola_eqx.runs.serialization import names_in, serialize

MAIN = "__main__"


def own_code(experiment: Experiment) -> dict[str, dict[str, str]]:
    """The `file` and `sha256` of each module behind the run, and of those that it imports.

    Imports are followed within the package of a `kind`, and into any that is not installed. Of a
    script or a notebook, only the run's classes count, and what they use from there.
    """
    kinds = own_kinds(
        {k: v for k, v in experiment.settings.items() if not k.startswith("tracker.")}
    )
    names = dict.fromkeys([*kinds, *names_in(serialize(experiment.given))])
    found = {name: _in_main(name) for name in names if name.startswith(f"{MAIN}:")}
    waiting = [name.partition(":")[0] for name in names if name not in found]
    own_packages = {_package(kind.partition(":")[0]) for kind in kinds}
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    while waiting:
        name = waiting.pop()
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        if name in found or _package(name) == "pola_eqx" or not file.endswith(".py"):
            continue
        is_installed = any(Path(file).is_relative_to(folder) for folder in installed)
        if (is_installed and _package(name) not in own_packages) or not Path(file).is_file():
            continue
        # Decoded, so that other line endings are no change.
        source = importlib.util.decode_source(Path(file).read_bytes())
        found[name] = {"file": file, "sha256": hashlib.sha256(source.encode()).hexdigest()}
        waiting += _imports(source, sys.modules[name].__package__)
    return dict(sorted(found.items()))


def _in_main(name: str) -> dict[str, str]:
    """A notebook has no file, and a script's changes with the call that extends its run."""
    main, path = sys.modules[MAIN], name.partition(":")[2]
    outermost = getattr(main, path.partition(".")[0], None)
    digest = hashlib.sha256(repr(list(_definition(outermost, set()))).encode())
    where = getattr(main, "__file__", "the notebook")
    return {"file": f"{path} in {where}", "sha256": digest.hexdigest()}


def _definition(value: Any, seen: set[int]) -> Iterator[Any]:
    """The instructions of a class or a function of the main module, and of what they read there."""
    if isinstance(value, bool | int | float | str):
        yield value
    elif isinstance(value, property):
        yield from _definition(value.fget, seen)
    elif isinstance(value, types.CodeType):
        for step in dis.get_instructions(value):
            if isinstance(step.argval, types.CodeType):
                yield from _definition(step.argval, seen)
            else:
                is_set = isinstance(step.argval, frozenset)
                yield step.opname, sorted(map(repr, step.argval)) if is_set else step.argval
            if step.opname == "LOAD_GLOBAL":
                yield from _definition(vars(sys.modules[MAIN]).get(str(step.argval)), seen)
    elif getattr(value, "__module__", None) == MAIN and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, type):
            own = [item for name, item in vars(value).items() if not name.startswith("__")]
            for item in (*own, vars(value).get("__call__"), *value.__bases__):
                yield from _definition(item, seen)
        else:
            yield from _definition(getattr(inspect.unwrap(value), "__code__", None), seen)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _imports(source: str, package: str | None) -> Iterator[str]:
    """The name of every module that `source` may import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
