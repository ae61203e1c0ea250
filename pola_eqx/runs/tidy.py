"""The metrics of runs and sweeps as one table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.analysis.entries import as_text
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.folder import METRICS
from pola_eqx.runs.metrics import INDEX, NAME, read_columns
from pola_eqx.runs.variation import variants_in


def load_metrics(folder: str | os.PathLike, *more: str | os.PathLike) -> Columns:
    """The metrics of runs and sweeps, finished or not, as one tidy table.

    It imports none of the runs' classes. `pandas.DataFrame(table)` and `polars.DataFrame(table)`
    take the result as it is.

    Args:
        folder: The folder of a run or a sweep.
        *more: Others, whose rows follow.

    Returns:
        NumPy arrays of one length by name, with a row for each run, scored update, seed and
        agent. First come `run`, which is a run's folder or a point's label, and `case`. Then comes
        each setting in which the runs differ, and then the columns of `metrics.csv`. What a run
        lacks is NaN, or empty text.

    Raises:
        RunError: A folder holds no run, or its files are damaged.
    """
    variants = variants_in([Path(each) for each in (folder, *more)])
    parts = [_rows(each.folder, each.settings) for each in variants]
    lengths = [len(part["update"]) for part in parts]
    names = dict.fromkeys([*INDEX, *(name for part in parts for name in part)])
    by_run = [each.columns(names) for each in variants]
    leading = {key: _as_column([cells[key] for cells in by_run]) for key in by_run[0]}
    metrics = {name: _joined(name, parts, lengths) for name in names}
    return {key: np.repeat(each, lengths) for key, each in leading.items()} | metrics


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
    return np.array([as_text(value) for value in values])
