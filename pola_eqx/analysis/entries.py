"""The entries of a report: each run, or each of its groups, with its scores seed by seed."""

import collections
import dataclasses
import functools
import json
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from pola_eqx.analysis.findings import grouped
from pola_eqx.analysis.statistics import Spread, interval_of_share, spread_over_seeds

Curve = Float[np.ndarray, "update seed"]

SUCCESS = "success"


class Meaning(NamedTuple):
    """All but the game that decides what a score's number stands for.

    Attributes:
        valuation: Whether its rounds were sampled or valued exactly, and under which discounts.
        definition: The strategy, the trial, the hooks or the user's code behind it.
    """

    valuation: str
    definition: str


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """One run among others, read without any of its classes.

    Attributes:
        label: Its folder's name, or its label in a sweep.
        settings: Those of its file and its modules that decide its results.
        varied: Those in which any two of the runs differ, with `None` for what it lacks.
        game: The settings of its game in which any two runs differ.
        case: The name of its case, if it is a point of a sweep.
        axes: The settings that its sweep varies, or else the only one that is `varied`.
        contender: Its label, less whatever that says of the game.
    """

    folder: Path
    label: str
    settings: dict[str, Any]
    varied: dict[str, Any]
    game: dict[str, Any]
    case: str
    axes: dict[str, Any]
    contender: str

    def columns(self, metrics: Collection[str]) -> dict[str, Any]:
        """The first cells of its rows. Each of `metrics` keeps its name, whatever else would."""
        cells = {"run": self.label, "case": self.case}
        for key, value in self.varied.items():
            short = key.removeprefix("arguments.")
            cells[key if short in metrics or short in cells else short] = value
        return {f"{key}_" if key in metrics else key: value for key, value in cells.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Entry(Variant):
    """A run, or one `group` of it, whose `label` and `contender` then end in its `suffix`.

    Beside its groups' entries, a run has one without a `group` for scores of its whole population.

    Attributes:
        metrics: The names that the run records, of which the `curves` are scores.
        meanings: How each of the `curves` was measured.
        costs: The whole run's rounds and seconds.
        summary: The run's, which is empty until it finishes.
        succeeded: A group succeeds by its own scores, where a bound names no group.
        learns: False for a frozen or scripted group beside others that learn.
        is_lost: True for a seed that failed, or in which the group died out.
        seats: Where its agents sit, unless that may be anywhere.
        trainings: The training that each seed's agents came from.
        game_number: The same for the entries of one game.
        measures: The names of the curves of hooks.
    """

    group: str
    suffix: str
    seeds: range
    updates: list[int]
    metrics: list[str]
    curves: dict[str, Curve]
    meanings: dict[str, Meaning]
    costs: dict[str, Curve]
    summary: dict[str, Any]
    succeeded: list[bool] | None
    learns: bool
    failed: int
    is_lost: Bool[np.ndarray, " seed"]
    seats: str
    trainings: list[str]
    game_number: int
    measures: list[str]

    @functools.cached_property
    def independent(self) -> list[int]:
        """The index of each training's first seed. Intervals and tests use only these."""
        return sorted(np.unique(self.trainings, return_index=True)[1].tolist())

    @property
    def independent_successes(self) -> list[bool]:
        return [self.succeeded[index] for index in self.independent] if self.succeeded else []

    @property
    def success_interval(self) -> tuple[float, float]:
        return interval_of_share(sum(self.independent_successes), len(self.independent))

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

    def final_spread(self, score: str) -> dict[str, float]:
        """The fields of the `Spread` of those values."""
        spread = spread_over_seeds(self.final(score)[None], self.independent)
        return {name: values[0] for name, values in vars(spread).items()}


Sections = dict[str, list[Entry]]


def metrics_in(entries: Sequence[Entry]) -> list[str]:
    """Return the names that any of the entries' runs records."""
    return list(dict.fromkeys(name for entry in entries for name in entry.metrics))


def to_show(sections: Sections, columns: Sequence[str]) -> Sections:
    """Leave out the entries without any of these scores or success, unless a run would vanish."""

    def is_filled(entry: Entry) -> bool:
        return any(x in entry.curves or (x == SUCCESS and entry.succeeded) for x in columns)

    shown = {x.folder for own in sections.values() for x in own if is_filled(x)}
    kept = {
        title: [x for x in own if is_filled(x) or x.folder not in shown]
        for title, own in sections.items()
    }
    return {title: own for title, own in kept.items() if own}


def as_text(value: Any) -> str:
    """A setting's value for a cell or a title."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def in_sections(entries: Sequence[Entry], same_game: bool) -> Sections:
    """Sort like with like, under a title for their game and seats. It is empty if all are alike."""
    games = grouped(entries, lambda entry: 0 if same_game else entry.game_number)
    titled, sections = set(), {}
    for number, players in enumerate(games.values(), 1):
        title = _game_title(players[0]) if len(games) > 1 else ""
        titled.add(title := f"{title} ({number})" if title in titled else title)
        for seats, own in (by_seats := grouped(players, lambda entry: entry.seats)).items():
            told = title, seats or ("all seats" if len(by_seats) > 1 else "")
            sections[", ".join(filter(None, told))] = _told_apart(own, same_game)
    return sections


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
