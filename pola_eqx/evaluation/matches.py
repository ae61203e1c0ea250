"""Matches as integers: making fair ones between two sides, and checking them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from pola_eqx.agents.roster import SCRIPTED, Roster, check_seats
from pola_eqx.core.settings import checked_count
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game

MOST = 25  # matches for each agent, by default

Rows = Int[np.ndarray, " _"]
Side = Sequence[int] | Int[ArrayLike, " _"]
_MOST_LISTED = 100_000  # seatings of a side whose groups overlap in their seats


class Matches(NamedTuple):
    """Matches among the rows of a `Roster`. A score is their weighted mean.

    Attributes:
        rows: The roster's row in each seat.
        focal: The seat whose reward counts.
        weight: Each match's share in the score.
        is_sample: Whether they were drawn from more, so that an error must cover that draw.
    """

    rows: Int[ArrayLike, "match seat"]
    focal: Int[ArrayLike, " match"]
    weight: Float[ArrayLike, " match"]
    is_sample: Bool[ArrayLike, ""] = False


class Choice(NamedTuple):
    """One part of a seating, with `total` equally likely options, each a row of integers.

    `cycle` draws `fair` of them, in which every agent comes equally often.
    """

    total: int
    options: Callable[[], Int[np.ndarray, "option _"]]
    fair: int
    cycle: Callable[[np.random.Generator], Int[np.ndarray, "option _"]]


def matches_between(
    game: Game,
    roster: Roster,
    ours: Side,
    theirs: Side,
    *,
    allies: Side = (),
    ally_seats: int = 0,
    most: int = MOST,
    seed: int = 0,
) -> Matches:
    """Seat each of `ours` in each seat that it may take, among `theirs`.

    The result is every such seating, or if there are too many, a sample in which each agent of a
    side still weighs the same: exactly, or on average if its groups share only some seats. Agents
    who trained at one table keep their order round it.

    Args:
        game: The game. If it is `symmetric`, seatings that are rotations of each other are one.
        roster: Everyone who may play.
        ours: The rows whose rewards count.
        theirs: The rows that fill the other seats. If they are too few, some sit twice. A row
            that is also one of `ours` meets its own copy, as it meets any other.
        allies: More rows, which take `ally_seats` of the other seats, in every way.
        ally_seats: How many seats those take.
        most: About how many matches each of `ours` plays at most.
        seed: Decides the sample.

    Returns:
        The matches, whose weights add up to 1.

    Raises:
        SettingError: If a side has no agent for a seat that it must fill.
    """
    ours, theirs, allies = (_checked_rows(roster, each) for each in (ours, theirs, allies))
    if not len(ours):
        raise SettingError("ours", "expected at least one row")
    if ally_seats not in (range(1, game.agents) if len(allies) else [0]):
        raise SettingError("ally_seats", f"expected 1 to {game.agents - 1} with allies, else 0")
    seats, generator = roster.seats, np.random.default_rng(seed)
    may_rotate = seats[np.concatenate([ours, theirs, allies])].all() and game.symmetric
    focal_seats = [0] if may_rotate else np.flatnonzero(seats[ours].any(axis=0)).tolist()
    parts = []
    for focal in focal_seats:
        own, others = ours[seats[ours, focal]], (focal + np.arange(1, game.agents)) % game.agents
        choices = [seatings(own, 1, False), _subsets(len(others), ally_seats)]
        places = []
        for side in (theirs, allies)[: 1 + bool(ally_seats)]:
            kinds = _seatings_by_kind(roster, side, others)
            places.append(np.argsort(np.concatenate([each for each, _ in kinds])))
            choices += [choice for _, choice in kinds]
        budget = math.ceil(checked_count("most", most) * len(ours) / len(focal_seats))
        chosen, weight, is_sample = combined(choices, budget, generator)
        focal_rows, is_ally, *sides = np.split(
            chosen, 1 + len(others) * np.arange(len(places) + 1), axis=1
        )
        sides = [side[:, order] for side, order in zip(sides, places, strict=True)]
        rows = np.column_stack([focal_rows, np.where(is_ally, sides[-1], sides[0])])
        seated = np.column_stack([np.roll(rows, focal, axis=1), np.full(len(rows), focal)])
        parts.append((seated, weight / len(focal_seats), is_sample))
    seated, weights, are_samples = zip(*parts, strict=True)
    distinct, of_each = np.unique(np.concatenate(seated), axis=0, return_inverse=True)
    weight = np.bincount(of_each.ravel(), np.concatenate(weights))
    return Matches(distinct[:, :-1], distinct[:, -1], weight, any(are_samples))


def in_role_order(
    rows: Int[np.ndarray, "match seat"], focal: Int[np.ndarray, " match"]
) -> Int[np.ndarray, "match seat"]:
    """Return each match's rows from its focal seat on, round the table."""
    seats = rows.shape[1]
    return np.take_along_axis(rows, (focal[:, None] + np.arange(seats)) % seats, axis=1)


def check_matches(roster: Roster, matches: Matches) -> Matches:
    """Return `matches` as NumPy arrays, unless one seats an agent where it may not sit."""
    rows, focal, weight = map(np.asarray, matches[:3])
    seats = roster.seats
    needed = (rows.size // seats.shape[1] or 1, seats.shape[1])
    if (rows.shape, focal.shape, weight.shape) != (needed, needed[:1], needed[:1]):
        shapes = f"{rows.shape}, {focal.shape} and {weight.shape}"
        raise AxisError(
            f"each match needs {seats.shape[1]} rows, a focal seat and a weight, got {shapes}"
        )
    _checked_rows(roster, rows.ravel())
    if focal.dtype.kind not in "iu" or not np.isin(focal, range(seats.shape[1])).all():
        raise SettingError("focal", f"expected seats from 0 to {seats.shape[1] - 1}")
    check_seats(roster, rows[weight != 0])
    return Matches(rows, focal, weight.astype(float), bool(matches.is_sample))


def check_fairness(roster: Roster, matches: Matches, ours: Rows, are_strangers: bool) -> None:
    """Refuse matches that favour one of `ours` over its like, or let partners pass as strangers."""
    rows, focal, weight, _ = map(np.asarray, check_matches(roster, matches))
    own, origin = rows[np.arange(len(rows)), focal], roster.origin
    totals = np.bincount(own, weight, len(roster))[ours]
    _, first, kind = np.unique(roster.seats[ours], axis=0, return_index=True, return_inverse=True)
    if not (np.isclose(totals.sum(), 1) and np.allclose(totals, totals[first][kind.ravel()])):
        raise SettingError("matches", "the agents of a side must weigh the same, and 1 in all")
    shared = (origin[rows] == origin[own, None]).sum(axis=1) > 1
    if are_strangers and (shared & (origin[own] != SCRIPTED)).any():
        raise SettingError("matches", "strangers must come from different trainings")


def _checked_rows(roster: Roster, side: Side) -> Rows:
    rows = np.asarray(side)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(roster)):
        raise SettingError("rows", f"expected whole numbers from 0 to {len(roster) - 1}")
    return rows.astype(int)


def _seatings_by_kind(roster: Roster, side: Rows, seats: Rows) -> list[tuple[Rows, Choice]]:
    """Split `seats` into sets that different agents of `side` fill, each with its seatings."""
    home, may_sit = roster.home[side], roster.seats[side][:, seats]
    is_one_table = bool((home != SCRIPTED).all()) and len(set(home)) == len(side)
    if is_one_table and not may_sit.all() and set(seats) <= set(home):
        may_sit = home[:, None] == seats  # some cannot move round the table, so none does
    for seat in seats[~may_sit.any(axis=0)]:
        raise SettingError("matches", f"a side has no agent who may sit in seat {seat}")
    order = np.argsort(home, kind="stable")
    kinds, kind_of_seat = np.unique(may_sit[order], axis=1, return_inverse=True)
    places = [np.flatnonzero(kind_of_seat.ravel() == kind) for kind in range(kinds.shape[1])]
    choices = [
        seatings(side[order][kind], len(own), is_one_table)
        for kind, own in zip(kinds.T, places, strict=True)
    ]
    if (kinds.sum(axis=1) > 1).any() and len(side) >= len(seats):
        return [(np.concatenate(places), _without_repeats(choices))]
    return list(zip(places, choices, strict=True))


def _without_repeats(choices: list[Choice]) -> Choice:
    """Join seatings that draw on the same agents, keeping those in which no one sits twice."""
    generator = np.random.default_rng(0)
    tables, _, is_sample = combined(choices, _MOST_LISTED, generator)
    tables = tables[(np.diff(np.sort(tables, axis=1), axis=1) != 0).all(axis=1)]
    if len(tables) < (_MOST_LISTED / 100 if is_sample else 1):
        raise SettingError("matches", "a side's groups overlap in their seats, with too few agents")
    total = _MOST_LISTED**2 if is_sample else len(tables)  # a sample must not pass for them all
    return Choice(total, lambda: tables, 1, lambda generator: generator.choice(tables, 1))


def seatings(members: Int[np.ndarray, " member"], seats: int, keeps_order: bool) -> Choice:
    """Choose how to give so many `seats` to different `members`, perhaps only in their order."""
    size, places = len(members), np.arange(seats)
    rotations, taken = (np.arange(size)[:, None] + places) % size, min(size, len(places))
    if keeps_order:
        return Choice(size, lambda: members[rotations], size, lambda _: members[rotations])
    return Choice(
        math.perm(size, taken),
        lambda: np.array(list(itertools.permutations(members, taken)))[:, places % taken],
        size,
        lambda generator: generator.permutation(members)[rotations],
    )


def _subsets(places: int, chosen: int) -> Choice:
    """Choose which of so many `places` are the `chosen` ones, marked by a 1."""
    every, count = np.arange(places), math.comb(places, chosen)
    rotations = (every[:count, None] + every) % places
    return Choice(
        count,
        lambda: 1 * np.array([np.isin(every, x) for x in itertools.combinations(every, chosen)]),
        len(rotations),
        lambda generator: 1 * (generator.permutation(places) < chosen)[rotations],
    )


def combined(
    choices: list[Choice], budget: int, generator: np.random.Generator
) -> tuple[Int[np.ndarray, "match _"], Float[np.ndarray, " match"], bool]:
    """Return combinations of the choices' options, their weights, and whether they are a sample."""
    total = math.prod(choice.total for choice in choices)
    if total <= max(budget, *(choice.fair for choice in choices)):
        numbers = np.array(list(itertools.product(*(range(choice.total) for choice in choices))))
        picked = [choice.options()[own] for choice, own in zip(choices, numbers.T, strict=True)]
        return np.column_stack(picked), np.full(total, 1 / total), False
    # Each choice lays whole cycles along the interval from 0 to 1, and every piece between two
    # cuts is a match. So each agent has its exact share, even if the sides' sizes do not divide.
    if (common := math.lcm(*(choice.fair for choice in choices))) <= 2 * budget:
        budget = math.ceil(budget / common) * common
    cycles = [[x.cycle(generator) for _ in range(math.ceil(budget / x.fair))] for x in choices]
    laid = [generator.permutation(np.concatenate(each)) for each in cycles]
    cuts = np.unique(np.concatenate([np.arange(len(x) + 1) / len(x) for x in laid]))
    middles = (cuts[1:] + cuts[:-1]) / 2
    return np.column_stack([x[(middles * len(x)).astype(int)] for x in laid]), np.diff(cuts), True
