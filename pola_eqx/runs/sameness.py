"""The one answer to whether games, or a run's networks then and now, are the same."""

import math
from collections.abc import Sequence
from pathlib import Path

import equinox as eqx

from pola_eqx.config.modules import fingerprints_of
from pola_eqx.core.console import warn
from pola_eqx.errors import ChangedError
from pola_eqx.games.base import Game
from pola_eqx.runs.behaviour import Behaviour, behaviour_of, digests_of
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.provenance import tracing_environment
from pola_eqx.runs.trained import TrainedRun
from pola_eqx.runs.upgrade import own_playing_code

# Relative tolerances, for hardware that rounds otherwise: of a game's numbers, and of play.
_OF_NUMBERS, _OF_PLAY = 1e-6, 1e-4


def fingerprint_of(run: Run, checkpoint: Checkpoint) -> Behaviour:
    """Describe the first seed's game and networks at `checkpoint`, under the code as it is now."""
    trained, experiment = TrainedRun(run.folder, run.experiment, checkpoint), run.experiment
    with experiment.precision():
        game, population = trained.game(), trained.population()
        digests = digests_of(game, population.agents, experiment.setup.is_exact)
        return behaviour_of(game, population) | _of_code(game, digests)


def changed_parts(before: Behaviour | None, now: Behaviour) -> list[str] | None:
    """Name the parts in which two fingerprints of one run differ, or None if they cannot tell."""
    in_code, in_play = _changed_in_code(before, now), _changed_in_play(before, now)
    return in_code or in_play or (in_play if in_code is None else [])  # play sees callbacks too


def is_same_game(game: Game, other: Game) -> bool:
    """Compare two games by their code and numbers, whatever their classes are called."""
    if eqx.tree_equal(game, other):
        return True
    return not _changed_in_code(*(_of_code(each, digests_of(each)) for each in (game, other)))


def game_numbers(folders: Sequence[Path], settings: Sequence[str]) -> list[int]:
    """Number the games of stored runs, without importing their classes. Only the same are equal.

    Digests decide where they can. Otherwise the games must have equal `settings`, and behave alike
    or, if that is not known, be built in.
    """
    saved = [latest_checkpoint(each, lambda _: None) for each in folders]
    fingerprints = [each and each.behaviour for each in saved]
    is_built_in = [not own_playing_code(each, read_record(each)) for each in folders]

    def are_same(one: int, other: int) -> bool:
        pair = fingerprints[one], fingerprints[other]
        if (parts := _changed_in_code(*pair)) is None:
            if settings[one] != settings[other]:
                return False
            if (parts := _changed_in_play(*pair)) is None:
                return is_built_in[one] and is_built_in[other]
        return set(parts) <= {"networks"}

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


def _of_code(game: Game, digests: dict[str, str]) -> Behaviour:
    numbers = list(fingerprints_of(game).values())
    return {"digests": digests, "numbers": numbers, "environment": tracing_environment()}


def _changed_in_code(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    if not (before and now and "digests" in before and "digests" in now):
        return None
    old, new = before["digests"], now["digests"]
    parts = [part for part in old if new.get(part, old[part]) != old[part]]
    if "game" in parts or not _are_close(before["numbers"], now["numbers"], _OF_NUMBERS):
        parts = ["game", *(part for part in parts if part == "networks")]
    return parts if not parts or before["environment"] == now["environment"] else None


def _changed_in_play(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    if not (before and now and _are_close(before["chance"], now["chance"], _OF_PLAY)):
        return None  # as under a JAX that draws other random numbers
    return [x for x in ("game", "networks") if not _are_close(before[x], now[x], _OF_PLAY)]


def _are_close(first: list[float], second: list[float], tolerance: float) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(math.isclose(*x, rel_tol=tolerance) for x in pairs)
