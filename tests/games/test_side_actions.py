"""Gifts, punishment and messages, and actions of several discrete parts."""

import dataclasses
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOQA,
    PPO,
    Agent,
    Categorical,
    CoinGame,
    Composite,
    ContributionGame,
    Cournot,
    Donation,
    Gifts,
    Lineup,
    Messages,
    Network,
    Population,
    Punishment,
    ReleasedLOQA,
    Sampled,
    SettingError,
    Trembling,
    check_game,
    evaluate,
)
from pola_eqx.distributions.parts import joint_choices, joint_number
from tests.helpers import KEY, population_for, slow, step

GROUP = ContributionGame(agents=3, rounds=4)


def rewards(game, **parts):
    actions = {name: jnp.array(each) for name, each in parts.items()}
    return game.step(game.reset(KEY), actions, KEY).rewards


def test_gifts_sum_to_zero_and_without_any_it_is_the_inner_game():
    game, inner = Gifts(GROUP, 2), GROUP.rewards(jnp.array([1, 0, 1]))
    moved = {
        gifts: (rewards(game, action=[1, 0, 1], gift=gifts) - inner).round(5).tolist()
        for gifts in itertools.product(range(3), repeat=3)
    }
    assert all(sum(each) == 0 for each in moved.values())
    assert (moved[0, 0, 0], moved[1, 0, 2], moved[0, 0, 1]) == ([0] * 3, [-2, 4, -2], [2, 0, -2])


@pytest.mark.parametrize(("fine", "best"), [(0.9, 0), (1.1, 1)])
def test_a_certain_fine_above_the_cost_makes_giving_the_best_reply(fine, best):
    game = Punishment(Donation(cost=1), fine, cost=0.3)
    paid = [rewards(game, action=[gives, 0], punish=[0, 1 - gives]) for gives in (0, 1)]
    assert np.argmax([each[0] for each in paid]) == best
    assert paid[0][1] == pytest.approx(-0.3)


def test_a_message_is_seen_in_the_next_round_and_changes_no_reward():
    game = Messages(GROUP, 2)
    actions = {"action": jnp.array([1, 0, 1]), "message": jnp.array([0, 1, 1])}
    start = game.reset(KEY)
    result = game.step(start, actions, KEY)
    assert (result.rewards == GROUP.rewards(actions["action"])).all()
    assert not game.observe(start)[:, -4:].any()
    assert game.observe(result.state)[:, -4:].tolist() == [[0, 1, 0, 1], [0, 1, 1, 0], [1, 0, 0, 1]]


@pytest.mark.slow
def test_a_wrapped_game_keeps_its_strategies_and_tables():
    inner = Donation(rounds=4)
    game = Punishment(Gifts(Messages(inner, 3), 1), 3, 1)
    check_game(game)
    assert population_for(game).agents.policy.table.shape == (2, 5 * 4 * 2 * 2, 2 + 3 + 2 + 2)

    def scores(game):
        pair = Population.mix([Agent.scripted(game, x) for x in ("tit_for_tat", "always_defect")])
        return evaluate(game, pair, KEY, estimator=Sampled(batch=3))

    wrapped = scores(game)
    for name, values in scores(inner).items():
        np.testing.assert_allclose(wrapped[name], values, atol=1e-6)


@pytest.mark.parametrize("inner", [slow(CoinGame()), slow(Cournot())], ids=["coin", "cournot"])
def test_any_game_can_be_wrapped(inner):
    check_game(Gifts(Messages(inner, 2), 1))


def test_a_metric_of_the_inner_game_is_not_replaced():
    class Generous(Donation):
        def step(self, state, actions, key):
            return dataclasses.replace(super().step(state, actions, key), metrics={"gift": actions})

    with pytest.raises(SettingError, match="adds the metric 'gift'"):
        rewards(Gifts(Generous(), 1), action=[0, 1], gift=[0, 0])


def test_a_part_cannot_be_added_twice():
    with pytest.raises(SettingError, match="'gift' already"):
        Gifts(Gifts(GROUP, 1), 2)


def test_each_part_trembles_by_itself():
    game = Trembling(Gifts(Donation(rounds=20), 1), 0.2)
    defectors = Population.mix([Agent.scripted(game, "always_defect")] * 2).agents.policy
    metrics = Sampled(batch=200).play(game, Lineup.of(defectors), KEY).metrics
    shares = [metrics["cooperation"], metrics["gift"], metrics["cooperation"] * metrics["gift"]]
    np.testing.assert_allclose([each.mean() for each in shares], [0.2, 0.2, 0.04], atol=0.015)


def test_a_combinations_number_finds_the_sum_of_its_parts():
    parts = Composite({"z": Categorical(2), "a": Composite({"b": Categorical(3)})})
    actions = {"z": jnp.array([0, 1, 1]), "a": {"b": jnp.array([2, 0, 1])}}
    sums = joint_choices(parts, jnp.array([10.0, 20, 1, 2, 3]))
    assert sums[joint_number(parts, actions)].tolist() == [13, 21, 22]


@pytest.mark.slow
@pytest.mark.parametrize("rule", [LOQA, slow(ReleasedLOQA)])
def test_loqa_learns_each_part(rule):
    """A gift is a pure loss, and at a factor of 3, contributing is a gain."""
    game = Gifts(ContributionGame(factor=3, rounds=4), 1)
    rates = {"outer_rate": 0.1, "critic_rate": 0.1, "shaping_weight": 0.1}
    learner = rule(estimator=Sampled(batch=64), exploration=0.1, **rates)
    population = population_for(game, learner)
    for key in jax.random.split(KEY, 100):
        population, _ = step(learner, game, population, key)
    scores = evaluate(game, population, KEY, estimator=Sampled(batch=64))
    assert (scores["cooperation"] > 0.9).all() and (scores["gift"] < 0.1).all()


class Around(Network):
    policy: Network

    def initial_memory(self):
        return self.policy.initial_memory()

    def __call__(self, memory, observation):
        return self.policy(memory, observation)


class WrapsExploring(PPO):
    def exploring(self, policy):
        return Around(super().exploring(policy))


@pytest.mark.parametrize("rule", [PPO, WrapsExploring])
def test_each_part_is_explored_by_itself(rule):
    game = Gifts(GROUP, 1)
    policy = population_for(game)[0].policy
    table = jnp.broadcast_to(jnp.array([50.0, 0, 50, 0, 0]), policy.table.shape)
    defector = eqx.tree_at(lambda policy: policy.table, policy, table)
    acting = rule(exploration=0.3)._behaviour_policy(defector, game.action_distribution)
    _, outputs = acting(acting.initial_memory(), game.observe(game.reset(KEY))[0])
    chances = jnp.exp(game.action_distribution.parameters(outputs, None))
    np.testing.assert_allclose(chances, [0.85, 0.15, 0.8, 0.1, 0.1], rtol=1e-5)
