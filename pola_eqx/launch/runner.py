"""Training runs to their end: where each starts, and which of them share a program."""

import contextlib
import time
from collections.abc import Hashable, Sequence

import numpy as np

from pola_eqx.analysis.results import write_results
from pola_eqx.config.errors import import_extra
from pola_eqx.console import say
from pola_eqx.launch.devices import is_main_process
from pola_eqx.launch.loop import TrainingLoop
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.programs import Programs, program_signature
from pola_eqx.launch.recorder import Recorder
from pola_eqx.launch.start import Start, find_start
from pola_eqx.launch.stopping import FROM_A_TERMINAL, Signals, leaving_at_once
from pola_eqx.launch.transplant import initial_arrays
from pola_eqx.named import HostArrays
from pola_eqx.runs.folder import Run
from pola_eqx.runs.summary import is_finished


def train_runs(runs: Sequence[Run], signals: Signals = FROM_A_TERMINAL) -> None:
    """Train each run from its latest checkpoint. The caller holds the folders' locks.

    Runs that differ only in their arrays train together, in one program.
    """
    starts = []
    for run in runs:
        if run.experiment.output.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if is_finished(run):
            say(f"{run.folder} has finished its {run.experiment.schedule.updates} updates.")
        else:
            starts.append(find_start(run))
    for change in dict.fromkeys(change for start in starts for change in start.changes):
        say(f"Warning: {change}")

    batches: dict[Hashable, list[Start]] = {}
    for start in starts:
        batches.setdefault(_batch_key(start), []).append(start)
    for batch in batches.values():
        experiment = batch[0].run.experiment
        with experiment.precision(), short_memory_errors(experiment):
            _train_batch(batch, signals)


def _batch_key(start: Start) -> Hashable:
    """Equal for runs that share a program, and take and save their updates at the same times."""
    experiment = start.run.experiment
    first_update = start.checkpoint.update if start.checkpoint else None
    updates = first_update, experiment.schedule.updates
    return program_signature(experiment), experiment.output, updates


def _train_batch(batch: list[Start], signals: Signals) -> None:
    experiments = [start.run.experiment for start in batch]
    seeds = _counted(sum(len(experiment.seeds) for experiment in experiments), "seed")
    say(f"Compiling for {experiments[0].schedule.agents} agents and {seeds} ...")
    began = time.monotonic()
    with leaving_at_once(signals):
        arrays = _first_arrays(batch)
        programs = Programs(experiments)
    compile_seconds = time.monotonic() - began
    mesh = programs.layout.mesh
    devices = _counted(mesh.size, f"{mesh.devices[0].device_kind} device")
    say(f"Compiled in {compile_seconds:.1f} s. Training on {devices}.")

    with contextlib.ExitStack() as stack:
        recorders = _recorders(batch, programs.columns, stack) if is_main_process() else []
        loop = TrainingLoop(batch[0], programs, arrays, recorders, compile_seconds)
        checkpoints = loop.run(signals)
    for recorder, checkpoint in zip(recorders, checkpoints, strict=True):
        write_results(recorder.run, checkpoint)


def _first_arrays(batch: list[Start]) -> HostArrays:
    """The state of every seed of every run, along one axis."""
    states = [
        start.checkpoint.arrays if start.checkpoint else initial_arrays(start.run.experiment)
        for start in batch
    ]
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}


def _recorders(
    batch: list[Start], columns: list[str], stack: contextlib.ExitStack
) -> list[Recorder]:
    recorders, first_member = [], 0
    for start in batch:
        members = slice(first_member, first_member + len(start.run.experiment.seeds))
        recorders.append(Recorder(start, members, columns))
        stack.callback(recorders[-1].close)
        first_member = members.stop
    return recorders


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
