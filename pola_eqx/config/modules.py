"""An experiment whose game, learner and agents were built in Python."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.groups import with_rest_group
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validate_population
from pola_eqx.config.errors import nearest
from pola_eqx.config.experiment import Experiment, abstract_state_of, check_score_names
from pola_eqx.config.groups import named_apart, settings_of, within_group
from pola_eqx.config.options import GroupOptions
from pola_eqx.config.resolve import Resolved, resolve_options
from pola_eqx.config.setup import Modules, keys_of_seed, setup_of
from pola_eqx.core.axes import static_signature
from pola_eqx.core.settings import arguments_of
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Hook

FIRST_WEIGHTS = "first_weights"
_DECIDED_BY = {
    "agents": "the population's size decides it",
    "seats": "the game's agents decide it",
    "names": "give them to Population.create",
    "float64": "JAX's own setting decides it: build and run the modules under jax.enable_x64()",
}


def experiment_from(
    modules: Modules,
    settings: dict[str, Any],
    hooks: Sequence[Hook] = (),
    arguments: Mapping[str, Any] | None = None,
) -> Experiment:
    """`modules` under a run's `settings`. `arguments` are what a sweep made them from."""
    _require_options(settings)
    first = _agents(modules, resolve_options(settings).settings["seed"])
    resolved = resolve_options(settings | _decided(modules.game, first))
    of_groups = settings_of(first.groups)
    arguments_of_groups = {key: arguments_of(GroupOptions)[within_group(key)] for key in of_groups}
    resolved = Resolved(resolved.settings | of_groups, resolved.arguments | arguments_of_groups, {})
    of_first_seed = dataclasses.replace(
        modules,
        population=first,
        hooks=(*modules.hooks, *hooks),
        strategies=dict(modules.strategies),
        groups=first.groups,
    )
    setup, ignored = setup_of(of_first_seed, resolved.settings)
    for key in sorted(ignored.keys() & settings.keys()):
        raise SettingError(key, f"would be ignored: {ignored[key]}")

    def agents_of_seed(seed: int) -> Population:
        agents = _agents(modules, seed)
        if static_signature(agents) != static_signature(first):
            raise SettingError("population", "the seeds' agents may differ in their arrays alone")
        return agents

    given = {"arguments": dict(arguments or {}), "game": setup.game, "learner": setup.learner}
    given["hooks"] = setup.hooks
    if modules.strategies:
        given["strategies"] = dict(modules.strategies)
    given["population"] = eqx.filter_eval_shape(Population.mix, [first])
    given[FIRST_WEIGHTS] = fingerprints_of(first)
    experiment = Experiment(
        resolved,
        setup,
        abstract_state_of(setup),
        ignored,
        given=given,
        agents_of_seed=agents_of_seed,
    )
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
    if modules.groups and population.groups:
        raise SettingError("groups", "the population has groups already: give them only once")
    groups = (
        with_rest_group(modules.groups, len(population)) if modules.groups else population.groups
    )
    return population.annotate(groups=named_apart(groups))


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
