"""Evolution strategies over trials (Salimans et al., 2017).

With P candidates φ ± σ ε_k, all of which play the same trials, and F a candidate's mean reward
after centring or ranking, the optimiser ascends Σ_k F_k ε_k / (P σ).
"""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.scipy.stats import rankdata
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import without_data
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.optimizer import global_norm, sgd_step
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import trainable_mask
from pola_eqx.trials.base import TrialLearner, sharded_vmap
from pola_eqx.trials.stages import training_rewards

SEARCH_SETTINGS = ("candidates", "noise", "noise_decay", "min_noise", "fitness")


class Evolving(TrialLearner):
    """A rule whose update is one generation of a search. Each candidate plays every trial."""

    _: KW_ONLY
    candidates: Annotated[int, Setting("Perturbed copies in a generation, in pairs (P).", 2)] = 128
    noise: Annotated[Scalar, Setting("Size of the first perturbations (sigma).", 1e-9)] = eqx.field(
        default=0.04, converter=as_scalar
    )
    noise_decay: Annotated[Scalar, Setting("Share of that which a generation leaves.", 0, 1)] = (
        eqx.field(default=0.999, converter=as_scalar)
    )
    min_noise: Annotated[Scalar, Setting("The size at which the decay stops.", 1e-9)] = eqx.field(
        default=0.01, converter=as_scalar
    )
    fitness: Annotated[
        Literal["centred", "standardized", "ranked"], Setting("How mean rewards become weights.")
    ] = "centred"

    def __check_init__(self) -> None:
        if self.candidates % 2:
            raise SettingError("candidates", f"come in pairs, so cannot be {self.candidates}")
        if not is_tracer(too_small := self.noise < self.min_noise) and too_small:
            raise SettingError("noise", f"must be at least min_noise, which is {self.min_noise:g}")

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        return self.evolve(agent, Table(game, others, seat), key)

    def evolve(
        self, agent: Agent, table: Table, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Run one generation of the search.

        Args:
            agent: The shaper, whose policy is the centre of the search, φ.
            table: Its seat and its co-players.
            key: A random key for this agent and this update.

        Returns:
            The shaper at the new centre, and the metrics of all the candidates together.
        """
        noise_key, trials_key = jax.random.split(key)
        sigma = jnp.maximum(self.noise * self.noise_decay**agent.updates, self.min_noise)
        directions = _antithetic_directions(agent, self.candidates, noise_key)

        def evaluate(agent: Agent, direction: Network) -> tuple[Array, Array, Array]:
            candidate = replace(agent, policy=sgd_step(agent.policy, direction, -sigma))
            stages = self.play_trials(candidate, table, trials_key)
            fitness = training_rewards(self.trial.stage_estimator, stages)
            return fitness, stages.rewards, stages.is_shaper

        fitness, rewards, is_shaper = sharded_vmap(evaluate, agent.without_state(), directions)
        weights = self._weights(fitness[..., 0].mean((1, 2))) / (self.candidates * sigma)
        gradient = jax.tree.map(lambda each: -jnp.tensordot(weights, each, axes=1), directions)
        metrics = self._metrics(rewards, is_shaper) | {"gradient_norm": global_norm(gradient)}
        return self._apply_gradients(agent, gradient), metrics

    def _weights(self, rewards: Float[Array, " candidate"]) -> Float[Array, " candidate"]:
        if self.fitness == "ranked":
            ranks = (rankdata(rewards) - 1) / (len(rewards) - 1) - 0.5
            return jnp.where(jnp.isfinite(rewards), ranks, jnp.nan)  # so that the seed fails
        centred = rewards - rewards.mean()
        return centred if self.fitness == "centred" else centred / (centred.std() + 1e-8)


def _antithetic_directions(agent: Agent, count: int, key: PRNGKeyArray) -> Any:
    """Draw normal noise for each trained weight of the policy, and append its negative."""
    weights = without_data(eqx.filter(agent.policy, eqx.is_inexact_array))

    def draw(weight: Array, is_trained: bool | Array, key: PRNGKeyArray) -> Array:
        half = is_trained * jax.random.normal(key, (count // 2, *weight.shape))
        return jnp.concatenate([half, -half])

    keys = optax.tree.split_key_like(key, weights)
    are_trained = trainable_mask(agent.policy, weights, agent.observation_size)
    return jax.tree.map(draw, weights, are_trained, keys)
