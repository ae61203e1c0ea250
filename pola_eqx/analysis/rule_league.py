"""A league of rules: its table and its heat map."""

import math
from pathlib import Path
from typing import Any, SupportsIndex

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Float

from pola_eqx.analysis.contenders import Entry, entries_of, scripted_entry
from pola_eqx.analysis.guests import Guests, guest_policies
from pola_eqx.analysis.heat_map import draw_heat_map
from pola_eqx.analysis.league import common_game
from pola_eqx.analysis.limits import require_count
from pola_eqx.analysis.statistics import LEVEL, spread_over_seeds
from pola_eqx.config.experiment import Experiment
from pola_eqx.core.console import log, show_table, warn
from pola_eqx.errors import RunError, SettingError
from pola_eqx.estimators.exact import Exact
from pola_eqx.evaluation.rule_league import meet
from pola_eqx.games.base import Game
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.loading import TrainedRun

TRIALS, STAGES = 256, 100
AGAINST = " against "


def rule_league(
    runs: dict[str, TrainedRun],
    out: Path,
    trials: SupportsIndex = TRIALS,
    stages: SupportsIndex | None = None,
    guests: Guests = (),
) -> Columns:
    """Write `rules.csv` and `rules.png` in `out`, print the table, and return the file's."""
    trials = require_count("--trials", trials, 2)
    game = rule_league_game({label: run.experiment for label, run in runs.items()})
    entries: dict[str, Entry] = {}
    for label, run in runs.items():
        entries |= entries_of(label, run, game, trials)
    if not entries:
        raise RunError("no league can be played: every seed went non-finite")
    for name, policy in guest_policies(game, runs, guests).items():
        entries[f"{name} (scripted)" if name in entries else name] = scripted_entry(game, policy)
    trained_for = [entry.trial.stages for entry in entries.values() if entry.trial]
    stages = require_count(
        "--stages", max(trained_for, default=STAGES) if stages is None else stages, 1
    )
    rules = _rules_among(list(entries))
    scorer = next(iter(runs.values())).experiment.setup.scorer

    cells: dict[tuple[str, str], dict[str, Any]] = {}
    for rule in rules:
        log(f"Playing {rule} ...")
        for other in rules:
            if (rule, other) in cells:
                continue
            labels = _run_for(rule, other, entries), _run_for(other, rule, entries)
            row, column = (entries[label].contender for label in labels)
            folders = [entries[label].folder for label in labels]
            is_one_run = folders[0] is not None and folders[0] == folders[1]
            # Every seed plays from every seat equally often.
            cycle = math.lcm(row.seeds, column.seeds) * game.agents
            count = math.ceil(trials / cycle) * cycle
            try:
                rewards = meet(row, column, scorer, stages, count, is_one_run)
                own, theirs = np.asarray(rewards, float)
                if failed := int((~np.isfinite(own + theirs)).sum()):
                    warn(
                        f"{failed} trials of {rule} and {other} went non-finite, and are left out."
                    )
            except SettingError as error:  # such as an exact rule against a policy with a memory
                warn(f"{rule} cannot meet {other}, so their cell is empty: {error.problem}.")
                own = theirs = np.full(count, np.nan)
            ours = _estimate(own, row.seeds if row.seeds > 1 else column.seeds)
            others = _estimate(theirs, column.seeds if column.seeds > 1 else row.seeds)
            if game.agents == 2 and rule != other and eqx.tree_equal(row.games, column.games):
                cells[other, rule] = _cell(other, rule, labels[1], others, ours)
            cells[rule, other] = _cell(rule, other, labels[0], ours, others)
    return _write([cells[rule, other] for rule in rules for other in rules], rules, stages, out)


def rule_league_game(experiments: dict[str, Experiment]) -> Game:
    """The game of all the experiments. Those that sample it must agree on its rounds too."""
    sampled = {k: v for k, v in experiments.items() if not isinstance(v.setup.scorer, Exact)}
    game = common_game(sampled | experiments)
    for label, experiment in sampled.items():
        if experiment.setup.game.rounds != game.rounds:
            first = next(iter(sampled))
            raise RunError(f"no league can be played: {first} and {label} have different rounds")
    return game


def _rules_among(labels: list[str]) -> list[str]:
    """All but the runs named `X against Y`, which play for X when it meets Y."""
    specialists = {f"{rule}{AGAINST}{other}" for rule in labels for other in labels}
    return [label for label in labels if label not in specialists]


def _run_for(rule: str, other: str, entries: dict[str, Entry]) -> str:
    specialist = f"{rule}{AGAINST}{other}"
    return specialist if specialist in entries else rule


def _cell(
    rule: str, other: str, run: str, ours: dict[str, float], others: dict[str, float]
) -> dict[str, Any]:
    of_other = {f"other_{name}": value for name, value in others.items()}
    return {"rule": rule, "against": other, **ours, **of_other, "run": run}


def _estimate(rewards: Float[np.ndarray, " trial"], seeds: int) -> dict[str, float]:
    """Trials of one trained seed are no evidence about another, and seeds give no interval."""
    by_seed = spread_over_seeds(rewards.reshape(-1, seeds).T).mean
    spread, finite, ci95 = spread_over_seeds(by_seed[None]), rewards[np.isfinite(rewards)], np.nan
    if seeds == 1 and len(finite) > 1:
        ci95 = scipy.stats.t.ppf(1 - LEVEL / 2, len(finite) - 1) * scipy.stats.sem(finite)
    extremes = {"lowest": spread.lowest[0], "highest": spread.highest[0]}
    return {"reward": spread.mean[0], "ci95": float(ci95), **extremes}


def _write(cells: list[dict[str, Any]], rules: list[str], stages: int, out: Path) -> Columns:
    def shown(between: str, plus_minus: str) -> list[list[str]]:
        spreads = [
            "({lowest:z.3f}, {highest:z.3f})".format(**cell)
            if math.isnan(cell["ci95"])
            else f"{plus_minus}{cell['ci95']:z.3f}"
            for cell in cells
        ]
        texts = [f"{x['reward']:z.3f}{between}{y}" for x, y in zip(cells, spreads, strict=True)]
        return np.reshape(texts, (len(rules), -1)).tolist()

    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "rules.csv", cells)
    columns = {name: np.array([cell[name] for cell in cells]) for name in cells[0]}
    title = "Reward per round of the row against the column"
    method = f"over trials of {stages} stages, with 95% confidence or (lowest, highest seed)"
    rewards = columns["reward"].reshape(len(rules), -1)
    draw_heat_map(out / "rules.png", rewards, rules, rules, f"{title},\n{method}", shown("\n", "±"))
    log(f"\n{title}, {method}:")
    rows = [[rule, *texts] for rule, texts in zip(rules, shown(" ", "+/- "), strict=True)]
    show_table(["", *rules], rows)
    log(f"Wrote rules.png and rules.csv in {out}.")
    return columns
