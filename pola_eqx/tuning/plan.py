"""What a tuning will search, checked before anything trains."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.assemble import NO_SEATS
from pola_eqx.config.cases import Point, expand_cases
from pola_eqx.config.errors import keys_under
from pola_eqx.config.experiment import Experiment, checked_experiment, keys_in_case, metric_names
from pola_eqx.config.groups import group_names, prefix_of
from pola_eqx.config.layers import SEARCH, Layer, Typed
from pola_eqx.config.resolve import resolve
from pola_eqx.config.search import (
    SUCCESS,
    TUNE,
    Protocol,
    Range,
    Space,
    corners,
    protocol_of,
    space_of,
    tuning_keys,
)
from pola_eqx.config.values import interpret
from pola_eqx.core.console import log
from pola_eqx.errors import RunError, SettingError
from pola_eqx.evaluation.score_names import social_scores
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch.results import Results
from pola_eqx.runs.checkpoint import is_fixed
from pola_eqx.runs.sweep import MAX_POINTS
from pola_eqx.tuning.objective import default_objective
from pola_eqx.tuning.sampler import Values

_IGNORED = "would be ignored"

Objective = str | Callable[[Results], Any]
Load = Callable[[Values, dict[str, Any]], Experiment]  # searched values, and a run's settings


@dataclasses.dataclass(frozen=True)
class Case:
    """One search. `base` is its experiment before any, and `judging` how its runs are judged."""

    space: Space
    load: Load
    base: Experiment
    judging: dict[str, Any]

    def experiment(self, values: Values, settings: dict[str, Any]) -> Experiment:
        return self.load(values, self.judging | settings)


@dataclasses.dataclass(frozen=True)
class Plan:
    """A search for each case. `source` is all that `of_source` needs, if files describe them."""

    protocol: Protocol
    objective: Objective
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
    ) -> "Plan":
        """The plan of an experiment's files and overrides."""

        def load(
            point: Point, own: list[Layer], values: Values, settings: dict[str, Any]
        ) -> Experiment:
            # A value may be without effect beside one choice, and still matter beside another.
            values = _of_chosen_kinds(values, own, folders)
            last = Layer(values | settings, unused=frozenset(values))
            experiment = checked_experiment([*own, last], folders, hooks)
            followed_by = *experiment.trackers, *trackers
            return dataclasses.replace(experiment, trackers=followed_by, point=point)

        protocol, searches, idle = protocol_of(layers), {}, {}
        for point, own in expand_cases(layers).items():
            with keys_in_case(label := str(point)):
                if protocol_of(own) != protocol:
                    raise SettingError(TUNE, "holds for every case alike, so no case can set it")
                load_own = functools.partial(load, point, own)
                space, idle[label] = _checked_space(space_of(own), load_own)
                for key in (key for key, _ in point.axes if key in space):
                    raise SettingError(f"{SEARCH}.{key}", "is both varied and searched")
                searches[label] = space, load_own
        searched = {key for space, _ in searches.values() for key in space}
        _tell_of_idle_keys(idle, None if any("case" in x.settings for x in layers) else searched)
        is_from_files = not (hooks or trackers or callable(objective))
        source = {"layers": list(map(_stored, layers)), "folders": folders, "objective": objective}
        return cls.of_searches(protocol, objective, searches, source if is_from_files else None)

    @classmethod
    def of_source(cls, source: dict[str, Any]) -> "Plan":
        """The plan as its files were when it was made."""
        layers = list(map(_restored, source["layers"]))
        return cls.of_layers(layers, source["folders"], source["objective"])

    @classmethod
    def of_searches(
        cls,
        protocol: Protocol,
        objective: Objective | None,
        searches: dict[str, tuple[Space, Load]],
        source: dict[str, Any] | None = None,
    ) -> "Plan":
        """The plan of these spaces, with the way to make each one's experiments."""
        if not any(space for space, _ in searches.values()):
            raise RunError("there is nothing to tune: add a [search] table, or one for each case")
        if len(searches) * min(protocol.at_once, protocol.trials) > MAX_POINTS:
            raise SettingError("tune.at_once", f"times the cases may be at most {MAX_POINTS:,}")
        bases = {label: load({}, {}) for label, (_, load) in searches.items()}
        by_default = SUCCESS if any(each.success for each in bases.values()) else "worst_self_play"
        chosen = objective or protocol.objective
        objective, cases = chosen or by_default, {}
        for label, (space, load) in searches.items():
            with keys_in_case(label):
                _require_other_seeds(protocol, bases[label])
                if not chosen and objective != SUCCESS:
                    default_objective(bases[label], space)
                judging = _judging(objective, bases[label], load)
            cases[label] = Case(space, load, bases[label], judging)
        return cls(protocol, objective, cases, source)

    @property
    def description(self) -> dict[str, Any]:
        """The protocol and the spaces, for the record."""
        spaces = {
            label: {key: vars(x) if isinstance(x, Range) else x for key, x in case.space.items()}
            for label, case in self.cases.items()
        }
        objective = "a function" if callable(self.objective) else self.objective
        return dataclasses.asdict(self.protocol) | {"objective": objective, "spaces": spaces}

    @property
    def identity(self) -> str:
        """The same whenever the same tuning is asked for, which is how it finds its folder."""
        settings = [
            {k: v for k, v in case.base.settings.items() if k == "updates" or is_fixed(k)}
            for case in self.cases.values()
        ]
        return hashlib.sha256(repr((self.description, settings)).encode()).hexdigest()[:12]


def _of_chosen_kinds(values: Values, layers: list[Layer], folders: list[str]) -> Values:
    """`values`, less those that belong to another choice of their table's kind."""
    kinds = {key: value for key, value in values.items() if key.endswith(".kind")}
    if not kinds:
        return values
    plain = [layer.without(*tuning_keys(layer)) for layer in layers]
    known = resolve([*plain, Layer(kinds)], folders).arguments
    return {k: v for k, v in values.items() if k in known or _kind_of(k) not in kinds}


def _kind_of(key: str) -> str:
    return f"{key.rpartition('.')[0]}.kind"


def _checked_space(space: Space, load: Load) -> tuple[Space, dict[str, str]]:
    """The keys that matter here, with ranges of their settings' types, and why the rest do not."""
    known, idle = load({}, {}).resolved.arguments, {}
    for name in set(group_names(space)) - set(group_names(known)):
        raise SettingError(f"{SEARCH}.group.{name}", "there is no such group")
    with keys_under(f"{SEARCH}."):
        for key in [key for key in space if key not in known and _kind_of(key) not in space]:
            try:
                load(corners({key: space[key]})[0], {})
            except SettingError as error:
                if not error.problem.startswith(_IGNORED):
                    raise
                idle[key] = error.problem
        space = {key: axis for key, axis in space.items() if key not in idle}
        tried, checked = [load(values, {}) for values in corners(space)], {}
        for key, axis in space.items():
            having = [each for each in tried if key in each.resolved.settings]
            if key not in known and not having and _kind_of(key) in space:
                idle[key] = f"{_IGNORED}: none of the kinds that are searched has such a setting"
            elif reason := _why_idle(key, having):
                idle[key] = f"{_IGNORED}: {reason}"
            elif isinstance(axis, Range) and having:
                argument = having[0].resolved.arguments[key]
                ends = (interpret(key, end, argument) for end in (axis.low, axis.high))
                checked[key] = Range(*ends, log=axis.log)
            else:
                checked[key] = axis
    return checked, idle


def _why_idle(key: str, tried: list[Experiment]) -> str | None:
    """Unless the key acts on its own seats, or some group takes on each of its values."""
    if not tried or any(key in each.settings for each in tried):
        return None
    for name in group_names(tried[0].settings):
        heir = prefix_of(name) + key
        if all(each.settings.get(heir) == each.resolved.settings[key] for each in tried):
            return None
    reason = tried[0].ignored[key]
    return "no group takes it from the top level" if reason == NO_SEATS else reason


def _tell_of_idle_keys(idle: dict[str, dict[str, str]], searched: set[str] | None) -> None:
    """Cases may share a search, if each key is `searched` by one. That is unknown for a part."""
    for label, reasons in idle.items():
        for key, reason in sorted(reasons.items()):
            if searched is not None and key not in searched:
                raise SettingError(f"{SEARCH}.{key}", reason)
            log(f"The case {label!r} does not search {key}, for which it has no use.")


def _require_other_seeds(protocol: Protocol, base: Experiment) -> None:
    reported = base.seeds
    if protocol.seed < reported.stop and reported.start < protocol.seed + protocol.seeds:
        problem = f"tuning would see some of the seeds {reported[0]} to {reported[-1]}"
        raise SettingError("tune.seed", f"{problem}, which are reported")


def _judging(objective: Objective, base: Experiment, load: Load) -> dict[str, Any]:
    """`success` and `report.scores`, which a searched key of the game would otherwise drop."""
    scores = list(base.report.scores)
    judging = {f"{SUCCESS}.{name}": bound for name, bound in base.success.items()}
    if objective == SUCCESS and not base.success:
        raise SettingError("tune.objective", "is success, but there is no success table")
    if isinstance(objective, str) and objective not in (SUCCESS, *scores):
        scores = scores or ["self_play", *social_scores(metric_names(base, "score"))]
        scores = list(dict.fromkeys([*scores, objective]))
        try:
            load({}, {"report.scores": scores})
        except SettingError as error:
            problem = f"is neither success nor a score of this run: {error.problem}"
            raise SettingError("tune.objective", problem) from None
    return judging | ({"report.scores": scores} if scores else {})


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
