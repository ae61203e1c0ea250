"""Checksums of the user's source files behind an experiment, by which a change is noticed."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.kinds import is_own_kind


def own_code(experiment: Experiment) -> dict[str, dict[str, str]]:
    """The `file` and `sha256` of each module that a `kind` names, and of those that it imports.

    Imports are followed within a module's own package, and into any that is not installed.
    """
    kinds = [value for key, value in experiment.settings.items() if key.endswith(".kind")]
    waiting = [kind.partition(":")[0] for kind in kinds if is_own_kind(kind)]
    own_packages = {_package(name) for name in waiting}
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    found = {}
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
