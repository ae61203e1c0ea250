"""The scores that an experiment's settings name."""

from collections.abc import Collection
from typing import Any

from pola_eqx.config.errors import nearest
from pola_eqx.config.groups import under
from pola_eqx.config.options import Report
from pola_eqx.evaluation.score_names import WITH_STATISTIC, find_score


def asks_for(metric: str, settings: dict[str, Any]) -> bool:
    """Whether `success` or `report.scores` names `metric`, alone or with a statistic."""
    named = [*under("success.", settings), *Report(settings.get("report.scores", ())).scores]
    return any(find_score(name, [metric]) for name in named)


def nearest_score(name: str, metrics: Collection[str]) -> str:
    """The end of a message about a name that `find_score` does not know."""
    match = WITH_STATISTIC.fullmatch(name)
    prefixes = [f"{match['statistic']}_"] if match else ["", "worst_"]
    known = [prefix + metric for prefix in prefixes for metric in metrics]
    listing = f"choose from {', '.join(metrics)}, alone or after worst_, best_ or q1_ to q99_"
    return nearest(name, known, otherwise=listing)
