"""COALA-PG: a policy gradient that is aware of co-agents' learning (Meulemans et al., 2025).

The shaper's memory lasts the trial. An action in episode b changes the rest of that episode, but
through the learners' update it changes all B episodes of every later stage. So its score is
weighted by

    coala       (b's remaining reward in this stage) / B + (mean over episodes of later stages')
    mfos        (b's remaining reward in this stage)     + (mean over episodes of later stages')
    ordinary    (b's remaining reward in this stage)     + (b's own reward in later stages)

and averaged over b. Only the first is along the gradient of the trial's return: the other two lose
the shaping term as B grows. A critic's TD errors stand in for the rewards, and the steps are PPO's.

That is the paper's Algorithm 1. Its equations make `coala` B times as large, which is the gradient
itself. Trials with learners then outweigh those among shapers, and the shapers fail to cooperate.
"""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import tree_broadcast, tree_index
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.games.base import Game
from pola_eqx.learners.optimizer import minibatch_indices, run_epochs
from pola_eqx.learners.ppo import CLIP, ENTROPY_BONUS, EPOCHS, MAX_GRADIENT_NORM, STANDARDIZE
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.central import holds_central
from pola_eqx.networks.context import Context
from pola_eqx.networks.replay import step_episodes
from pola_eqx.trials.base import TRIALS, TrialLearner, sharded_vmap
from pola_eqx.trials.stages import mixed_by

ByRound = Float[Array, "stage round episode"]


class _Batch(NamedTuple):
    """One trial's plays and what to learn from them, or several trials'."""

    plays: Episodes
    advantages: Float[Array, "*trial stage round episode"]
    critic_targets: Float[Array, "*trial stage round episode"]


class COALA(TrialLearner):
    """Trains a policy whose memory lasts the trial, by a batch-aware policy gradient.

    It needs sampled play, a critic, and learners that `learn_from` each stage's batch.
    For the paper's pool of shapers and naive learners, set the trial's `learner_share`.
    """

    lasting_memory: ClassVar[bool] = True
    uses_critic: ClassVar[bool] = True

    _: KW_ONLY
    gradient: Annotated[
        Literal["coala", "mfos", "ordinary"], Setting("How later stages weigh on an action.")
    ] = "coala"
    scale: Annotated[
        Literal["algorithm", "equations"],
        Setting("The paper's equations weigh a trial with learners B times as much."),
    ] = "algorithm"
    trials: Annotated[int, TRIALS] = 32
    outer_rate: Annotated[Scalar, Setting("Rate of the policy and the critic.", 0)] = eqx.field(
        default=0.003, converter=as_scalar
    )
    discount: Annotated[Scalar, Setting("The shaper's discount per round (gamma).", 0, 1)] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    gae_lambda: Annotated[Scalar, Setting("Decay of its advantage estimate (lambda).", 0, 1)] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    epochs: Annotated[int, EPOCHS] = 4
    minibatches: Annotated[
        int, Setting("Steps in an epoch, each on a random share of the trials.", 1)
    ] = 1
    clip: Annotated[Scalar, CLIP] = eqx.field(default=0.2, converter=as_scalar)
    entropy_bonus: Annotated[Scalar, ENTROPY_BONUS] = eqx.field(default=0.0, converter=as_scalar)
    max_gradient_norm: Annotated[Scalar | None, MAX_GRADIENT_NORM] = eqx.field(
        default=None, converter=as_optional_scalar
    )
    standardize: Annotated[bool, STANDARDIZE] = False

    def __check_init__(self) -> None:
        if self.trials % self.minibatches:
            problem = f"must divide the {self.trials} trials, got {self.minibatches}"
            raise SettingError("minibatches", problem)
        if not self.trial.learner._supports_learn_from():
            raise SettingError(
                "trial.learner.kind",
                f"COALA-PG shapes through each stage's batch, but this "
                f"{type(self.trial.learner).__name__} plays batches of its own: use one with a "
                "learn_from, such as 'naive' or 'ppo' without exploration",
            )

    def advantages(self, errors: ByRound, has_learners: Bool[Array, ""]) -> ByRound:
        """Compute the weight of each action's score, as at the top of this file.

        Args:
            errors: The critic's TD errors in one trial, by stage, round and episode.
            has_learners: Whether anyone learned in it. If not, the estimate is the ordinary one.

        Returns:
            The advantages, in the same shape.
        """
        stages, rounds, episodes = errors.shape
        decay = self.discount * self.gae_lambda
        ordinary = maths.discounted_returns(errors.reshape(stages * rounds, episodes), decay)
        ordinary = ordinary.reshape(errors.shape)
        if self.gradient == "ordinary":
            return ordinary
        remaining = jax.vmap(maths.discounted_returns, in_axes=(0, None))(errors, decay)
        later = (ordinary - remaining).mean(2, keepdims=True)
        reach = episodes if self.gradient == "coala" else 1
        divisor = reach if self.scale == "algorithm" else 1
        return jnp.where(has_learners, (remaining + reach * later) / divisor, ordinary)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        play_key, shuffle_key = jax.random.split(key)
        stages = self.play_trials(agent, Table(game, others, seat), play_key)
        batch = sharded_vmap(self._estimate, agent.critic, stages.plays, ~stages.is_shaper.all(1))
        if self.standardize:
            centred = batch.advantages - batch.advantages.mean()
            batch = batch._replace(advantages=centred / (centred.std() + 1e-8))

        def loss(networks: tuple, trials: Array | None) -> tuple[Scalar, dict[str, Scalar]]:
            minibatch = batch if trials is None else tree_index(batch, trials)
            of_policy, of_critic = sharded_vmap(self._losses, networks, minibatch)
            return of_policy.mean() + of_critic.mean(), {"critic_loss": of_critic.mean()}

        trials = minibatch_indices(self.trials, self.epochs, self.minibatches, shuffle_key)
        agent, metrics = run_epochs(
            loss, self._apply_gradients, agent, trials, self.max_gradient_norm
        )
        return agent, metrics | self._metrics(stages.rewards, stages.is_shaper)

    def _estimate(self, critic: Network, plays: Episodes, has_learners: Bool[Array, ""]) -> _Batch:
        """Estimate one trial's advantages. The critic's values reach across the ends of stages."""
        values = _trial_values(critic, plays)
        in_order = values.reshape(-1, values.shape[2])
        next_values = jnp.concatenate([in_order[1:], jnp.zeros_like(in_order[:1])])
        # The critic's values are means over the trial's rounds, which keeps them near 1.
        rewards = mixed_by(self.trial.stage_estimator, plays.rewards, agent_axis=1)[:, 0]
        rewards = rewards / len(in_order)
        errors = rewards + self.discount * next_values.reshape(values.shape) - values
        targets = values + self.advantages(errors, has_learners=jnp.array(False))
        return _Batch(plays, len(in_order) * self.advantages(errors, has_learners), targets)

    def _losses(self, networks: tuple, batch: _Batch) -> tuple[Scalar, Scalar]:
        def gain(play: Episodes, log_policy: Array, advantages: Array) -> Scalar:
            played = play.log_probability(play.log_policy[0], 0)
            ratio = jnp.exp(play.log_probability(log_policy, 0) - played)
            gains = maths.clipped_surrogate(ratio, advantages, self.clip)
            gains += self.entropy_bonus * play.entropy(log_policy)
            return jnp.where(play.live[:-1], gains, 0).mean()

        policy, critic = networks
        log_policy = trial_log_policy(policy, batch.plays)
        gains = eqx.filter_vmap(gain)(batch.plays, log_policy, batch.advantages)
        errors = _trial_values(critic, batch.plays) - batch.critic_targets
        return -gains.mean(), (errors**2).mean()

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {} if self.gradient == "coala" else {"scale": "only the gradient 'coala' has it"}
        if self.epochs * self.minibatches == 1:
            ignored["clip"] = "it acts from the second epoch on"
        return ignored


def trial_log_policy(
    policy: Network, plays: Episodes
) -> Float[Array, "stage action round episode"]:
    """Replay a policy over one trial's `plays`, and return its parameters at each decision."""
    assert plays.distribution is not None
    masks = jax.tree.map(lambda mask: mask[:, 0, :-1], plays.masks)
    return plays.distribution._batch_parameters(
        jnp.moveaxis(_replay_trial(policy, plays), 3, 1), masks
    )


def _trial_values(critic: Network, plays: Episodes) -> ByRound:
    """Return a critic's values at each of the shaper's decisions."""
    outputs = _replay_trial(critic, plays)
    if outputs.shape[3] != 1:
        raise AxisError(f"the critic returns {outputs.shape[3]} values in place of 1")
    return outputs[..., 0]


def _replay_trial(network: Network, plays: Episodes) -> Float[Array, "stage round episode output"]:
    """Run a network over the shaper's observations in a trial, with one memory throughout."""
    assert plays.seeds is not None
    network, seen = prepare(network, plays.space), plays.observations[:, 0]
    shape = seen.shape[:3]
    contexts = Context(
        jax.tree.map(lambda mask: mask[:, 0], plays.masks),
        jnp.broadcast_to(plays.seeds[:, 0, None], shape),
        jnp.broadcast_to(jnp.arange(shape[1])[None, :, None], shape),
        jnp.moveaxis(plays.observations[:, 1:], 1, 3) if holds_central(network) else None,
    )
    in_order = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (seen, contexts))
    _, outputs = jax.lax.scan(
        lambda memories, given: step_episodes(network, memories, *given),
        tree_broadcast(network.initial_memory(), shape[2]),
        in_order,
    )
    # A stage's last observation goes into the memory, but no action follows it.
    return outputs.reshape(*shape, -1)[:, :-1]
