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
from pola_eqx.config.kinds import is_own_kind
from pola_eqx.config.layers import OPTIONAL_TABLES, RECORD, SWEEP, parse_overrides
from pola_eqx.core.console import log, warn
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, StoppedError, TooLargeError
from pola_eqx.evaluation.playing import EPISODES
from pola_eqx.games.check import check_game
from pola_eqx.games.shapes import check_shapes
from pola_eqx.launch import analysing
from pola_eqx.launch.devices import is_main_process, wait_for_all_hosts
from pola_eqx.launch.final_scores import show_results, write_game_figures
from pola_eqx.launch.output import present
from pola_eqx.launch.runner import find_starts, train_runs
from pola_eqx.launch.slurm import Cluster
from pola_eqx.launch.stopping import FROM_A_TERMINAL, Signals
from pola_eqx.runs.checkpoint import CHECKPOINTS, is_fixed
from pola_eqx.runs.computation import Computations
from pola_eqx.runs.earlier_defaults import as_begun
from pola_eqx.runs.folder import (
    LOCK,
    METRICS,
    Run,
    complete_layout,
    discard,
    locked,
    output_folder,
    read_record,
    require_unused,
)
from pola_eqx.runs.metrics import rows_by_update
from pola_eqx.runs.same_run import require_same
from pola_eqx.runs.summary import is_finished, read_summary
from pola_eqx.runs.sweep import Sweep, complete_points, labelled_folders, run_folders
from pola_eqx.runs.trained import TrainedRun, as_trained, in_current_precision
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


def start_cases(
    cases: dict[str, Experiment], folder: Path, caller: Caller, may_continue: bool = False
) -> dict[str, Run]:
    """Train an experiment, or its cases as a sweep, and return the runs by label.

    With `may_continue`, the folder may hold the same run, which then goes on.
    """
    if any(each.space for each in cases.values()):
        log("Training with the settings as they stand. `pola-eqx tune` would search for others.")
    if len(cases) > 1:
        return start_sweep(Sweep(cases), folder, caller, may_continue)
    (experiment,) = cases.values()
    is_begun = may_continue and (folder / RECORD).exists()
    wait_for_all_hosts()  # or a late one could find what the main one has just laid out
    if is_begun:
        run = Run(folder, as_begun(experiment, read_record(folder)))
        with _opened(folder, (), [run]):
            require_same(run)
            _train(folder, [run], (), caller)
    else:
        run = Run(folder, experiment)
        _start_run(run, caller)
    return {"": run}


def _start_run(run: Run, caller: Caller) -> None:
    folder = run.folder
    check_ahead({"": run.experiment})
    if is_main_process() and not (folder / LOCK).exists():
        require_unused(folder)  # before a lock file is left among a stranger's files
    with claimed([folder]):
        if is_main_process():
            require_unused(folder)
            run.create()
        with _discarded_if_refused(folder):
            _train(folder, [run], (), caller)


def start_sweep(
    sweep: Sweep, folder: Path, caller: Caller, as_planned: bool = False
) -> dict[str, Run]:
    """Train every point of `sweep` in `folder`, or continue the same sweep there.

    A point trains as its folder describes it. With `as_planned` it trains as `sweep` has it, which
    may differ as a resumed run may.
    """
    is_new = not (folder / SWEEP).exists()
    _lay_out(sweep, folder, as_planned)
    on_refusal = _discarded_if_refused(folder) if is_new else contextlib.nullcontext()
    with _opened(folder, (), sweep.runs(folder) if as_planned else None) as runs, on_refusal:
        _train(folder, runs, (), caller)
    return dict(zip(sweep.points, runs, strict=True))


def resume(folder: Path, overrides: Sequence[str], caller: Caller) -> None:
    """Continue a run or a sweep. The `key=value` overrides may extend it to more updates."""
    points = run_folders(folder) if (folder / SWEEP).exists() else {}
    for key in parse_overrides(overrides).settings:
        if is_fixed(key):
            raise RunError(
                f"{key}: cannot change on resuming; "
                "updates, output.*, devices.*, report.* and tracker.* can"
            )
        if any(word.startswith(f"{key}=") for label in points for word in label.split()):
            raise RunError(f"{key}: the points of {folder} are named after it, so it cannot change")
    with _opened(folder, overrides) as runs:
        _train(folder, runs, overrides, caller)


def submit_sweep(sweep: Sweep, folder: Path, cluster: Cluster, accept_changes: bool) -> None:
    """Send each unfinished point to `cluster` as a job."""
    cluster.check(folder)
    _lay_out(sweep, folder)
    with _opened(folder, ()) as runs:
        begun = [run for run in runs if read_record(run.folder)["starts"]]
        find_starts(begun, Computations(), accept_changes)  # to refuse here, and not in a job's log
        unfinished = [run for run in runs if not is_finished(run)]
    _warn_of_idle_updates(unfinished)
    logs = folder / "jobs"
    jobs = cluster.submit(unfinished, logs, accept_changes)
    log(f"Submitted {len(jobs)} jobs, which log in {logs}.")
    log(f"Compare them at any time with: pola-eqx report {shlex.quote(str(folder))}")


def _lay_out(sweep: Sweep, folder: Path, may_differ: bool = False) -> None:
    check_ahead(sweep.points)
    with claimed([folder]):
        if is_main_process():
            sweep.create(folder, may_differ)
    wait_for_all_hosts()


def check_ahead(experiments: dict[str, Experiment]) -> None:
    """Refuse what would otherwise show only after training, or only as wrong results."""
    for experiment in experiments.values():
        if len(experiment.seeds) > MAX_SEEDS:
            raise RunError(f"seeds: a run may have at most {MAX_SEEDS:,}")
        if _samples_an_own_game(experiment):
            with experiment.precision():
                check_game(experiment.setup.game)
    games = {label: in_current_precision(each.setup.game) for label, each in experiments.items()}
    if labels := [label for label, each in experiments.items() if each.report.league]:
        check_shapes(analysing.common_game({x: games[x] for x in labels}))
    if labels := [label for label, each in experiments.items() if each.report.rules]:
        sampled = [label for label in labels if not experiments[label].setup.is_exact]
        analysing.common_game({x: games[x] for x in labels}, sampled)


def _samples_an_own_game(experiment: Experiment) -> bool:
    setup = experiment.setup
    kinds = [experiment.settings.get(f"{table}.kind", "") for table in ("game", *OPTIONAL_TABLES)]
    is_own = any(map(is_own_kind, kinds)) or not is_of_library(type(setup.game).__module__)
    return is_own and not setup.is_exact


@contextlib.contextmanager
def _opened(
    folder: Path, overrides: Sequence[str], planned: list[Run] | None = None
) -> Iterator[list[Run]]:
    """The runs in `folder`, or else `planned`, claimed and with their layout complete."""
    is_sweep = (folder / SWEEP).exists()
    if not is_sweep:
        read_record(folder)  # before a lock file is left among a stranger's files
    with claimed([folder]):
        if is_main_process() and is_sweep:
            complete_points(folder)
        elif is_main_process():
            complete_layout(folder)
        wait_for_all_hosts()
        folders = list(labelled_folders([folder]).values())
        with claimed(folders if is_sweep else []):
            yield planned or [Run.open(each, overrides) for each in folders]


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
    for experiment in (run.experiment for run in runs):  # while their numbers are not yet traced
        setup = experiment.setup
        setup.learner._check_groups(setup.game, tuple(setup.groups), experiment.schedule.agents)
    # The points of a sweep that have not started again do not know the overrides yet.
    with telling_how_to_resume(folder, overrides if len(runs) > 1 else ()):
        outdated = train_runs(runs, caller.signals, caller.accept_changes, caller.computations)
    if is_main_process():
        _present(folder, runs, outdated)


def _warn_of_idle_updates(runs: list[Run]) -> None:
    """Not refused, as other agents may still learn, and a stored run must be able to go on."""
    warnings = [
        warning
        for run in runs
        for warning in annealing_warnings(
            run.experiment.setup.learner, run.experiment.schedule.updates
        )
    ]
    for warning in dict.fromkeys(warnings):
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
    if (folder / SWEEP).exists():
        analysing.write_report([folder], folder)
    else:
        show_results(runs[0])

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
