"""Tuning as a call from Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.experiment import layers_of
from pola_eqx.config.layers import SEARCH, Layer, layer_of, plain_value
from pola_eqx.config.search import protocol_of, space_of, tuning_keys
from pola_eqx.config.setup import Modules
from pola_eqx.errors import SettingError
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch import calls, studies
from pola_eqx.launch.calls import Folder
from pola_eqx.launch.results import Results
from pola_eqx.runs.computation import Computations
from pola_eqx.tuning import study
from pola_eqx.tuning.case import Case
from pola_eqx.tuning.function import FunctionLoader, typed_space
from pola_eqx.tuning.plan import Plan, check_batch
from pola_eqx.tuning.record import read_tuning


class TunedResults(Results):
    """What `tune` returns: the results of the chosen values, on the seeds that are reported.

    Attributes:
        best: The chosen values, by case and then by key. Without cases, the one case is `""`.
    """

    def __init__(self, folder: Path, tuned: study.Tuned) -> None:
        super().__init__(folder, tuned.runs)
        self.best = tuned.best


def tune(
    experiment: str | os.PathLike | Callable[..., Modules],
    settings: Mapping[str, Any] | None = None,
    *,
    search: Mapping[str, Any] | None = None,
    objective: str | Callable[[Results], Any] | None = None,
    hooks: Sequence[Hook] = (),
    trackers: Sequence[Tracker] = (),
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> TunedResults:
    """Search for each case's best settings and then train them, as `pola-eqx tune` does.

    If `out` holds the same tuning already, it continues.

    Args:
        experiment: The name of a shipped experiment, a file, or a function that makes `Modules`
            from keyword arguments.
        settings: Overrides, as for `run`, and the `tune` table, as in `{"tune.trials": 8}`.
        search: More to search in every case: a list of choices or a range for each setting, as in
            `{"learner.inner_rate": {"low": 0.1, "high": 10, "log": True}}`. For a function, those
            of its arguments.
        objective: In place of `tune.objective`: the same, or a function that takes the `Results`
            of one trial and returns a number, of which more is better.
        hooks: As for `run`.
        trackers: As for `run`. Each follows every trial.
        out: The tuning's folder. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: As for `run`.

    Returns:
        The results on the experiment's own seeds, with the values that were chosen.

    Raises:
        SettingError: A setting, a search or the objective cannot work.
        RunError: As for `run`, or no trial of a case has a finite objective.
    """
    given = layer_of(settings or {}).settings
    given |= layer_of({SEARCH: plain_value(SEARCH, search or {})}).settings
    if objective is not None and "tune.objective" in given:
        raise SettingError("tune.objective", "is given twice")
    calls.check_trackers(trackers)
    with calls.called(quiet, accept_changes) as caller:
        if callable(experiment):
            plan = _plan_of_function(
                experiment, Layer(given), objective, hooks, trackers, caller.computations
            )
        else:
            layers, folders = layers_of(os.fspath(experiment), Layer(given))
            plan = Plan.of_layers(layers, folders, objective, hooks, trackers, read_tuning(out))
        folder = studies.folder_for(out, f"{calls.name_of(experiment)}-tune")
        return TunedResults(folder, study.tune(plan, folder, caller))


def _plan_of_function(
    make: Callable[..., Modules],
    given: Layer,
    objective: str | Callable[[Results], Any] | None,
    hooks: Sequence[Hook],
    trackers: Sequence[Tracker],
    computations: Computations,
) -> Plan:
    protocol = protocol_of([given])
    check_batch(protocol, cases=1)
    space, shared = typed_space(make, space_of([given])), given.without(*tuning_keys(given))
    loader = FunctionLoader(make, shared.settings, computations, hooks, trackers)
    _, base = next(loader.probes(space))
    return Plan.of_cases(protocol, objective, {"": Case(space, loader, base)})
