"""The states that `output.keep_every` keeps, and finding the state of an update."""

import operator
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import SupportsIndex

from pola_eqx.errors import RunError
from pola_eqx.runs.checkpoint import (
    CHECKPOINTS,
    Checkpoint,
    newest_whole_checkpoint,
    read_checkpoint,
    saved_updates,
)
from pola_eqx.runs.folder import HISTORY

MAX_UPDATES_LISTED = 8


def trim_history(folder: Path, last: int) -> None:
    """Forget what came after the update `last`, from which the run is about to train again."""
    for update, path in saved_updates(folder / HISTORY).items():
        if update > last:
            path.unlink()


def kept_updates(folder: Path) -> list[int]:
    """The updates whose state a run has, in its history or as a checkpoint."""
    return sorted(_files(folder))


def latest_checkpoint(folder: Path, warn: Callable[[str], object]) -> Checkpoint | None:
    """Return the newest whole checkpoint, or without any the newest whole one of the history."""
    latest = newest_whole_checkpoint(folder / CHECKPOINTS, warn)
    return latest or newest_whole_checkpoint(folder / HISTORY, warn)


def checkpoint_at(folder: Path, update: SupportsIndex | None) -> Checkpoint:
    """The state of the run in `folder` after `update`, or else its latest that is whole."""
    if update is None:
        if (checkpoint := latest_checkpoint(folder, warnings.warn)) is None:
            raise RunError(f"{folder} has no usable checkpoint")
        return checkpoint
    update, files = operator.index(update), _files(folder)
    if update not in files:
        hint = "" if (folder / HISTORY).exists() else ". A run with output.keep_every=N keeps more"
        raise RunError(f"{folder} has not kept update {update}; it has {_listed(files)}{hint}")
    return read_checkpoint(files[update])


def _files(folder: Path) -> dict[int, Path]:
    return saved_updates(folder / CHECKPOINTS) | saved_updates(folder / HISTORY)


def _listed(files: dict[int, Path]) -> str:
    updates = [str(update) for update in sorted(files)]
    if len(updates) > MAX_UPDATES_LISTED:
        updates = [*updates[:3], "...", *updates[-2:]]
    return ", ".join(updates) or "none"
