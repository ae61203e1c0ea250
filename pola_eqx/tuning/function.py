"""The search of a function's arguments: their types, and which take effect."""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax

from pola_eqx.config.errors import keys_under
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.layers import SEARCH
from pola_eqx.config.search import Axis, Range, Space, Values, ends
from pola_eqx.config.setup import Modules
from pola_eqx.config.values import expected_type, interpret
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.settings import Argument, Setting
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch import calls
from pola_eqx.runs.computation import Computations
from pola_eqx.tuning.case import Loader, Trial

_EMPTY = inspect.Parameter.empty


@dataclasses.dataclass(frozen=True)
class FunctionLoader(Loader):
    """Calls `make` with searched values, and gives its modules the `shared` settings."""

    make: Callable[..., Modules]
    shared: dict[str, Any]
    computations: Computations
    hooks: Sequence[Hook] = ()
    trackers: Sequence[Tracker] = ()

    def load(self, values: Values, settings: dict[str, Any]) -> Experiment:
        modules, settings = calls.made(self.make, values, SEARCH), self.shared | settings
        return calls.cases_of(modules, settings, self.hooks, self.trackers, values)[""]

    def trial(self, values: Values, experiment: Experiment) -> Trial:
        return Trial(values, _Fingerprint(experiment, self.computations))


class _Fingerprint:
    """Equal for modules that have the same programs, and the same numbers in every seed."""

    def __init__(self, experiment: Experiment, computations: Computations) -> None:
        self._digest = functools.cache(lambda: computations.digest(experiment))
        assert experiment.agents_of_seed is not None
        agents = {"seeds": [experiment.agents_of_seed(seed) for seed in experiment.seeds]}
        arrays = jax.device_get(to_state_dict(experiment.setup) | to_state_dict(agents))
        idle = _idle_fields(experiment)
        self._numbers = {k: hash(x.tobytes()) for k, x in arrays.items() if k not in idle}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Fingerprint) or self._numbers != other._numbers:
            return False
        return self._digest() == other._digest()  # tracing is slow, so it comes last


def _idle_fields(experiment: Experiment) -> list[str]:
    """Name the arrays that a built-in rule, which all the agents follow, declares unused."""
    setup = experiment.setup
    rule, *others = setup.learner.parts().rules or [None]
    if others or setup.groups or rule is None or not is_of_library(type(rule).__module__):
        return []
    idle = rule.ignored_settings(setup.create(jax.random.key(0))[0])
    suffixes = tuple(f"learner.{name}" for name in idle)
    return [name for name in to_state_dict(setup) if name.endswith(suffixes)]


def typed_space(make: Callable[..., Modules], space: Space) -> Space:
    """Read each choice and range as the function's annotations ask."""
    with keys_under(f"{SEARCH}."):
        return {name: _typed(name, axis, _argument(make, name)) for name, axis in space.items()}


def _typed(name: str, axis: Axis, argument: Argument) -> Axis:
    is_annotated = argument.annotation is not _EMPTY
    if isinstance(axis, list):
        return [interpret(name, x, argument, True) for x in axis] if is_annotated else axis
    # A default of 1 does not prove that the argument is whole, unless both ends are too.
    if not (is_annotated or axis.is_whole) or expected_type(argument) is None:
        argument = dataclasses.replace(argument, annotation=float)
    low, high = (interpret(name, end, argument) for end in ends(axis))
    return Range(low, high, axis.log)


def _argument(make: Callable[..., Modules], name: str) -> Argument:
    if (parameter := inspect.signature(make).parameters.get(name)) is None:
        return Argument(_EMPTY, _EMPTY, Setting())
    # One at a time, as another annotation may name what only a type checker imports.
    alone = types.SimpleNamespace(__annotations__={name: parameter.annotation})
    function = inspect.unwrap(make.func if isinstance(make, functools.partial) else make)
    names = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or typing)
    try:
        annotation = typing.get_type_hints(alone, vars(typing) | names, include_extras=True)[name]
    except (NameError, AttributeError, SyntaxError, TypeError):
        annotation = _EMPTY
    notes = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Annotated else ()
    setting = next((note for note in notes if isinstance(note, Setting)), Setting())
    return Argument(annotation, parameter.default, setting)
