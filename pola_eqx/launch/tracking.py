"""Passing a run's rows to its trackers."""

import contextlib
import inspect
from collections.abc import Callable, Iterator

from pola_eqx.core.checking import describe
from pola_eqx.errors import TrackerError
from pola_eqx.hooks.tracker import Columns, Tracker
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.tensorboard import TensorBoard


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
