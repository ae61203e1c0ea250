"""A plan's searches in words, for `pola-eqx show`."""

import collections
import json
import math

from pola_eqx.config.search import MAX_TRIALS, Axis, Protocol, Range, ends, grid, size
from pola_eqx.errors import SettingError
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
    trials, skipped = _distinct_trials(case, protocol.trials)
    if case.own_fault:
        keys.append(f"Its own values are impossible, and searched ones stand in: {case.own_fault}")
    if skipped:
        keys.append(f"It skips impossible values, such as these: {skipped}")
    updates = ends(case.space.get("updates", [case.base.schedule.updates]))
    span = " to ".join(dict.fromkeys(str(int(bound(updates))) for bound in (min, max)))
    counts = {"trial": trials, "seed": protocol.seeds, "update": span}
    budget = " x ".join(f"{n} {noun}{'s' * (str(n) != '1')}" for noun, n in counts.items())
    fewer = f" (no more of the {protocol.trials} trials differ)" * (trials < protocol.trials)
    return [f"{budget}{fewer}, judged by {objective_name(case)}", *keys]


def _distinct_trials(case: Case, most: int) -> tuple[int, SettingError | None]:
    """Count them up to `most` without tracing an update, and return the first refusal met."""
    if size(case.space) == math.inf:
        return most, None
    identities, refusal = [], None
    for values in grid(case.space):
        try:
            identity = case.loader.trial(values, case.experiment(values, {})).identity
        except SettingError as error:
            refusal = refusal or error
            continue
        identities += [] if identity in identities else [identity]
        if len(identities) == most:
            break
    return len(identities) if size(case.space) <= MAX_TRIALS else most, refusal


def _axis_text(axis: Axis) -> str:
    if not isinstance(axis, Range):
        return f"one of {_quoted(axis)}"
    return f"{axis.low} to {axis.high}" + ", whole" * axis.is_whole + ", log" * axis.log


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
