"""The factors that features add, and seeded scenarios that combine them."""

import functools
import itertools
import operator
import random
import types
from collections import namedtuple

from tests.combinations import expected

# A new feature adds a line here, and says in `runs.py` how to ask for it.
FACTORS = {
    "tool": ["league", "rules", "training", "questions", "watch"],
    "size": ["table", "small", "large"],
    "seats": [2, 3],
    "symmetric": [True, False],
    "grouping": ["none", "one and others", "two", "three"],
    "listed": ["none", "in order", "permuted", "overlapping", "first only"],
    "share_weights": [False, True],
    "graph": ["everyone", "ring", "one way"],
    "identities": [False, True],
    "wrapper": ["none", "past", "game", "subclass", "algorithm"],
    "society": [False, True],
    "scripted": ["none", "by name", "by value", "partners"],
    "hook": ["none", "idle", "selection", "prize"],
    "rival": ["none", "other", "from_run", "copy"],
    "seeds": [1, 2, 3],
    "source": ["file", "modules"],
}
LEAGUES = ("league", "rules")

Group = namedtuple("Group", "name count seats share_weights scripted")


class Scenario(types.SimpleNamespace):
    """A value of each factor, and the `agents`, `groups` and `neighbours` that were drawn."""

    def but(self, **changes):
        return Scenario(**vars(self) | changes)

    def __str__(self):
        return f"{self.number}-{self.tool}"


def scenario(number, **chosen):
    """Draw the factors that are not `chosen`, and then the sizes. Return None if they conflict."""
    rng = random.Random(number)
    s = Scenario(number=number, **{k: rng.choice(values) for k, values in FACTORS.items()} | chosen)
    if s.tool not in LEAGUES:
        s.rival = "none"
    if s.size == "table" or s.society:
        s.graph = "everyone"
    sizes = {"table": [s.seats], "small": range(s.seats + 1, 8), "large": range(9, 16)}
    s.agents = rng.choice(sizes[s.size])
    if _conflicts(s):
        return None
    s.groups, s.neighbours = _groups(s, rng), _neighbours(s, rng)
    s.heir = s.agents - 1 if s.listed == "none" else 1
    return None if s.share_weights and (s.groups[0].count == 1 or s.groups[0].scripted) else s


def scenarios(count, **chosen):
    drawn = (scenario(number, **chosen) for number in itertools.count())
    return itertools.islice(filter(None, drawn), count)


def rival_of(s):
    """Return a plain scenario of the same game, with other numbers of seeds and agents."""
    other = s.but(groups=[], scripted="none", hook="none", graph="everyone", seeds=s.seeds % 3 + 1)
    other.agents = s.agents if s.identities else s.seats + s.number % 2
    return other.but(neighbours=_neighbours(other, None))


def example(**chosen):
    """Return a playable scenario with the `chosen` values, and each other factor's first."""
    plainest = {name: values[0] for name, values in FACTORS.items()}
    return next(s for s in scenarios(1000, **plainest | chosen) if not expected.refusal(s))


def with_rest_group(candidates, given):
    """Pick scenarios greedily, until with those `given` they have every playable pair."""

    bits, chosen = {}, []

    def pairs(s):
        values = [(name, vars(s)[name]) for name in FACTORS]
        return sum(1 << bits.setdefault(x, len(bits)) for x in itertools.combinations(values, 2))

    covered = functools.reduce(operator.or_, map(pairs, given), 0)
    left = [(s, pairs(s) & ~covered) for s in candidates]
    while left:
        left.sort(key=lambda each: -each[1].bit_count())
        best, covered = left.pop(0)
        if not expected.refusal(best):
            chosen.append(best)
            left = [(s, rest) for s, own in left if (rest := own & ~covered)]
    return chosen


def _conflicts(s):
    """Whether the factors mean nothing together, or would leave chance in the witness's pay."""
    needs_groups = s.listed != "none" or s.share_weights or s.scripted.startswith("by")
    return (
        (s.grouping == "none" and needs_groups)
        or (s.grouping == "three" and s.agents == 2)
        # A society pairs and seats at random, and has neither probes nor a picture.
        or (s.society and (s.seats == 3 or not s.symmetric or s.tool in ("questions", "watch")))
        or (s.source == "file" and s.wrapper in ("game", "algorithm"))
        or (s.rival == "from_run" and (s.source == "modules" or s.hook == "selection"))
        or (s.rival == "from_run" and s.grouping not in ("two", "three"))
        or (s.source == "modules" and s.rival == "copy" and s.tool == "rules")
        or (s.tool == "training" and s.hook == "selection")
        # There are too many tables to play them all.
        or (s.seats == 3 and s.agents > 6 and s.tool in (*LEAGUES, "questions"))
    )


def _groups(s, rng):
    names = {"none": [], "one and others": ["b", "others"], "two": "ba", "three": "cab"}[s.grouping]
    if not names:
        return []
    ends = [0, *sorted(rng.sample(range(1, s.agents), len(names) - 1)), s.agents]
    counts = [end - start for start, end in itertools.pairwise(ends)]
    order = list(range(s.seats))
    while s.listed == "permuted" and order == sorted(order):
        rng.shuffle(order)
    if s.size != "table":  # groups share out the seats, and a third may have the first one's
        ends = [0, *sorted(rng.sample(range(1, s.seats), min(len(names), s.seats) - 1)), s.seats]
    lists = itertools.cycle(order[start:end] for start, end in itertools.pairwise(ends))
    groups = []
    for place, (name, count, seats) in enumerate(zip(names, counts, lists, strict=False)):
        if s.listed == "overlapping":
            seats = rng.sample(order, rng.randint(1, s.seats))
        if s.listed == "first only":
            seats = None if place else order[-len(seats) :]
        seats = None if s.listed == "none" or name == "others" else seats
        is_scripted = s.scripted.startswith("by") and name == "b"
        groups.append(Group(name, count, seats, s.share_weights and place == 0, is_scripted))
    return groups


def _neighbours(s, rng):
    others = [[(i + step) % s.agents for step in range(1, s.agents)] for i in range(s.agents)]
    if s.graph == "ring":
        near = {step % s.agents for step in (-2, -1, 1, 2)}
        return [[j for j in own if (j - i) % s.agents in near] for i, own in enumerate(others)]
    if s.graph == "one way":
        return [rng.sample(own, rng.randint(len(own) // 2, len(own))) for own in others]
    return others
