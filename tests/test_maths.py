import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st

from pola_eqx import as_scalar, maths
from pola_eqx.distributions import log_probs

shares = st.sampled_from([0.0, 0.3, 0.96, 1.0])


@given(discount=shares, gae_lambda=shares, seed=st.integers(0, 100))
def test_advantages_and_returns_match_their_definitions(discount, gae_lambda, seed):
    random = np.random.default_rng(seed)
    rewards, values = random.normal(size=(5, 3)), random.normal(size=(6, 3))
    errors = rewards + discount * values[1:] - values[:-1]
    advantages = [
        sum((discount * gae_lambda) ** (k - t) * errors[k] for k in range(t, 5)) for t in range(5)
    ]
    returns = [
        sum(discount ** (k - t) * rewards[k] for k in range(t, 5)) + discount ** (5 - t) * values[5]
        for t in range(5)
    ]
    arguments = jnp.array(rewards), jnp.array(values), as_scalar(discount)
    np.testing.assert_allclose(
        maths.advantages(*arguments, as_scalar(gae_lambda)), advantages, atol=1e-5
    )
    np.testing.assert_allclose(maths.critic_errors(*arguments), returns - values[:-1], atol=1e-5)


def test_the_critic_is_not_trained_through_its_own_target():
    def total(values):
        return maths.critic_errors(jnp.ones((2, 1)), values, as_scalar(0.5)).sum()

    assert jax.grad(total)(jnp.ones((3, 1))).ravel().tolist() == [-1, -1, 0]


def test_divergence_and_entropy_have_their_known_values():
    p, q = jnp.log(jnp.array([[0.5, 0.5], [0.9, 0.1]]))[..., None, None]
    assert log_probs.kl_divergence(p, q).item() == pytest.approx(np.log(5 / 3))
    assert log_probs.entropy(p).item() == pytest.approx(np.log(2))
