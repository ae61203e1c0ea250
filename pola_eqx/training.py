"""The training loop. It is pure, so `eqx.filter_vmap` runs it for many seeds or rates at once."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.fit import check_fit, requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched, select
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.loops import filter_scan
from pola_eqx.settings import Setting


class TrainState(eqx.Module):
    """All that is needed to go on training.

    `update` counts the updates that succeeded. If one gives an agent a weight that is not finite,
    `failed` marks that agent, and the state stays from then on as it was before that update.
    """

    population: Batched[Population, "agent"]
    key: PRNGKeyArray
    update: Int[Array, ""]
    failed: Bool[Array, " agent"]

    @classmethod
    @requires_fit
    def create(
        cls,
        game: Game,
        learner: Learner,
        population: Batched[Population, "agent"],
        key: PRNGKeyArray,
    ) -> "TrainState":
        """The state before the first update."""
        init_key, key = jax.random.split(key)
        population = learner.init(game, population, init_key)
        return cls(population, key, jnp.zeros((), dtype=int), jnp.zeros(game.agents, dtype=bool))


@eqx.filter_jit
def train(
    game: Game, learner: Learner, state: TrainState, updates: int
) -> tuple[TrainState, dict[str, Float[Array, "{updates} {game.agents}"]]]:
    """Run `updates` updates, and return the learner's metrics for each update and agent.

    An update's randomness depends only on the state's key and its number, so it makes no
    difference how a run is split into calls.
    """
    Setting(minimum=1).check("updates", updates)
    check_fit(game, state.population)

    def update(state: TrainState, _: None) -> tuple[TrainState, dict[str, Array]]:
        key = jax.random.fold_in(state.key, state.update)
        population, metrics = learner.step(game, state.population, key)
        failed = jnp.where(state.failed.any(), state.failed, ~_finite(population))
        population = select(failed.any(), state.population, population)
        count = jnp.where(failed.any(), state.update, state.update + 1)
        metrics = {name: jnp.where(failed.any(), jnp.nan, value) for name, value in metrics.items()}
        return TrainState(population, state.key, count, failed), metrics

    return filter_scan(update, state, length=updates)


def _finite(population: Batched[Population, "agent"]) -> Bool[Array, " agent"]:
    leaves = jax.tree.leaves(eqx.filter(population, eqx.is_inexact_array))
    leaves.append(jnp.zeros(len(population)))  # scripted agents have no weights at all
    weights = jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
    return jnp.isfinite(weights).all(axis=1)
