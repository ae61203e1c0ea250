"""Training runs to their end: the host's loop around the compiled programs."""

import contextlib
import itertools
import time
from collections.abc import Hashable, Sequence

import numpy as np

from pola_eqx.console import progress, say
from pola_eqx.launch.devices import highest_on_any_host, is_main_process
from pola_eqx.launch.programs import Programs, program_signature
from pola_eqx.launch.recorder import Recorder
from pola_eqx.launch.stopping import STOP_SIGNALS, StoppedError, catching, leaving_at_once
from pola_eqx.launch.transplant import initial_arrays
from pola_eqx.named import HostArrays
from pola_eqx.runs.checkpoint import Checkpoint, latest_checkpoint
from pola_eqx.runs.errors import RunError, import_extra
from pola_eqx.runs.folder import CHECKPOINTS, METRICS, Run
from pola_eqx.runs.metrics import scored_updates
from pola_eqx.runs.summary import is_finished, write_results

Batch = list[tuple[Run, Checkpoint | None]]


def train_runs(runs: Sequence[Run], stop_signals: Sequence[int] = STOP_SIGNALS) -> None:
    """Train each run from its latest checkpoint. The caller holds the folders' locks.

    Runs that differ only in their arrays train together, in one program.
    """
    batches: dict[Hashable, Batch] = {}
    for run in runs:
        experiment, updates = run.experiment, run.experiment.schedule.updates
        if experiment.output.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if is_finished(run):
            say(f"{run.folder} has finished its {updates} updates.")
            continue
        checkpoint = _resume_point(run)
        done = checkpoint.update if checkpoint else 0
        key = program_signature(experiment), experiment.output, done, updates
        batches.setdefault(key, []).append((run, checkpoint))
    for batch in batches.values():
        with batch[0][0].experiment.precision():
            _train_batch(batch, stop_signals)


def _resume_point(run: Run) -> Checkpoint | None:
    """The checkpoint to go on from, refusing if going on would lose results."""
    experiment, metrics = run.experiment, run.folder / METRICS
    checkpoint = latest_checkpoint(run.folder / CHECKPOINTS, experiment, say)
    done, scored = checkpoint.update if checkpoint else 0, scored_updates(metrics)
    if (had := max([done, *scored])) > experiment.schedule.updates:
        raise RunError(f"updates: {run.folder} has already had {had}")
    if checkpoint is None:
        if had:
            say(f"{run.folder} has no usable checkpoint, so it trains again from update 0.")
        return None
    # Seeds get no rows from their failure on.
    last_good = int(checkpoint.arrays["update"].max())
    if missing := set(range(0, last_good + 1, experiment.evaluation.every)) - scored:
        raise RunError(
            f"{metrics} lacks the rows of update {min(missing)}: restore it, or delete "
            f"{CHECKPOINTS}/ to train again from update 0"
        )
    return checkpoint


def _train_batch(batch: Batch, stop_signals: Sequence[int]) -> None:
    experiments = [run.experiment for run, _ in batch]
    edges = list(itertools.accumulate((len(e.seeds) for e in experiments), initial=0))
    say(
        f"Compiling for {experiments[0].schedule.agents} agents and {_count(edges[-1], 'seed')} ..."
    )
    began = time.monotonic()
    with leaving_at_once(stop_signals):
        starts = [saved.arrays if saved else initial_arrays(r.experiment) for r, saved in batch]
        programs = Programs(experiments)
    compile_seconds = time.monotonic() - began
    devices = _count(
        programs.layout.mesh.size, f"{programs.layout.mesh.devices[0].device_kind} device"
    )
    say(f"Compiled in {compile_seconds:.1f} s. Training on {devices}.")

    with contextlib.ExitStack() as stack:
        recorders = [
            stack.enter_context(
                contextlib.closing(Recorder(run, slice(*members), programs.columns, saved))
            )
            for (run, saved), members in zip(batch, itertools.pairwise(edges), strict=True)
            if is_main_process()
        ]
        arrays = {name: np.concatenate([start[name] for start in starts]) for name in starts[0]}
        finals = _loop(batch[0], programs, arrays, recorders, compile_seconds, stop_signals)
    for (run, _), checkpoint in zip(batch, finals, strict=False):  # no finals unless it leads
        write_results(run, checkpoint)


def _loop(
    first: tuple[Run, Checkpoint | None],
    programs: Programs,
    arrays: HostArrays,
    recorders: list[Recorder],
    compile_seconds: float,
    stop_signals: Sequence[int],
) -> list[Checkpoint]:
    """Update, score and save until the end, and return each run's last checkpoint."""
    (run, resumed), layout = first, programs.layout
    experiment, total = run.experiment, run.experiment.schedule.updates
    update, state, health = resumed.update if resumed else 0, layout.put(arrays), arrays
    began = saved_at = time.monotonic()
    updating, note = 0.0, "not scored yet"

    def log(learned: HostArrays) -> str:
        scores = layout.get(programs.score(state))
        for recorder in recorders:
            recorder.log(update, scores | learned, health)
        shown = [name for name in ("self_play", "vs_always_defect") if name in scores]
        return ", ".join(f"{name} {scores[name].mean():.3f}" for name in shown)

    def save() -> list[Checkpoint]:
        seconds = {
            "compile": compile_seconds,
            "train": time.monotonic() - began,
            "update": updating,
        }
        arrays = layout.get(state)
        return [recorder.save(update, arrays, seconds) for recorder in recorders]

    if resumed:
        say(f"Resuming from update {update}.")
    with catching(stop_signals) as signals, progress(update, total) as report:
        # A run that is told to end where it stopped may not have been scored there.
        if not resumed or (update == total and total not in scored_updates(run.folder / METRICS)):
            note = log({})
        while update < total and not health["failed"].any(axis=1).all():
            update_began = time.monotonic()
            state, learned = programs.update(state)
            health = layout.get({name: state[name] for name in ("failed", "update")})
            updating += time.monotonic() - update_began
            update += 1

            for recorder in recorders:
                recorder.report_failures(health)
            if experiment.is_scored(update):
                note = log(layout.get(learned))
            report(update, note)

            save_due = time.monotonic() - saved_at >= experiment.output.checkpoint_seconds
            stop, save_due = highest_on_any_host(max(signals, default=0), int(save_due))
            if update < total and (stop or save_due):
                save()
                saved_at = time.monotonic()
            if stop and update < total:
                raise StoppedError(stop, update)
        finals = save()
    if stop := highest_on_any_host(max(signals, default=0))[0]:
        raise StoppedError(stop, update)
    return finals


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
