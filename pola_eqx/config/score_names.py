"""The scores that an experiment's settings name."""

from collections.abc import Collection
from typing import Any

from pola_eqx.config.errors import nearest
from pola_eqx.config.groups import under
from pola_eqx.config.options import Report
from pola_eqx.evaluation.score_names import ALL, WITH_STATISTIC, find_score


def asks_for(metric: str, settings: dict[str, Any]) -> bool:
    """Whether `success` or `report.scores` names `metric`, alone or with a statistic."""
    named = [*under("success.", settings), *Report(settings.get("report.scores", ())).scores]
    return any(find_score(name, [metric]) for name in named)


def why_unknown(name: str, metrics: Collection[str], groups: Collection[str]) -> str | None:
    """Say why `name` is no score of these `metrics` and `groups`, or return None if it is one."""
    if score := find_score(name, metrics):
        if score.group in ("", ALL, *groups):
            return None
        return f"there is no group {score.group!r}; {nearest(score.group, [*groups, ALL])}"
    group, dot, rest = name.rpartition(".")
    match = WITH_STATISTIC.fullmatch(rest)
    prefixes = [f"{match['statistic']}_"] if match else ["", "worst_"]
    known = [group + dot + prefix + metric for prefix in prefixes for metric in metrics]
    listing = f"choose from {', '.join(metrics)}, alone or after worst_, best_ or q1_ to q99_"
    return f"there is no score {name!r}; {nearest(name, known, otherwise=listing)}"
