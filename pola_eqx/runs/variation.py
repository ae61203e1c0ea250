"""The differences among some runs: in their cases, their games and their settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pola_eqx.analysis.entries import Variant
from pola_eqx.config.cases import Point
from pola_eqx.config.groups import under
from pola_eqx.config.layers import (
    EXPERIMENT,
    FROM_PYTHON,
    OPTIONAL_TABLES,
    UNUSED,
    read_settings,
)
from pola_eqx.runs.checkpoint import FREE_KEYS
from pola_eqx.runs.folder import read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.sweep import labelled_folders, points_in

_TOLD_BY_THE_ROWS = ("seed", "seeds", "names", FROM_PYTHON)


def variants_in(folders: Sequence[Path]) -> list[Variant]:
    """The runs in the folders of runs and sweeps."""
    runs = labelled_folders(folders)
    points = {path: point for folder in folders for path, point in points_in(folder).items()}
    stored = [
        python_settings(read_record(x)) | read_settings(x / EXPERIMENT) for x in runs.values()
    ]
    settings = [
        {
            key: value
            for key, value in own.items()
            if key == "updates" or not key.startswith(FREE_KEYS)
        }
        for own in stored
    ]
    games = _varied([_game(own) for own in stored])
    variants = []
    for (label, folder), own, varied, game in zip(
        runs.items(), settings, _varied(settings), games, strict=True
    ):
        point, contender = points.get(folder, Point()), label
        axes = {key: own.get(f"arguments.{key}", own.get(key)) for key, _ in point.axes}
        if folder not in points and len(varied) == 1:
            axes = varied
        if label == str(point):  # unless it is a path, as another run has the same
            kept = tuple(axis for axis in point.axes if not _tells_game(axis[0], game))
            contender = str(Point(point.case, kept)) or label
        variants.append(Variant(folder, label, own, varied, game, point.case, axes, contender))
    return variants


def _game(stored: dict[str, Any]) -> dict[str, Any]:
    """With exact values, the length of an episode is unused, but the game is the same."""
    settings = under(f"{UNUSED}.", stored) | stored
    tables = "game", *OPTIONAL_TABLES, *(["graph"] if "society.partners" in settings else [])
    game = {key: value for key, value in settings.items() if key.partition(".")[0] in tables}
    return game | {"seats": settings.get("seats", settings["agents"])}


def _tells_game(key: str, game: dict[str, Any]) -> bool:
    return key in game or f"game.{key}" in game or (key == "agents" and "seats" in game)


def _varied(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    keys = [
        key
        for key in dict.fromkeys(key for table in tables for key in table)
        if key not in _TOLD_BY_THE_ROWS and len({repr(table.get(key)) for table in tables}) > 1
    ]
    return [{key: table.get(key) for key in keys} for table in tables]
