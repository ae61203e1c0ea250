"""Merging layers of settings into one checked value for every key."""

import copy
import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from pola_eqx.config.errors import keys_under, nearest
from pola_eqx.config.groups import group_names, named_tables, prefix_of, under
from pola_eqx.config.kinds import (
    AGENT_TABLES,
    KINDS,
    NAMED_KINDS,
    RULE_TABLES,
    default_kind,
    find_kind,
)
from pola_eqx.config.layers import (
    FROM_PYTHON,
    IMPORT_FOLDERS,
    OPTIONAL_TABLES,
    WRAPPER_TABLES,
    Layer,
    Typed,
)
from pola_eqx.config.options import OPTIONS, GroupOptions
from pola_eqx.config.values import interpret, parse_untyped
from pola_eqx.core.settings import Argument, Setting, arguments_of
from pola_eqx.errors import SettingError
from pola_eqx.matchmaking.pool import SCRIPTED_WEIGHT

# Constructor arguments that come from the rest of the experiment, not from their own table.
_NETWORK = ("observation_space", "outputs", "key")
_SUPPLIED = {
    "game": ("agents",),
    **dict.fromkeys(WRAPPER_TABLES, ("game", "agents", "rounds")),
    "society": ("game", "agents", "rounds", "graph", "identities"),
    "policy": _NETWORK,
    "critic": _NETWORK,
    "model": _NETWORK,
    "learner": ("estimator", "trial"),
    "trial": ("learner", "policy", "critic", "estimator"),
    "trial.learner": ("estimator",),
    "trial.policy": _NETWORK,
    "trial.critic": _NETWORK,
    "opponents": ("learner", "policy", "critic"),
    "pool": ("learner", "graph", "scripted", "strategies"),
    "strategy": _NETWORK,
}
# A table that exists only if the class of another takes one of some arguments, and why it does not.
_CONDITIONAL = {
    "estimator": ("learner", {"estimator", "trial"}, "this learner takes no estimator"),
    "opponents": ("learner", {"estimator", "trial"}, "this learner takes no estimator"),
    "model": ("opponents", {"policy"}, "opponents.kind is not 'modelling'"),
    "trial": ("learner", {"trial"}, "this learner plays no trials"),
}
_INHERITED = KINDS.keys() & AGENT_TABLES  # by a group, from the top level
# What is not inherited by an experiment on another game.
_OF_ONE_GAME = ("success.", "report.probes")
# A setting that is a table, and whose entries may also be set one by one.
_GAME_OPTIONS = "game.options"
CENTRAL = Argument(bool, False, Setting("Let the critic read all the seats' observations."))
# Tables whose keys are the user's to choose.
_OPEN = {
    "success": Argument(
        float, None, Setting("A seed succeeds if it ends with this score or a better one.")
    ),
    "weights": Argument(list, None, Setting("First weights, for all agents or for each.")),
    "data": Argument(list, None, Setting("Your own numbers: one for all agents, or one for each.")),
    "pool.scripted": Argument(float, None, SCRIPTED_WEIGHT),
}


@dataclasses.dataclass(frozen=True)
class Resolved:
    """Every key with its value and its argument, and each table's class.

    `dropped` has the inherited keys that were for another game, which a later layer replaced.
    """

    settings: dict[str, Any]
    arguments: dict[str, Argument]
    classes: dict[str, type | None]
    dropped: tuple[str, ...] = ()

    def table(self, name: str) -> dict[str, Any]:
        """One table's values without its kind. The top level is named ''."""
        split = {key: key.rpartition(".") for key in self.settings}
        return {
            field: self.settings[key]
            for key, (table, _, field) in split.items()
            if table == name and field != "kind"
        }

    def describe_dropped(self) -> str:
        """Name the `dropped` keys in a sentence, which is empty if there are none."""
        keys = ", ".join(self.dropped)
        return keys and f"The game has changed, so these inherited settings are dropped: {keys}"

    def part(self, prefix: str) -> "Resolved":
        """What lies under `prefix`, without it."""
        return Resolved(
            under(prefix, self.settings), under(prefix, self.arguments), under(prefix, self.classes)
        )


def resolve(layers: Sequence[Layer], folders: Sequence[str]) -> Resolved:
    """Later layers win, and a group's keys win over the top level's.

    `folders` are searched for a user's own classes.
    """
    keys = [key for layer in layers for key in layer.settings]
    prefixes = tuple(prefix_of(name) for name in group_names(keys))
    shared = [
        {key: value for key, value in layer.settings.items() if not key.startswith(prefixes)}
        for layer in layers
    ]
    inheritable = {key for key in keys if prefixes and key.partition(".")[0] in _INHERITED}
    whole, given, dormant = _merge(shared, folders, in_group=False, may_be_unknown=inheritable)
    inherited = {key: value for key, value in (dormant | given).items() if key in inheritable}
    arguments, unused = dict(whole.arguments), dict(given)
    for prefix in prefixes:
        own = [under(prefix, layer.settings) for layer in layers]
        from_top = inherited.keys() - {key for layer in own for key in layer}
        with keys_under(prefix):
            group, kept, _ = _merge([inherited, *own], folders, True, may_be_unknown=from_top)
        for key in from_top & kept.keys() & group.arguments.keys():
            unused.pop(key, None)
        whole.settings.update({prefix + key: v for key, v in group.settings.items()})
        whole.arguments.update({prefix + key: v for key, v in group.arguments.items()})
        whole.classes.update({prefix + key: v for key, v in group.classes.items()})
    for key in (key for key in unused if key not in arguments):
        raise SettingError(key, _why_unknown(key, given, arguments))
    return whole


def resolve_options(given: dict[str, Any]) -> Resolved:
    """The settings that describe no module. Any other key in `given` is left out."""
    arguments = dict(arguments_of(OPTIONS[""]))
    for table in ("evaluation", "report", "output", "devices"):
        arguments |= _table_arguments(table, OPTIONS[table])
    arguments |= _open_arguments("success", given)
    return Resolved(_values(arguments, given), arguments, {})


def _merge(
    layers: list[dict[str, Any]], folders: Sequence[str], in_group: bool, may_be_unknown: set[str]
) -> tuple[Resolved, dict[str, Any], dict[str, Any]]:
    """Resolve the top level or one group.

    Also return the settings that were given, and those of tables that a later layer has removed.
    """
    given: dict[str, Any] = {}
    removed: dict[str, Any] = {}
    arguments, classes = _arguments(given, folders, in_group)
    for layer in layers:
        earlier, old_kind, old_wrappers = arguments, given.get("game.kind"), _wrappers(classes)
        arguments, classes = _arguments(given | layer, folders, in_group)
        layer = _with_whole_options(layer, given, arguments)
        removed = {k: v for k, v in (removed | given).items() if _is_of_absent_table(k, classes)}
        # A new kind leaves behind the inherited settings that only the old kind had.
        given = {k: v for k, v in given.items() if k in arguments or k not in earlier}
        is_rewrapped = _wrappers(classes) != old_wrappers
        if is_rewrapped or _changes_game(layer, given, arguments):
            given = {k: v for k, v in given.items() if not k.startswith(_OF_ONE_GAME)}
        if layer.get("game.kind", old_kind) != old_kind or is_rewrapped:
            given.pop("report.scores", None)  # another kind of game has other scores
        given |= layer

    for key in given:
        if key not in arguments and key not in may_be_unknown:
            raise SettingError(key, _why_unknown(key, given, arguments))
    judging = [key for layer in layers for key in layer if key.startswith(_OF_ONE_GAME)]
    dropped = tuple(dict.fromkeys(key for key in judging if key not in given))
    return Resolved(_values(arguments, given), arguments, classes, dropped), given, removed


def _is_of_absent_table(key: str, classes: dict[str, type | None]) -> bool:
    return not _exists(key.partition(".")[0], classes)


def _wrappers(classes: dict[str, type | None]) -> set[str]:
    return {table for table in OPTIONAL_TABLES if classes.get(table) is not None}


def _with_whole_options(
    layer: dict[str, Any], given: dict[str, Any], arguments: dict[str, Argument]
) -> dict[str, Any]:
    """`layer`, with each `game.options.KEY` set in the table that it has or inherits."""
    entries = under(f"{_GAME_OPTIONS}.", layer)
    if not entries or _GAME_OPTIONS not in arguments:
        return layer
    inherited = (given | layer).get(_GAME_OPTIONS, {})
    options = copy.deepcopy(interpret(_GAME_OPTIONS, inherited, arguments[_GAME_OPTIONS]))
    for path, value in entries.items():
        *outer, name = path.split(".")
        table = options
        for part in outer:
            table = table.setdefault(part, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict):
            raise SettingError(f"{_GAME_OPTIONS}.{path}", "lies in a value that is no table")
        table[name] = parse_untyped(value) if isinstance(value, Typed) else value
    rest = {key: value for key, value in layer.items() if not key.startswith(f"{_GAME_OPTIONS}.")}
    return rest | {_GAME_OPTIONS: options}


def _values(arguments: dict[str, Argument], given: dict[str, Any]) -> dict[str, Any]:
    settings = {}
    for key, argument in arguments.items():
        if key in given:
            per_agent = key.partition(".")[0] in RULE_TABLES
            settings[key] = interpret(key, given[key], argument, per_agent)
        elif argument.default is inspect.Parameter.empty:
            raise SettingError(key, "has no default, so the experiment must set it")
        elif isinstance(argument.default, bool | int | float | str):
            settings[key] = argument.default
    return settings


def _arguments(
    given: dict[str, Any], folders: Sequence[str], in_group: bool
) -> tuple[dict[str, Argument], dict[str, type | None]]:
    """The keys that exist under the kinds in `given`, and the classes of those kinds."""
    arguments = dict(arguments_of(GroupOptions if in_group else OPTIONS[""]))
    if in_group and "scripted" in given:
        own = {key: arguments[key] for key in ("count", "seats", "scripted")}
        return own | _open_arguments("data", given), {}
    if in_group and "from_run" not in given:
        del arguments["from_seed"], arguments["from_agent"], arguments["from_data"]
    classes: dict[str, type | None] = {}
    for table, kinds in KINDS.items():
        heading = table.partition(".")[0]
        if (in_group and heading not in AGENT_TABLES) or not _exists(heading, classes):
            continue
        if table in OPTIONAL_TABLES and not under(f"{table}.", given):
            continue
        key, meaning = f"{table}.kind", f"{', '.join(kinds.built_in)} or package.module:Class."
        arguments[key] = Argument(str, default_kind(table), Setting(meaning))
        kind = interpret(key, given.get(key, default_kind(table)), arguments[key])
        classes[table] = find_kind(table, kind, folders)
        arguments |= _table_arguments(table, classes[table])
    for heading in () if in_group else NAMED_KINDS:
        for table in named_tables(heading, given):
            key = f"{table}.kind"
            options = f"package.module:Class or {', '.join(NAMED_KINDS[heading].built_in)}"
            arguments[key] = Argument(str, None, Setting(f"{options}."))
            if key not in given:
                raise SettingError(key, f"must name the class, as {options}")
            classes[table] = find_kind(table, interpret(key, given[key], arguments[key]), folders)
            arguments |= _table_arguments(table, classes[table])
    for table, cls in OPTIONS.items():
        if table and not in_group:
            arguments |= _table_arguments(table, cls)
    for table in ("weights", "data") if in_group else _OPEN:
        arguments |= _open_arguments(table, given)
    return arguments, classes


def _open_arguments(table: str, given: dict[str, Any]) -> dict[str, Argument]:
    return {key: _OPEN[table] for key in given if key.startswith(f"{table}.")}


def _exists(table: str, classes: dict[str, type | None]) -> bool:
    if table not in _CONDITIONAL:
        return True
    owner, arguments, _ = _CONDITIONAL[table]
    return (cls := classes.get(owner)) is not None and not arguments.isdisjoint(arguments_of(cls))


def _table_arguments(table: str, cls: type | None) -> dict[str, Argument]:
    heading = table.partition(".")[0]
    supplied = _SUPPLIED.get(heading if heading in NAMED_KINDS else table, ())
    arguments = {} if cls is None else arguments_of(cls)
    if cls is not None and table in ("critic", "trial.critic") and "central" not in arguments:
        arguments = arguments | {"central": CENTRAL}
    return {f"{table}.{name}": each for name, each in arguments.items() if name not in supplied}


def _changes_game(
    layer: dict[str, Any], given: dict[str, Any], arguments: dict[str, Argument]
) -> bool:
    """Whether `layer` makes it another game, for which inherited bars and probes are void."""
    if _table_size(given | layer, arguments) != _table_size(given, arguments):
        return True
    for key, value in layer.items():
        # A society's own settings keep the bars, so that its controls are held to the same.
        if key.partition(".")[0] not in ("game", *WRAPPER_TABLES) or key not in arguments:
            continue
        argument = arguments[key]
        before = interpret(key, given[key], argument) if key in given else argument.default
        if interpret(key, value, argument) != before:
            return True
    return False


def _table_size(given: dict[str, Any], arguments: dict[str, Argument]) -> int | None:
    key = "seats" if "seats" in given else "agents"
    if "agents" not in arguments:  # so this is a group
        return None
    return interpret(key, given.get(key, arguments[key].default), arguments[key])


def _why_unknown(key: str, given: dict[str, Any], arguments: dict[str, Argument]) -> str:
    table, _, name = key.partition(".")
    if key in ("extends", IMPORT_FOLDERS):
        return "can only be set in a file"
    if table == "group":
        return "expected a table for each group, such as [group.NAME]"
    if key == FROM_PYTHON:
        return "this run was given modules from Python, so no file can describe it"
    if table in NAMED_KINDS and "." not in name and "scripted" not in arguments:
        return f"expected a table for each {table}, such as [{table}.NAME]"
    if "scripted" in arguments:  # so this is a group
        if "scripted" in given:
            return "would be ignored: scripted agents have only a count, seats and data"
        if key in arguments_of(GroupOptions):
            return "would be ignored: there is no from_run"
        if table in (
            *KINDS.keys() - AGENT_TABLES,
            *NAMED_KINDS,
            *OPTIONS,
            *arguments_of(OPTIONS[""]),
        ):
            return "is the same for all agents, so it cannot be set in a group"
    if key == "pool.scripted":
        return "expected a weight for each strategy, such as pool.scripted.always_defect = 0.1"
    if key in KINDS:
        return f"is a table; did you mean {key}.kind?"
    if table in _CONDITIONAL and f"{table}.kind" not in arguments:
        *_, reason = _CONDITIONAL[table]
        return f"would be ignored: {reason}"
    if (inner := key.rpartition(".")[0]) in KINDS:
        table = inner
    built_in = KINDS[table].built_in.values() if table in KINDS else ()
    if any(key in _table_arguments(table, cls) for cls in built_in):
        kind = given.get(f"{table}.kind", default_kind(table))
        return f"would be ignored: the {table} '{kind}' has no such setting"
    unopened = [
        x for name in OPTIONAL_TABLES for x in _table_arguments(name, KINDS[name].built_in["plain"])
    ]
    return f"unknown key; {nearest(key, [*arguments, *unopened, 'extends', 'tune', 'search'])}"
