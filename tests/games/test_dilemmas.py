"""The closed forms of the dilemmas from shaping papers, from every seat."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    Agent,
    Cournot,
    Fishery,
    Lineup,
    Negotiation,
    Population,
    RandomMatrixGame,
    Sampled,
    SettingError,
    SocialDilemma,
    Tabular,
    check_game,
    probe,
)
from tests.helpers import KEY, population_for

TEMPTING = {
    "payoffs": [[[1, 1], [3, 0]], [[0, 3], [3, 3]]],
    "high_payoffs": [[[1, 1], [7, 0]], [[0, 7], [3, 3]]],
}


@eqx.filter_jit
def played(game, first, rest, seat, batch=1):
    """One strategy in `seat`, which is role 0, among others that all play `rest`."""
    others = Population.stack([Agent.scripted(game, rest)] * (game.agents - 1)).agents.policy
    return Sampled(batch=batch).play(game, Lineup(game.scripted()[first], others, seat), KEY)


def from_every_seat(game, first, rest, batch=1):
    return [played(game, first, rest, seat, batch) for seat in jnp.arange(game.agents)]


@pytest.mark.parametrize(
    ("agents", "first", "rest", "profits"),
    [
        (2, "nash", "nash", [900, 900]),
        (2, "cartel", "cartel", [1012.5, 1012.5]),
        (2, "leader", "follower", [1012.5, 506.25]),
        (5, "nash", "nash", [225] * 5),
    ],
)
def test_cournot(agents, first, rest, profits):
    for play in from_every_seat(Cournot(agents=agents), first, rest):
        np.testing.assert_allclose(play.returns(), profits, rtol=1e-4)


@pytest.mark.parametrize(
    ("strategy", "stock", "total"),
    [("optimum", 0.75, 542.0), ("nash", 2 / 3, 480.7), ("open_access", 0.5, 0)],
)
def test_fishery(strategy, stock, total):
    for play in from_every_seat(Fishery(), strategy, strategy):
        np.testing.assert_allclose(play.returns(), total / 2, atol=0.03)
        np.testing.assert_allclose(play.metrics["stock"][:, -1], stock, atol=1e-4)


def test_no_more_is_caught_than_there_is():
    game = Fishery(catchability=1)
    result = game.step(game.reset(KEY), jnp.array([[9.0], [3.0]]), KEY)
    assert result.state.stock == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(result.rewards, np.array([9, 3]) * (200 * 0.5375 / 12 - 0.9), 1e-5)


@pytest.mark.parametrize(
    ("first", "rest", "rewards"),
    [
        ("cooperate", "cooperate", 0.5),
        ("defect", "defect", 0.3),
        ("defect", "cooperate", [0.55, 0.25]),
    ],
)
def test_negotiation(first, rest, rewards):
    for play in from_every_seat(Negotiation(), f"always_{first}", f"always_{rest}", batch=2000):
        np.testing.assert_allclose(play.per_round(play.rewards), rewards, atol=0.006)


@pytest.mark.parametrize(
    ("table", "cooperator", "defector"),
    [  # among five, with 1 to 5 cooperators and with 0 to 4
        ("prisoners_dilemma", [0, 2, 4, 6, 8], [1, 3, 5, 7, 9]),
        ("snowdrift", [1, 3, 11 / 3, 4, 4.2], [0, 5, 5, 5, 5]),
        ("stag_hunt", [-3, -3, 0.6, 1.8, 3], [0, 0, 0, 3.6, 4.8]),
        ("commons", [-3, -3, 2, 2, 2], [0, 0, 0, 5, 5]),
    ],
)
def test_the_tables_for_any_number_of_players(table, cooperator, defector):
    game = SocialDilemma(table=table, agents=5, rounds=2)
    for count in range(6):
        expected = [*cooperator[count - 1 : count] * count, *defector[count:][:1] * (5 - count)]
        for seat in range(5):
            actions = jnp.roll(jnp.arange(5) < count, seat).astype(int)
            np.testing.assert_allclose(game.rewards(actions), np.roll(expected, seat), atol=1e-6)
    for play in from_every_seat(game, "always_defect", "always_cooperate"):
        expected = [defector[4], *[cooperator[3]] * 4]
        np.testing.assert_allclose(play.per_round(play.rewards), expected, atol=1e-6)


def test_a_round_pays_the_temptation_that_it_showed():
    game = RandomMatrixGame(**TEMPTING, rounds=5)
    for play in from_every_seat(game, "always_defect", "always_cooperate", batch=7):
        draws = play.seen[0, ..., -1]
        np.testing.assert_allclose(play.rewards[0], 3 + 4 * draws, rtol=1e-6)
        assert len(set(np.ravel(draws))) == 35 and not play.rewards[1].any()


def test_a_probe_can_name_the_draw():
    game = RandomMatrixGame(**TEMPTING, levels=3)
    population = population_for(game, policy=Tabular, critic=None)
    policy, histories = population[0].policy, ["CD @0", "CD", "CD @1"]
    seen = [game.observe(type(game.reset(KEY))(jnp.array([1, 0]), u))[0] for u in jnp.arange(3) / 2]
    expected = [1 / (1 + np.exp(-np.diff(policy(None, each)[1])[0])) for each in seen]
    probed = probe(game, population, histories)
    np.testing.assert_allclose([probed[each][0] for each in histories], expected, rtol=1e-5)
    assert len(set(expected)) == 3
    with pytest.raises(SettingError, match=r"0\.9 is never drawn; the nearest is 1"):
        probe(game, population, ["CD @0.9"])


@pytest.mark.parametrize(
    "game",
    [Cournot(), Fishery(), Negotiation(), SocialDilemma(), RandomMatrixGame(**TEMPTING, levels=3)],
    ids=lambda game: type(game).__name__,
)
def test_they_are_valid_games(game):
    check_game(game)  # which raises at any fault
