import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx import ContributionGame, Learner, Naive, Sampled, SelfPlay, TrainState, train
from tests.helpers import KEY, population_for, step, weights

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
