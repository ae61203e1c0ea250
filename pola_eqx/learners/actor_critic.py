"""The update that PPO, LOQA and Advantage Alignment share: a policy gradient on some advantage."""

import abc
import dataclasses
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx import maths
from pola_eqx.agents.agent import Agent
from pola_eqx.agents.exploring import Exploring
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, Index, concatenate, map_agents, repeat, take
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.estimators.sampled import Sampled, critic_outputs
from pola_eqx.games.base import Game
from pola_eqx.learners.optimizer import norm
from pola_eqx.learners.optimizing import OptimizingLearner
from pola_eqx.loops import filter_map, filter_scan
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar, Setting, SettingError, as_count, as_optional_scalar, as_scalar

ByRound = Float[Array, "round episode"]


class Estimates(eqx.Module):
    """What one agent's critic makes of a batch. `surplus` is the return-to-go less the value."""

    advantages: ByRound
    surplus: ByRound
    critic_targets: ByRound


class ActorCriticState(eqx.Module):
    """`target` is a slow copy of the critic, for the rules that keep one."""

    optimizer: PyTree[Array]
    target: Network | None = None


class ActorCritic(OptimizingLearner):
    """A subclass says which advantages the policies follow. Critics learn the true rewards.

    When all agents follow one such rule they learn from one batch, so an update costs O(agents).
    """

    epochs: Annotated[int, Setting("Steps on each batch.", 1)] = eqx.field(
        default=1, converter=as_count, static=True, kw_only=True
    )
    clip: Annotated[Scalar, Setting("How far from 1 PPO lets a probability ratio pay.", 0)] = (
        eqx.field(default=0.2, converter=as_scalar, kw_only=True)
    )
    entropy_bonus: Annotated[Scalar, Setting("Weight of the policy's entropy.", 0)] = eqx.field(
        default=0.0, converter=as_scalar, kw_only=True
    )
    exploration: Annotated[
        Scalar | None, Setting("Chance of a uniformly random action in training (epsilon).", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)
    max_gradient_norm: Annotated[
        Scalar | None, Setting("Longer gradients of the policy are scaled down to this.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)
    standardize: Annotated[
        bool, Setting("Scale each agent's advantages to mean 0 and variance 1 over the batch.")
    ] = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.estimator, Sampled):
            raise SettingError("estimator.kind", f"{type(self).__name__} needs sampled episodes")
        if self.estimator.episodes_at_once is not None:
            problem = f"{type(self).__name__} learns from a whole batch"
            raise SettingError("estimator.episodes_at_once", problem)

    @property
    def sampled(self) -> Sampled:
        """The estimator."""
        assert isinstance(self.estimator, Sampled)
        return self.estimator

    @abc.abstractmethod
    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        """The advantages that each policy follows."""

    def estimate(self, agent: Agent, play: Episodes, role: Index) -> Estimates:
        """Generalised advantages, and their returns for the critic to learn."""
        assert agent.critic is not None
        values = critic_outputs(agent.critic, play, role).mean(0)
        rewards, discount = play.rewards[role], self.sampled.discount
        advantages = maths.advantages(rewards, values, discount, self.sampled.gae_lambda)
        surplus = maths.critic_errors(rewards, values, discount)
        return Estimates(self.scaled(advantages, play), surplus, advantages + values[:-1])

    def critic_losses(
        self, critic: Network, play: Episodes, role: Index, targets: ByRound
    ) -> ByRound:
        """The critic's loss in each round."""
        return (critic_outputs(critic, play, role).mean(0)[:-1] - targets) ** 2

    def next_target(self, target: Network | None, critic: Network) -> Network | None:
        """The critic's slow copy after an update."""
        return None

    def scaled(self, advantages: ByRound, play: Episodes) -> ByRound:
        """`advantages`, standardised if that is asked for."""
        if not self.standardize:
            return advantages
        centred = jnp.where(play.live[:-1], advantages - play.per_round(advantages), 0)
        return centred * jax.lax.rsqrt(play.per_round(centred**2) + 1e-8)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ActorCriticState:
        if agent.critic is None:
            raise SettingError("critic.kind", f"{type(self).__name__} needs a critic")
        return ActorCriticState(self.make_optimizer().init(agent))

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        play = self._play(game, Lineup(agent.policy, others.policy, seat), key)
        own = self.estimate(agent, play, 0)
        theirs = map_agents(
            lambda other, role: self.estimate(other.without_state(), play, role),
            others,
            jnp.arange(1, game.agents),
        )
        advantages = self.shaped(concatenate([repeat(own, 1), theirs]))[0]
        return self._learn(agent, play, 0, advantages, own.critic_targets)

    def improve_all(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[Agent, "agent"], dict[str, Float[Array, " agent"]]]:
        agents, roles = population.agents, jnp.arange(game.agents)
        play = self._play(game, Lineup.of(agents.policy), key)
        estimates = filter_map(lambda role: self.estimate(take(agents, role), play, role), roles)
        return filter_map(
            lambda each: self._learn(each[0], play, *each[1:]),
            (agents, roles, self.shaped(estimates), estimates.critic_targets),
        )

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {"estimator.reverse_kl": "there is no penalty"}
        return ignored | ({"clip": "it acts from the second epoch on"} if self.epochs == 1 else {})

    def exploring(self, policy: Network) -> Network:
        """`policy` as it acts in training."""
        return policy if self.exploration is None else Exploring(policy, self.exploration)

    def _play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Episodes:
        others = eqx.filter_vmap(self.exploring, axis_size=game.agents - 1)(lineup.others)
        lineup = Lineup(self.exploring(lineup.focal), others, lineup.seat)
        return self.sampled.play(game, lineup, key)

    def _learn(
        self, agent: Agent, play: Episodes, role: Index, advantages: ByRound, targets: ByRound
    ) -> tuple[Agent, dict[str, Scalar]]:
        """`epochs` steps on PPO's clipped objective, of which the first is a plain gradient."""
        actions = play.actions[role]
        when_played = maths.at_actions(play.log_policy[role], actions)

        def loss(networks: tuple) -> tuple[Scalar, Scalar]:
            log_policy = replay_policy(self.exploring(networks[0]), play.seen[role])
            ratio = jnp.exp(maths.at_actions(log_policy, actions) - when_played)
            gain = ratio * advantages
            if self.epochs > 1:
                gain = jnp.minimum(gain, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * advantages)
            gain += self.entropy_bonus * maths.entropy(log_policy)
            critic_loss = play.per_round(self.critic_losses(networks[1], play, role, targets))
            return critic_loss - play.per_round(gain), critic_loss

        def epoch(carry: tuple[Agent, PyTree], _: None) -> tuple[tuple, dict[str, Scalar]]:
            agent, state = carry
            (for_policy, for_critic), critic_loss = eqx.filter_grad(loss, has_aux=True)(
                (agent.policy, agent.critic)
            )
            size = norm(for_policy)
            if (most := self.max_gradient_norm) is not None:
                scale = jnp.where(size > most, most / size, 1)
                for_policy = jax.tree.map(lambda gradient: scale * gradient, for_policy)
            stepped = self.make_optimizer().step(agent, (for_policy, for_critic), state)
            return stepped, {"gradient_norm": size, "critic_loss": critic_loss}

        kept = agent.learner_state
        (agent, state), metrics = filter_scan(epoch, (agent, kept.optimizer), length=self.epochs)
        assert agent.critic is not None
        kept = ActorCriticState(state, self.next_target(kept.target, agent.critic))
        means = {name: values.mean() for name, values in metrics.items()}
        return dataclasses.replace(agent, learner_state=kept), means
