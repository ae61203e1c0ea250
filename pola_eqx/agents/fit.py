"""The check that a population fits a game, made before anything compiles."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pola_eqx.agents.agent import Seats
from pola_eqx.agents.population import Population
from pola_eqx.axes import AxisError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def check_fit(game: Seats, population: object) -> None:
    """Refuse, in one line, a population that cannot play `game`."""
    if not isinstance(population, Population):
        raise AxisError(
            f"expected a Population with an 'agent' axis, got {type(population).__name__}: "
            "use Population.create or Population.stack"
        )
    if population.agents.updates.ndim > 1:
        raise AxisError(
            f"expected only the 'agent' axis, got axes of {population.agents.updates.shape}: "
            "take one seed, or map over them with eqx.filter_vmap"
        )
    if len(population) < game.agents:
        raise AxisError(
            f"the population has {len(population)} agents, but the game is for {game.agents}"
        )
    has = population.agents.observation_size, population.agents.actions
    needs = game.observation_space.size, game.actions
    if has != needs:
        raise AxisError(
            f"the agents observe {has[0]} numbers and have {has[1]} actions, "
            f"but the game shows {needs[0]} and has {needs[1]}"
        )


def requires_fit(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run `check_fit` on `game` and `population` ahead of jaxtyping, whose error fills a page."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        arguments = signature.bind(*args, **kwargs).arguments
        check_fit(arguments["game"], arguments["population"])
        return function(*args, **kwargs)

    return checked
