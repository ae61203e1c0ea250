"""Merging layers of settings into one checked value for every key."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from pola_eqx.runs.errors import nearest
from pola_eqx.runs.kinds import KINDS, default_kind, find_kind
from pola_eqx.runs.layers import Layer
from pola_eqx.runs.options import OPTIONS
from pola_eqx.runs.values import interpret
from pola_eqx.settings import Argument, Setting, SettingError, arguments_of

# Constructor arguments that come from the rest of the experiment, not from their own table.
_NETWORK = ("observation_space", "outputs", "key")
_SUPPLIED = {"game": ("agents",), "policy": _NETWORK, "critic": _NETWORK, "learner": ("estimator",)}
_SUCCESS = Argument(float, None, Setting("A seed succeeds if it ends with at least this score."))


@dataclasses.dataclass(frozen=True)
class Resolved:
    """Every key with its value and its argument, and each table's class."""

    settings: dict[str, Any]
    arguments: dict[str, Argument]
    classes: dict[str, type | None]

    def table(self, name: str) -> dict[str, Any]:
        """One table's values without its kind. The top level is named ''."""
        split = {key: key.rpartition(".") for key in self.settings}
        return {
            field: self.settings[key]
            for key, (table, _, field) in split.items()
            if table == name and field != "kind"
        }


def resolve(layers: Sequence[Layer], folders: Sequence[str]) -> Resolved:
    """Later layers win. `folders` are searched for a user's own classes."""
    given: dict[str, Any] = {}
    arguments, classes = _arguments(given, folders)
    for layer in layers:
        earlier = arguments
        arguments, classes = _arguments(given | layer.settings, folders)
        # A new kind leaves behind the inherited settings that only the old kind had.
        given = {k: v for k, v in given.items() if k in arguments or k not in earlier}
        if _changes_game(layer, given, arguments):
            given = {k: v for k, v in given.items() if not k.startswith("success.")}
        given |= layer.settings

    for key in given:
        if key not in arguments:
            raise SettingError(key, _why_unknown(key, given, arguments))
    settings = {}
    for key, argument in arguments.items():
        if key in given:
            settings[key] = interpret(key, given[key], argument)
        elif argument.default is inspect.Parameter.empty:
            raise SettingError(key, "has no default, so the experiment must set it")
        elif isinstance(argument.default, bool | int | float | str):
            settings[key] = argument.default
    return Resolved(settings, arguments, classes)


def _arguments(
    given: dict[str, Any], folders: Sequence[str]
) -> tuple[dict[str, Argument], dict[str, type | None]]:
    """The keys that exist under the kinds in `given`, and the classes of those kinds."""
    arguments = dict(arguments_of(OPTIONS[""]))
    classes: dict[str, type | None] = {}
    for table, (_, built_in) in KINDS.items():
        learner = classes.get("learner")
        if table == "estimator" and learner and "estimator" not in arguments_of(learner):
            continue
        key, meaning = f"{table}.kind", f"{', '.join(built_in)} or package.module:Class."
        arguments[key] = Argument(str, default_kind(table), Setting(meaning))
        kind = interpret(key, given.get(key, default_kind(table)), arguments[key])
        classes[table] = find_kind(table, kind, folders)
        arguments |= _table_arguments(table, classes[table])
    for table, cls in OPTIONS.items():
        arguments |= _table_arguments(table, cls) if table else {}
    return arguments | {key: _SUCCESS for key in given if key.startswith("success.")}, classes


def _table_arguments(table: str, cls: type | None) -> dict[str, Argument]:
    return {
        f"{table}.{name}": argument
        for name, argument in ({} if cls is None else arguments_of(cls)).items()
        if name not in _SUPPLIED.get(table, ())
    }


def _changes_game(layer: Layer, given: dict[str, Any], arguments: dict[str, Argument]) -> bool:
    """Whether `layer` makes it another game, for which an inherited bar of success is void."""
    return any(
        interpret(key, value, argument)
        != (interpret(key, given[key], argument) if key in given else argument.default)
        for key, value in layer.settings.items()
        if key.partition(".")[0] in ("agents", "game") and (argument := arguments.get(key))
    )


def _why_unknown(key: str, given: dict[str, Any], arguments: dict[str, Argument]) -> str:
    table, _, name = key.partition(".")
    if key == "extends":
        return "can only be set in a file"
    if table in KINDS and not name:
        return f"is a table; did you mean {table}.kind?"
    if table in KINDS and f"{table}.kind" not in arguments:
        return "would be ignored: this learner takes no estimator"
    if table in KINDS and any(key in _table_arguments(table, c) for c in KINDS[table][1].values()):
        kind = given.get(f"{table}.kind", default_kind(table))
        return f"would be ignored: the {table} '{kind}' has no such setting"
    return f"unknown key; {nearest(key, [*arguments, 'extends'])}"
