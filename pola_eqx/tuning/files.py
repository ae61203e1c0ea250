"""The search of one case of an experiment file: its keys' types, and which take effect."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from pola_eqx.config.assemble import NO_SEATS
from pola_eqx.config.cases import Point
from pola_eqx.config.experiment import Experiment, checked_experiment
from pola_eqx.config.groups import group_names, prefix_of
from pola_eqx.config.layers import SEARCH, Layer
from pola_eqx.config.resolve import Resolved, resolve
from pola_eqx.config.search import Axis, Range, Space, Values, ends, grid, tuning_keys
from pola_eqx.config.sources import with_sources
from pola_eqx.config.values import expected_type, is_per_agent
from pola_eqx.core.settings import Argument
from pola_eqx.errors import SettingError
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.tuning.case import Case, Loader, Trial

IGNORED = "would be ignored"
_NO_SUCH_KEY = IGNORED, "unknown key"


class _Reading(NamedTuple):
    """The searched `values` that the chosen kinds have, and the error for each `absent` one."""

    values: Values
    absent: dict[str, SettingError]
    resolved: Resolved


@dataclasses.dataclass(frozen=True)
class FileLoader(Loader):
    """Puts searched values over the layers of one point."""

    point: Point
    layers: list[Layer]
    folders: list[str]
    hooks: Sequence[Hook] = ()
    trackers: Sequence[Tracker] = ()

    def load(self, values: Values, settings: dict[str, Any]) -> Experiment:
        # A value may be without effect beside one choice, and still matter beside another.
        values = self._read(values).values if values else values
        last = Layer(values | settings, unused=frozenset(values))
        experiment = checked_experiment([*self.layers, last], self.folders, self.hooks)
        trackers = *experiment.trackers, *self.trackers
        return dataclasses.replace(experiment, trackers=trackers, point=self.point)

    def trial(self, values: Values, experiment: Experiment) -> Trial:
        settings, effective, identity = experiment.settings, {}, {}
        for key, value in values.items():
            holders = self._holders(key, values, experiment.resolved)
            if holder := next((each for each in holders if each in settings), None):
                effective[key] = identity[key] = value = settings.get(key, settings[holder])
                argument = experiment.resolved.arguments[holder]
                if is_per_agent(value, argument) and value.count(value[0]) == len(value):
                    identity[key] = value[0]
            elif not holders and key in self._read(values).values:  # an entry of `game.options`
                effective[key] = identity[key] = value
        return Trial(effective, identity)

    def case(self, space: Space) -> Case:
        """Return the search of a space. The file's own values need not be possible."""
        try:
            return Case(space, self, self.load({}, {}))
        except SettingError as error:
            if not space or error.problem.startswith(_NO_SUCH_KEY):
                raise
            return Case(space, self, next(self.probes(space))[1], own_fault=str(error))

    def checked(self, space: Space) -> tuple[Space, dict[str, str]]:
        """Return the keys that can take effect, with typed ranges, and why the others cannot."""
        groups = group_names(key for layer in self.layers for key in layer.settings)
        idle = {
            key: f"{IGNORED}: there is no group {name!r}"
            for key in space
            for name in group_names([key])
            if name not in groups
        }
        typed, space = {}, {key: axis for key, axis in space.items() if key not in idle}
        for key in space:
            try:
                typed[key] = self._typed(key, space)
            except SettingError as error:
                if error.key == key and error.problem.startswith(_NO_SUCH_KEY):
                    idle[key] = error.problem
                else:
                    name = f"{SEARCH}.{error.key}" if error.key in space else error.key
                    raise SettingError(name, error.problem) from None
        idle |= self._without_effect(typed) if typed else {}
        return {key: axis for key, axis in typed.items() if key not in idle}, idle

    def _typed(self, key: str, space: Space) -> Axis:
        """Read each choice or end, and give a range the type of its setting."""
        axis = space[key]
        read = [self._read_one(key, value, space) for value in ends(axis)]
        if isinstance(axis, Range):
            (low, argument), (high, _) = read
            is_array = argument is not None and argument.annotation is list  # such as `data`
            return Range(*map(float, (low, high)) if is_array else (low, high), log=axis.log)
        for choice, (_, argument) in zip(axis, read, strict=True):
            if argument is not None and expected_type(argument) is None:
                self._require_constructible(key, choice, space)
        return axis

    def _read_one(self, key: str, value: Any, space: Space) -> tuple[Any, Argument | None]:
        """Read a value under the first of the searched kinds that takes it."""
        first, wrong, absent = next(grid(space, 2)), [], []
        for kinds in grid({k: axis for k, axis in space.items() if k.endswith(".kind")}):
            try:
                reading = self._read(values := first | kinds | {key: value})
            except SettingError as error:
                wrong.append(error)
                continue
            if key in reading.absent:
                absent.append(reading.absent[key])
                continue
            for holder in self._holders(key, values, reading.resolved):
                return reading.resolved.settings[holder], reading.resolved.arguments[holder]
            return value, None
        raise (wrong or sorted(absent, key=lambda x: not x.problem.startswith(IGNORED)))[0]

    def _require_constructible(self, key: str, choice: Any, space: Space) -> None:
        """Refuse a choice whose type only its constructor can judge, if that always faults it."""
        refusals = []
        for values in grid(space | {key: [choice]}, 2):
            try:
                self.load(values, {})
                return
            except SettingError as error:
                refusals.append(error)
        if all(error.key == key for error in refusals):
            raise refusals[0]

    def _without_effect(self, space: Space) -> dict[str, str]:
        """Give the reason for each key that has no effect in any possible combination."""
        reasons = dict.fromkeys(space, "no possible combination has a use for it")
        for values, experiment in self.probes(space):
            effective = self.trial(values, experiment).values
            reasons = {
                key: experiment.ignored.get(key, reason)
                for key, reason in reasons.items()
                if key not in effective
            }
            if not reasons:
                break
        no_heir = "no group takes it from the top level"
        return {k: f"{IGNORED}: {no_heir if x == NO_SEATS else x}" for k, x in reasons.items()}

    def _read(self, values: Values) -> _Reading:
        try:
            return _Reading(values, {}, resolve(self._layers_with(values), self.folders))
        except SettingError as error:
            if error.key not in values or not error.problem.startswith(_NO_SUCH_KEY):
                raise
            rest = self._read({key: x for key, x in values.items() if key != error.key})
            return rest._replace(absent=rest.absent | {error.key: error})

    def _holders(self, key: str, values: Values, resolved: Resolved) -> list[str]:
        """List the settings that get the key's value: itself, and the groups' that inherit it."""
        given = {name for layer in self._layers_with(values) for name in layer.settings}
        heirs = [prefix_of(name) + key for name in group_names(resolved.settings)]
        return [x for x in (key, *(x for x in heirs if x not in given)) if x in resolved.settings]

    def _layers_with(self, values: Values) -> list[Layer]:
        plain = [layer.without(*tuning_keys(layer)) for layer in self.layers]
        return with_sources([*plain, Layer(values)])
