"""The metrics of runs and sweeps as one table."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, read_settings
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.checkpoint import FREE_KEYS
from pola_eqx.runs.folder import METRICS, read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.metrics import INDEX, NAME, read_columns
from pola_eqx.runs.sweep import labelled_folders

RUN = "run"
_TOLD_BY_THE_ROWS = ("seed", "seeds", "names", FROM_PYTHON)


def load_metrics(folder: str | os.PathLike, *more: str | os.PathLike) -> Columns:
    """The metrics of runs and sweeps, finished or not, as one tidy table.

    It imports none of the runs' classes. `pandas.DataFrame(table)` and `polars.DataFrame(table)`
    take the result as it is.

    Args:
        folder: The folder of a run or a sweep.
        *more: Others, whose rows follow.

    Returns:
        NumPy arrays of one length by name, with a row for each run, scored update, seed and
        agent. First comes `run`, which is a run's folder or a point's label. Then comes each
        setting in which the runs differ, and then the columns of `metrics.csv`. What a run lacks
        is NaN, or empty text.

    Raises:
        RunError: A folder holds no run, or its files are damaged.
    """
    folders = labelled_folders([Path(each) for each in (folder, *more)])
    settings = [_settings(each) for each in folders.values()]
    parts = [_rows(each, own) for each, own in zip(folders.values(), settings, strict=True)]
    lengths = [len(part["update"]) for part in parts]
    names = dict.fromkeys([*INDEX, *(name for part in parts for name in part)])
    metrics = {name: _joined(name, parts, lengths) for name in names}

    by_run = {RUN: np.array(list(folders))}
    for key in dict.fromkeys(key for own in settings for key in own):
        values = [own.get(key) for own in settings]
        is_varied = any(repr(value) != repr(values[0]) for value in values)
        if is_varied and key not in _TOLD_BY_THE_ROWS:
            short = key.removeprefix("arguments.")
            by_run[key if short in metrics or short in by_run else short] = _as_column(values)
    # A metric of the user's keeps its name, whatever else would have it.
    leading = {f"{key}_" if key in metrics else key: each for key, each in by_run.items()}
    return {key: np.repeat(each, lengths) for key, each in leading.items()} | metrics


def _settings(folder: Path) -> dict[str, Any]:
    from_python = python_settings(read_record(folder))
    from_file = read_settings(folder / EXPERIMENT)
    settings = from_python | from_file
    return {k: v for k, v in settings.items() if k == "updates" or not k.startswith(FREE_KEYS)}


def _rows(folder: Path, settings: dict[str, Any]) -> Columns:
    columns = read_columns(folder / METRICS)
    if "names" not in settings:
        return columns
    index = {name: columns.pop(name) for name in INDEX}
    return index | {NAME: np.array(settings["names"])[index["agent"]]} | columns


def _joined(name: str, parts: Sequence[Columns], lengths: Sequence[int]) -> Any:
    is_text = any(part[name].dtype.kind == "U" for part in parts if name in part)
    lacking = [np.full(length, "" if is_text else np.nan) for length in lengths]
    return np.concatenate([part.get(name, gap) for part, gap in zip(parts, lacking, strict=True)])


def _as_column(values: Sequence[Any]) -> Any:
    """Numbers or truth values if all of them are, and otherwise text."""
    if all(isinstance(value, bool) for value in values):
        return np.array(values)
    if all(value is None or type(value) in (int, float) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([_as_text(value) for value in values])


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, default=str)
