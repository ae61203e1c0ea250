"""The rows and columns of a league of some runs, whether of their agents or of their rules."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.roster import Roster
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.errors import RunError
from pola_eqx.evaluation.league import Team
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import Fixed
from pola_eqx.networks.one_of import OneOf
from pola_eqx.runs.behaviour import is_same_game
from pola_eqx.runs.origins import origins_of
from pola_eqx.runs.trained import TrainedRun, finite_populations

OWN_SEED = "own seed"
ANY_SEAT = "any"
MAX_SEATS_APART = 8  # beyond which a run without groups has one row, the mean over its seats


@dataclasses.dataclass(frozen=True, eq=False)
class Entrant:
    """The agents behind a row or a column: a team for each seed, and the seats that they take."""

    label: str
    teams: tuple[Team, ...]
    seats: tuple[int, ...]
    run: TrainedRun | None = None


@dataclasses.dataclass(frozen=True)
class Section:
    """Rows that take the same `seats`, and so can be compared, and the columns that they meet."""

    seats: str
    rows: list[Entrant]
    columns: list[Entrant]

    def title(self, title: str) -> str:
        """Return `title`, with the seats unless they are any."""
        seats = f"seat{'s' * (' ' in self.seats)} {self.seats.replace(' ', ', ')}"
        return title if self.seats == ANY_SEAT else f"{title}, with the row in {seats}"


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
    game: Game, runs: Mapping[str, TrainedRun], strategies: Mapping[str, Network]
) -> Entrants:
    """List every sound seed of `runs`, and the `strategies`, in one roster."""
    rosters, seeds_by_run, numbers = [], {}, {}

    def enter(roster: Roster) -> range:
        first = sum(map(len, rosters))
        rosters.append(roster)
        return range(first, first + len(roster))

    def number(training: str) -> int:
        return numbers.setdefault(training, len(numbers))

    for label, run in runs.items():
        origins = origins_of(run.folder)
        for seed, population in finite_populations(run).items():
            roster, groups = Roster.of(game, population), list(origins[seed].values())
            group = roster.group[run.founders(seed)]
            origin = np.array([number(each.training) for each in groups])[group]
            rows = enter(replace_unchecked(roster, group=group, origin=origin))
            met = frozenset(map(number, sorted(groups[0].met)))
            team = Team(np.array(rows), rows, population.groups, run.graph(seed), met, seed)
            seeds_by_run.setdefault(label, []).append(team)
    if not rosters:
        raise RunError("no league can be played: every seed went non-finite")
    trained, all_seats = Roster.join(rosters), tuple(range(game.agents))
    wholes = [
        Entrant(label, tuple(teams), all_seats, runs[label])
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


def game_as_left(runs: Mapping[str, TrainedRun], rounds: int | None = None) -> Game:
    """Return the one game in which every sound seed ended, after any changes by hooks."""
    games = {}
    for label, run in runs.items():
        failed = run.checkpoint.arrays["failed"].any(axis=1)
        by_seed = [run.game(seed) for seed in np.array(run.experiment.seeds)[~failed]] or [
            run.game()
        ]
        if not eqx.tree_equal(*by_seed):
            raise RunError(
                f"no league can be played: hooks left the seeds of {label} with different games"
            )
        games[label] = by_seed[0]
    return common_game(games, rounds)


def common_game(games: Mapping[str, Game], rounds: int | None = None) -> Game:
    """Return the game that all are but for their length, with `rounds` or else the longest."""
    rounds = rounds or max(game.rounds for game in games.values())
    (first, game), *others = (
        (label, each if each.rounds == rounds else dataclasses.replace(each, rounds=rounds))
        for label, each in games.items()
    )
    for label, other in others:
        if not is_same_game(game, other):
            raise RunError(f"no league can be played: {first} and {label} have different games")
    return game


def _parts_of(whole: Entrant, roster: Roster) -> list[Entrant]:
    """Split a run by its groups, or without any by its seats, if those differ and are few."""
    seats, group = roster.seats, roster.group
    names = list(dict.fromkeys(each.name for each in whole.teams[0].groups))
    if len(names) <= 1:
        if seats[whole.teams[0].rows].all() or len(whole.teams[0].rows) > min(
            len(whole.seats), MAX_SEATS_APART
        ):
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
        Entrant(
            f"{whole.label} / {name}" + f" in {list(taken)}" * (uses[name] > 1),
            tuple(teams),
            taken,
            whole.run,
        )
        for (name, taken), teams in parts.items()
    ]
