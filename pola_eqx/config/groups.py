"""Tables that the user names, and which seats the `group.NAME` tables take."""

from collections.abc import Iterable
from typing import Any

from pola_eqx.errors import SettingError

REST = "others"  # the seats that no group takes, which follow the top-level tables


def group_names(keys: Iterable[str]) -> list[str]:
    """The groups that `keys` mention, in order."""
    split = [key.split(".") for key in keys]
    names = dict.fromkeys(parts[1] for parts in split if parts[0] == "group" and len(parts) > 2)
    for name in names:
        if name == REST or not (name.isascii() and name.replace("-", "_").isidentifier()):
            raise SettingError(
                f"group.{name}", f"a name has letters, digits, _ and -, and is not {REST!r}"
            )
    return list(names)


def prefix_of(name: str) -> str:
    """What the keys of a group begin with."""
    return "" if name == REST else f"group.{name}."


def seats_by_group(settings: dict[str, Any]) -> dict[str, range]:
    """Groups take seats in order from 0. Whatever is left goes under `REST`."""
    agents = settings["agents"]
    seats, taken = {}, 0
    for name in group_names(settings):
        key = f"group.{name}.count"
        count = settings.get(key, 1)
        seats[name] = range(taken, taken + count)
        taken += count
        if taken > agents:
            raise SettingError(key, f"the groups need {taken} seats, and there are {agents} agents")
    if taken < agents:
        seats[REST] = range(taken, agents)
    return seats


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
