"""What tells some runs apart: their cases, their games, and the settings in which they differ."""

import dataclasses
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.groups import under
from pola_eqx.config.layers import (
    EXPERIMENT,
    FROM_PYTHON,
    OPTIONAL_TABLES,
    SWEEP,
    UNUSED,
    read_settings,
)
from pola_eqx.runs.checkpoint import FREE_KEYS
from pola_eqx.runs.folder import read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.sweep import labelled_folders, run_folders

RUN, CASE = "run", "case"
_TOLD_BY_THE_ROWS = ("seed", "seeds", "names", FROM_PYTHON)


@dataclasses.dataclass(frozen=True)
class Variant:
    """One run among others, read without any of its classes.

    Attributes:
        label: Its folder's name, or its label in a sweep.
        settings: Those of its file and its modules that decide its results.
        varied: Those in which any two of the runs differ, with `None` for what it lacks.
        game: The settings of its game in which any two runs differ.
        case: The name of its case, if it is a point of a sweep.
        contender: Its label, less whatever that says of the game.
    """

    folder: Path
    label: str
    settings: dict[str, Any]
    varied: dict[str, Any]
    game: dict[str, Any]
    case: str
    contender: str

    def columns(self, metrics: Collection[str]) -> dict[str, Any]:
        """The first cells of its rows. Each of `metrics` keeps its name, whatever else would."""
        cells = {RUN: self.label, CASE: self.case}
        for key, value in self.varied.items():
            short = key.removeprefix("arguments.")
            cells[key if short in metrics or short in cells else short] = value
        return {f"{key}_" if key in metrics else key: value for key, value in cells.items()}


def variants_in(folders: Sequence[Path]) -> list[Variant]:
    """The runs in the folders of runs and sweeps."""
    runs = labelled_folders(folders)
    sweeps = [run_folders(folder) for folder in folders if (folder / SWEEP).exists()]
    in_sweep = {path: label for points in sweeps for label, path in points.items()}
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
        parts = _parts(in_sweep.get(folder, ""), own)
        kept = " ".join(text for key, text in parts.items() if not _tells_game(key, game))
        contender = kept if kept and label == in_sweep[folder] else label
        variants.append(Variant(folder, label, own, varied, game, parts.get("", ""), contender))
    return variants


def as_text(value: Any) -> str:
    """A setting's value for a cell or a title."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, default=str)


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


def _parts(label: str, settings: dict[str, Any]) -> dict[str, str]:
    """Each `key=value` of a point's label by its key, after the name of its case under ''."""
    headings = {key.removeprefix("arguments.").partition(".")[0] for key in settings}
    parts, key = {}, ""
    for word in label.split(" ") if label else []:
        if (match := re.match(r"([\w-]+)[\w.-]*(?==)", word)) and match[1] in headings:
            key = match[0]
        parts[key] = f"{parts[key]} {word}" if key in parts else word
    return parts
