"""The fairness of rosters and matches in thousands of scenarios, none of which is played."""

import functools
import itertools
import random

import jax
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import trained_seats
from pola_eqx.evaluation.playing import mean_and_variance
from tests.combinations import expected, leagues, runs, witness
from tests.combinations.expected import totals
from tests.combinations.scenarios import scenarios

# The other factors decide nothing about a roster.
PLAIN = {"tool": "watch", "graph": "everyone", "society": False, "identities": False}
PLAIN |= {"share_weights": False, "source": "modules"}
PLAIN |= dict.fromkeys(["wrapper", "scripted", "hook", "rival"], "none")
SCENARIOS = 2000


@functools.cache
def game_and_agents(seats, symmetric, agents):
    game = witness.Witness(alike=symmetric, agents=seats)
    agent = pe.Agent.create(game, policy=witness.Signed, key=jax.random.key(0))
    return game, pe.Population(
        jax.tree.map(lambda x: jax.device_put(np.stack([x] * agents)), agent)
    )


def league_of(s):
    """Return a game, a roster of two seeds and a scripted player, and the player in each row."""
    game, population = game_and_agents(s.seats, s.symmetric, s.agents)
    population = population.annotate(groups=runs.groups_of(s))
    check_tables(trained_seats(population.groups, s.agents, s.seats), pe.Everyone())
    rosters = [pe.Roster.of(game, population, origin) for origin in (0, 1)]
    signatures = random.Random(s.number).sample(range(witness.PRIME), 2 * s.agents)
    players = [x for origin in (0, 1) for x in expected.team(s, signatures[origin::2], origin)]
    return game, pe.Roster.join([*rosters, scripted(game.agents)]), [*players, expected.stranger(s)]


@functools.cache
def scripted(seats):
    return pe.Roster.scripted(witness.Witness(agents=seats), witness.NAME)


def check(s):
    """Check one cell of a league. If it is a sample, return whether its error covers the truth."""
    rng, (game, roster, players) = random.Random(s.number), league_of(s)
    assert [tuple(np.flatnonzero(x)) for x in roster.seats] == [x.seats for x in players]
    assert roster.identity.tolist() == [x.identity for x in players]

    first, second = [players[: s.agents]], [players[s.agents : -1]]
    ours = rng.choice([*first, *(x.members[0] for x in leagues.parts("", s, first).values())])
    needed = {other for seat in leagues.seats_of(ours) for other in range(s.seats) if other != seat}
    theirs = rng.choice(list(leagues.columns({"": (s, second)}, needed).values())).members[0]
    sides = [list(map(players.index, side)) for side in (ours, theirs)]
    most = rng.choice([1, 8, 25, 100])
    made = pe.matches_between(game, roster, *sides, most=most, seed=s.number)
    tables = [tuple(players[row] for row in rows) for rows in made.rows]
    found = list(zip(made.weight.tolist(), tables, made.focal.tolist(), strict=True))
    wanted = leagues.across(ours, functools.partial(leagues.fillings, s, theirs))

    assert all(seat in x.seats for table in tables for seat, x in enumerate(table))
    are_alike = s.symmetric and all(len(x.seats) == s.seats for x in ours + theirs)

    def roles(start, stop):
        return lambda table, seat: (
            0 if are_alike else seat,
            *(x.signature for x in expected.from_seat(table, seat)[start:stop]),
        )

    whole = roles(0, None)
    assert len(totals(found, whole)) == len(found), "equal matches are played twice"
    assert totals(found, whole).keys() <= totals(wanted, whole).keys()
    # A sample gives each agent its share of each role, unless two seats compete for it.
    takers = {frozenset(x for x in theirs if seat in x.seats) for seat in needed}
    overlaps = s.seats > 2 and any(a & b for a, b in itertools.combinations(takers, 2))
    by_role = [roles(k, k + 1) for k in range(1 if overlaps else s.seats)]
    for key in by_role if made.is_sample else [whole]:
        assert totals(found, key) == pytest.approx(totals(wanted, key))
    if not made.is_sample:
        return None
    assert len(pe.matches_between(game, roster, *sides, most=8 * most).weight) >= len(found)
    played = {"row": made.rows[np.arange(len(found)), made.focal], "weight": made.weight}
    played["reward"] = np.array([expected.earns(s, *match[1:]) for match in found])
    mean, variance = mean_and_variance(played | {"standard_error": 0 * made.weight}, True)
    return abs(mean - expected.mean(s, wanted)) <= 2 * variance**0.5 + 1e-9


def test_matches_are_fair_or_the_scenario_is_refused():
    are_covered = []
    for s in scenarios(SCENARIOS, **PLAIN):
        try:
            if reason := expected.refusal(s):
                with pytest.raises(pe.SettingError, match=reason):
                    league_of(s)
            elif (is_covered := check(s)) is not None:
                are_covered.append(is_covered)
        except BaseException as error:
            error.add_note(repr(s))
            raise
    assert len(are_covered) > 100
    assert np.mean(are_covered) > 0.85  # two errors cover less than 95% in a sample of a few
