"""The outer loop that naive learning, LOLA and POLA share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, map_agents
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.look_ahead import LookAhead, critic_gradients, descend, penalised_loss
from pola_eqx.loops import filter_scan
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import Scalar, Setting, as_scalar


class Plan(eqx.Module):
    """What an update consists of. The default is one plain step."""

    look_ahead: LookAhead | None = None
    steps: int = eqx.field(default=1, static=True)
    beta: Scalar | None = None
    rate_decay: Scalar | float = 0.0


class GradientLearner(Learner):
    """Steps an agent's policy and critic with an optimiser, as its subclass's `plan` says."""

    estimator: Estimator = eqx.field(default_factory=Sampled, kw_only=True)
    outer_rate: Annotated[Scalar, Setting("Rate of an agent's own policy (alpha).", 0)] = eqx.field(
        default=0.003, converter=as_scalar, kw_only=True
    )
    critic_rate: Annotated[Scalar, Setting("Rate of the critics (alpha_v).", 0)] = eqx.field(
        default=0.0005, converter=as_scalar, kw_only=True
    )
    optimizer: Annotated[Literal["adam", "sgd"], Setting("Steps one's own policy and critic.")] = (
        eqx.field(default="adam", static=True, kw_only=True)
    )
    keep_optimizer_state: Annotated[
        bool, Setting("Carry Adam's moments between updates. The official code restarts them.")
    ] = eqx.field(default=False, static=True, kw_only=True)

    @abc.abstractmethod
    def plan(self) -> Plan:
        """The look-ahead, steps and penalty that make this rule."""

    @requires_fit
    def init(
        self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray
    ) -> Batched[Population, "agent"]:
        return Population(eqx.filter_vmap(self._with_fresh_optimizer)(population.agents))

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        fresh = self._with_fresh_optimizer(agent)
        if jax.tree.structure(fresh) != jax.tree.structure(agent):
            raise ValueError("these agents lack this learner's state: call learner.init first")
        plan, frozen = self.plan(), Lineup(agent.policy, others.policy, seat)
        batches = 1 if plan.look_ahead is None else 1 + plan.look_ahead.steps

        def outer_step(carry: tuple[Agent, Play], step: tuple) -> tuple[tuple[Agent, Play], dict]:
            (agent, _), (fraction_done, keys) = carry, step
            gradients, play, metrics = self._gradients(game, agent, frozen, others.critic, keys)
            rate = self.outer_rate * (1 - plan.rate_decay * fraction_done)
            return (self._stepped(agent, gradients, rate), play), metrics

        # The last batch leaves the loop, so that the divergences are measured only once.
        shapes = eqx.filter_eval_shape(self.estimator.play, game, frozen, key)
        (agent, play), metrics = filter_scan(
            outer_step,
            (agent if self.keep_optimizer_state else fresh, jax.tree.map(jnp.zeros_like, shapes)),
            (
                jnp.arange(plan.steps, dtype=float) / plan.steps,
                jax.random.split(key, (plan.steps, batches)),
            ),
        )
        means = {name: values.mean() for name, values in metrics.items()}
        return agent, means | self._divergences(frozen, agent.policy, play)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if agent.critic is None:
            needs_critic = ["critic_rate", "inner_critic_learns", "estimator.gae_lambda"]
            ignored |= dict.fromkeys(needs_critic, "there is no critic")
        if self.optimizer == "sgd":
            ignored["keep_optimizer_state"] = "sgd has no state"
        return ignored

    def _gradients(
        self,
        game: Game,
        agent: Agent,
        frozen: Lineup,
        their_critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "batch"],
    ) -> tuple[tuple[Network, Network | None], Play, dict[str, Scalar]]:
        """The total derivative of the agent's loss through the look-ahead, and its critic's."""
        plan = self.plan()

        def loss(policy: Network) -> tuple[Scalar, tuple]:
            lineup = Lineup(policy, frozen.others, frozen.seat)
            if plan.look_ahead is not None:
                lineup = plan.look_ahead(self.estimator, game, lineup, their_critics, keys[:-1])
            play = self.estimator.play(game, lineup, keys[-1])
            metrics, values, for_critic = {}, None, None
            if agent.critic is not None:
                metrics["critic_loss"], values, for_critic = critic_gradients(
                    self.estimator, agent.critic, play, 0
                )
            return penalised_loss(
                play.log_policy[0], self.estimator, play, 0, values, frozen.focal, plan.beta
            ), (for_critic, play, metrics)

        for_policy, (for_critic, play, metrics) = eqx.filter_grad(loss, has_aux=True)(agent.policy)
        metrics["gradient_norm"] = jnp.linalg.norm(_as_vector(for_policy)[0])
        return (for_policy, for_critic), play, metrics

    def _divergences(self, frozen: Lineup, policy: Network, play: Play) -> dict[str, Scalar]:
        """How far the agent moved in the update, and its co-players in the last look-ahead."""
        seen = play.observations[:, :-1]

        def moved(old: Network, seen: Array, new: Array) -> Scalar:
            return self.estimator.divergence(play, replay_policy(old, seen), new)

        inner = as_scalar(0)
        if self.plan().look_ahead is not None:
            inner = map_agents(moved, frozen.others, seen[1:], play.log_policy[1:]).mean()
        return {
            "inner_kl": inner,
            "outer_kl": moved(frozen.focal, seen[0], replay_policy(policy, seen[0])),
        }

    def _transform(self) -> optax.GradientTransformation:
        return optax.scale_by_adam() if self.optimizer == "adam" else optax.identity()

    def _with_fresh_optimizer(self, agent: Agent) -> Agent:
        weights = eqx.filter((agent.policy, agent.critic), eqx.is_inexact_array)
        return dataclasses.replace(
            agent, optimizer_state=self._transform().init(_as_vector(weights)[0])
        )

    def _stepped(self, agent: Agent, gradients: PyTree[Array], policy_rate: Scalar) -> Agent:
        vector, unflatten = _as_vector(gradients)
        direction, state = self._transform().update(vector, agent.optimizer_state)
        for_policy, for_critic = unflatten(direction)
        return dataclasses.replace(
            agent,
            policy=descend(agent.policy, for_policy, policy_rate),
            critic=descend(agent.critic, for_critic, self.critic_rate),
            optimizer_state=state,
        )


def _as_vector(tree: PyTree[Array]) -> tuple[Float[Array, " weight"], Callable[..., PyTree[Array]]]:
    """All the arrays as one vector, which compiles to a few kernels instead of a few for each.

    They are joined in the order of their names, so a saved vector survives reordered fields.
    """
    leaves, structure = jax.tree.flatten_with_path(tree)
    named = {jax.tree_util.keystr(path): leaf for path, leaf in leaves}
    vector, unravel = ravel_pytree(named)
    return vector, lambda vector: jax.tree.unflatten(structure, map(unravel(vector).get, named))
