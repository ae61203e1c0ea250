"""The table of a report's final scores: on the screen, in `table.csv` and in `table.tex`."""

import math
from collections.abc import Sequence

import numpy as np

from pola_eqx.analysis.entries import Entry
from pola_eqx.analysis.findings import Findings, Row, TextTable
from pola_eqx.analysis.latex import latex_table
from pola_eqx.analysis.statistics import spread_over_seeds
from pola_eqx.evaluation.score_names import FOUND_TFT, FOUND_TFT_EVER, ROUNDS, SECONDS

_BESIDE_THE_MEAN = ("lowest", "highest", "median", "median_low", "median_high")


def final_cells(entry: Entry, scores: Sequence[str]) -> Row:
    """An entry's success, its cost a seed, and how each of `scores` is spread at the end."""
    seeds, succeeded = len(entry.seeds), sum(entry.succeeded) if entry.succeeded else None
    low, high = (None, None) if succeeded is None else entry.success_interval
    cells = {
        "succeeded": succeeded,
        "seeds": seeds,
        "success_rate": None if succeeded is None else succeeded / seeds,
        "success_low": low,
        "success_high": high,
        "failed": entry.failed,
        "update": entry.updates[-1],
        "updates": entry.variant.settings["updates"],
        **{name: cost[-1] for name, cost in entry.mean_costs.items()},
    }
    for name in scores:
        spread = spread_over_seeds(entry.final(name)[None], entry.independent)
        cells[name] = spread.mean[0]
        cells |= {f"{name}_{each}": getattr(spread, each)[0] for each in _BESIDE_THE_MEAN}
    return cells


def final_table(games: dict[str, list[Entry]], scores: Sequence[str]) -> Findings:
    """Return `table.csv`, `table.tex` and the table to print."""
    entries = {entry: game for game, players in games.items() for entry in players}
    cells = [final_cells(entry, scores) for entry in entries]
    named = [
        {"run": entry.label, "case": entry.variant.case, "game": game}
        for entry, game in entries.items()
    ]
    rows = [names | own for names, own in zip(named, cells, strict=True)]

    columns = {
        "section" if any(x.seats for x in entries) else "game": list(entries.values()),
        "run": [entry.contender for entry in entries],
        "success [95%]": [_success(row) for row in cells],
        **{
            name: [_score(*each, name) for each in zip(entries, cells, strict=True)]
            for name in scores
        },
        "seeds": [_seeds(row) for row in cells],
        "update": [_update(row) for row in cells],
        "rounds": [_cost(row[ROUNDS]) for row in cells],
        "seconds": [_cost(row[SECONDS]) for row in cells],
    }
    columns = {name: each for name, each in columns.items() if any(each)}
    header, lines = list(columns), list(zip(*columns.values(), strict=True))
    first = header.index("run")
    sections: dict[str, list[Sequence[str]]] = {game: [] for game in games}
    for game, line in zip(entries.values(), lines, strict=True):
        sections[game].append(line[first:])
    printed = [
        "\nA score is the mean over seeds (lowest, highest). Rounds and seconds are one seed's.",
        TextTable(header, lines, text_columns=first + 1),
    ]
    if copied := [
        f"{entry.label} has {len(entry.independent)} in {len(entry.seeds)} seeds"
        for entry in entries
        if len(entry.independent) < len(entry.seeds)
    ]:
        printed += [f"Intervals and tests count only independent trainings: {'; '.join(copied)}."]
    texts = {"table.tex": latex_table(header[first:], sections)}
    return Findings({"table.csv": rows}, {}, printed, texts)


def _success(row: Row) -> str:
    if row["succeeded"] is None:
        return ""
    return "{succeeded}/{seeds} [{success_low:z.2f}, {success_high:z.2f}]".format(**row)


def _score(entry: Entry, row: Row, name: str) -> str:
    if math.isnan(mean := row[name]):
        return "-"
    # In a pool, a seed has the share of its agents that pass.
    if name in (FOUND_TFT, FOUND_TFT_EVER) and np.isin(entry.final(name), (0, 1)).all():
        return f"{round(mean * row['seeds'])}/{row['seeds']}"
    extremes = f" ({row[f'{name}_lowest']:z.3f}, {row[f'{name}_highest']:z.3f})"
    return f"{mean:z.3f}{extremes if row['seeds'] > 1 else ''}"


def _seeds(row: Row) -> str:
    if row["succeeded"] is not None and not row["failed"]:  # so the success has said it
        return ""
    return f"{row['seeds']} ({row['failed']} failed)" if row["failed"] else str(row["seeds"])


def _update(row: Row) -> str:
    is_at_its_end = row["update"] == row["updates"]
    return "" if is_at_its_end else "{update}/{updates}".format(**row)


def _cost(amount: float) -> str:
    """Three digits, with a suffix for thousands, millions or billions."""
    if not amount > 0:
        return ""
    amount = float(f"{amount:.3g}")
    thousands = min(max(0, int(math.log10(amount) // 3)), 3)
    return f"{amount / 1000**thousands:g}{('', 'k', 'M', 'G')[thousands]}"
