"""Statistics over seeds that assume nothing about how the scores are distributed.

A seed either cooperates or collapses, and an interval for the mean cannot allow for a collapse
that a few seeds happen not to show. So there is none. A share and a median have intervals that
hold whatever the distribution.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

LEVEL = 0.05  # the chance that an interval misses, or that any difference is claimed in error
_MAX_EXACT_PAIRS = 2500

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


def wilson_interval(successes: int, seeds: int) -> tuple[float, float]:
    """The interval of a success rate."""
    low, high = scipy.stats.binomtest(successes, seeds).proportion_ci(1 - LEVEL, method="wilson")
    return float(low), float(high)


def difference_in_success(ours: Sequence[bool], theirs: Sequence[bool]) -> Difference:
    """By Fisher's exact test."""
    counts = [[sum(each), len(each) - sum(each)] for each in (ours, theirs)]
    chance = 0.5 + (np.mean(ours) - np.mean(theirs)) / 2
    _, p = np.array(scipy.stats.fisher_exact(counts))
    return Difference(float(chance), float(p))


def difference_in_scores(ours: BySeed, theirs: BySeed) -> Difference:
    """By Mann and Whitney's test. More is better, and a seed without a value ranks last."""
    ours, theirs = (np.where(np.isnan(each), -np.inf, each) for each in (ours, theirs))
    pairs = len(ours) * len(theirs)
    wins, p = scipy.stats.mannwhitneyu(ours, theirs, method="asymptotic")
    if pairs <= _MAX_EXACT_PAIRS:
        p = _exact_p(*sorted((ours, theirs), key=len))
    return Difference(float(wins / pairs), float(p))


def _exact_p(fewer: BySeed, more: BySeed) -> float:
    """Over all the ways to deal out the ranks. SciPy's exact method takes no account of ties."""
    ranks = (2 * scipy.stats.rankdata(np.concatenate([fewer, more]))).astype(int)  # ties are halves
    count = len(fewer)
    ways = np.zeros((count + 1, count * ranks.max() + 1))  # to reach each sum with so many ranks
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    chances, observed = ways[count] / ways[count].sum(), ranks[:count].sum()
    return min(1.0, 2 * float(min(chances[: observed + 1].sum(), chances[observed:].sum())))


def holm_corrected(p_values: Sequence[float]) -> list[float]:
    """p-values that allow for all of the tests having been made."""
    order = np.argsort(p_values)
    scaled = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(scaled, 1)[np.argsort(order)].tolist()
