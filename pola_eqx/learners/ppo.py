"""Proximal Policy Optimization (Schulman et al., 2017), on which LOQA and others build.

An update plays one batch, estimates each agent's advantages A, and goes over it `epochs` times,
with a step on each minibatch. With ρ the ratio of an action's probability to what it was when
played, H the entropy, and means over rounds and episodes, each step descends

    policy   -mean[min(ρ A*, clip(ρ, 1 - ε, 1 + ε) A*) + c H]     (the clipped surrogate)
    critic    mean[(V - (A + V_old))²]

For PPO, A* = A. A rule that shapes its co-players through A* overrides `shaped`. Where episodes
end, V also has a term for the round, which `_rewards_net_of_clock` describes.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import Data, with_data
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import (
    Batched,
    Index,
    concatenate,
    map_agents,
    tree_broadcast,
    tree_index,
)
from pola_eqx.core.keys import MINIBATCHES
from pola_eqx.core.overrides import claim, overridden
from pola_eqx.core.settings import (
    Scalar,
    Setting,
    as_optional_scalar,
    as_scalar,
    checked_number,
)
from pola_eqx.core.sharding import shard_agents
from pola_eqx.distributions.base import Distribution
from pola_eqx.errors import SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import Values
from pola_eqx.estimators.episodes import Episodes, select_episodes
from pola_eqx.estimators.play import Lineup, Play, known_valid
from pola_eqx.estimators.sampled import Sampled, state_values
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import require_discrete
from pola_eqx.learners.base import SAFE_OVERRIDES
from pola_eqx.learners.losses import Experience
from pola_eqx.learners.optax_optimizer import Networks
from pola_eqx.learners.optimizer import (
    LossAndMetrics,
    Minibatches,
    MinibatchLoss,
    OptimizingLearner,
    difference,
    minibatch_indices,
    optimizer_of,
    run_epochs,
    sgd_step,
    whole_batch_estimator,
)
from pola_eqx.learners.table import Others, Seat, Table, whole_table
from pola_eqx.learners.update import PopulationUpdate, UpdateResult
from pola_eqx.networks.base import Network
from pola_eqx.networks.exploring import Exploring, exploring_in
from pola_eqx.networks.one_of import NoCritic

ByRound = Float[Array, "round episode"]
Targets = dict[str, Float[Array, "*agent round episode"]]  # the loss's inputs that no epoch changes
EPOCHS = Setting("Passes over each batch.", 1)
CLIP = Setting("How far from 1 PPO lets a probability ratio pay.", 0)
ENTROPY_BONUS = Setting("Weight of the policy's entropy.", 0)
MAX_GRADIENT_NORM = Setting("Longer gradients of the policy are scaled down to this.", 0)
STANDARDIZE = Setting("Scale each agent's advantages to mean 0 and variance 1 over the batch.")


class Estimates(eqx.Module):
    """The advantages and value targets of one agent in a batch, for each round and episode.

    A rule that needs more in `shaped` returns a subclass of this from `estimate`.

    Attributes:
        advantages: A, the estimate that the policy follows.
        surplus: G - V, the Monte Carlo advantage: the return-to-go less the value.
        critic_targets: The critic's regression targets.
    """

    advantages: ByRound
    surplus: ByRound
    critic_targets: ByRound


class ActorCriticState(eqx.Module):
    """The optimiser's state, and the critic's `target` network if the rule keeps one."""

    optimizer: PyTree[Array]
    target: Network | None = None


class PPO(OptimizingLearner):
    """Each agent follows its own advantages, and shapes no one. It needs sampled play and critics.

    When every seat follows one such rule, the agents learn from the same batch, so an update
    costs O(agents).
    """

    _: KW_ONLY
    epochs: Annotated[int, EPOCHS] = 4
    minibatches: Annotated[
        int, Setting("Steps in an epoch, each on a random share of the episodes.", 1)
    ] = 1
    clip: Annotated[Scalar, CLIP] = eqx.field(default=0.2, converter=as_scalar)
    entropy_bonus: Annotated[Scalar, ENTROPY_BONUS] = eqx.field(default=0.0, converter=as_scalar)
    exploration: Annotated[
        Scalar | None, Setting("Chance of a uniformly random action in training (epsilon).", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    max_gradient_norm: Annotated[Scalar | None, MAX_GRADIENT_NORM] = eqx.field(
        default=None, converter=as_optional_scalar
    )
    standardize: Annotated[bool, STANDARDIZE] = False
    clock: Annotated[bool, Setting("Where episodes end, let values depend on the round.")] = True
    anneal_updates: Annotated[
        int | None, Setting("Both rates fall linearly, to reach 0 after so many updates.", 1)
    ] = None

    def __check_init__(self) -> None:
        batch = whole_batch_estimator(self).batch
        if batch % self.minibatches:
            problem = f"must divide the batch of {batch}, got {self.minibatches}"
            raise SettingError("minibatches", problem)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        play = self._collect(game, Lineup(agent.policy, others.policy, seat), key)
        return self.learn_from(game, agent, others, play, 0, key)

    def learn_from(
        self, game: Game, agent: Agent, others: Others, play: Play, role: Index, key: PRNGKeyArray
    ) -> UpdateResult:
        assert isinstance(play, Episodes)
        only_role = np.zeros((1, 1), int)
        return tree_index(self._update(play, lambda _: agent, only_role, key, role, others), 0)

    def _update(
        self,
        play: Episodes,
        agent_at: Callable[[Index], Agent],
        learner_roles: Int[Array | np.ndarray, "learner role"],
        key: PRNGKeyArray,
        first_role: Index = 0,
        others: Agent | None = None,
    ) -> tuple[Batched[Agent, "learner"], dict[str, Float[Array, " learner"]]]:
        """Estimate advantages on a batch and run the epochs, whichever roles learn from it.

        Args:
            play: The batch.
            agent_at: Gives the agent in each role that learns.
            learner_roles: For each set of weights, the roles whose mean loss it descends: [[0]]
                for one agent, [[0], [1], ...] for a table, and [[0, 1, ...]] in self-play.
            key: Shuffles the minibatches.
            first_role: The role in `play` from which those roles are counted.
            others: The agents in the remaining roles, which do not learn.
        """
        seats = len(play.rewards)
        map_learners = shard_agents if len(learner_roles) > 1 else map_agents

        def in_play(role: Index) -> Index:
            return known_valid((first_role + role) % seats)

        # The advantages of every seat, since shaping reads the co-players' too.
        def estimate(agent: Agent, role: Index) -> Estimates:
            return self.estimate(agent, play, in_play(role))

        estimates = map_learners(lambda role: estimate(agent_at(role), role), learner_roles.ravel())
        if others is not None:
            others = replace(others, learner_state=None, critic=others.critic or NoCritic())
            theirs = map_agents(estimate, others, jnp.arange(learner_roles.size, seats))
            estimates = concatenate([estimates, theirs])
        all_targets = self._targets(estimates)

        # The epochs of each learner, all on the same minibatches.
        batch_size, key = play.live.shape[1], jax.random.fold_in(key, MINIBATCHES)
        minibatches = minibatch_indices(batch_size, self.epochs, self.minibatches, key)

        def train(roles: Int[Array, " role"]) -> UpdateResult:
            agent, targets = agent_at(roles[0]), tree_index(all_targets, roles)

            def loss(networks: Networks, episodes: Array | None) -> LossAndMetrics:
                batch = play if episodes is None else select_episodes(play, episodes)

                def role_loss(role: Index, own: Targets) -> LossAndMetrics:
                    own = own if episodes is None else jax.tree.map(lambda x: x[:, episodes], own)
                    data = agent_at(role).data
                    return self._loss(with_data(networks, data), batch, in_play(role), own, data)

                return jax.tree.map(jnp.mean, map_agents(role_loss, roles, targets))

            state = agent.learner_state
            start = replace(agent, learner_state=state.optimizer)
            end, metrics = self._run_epochs(loss, start, minibatches)
            assert end.critic is not None
            state = ActorCriticState(end.learner_state, self.next_target(state.target, end.critic))
            return replace(end, learner_state=state), metrics

        return map_learners(train, learner_roles)

    # 1. Collect a batch.

    def exploring(self, policy: Network) -> Network:
        """Return a policy as it acts in training.

        Args:
            policy: One agent's policy.

        Returns:
            That policy, with ε-greedy exploration if that is set.
        """
        return policy if self.exploration is None else Exploring(policy, self.exploration)

    def _behaviour_policy(self, policy: Network, distribution: Distribution | None) -> Network:
        """Apply `exploring`, and tell it the action space, whose parts it explores separately."""
        return exploring_in(distribution, self.exploring(policy))

    def _collect(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Episodes:
        acting = partial(self._behaviour_policy, distribution=game.action_distribution)
        others = eqx.filter_vmap(acting, axis_size=game.agents - 1)(lineup.others)
        lineup = Lineup(acting(lineup.focal), others, lineup.seat)
        return self.sampled.play(game, lineup, key)

    # 2. Estimate advantages.

    def estimate(self, agent: Agent, play: Episodes, role: Index) -> Estimates:
        """Estimate generalised advantages (Schulman et al., 2016), and the critic's targets.

        Args:
            agent: Any agent at the table. A co-player may come without its learner state.
            play: The batch.
            role: That agent's place in it.

        Returns:
            That agent's `advantages`, `surplus` and `critic_targets`, by round and episode.
        """
        assert agent.critic is not None
        values = state_values(agent.critic, play, role)
        rewards, discount = self._rewards_net_of_clock(play, role, values), self.sampled.discount
        advantages = maths.advantages(rewards, values, discount, self.sampled.gae_lambda)
        monte_carlo = maths.critic_errors(rewards, values, discount)
        return Estimates(self.scaled(advantages, play), monte_carlo, advantages + values[:-1])

    def _rewards_net_of_clock(self, play: Episodes, role: Index, values: Values) -> ByRound:
        """Return r_t + γ b_{t+1} - b_t, which adds a baseline b_t for round t to the `values`.

        Where an episode ends at a fixed round, a state's value is mostly the number of rounds left.
        A critic that cannot see the round infers it from anything that drifts, such as speed, and
        GAE then rewards looking late. So V(s, t) = critic(s) + b_t, where b_t is the critic's mean
        error over the batch's other episodes. If any episode was cut off, its return is unknown,
        and b is 0.
        """
        rewards = maths.mixed_rewards(play.rewards, self.sampled.prosociality)[role]
        live, discount = play.live, self.sampled.discount
        if not self.clock:
            return rewards
        errors = jnp.pad(maths.critic_errors(rewards, values, discount), ((0, 1), (0, 0)))
        other_episodes = jnp.maximum(live.sum(1, keepdims=True, dtype=float) - 1, 1)
        baseline = (errors.sum(1, keepdims=True) - errors) / other_episodes
        baseline = jnp.where(live & ~live[-1].any(), baseline, 0)
        return rewards + discount * baseline[1:] - baseline[:-1]

    def scaled(self, advantages: ByRound, play: Episodes) -> ByRound:
        """Rescale the advantages.

        Args:
            advantages: One agent's, by round and episode.
            play: The batch.

        Returns:
            The advantages, standardised over the batch if `standardize` is set.
        """
        if not self.standardize:
            return advantages
        centred = jnp.where(play.live[:-1], advantages - play.per_round(advantages), 0)
        return centred * jax.lax.rsqrt(play.per_round(centred**2) + 1e-8)

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        """Compute A*, the advantages that the policies follow.

        Args:
            estimates: The result of `estimate` for every agent at the table, as a batch.

        Returns:
            Each agent's advantages, by round and episode.
        """
        return estimates.advantages

    def _targets(self, estimates: Batched[Estimates, "agent"]) -> Targets:
        return {"advantages": self.shaped(estimates), "critic": estimates.critic_targets}

    # 3. Take the steps.

    def surrogate_loss(self, experience: Experience, advantages: ByRound) -> Scalar:
        """Compute the policy's loss: the clipped surrogate, with the entropy bonus.

        Args:
            experience: The agent's side of the batch. Its `anchor` is the policy that played.
            advantages: Its A*, by round and episode.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        play = experience.play
        assert isinstance(play, Episodes)
        new = play.log_probability(experience.log_policy, experience.role)
        ratio = jnp.exp(new - play.log_probability(experience.anchor, experience.role))
        gain = ratio * advantages
        if self.epochs * self.minibatches > 1:  # in the first step, the ratio is 1
            gain = maths.clipped_surrogate(ratio, advantages, self.clip)
        return -play.per_round(gain + self.entropy_bonus * play.entropy(experience.log_policy))

    def critic_losses(
        self, critic: Network, play: Episodes, role: Index, targets: ByRound
    ) -> ByRound:
        """Compute the critic's squared error.

        Args:
            critic: The agent's critic.
            play: The batch.
            role: The agent's place in it.
            targets: The `critic_targets` that `estimate` gave.

        Returns:
            The loss in each round and episode.
        """
        return (state_values(critic, play, role)[:-1] - targets) ** 2

    def next_target(self, target: Network | None, critic: Network) -> Network | None:
        """Move the critic's target network, its slow copy, after an update.

        Args:
            target: The slow copy so far.
            critic: The critic after the update.

        Returns:
            The new copy, or `None` in a rule that keeps none.
        """
        return None

    def _loss(
        self, networks: Networks, play: Episodes, role: Index, targets: Targets, data: Data
    ) -> LossAndMetrics:
        policy, critic = networks
        assert critic is not None
        log_policy = play.replay_policy(self._behaviour_policy(policy, play.distribution), role)
        experience = Experience(play, role, log_policy, None, data)
        critic_loss = play.per_round(self.critic_losses(critic, play, role, targets["critic"]))
        surrogate = self.surrogate_loss(experience, targets["advantages"])
        total = critic_loss + checked_number("surrogate_loss", surrogate)
        return total, {"critic_loss": critic_loss}

    def _run_epochs(self, loss: MinibatchLoss, agent: Agent, episodes: Minibatches) -> UpdateResult:
        def step(agent: Agent, *gradients: Any) -> Agent:
            stepped, state = optimizer_of(self).step(agent, gradients, agent.learner_state)
            if self.anneal_updates is not None:
                # The step is shortened afterwards, which works with any optimiser.
                share = jnp.maximum(1 - agent.updates / self.anneal_updates, 0)
                start, end = (agent.policy, agent.critic), (stepped.policy, stepped.critic)
                policy, critic = sgd_step(start, difference(start, end), share)
                stepped = replace(stepped, policy=policy, critic=critic)
            return replace(stepped, learner_state=state)

        return run_epochs(loss, step, agent, episodes, self.max_gradient_norm)

    # Two more ways into `_update`, in which one batch trains every seat.

    @property
    @claim(survives=(*SAFE_OVERRIDES, "exploring"), otherwise=False)
    def _can_share_batch(self) -> bool:
        return self.estimator.treats_roles_alike and not overridden(self, PPO, "improve_in_pool")

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate | None:
        if len(population) != game.agents or not self._can_share_batch:
            return None
        game, agents, to_agent_order = whole_table(game, population)
        play, roles = self._collect(game, Lineup.of(agents.policy), key), jnp.arange(game.agents)
        return to_agent_order(self._update(play, partial(tree_index, agents), roles[:, None], key))

    def _update_from_every_seat(
        self, agent: Agent, table: Table, key: PRNGKeyArray
    ) -> UpdateResult:
        """Self-play update: all seats share weights, so train on all their trajectories."""
        play = self._collect(table.game, table.lineup(agent.policy), key)
        seats = concatenate([tree_broadcast(agent.without_state(), 1), table.others])

        def copy_at(role: Index) -> Agent:
            seat = tree_index(seats, role)
            return replace(agent, data=seat.data, labels=seat.labels)

        return tree_index(self._update(play, copy_at, np.arange(table.game.agents)[None], key), 0)

    # State and settings.

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ActorCriticState:
        if agent.critic is None:
            raise SettingError("critic.kind", f"{type(self).__name__} needs a critic")
        if self.exploration is not None:
            require_discrete(game, "learner.exploration", "ε-greedy exploration")
        return ActorCriticState(optimizer_of(self).init(agent))

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {"estimator.reverse_kl": "there is no penalty"}
        if self.epochs * self.minibatches == 1:
            ignored["clip"] = "it acts from the second epoch on"
        return ignored

    def _supports_learn_from(self) -> bool:
        explores = self.exploration is not None or overridden(self, PPO, "exploring")
        return not explores and super()._supports_learn_from()

    @property
    def sampled(self) -> Sampled:
        """The estimator, which is always `Sampled`."""
        assert isinstance(self.estimator, Sampled)
        return self.estimator
