"""Starting, resuming and sweeping: which folders are claimed, and what is trained in them."""

import contextlib
import datetime
import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from pola_eqx.analysis.game_figures import draw_game_figures
from pola_eqx.analysis.league import league, league_game
from pola_eqx.analysis.probing import write_probes
from pola_eqx.analysis.report import report
from pola_eqx.config.experiment import Experiment, load_cases
from pola_eqx.config.layers import EXPERIMENT, parse_overrides
from pola_eqx.console import say
from pola_eqx.games.check import check_game
from pola_eqx.launch.devices import highest_on_any_host, is_main_process
from pola_eqx.launch.runner import train_runs
from pola_eqx.launch.slurm import check_cluster, submit
from pola_eqx.launch.stopping import StoppedError
from pola_eqx.runs.checkpoint import FREE_KEYS
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import (
    LOCK,
    RECORD,
    Run,
    locked,
    read_record,
    require_unused,
)
from pola_eqx.runs.summary import is_finished, read_summary, show_results
from pola_eqx.runs.sweep import SWEEP, Sweep, labelled_folders, run_folders

RUNS = Path("runs")


def start(name: str, overrides: Sequence[str], out: Path | None) -> None:
    """Train an experiment in a new folder. Several cases make that the folder of a sweep."""
    cases = load_cases(name, overrides)
    if out is None and jax.process_count() > 1:
        raise RunError("a run on several hosts needs --out")
    folder = out or fresh_folder(Path(name).stem)
    if len(cases) > 1:
        _lay_out(Sweep(cases), folder)
        return resume(folder, ())
    (experiment,) = cases.values()
    _check_ahead(cases)
    run = Run(folder, experiment)
    with contextlib.ExitStack() as stack:
        if is_main_process():
            if not (run.folder / LOCK).exists():  # leave no lock file among a stranger's files
                require_unused(run.folder)
            stack.enter_context(locked(run.folder))
            require_unused(run.folder)
            run.create()
        try:
            _train(run.folder, [run])
        except Exception:
            # A run that was refused before it began should not block its corrected command.
            if is_main_process() and not read_record(run.folder)["starts"]:
                (run.folder / RECORD).unlink()
                (run.folder / EXPERIMENT).unlink()
            raise


def resume(folder: Path, overrides: Sequence[str]) -> None:
    """Continue a run or a sweep, or extend it to more updates."""
    for key in parse_overrides(overrides).settings:
        if not key.startswith(FREE_KEYS) or key.startswith("success."):
            raise RunError(
                f"{key}: cannot change on resuming; updates, output.*, devices.* and report.* can"
            )
    folders = list(labelled_folders([folder]).values())
    for each in folders:
        read_record(each)
    with _claimed({folder, *folders}):
        _train(folder, [Run.open(each, overrides) for each in folders])


def sweep(
    name: str,
    arguments: Sequence[str],
    out: Path | None,
    cluster: str | None,
    options: Sequence[str],
) -> None:
    """Train a grid here, or submit it to `cluster`. The same command again continues it."""
    grid = Sweep.plan(name, arguments)
    folder = out or RUNS / f"{Path(name).stem}-sweep-{grid.identity}"
    if cluster:
        check_cluster(folder, cluster, options)
    _lay_out(grid, folder)
    if not cluster:
        return resume(folder, ())
    with _claimed(set(run_folders(folder).values())):
        runs = [run for run in map(Run.open, run_folders(folder).values()) if not is_finished(run)]
    jobs = submit(runs, folder / "jobs", cluster, options) if runs else []
    say(f"Submitted {len(jobs)} jobs, which log in {folder / 'jobs'}.")
    return say(f"Compare them at any time with: pola-eqx report {shlex.quote(str(folder))}")


def fresh_folder(name: str) -> Path:
    """A new folder under `runs/`, named for now."""
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(RUNS / name for name in names if not (RUNS / name).exists())


def _lay_out(grid: Sweep, folder: Path) -> None:
    _check_ahead(grid.points)
    with _claimed({folder}):
        if is_main_process():
            grid.create(folder)
    highest_on_any_host(0)  # the other hosts wait here for the folders


def _check_ahead(experiments: dict[str, Experiment]) -> None:
    """Refuse what would otherwise show only after training, or only as wrong results."""
    for experiment in experiments.values():
        if ":" in experiment.settings["game.kind"] and "game.rounds" in experiment.settings:
            with experiment.precision():
                check_game(experiment.setup.game)
    if next(iter(experiments.values())).report.league:
        league_game(experiments)


@contextlib.contextmanager
def _claimed(folders: set[Path]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for folder in sorted(folders) if is_main_process() else ():
            stack.enter_context(locked(folder))
        yield


def _train(folder: Path, runs: list[Run]) -> None:
    say(f"Writing to {folder}")
    try:
        train_runs(runs)
    except StoppedError as stop:
        command = shlex.join(["pola-eqx", "resume", str(folder)])
        say(f"Saved at update {stop.update}. Continue with: {command}")
        raise
    if not is_main_process():
        return
    if all(len(read_summary(r.folder)["failures"]) == len(r.experiment.seeds) for r in runs):
        raise RunError("every seed went non-finite: try lower rates")
    for run in runs:
        draw_game_figures(run)
    if (folder / SWEEP).exists():
        report([folder], folder)
    else:
        show_results(runs[0])
    wanted = runs[0].experiment.report
    if wanted.probes:
        write_probes(folder, wanted.probes, folder)
    if wanted.league:
        league([folder], folder)
