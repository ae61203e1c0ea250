"""Running a network once on each observation gives what running it on each decision gives."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import MLP, POLA, AxisError, ContributionGame, Lineup, Sampled, Tabular
from pola_eqx.networks.replay import can_look_up, replay_policy
from tests.helpers import KEY, SMALL_GRU, TABLE, flat, population_for, step

GAME = ContributionGame(rounds=5)


class Unlisted(ContributionGame):
    @property
    def observation_space(self):
        return dataclasses.replace(super().observation_space, listing=None)


class Fragile(Tabular):
    """Its outputs and their derivatives are NaN once it has itself cooperated, as it never does."""

    def __call__(self, memory, observation):
        _, row = super().__call__(memory, observation)
        return None, row * jnp.sqrt(1 - 2 * observation[1]) + jnp.array([0, -jnp.inf])


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [TABLE, pytest.param(partial(MLP, hidden=3), marks=pytest.mark.slow)],
    ids=["table", "mlp"],
)
def test_an_update_with_second_derivatives_is_the_plain_one(network):
    sizes = {"inner_steps": 2, "outer_steps": 2, "estimator": Sampled(batch=11)}
    learner = POLA(inner_rate=0.3, optimizer="sgd", outer_rate=0.01, **sizes)
    results = []
    for game, is_fast in ((GAME, True), (Unlisted(rounds=5), False)):
        population = population_for(game, learner, network, network)
        assert can_look_up(population[0].policy, game.observation_space) == is_fast
        results.append(flat(step(learner, game, population)))
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-5)


def test_a_network_with_a_memory_is_not_replayed_so():
    policies = population_for(GAME, policy=SMALL_GRU).agents.policy
    assert not can_look_up(policies, GAME.observation_space)


def test_an_observation_that_never_came_cannot_spoil_a_gradient():
    @eqx.filter_jit
    @eqx.filter_grad
    def gradient(policies):
        return Sampled(batch=3).play(GAME, Lineup.of(policies), KEY).log_policy[:, 1].sum()

    slopes = flat(gradient(population_for(GAME, policy=Fragile).agents.policy))
    assert np.isfinite(slopes).all() and slopes.any()


def noisy(play):
    return play.observations + 0.02 * jnp.cos(play.observations + 1)


@pytest.mark.parametrize("network", [partial(MLP, hidden=3), SMALL_GRU], ids=["mlp", "gru"])
def test_a_replay_never_looks_up_observations_that_were_changed(network):
    lineup = Lineup.of(population_for(GAME, policy=network).agents.policy)

    class Editing(Sampled):
        def play(self, game, lineup, key):
            play = super().play(game, lineup, key)
            return eqx.tree_at(lambda p: p.observations, play, noisy(play))

    @jax.jit
    def replays(play):
        with pytest.raises(AxisError, match=r"use dataclasses\.replace"):
            eqx.tree_at(lambda p: p.observations, play, noisy(play))
        assert eqx.tree_at(lambda p: p.rewards, play, -play.rewards).space == GAME.observation_space
        replaced = dataclasses.replace(play, observations=noisy(play))
        plays = play, replaced, Editing(batch=3).play(GAME, lineup, KEY)
        expected = replay_policy(lineup.focal, noisy(play)[0, :-1])
        return expected, [each.replay_policy(lineup.focal, 0) for each in plays]

    expected, (before, *after) = replays(Sampled(batch=3).play(GAME, lineup, KEY))
    assert np.abs(before - expected).max() > 1e-4
    np.testing.assert_allclose(after, [expected, expected], atol=1e-6)


def test_a_play_shows_the_observations_that_the_game_gave():
    policies = population_for(GAME).agents.policy
    listed, plain = (
        Sampled(batch=3).play(game, Lineup.of(policies), KEY) for game in (GAME, Unlisted(rounds=5))
    )
    assert (listed.space, plain.space) == (GAME.observation_space, None)
    np.testing.assert_array_equal(listed.observations, plain.observations)
    assert jax.eval_shape(lambda: listed).observations.shape == plain.observations.shape
