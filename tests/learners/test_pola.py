import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    MLP,
    POLA,
    CoinGame,
    ContributionGame,
    Naive,
    Population,
    Sampled,
    SettingError,
)
from tests.helpers import (
    KEY,
    Countdown,
    Mixer,
    flat,
    large_step,
    population_for,
    step,
    weights,
)

GAME = ContributionGame(agents=3, rounds=5)
LEARNER = POLA(
    estimator=Sampled(batch=37),
    inner_rate=0.5,
    outer_steps=3,
    outer_rate=0.1,
    outer_beta=2,
    critic_rate=0.05,
    optimizer="sgd",
)


def array_settings(module):
    leaves = jax.tree.leaves_with_path(module)
    return {jax.tree_util.keystr(path): index for index, (path, _) in enumerate(leaves)}


@pytest.mark.parametrize(
    "index", array_settings((GAME, LEARNER)).values(), ids=array_settings((GAME, LEARNER))
)
def test_every_number_changes_the_update_without_a_new_trace(index):
    leaves, structure = jax.tree.flatten((GAME, LEARNER))
    leaves[index] = 0.5 * leaves[index] + 0.01
    game, learner = jax.tree.unflatten(structure, leaves)
    before = population_for(GAME, LEARNER)
    usual, _ = step(LEARNER, GAME, before)
    with jax.no_tracing():
        changed, _ = step(learner, game, before)
    assert np.abs(flat(changed.agents.policy) - flat(usual.agents.policy)).max() > 1e-5


@eqx.filter_jit
def updated_alone(game, population, index):
    return LEARNER.step_agent(game, population, index, KEY)[0][index]


def test_rotating_the_agents_rotates_the_update():
    population = population_for(GAME, LEARNER)
    rotated = Population.stack([population[1], population[2], population[0]])
    for index in jnp.arange(3):
        np.testing.assert_allclose(
            weights(updated_alone(GAME, rotated, index)),
            weights(updated_alone(GAME, population, (index + 1) % 3)),
            atol=1e-6,
        )


@pytest.mark.slow
@pytest.mark.parametrize(("observation", "matters"), [("own_and_share", False), ("full", True)])
def test_the_order_of_the_others_matters_only_where_they_are_told_apart(observation, matters):
    game = ContributionGame(agents=3, rounds=5, observation=observation)
    learner = dataclasses.replace(LEARNER, estimator=Sampled(batch=20_011), inner_rate=1.0)
    first, second, third = population_for(game, learner)

    def change(agents, seed):
        after, _ = large_step(learner, game, Population.stack(agents), jax.random.key(seed))
        return flat(after[0].policy) - flat(first.policy)

    usual = change([first, second, third], 0)
    noise = np.linalg.norm(change([first, second, third], 1) - usual)
    assert (np.linalg.norm(change([first, third, second], 2) - usual) > 4 * noise) == matters
    if not matters:  # who the others are still does
        assert np.linalg.norm(change([first, second, second], 3) - usual) > 4 * noise


def test_saturated_policies_give_finite_updates_and_metrics():
    population = population_for(GAME, LEARNER)
    saturated = 50 * jnp.sign(population.agents.policy.table)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, saturated)
    assert np.isfinite(flat(step(LEARNER, GAME, population))).all()


def test_the_divergences_are_those_of_each_loop():
    population = population_for(GAME, LEARNER)

    def moved(**settings):
        _, metrics = step(dataclasses.replace(LEARNER, **settings), GAME, population)
        return [bool((metrics[name] > 1e-5).all()) for name in ("inner_kl", "outer_kl")]

    assert moved() == [True, True]
    assert moved(inner_rate=0) == [False, True]
    assert moved(outer_rate=0) == [True, False]


@pytest.mark.parametrize("keep", [False, True])
def test_a_restarted_adam_takes_steps_of_the_rate_and_a_kept_one_does_not(keep):
    game = ContributionGame(rounds=5)
    learner = Naive(estimator=Sampled(batch=211), outer_rate=0.01, keep_optimizer_state=keep)
    first, _ = step(learner, game, population_for(game, learner))
    second, _ = step(learner, game, first, jax.random.key(1))
    change = np.abs(flat(second.agents.policy) - flat(first.agents.policy))
    assert np.allclose(change, 0.01, rtol=0.01) != keep
    assert second.agents.learner_state.count.tolist() == [1 + keep] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "game", "network"),
    [(LOLA, CoinGame(agents=3, rounds=5), MLP), (POLA, Countdown(rounds=5), Mixer)],
    ids=["coin", "a user's game and network"],
)
def test_a_shaper_runs_on_other_games(rule, game, network):
    learner = rule(estimator=Sampled(batch=7), **({"outer_steps": 2} if rule is POLA else {}))
    before = population_for(game, learner, policy=network, critic=network)
    after, metrics = step(learner, game, before)
    assert np.isfinite(flat((after, metrics))).all()
    assert all((weights(after[i]) != weights(before[i])).any() for i in range(game.agents))
    if network is Mixer:
        assert eqx.tree_equal(after.agents.policy.mixing, before.agents.policy.mixing)


def test_mistakes_name_their_cause():
    with pytest.raises(ValueError, match=r"call learner\.init first"):
        POLA().step(GAME, population_for(GAME), KEY)
    with pytest.raises(SettingError, match="outer_steps: must be at least 1, got 0"):
        POLA(outer_steps=0)
    with pytest.raises(SettingError, match="inner_rate: must be finite"):
        LOLA(inner_rate=float("nan"))


def test_a_subclass_can_add_metrics_to_its_objective():
    class Reporting(POLA):
        def objective(self, agent, anchor, table, keys):
            loss, aux = super().objective(agent, anchor, table, keys)
            return loss, dataclasses.replace(aux, metrics=aux.metrics | {"three": jnp.array(3.0)})

    game, learner = ContributionGame(rounds=2), Reporting(estimator=Sampled(batch=2), outer_steps=2)
    _, metrics = step(learner, game, population_for(game, learner))
    np.testing.assert_allclose(metrics["three"], [3, 3])
