"""Where a run goes on from, and what has changed since it last trained."""

import dataclasses
from typing import Any

from pola_eqx.core.console import warn
from pola_eqx.errors import RunError
from pola_eqx.launch.devices import is_main_process
from pola_eqx.runs.checkpoint import CHECKPOINTS, Checkpoint, newest_whole_checkpoint
from pola_eqx.runs.folder import METRICS, Run, read_record
from pola_eqx.runs.loading import fitted_checkpoint
from pola_eqx.runs.metrics import scored_updates
from pola_eqx.runs.provenance import changes_between, provenance


@dataclasses.dataclass(frozen=True)
class Start:
    """A run that is about to train, from `checkpoint` or else from its first weights.

    `provenance` describes this process, and `changes` how it differs from the one before.
    """

    run: Run
    checkpoint: Checkpoint | None
    provenance: dict[str, Any]
    changes: list[str]


def find_start(run: Run) -> Start:
    """How `run` goes on. Nothing is written, and a run that would lose results is refused."""
    checkpoint = _resume_point(run)
    now = provenance(run.experiment, checkpoint.update if checkpoint else 0)
    changes = []
    if checkpoint and is_main_process():
        # A start that was killed before it saved has left nothing in the run.
        starts = read_record(run.folder)["starts"]
        earlier = [start for start in starts if start["update"] < checkpoint.update]
        changes = changes_between(earlier[-1], now) if earlier else []
    return Start(run, checkpoint, now, changes)


def _resume_point(run: Run) -> Checkpoint | None:
    experiment, metrics = run.experiment, run.folder / METRICS
    if checkpoint := newest_whole_checkpoint(run.folder / CHECKPOINTS, warn):
        checkpoint = fitted_checkpoint(run, checkpoint)
    scored = scored_updates(metrics)
    reached = max([checkpoint.update if checkpoint else 0, *scored])
    if reached > experiment.schedule.updates:
        raise RunError(f"updates: {run.folder} has already had {reached}")
    if checkpoint is None:
        if reached:
            warn(f"{run.folder} has no usable checkpoint, so it trains again from update 0.")
        return None
    # Seeds get no rows from their failure on.
    last_good = int(checkpoint.arrays["update"].max())
    if missing := set(range(0, last_good + 1, experiment.evaluation.every)) - scored:
        raise RunError(
            f"{metrics} lacks the rows of update {min(missing)}: restore it, or delete "
            f"{CHECKPOINTS}/ to train again from update 0"
        )
    return checkpoint
