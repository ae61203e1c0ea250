"""Learning with Opponent Q-Learning Awareness (Aghajohari et al., 2024)."""

from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx import maths
from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched, Index
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.sampled import critic_outputs
from pola_eqx.games.base import Game
from pola_eqx.learners.actor_critic import ActorCritic, ActorCriticState, ByRound, Estimates
from pola_eqx.network import Network, replay, replay_policy
from pola_eqx.settings import Scalar, Setting, SettingError, as_scalar


class _Estimates(Estimates):
    """`hesitation` is 1 - p: the chance that a softmax over Q would have acted otherwise."""

    hesitation: ByRound


class LOQA(ActorCritic):
    """Takes co-players to act by a softmax over their Q-values, and steers those through returns.

    Its critic is a Q-network, which learns by SARSA against a slow copy of itself.
    """

    action_values: ClassVar[bool] = True

    shaping_weight: Annotated[Scalar, Setting("Weight of the shaping term (w).", 0)] = eqx.field(
        default=1.0, converter=as_scalar, kw_only=True
    )
    shaping_decay: Annotated[
        Scalar, Setting("Decay of one's past advantages, beside the discount (lambda).", 0, 1)
    ] = eqx.field(default=0.9, converter=as_scalar, kw_only=True)
    temperature: Annotated[Scalar, Setting("Of the co-players' supposed softmax (tau).", 1e-6)] = (
        eqx.field(default=1.0, converter=as_scalar, kw_only=True)
    )
    target_decay: Annotated[
        Scalar, Setting("Share of the critic's slow copy that an update leaves.", 0, 1)
    ] = eqx.field(default=0.99, converter=as_scalar, kw_only=True)

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        assert isinstance(estimates, _Estimates)
        discount, roles = self.sampled.discount, jnp.arange(len(estimates.advantages))

        def shaping(role: Int[Array, ""]) -> ByRound:
            past = jax.vmap(maths.earlier_sums, in_axes=(0, None))(
                estimates.hesitation * estimates.advantages[role, None],
                discount * self.shaping_decay,
            )
            return jnp.where((roles != role)[:, None, None], estimates.surplus * past, 0).sum(0)

        weight = self.shaping_weight * discount / self.temperature
        return estimates.advantages + weight * jax.lax.map(shaping, roles)

    def estimate(self, agent: Agent, play: Episodes, role: Index) -> Estimates:
        assert agent.critic is not None
        rewards, actions, discount = play.rewards[role], play.actions[role], self.sampled.discount
        policy = jnp.exp(replay_policy(self.exploring(agent.policy), play.observations[role]))
        q = _action_values(agent.critic, play, role)
        values = (policy * q).sum(0)
        surplus = maths.critic_errors(rewards, values, discount)

        taken = jax.nn.one_hot(actions, len(q), dtype=bool, axis=0)
        supposed = jnp.where(taken, (surplus + values[:-1])[None], q[:, :-1]) / self.temperature
        hesitation = 1 - jnp.exp(maths.at_actions(jax.nn.log_softmax(supposed, axis=0), actions))

        if agent.learner_state is not None:
            q = _action_values(agent.learner_state.target, play, role)
        # No action follows the last round, so there the policy's mean stands for it.
        following = [maths.at_actions(q[:, 1:-1], actions[1:]), (policy * q).sum(0)[-1:]]
        targets = rewards + discount * jnp.concatenate(following)
        advantages = maths.advantages(rewards, values, discount, as_scalar(0))
        return _Estimates(self.scaled(advantages, play), surplus, targets, hesitation)

    def critic_losses(
        self, critic: Network, play: Episodes, role: Index, targets: ByRound
    ) -> ByRound:
        taken = maths.at_actions(_action_values(critic, play, role)[:, :-1], play.actions[role])
        return jnp.asarray(optax.huber_loss(taken, targets))

    def next_target(self, target: Network | None, critic: Network) -> Network | None:
        def follow(old: Any, new: Any) -> Any:
            return new + self.target_decay * (old - new) if eqx.is_inexact_array(new) else new

        return jax.tree.map(follow, target, critic)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ActorCriticState:
        optimizer = super().initial_state(game, agent, key).optimizer
        seen = jnp.zeros((1, 1, agent.observation_size))
        if eqx.filter_eval_shape(replay, agent.critic, seen).shape[-1] != game.actions:
            raise SettingError("critic", "LOQA needs agents created with action_values=True")
        return ActorCriticState(optimizer, agent.critic)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        one_step = {"estimator.gae_lambda": "LOQA's advantages look one round ahead"}
        return super().ignored_settings(agent) | one_step


def _action_values(
    critic: Network, play: Episodes, role: Index
) -> Float[Array, "action state episode"]:
    """A co-player's critic may know only states' values, which then stand for every action."""
    outputs = critic_outputs(critic, play, role)
    return jnp.broadcast_to(outputs, (play.log_policy.shape[1], *outputs.shape[1:]))
