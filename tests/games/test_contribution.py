import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Agent, ContributionGame, Lineup, Population, SettingError
from pola_eqx.config.experiment import load_experiment
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.estimators.episodes import play_episodes
from tests.helpers import KEY

OBSERVATIONS = ["full", "own_and_share", "share"]


def joint_actions(agents):
    return np.array(list(itertools.product([0, 1], repeat=agents)))


@pytest.mark.parametrize("agents", np.array([2, 5]))
def test_the_default_game_is_a_dilemma_with_the_specified_payoffs(agents):
    game, actions = ContributionGame(agents=agents), joint_actions(agents)
    rewards = np.array(
        jax.jit(jax.vmap(lambda a: game.step(game.reset(KEY), a, KEY).rewards))(jnp.array(actions))
    )
    np.testing.assert_allclose(rewards, 0.665 * actions.sum(1, keepdims=True) - actions, atol=1e-6)
    defecting, cooperating = np.split(rewards[:, 0], 2)
    assert (defecting > cooperating).all()
    assert (rewards[-1] > rewards[0]).all()


def test_each_agent_sees_itself_first():
    def seen(observation):
        return ContributionGame(agents=3, observation=observation).observe(jnp.array([1, 0, 0]))

    defect, cooperate = [1, 0, 0], [0, 1, 0]
    assert seen("full")[1].tolist() == defect + defect + cooperate
    assert seen("own_and_share")[:2].tolist() == [[*cooperate, 0], [*defect, 0.5]]
    np.testing.assert_allclose(seen("share"), [[1 / 3, 0]] * 3)


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("agents", [2, 5])
def test_every_observation_has_a_number_of_its_own(observation, agents):
    game = ContributionGame(agents=agents, observation=observation)
    space, states = game.observation_space, jnp.vstack([joint_actions(agents), game.reset(KEY)])
    seen = np.unique(
        np.array(jax.jit(jax.vmap(game.observe))(states)).reshape(-1, space.size), axis=0
    )
    numbers = np.round(seen @ space.strides)
    assert sorted(numbers) == list(range(space.count))
    if space.listing:
        np.testing.assert_array_equal(seen[np.argsort(numbers)], space.listing)


@pytest.mark.parametrize(
    ("observation", "agents"), [("full", 3), ("own_and_share", 2), ("share", 3)]
)
def test_scripted_strategies_earn_their_closed_forms_from_every_seat(observation, agents):
    game = ContributionGame(agents=agents, rounds=7, observation=observation)
    sucker, tempted, together = 0.665 - 1, 0.665 * (agents - 1), 0.665 * agents - 1
    expected = {
        ("always_defect", "always_cooperate"): [tempted] * 7,
        ("tit_for_tat", "always_defect"): [sucker] + [0] * 6,
        ("tit_for_tat", "tit_for_tat"): [together] * 7,
    }
    scripted = game.scripted()
    for (focal, others), rewards in expected.items():
        for seat in jnp.arange(agents):
            lineup = Lineup(scripted[focal], tree_broadcast(scripted[others], agents - 1), seat)
            play = play_episodes(game, lineup, 5, KEY)
            np.testing.assert_allclose(play.rewards[0].T, [rewards] * 5, atol=1e-6)


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_tit_for_tat_cooperates_with_the_share_of_others_who_did(observation):
    game = ContributionGame(agents=3, rounds=4, observation=observation)
    named = game.scripted()
    others = Population.mix(
        [Agent.scripted(game, x) for x in ("always_defect", "always_cooperate")]
    )
    lineup = Lineup(named["tit_for_tat"], others.agents.policy, 0)
    own = np.asarray(play_episodes(game, lineup, 4001, KEY).actions[0])
    assert own[0].all()
    for last in (0, 1):  # whatever it did itself
        assert own[3][own[2] == last].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("agents", [2, 5])
def test_benefit_cost_is_what_the_others_gain_over_what_it_costs(agents):
    game = ContributionGame(agents=agents, benefit_cost=1.985)
    alone = game.rewards(jnp.zeros(agents, int).at[0].set(1))
    assert alone[1:].sum() / -alone[0] == pytest.approx(1.985, rel=1e-5)
    with pytest.raises(SettingError, match="benefit_cost: would be ignored: factor is set"):
        ContributionGame(agents=agents, benefit_cost=2, factor=1.5)


def test_a_factor_overrules_an_inherited_benefit_cost():
    def factor(*overrides):
        return load_experiment("public_goods", ["case=naive", *overrides]).setup.game.factor

    assert factor("agents=5") == pytest.approx(1.6583, rel=1e-4)
    assert factor("agents=5", "game.factor=3") == 3
    with pytest.raises(SettingError, match=r"game\.benefit_cost: would be ignored"):
        load_experiment("ipd", ["game.factor=1.5", "game.benefit_cost=2"])
