"""Trained agents from a run folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, SupportsIndex

from pola_eqx.agents.population import Population
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.layers import EXPERIMENT, SWEEP, read_settings
from pola_eqx.core.console import warn
from pola_eqx.errors import RunError
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.from_python import outlined_population, outlined_run
from pola_eqx.runs.history import checkpoint_at
from pola_eqx.runs.sameness import require_unchanged
from pola_eqx.runs.sweep import labelled_folders
from pola_eqx.runs.trained import (
    TrainedRun,
    as_trained,
    population_in,
    with_checkpoint,
    with_needed_groups,
)
from pola_eqx.runs.upgrade import agents_without_learners


def load_population(
    folder: str | os.PathLike,
    *,
    seed: SupportsIndex | None = None,
    update: SupportsIndex | None = None,
) -> Population:
    """The trained agents of a run.

    The classes of the run's game and networks must still be importable. Its learner need not be:
    if its state cannot be rebuilt, a line says so and the agents come without `learner_state`.

    Args:
        folder: A run folder, finished or not. In a sweep, that of one point.
        seed: Which of the run's seeds. By default, its first.
        update: One that `output.keep_every` has kept. By default, that of the latest checkpoint.

    Returns:
        The population, with the agents' names and data, and with its groups if any lists `seats`
        or shares weights. Every array leads with the agent axis, in the precision that JAX now has.

    Raises:
        RunError: The folder holds no single run, no whole checkpoint, or no such seed or update.
        SettingError: The run's game or networks can no longer be made from its settings.

    Warns:
        UserWarning: The latest checkpoint is damaged, so the one before it is used.
    """
    folder = Path(folder)
    if "python" in (record := _record_of_one_run(folder)):  # whose game is not even needed
        checkpoint = checkpoint_at(folder, update)
        population = population_in(folder, checkpoint, outlined_population(folder, record), seed)
    else:
        population = open_trained(folder, update).population(seed)
    return with_needed_groups(population)


def open_trained(folder: Path, update: SupportsIndex | None = None) -> TrainedRun:
    """The run in `folder` at `update` or its latest, without its learners if they no longer fit."""
    record, checkpoint = _record_of_one_run(folder), checkpoint_at(folder, update)
    if "python" in record:
        return TrainedRun(folder, *outlined_run(folder, record, checkpoint))
    try:
        return with_checkpoint(Run.open(folder), checkpoint)
    except Exception as error:  # a user's learner or hook that has changed can fail in any way
        if not own_kinds(read_settings(folder / EXPERIMENT)):
            raise
        if "outlines" in record:
            return TrainedRun(folder, *outlined_run(folder, record, checkpoint))
        trained = TrainedRun(folder, *agents_without_learners(folder, record, checkpoint))
        cause = str(error).partition("\n")[0]
        warn(f"The agents of {folder} come without their learners' state ({cause}).")
        return trained


def trained_runs(
    folders: Sequence[Path],
    updates: Sequence[SupportsIndex] = (),
    open_already: Sequence[Run] = (),
    *,
    accept_changes: bool = False,
) -> dict[str, TrainedRun]:
    """Each run in `folders` by label, at each of `updates` or else at its latest.

    Those that are `open_already` need not be made from their files, which may be impossible.
    """
    known, runs = {run.folder: run for run in open_already}, {}
    for label, folder in labelled_folders(folders).items():
        for update in updates or [None]:
            run = (
                as_trained(known[folder], update)
                if folder in known
                else open_trained(folder, update)
            )
            require_unchanged(run, accept_changes)
            runs[label if update is None else f"{label} at {run.checkpoint.update}"] = run
    return runs


def _record_of_one_run(folder: Path) -> dict[str, Any]:
    if (folder / SWEEP).exists():
        raise RunError(f"{folder} is a sweep: name the folder of one of its points")
    return read_record(folder)
