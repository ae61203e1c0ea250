"""The `cases` of an experiment file: variants that run side by side."""

import dataclasses
from typing import Any, NamedTuple

from pola_eqx.config.errors import nearest
from pola_eqx.config.layers import MAX_FILES, Layer, dotted, file_layer
from pola_eqx.config.values import interpret
from pola_eqx.core.settings import Argument, Setting
from pola_eqx.errors import RunError

MAX_CASES = 1000


class Point(NamedTuple):
    """A run's place in a sweep: its case, and each key that is varied with its value as text."""

    case: str = ""
    axes: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return " ".join([self.case, *(f"{key}={text}" for key, text in self.axes)]).strip()


@dataclasses.dataclass(frozen=True)
class PointLayer(Layer):
    """A point's own settings. The keys in `defaults` have values that a search may replace.

    Those are the keys under `vary`, except the first, which names the point.
    """

    defaults: frozenset[str] = frozenset()


def expand_cases(layers: list[Layer]) -> dict[Point, list[Layer]]:
    """Return the layers of each point that `case` selects.

    A case overrides the file that defines it, and is overridden by whatever extends that file.
    """
    chosen = _chosen_case(layers)
    owners = [depth for depth, layer in enumerate(layers, 1) if "cases" in layer.settings]
    plain = [layer.without("case", "cases") for layer in layers]
    if not owners:
        if chosen is not None:
            raise RunError("case: this experiment has no cases")
        return {Point(): plain}

    depth, owner = owners[-1], layers[owners[-1] - 1]
    cases = owner.settings["cases"]
    if not (isinstance(cases, dict) and cases and all(isinstance(c, dict) for c in cases.values())):
        raise RunError("cases: expected a table for each case, such as [cases.NAME]")
    if len(cases) > MAX_CASES:
        raise RunError(f"cases: at most {MAX_CASES} are allowed, and these are {len(cases)}")
    overridden = {key for layer in plain[depth:] for key in layer.settings}
    expanded = {}
    for name in cases:
        shared, varied = _merged(name, _lineage(name, cases))
        points = _points(name, varied)
        if chosen not in (None, name):
            points = {point: values for point, values in points.items() if str(point) == chosen}
        naming_key = next(iter(varied), None)
        if points and naming_key in overridden:
            # The labels would name values that no longer hold.
            if len(points) > 1 and varied.keys() - overridden:
                example = str(next(iter(points)))
                raise RunError(f"{naming_key}: the case {name!r} varies it; try case={example!r}")
            points = {Point(name): next(iter(points.values()))}
        for point, values in points.items():
            *inherited, own = (
                file_layer(each, owner.path) for each in (*shared[:-1], shared[-1] | values)
            )
            own = PointLayer(**vars(own), defaults=frozenset(varied.keys() - {naming_key}))
            expanded[point] = [*plain[:depth], *inherited, own, *plain[depth:]]
    if not expanded:
        raise RunError(f"case: there is no case {chosen!r}; {nearest(str(chosen), cases)}")
    if len(expanded) > MAX_CASES:
        raise RunError(f"cases: at most {MAX_CASES} are allowed, and these are {len(expanded)}")
    return expanded


def _chosen_case(layers: list[Layer]) -> str | None:
    for layer in reversed(layers):
        if "case" in layer.settings:
            return interpret("case", layer.settings["case"], Argument(str, None, Setting()))
    return None


def _lineage(name: str, cases: dict[str, dict]) -> list[dict[str, Any]]:
    """A case after those that it extends."""
    names = [name]
    while (parent := cases[names[0]].get("extends")) is not None:
        if not isinstance(parent, str) or parent not in cases or parent in names:
            raise RunError(f"cases.{names[0]}.extends: expected another case, got {parent!r}")
        if len(names) == MAX_FILES:
            raise RunError(f"cases.{name}.extends: a chain of more than {MAX_FILES} cases")
        names.insert(0, parent)
    return [
        {key: value for key, value in cases[each].items() if key != "extends"} for each in names
    ]


def _merged(name: str, lineage: list[dict[str, Any]]) -> tuple[list[dict], dict[str, Any]]:
    """A layer of dotted keys for each case in a lineage, and what they vary between them."""
    where = f"cases.{name}"
    layers, varied = [], {}
    for case in lineage:
        if not isinstance(vary := case.pop("vary", {}), dict):
            raise RunError(f"{where}.vary: expected a table of lists")
        layers.append(dotted(case, where))
        varied = {k: v for k, v in varied.items() if k not in layers[-1]} | dotted(vary, where)
    return layers, varied


def _points(name: str, varied: dict[str, Any]) -> dict[Point, dict[str, Any]]:
    """The case alone, or a point for each place in the lists of its `vary` table."""
    if not varied:
        return {Point(name): {}}
    lengths = {len(values) if isinstance(values, list) else 0 for values in varied.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise RunError(f"cases.{name}.vary: expected lists that all have the same length")
    if max(lengths) > MAX_CASES:
        raise RunError(f"cases.{name}.vary: at most {MAX_CASES} values are allowed")
    first, points = next(iter(varied)), {}
    for values in zip(*varied.values(), strict=True):
        if (point := Point(name, ((first, str(values[0])),))) in points:
            raise RunError(f"cases.{name}.vary.{first}: {values[0]} is listed twice")
        points[point] = dict(zip(varied, values, strict=True))
    return points
