"""The one answer to whether games, or a run's networks then and now, are the same."""

from pathlib import Path

import equinox as eqx
import numpy as np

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


def changed_parts(before: Behaviour | None, now: Behaviour | None) -> list[str] | None:
    """Name the parts in which two fingerprints differ, or return None if they cannot tell."""
    if before is None or now is None:
        return None
    if "digests" in before and "digests" in now:
        old, new = before["digests"], now["digests"]
        parts = [part for part in old if new.get(part, old[part]) != old[part]]
        if "game" in parts or not _are_close(before["numbers"], now["numbers"], _OF_NUMBERS):
            parts = ["game", *(part for part in parts if part == "networks")]
        if not parts or before["environment"] == now["environment"]:
            return parts
    return _changed_in_play(before, now)


def _changed_in_play(before: Behaviour, now: Behaviour) -> list[str] | None:
    if not _are_close(before["chance"], now["chance"], _OF_PLAY):  # JAX draws other numbers
        return None
    return [x for x in ("game", "networks") if not _are_close(before[x], now[x], _OF_PLAY)]


def is_same_game(game: Game, other: Game) -> bool:
    """Compare two games by their code and numbers, whatever their classes are called."""
    if eqx.tree_equal(game, other):
        return True
    return not changed_parts(*(_of_code(each, digests_of(each)) for each in (game, other)))


def game_difference(folder: Path, other: Path) -> str | None:
    """Say why two runs' games are not known to be the same, without importing their classes.

    Where the folders cannot tell, built-in games are left to be told apart by their settings.
    """
    saved = [latest_checkpoint(each, lambda _: None) for each in (folder, other)]
    parts = changed_parts(*(each and each.behaviour for each in saved))
    if parts is None:
        own = [name for x in (folder, other) for name in own_playing_code(x, read_record(x))]
        return f"nothing shows whether {own[0]} was the same" if own else None
    return "the game's code or numbers differ" if set(parts) - {"networks"} else None


def require_unchanged(run: TrainedRun, accept_changes: bool) -> None:
    """Refuse to play agents unless their game and networks are as they were in training."""
    before, now = run.checkpoint.behaviour, fingerprint_of(run, run.checkpoint)
    parts = changed_parts(before, now)
    if before and parts == []:  # a trace cannot see into a callback
        parts = _changed_in_play(before, now) or []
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


def _are_close(first: list[float], second: list[float], tolerance: float) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=tolerance, atol=0)
