"""The input and the output that all tools share."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from pola_eqx.agents.groups import home_seats
from pola_eqx.agents.population import seats_of
from pola_eqx.hooks.base import Snapshot
from pola_eqx.hooks.tracker import Columns

Snapshots = dict[str, dict[int, Snapshot]]  # by run, and then by each seed that stayed finite
Row = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key")


class TextTable(NamedTuple):
    """A table to print, whose first `text_columns` are aligned left."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


@dataclasses.dataclass
class Findings:
    """A tool's result, before anything is printed, written or drawn.

    Attributes:
        tables: The rows of each table, by file name. The main table is first.
        figures: By file name, a function that returns a Matplotlib figure, or the frames of a GIF.
        printed: The lines and the tables for the screen.
        texts: Any other files, by name.
    """

    tables: dict[str, list[Row]]
    figures: Mapping[str, Callable[[], Any]]
    printed: Sequence[str | TextTable]
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def columns(self) -> Columns:
        """The main table, as arrays by name."""
        rows = next(iter(self.tables.values()))
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group `items` by their keys, in the order in which those first come."""
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def means_of(groups: Mapping[str, list[Row]], names: Sequence[str]) -> Float[np.ndarray, "_ _"]:
    """Return a table of each group's mean in each of the columns `names`."""
    return np.array([[np.mean([row[x] for row in own]) for x in names] for own in groups.values()])


def as_rows(first: Row, columns: Mapping[str, Iterable]) -> list[Row]:
    """Return the rows of `columns`, each after the same `first` cells."""
    by_row = zip(*columns.values(), strict=True)
    return [first | dict(zip(columns, cells, strict=True)) for cells in by_row]


def as_texts(values: Float[np.ndarray, "row column"], digits: int = 3) -> list[list[str]]:
    """Round a table's numbers for display, with a dash for each that is missing."""
    return [[f"{x:z.{digits}f}" if np.isfinite(x) else "-" for x in row] for row in values]


def agent_rows(run: str, seed: int, now: Snapshot, columns: Mapping[str, Iterable]) -> list[Row]:
    """Return a row for each agent, which says who it is and then has its entry of `columns`."""
    names = [name or "" for name in now.population.names]
    who = {"agent": range(len(names)), "name": names}
    return as_rows({"run": run, "seed": seed}, {**who, **columns})


def agent_labels(now: Snapshot) -> list[str]:
    """Call each agent by its name, or else by its number and, if that differs, its seat."""
    names, labels = now.population.names, []
    for agent, seat in enumerate(home_seats(seats_of(now.game, now.population))):
        name = names[agent] or f"agent {agent}" + f" in seat {seat}" * (seat not in (agent, -1))
        labels.append(f"{name} {agent}" if names.count(name) > 1 else name)
    return labels


def group_names(now: Snapshot) -> list[str]:
    """Return the name of each agent's group, which is empty if there is only one."""
    names = list(groups := now.groups)
    indices = np.argmax(np.array(list(groups.values())), axis=0)
    return [names[index] if len(names) > 1 else "" for index in indices]
