"""The searches of a tuning, checked before anything trains."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.cases import expand_cases
from pola_eqx.config.experiment import Experiment, keys_in_case
from pola_eqx.config.layers import SEARCH, Layer, Typed
from pola_eqx.config.search import (
    SUCCESS,
    TUNE,
    Protocol,
    Range,
    Space,
    protocol_of,
    search_of,
    searching_file,
)
from pola_eqx.errors import RunError, SettingError
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch.studies import MAX_SEEDS
from pola_eqx.runs.checkpoint import is_fixed
from pola_eqx.runs.sweep import MAX_POINTS
from pola_eqx.tuning.case import Case, Objective
from pola_eqx.tuning.files import IGNORED, FileLoader
from pola_eqx.tuning.objective import default_objective

_PROBES_FOR_A_SCORE = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    """A search for each case.

    Attributes:
        objective: The one that was asked for. Each case has the one by which it is judged.
        source: The layers, as a record stores them, if they alone describe the cases.
    """

    protocol: Protocol
    objective: Objective | None
    cases: dict[str, Case]
    source: dict[str, Any] | None = None

    @classmethod
    def of_layers(
        cls,
        layers: list[Layer],
        folders: list[str],
        objective: Objective | None = None,
        hooks: Sequence[Hook] = (),
        trackers: Sequence[Tracker] = (),
        record: dict[str, Any] | None = None,
    ) -> "Plan":
        """Plan an experiment's files and overrides, or follow the `record` of these very ones."""
        protocol, points = protocol_of(layers), expand_cases(layers)
        loaders = {
            str(x): FileLoader(x, own, folders, hooks, trackers) for x, own in points.items()
        }
        source = {"layers": list(map(_stored, layers)), "folders": folders, "objective": objective}
        source = None if hooks or trackers or callable(objective) else source
        if record and has_source(record, source):  # which today's checks may refuse, or read anew
            spaces = recorded_spaces(record)
            cases = {label: loader.case(spaces[label]) for label, loader in loaders.items()}
            return cls(protocol, objective or protocol.objective, cases, source).as_recorded(record)

        check_batch(protocol, len(loaders))
        cases, unsearched = {}, {}
        is_part = any("case" in layer.settings for layer in layers)
        for label, loader in loaders.items():
            with keys_in_case(label):
                if protocol_of(loader.layers) != protocol:
                    raise SettingError(TUNE, "holds for every case alike, so no case can set it")
                cases[label], problems = _case_of(loader)
            # Cases may share a search, if each key is searched by one. A part cannot tell that.
            unsearched |= {k: x for k, x in problems.items() if not (is_part and IGNORED in x)}
        for key, problem in unsearched.items():
            if not any(key in case.space for case in cases.values()):
                raise SettingError(f"{SEARCH}.{key}", problem)
        return cls.of_cases(protocol, objective, cases, source)

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "Plan":
        """Return the plan of a stored tuning, from its files as they were when it began."""
        source = record["source"]
        layers = list(map(_restored, source["layers"]))
        return cls.of_layers(layers, source["folders"], source["objective"], record=record)

    @classmethod
    def of_cases(
        cls,
        protocol: Protocol,
        objective: Objective | None,
        cases: dict[str, Case],
        source: dict[str, Any] | None = None,
    ) -> "Plan":
        """Plan these cases, and give each its objective."""
        if not any(case.space for case in cases.values()):
            raise RunError("there is nothing to tune: add a [search] table, or one for each case")
        objective, judged = objective or protocol.objective, {}
        for label, case in cases.items():
            with keys_in_case(label):
                _require_other_seeds(protocol, case.base)
                judged[label] = dataclasses.replace(case, objective=_objective_of(case, objective))
        return cls(protocol, objective, judged, source)

    def as_recorded(self, record: dict[str, Any]) -> "Plan":
        """Return the plan with the spaces and the default objectives of a stored tuning."""
        spaces, named, cases = recorded_spaces(record), record["objective"], {}
        for label, case in self.cases.items():
            # An earlier release also trained and judged a case that searched nothing.
            if spaces[label] or any(batch[label] for batch in record["proposed"]):
                own = self.objective or (named[label] if isinstance(named, dict) else named)
            else:
                own = _if_scored(case, self.objective)
            left_out = {key: why for key, why in case.left_out.items() if key not in spaces[label]}
            cases[label] = Case(spaces[label], case.loader, case.base, own, left_out)
        return dataclasses.replace(self, cases=cases)

    @property
    def description(self) -> dict[str, Any]:
        """The protocol and the spaces, for the record. Objectives are by case if they differ."""
        spaces = {
            label: {key: vars(x) if isinstance(x, Range) else x for key, x in case.space.items()}
            for label, case in self.cases.items()
        }
        named = {k: objective_name(case) for k, case in self.cases.items() if case.space}
        objective = named if len(set(named.values())) > 1 else next(iter(named.values()))
        return dataclasses.asdict(self.protocol) | {"objective": objective, "spaces": spaces}

    @property
    def identity(self) -> str:
        """The same whenever the same tuning is asked for, which is how it finds its folder."""
        settings = [
            {k: v for k, v in case.base.settings.items() if k == "updates" or is_fixed(k)}
            for case in self.cases.values()
        ]
        return hashlib.sha256(repr((self.description, settings)).encode()).hexdigest()[:12]


def objective_name(case: Case) -> str:
    """Name the objective of a case that searches."""
    return case.objective if isinstance(case.objective, str) else "a function"


def has_source(record: dict[str, Any], source: dict[str, Any] | None) -> bool:
    """Return True if a tuning was begun from these files and overrides, wherever they lay."""

    def content(each: dict[str, Any]) -> Any:
        layers = [layer["settings"] for layer in each["layers"]]
        return json.loads(json.dumps([layers, each["objective"]]))

    return bool(source and record["source"] and content(source) == content(record["source"]))


def recorded_spaces(record: dict[str, Any]) -> dict[str, Space]:
    """Read the space of each case from a tuning's record."""
    return {
        label: {key: Range(**x) if isinstance(x, dict) else x for key, x in space.items()}
        for label, space in record["spaces"].items()
    }


def check_batch(protocol: Protocol, cases: int) -> None:
    """Refuse a batch of trials that is larger than a sweep or a run may be."""
    trials = cases * min(protocol.at_once, protocol.trials)
    if trials > MAX_POINTS:
        raise SettingError("tune.at_once", f"times the cases may be at most {MAX_POINTS:,}")
    if (seeds := trials * protocol.seeds) > MAX_SEEDS:
        problem = f"a batch would train {seeds:,} seeds, and at most {MAX_SEEDS:,} are allowed"
        raise SettingError("tune.at_once", f"{problem}: lower it, or tune.seeds")


def _case_of(loader: FileLoader) -> tuple[Case, dict[str, str]]:
    """Return a point's case, and the fault of each key that it leaves out, if all cases do."""
    given, pinned = search_of(loader.layers)
    space, idle = loader.checked(given)
    for key in (key for key, _ in loader.point.axes if key in space):
        raise SettingError(f"{SEARCH}.{key}", "is both varied and searched")
    left_out = {key: f"pinned to {_as_given(by.settings[key])}" for key, by in pinned.items()}
    left_out |= {key: f"of no use, as {x.removeprefix(f'{IGNORED}: ')}" for key, x in idle.items()}
    # An override, or a file that extends the search's own, may pin a key in every case.
    owner = searching_file(loader.layers)
    by_case = [key for key, layer in pinned.items() if layer.path == owner]
    problems = dict.fromkeys(by_case, f"{IGNORED}: every case that could search it gives a value")
    return dataclasses.replace(loader.case(space), left_out=left_out), problems | idle


def _as_given(value: Any) -> str:
    return value if isinstance(value, Typed) else json.dumps(value, ensure_ascii=False, default=str)


def _require_other_seeds(protocol: Protocol, base: Experiment) -> None:
    reported = base.seeds
    if protocol.seed < reported.stop and reported.start < protocol.seed + protocol.seeds:
        problem = f"tuning would see some of the seeds {reported[0]} to {reported[-1]}"
        raise SettingError("tune.seed", f"{problem}, which are reported")


def _objective_of(case: Case, asked: Objective | None) -> Objective | None:
    if not case.space:
        return _if_scored(case, asked)
    objective = asked or (SUCCESS if case.base.success else _default_objective(case))
    if objective == SUCCESS and not case.base.success:
        raise SettingError("tune.objective", "is success, but there is no success table")
    if problem := _why_no_score(case, objective):
        raise SettingError(
            "tune.objective", f"is neither success nor a score of this run: {problem}"
        )
    return objective


def _default_objective(case: Case) -> str:
    """Return the default that suits every kind that is searched."""
    has_kinds = any(key.endswith(".kind") for key in case.space)
    experiments = (x for _, x in case.loader.probes(case.space)) if has_kinds else [case.base]
    first, *others = dict.fromkeys(default_objective(each, case.space) for each in experiments)
    if others:
        problem = f"would be {first} for one searched kind and {others[0]} for another"
        raise SettingError("tune.objective", f"{problem}: choose one, or give each kind a case")
    return first


def _if_scored(case: Case, objective: Objective | None) -> Objective | None:
    """Return the objective for the report of a case without trials, unless it lacks that score."""
    return None if _why_no_score(case, objective) else objective


def _why_no_score(case: Case, objective: Objective | None) -> str | None:
    """Say why no trial has the score, if none has. It may depend on a kind that is searched."""
    if not isinstance(objective, str) or objective in (SUCCESS, *case.base.report.scores):
        return None
    problems = []
    for values, _ in itertools.islice(case.loader.probes(case.space), _PROBES_FOR_A_SCORE):
        try:
            case.loader.load(values, {"report.scores": [objective]})
            return None
        except SettingError as error:
            problems.append(error.problem)
    return problems[0]


def _stored(layer: Layer) -> dict[str, Any]:
    return {
        "settings": layer.settings,
        "path": layer.path and str(layer.path),
        "unused": sorted(layer.unused),
        "typed": [key for key, value in layer.settings.items() if isinstance(value, Typed)],
    }


def _restored(stored: dict[str, Any]) -> Layer:
    settings = stored["settings"] | {key: Typed(stored["settings"][key]) for key in stored["typed"]}
    return Layer(settings, stored["path"] and Path(stored["path"]), frozenset(stored["unused"]))
