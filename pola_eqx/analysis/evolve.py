"""Which entrants of a league would spread under selection: the ranking and its tables."""

import itertools
from pathlib import Path
from typing import SupportsFloat, SupportsIndex

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis import league, rule_league
from pola_eqx.analysis.evolve_figures import draw_invasions, draw_replicator, draw_schelling
from pola_eqx.analysis.guests import Guests
from pola_eqx.analysis.limits import require_count
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.league import League
from pola_eqx.evaluation.selection import Payoffs, log_fixation, long_run_shares
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.trained import TrainedRun

POPULATION, SELECTION = 100, 1.0
MAX_POPULATION, MAX_SELECTION = 10_000, 1e6


def evolve(
    runs: dict[str, TrainedRun],
    out: Path,
    guests: Guests = (),
    population: SupportsIndex = POPULATION,
    selection: SupportsFloat = SELECTION,
    rules: bool = False,
    episodes: SupportsIndex | None = None,
) -> Columns:
    """Play a league, write its tables and figures in `out`, and return that of `ranking.csv`."""
    seats = next(iter(runs.values())).experiment.setup.game.agents
    population = require_count("--population", population, seats, MAX_POPULATION)
    if not 0 <= (selection := float(selection)) <= MAX_SELECTION:
        raise RunError(f"--selection: must be from 0 to {MAX_SELECTION:,.0f}, got {selection:g}")
    if rules and episodes is not None:
        raise RunError("--episodes: would be ignored, as rules play the batches of their own runs")
    if rules:
        labels, payoffs = _payoffs_of_rules(runs, out, guests, seats)
    else:
        episodes = require_count("--episodes", league.EPISODES if episodes is None else episodes, 2)
        labels, payoffs = _payoffs_of_agents(runs, out, guests, episodes)
    _require_rivals(len(labels))
    for row, column, _ in np.argwhere(~np.isfinite(payoffs)):
        raise RunError(f"there is no ranking: {labels[row]} has no reward against {labels[column]}")

    log_chances = log_fixation(payoffs, population, selection)
    method = f"in a population of {population}, with selection {selection:g}"
    _write_fixation(out / "fixation.csv", labels, np.exp(log_chances))
    draw_invasions(out / "invasions.png", labels, population * np.exp(log_chances), method)
    draw_replicator(out / "replicator.png", labels, payoffs)
    written = "fixation.csv, invasions.png and replicator.png"
    if seats > 2:
        _write_mixes(out / "mixes.csv", labels, payoffs)
        draw_schelling(out / "schelling.png", labels, payoffs)
        written = f"mixes.csv, schelling.png, {written}"

    shares = long_run_shares(log_chances)
    order = np.argsort(-shares, kind="stable")
    write_csv(out / "ranking.csv", [{"entrant": labels[i], "share": shares[i]} for i in order])
    log(f"\nThe long-run share of each entrant, {method}:")
    show_table(["", "share"], [[labels[i], f"{shares[i]:z.3f}"] for i in order])
    log(f"Wrote ranking.csv, {written} in {out}.")
    return {"entrant": np.array(labels)[order], "share": shares[order]}


def _payoffs_of_agents(
    runs: dict[str, TrainedRun], out: Path, guests: Guests, episodes: int
) -> tuple[list[str], Payoffs]:
    entrants = league.league_entrants(runs, guests)
    _require_rivals(len((section := entrants.for_any_seat()).rows))
    table = league.play_league(entrants, out, episodes)
    played, kinds, seats = (
        League(entrants.game, entrants.roster, episodes),
        section.rows,
        entrants.game.agents,
    )
    if (table["seats"] == section.seats).all():
        cells = table["reward"].reshape(len(kinds), -1)[:, : len(kinds)]
    else:
        log("Playing whole runs, which take every seat equally often ...")
        cells = np.array([[played.cross_play(x.teams, y.teams).mean for y in kinds] for x in kinds])
    payoffs = _with_ends(cells, seats)
    if seats > 2:
        log("Playing every mix of each two entrants ...")
    for (i, row), (j, column) in itertools.permutations(enumerate(kinds), 2):
        for allies in range(1, seats - 1):
            payoffs[i, j, allies] = played.cross_play(row.teams, column.teams, allies).mean
    return [kind.label for kind in kinds], payoffs


def _payoffs_of_rules(
    runs: dict[str, TrainedRun], out: Path, guests: Guests, seats: int
) -> tuple[list[str], Payoffs]:
    if seats > 3:
        raise RunError(
            f"--rules: selection needs every mix of two rules at {seats} seats, but a league of "
            "rules seats only one agent among the other's, which is enough for up to 3"
        )
    table = rule_league.rule_league(runs, out, guests=guests, is_square=True)
    labels = list(dict.fromkeys(table["rule"].tolist()))
    payoffs = _with_ends(table["reward"].reshape(len(labels), -1), seats)
    if seats == 3:
        payoffs[..., 1] = table["other_reward"].reshape(len(labels), -1).T
    return labels, payoffs


def _require_rivals(entrants: int) -> None:
    if entrants < 2:
        raise RunError("selection needs two entrants or more: add a run, or a strategy by --with")


def _with_ends(cells: Float[np.ndarray, "kind kind"], seats: int) -> Payoffs:
    """A league's cells for no allies, and its diagonal for any other number."""
    payoffs = np.tile(np.diag(cells)[:, None, None], (1, len(cells), seats))
    payoffs[..., 0] = cells
    return payoffs


def _write_fixation(path: Path, labels: list[str], chances: Float[np.ndarray, "r m"]) -> None:
    pairs = itertools.permutations(range(len(labels)), 2)
    rows = [{"resident": labels[r], "mutant": labels[m], "chance": chances[r, m]} for r, m in pairs]
    write_csv(path, rows)


def _write_mixes(path: Path, labels: list[str], payoffs: Payoffs) -> None:
    rows = [
        {"entrant": labels[i], "against": labels[j], "allies": allies, "reward": reward}
        for (i, j, allies), reward in np.ndenumerate(payoffs)
        if i != j
    ]
    write_csv(path, rows)
