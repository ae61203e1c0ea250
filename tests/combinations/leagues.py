"""What leagues must give, by plain enumeration."""

import itertools
import math
from collections import namedtuple
from functools import partial
from statistics import fmean

from tests.combinations import expected
from tests.combinations.expected import from_seat, totals
from tests.combinations.witness import NAME

OWN_SEED = "own seed"

# A row or a column. `members` has its players in each seed, and `teams` all those of its run.
Side = namedtuple("Side", "s members teams")


def parts(label, s, teams):
    """Return a run's entrants by label: its groups, or its seats if they differ, or itself."""

    def label_of(x):
        name = x.group or (len(x.seats) == 1 and f"seat {x.identity}")
        return f"{label} / {name}" if name else label

    labels = dict.fromkeys(map(label_of, teams[0]))
    return {k: Side(s, [[x for x in y if label_of(x) == k] for y in teams], teams) for k in labels}


def scripted(s, seats=None):
    player = expected.stranger(s)
    return Side(s, [[player._replace(seats=seats or player.seats)]], None)


def seats_of(players):
    return tuple(sorted({seat for x in players for seat in x.seats}))


def columns(runs, needed):
    """Return the groups that can fill the `needed` seats, and each run with one that can help."""
    found = {}
    for label, (s, teams) in runs.items():
        for name, part in parts(label, s, teams).items():
            if needed <= set(own := seats_of(part.members[0])):
                found[name] = part
            elif needed & set(own):
                found[label] = Side(s, teams, teams)
    return found | {NAME: scripted(s)}


def fillings(s, members, own, seat):
    """List the tables, with their chances, at which `members` of a run of `s` are around `own`."""
    others = from_seat(range(s.seats), seat)[1:]
    eligible = [[x for x in members if place in x.seats] for place in others]
    homes = {x.trained[0]: x for x in members} if s.agents == s.seats else {}
    if homes.keys() >= set(others) and any(each != members for each in eligible):
        ways = [[homes[place] for place in others]]  # if some cannot move, none does
    elif homes and all(each == eligible[0] for each in eligible):
        circle = sorted(eligible[0], key=lambda x: x.trained)
        ways = [(from_seat(circle, k) * s.seats)[: s.seats - 1] for k in range(len(circle))]
    else:
        ways = list(itertools.product(*eligible))
        ways = [way for way in ways if len(set(way)) == len(way)] or ways
    return [(1 / len(ways), tuple(from_seat([own, *way], -seat)), seat) for way in ways]


def with_one_ally(of_allies, of_others, own, seat):
    """As `fillings` at three seats, where either of the other two holds an ally."""

    def shares(fill, role):
        return totals(fill(own, seat), lambda table, _: from_seat(table, seat)[role]).items()

    return [
        (p * q / 2, tuple(from_seat([own, x, y], -seat)), seat)
        for first, second in itertools.permutations([of_allies, of_others])
        for (x, p), (y, q) in itertools.product(shares(first, 1), shares(second, 2))
    ]


def across(ours, fill):
    """Weigh each seat of `ours` the same, and in it each agent that may take it."""
    seats = seats_of(ours)
    return [
        (weight / len(seats) / len(eligible), table, seat)
        for seat in seats
        for eligible in [[x for x in ours if seat in x.seats]]
        for own in eligible
        for weight, table, _ in fill(own, seat)
    ]


def are_strangers(one, other):
    """An origin is a seed, or a pair of it and a later run's seed that has met its agents."""

    def have_met(a, b):
        return a == b or any(isinstance(y, tuple) and y[0] == x for x, y in ((a, b), (b, a)))

    return not any(have_met(a, b) for a in origins(one) for b in origins(other))


def origins(players):
    return frozenset(x.origin for x in players) - {None}


def over_trainings(rewards):
    """Average pairs of origins and a reward, so that the copies of a training count once."""
    return fmean(fmean(x for key, x in rewards if key == unit) for unit in dict(rewards))


def cell(row, column, has_ally=False, by_row=False):
    """Return the row's reward among the column's agents, and whether they are strangers."""
    pairs = list(itertools.product(range(len(row.members)), column.members))
    apart = [(i, theirs) for i, theirs in pairs if are_strangers(row.members[i], theirs)]
    by_row, rewards = by_row and len(set(map(origins, row.members))) > 1, []
    for i, theirs in apart or pairs:
        # Allies are of the next seed that knows neither side, or at least not the row.
        ours, following = row.members[i], from_seat(row.members, i + 1)
        allies = max(following, key=lambda x: (are_strangers(x, ours), are_strangers(x, theirs)))
        fill = partial(fillings, column.s, theirs)
        fill = partial(with_one_ally, partial(fillings, row.s, allies), fill) if has_ally else fill
        reward = expected.mean(row.s, across(ours, fill))
        rewards.append(((origins(ours), by_row or origins(theirs)), reward))
    return over_trainings(rewards), bool(apart)


def own_seed(row):
    if row.teams is None:
        return cell(row, scripted(row.s))[0], False
    rewards = [
        (origins(ours), expected.mean(row.s, expected.with_partners(row.s, team, x.identity)))
        for team, ours in zip(row.teams, row.members, strict=True)
        for x in ours
    ]
    return over_trainings(rewards), False


def league(runs, by_row=False):
    """Return each cell by its row, the row's seats and its column. `runs` has `(s, teams)`.

    Each pair of trainings weighs the same, or `by_row` each of the row's, as in a league of rules.
    """
    cells, s = {}, runs["run"][0]
    rows = [each for label, run in runs.items() for each in parts(label, *run).items()]
    rows += [(NAME, scripted(s, x)) for x in {seats_of(row.members[0]) for _, row in rows}]
    for label, row in rows:
        own = seats_of(row.members[0])
        text = "any" if len(own) == s.seats else " ".join(map(str, own))
        needed = {other for seat in own for other in range(s.seats) if other != seat}
        cells |= {
            (label, text, k): cell(row, x, by_row=by_row) for k, x in columns(runs, needed).items()
        }
        cells[label, text, OWN_SEED] = own_seed(row)
    return cells


def fixation(runs):
    """Return the chance that a mutant takes over one table, by resident and mutant."""
    seats, chances = runs["run"][0].seats, {}
    kinds = columns(runs, set(range(seats)))
    for (resident, r), (mutant, m) in itertools.permutations(kinds.items(), 2):
        ours, theirs = ([cell(*x, k)[0] for k in range(seats - 1)] for x in ((m, r), (r, m)))
        leads = itertools.accumulate(a - b for a, b in zip(ours, theirs[::-1], strict=True))
        chances[resident, mutant] = 1 / (1 + sum(math.exp(-lead) for lead in leads))
    return chances
