"""Training runs to their end: where each starts, and which of them share a program."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from pola_eqx.config.layers import read_settings
from pola_eqx.core.console import log, warn
from pola_eqx.core.nans import is_debugging
from pola_eqx.core.state_dict import HostArrays
from pola_eqx.errors import import_extra
from pola_eqx.launch.devices import is_main_process
from pola_eqx.launch.failures import report_failures
from pola_eqx.launch.final_scores import write_results
from pola_eqx.launch.loop import RunSlot, TrainingLoop
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.programs import Programs, program_signature
from pola_eqx.launch.recorder import Recorder, require_columns
from pola_eqx.launch.start import Start, accepted_changes, find_start
from pola_eqx.launch.stopping import FROM_A_TERMINAL, Signals, leaving_at_once
from pola_eqx.launch.warm_start import begin_initial_arrays
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import CHECKPOINTS, Checkpoint, save_checkpoint
from pola_eqx.runs.computation import Computations
from pola_eqx.runs.folder import EXPERIMENT, SUMMARY, Run, read_record
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.summary import STOPPED, is_finished, read_summary, with_named_scores
from pola_eqx.runs.trained import fitted_checkpoint

# Each kernel of a program maps memory, and Linux allows a process only so many maps.
_MAX_KEPT_PROGRAMS = 5


def train_runs(
    runs: Sequence[Run],
    signals: Signals = FROM_A_TERMINAL,
    accept_changes: bool = False,
    computations: Computations | None = None,
) -> list[Path]:
    """Train each run from its latest checkpoint. The caller holds the folders' locks.

    Runs that differ only in their arrays train together, in one program. If any computes something
    else than it did, none is touched, unless with `accept_changes`. Calls that share
    `computations` share their programs too.

    Returns:
        The folders of the runs that had finished under code that has changed since.
    """
    computations = computations or Computations()
    with leaving_at_once(signals):
        finished, starts = find_starts(runs, computations, accept_changes)
    for run in runs if is_debugging() else ():
        if saved := latest_checkpoint(run.folder, warn):
            report_failures(run, fitted_checkpoint(run, saved).arrays, [])
    for run, changes in finished:
        _tell_finished(run, changes)
        _report_anew(run)
    for change in dict.fromkeys(change for start in starts for change in start.changes):
        warn(f"Warning: {change}")

    batches: dict[Hashable, list[Start]] = {}
    for start in starts:
        if start.checkpoint and start.checkpoint.stopped:
            _finish_stopped(start.run, start.checkpoint)
        else:
            batches.setdefault(_batch_key(start), []).append(start)
    # Later batches are traced now, so that a faulty one is refused before any has trained.
    for experiment in [batch[0].run.experiment for batch in batches.values()][1:]:
        with leaving_at_once(signals), short_memory_errors(experiment):
            computations.of(experiment).row_shapes()
    for batch in batches.values():
        experiment = batch[0].run.experiment
        with experiment.precision(), short_memory_errors(experiment):
            _train_batch(batch, computations, signals)
        if len(batches) > _MAX_KEPT_PROGRAMS:
            computations.of(experiment).compiled.clear()
    return [run.folder for run, changes in finished if changes]


def find_starts(
    runs: Sequence[Run], computations: Computations, accept_changes: bool
) -> tuple[list[tuple[Run, list[str]]], list[Start]]:
    """The finished runs with their accepted changes, and how each of the others goes on."""
    log("Tracing ...")
    finished, starts = [], []
    for run in runs:
        if run.experiment.output.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        with short_memory_errors(run.experiment):
            if is_finished(run):
                last = read_record(run.folder)["starts"][-1]
                finished.append((run, accepted_changes(run, last, computations, accept_changes)))
            else:
                starts.append(find_start(run, computations, accept_changes))
    return finished, starts


def _tell_finished(run: Run, changes: list[str]) -> None:
    summary = read_summary(run.folder)
    if summary.get(STOPPED):
        log(f"{run.folder} has finished: a hook stopped it at update {summary['updates']}.")
    else:
        log(f"{run.folder} has finished its {summary['updates']} updates.")
    if changes and is_main_process():
        run.record_accepted(changes)
        warn(f"Warning: {changes[0]} The results are those of the earlier code.")


def _report_anew(run: Run) -> None:
    """Store a finished run's `report.scores`, and their values, if it has been given others."""
    experiment, stored = run.experiment, read_settings(run.folder / EXPERIMENT)
    if (scores := list(experiment.report.scores)) == stored.get("report.scores", []):
        return
    require_columns(run, scores)
    if is_main_process():
        write_json(run.folder / SUMMARY, with_named_scores(run))
        # A run that a hook has stopped is finished whatever `updates` it is now given.
        settings = experiment.resolved.settings | {"updates": stored["updates"]}
        resolved = dataclasses.replace(experiment.resolved, settings=settings)
        Run(run.folder, dataclasses.replace(experiment, resolved=resolved)).write_experiment()


def _finish_stopped(run: Run, checkpoint: Checkpoint) -> None:
    """End a run that was interrupted after a hook had stopped it."""
    if is_main_process():
        save_checkpoint(run.folder / CHECKPOINTS, checkpoint)  # which drops the oldest
        with run.experiment.precision():
            write_results(run, checkpoint)


def _batch_key(start: Start) -> Hashable:
    """Equal for runs that share a program, and take and save their updates at the same times."""
    experiment = start.run.experiment
    first_update = start.checkpoint.update if start.checkpoint else None
    updates = first_update, experiment.schedule.updates
    return program_signature(experiment), experiment.evaluation.every, experiment.output, updates


def _train_batch(batch: list[Start], computations: Computations, signals: Signals) -> None:
    experiments = [start.run.experiment for start in batch]
    computation = computations.of(experiments[0])
    seeds = _counted(sum(len(experiment.seeds) for experiment in experiments), "seed")
    log(f"Compiling for {experiments[0].schedule.agents} agents and {seeds} ...")
    began = time.monotonic() - computation.seconds
    with leaving_at_once(signals):
        start_programs = {}
        first_states = [_begin_first_state(start, start_programs) for start in batch]
        programs = Programs(experiments, computation)
        records = [start.record(computations) for start in batch]  # while the update compiles
        programs.wait(["update"] if programs.scorer_can_wait else None)
        arrays = _joined([wait() for wait in first_states])
    compile_seconds, computation.seconds = time.monotonic() - began, 0.0
    mesh = programs.layout.mesh
    devices = _counted(mesh.size, f"{mesh.devices[0].device_kind} device")
    log(f"Compiled in {compile_seconds:.1f} s. Training on {devices}.")

    with contextlib.ExitStack() as stack:
        slots = [RunSlot(replicas) for replicas in _replicas(batch)]
        if is_main_process():
            for start, record, slot in zip(batch, records, slots, strict=True):
                slot.recorder = Recorder(start, record, slot.replicas, programs, stack)
        TrainingLoop(batch[0], programs, arrays, slots, compile_seconds).run(signals)
    for start, slot in zip(batch, slots, strict=True):
        if slot.checkpoint:
            write_results(start.run, slot.checkpoint)


def _begin_first_state(start: Start, programs: dict) -> Callable[[], HostArrays]:
    if checkpoint := start.checkpoint:
        return lambda: checkpoint.arrays
    return begin_initial_arrays(start.run.experiment, programs)


def _joined(states: list[HostArrays]) -> HostArrays:
    """The state of every seed of every run, along one axis."""
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}


def _replicas(batch: list[Start]) -> list[slice]:
    """Where each run's seeds are among all of them."""
    ends = itertools.accumulate((len(start.run.experiment.seeds) for start in batch), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(ends)]


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
