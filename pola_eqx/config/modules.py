"""An experiment whose game, learner and agents were built in Python."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validate_population
from pola_eqx.config.errors import nearest
from pola_eqx.config.experiment import Experiment, check_score_names, experiment_of
from pola_eqx.config.groups import named_apart, settings_of, within_group
from pola_eqx.config.options import GroupOptions
from pola_eqx.config.resolve import Resolved, resolve_options
from pola_eqx.config.setup import GivenAgents, keys_of_seed, make_setup
from pola_eqx.core.axes import static_signature
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.settings import arguments_of
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.hooks.applying import check_hook
from pola_eqx.hooks.base import Hook
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.strategies.classics import Strategies

FIRST_WEIGHTS = "first_weights"
_DECIDED_BY = {
    "agents": "the population's size decides it",
    "seats": "the game's agents decide it",
    "names": "give them to Population.create",
    "float64": "JAX's own setting decides it: build and run the modules under jax.enable_x64()",
}


@dataclasses.dataclass(frozen=True)
class Modules:
    """What to train, built in Python. `run` and `sweep` take it in place of an experiment's name.

    Attributes:
        game: The game.
        learner: The rule. If it is a `Pool`, its graph serves the scores too.
        population: A function that makes the agents from a random key, so that each seed has its
            own. Or a population, from which all seeds start. Either way, the learner's state
            starts afresh.
        hooks: Hooks that belong with these modules. They come before those given to `run`.
        strategies: Your own strategies by name. Each gives every agent a score `vs_<name>`.
    """

    game: Game
    learner: Algorithm
    population: Population | Callable[[PRNGKeyArray], Population]
    hooks: Sequence[Hook] = ()
    strategies: Strategies = dataclasses.field(default_factory=dict)


def experiment_from(
    modules: Modules,
    settings: dict[str, Any],
    hooks: Sequence[Hook] = (),
    arguments: Mapping[str, Any] | None = None,
) -> Experiment:
    """`modules` under a run's `settings`. `arguments` are what a sweep made them from."""
    game, learner, hooks = modules.game, modules.learner, (*modules.hooks, *hooks)
    for hook in hooks:
        check_hook(hook)
    _require_options(settings)
    first = _agents(modules, resolve_options(settings).settings["seed"])
    resolved = resolve_options(settings | _decided(game, first))
    of_groups = settings_of(first.groups)
    arguments_of_groups = {key: arguments_of(GroupOptions)[within_group(key)] for key in of_groups}
    resolved = Resolved(resolved.settings | of_groups, resolved.arguments | arguments_of_groups, {})
    graph = learner.graph if isinstance(learner, Pool) else Everyone()
    groups = (GivenAgents.of(first),)
    setup, ignored = make_setup(
        game, learner, groups, graph, hooks, modules.strategies, resolved.settings
    )
    for key in sorted(ignored.keys() & settings.keys()):
        raise SettingError(key, f"would be ignored: {ignored[key]}")

    def agents_of_seed(seed: int) -> Population:
        agents = _agents(modules, seed)
        if static_signature(agents) != static_signature(first):
            raise SettingError("population", "the seeds' agents may differ in their arrays alone")
        return agents

    given = {"arguments": dict(arguments or {}), "game": game, "learner": learner, "hooks": hooks}
    if modules.strategies:
        given["strategies"] = dict(modules.strategies)
    given["population"] = eqx.filter_eval_shape(Population.mix, [first])
    given[FIRST_WEIGHTS] = fingerprints_of(first)
    experiment = experiment_of(resolved, setup, ignored, [])
    experiment = dataclasses.replace(experiment, given=given, agents_of_seed=agents_of_seed)
    check_score_names(experiment)
    return experiment


def _require_options(settings: dict[str, Any]) -> None:
    known = resolve_options(settings).arguments
    for key in settings:
        if key in _DECIDED_BY:
            raise SettingError(key, f"cannot be set for modules: {_DECIDED_BY[key]}")
        if key not in known:
            hint = nearest(key, known, otherwise="set it where you make the modules")
            raise SettingError(key, f"is no setting of a run of modules; {hint}")


def _agents(modules: Modules, seed: int) -> Population:
    make = modules.population
    population = make if isinstance(make, Population) else make(keys_of_seed(seed).weights)
    population = validate_population(modules.game, population)
    return population.annotate(groups=named_apart(population.groups))


def _decided(game: Game, population: Population) -> dict[str, Any]:
    float64 = jnp.result_type(float) == np.float64
    settings: dict[str, Any] = {"agents": len(population), "float64": bool(float64)}
    if game.agents < len(population):
        settings["seats"] = game.agents
    if any(population.names):
        # The rows of a table must be told apart, which the agents' own names need not allow.
        names = [name or f"agent {index}" for index, name in enumerate(population.names)]
        settings["names"] = [
            name if names.count(name) == 1 else f"{name} {index}"
            for index, name in enumerate(names)
        ]
    return settings


def fingerprints_of(population: Population) -> dict[str, float]:
    """A number for each array, which changes with its values but hardly with their rounding."""
    fingerprints = {}
    for name, array in to_state_dict(Population.mix([population]).agents).items():
        values = np.nan_to_num(np.asarray(array, dtype=float).ravel(), posinf=1e30, neginf=-1e30)
        positive = np.where(values < 0, -2 * values, values)
        fingerprints[name] = float(positive @ np.linspace(1, 2, len(values)))
    return fingerprints
