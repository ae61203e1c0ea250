"""A league of rules: its table and its heat map."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
import scipy
from jaxtyping import Float, Int

from pola_eqx.analysis.contenders import Contenders, trial_of
from pola_eqx.analysis.entrants import Entrant, Section, entrants_of, game_as_left
from pola_eqx.analysis.guests import Guests, guest_policies
from pola_eqx.analysis.heat_map import HeatMap, draw_heat_maps
from pola_eqx.analysis.league import TITLE
from pola_eqx.analysis.limits import require_count
from pola_eqx.analysis.statistics import LEVEL
from pola_eqx.config.experiment import Experiment
from pola_eqx.core.console import log, show_table, warn
from pola_eqx.errors import RunError, SettingError
from pola_eqx.estimators.exact import Exact
from pola_eqx.evaluation.rule_league import estimator_rank, meet
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.trained import TrainedRun

TRIALS, STAGES = 256, 100
AGAINST = " against "

Estimate = dict[str, float]
_EMPTY = dict.fromkeys(["reward", "ci95", "lowest", "highest"], math.nan)


def rule_league(
    runs: dict[str, TrainedRun],
    out: Path,
    trials: SupportsIndex = TRIALS,
    stages: SupportsIndex | None = None,
    guests: Guests = (),
    is_square: bool = False,
) -> Columns:
    """Write `rules.csv` and `rules.png` in `out`, print the table, and return the file's.

    If it `is_square`, whole runs enter in the place of groups that cannot take every seat.
    """
    trials = require_count("--trials", trials, 2)
    game = game_as_left(runs, sampled_rounds({x: run.experiment for x, run in runs.items()}))
    entrants = entrants_of(game, runs, guest_policies(game, runs, guests))
    sections = [entrants.for_any_seat()] if is_square else entrants.sections()
    contenders = Contenders(game, trials)
    contender_of = functools.cache(contenders.of)
    rows = [row for section in sections for row in section.rows]
    for row in rows:  # so that a rule is refused before any plays
        contender_of(row)
    trained_for = [
        trial.stages for row in rows if (trial := trial_of(contenders.rules_of(row)[0][0]))
    ]
    stages = require_count(
        "--stages", max(trained_for, default=STAGES) if stages is None else stages, 1
    )
    scorer = max((run.experiment.setup.scorer for run in runs.values()), key=estimator_rank)
    played: dict[tuple[Entrant, Entrant], tuple[Estimate, Estimate]] = {}

    def estimates(row: Entrant, column: Entrant) -> tuple[Estimate, Estimate]:
        # With two seats, the trials of a cell are those of its mirror image.
        is_mirrored = game.agents == 2 and {1 - seat for seat in row.seats} == set(column.seats)
        if is_mirrored and (column, row) in played:
            return played[column, row][1], played[column, row][0]
        try:
            met = meet(
                game,
                entrants.roster,
                contender_of(row),
                contender_of(column),
                scorer,
                stages,
                trials,
            )
        except (SettingError, RunError) as error:  # such as an exact rule against a memory
            cause = getattr(error, "problem", error)
            warn(f"{row.label} cannot meet {column.label}, so their cell is empty: {cause}.")
            return _EMPTY, _EMPTY
        if failed := int((~np.isfinite(met["reward"] + met["other_reward"])).sum()):
            warn(f"{failed} non-finite trials of {row.label} and {column.label} are left out.")
        played[row, column] = (
            _estimate(met["reward"], met["weight"], met["training"], met["other_training"]),
            _estimate(met["other_reward"], met["weight"], met["other_training"], met["training"]),
        )
        return played[row, column]

    labels = {
        entrant.label for section in sections for entrant in (*section.rows, *section.columns)
    }
    specialists = {f"{rule}{AGAINST}{other}" for rule in labels for other in labels}
    tables = []
    for section in sections:
        shown = [
            [x for x in side if x.label not in specialists]
            for side in (section.rows, section.columns)
        ]
        cells = []
        for rule in shown[0]:
            log(f"Playing {rule.label} ...")
            for other in shown[1]:
                row = _playing_for(rule, other, section.rows)
                ours, theirs = estimates(row, _playing_for(other, rule, section.columns))
                cells.append(
                    {"rule": rule.label, "against": other.label, **ours}
                    | {f"other_{name}": value for name, value in theirs.items()}
                    | {"run": row.label, "seats": section.seats}
                )
        tables.append((Section(section.seats, *shown), cells))
    return _write([table for table in tables if table[1]], stages, out)


def sampled_rounds(experiments: Mapping[str, Experiment]) -> int | None:
    """Return the rounds of the experiments that sample their game, which must agree on them."""
    sampled = {
        k: v.setup.game.rounds
        for k, v in experiments.items()
        if not isinstance(v.setup.scorer, Exact)
    }
    first = next(iter(sampled), "")
    for label, rounds in sampled.items():
        if rounds != sampled[first]:
            raise RunError(f"no league can be played: {first} and {label} have different rounds")
    return sampled.get(first)


def _playing_for(rule: Entrant, other: Entrant, entrants: list[Entrant]) -> Entrant:
    """A run named `X against Y` plays for X when it meets Y."""
    return next((x for x in entrants if x.label == f"{rule.label}{AGAINST}{other.label}"), rule)


def _estimate(
    rewards: Float[np.ndarray, " trial"],
    weights: Float[np.ndarray, " trial"],
    own: Int[np.ndarray, " trial"],
    other: Int[np.ndarray, " trial"],
) -> Estimate:
    """Trials of one training are no evidence about another, and trainings give no interval."""
    trainings = own if len(set(own)) > 1 else other
    is_finite, ci95 = np.isfinite(rewards), math.nan
    if not is_finite.any():
        return _EMPTY
    rewards, weights, trainings = rewards[is_finite], weights[is_finite], trainings[is_finite]
    means = [
        np.average(rewards[trainings == x], weights=weights[trainings == x])
        for x in np.unique(trainings)
    ]
    if len(set(own)) == len(set(other)) == 1 and (count := len(rewards)) > 1:
        variance = (
            ((weights / weights.sum() * (rewards - means[0])) ** 2).sum() * count / (count - 1)
        )
        ci95 = scipy.stats.t.ppf(1 - LEVEL / 2, count - 1) * math.sqrt(variance)
    return dict(
        zip(_EMPTY, map(float, (np.mean(means), ci95, min(means), max(means))), strict=True)
    )


def _write(tables: list[tuple[Section, list[dict[str, Any]]]], stages: int, out: Path) -> Columns:
    def shown(
        cells: list[dict[str, Any]], rows: int, between: str, plus_minus: str
    ) -> list[list[str]]:
        spreads = [
            "({lowest:z.3f}, {highest:z.3f})".format(**cell)
            if math.isnan(cell["ci95"])
            else f"{plus_minus}{cell['ci95']:z.3f}"
            for cell in cells
        ]
        texts = [f"{x['reward']:z.3f}{between}{y}" for x, y in zip(cells, spreads, strict=True)]
        texts = ["-" if math.isnan(x["reward"]) else y for x, y in zip(cells, texts, strict=True)]
        return np.reshape(texts, (rows, -1)).tolist()

    records, heat_maps = [cell for _, cells in tables for cell in cells], []
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "rules.csv", records)
    method = f"over trials of {stages} stages, with 95% confidence or (lowest, highest seed)"
    for section, cells in tables:
        rows, columns = ([x.label for x in side] for side in (section.rows, section.columns))
        rewards, title = (
            np.reshape([cell["reward"] for cell in cells], (len(rows), -1)),
            section.title(TITLE),
        )
        heat_maps.append(
            HeatMap(
                rewards, rows, columns, f"{title},\n{method}", shown(cells, len(rows), "\n", "±")
            )
        )
        log(f"\n{title}, {method}:")
        texts = shown(cells, len(rows), " ", "+/- ")
        show_table(["", *columns], [[row, *own] for row, own in zip(rows, texts, strict=True)])
    draw_heat_maps(out / "rules.png", heat_maps)
    log(f"Wrote rules.png and rules.csv in {out}.")
    return {name: np.array([record[name] for record in records]) for name in records[0]}
