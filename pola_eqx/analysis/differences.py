"""Tests of whether runs differ, and the sentences that report them."""

import itertools
import math
from collections.abc import Iterator, Sequence

from pola_eqx.analysis.entries import Entry
from pola_eqx.analysis.findings import Row, TextTable
from pola_eqx.analysis.statistics import (
    LEVEL,
    Difference,
    difference_in_scores,
    difference_in_success,
    holm_corrected,
)
from pola_eqx.core.console import log
from pola_eqx.evaluation.score_names import is_upper_bound

MAX_COMPARED = 50


def find_differences(
    games: dict[str, list[Entry]], scores: Sequence[str], seatings: int
) -> tuple[list[Row], list[str | TextTable]]:
    """Return the rows of `differences.csv`, and what to print."""
    printed = []
    if compared := _differences(games, scores):
        printed += _told_differences(
            compared, max(len(x.independent) for own in games.values() for x in own)
        )
    elif len(games) > seatings:
        printed += [
            "Runs on different games are not tested against each other, unless with --same-game."
        ]
    if seatings > 1:
        printed += ["Agents in different seats are not tested against each other."]
    return compared, printed


def _differences(games: dict[str, list[Entry]], scores: Sequence[str]) -> list[Row]:
    """A row for each pair of finished runs in a section, for their success and for each score."""
    rows = []
    for game, entries in games.items():
        if len(finished := [entry for entry in entries if entry.summary]) > MAX_COMPARED:
            log(f"More than {MAX_COMPARED} runs on one game are not tested for differences.")
            continue
        for ours, theirs in itertools.combinations(finished, 2):
            if ours.folder != theirs.folder:  # one run's groups are not independent
                pair = {"game": game, "run": ours.label, "other": theirs.label}
                rows += [
                    pair | {"score": name} | difference._asdict()
                    for name, difference in _tests(ours, theirs, scores)
                ]
    corrected = holm_corrected([row["p"] for row in rows])
    return [
        row | {"corrected_p": p, "differ": p < LEVEL}
        for row, p in zip(rows, corrected, strict=True)
    ]


def _told_differences(rows: list[Row], seeds: int) -> list[str | TextTable]:
    """List the pairs that differ, with the better run first. No run has more than `seeds`."""
    # Even if one run's seeds all beat the other's, the test's p is the chance of such an order.
    needed = next(n for n in itertools.count(1) if 2 / math.comb(2 * n, n) * len(rows) < LEVEL)
    if seeds < needed:
        return [
            f"Too few seeds to show any difference: {len(rows)} comparisons need {needed} a run."
        ]
    better: dict[tuple[str, str], list[str]] = {}
    for row in filter(lambda row: row["differ"], rows):
        pair = row["run"], row["other"]
        order = pair if row["chance_better"] > 0.5 else pair[::-1]
        better.setdefault(order, []).append(f"{row['score']} (p = {row['corrected_p']:.2g})")
    method = f"at the {LEVEL:.0%} level, with Holm's correction for {len(rows)} comparisons"
    if not better:
        return [f"No two runs were shown to differ {method}."]
    lines = [[*pair, ", ".join(scores)] for pair, scores in better.items()]
    return [
        f"These runs differ {method}.",
        "The tests rank the seeds, so a mean may point the other way.",
        TextTable(["usually better", "usually worse", "in"], lines, text_columns=3),
    ]


def _tests(ours: Entry, theirs: Entry, scores: Sequence[str]) -> Iterator[tuple[str, Difference]]:
    if ours.succeeded and theirs.succeeded and ours.summary["success"] == theirs.summary["success"]:
        successes = ours.independent_successes, theirs.independent_successes
        yield "success", difference_in_success(*successes)
    for name in scores:
        if all(name in each.curves and each.spreads[name].seeds.any() for each in (ours, theirs)):
            sign = -1 if is_upper_bound(name) else 1
            finals = (sign * each.final(name)[each.independent] for each in (ours, theirs))
            yield name, difference_in_scores(*finals)
