"""Named groups of agents, and the seats in which each agent trains."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from pola_eqx.core.checking import describe
from pola_eqx.core.settings import as_flag, checked_count
from pola_eqx.errors import SettingError

REST = "others"  # the group of the agents that no other takes

Seats = Bool[np.ndarray, "agent seat"]


@dataclasses.dataclass(frozen=True)
class Group:
    """Consecutive agents of a population, which tables report together.

    Attributes:
        name: Letters, digits, `_` and `-`.
        count: The number of its agents.
        seats: A list of the only seats that they take. At one table, it has one for each agent.
        share_weights: If true, they hold one policy and one critic, which learn from all of them.
    """

    name: str
    count: int = 1
    seats: Any = None
    share_weights: bool = False

    def __post_init__(self) -> None:
        key = f"group.{self.name}"
        if not (self.name.isascii() and self.name.replace("-", "_").isidentifier()):
            raise SettingError(key, "a name has letters, digits, _ and -")
        vars(self).update(
            count=checked_count(f"{key}.count", self.count),
            seats=None if self.seats is None else _as_seats(f"{key}.seats", self.seats),
            share_weights=as_flag(self.share_weights),
        )


def _as_seats(key: str, given: Any) -> tuple[int, ...]:
    try:
        seats = tuple(operator.index(seat) for seat in given if not isinstance(seat, bool))
        if seats and len(set(seats)) == len(given) and min(seats) >= 0:
            return seats
    except TypeError:
        pass
    shown = given if isinstance(given, list | tuple) else describe(given)
    raise SettingError(key, f"expected a list of different seats, such as [0, 1], got {shown}")


def with_rest_group(groups: Iterable[Group], agents: int) -> tuple[Group, ...]:
    """Return `groups`, and then `REST` for any agents that they leave."""
    groups, first_of_name, taken = tuple(groups), {}, 0
    if (left := agents - sum(group.count for group in groups)) > 0:
        groups = *groups, Group(REST, left)
    for group in groups:
        if (taken := taken + group.count) > agents:
            problem = f"the groups need {taken} agents, and there are {agents}"
            raise SettingError(f"group.{group.name}.count", problem)
        first = first_of_name.setdefault(group.name, group)
        if (first.seats, first.share_weights) != (group.seats, group.share_weights):
            raise SettingError(f"group.{group.name}", "two groups of this name differ")
    return groups


def select_groups(groups: Sequence[Group], agents: Iterable[int]) -> tuple[Group, ...]:
    """Return the groups of `population[agents]`."""
    by_agent = [group for group in groups for _ in range(group.count)]
    runs = itertools.groupby(by_agent[agent] for agent in agents) if groups else ()
    return tuple(dataclasses.replace(group, count=len(list(run))) for group, run in runs)


def concatenate_groups(parts: Iterable[Sequence[Group]]) -> list[Group]:
    """Return the groups of several populations, where no part shares weights with another."""
    groups = []
    for part in parts:
        names = {group.name for group in (*groups, *part)}
        new_names = {group.name: unused_name(group.name, names) for group in groups}
        for group in part:
            name = new_names.get(group.name, group.name) if group.share_weights else group.name
            groups.append(dataclasses.replace(group, name=name))
    return groups


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, or if that is taken, the first of `name-2`, `name-3` and so on that is not."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in taken)


def members_by_name(groups: Sequence[Group], agents: int) -> dict[str, Int[np.ndarray, " _"]]:
    """Return the indices of each group's agents."""
    groups = with_rest_group(groups, agents)
    names = np.repeat([group.name for group in groups], [group.count for group in groups])
    return {group.name: np.flatnonzero(names == group.name) for group in groups}


def group_indices(groups: Sequence[Group], agents: int) -> Int[np.ndarray, " {agents}"]:
    """Return each agent's group, counted as in `members_by_name`."""
    indices = np.zeros(agents, dtype=int)
    for index, members in enumerate(members_by_name(groups, agents).values()):
        indices[members] = index
    return indices


def sharing_weights(groups: Sequence[Group], agents: int) -> dict[str, Int[np.ndarray, " _"]]:
    """Return the indices of the agents of each group in which several share weights."""
    names = {group.name for group in groups if group.share_weights}
    everyone = members_by_name(groups, agents) if names else {}
    return {name: each for name, each in everyone.items() if name in names and len(each) > 1}


def has_listed_seats(groups: Sequence[Group], agents: int) -> Bool[np.ndarray, " {agents}"]:
    """Mark the agents whose group lists their seats."""
    groups = with_rest_group(groups, agents)
    return np.repeat([x.seats is not None for x in groups], [x.count for x in groups])


@functools.lru_cache(maxsize=16)
def trained_seats(groups: tuple[Group, ...], agents: int, seats: int) -> Seats:
    """Return where each agent sits in training. Every seating of agents starts from this.

    In a pool, an agent takes any of its group's seats, or any at all if that lists none. At one
    table it keeps one: the listed seats go to their groups in order, and the rest to the rest.
    """
    allowed = np.zeros((agents, seats), dtype=bool)
    members, unlisted = members_by_name(groups, agents), ~has_listed_seats(groups, agents)
    for name, listed in {x.name: list(x.seats) for x in groups if x.seats is not None}.items():
        key, own = f"group.{name}.seats", members[name]
        if max(listed) >= seats:
            raise SettingError(key, f"the game has seats 0 to {seats - 1}, and not {max(listed)}")
        if agents > seats:
            allowed[np.ix_(own, listed)] = True
        elif len(listed) != len(own) or allowed[:, listed].any():
            problem = f"at one table, each of its {len(own)} agents needs one seat of its own"
            raise SettingError(key, f"{problem}, got {listed}. For a pool, add agents")
        else:
            allowed[own, listed] = True
    if agents > seats:
        allowed[unlisted] = True
    else:
        allowed[unlisted, ~allowed.any(axis=0)] = True
    for seat in np.flatnonzero(~allowed.any(axis=0)):
        raise SettingError("group", f"no agent may take seat {seat}: add it to a group's seats")
    allowed.flags.writeable = False  # the cache hands it to every caller
    return allowed


def home_seats(seats: Seats) -> Int[np.ndarray, " agent"]:
    """Return the seat that each agent keeps at a fixed table. In a pool, all are -1."""
    return seats.argmax(axis=1) if len(seats) == seats.shape[1] else np.full(len(seats), -1)
