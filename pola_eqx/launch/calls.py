"""Runs, sweeps and leagues as calls from Python. The command line calls the same `studies`."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import jax

from pola_eqx.analysis import league as leagues
from pola_eqx.analysis import rule_league as rule_leagues
from pola_eqx.config.experiment import Experiment, load_cases
from pola_eqx.config.importing import imported_afresh
from pola_eqx.config.layers import Layer, layer_of, plain_value
from pola_eqx.config.modules import Modules, experiment_from
from pola_eqx.core.checking import describe
from pola_eqx.core.console import silenced
from pola_eqx.errors import SettingError
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Columns, Tracker
from pola_eqx.launch import studies
from pola_eqx.launch.devices import is_main_process, wait_for_all_hosts
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.results import Results
from pola_eqx.launch.start import require_same_rules
from pola_eqx.launch.stopping import NO_SIGNALS
from pola_eqx.runs.folder import fresh_folder
from pola_eqx.runs.loading import TrainedRun, trained_runs
from pola_eqx.runs.sweep import Sweep

Folder = str | os.PathLike


def run(
    experiment: str | os.PathLike | Modules,
    settings: Mapping[str, Any] | None = None,
    *,
    hooks: Sequence[Hook] = (),
    trackers: Sequence[Tracker] = (),
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Results:
    """Train an experiment as `pola-eqx run` does: with its seeds, checkpoints and figures.

    If `out` holds the same run already, it continues, or is extended to more `updates`. An
    interrupt saves the run before it is raised. The seeds spread over the devices that JAX has,
    and no global setting is changed: see `configure_jax`. JAX's in-memory caches are cleared
    first, so that the run is of the code as it now is.

    Args:
        experiment: The name of a shipped experiment, a file, or `Modules`.
        settings: Overrides, such as `{"seeds": 4, "learner.inner_rate": 0.2}`. `Modules` take
            those that describe no module: `seed`, `seeds`, `updates`, `description` and the tables
            `evaluation`, `success`, `report`, `output` and `devices`.
        hooks: Hooks to apply, in order, after any of the experiment's own.
        trackers: Trackers to receive the rows of metrics.
        out: The run's folder. By default, a new one under `runs/`.
        quiet: Print no progress and no tables. Warnings are still printed.
        accept_changes: Go on with the run in `out`, even if code or data has changed what it
            computes. That is recorded in `run.json`.

    Returns:
        The results. Those of an experiment with several cases are a sweep's.

    Raises:
        SettingError: A setting or a hook cannot work.
        RunError: `out` holds another run or one of other code, memory is short, or every seed
            went non-finite.
    """
    with _called(quiet):
        caller = studies.Caller(NO_SIGNALS, accept_changes)
        cases = _cases(experiment, layer_of(settings or {}).settings, hooks, trackers)
        folder = studies.folder_for(_path(out), _name(experiment))
        return Results(folder, studies.start_cases(cases, folder, caller, may_continue=True))


def sweep(
    experiment: str | os.PathLike | Modules | Callable[..., Modules],
    vary: Mapping[str, Iterable[Any]],
    settings: Mapping[str, Any] | None = None,
    *,
    hooks: Sequence[Hook] = (),
    trackers: Sequence[Tracker] = (),
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Results:
    """Train every combination of some values, as `pola-eqx sweep` does, and compare them.

    Points that differ only in their numbers train together, in one compiled program. If `out`
    holds the same sweep already, it continues.

    Args:
        experiment: As for `run`, or a function that makes `Modules` from keyword arguments.
        vary: The values of each setting, such as `{"game.factor": [1.2, 1.6]}`. For a function,
            the values of its arguments.
        settings: Overrides for all points, as for `run`.
        hooks: As for `run`.
        trackers: As for `run`. Each follows every point.
        out: The sweep's folder. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: As for `run`.

    Returns:
        The results, whose `metrics` have a column for each thing that was varied.

    Raises:
        SettingError: A setting or a hook cannot work at some point. Nothing is trained then.
        RunError: As for `run`.
    """
    shared, axes = layer_of(settings or {}).settings, _axes(vary)
    if not callable(experiment) and (twice := shared.keys() & axes.keys()):
        raise SettingError(min(twice), "is both set and varied")

    def load(point: dict[str, Any]) -> dict[str, Experiment]:
        if callable(experiment):
            return _cases(_made(experiment, point), shared, hooks, trackers, point)
        return _cases(experiment, shared | layer_of(point).settings, hooks, trackers)

    with _called(quiet):
        caller = studies.Caller(NO_SIGNALS, accept_changes)
        plan = Sweep.over(axes, [key for key in axes if key != "case"], load)
        folder = studies.folder_for(_path(out), f"{_name(experiment)}-sweep")
        return Results(folder, studies.start_sweep(plan, folder, caller, as_planned=True))


def league(
    folder: Folder,
    *more: Folder,
    update: SupportsIndex | Iterable[SupportsIndex] | None = None,
    episodes: SupportsIndex = leagues.EPISODES,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Play the agents of runs and the scripted ones against each other, as `pola-eqx league` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`.
        *more: Others, of the same game.
        update: The kept update whose agents play, or several, each of which then is an entrant.
            By default, each run's latest.
        episodes: Episodes in each match.
        out: The folder for `league.csv` and `league.png`. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: Play even if a game or a network no longer behaves as it did in training.

    Returns:
        The columns `entrant`, `against`, `reward` and `standard_error`, as NumPy arrays.

    Raises:
        RunError: A folder has no such update, the games differ, or one has changed.
    """
    folders = folder, *more
    if update is None or isinstance(update, Iterable):
        updates = [] if update is None else list(update)
    else:
        updates = [update]
    with silenced(quiet), short_memory_errors(), _as_the_code_is_now():
        runs = _trained(folders, updates, accept_changes)
        return leagues.league(runs, _path(out) or fresh_folder("league"), episodes)


def rule_league(
    folder: Folder,
    *more: Folder,
    trials: SupportsIndex = rule_leagues.TRIALS,
    stages: SupportsIndex | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Let the rules of runs meet in trials, where they go on learning, as `pola-eqx rules` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`. A rule that was built in Python
            can come only as `Results`.
        *more: Others, of the same game.
        trials: Trials for each pair of rules.
        stages: Stages in a trial. By default, the most that a shaper was trained with, or 100.
        out: The folder for `rules.csv` and `rules.png`. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: Play even if a game or a network no longer behaves as it did in training.

    Returns:
        The columns `rule`, `against`, `reward`, `ci95`, `other_reward`, `other_ci95` and `run`, as
        NumPy arrays.

    Raises:
        RunError: The games differ, or a run's rule cannot be rebuilt.
    """
    with silenced(quiet), short_memory_errors(), _as_the_code_is_now():
        runs = _trained((folder, *more), [], accept_changes)
        require_same_rules(runs.values(), accept_changes)
        return rule_leagues.rule_league(runs, _path(out) or fresh_folder("rules"), trials, stages)


def _trained(
    folders: Sequence[Folder], updates: Sequence[SupportsIndex], accept_changes: bool
) -> dict[str, TrainedRun]:
    results = [each for each in folders if isinstance(each, Results)]
    open_already = [run for each in results for run in each._runs.values()]
    return trained_runs(
        [Path(each) for each in folders], updates, open_already, accept_changes=accept_changes
    )


@contextlib.contextmanager
def _called(quiet: bool) -> Iterator[None]:
    with silenced(quiet or not is_main_process()), short_memory_errors(), _as_the_code_is_now():
        yield
    wait_for_all_hosts()  # until the main one has written the results


def _cases(
    experiment: str | os.PathLike | Modules,
    settings: dict[str, Any],
    hooks: Sequence[Hook],
    trackers: Sequence[Tracker],
    arguments: dict[str, Any] | None = None,
) -> dict[str, Experiment]:
    for tracker in trackers:
        if not isinstance(tracker, Tracker):
            raise SettingError("trackers", f"expected a Tracker, got {describe(tracker)}")
    if isinstance(experiment, Modules):
        cases = {"": experiment_from(experiment, settings, hooks, arguments)}
    else:
        cases = load_cases(os.fspath(experiment), Layer(settings), hooks=hooks)
    return {
        label: dataclasses.replace(case, trackers=(*case.trackers, *trackers))
        for label, case in cases.items()
    }


def _axes(vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    if not vary:
        raise SettingError(
            "vary", 'expected values for a setting, as in {"game.factor": [1.2, 1.6]}'
        )
    axes = {}
    for key, given in vary.items():
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
            raise SettingError(key, f"expected a list of values, got {describe(given)}")
        axes[key] = values = [plain_value(key, value) for value in given]
        if not values or len(set(map(str, values))) < len(values):
            raise SettingError(key, "expected one or more values, each listed once")
    return axes


def _made(make: Callable[..., Modules], arguments: dict[str, Any]) -> Modules:
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise SettingError("vary", f"must name the function's arguments ({error})") from None
    if not isinstance(modules := make(**arguments), Modules):
        raise SettingError(
            "experiment", f"the function must return Modules, not {describe(modules)}"
        )
    return modules


def _name(experiment: Any) -> str:
    return Path(experiment).stem if isinstance(experiment, str | os.PathLike) else "modules"


def _path(folder: Folder | None) -> Path | None:
    return None if folder is None else Path(folder)


@contextlib.contextmanager
def _as_the_code_is_now() -> Iterator[None]:
    """JAX would reuse a trace after a notebook has changed a global or a class that it read."""
    jax.clear_caches()
    with imported_afresh():
        yield
