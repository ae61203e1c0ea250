"""Runs and sweeps as calls from Python. The command line calls the same `studies`."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from pola_eqx.config.experiment import Experiment, load_cases
from pola_eqx.config.importing import imported_afresh
from pola_eqx.config.layers import Layer, layer_of, plain_value
from pola_eqx.config.modules import experiment_from
from pola_eqx.config.setup import Modules
from pola_eqx.core.checking import describe
from pola_eqx.core.console import silenced
from pola_eqx.core.nans import harmless_nans
from pola_eqx.errors import SettingError
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch import studies
from pola_eqx.launch.devices import is_main_process, wait_for_all_hosts
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.results import Results
from pola_eqx.launch.stopping import NO_SIGNALS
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
    with called(quiet, accept_changes) as caller:
        cases = cases_of(experiment, layer_of(settings or {}).settings, hooks, trackers)
        folder = studies.folder_for(out, name_of(experiment))
        return Results(folder, studies.start(Sweep.of_cases(cases), folder, caller))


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
            return cases_of(made(experiment, point, "vary"), shared, hooks, trackers, point)
        return cases_of(experiment, shared | layer_of(point).settings, hooks, trackers)

    with called(quiet, accept_changes) as caller:
        plan = Sweep.over(axes, [key for key in axes if key != "case"], load)
        folder = studies.folder_for(out, f"{name_of(experiment)}-sweep")
        return Results(folder, studies.start(plan, folder, caller))


@contextlib.contextmanager
def called(quiet: bool, accept_changes: bool) -> Iterator[studies.Caller]:
    is_quiet = quiet or not is_main_process()
    with silenced(is_quiet), short_memory_errors(), as_the_code_is_now(), harmless_nans():
        yield studies.Caller(NO_SIGNALS, accept_changes)
    wait_for_all_hosts()  # until the main one has written the results


def cases_of(
    experiment: str | os.PathLike | Modules,
    settings: dict[str, Any],
    hooks: Sequence[Hook],
    trackers: Sequence[Tracker],
    arguments: dict[str, Any] | None = None,
) -> dict[str, Experiment]:
    check_trackers(trackers)
    if isinstance(experiment, Modules):
        cases = {"": experiment_from(experiment, settings, hooks, arguments)}
    else:
        cases = load_cases(os.fspath(experiment), Layer(settings), hooks=hooks)
    return {
        label: dataclasses.replace(case, trackers=(*case.trackers, *trackers))
        for label, case in cases.items()
    }


def check_trackers(trackers: Sequence[Any]) -> None:
    for tracker in trackers:
        if not isinstance(tracker, Tracker):
            raise SettingError("trackers", f"expected a Tracker, got {describe(tracker)}")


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


def made(make: Callable[..., Modules], arguments: dict[str, Any], given_by: str) -> Modules:
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise SettingError(given_by, f"must name the function's arguments ({error})") from None
    if not isinstance(modules := make(**arguments), Modules):
        raise SettingError(
            "experiment", f"the function must return Modules, not {describe(modules)}"
        )
    return modules


def name_of(experiment: Any) -> str:
    return Path(experiment).stem if isinstance(experiment, str | os.PathLike) else "modules"


@contextlib.contextmanager
def as_the_code_is_now() -> Iterator[None]:
    """JAX would reuse a trace after a notebook has changed a global or a class that it read."""
    jax.clear_caches()
    with imported_afresh():
        yield
