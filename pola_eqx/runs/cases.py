"""The `cases` of an experiment file: variants that run side by side."""

from typing import Any

from pola_eqx.runs.errors import RunError, nearest
from pola_eqx.runs.layers import Layer, dotted
from pola_eqx.runs.values import interpret
from pola_eqx.settings import Argument, Setting

MOST_CASES = 1000


def expand_cases(layers: list[Layer]) -> dict[str, list[Layer]]:
    """The layers of each case that `case` selects, by label, which without cases is ''.

    A case overrides the file that defines it, and is overridden by whatever extends that file.
    """
    named = [layer.settings["case"] for layer in layers if "case" in layer.settings]
    chosen = [interpret("case", name, Argument(str, None, Setting())) for name in named[-1:]]
    owners = [depth for depth, layer in enumerate(layers, 1) if "cases" in layer.settings]
    plain = [layer.without("case", "cases") for layer in layers]
    if not owners:
        if chosen:
            raise RunError("case: this experiment has no cases")
        return {"": plain}

    depth, owner = owners[-1], layers[owners[-1] - 1]
    cases = owner.settings["cases"]
    if not (isinstance(cases, dict) and cases and all(isinstance(c, dict) for c in cases.values())):
        raise RunError("cases: expected a table for each case, such as [cases.NAME]")
    expanded = {
        label: [*plain[:depth], *(Layer(each, owner.path) for each in own), *plain[depth:]]
        for name in cases
        for label, own in _points(name, _lineage(name, cases)).items()
        if chosen in ([], [name], [label])
    }
    if not expanded:
        hint = nearest(chosen[0], cases)
        raise RunError(f"case: there is no case {chosen[0]!r}; {hint}")
    if len(expanded) > MOST_CASES:
        raise RunError(f"cases: at most {MOST_CASES} are allowed, and these are {len(expanded)}")
    return expanded


def _lineage(name: str, cases: dict[str, dict]) -> list[dict[str, Any]]:
    """A case after those that it extends."""
    names = [name]
    while (parent := cases[names[0]].get("extends")) is not None:
        if not isinstance(parent, str) or parent not in cases or parent in names:
            raise RunError(f"cases.{names[0]}.extends: expected another case, got {parent!r}")
        names.insert(0, parent)
    return [
        {key: value for key, value in cases[each].items() if key != "extends"} for each in names
    ]


def _points(name: str, lineage: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """The case, or one point for each place in the lists of its `vary` table."""
    where, own, varied = f"cases.{name}", [], {}
    for case in lineage:
        if not isinstance(vary := case.pop("vary", {}), dict):
            raise RunError(f"{where}.vary: expected a table of lists")
        own.append(dotted(case, where))
        varied = {k: v for k, v in varied.items() if k not in own[-1]} | dotted(vary, where)
    if not varied:
        return {name: own}
    lengths = {len(values) if isinstance(values, list) else 0 for values in varied.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise RunError(f"{where}.vary: expected lists that all have the same length")
    first, points = next(iter(varied)), {}
    for values in zip(*varied.values(), strict=True):
        label = f"{name} {first}={values[0]}"
        if label in points:
            raise RunError(f"{where}.vary.{first}: {values[0]} is listed twice")
        points[label] = [*own[:-1], own[-1] | dict(zip(varied, values, strict=True))]
    return points
