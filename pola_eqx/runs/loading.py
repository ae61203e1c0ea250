"""Trained agents from a run folder."""

import operator
import os
import warnings
from pathlib import Path
from typing import SupportsIndex

import jax

from pola_eqx.agents.population import Population
from pola_eqx.config.experiment import Experiment
from pola_eqx.console import say
from pola_eqx.games.base import Game
from pola_eqx.named import from_named, to_named
from pola_eqx.runs.checkpoint import Checkpoint, latest_checkpoint
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import CHECKPOINTS, Run
from pola_eqx.runs.sweep import SWEEP


def load_population(folder: str | os.PathLike, *, seed: SupportsIndex | None = None) -> Population:
    """The population in a run's latest checkpoint, for `seed` or else the run's first."""
    if (Path(folder) / SWEEP).exists():
        raise RunError(f"{folder} is a sweep: name the folder of one of its points")
    run = Run.open(Path(folder))
    seeds = run.experiment.seeds
    seed = seeds[0] if seed is None else operator.index(seed)
    if seed not in seeds:
        raise RunError(f"{folder} has seeds {seeds[0]} to {seeds[-1]}, and not {seed}")
    return _population(run, _checkpoint(run), seed)


def sound_populations(run: Run, most: int | None = None) -> dict[int, Population]:
    """The latest population of each seed that stayed finite, in the precision that JAX now has."""
    checkpoint, seeds = _checkpoint(run), run.experiment.seeds
    sound = [
        s for s, failed in zip(seeds, checkpoint.arrays["failed"], strict=True) if not failed.any()
    ]
    if len(sound) < len(seeds):
        say(f"{len(seeds) - len(sound)} seeds of {run.folder} went non-finite, and are left out.")
    return {seed: _population(run, checkpoint, seed) for seed in sound[:most]}


def load_game(experiment: Experiment) -> Game:
    """An experiment's game, in the precision that JAX now has."""
    game = experiment.setup.game
    return from_named(game, jax.device_get(to_named(game)))


def _checkpoint(run: Run) -> Checkpoint:
    checkpoint = latest_checkpoint(run.folder / CHECKPOINTS, run.experiment, warnings.warn)
    if checkpoint is None:
        raise RunError(f"{run.folder} has no usable checkpoint")
    return checkpoint


def _population(run: Run, checkpoint: Checkpoint, seed: int) -> Population:
    index = run.experiment.seeds.index(seed)
    arrays = {name: array[index] for name, array in checkpoint.arrays.items()}
    return from_named(run.experiment.blank, arrays).population
