"""A game's masks hold for a trembling policy, and a distribution that drops them is found."""

import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Categorical, Context, GameError, check_game
from pola_eqx.games.wrappers.trembling import _MaskedTremblingPolicy
from pola_eqx.networks.base import Network
from tests.helpers import Countdown


def test_a_policy_trembles_only_to_allowed_actions():
    class Certain(Network):
        def __call__(self, memory, observation):
            return None, jnp.array([30.0, 0, 0, 0])

    mask, policy = (
        jnp.array([True, False, True, True]),
        _MaskedTremblingPolicy(Certain(), jnp.array(0.2), Categorical(4)),
    )
    _, logits = policy((Context(mask), None), jnp.zeros(1))
    chances = jnp.exp(Categorical(4).parameters(logits, mask))
    np.testing.assert_allclose(chances, [0.8, 0, 0.1, 0.1], atol=1e-6)


def test_check_game_finds_a_distribution_that_ignores_its_mask():
    class Careless(Categorical):
        def parameters(self, outputs, mask):
            return super().parameters(outputs, None)

    class Masked(Countdown):
        @property
        def action_distribution(self):
            return Careless(3)

        def action_masks(self, state):
            return jnp.ones((self.agents, 3), bool)

    with pytest.raises(GameError, match=r"Careless\.parameters ignores the mask"):
        check_game(Masked(rounds=3))
