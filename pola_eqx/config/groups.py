"""The sections that the user names, and the seats and the data of each `group.NAME`."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pola_eqx.agents.groups import REST, Group, members_by_name, unused_name, with_rest_group
from pola_eqx.errors import SettingError

_OF_A_GROUP = "count", "seats", "share_weights"


def group_names(keys: Iterable[str]) -> list[str]:
    """The groups that `keys` mention, in order."""
    names = [table.removeprefix("group.") for table in named_tables("group", keys)]
    if REST in names:
        raise SettingError(
            f"group.{REST}", f"a name has letters, digits, _ and -, and is not {REST!r}"
        )
    return names


def prefix_of(name: str) -> str:
    """What the keys of a group begin with."""
    return "" if name == REST else f"group.{name}."


def groups_in(settings: dict[str, Any]) -> tuple[Group, ...]:
    """Return the groups that `settings` name, and then `REST` if any agents are left."""
    groups = []
    for name in group_names(settings):
        own = under(prefix_of(name), settings)
        groups.append(
            Group(name, **{key: own[key] for key in _OF_A_GROUP if own.get(key) is not None})
        )
    return with_rest_group(groups, settings["agents"]) if groups else ()


def settings_of(groups: Sequence[Group]) -> dict[str, Any]:
    """Return the settings that `groups_in` reads as these groups, if they are `named_apart`."""
    return {
        f"group.{group.name}.{key}": list(value) if key == "seats" else value
        for group in groups
        for key in _OF_A_GROUP
        if group.name != REST and (value := getattr(group, key))
    }


def named_apart(groups: Sequence[Group]) -> list[Group]:
    """Number any name that a file could not give: a repeated one, or `REST` out of its place."""
    renamed = []
    for place, group in enumerate(groups, 1):
        is_rest = place == len(groups) and group == Group(REST, group.count)
        taken = {each.name for each in renamed} | (set() if is_rest else {REST})
        renamed.append(dataclasses.replace(group, name=unused_name(group.name, taken)))
    return [] if [group.name for group in renamed] == [REST] else renamed


def agents_by_group(settings: dict[str, Any]) -> dict[str, range]:
    """Return the indices of each group's agents."""
    members = members_by_name(groups_in(settings), settings["agents"])
    return {name: range(each[0], each[-1] + 1) for name, each in members.items()}


def under(prefix: str, entries: dict[str, Any]) -> dict[str, Any]:
    """The entries whose keys begin with `prefix`, without it."""
    return {key.removeprefix(prefix): v for key, v in entries.items() if key.startswith(prefix)}


def within_group(key: str) -> str:
    """`key` without its `group.NAME.`, if it has one."""
    return key.split(".", 2)[-1] if key.startswith("group.") else key


def named_tables(heading: str, keys: Iterable[str]) -> list[str]:
    """The tables `heading.NAME` that `keys` mention, in order."""
    split = [key.split(".") for key in keys]
    names = dict.fromkeys(parts[1] for parts in split if parts[0] == heading and len(parts) > 2)
    for name in names:
        if not (name.isascii() and name.replace("-", "_").isidentifier()):
            raise SettingError(f"{heading}.{name}", "a name has letters, digits, _ and -")
    return [f"{heading}.{name}" for name in names]


def data_by_group(settings: dict[str, Any]) -> dict[str, dict[str, Array]]:
    """Each group's data, led by its agent axis. Every group has every key, with zeros if need be.

    What agents keep `from_run` is zero here too, as only the shapes are known before training.
    """
    agents, groups = settings["agents"], agents_by_group(settings)
    shared = _data_table("data.", settings, range(agents), agents)
    shapes = {key: array.shape[1:] for key, array in shared.items()}
    given = {}
    for name, seats in groups.items():
        prefix = prefix_of(name)
        own = {} if name == REST else _data_table(f"{prefix}data.", settings, seats, agents)
        given[name] = {key: array[seats.start : seats.stop] for key, array in shared.items()} | own
        for key, array in own.items():
            _require_shape(f"{prefix}data.{key}", shapes, key, array.shape[1:])
    for name in groups:
        for key, shape in kept_data(settings, name).items():
            _require_shape(f"{prefix_of(name)}from_data.{key}", shapes, key, shape)
    return {
        name: {
            key: jnp.asarray(given[name].get(key, np.zeros((len(seats), *shape))))
            for key, shape in shapes.items()
        }
        for name, seats in groups.items()
    }


def kept_data(settings: dict[str, Any], group: str) -> dict[str, tuple[int, ...]]:
    """One agent's shape for each key that a group takes from its run, and is not given anew."""
    prefix = prefix_of(group)
    listed = settings.get(f"{prefix}from_data", {})
    if not (isinstance(listed, dict) and all(map(_is_shape, listed.values()))):
        raise SettingError(f"{prefix}from_data", "expected shapes by key, such as {budget = []}")
    return {
        key: tuple(shape)
        for key, shape in listed.items()
        if f"data.{key}" not in settings and f"{prefix}data.{key}" not in settings
    }


def data_shapes(settings: dict[str, Any]) -> dict[str, list[int]]:
    """One agent's shape for each key of an experiment's data."""
    first_group = next(iter(data_by_group(settings).values()))
    return {key: list(array.shape[1:]) for key, array in first_group.items()}


def _data_table(
    prefix: str, settings: dict[str, Any], seats: range, agents: int
) -> dict[str, Float[np.ndarray, "..."]]:
    arrays = {}
    for name, value in under(prefix, settings).items():
        key = prefix + name
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise SettingError(key, "a key of data has letters, digits, _ and -")
        array = _numbers(key, value)
        if array.ndim == 0:
            arrays[name] = np.full(len(seats), array)
        elif len(array) == agents:
            arrays[name] = array[seats.start : seats.stop]
        elif len(array) == len(seats):
            arrays[name] = array
        else:
            raise SettingError(key, f"expected one number or {len(seats)}, got {len(array)}")
    return arrays


def _numbers(key: str, value: Any) -> Float[np.ndarray, "..."]:
    try:
        # Floats, so that a rule can spend half of a budget that was written as 10.
        array = np.asarray(value).astype(float, casting="safe")
    except (TypeError, ValueError):
        raise SettingError(key, "must be numbers, in rows of equal length") from None
    if (np.abs(array) > jnp.finfo(jnp.result_type(float)).max).any():
        raise SettingError(key, "has a number that is too large")
    return array


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(type(size) is int and size >= 0 for size in value)


def _require_shape(setting: str, shapes: dict[str, tuple], key: str, shape: tuple) -> None:
    """Enter `shape` in `shapes`, unless other agents have another for `key`."""
    if shapes.setdefault(key, shape) != shape:
        raise SettingError(
            setting, f"each agent's shape is {list(shape)} here, and {list(shapes[key])} elsewhere"
        )
