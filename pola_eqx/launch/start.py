"""Where a run goes on from, and whether it still computes what it did."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.modules import fingerprints_of
from pola_eqx.core.console import warn
from pola_eqx.errors import ChangedError, RunError
from pola_eqx.runs.checkpoint import CHECKPOINTS, Checkpoint, newest_whole_checkpoint
from pola_eqx.runs.computation import PARTS, Computations, checksum_of_sources
from pola_eqx.runs.folder import METRICS, Run, read_record
from pola_eqx.runs.loading import fitted_checkpoint
from pola_eqx.runs.metrics import rows_by_update
from pola_eqx.runs.origins import ORIGINS, describe_origins, recorded_origins
from pola_eqx.runs.provenance import other_environment, provenance


@dataclasses.dataclass(frozen=True)
class Start:
    """A run that is about to train, from `checkpoint` or else from its first weights.

    `changes` say how this process differs from the one before, whose digest was `earlier_digest`.
    """

    run: Run
    checkpoint: Checkpoint | None
    changes: list[str]
    earlier_digest: dict[str, Any]

    def record(self, computations: Computations) -> dict[str, Any]:
        """What the run's folder keeps of this process."""
        experiment, folder = self.run.experiment, self.run.folder
        computation = {
            "digest": _digest(experiment, computations, self.earlier_digest),
            "optional_scores": experiment.setup.optional_scores,
        }
        now = provenance(experiment, self.checkpoint.update if self.checkpoint else 0)
        now |= {"computation": computation, "changes": self.changes}
        if self.checkpoint:
            return now | {ORIGINS: recorded_origins(folder)}
        make = experiment.agents_of_seed
        return now | {ORIGINS: describe_origins(folder, now, make and fingerprints_of(make(0)))}


def find_start(run: Run, computations: Computations, accept_changes: bool) -> Start:
    """How `run` goes on. Nothing is written, and a run that would lose results is refused."""
    if (checkpoint := _resume_point(run)) is None:
        return Start(run, None, [], {})
    changes, digest = [], {}
    # A start that was killed before it saved has left nothing in the run. One may have saved at 0.
    starts = read_record(run.folder)["starts"]
    for earlier in [start for start in starts if start["update"] < max(checkpoint.update, 1)][-1:]:
        digest = earlier.get("computation", {}).get("digest", {})
        changes = accepted_changes(run, earlier, computations, accept_changes)
        if environment := other_environment(earlier, provenance(run.experiment, 0)):
            changes.append(f"{environment}, so the numbers may differ from an unbroken run's.")
    return Start(run, checkpoint, changes, digest)


def accepted_changes(
    run: Run, earlier: dict[str, Any], computations: Computations, accept_changes: bool
) -> list[str]:
    """Refuse a run that computes something else than at an `earlier` start, or say what it is."""
    if (before := earlier.get("computation")) is None:
        return []
    # Which scores are reported may change on resuming, and decides whether these are computed.
    optional_scores = tuple(before["optional_scores"])
    setup = dataclasses.replace(run.experiment.setup, optional_scores=optional_scores)
    now = _digest(dataclasses.replace(run.experiment, setup=setup), computations, before["digest"])
    parts = [words for part, words in PARTS.items() if before["digest"].get(part) != now.get(part)]
    if not parts:
        return []
    change = f"{run.folder} was trained by other code or data, which changed {' and '.join(parts)}"
    if accept_changes:
        return [f"{change}. That was accepted."]
    environment = other_environment(earlier, provenance(run.experiment, 0))
    raise ChangedError(
        f"{change}{f'; {environment}' if environment else ''}.\nUndo the change, or start a new "
        "run. To go on all the same, add --accept-changes, or accept_changes=True from Python"
    )


def require_same_rules(runs: Iterable[Run], accept_changes: bool) -> None:
    """A league of rules trains agents anew, so it must find each rule as its run had it."""
    computations = Computations()
    for run in filter(lambda run: run.experiment.setup.groups, runs):  # the rest have no rule
        for last in read_record(run.folder)["starts"][-1:]:
            for change in accepted_changes(run, last, computations, accept_changes):
                warn(f"Warning: {change} These results are of the code as it is now.")


def _digest(experiment: Experiment, computations: Computations, before: dict) -> dict[str, Any]:
    """A run outlives those that its agents came from, and then keeps their checksum of `before`."""
    sources = checksum_of_sources(experiment) or before.get("sources")
    return computations.digest(experiment) | {"sources": sources}


def _resume_point(run: Run) -> Checkpoint | None:
    experiment, metrics = run.experiment, run.folder / METRICS
    if checkpoint := newest_whole_checkpoint(run.folder / CHECKPOINTS, warn):
        checkpoint = fitted_checkpoint(run, checkpoint)
    rows = rows_by_update(metrics)
    reached = max([checkpoint.update if checkpoint else 0, *rows])
    if reached > experiment.schedule.updates:
        raise RunError(f"updates: {run.folder} has already had {reached}")
    if checkpoint is None:
        if reached:
            warn(f"{run.folder} has no usable checkpoint, so it trains again from update 0.")
    elif (update := _first_incomplete(experiment, checkpoint, rows)) is not None:
        raise RunError(
            f"{metrics} lacks the rows of update {update}: restore it, or delete "
            f"{CHECKPOINTS}/ to train again from update 0"
        )
    return checkpoint


def _first_incomplete(
    experiment: Experiment, checkpoint: Checkpoint, rows: dict[int, int]
) -> int | None:
    last_good = checkpoint.arrays["update"]  # seeds get no rows from their failure on
    for update in range(0, int(last_good.max()) + 1, experiment.evaluation.every):
        if rows.get(update, 0) < experiment.schedule.agents * (last_good >= update).sum():
            return update
    return None
