"""Learning with Opponent Q-Learning Awareness (Aghajohari et al., 2024).

Each agent has a Q-network, with V = Σ_a π(a) Q(a) and A_t = r_t + γ V_{t+1} - V_t. It models a
co-player j as acting by a softmax at temperature τ over its Q-values, in which the entry of the
action that j took is replaced by its return G. With p that action's modelled probability, the
policy follows

    A*_t = A_t + (w γ / τ) Σ_j (G^j_t - V^j_t) Σ_{k<t} (γ λ)^(t-k-1) (1 - p^j_k) A_k

The batch and the steps are those of `ppo.py`.
"""

import math
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.data import with_data
from pola_eqx.core.axes import Batched, Index, tree_index
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.parts import choice_counts, joint_choices, joint_number
from pola_eqx.errors import SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import Values
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import distribution_of, replay_role
from pola_eqx.estimators.sampled import critic_outputs, mask_illegal_actions
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import require_discrete
from pola_eqx.learners.optimizer import difference, sgd_step
from pola_eqx.learners.ppo import EPOCHS, PPO, ActorCriticState, ByRound, Estimates
from pola_eqx.networks.base import Network
from pola_eqx.networks.replay import output_size

MAX_COMBINATIONS = 1024


class LOQAEstimates(Estimates):
    """`Estimates` with p: the probability of the action taken, by this agent's softmax model."""

    modelled_probability: ByRound


class LOQA(PPO):
    """Takes co-players to act by a softmax over their Q-values, and steers those through returns.

    Its critic is a Q-network, so create its agents with `action_values=True`. That learns by SARSA
    against a slow copy of itself. The game's actions must be discrete. One of several parts is
    worth the sum of their Q-values.
    """

    action_values: ClassVar[bool] = True

    _: KW_ONLY
    epochs: Annotated[int, EPOCHS] = 1
    shaping_weight: Annotated[Scalar, Setting("Weight of the shaping term (w).", 0)] = eqx.field(
        default=1.0, converter=as_scalar
    )
    shaping_decay: Annotated[
        Scalar, Setting("Decay of one's past advantages, beside the discount (lambda).", 0, 1)
    ] = eqx.field(default=0.9, converter=as_scalar)
    temperature: Annotated[Scalar, Setting("Of the co-players' modelled softmax (tau).", 1e-6)] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    target_decay: Annotated[
        Scalar, Setting("Share of the critic's slow copy that an update leaves.", 0, 1)
    ] = eqx.field(default=0.99, converter=as_scalar)

    def estimate(self, agent: Agent, play: Episodes, role: Index) -> Estimates:
        """Estimate one-step advantages, the softmax model of the agent, and SARSA's targets."""
        assert agent.critic is not None
        actions, discount = actions_taken(play, role), self.sampled.discount
        policy = jnp.exp(self._log_policy(agent.policy, play, role))
        q = q_values(agent.critic, play, role)
        values = (policy * q).sum(0)
        rewards = self._rewards_net_of_clock(play, role, values)
        advantages = maths.advantages(rewards, values, discount, gae_lambda=as_scalar(0))
        monte_carlo = self._monte_carlo_advantages(rewards, values)

        returns = monte_carlo + values[:-1]
        was_taken = jax.nn.one_hot(actions, len(q), dtype=bool, axis=0)
        offered = mask_illegal_actions(q, play, role)[:, :-1]
        model_logits = jnp.where(was_taken, returns[None], offered) / self.temperature
        p = jnp.exp(log_probs.select_action(jax.nn.log_softmax(model_logits, axis=0), actions))

        target_q = q  # a co-player comes without its state, and its targets are not used
        if agent.learner_state is not None:
            target_q = q_values(with_data(agent.learner_state.target, agent.data), play, role)
        next_q = log_probs.select_action(target_q[:, 1:-1], actions[1:])
        # No action follows the last round, so there the policy's mean stands for it.
        last_q = (policy * target_q).sum(0)[-1:]
        targets = rewards + discount * jnp.concatenate([next_q, last_q])
        return LOQAEstimates(self.scaled(advantages, play), monte_carlo, targets, p)

    def _log_policy(
        self, policy: Network, play: Episodes, role: Index
    ) -> Float[Array, "action state episode"]:
        """Return the policy in each state, the last included, with a row for each whole action."""
        acting = self._behaviour_policy(policy, play.distribution)
        return joint_choices(distribution_of(play), replay_role(play, acting, role, len(play.live)))

    def _monte_carlo_advantages(self, rewards: ByRound, values: Values) -> ByRound:
        return maths.critic_errors(rewards, values, self.sampled.discount)

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        """Compute A*, as at the top of this file."""
        assert isinstance(estimates, LOQAEstimates)
        discount, roles = self.sampled.discount, jnp.arange(len(estimates.advantages))
        monte_carlo, p = estimates.surplus, estimates.modelled_probability

        def shaping_term(role: Int[Array, ""]) -> ByRound:
            past = jax.vmap(maths.earlier_sums, in_axes=(0, None))(
                (1 - p) * estimates.advantages[role, None], discount * self.shaping_decay
            )
            is_co_player = (roles != role)[:, None, None]
            return jnp.where(is_co_player, monte_carlo * past, 0).sum(0)

        weight = self.shaping_weight * discount / self.temperature
        return estimates.advantages + weight * jax.lax.map(shaping_term, roles)

    def critic_losses(
        self, critic: Network, play: Episodes, role: Index, targets: ByRound
    ) -> ByRound:
        """Compute the Huber loss of the Q-value of each action that was taken."""
        q = q_values(critic, play, role)[:, :-1]
        taken = log_probs.select_action(q, actions_taken(play, role))
        return jnp.asarray(optax.huber_loss(taken, targets))

    def next_target(self, target: Network | None, critic: Network) -> Network | None:
        """Return the moving average of the critic's weights."""
        return sgd_step(critic, difference(critic, target), self.target_decay)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ActorCriticState:
        require_discrete(game, "learner.kind", "LOQA's Q-network")
        counts = choice_counts(game.action_distribution) or []
        if len(counts) > 1 and math.prod(counts) > MAX_COMBINATIONS:
            problem = (
                f"LOQA values each combination of an action's parts, up to {MAX_COMBINATIONS:,}"
            )
            raise SettingError(
                "learner.kind", f"{problem}, and here there are {math.prod(counts):,}"
            )
        optimizer = super().initial_state(game, agent, key).optimizer
        assert agent.critic is not None
        if output_size(agent.critic, agent.observation_size) != game.actions:
            raise SettingError("critic", "LOQA needs agents created with action_values=True")
        return ActorCriticState(optimizer, agent.critic)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        one_step = {"estimator.gae_lambda": "LOQA's advantages look one round ahead"}
        return super().ignored_settings(agent) | one_step


def q_values(critic: Network, play: Episodes, role: Index) -> Float[Array, "action state episode"]:
    """Return Q. A co-player's critic may give only V, which then stands for every action."""
    outputs = critic_outputs(critic, play, role)
    actions = math.prod(choice_counts(distribution_of(play)) or [])
    return jnp.broadcast_to(outputs, (actions, *outputs.shape[1:]))


def actions_taken(play: Episodes, role: Index) -> Int[Array, "round episode"]:
    """Return each of an agent's actions as one number, which is its row of `q_values`."""
    return joint_number(distribution_of(play), tree_index(play.actions, role))
