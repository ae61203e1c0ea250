"""An experiment: its settings, and the modules that they describe."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.groups import home_seats, trained_seats
from pola_eqx.agents.population import Population
from pola_eqx.config.assemble import ONLY_FOR_TOOLS, assemble, trackers_of
from pola_eqx.config.cases import Point, expand_cases
from pola_eqx.config.errors import keys_under
from pola_eqx.config.groups import agents_by_group, group_names, prefix_of, under, within_group
from pola_eqx.config.kinds import own_environment
from pola_eqx.config.layers import IMPORT_FOLDERS, Layer, locate, parse_overrides, read_layers
from pola_eqx.config.options import Devices, Evaluation, Output, Report, Schedule
from pola_eqx.config.resolve import Resolved, resolve
from pola_eqx.config.score_names import why_unknown
from pola_eqx.config.search import Space, protocol_of, space_of, tuning_keys
from pola_eqx.config.setup import Setup, setup_of
from pola_eqx.config.sources import with_sources
from pola_eqx.core.axes import replace_unchecked, stack
from pola_eqx.core.state_dict import state_dict_shapes
from pola_eqx.errors import RunError, SettingError
from pola_eqx.evaluation.probes import read_history
from pola_eqx.evaluation.score_names import FOUND_TFT, FOUND_TFT_EVER, FROM_EVERY_SEAT, find_score
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.strategies.classics import lost_strategies

_ANY_SEED = jax.ShapeDtypeStruct((), jnp.int32)


Options = TypeVar("Options")


def _table(name: str, cls: type[Options]) -> functools.cached_property[Options]:
    return functools.cached_property(lambda self: cls(**self.resolved.table(name)))


@dataclasses.dataclass(frozen=True)
class Experiment:
    """An experiment's checked settings, and the modules made from them.

    `abstract_state` is one seed's `TrainState` with shapes in place of arrays. `ignored` has the
    reason for each key that has no effect. `space` is what tuning would search.

    `given` has what came from Python in place of a file, by name. `agents_of_seed` then makes a
    seed's first population, unless only hooks came that way. Unless it `has_rules`, it was rebuilt
    from a folder's outlines, and cannot train.
    """

    resolved: Resolved
    setup: Setup
    abstract_state: Any
    ignored: dict[str, str] = dataclasses.field(default_factory=dict)
    import_folders: Sequence[str] = ()
    trackers: tuple[Tracker, ...] = ()
    given: dict[str, Any] = dataclasses.field(default_factory=dict)
    agents_of_seed: Callable[[int], Population] | None = None
    space: Space = dataclasses.field(default_factory=dict)
    point: Point = dataclasses.field(default_factory=Point)
    has_rules: bool = True

    schedule = _table("", Schedule)
    evaluation = _table("evaluation", Evaluation)
    output = _table("output", Output)
    devices = _table("devices", Devices)
    report = _table("report", Report)

    @property
    def success(self) -> dict[str, float]:
        return under("success.", self.resolved.settings)

    @functools.cached_property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shapes of `abstract_state` by name."""
        with self.precision():
            return state_dict_shapes(self.abstract_state)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that has an effect, by dotted key."""
        return {k: v for k, v in self.resolved.settings.items() if k not in self.ignored}

    @property
    def seeds(self) -> range:
        return range(self.schedule.seed, self.schedule.seed + self.schedule.seeds)

    @property
    def agent_labels(self) -> list[str]:
        """What tables call each agent: its name, or its number and, if that differs, its seat."""
        agents, setup = self.schedule.agents, self.setup
        homes = home_seats(trained_seats(tuple(setup.groups), agents, setup.game.agents))
        numbered = [
            f"agent {i}" + f" in seat {x}" * bool(x not in (i, -1)) for i, x in enumerate(homes)
        ]
        return list(self.schedule.names) or numbered

    @property
    def named_scores(self) -> list[str]:
        """The scores that `success` and `report.scores` ask for."""
        return [*self.success, *self.report.scores]

    def fresh_agents(self, game: Game, count: int) -> Agent:
        """Make `count` untrained populations for `game`, along a new leading axis."""
        if make := self.agents_of_seed:
            return stack([_bare(make(seed)) for seed in range(count)])
        return _created(replace_unchecked(self.setup.population, game=game), count)

    def has_use_for(self, key: str) -> bool:
        """Whether the key's own seats, or a group that inherits it, would notice another value."""
        heirs = [prefix_of(name) + key for name in group_names(self.resolved.settings)]
        return any(x in self.resolved.arguments and x not in self.ignored for x in (key, *heirs))

    def is_scored(self, update: int) -> bool:
        """Whether `update` has rows of metrics."""
        return update % self.evaluation.every == 0 or update == self.schedule.updates

    def precision(self) -> contextlib.AbstractContextManager:
        """Whatever traces or runs this experiment's modules does so in this context."""
        return jax.enable_x64(self.schedule.float64)


@eqx.filter_jit
def _created(make: Any, count: int) -> Agent:
    keys = jax.random.split(jax.random.key(1), count)
    return eqx.filter_vmap(lambda key: _bare(make(key)))(keys)


def _bare(population: Population) -> Agent:
    return replace_unchecked(population.agents, learner_state=None, labels=None)


def load_cases(
    name: str,
    overrides: Sequence[str] | Layer = (),
    import_folders: Sequence[str] = (),
    hooks: Sequence[Hook] = (),
) -> dict[str, Experiment]:
    """Each case of a shipped experiment or a file, by label, checked without compiling."""
    layers, folders = layers_of(name, overrides, import_folders)
    for key in tuning_keys(layers[-1]):
        raise SettingError(key, "would be ignored: only `pola-eqx tune` reads it")
    experiments = {}
    for point, own_layers in expand_cases(layers).items():
        with keys_in_case(label := str(point)):
            protocol_of(own_layers)  # which refuses a mistake long before anyone tunes
            experiment = checked_experiment(own_layers, folders, hooks)
            experiments[label] = dataclasses.replace(
                experiment, space=space_of(own_layers), point=point
            )
    return experiments


def layers_of(
    name: str, overrides: Sequence[str] | Layer, import_folders: Sequence[str] = ()
) -> tuple[list[Layer], list[str]]:
    """An experiment's files and overrides, and the folders in which its classes are sought."""
    last = overrides if isinstance(overrides, Layer) else parse_overrides(overrides)
    files, folders = read_layers(locate(name)), list(import_folders)
    for layer in reversed(files):
        more = layer.settings.get(IMPORT_FOLDERS, [])
        if not (isinstance(more, list) and all(isinstance(each, str) for each in more)):
            raise SettingError(IMPORT_FOLDERS, "expected a list of folders in quotes")
        assert layer.path is not None
        folders += [str((layer.path.parent / each).resolve()) for each in (".", *more)]
    layers = [*(layer.without(IMPORT_FOLDERS) for layer in files), last]
    return layers, list(dict.fromkeys([*folders, str(Path.cwd())]))


def keys_in_case(label: str) -> contextlib.AbstractContextManager:
    """Name the case, if there are any, in a `SettingError`."""
    return keys_under(f"in the case {label!r}, " if label else "")


def checked_experiment(
    layers: list[Layer], folders: list[str], hooks: Sequence[Hook] = ()
) -> Experiment:
    """The experiment of one case, unless a setting would be ignored or a score is unknown."""
    layers = with_sources([layer.without(*tuning_keys(layer)) for layer in layers])
    experiment = build_experiment(layers, folders, hooks)
    _refuse_ignored(experiment, layers)
    check_score_names(experiment)
    return experiment


def load_experiment(
    name: str, overrides: Sequence[str] = (), import_folders: Sequence[str] = ()
) -> Experiment:
    """The one experiment that `name` and `key=value` overrides describe."""
    cases = load_cases(name, overrides, import_folders)
    if len(cases) > 1:
        raise RunError(
            f"{name} has {len(cases)} cases: choose one, as in case={next(iter(cases))!r}"
        )
    return next(iter(cases.values()))


def build_experiment(
    layers: Sequence[Layer], folders: Sequence[str], hooks: Sequence[Hook] = ()
) -> Experiment:
    """The modules that `layers` describe, with `hooks` after their own.

    `folders` are searched for a user's own classes.
    """
    resolved = resolve(layers, folders)
    source = own_environment(resolved.classes["game"], resolved.settings.get("game.name"), folders)
    with_source = dataclasses.replace(resolved, settings=resolved.settings | source)
    with jax.enable_x64(Schedule(**resolved.table("")).float64):
        modules, ignored = assemble(with_source)
        modules = dataclasses.replace(modules, hooks=(*modules.hooks, *hooks))
        setup, by_setup = setup_of(modules, resolved.settings)
        abstract_state = abstract_state_of(setup)
    if "game.rounds" in resolved.arguments:  # a game may work its own length out
        resolved.settings.setdefault("game.rounds", setup.game.rounds)
    given, trackers = {"hooks": tuple(hooks)} if hooks else {}, trackers_of(resolved)
    return Experiment(resolved, setup, abstract_state, ignored | by_setup, folders, trackers, given)


def abstract_state_of(setup: Setup) -> Any:
    """One seed's `TrainState`, with shapes in place of arrays."""
    return eqx.filter_eval_shape(setup.start, _ANY_SEED)


def _refuse_ignored(experiment: Experiment, layers: list[Layer]) -> None:
    """An inherited setting may fall out of use, but one that was idle when given is a mistake."""
    earlier: dict[int, Experiment | None] = {len(layers): experiment}
    known = experiment.resolved.arguments
    ignored = {key: reason for key, reason in experiment.ignored.items() if key in known}
    # The top level may give a key that only its groups have.
    ignored |= {within_group(k): why for k, why in ignored.items() if within_group(k) not in known}
    for key, reason in ignored.items():
        depths = [depth for depth, layer in enumerate(layers, 1) if key in layer.settings]
        if not depths or experiment.has_use_for(key):
            continue
        if key in layers[depths[-1] - 1].unused or reason == ONLY_FOR_TOOLS:
            continue
        if (depth := depths[-1]) not in earlier:
            try:
                earlier[depth] = build_experiment(layers[:depth], experiment.import_folders)
            except SettingError:  # the layers up to there are not an experiment by themselves
                earlier[depth] = None
        if (then := earlier[depth]) is None or not then.has_use_for(key):
            raise SettingError(key, f"would be ignored: {reason}")


def check_score_names(experiment: Experiment) -> None:
    """Refuse scores and probes that the run would not have."""
    # A stored run may name scores that it no longer has, so only a new run's start refuses those.
    scores = list(dict.fromkeys([*metric_names(experiment, "score"), *FROM_EVERY_SEAT]))
    if FOUND_TFT in scores:
        scores.append(FOUND_TFT_EVER)
    named = [(f"success.{name}", name) for name in experiment.success]
    named += [("report.scores", name) for name in experiment.report.scores]
    if any(find_score(name, scores) is None for _, name in named):  # tracing an update is slow
        scores += metric_names(experiment, "update")
    for key, name in named:
        if problem := why_unknown(name, scores, agents_by_group(experiment.settings)):
            hint = "vs_" in name and lost_strategies(experiment.setup.game)
            raise SettingError(key, f"there is no score {name!r}; {hint}" if hint else problem)
    with experiment.precision(), keys_under("report."):
        for history in experiment.report.probes:
            read_history(experiment.setup.game, history)


def metric_names(experiment: Experiment, program: Literal["score", "update"]) -> list[str]:
    """The names of the metrics that come from one of the setup's programs."""
    setup, abstract_state = experiment.setup, experiment.abstract_state

    with experiment.precision():
        shapes = eqx.filter_eval_shape(getattr(setup, program), _ANY_SEED, abstract_state)
    return list(shapes if program == "score" else shapes[1])
