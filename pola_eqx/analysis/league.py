"""A league of the agents in some runs: its table and its heat map."""

import dataclasses
import math
from pathlib import Path
from typing import Any, SupportsIndex

import jax.numpy as jnp
import numpy as np

from pola_eqx.analysis.guests import Guests, guest_policies
from pola_eqx.analysis.heat_map import draw_heat_map
from pola_eqx.analysis.limits import require_count
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import seats_by_group
from pola_eqx.core.axes import tree_broadcast, tree_index
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.league import CrossPlayScore, Entrant, cross_play, own_seed_play
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import check_shapes
from pola_eqx.hooks.tracker import Columns
from pola_eqx.networks.base import Network
from pola_eqx.networks.one_of import OneOf
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.behaviour import is_same_game
from pola_eqx.runs.loading import TrainedRun, finite_populations, load_game

OWN_SEED = "own seed"
EPISODES = 200


def league(
    runs: dict[str, TrainedRun], out: Path, episodes: SupportsIndex = EPISODES, guests: Guests = ()
) -> Columns:
    """Write `league.csv` and `league.png` in `out`, print the table, and return the file's."""
    episodes = require_count("--episodes", episodes, 2)
    return play_league(*entrants_of(runs, guests), out, episodes)


def entrants_of(runs: dict[str, TrainedRun], guests: Guests) -> tuple[Game, dict[str, Entrant]]:
    """The runs' game, and their agents, its scripted strategies and the `guests`, by label."""
    game = league_game({label: run.experiment for label, run in runs.items()})
    strategies, entrants = game.scripted() | guest_policies(game, runs, guests), {}
    for label, run in runs.items():
        entrants |= _entrants(label, run, game)
    if not entrants:
        raise RunError("no league can be played: every seed went non-finite")
    for number, name in enumerate(strategies):
        # As one architecture, so that they share their compiled matches.
        team = tree_broadcast(OneOf(tuple(strategies.values()), jnp.int32(number)), game.agents)
        label = f"{name} (scripted)" if name in (*entrants, OWN_SEED) else name
        entrants[label] = Entrant([team], range(game.agents), scripted=True)
    return game, entrants


def play_league(game: Game, entrants: dict[str, Entrant], out: Path, episodes: int) -> Columns:
    """`league`, among `entrants`."""
    table: dict[str, dict[str, CrossPlayScore]] = {}
    for label, row in entrants.items():
        log(f"Playing {label} against {len(entrants)} entrants ...")
        table[label] = {n: cross_play(game, row, each, episodes) for n, each in entrants.items()}
        table[label][OWN_SEED] = own_seed_play(game, row, episodes)
    return _write(table, out)


def league_game(experiments: dict[str, Experiment]) -> Game:
    """`common_game`, if its episodes can be sampled."""
    check_shapes(game := common_game(experiments))
    return game


def common_game(experiments: dict[str, Experiment]) -> Game:
    """The first experiment's game. The others may differ from it in their rounds alone."""
    games = {label: load_game(experiment) for label, experiment in experiments.items()}
    first = next(iter(games))
    game = games.pop(first)
    for label, other in games.items():
        if not is_same_game(game, dataclasses.replace(other, rounds=game.rounds)):
            raise RunError(f"no league can be played: {first} and {label} have different games")
    return game


def _entrants(label: str, run: TrainedRun, game: Game) -> dict[str, Entrant]:
    """The run, or each of its groups if their agents can fill any seat."""
    groups = seats_by_group(run.experiment.settings)
    populations = finite_populations(run)
    policies = [population.agents.policy for population in populations.values()]
    whole = Entrant(
        policies,
        range(run.experiment.schedule.agents),
        graphs=[run.graph(seed) for seed in populations],
        games=[run.as_left(game, "game", seed) for seed in populations],
        origins=[(run.folder.resolve(), seed) for seed in populations],
    )
    if not policies:
        return {}
    if len(groups) == 1 or not (game.symmetric or whole.is_pool(game)):
        return {label: whole}

    def teams(seats: range) -> list[Network]:
        own: list[Any] = [tree_index(each, slice(seats.start, seats.stop)) for each in policies]
        choices = np.unique([each.choice for each in own if isinstance(each, OneOf)])
        # A hook may have moved agents of other architectures into a group's places.
        return [each.options[choices[0]] for each in own] if len(choices) == 1 else own

    return {
        f"{label} / {name}": Entrant(teams(seats), seats, whole) for name, seats in groups.items()
    }


def _write(table: dict[str, dict[str, CrossPlayScore]], out: Path) -> Columns:
    def shown(score: CrossPlayScore, between: str) -> str:
        error = f"{between}{score.error:z.3f}" if math.isfinite(score.error) else ""
        return f"{score.mean:z.3f}{error}"

    out.mkdir(parents=True, exist_ok=True)
    records = [
        {"entrant": row, "against": column, "reward": score.mean, "standard_error": score.error}
        for row, scores in table.items()
        for column, score in scores.items()
    ]
    write_csv(out / "league.csv", records)
    columns, title = [*table, OWN_SEED], "Reward per round of the row against the column"
    draw_heat_map(
        out / "league.png",
        np.array([[score.mean for score in scores.values()] for scores in table.values()]),
        list(table),
        columns,
        f"{title},\nacross seeds, with standard errors",
        [[shown(score, "\n±") for score in scores.values()] for scores in table.values()],
    )
    log(f"\n{title}, across seeds, with standard errors:")
    rows = [[row, *(shown(s, " +/- ") for s in scores.values())] for row, scores in table.items()]
    show_table(["", *columns], rows)
    log(f"Wrote league.png and league.csv in {out}.")
    return {name: np.array([record[name] for record in records]) for name in records[0]}
