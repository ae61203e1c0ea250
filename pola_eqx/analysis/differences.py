"""Whether two runs on one game differ, allowing for how many comparisons a report makes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from pola_eqx.analysis.entries import Entry
from pola_eqx.analysis.statistics import (
    LEVEL,
    Difference,
    difference_in_scores,
    difference_in_success,
    holm_corrected,
)
from pola_eqx.config.score_names import is_upper_bound
from pola_eqx.core.console import log, show_table

MAX_COMPARED = 50


def differences(games: dict[str, list[Entry]], scores: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each pair of finished runs in a section, for their success and for each score."""
    rows = []
    for game, entries in games.items():
        if len(finished := [entry for entry in entries if entry.summary]) > MAX_COMPARED:
            log(f"More than {MAX_COMPARED} runs on one game are not tested for differences.")
            continue
        for ours, theirs in itertools.combinations(finished, 2):
            if ours.variant is not theirs.variant:  # one run's groups are not independent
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


def show_differences(rows: list[dict[str, Any]], seeds: int) -> None:
    """Print the pairs that differ, with the better run first. No run has more than `seeds`."""
    # Even if one run's seeds all beat the other's, the test's p is the chance of such an order.
    needed = next(n for n in itertools.count(1) if 2 / math.comb(2 * n, n) * len(rows) < LEVEL)
    if seeds < needed:
        log(f"Too few seeds to show any difference: {len(rows)} comparisons need {needed} a run.")
        return
    better: dict[tuple[str, str], list[str]] = {}
    for row in filter(lambda row: row["differ"], rows):
        pair = row["run"], row["other"]
        order = pair if row["chance_better"] > 0.5 else pair[::-1]
        better.setdefault(order, []).append(f"{row['score']} (p = {row['corrected_p']:.2g})")
    method = f"at the {LEVEL:.0%} level, with Holm's correction for {len(rows)} comparisons"
    if not better:
        log(f"No two runs were shown to differ {method}.")
        return
    log(
        f"These runs differ {method}.\nThe tests rank the seeds, so a mean may point the other way."
    )
    lines = [[*pair, ", ".join(scores)] for pair, scores in better.items()]
    show_table(["usually better", "usually worse", "in"], lines, text_columns=3)


def _tests(ours: Entry, theirs: Entry, scores: Sequence[str]) -> Iterator[tuple[str, Difference]]:
    if ours.succeeded and theirs.succeeded and ours.summary["success"] == theirs.summary["success"]:
        yield (
            "success",
            difference_in_success(ours.independent_successes, theirs.independent_successes),
        )
    for name in scores:
        if all(name in each.curves and each.spreads[name].seeds.any() for each in (ours, theirs)):
            sign = -1 if is_upper_bound(name) else 1
            finals = (sign * each.final(name)[each.independent] for each in (ours, theirs))
            yield name, difference_in_scores(*finals)
