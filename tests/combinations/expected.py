"""What each tool must give, by plain enumeration. Nothing here asks the library who sits where.

A table is a tuple with a `Player` for each seat, and a match is `(weight, table, focal seat)`.
"""

import itertools
import math
from collections import defaultdict, namedtuple
from statistics import fmean

from tests.combinations.witness import NAME, PRIZE, SIGNATURE, chance, move, pay

# `trained` and `seats` are where it sat in training, and where a tool may seat it.
Player = namedtuple("Player", "signature identity is_scripted trained seats group origin")


def stranger(s):
    return Player(SIGNATURE, -1, True, tuple(range(s.seats)), tuple(range(s.seats)), None, None)


def team(s, signatures=None, origin=0):
    """List the players of one seed, given their first signatures."""
    groups = [group for group in s.groups for _ in range(group.count)] or [None] * s.agents
    signatures, players = signatures or [0] * s.agents, []
    for i, (group, trained) in enumerate(zip(groups, trained_seats(s), strict=True)):
        seats = tuple(range(s.seats)) if s.symmetric and not (group and group.seats) else trained
        is_scripted = bool(group and group.scripted)
        own = signatures[groups.index(group) if group and group.share_weights else i]
        own = SIGNATURE if is_scripted else own
        players.append(Player(own, i, is_scripted, trained, seats, group and group.name, origin))
    return players


def selected(s, players):
    """Apply the hook. An heir keeps its identity and its seats."""
    if s.hook != "selection":
        return players
    heir = players[s.heir]
    heir = players[0]._replace(identity=heir.identity, trained=heir.trained, seats=heir.seats)
    return [*players[: s.heir], heir, *players[s.heir + 1 :]]


def trained_seats(s):
    everywhere = range(s.seats)
    places = [(x.seats, k) for x in s.groups for k in range(x.count)] or [(None, 0)] * s.agents
    if s.agents > s.seats:
        return [tuple(sorted(seats or everywhere)) for seats, _ in places]
    free = (seat for seat in everywhere if not any(seat in (x or ()) for x, _ in places))
    return [(seats[k] if seats else next(free),) for seats, k in places]


def refusal(s):
    """Return a pattern of the error with which `s` must be refused, or None if it can be run."""
    listed = [group for group in s.groups if group.seats]
    taken = [seat for group in listed for seat in group.seats]
    if s.agents == s.seats:
        if len(set(taken)) < len(taken) or any(len(x.seats) != x.count for x in listed):
            return "seat"
    else:
        players = team(s)
        filled = (sum(x[0] for x in with_partners(s, players, i)) for i in range(s.agents))
        if any(share < 1 - 1e-9 for share in filled):
            return "seat|neighbours"
    lists = [set(group.seats or ()) for group in s.groups for _ in range(group.count)]
    return "non-finite" if s.hook == "selection" and lists and lists[0] != lists[s.heir] else None


def totals(matches, key):
    """Add up the weights of the matches that have the same `key(table, seat)`."""
    found = defaultdict(float)
    for weight, table, seat in matches:
        found[key(table, seat)] += weight
    return found


def drawn(table, candidates, order):
    """Fill the empty seats in `order`, each by a uniform draw among those left who may take it."""
    if (seat := next((seat for seat in order if table[seat] is None), None)) is None:
        yield 1.0, tuple(table)
        return
    eligible = [x for x in candidates if seat in x.trained]
    for chosen in eligible:
        left = [x for x in candidates if x is not chosen]
        for weight, full in drawn([*table[:seat], chosen, *table[seat + 1 :]], left, order):
            yield weight / len(eligible), full


def scarcest_first(s, players):
    """Order the seats by how many may take them. Those open to the same agents stay together."""
    takers = [[seat in x.trained for x in players] for seat in range(s.seats)]
    return sorted(range(s.seats), key=lambda seat: (sum(takers[seat]), takers.index(takers[seat])))


def alone(s, player, seat, rest=None):
    return tuple(player if place == seat else rest for place in range(s.seats))


def with_partners(s, players, agent):
    """List the matches of an agent in training, which are those of its `self_play`."""
    own = players[agent]
    if s.agents == s.seats:
        return [(1.0, tuple(sorted(players, key=lambda x: x.trained)), own.trained[0])]
    near, order = [players[i] for i in s.neighbours[agent]], scarcest_first(s, players)
    return [
        (weight / len(own.trained), table, seat)
        for seat in own.trained
        for weight, table in drawn(alone(s, own, seat), near, order)
    ]


def in_training(s, players, agent):
    """As `with_partners`, where a pool's scripted partners replace half of the co-players."""
    matches = with_partners(s, players, agent)
    if s.scripted != "partners":
        return matches
    return [
        (weight / 2 ** (s.seats - 1), mixed, seat)
        for weight, table, seat in matches
        for mixed in itertools.product(
            *([x] if place == seat else [x, stranger(s)] for place, x in enumerate(table))
        )
    ]


def from_seat(table, seat):
    return [*table[seat:], *table[:seat]]


def move_of(s, table, seat, before=(0,)):
    """Return the move of `seat`, whose observation begins with `before`."""
    seen = [*before, 0 if s.symmetric else seat]
    if s.identities and not table[seat].is_scripted:
        seen += [x.identity == i for x in from_seat(table, seat)[1:] for i in range(s.agents)]
    return move(table[seat].signature, seen)


def earns(s, table, seat):
    moves = [move_of(s, table, place) for place in range(s.seats)]
    return PRIZE * pay(0 if s.symmetric else seat, from_seat(moves, seat))


def mean(s, matches, measure=earns):
    return sum(weight * measure(s, table, seat) for weight, table, seat in matches)


def scores(s, players, measure=earns):
    """Return each score that a run must have, by agent."""
    found = []
    for agent, own in enumerate(players):
        matches = {"self_play": with_partners(s, players, agent)}
        if s.society:
            guest = stranger(s)._replace(identity=agent)
            matches["defector"] = [
                (weight, tuple(guest if x is own else x for x in table), seat)
                for weight, table, seat in matches["self_play"]
            ]
        else:
            matches[f"vs_{NAME}"] = among(s, own, stranger(s))
        if len(own.seats) == s.seats:
            matches["vs_copy"] = among(s, own, own)
        found.append({name: mean(s, each, measure) for name, each in matches.items()})
    return {name: [x.get(name, math.nan) for x in found] for name in set().union(*found)}


def among(s, own, other):
    return [(1 / len(own.trained), alone(s, own, seat, other), seat) for seat in own.trained]


# The game of two actions.


def cooperates(s, table, seat, last_round=None):
    """Return the chance of cooperating at the start, or after a round such as "CD"."""
    letters = last_round.ljust(s.seats, last_round[-1]) if last_round else "S" * s.seats
    return chance(move_of(s, table, seat, [x == y for x in letters for y in "DCS"]))


def expects(s, table, seat, own=None):
    """Return what `seat` earns on average, if it cooperates with the chance `own` or as it does."""
    chances = from_seat([cooperates(s, table, place) for place in range(s.seats)], seat)
    chances[0] = chances[0] if own is None else own
    return PRIZE * sum(
        pay(0 if s.symmetric else seat, actions)
        * math.prod(p if action else 1 - p for p, action in zip(chances, actions, strict=True))
        for actions in itertools.product((0, 1), repeat=s.seats)
    )


def best(s, table, seat):
    return max(expects(s, table, seat, own) for own in (0, 1))


def of_partners(s, players, agent, measure):
    """Average `measure` over an agent's matches, and over its partners in each."""
    return sum(
        weight * fmean(measure(s, table, other) for other in range(s.seats) if other != seat)
        for weight, table, seat in with_partners(s, players, agent)
    )


def first_match(s, players, agent):
    """Return the table and the seat at which a probe asks an agent."""
    seat = players[agent].trained[0]

    return next(x for x in with_partners(s, players, agent) if x[2] == seat)[1:]
