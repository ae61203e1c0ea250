"""`metrics.csv`: a row for each scored update, seed and agent."""

import array
import collections
import csv
import dataclasses
import io
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from pola_eqx.agents.groups import group_indices
from pola_eqx.config.groups import agents_by_group, groups_in
from pola_eqx.core.state_dict import HostArrays
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import ALL, FOUND_TFT, FOUND_TFT_EVER, Score, find_score
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.atomic import cell_text, replacing, text_cell
from pola_eqx.runs.checkpoint import CHECKPOINTS, saved_updates
from pola_eqx.runs.folder import METRICS, read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.origins import stored_settings
from pola_eqx.runs.upgrade import frozen_agents

INDEX = ("update", "seed", "agent")
NAME = "name"  # follows the index, if the experiment names its agents
GROUP = "group_index"  # of the agent in each place, if a hook may copy agents between groups
LEARNS = "is_learning"  # 0 for a frozen or scripted agent, if there are both those and others

Members = Bool[np.ndarray, "update seed agent"]


@dataclasses.dataclass(frozen=True)
class Metrics:
    """A run's metrics by name. NaN stands where a seed or an agent lacks a value.

    Attributes:
        updates: The scored updates.
        values: Each agent's values.
        groups: The members of each group, which follows copies of its agents.
        learns: The agents that are neither frozen nor scripted.
        measures: The metrics of hooks. They describe the population, so every agent counts.
        own_group: The group that a score is of if it names none, or else the agents that learn.
    """

    updates: list[int]
    values: dict[str, Float[np.ndarray, "update seed agent"]]
    groups: dict[str, Members] = dataclasses.field(default_factory=dict)
    learns: Members | bool = True
    measures: Sequence[str] = ()
    own_group: str = ""

    def by_group(self) -> dict[str, "Metrics"]:
        """Return the same metrics for each group, with scores that are its own."""
        return {name: dataclasses.replace(self, own_group=name) for name in self.groups}

    def curves(self, scores: Iterable[str] = ()) -> dict[str, Float[np.ndarray, "update seed"]]:
        """Each metric's mean over agents, and then those of `scores` that this run has."""
        found = {name: find_score(name, self.values) for name in [*self.values, *scores]}
        return {
            name: score.over_agents(self.values[score.metric], self.counted(score))
            for name, score in found.items()
            if score is not None and score.group in ("", ALL, *self.groups)
        }

    def counted(self, score: Score) -> Members | bool:
        """Mark the agents that a score is over."""
        if group := score.group or self.own_group:
            return self.groups.get(group, True)
        return True if score.metric in self.measures else self.learns

    def final(self, last: int) -> "Metrics":
        """Return those of the run's `last` update alone. A seed that failed before it has none."""
        values = {}
        for name, each in self.values.items():
            holds_at_the_end = self.updates[-1] == last or name == FOUND_TFT_EVER
            values[name] = each[-1:] if holds_at_the_end else np.full_like(each[-1:], np.nan)
        groups = {name: members[-1:] for name, members in self.groups.items()}
        learns = self.learns if isinstance(self.learns, bool) else self.learns[-1:]
        return Metrics([last], values, groups, learns, self.measures, self.own_group)


def read_metrics(folder: Path, rows: Columns | None = None) -> Metrics:
    """Read all of a run's metrics, or only arrange some of its `rows`."""
    path, settings, record = folder / METRICS, stored_settings(folder), read_record(folder)
    table = read_columns(path) if rows is None else rows
    table = {name: column for name, column in table.items() if column.dtype.kind != "U"}
    update, seed, agent = (table.pop(name) for name in INDEX)
    if not len(update):
        return Metrics([], {})
    seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
    agents = settings["agents"]
    for name, found, known in (("seed", seed, seeds), ("agent", agent, range(agents))):
        if strangers := np.setdiff1d(found, known).tolist():
            raise RunError(
                f"{path} has {name} {strangers[0]}, which the run's experiment.toml has not"
            )

    updates, update_index = np.unique(update, return_inverse=True)
    values = {}
    for name, column in table.items():
        values[name] = np.full((len(updates), len(seeds), agents), np.nan)
        values[name][update_index, seed - seeds.start, agent] = column

    def role(column: str, first: Any) -> Float[np.ndarray, "update seed agent"]:
        """Return a column that says who an agent is. A failed seed keeps its last values."""
        if column not in values:
            return np.broadcast_to(first, (len(updates), len(seeds), agents)).astype(float)
        for before, now in itertools.pairwise(roles := values.pop(column)):
            np.copyto(now, before, where=np.isnan(now))
        return roles

    indices = role(GROUP, group_indices(groups_in(settings), agents))
    groups = {name: indices == index for index, name in enumerate(agents_by_group(settings))}
    first = ~frozen_agents(settings | python_settings(record))
    learns = role(LEARNS, first) > 0
    if FOUND_TFT in values:
        # The paper's rule: the first policy is not tested, and a later failure takes nothing away.
        values[FOUND_TFT] = np.nan_to_num(values[FOUND_TFT])
        after_training = np.where(updates[:, None, None] > 0, values[FOUND_TFT], 0)
        values[FOUND_TFT_EVER] = _ever(after_training, indices)
    learners = learns if first.any() else True
    return Metrics(updates.tolist(), values, groups, learners, record.get("measures", []))


def _ever(found: Float[np.ndarray, "*shape"], groups: Any) -> Float[np.ndarray, "*shape"]:
    """The running maximum. What one group found in a place does not count for the next there."""
    ever = found.copy()
    for row in range(1, len(ever)):
        ever[row] = np.maximum(ever[row], ever[row - 1] * (groups[row] == groups[row - 1]))
    return ever


def read_columns(path: Path) -> Columns:
    """The file's columns, less the agents' names. If it is missing, an index without rows."""
    names = _numeric(read_header(path))
    cells = array.array("d")
    for _, _, numbers in _rows(path):
        cells.extend(numbers)
    if not cells:
        return {name: np.zeros(0, dtype=int) for name in INDEX}
    table = dict(zip(names, np.array(cells).reshape(-1, len(names)).T, strict=True))
    return table | {name: table[name].astype(int) for name in INDEX}


def read_header(path: Path) -> list[str]:
    """The file's columns, or none if it is missing."""
    return list(map(cell_text, next(_lines(path), [])))


def rows_by_update(path: Path) -> dict[int, int]:
    """Count each scored update's rows. Reading them all also proves the file sound."""
    return dict(collections.Counter(update for update, _, _ in _rows(path)))


def trim_metrics(path: Path, header: Sequence[str], keep: Callable[[int], bool]) -> None:
    """Start the file, or drop the rows of the updates that `keep` rejects."""
    with replacing(path) as new:
        new.write(_encoded([list(map(text_cell, header))]))
        for update, cells, _ in _rows(path):
            if keep(update):
                new.write(_encoded([cells]))


def rows_of(update: int, seeds: Sequence[int], names: Sequence[str], values: HostArrays) -> Columns:
    """One update's rows. `values` are indexed by seed and agent."""
    agents = values["self_play"].shape[1]
    index = {
        "update": np.full(len(seeds) * agents, update),
        "seed": np.repeat(seeds, agents),
        "agent": np.tile(np.arange(agents), len(seeds)),
    }
    if names:
        index[NAME] = np.tile(names, len(seeds))
    return index | {name: each.ravel() for name, each in values.items()}


def append_metrics(path: Path, header: Sequence[str], columns: Columns) -> None:
    """Add rows, which may lack some of the file's columns."""
    cells = {
        name: list(map(text_cell, column.tolist())) if column.dtype.kind == "U" else column
        for name, column in columns.items()
    }
    empty = [""] * len(columns["update"])
    rows = zip(*(cells.get(name, empty) for name in header), strict=True)
    try:
        with path.open("ab") as file:
            file.write(_encoded(rows))
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None


def sync_metrics(path: Path) -> None:
    """Put the rows on disk, so that no checkpoint is ever ahead of them."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _rows(path: Path) -> Iterator[tuple[int, list[str], list[float]]]:
    """Each row's update, its cells, and the numbers in all columns but the agent's name."""
    lines = _lines(path)
    header = next(lines, [])
    numeric = _numeric(header)
    for line_number, cells in enumerate(lines, 2):
        if not cells:
            continue
        try:
            row = dict(zip(header, cells, strict=True))
            index = {name: int(row[name]) for name in INDEX}
            numbers = [float(row[name]) if row[name] else math.nan for name in numeric]
        except (KeyError, ValueError):
            raise RunError(f"{path} is damaged at line {line_number}") from None
        yield index["update"], cells, numbers


def _numeric(header: list[str]) -> list[str]:
    # Anywhere else, a column of that name is a metric of the user's.
    has_names = header[: len(INDEX) + 1] == [*INDEX, NAME]
    return [name for name in header if not (has_names and name == NAME)]


def _lines(path: Path) -> Iterator[list[str]]:
    if not path.exists():
        return
    # A killed process may have left half a line, or even half a character of a name.
    with path.open(encoding="utf-8-sig", newline="", errors="replace") as file:
        reader = csv.reader(line for line in file if line.endswith("\n") or _is_saved(line, path))
        try:
            yield from reader
        except csv.Error:
            raise RunError(f"{path} is damaged at line {reader.line_num}") from None


def _is_saved(line: str, path: Path) -> bool:
    """Return True if a row precedes a checkpoint, so that only an editor has cut its newline."""
    update, comma, _ = line.partition(",")
    last = max(saved_updates(path.parent / CHECKPOINTS), default=-1)
    return bool(comma) and update.isdecimal() and int(update) <= last


def _encoded(rows: Iterable[Sequence]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
