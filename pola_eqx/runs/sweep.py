"""A sweep: a folder with a run for each point of a grid."""

import dataclasses
import hashlib
import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pola_eqx.config.cases import Point
from pola_eqx.config.experiment import Experiment, load_cases
from pola_eqx.config.layers import (
    EXPERIMENT,
    FROM_PYTHON,
    RECORD,
    SWEEP,
    parse_overrides,
    read_settings,
)
from pola_eqx.core.console import log, warn
from pola_eqx.errors import RunError
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import FORMAT_VERSION, is_fixed
from pola_eqx.runs.folder import (
    Run,
    complete_layout,
    create_run,
    read_record,
    read_versioned,
)
from pola_eqx.runs.from_python import difference_in_modules, python_settings, why_unloadable
from pola_eqx.runs.upgrade import (
    DEFAULTS,
    as_begun,
    earlier_settings,
    kept_defaults,
    may_lack_settings,
    point_of_label,
)

MAX_POINTS = 1000


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The experiment of each point, by its label. A single run is the one point with none."""

    points: dict[str, Experiment]

    @classmethod
    def of_cases(cls, cases: dict[str, Experiment]) -> "Sweep":
        """Return the sweep of several cases, or the single run of one."""
        return cls(cases if len(cases) > 1 else {"": next(iter(cases.values()))})

    @classmethod
    def plan(cls, name: str, arguments: Sequence[str]) -> "Sweep":
        """Every case at every point of the `key=a,b,c` arguments, all checked before any trains."""
        axes = {key: _split(key, text) for key, text in parse_overrides(arguments).settings.items()}
        varied = [key for key, values in axes.items() if len(values) > 1 and key != "case"]

        def load(point: dict[str, Any]) -> dict[str, Experiment]:
            return load_cases(name, [f"{key}={value}" for key, value in point.items()])

        sweep = cls.over(axes, varied, load)
        if len(sweep.points) < 2:
            raise RunError("a sweep needs a key with several values, such as key=a,b,c")
        return sweep

    @classmethod
    def over(
        cls,
        axes: dict[str, list[Any]],
        labelled: Sequence[str],
        load: Callable[[dict[str, Any]], dict[str, Experiment]],
    ) -> "Sweep":
        """The cases that `load` gives for each combination, named by their `labelled` keys."""
        count, points = math.prod(map(len, axes.values())), {}
        for values in itertools.product(*axes.values()):
            if max(count, len(points)) > MAX_POINTS:
                raise RunError(f"a sweep may have at most {MAX_POINTS} points")
            chosen = dict(zip(axes, values, strict=True))
            named = tuple((key, str(chosen[key])) for key in labelled)
            for case in load(chosen).values():
                point = Point(case.point.case, case.point.axes + named)
                points[str(point)] = dataclasses.replace(case, point=point)
        return cls(points)

    @property
    def identity(self) -> str:
        """The same whenever the same sweep is asked for, which is how it finds its folder again."""
        settings = [(label, point.settings) for label, point in self.points.items()]
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]

    def is_begun_in(self, folder: Path) -> bool:
        """Return True if `folder` has the record of a sweep, or for a single run that of a run."""
        return self._record_in(folder).exists()

    def runs(self, folder: Path) -> list[Run]:
        """Return the runs as planned, in `folder`."""
        is_begun = self.is_begun_in(folder)
        record = read_versioned(self._record_in(folder), set()) if is_begun else DEFAULTS
        folders = _point_folders(folder, self.points)
        return [Run(folders[label], as_begun(each, record)) for label, each in self.points.items()]

    def create(self, folder: Path) -> None:
        """Lay the runs out in `folder`. Any that it has may differ only as resumed runs may."""
        runs = self.runs(folder)
        if self.is_begun_in(folder):
            if "" not in self.points and list(_planned_folders(folder)) != list(self.points):
                raise RunError(f"{folder} holds a different sweep: choose another folder")
            complete(folder)
        elif "" not in self.points:  # from this, `resume` can make any point that a kill leaves out
            record = {
                "format_version": FORMAT_VERSION,
                "points": list(self.points),
                "axes": [experiment.point for experiment in self.points.values()],
                "plans": [run.plan() for run in runs],
            }
            folder.mkdir(parents=True, exist_ok=True)
            write_json(folder / SWEEP, record | DEFAULTS)
        new = [run for run in runs if not (run.folder / RECORD).exists()]
        for run in (run for run in runs if (run.folder / RECORD).exists()):
            _require_same(run)
        plans = [run.plan() for run in new]
        for run, plan in zip(new, plans, strict=True):
            create_run(run.folder, plan)
        for cause in dict.fromkeys(filter(None, map(why_unloadable, plans))):
            warn(
                f"No other process can load {folder}: {cause}. To read it there, make this call "
                "again and use its Results."
            )

    def _record_in(self, folder: Path) -> Path:
        return folder / (RECORD if "" in self.points else SWEEP)


def _require_same(run: Run) -> None:
    """Refuse `run`, unless it differs from the one in its folder only as a resumed run may."""
    record = read_record(run.folder)
    difference = difference_in_modules(record, run.experiment)
    if difference := difference or _difference_in_settings(run):
        raise RunError(f"{run.folder} holds another run: {difference}. Choose another folder")
    if kept := kept_defaults(run.experiment, record):
        log(f"{run.folder} is of an earlier release, and so keeps {', '.join(kept)}.")


def _difference_in_settings(run: Run) -> str | None:
    saved, settings = read_settings(run.folder / EXPERIMENT), run.experiment.settings
    arguments = run.experiment.resolved.arguments
    implied = {key: each.default for key, each in arguments.items()}
    implied |= earlier_settings(run.experiment)
    keys = saved if may_lack_settings(read_record(run.folder), saved) else [*saved, *settings]
    for key in filter(is_fixed, dict.fromkeys(keys)):
        # The folder's release may not have had the key yet.
        before = saved.get(key, implied[key] if key in settings else None)
        if key != FROM_PYTHON and before != run.experiment.resolved.settings.get(key):
            was, now = (repr(each[key]) if key in each else "unset" for each in (saved, settings))
            return f"{key} was {was}, and is now {now}"
    return None


def complete(folder: Path) -> None:
    """Finish the layout of a run, or of each point of a sweep whose plan was kept."""
    if not (folder / SWEEP).exists():
        return complete_layout(folder)
    plans = read_versioned(folder / SWEEP, {"points"}).get("plans", ())
    for path, plan in zip(_planned_folders(folder).values(), plans, strict=False):
        if (path / RECORD).exists():
            complete_layout(path)
        else:
            create_run(path, plan)


def run_folders(folder: Path) -> dict[str, Path]:
    """The points that a sweep has laid out, by label, or else the one run by its folder's name."""
    if not (folder / SWEEP).exists():
        return {folder.resolve().name: folder}
    return {
        label: path
        for label, path in _planned_folders(folder).items()
        if (path / RECORD).exists() and (path / EXPERIMENT).exists()
    }


def points_in(folder: Path) -> dict[Path, Point]:
    """Return the point of each run that a sweep has laid out, and nothing for any other folder."""
    if not (folder / SWEEP).exists():
        return {}
    record, present = read_versioned(folder / SWEEP, {"points"}), run_folders(folder)
    stored = dict(zip(record["points"], record.get("axes", ()), strict=False))
    if stored:
        return {
            path: Point(stored[label][0], tuple(map(tuple, stored[label][1])))
            for label, path in present.items()
        }
    return {
        path: point_of_label(
            label, [*python_settings(read_record(path)), *read_settings(path / EXPERIMENT)]
        )
        for label, path in present.items()
    }


def labelled_folders(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run in `folders` under its short name, or under its path where short names clash.

    Any point that a sweep lacks is named, with the way to get it.
    """
    named = {path: name for folder in folders for name, path in run_folders(folder).items()}
    notes = [note for folder in folders if (note := _missing_points(folder))]
    if not named:
        raise RunError(notes[0])
    for note in notes:
        warn(f"Warning: {note}")
    names = list(named.values())
    return {name if names.count(name) == 1 else str(path): path for path, name in named.items()}


def _missing_points(folder: Path) -> str | None:
    if not (folder / SWEEP).exists():
        return None
    planned, present = _planned_folders(folder), run_folders(folder)
    missing = [repr(label) for label in planned if label not in present]
    if not missing:
        return None
    quoted = shlex.quote(str(folder))
    plans = read_versioned(folder / SWEEP, {"points"}).get("plans", [])
    if any("python" in plan for plan in plans):
        remedy = "make the call that began it again"
    elif plans:
        remedy = f"run `pola-eqx resume {quoted}`"
    else:
        remedy = f"run the command that began it again, with `--out {quoted}`"
    return (
        f"{folder} lacks {len(missing)} of its {len(planned)} points: {', '.join(missing)}.\n"
        f"To get them, {remedy}."
    )


def _planned_folders(folder: Path) -> dict[str, Path]:
    return _point_folders(folder, read_versioned(folder / SWEEP, {"points"})["points"])


def _point_folders(folder: Path, labels: Iterable[str]) -> dict[str, Path]:
    return {
        label: folder / (label and f"{index:03d}-{re.sub(r'[^A-Za-z0-9_.=+-]', '_', label)[:100]}")
        for index, label in enumerate(labels)
    }


def _split(key: str, text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        if token in ("[", "{", "("):
            depth += 1
        elif token in ("]", "}", ")"):
            depth -= 1
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    values = [value.strip() for value in values]
    if len(set(values)) < len(values):
        raise RunError(f"{key}: a value is listed twice")
    return values
