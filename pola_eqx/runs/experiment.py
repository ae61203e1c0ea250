"""An experiment: its settings, and the modules that they describe."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.population import Population
from pola_eqx.axes import take
from pola_eqx.evaluation.scores import evaluate
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.runs.errors import nearest
from pola_eqx.runs.layers import Layer, locate, parse_overrides, read_layers
from pola_eqx.runs.options import Devices, Evaluation, Output, Schedule
from pola_eqx.runs.resolve import Resolved, resolve
from pola_eqx.settings import SettingError
from pola_eqx.training import TrainState


class Recipe(eqx.Module):
    """Makes a table's network. Unlike partials, equal recipes share a compilation."""

    table: str
    cls: type
    settings: dict[str, Any]

    def __call__(self, space: ObservationSpace, outputs: int, *, key: PRNGKeyArray) -> Network:
        with _keys_in(self.table):
            return self.cls(space, outputs, key=key, **self.settings)


class Setup(eqx.Module):
    """All that a seed's training depends on."""

    game: Game
    learner: Learner
    policy: Recipe
    critic: Recipe | None
    episodes: int

    def start(self, seed: int | Int[Array, ""]) -> TrainState:
        """The state before the first update."""
        weights_key, train_key, _ = jax.random.split(jax.random.key(seed), 3)
        population = Population.create(
            self.game, policy=self.policy, critic=self.critic, key=weights_key
        )
        return TrainState.create(self.game, self.learner, population, train_key)

    def score(
        self, seed: int | Int[Array, ""], state: TrainState
    ) -> dict[str, Float[Array, " agent"]]:
        """Scores on episodes that training never sees."""
        key = jax.random.fold_in(jax.random.split(jax.random.key(seed), 3)[2], state.update)
        return evaluate(self.game, state.population, key, episodes=self.episodes)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`blank` has the shapes of one seed's state and no values. `ignored` has a reason per key."""

    resolved: Resolved
    setup: Setup
    blank: Any
    ignored: dict[str, str]
    schedule: Schedule
    evaluation: Evaluation
    output: Output
    devices: Devices
    success: dict[str, float]
    import_folders: list[str]

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that has an effect, by dotted key."""
        return {k: v for k, v in self.resolved.settings.items() if k not in self.ignored}

    @property
    def seeds(self) -> range:
        return range(self.schedule.seed, self.schedule.seed + self.schedule.seeds)

    def is_scored(self, update: int) -> bool:
        """Whether `update` has rows of metrics."""
        return update % self.evaluation.every == 0 or update == self.schedule.updates


def load_experiment(
    name: str, overrides: Sequence[str] = (), import_folders: Sequence[str] = ()
) -> Experiment:
    """A shipped experiment or a file, with `key=value` overrides, checked without compiling."""
    layers = [*read_layers(locate(name)), parse_overrides(overrides)]
    beside_files = [str(layer.path.parent) for layer in reversed(layers) if layer.path]
    folders = list(dict.fromkeys([*import_folders, str(Path.cwd()), *beside_files]))
    experiment = build_experiment(layers, folders)
    _refuse_ignored(experiment, layers)
    _check_success(experiment)
    return experiment


def build_experiment(layers: Sequence[Layer], folders: list[str]) -> Experiment:
    """The modules that `layers` describe. `folders` are searched for a user's own classes."""
    resolved = resolve(layers, folders)
    schedule, evaluation = (
        Schedule(**resolved.table("")),
        Evaluation(**resolved.table("evaluation")),
    )
    if schedule.seed + schedule.seeds > 2**31:
        raise SettingError("seed", f"the last seed must be below {2**31}")

    def module(table: str, **supplied: Any) -> Any:
        cls = resolved.classes[table]
        assert cls is not None
        with _keys_in(table):
            return cls(**resolved.table(table), **supplied)

    def recipe(table: str) -> Any:
        cls = resolved.classes[table]
        return cls and Recipe(table, cls, resolved.table(table))

    estimator = {"estimator": module("estimator")} if "estimator" in resolved.classes else {}
    setup = Setup(
        module("game", agents=schedule.agents),
        module("learner", **estimator),
        recipe("policy"),
        recipe("critic"),
        evaluation.episodes,
    )
    ignored = {}

    def start() -> TrainState:
        state = setup.start(0)
        for name, reason in setup.learner.ignored_settings(
            take(state.population.agents, 0)
        ).items():
            ignored[name if "." in name else f"learner.{name}"] = reason
        return state

    return Experiment(
        resolved,
        setup,
        eqx.filter_eval_shape(start),
        ignored,
        schedule,
        evaluation,
        Output(**resolved.table("output")),
        Devices(**resolved.table("devices")),
        resolved.table("success"),
        folders,
    )


def _refuse_ignored(experiment: Experiment, layers: list[Layer]) -> None:
    """An inherited setting may fall out of use, but one that was idle when given is a mistake."""
    for key, reason in experiment.ignored.items():
        depths = [depth for depth, layer in enumerate(layers, 1) if key in layer.settings]
        if not depths or key not in experiment.resolved.arguments:
            continue
        try:
            idle_when_given = (
                key in build_experiment(layers[: depths[-1]], experiment.import_folders).ignored
            )
        except SettingError:  # the layers up to there are not an experiment by themselves
            idle_when_given = True
        if idle_when_given:
            raise SettingError(key, f"would be ignored: {reason}")


def _check_success(experiment: Experiment) -> None:
    scores = eqx.filter_eval_shape(experiment.setup.score, jnp.zeros((), int), experiment.blank)
    for name in experiment.success:
        if name not in scores:
            raise SettingError(
                f"success.{name}", f"there is no such score; {nearest(name, scores)}"
            )


@contextlib.contextmanager
def _keys_in(table: str) -> Iterator[None]:
    """Give a constructor's complaint the key as the experiment spells it."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{table}.{error.key}", error.problem) from None
