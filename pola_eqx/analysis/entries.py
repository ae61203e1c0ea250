"""The entries of a report: each run, or each of its groups, with its scores seed by seed."""

import collections
import contextlib
import dataclasses
import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.agents.groups import has_listed_seats, members_by_name, trained_seats
from pola_eqx.analysis.statistics import Spread, spread_over_seeds, wilson_interval
from pola_eqx.config.groups import agents_by_group, groups_in
from pola_eqx.config.kinds import own_kinds
from pola_eqx.core.console import log
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, SettingError
from pola_eqx.runs.budget import read_budget
from pola_eqx.runs.folder import METRICS, SYMMETRIC, Run, read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.metrics import Metrics, read_metrics
from pola_eqx.runs.origins import origins_of, stored_settings
from pola_eqx.runs.serialization import deserialize, names_in
from pola_eqx.runs.summary import read_summary, succeeded
from pola_eqx.runs.variation import Variant, as_text

Curve = Float[np.ndarray, "update seed"]


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A run, or one of its groups.

    `label` is its own, and `contender` is the same in every game. `summary` is empty until the
    run finishes. `costs` has the whole run's rounds and seconds. A group has
    `succeeded` by its own scores. `seats` says where its agents sit, unless that may be anywhere.
    Intervals and tests use the `independent` seeds: the index of the first of each training.
    """

    variant: Variant
    label: str
    contender: str
    seeds: range
    updates: list[int]
    curves: dict[str, Curve]
    costs: dict[str, Curve]
    summary: dict[str, Any]
    succeeded: list[bool] | None
    failed: int
    seats: str
    independent: list[int]

    @property
    def independent_successes(self) -> list[bool]:
        return [self.succeeded[index] for index in self.independent] if self.succeeded else []

    @property
    def success_interval(self) -> tuple[float, float]:
        return wilson_interval(sum(self.independent_successes), len(self.independent))

    @functools.cached_property
    def spreads(self) -> dict[str, Spread]:
        return {
            name: spread_over_seeds(each, self.independent) for name, each in self.curves.items()
        }

    @functools.cached_property
    def mean_costs(self) -> dict[str, Float[np.ndarray, " update"]]:
        return {name: spread_over_seeds(each).mean for name, each in self.costs.items()}

    def final(self, score: str) -> Float[np.ndarray, " seed"]:
        """Each seed's last value, or NaN. If all failed, the last rows are from before that."""
        if score not in self.curves or self.failed == len(self.seeds):
            return np.full(len(self.seeds), np.nan)
        return self.curves[score][-1]


def entries_of(variant: Variant, settings: dict[str, Any], scores: list[str]) -> list[Entry]:
    """A run's entries, which have every metric and those of `scores` that can be had."""
    folder, seeds = variant.folder, range(settings["seed"], settings["seed"] + settings["seeds"])
    summary = read_summary(folder)
    metrics = read_metrics(folder / METRICS, seeds, settings["agents"])
    if not metrics.updates:
        log(f"{folder} has no metrics yet, and is left out.")
        return []
    # Until the run ends, the seeds that went non-finite are those without the latest scores.
    lacking = np.isnan(metrics.values["self_play"][-1]).any(axis=-1)
    failed = len(summary["failures"]) if summary else int(lacking.sum())
    groups, origins = metrics.by_group(settings), origins_of(folder)
    costs, entries = read_budget(folder, metrics.updates, seeds), []
    labels, seats = group_labels(folder, metrics), seats_of_groups(folder, metrics)
    for group, own in groups.items():
        suffix = "" if len(groups) == 1 else f" / {labels[group]}"
        finals = summary.get("groups", {}).get(group, summary)
        _, first = np.unique([origins[seed][group].training for seed in seeds], return_index=True)
        entry = Entry(
            variant=variant,
            label=variant.label + suffix,
            contender=variant.contender + suffix,
            seeds=seeds,
            updates=metrics.updates,
            curves=own.curves(scores),
            costs=costs,
            summary=summary,
            succeeded=succeeded(summary.get("success", {}), finals),
            failed=failed,
            seats=seats[group],
            independent=sorted(first.tolist()),
        )
        entries.append(entry)
    return entries


def group_labels(folder: Path, metrics: Metrics) -> dict[str, str]:
    """Name each group's row. Under hooks, earlier releases recorded only the places of groups."""
    record, settings = read_record(folder), stored_settings(folder)
    keys = python_settings(record) | settings
    has_hooks = any(key.startswith(("hook.", "hooks.")) for key in keys)
    is_earlier = any(SYMMETRIC not in start for start in record["starts"][:1])
    prefix = "places of " if has_hooks and is_earlier and metrics.groups is None else ""
    return {name: prefix + name for name in agents_by_group(settings)}


def seats_of_groups(folder: Path, metrics: Metrics) -> dict[str, str]:
    """Say where each group of a run sits, as in "seats 0, 1". That is empty for anywhere."""
    settings = stored_settings(folder)
    groups, agents = groups_in(settings), settings["agents"]
    trained = trained_seats(groups, agents, settings.get("seats") or agents)
    is_listed, titles = has_listed_seats(groups, agents), {}
    for index, (name, members) in enumerate(members_by_name(groups, agents).items()):
        if metrics.groups is not None:  # a copy takes the seats of the place that it is put in
            is_in = metrics.groups == index
            members = is_in[-1].any(axis=0) if is_in[-1].any() else is_in.any(axis=(0, 1))
        own = trained[members].any(axis=0)
        is_anywhere = own.all() or (not is_listed[members].any() and _was_symmetric(folder))
        told = f"seat{'s' * int(own.sum() > 1)} {', '.join(map(str, np.flatnonzero(own)))}"
        titles[name] = "" if is_anywhere else told
    return titles


def in_sections(entries: Sequence[Entry], same_game: bool) -> dict[str, list[Entry]]:
    """Sort like with like, under a title for their game and seats. It is empty if all are alike."""
    games: dict[str, list[Entry]] = {}
    for entry in entries:
        games.setdefault("" if same_game else repr(entry.variant.game), []).append(entry)
    titled, sections = set(), {}
    for number, players in enumerate(games.values(), 1):
        title = _game_title(players[0].variant) if len(games) > 1 else ""
        titled.add(title := f"{title} ({number})" if title in titled else title)
        all_seats = dict.fromkeys(entry.seats for entry in players)
        for seats in all_seats:
            own = [entry for entry in players if entry.seats == seats]
            told = title, seats or ("all seats" if len(all_seats) > 1 else "")
            sections[", ".join(filter(None, told))] = _told_apart(own, same_game)
    return sections


def _was_symmetric(folder: Path) -> bool:
    """Read whether a run's game is. Of an earlier release's, only a built-in one can be asked."""
    record = read_record(folder)
    if recorded := [start[SYMMETRIC] for start in record["starts"] if SYMMETRIC in start]:
        return recorded[-1]
    with contextlib.suppress(RunError, SettingError):  # it may need a package that is not here
        if outline := record.get("outlines", {}).get("game"):
            is_built_in = all(is_of_library(x.partition(":")[0]) for x in names_in(outline))
            return is_built_in and bool(deserialize(outline).symmetric)
        if not own_kinds(stored_settings(folder)):
            return bool(Run.open(folder).experiment.setup.game.symmetric)
    return False


def _game_title(variant: Variant) -> str:
    told = [
        f"{key}={as_text(value)}"
        for key, value in variant.game.items()
        if value is not None and not (key.endswith(".kind") and value == "plain")
    ]
    return textwrap.shorten(" ".join(told), 80, placeholder=" ...") or "as by default"


def _told_apart(entries: list[Entry], in_full: bool) -> list[Entry]:
    uses = collections.Counter(entry.contender for entry in entries)
    return [
        dataclasses.replace(x, contender=x.label) if in_full or uses[x.contender] > 1 else x
        for x in entries
    ]
