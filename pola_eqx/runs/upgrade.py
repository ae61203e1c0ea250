"""Bringing what earlier releases stored into today's form, as it is read."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Bool

from pola_eqx.config.cases import Point
from pola_eqx.config.experiment import Experiment, abstract_state_of, build_experiment
from pola_eqx.config.first_agents import FirstAgents
from pola_eqx.config.groups import (
    REST,
    agents_by_group,
    group_names,
    prefix_of,
    under,
    within_group,
)
from pola_eqx.config.kinds import KINDS, RULE_TABLES, own_kinds
from pola_eqx.config.layers import EXPERIMENT, UNUSED, Layer, read_settings
from pola_eqx.config.setup import Setup
from pola_eqx.core.axes import Tree, replace_unchecked
from pola_eqx.core.definitions import LIBRARY
from pola_eqx.core.state_dict import HostArrays, to_state_dict
from pola_eqx.errors import RunError
from pola_eqx.estimators.exact import Exact
from pola_eqx.games.base import Game
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.taylor import FirstOrderLearner
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.networks.base import Network
from pola_eqx.runs.checkpoint import Checkpoint, checked_checkpoint
from pola_eqx.runs.serialization import deserialize, names_in, serialize
from pola_eqx.strategies.base import Strategy
from pola_eqx.trials.coala import COALA

# A class of the library is found by its name, whatever module the folder gives. These have another.
RENAMED = {"pola_eqx.games.coin:_TitForTat": "pola_eqx:_CoinTitForTat"}
# The record of a start has this. It rises when the library traces the same numbers in other words.
DIGEST_VERSION = {"digest_version": 4}
NOT_OF_PROGRAMS = "numbers", "sources"  # the parts of a digest that hold across its versions
_NOT_OWN_CODE = LIBRARY, "jax", "equinox", "optax"
_OF_RULES = tuple(f"{table}." for table in (*RULE_TABLES, "model", "tracker", UNUSED))
_LEARNER_STATE = "population.agents.learner_state"


def upgraded_record(record: Any) -> Any:
    """The content of a `run.json`, or a part of it, as this release would have written it."""
    if isinstance(record, list):
        return [upgraded_record(item) for item in record]
    if not isinstance(record, dict):
        return RENAMED.get(record, record)
    record = {name: upgraded_record(item) for name, item in record.items()}
    if str(record.get("class")).endswith(":PerAgent") and record["fields"].pop("all_equal", False):
        _repeat_rule(record["fields"])
    return record


def point_of_label(label: str, keys: Iterable[str]) -> Point:
    """Split the label of a point whose sweep recorded no more, given the `keys` of its run."""
    headings = "|".join({re.escape(x.removeprefix("arguments.").partition(".")[0]) for x in keys})
    case, *parts = re.split(rf"(?:^| )((?:{headings})(?:\.[\w.-]*)?)=", label)
    return Point(case, tuple(zip(parts[::2], parts[1::2], strict=True)))


def may_lack_settings(record: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Before digests, a run left out the settings that its own classes' parents had no use for."""
    is_earlier = any("computation" not in start for start in record["starts"][-1:])
    return is_earlier and bool(own_kinds(settings))


def frozen_agents(settings: dict[str, Any]) -> Bool[np.ndarray, " agent"]:
    """Mark the frozen and scripted agents of a run whose metrics do not, by all its settings."""
    frozen = np.zeros(settings["agents"], dtype=bool)
    for name, members in agents_by_group(settings).items():
        own = under(prefix_of(name), settings)
        frozen[members] = "scripted" in own or own.get("learner.kind") == "frozen"
    for key in sorted((x for x in settings if x.endswith("learner.kind_of_seat")), key=len)[:1]:
        kinds = under(key.replace("kind_of_seat", "kinds."), settings)
        frozen[:] = [kinds[str(kind)] == Frozen.__name__ for kind in settings[key]]
    return frozen


def has_earlier_digest(start: dict[str, Any]) -> bool:
    """Whether the programs of a recorded start would differ from today's under the same code."""
    return not DIGEST_VERSION.items() <= start.items()


def numbers_in_digest(setup: Setup) -> dict[str, Any]:
    """Return the arrays of a file's setup, by the names under which every release sorts them."""
    parts = {name: getattr(setup, name) for name in ("game", "hooks", "learner", "strategies")}
    parts["groups"] = cast(FirstAgents, setup.population).makers
    scorer = setup.scorer_for(setup.learner)
    if np.isnan(scorer.discount):
        scorer = replace_unchecked(scorer, discount=Exact().discount)
    return to_state_dict(parts | {"graph": setup.learner.parts().graph, "scorer": scorer})


def own_training_code(setup: Setup) -> list[str]:
    """Name the user's code that only a digest can check: all but games, networks and strategies."""

    def is_checked_otherwise(name: str) -> bool:
        if re.split("[.:]", name)[0] in _NOT_OWN_CODE:
            return True
        try:
            found = deserialize({"name": name})
        except RunError:
            return False
        return isinstance(found, type) and issubclass(found, Game | Network | Strategy)

    names = dict.fromkeys(names_in(serialize((setup.learner, setup.hooks))))
    return [name for name in names if not is_checked_otherwise(name)]


def own_playing_code(folder: Path, record: dict[str, Any]) -> list[str]:
    """Name the user's classes and functions in a stored run's game and agents."""
    if outlines := record.get("outlines"):
        agents = outlines["population"]["fields"]["agents"]["fields"]
        names = names_in([outlines["game"], agents["policy"], agents["critic"]])
        return [name for name in names if re.split("[.:]", name)[0] not in _NOT_OWN_CODE]
    settings = read_settings(folder / EXPERIMENT)
    return own_kinds({key: value for key, value in settings.items() if not _is_of_rules(key)})


def without_fixed(outline: Any) -> Any:
    """Unwrap each `Fixed` in an outline. Earlier releases put none round a game's strategies."""
    if isinstance(outline, list):
        return list(map(without_fixed, outline))
    if not isinstance(outline, dict):
        return outline
    if outline.get("class") == f"{LIBRARY}:Fixed":
        return without_fixed(outline["fields"]["policy"])
    return {name: without_fixed(item) for name, item in outline.items()}


def upgraded_arrays(arrays: HostArrays, shapes: dict[str, jax.ShapeDtypeStruct]) -> HostArrays:
    """Fit a checkpoint's arrays to `shapes`, where one of the two is of an earlier release."""
    # A `Fixed` round a game's own strategy adds a step to its paths, which either side may lack.
    lacking = {_without_policy_steps(name): name for name in shapes.keys() - arrays.keys()}
    upgraded = {
        name if name in shapes else lacking.get(_without_policy_steps(name), name): array
        for name, array in arrays.items()
    }
    # Under equal rules, hooked runs saved one rule for all the agents.
    for name in arrays.keys() & shapes.keys():
        is_of_rules = name.startswith("learner.") and ".kinds." in name
        if is_of_rules and arrays[name].shape[1:] == (1, *shapes[name].shape[1:]):
            upgraded[name] = np.repeat(arrays[name], shapes[name].shape[0], axis=1)
    return upgraded


def _without_policy_steps(path: str) -> str:
    return re.sub(r"\.policy(?=\.)", "", path)


def _repeat_rule(fields: dict[str, Any]) -> None:
    """Give each agent the one rule that a `PerAgent` of equal rules kept."""
    (agents,) = fields["kind_of_seat"]["shape"][-1:]

    def repeated(node: Any) -> Any:
        if isinstance(node, dict) and "array" in node:
            return serialize(np.repeat(deserialize(node), agents, axis=0))
        if isinstance(node, dict):
            return {name: repeated(item) for name, item in node.items()}
        return [repeated(item) for item in node] if isinstance(node, list) else node

    fields["kinds"] = repeated(fields["kinds"])
    del fields["place_of_seat"]


def agents_without_learners(
    folder: Path, record: dict[str, Any], checkpoint: Checkpoint
) -> tuple[Experiment, Checkpoint]:
    """The experiment and the checkpoint of a run without outlines, whose learner cannot be made."""
    settings = {k: v for k, v in checkpoint.settings.items() if not _is_of_rules(k)}
    arrays = {k: v for k, v in checkpoint.arrays.items() if not k.startswith(_LEARNER_STATE)}
    checkpoint, refusals = dataclasses.replace(checkpoint, arrays=arrays, settings=settings), []
    for experiment in _experiments_without_learners(folder, record):
        try:
            return experiment, checked_checkpoint(folder, checkpoint, experiment)
        except RunError as refusal:
            refusals.append(refusal)
    raise refusals[0] from None


def _is_of_rules(key: str) -> bool:
    """Whether a key says only how the agents learn, or who watches them do so."""
    return within_group(key).startswith(_OF_RULES)


def _experiments_without_learners(folder: Path, record: dict[str, Any]) -> Iterator[Experiment]:
    """The run's game and networks, under frozen learners.

    A user's learner decides whether its critics give a value for each action, and can no longer be
    asked. So there is an experiment for each possibility, of which a checkpoint fits one.
    """
    saved = read_settings(folder / EXPERIMENT)
    settings = {key: value for key, value in saved.items() if not _is_of_rules(key)}
    for prefix in map(prefix_of, [REST, *group_names(saved)]):
        if f"{prefix}scripted" not in saved:
            settings[f"{prefix}learner.kind"] = "frozen"
            settings.setdefault(f"{prefix}critic.kind", "none")  # exact values leave it out
    experiment = build_experiment([Layer(settings)], record["import_folders"])

    choices = [_action_values(saved, prefix_of(name)) for name in agents_by_group(saved)]
    first = cast(FirstAgents, experiment.setup.population)
    for choice in itertools.product(*choices):
        makers = tuple(
            dataclasses.replace(maker, action_values=action_values)
            for maker, action_values in zip(first.makers, choice, strict=True)
        )
        agents = FirstAgents(first.game, makers)
        setup = dataclasses.replace(experiment.setup, learner=Frozen(), population=agents)
        with experiment.precision():
            abstract_state = abstract_state_of(setup)
        yield dataclasses.replace(
            experiment, setup=setup, abstract_state=abstract_state, has_rules=False
        )


def _action_values(saved: dict[str, Any], prefix: str) -> list[bool]:
    kind, built_in = saved.get(f"{prefix}learner.kind", "frozen"), KINDS["learner"].built_in
    if kind in built_in:
        return [getattr(built_in[kind], "action_values", False)]
    return [False, True]


# `run.json` and `sweep.json` have this, unless they are from before the settings below existed.
DEFAULTS = {"defaults_version": 2}
_EARLIER: dict[type, dict[str, Any]] = {
    PPO: {"clock": False},
    FirstOrderLearner: {"share_batches": False},
    SelfPlay: {"every_seat": False},
    COALA: {"scale": "equations"},
}


def as_begun(experiment: Experiment, record: dict[str, Any]) -> Experiment:
    """`experiment` as the release that wrote `record` would have made it."""
    if DEFAULTS.keys() <= record.keys():
        return experiment
    resolved = experiment.resolved
    settings = resolved.settings | earlier_settings(experiment)
    return dataclasses.replace(
        experiment,
        resolved=dataclasses.replace(resolved, settings=settings),
        setup=_with_earlier_fields(experiment.setup),
        abstract_state=_with_earlier_fields(experiment.abstract_state),
        given=_with_earlier_fields(experiment.given),
    )


def kept_defaults(experiment: Experiment, record: dict[str, Any]) -> list[str]:
    """What `as_begun` holds an experiment to, in words."""
    layers = [] if DEFAULTS.keys() <= record.keys() else experiment.setup.learner.parts().layers
    kept = {name: x for layer in layers for name, x in _earlier_fields(type(layer)).items()}
    return [f"{name}={value!r}" for name, value in kept.items()]


def earlier_settings(experiment: Experiment) -> dict[str, Any]:
    """The value that each newer key of `experiment` stands for, in a folder that lacks it."""
    return {
        key: value
        for table, cls in experiment.resolved.classes.items()
        for name, value in _earlier_fields(cls).items()
        if (key := f"{table}.{name}") in experiment.resolved.arguments
    }


def _earlier_fields(cls: type | None) -> dict[str, Any]:
    return next((x for base, x in _EARLIER.items() if cls and issubclass(cls, base)), {})


def _with_earlier_fields(tree: Tree) -> Tree:
    def changed(node: Any) -> Any:
        if not (fields := _earlier_fields(type(node))):
            return node
        inner = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return replace_unchecked(node, **_with_earlier_fields(inner) | fields)

    return jax.tree.map(changed, tree, is_leaf=lambda node: isinstance(node, tuple(_EARLIER)))
