"""Comparing runs: success rates, every seed's scores, tests of differences, and figures."""

import math
from collections.abc import Sequence

import numpy as np

from pola_eqx.analysis.comparison import (
    Against,
    comparing_figures,
    label_of,
    title_of,
)
from pola_eqx.analysis.differences import find_differences
from pola_eqx.analysis.entries import (
    SUCCESS,
    Entry,
    Sections,
    as_text,
    in_sections,
    metrics_in,
    to_show,
)
from pola_eqx.analysis.findings import Findings, Row, TextTable, as_rows, grouped
from pola_eqx.analysis.latex import latex_table
from pola_eqx.analysis.words import as_heading, score_in_words
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import (
    FOUND_TFT,
    FOUND_TFT_EVER,
    LOWER_BOUNDS,
    ROUNDS,
    SECONDS,
    find_score,
    is_reward,
    usual_scores,
)

OTHER_COLUMNS = {SUCCESS: "success [95%]", ROUNDS: "rounds", SECONDS: "seconds"}  # as printed
_BESIDE_THE_MEAN = ("lowest", "highest", "median", "median_low", "median_high")


def compare(
    entries: list[Entry],
    scores: Sequence[str],
    against: Against,
    same_game: bool,
    columns: Sequence[str] = (),
) -> Findings:
    """Compare the entries in `scores`, or else in the usual ones, with curves `against` that cost.

    With `same_game`, only their seats keep entries apart, whatever their games. `table.tex` has the
    `columns`, which are among the scores and the `OTHER_COLUMNS`, or else success and the scores.
    """
    metrics = _metrics(entries)
    scores = scores or usual_scores(metrics)
    sections = to_show(in_sections(entries, same_game), [SUCCESS, *scores])
    figures = comparing_figures(entries, scores, against, same_game)
    rows, shown = _final_table(sections, scores)
    tables = {
        "table.csv": rows,
        "report.csv": [_first_cells(x, metrics) | _final_cells(x, _metrics([x])) for x in entries],
        "seeds.csv": [row for entry in entries for row in _seed_rows(entry, metrics)],
        "curves.csv": [row for entry in entries for row in _curve_rows(entry)],
    }
    latex = _in_latex(sections, shown, scores, columns)
    seatings = len({entry.seats for entry in shown})
    compared, conclusions = find_differences(sections, scores, seatings, same_game)
    tables |= {"differences.csv": compared} if compared else {}
    bounded = _lower_bounds({entry: entry.label for entry in shown}, scores)
    printed = [*_to_print(sections, shown, scores), *bounded, *conclusions]
    return Findings(tables, figures, printed, {"table.tex": latex})


def _metrics(entries: Sequence[Entry]) -> list[str]:
    """The names that any entry has, with the rewards first."""
    names = dict.fromkeys(name for entry in entries for name in entry.curves)
    return sorted(names, key=lambda name: not is_reward(name))


def _first_cells(entry: Entry, metrics: Sequence[str]) -> Row:
    cells = entry.columns(metrics).items()
    return {key: as_text(x) if isinstance(x, list | dict) else x for key, x in cells}


def _seed_rows(entry: Entry, metrics: Sequence[str]) -> list[Row]:
    columns = {
        "seed": entry.seeds,
        "succeeded": entry.succeeded or [None] * len(entry.seeds),
        **{name: cost[-1] for name, cost in entry.costs.items()},
        **{name: entry.final(name) for name in _metrics([entry])},
    }
    return as_rows(_first_cells(entry, metrics), columns)


def _curve_rows(entry: Entry) -> list[Row]:
    return [
        {"run": entry.label, "case": entry.case, "metric": name, "update": update}
        | {column: values[index] for column, values in (entry.mean_costs | vars(spread)).items()}
        for name, spread in entry.spreads.items()
        for index, update in enumerate(entry.updates)
        if spread.seeds[index]
    ]


def _final_cells(entry: Entry, scores: Sequence[str]) -> Row:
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
        "updates": entry.settings["updates"],
        **{name: cost[-1] for name, cost in entry.mean_costs.items()},
    }
    for name in scores:
        spread = entry.final_spread(name)
        cells |= {name: spread["mean"]} | {f"{name}_{x}": spread[x] for x in _BESIDE_THE_MEAN}
    return cells


def _final_table(sections: Sections, scores: Sequence[str]) -> tuple[list[Row], dict[Entry, Row]]:
    """Return the rows of `table.csv`, and each entry's cells as text, by score or other column."""
    entries = {entry: game for game, players in sections.items() for entry in players}
    counted = [name for name in scores if _counts_seeds(name, list(entries))]
    rows, shown = [], {}
    for entry, game in entries.items():
        row = _final_cells(entry, scores)
        rows.append({"run": entry.label, "case": entry.case, "game": game} | row)
        success = "{succeeded}/{seeds} [{success_low:z.2f}, {success_high:z.2f}]"
        shown[entry] = {
            SUCCESS: success.format(**row) if entry.succeeded else "",
            **{name: _score(entry, name, name in counted) for name in scores},
            **{name: _cost(row[name]) for name in (ROUNDS, SECONDS)},
        }
    return rows, shown


def _to_print(
    sections: Sections, shown: dict[Entry, Row], scores: Sequence[str]
) -> list[str | TextTable]:
    """Return the table, less any column that is empty, and the sentences that explain it."""
    section, lines = "section" if any(entry.seats for entry in shown) else "game", []
    for title, entries in sections.items():
        for entry in entries:
            cells = [(OTHER_COLUMNS.get(name, name), text) for name, text in shown[entry].items()]
            failed = f" ({entry.failed} failed)" * bool(entry.failed)
            # A success has told the number of seeds.
            seeds = f"{len(entry.seeds)}{failed}" if failed or not entry.succeeded else ""
            update, updates = entry.updates[-1], entry.settings["updates"]
            progress = ("seeds", seeds), ("update", f"{update}/{updates}" * (update != updates))
            first = (section, title), ("run", entry.contender)
            lines.append([*first, *cells[:-2], *progress, *cells[-2:]])
    columns = [column for column in zip(*lines, strict=True) if any(text for _, text in column)]
    rows = [[text for _, text in line] for line in zip(*columns, strict=True)]
    table = TextTable([column[0][0] for column in columns], rows, 1 + any(sections))
    costs = " and ".join(OTHER_COLUMNS[x] for x in (ROUNDS, SECONDS) if _is_filled(x, shown))
    meaning = "A score is the mean over the seeds that have a value (lowest, highest)."
    meaning += f" The {costs} are a seed's, on average." if costs else ""
    lacking = [f"{x.label} has {each}" for x in shown for each in _lacking(x, scores, scores)]
    lacking = [f"Not every seed has a value: {'; '.join(lacking)}."] if lacking else []
    return [f"\n{meaning}", table, *lacking, *_copies({entry: entry.label for entry in shown})]


def _in_latex(
    sections: Sections, shown: dict[Entry, Row], scores: Sequence[str], asked: Sequence[str]
) -> str:
    """Return `table.tex`, with notes of whatever its columns would otherwise hide."""
    columns = list(dict.fromkeys(asked)) or [SUCCESS] * _is_filled(SUCCESS, shown) + list(scores)
    for name in columns:
        if not _is_filled(name, shown):
            raise RunError(f"--score: none of these runs has recorded any {name}")
    sections = to_show(sections, columns)
    shown = {entry: shown[entry] for own in sections.values() for entry in own}
    metrics, scores = metrics_in(list(shown)), [name for name in columns if name in scores]
    names = {entry: label_of(entry) + entry.suffix for entry in shown}
    rows = {
        title_of(title, own): [
            [names[x], *(shown[x][name] or "-" for name in columns)] for x in own
        ]
        for title, own in sections.items()
    }
    seeds = sorted({len(entry.seeds) for entry in shown})
    notes = []
    if any("(" in cells[name] for cells in shown.values() for name in scores):
        counts = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
        notes += [f"Scores: the mean over {counts} seeds (lowest, highest)."]
    if SUCCESS in columns:
        notes += ["Success: the seeds that succeed [95% interval of their share].", *_copies(names)]
    notes += _lower_bounds(names, scores)
    words = [score_in_words(name, metrics) for name in scores]
    for title, own in sections.items():
        where = f" ({title_of(title, own)})" if title else ""
        for name, word in zip(scores, words, strict=True):
            if len({x.meanings[name] for x in own if x.final_spread(name)["seeds"]}) > 1:
                notes += [f"The rows{where} do not measure {word} alike."]
        for entry in own:
            told = [f"has failed in {entry.failed} of {len(entry.seeds)} seeds"] * bool(
                entry.failed
            )
            told += [f"has {each}" for each in _lacking(entry, scores, words)]
            update, updates = entry.updates[-1], entry.settings["updates"]
            if update != updates and entry.failed < len(entry.seeds):
                told.append(f"is at update {update} of {updates}")
            notes += [f"{names[entry]}{where} {' and '.join(told)}."] if told else []
    return latex_table(["", *(as_heading(name, metrics) for name in columns)], rows, notes)


def _is_filled(column: str, shown: dict[Entry, Row]) -> bool:
    return any(cells[column] for cells in shown.values())


def _lacking(entry: Entry, scores: Sequence[str], names: Sequence[str]) -> list[str]:
    """Tell the scores, by their `names`, that only some of an entry's seeds have."""
    counts = {x: entry.final_spread(score)["seeds"] for x, score in zip(names, scores, strict=True)}
    return [
        f"{', '.join(own)} in {count} of {len(entry.seeds)} seeds"
        for count, own in grouped(counts, counts.__getitem__).items()
        if 0 < count < len(entry.seeds)
    ]


def _copies(names: dict[Entry, str]) -> list[str]:
    copied = "; ".join(
        f"{name} has {len(entry.independent)} in {len(entry.seeds)} seeds"
        for entry, name in names.items()
        if len(entry.independent) < len(entry.seeds)
    )
    return [f"Intervals and tests count only independent trainings: {copied}."] if copied else []


def _lower_bounds(names: dict[Entry, str], scores: Sequence[str]) -> list[str]:
    bounded = ", ".join(
        name
        for entry, name in names.items()
        if any(find_score(score, entry.summary.get(LOWER_BOUNDS, [])) for score in scores)
    )
    return [f"With a memory, the Nash gain is only a lower bound: {bounded}."] if bounded else []


def _counts_seeds(score: str, entries: Sequence[Entry]) -> bool:
    """Return True if each seed passed a test or failed. In a pool, only some agents may."""
    finals = np.concatenate([entry.final(score) for entry in entries])
    is_test = find_score(score, (FOUND_TFT, FOUND_TFT_EVER)) is not None
    return is_test and bool(np.isin(finals[~np.isnan(finals)], (0, 1)).all())


def _score(entry: Entry, name: str, as_count: bool) -> str:
    spread = entry.final_spread(name)
    if not spread["seeds"]:
        return "-"
    if as_count:
        return f"{round(spread['mean'] * spread['seeds'])}/{spread['seeds']}"
    extremes = " ({lowest:z.3f}, {highest:z.3f})" if spread["seeds"] > 1 else ""
    return f"{{mean:z.3f}}{extremes}".format(**spread)


def _cost(amount: float) -> str:
    """Three digits, with a suffix for thousands, millions or billions."""
    if not amount > 0:
        return ""
    amount = float(f"{amount:.3g}")
    thousands = min(max(0, int(math.log10(amount) // 3)), 3)
    return f"{amount / 1000**thousands:g}{('', 'k', 'M', 'G')[thousands]}"
