"""Checks that agents fit a game, made before anything compiles."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.agent import describe_actions, non_categorical_distribution, replace
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.errors import AxisError
from pola_eqx.games.base import Game

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def validate_population(game: Game, population: object) -> Population:
    """Return `population` with JAX arrays for any of NumPy's, or raise if it cannot play `game`."""
    if not isinstance(population, Population):
        raise AxisError(
            "population must be a Population with an 'agent' axis, "
            f"got {type(population).__name__}: use Population.create or Population.stack"
        )
    agents, space = population.agents, game.observation_space
    if agents.updates.ndim > 1:
        raise AxisError(
            f"expected only the 'agent' axis, got axes of {agents.updates.shape}: "
            "take one seed, or map over them with eqx.filter_vmap"
        )
    if len(population) < game.agents:
        raise AxisError(
            f"the population has {len(population)} agents, but the game is for {game.agents}"
        )
    if (needed := game.population_size) not in (None, len(population)):
        raise AxisError(
            f"the population has {len(population)} agents, but the game knows {needed} identities"
        )
    if agents.action_distribution != non_categorical_distribution(game):
        raise AxisError(
            f"the agents were made for actions from {describe_actions(agents)}, but the game's "
            f"are from {describe_actions(game)}"
        )
    if (agents.observation_size, agents.actions) != (space.size, game.actions):
        raise AxisError(
            f"the agents observe {agents.observation_size} numbers and have {agents.actions} "
            f"actions, but the game shows {space.size} and has {game.actions}"
        )
    seats_of(game, population)  # refuses groups that do not fit the seats
    agents.policy._check_space("policy", space)
    if agents.critic is not None:
        agents.critic._check_space("critic", space)
    agents = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, agents)
    # `replace` refills the networks' `AgentData`, which `eqx.tree_at` may have left stale.
    return replace_unchecked(population, agents=replace(agents))


def validates_population(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function of a `game` and a `population`, to run `validate_population` first."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        call.arguments["population"] = validate_population(
            call.arguments["game"], call.arguments["population"]
        )
        return function(*call.args, **call.kwargs)

    return checked
