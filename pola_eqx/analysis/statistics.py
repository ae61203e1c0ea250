"""Statistics over seeds that assume nothing about how the scores are distributed.

A seed either cooperates or collapses, and an interval for the mean cannot allow for a collapse
that a few seeds happen not to show. So there is none. A share and a median have intervals that
hold whatever the distribution, and the test of a difference holds whatever the two distributions.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

LEVEL = 0.05  # the chance that an interval misses, or that any difference is claimed in error

BySeed = Float[np.ndarray, " _seed"]


@dataclasses.dataclass(frozen=True)
class Spread:
    """The spread of a score over the `seeds` that have a value.

    The median's interval is NaN unless every seed has one, and there are at least six.
    """

    mean: Float[np.ndarray, " update"]
    lowest: Float[np.ndarray, " update"]
    highest: Float[np.ndarray, " update"]
    median: Float[np.ndarray, " update"]
    median_low: Float[np.ndarray, " update"]
    median_high: Float[np.ndarray, " update"]
    seeds: Int[np.ndarray, " update"]


class Difference(NamedTuple):
    """The chance that a seed of one run beats one of another, and the p-value of an even chance."""

    chance_better: float
    p: float


def spread_over_seeds(
    curve: Float[np.ndarray, "update seed"], independent: list[int] | None = None
) -> Spread:
    """The spread at each update. The interval rests on the `independent` seeds, or else on all."""
    present = np.isfinite(curve)
    count, ordered = present.sum(axis=1), np.sort(np.where(present, curve, np.nan), axis=1)

    def at(rank: int | Int[np.ndarray, " update"]) -> Float[np.ndarray, " update"]:
        return ordered[np.arange(len(ordered)), rank]

    # The median lies below the k-th seed only if fewer than k seeds fell below it, as coins would.
    sample = np.sort(curve if independent is None else curve[:, independent], axis=1)
    rank = int(scipy.stats.binom.ppf(LEVEL / 2, sample.shape[1], 0.5))
    is_supported = present.all(axis=1) & (rank > 0)
    return Spread(
        mean=np.sum(curve, axis=1, where=present) / np.where(count, count, np.nan),
        lowest=at(0),
        highest=at(count - 1),
        median=(at((count - 1) // 2) + at(count // 2)) / 2,
        median_low=np.where(is_supported, sample[:, rank - 1], np.nan),
        median_high=np.where(is_supported, sample[:, -rank], np.nan),
        seeds=count,
    )


def interval_of_share(successes: int, seeds: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval, which covers at every true rate."""
    low, high = scipy.stats.binomtest(successes, seeds).proportion_ci(1 - LEVEL, method="exact")
    return float(low), float(high)


def difference_in_success(ours: Sequence[bool], theirs: Sequence[bool]) -> Difference:
    """By Fisher's exact test."""
    counts = [[sum(each), len(each) - sum(each)] for each in (ours, theirs)]
    chance = 0.5 + (np.mean(ours) - np.mean(theirs)) / 2
    _, p = np.array(scipy.stats.fisher_exact(counts))
    return Difference(float(chance), float(p))


def difference_in_scores(ours: BySeed, theirs: BySeed) -> Difference:
    """Test whether one run's seeds usually beat the other's. More is better.

    Mann and Whitney's test would ask whether the two distributions are equal, and so find a winner
    where one run's seeds merely split. Pair the seeds off instead: at an even chance, the wins are
    no more spread out than the heads of as many coins. The share of wins among all pairs is a mean
    over all such pairings, so it is no more spread out either (Hoeffding, 1963). Markov's
    inequality for `max(heads - t, 0)`, at the best t, then bounds its tails (Bentkus, 2004).
    """
    wins = (ours[:, None] > theirs).sum() + (ours[:, None] == theirs).sum() / 2
    chance, coins = wins / (len(ours) * len(theirs)), min(len(ours), len(theirs))
    observed, heads = coins * max(chance, 1 - chance), np.arange(coins + 1)
    at_least = scipy.stats.binom.sf(heads - 1, coins, 0.5)
    excess = np.cumsum(at_least[:0:-1])[::-1]  # the mean of max(heads - t, 0), for each t
    below = heads[:-1] < observed
    tail = np.min(excess[below] / (observed - heads[:-1][below]))
    return Difference(float(chance), min(1.0, 2 * float(tail)))


def seeds_needed(comparisons: int) -> int:
    """Count the seeds a run with which a clean sweep in a score is found among so many tests."""
    return math.floor(math.log2(2 * comparisons / LEVEL)) + 1


def holm_corrected(p_values: Sequence[float]) -> list[float]:
    """p-values that allow for all of the tests having been made."""
    order = np.argsort(p_values)
    scaled = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(scaled, 1)[np.argsort(order)].tolist()
