"""A run's folder: its files, and who may write to it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from pola_eqx.config.describe import describe
from pola_eqx.config.experiment import Experiment, load_experiment
from pola_eqx.config.layers import EXPERIMENT
from pola_eqx.runs.atomic import PARTIAL, read_json, write_json, write_text
from pola_eqx.runs.checkpoint import FORMAT_VERSION, check_version
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.provenance import provenance

LOCK = ".lock"
RECORD, METRICS = "run.json", "metrics.csv"
SUMMARY, FIGURE, CHECKPOINTS = "summary.json", "learning_curve.png", "checkpoints"


@dataclasses.dataclass(frozen=True)
class Run:
    """An experiment and the folder that its results go to."""

    folder: Path
    experiment: Experiment

    @classmethod
    def open(cls, folder: Path, overrides: Sequence[str] = ()) -> "Run":
        """The run that `folder` holds."""
        folders = read_record(folder)["import_folders"]
        return cls(folder, load_experiment(str(folder / EXPERIMENT), overrides, folders))

    def create(self) -> None:
        """Write the experiment, and then the record that makes the folder a run."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write_experiment()
        kinds = [value for key, value in self.experiment.settings.items() if key.endswith(".kind")]
        folders = self.experiment.import_folders if any(":" in kind for kind in kinds) else []
        record = {"format_version": FORMAT_VERSION, "import_folders": folders, "starts": []}
        write_json(self.folder / RECORD, record)

    def write_experiment(self) -> None:
        write_text(self.folder / EXPERIMENT, describe(self.experiment))

    def record_start(self, update: int) -> None:
        """Note which code and machine train the run from `update` on."""
        record = read_record(self.folder)
        record["starts"].append(provenance(update))
        write_json(self.folder / RECORD, record)


def read_record(folder: Path) -> dict[str, Any]:
    """A run's `run.json`."""
    if not (folder / RECORD).is_file():
        raise RunError(f"{folder} is not a run folder: it has no {RECORD}")
    return read_versioned(folder / RECORD, {"import_folders", "starts"})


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
    if folder.exists() and {path.name for path in folder.iterdir()} - {LOCK, PARTIAL}:
        hint = "continue it with `pola-eqx resume`, or " if (folder / RECORD).exists() else ""
        raise RunError(f"{folder} is not empty: {hint}choose another --out")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            yield
    except filelock.Timeout:
        raise RunError(f"{folder} is busy: another process is running there") from None
