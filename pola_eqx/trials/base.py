"""The base of the rules that learn from whole trials: settings, batches of trials and metrics."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched, tree_broadcast, tree_index
from pola_eqx.core.loops import pack, unpack
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.core.sharding import shard_episodes
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.optax_names import OptaxTransform, OptimizerSpec, as_optimizer_spec
from pola_eqx.learners.optimizer import OPTIMIZER, Optimizer, optimizer_of
from pola_eqx.learners.per_agent import agents_under
from pola_eqx.learners.table import Table
from pola_eqx.learners.update import Algorithm
from pola_eqx.networks.base import Network, remembers
from pola_eqx.trials.stages import Stages
from pola_eqx.trials.trial import Trial

Output = TypeVar("Output")
TRIALS = Setting("Trials in an update.", 1)


class TrialLearner(Learner):
    """A rule that trains a shaper on its mean reward over trials.

    Its metrics are rewards per round in those trials: `vs_learners` is the shaper's, and
    `learners_earn` the learners'. If some trials have no learners, `vs_shapers` is the shaper's
    in those.

    Attributes:
        trial: The learners that the shaper meets.
        lasting_memory: True if the shaper's memory lasts a whole trial.
        uses_critic: True if the rule needs its agents to have critics.
    """

    lasting_memory: ClassVar[bool] = False
    uses_critic: ClassVar[bool] = False

    trial: Trial
    _: KW_ONLY
    trials: Annotated[int, TRIALS] = 1
    outer_rate: Annotated[Scalar, Setting("Rate of the shaper's weights.", 0)] = eqx.field(
        default=0.01, converter=as_scalar
    )
    optimizer: Annotated[OptimizerSpec, OPTIMIZER] = eqx.field(
        default="adam", converter=as_optimizer_spec, static=True
    )

    def make_optimizer(self) -> Optimizer | OptaxTransform:
        """Create the optimiser of the shaper's networks, as in the other rules."""
        return Optimizer(self.optimizer, self.outer_rate, self.outer_rate)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        name, trial = type(self).__name__, self.trial
        if self.lasting_memory and not remembers(agent.policy):
            raise SettingError("policy.kind", f"{name} needs a policy with a memory, such as 'gru'")
        if self.uses_critic and agent.critic is None:
            raise SettingError("critic.kind", f"{name} needs a critic")
        trial._check(game)
        return optimizer_of(self).init(self._trained_part(agent))

    def play_trials(
        self, agent: Agent, table: Table, key: PRNGKeyArray
    ) -> Batched[Stages, "trial"]:
        """Play one update's trials side by side.

        Args:
            agent: The shaper.
            table: Its seat and its co-players.
            key: Decides all the trials.

        Returns:
            The result of `Trial.play`, with the trials on a first axis.
        """

        def play(agent: Agent, key: PRNGKeyArray) -> Stages:
            return self.trial.play(agent, table, key, lasting_memory=self.lasting_memory)

        return sharded_vmap(play, agent, jax.random.split(key, self.trials))

    def _apply_gradients(
        self, agent: Agent, policy: Network, critic: Network | None = None
    ) -> Agent:
        """Take one step of the optimiser down these gradients."""
        trained, state = optimizer_of(self).step(
            self._trained_part(agent),
            (policy, critic if self.uses_critic else None),
            agent.learner_state,
        )
        critic = trained.critic if self.uses_critic else agent.critic
        return replace(trained, critic=critic, learner_state=state)

    def _trained_part(self, agent: Agent) -> Agent:
        return agent if self.uses_critic else replace(agent, critic=None)

    def _metrics(
        self, rewards: Float[Array, "*trial stage agent"], is_shaper: Bool[Array, "*trial agent"]
    ) -> dict[str, Scalar]:
        means, has_learners = rewards.mean(-2), ~is_shaper.all(-1)
        metrics = {
            "vs_learners": means[..., 0].mean(where=has_learners),
            "learners_earn": means.mean(where=~is_shaper),
        }
        if self.trial._has_trials_without_learners:
            metrics["vs_shapers"] = means[..., 0].mean(where=~has_learners)
        return metrics


def shapers_in_trials(learner: Algorithm, agents: int) -> Bool[Array, " {agents}"]:
    """Mark the agents that learn from trials."""
    return agents_under(learner, agents, lambda rule: isinstance(rule, TrialLearner))


def sharded_vmap(function: Callable[..., Output], common: Any, *batched: Any) -> Output:
    """Map `function(common, *item)` over a first axis, which is sharded as episodes are."""

    def on_shard(common: Any, _: Array, packed: Any) -> Any:
        each = eqx.filter_vmap(lambda item: function(common, *item))
        return pack(each(unpack(packed)))

    packed = pack(batched)
    places = jnp.arange(len(jax.tree.leaves(packed)[0]))
    return unpack(shard_episodes(on_shard, common, (places, packed), (0, 0), out_axes=0))


def example_learner(trial: Trial, game: Game, shaper: Agent) -> Agent:
    """Create an agent like those that the trial's rule will train, for checks."""
    others = tree_broadcast(shaper, game.agents - 1)
    return tree_index(trial.first_learners(game, others, jax.random.key(0)), 0)
