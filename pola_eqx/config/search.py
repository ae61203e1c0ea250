"""The tables `tune` and `search` of an experiment: which settings to try, and how."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

import equinox as eqx

from pola_eqx.config.cases import PointLayer
from pola_eqx.config.errors import nearest
from pola_eqx.config.groups import under
from pola_eqx.config.layers import SEARCH, Layer, Typed
from pola_eqx.config.options import OPTIONS
from pola_eqx.config.values import interpret, parse_untyped
from pola_eqx.core.settings import Setting, arguments_of
from pola_eqx.errors import SettingError

TUNE, SUCCESS = "tune", "success"
MAX_TRIALS = 1000
_EXPECTED = "expected a list of choices, or a range such as { low = 0.1, high = 10, log = true }"
# These say how a run is judged or kept, and not how it trains.
_NOT_TUNED = {*OPTIONS.keys() - {"identities"}, SUCCESS, TUNE, SEARCH}
_NOT_TUNED |= {"tracker", "seed", "seeds", "description"}


class Protocol(eqx.Module):
    """The `tune` table, which holds for every case alike."""

    objective: Annotated[str | None, Setting("A score, or success.")] = None
    trials: Annotated[int, Setting("Settings to try for each case.", 1, MAX_TRIALS)] = 16
    at_once: Annotated[int, Setting("Trials of a case that train side by side.", 1)] = 8
    seeds: Annotated[int, Setting("Seeds on which each trial trains.", 1, MAX_TRIALS)] = 3
    seed: Annotated[int, Setting("The first of them, which also seeds the search.", 0)] = 10**6


@dataclasses.dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, which are whole if both of those are."""

    low: int | float
    high: int | float
    log: bool = False


Space = dict[str, Range | list[Any]]


def protocol_of(layers: Sequence[Layer]) -> Protocol:
    """The `tune` table that `layers` give."""
    given = {k: v for layer in layers for k, v in under(f"{TUNE}.", layer.settings).items()}
    arguments = arguments_of(Protocol)
    for name in given.keys() - arguments.keys():
        raise SettingError(f"{TUNE}.{name}", f"unknown key; {nearest(name, arguments)}")
    return Protocol(**{k: interpret(f"{TUNE}.{k}", v, arguments[k]) for k, v in given.items()})


def space_of(layers: Sequence[Layer]) -> Space:
    """What one case searches.

    Only the last file that has a search counts. A value in a later layer, such as a case's own,
    takes its key out of the search.
    """
    files = [layer.path for layer in layers if layer.path and under(f"{SEARCH}.", layer.settings)]
    owner, space = files[-1] if files else None, {}
    for layer in layers:
        given = layer.settings.keys() - (layer.defaults if isinstance(layer, PointLayer) else set())
        space = {key: each for key, each in space.items() if key not in given}
        if layer.path in (owner, None):
            space |= {k: _axis(k, v) for k, v in under(f"{SEARCH}.", layer.settings).items()}
    return space


def tuning_keys(layer: Layer) -> list[str]:
    """Those of its keys that only tuning reads."""
    return [key for key in layer.settings if key.startswith((f"{TUNE}.", f"{SEARCH}."))]


def corners(space: Space) -> list[dict[str, Any]]:
    """A few values, among which are all the choices and both ends of each range."""
    axes = {key: x if isinstance(x, list) else [x.low, x.high] for key, x in space.items()}
    count = max(map(len, axes.values()), default=0)
    return [{key: x[index % len(x)] for key, x in axes.items()} for index in range(count)]


def _axis(name: str, given: Any) -> Range | list[Any]:
    key, given = f"{SEARCH}.{name}", parse_untyped(given) if isinstance(given, Typed) else given
    if name.partition(".")[0] in _NOT_TUNED:
        raise SettingError(key, "cannot be tuned, as it does not say how the agents train")
    if isinstance(given, list) and given:
        if len(set(map(repr, given))) < len(given) or len(given) > MAX_TRIALS:
            raise SettingError(key, f"expected at most {MAX_TRIALS:,} choices, each listed once")
        return given
    if not (isinstance(given, dict) and {"low", "high"} <= given.keys() <= {"low", "high", "log"}):
        raise SettingError(key, _EXPECTED)
    low, high, log = given["low"], given["high"], given.get("log", False)
    if {type(low), type(high)} - {int, float} or type(log) is not bool:
        raise SettingError(key, _EXPECTED)
    Setting().check(key, low)
    Setting().check(key, high)
    if low >= high:
        raise SettingError(key, f"low must be below high, got {low} and {high}")
    if log and low <= 0:
        raise SettingError(key, f"with log = true, low must be above 0, got {low}")
    return Range(low, high, log)
