"""Starting and resuming runs and sweeps: which folders are claimed, and what is trained in them.

Nothing here changes a setting of JAX. `process.configure_jax` does, for a caller that wants it.
"""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax

from pola_eqx.analysis.findings import Findings
from pola_eqx.analysis.league import play_league
from pola_eqx.analysis.probing import probe_agents
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.layers import SWEEP, TUNING, parse_overrides
from pola_eqx.core.console import log, warn
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, StoppedError, TooLargeError
from pola_eqx.evaluation.playing import EPISODES
from pola_eqx.games.base import Game
from pola_eqx.games.check import check_game
from pola_eqx.games.shapes import can_be_played, check_shapes
from pola_eqx.launch import analysing
from pola_eqx.launch.devices import is_main_process, wait_for_all_hosts
from pola_eqx.launch.final_scores import show_results, write_game_figures
from pola_eqx.launch.output import present
from pola_eqx.launch.runner import find_starts, train_runs
from pola_eqx.launch.slurm import Cluster
from pola_eqx.launch.stopping import FROM_A_TERMINAL, Signals
from pola_eqx.runs.checkpoint import CHECKPOINTS, is_fixed
from pola_eqx.runs.computation import Computations
from pola_eqx.runs.folder import (
    LOCK,
    METRICS,
    Run,
    discard,
    locked,
    output_folder,
    read_record,
    require_unused,
)
from pola_eqx.runs.metrics import rows_by_update
from pola_eqx.runs.serialization import names_in, serialize
from pola_eqx.runs.summary import read_summary
from pola_eqx.runs.sweep import Sweep, complete, labelled_folders, points_in, run_folders
from pola_eqx.runs.trained import TrainedRun, as_trained, in_current_precision
from pola_eqx.strategies.classics import lost_strategies
from pola_eqx.trials.trial import annealing_warnings

MAX_SEEDS = 10_000


@dataclasses.dataclass(frozen=True)
class Caller:
    """Which `signals` stop the training, and whether a run may go on under changed code.

    All that one caller trains shares its `computations`.
    """

    signals: Signals = FROM_A_TERMINAL
    accept_changes: bool = False
    computations: Computations = dataclasses.field(default_factory=Computations)


def folder_for(out: str | os.PathLike | None, name: str) -> Path:
    """`out`, or else a new folder named after the experiment."""
    if out is None and jax.process_count() > 1:
        raise RunError("a run on several hosts needs --out, or `out` from Python")
    return output_folder(out, name)


def start(sweep: Sweep, folder: Path, caller: Caller, may_continue: bool = True) -> dict[str, Run]:
    """Train a run or a sweep in `folder`, or go on with it there, and return the runs by label."""
    if any(each.space for each in sweep.points.values()):
        log("Training with the settings as they stand. `pola-eqx tune` would search for others.")
    is_new = _lay_out(sweep, folder, may_continue)
    on_refusal = _discarded_if_refused(folder) if is_new else contextlib.nullcontext()
    runs = sweep.runs(folder)
    with claimed({folder, *(run.folder for run in runs)}), on_refusal:
        _train(folder, runs, (), caller)
    return dict(zip(sweep.points, runs, strict=True))


def resume(folder: Path, overrides: Sequence[str], caller: Caller) -> None:
    """Continue a run or a sweep. The `key=value` overrides may extend it to more updates."""
    varied = {key for point in points_in(folder).values() for key, _ in point.axes}
    for key in parse_overrides(overrides).settings:
        if is_fixed(key):
            raise RunError(
                f"{key}: cannot change on resuming; "
                "updates, output.*, devices.*, report.* and tracker.* can"
            )
        if key in varied:
            raise RunError(f"{key}: the points of {folder} are named after it, so it cannot change")
    if not (folder / SWEEP).exists():
        read_record(folder)  # before a lock file is left among a stranger's files
    with claimed([folder]):
        if is_main_process():
            complete(folder)
        wait_for_all_hosts()
        folders = list(labelled_folders([folder]).values())
        with claimed(set(folders) - {folder}):
            _train(folder, [Run.open(each, overrides) for each in folders], overrides, caller)


def submit_sweep(sweep: Sweep, folder: Path, cluster: Cluster, caller: Caller) -> None:
    """Send each unfinished point to `cluster` as a job."""
    cluster.check(folder)
    _lay_out(sweep, folder)
    logs = folder / "jobs"
    jobs = cluster.submit(ready_for_jobs(sweep.runs(folder), caller), logs, caller.accept_changes)
    log(f"Submitted {len(jobs)} jobs, which log in {logs}.")
    log(f"Compare them at any time with: pola-eqx report {shlex.quote(str(folder))}")


def ready_for_jobs(runs: list[Run], caller: Caller) -> list[Run]:
    """Return the unfinished runs, each with its settings in its folder, where a job reads them."""
    with claimed(run.folder for run in runs):
        # To refuse here, and not in a job's log.
        _, starts = find_starts(runs, caller.computations, caller.accept_changes)
        unfinished = [each.run for each in starts]
        for run in unfinished:
            run.write_experiment()
    _warn_of_idle_updates(unfinished)
    return unfinished


def _lay_out(sweep: Sweep, folder: Path, may_continue: bool = True) -> bool:
    """Make the folders that `sweep` lacks, and return True if it is new there."""
    is_new = not (may_continue and sweep.is_begun_in(folder))
    wait_for_all_hosts()  # or a late one could find what the main one has just laid out
    if is_new:
        check_ahead(sweep.points)
    if is_main_process():
        if is_new and not (folder / LOCK).exists():
            require_unused(folder)  # before a lock file is left among a stranger's files
        with locked(folder):
            if is_new:
                require_unused(folder)
            sweep.create(folder)
    wait_for_all_hosts()
    return is_new


def check_ahead(experiments: dict[str, Experiment]) -> None:
    """Refuse what would otherwise show only after training, or only as wrong results."""
    for experiment in experiments.values():
        if len(experiment.seeds) > MAX_SEEDS:
            raise RunError(f"seeds: a run may have at most {MAX_SEEDS:,}")
        if _has_own_game(experiment):
            with experiment.precision():
                if not experiment.setup.is_exact or can_be_played(experiment.setup.game):
                    check_game(experiment.setup.game)
    if in_league := {label: each for label, each in experiments.items() if each.report.league}:
        check_shapes(analysing.common_game(_games_of(in_league)))
    if in_league := {label: each for label, each in experiments.items() if each.report.rules}:
        sampled = [label for label, each in in_league.items() if not each.setup.is_exact]
        analysing.common_game(_games_of(in_league), sampled)


def _games_of(experiments: dict[str, Experiment]) -> dict[str, Game]:
    return {label: in_current_precision(each.setup.game) for label, each in experiments.items()}


def _has_own_game(experiment: Experiment) -> bool:
    """Return True if the game holds any code of the user's, also inside the library's classes."""
    names = names_in(serialize(experiment.setup.game))
    return not all(is_of_library(name.partition(":")[0]) for name in names)


@contextlib.contextmanager
def claimed(folders: Iterable[Path]) -> Iterator[None]:
    """Hold the locks of `folders`, on the main host."""
    with contextlib.ExitStack() as stack:
        if is_main_process():
            for folder in folders:
                stack.enter_context(locked(folder))
        yield


@contextlib.contextmanager
def _discarded_if_refused(folder: Path) -> Iterator[None]:
    """What was refused before it had any results should not block its corrected command."""
    try:
        yield
    except Exception as error:
        folders = list(run_folders(folder).values()) if is_main_process() else []
        if folders and all(_has_nothing_to_lose(each, error) for each in folders):
            for each in folders:
                discard(each)
            if (folder / SWEEP).exists():
                for each in folders:
                    (each / LOCK).unlink(missing_ok=True)
                    with contextlib.suppress(OSError):  # something else has been put there
                        each.rmdir()
                (folder / SWEEP).unlink()
        raise


def _has_nothing_to_lose(folder: Path, error: Exception) -> bool:
    if not isinstance(error, TooLargeError):
        return not read_record(folder)["starts"]
    return not (folder / CHECKPOINTS).exists() and rows_by_update(folder / METRICS).keys() <= {0}


@contextlib.contextmanager
def telling_how_to_resume(folder: Path, overrides: Sequence[str] = ()) -> Iterator[None]:
    """Print the command that continues `folder`, if a signal stops its training."""
    try:
        yield
    except StoppedError as stop:
        command = shlex.join(["pola-eqx", "resume", str(folder), *overrides])
        log(f"Saved at update {stop.update}. Continue with: {command}")
        raise


def _train(folder: Path, runs: list[Run], overrides: Sequence[str], caller: Caller) -> None:
    log(f"Writing to {folder}")
    _warn_of_idle_updates(runs)
    notes = [lost_strategies(run.experiment.setup.game) for run in runs]
    notes += [run.experiment.resolved.describe_dropped() for run in runs]
    for note in filter(None, dict.fromkeys(notes)):
        log(f"{note}.")
    for run in runs:
        check_groups(run.experiment)
    # The points of a sweep that have not started again do not know the overrides yet.
    with telling_how_to_resume(folder, overrides if len(runs) > 1 else ()):
        outdated = train_runs(runs, caller.signals, caller.accept_changes, caller.computations)
    if is_main_process():
        _present(folder, runs, outdated)


def check_groups(experiment: Experiment) -> None:
    """Refuse groups that the rule cannot train, while its numbers are not yet traced."""
    setup = experiment.setup
    setup.learner._check_groups(setup.game, tuple(setup.groups), experiment.schedule.agents)


def _warn_of_idle_updates(runs: list[Run]) -> None:
    """Not refused, as other agents may still learn, and a stored run must be able to go on."""
    schedules = ((run.experiment.setup.learner, run.experiment.schedule.updates) for run in runs)
    for warning in dict.fromkeys(x for each in schedules for x in annealing_warnings(*each)):
        warn(warning)


def _present(folder: Path, runs: list[Run], outdated: list[Path]) -> None:
    """The tables and figures that a finished run or sweep ends in.

    Whatever would play an `outdated` run stays as the code that trained it left it.
    """
    if all(len(read_summary(run.folder)["failures"]) == len(run.experiment.seeds) for run in runs):
        raise RunError("every seed went non-finite: try lower rates")
    for run in runs:
        if run.folder not in outdated:
            write_game_figures(run)
    if not (folder / SWEEP).exists():
        show_results(runs[0])
    if (folder / SWEEP).exists() or (folder / TUNING).exists():
        analysing.write_report([folder], folder)

    labels = {path: label for label, path in run_folders(folder).items()}
    for name in ("probes", "league", "rules"):
        asking = [run for run in runs if vars(run.experiment.report)[name]]
        if any(run.folder in outdated for run in asking):
            log(f"report.{name} is not played again, as the code has changed.")
        elif trained := {labels[run.folder]: as_trained(run) for run in asking}:
            with analysing.widest_precision(trained):
                present(_findings(name, trained), folder)


def _findings(name: str, runs: dict[str, TrainedRun]) -> Findings:
    """Play the tool that the key `report.<name>` of these runs asks for."""
    if name == "probes":
        asked = {label: tuple(run.experiment.report.probes) for label, run in runs.items()}
        return probe_agents(analysing.snapshots_of(runs), asked)
    if name == "league":
        return play_league(analysing.league_entrants(runs), EPISODES)
    return analysing.rules_league(runs, analysing.league_entrants(runs, are_rules=True))
