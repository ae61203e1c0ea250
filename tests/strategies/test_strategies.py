import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    Agent,
    Automaton,
    Chicken,
    CoinGame,
    ContributionGame,
    Identified,
    Learner,
    Lineup,
    MatrixGame,
    MemoryOne,
    Pool,
    Population,
    RandomMatrixGame,
    Sampled,
    SettingError,
    Trembling,
    evaluate,
    probe,
)
from pola_eqx.core.axes import tree_broadcast, tree_index
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.networks.base import remembers
from tests.helpers import KEY, population_for, slow, step
from tests.strategies.known import PLAYERS, REFERENCE, population_of

AXELRODS_PAYOFFS = [[[1, 1], [5, 0]], [[0, 5], [3, 3]]]


@pytest.mark.parametrize("observation", ["full", slow("own_and_share"), "share"])
def test_matches_end_as_they_do_in_axelrod(observation):
    game, record = MatrixGame(AXELRODS_PAYOFFS, observation=observation), REFERENCE["axelrod"]
    policies = population_of(game, PLAYERS.values()).agents.policy

    def total(pair):
        lineup = Lineup.of(tree_index(policies, pair))
        return play_episodes(game, lineup, 1, KEY).returns()[0]

    totals = jax.lax.map(total, jnp.array(list(np.ndindex(len(PLAYERS), len(PLAYERS)))))
    places = [record["names"].index(name) for name in PLAYERS]
    expected = np.array(record["total_score_of_row"])[np.ix_(places, places)]
    np.testing.assert_array_equal(totals, expected.ravel())


def test_press_and_dysons_extortioner_earns_what_they_say_from_a_cooperator():
    game = MatrixGame(AXELRODS_PAYOFFS, rounds=400, observation="share")
    extortioner = Agent.scripted(game, MemoryOne([11 / 13, 1 / 2, 7 / 26, 0])).policy
    lineup = Lineup(extortioner, tree_broadcast(game.scripted()["always_cooperate"], 1), 0)
    play = play_episodes(game, lineup, 200, KEY)
    np.testing.assert_allclose(play.per_round(play.rewards), [41 / 11, 21 / 11], atol=0.05)


@pytest.mark.parametrize("observation", ["full", slow("own_and_share")])
def test_in_a_group_each_strategy_counts_the_cooperators_as_it_should(observation):
    game = ContributionGame(agents=3, observation=observation)
    expected = {
        "all_or_none": [1, 1, 0, 0, 0, 0, 0, 1],
        "proportional_tit_for_tat": [1, 1, 0.5, 0.5, 0, 1, 0.5, 0],
        MemoryOne([0.9, 0.8, 0.7, 0.6], first=0.1): [0.1, 0.9, 0.8, 0.8, 0.8, 0.7, 0.6, 0.6],
        MemoryOne([0.9, 0.8, 0.7, 0.6, 0.5, 0.4]): [1, 0.9, 0.8, 0.8, 0.7, 0.6, 0.5, 0.4],
    }
    histories = ["start", "CCC", "CCD", "CDC", "CDD", "DCC", "DDC", "DDD"]
    chances = probe(game, population_of(game, expected), histories)
    found = np.transpose([chances[history] for history in histories])
    np.testing.assert_allclose(found, list(expected.values()), atol=1e-6)


def test_a_strategy_that_need_not_know_its_own_action_needs_no_memory_for_it():
    game = ContributionGame(agents=5, observation="share")
    names = "grim", "all_or_none", "generous_tit_for_tat"
    assert [remembers(Agent.scripted(game, name).policy) for name in names] == [False, False, True]


@pytest.mark.parametrize(
    "game",
    [
        Identified(Trembling(ContributionGame(), 0.1), 2),
        slow(RandomMatrixGame("stag_hunt", "prisoners_dilemma")),
        slow(Chicken()),
    ],
)
def test_strategies_play_in_wrapped_games_and_others_with_two_actions(game):
    chances = probe(
        game, population_of(game, ["win_stay_lose_shift"] * 2), ["CC", "CD", "DC", "DD"]
    )
    np.testing.assert_allclose([each[0] for each in chances.values()], [1, 0, 0, 1], atol=1e-6)


def test_agents_are_scored_against_more_strategies_only_when_asked():
    game, sampled = ContributionGame(rounds=4), Sampled(batch=2)
    defectors = population_of(game, ["always_defect"] * 2)
    plain = evaluate(game, defectors, KEY, estimator=sampled)
    against = {
        "lenient": Automaton("CCD", [0, 0, 0], [1, 2, 2]),
        "mine": MemoryOne([1, 1, 1, 1], first=0),
    }
    more = evaluate(game, defectors, KEY, estimator=sampled, against=against)
    assert more.keys() - plain.keys() == {"vs_lenient", "vs_mine"} and "vs_grim" not in plain
    np.testing.assert_allclose(more["vs_lenient"], 0.665 * 2 / 4, atol=1e-6)
    np.testing.assert_allclose(more["vs_mine"], 0.665 * 3 / 4, atol=1e-6)


class Watcher(Learner):
    def improve(self, game, agent, others, seat, key):
        play = Sampled(batch=1).play(game, Lineup(agent.policy, others.policy, seat), key)
        return agent, {"first": jnp.exp(play.log_policy[1, 1, 0, 0])}


def test_a_pool_seats_ones_own_strategy():
    game, own = ContributionGame(rounds=2), {"shy": MemoryOne([1, 0, 0, 0], first=0.25)}
    pool = Pool(Watcher(), present=0, scripted={"shy": 1, "grim": 0}, strategies=own)
    _, metrics = step(pool, game, population_for(game, pool, critic=None))
    np.testing.assert_allclose(metrics["first"], 0.25, atol=1e-6)


class Mirrored(ContributionGame):
    def observe(self, state):
        return super().observe(state)[:, ::-1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MemoryOne([1, 0, 2, 0]), "table: expected a list of chances"),
        (lambda: MemoryOne("grim"), "table: expected a list of chances"),
        (lambda: MemoryOne([1, 0, 1, 0], first=2), "first: must be at most 1"),
        (lambda: MemoryOne([1, 0, 1]).policy(ContributionGame(agents=3)), "4 or 6 chances, got 3"),
        (lambda: Automaton("CX", [0, 0], [1, 1]), "actions: expected letters C and D"),
        (lambda: Automaton("CD", [0, 2], [1, 1]), "after_c: expected 2 states, each from 0 to 1"),
        (lambda: Automaton("CD", [0, 0], [1]), "after_d: expected 2 states"),
        (lambda: Agent.scripted(CoinGame(), MemoryOne([1, 0, 1, 0])), "which CoinGame is not"),
        (lambda: Agent.scripted(Mirrored(), "grim"), "has no strategy 'grim'"),
        (lambda: Pool(Watcher(), strategies={"x": MemoryOne([1] * 4)}), "'x' needs a weight"),
    ],
)
def test_mistakes_name_their_cause(make, message):
    with pytest.raises(SettingError, match=message):
        make()


def test_no_rule_can_train_a_strategy():
    policies = population_of(ContributionGame(), ["extortion", "tit_for_two_tats"]).agents.policy
    assert not jax.tree.leaves(eqx.filter(policies, eqx.is_inexact_array))


def test_a_probe_of_a_strategy_that_draws_its_own_actions_gives_chances():
    game = ContributionGame(observation="share")
    agent = Agent.scripted(game, MemoryOne([0.9, 0.2, 0.7, 0.4], first=0.6))
    found = probe(game, Population.stack([agent] * 2), ["start", "CC", "DD"])
    np.testing.assert_allclose([each[0] for each in found.values()], [0.6, 0.9, 0.4], atol=0.025)
