"""The rows and columns of a league of some runs, whether of their agents or of their rules."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping

import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.roster import Roster
from pola_eqx.analysis.findings import HeatMap, Row, Snapshots
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.evaluation.league import Origin, Team
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Snapshot
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import Fixed
from pola_eqx.networks.one_of import OneOf

OWN_SEED = "own seed"
ANY_SEAT = "any"
MAX_SEATS_APART = 8  # beyond which a run without groups has one row, the mean over its seats


@dataclasses.dataclass(frozen=True, eq=False)
class Entrant:
    """The agents behind a row or a column: a team for each seed, and the seats that they take.

    Unless they are scripted, `run` is the label of their run, and `snapshots` has its seeds.
    """

    label: str
    teams: tuple[Team, ...]
    seats: tuple[int, ...]
    run: str | None = None
    snapshots: Mapping[int, Snapshot] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Section:
    """Rows that take the same `seats`, and so can be compared, and the columns that they meet."""

    seats: str
    rows: list[Entrant]
    columns: list[Entrant]

    def heat_map(self, method: str, cells: list[Row], text: Callable[[Row], str]) -> HeatMap:
        """Lay out the section's `cells`, which come row by row, each with its `text`."""
        title, shape = "Reward per round of the row against the column", (len(self.rows), -1)
        if self.seats != ANY_SEAT:
            title += f", with the row in seat{'s' * (' ' in self.seats)} "
            title += self.seats.replace(" ", ", ")
        rewards = np.reshape([cell["reward"] for cell in cells], shape)
        texts = np.reshape([text(cell) for cell in cells], shape).tolist()
        columns = [cell["against"] for cell in cells[: rewards.shape[1]]]
        return HeatMap(f"{title},\n{method}", [x.label for x in self.rows], columns, rewards, texts)


@dataclasses.dataclass(frozen=True)
class Entrants:
    """Everyone in a league. `parts` has each run's groups, or its seats, or else the whole run."""

    game: Game
    roster: Roster
    wholes: list[Entrant]
    parts: list[list[Entrant]]
    scripted: dict[tuple[int, ...], list[Entrant]]

    def sections(self) -> list[Section]:
        """Return a section for each set of seats that some agents take."""
        parts, sections = [part for own in self.parts for part in own], []
        for seats in sorted({part.seats for part in parts}):
            rows = [part for part in parts if part.seats == seats] + self.scripted[seats]
            columns = [*self._columns_for(seats), *self.scripted[self._all_seats]]
            text = ANY_SEAT if seats == self._all_seats else " ".join(map(str, seats))
            sections.append(Section(text, rows, columns))
        return sections

    def for_any_seat(self) -> Section:
        """Return one square section, of whole runs where their groups cannot take every seat."""
        entrants = [*self._columns_for(self._all_seats), *self.scripted[self._all_seats]]
        return Section(ANY_SEAT, entrants, entrants)

    @property
    def _all_seats(self) -> tuple[int, ...]:
        return tuple(range(self.game.agents))

    def _columns_for(self, seats: tuple[int, ...]) -> Iterator[Entrant]:
        """Yield the groups that can fill the other seats alone, and runs whose groups cannot."""
        needed = set(self._all_seats) - set(seats if len(seats) == 1 else ())
        for whole, parts in zip(self.wholes, self.parts, strict=True):
            yield from (part for part in parts if needed <= set(part.seats))
            if any(0 < len(needed & set(part.seats)) < len(needed) for part in parts):
                yield whole


def entrants_of(
    game: Game,
    runs: Snapshots,
    origins: Mapping[str, dict[int, dict[str, Origin]]],
    strategies: Mapping[str, Network],
) -> Entrants:
    """List `runs` and `strategies` in one roster. `origins` are by run, seed and group."""
    rosters, seeds_by_run, numbers = [], {}, {}

    def enter(roster: Roster) -> range:
        first = sum(map(len, rosters))
        rosters.append(roster)
        return range(first, first + len(roster))

    def number(training: str) -> int:
        return numbers.setdefault(training, len(numbers))

    for label, seeds in runs.items():
        for seed, now in seeds.items():
            roster, groups = Roster.of(game, now.population), list(origins[label][seed].values())
            group = roster.group[np.asarray(now.founders)]
            origin = np.array([number(each.training) for each in groups])[group]
            rows = enter(replace_unchecked(roster, group=group, origin=origin))
            met = frozenset(map(number, sorted(groups[0].met)))
            team = Team(np.array(rows), rows, now.population.groups, now.graph, met, seed)
            seeds_by_run.setdefault(label, []).append(team)
    trained, all_seats = Roster.join(rosters), tuple(range(game.agents))
    wholes = [
        Entrant(label, tuple(teams), all_seats, label, runs[label])
        for label, teams in seeds_by_run.items()
    ]
    parts = [_parts_of(whole, trained) for whole in wholes]

    taken = {OWN_SEED, *seeds_by_run, *(part.label for own in parts for part in own)}
    scripted = {seats: [] for seats in [all_seats, *(x.seats for own in parts for x in own)]}
    for choice, name in enumerate(strategies):
        # As one architecture, so that they share their compiled matches.
        roster = Roster.scripted(game, Fixed(OneOf(tuple(strategies.values()), jnp.int32(choice))))
        for seats, entrants in scripted.items():
            rows = enter(replace_unchecked(roster, seats=np.isin(all_seats, seats)[None]))
            label = f"{name} (scripted)" if name in taken else name
            entrants.append(Entrant(label, (Team(np.array(rows)),), seats))
    return Entrants(game, Roster.join(rosters), wholes, parts, scripted)


def _parts_of(whole: Entrant, roster: Roster) -> list[Entrant]:
    """Split a run by its groups, or without any by its seats, if those differ and are few."""
    seats, group = roster.seats, roster.group
    names = list(dict.fromkeys(each.name for each in whole.teams[0].groups))
    if len(names) <= 1:
        rows = whole.teams[0].rows
        if seats[rows].all() or len(rows) > min(len(whole.seats), MAX_SEATS_APART):
            return [whole]
        names, group = [f"seat {seat}" for seat in whole.seats], roster.home
    parts: dict[tuple[str, tuple[int, ...]], list[Team]] = {}
    for index, name in enumerate(names):
        for team in whole.teams:
            if len(rows := team.rows[group[team.rows] == index]):  # unless a hook has replaced all
                taken = tuple(np.flatnonzero(seats[rows].any(axis=0)).tolist())
                parts.setdefault((name, taken), []).append(dataclasses.replace(team, rows=rows))
    uses = collections.Counter(name for name, _ in parts)
    return [
        dataclasses.replace(
            whole,
            label=f"{whole.label} / {name}" + f" in {list(taken)}" * (uses[name] > 1),
            teams=tuple(teams),
            seats=taken,
        )
        for (name, taken), teams in parts.items()
    ]
