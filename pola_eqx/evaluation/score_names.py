"""The names by which `success` and `report.scores` refer to scores.

A plain name, such as `self_play`, is the mean over the agents that learn. `worst_self_play`,
`best_self_play` and `q10_self_play` are their lowest, their highest and their 10% quantile.
`investors.worst_self_play` is over one group, and `all.worst_self_play` over every agent. Of
`nash_gain`, less is better: its worst is the highest, and `success` bounds it from above.
"""

import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from pola_eqx.evaluation.nash import NASH_GAIN

FOUND_TFT, FOUND_TFT_EVER = "found_tft", "found_tft_ever"
ROUNDS, SECONDS = "rounds_played", "device_seconds"  # what a seed's training has cost
FROM_EVERY_SEAT = "vs_copy", NASH_GAIN  # left out unless the agents may sit anywhere
IN_TRIALS = "vs_learners", "learners_earn"  # what a shaper and its learners earn in trials
OF_SHAPERS = *IN_TRIALS, "vs_shapers"
LOWER_BOUNDS = "lower_bounds"  # in a summary, the metrics whose true values may be higher
ALL = "all"  # stands for every agent, unless a group has that name

_SOCIAL = "discrimination", "lead_over_defector", "gift", "punish"
WITH_STATISTIC = re.compile(r"(?P<statistic>worst|best|q[1-9]?[0-9])_(?P<metric>.+)")


@dataclasses.dataclass(frozen=True)
class Score:
    """A metric, a statistic over agents, and the `group` of those agents, if one is named.

    The statistic is `mean`, `worst`, `best`, or `q` and a percentage.
    """

    metric: str
    statistic: str = "mean"
    group: str = ""

    def over_agents(
        self,
        values: Float[np.ndarray, "*batch agent"],
        among: bool | Bool[np.ndarray, "..."] = True,
    ) -> Float[np.ndarray, " *batch"]:
        """The statistic of the agents `among` that have a value.

        A reward needs all of them to have one, unless only shapers in trials can earn it.
        """
        values, members = np.where(among, values, np.nan), np.broadcast_to(among, values.shape)
        agents = np.asarray((~np.isnan(values)).sum(axis=-1))
        if self.statistic == "mean":
            result = np.nansum(values, axis=-1) / np.maximum(agents, 1)
        else:
            ranks = np.asarray(self._rank(agents))[..., None]
            result = np.take_along_axis(np.sort(values, axis=-1), ranks, axis=-1)[..., 0]
        needs_all = self.is_cost or (is_reward(self.metric) and self.metric not in OF_SHAPERS)
        needed = members.sum(axis=-1) if needs_all else 1
        return np.where(agents >= np.maximum(needed, 1), result, np.nan)

    def _rank(self, agents: Int[np.ndarray, "..."]) -> Any:
        """Count the agents who come below the one whose value counts."""
        if self.statistic in ("worst", "best"):
            is_lowest = (self.statistic == "worst") != self.is_cost
            return np.zeros_like(agents) if is_lowest else agents - 1
        # Never interpolated, so that q10 >= x exactly when at least 90% of the agents reach x, and
        # of a cost, q90 <= x exactly when 90% do.
        below = int(self.statistic.removeprefix("q")) * agents
        return np.maximum(below - 1, 0) // 100 if self.is_cost else below // 100

    @property
    def is_cost(self) -> bool:
        """True if less of it is better."""
        return self.metric == NASH_GAIN


def is_upper_bound(name: str) -> bool:
    """Return True if `success` asks for that score to be at most its number, and not at least."""
    return find_score(name, [NASH_GAIN]) is not None


def find_score(name: str, metrics: Collection[str]) -> Score | None:
    """Parse `name`, or return None. A metric's own name wins over a group's or a statistic's."""
    head, _, rest = name.partition(".")
    for group, own in [("", name), (head, rest)] if head and rest else [("", name)]:
        if own in metrics:
            return Score(own, group=group)
        match = WITH_STATISTIC.fullmatch(own)
        if match and match["metric"] in metrics:
            return Score(match["metric"], match["statistic"], group)
    return None


def usual_scores(metrics: Collection[str]) -> list[str]:
    """Return those of `metrics` that reports and figures show unless others are chosen."""
    rewards = IN_TRIALS if IN_TRIALS[0] in metrics else ()
    found = [name for name in (*rewards, "self_play", "vs_always_defect") if name in metrics]
    return [*found, *social_scores(metrics)]


def social_scores(metrics: Collection[str]) -> list[str]:
    """Return the scores of a society and of side actions, which tables show by default."""
    found = [name for name in _SOCIAL if name in metrics]
    return ["cooperation", *found] if found and "cooperation" in metrics else found


def is_reward(metric: str) -> bool:
    """Return True if a metric is a reward per round."""
    metric = metric.rpartition(".")[2]
    return metric == "self_play" or metric.startswith("vs_")
