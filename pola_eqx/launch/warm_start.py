"""The first state of each seed, with the weights and data of agents that come from other runs."""

import dataclasses
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from pola_eqx.agents.agent import describe_actions
from pola_eqx.agents.data import without_data
from pola_eqx.agents.population import Population
from pola_eqx.config.errors import keys_under
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.first_agents import FirstAgents, GroupMaker
from pola_eqx.config.groups import agents_by_group, kept_data, prefix_of
from pola_eqx.core.axes import replace_unchecked, stack, static_signature
from pola_eqx.core.compiling import Compiling, Trace
from pola_eqx.core.console import warn
from pola_eqx.core.loops import pack, unpack
from pola_eqx.core.state_dict import HostArrays, to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.one_of import OneOf
from pola_eqx.runs.loading import open_trained
from pola_eqx.runs.trained import finite_populations


def initial_arrays(experiment: Experiment) -> HostArrays:
    """Every seed's state before the first update."""
    return begin_initial_arrays(experiment, {})()


def begin_initial_arrays(
    experiment: Experiment, programs: dict[Hashable, Compiling]
) -> Callable[[], HostArrays]:
    """Begin to compile `initial_arrays`, and return the function that waits for them.

    The seeds of a run and the points of a sweep share what is entered in `programs`.
    """
    setup, make = experiment.setup, experiment.agents_of_seed
    by_seed = map(make, experiment.seeds) if make else _first_agents(experiment)
    starts = []
    for seed, agents in zip(experiment.seeds, by_seed, strict=True):
        own_setup = replace_unchecked(setup, population=agents)
        leaves, structure = jax.tree.flatten((pack(own_setup), np.int32(seed)))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        if (structure, shapes) not in programs:
            programs[structure, shapes] = _start_program(structure, shapes)
        starts.append((programs[structure, shapes], leaves))

    def wait() -> HostArrays:
        states = [jax.device_get(program.result()(*leaves)) for program, leaves in starts]
        return {name: np.stack([state[name] for state in states]) for name in states[0]}

    return wait


def _first_agents(experiment: Experiment) -> list[FirstAgents]:
    """Return each seed's function for a file's agents, with what they take from other runs."""
    setup, settings, by_group = experiment.setup, experiment.settings, []
    makers = cast(FirstAgents, setup.population).makers
    for name, maker in zip(agents_by_group(settings), makers, strict=True):
        with keys_under(prefix_of(name)):
            own, options = experiment.resolved.part(prefix_of(name)).settings, [maker]
            if "from_run" in own:
                options = _taken_from_run(maker, setup.game, own, kept_data(settings, name))
            if own.get("share_weights"):
                _require_equal_agents(options[0], setup.game, "share_weights")
            by_group.append(options)
    if setup.learner.parts().shares_weights:
        _require_equal_agents(by_group[0][0], setup.game, "opponents.kind")
    return [
        FirstAgents(setup.game, tuple(options[index % len(options)] for options in by_group))
        for index in range(len(experiment.seeds))
    ]


def _start_program(structure: Any, shapes: tuple) -> Compiling:
    def start(*leaves: Array) -> dict[str, Array]:
        setup, seed = jax.tree.unflatten(structure, leaves)
        return to_state_dict(unpack(setup).start(seed))

    return Trace(jax.jit(start), shapes, runs_once=True).begin_compiling()


def _taken_from_run(
    group: GroupMaker, game: Game, settings: dict, kept: dict[str, tuple[int, ...]]
) -> list[GroupMaker]:
    """`group` with the weights and the `kept` data of each seed that it may come from."""
    folder, first = Path(settings["from_run"]), settings.get("from_agent", 0)
    populations = finite_populations(open_trained(folder))
    if "from_seed" in settings:
        if settings["from_seed"] not in populations:
            raise SettingError("from_seed", f"{folder} has no sound seed {settings['from_seed']}")
        populations = {0: populations[settings["from_seed"]]}
    if not populations:
        raise SettingError("from_run", f"every seed of {folder} went non-finite")
    sources, seats = list(populations.values()), range(first, first + group.count)
    if seats[-1] >= len(sources[0]):
        raise SettingError("count", f"{folder} has no agent {seats[-1]}")

    abstract_agent = eqx.filter_eval_shape(lambda: group.create(game, jax.random.key(0))[0])
    fitting = [
        part
        for part in ("policy", "critic")
        if all(
            static_signature(_network_of(sources[0], s, part))
            == static_signature(without_data(getattr(abstract_agent, part)))
            for s in seats
        )
    ]
    if (source := sources[0][first]).action_distribution != abstract_agent.action_distribution:
        theirs, ours = describe_actions(source), describe_actions(abstract_agent)
        why = f"they act by {theirs}, and it asks for {ours}"
        raise SettingError("from_run", f"the policies in {folder} do not fit this game: {why}")
    if "policy" not in fitting:
        theirs = source.observation_size, source.actions
        ours = abstract_agent.observation_size, abstract_agent.actions
        if theirs != ours:
            why = f"their observations and actions number {theirs}, and the game's {ours}"
        else:
            why = "the group's policy settings or the game's observations differ"
        raise SettingError("from_run", f"the policies in {folder} do not fit this game: {why}")
    if "critic" not in fitting and group.critic is not None:
        warn(f"{folder} has no critics of this group's kind, so they start afresh.")

    def weights(source: Population) -> dict[str, Array]:
        return to_state_dict(
            {part: stack([_network_of(source, s, part) for s in seats]) for part in fitting}
        )

    for key, shape in kept.items():
        if key not in sources[0].agents.data or sources[0].agents.data[key].shape[1:] != shape:
            raise SettingError("from_data", f"{folder} has no data.{key} of shape {list(shape)}")

    def data(source: Population) -> dict[str, Array]:
        return {key: source.agents.data[key][seats.start : seats.stop] for key in kept}

    return [
        dataclasses.replace(
            group, weights=weights(source) | group.weights, data=group.data | data(source)
        )
        for source in sources
    ]


def _require_equal_agents(group: GroupMaker, game: Game, key: str) -> None:
    """Agents that share weights get those of the first, which must not lose any that were given."""
    if group.weights:
        arrays = to_state_dict(eqx.filter_jit(group.create)(game, jax.random.key(0)).agents)
        if any((arrays[name] != arrays[name][:1]).any() for name in group.weights):
            raise SettingError(key, "it shares one agent's weights, but the given ones differ")


def _network_of(population: Population, seat: int, part: str) -> object:
    network = getattr(population[seat], part)
    return without_data(network.chosen if isinstance(network, OneOf) else network)
