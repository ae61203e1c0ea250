"""From runs to what the tools take: snapshots, one common game, and a league's entrants."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx.analysis.comparison import Against
from pola_eqx.analysis.contenders import estimator_rank
from pola_eqx.analysis.entrants import Entrants
from pola_eqx.analysis.findings import Findings, Snapshots
from pola_eqx.analysis.report import OTHER_COLUMNS, compare
from pola_eqx.analysis.rule_league import TRIALS, play_rules
from pola_eqx.config.kinds import is_own_kind
from pola_eqx.config.strategies import strategies_in
from pola_eqx.core.console import warn
from pola_eqx.errors import RunError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import check_shapes
from pola_eqx.launch.output import present
from pola_eqx.networks.base import Network
from pola_eqx.runs.entries import read_entries
from pola_eqx.runs.folder import Run
from pola_eqx.runs.origins import origins_of
from pola_eqx.runs.sameness import is_same_game
from pola_eqx.runs.trained import TrainedRun, in_current_precision
from pola_eqx.strategies.classics import (
    Strategies,
    lost_strategies,
    policies_by_name,
    scripted_strategy,
)

Runs = Mapping[str, TrainedRun]
Guests = Sequence[str] | Strategies


def report_of(
    folders: Sequence[Path],
    columns: Sequence[str] = (),
    against: Against = "updates",
    same_game: bool = False,
) -> Findings:
    """Compare runs and sweeps, in the scores among `columns` or else in those that they choose."""
    scores = [name for name in columns if name not in OTHER_COLUMNS]
    return compare(*read_entries(folders, scores), against, same_game, columns)


def write_report(folders: Sequence[Path], out: Path) -> None:
    """Write the report that a sweep or a tuning ends with."""
    present(report_of(folders), out)


def widest_precision(runs: Mapping[str, Run]) -> contextlib.AbstractContextManager:
    """Return the context in which tools compute: float64, if any of the runs trained in it."""
    return jax.enable_x64(any(run.experiment.schedule.float64 for run in runs.values()))


def snapshots_of(runs: Runs) -> Snapshots:
    """Return every seed that stayed finite."""
    seeds = {label: run.snapshots() for label, run in runs.items()}
    if not any(seeds.values()):
        raise RunError("there are no agents to play: every seed went non-finite")
    return {label: own for label, own in seeds.items() if own}


def league_entrants(runs: Runs, guests: Guests = (), are_rules: bool = False) -> Entrants:
    """Enter the runs, the `guests` and, unless these `are_rules`, the game's own strategies."""
    snapshots, games, sampled = snapshots_of(runs), {}, []
    for label in sorted(snapshots, key=lambda x: not runs[x].experiment.schedule.float64):
        if not eqx.tree_equal(*(now.game for now in snapshots[label].values())):
            problem = f"hooks left the seeds of {label} with different games"
            raise RunError(f"no league can be played: {problem}")
        games[label] = next(iter(snapshots[label].values())).game
        if are_rules and not runs[label].experiment.setup.is_exact:
            sampled.append(label)
    game, strategies = common_game(games, sampled), {}
    if not are_rules:
        check_shapes(game)
        strategies = _playable(game)
    origins = {label: origins_of(runs[label].folder) for label in snapshots}
    return Entrants(game, snapshots, origins, strategies | _guests(game, runs, guests))


def rules_league(
    runs: Runs,
    entrants: Entrants,
    trials: int = TRIALS,
    stages: int | None = None,
    is_square: bool = False,
) -> Findings:
    """Play a league of rules, with fresh agents of the runs' kinds."""
    scorers = []
    for entrant in entrants.wholes:
        run, now = runs[entrant.label], entrants.snapshots[entrant.teams[0][0]]
        if not run.experiment.has_rules:
            raise RunError(
                f"the rule of {run.folder} cannot be rebuilt from its folder. If it was built in "
                "Python, give rule_league the Results of its run"
            )
        scorers.append(run.experiment.setup.scorer_for(now.learner))
    fresh = functools.cache(lambda run: runs[run].experiment.fresh_agents(entrants.game, trials))
    return play_rules(entrants, fresh, max(scorers, key=estimator_rank), trials, stages, is_square)


def common_game(games: Mapping[str, Game], sampled: Collection[str] = ()) -> Game:
    """Return the first game, if all are the same but for their length.

    It has the rounds of the `sampled` ones, which must agree on them, or else the most.
    """
    lengths = {games[label].rounds: label for label in sampled}
    if len(lengths) > 1:
        first, other, *_ = lengths.values()
        raise RunError(f"no league can be played: {first} and {other} have different rounds")
    rounds = max(lengths or [game.rounds for game in games.values()])
    (first, game), *others = (
        (label, each if each.rounds == rounds else dataclasses.replace(each, rounds=rounds))
        for label, each in games.items()
    )
    with jax.enable_x64(False):  # or a float32 run could not meet a float64 one
        for label, other in others:
            if not is_same_game(*in_current_precision((game, other))):
                raise RunError(f"no league can be played: {first} and {label} have different games")
    return game


def _playable(game: Game) -> dict[str, Network]:
    """Return the game's strategies, but for any that refuses to play it."""
    strategies, seen = {}, jnp.zeros(game.observation_space.size)
    if note := lost_strategies(game):
        warn(f"{note}.")
    for name, strategy in game.scripted().items():
        try:
            eqx.filter_eval_shape(strategy, strategy.initial_memory(), seen)
            strategies[name] = strategy
        except SettingError as error:
            warn(f"{name} is left out: {error.problem}.")
    return strategies


def _guests(game: Game, runs: Runs, guests: Guests) -> dict[str, Network]:
    """Return them by name. A text names a strategy, a TOML file of them, or a `module:Class`."""
    if isinstance(guests, Mapping):
        return policies_by_name(game, guests)
    policies = {}
    for text in [guests] if isinstance(guests, str) else dict.fromkeys(guests):
        if text.endswith(".toml") or is_own_kind(text):
            named = policies_by_name(game, strategies_in(text, game))
        else:
            named = {text: _guest_by_name(game, runs, text)}
        if twice := named.keys() & policies.keys():
            raise SettingError("--with", f"two strategies have the name {min(twice)}")
        policies |= named
    return policies


def _guest_by_name(game: Game, runs: Runs, name: str) -> Network:
    defined = [run.experiment.setup.strategies for run in runs.values()]
    own = [strategies[name] for strategies in defined if name in strategies]
    if own and not eqx.tree_equal(*own):
        raise SettingError("--with", f"the runs define {name} differently: give a file of it")
    try:
        return scripted_strategy(game, in_current_precision(own[0]) if own else name)
    except SettingError as error:
        raise SettingError("--with", error.problem) from None
