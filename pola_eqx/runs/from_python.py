"""What a run's folder records of modules that no experiment file describes.

`run.json` holds two sets of outlines. `python` has what a call was given, by which the same call
is recognised. `outlines` has what it takes to read the agents, even without their learner or hooks.
"""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import groups_in
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.modules import FIRST_WEIGHTS
from pola_eqx.config.resolve import Resolved, resolve_options
from pola_eqx.config.setup import Modules, setup_of
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.console import warn
from pola_eqx.core.definitions import own_file
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.state_dict import HostArrays, state_dict_shapes
from pola_eqx.errors import RunError, SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.learners.frozen import Frozen
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.serialization import Container, deserialize, flattened, names_in, serialize
from pola_eqx.runs.upgrade import upgraded_arrays, without_fixed
from pola_eqx.training.loop import TrainState

# Relative tolerances: a few last bits of a number, and what an initialiser makes of those.
_OF_NUMBERS, _OF_WEIGHTS = 1e-6, 1e-4


def outlines_of(experiment: Experiment) -> dict[str, Any]:
    """The entries for `run.json`. A file of built-in kinds alone needs none."""
    setup, entries = experiment.setup, {}
    if experiment.given:
        entries["python"] = {name: serialize(value) for name, value in experiment.given.items()}
    if experiment.given or own_kinds(experiment.settings):
        parts = {"game": setup.game, "scorer": setup.scorer_for(setup.learner)}
        parts["graph"] = setup.learner.parts().graph or Everyone()
        parts["population"] = experiment.abstract_state.population
        if "learner" not in experiment.given:
            parts["learner"] = setup.learner
        entries["outlines"] = {name: serialize(value) for name, value in parts.items()}
    return entries


def require_storable_metadata(experiment: Experiment) -> None:
    """Refuse metadata that the run's folder would lose."""
    for entries in _metadata_tables(serialize(experiment.abstract_state.population)):
        for key, value in entries:
            if lost := next(names_in(value, ["opaque"]), None):
                problem = f"a run cannot store a {lost}: use numbers, text, lists or dataclasses"
                raise SettingError(f"metadata.{key}", problem)


def why_unloadable(plan: dict[str, Any]) -> str | None:
    """Say why another process could not rebuild the game or the networks of a run from Python."""
    if "python" not in plan:
        return None
    agents = plan["outlines"]["population"]["fields"]["agents"]["fields"]
    needed = {"list": [plan["outlines"]["game"], agents["policy"], agents["critic"]]}
    for name in (name for name in names_in(needed) if name.startswith("__main__:")):
        return f"{name.partition(':')[2]} was defined in a script or a notebook"
    try:
        deserialize(needed, plan["import_folders"])
    except RunError as error:
        return str(error)
    return None


def _metadata_tables(population: Any) -> list[list[Any]]:
    """Return the keys and values of each distinct metadata in a population's outline."""
    labels = population["fields"]["agents"]["fields"].get("labels")
    choices = labels["fields"]["choices"]["tuple"] if labels else []
    return [label["fields"]["metadata"]["dict"] for label in choices]


def own_folders(entries: dict[str, Any]) -> list[str]:
    """The folders from which the modules that `entries` name were imported."""
    folders = []
    for name in dict.fromkeys(name.partition(":")[0] for name in names_in(entries)):
        # Not the installed packages, which another environment must not borrow from this one.
        if file := own_file(name):
            levels = name.count(".") + (file.stem == "__init__")
            folders.append(str(file.parents[levels].resolve()))
    return list(dict.fromkeys(folders))


def python_settings(record: dict[str, Any]) -> dict[str, Any]:
    """The numbers, texts and classes in the modules that a run was given, by dotted path."""
    settings, no_hooks = {}, serialize(())
    for name, node in record.get("python", {}).items():
        if name not in ("population", FIRST_WEIGHTS) and node != no_hooks:
            settings |= flattened(node, name)
    return {key: value for key, value in settings.items() if not isinstance(value, Container)}


def first_rule_entries(folder: Path, record: dict[str, Any], now: HostArrays) -> dict[str, Any]:
    """Return what a run's `PerAgent` began with, in the place of the arrays that it has `now`."""
    outline = record.get("outlines", {}).get("learner")
    first = python_settings(record) | flattened(outline, "learner")
    if now.keys() <= first.keys():
        return first
    # An earlier release did not record them. They begin numbered in the order of the agents.
    kinds, places = (now[name].tolist() for name in sorted(now, key=len)[:2])
    in_order = [kinds[:agent].count(kind) for agent, kind in enumerate(kinds)]
    if places != in_order or list(dict.fromkeys(kinds)) != list(range(max(kinds) + 1)):
        raise RunError(
            f"a hook has copied the agents of {folder}, which cannot tell their groups. Make the "
            "call that began the run again, and give the tool its Results"
        )
    return now


def difference_in_modules(record: dict[str, Any], experiment: Experiment) -> str | None:
    """How the modules given to `experiment` differ from those that a run began with, if at all."""
    saved, given = record.get("python", {}), outlines_of(experiment).get("python", {})
    for name in dict.fromkeys([*saved, *given]):
        if name not in saved or name not in given:
            return f"it was begun {'with' if name in saved else 'without'} {name} from Python"
        before, now = (flattened(without_fixed(each[name]), name) for each in (saved, given))
        before.pop(FIRST_WEIGHTS, None)  # the list of paths, which the population's outline decides
        # Only shared paths count, as a later release may give its classes more fields.
        tolerance = _OF_WEIGHTS if name == FIRST_WEIGHTS else _OF_NUMBERS
        for key in (k for k in before if k in now and not _is_same(before[k], now[k], tolerance)):
            if name == FIRST_WEIGHTS:
                return f"its first {key.partition('.')[2]} had other values"
            return f"{key} was {_shown(before[key])}, and is now {_shown(now[key])}"
    return None


def outlined_population(folder: Path, record: dict[str, Any]) -> Population:
    """The run's population with shapes for arrays, and without a learner's state that is gone."""
    folders = _import_folders(record)
    node, lost = _without_lost_metadata(record["outlines"]["population"], folders)
    for key, cause in lost.items():
        warn(f"The agents of {folder} come without metadata.{key} ({cause}).")
    try:
        return deserialize(node, folders)
    except RunError as error:
        agents = node["fields"]["agents"]
        bare = agents | {"fields": agents["fields"] | {"learner_state": None}}
        population = _rebuilt(
            node | {"fields": {"agents": bare}}, folders, f"the agents of {folder}"
        )
        warn(f"The agents of {folder} come without their learners' state ({error}).")
        return population


def _without_lost_metadata(population: Any, folders: list[str]) -> tuple[Any, dict[str, RunError]]:
    """A population's outline without the metadata that cannot be rebuilt, and why, by key."""
    population, lost = copy.deepcopy(population), {}
    for entries in _metadata_tables(population):
        for key, value in list(entries):
            try:
                deserialize(value, folders)
            except RunError as error:
                lost[key] = error
                entries.remove([key, value])
    return population, lost


class _UnknownRule(Frozen):
    """Stands in for a learner that a folder cannot rebuild, and says how it was scored."""

    estimator: Estimator | None = None


def outlined_run(
    folder: Path, record: dict[str, Any], checkpoint: Checkpoint
) -> tuple[Experiment, Checkpoint]:
    """Rebuild a run from its outlines, with a stand-in if its learner cannot be rebuilt."""
    settings = {key: value for key, value in checkpoint.settings.items() if value is not None}
    population, options = outlined_population(folder, record), resolve_options(settings)
    counts = {key: value for key, value in settings.items() if key.startswith("group.")}
    resolved = Resolved(options.settings | counts, options.arguments, {})
    outlines, folders = record["outlines"], _import_folders(record)
    with jax.enable_x64(settings["float64"]):
        game, graph = (
            _rebuilt(outlines[x], folders, f"the {x} of {folder}") for x in ("game", "graph")
        )
        try:
            learner = deserialize((outlines | record.get("python", {}))["learner"], folders)
            learner.parts()
            arrays = upgraded_arrays(checkpoint.arrays, state_dict_shapes({"learner": learner}))
        except Exception:  # it may not be recorded, and a user's changed code can fail in any way
            learner, arrays = _stand_in(outlines["scorer"], graph), _as_left(checkpoint.arrays)
        modules = Modules(game, learner, population, groups=groups_in(settings))
        setup, _ = setup_of(modules, resolved.settings)
        abstract_state = eqx.filter_eval_shape(_state_of, population)
    experiment = Experiment(resolved, setup, abstract_state, has_rules=False)
    return experiment, dataclasses.replace(checkpoint, arrays=checkpoint.arrays | arrays)


def _stand_in(scorer: Any, graph: Graph) -> Pool:
    # An earlier release outlined a rule's own subclass of `Exact`, which need not be imported.
    estimator = Sampled() if scorer["class"].endswith(":Sampled") else Exact()
    discount = deserialize(scorer["fields"]["discount"])
    return Pool(_UnknownRule(replace_unchecked(estimator, discount=discount)), graph=graph)


def _as_left(arrays: HostArrays) -> HostArrays:
    """Return the graph and the discount that hooks left, under the stand-in's names."""
    left, discounts = {}, []
    for name, array in arrays.items():
        if name.startswith("learner.") and ".graph." in name:
            left[f"learner.graph.{name.partition('.graph.')[2]}"] = array
        elif name.startswith("learner.") and name.endswith(".discount"):
            discounts += list(array.reshape(len(array), -1).T)
    if discounts:
        agree = np.ptp(discounts, axis=0) == 0
        left["learner.learner.estimator.discount"] = np.where(agree, discounts[0], np.nan)
    return left


def _state_of(population: Population) -> TrainState:
    failed = jnp.zeros(len(population), dtype=bool)
    return TrainState(population, jax.random.key(0), jnp.zeros((), dtype=int), failed)


def _import_folders(record: dict[str, Any]) -> list[str]:
    return [*record["import_folders"], str(Path.cwd())]


def _rebuilt(node: Any, folders: list[str], what: str) -> Any:
    try:
        return deserialize(node, folders)
    except RunError as error:
        raise RunError(
            f"cannot rebuild {what}: {error}. Make the call that began the run again, and read "
            "what it returns"
        ) from None


def _is_same(before: Any, now: Any, tolerance: float) -> bool:
    """Compare numbers within a relative `tolerance`, since other hardware rounds otherwise."""
    if repr(before) == repr(now):  # which holds for NaN too
        return True
    if not all(isinstance(x, float) for x in jax.tree.leaves((before, now))):
        return False
    if jax.tree.structure(before) != jax.tree.structure(now):
        return False
    old, new = (np.array(jax.tree.leaves(x)) for x in (before, now))
    return np.allclose(old, new, rtol=tolerance, atol=0, equal_nan=True)


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:37]}..."
