"""The one answer to whether games, or a run's networks then and now, are the same."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.core.console import warn
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.errors import ChangedError
from pola_eqx.games.base import Game
from pola_eqx.runs.behaviour import Behaviour, behaviour_of, digests_of, stand_ins
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.provenance import tracing_environment
from pola_eqx.runs.trained import TrainedRun
from pola_eqx.runs.upgrade import own_playing_code

# Relative tolerances, for hardware that rounds otherwise: of a module's numbers, and of play.
_OF_NUMBERS, _OF_PLAY = 1e-6, 1e-4
_SUMS_AN_ARRAY = 64
SYMMETRIC = "symmetric"  # in a fingerprint, so that a report needs no game


def fingerprint_of(run: Run, checkpoint: Checkpoint) -> Behaviour:
    """Describe the seeds' games and the first one's networks, under the code as it is now."""
    trained, experiment = TrainedRun(run.folder, run.experiment, checkpoint), run.experiment
    is_hooked = any(name.startswith("game.") for name in checkpoint.arrays)
    with experiment.precision():
        games = list(map(trained.game, experiment.seeds if is_hooked else [None]))
        fingerprint = _fingerprint(games[0], trained.population(), experiment.setup.is_exact)
        distinct = dict.fromkeys(tuple(numbers_in(game)) for game in games)
        numbers = [number for of_game in distinct for number in of_game]
        return fingerprint | {"numbers": numbers, SYMMETRIC: all(x.symmetric for x in games)}


def changed_parts(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    """Name the parts in which two fingerprints differ, or return None if they cannot tell."""
    in_code, in_play = _changed_in_code(before, now), _changed_in_play(before, now)
    if in_code is None:
        return in_play
    return list(dict.fromkeys([*in_code, *(in_play or ())]))  # play sees into callbacks too


def is_same_game(game: Game, other: Game) -> bool:
    """Compare two games by their code and numbers, whatever their classes are called."""
    if eqx.tree_equal(game, other):
        return True
    return not changed_parts(*(_fingerprint(each, stand_ins(each)) for each in (game, other)))


def numbers_in(module: Any) -> list[float]:
    """Return its numbers for `are_close`. Those of a large array become a few weighted sums."""
    numbers = []
    for array in to_state_dict(module).values():
        values = np.nan_to_num(np.asarray(array, dtype=float).ravel(), posinf=1e30, neginf=-1e30)
        if len(values) > _SUMS_AN_ARRAY:
            # Positive terms cannot cancel, and irrational weights let no round numbers collide.
            terms = np.maximum(values, -np.sqrt(3) * values) * (2 + np.sin(np.arange(len(values))))
            values = np.array([part.sum() for part in np.array_split(terms, _SUMS_AN_ARRAY)])
        numbers += values.tolist()
    return numbers


def are_close(first: list[float], second: list[float], tolerance: float = _OF_NUMBERS) -> bool:
    """Return True if two lists of numbers are equal but for rounding."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(math.isclose(*x, rel_tol=tolerance) for x in pairs)


def game_numbers(folders: Sequence[Path], settings: Sequence[str]) -> list[int]:
    """Number the games of stored runs, without importing their classes. Only the same are equal.

    Digests decide where they can. Otherwise the games must have equal `settings`, and behave alike
    or, if that is not known, be built in.
    """
    saved = (latest_checkpoint(each, lambda _: None) for each in folders)  # one in memory at a time
    fingerprints = [each and each.behaviour for each in saved]
    is_built_in = [not own_playing_code(each, read_record(each)) for each in folders]

    def are_same(one: int, other: int) -> bool:
        pair = fingerprints[one], fingerprints[other]
        in_code, parts = _changed_in_code(*pair), changed_parts(*pair)
        if in_code is None and settings[one] != settings[other]:
            return False
        if parts is None:
            return is_built_in[one] and is_built_in[other]
        # The play of a game that has only exact values depends on the agents.
        is_played = in_code is None or "game" in (pair[0] or {})["digests"]
        return set(parts if is_played else in_code or ()) <= {"networks"}

    firsts, numbers = [], []
    for run in range(len(folders)):
        numbers.append(next((n for n, x in enumerate(firsts) if are_same(x, run)), len(firsts)))
        firsts += [run] if numbers[-1] == len(firsts) else []
    return numbers


def require_unchanged(run: TrainedRun, accept_changes: bool) -> None:
    """Refuse to play agents unless their game and networks are as they were in training."""
    parts = changed_parts(run.checkpoint.behaviour, fingerprint_of(run, run.checkpoint))
    if parts:
        change = f"the code or data of the {' and the '.join(parts)} of {run.folder} has changed"
        advice = ".\nUndo the change, or train again"
    elif parts is None and (own := own_playing_code(run.folder, read_record(run.folder))):
        change, advice = f"nothing in {run.folder} shows whether {own[0]} has changed", ""
    else:
        return
    if not accept_changes:
        raise ChangedError(f"{change}{advice}. {ChangedError.REMEDY}")
    warn(f"Warning: {change}, so these results are of the code as it is now.")


def _fingerprint(game: Game, population: Population, is_exact: bool = False) -> Behaviour:
    digests, numbers = digests_of(game, population.agents, is_exact), numbers_in(game)
    of_code = {"digests": digests, "numbers": numbers, "environment": tracing_environment()}
    return behaviour_of(game, population) | of_code


def _changed_in_code(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    if not (before and now and "digests" in before and "digests" in now):
        return None
    old, new = before["digests"], now["digests"]
    parts = [part for part in old if new.get(part, old[part]) != old[part]]
    if "game" in parts or not are_close(before["numbers"], now["numbers"]):
        parts = ["game", *(part for part in parts if part == "networks")]
    return parts if not parts or before["environment"] == now["environment"] else None


def _changed_in_play(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    if not (before and now and are_close(before["chance"], now["chance"], _OF_PLAY)):
        return None  # as under a JAX that draws other random numbers
    return [x for x in ("game", "networks") if not are_close(before[x], now[x], _OF_PLAY)]
