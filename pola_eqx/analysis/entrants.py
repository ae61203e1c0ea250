"""The rows and columns of a league of some runs, whether of their agents or of their rules."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.roster import SCRIPTED, Roster
from pola_eqx.analysis.findings import Row, Snapshots, grouped
from pola_eqx.analysis.heat_maps import HeatMap
from pola_eqx.analysis.words import name_in_words
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.evaluation.matches import Matches, Rows, check_fairness, matches_between
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Snapshot
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import Fixed
from pola_eqx.networks.one_of import OneOf

OWN_SEED = "own seed"
ANY_SEAT = "any"
MAX_SEATS_APART = 8  # beyond which a run without groups has one row, the mean over its seats

Teams = Sequence[Rows]  # a team is some agents of one seed, or a scripted player


class Origin(NamedTuple):
    """The `training` that made some agents, and every training that they may have `met`."""

    training: str
    met: frozenset[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Entrant:
    """A row or a column: its teams, the seats that they take, and its run unless it is scripted."""

    label: str
    teams: Teams
    seats: tuple[int, ...]
    run: str | None = None


class Section(NamedTuple):
    """Rows that take the same `seats`, and so can be compared, and the columns that they meet."""

    seats: str
    rows: list[Entrant]
    columns: list[Entrant]

    def heat_map(self, cells: list[Row], sample: str, method: str = "") -> HeatMap:
        """Lay out the section's `cells`, which come row by row.

        A cell of several seeds shows the extreme ones, as no interval for a mean allows for a
        collapse that they happen not to show. Any other shows its error over the `sample`.
        """
        seats = f"in seat{'s' * (' ' in self.seats)} {self.seats.replace(' ', ', ')}"
        title, of_rows = "Reward per round of the row against the column", "Entrant"
        if self.seats != ANY_SEAT:
            title, of_rows = f"{title}, with the row {seats}", f"{of_rows}, {seats}"
        rewards = np.reshape([cell["reward"] for cell in cells], shape := (len(self.rows), -1))
        texts, spreads = (
            np.reshape(x, shape).tolist() for x in zip(*map(_texts, cells), strict=True)
        )
        notes = {
            "(": "Each mean over seeds comes with its lowest and its highest seed.",
            "±": f"± is one standard error over {sample}, and no confidence interval.",
            "*": "* These agents trained together, as there is no other training for them to meet.",
        }
        note = " ".join(words for sign, words in notes.items() if sign in str(texts))
        labels = [x.label for x in self.rows], [x["against"] for x in cells[: rewards.shape[1]]]
        names, words = (
            ("Reward per round", of_rows, "Against"),
            words_of([*self.rows, *self.columns]),
        )
        return HeatMap(
            title + method, *labels, rewards, texts, names, words=words, spreads=spreads, note=note
        )


def words_of(entrants: Iterable[Entrant]) -> dict[str, str]:
    """Return the scripted entrants' labels in words. Those of runs are the user's, and stay."""
    return {each.label: name_in_words(each.label) for each in entrants if each.run is None}


def _texts(cell: Row) -> tuple[str, str]:
    """Return a cell as it is printed, and its spread as it is drawn."""
    if math.isnan(cell["reward"]):
        return "-", ""
    has_met = not cell.get("strangers", True) and cell["against"] != OWN_SEED
    reward = f"{cell['reward']:z.3f}" + "*" * has_met
    lowest, highest, error = (f"{cell[x]:z.3f}" for x in ("lowest", "highest", "standard_error"))
    if lowest != highest:
        return f"{reward}\n({lowest}, {highest})", f"{highest}\n\n{lowest}"
    if float(error) > 0:
        return f"{reward}\n±{error}", f" \n\n±{error}"
    return reward, ""


class Entrants:
    """The `runs` and `strategies` of a league, in one roster. `origins` are by run, seed and group.

    Attributes:
        snapshots: The seed of each trained row.
        seeds: That seed's number.
        wholes: Each run as one entrant.
        sections: One for each set of seats that some agents take.
        square: Everyone who can take every seat: groups, or else their whole runs.
    """

    def __init__(
        self,
        game: Game,
        runs: Snapshots,
        origins: Mapping[str, dict[int, dict[str, Origin]]],
        strategies: Mapping[str, Network],
    ) -> None:
        self.game, self._all_seats = game, tuple(range(game.agents))
        self.snapshots: list[Snapshot] = []
        self.seeds: list[int] = []
        self._met: list[frozenset[int]] = []  # the origins of all that each row's run has held
        self._numbers = collections.defaultdict(itertools.count().__next__)  # of the trainings
        self._rosters: list[Roster] = []
        self.wholes = []
        for run, seeds in runs.items():
            teams = [self._enter_seed(now, origins[run][seed]) for seed, now in seeds.items()]
            self.seeds += [seed for seed, team in zip(seeds, teams, strict=True) for _ in team]
            self.wholes.append(Entrant(run, teams, self._all_seats, run))
        self.roster = Roster.join(self._rosters)
        self._parts = {whole: self._split(whole) for whole in self.wholes}
        parts = [part for own in self._parts.values() for part in own]

        taken = {OWN_SEED, *runs, *(part.label for part in parts)}
        scripted = {seats: [] for seats in [self._all_seats, *(part.seats for part in parts)]}
        for choice, name in enumerate(strategies):
            # As one architecture, so that they share their compiled matches.
            policy = Fixed(OneOf(tuple(strategies.values()), jnp.int32(choice)))
            roster = Roster.scripted(game, policy)
            label = f"{name} (scripted)" if name in taken else name
            for seats, entrants in scripted.items():
                rows = self._enter(roster, frozenset(), seats=np.isin(self._all_seats, seats)[None])
                entrants.append(Entrant(label, [rows], seats))
        self.roster = Roster.join(self._rosters)

        self.sections = [
            Section(
                ANY_SEAT if seats == self._all_seats else " ".join(map(str, seats)),
                [part for part in parts if part.seats == seats] + scripted[seats],
                [*self._columns_for(seats), *scripted[self._all_seats]],
            )
            for seats in sorted({part.seats for part in parts})
        ]
        self.square = [*self._columns_for(self._all_seats), *scripted[self._all_seats]]

    def origins(self, team: Rows) -> frozenset[int]:
        """Return the trainings that a team's agents came from."""
        return frozenset(self.roster.origin[team].tolist()) - {SCRIPTED}

    def are_strangers(self, one: Rows, other: Rows) -> bool:
        """Return True if neither team has trained with the other, or with agents of its origin."""
        return not any(self.origins(a) & self._met[b[0]] for a, b in [(one, other), (other, one)])

    def pairings(self, row: Teams, column: Teams, are_fresh: bool = False) -> list[tuple[int, int]]:
        """Return the pairs of teams that are strangers, as fresh learners are, or else all."""
        pairs = list(itertools.product(range(len(row)), range(len(column))))
        apart = [(i, j) for i, j in pairs if are_fresh or self.are_strangers(row[i], column[j])]
        return apart or pairs

    def matches(self, ours: Rows, theirs: Rows, **options: Any) -> Matches:
        """Return the `matches_between` two teams, checked for fairness."""
        matches = matches_between(self.game, self.roster, ours, theirs, **options)
        are_strangers = self.are_strangers(ours, theirs) and not options.get("ally_seats")
        check_fairness(self.roster, matches, ours, are_strangers)
        return matches

    def _enter(self, roster: Roster, met: frozenset[int], **fields: np.ndarray) -> Rows:
        self._rosters.append(replace_unchecked(roster, **fields))
        self._met += [met] * len(roster)
        return np.arange(len(self._met) - len(roster), len(self._met))

    def _enter_seed(self, now: Snapshot, by_group: dict[str, Origin]) -> Rows:
        roster, origins = Roster.of(self.game, now.population), list(by_group.values())
        group = roster.group[np.asarray(now.founders)]
        origin = np.array([self._numbers[each.training] for each in origins])[group]
        met = frozenset(self._numbers[training] for training in origins[0].met)
        self.snapshots += [now] * len(roster)
        return self._enter(roster, met, group=group, origin=origin)

    def _split(self, whole: Entrant) -> list[Entrant]:
        """Split a run by its groups, or without any by its seats, if those differ and are few."""
        seats, group, first = self.roster.seats, self.roster.group, whole.teams[0]
        names = list(dict.fromkeys(x.name for x in self.snapshots[first[0]].population.groups))
        if len(names) <= 1:
            if seats[first].all() or len(first) > min(len(whole.seats), MAX_SEATS_APART):
                return [whole]
            names, group = [f"seat {seat}" for seat in whole.seats], self.roster.home
        parts = []
        for index, name in enumerate(names):
            # A hook may have replaced all of a group's agents, or put copies in other seats.
            teams = [rows for team in whole.teams if len(rows := team[group[team] == index])]
            by_seats = grouped(teams, lambda x: tuple(np.flatnonzero(seats[x].any(0)).tolist()))
            for taken, own in by_seats.items():
                label = f"{whole.label} / {name}" + f" in {list(taken)}" * (len(by_seats) > 1)
                parts.append(Entrant(label, own, taken, whole.run))
        return parts

    def _columns_for(self, seats: tuple[int, ...]) -> Iterator[Entrant]:
        """Yield the groups that can fill the other seats alone, and runs whose groups cannot."""
        needed = set(self._all_seats) - set(seats if len(seats) == 1 else ())
        for whole, parts in self._parts.items():
            yield from (part for part in parts if needed <= set(part.seats))
            if any(0 < len(needed & set(part.seats)) < len(needed) for part in parts):
                yield whole
