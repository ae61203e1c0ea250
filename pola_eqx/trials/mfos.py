"""Model-Free Opponent Shaping (Lu et al., 2022).

A trial is one episode of a meta-game, whose rounds are the stages:

    state     s_m = the policies as they played in stage m - 1
    action    θ_m ~ π(· | s_m), the logits of the table that the shaper plays in stage m
    reward    r_m = its reward per round in that stage

The first stage has a random table, and is no part of this. π is trained by PPO. With G the
discounted returns, centred at each stage and scaled to variance 1, A = G - V(s) and ρ the ratio of
an action's density to what it was when played, each epoch descends

    -mean[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A) + c H] + w mean[(V(s) - G)²]
"""

from dataclasses import KW_ONLY
from typing import Annotated, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import Batched
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import SettingError
from pola_eqx.estimators import maths
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import require_discrete
from pola_eqx.learners.optimizer import run_epochs
from pola_eqx.learners.ppo import CLIP, ENTROPY_BONUS, EPOCHS
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network
from pola_eqx.networks.meta_policy import MetaPolicy, map_meta, meta_policies
from pola_eqx.trials.base import TRIALS, TrialLearner
from pola_eqx.trials.stages import Stages, lineup_views, training_rewards

ByStage = Float[Array, "stage trial"]


class _MetaEpisodes(NamedTuple):
    views: Float[Array, "stage trial view"]
    tables: Float[Array, "stage trial logit"]
    returns: ByStage


class _PolicyOutputs(NamedTuple):
    """A `MetaPolicy`'s outputs at each step of the meta-game."""

    log_density: ByStage
    entropy: ByStage
    value: ByStage


class MFOS(TrialLearner):
    """Learns which table to play next, from all the policies of the last stage.

    Its agents' policy must be a `MetaPolicy`, which has its own critic. After an update, that holds
    the last table of one of the trials. For the paper's self-play, set the trial's
    `learner_share_decay`.
    """

    _: KW_ONLY
    trials: Annotated[int, TRIALS] = 256
    outer_rate: Annotated[Scalar, Setting("Rate of the actor and its critic.", 0)] = eqx.field(
        default=0.002, converter=as_scalar
    )
    discount: Annotated[Scalar, Setting("Discount per stage.", 0, 1)] = eqx.field(
        default=0.99, converter=as_scalar
    )
    epochs: Annotated[int, EPOCHS] = 4
    clip: Annotated[Scalar, CLIP] = eqx.field(default=0.2, converter=as_scalar)
    entropy_bonus: Annotated[Scalar, ENTROPY_BONUS] = eqx.field(default=0.01, converter=as_scalar)
    value_weight: Annotated[Scalar, Setting("Weight of the critic's loss (w).", 0)] = eqx.field(
        default=0.5, converter=as_scalar
    )

    def __check_init__(self) -> None:
        if self.trials < 2:
            raise SettingError("trials", "M-FOS compares trials, so needs at least 2")
        if self.trial.stages < 2:
            raise SettingError("trial.stages", "M-FOS acts from the second stage on")

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        stages = self.play_trials(agent, Table(game, others, seat), key)
        episodes = self._meta_episodes(game, stages)
        played = _policy_outputs(agent.policy, episodes)

        def loss(networks: tuple, _: Array | None) -> tuple[Scalar, dict[str, Scalar]]:
            now = _policy_outputs(networks[0], episodes)
            advantages = episodes.returns - jax.lax.stop_gradient(now.value)
            ratio = jnp.exp(now.log_density - played.log_density)
            gain = maths.clipped_surrogate(ratio, advantages, self.clip)
            errors = (now.value - episodes.returns) ** 2
            return (self.value_weight * errors - gain - self.entropy_bonus * now.entropy).mean(), {}

        agent, metrics = run_epochs(loss, self._apply_gradients, agent, self.epochs)
        policy = map_meta(lambda meta: meta.playing(episodes.tables[-1, 0]), agent.policy)
        metrics |= self._metrics(stages.rewards, stages.is_shaper)
        return replace(agent, policy=policy), metrics

    def _meta_episodes(self, game: Game, stages: Batched[Stages, "trial"]) -> _MetaEpisodes:
        each = eqx.filter_vmap(eqx.filter_vmap(lambda lineup: lineup_views(game, lineup)[0]))
        views = jnp.swapaxes(each(stages.lineups), 0, 1)
        tables = jnp.swapaxes(_meta_policy(stages.lineups.focal).strategy.table, 0, 1)
        rewards = training_rewards(self.trial.stage_estimator, stages)
        returns = maths.discounted_returns(rewards[:, 1:, 0].T, self.discount)
        # The paper centres over all stages at once. Then most of the variance is in how many
        # stages remain, which the critic cannot see, and learning needs thousands of trials.
        centred = returns - returns.mean(1, keepdims=True)
        standardized = centred / (centred.std() + 1e-5)
        return _MetaEpisodes(views[:-1], tables[1:].reshape(*returns.shape, -1), standardized)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        require_discrete(game, "learner.kind", "M-FOS")
        if not isinstance(game.action_distribution, Categorical):
            raise SettingError("learner.kind", "M-FOS needs actions of one part")
        if overridden(_meta_policy(agent.policy), MetaPolicy, "playing"):
            problem = "M-FOS learns from the tables that it drew, so `playing` cannot be overridden"
            raise SettingError("policy.kind", problem)
        return super().initial_state(game, agent, key)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return {"clip": "it acts from the second epoch on"} if self.epochs == 1 else {}


def _meta_policy(policy: Network) -> MetaPolicy:
    if len(found := meta_policies(policy)) != 1:
        problem = "of one size in all groups" if found else "which is the kind 'meta'"
        raise SettingError("policy.kind", f"M-FOS needs a MetaPolicy, {problem}")
    return found[0]


def _policy_outputs(policy: Network, episodes: _MetaEpisodes) -> _PolicyOutputs:
    meta = _meta_policy(policy)
    parameters = jnp.moveaxis(jax.vmap(jax.vmap(meta.parameters))(episodes.views), -1, 0)
    return _PolicyOutputs(
        meta.distribution._batch_log_probability(parameters, episodes.tables),
        meta.distribution._batch_entropy(parameters),
        jax.vmap(jax.vmap(lambda view: meta.critic(None, view)[1][0]))(episodes.views),
    )
