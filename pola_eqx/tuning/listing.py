"""A plan's searches in words, for `pola-eqx show`."""

import collections
import json

from pola_eqx.config.search import Axis, Protocol, Range, ends, size
from pola_eqx.tuning.case import Case
from pola_eqx.tuning.plan import Plan, objective_name


def describe_searches(plan: Plan) -> list[str]:
    """Return lines with each case's budget, objective and space. Like points share theirs."""
    by_case = collections.defaultdict(dict)
    for label, case in plan.cases.items():
        by_case[case.base.point.case][label] = _describe(case, plan.protocol)
    lines = []
    for name, points in by_case.items():
        first, *others = points.values()
        if others and all(each == first for each in others):
            entries = {f"{_quoted(name)}, at each of its {len(points)} points: ": first}
        else:
            entries = {label and f"{_quoted(label)}: ": own for label, own in points.items()}
        for heading, (budget, *keys) in entries.items():
            lines += [f"  {heading}{budget}", *(f"    {' '.join(x.split())}" for x in keys)]
    return lines


def _describe(case: Case, protocol: Protocol) -> list[str]:
    keys = [f"{key}: {_axis_text(axis)}" for key, axis in case.space.items()]
    keys += [f"{key}: not searched, {reason}" for key, reason in case.left_out.items()]
    if not case.space:
        return ["nothing", *keys]
    if case.own_fault:
        keys.append(f"Its own values are impossible, and searched ones stand in: {case.own_fault}")
    updates = ends(case.space.get("updates", [case.base.schedule.updates]))
    span = " to ".join(dict.fromkeys(str(int(bound(updates))) for bound in (min, max)))
    trials = min(protocol.trials, size(case.space))
    counts = {"trial": trials, "seed": protocol.seeds, "update": span}
    budget = " x ".join(f"{n} {noun}{'s' * (str(n) != '1')}" for noun, n in counts.items())
    return [f"up to {budget}, judged by {objective_name(case)}", *keys]


def _axis_text(axis: Axis) -> str:
    if not isinstance(axis, Range):
        return f"one of {_quoted(axis)}"
    return f"{axis.low} to {axis.high}" + ", whole" * axis.is_whole + ", log" * axis.log


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
