"""A run with one of its checkpoints."""

import dataclasses
import operator
import re
from pathlib import Path
from typing import Any, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.config.groups import groups_in, under
from pola_eqx.core.axes import Tree, replace_unchecked
from pola_eqx.core.console import warn
from pola_eqx.core.keys import HOOKS
from pola_eqx.core.state_dict import HostArrays, from_state_dict, state_dict_shapes, to_state_dict
from pola_eqx.errors import RunError
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Snapshot, find_founders
from pola_eqx.learners.per_agent import rule_ids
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
        return self._as_left("game", self.experiment.setup.game, seed)

    def at(self, seed: SupportsIndex | None = None) -> Snapshot:
        """Return `seed`, or else the first, as hooks left it, in the precision that JAX now has."""
        saved, setup = _of_seed(self.folder, self.checkpoint, seed), self.experiment.setup
        live = self.population(seed), self.game(seed), self._as_left("learner", setup.learner, seed)
        ids = rule_ids(setup.learner), rule_ids(live[2])
        if len(setup.groups) > 1 and not self.experiment.has_rules:
            ids = self._recorded_rule_ids(saved)
        return Snapshot(
            *(live if self.experiment.schedule.float64 else in_current_precision(live)),
            state=None,
            update=jnp.asarray(saved["update"]),
            key=jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(saved["key"])), HOOKS),
            scores={},
            founders=find_founders(*ids, self.experiment.schedule.agents),
        )

    def snapshots(self) -> dict[int, Snapshot]:
        """Return each seed that stayed finite."""
        return {seed: self.at(seed) for seed in _finite_seeds(self)}

    def _as_left(self, name: str, module: Tree, seed: SupportsIndex | None) -> Tree:
        saved = under(f"{name}.", _of_seed(self.folder, self.checkpoint, seed))
        return from_state_dict(module, jax.device_get(to_state_dict(module)) | saved)

    def _recorded_rule_ids(self, saved: HostArrays) -> tuple[Any, Any]:
        """Read the first and the `saved` ids of a `PerAgent` that hooks could change, if any."""
        now = {
            k: v for k, v in saved.items() if re.fullmatch(r"learner\.(?!.*trial\.).*_of_seat", k)
        }
        if not now:
            return None, None
        kinds, places = sorted(sorted(now, key=len)[:2])  # of the outermost
        first = first_rule_entries(self.folder, read_record(self.folder), now)
        began, ids = (len(x[kinds]) * np.asarray(x[kinds]) + x[places] for x in (first, now))
        return jnp.asarray(began, int), jnp.asarray(ids, int)


def with_needed_groups(population: Population) -> Population:
    """Drop groups that only told a run's rules apart, since they would bind the next training."""
    are_needed = any(x.seats is not None or x.share_weights for x in population.groups)
    return population if are_needed else replace_unchecked(population, groups=())


def as_trained(run: Run, update: SupportsIndex | None = None) -> TrainedRun:
    """`run`, which is open already, with its checkpoint of `update` or its latest."""
    if isinstance(run, TrainedRun) and update is None:
        return run
    return with_checkpoint(run, checkpoint_at(run.folder, update))


def finite_populations(run: TrainedRun) -> dict[int, Population]:
    """Return the population of each seed that stayed finite."""
    return {seed: run.population(seed) for seed in _finite_seeds(run)}


def in_current_precision(tree: Tree) -> Tree:
    """Convert float32 and float64 arrays to the one of the two that JAX now computes in."""

    def converted(leaf: Any) -> Any:
        is_float = eqx.is_inexact_array(leaf) and leaf.dtype in (np.float32, np.float64)
        return jnp.asarray(np.asarray(leaf), dtype=float) if is_float else leaf

    return jax.tree.map(converted, tree)


def _finite_seeds(run: TrainedRun) -> list[int]:
    failed = run.checkpoint.arrays["failed"].any(axis=1)
    if failed.any():
        warn(f"{failed.sum()} seeds of {run.folder} went non-finite, and are left out.")
    return [run.experiment.seeds[index] for index in np.flatnonzero(~failed)]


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
