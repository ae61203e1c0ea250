"""Keeping one run's folder up to date while it trains."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from pola_eqx.core.console import warn
from pola_eqx.core.state_dict import HostArrays
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import FOUND_TFT, FOUND_TFT_EVER, find_score
from pola_eqx.launch.failures import check_scores, report_failures
from pola_eqx.launch.programs import Programs
from pola_eqx.launch.start import Start
from pola_eqx.launch.tracking import tracking
from pola_eqx.runs.budget import Cost, append_budget, trim_budget
from pola_eqx.runs.checkpoint import (
    CHECKPOINTS,
    Checkpoint,
    binding_settings,
    save_checkpoint,
    saved_updates,
    write_checkpoint,
)
from pola_eqx.runs.folder import HISTORY, METRICS, SUMMARY, Run
from pola_eqx.runs.history import trim_history
from pola_eqx.runs.metrics import (
    INDEX,
    NAME,
    append_metrics,
    read_header,
    rows_of,
    sync_metrics,
    trim_metrics,
)
from pola_eqx.runs.sameness import fingerprint_of


class Recorder:
    """Records the `replicas` of a batch of runs that belong to one run, from its `start` on.

    Its trackers stay open until `stack` closes.
    """

    def __init__(
        self,
        start: Start,
        record: dict,
        replicas: slice,
        programs: Programs,
        stack: contextlib.ExitStack,
    ) -> None:
        self.run = run = start.run
        self._replicas, self._header = replicas, _header(start, programs.columns)
        self._earlier_seconds = start.checkpoint.seconds if start.checkpoint else {}
        self._reported: list[dict] = []
        self._harmless_gaps: list[dict] = []
        # A checkpoint of an earlier release does not say what its updates cost.
        costs = (start.checkpoint.costs or Cost()) if start.checkpoint else Cost(0.0, 0.0)
        self._costs = np.full((len(run.experiment.seeds), len(Cost())), costs)
        saved = start.checkpoint.update if start.checkpoint else -1

        def is_kept(update: int) -> bool:
            # Rows past the checkpoint will be made again, and an extended run's old last row was
            # not due. Without them the file equals that of a run that never stopped.
            return update <= saved and run.experiment.is_scored(update)

        self._send = stack.enter_context(tracking(run, saved + 1))
        (run.folder / SUMMARY).unlink(missing_ok=True)
        run.write_experiment()
        run.record_start(record, programs.measures)
        trim_metrics(run.folder / METRICS, self._header, is_kept)
        trim_budget(run.folder, is_kept)
        trim_history(run.folder, saved)

    def add_cost(self, rounds: Float[np.ndarray, " replica"], seconds: float) -> None:
        """Charge each seed with its `rounds`, and with the `seconds` of one device."""
        self._costs += [Cost(each, seconds) for each in rounds[self._replicas]]

    def log(self, update: int, values: HostArrays, health: HostArrays) -> None:
        """Write the rows of `update`, for the seeds that have not failed."""
        healthy = np.flatnonzero(~health["failed"][self._replicas].any(axis=1))
        seeds = [self.run.experiment.seeds[index] for index in healthy]
        values = {name: array[healthy] for name, array in self._own(values).items()}
        if seeds:
            rows = rows_of(update, seeds, self.run.experiment.schedule.names, values)
            append_metrics(self.run.folder / METRICS, self._header, rows)
            costs = [Cost(*each) for each in self._costs[healthy]]
            append_budget(self.run.folder, update, dict(zip(seeds, costs, strict=True)))
            self._send(rows)

    def report_failures(self, arrays: HostArrays) -> None:
        """Tell of the seeds that have failed since the last call."""
        report_failures(self.run, self._own(arrays), self._reported)

    def check_scores(self, arrays: HostArrays, values: HostArrays) -> None:
        """Raise at a real NaN among the scores. Each pattern of gaps is examined once."""
        for index, seed in enumerate(self.run.experiment.seeds):
            gaps = {name: np.isnan(x[index]).tolist() for name, x in self._own(values).items()}
            if any(map(any, gaps.values())) and gaps not in self._harmless_gaps:
                check_scores(self.run, self._own(arrays), seed)
                self._harmless_gaps.append(gaps)

    def save(
        self, update: int, arrays: HostArrays, seconds: dict[str, float], stopped: bool = False
    ) -> Checkpoint:
        """Write a checkpoint, which is the run's last if a hook has `stopped` it."""
        checkpoint = self._checkpoint(update, arrays, seconds, stopped)
        save_checkpoint(self.run.folder / CHECKPOINTS, checkpoint)
        if stopped and update in saved_updates(self.run.folder / HISTORY):
            write_checkpoint(self.run.folder / HISTORY, checkpoint)
        return checkpoint

    def keep(self, update: int, arrays: HostArrays, seconds: dict[str, float]) -> None:
        """Add the state to the run's history."""
        write_checkpoint(self.run.folder / HISTORY, self._checkpoint(update, arrays, seconds))

    def _checkpoint(
        self, update: int, arrays: HostArrays, seconds: dict[str, float], stopped: bool = False
    ) -> Checkpoint:
        sync_metrics(self.run.folder / METRICS)  # a checkpoint promises that its rows are on disk
        total = {name: x + self._earlier_seconds.get(name, 0) for name, x in seconds.items()}
        settings, costs = binding_settings(self.run.experiment), self._costs.tolist()
        checkpoint = Checkpoint(update, self._own(arrays), total, settings, stopped, None, costs)
        return dataclasses.replace(checkpoint, behaviour=fingerprint_of(self.run, checkpoint))

    def _own(self, arrays: HostArrays) -> HostArrays:
        return {name: array[self._replicas] for name, array in arrays.items()}


def _header(start: Start, columns: list[str]) -> list[str]:
    """The columns of `metrics.csv`. A resumed run keeps its own, so that no row changes."""
    experiment, path = start.run.experiment, start.run.folder / METRICS
    if start.checkpoint is None:
        return [*INDEX, NAME, *columns] if experiment.schedule.names else [*INDEX, *columns]
    header = read_header(path)
    left_out = [name for name in columns if name not in header]
    require_columns(start.run, experiment.named_scores)
    if left_out:
        warn(f"{path} keeps the columns that it began with, and so lacks {', '.join(left_out)}.")
    return header


def require_columns(run: Run, scores: Sequence[str]) -> None:
    """Refuse any of `scores` that a run did not record from its start."""
    header = read_header(path := run.folder / METRICS)
    known = [*header, FOUND_TFT_EVER] if FOUND_TFT in header else header
    for name in scores:
        if not find_score(name, known):
            raise RunError(f"{path} was begun without a column for {name}: only a new run has it")
