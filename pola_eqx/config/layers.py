"""Reading an experiment as layers of dotted keys: its ancestors, its own file, then overrides."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from pola_eqx.config.errors import nearest
from pola_eqx.core.checking import describe
from pola_eqx.errors import RunError, SettingError, UnknownExperimentError

EXPERIMENT, RECORD = "experiment.toml", "run.json"  # in a run's folder
SWEEP, TUNING = "sweep.json", "tuning.json"
SEARCH = "search"
IMPORT_FOLDERS = "import_folders"  # where else a file's own classes are sought
UNUSED = "unused"  # the section of a written experiment for the values that have no effect
FROM_PYTHON = "from_python"  # marks the experiment of a run that was given modules or hooks
# The tables that go round the game, in this order. Each exists only where an experiment gives it.
WRAPPER_TABLES = ("messages", "gifts", "punishment")
OPTIONAL_TABLES = (*WRAPPER_TABLES, "society")
MAX_BYTES = 2**18
MAX_FILES = 16
MAX_NESTING = 24
_PART_OF_KEY = r"""\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:{_PART_OF_KEY}){{{4 * MAX_NESTING}}}")


class Typed(str):
    """A value as typed on the command line, which only its setting's type can interpret."""


@dataclasses.dataclass(frozen=True)
class Layer:
    """The settings from one file, or from the command line if `path` is `None`.

    Its `unused` keys are known to have no effect, and are not refused for that.
    """

    settings: dict[str, Any]
    path: Path | None = None
    unused: frozenset[str] = frozenset()

    def without(self, *keys: str) -> "Layer":
        settings = {k: v for k, v in self.settings.items() if k not in keys}
        return dataclasses.replace(self, settings=settings)


def shipped_experiments() -> dict[str, Path]:
    """The experiments that come with the library, by name."""
    package = Path(__file__).parents[1]
    # A wheel carries them inside the package, and a checkout beside it.
    folder = package / "experiments"
    if not folder.is_dir():
        folder = package.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(name: str, folder: Path = Path()) -> Path:
    """A shipped experiment, or else a file relative to `folder`."""
    shipped = shipped_experiments()
    if name in shipped:
        return shipped[name]
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(Path(name).parts) > 1:
        raise RunError(f"there is no experiment file {path}")
    hint = nearest(name, shipped, otherwise="`pola-eqx list` names them")
    raise UnknownExperimentError(f"there is no experiment {name!r}; {hint}")


def read_layers(path: Path) -> list[Layer]:
    """The file at `path` and those it extends, the most distant first."""
    layers: list[Layer] = []
    while True:
        path = path.resolve()
        chain = [layer.path for layer in layers if layer.path is not None]
        if path in chain:
            raise RunError(f"extends: a cycle, {' -> '.join(p.name for p in [*chain, path])}")
        if len(layers) == MAX_FILES:
            raise RunError(f"extends: a chain of more than {MAX_FILES} files")
        settings = read_settings(path)
        parent = settings.pop("extends", None)
        layers.append(file_layer(settings, path))
        if parent is None:
            return layers[::-1]
        if not isinstance(parent, str):
            raise RunError(f"extends: expected one name or path in {path.name}, got {parent!r}")
        try:
            path = locate(parent, path.parent)
        except RunError as error:
            raise RunError(f"extends: {error}") from None


def is_of_a_run(file: Path | None) -> bool:
    """Whether `file` is a run's own experiment, which says all that the run was trained with."""
    return file is not None and file.name == EXPERIMENT and file.with_name(RECORD).exists()


def file_layer(settings: dict[str, Any], path: Path | None) -> Layer:
    """The layer of a file or of one of its cases, with the keys under `unused` in their places."""
    settings = dict(settings)
    prefix = f"{UNUSED}."
    unused = {
        k.removeprefix(prefix): settings.pop(k) for k in list(settings) if k.startswith(prefix)
    }
    unused = {key: value for key, value in unused.items() if key not in settings}
    settings |= unused
    # A later release may find more to be without effect, which must not close a stored run.
    return Layer(settings, path, frozenset(settings if is_of_a_run(path) else unused))


def read_settings(path: Path) -> dict[str, Any]:
    """One TOML file, as dotted keys."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RunError(f"{path}: an experiment file may have at most {MAX_BYTES // 1024} KiB")
    try:
        text = content.decode("utf-8-sig")
        if _LONG_KEY.search(text):  # which would take the parser minutes
            raise RecursionError
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise RunError(f"{path}: the file is not UTF-8; save it with that encoding") from None
    except ValueError as error:
        raise RunError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        document = None
    if document is None or _too_deep(document, MAX_NESTING):
        raise RunError(f"{path}: values may nest at most {MAX_NESTING} deep")
    if not document:
        raise RunError(f"{path}: the file has no settings")
    return dotted(document, path.name)


def dotted(document: dict[str, Any], where: str) -> dict[str, Any]:
    """Tables as dotted keys. A table that is a setting's own value stays whole, as `cases` do."""
    settings = {}

    def add(key: str, value: Any) -> None:
        parts = key.split(".")
        within_group = parts[2:] if parts[0] == "group" else parts
        is_nested = within_group[:1] == ["weights"] or key == "pool.scripted"
        is_nested |= parts[0] in ("hook", "tracker", "strategy", "success") and len(parts) == 2
        is_nested |= ".".join(within_group) in ("trial.learner", "trial.policy", "trial.critic")
        if parts[0] == SEARCH and isinstance(value, dict):  # down to each range
            is_nested = not any(type(value.get(x)) in (int, float) for x in ("low", "high"))
        is_table = key != "cases" and (len(within_group) < 2 or is_nested)
        if isinstance(value, dict) and is_table and within_group != ["from_data"]:
            if not value and parts[0] == "group" and len(parts) == 2:
                value = {"count": 1}  # or the group would vanish
            if not value and key in OPTIONAL_TABLES:
                value = {"kind": "plain"}
            for name, item in value.items():
                add(f"{key}.{name}", item)
        elif key in settings:
            raise RunError(f"{key}: set twice in {where}")
        else:
            settings[key] = value

    for name, value in document.items():
        add(name, value)
    return settings


def parse_overrides(arguments: Sequence[str]) -> Layer:
    """`key=value` arguments as a layer."""
    settings = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not (equals and key.strip()):
            raise RunError(f"expected key=value, got {argument!r}")
        if key.count(".") > MAX_NESTING:
            raise RunError(f"{key[:40]}...: a key may have at most {MAX_NESTING} parts")
        if (key := _unquoted(key)) in settings:
            raise RunError(f"{key}: given twice")
        settings[key] = Typed(value.strip())
    return Layer(settings)


def layer_of(settings: Mapping[str, Any]) -> Layer:
    """Python's values as a layer. As in a file, keys may be dotted or tables nested."""
    plain = {_unquoted(key): plain_value(key, value) for key, value in settings.items()}
    return Layer(dotted(plain, "the settings"))


def plain_value(key: str, value: Any) -> Any:
    """`value` as a file would give it: a number, text, a truth value, a list or a table."""
    if isinstance(value, Mapping):
        return {str(name): plain_value(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain_value(key, item) for item in value]
    if eqx.is_array(value):
        array = np.asarray(value)
        # Through its shortest text, so that a single-precision 0.1 stays 0.1.
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, bool | int | float | str):
        raise SettingError(key, f"expected a number, text or a list, got {describe(value)}")
    return value


def _unquoted(key: str) -> str:
    """Drop the quotes of a key that is written as in TOML, such as `success."rich.self_play"`."""
    return str(key).strip().replace('"', "")


def _too_deep(value: Any, allowed: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return allowed == 0 or any(_too_deep(item, allowed - 1) for item in items)
