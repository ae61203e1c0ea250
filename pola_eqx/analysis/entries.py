"""The entries of a report: each run, or each of its groups, with its scores seed by seed."""

import collections
import dataclasses
import functools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.statistics import Spread, spread_over_seeds
from pola_eqx.config.groups import seats_by_group
from pola_eqx.config.layers import EXPERIMENT, read_settings
from pola_eqx.config.resolve import resolve_options
from pola_eqx.core.console import log
from pola_eqx.runs.budget import read_budget
from pola_eqx.runs.folder import METRICS
from pola_eqx.runs.metrics import read_metrics
from pola_eqx.runs.summary import read_summary, succeeded
from pola_eqx.runs.variation import Variant, as_text

Curve = Float[np.ndarray, "update seed"]


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A run, or one of its groups.

    `label` is its own, and `contender` is the same in every game. `summary` is empty until the
    run finishes. `costs` has the whole run's rounds and seconds. A group has
    `succeeded` by its own scores.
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

    @functools.cached_property
    def spreads(self) -> dict[str, Spread]:
        return {name: spread_over_seeds(each) for name, each in self.curves.items()}

    @functools.cached_property
    def mean_costs(self) -> dict[str, Float[np.ndarray, " update"]]:
        return {name: spread_over_seeds(each).mean for name, each in self.costs.items()}

    @property
    def failed(self) -> int:
        """How many seeds went non-finite. Until the run ends, those without the latest scores."""
        if self.summary:
            return len(self.summary["failures"])
        return int(np.isnan(self.curves["self_play"][-1]).sum())

    def final(self, score: str) -> Float[np.ndarray, " seed"]:
        """Each seed's last value, or NaN. If all failed, the last rows are from before that."""
        if score not in self.curves or self.failed == len(self.seeds):
            return np.full(len(self.seeds), np.nan)
        return self.curves[score][-1]


def stored_settings(variant: Variant) -> dict[str, Any]:
    """Not through `Run.open`, so that a report needs none of a user's own classes."""
    settings = read_settings(variant.folder / EXPERIMENT)
    return settings | resolve_options(settings).table("")


def entries_of(variant: Variant, settings: dict[str, Any], scores: list[str]) -> list[Entry]:
    """A run's entries, which have every metric and those of `scores` that can be had."""
    folder, seeds = variant.folder, range(settings["seed"], settings["seed"] + settings["seeds"])
    summary = read_summary(folder)
    metrics = read_metrics(folder / METRICS, seeds, settings["agents"])
    if not metrics.updates:
        log(f"{folder} has no metrics yet, and is left out.")
        return []
    groups, entries = seats_by_group(settings), []
    costs = read_budget(folder, metrics.updates, seeds)
    for group, seats in groups.items():
        suffix = "" if len(groups) == 1 else f" / {group}"
        names = variant.label + suffix, variant.contender + suffix
        curves = metrics.of_seats(seats).curves(scores)
        finals = summary.get("groups", {}).get(group, summary)
        met = succeeded(summary.get("success", {}), finals)
        entries.append(Entry(variant, *names, seeds, metrics.updates, curves, costs, summary, met))
    return entries


def by_game(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The entries under a title for their game, which is empty if they all play the same."""
    games: dict[str, list[Entry]] = {}
    for entry in entries:
        games.setdefault(repr(entry.variant.game), []).append(entry)
    titled = {}
    for number, players in enumerate(games.values(), 1):
        told = [
            f"{key}={as_text(value)}"
            for key, value in players[0].variant.game.items()
            if value is not None and not (key.endswith(".kind") and value == "plain")
        ]
        title = textwrap.shorten(" ".join(told), 80, placeholder=" ...")
        title = title or ("as by default" if len(games) > 1 else "")
        titled[f"{title} ({number})" if title in titled else title] = _told_apart(players)
    return titled


def _told_apart(entries: list[Entry]) -> list[Entry]:
    uses = collections.Counter(entry.contender for entry in entries)
    return [
        each if uses[each.contender] == 1 else dataclasses.replace(each, contender=each.label)
        for each in entries
    ]
