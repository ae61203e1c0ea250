import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    POLA,
    ContributionGame,
    Naive,
    Population,
    Sampled,
    SettingError,
    TrainState,
    train,
)
from pola_eqx.core.axes import tree_index
from tests.helpers import KEY, TABLE, Scale, population_for, weights

GAME = ContributionGame(agents=3, rounds=5)


def test_splitting_a_run_into_calls_changes_nothing():
    learner = Naive(estimator=Sampled(batch=7), keep_optimizer_state=True)
    start = TrainState.create(GAME, learner, population_for(GAME), KEY)
    whole, metrics = train(GAME, learner, start, 4)
    half, _ = train(GAME, learner, start, 2)
    halves, later = train(GAME, learner, half, 2)

    assert eqx.tree_equal(whole.population, halves.population)
    assert whole.update == 4
    assert whole.population.agents.updates.tolist() == [4, 4, 4]
    assert set(metrics) == {"inner_kl", "outer_kl", "gradient_norm", "critic_loss"}
    np.testing.assert_array_equal(metrics["gradient_norm"][2:], later["gradient_norm"])
    assert len(np.unique(metrics["gradient_norm"])) == 4 * 3


@pytest.mark.slow
def test_seeds_and_rates_map_like_any_other_array():
    def trained(key, rate):
        learner = POLA(
            estimator=Sampled(batch=7),
            outer_steps=2,
            inner_steps=1,
            inner_rate=rate,
            optimizer="sgd",
        )
        population = Population.create(GAME, policy=TABLE, key=key)
        return train(GAME, learner, TrainState.create(GAME, learner, population, key), 2)[0]

    keys, rates = jax.random.split(KEY, 2), jnp.array([0.1, 0.7])
    together = eqx.filter_vmap(trained)(keys, rates)
    for index in range(2):
        alone = trained(keys[index], rates[index]).population.agents
        np.testing.assert_allclose(
            weights(tree_index(together.population.agents, index)), weights(alone), atol=1e-5
        )


def test_a_non_finite_update_names_its_agent_and_keeps_the_last_good_state():
    population = population_for(GAME, critic=None)
    tables = jnp.ones_like(population.agents.policy.table).at[1].set(1e15)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, tables)
    learner = Scale(factor=1e10)
    state, metrics = train(GAME, learner, TrainState.create(GAME, learner, population, KEY), 5)

    assert (state.update, state.failed.tolist()) == (2, [False, True, False])
    np.testing.assert_allclose(state.population.agents.policy.table, tables * 1e20, rtol=1e-5)
    assert np.isnan(metrics["size"]).all(axis=1).tolist() == [False, False, True, True, True]


def test_no_updates_is_refused():
    with pytest.raises(SettingError, match="updates: must be at least 1"):
        train(GAME, Scale(), TrainState.create(GAME, Scale(), population_for(GAME), KEY), 0)
