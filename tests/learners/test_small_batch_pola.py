"""The rule and the hook that the experiment `coin_pola` brings."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from coin_pola_rule import AdaptiveInnerRate, SmallBatchPOLA

from pola_eqx import (
    POLA,
    ContributionGame,
    Experience,
    Lineup,
    Naive,
    Sampled,
    SelfPlay,
    SettingError,
    Snapshot,
)
from tests.helpers import KEY, flat, population_for, step

GAME = ContributionGame(rounds=5)
ONE_EPISODE = Sampled(batch=1, discount=0.7, gae_lambda=0)


@pytest.fixture(scope="module")
def play():
    return eqx.filter_jit(ONE_EPISODE.play)(
        GAME, Lineup.of(population_for(GAME).agents.policy), KEY
    )


def loss(play, log_policy, entropy_bonus=0.0, has_critic=True):
    """Agent 0's loss. With values of zero, its advantages are its rewards."""
    rule = SmallBatchPOLA(estimator=ONE_EPISODE, entropy_bonus=entropy_bonus, shaping_decay=0.5)
    play = dataclasses.replace(play, log_policy=log_policy)
    values = jnp.zeros((6, 1)) if has_critic else None
    return rule.policy_loss(Experience(play, 0, log_policy[0], values, {}))


def test_an_earlier_action_is_discounted_by_its_distance(play):
    def of_rounds(own, other):
        return loss(play, play.log_policy + jnp.stack([own, other])[:, None, :, None])

    mixed = jax.jit(jax.jacfwd(jax.grad(of_rounds), argnums=1))(jnp.zeros(5), jnp.zeros(5))
    t, k = np.indices((5, 5))
    rewards = np.array(play.rewards[0, :, 0])
    assert rewards.any()
    np.testing.assert_allclose(mixed, -rewards[np.maximum(t, k)] * 0.35 ** abs(t - k), atol=1e-6)


def test_the_bonus_pays_for_the_entropy_of_every_round(play):
    own = np.array(play.log_policy[0])
    assert loss(play, play.log_policy, 0.3) == pytest.approx(0.3 * (np.exp(own) * own).sum())


@pytest.mark.slow
def test_without_discount_or_bonus_it_is_pola():
    settings = {
        "estimator": Sampled(batch=37, discount=1.0),
        "inner_steps": 1,
        "inner_rate": 0.5,
        "outer_steps": 2,
        "outer_rate": 0.1,
        "outer_beta": 2,
        "optimizer": "sgd",
    }
    before = population_for(GAME, POLA(**settings))
    usual, _ = step(POLA(**settings), GAME, before)
    ours, _ = step(SmallBatchPOLA(entropy_bonus=0, shaping_decay=1, **settings), GAME, before)
    assert np.abs(flat(usual.agents.policy) - flat(before.agents.policy)).max() > 0.01
    np.testing.assert_allclose(flat(ours.agents.policy), flat(usual.agents.policy), atol=1e-5)


def test_it_refuses_agents_without_critics(play):
    with pytest.raises(SettingError, match="needs sampled play and a critic"):
        loss(play, play.log_policy, has_critic=False)


@pytest.mark.parametrize(("inner_kl", "rate"), [(0.05, 0.6), (0.2, 0.15)])
def test_the_hook_moves_the_rate_towards_the_divergence_that_it_aims_at(inner_kl, rate):
    learner = SelfPlay(learner=POLA(inner_rate=0.3))
    scores = {"inner_kl": jnp.full(2, inner_kl)}
    now = Snapshot(population_for(GAME), GAME, learner, None, jnp.array(1), KEY, scores)
    hook = AdaptiveInnerRate(inner_kl=0.1, factor=2)
    assert hook.measure(hook.change(hook.start(now)))["inner_rate"] == pytest.approx(rate)
    with pytest.raises(SettingError, match="needs POLA"):
        hook.start(dataclasses.replace(now, learner=SelfPlay(Naive())))
