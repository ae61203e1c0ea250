"""Tests of whether runs differ, and the sentences that report them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pola_eqx.analysis.entries import SUCCESS, Entry
from pola_eqx.analysis.findings import Row, TextTable
from pola_eqx.analysis.statistics import (
    LEVEL,
    BySeed,
    difference_in_scores,
    difference_in_success,
    holm_corrected,
    seeds_needed,
)
from pola_eqx.evaluation.score_names import is_upper_bound

MAX_COMPARED = 50


def find_differences(
    games: dict[str, list[Entry]], scores: Sequence[str], seatings: int, same_game: bool
) -> tuple[list[Row], list[str | TextTable]]:
    """Test each pair of finished runs in a section. Return `differences.csv`, and what to print.

    With `same_game`, scores are tested although their strategies, trials, hooks or code differ.
    """
    rows, notes = [], []
    for game, entries in games.items():
        finished = [entry for entry in entries if entry.summary]
        if len({entry.folder for entry in finished}) > MAX_COMPARED:
            notes.append(
                f"More than {MAX_COMPARED} runs on one game are not tested for differences."
            )
            continue
        for ours, theirs in filter(_are_independent, itertools.combinations(finished, 2)):
            pair = {"game": game, "run": ours.label, "other": theirs.label}
            for name, parts in _common_scores(ours, theirs, scores):
                if why := _why_unlike(ours, theirs, parts, same_game):
                    notes.append(f"{name} is not tested between runs {why}.")
                elif cells := _test(ours, theirs, name):
                    rows.append(pair | {"score": name} | cells)
    for row, p in zip(rows, holm_corrected([row["p"] for row in rows]), strict=True):
        row |= {"corrected_p": p, "differ": p < LEVEL}
    if len(games) > seatings:
        notes.append(
            "Runs on different games are not tested against each other, unless with --same-game."
        )
    if seatings > 1:
        notes.append("Agents in different seats are not tested against each other.")
    return rows, [*(_conclusions(rows) if rows else ()), *dict.fromkeys(notes)]


def _are_independent(pair: tuple[Entry, Entry]) -> bool:
    """Two groups that trained together are not: where one gains, the other may lose."""
    ours, theirs = pair
    shares_training = not set(ours.trainings).isdisjoint(theirs.trainings)
    return ours.folder != theirs.folder and not (shares_training and ours.group != theirs.group)


def _common_scores(
    ours: Entry, theirs: Entry, scores: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield success, if their bounds agree, and the scores that both have, each with its parts.

    Agents that do not learn are tested only in what names their group.
    """
    both = ours, theirs

    def is_about_both(names: Iterable[str]) -> bool:
        return all(x.learns or all(y.startswith(f"{x.group}.") for y in names) for x in both)

    if ours.succeeded and theirs.succeeded:
        bounds = ours.summary[SUCCESS]
        if bounds == theirs.summary[SUCCESS] and is_about_both(bounds):
            yield SUCCESS, list(bounds)
    for name in scores:
        have_it = all(name in each.curves and each.spreads[name].seeds.any() for each in both)
        if have_it and is_about_both([name]):
            yield name, [name]


def _why_unlike(ours: Entry, theirs: Entry, scores: list[str], same_game: bool) -> str | None:
    for one, other in ((ours.meanings[name], theirs.meanings[name]) for name in scores):
        if one.valuation != other.valuation:
            return "unless both sampled it or both valued it exactly, under one discount"
        if one.definition != other.definition and not same_game:
            return "if other strategies, trials, hooks or code define it, unless with --same-game"
    return None


def _test(ours: Entry, theirs: Entry, name: str) -> Row:
    """Return the result and the numbers of seeds behind it, or nothing if a run has none."""
    if name == SUCCESS:
        samples = ours.independent_successes, theirs.independent_successes
        difference = difference_in_success(*samples)
    else:
        samples = _ranked(ours, name), _ranked(theirs, name)
        if not all(map(len, samples)):
            return {}
        difference = difference_in_scores(*samples)
    return difference._asdict() | {"seeds": len(samples[0]), "other_seeds": len(samples[1])}


def _ranked(entry: Entry, score: str) -> BySeed:
    """Return values of which more is better. A lost seed is last, and a sound one may have none."""
    values = entry.final(score) * (-1 if is_upper_bound(score) else 1)
    values = np.where(entry.is_lost, -np.inf, values)[entry.independent]
    return values[~np.isnan(values)]


def _conclusions(rows: list[Row]) -> Iterator[str | TextTable]:
    """List the pairs that differ, with the higher run first, and say if seeds were too few.

    Higher need not be better: a `defector` that earns more, or more `entropy`, may be worse.
    """
    higher: dict[tuple[str, str], list[str]] = {}
    for row in filter(lambda row: row["differ"], rows):
        pair = row["run"], row["other"]
        is_higher = (row["chance_better"] > 0.5) != is_upper_bound(row["score"])
        order = pair if is_higher else pair[::-1]
        higher.setdefault(order, []).append(f"{row['score']} (p = {row['corrected_p']:.2g})")
    method = f"at the {LEVEL:.0%} level"
    method += f", with Holm's correction for {len(rows)} comparisons" * (len(rows) > 1)
    if higher:
        yield f"These runs differ {method}."
        yield "Means may point the other way."
        lines = [[*pair, ", ".join(scores)] for pair, scores in higher.items()]
        yield TextTable(["usually higher", "usually lower", "in"], lines, text_columns=3)
    else:
        yield f"No two runs were shown to differ {method}. That does not show them to be alike."
    needed = seeds_needed(len(rows))
    open_rows = [row for row in rows if row["score"] != SUCCESS and not row["differ"]]
    if any(min(row["seeds"], row["other_seeds"]) < needed for row in open_rows):
        yield f"Too few seeds: below {needed} a run, even winning in every seed may not be enough."
