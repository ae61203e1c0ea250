import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOQA,
    PPO,
    AdvantageAlignment,
    AgentData,
    ContributionGame,
    Learner,
    Naive,
    Network,
    Population,
    Sampled,
    SelfPlay,
    SettingError,
    TrainState,
    train,
)
from tests.helpers import KEY, TABLE, population_for, slow, step, weights

GAME = ContributionGame(agents=3, rounds=5)


class Clock(Learner):
    """Writes the number of updates into its weights, and reports those of its co-players."""

    def improve(self, game, agent, others, seat, key):
        table = jnp.full_like(agent.policy.table, agent.updates + 1)
        first, second = others.policy.table[:, 0, 0]
        return eqx.tree_at(lambda a: a.policy.table, agent, table), {"a": first, "b": second}


def test_all_seats_get_the_update_of_one_agent_among_its_copies():
    naive = Naive(estimator=Sampled(batch=7), optimizer="sgd", outer_rate=0.1)
    before = population_for(GAME, SelfPlay(naive))
    np.testing.assert_allclose(weights(before[2]), weights(population_for(GAME)[0]), atol=1e-6)
    after, _ = step(SelfPlay(naive), GAME, before)
    plain = naive.init(GAME, before, KEY)
    expected, _ = eqx.filter_jit(naive.step_agent)(GAME, plain, 0, jax.random.split(KEY)[1])
    for agent in after:
        np.testing.assert_allclose(weights(agent), weights(expected[0]), atol=1e-6)
    assert np.abs(weights(after[0]) - weights(before[0])).max() > 1e-3


def test_co_players_are_drawn_evenly_from_the_latest_saved_selves():
    learner = SelfPlay(Clock(), past_selves=3, save_every=5)
    population = jax.tree.map(jnp.zeros_like, population_for(GAME))
    _, met = train(GAME, learner, TrainState.create(GAME, learner, population, KEY), 601)
    saved_at = np.stack([met["a"][:, 0], met["b"][:, 0]])
    ages = np.arange(601) // 5 - saved_at / 5
    assert set(np.unique(ages)) == {0, 1, 2}
    np.testing.assert_allclose([(ages == age).mean() for age in range(3)], 1 / 3, atol=0.05)
    assert (ages[0] != ages[1]).mean() > 0.5


class Leaning(Network):
    """A table whose outputs are scaled by its agent's own number."""

    table: Network
    data: AgentData

    def __init__(self, observation_space, outputs, *, key):
        self.table, self.data = TABLE(observation_space, outputs, key=key), AgentData()

    def __call__(self, memory, observation):
        return None, self.data["lean"] * self.table(None, observation)[1]


def leaning(rule):
    networks = {"policy": Leaning, "critic": Leaning, "action_values": rule.action_values}
    agents = Population.create(GAME, **networks, data={"lean": [1.0, -2.0, 0.5]}, key=KEY)
    return rule.init(GAME, agents, KEY)


def tables(population):
    return np.concatenate(
        [population.agents.policy.table.table, population.agents.critic.table.table], 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AdvantageAlignment, slow(LOQA)])
def test_shared_weights_take_the_mean_of_the_steps_that_the_seats_would_take(kind):
    rule = kind(estimator=Sampled(batch=7), optimizer="sgd", outer_rate=1, critic_rate=1)
    before = leaning(SelfPlay(rule))
    apart = tables(step(rule, GAME, rule.init(GAME, before, KEY), jax.random.split(KEY)[1])[0])
    assert np.abs(apart[0] - apart.mean(0)).max() > 0.01
    shared = tables(step(SelfPlay(rule), GAME, before)[0])
    np.testing.assert_allclose(shared, [apart.mean(0)] * 3, atol=1e-5)
    from_one_seat = tables(step(SelfPlay(rule, every_seat=False), GAME, before)[0])
    np.testing.assert_allclose(from_one_seat, [apart[0]] * 3, atol=1e-5)


class Spy(PPO):
    """Reports who sat in the next seat, by the numbers in its policy and its critic."""

    def learn_from(self, game, agent, others, play, role, key):
        other = jax.tree.map(lambda x: x[0], others)
        lean, played = other.data["lean"], play.log_policy[1, 1] - play.log_policy[1, 0]
        by_policy, by_critic = played / lean, play.replay(other.critic, 1)[0, :-1] / lean
        shares = {f"self_{i}": (jnp.abs(by_policy - i) < 0.01).mean() for i in range(4)}
        number = agent.updates + 1.0
        agent = eqx.tree_at(
            lambda a: (a.policy.table.table, a.critic.table.table),
            agent,
            (
                agent.policy.table.table.at[:, 1].set(number),
                agent.critic.table.table.at[:].set(number),
            ),
        )
        return agent, shares | {"mismatch": jnp.abs(by_policy - by_critic[:1]).max()}


def test_each_episode_can_have_a_past_self_of_its_own_in_policy_and_critic_alike():
    spy = Spy(estimator=Sampled(batch=601))
    learner = SelfPlay(spy, past_selves=4, save_every=1, redraw="episode")
    agents = leaning(learner)
    zeros = eqx.tree_at(
        lambda p: (p.agents.policy.table.table, p.agents.critic.table.table),
        agents,
        replace_fn=jnp.zeros_like,
    )
    _, met = train(GAME, learner, TrainState.create(GAME, learner, zeros, KEY), 3)
    shares = np.stack([met[f"self_{i}"][:, 0] for i in range(4)], 1)
    expected = [[1, 0, 0, 0], [1 / 2, 1 / 2, 0, 0], [1 / 3, 1 / 3, 1 / 3, 0]]
    np.testing.assert_allclose(shares, expected, atol=0.06)
    assert met["mismatch"].max() < 1e-4
    with pytest.raises(SettingError, match="redraw: only PPO"):
        SelfPlay(Naive(), past_selves=2, redraw="episode")
