"""A run's folder: its files, and who may write to it."""

import contextlib
import dataclasses
import datetime
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from pola_eqx.config.experiment import Experiment, load_experiment
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, RECORD, TUNING
from pola_eqx.config.writing import to_toml
from pola_eqx.errors import RunError
from pola_eqx.runs.atomic import PARTIAL, read_json, remove_abandoned, write_json, write_text
from pola_eqx.runs.budget import BUDGET
from pola_eqx.runs.checkpoint import FORMAT_VERSION, check_version
from pola_eqx.runs.from_python import outlines_of, own_folders, require_storable_metadata
from pola_eqx.runs.upgrade import DEFAULTS, as_begun, upgraded_record

RUNS = Path("runs")  # where a run goes unless it is given a folder
LOCK = ".lock"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
FIGURE = "learning_curve.png"
MEASURES_FIGURE = "measures.png"
HISTORY = "history"
TENSORBOARD = "tensorboard"


@dataclasses.dataclass(frozen=True)
class Run:
    """An experiment and the folder that its results go to."""

    folder: Path
    experiment: Experiment

    @classmethod
    def open(cls, folder: Path, overrides: Sequence[str] = ()) -> "Run":
        """The run that `folder` holds."""
        record = read_record(folder)
        if "python" in record:
            raise RunError(
                f"{folder} was begun with modules or hooks from Python, which no file describes: "
                "make the same call again to continue it"
            )
        experiment = load_experiment(str(folder / EXPERIMENT), overrides, record["import_folders"])
        return cls(folder, as_begun(experiment, record))

    def plan(self) -> dict[str, Any]:
        """All that `create_run` needs, in a form that JSON holds."""
        require_storable_metadata(self.experiment)
        outlines = outlines_of(self.experiment)
        folders = self.experiment.import_folders if own_kinds(self.experiment.settings) else []
        folders = list(dict.fromkeys([*folders, *own_folders(outlines)]))
        return {"import_folders": folders, "experiment": self._described(), **outlines, **DEFAULTS}

    def write_experiment(self) -> None:
        write_text(self.folder / EXPERIMENT, self._described())

    def record_start(self, start: dict[str, Any], measures: list[str]) -> None:
        """Note which code and machine train the run from here on, and what its hooks measure."""
        record = read_record(self.folder)
        if measures:
            record["measures"] = measures
        if self.experiment.trackers:  # which may be new
            known = record["import_folders"]
            record["import_folders"] = list(dict.fromkeys([*known, *self.plan()["import_folders"]]))
        record["starts"].append(start)
        record.pop("experiment", None)  # it has its own file by now
        write_json(self.folder / RECORD, record)

    def record_accepted(self, changes: list[str]) -> None:
        """Note that a finished run's results were taken, though it would now compute others."""
        record = read_record(self.folder)
        record["accepted"] = list(dict.fromkeys([*record.get("accepted", []), *changes]))
        write_json(self.folder / RECORD, record)

    def _described(self) -> str:
        text = to_toml(self.experiment, is_record=True)
        if not self.experiment.given:
            return text
        return f"{FROM_PYTHON} = true  # {RECORD} outlines the modules that Python gave.\n{text}"


def create_run(folder: Path, plan: dict[str, Any]) -> None:
    """Lay a run out. The first file holds the whole plan, so a kill after it loses nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "starts": [], **plan})
    complete_layout(folder)


def complete_layout(folder: Path) -> None:
    """Write the run's `experiment.toml`, if its layout has not got that far."""
    record = read_record(folder)
    if "experiment" in record and not (folder / EXPERIMENT).exists():
        write_text(folder / EXPERIMENT, record["experiment"])


def discard(folder: Path) -> None:
    """Remove the files of a run that has no results, so that its folder can be used again."""
    for name in (METRICS, BUDGET, EXPERIMENT, RECORD):
        (folder / name).unlink(missing_ok=True)
    for name in (TENSORBOARD, HISTORY):
        shutil.rmtree(folder / name, ignore_errors=True)


def output_folder(out: str | os.PathLike | None, name: str) -> Path:
    """`out`, or else a new folder under `runs/`, named for now."""
    if out is not None:
        return Path(out)
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    folder, number = RUNS / stem, 1
    while folder.exists():
        number += 1
        folder = RUNS / f"{stem}-{number}"
    return folder


def read_record(folder: Path) -> dict[str, Any]:
    """A run's `run.json`."""
    if not (folder / RECORD).is_file():
        if (folder / TUNING).exists():
            raise RunError(
                f"the tuning in {folder} has not chosen yet: see its trials.csv, or trials/"
            )
        raise RunError(f"{folder} is not a run folder: it has no {RECORD}")
    return upgraded_record(read_versioned(folder / RECORD, {"import_folders", "starts"}))


def read_versioned(path: Path, fields: set[str]) -> dict[str, Any]:
    """A JSON object of this release's format version that has `fields`."""
    content = read_json(path)
    if isinstance(content, dict) and "format_version" in content:
        check_version(path, content["format_version"])
        if fields <= content.keys():
            return content
    raise RunError(f"{path} is damaged, or was not written by pola-eqx")


def require_unused(folder: Path) -> None:
    """Refuse a folder that holds anything."""
    if folder.exists() and not folder.is_dir():
        raise RunError(f"{folder} is a file, not a folder")
    if folder.exists() and any(not x.name.startswith((LOCK, PARTIAL)) for x in folder.iterdir()):
        hint = "continue it with `pola-eqx resume`, or " if (folder / RECORD).exists() else ""
        raise RunError(f"{folder} is not empty: {hint}choose another folder")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            for each in (folder, folder / HISTORY):
                remove_abandoned(each)
            yield
    except filelock.Timeout:
        raise RunError(f"{folder} is busy: another process is running there") from None
