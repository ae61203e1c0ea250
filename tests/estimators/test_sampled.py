"""On a game small enough to enumerate, the sampled loss has the exact return's derivatives."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Sampled
from pola_eqx.distributions import log_probs
from pola_eqx.estimators.episodes import Episodes

DISCOUNT, ROUNDS, START = 0.9, 3, 4
EPISODES = jnp.array(list(itertools.product([0, 1], repeat=2 * ROUNDS))).reshape(-1, 2, ROUNDS)
TABLES = jax.random.normal(jax.random.key(0), (2, 5, 2))


def only_episode(tables, actions):
    states = jnp.append(jnp.array([START]), 2 * actions[0] + actions[1])
    paid = actions.astype(float)
    play = Episodes(
        log_policy=jax.nn.log_softmax(tables).swapaxes(1, 2)[:, :, states[:-1], None],
        actions=actions[..., None],
        rewards=(0.665 * paid.sum(0, keepdims=True) - paid)[..., None],
        observations=jnp.zeros((2, ROUNDS + 1, 1, 1)),
        live=jnp.ones((ROUNDS + 1, 1), dtype=bool),
        metrics={},
    )
    return play, states, jnp.exp(log_probs.select_action(play.log_policy, play.actions).sum())


def exact_loss(tables, role):
    def share(actions):
        play, _, probability = only_episode(tables, actions)
        return -probability * play.rewards[role, :, 0] @ DISCOUNT ** jnp.arange(ROUNDS, dtype=float)

    return jax.vmap(share)(EPISODES).sum()


def expected_sampled_loss(tables, role, critic):
    def share(actions):
        play, states, probability = only_episode(tables, actions)
        # Any baseline will do, as long as nothing is bootstrapped past the last round.
        values = jnp.cos(states.astype(float)).at[-1].set(0)[:, None] if critic else None
        loss = Sampled(discount=DISCOUNT).policy_loss(play, role, play.log_policy[role], values)
        return jax.lax.stop_gradient(probability) * loss

    return jax.vmap(share)(EPISODES).sum()


@pytest.mark.parametrize("derivative", [jax.grad, jax.hessian])
@pytest.mark.parametrize(("role", "critic"), [(0, True), (1, False)])
def test_derivatives_are_unbiased(derivative, role, critic):
    exact = jax.jit(derivative(lambda tables: exact_loss(tables, role)))(TABLES)
    sampled = jax.jit(derivative(lambda tables: expected_sampled_loss(tables, role, critic)))(
        TABLES
    )
    assert np.abs(exact).max() > 0.05
    np.testing.assert_allclose(sampled, exact, atol=1e-5)
