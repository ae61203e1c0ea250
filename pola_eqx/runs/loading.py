"""Trained agents from a run folder."""

import dataclasses
import operator
import os
import warnings
from pathlib import Path
from typing import SupportsIndex

import jax
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.config.experiment import Experiment
from pola_eqx.console import say
from pola_eqx.games.base import Game
from pola_eqx.named import from_named, to_named
from pola_eqx.runs.checkpoint import (
    Checkpoint,
    check_arrays,
    check_settings,
    newest_whole_checkpoint,
)
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import CHECKPOINTS, Run, read_record
from pola_eqx.runs.sweep import SWEEP
from pola_eqx.runs.without_learners import experiments_without_learners, is_of_rules

_LEARNER_STATE = "population.agents.learner_state"


@dataclasses.dataclass(frozen=True)
class TrainedRun(Run):
    """A run with its latest checkpoint. It is for reading, as it may lack its learners."""

    checkpoint: Checkpoint

    def population(self, seed: SupportsIndex | None = None) -> Population:
        """The agents of `seed`, or else of the first, in the precision that JAX now has."""
        seeds = self.experiment.seeds
        seed = seeds[0] if seed is None else operator.index(seed)
        if seed not in seeds:
            raise RunError(f"{self.folder} has seeds {seeds[0]} to {seeds[-1]}, and not {seed}")
        arrays = {name: each[seeds.index(seed)] for name, each in self.checkpoint.arrays.items()}
        population = from_named(self.experiment.blank, arrays).population
        # Names are no part of the trained state, so that they never make a run compile anew.
        return population.annotate(names=self.experiment.schedule.names or None)


def load_population(folder: str | os.PathLike, *, seed: SupportsIndex | None = None) -> Population:
    """The trained agents in a run's latest checkpoint.

    The classes of the run's game and networks must still be importable. If its learner is not, or
    no longer takes the run's settings, a line says so and the agents come without `learner_state`.

    Args:
        folder: A run folder, finished or not. In a sweep, that of one point.
        seed: Which of the run's seeds. By default, its first.

    Returns:
        The population, with the agents' names and data. Every array leads with the agent axis, and
        has the precision that JAX now has.

    Raises:
        RunError: The folder holds no single run, no whole checkpoint, or no such seed.
        SettingError: The run's game or networks can no longer be made from its settings.

    Warns:
        UserWarning: The latest checkpoint is damaged, so the one before it is used.
    """
    return open_trained(Path(folder)).population(seed)


def open_trained(folder: Path) -> TrainedRun:
    """The run in `folder`, without its learners if they no longer fit its checkpoint."""
    if (folder / SWEEP).exists():
        raise RunError(f"{folder} is a sweep: name the folder of one of its points")
    read_record(folder)
    checkpoint = _checkpoint(folder)
    try:
        return _checked(Run.open(folder), checkpoint)
    except Exception as error:  # a user's learner that has changed can fail in any way
        trained = _open_without_learners(folder, checkpoint)
        cause = str(error).partition("\n")[0]
        say(f"The agents of {folder} come without their learners' state ({cause}).")
        return trained


def sound_populations(run: Run, most: int | None = None) -> dict[int, Population]:
    """The latest population of each seed that stayed finite, or of the first `most` of them."""
    trained = run if isinstance(run, TrainedRun) else _checked(run, _checkpoint(run.folder))
    seeds, failed = run.experiment.seeds, trained.checkpoint.arrays["failed"].any(axis=1)
    if failed.any():
        say(f"{failed.sum()} seeds of {run.folder} went non-finite, and are left out.")
    sound = [seeds[index] for index in np.flatnonzero(~failed)]
    return {seed: trained.population(seed) for seed in sound[:most]}


def load_game(experiment: Experiment) -> Game:
    """An experiment's game, in the precision that JAX now has."""
    game = experiment.setup.game
    return from_named(game, jax.device_get(to_named(game)))


def _checkpoint(folder: Path) -> Checkpoint:
    checkpoint = newest_whole_checkpoint(folder / CHECKPOINTS, warnings.warn)
    if checkpoint is None:
        raise RunError(f"{folder} has no usable checkpoint")
    return checkpoint


def _checked(run: Run, checkpoint: Checkpoint) -> TrainedRun:
    check_settings(run.folder / CHECKPOINTS, checkpoint, run.experiment)
    check_arrays(run.folder / CHECKPOINTS, checkpoint, run.experiment)
    return TrainedRun(run.folder, run.experiment, checkpoint)


def _open_without_learners(folder: Path, checkpoint: Checkpoint) -> TrainedRun:
    refusals = []
    for experiment in experiments_without_learners(folder):
        # Keys that the rules made idle were never saved, and those of the rules no longer count.
        settings = {k: v for k, v in checkpoint.settings.items() if not is_of_rules(k)}
        arrays = {k: v for k, v in checkpoint.arrays.items() if not k.startswith(_LEARNER_STATE)}
        agents_only = dataclasses.replace(checkpoint, arrays=arrays, settings=settings)
        try:
            return _checked(Run(folder, experiment), agents_only)
        except RunError as refusal:
            refusals.append(refusal)
    raise refusals[0] from None
