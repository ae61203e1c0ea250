"""A sweep: a folder with a run for each point of a grid."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pola_eqx.config.experiment import Experiment, load_cases
from pola_eqx.config.layers import parse_overrides
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import FORMAT_VERSION
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import RECORD, Run, read_versioned, require_unused

SWEEP = "sweep.json"
MAX_POINTS = 1000


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The experiment of each point, by a label that lists the point's own settings."""

    points: dict[str, Experiment]

    @classmethod
    def plan(cls, name: str, arguments: Sequence[str]) -> "Sweep":
        """Every case at every point of the `key=a,b,c` arguments, all checked before any trains."""
        axes = {key: _split(key, text) for key, text in parse_overrides(arguments).settings.items()}
        varied = [key for key, values in axes.items() if len(values) > 1 and key != "case"]
        count, points = math.prod(map(len, axes.values())), {}
        for values in itertools.product(*axes.values()):
            if max(count, len(points)) > MAX_POINTS:
                raise RunError(f"a sweep may have at most {MAX_POINTS} points")
            point = {key: f"{key}={value}" for key, value in zip(axes, values, strict=True)}
            for case, experiment in load_cases(name, list(point.values())).items():
                points[" ".join([case, *(point[key] for key in varied)]).strip()] = experiment
        if len(points) < 2:
            raise RunError("a sweep needs a key with several values, such as key=a,b,c")
        return cls(points)

    @property
    def identity(self) -> str:
        """The same whenever the same sweep is asked for, which is how it finds its folder again."""
        settings = [(label, point.settings) for label, point in self.points.items()]
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]

    def runs(self, folder: Path) -> list[Run]:
        """The runs as planned, in `folder`."""
        return [
            Run(folder / _folder_name(index, label), experiment)
            for index, (label, experiment) in enumerate(self.points.items())
        ]

    def create(self, folder: Path) -> None:
        """Lay the sweep out in `folder`, or complete the same sweep's layout there."""
        if not (folder / SWEEP).exists():
            require_unused(folder)
            labels = list(self.points)
            write_json(
                folder / SWEEP,
                {"format_version": FORMAT_VERSION, "identity": self.identity, "points": labels},
            )
        elif read_versioned(folder / SWEEP, {"identity"})["identity"] != self.identity:
            raise RunError(f"{folder} holds a different sweep: choose another --out")
        for run in self.runs(folder):
            if not (run.folder / RECORD).exists():
                run.create()


def run_folders(folder: Path) -> dict[str, Path]:
    """The points of a sweep by label, or else the one run by its folder's name."""
    if not (folder / SWEEP).exists():
        return {folder.resolve().name: folder}
    labels = read_versioned(folder / SWEEP, {"points"})["points"]
    points = {label: folder / _folder_name(index, label) for index, label in enumerate(labels)}
    # A point that the user has deleted stays out until the sweep's own command is run again.
    return {label: path for label, path in points.items() if path.exists()}


def labelled_folders(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run in `folders` under its short name, or under its path where short names clash."""
    named = {path: name for folder in folders for name, path in run_folders(folder).items()}
    if not named:
        raise RunError(f"{folders[0]} has no runs left")
    names = list(named.values())
    return {name if names.count(name) == 1 else str(path): path for path, name in named.items()}


def _folder_name(index: int, label: str) -> str:
    return f"{index:03d}-{re.sub(r'[^A-Za-z0-9_.=+-]', '_', label)[:100]}"


def _split(key: str, text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        depth += (token in "[{") - (token in "]}")
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    values = [value.strip() for value in values]
    if len(set(values)) < len(values):
        raise RunError(f"{key}: a value is listed twice")
    return values
