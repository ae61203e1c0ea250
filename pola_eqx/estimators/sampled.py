"""Losses from sampled episodes: Loaded DiCE with a critic, and plain DiCE without."""

from typing import Annotated

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from pola_eqx import maths
from pola_eqx.axes import AxisError, Index
from pola_eqx.estimators.base import Estimator, LogPolicy, Values
from pola_eqx.estimators.play import Lineup, Play, play_episodes
from pola_eqx.games.base import Game
from pola_eqx.network import Network, replay
from pola_eqx.settings import Scalar, Setting, as_count, as_scalar


class Sampled(Estimator):
    """As the published rates assume, losses sum over rounds and the divergence averages."""

    batch: Annotated[int, Setting("Episodes in a batch (B).", minimum=1)] = eqx.field(
        default=512, converter=as_count, static=True
    )
    discount: Annotated[Scalar, Setting("Discount per round (gamma).", 0, 1)] = eqx.field(
        default=0.96, converter=as_scalar
    )
    gae_lambda: Annotated[Scalar, Setting("Decay of the advantage estimate (lambda).", 0, 1)] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    reverse_kl: Annotated[bool, Setting("Use KL(new || old) in place of KL(old || new).")] = (
        eqx.field(default=False, static=True)
    )

    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Play:
        return play_episodes(game, lineup, self.batch, key)

    def policy_loss(
        self, play: Play, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        # The total less one's own, so that all the agents' losses together cost O(agents).
        played = maths.log_prob(play.log_policy, play.actions)
        joint = played.sum(0) - played[role] + maths.log_prob(log_policy, play.actions[role])
        if values is None:
            return maths.dice_loss(joint, play.rewards[role], self.discount)
        advantages = maths.advantages(play.rewards[role], values, self.discount, self.gae_lambda)
        return maths.loaded_dice_loss(joint, advantages, self.discount)

    def critic_loss(self, critic: Network, play: Play, role: Index) -> tuple[Scalar, Values]:
        outputs = replay(critic, play.observations[role])
        if outputs.shape[-1] != 1:
            raise AxisError(f"the critic returns {outputs.shape[-1]} values in place of 1")
        # With rewards and values both zero after an episode's end, so is every term of every loss.
        values = jnp.where(play.live, outputs[..., 0], 0)
        errors = maths.critic_errors(play.rewards[role], values, self.discount)
        return (errors**2).sum(0).mean(), values

    def divergence(self, play: Play, old: LogPolicy, new: LogPolicy) -> Scalar:
        pair = (new, old) if self.reverse_kl else (old, new)
        return play.per_round(maths.kl_divergence(*pair))
