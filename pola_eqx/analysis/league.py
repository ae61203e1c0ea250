"""A league of the agents in some runs: its table and its heat map."""

import math
from pathlib import Path
from typing import SupportsIndex

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pola_eqx.analysis.entrants import OWN_SEED, Entrants, entrants_of, game_as_left
from pola_eqx.analysis.guests import Guests, guest_policies
from pola_eqx.analysis.heat_map import HeatMap, draw_heat_maps
from pola_eqx.analysis.limits import require_count
from pola_eqx.core.console import log, show_table, warn
from pola_eqx.errors import SettingError
from pola_eqx.evaluation.league import League, Score
from pola_eqx.evaluation.playing import EPISODES
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import check_shapes
from pola_eqx.hooks.tracker import Columns
from pola_eqx.networks.base import Network
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.trained import TrainedRun

TITLE = "Reward per round of the row against the column"


def league(
    runs: dict[str, TrainedRun], out: Path, episodes: SupportsIndex = EPISODES, guests: Guests = ()
) -> Columns:
    """Write `league.csv` and `league.png` in `out`, print the table, and return the file's."""
    episodes = require_count("--episodes", episodes, 2)
    return play_league(league_entrants(runs, guests), out, episodes)


def league_entrants(runs: dict[str, TrainedRun], guests: Guests) -> Entrants:
    """Return the runs' agents, their game's scripted strategies and the `guests`."""
    check_shapes(game := game_as_left(runs))
    return entrants_of(game, runs, _playable(game) | guest_policies(game, runs, guests))


def play_league(entrants: Entrants, out: Path, episodes: int) -> Columns:
    """Play, write and print the league of `entrants`."""
    played = League(entrants.game, entrants.roster, episodes)
    records, heat_maps, tables = [], [], []
    for section in entrants.sections():
        scores = []
        for row in section.rows:
            log(f"Playing {row.label} against {len(section.columns)} entrants ...")
            across = [played.cross_play(row.teams, column.teams) for column in section.columns]
            if row.run is None:  # a strategy's partners are its copies
                own = across[[x.label for x in section.columns].index(row.label)]
                scores.append([*across, own._replace(strangers=False)])
            else:
                scores.append([*across, played.own_seed_play(row.teams)])
        rows, columns = (
            [x.label for x in section.rows],
            [*(x.label for x in section.columns), OWN_SEED],
        )
        records += [
            {"entrant": row, "against": column, "reward": score.mean, "standard_error": score.error}
            | {"seats": section.seats, "strangers": score.strangers}
            for row, own in zip(rows, scores, strict=True)
            for column, score in zip(columns, own, strict=True)
        ]
        title = f"{section.title(TITLE)},\nacross seeds, with standard errors"
        means = np.array([[score.mean for score in own] for own in scores])
        heat_maps.append(HeatMap(means, rows, columns, title, _shown(scores, "\n±")))
        tables.append(
            [[row, *cells] for row, cells in zip(rows, _shown(scores, " +/- "), strict=True)]
        )

    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "league.csv", records)
    draw_heat_maps(out / "league.png", heat_maps)
    for heat_map, table in zip(heat_maps, tables, strict=True):
        log("\n" + heat_map.title.replace("\n", " ") + ":")
        show_table(["", *heat_map.columns], table)
    if any("*" in cell for table in tables for row in table for cell in row[1:]):
        log("* These agents trained together, as there is no other training for them to meet.")
    log(f"Wrote league.png and league.csv in {out}.")
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def _shown(scores: list[list[Score]], between: str) -> list[list[str]]:
    def text(score: Score, is_across: bool) -> str:
        error = f"{between}{score.error:z.3f}" if math.isfinite(score.error) else ""
        return f"{score.mean:z.3f}{'*' * (is_across and not score.strangers)}{error}"

    return [[*(text(score, True) for score in own[:-1]), text(own[-1], False)] for own in scores]


def _playable(game: Game) -> dict[str, Network]:
    """Return the game's strategies, but for any that refuses to play it."""
    strategies, seen = {}, jnp.zeros(game.observation_space.size)
    for name, strategy in game.scripted().items():
        try:
            eqx.filter_eval_shape(strategy, strategy.initial_memory(), seen)
            strategies[name] = strategy
        except SettingError as error:
            warn(f"{name} is left out: {error.problem}.")
    return strategies
