"""Importing a user's module: the one beside the experiment, as it now is, and never a run's own."""

import contextlib
import functools
import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from pola_eqx.config.layers import RECORD, SWEEP, TUNING
from pola_eqx.core.definitions import own_file
from pola_eqx.games.jaxmarl.own import OwnEnvironment, as_source

# Python has one module of each name, and two studies may each have a `my_game`. So this keeps
# track of what it has added: the entries of `sys.path`, and each module's file and time of change.
_added_to_path: list[str] = []
_imported: dict[str, tuple[Path, int] | None] = {}


def import_own(name: str, folders: Sequence[str]) -> ModuleType:
    """The module from the first of `folders` that has it, or else from where Python looks."""
    searched = [folder for folder in folders if _may_hold_code(Path(folder))]
    sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path]
    _added_to_path[:] = [folder for folder in searched if folder not in sys.path]
    sys.path.extend(_added_to_path)  # where they stay, for what the module imports later
    importlib.invalidate_caches()

    home = next((folder for folder in searched if _source(name, folder)), None)
    _refuse_code_of_a_run(name, [*sys.path, *searched])
    _forget_what_is_stale(name, home)
    known, first = dict(sys.modules), [] if home is None else [home]
    sys.path[:0] = first
    try:
        return importlib.import_module(name)
    except ImportError:
        if skipped := [each for each in folders if each not in searched and _source(name, each)]:
            raise _untrusted(Path(skipped[0])) from None
        raise
    finally:
        for folder in first:
            sys.path.remove(folder)
        _imported.update({new: _stamp(file) for new, file in _own_files_besides(known).items()})


@functools.cache
def shared_environment(name: str, module: ModuleType) -> str | OwnEnvironment:
    """Return one source until `module` is imported again, so that a sweep compiles once."""
    return as_source(name)


@contextlib.contextmanager
def imported_afresh() -> Iterator[None]:
    """Count what earlier calls imported as stale, as the data that it read may have changed."""
    _imported.update(dict.fromkeys(_imported))
    shared_environment.cache_clear()  # a notebook's module is never imported again
    known = dict(sys.modules)
    try:
        yield
    finally:  # a method may import a helper from beside its module as it is traced
        folders = {file.parent for name in _imported if (file := own_file(name))}
        for new, file in _own_files_besides(known).items():
            if not folders.isdisjoint(file.parents):
                _imported.setdefault(new, _stamp(file))


def _own_files_besides(known: dict[str, ModuleType]) -> dict[str, Path]:
    new = [name for name, module in list(sys.modules.items()) if known.get(name) is not module]
    return {name: file for name in new if (file := own_file(name))}


def _stamp(file: Path) -> tuple[Path, int]:
    return file, file.stat().st_mtime_ns if file.exists() else 0


def _source(name: str, folder: str) -> Path | None:
    stem = Path(folder, *name.split("."))
    files = stem / "__init__.py", stem.with_suffix(".py")
    return next((file.resolve() for file in files if file.is_file()), None)


def _forget_what_is_stale(name: str, home: str | None) -> None:
    """Unload the user's modules, if one has been edited or stands in for another of its name."""
    own = _own_files_besides({})
    stale = {
        each
        for each, file in own.items()
        if (home is not None and _source(each, home) not in (None, file.resolve()))
        or (each in _imported and _imported[each] != _stamp(file))
    }
    if name in _imported and home is None and not any(_source(name, each) for each in sys.path):
        stale.add(name)
    if stale:  # the rest may have imported from those
        packages = {each.partition(".")[0] for each in stale}
        for each in own:
            if each in _imported or each.partition(".")[0] in packages:
                del sys.modules[each]
        _imported.clear()


def _may_hold_code(folder: Path) -> bool:
    """A record holds real paths. Any other, such as `.`, would lead to a received folder."""
    return folder == folder.resolve() and not _is_in_a_run(folder)


def _is_in_a_run(folder: Path) -> bool:
    levels, records = (folder, *folder.parents), (RECORD, SWEEP, TUNING)
    return any(_is_a_record(level / name) for level in levels for name in records)


def _is_a_record(file: Path) -> bool:
    """Other tools also write files of those names."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return "format_version" in json.loads(file.read_bytes())
    return False


def _refuse_code_of_a_run(name: str, roots: Sequence[str]) -> None:
    """From the folder above it, a run is a package, as in `received.their_game`."""
    for root in map(Path, roots):
        package = root.joinpath(*name.split(".")).resolve()
        has_code = package.parent != root.resolve() or any(package.glob("__init__.*"))
        if has_code and _is_in_a_run(package) and not _is_in_a_run(root.resolve()):
            raise _untrusted(package.parent)


def _untrusted(folder: Path) -> ImportError:
    return ImportError(
        f"it came with a run, in {folder}. If you trust that code, put its folder on PYTHONPATH"
    )
