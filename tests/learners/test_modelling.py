import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import LOLA, POLA, ContributionGame, Exact, Modelling, Naive, Sampled, Tabular
from tests.helpers import (
    KEY,
    ONE_LOGIT,
    TABLE,
    exact_values,
    flat,
    population_for,
    slow,
    step,
    weights,
)

GAME = ContributionGame(agents=3, rounds=5)
SHAPER = partial(POLA, inner_rate=0.5, outer_steps=2, outer_rate=0.1, optimizer="sgd")


@eqx.filter_jit
def first_agent_after(learner, population):
    return learner.step_agent(GAME, population, 0, KEY)[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Sampled(batch=37), slow(Exact())], ids=["sampled", "exact"])
def test_a_shaper_knows_the_others_only_by_playing_them(estimator):
    learner = Modelling(SHAPER(estimator=estimator), policy=TABLE, critic=TABLE, batches=3)
    population = population_for(GAME, learner)

    def with_others(where, change):
        return eqx.tree_at(where, population, replace_fn=lambda x: x.at[1:].set(change(x[1:])))

    # All but their policies is NaN, and those are other weights for the same behaviour.
    disguised = with_others(lambda p: p.agents.policy.table, lambda table: table + 3)
    secrets = jax.tree.map(
        lambda x: x.at[1:].set(jnp.nan) if eqx.is_inexact_array(x) else x,
        (disguised.agents.critic, disguised.agents.learner_state),
    )
    disguised = eqx.tree_at(lambda p: (p.agents.critic, p.agents.learner_state), disguised, secrets)
    usual = flat(first_agent_after(learner, population))
    np.testing.assert_allclose(flat(first_agent_after(learner, disguised)), usual, atol=1e-5)

    different = with_others(lambda p: p.agents.policy.table, jnp.negative)
    assert np.abs(flat(first_agent_after(learner, different)) - usual).max() > 1e-3
    # With models that do not learn, even their behaviour no longer reaches the shaper.
    blind = dataclasses.replace(learner, policy_rate=0, critic_rate=0)
    np.testing.assert_array_equal(
        *(flat(first_agent_after(blind, p)) for p in (population, different))
    )


@pytest.mark.slow
def test_exact_models_of_the_same_form_give_the_update_without_models(float64):
    lola = LOLA(estimator=Exact(), inner_rate=1, outer_rate=1, optimizer="sgd")
    fitting = {"optimizer": "sgd", "policy_rate": 2, "batches": 1, "steps": 10_000}
    learner = Modelling(lola, policy=ONE_LOGIT, tolerance=1e-16, **fitting)
    before = population_for(GAME, learner, ONE_LOGIT, None)
    after, metrics = step(learner, GAME, before)

    models = after.agents.learner_state.models.policy.table
    assert models.shape == (3, 2, 9, 1)
    others = np.array([[1, 2], [2, 0], [0, 1]])
    np.testing.assert_allclose(models, before.agents.policy.table[others], atol=1e-6)
    assert (metrics["model_loss"] <= 1e-16).all()
    expected, _ = step(lola, GAME, lola.init(GAME, before, KEY))
    np.testing.assert_allclose(weights(after.agents), weights(expected.agents), atol=1e-5)

    # The fit ends with the first step whose loss was already small enough.
    once, _ = step(dataclasses.replace(learner, tolerance=1e3), GAME, before)
    start = before.agents.learner_state.models.policy.table
    gradient = jax.nn.sigmoid(start) - jax.nn.sigmoid(before.agents.policy.table[others])
    np.testing.assert_allclose(once.agents.learner_state.models.policy.table, start - 2 * gradient)


@pytest.mark.slow
def test_sampled_models_learn_the_policy_and_the_values():
    game, flat_table = ContributionGame(rounds=7), partial(Tabular, scale=0)
    idle = Naive(estimator=Sampled(batch=1009, discount=0.5), outer_rate=0, critic_rate=0)
    rates = {"policy_rate": 0.02, "critic_rate": 0.01}
    learner = Modelling(idle, policy=flat_table, critic=flat_table, batches=53, steps=2, **rates)
    population = population_for(game, learner, partial(Tabular, scale=0.5))
    truth = jax.nn.softmax(population[1].policy.table)
    for key in jax.random.split(KEY, 3):
        population, _ = step(learner, game, population, key)
    model = jax.tree.map(lambda x: x[0], population[0].learner_state.models)
    assert (
        np.abs(jax.nn.softmax(model.policy.table) - truth).max() < 0.05 < np.abs(truth - 0.5).max()
    )

    value = exact_values(game, Exact(discount=0.5), population.agents.policy)[1]
    np.testing.assert_allclose(model.critic.table[4, 0], value, atol=0.04)
    assert abs(value) > 0.1
