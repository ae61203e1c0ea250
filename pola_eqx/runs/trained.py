"""A run with one of its checkpoints."""

import dataclasses
import operator
from pathlib import Path
from typing import Any, SupportsIndex

import jax
import numpy as np
from jaxtyping import Int

from pola_eqx.agents.population import Population
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import agents_by_group, groups_in, under
from pola_eqx.core.axes import Tree, replace_unchecked
from pola_eqx.core.console import warn
from pola_eqx.core.graphs import Graph
from pola_eqx.core.state_dict import HostArrays, from_state_dict, state_dict_shapes, to_state_dict
from pola_eqx.errors import RunError
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import founders
from pola_eqx.runs.behaviour import Behaviour, behaviour_of
from pola_eqx.runs.checkpoint import Checkpoint, checked_checkpoint
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.from_python import first_rule_entries
from pola_eqx.runs.history import checkpoint_at
from pola_eqx.runs.upgrade import upgraded_arrays


@dataclasses.dataclass(frozen=True)
class TrainedRun(Run):
    """A run with one of its checkpoints. It is for reading, as it may lack its learners."""

    checkpoint: Checkpoint

    def population(self, seed: SupportsIndex | None = None) -> Population:
        """The agents of `seed`, or else of the first, in the precision that JAX now has."""
        return population_in(
            self.folder, self.checkpoint, self.experiment.abstract_state.population, seed
        )

    def game(self, seed: SupportsIndex | None = None) -> Game:
        """The game as that seed then had it, which a hook may have changed."""
        return self.as_left(self.experiment.setup.game, "game", seed)

    def graph(self, seed: SupportsIndex | None = None) -> Graph:
        """Who could meet whom in that seed then."""
        return self.as_left(self.experiment.setup.graph, "learner.graph", seed)

    def founders(self, seed: SupportsIndex | None = None) -> Int[np.ndarray, " agent"]:
        """Return the first agent that each place of that seed descends from, through hooks."""
        saved, agents = (
            _of_seed(self.folder, self.checkpoint, seed),
            self.experiment.schedule.agents,
        )
        now = {
            k: v for k, v in saved.items() if k.startswith("learner.") and k.endswith("_of_seat")
        }
        first = to_state_dict({"learner": self.experiment.setup.learner})
        if now.keys() - first.keys():  # the run is open without its learner
            first = first_rule_entries(self.folder, read_record(self.folder), now)
        return np.asarray(founders(first, now, agents))

    def group_names(self, seed: SupportsIndex | None = None) -> list[str]:
        """Return the group of each of that seed's agents, or "" if the run has only one."""
        groups = agents_by_group(self.checkpoint.settings)
        first = [
            name if len(groups) > 1 else "" for name, members in groups.items() for _ in members
        ]
        return [first[founder] for founder in self.founders(seed)]

    def as_left(self, module: Tree, name: str, seed: SupportsIndex | None = None) -> Tree:
        """`module` with the numbers that hooks had left under `name`, in JAX's precision now."""
        saved = under(f"{name}.", _of_seed(self.folder, self.checkpoint, seed))
        return from_state_dict(module, jax.device_get(to_state_dict(module)) | saved)

    def behaviour(self) -> Behaviour:
        """How the first seed's game and networks behave, by the code that there is now."""
        with self.experiment.precision():
            return behaviour_of(self.game(), self.population())


def with_needed_groups(population: Population) -> Population:
    """Drop groups that only told a run's rules apart, since they would bind the next training."""
    are_needed = any(x.seats is not None or x.share_weights for x in population.groups)
    return population if are_needed else replace_unchecked(population, groups=())


def as_trained(run: Run, update: SupportsIndex | None = None) -> TrainedRun:
    """`run`, which is open already, with its checkpoint of `update` or its latest."""
    if isinstance(run, TrainedRun) and update is None:
        return run
    return with_checkpoint(run, checkpoint_at(run.folder, update))


def finite_populations(run: Run, most: int | None = None) -> dict[int, Population]:
    """The population of each seed that stayed finite, or of the first `most` of them."""
    trained = as_trained(run)
    seeds, failed = run.experiment.seeds, trained.checkpoint.arrays["failed"].any(axis=1)
    if failed.any():
        warn(f"{failed.sum()} seeds of {run.folder} went non-finite, and are left out.")
    finite = [seeds[index] for index in np.flatnonzero(~failed)]
    return {seed: trained.population(seed) for seed in finite[:most]}


def load_game(experiment: Experiment) -> Game:
    """An experiment's game as it begins, in the precision that JAX now has."""
    game = experiment.setup.game
    return from_state_dict(game, jax.device_get(to_state_dict(game)))


def _of_seed(folder: Path, checkpoint: Checkpoint, seed: SupportsIndex | None) -> HostArrays:
    first = checkpoint.settings["seed"]
    seeds = range(first, first + checkpoint.settings["seeds"])
    chosen = first if seed is None else operator.index(seed)
    if chosen not in seeds:
        raise RunError(f"{folder} has seeds {seeds[0]} to {seeds[-1]}, and not {chosen}")
    return {name: each[seeds.index(chosen), ...] for name, each in checkpoint.arrays.items()}


def population_in(
    folder: Path, checkpoint: Checkpoint, abstract_state: Any, seed: SupportsIndex | None
) -> Population:
    arrays = under("population.", _of_seed(folder, checkpoint, seed))
    # An outline stays as the release that began the run wrote it.
    arrays = upgraded_arrays(arrays, state_dict_shapes(abstract_state))
    population = from_state_dict(abstract_state, arrays)
    population = population.annotate(groups=groups_in(checkpoint.settings))
    if population.agents.labels is not None:
        return population
    # A file's names are no part of the trained state, so that they never make a run compile anew.
    return population.annotate(names=checkpoint.settings.get("names"))


def with_checkpoint(run: Run, checkpoint: Checkpoint) -> TrainedRun:
    return TrainedRun(run.folder, run.experiment, fitted_checkpoint(run, checkpoint))


def fitted_checkpoint(run: Run, checkpoint: Checkpoint) -> Checkpoint:
    """`checkpoint` in this release's form, if it is one of `run`."""
    arrays = upgraded_arrays(checkpoint.arrays, run.experiment.shapes)
    return checked_checkpoint(
        run.folder, dataclasses.replace(checkpoint, arrays=arrays), run.experiment
    )
