"""What leagues must give, by plain enumeration."""

import itertools
from collections import namedtuple
from statistics import fmean

from tests.combinations import expected
from tests.combinations.expected import alone
from tests.combinations.witness import NAME

OWN_SEED = "own seed"

# `members` has the side's players in each seed, and `teams` all the players of its run.
Side = namedtuple("Side", "s members teams")


def sides(runs, whole=False):
    """Return the entrants by label, given each run's scenario and teams by label."""
    found = {}
    for label, (s, teams) in runs.items():
        by_seat = not (s.groups or is_square(runs)) and s.agents == s.seats
        for own in teams[0]:
            name = None if whole else f"seat {own.identity}" if by_seat else own.group
            members = [
                [x for x in players if whole or (x.identity == own.identity if by_seat else x.group == name)]
                for players in teams
            ]
            found[f"{label} / {name}" if name else label] = Side(s, members, teams)
    return found


def is_square(runs):
    return all(len(x.seats) == s.seats for s, teams in runs.values() for x in teams[0])


def scripted(s, seats):
    player = expected.stranger(s)._replace(seats=seats)
    return Side(s, [[player]], None)


def seats_of(side):
    return tuple(sorted({seat for x in side.members[0] for seat in x.seats}))


def fillings(side, members, table):
    """List the ways in which one seed of a column fills the empty seats, with their chances."""
    s, empty = side.s, [seat for seat, x in enumerate(table) if x is None]
    if side.teams and s.agents > s.seats:
        pool = [x._replace(trained=x.seats) for x in members]
        ways = list(expected.drawn(table, pool, expected.scarcest_first(s, pool)))
        if ways or len(members) >= len(empty):
            return ways
    members = sorted(members, key=lambda x: x.trained)
    if all(len(x.seats) == s.seats for x in members):  # in cyclic order, from each of them
        after = expected.from_seat(range(s.seats), next(i for i in range(s.seats) if i not in empty))[1:]
        ways = [
            {seat: members[(turn + k) % len(members)] for k, seat in enumerate(after)}
            for turn in range(len(members))
        ]
    else:
        ways = [{x.trained[0]: x for x in members}]
    ways = [way for way in ways if way.keys() >= set(empty)]
    return [(1 / len(ways), tuple(x or way[seat] for seat, x in enumerate(table))) for way in ways]


def pairs_of_seeds(row, column):
    """Return the pairs that meet, and whether they are strangers."""
    pairs = list(itertools.product(row.members, column.members))
    apart = [(a, b) for a, b in pairs if a[0].origin is None or a[0].origin != b[0].origin]
    return apart or pairs, bool(apart)


def cell(row, column):
    """Return the row's reward among the column's agents, or None if they cannot fill its tables."""
    rewards = []
    for ours, theirs in pairs_of_seeds(row, column)[0]:
        by_agent = []
        for own in ours:
            ways = [(seat, fillings(column, theirs, alone(row.s, own, seat))) for seat in own.seats]
            if not all(each for _, each in ways):
                return None
            by_seat = [[(w, table, seat) for w, table in each] for seat, each in ways]
            by_agent.append(fmean(expected.mean(row.s, each) for each in by_seat))
        rewards.append(fmean(by_agent))
    return fmean(rewards)


def own_seed(row):
    if row.teams is None:
        return cell(row, scripted(row.s, tuple(range(row.s.seats))))
    return fmean(
        fmean(expected.mean(row.s, expected.with_partners(row.s, team, x.identity)) for x in ours)
        for team, ours in zip(row.teams, row.members, strict=True)
    )


def league(runs):
    """Return the reward by row, the row's seats and column."""
    s, entrants, cells = next(iter(runs.values()))[0], sides(runs), {}
    everywhere = tuple(range(s.seats))
    rows = [*entrants.items(), *((NAME, scripted(s, x)) for x in set(map(seats_of, entrants.values())))]
    for label, row in rows:
        rewards = {NAME: cell(row, scripted(s, everywhere)), OWN_SEED: own_seed(row)}
        for run, (own, teams) in runs.items():
            groups = {k: cell(row, x) for k, x in entrants.items() if x.teams is teams}
            groups = {k: x for k, x in groups.items() if x is not None}
            rewards |= groups or {run: cell(row, Side(own, teams, teams))}
        seats = "any" if seats_of(row) == everywhere else " ".join(map(str, seats_of(row)))
        cells |= {(label, seats, against): reward for against, reward in rewards.items()}
    return cells
