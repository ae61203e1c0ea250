"""Passing a run's rows to its trackers."""

import contextlib
import inspect
import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.core.checking import describe
from pola_eqx.errors import TrackerError, import_extra
from pola_eqx.hooks.tracker import Columns, Tracker
from pola_eqx.runs.folder import METRICS, TENSORBOARD, Run, read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.metrics import read_columns, read_metrics


@contextlib.contextmanager
def tracking(run: Run, first_update: int) -> Iterator[Callable[[Columns], None]]:
    """Open every tracker of `run`, and yield the function that sends rows to them all."""
    trackers = list(run.experiment.trackers)
    if run.experiment.output.tensorboard:
        trackers.append(TensorBoard())
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(_opened(each, run, first_update)) for each in trackers]

        def send(rows: Columns) -> None:
            for tracker, log in zip(trackers, logs, strict=True):
                with _blaming(tracker):
                    log({name: column.copy() for name, column in rows.items()})

        yield send


@contextlib.contextmanager
def _opened(tracker: Tracker, run: Run, first_update: int) -> Iterator[Callable]:
    settings = python_settings(read_record(run.folder)) | run.experiment.settings
    with contextlib.ExitStack() as stack:
        with _blaming(tracker):
            steps = tracker.track(run.folder, settings, first_update)
            if not inspect.isgenerator(steps):
                raise TypeError(f"track must yield a function, but returned {describe(steps)}")
            log = stack.enter_context(contextlib.contextmanager(lambda: steps)())
        try:
            yield log
        except BaseException as error:
            # The tracker sees what ended the run, but cannot swallow it.
            stack.__exit__(type(error), error, error.__traceback__)
            raise
        with _blaming(tracker):
            stack.close()


@contextlib.contextmanager
def _blaming(tracker: Tracker) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise TrackerError(f"the tracker {type(tracker).__name__} failed ({cause})") from error


class TensorBoard(Tracker):
    """Logs each metric's mean as in the summary, tagged `metric/seed_N`, in the run's folder."""

    def track(
        self, folder: Path, settings: dict[str, Any], first_update: int
    ) -> Iterator[Callable[[Columns], object]]:
        summary_writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
        logs = folder.resolve() / TENSORBOARD
        # A crash loses what the writer had not flushed, so the log is made anew from the rows.
        shutil.rmtree(logs, ignore_errors=True)
        with summary_writer(str(logs), purge_step=0) as writer:

            def log(rows: Columns) -> None:
                metrics = read_metrics(folder, rows)
                for name, means in metrics.curves().items():
                    for seed in np.unique(rows["seed"]) if name in rows else ():
                        mean = float(means[0, seed - settings["seed"]])
                        writer.add_scalar(f"{name}/seed_{seed}", mean, metrics.updates[0])

            earlier = read_columns(folder / METRICS)
            ends = np.flatnonzero(np.diff(earlier["update"], append=-1)) + 1
            for rows in itertools.starmap(slice, itertools.pairwise([0, *ends])):
                if earlier["update"][rows.start] < first_update:
                    log({name: column[rows] for name, column in earlier.items()})
            yield log
