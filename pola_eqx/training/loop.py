"""The training loop. It is pure, so `eqx.filter_vmap` runs it for many seeds or rates at once."""

from typing import Any, Generic, Literal, SupportsIndex, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Critic, NewCritic, NewPolicy, Policy, State
from pola_eqx.agents.data import without_data
from pola_eqx.agents.population import NewState, Population, restore_groups
from pola_eqx.agents.validation import validate_population, validates_population
from pola_eqx.core.axes import Batched, require_like, tree_where
from pola_eqx.core.checking import describe, is_tracer
from pola_eqx.core.console import warn
from pola_eqx.core.failures import failure_error
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.nans import harmless_nans, is_debugging
from pola_eqx.core.settings import checked_count
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators.exact import Exact
from pola_eqx.games.base import Game
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.wrapper import check_wrapper_order
from pola_eqx.training.splitting import on_all_devices, require_splittable


class TrainState(eqx.Module, Generic[Policy, Critic, State]):
    """The state of a training run: agents, key and update count. It is generic as `Agent` is.

    Attributes:
        population: The agents, with their learner's state.
        key: The random key from which every update's is derived.
        update: How many updates have succeeded.
        failed: Marks the agents to which an update gave a weight that is not finite. From then
            on, the state stays as it was before that update.
    """

    population: Batched[Population[Policy, Critic, State], "agent"]
    key: PRNGKeyArray
    update: Int[Array, ""]
    failed: Bool[Array, " agent"]

    @classmethod
    @harmless_nans()
    @validates_population
    def create(
        cls,
        game: Game,
        learner: Algorithm[NewState],
        population: Batched[Population[NewPolicy, NewCritic], "agent"],
        key: PRNGKeyArray,
    ) -> "TrainState[NewPolicy, NewCritic, NewState]":
        """Create the state before the first update.

        Args:
            game: The game.
            learner: The rule, whose state the agents are given.
            population: An agent for each seat, or more for a pool.
            key: Decides all the chance in training.

        Returns:
            The state to pass to `train`.
        """
        check_wrapper_order(learner)
        state: Any = cls(*_own_fields(first_state(game, learner, population, key)))
        return state


@validates_population
def first_state(
    game: Game, learner: Algorithm, population: Population, key: PRNGKeyArray
) -> TrainState:
    """`TrainState.create` for a run that may be a stored one, with its wrappers in any order."""
    init_key, key = jax.random.split(key)
    started = restore_groups(population, learner.init(game, population, init_key), "learner")
    return TrainState(started, key, jnp.zeros((), dtype=int), jnp.zeros(len(started), bool))


AnyTrainState = TypeVar("AnyTrainState", bound=TrainState)


@harmless_nans()
def train(
    game: Game,
    learner: Algorithm,
    state: AnyTrainState,
    updates: SupportsIndex,
    *,
    split: Literal["episodes", "agents"] | None = None,
) -> tuple[AnyTrainState, dict[str, Float[Array, "update agent"]]]:
    """Update every agent several times, in one compiled program.

    An update's randomness depends only on the state's key and its number, so it makes no
    difference how a run is split into calls.

    Args:
        game: The game.
        learner: The rule.
        state: From `TrainState.create`, or from an earlier call.
        updates: How many updates to make. Each new number compiles anew.
        split: Train as `pola-eqx run` does with this `devices.split`: every device takes a share
            of each batch's episodes, or some of the agents. That pays for large batches or many
            agents. On a CPU, call `configure_jax` first, which makes each core a device. Such a
            call cannot be inside `jit`, `vmap` or `grad`.

    Returns:
        The new state, and each of the learner's metrics by update and agent. They are NaN from
        a failed update on. A message then says why, except inside `jit`, `vmap` or `grad`.

    Raises:
        FloatingPointError: An update has failed, and `jax_debug_nans` is on.
    """
    updates = checked_count("updates", updates)
    plain = _own_fields(state)
    population = validate_population(game, state.population)
    learner._check_groups(game, population.groups, len(population))  # before numbers are traced
    if split is None:
        trained, metrics = _train(game, learner, plain, updates)
    else:
        require_splittable(learner, split)
        estimators = learner.parts().estimators
        if split == "episodes" and estimators and all(isinstance(x, Exact) for x in estimators):
            raise SettingError("split", "exact values play no episodes that could be split")
        trained, metrics = on_all_devices(_train, split, game, learner, plain, updates)
    if not is_tracer(trained.failed) and np.asarray(trained.failed).any():
        _report_failure(game, learner, trained, is_new=not state.failed.any())
    return eqx.tree_at(_own_fields, state, _own_fields(trained)), metrics


def _report_failure(game: Game, learner: Algorithm, state: TrainState, is_new: Any) -> None:
    if any(map(is_tracer, jax.tree.leaves((game, learner, state)))):  # as under `grad`
        return
    if is_new or is_debugging():
        agents = ", ".join(f"agent {agent}" for agent in np.flatnonzero(state.failed))
        what = f"Training went non-finite at update {state.update + 1}, in {agents}."
        error = failure_error(what, replay_of_update(game, learner, state))
        if is_debugging():
            raise error
        how = "pass it to train again inside `with jax.debug_nans(True):`"
        warn(f"{error} The state is the last good one. To replay that update, {how}")


def replay_of_update(game: Game, learner: Algorithm, state: TrainState) -> eqx.Partial:
    """Return the call that makes the next update of `state`, and gives the weights that moved."""
    arguments = {"game": game, "learner": learner, "population": state.population}
    return eqx.Partial(_moved_weights, **arguments, key=_update_key(state))


def _moved_weights(
    game: Game, learner: Algorithm, population: Population, key: PRNGKeyArray
) -> dict[str, Array]:
    stepped = learner.step(game, population, key)[0]
    before, after = population.agents, stepped.agents

    def moved(old: Any, new: Any) -> Array:
        weights = eqx.filter(without_data((old, new)), eqx.is_inexact_array)
        changes = jax.tree.map(lambda old, new: jnp.where(new == old, 0, new), *weights)
        return ravel_pytree(changes)[0]

    return {
        "the policy's weights": moved(before.policy, after.policy),
        "the critic's weights": moved(before.critic, after.critic),
        "the shared state": _spoiled_shared_state(population, stepped),
    }


def _update_key(state: TrainState) -> PRNGKeyArray:
    return jax.random.fold_in(state.key, state.update)


def _own_fields(state: TrainState) -> tuple:
    """Return the fields that `train` updates. Those of a subclass pass through it unchanged."""
    return state.population, state.key, state.update, state.failed


@eqx.filter_jit
def _train(game: Game, learner: Algorithm, fields: tuple, updates: int) -> Any:
    population, key, count, failed = validate_population(game, fields[0]), *fields[1:]
    if failed.shape != (len(population),):
        raise AxisError(
            f"the state was made for {len(failed)} agents, but now holds {len(population)}: "
            "make a new one with TrainState.create"
        )

    def update(state: TrainState, _: None) -> tuple[TrainState, dict[str, Array]]:
        result = learner.step(game, state.population, _update_key(state))
        population, metrics = _checked_step(state.population, result)
        diverged = _diverged(state.population, population)
        failed = jnp.where(state.failed.any(), state.failed, diverged)
        population = tree_where(failed.any(), state.population, population)
        count = jnp.where(failed.any(), state.update, state.update + 1)
        metrics = {name: jnp.where(failed.any(), jnp.nan, value) for name, value in metrics.items()}
        return TrainState(population, state.key, count, failed), metrics

    return filter_scan(update, TrainState(population, key, count, failed), length=updates)


def _checked_step(before: Population, result: Any) -> tuple[Population, dict[str, Array]]:
    match result:
        case (Population() as after, dict() as metrics):
            if all(jnp.shape(values) == (len(before),) for values in metrics.values()):
                after = restore_groups(before, after, "learner")
                return require_like(before, after, "learner", "population"), metrics
    expected = "a population, and a dict of metrics with a number for each agent"
    raise SettingError("learner", f"step must return {expected}, got {describe(result)}")


def _diverged(
    before: Batched[Population, "agent"], after: Batched[Population, "agent"]
) -> Bool[Array, " agent"]:
    """Mark the agents with a weight that is no longer finite. A mask's infinities may stay."""
    old, new = joined_weights(before), joined_weights(after)
    diverged = (~jnp.isfinite(new) & (new != old)).any(axis=1)
    return diverged | _spoiled_shared_state(before, after).any()


def _spoiled_shared_state(before: Population, after: Population) -> Float[Array, " number"]:
    """Return the shared state's numbers that are no longer finite, and 0 for the others."""
    old, new = (
        ravel_pytree(eqx.filter(x.shared_state, eqx.is_inexact_array))[0] for x in (before, after)
    )
    return jnp.where(jnp.isfinite(old) & ~jnp.isfinite(new), new, 0)


def joined_weights(population: Batched[Population, "agent"]) -> Float[Array, "agent weight"]:
    """Ravel the weights of each agent's policy and critic into one vector."""
    networks = without_data((population.agents.policy, population.agents.critic))
    leaves = jax.tree.leaves(eqx.filter(networks, eqx.is_inexact_array))
    leaves.append(jnp.zeros(len(population)))  # scripted agents have no weights at all
    return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
