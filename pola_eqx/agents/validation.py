"""The checks that agents fit a game, made before anything compiles."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.agent import (
    Seats,
    check_is_game,
    describe_actions,
    describe_distribution,
    replace,
    unusual_distribution,
)
from pola_eqx.agents.population import Population
from pola_eqx.core.overrides import overridden
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import AxisError
from pola_eqx.networks.base import Network, ObservationSpace, has_own_call
from pola_eqx.networks.cnn import CNN
from pola_eqx.networks.one_of import OneOf
from pola_eqx.networks.preconditioned import Preconditioned
from pola_eqx.networks.tabular import Tabular

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def check_fit(game: object, population: object) -> None:
    """Refuse, in one line, a population that cannot play `game`."""
    check_is_game(game)
    assert isinstance(game, Seats)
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
    if (needed := getattr(game, "population_size", None)) not in (None, len(population)):
        raise AxisError(
            f"the population has {len(population)} agents, but the game knows {needed} identities"
        )
    if agents.action_distribution != (distribution := unusual_distribution(game)):
        needed = describe_distribution(distribution or Categorical(game.actions))
        raise AxisError(
            f"the agents were made for actions from {describe_actions(agents)}, but the game's "
            f"are from {needed}"
        )
    if (agents.observation_size, agents.actions) != (space.size, game.actions):
        raise AxisError(
            f"the agents observe {agents.observation_size} numbers and have {agents.actions} "
            f"actions, but the game shows {space.size} and has {game.actions}"
        )
    check_numbering("policy", agents.policy, space)
    check_numbering("critic", agents.critic, space)


def check_numbering(role: str, network: Network | None, space: ObservationSpace) -> None:
    """Refuse a table or a CNN that would misread this game's observations."""
    if isinstance(network, OneOf):
        for option in network.options:
            check_numbering(role, option, space)
    elif isinstance(network, Preconditioned) and not has_own_call(network):
        check_numbering(role, network.weights, space)
    elif isinstance(network, CNN):
        own, shown = (_shapes(each) for each in (network.observation_space, space))
        if own != shown:
            raise AxisError(f"the {role} was made for arrays of {own}, but this game shows {shown}")
    elif isinstance(network, Tabular) and not overridden(network, Tabular, "__call__"):
        own = network.observation_space
        if space.strides is not None and (own.count, own.strides) != (space.count, space.strides):
            raise AxisError(
                f"the {role}'s table was made for another game: it numbers {own.count} "
                f"observations in its own way, and this game has {space.count}"
            )


def _shapes(space: ObservationSpace) -> list[tuple[int, ...]]:
    return [part.shape for part in space.layout or ()] or [(space.size,)]


def validate_population(game: object, population: object) -> Population:
    """`population`, checked against `game`, with any NumPy arrays turned into JAX's."""
    check_fit(game, population)
    assert isinstance(population, Population)
    agents = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, population.agents
    )
    # Fields that were set by `eqx.tree_at` have not been shown to the networks yet.
    return eqx.tree_at(lambda population: population.agents, population, replace(agents))


def validates_population(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Hand `function` its `population` as `validate_population` to its `game`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        call.arguments["population"] = validate_population(
            call.arguments["game"], call.arguments["population"]
        )
        return function(*call.args, **call.kwargs)

    return checked
