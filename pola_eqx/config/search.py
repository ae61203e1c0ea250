"""The tables `tune` and `search` of an experiment: which settings to try, and how."""

import dataclasses
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import equinox as eqx
import numpy as np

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
_MAX_FRACTIONS = 9  # that stand for a range of real numbers in a grid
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

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def spread(self, count: int) -> list[Any]:
        """Return at most `count` of its numbers, both ends among them."""
        count = count if self.is_whole else min(count, _MAX_FRACTIONS)
        if self.is_whole and self.high - self.low < count:
            return list(range(int(self.low), int(self.high) + 1))
        inner = (np.geomspace if self.log else np.linspace)(self.low, self.high, count)[1:-1]
        inner = [round(x) if self.is_whole else x for x in inner.tolist()]
        return list(dict.fromkeys([self.low, *inner, self.high]))


Axis = Range | list[Any]
Space = dict[str, Axis]
Values = dict[str, Any]


def protocol_of(layers: Sequence[Layer]) -> Protocol:
    """The `tune` table that `layers` give."""
    given = {k: v for layer in layers for k, v in under(f"{TUNE}.", layer.settings).items()}
    arguments = arguments_of(Protocol)
    for name in given.keys() - arguments.keys():
        raise SettingError(f"{TUNE}.{name}", f"unknown key; {nearest(name, arguments)}")
    return Protocol(**{k: interpret(f"{TUNE}.{k}", v, arguments[k]) for k, v in given.items()})


def space_of(layers: Sequence[Layer]) -> Space:
    """Return the keys that one case searches, with their choices or ranges."""
    return search_of(layers)[0]


def search_of(layers: Sequence[Layer]) -> tuple[Space, dict[str, Layer]]:
    """Return one case's space, and the layer that pins each other key of its search.

    Only the last file that has a search counts. A value in a later layer, such as a case's own,
    pins its key, which takes it out of the search. A point's `defaults` pin nothing.
    """
    owner, space, pinned = searching_file(layers), {}, {}
    for layer in layers:
        defaults = layer.defaults if isinstance(layer, PointLayer) else ()
        pinnable = [*(key for key in space if key not in defaults), *pinned]
        pinned |= {key: layer for key in pinnable if key in layer.settings}
        own = under(f"{SEARCH}.", layer.settings) if layer.path in (owner, None) else {}
        space = {key: axis for key, axis in space.items() if key not in pinned}
        space |= {key: _axis(key, given) for key, given in own.items()}
        pinned = {key: by for key, by in pinned.items() if key not in own}
    return space, pinned


def searching_file(layers: Sequence[Layer]) -> Path | None:
    """Return the last file that has a search."""
    files = [layer.path for layer in layers if layer.path and under(f"{SEARCH}.", layer.settings)]
    return files[-1] if files else None


def tuning_keys(layer: Layer) -> list[str]:
    """Those of its keys that only tuning reads."""
    return [key for key in layer.settings if key.startswith((f"{TUNE}.", f"{SEARCH}."))]


def ends(axis: Axis) -> list[Any]:
    """Return all the choices, or both ends of a range."""
    return axis if isinstance(axis, list) else axis.spread(2)


def size(space: Space) -> int | float:
    """Count the combinations, which are infinite unless every range is whole."""
    return math.prod(
        len(x) if isinstance(x, list) else x.high - x.low + 1 if x.is_whole else math.inf
        for x in space.values()
    )


def grid(space: Space, per_range: int = MAX_TRIALS) -> Iterator[Values]:
    """Yield up to `MAX_TRIALS` combinations: that of the first values, and the rest shuffled.

    Each range has at most `per_range` numbers.
    """
    axes = {key: x if isinstance(x, list) else x.spread(per_range) for key, x in space.items()}
    draw, seen, places = random.Random(0), set(), (0,) * len(axes)
    while len(seen) < min(size(dict(axes)), MAX_TRIALS):
        if places not in seen:
            seen.add(places)
            yield {key: axes[key][place] for key, place in zip(axes, places, strict=True)}
        places = tuple(draw.randrange(len(axis)) for axis in axes.values())


def _axis(name: str, given: Any) -> Axis:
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
